//! Limits on how many frameworks run at once. Those beyond one wait, by priority and then by arrival.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use tender_protocol::{FrameworkId, PoolPath, Priority, User, Waiting};

use super::Allocator;
use crate::tree::NodeId;
use crate::{FrameworkSpec, Tally};

/// The frameworks that are queued, and how many run for each pool and user.
#[derive(Default)]
pub(super) struct Admission {
    queue: BTreeSet<(Reverse<Priority>, FrameworkId)>,
    /// Whether a queued framework may have come within its limits.
    pub(super) is_stale: bool,
    /// How many frameworks run in each pool and below it.
    pub(super) running: Tally<PoolPath>,
    /// How many frameworks are queued in each pool and below it.
    pub(super) queued: Tally<PoolPath>,
    running_for_user: Tally<User>,
}

impl Admission {
    pub(super) fn enter(&mut self, id: FrameworkId, spec: &FrameworkSpec, is_admitted: bool) {
        if is_admitted {
            self.running_for_user.add(spec.user.clone());
        } else {
            self.queue.insert((Reverse(spec.priority), id));
            self.is_stale = true;
        }
        let counts = if is_admitted { &mut self.running } else { &mut self.queued };
        for pool in spec.pool.lineage() {
            counts.add(pool);
        }
    }

    pub(super) fn leave(&mut self, id: FrameworkId, spec: &FrameworkSpec, is_admitted: bool) {
        self.queue.remove(&(Reverse(spec.priority), id));
        if is_admitted {
            self.running_for_user.remove(spec.user.clone());
            self.is_stale = true;
        }
        let counts = if is_admitted { &mut self.running } else { &mut self.queued };
        for pool in spec.pool.lineage() {
            counts.remove(pool);
        }
    }
}

impl Allocator {
    pub(super) fn admit_queued(&mut self) {
        if std::mem::take(&mut self.admission.is_stale) {
            for (_, id) in self.admission.queue.clone() {
                if self.job_limit_in_the_way(id).is_none() {
                    self.admit(id);
                }
            }
        }
    }

    /// Lets a framework in past any `max_running`, as one that has run before. Once let in, it stays in.
    pub fn admit(&mut self, id: FrameworkId) {
        let Some(framework) = self.frameworks.get_mut(&id) else { return };
        if !framework.is_admitted && !framework.removed {
            framework.is_admitted = true;
            self.admission.leave(id, &framework.spec, false);
            self.admission.enter(id, &framework.spec, true);
            self.enrol(id);
        }
    }

    /// The `max_running`, of a pool or of its user, that keeps a framework queued.
    pub(super) fn job_limit_in_the_way(&self, id: FrameworkId) -> Option<Waiting> {
        let framework = &self.frameworks[&id];
        let unsure = || self.is_recovering.then_some(Waiting::Recovering);
        let of_pool = self.tree.pools_above(framework.node).find_map(|pool| {
            self.tree.settings(pool).max_running?;
            self.full_pool(pool).or_else(unsure)
        });
        of_pool.or_else(|| {
            let user = &framework.spec.user;
            let limit = self.policy.rules.max_running(user)?;
            let is_full = self.admission.running_for_user.get(user) as u64 >= limit;
            is_full.then(|| Waiting::UserJobLimit(user.clone(), limit)).or_else(unsure)
        })
    }

    /// The pool's `max_running`, if as many frameworks run in it already.
    pub(super) fn full_pool(&self, pool: NodeId) -> Option<Waiting> {
        let (limit, path) = (self.tree.settings(pool).max_running?, self.tree.pool_path(pool));
        (self.admission.running.get(path) as u64 >= limit).then(|| Waiting::PoolJobLimit(path.clone(), limit))
    }
}
