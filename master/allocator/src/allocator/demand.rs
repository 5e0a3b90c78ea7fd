//! Frameworks, and what they ask for.

use tender_protocol::messages::scheduler::Level;
use tender_protocol::{Demand, DemandId, FrameworkId, Invalid, Name, PoolPath, User};

use super::Allocator;
use crate::framework::{Framework, Want};
use crate::shapes::Need;

impl Allocator {
    /// Adds a framework that wants nothing yet. Add it before charging it for any task.
    pub fn add_framework(&mut self, id: FrameworkId, name: Name, user: User, pool: &PoolPath) {
        self.frameworks
            .entry(id)
            .or_insert_with(|| Framework::new(self.tree.add(id, name, pool, &self.policy), user));
    }

    /// Drops a framework's offers, demand, filters and back-off, as when its scheduler disconnects.
    pub fn reset_framework(&mut self, id: FrameworkId) {
        for offer in self.ledger.offers_to(id).map(|offer| offer.id).collect::<Vec<_>>() {
            self.close_offer(offer);
        }
        self.filters.lift_all(id);
        self.remove_wants(id, |_| true);
        if let Some(framework) = self.frameworks.get_mut(&id) {
            framework.suppressed = false;
            if let Some(until) = framework.backed_off.take() {
                self.back_offs.remove(&(until, id));
            }
        }
    }

    /// Removes a framework. What its tasks use counts against its pool until each is released.
    pub fn remove_framework(&mut self, id: FrameworkId) {
        self.reset_framework(id);
        self.frameworks.entry(id).and_modify(|framework| framework.removed = true);
        self.forget_if_gone(id);
    }

    pub(super) fn forget_if_gone(&mut self, id: FrameworkId) {
        let is_gone = |framework: &&Framework| framework.removed && self.tree.held(framework.node).is_empty();
        if let Some(node) = self.frameworks.get(&id).filter(is_gone).map(|framework| framework.node) {
            self.remove_wants(id, |_| true);
            self.frameworks.remove(&id);
            self.tree.remove(node);
        }
    }

    /// Adds or replaces a demand. The framework is then no longer open.
    pub fn declare(&mut self, id: FrameworkId, demand_id: DemandId, demand: Demand) -> Result<(), Invalid> {
        demand.check()?;
        let declared = self.frameworks.get(&id).into_iter().flat_map(|framework| framework.wants.keys());
        Demand::check_count(declared.flatten().filter(|&&other| other != demand_id).count() + 1)?;
        self.remove_wants(id, |key| key.is_none_or(|other| other == demand_id));
        let cuts = self.ledger.offers_to(id).filter_map(|offer| offer.cut);
        let offered = cuts.filter(|cut| cut.demand == demand_id).map(|cut| cut.tasks).sum();
        let need = Need::Task(demand.shape, demand.constraints);
        self.add_want(id, Some(demand_id), need, (demand.tasks, offered), demand.preferred);
        Ok(())
    }

    /// Makes the framework open: in place of any demand, it is offered all that is free on an agent.
    pub fn open(&mut self, id: FrameworkId) {
        self.remove_wants(id, |_| true);
        self.add_want(id, None, Need::Anything, (u64::MAX, 0), Vec::new());
    }

    /// Changes how many tasks a demand is for.
    pub fn set_level(&mut self, id: FrameworkId, level: Level) {
        let want =
            self.frameworks.get_mut(&id).and_then(|framework| framework.wants.get_mut(&Some(level.demand)));
        if let Some(want) = want {
            if level.tasks > std::mem::replace(&mut want.tasks, level.tasks) {
                self.filters.lift_brief(id);
            }
            self.enrol(id);
        }
    }

    /// Removes a demand.
    pub fn withdraw(&mut self, id: FrameworkId, demand: DemandId) {
        self.remove_wants(id, |key| key == Some(demand));
    }

    /// Makes no more offers to the framework. Those that it has stay valid.
    pub fn suppress(&mut self, id: FrameworkId) {
        self.set_suppressed(id, true);
    }

    /// Undoes [`Allocator::suppress`], and lifts the framework's filters.
    pub fn revive(&mut self, id: FrameworkId) {
        self.filters.lift_all(id);
        self.set_suppressed(id, false);
    }

    /// How many tasks the framework has declared and not launched.
    pub fn pending(&self, id: FrameworkId) -> u64 {
        let wants = self.frameworks.get(&id).into_iter().flat_map(|framework| &framework.wants);
        wants.filter(|(demand, _)| demand.is_some()).fold(0, |sum, (_, want)| sum.saturating_add(want.tasks))
    }

    fn set_suppressed(&mut self, id: FrameworkId, suppressed: bool) {
        if let Some(framework) = self.frameworks.get_mut(&id) {
            framework.suppressed = suppressed;
            self.enrol(id);
        }
    }

    fn add_want(
        &mut self,
        id: FrameworkId,
        key: Option<DemandId>,
        need: Need,
        (tasks, offered): (u64, u64),
        preferred: Vec<Name>,
    ) {
        let Some(framework) = self.frameworks.get_mut(&id) else { return };
        framework
            .wants
            .insert(key, Want { shape: self.shapes.intern(need), tasks, offered, preferred, misfit: None });
        self.filters.lift_brief(id);
        self.enrol(id);
    }

    fn remove_wants(&mut self, id: FrameworkId, removed: impl Fn(Option<DemandId>) -> bool) {
        let Some(framework) = self.frameworks.get_mut(&id) else { return };
        let wants: Vec<_> = framework.wants.extract_if(.., |&key, _| removed(key)).collect();
        self.enrol(id);
        wants.into_iter().for_each(|(_, want)| self.shapes.release(want.shape));
    }

    /// Puts the framework in the order if it wants something, and takes it out if not.
    pub(super) fn enrol(&mut self, id: FrameworkId) {
        self.enrol_as(id, false);
    }

    /// Takes the framework out of the order until something changes that could let it be served.
    pub(super) fn park(&mut self, id: FrameworkId) {
        self.enrol_as(id, true);
    }

    fn enrol_as(&mut self, id: FrameworkId, parked: bool) {
        let Some(framework) = self.frameworks.get_mut(&id) else { return };

        let mut enrolled = std::mem::take(&mut framework.enrolled);
        enrolled.drain(..).for_each(|shape| self.shapes.leave(shape, id));
        if framework.takes_offers() {
            enrolled.extend(framework.unmet().map(|(_, want)| want.shape));
        }
        enrolled.iter().for_each(|&shape| self.shapes.enrol(shape, id, parked));
        self.tree.set_contending(framework.node, !parked && !enrolled.is_empty());
        self.reviews.is_needed = true;
        match enrolled.is_empty() || framework.wants.contains_key(&None) {
            true => self.reviews.wanting.remove(&id),
            false => self.reviews.wanting.insert(id),
        };
        framework.enrolled = enrolled;
    }
}
