//! Who takes part in the order.
//!
//! A framework that could not be served at its turn is *parked*: it stays out of the order until there is new
//! capacity for one of its shapes, a limit eases, or an alarm rings. So those who cannot be served cost nothing.

use tender_protocol::{FrameworkId, Quantities};

use super::Allocator;
use crate::amounts::{add_tasks, least};
use crate::framework::{Enrolled, Framework};
use crate::shapes::Requirements;
use crate::tree::{Limiter, NodeId, SubtreeDemand};

impl Allocator {
    /// Follows a change in what the framework wants or may have.
    pub(super) fn enrol(&mut self, id: FrameworkId) {
        self.changes += 1;
        self.drop_unwanted_held(id);
        self.wake(id);
    }

    /// Puts the framework in the order if it wants something, and takes it out if not.
    pub(super) fn wake(&mut self, id: FrameworkId) {
        let Some(framework) = self.frameworks.get(&id) else { return };
        let demands = framework.unmet().filter(|_| framework.takes_offers());
        let shapes: Enrolled = demands.map(|(_, declared)| declared.shape).collect();
        let is_wanting = !shapes.is_empty();
        if is_wanting && !framework.demands.contains_key(&None) {
            self.unsatisfied.insert(id);
        } else {
            self.unsatisfied.remove(&id);
        }
        self.list_under(id, shapes, false);
        self.restate_demand(id);
        self.set_active(id, is_wanting);
    }

    pub(super) fn wake_all(&mut self, frameworks: impl IntoIterator<Item = FrameworkId>) {
        for id in frameworks {
            self.wake(id);
        }
    }

    /// Takes a framework out of the order, and notes what is to wake it.
    pub(super) fn park(&mut self, id: FrameworkId) {
        let framework = &self.frameworks[&id];
        let (mut shapes, mut limiters) = (Enrolled::new(), Vec::new());
        let mut is_feasible = false;
        let node = framework.node;
        for (demand, declared) in framework.units() {
            let Some(demand) = demand else {
                // Limits cut an open framework's offers down, so any that eases may make one worth while.
                limiters.extend(self.tree.limiters(node));
                shapes = smallvec::smallvec![declared.shape];
                is_feasible = true;
                continue;
            };
            let unit = self.unit(id, demand);
            let could_fit = self.could_ever_fit(&unit);
            is_feasible |= could_fit;
            match self.tree.limit_in_the_way(node, &unit.total) {
                Some(limit) if could_fit => limiters.push(limit.by),
                // Its user stops counting as active, which eases a limit; that must not wake it again.
                Some(_) => _ = self.unschedulable.insert(id),
                None => shapes.extend(unit.members.iter().map(|member| member.shape)),
            }
        }
        for limiter in limiters {
            self.limited.entry(limiter).or_default().insert(id);
        }
        self.list_under(id, shapes, true);
        self.tree.set_demand(node, None);
        self.set_active(id, is_feasible);
    }

    /// Tells the tree what a framework that is in the order wants now.
    pub(super) fn restate_demand(&mut self, id: FrameworkId) {
        let framework = &self.frameworks[&id];
        let pending = self.subtree_demand(id, framework);
        if pending.is_none() {
            self.holds.due_a_turn.remove(&id);
        }
        self.tree.set_demand(framework.node, pending);
    }

    fn subtree_demand(&self, id: FrameworkId, framework: &Framework) -> Option<SubtreeDemand> {
        let (_, first) = framework.unmet().next().filter(|_| framework.takes_offers())?;
        let mut wanted = Quantities::default();
        for (_, declared) in framework.unmet() {
            match self.shapes.requirements(declared.shape).quantities() {
                Some(task) => add_tasks(&mut wanted, task, declared.unmet()),
                // An open framework wants the whole cluster.
                None => add_tasks(&mut wanted, self.ledger.total(), 1),
            }
        }
        let next = self.shapes.requirements(first.shape).quantities().cloned();
        let least = self.least_need(framework);
        Some(SubtreeDemand { wanted, next, least, since: first.since, gathered: self.holds.gathered_for(id) })
    }

    /// The least that any waiting task of the framework needs; nothing where no limit could make use of that.
    fn least_need(&self, framework: &Framework) -> Quantities {
        if self.tree.limiters(framework.node).next().is_none() {
            return Quantities::default();
        }
        let tasks =
            framework.unmet().map(|(_, declared)| self.shapes.requirements(declared.shape).quantities());
        let tasks = tasks.map(|task| task.cloned().unwrap_or_else(Requirements::least_useful));
        tasks.reduce(|one, other| least(&one, &other)).unwrap_or_default()
    }

    /// Lists a framework under these shapes and no others.
    fn list_under(&mut self, id: FrameworkId, shapes: Enrolled, parked: bool) {
        let Some(framework) = self.frameworks.get_mut(&id) else { return };
        // Only a contender's lists are sure to be as it left them: new capacity takes the parked off theirs.
        if !std::mem::replace(&mut framework.is_parked, parked) && !parked && framework.enrolled == shapes {
            return;
        }
        for &shape in &framework.enrolled {
            self.shapes.leave(shape, id);
        }
        for &shape in &shapes {
            self.shapes.enrol(shape, id, parked);
        }
        framework.enrolled = shapes;
    }

    fn set_active(&mut self, id: FrameworkId, is_active: bool) {
        let node = self.frameworks[&id].node;
        if self.tree.set_active(node, is_active) {
            self.wake_limited(node, 1);
        }
    }

    /// Wakes the frameworks that are held back by the lowest `levels` of the groups above a framework and its user.
    pub(super) fn wake_limited(&mut self, framework: NodeId, levels: usize) {
        if !self.limited.is_empty() {
            let groups = self.tree.path(framework).skip(1).map(Limiter::Group);
            let limiters = groups
                .chain(std::iter::once_with(|| Limiter::User(self.tree.user_of(framework).clone())))
                .take(levels);
            let woken: Vec<_> =
                limiters.filter_map(|limiter| self.limited.remove(&limiter)).flatten().collect();
            self.wake_all(woken);
        }
    }

    pub(super) fn wake_all_limited(&mut self) {
        let limited = std::mem::take(&mut self.limited);
        self.wake_all(limited.into_values().flatten());
        self.wake_unschedulable();
    }

    pub(super) fn wake_unschedulable(&mut self) {
        let unschedulable = std::mem::take(&mut self.unschedulable);
        self.wake_all(unschedulable);
    }
}
