//! How far an MPI job has come, and whose failure has ended it. It has no IO.
//!
//! When one rank fails, others soon fail because it has gone. Only the first exits, and the gang's end kills the rest, so
//! the job's status is that of the cause. The news of a later failure may come first, so the cause is settled only after
//! [`SETTLING_TIME`].

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

/// How long the news of an earlier failure is waited for.
pub(super) const SETTLING_TIME: Duration = Duration::from_secs(1);

/// What has ended a job that did not succeed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cause {
    Rank(usize),
    /// `mpirun` has given up, as after `MPI_Abort`, with this status.
    Mpirun(u8),
}

/// Any news may be heard twice.
#[derive(Default)]
pub(super) struct Progress {
    size: usize,
    joined: HashSet<usize>,
    /// The command that starts each node's daemon.
    daemons: HashMap<usize, String>,
    /// The nodes whose daemons have reached `mpirun`.
    up: HashSet<usize>,
    succeeded: HashSet<usize>,
    /// The earliest failure that has been heard of, and when it happened.
    earliest: Option<(Instant, Cause)>,
    is_settled: bool,
}

impl Progress {
    pub(super) fn new(size: usize) -> Self {
        Progress { size, ..Progress::default() }
    }

    pub(super) fn join(&mut self, rank: usize) {
        self.joined.insert(rank);
    }

    /// The first rank whose task has not joined.
    pub(super) fn absent(&self) -> Option<usize> {
        (0..self.size).find(|rank| !self.joined.contains(rank))
    }

    pub(super) fn launch(&mut self, node: usize, command: String) {
        self.daemons.insert(node, command);
    }

    pub(super) fn daemon(&self, node: usize) -> Option<&String> {
        self.daemons.get(&node)
    }

    pub(super) fn set_up(&mut self, node: usize) {
        self.up.insert(node);
    }

    pub(super) fn is_up(&self, node: usize) -> bool {
        self.up.contains(&node)
    }

    pub(super) fn rank_ended(&mut self, rank: usize, status: u8, at: Instant) {
        if status == 0 {
            self.succeeded.insert(rank);
        } else {
            self.note_failure(at, Cause::Rank(rank));
        }
    }

    pub(super) fn mpirun_ended(&mut self, status: u8, at: Instant) {
        if status != 0 || self.succeeded.len() < self.size {
            self.note_failure(at, Cause::Mpirun(status.max(1)));
        }
    }

    pub(super) fn cause(&self) -> Option<Cause> {
        self.earliest.map(|(_, cause)| cause)
    }

    /// Makes the present cause final, so that all who ask get one answer.
    pub(super) fn settle(&mut self) {
        self.is_settled = true;
    }

    fn note_failure(&mut self, at: Instant, cause: Cause) {
        if !self.is_settled && self.earliest.is_none_or(|(earliest, _)| at < earliest) {
            self.earliest = Some((at, cause));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_failure_is_the_cause_though_it_is_heard_of_later() {
        let (mut progress, start) = (Progress::new(4), Instant::now());
        let at = |millis| start + Duration::from_millis(millis);
        progress.rank_ended(0, 0, at(0));
        progress.rank_ended(1, 14, at(3));
        progress.rank_ended(2, 7, at(2));
        progress.mpirun_ended(9, at(4));
        progress.settle();
        progress.rank_ended(3, 1, at(1));
        assert_eq!(progress.cause(), Some(Cause::Rank(2)));
    }

    #[test]
    fn success_takes_every_rank_and_mpirun() {
        for (ranks, status, cause) in
            [(2, 0, None), (1, 0, Some(Cause::Mpirun(1))), (2, 5, Some(Cause::Mpirun(5)))]
        {
            let mut progress = Progress::new(2);
            for rank in (0..ranks).chain(0..ranks) {
                progress.rank_ended(rank, 0, Instant::now());
            }
            progress.mpirun_ended(status, Instant::now());
            assert_eq!(progress.cause(), cause);
        }
    }
}
