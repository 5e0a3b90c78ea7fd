//! Cgroups that pass from one short task to the next.
//!
//! Making and removing one in each of version 1's hierarchies is a large part of the cost of a short task. So
//! while tasks end in quick succession, an empty cgroup is kept for a moment, and renamed for a task like its last.

use std::collections::VecDeque;
use std::io;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tender_sys::lock;

use crate::host::cgroups::{Cgroup, Counters, Limits};

/// How long an empty cgroup is kept for another task.
pub(super) const SPARE_LIFETIME: Duration = Duration::from_millis(100);
/// How many ends within a second are a quick succession.
const BUSY_ENDS: usize = 16;

/// The empty cgroups that wait for another task.
#[derive(Default)]
pub(super) struct Spares {
    idle: Mutex<Vec<Spare>>,
    last_ends: Mutex<VecDeque<Instant>>,
}

/// An empty cgroup, whose counters have been reset.
struct Spare {
    cgroup: Cgroup,
    limits: Limits,
    counters: Counters,
}

impl Spares {
    /// Makes the cgroup, out of a spare if there is one, and then returns that one's counters. It blocks.
    pub(super) fn provide(&self, cgroup: &Cgroup, limits: &Limits) -> io::Result<Option<Counters>> {
        if let Some(spare) = self.take(|spare| spare.limits == *limits) {
            if spare.cgroup.rename_to(cgroup).is_ok() {
                return Ok(Some(spare.counters));
            }
            // The agent has taken it for what a task left behind.
            spare.cgroup.destroy()?;
            cgroup.destroy()?;
        }
        cgroup.create(limits)?;
        Ok(None)
    }

    /// Offers an ended task's cgroup, and returns whether it is kept. If so, call [`Spares::withdraw`] after
    /// [`SPARE_LIFETIME`]. It blocks.
    pub(super) fn offer(&self, cgroup: &Cgroup, limits: &Limits, counters: Counters) -> bool {
        let is_busy = {
            let mut ends = lock(&self.last_ends);
            ends.push_back(Instant::now());
            ends.len() > BUSY_ENDS
                && ends.pop_front().is_some_and(|oldest| oldest.elapsed() < Duration::from_secs(1))
        };
        let is_kept = is_busy && cgroup.is_as_new() && counters.reset().is_ok();
        if is_kept {
            lock(&self.idle).push(Spare { cgroup: cgroup.clone(), limits: limits.clone(), counters });
        }
        is_kept
    }

    /// Takes a spare back to be destroyed, unless a task has taken it.
    pub(super) fn withdraw(&self, cgroup: &Cgroup) -> Option<Cgroup> {
        self.take(|spare| spare.cgroup == *cgroup).map(|spare| spare.cgroup)
    }

    pub(super) fn destroy_all(&self) {
        for spare in lock(&self.idle).drain(..) {
            let _ = spare.cgroup.destroy();
        }
    }

    fn take(&self, suits: impl Fn(&Spare) -> bool) -> Option<Spare> {
        let mut idle = lock(&self.idle);
        idle.iter().rposition(suits).map(|index| idle.remove(index))
    }
}
