//! Keeping tasks from the agents where they have failed, for as long as there is hope of another.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tender_sdk::{AgentId, Reason, TaskId, TaskState};

/// How long such an agent is declined, in which the master offers any other that has room.
pub(super) const DECLINE: Duration = Duration::from_millis(100);
/// How long it is declined while the job has tasks elsewhere, whose ends will make room.
const WAIT_FOR_OWN: Duration = Duration::from_secs(30);
/// If a task can be started on none of so many agents, the fault is its own.
const MOST_UNABLE: usize = 16;

/// When the job first declined an agent over a failure, if it has yet.
type Since = Option<Instant>;

#[derive(Default)]
pub(super) struct Aversions {
    /// The agents on which the last try to start a task has failed.
    unable: HashMap<AgentId, Since>,
    /// Where each index that is to be tried again has failed.
    failed_on: HashMap<u64, (AgentId, Since)>,
    live: HashMap<TaskId, Launch>,
    live_on: HashMap<AgentId, usize>,
}

struct Launch {
    index: u64,
    agent: AgentId,
    was_known_unable: bool,
}

impl Aversions {
    /// Whether the agent may have a task now.
    pub(super) fn admit_any(&mut self, agent: AgentId, now: Instant) -> bool {
        let since = self.unable.get_mut(&agent).map(|since| *since.get_or_insert(now));
        since.is_none_or(|since| now >= since + self.patience_with(agent))
    }

    /// Whether it may have this one, which has been tried before.
    pub(super) fn admit(&mut self, index: u64, agent: AgentId, now: Instant) -> bool {
        let failure = self.failed_on.get_mut(&index).filter(|(there, _)| *there == agent);
        let since = failure.map(|(_, since)| *since.get_or_insert(now));
        since.is_none_or(|since| now >= since + self.patience_with(agent))
    }

    pub(super) fn launched(&mut self, task: TaskId, index: u64, agent: AgentId) {
        self.failed_on.remove(&index);
        self.live.insert(task, Launch { index, agent, was_known_unable: self.unable.contains_key(&agent) });
        *self.live_on.entry(agent).or_default() += 1;
    }

    /// Says whether the task could not be started, and another agent may do better, so that it is to cost no retry.
    pub(super) fn excuse(&mut self, task: TaskId, state: TaskState, reason: Option<&Reason>) -> bool {
        let Some(&Launch { agent, was_known_unable, .. }) = self.live.get(&task) else { return false };
        if state == TaskState::Running {
            self.unable.remove(&agent);
        }
        if !matches!(reason, Some(Reason::CannotStart(_))) {
            return false;
        }
        let is_excused =
            self.has_hope_beside(agent) || (!was_known_unable && self.unable.len() < MOST_UNABLE);
        let since = self.unable.entry(agent).or_default();
        since.take_if(|_| is_excused);
        is_excused
    }

    /// `is_retried` says that it has failed, and is to be tried again.
    pub(super) fn ended(&mut self, task: TaskId, is_retried: bool) {
        let Some(Launch { index, agent, .. }) = self.live.remove(&task) else { return };
        if self.live_on.get_mut(&agent).map(|count| std::mem::replace(count, *count - 1)) == Some(1) {
            self.live_on.remove(&agent);
        }
        self.failed_on.extend(is_retried.then_some((index, (agent, None))));
    }

    fn patience_with(&self, agent: AgentId) -> Duration {
        if self.has_hope_beside(agent) { WAIT_FOR_OWN } else { DECLINE }
    }

    fn has_hope_beside(&self, agent: AgentId) -> bool {
        self.live_on.keys().any(|other| *other != agent && !self.unable.contains_key(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn task(number: u64) -> TaskId {
        format!("fw-1.1.{number}").parse().unwrap()
    }

    fn agents() -> [AgentId; 2] {
        ["ag-1", "ag-2"].map(|id| id.parse().unwrap())
    }

    fn fail_to_start(aversions: &mut Aversions, number: u64, agent: AgentId) -> bool {
        aversions.launched(task(number), 0, agent);
        let is_excused =
            aversions.excuse(task(number), TaskState::Failed, Some(&Reason::CannotStart(String::new())));
        aversions.ended(task(number), false);
        is_excused
    }

    #[test]
    fn a_retry_waits_for_another_agent_for_longer_while_the_job_runs_there() {
        let (mut aversions, [bad, good], now) = (Aversions::default(), agents(), Instant::now());
        aversions.launched(task(0), 0, bad);
        aversions.launched(task(1), 1, good);
        aversions.ended(task(0), true);
        assert!(
            aversions.admit(0, good, now) && aversions.admit(2, bad, now) && !aversions.admit(0, bad, now)
        );
        assert!(!aversions.admit(0, bad, now + DECLINE) && aversions.admit(0, bad, now + WAIT_FOR_OWN));
        aversions.ended(task(1), false);
        assert!(aversions.admit(0, bad, now + DECLINE));
    }

    #[test]
    fn a_failure_to_start_is_free_until_no_agent_is_left_to_try() {
        let (mut aversions, [one, other], now) = (Aversions::default(), agents(), Instant::now());
        assert!(fail_to_start(&mut aversions, 0, one));
        assert!(!aversions.admit_any(one, now) && aversions.admit_any(other, now));
        aversions.launched(task(1), 1, other);
        assert!(fail_to_start(&mut aversions, 2, one));
        aversions.ended(task(1), false);
        assert!(fail_to_start(&mut aversions, 3, other));
        assert!(!fail_to_start(&mut aversions, 4, one));
    }
}
