//! Who takes part in the order.
//!
//! A framework that could not be served at its turn is *parked*: it stays out of the order until there is new
//! room for one of its shapes, a limit eases, or an alarm rings. So those who cannot be served cost nothing.

use tender_protocol::{FrameworkId, Quantities};

use super::Allocator;
use crate::amounts::{add_tasks, least};
use crate::framework::{DeclaredDemand, Enrolled, Framework};
use crate::shapes::Requirements;
use crate::tree::{NodeId, SubtreeDemand};

impl Allocator {
    /// Follows a change in what the framework wants or may have.
    pub(super) fn enrol(&mut self, id: FrameworkId) {
        self.changes += 1;
        self.drop_idle_earmarks(id);
        self.wake(id);
    }

    /// Puts the framework in the order if it wants something, and takes it out if not.
    pub(super) fn wake(&mut self, id: FrameworkId) {
        let Some(framework) = self.frameworks.get(&id) else { return };
        let wants = framework.unmet().filter(|_| framework.takes_offers());
        let shapes: Enrolled = wants.map(|(_, want)| want.shape).collect();
        let is_wanting = !shapes.is_empty();
        match is_wanting && !framework.wants.contains_key(&None) {
            true => self.wanting.insert(id),
            false => self.wanting.remove(&id),
        };
        self.list_under(id, shapes, false);
        self.restate_appetite(id);
        self.set_active(id, is_wanting);
    }

    pub(super) fn park(&mut self, id: FrameworkId) {
        let framework = &self.frameworks[&id];
        let (node, mut shapes, mut groups, mut has_hope) =
            (framework.node, Enrolled::new(), Vec::new(), false);
        for (demand, want) in framework.asks() {
            let Some(demand) = demand else {
                // Limits cut an open framework's offers down, so any that eases may make one worth while.
                groups.extend(self.tree.bounding_groups(node));
                (shapes, has_hope) = (smallvec::smallvec![want.shape], true);
                continue;
            };
            let ask = self.ask(id, demand);
            let could_fit = self.could_ever_fit(&ask);
            has_hope |= could_fit;
            match self.tree.limit_in_the_way(node, &ask.total) {
                Some(limit) if could_fit => groups.push(limit.group),
                // Its user stops counting as active, which eases a limit; that must not wake it again.
                Some(_) => _ = self.hopeless.insert(id),
                None => shapes.extend(ask.members.iter().map(|member| member.shape)),
            }
        }
        groups.into_iter().for_each(|group| _ = self.limited.entry(group).or_default().insert(id));
        self.list_under(id, shapes, true);
        self.tree.set_appetite(node, None);
        self.set_active(id, has_hope);
    }

    /// Tells the tree what a framework that is in the order wants now.
    pub(super) fn restate_appetite(&mut self, id: FrameworkId) {
        let framework = &self.frameworks[&id];
        let appetite = self.appetite(id, framework);
        if appetite.is_none() {
            self.holds.stirred.remove(&id);
        }
        self.tree.set_appetite(framework.node, appetite);
    }

    fn appetite(&self, id: FrameworkId, framework: &Framework) -> Option<SubtreeDemand> {
        let (_, first) = framework.unmet().next().filter(|_| framework.takes_offers())?;
        let mut wanted = Quantities::default();
        for (_, want) in framework.unmet() {
            let shape = self.shapes.get(want.shape).need.quantities();
            add_tasks(&mut wanted, shape.unwrap_or(self.ledger.total()), shape.map_or(1, |_| want.unmet()));
        }
        let next = self.shapes.get(first.shape).need.quantities().cloned();
        Some(SubtreeDemand {
            wanted,
            next,
            least: self.least_need(framework),
            since: first.since,
            gathered: self.holds.gathered_for(id),
        })
    }

    /// Nothing where no limit could make use of it.
    fn least_need(&self, framework: &Framework) -> Quantities {
        if self.tree.bounding_groups(framework.node).next().is_none() {
            return Quantities::default();
        }
        let need = |want: &DeclaredDemand| {
            self.shapes.get(want.shape).need.quantities().cloned().unwrap_or_else(Requirements::least_useful)
        };
        framework
            .unmet()
            .map(|(_, want)| need(want))
            .reduce(|one, other| least(&one, &other))
            .unwrap_or_default()
    }

    fn list_under(&mut self, id: FrameworkId, shapes: Enrolled, parked: bool) {
        let Some(framework) = self.frameworks.get_mut(&id) else { return };
        // Only a contender's lists are sure to be as it left them: new room takes the parked off theirs.
        if !std::mem::replace(&mut framework.is_parked, parked) && !parked && framework.enrolled == shapes {
            return;
        }
        framework.enrolled.iter().for_each(|&shape| self.shapes.leave(shape, id));
        shapes.iter().for_each(|&shape| self.shapes.enrol(shape, id, parked));
        framework.enrolled = shapes;
    }

    fn set_active(&mut self, id: FrameworkId, is_active: bool) {
        let node = self.frameworks[&id].node;
        if self.tree.set_active(node, is_active) {
            self.wake_limited(node, 1);
        }
    }

    /// Wakes those that are held back by so many of the groups above a framework.
    pub(super) fn wake_limited(&mut self, framework: NodeId, levels: usize) {
        if !self.limited.is_empty() {
            let groups = self.tree.path(framework).skip(1).take(levels);
            let woken: Vec<_> = groups.filter_map(|group| self.limited.remove(&group)).flatten().collect();
            woken.into_iter().for_each(|id| self.wake(id));
        }
    }

    pub(super) fn wake_all_limited(&mut self) {
        std::mem::take(&mut self.limited).into_values().flatten().for_each(|id| self.wake(id));
        self.wake_hopeless();
    }

    pub(super) fn wake_hopeless(&mut self) {
        std::mem::take(&mut self.hopeless).into_iter().for_each(|id| self.wake(id));
    }
}
