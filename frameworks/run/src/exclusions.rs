//! Keeping tasks from the agents where they have failed, for as long as another agent is likely to come free.
//!
//! A job has one demand for all its tasks, and a failure may concern only one of them, so it avoids an agent by declining
//! its offers for a while and not with a constraint.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tender_framework_base::MAX_EXCLUDED_AGENTS;
use tender_sdk::{AgentId, Reason, TaskId, TaskState};

/// How long an excluded agent is declined. In that time the master offers any other agent that has capacity.
pub(super) const DECLINE_TIME: Duration = Duration::from_millis(100);
/// How long an excluded agent is declined while the job has tasks elsewhere, whose ends will free capacity.
const LONG_DECLINE_TIME: Duration = Duration::from_secs(30);

/// When the job first declined an agent over a failure, if it has yet.
type DeclinedSince = Option<Instant>;

/// The agents that a job avoids, for all its tasks or for the retry of one.
#[derive(Default)]
pub(super) struct Exclusions {
    /// The agents on which the last try to start a task has failed.
    excluded: HashMap<AgentId, DeclinedSince>,
    /// Where each index that is to be tried again has failed.
    failed_on: HashMap<u64, (AgentId, DeclinedSince)>,
    live: HashMap<TaskId, Launch>,
    /// How many live tasks each agent has.
    live_on: HashMap<AgentId, usize>,
}

/// Where a live task was launched.
struct Launch {
    index: u64,
    agent: AgentId,
    /// Whether the agent had failed to start an earlier task when it got this one.
    was_excluded: bool,
}

impl Exclusions {
    /// Whether the agent may have a task now.
    pub(super) fn admits_agent(&mut self, agent: AgentId, now: Instant) -> bool {
        let since = self.excluded.get_mut(&agent).map(|since| *since.get_or_insert(now));
        since.is_none_or(|since| now >= since + self.decline_time(agent))
    }

    /// Whether the agent may have the task with this index, which has been tried before.
    pub(super) fn admits_retry(&mut self, index: u64, agent: AgentId, now: Instant) -> bool {
        let failure = self.failed_on.get_mut(&index).filter(|(failed_agent, _)| *failed_agent == agent);
        let since = failure.map(|(_, since)| *since.get_or_insert(now));
        since.is_none_or(|since| now >= since + self.decline_time(agent))
    }

    pub(super) fn launched(&mut self, task: TaskId, index: u64, agent: AgentId) {
        self.failed_on.remove(&index);
        self.live.insert(task, Launch { index, agent, was_excluded: self.excluded.contains_key(&agent) });
        *self.live_on.entry(agent).or_default() += 1;
    }

    /// Takes in a status. Says whether the task could not be started and another agent may do better, so that it is
    /// to cost no retry.
    pub(super) fn excuse(&mut self, task: TaskId, state: TaskState, reason: Option<&Reason>) -> bool {
        let Some(&Launch { agent, was_excluded, .. }) = self.live.get(&task) else { return false };
        if state == TaskState::Running {
            self.excluded.remove(&agent);
        }
        if !matches!(reason, Some(Reason::CannotStart(_))) {
            return false;
        }
        let is_excused =
            self.runs_elsewhere_than(agent) || (!was_excluded && self.excluded.len() < MAX_EXCLUDED_AGENTS);
        let since = self.excluded.entry(agent).or_default();
        if is_excused {
            *since = None;
        }
        is_excused
    }

    /// Forgets a task that has ended. If it has failed and `is_retried`, its next attempt avoids the same agent.
    pub(super) fn ended(&mut self, task: TaskId, is_retried: bool) {
        let Some(Launch { index, agent, .. }) = self.live.remove(&task) else { return };
        let count = self.live_on.entry(agent).or_insert(1);
        *count -= 1;
        if *count == 0 {
            self.live_on.remove(&agent);
        }
        if is_retried {
            self.failed_on.insert(index, (agent, None));
        }
    }

    fn decline_time(&self, agent: AgentId) -> Duration {
        if self.runs_elsewhere_than(agent) { LONG_DECLINE_TIME } else { DECLINE_TIME }
    }

    /// Whether the job has live tasks on another agent that is not excluded.
    fn runs_elsewhere_than(&self, agent: AgentId) -> bool {
        self.live_on.keys().any(|other| *other != agent && !self.excluded.contains_key(other))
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

    fn fail_to_start(exclusions: &mut Exclusions, number: u64, agent: AgentId) -> bool {
        exclusions.launched(task(number), 0, agent);
        let is_excused =
            exclusions.excuse(task(number), TaskState::Failed, Some(&Reason::CannotStart(String::new())));
        exclusions.ended(task(number), false);
        is_excused
    }

    #[test]
    fn a_retry_waits_for_another_agent_for_longer_while_the_job_runs_there() {
        let mut exclusions = Exclusions::default();
        let [bad, good] = agents();
        let now = Instant::now();
        exclusions.launched(task(0), 0, bad);
        exclusions.launched(task(1), 1, good);
        exclusions.ended(task(0), true);
        assert!(
            exclusions.admits_retry(0, good, now)
                && exclusions.admits_retry(2, bad, now)
                && !exclusions.admits_retry(0, bad, now)
        );
        assert!(
            !exclusions.admits_retry(0, bad, now + DECLINE_TIME)
                && exclusions.admits_retry(0, bad, now + LONG_DECLINE_TIME)
        );
        exclusions.ended(task(1), false);
        assert!(exclusions.admits_retry(0, bad, now + DECLINE_TIME));
    }

    #[test]
    fn a_failure_to_start_is_free_until_no_agent_is_left_to_try() {
        let mut exclusions = Exclusions::default();
        let [one, other] = agents();
        let now = Instant::now();
        assert!(fail_to_start(&mut exclusions, 0, one));
        assert!(!exclusions.admits_agent(one, now) && exclusions.admits_agent(other, now));
        exclusions.launched(task(1), 1, other);
        assert!(fail_to_start(&mut exclusions, 2, one));
        exclusions.ended(task(1), false);
        assert!(fail_to_start(&mut exclusions, 3, other));
        assert!(!fail_to_start(&mut exclusions, 4, one));
    }
}
