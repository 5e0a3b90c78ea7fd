//! Cgroups that pass from one short task to the next.
//!
//! Making and removing one in each of version 1's hierarchies is a large part of the cost of a short task. So
//! while tasks end in quick succession, an empty cgroup is kept for a moment, and renamed for a task like its last.

use std::collections::VecDeque;
use std::io;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tender_sys::lock;

use crate::host::cgroups::{Cgroup, Limits};

/// How long an empty cgroup is kept for another task.
pub(super) const SPARE_LIFETIME: Duration = Duration::from_millis(100);
/// How many ends within a second are a quick succession.
const BUSY_ENDS: usize = 16;

/// The empty cgroups that wait for another task.
#[derive(Default)]
pub(super) struct Spares {
    idle: Mutex<Vec<(Cgroup, Limits)>>,
    last_ends: Mutex<VecDeque<Instant>>,
}

impl Spares {
    /// Makes the cgroup, out of a spare if there is one. It blocks.
    pub(super) fn provide(&self, cgroup: &Cgroup, limits: &Limits) -> io::Result<()> {
        match self.take(|spare| spare.1 == *limits) {
            Some(spare) if spare.rename_to(cgroup).is_ok() => Ok(()),
            // The agent has taken it for what a task left behind.
            Some(spare) => {
                spare.destroy().and_then(|()| cgroup.destroy()).and_then(|()| cgroup.create(limits))
            }
            None => cgroup.create(limits),
        }
    }

    /// Offers an ended task's cgroup, and returns whether it is kept. If so, call [`Spares::withdraw`] after
    /// [`SPARE_LIFETIME`]. It blocks.
    pub(super) fn offer(&self, cgroup: &Cgroup, limits: &Limits) -> bool {
        let is_busy = {
            let mut ends = lock(&self.last_ends);
            ends.push_back(Instant::now());
            ends.len() > BUSY_ENDS
                && ends.pop_front().is_some_and(|oldest| oldest.elapsed() < Duration::from_secs(1))
        };
        let is_kept = is_busy && cgroup.is_as_new();
        if is_kept {
            lock(&self.idle).push((cgroup.clone(), limits.clone()));
        }
        is_kept
    }

    /// Takes a spare back to be destroyed, unless a task has taken it.
    pub(super) fn withdraw(&self, cgroup: &Cgroup) -> Option<Cgroup> {
        self.take(|spare| spare.0 == *cgroup)
    }

    pub(super) fn destroy_all(&self) {
        for (cgroup, _) in lock(&self.idle).drain(..) {
            let _ = cgroup.destroy();
        }
    }

    fn take(&self, suits: impl Fn(&(Cgroup, Limits)) -> bool) -> Option<Cgroup> {
        let mut idle = lock(&self.idle);
        idle.iter().rposition(suits).map(|index| idle.remove(index).0)
    }
}
