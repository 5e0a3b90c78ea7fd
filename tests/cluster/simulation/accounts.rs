//! What each task really held and for how long, against which the history is checked.
//!
//! A task that has run must have one record, and count once in the totals. It may lack a record only if both have
//! forgotten it who could tell of it:
//!
//! - Its agent, through a reboot, as a worker that has gone, as one of version 1, or at the word of a leader that
//!   kept no history yet.
//! - The leader, in that the last one neither launched it nor found it live while keeping a history.
//!
//! A record begins between the scheduler's launch and the real start. It ends no earlier than the real end, and no
//! later than the agent noticed that and its status reached the leader that launched it. So a duration is too long
//! by at most the time that the launch and the status were on their way. A lost task counts until it was given up.
//! An agent's outage adds nothing to a process that ends or is lost during it, unless its keeper is of version 1.
//!
//! Each framework's counts of finished and failed tasks must be those of these records.

use std::collections::BTreeMap;

use tender_core::history::Unrecorded;
use tender_history::Reader;
use tender_protocol::messages::request::TaskFilter;
use tender_protocol::messages::usage::UsageQuery;
use tender_protocol::messages::views::{Page, TaskView};
use tender_protocol::{Amount, FrameworkId, Kind, Status, TaskId, TaskState, Term, Time};

#[derive(Default)]
pub(super) struct Accounts {
    pub(super) now: Time,
    runs: BTreeMap<TaskId, Run>,
}

/// A task or a driver, from when it is asked for.
#[derive(Debug, Default)]
struct Run {
    asked: Time,
    cpus: Amount,
    started: Option<Time>,
    /// With whether it has succeeded.
    stopped: Option<(Time, bool)>,
    /// The latest time that its agent, or the leader that launched it, can take for its end.
    noticed: Option<Time>,
    /// Whether the first news of its end came with its agent's return, so that a leader must go by the agent's date.
    has_ended_in_outage: bool,
    is_lost_by_agent: bool,
    is_forgotten_by_agent: bool,
    launched_in: Option<Term>,
    /// The latest leader to have had it live while keeping a history.
    known_in: Option<Term>,
}

impl Accounts {
    pub(super) fn asked(&mut self, task: TaskId, at: Time) {
        self.runs.entry(task).or_insert(Run { asked: at, ..Run::default() });
    }

    fn run(&mut self, task: TaskId) -> &mut Run {
        self.runs.get_mut(&task).unwrap()
    }

    pub(super) fn launched_in(&mut self, task: TaskId, term: Term) {
        self.run(task).launched_in = Some(term);
    }

    pub(super) fn known_in(&mut self, task: TaskId, term: Term) {
        let run = self.run(task);
        run.known_in = run.known_in.max(Some(term));
    }

    pub(super) fn started(&mut self, task: TaskId, cpus: Amount) {
        let now = self.now;
        let run = self.run(task);
        (run.started, run.cpus) = (Some(now), cpus);
    }

    pub(super) fn stopped(&mut self, task: TaskId, has_succeeded: bool) {
        let now = self.now;
        self.run(task).stopped.get_or_insert((now, has_succeeded));
    }

    /// An agent that has been down since that time has found on its return that a process has ended.
    pub(super) fn found_after_outage(&mut self, end: &Status, down_since: Time) {
        let run = self.run(end.task);
        let latest = run.stopped.map_or(down_since, |(stopped, _)| stopped.max(down_since));
        assert!(end.at <= latest, "{end:?} includes the outage since {down_since:?}: {run:?}");
        run.has_ended_in_outage |= run.noticed.is_none();
    }

    pub(super) fn noticed_by_agent(&mut self, end: &Status) {
        assert!(end.at <= self.now, "{end:?} is in the future");
        let run = self.run(end.task);
        run.noticed = run.noticed.max(Some(end.at));
        run.is_lost_by_agent |= end.state == TaskState::Lost;
    }

    pub(super) fn noticed_in(&mut self, task: TaskId, term: Term) {
        let now = self.now;
        let run = self.run(task);
        if run.launched_in == Some(term) && !run.has_ended_in_outage {
            run.noticed = Some(now);
        }
    }

    pub(super) fn forgotten_by_agent(&mut self, tasks: impl IntoIterator<Item = TaskId>) {
        for task in tasks {
            self.run(task).is_forgotten_by_agent = true;
        }
    }

