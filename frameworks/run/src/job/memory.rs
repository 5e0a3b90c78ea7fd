//! Whether a job has asked for far more memory than its tasks have used.

use std::fmt;

use serde::{Deserialize, Serialize};
use tender_sdk::{Amount, Reason, TaskState};

/// A smaller request keeps too little from others to be worth a word.
const LEAST_REQUEST: Amount = Amount::whole(512);
/// A job has used a small part of its memory if it has asked for more than this many times its peak.
const EXCESS_FACTOR: u64 = 4;
/// The figure to ask for is a multiple of this many MiB, which is the default request.
const STEP_MIB: u64 = 128;

/// What the ends of a job's tasks have shown of their need for memory.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct MemoryNeed {
    highest_peak: Amount,
    /// Whether a task may have needed more than that: its peak is unknown, or it ran out.
    may_be_higher: bool,
    /// Whether any task has done all its work. One that fails early says nothing of what it would have needed.
    has_any_finished: bool,
}

/// A request that is far above the need, in MiB.
#[derive(Debug, PartialEq)]
pub(crate) struct Excess {
    requested: Amount,
    peak: u64,
    enough: u64,
}

impl MemoryNeed {
    /// Takes in a task's status. The same end may come twice.
    pub(crate) fn update(&mut self, state: TaskState, reason: Option<&Reason>, peak: Option<Amount>) {
        if !state.is_terminal() || state == TaskState::NeverStarted {
            return;
        }
        self.highest_peak = self.highest_peak.max(peak.unwrap_or_default());
        self.may_be_higher |= peak.is_none() || matches!(reason, Some(Reason::MemoryLimit(_)));
        self.has_any_finished |= state == TaskState::Finished;
    }

    /// How far each task's request is above the need, if it is certain to be by much.
    pub(crate) fn excess_of(&self, requested: Amount) -> Option<Excess> {
        let is_known = self.has_any_finished && !self.may_be_higher;
        let is_far_above = self.highest_peak.milli().saturating_mul(EXCESS_FACTOR) < requested.milli();
        let peak = self.highest_peak.milli().div_ceil(1000).max(1);
        // Half as much again leaves room for a run that differs.
        let enough = (peak + peak / 2).next_multiple_of(STEP_MIB);
        (is_known && is_far_above && requested >= LEAST_REQUEST).then_some(Excess { requested, peak, enough })
    }
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Excess { requested, peak, enough } = self;
        write!(
            f,
            "no task used more than {peak} MiB of its {requested} MiB of memory; --mem {enough} would do"
        )
    }
}

#[cfg(test)]
mod tests {
    use TaskState::{Failed, Finished, Lost, NeverStarted, Running};

    use super::*;

    type Step = (TaskState, Option<Reason>, Option<u64>);

    fn advice(requested: u64, statuses: &[Step]) -> Option<String> {
        let mut need = MemoryNeed::default();
        for (state, reason, peak) in statuses {
            need.update(*state, reason.as_ref(), peak.map(Amount::whole));
        }
        need.excess_of(Amount::whole(requested)).map(|excess| excess.to_string())
    }

    #[test]
    fn the_hungriest_task_sets_the_figure() {
        let statuses = [
            (Running, None, None),
            (NeverStarted, None, None),
            (Failed, Some(Reason::Exited(1)), Some(300)),
            (Finished, None, Some(100)),
        ];
        assert_eq!(
            advice(4096, &statuses).unwrap(),
            "no task used more than 300 MiB of its 4096 MiB of memory; --mem 512 would do"
        );
    }

    #[test]
    fn a_request_that_is_small_or_near_the_need_gets_no_advice() {
        let is_advised = |(requested, peak)| advice(requested, &[(Finished, None, Some(peak))]).is_some();
        assert_eq!([(128, 1), (511, 1), (512, 128), (512, 127)].map(is_advised), [false, false, false, true]);
    }

    #[test]
    fn a_need_that_may_be_higher_gets_no_advice() {
        let ran_out = Some(Reason::MemoryLimit(Amount::whole(4096)));
        for doubtful in [(Finished, None, None), (Lost, None, None), (Failed, ran_out, Some(10))] {
            assert_eq!(advice(4096, &[doubtful, (Finished, None, Some(10))]), None);
        }
        assert_eq!(advice(4096, &[(Failed, Some(Reason::Exited(1)), Some(10))]), None);
    }
}
