//! The stored schedules. Only a leader works out when a run is due; the registry counts the turns, so that none is
//! taken twice.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tender_protocol::messages::schedules::{ScheduledRun, Timetable};
use tender_protocol::messages::views::Ending;
use tender_protocol::{FrameworkId, Refusal, ScheduleId, Time, TokenId, Version, codec, limits};

use super::{Change, Registry, SubmittedFramework};

/// A schedule as the registry has it, until it is ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredSchedule {
    /// What each run is a copy of.
    pub(crate) template: SubmittedFramework,
    pub(crate) timetable: Timetable,
    /// How often a run has been due and been dealt with.
    pub(crate) turns: u64,
    /// Until when all that was due has been dealt with.
    pub(crate) covered: Time,
    pub(crate) runs: u64,
    pub(crate) live_runs: BTreeSet<FrameworkId>,
    pub(crate) last_run: Option<ScheduledRun>,
    /// Why the last turn had no run.
    pub(crate) fault: Option<String>,
}

impl StoredSchedule {
    /// Whether the live runs leave room for another.
    pub(crate) fn has_room(&self) -> bool {
        self.live_runs.len() < if self.timetable.may_overlap { limits::OVERLAPPING_RUNS } else { 1 }
    }

    fn submitted_bytes(&self, version: Version) -> usize {
        codec::encoded_len_in(version, &(&self.template.driver, &self.template.secrets))
    }
}

impl Registry {
    pub(super) fn reindex_schedules(&mut self) {
        for schedule in self.schedules.values() {
            let user = schedule.template.framework.user.clone();
            *self.submitted_bytes.entry(user).or_default() += schedule.submitted_bytes(self.version);
        }
    }

    pub(crate) fn schedule(&self, id: ScheduleId) -> Result<&StoredSchedule, Refusal> {
        let missing = || Refusal::NotFound(format!("there is no schedule {id}; see `tender schedules`"));
        self.schedules.get(&id).ok_or_else(missing)
    }

    /// Adds a schedule. A client that missed the answer submits again, and gets the same schedule.
    pub(super) fn add_schedule(
        &mut self,
        template: SubmittedFramework,
        timetable: Timetable,
    ) -> Result<Change, Refusal> {
        self.tokens.get(&template.submitter).ok_or(Refusal::UnknownToken)?;
        let user = template.framework.user.clone();
        let own = || self.schedules.iter().filter(|(_, other)| other.template.framework.user == user);
        if let Some((&id, _)) =
            own().find(|(_, other)| other.template.framework.key == template.framework.key)
        {
            return Ok(Change::Scheduled(id));
        }
        let most = self.limits().schedules_per_user;
        if own().count() >= most {
            return Err(Refusal::Invalid(format!("{user} has {most} schedules, which is the limit")));
        }
        let schedule = StoredSchedule {
            covered: template.framework.submitted,
            template,
            timetable,
            turns: 0,
            runs: 0,
            live_runs: BTreeSet::new(),
            last_run: None,
            fault: None,
        };
        self.charge_submission(&user, 0, schedule.submitted_bytes(self.version))?;
        self.last_schedule += 1;
        let id = ScheduleId(self.last_schedule);
        self.schedules.insert(id, schedule);
        Ok(Change::Scheduled(id))
    }

    pub(super) fn start_run(
        &mut self,
        id: ScheduleId,
        turn: u64,
        at: Time,
        refusal: Option<Refusal>,
    ) -> Change {
        let Some(schedule) = self.schedules.get(&id).filter(|schedule| schedule.turns == turn) else {
            return Change::Nothing;
        };
        let mut run = schedule.template.clone();
        run.framework.submitted = at;
        run.framework.key = run.framework.key.wrapping_add(turn);
        let outcome = refusal.map_or_else(|| self.add_detached(run), Err);
        let schedule = self.schedules.get_mut(&id).expect("it was just read");
        schedule.turns += 1;
        schedule.covered = at;
        schedule.fault = outcome.as_ref().err().map(Refusal::to_string);
        let Ok(run) = outcome else { return Change::ScheduleChanged(id) };
        schedule.runs += 1;
        schedule.live_runs.insert(run);
        schedule.last_run = Some(ScheduledRun { id: run, at, ending: None });
        self.live_framework_mut(run).expect("it was just added").schedule = Some(id);
        Change::Several(vec![Change::Submitted(run), Change::ScheduleChanged(id)])
    }

    /// Notes the end of a live framework with its schedule, if it has one.
    pub(super) fn note_end_of_run(&mut self, run: FrameworkId, ending: Ending) {
        if let Some(schedule) = self.frameworks[&run].schedule.and_then(|id| self.schedules.get_mut(&id)) {
            schedule.live_runs.remove(&run);
            if let Some(last) = schedule.last_run.as_mut().filter(|last| last.id == run) {
                last.ending = Some(ending);
            }
        }
    }

    /// Ends a schedule, and kills its live runs.
    pub(super) fn end_schedule(&mut self, id: ScheduleId) -> Result<Change, Refusal> {
        self.schedule(id)?;
        let schedule = self.schedules.remove(&id).expect("it was just read");
        self.charge_submission(&schedule.template.framework.user, schedule.submitted_bytes(self.version), 0)?;
        let ends = schedule.live_runs.into_iter().map(|run| self.end_framework(run, Ending::Killed));
        Ok(Change::Several([Change::ScheduleChanged(id)].into_iter().chain(ends).collect()))
    }

    pub(super) fn scheduled_with(&self, token: TokenId) -> Vec<ScheduleId> {
        let own = self.schedules.iter().filter(|(_, schedule)| schedule.template.submitter == token);
        own.map(|(&id, _)| id).collect()
    }
}