    /// Checks the history of a cluster that has come to rest in this term. Gives how many tasks it cannot know.
    pub(super) fn check(&self, history: &Reader, term: Term) -> usize {
        let records = records(history);
        for (task, record) in &records {
            let run = &self.runs[task];
            assert_eq!(run.check(record), Ok(()), "{record:?} is untrue of {run:?}");
        }
        let has_run = |(_, run): &(&TaskId, &Run)| run.started.is_some();
        let missing =
            Vec::from_iter(self.runs.iter().filter(has_run).filter(|(task, _)| !records.contains_key(task)));
        for (task, run) in &missing {
            let is_unknowable = run.is_forgotten_by_agent && run.known_in != Some(term);
            assert!(is_unknowable, "{task} ran, and is not in the history: {run:?}");
        }
        let (totals, warns_of_claims) = totals(history, self.now);
        assert_eq!(totals, sum(records.values()), "the totals are not those of the tasks");
        // An assigned task can really hold nothing, and the records do not tell it from one whose size is unknown.
        let sizeless =
            || records.values().filter(|record| record.resources.is_empty() && !record.id.is_driver());
        let has_held = |record: &TaskView| {
            let run = &self.runs[&record.id];
            run.started.is_some() && run.cpus.milli() > 0
        };
        assert!(warns_of_claims || !sizeless().any(has_held), "the usage is too low, and does not say so");
        assert!(!warns_of_claims || sizeless().next().is_some(), "the usage warns of tasks that it knows");
        check_counts(history, &records);
        missing.len()
    }
}

impl Run {
    fn check(&self, record: &TaskView) -> Result<(), &'static str> {
        let require = |is_true: bool, what| if is_true { Ok(()) } else { Err(what) };
        let Some(started) = self.started else {
            return require(record.state != TaskState::Finished, "it never ran");
        };
        let ((stopped, has_succeeded), ended) = (self.stopped.unwrap(), record.ended.unwrap());
        let is_lost = record.state == TaskState::Lost;
        let is_true = match record.state {
            TaskState::Finished => has_succeeded,
            TaskState::Lost => self.is_lost_by_agent || self.is_forgotten_by_agent,
            state => !never_ran(state),
        };
        require(is_true, "its state")?;
        // A leader that has only a scheduler's word of a task knows neither its size nor its start.
        if is_lost && record.resources.is_empty() && self.is_forgotten_by_agent {
            return Ok(());
        }
        require(record.resources.get(&Kind::Cpus) == self.cpus, "its resources")?;
        require((self.asked..=started).contains(&record.launched), "its start")?;
        require(is_lost || stopped <= ended, "it ends too early")?;
        require(is_lost || self.is_forgotten_by_agent || Some(ended) <= self.noticed, "it ends too late")
    }
}

/// Checks each framework's counts against the records, which are known to be true of what ran.
fn check_counts(history: &Reader, records: &BTreeMap<TaskId, TaskView>) {
    let mut counts = BTreeMap::<FrameworkId, (u64, u64)>::new();
    for (task, record) in records {
        let (finished, failed) = counts.entry(task.framework).or_default();
        match record.state {
            _ if task.is_driver() => {}
            TaskState::Finished => *finished += 1,
            TaskState::Failed | TaskState::Lost => *failed += 1,
            _ => {}
        }
    }
    for (id, expected) in counts {
        let framework = history.complete_detail(id, None).unwrap().unwrap().framework;
        assert_eq!((framework.finished, framework.failed), expected, "{id} is counted wrongly");
    }
}

fn never_ran(state: TaskState) -> bool {
    matches!(state, TaskState::NeverStarted | TaskState::Invalid)
}

fn records(history: &Reader) -> BTreeMap<TaskId, TaskView> {
    let filter = TaskFilter { ended_too: true, ..TaskFilter::default() };
    let (mut records, mut after) = (BTreeMap::new(), None);
    loop {
        let page = history.complete_tasks(Page { rows: Vec::new(), next: None }, after, &filter).unwrap();
        records.extend(page.rows.into_iter().map(|record| (record.id, record)));
        after = page.next;
        if after.is_none() {
            return records;
        }
    }
}

/// The number of tasks, and the thousandths of a CPU that were held times their microseconds.
type Totals = (u64, u128);

/// Also says whether the report warns of tasks whose size is unknown.
fn totals(history: &Reader, now: Time) -> (Totals, bool) {
    let nothing_more = Unrecorded { now, frameworks: Vec::new(), warnings: Vec::new() };
    let report = history.usage(&UsageQuery::default(), &nothing_more).unwrap();
    let (of_claims, others): (Vec<_>, Vec<_>) =
        report.warnings.iter().partition(|warning| warning.contains("had learnt their resources"));
    assert!(others.is_empty(), "{others:?}");
    let rows = || report.rows.iter().map(|row| &row.consumption);
    let held = rows().filter_map(|row| row.held.get(&Kind::Cpus)).sum();
    ((rows().map(|row| row.tasks).sum(), held), !of_claims.is_empty())
}

fn sum<'a>(records: impl Iterator<Item = &'a TaskView>) -> Totals {
    let (mut tasks, mut held) = (0, 0);
    for record in records.filter(|record| !never_ran(record.state)) {
        let duration = record.ended.unwrap().since(record.launched);
        tasks += u64::from(!record.id.is_driver());
        held += u128::from(record.resources.get(&Kind::Cpus).milli()) * duration.as_micros();
    }
    (tasks, held)
}
