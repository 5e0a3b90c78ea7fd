//! Limits on how many frameworks run at once. Those beyond one wait, by priority and then by arrival.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use tender_protocol::{FrameworkId, PoolPath, Priority, User, Waiting};

use super::Allocator;
use crate::FrameworkSpec;
use crate::tree::NodeId;

/// The frameworks that are queued, and how many run for each pool and user.
#[derive(Default)]
pub(super) struct Admission {
    queue: BTreeSet<(Reverse<Priority>, FrameworkId)>,
    /// Whether someone in the queue may have capacity now.
    pub(super) is_stale: bool,
    /// The frameworks of each pool, with those of the pools below it.
    pools: BTreeMap<PoolPath, Count>,
    users: BTreeMap<User, Count>,
}

/// How many frameworks run, and how many a `max_running` holds back.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Count {
    pub(super) running: u64,
    pub(super) queued: u64,
}

impl Admission {
    pub(super) fn enter(&mut self, id: FrameworkId, spec: &FrameworkSpec, is_admitted: bool) {
        if !is_admitted {
            self.queue.insert((Reverse(spec.priority), id));
            self.is_stale = true;
        }
        self.count(spec, is_admitted, |count| *count += 1);
    }

    pub(super) fn leave(&mut self, id: FrameworkId, spec: &FrameworkSpec, is_admitted: bool) {
        self.queue.remove(&(Reverse(spec.priority), id));
        self.is_stale |= is_admitted;
        self.count(spec, is_admitted, |count| *count -= 1);
    }

    pub(super) fn in_pool(&self, pool: &PoolPath) -> Count {
        self.pools.get(pool).copied().unwrap_or_default()
    }

    fn count(&mut self, spec: &FrameworkSpec, is_admitted: bool, change: impl Fn(&mut u64)) {
        fn update<K: Ord>(counts: &mut BTreeMap<K, Count>, key: K, change: impl Fn(&mut Count)) {
            let mut count = counts.remove(&key).unwrap_or_default();
            change(&mut count);
            if count != Count::default() {
                counts.insert(key, count);
            }
        }
        let change =
            |count: &mut Count| change(if is_admitted { &mut count.running } else { &mut count.queued });
        for pool in spec.pool.lineage() {
            update(&mut self.pools, pool, change);
        }
        update(&mut self.users, spec.user.clone(), change);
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
            let is_full = self.admission.users.get(user).map_or(0, |count| count.running) >= limit;
            is_full.then(|| Waiting::UserJobLimit(user.clone(), limit)).or_else(unsure)
        })
    }

    /// The pool's `max_running`, if as many frameworks run in it already.
    pub(super) fn full_pool(&self, pool: NodeId) -> Option<Waiting> {
        let (limit, path) = (self.tree.settings(pool).max_running?, self.tree.pool_path(pool));
        (self.admission.in_pool(path).running >= limit).then(|| Waiting::PoolJobLimit(path.clone(), limit))
    }
}
