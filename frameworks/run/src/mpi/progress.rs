//! How far an MPI job has come, and whose failure has ended it. It has no IO.
//!
//! When one rank fails, others soon fail because it has gone. Only the first exits, and the gang's end kills the rest, so
//! the job's status is that of the cause.

use std::collections::{HashMap, HashSet};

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
    cause: Option<Cause>,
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

    pub(super) fn rank_ended(&mut self, rank: usize, status: u8) {
        if status == 0 {
            self.succeeded.insert(rank);
        } else {
            self.cause.get_or_insert(Cause::Rank(rank));
        }
    }

    pub(super) fn mpirun_ended(&mut self, status: u8) {
        if status != 0 || self.succeeded.len() < self.size {
            self.cause.get_or_insert(Cause::Mpirun(status.max(1)));
        }
    }

    pub(super) fn cause(&self) -> Option<Cause> {
        self.cause
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_failure_is_the_cause() {
        let mut progress = Progress::new(3);
        progress.rank_ended(0, 0);
        progress.rank_ended(2, 7);
        progress.rank_ended(1, 134);
        progress.mpirun_ended(9);
        assert_eq!(progress.cause(), Some(Cause::Rank(2)));
    }

    #[test]
    fn success_takes_every_rank_and_mpirun() {
        for (ranks, status, cause) in
            [(2, 0, None), (1, 0, Some(Cause::Mpirun(1))), (2, 5, Some(Cause::Mpirun(5)))]
        {
            let mut progress = Progress::new(2);
            for rank in (0..ranks).chain(0..ranks) {
                progress.rank_ended(rank, 0);
            }

            progress.mpirun_ended(status);
            assert_eq!(progress.cause(), cause);
        }
    }
}
