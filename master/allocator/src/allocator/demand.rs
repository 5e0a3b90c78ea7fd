//! Frameworks, and what they ask for.

use std::collections::BTreeSet;

use tender_protocol::messages::scheduler::Level;
use tender_protocol::{Demand, DemandId, FrameworkId, Invalid, OfferId, Time, Version};

use super::Allocator;
use crate::framework::{DeclaredDemand, Framework, GangState};
use crate::shapes::Requirements;
use crate::{FrameworkSpec, Offer};

/// A change to what a framework asks for, which cannot be refused.
#[derive(Clone, Copy, Debug)]
pub enum DemandChange {
    /// Sets how many tasks a demand is for. A gang's stay as they are.
    Level(Level),
    /// Removes a demand, and the rest of its gang.
    Withdraw(DemandId),
    /// In place of any demand, has the framework offered all that is free on an agent.
    Open,
    /// Stops offers to the framework. Those that it has stay valid.
    Suppress,
    /// Undoes [`DemandChange::Suppress`], and lifts the framework's filters.
    Revive,
}

impl Allocator {
    /// Adds a framework, which wants nothing yet. One that is known gets another pool or priority, and takes along what
    /// it holds.
    pub fn set_framework(&mut self, id: FrameworkId, spec: FrameworkSpec) {
        match self.frameworks.get(&id) {
            None => {
                self.ledger.set_pool(id, Some(spec.pool.clone()));
                self.admission.enter(id, &spec, false);
                self.frameworks.insert(id, Framework::new(self.tree.add(id, &spec), spec));
            }
            Some(framework) if !framework.removed => self.move_framework(id, spec),
            Some(_) => {}
        }
    }

    /// Changes what a framework asks for.
    pub fn change_demand(&mut self, id: FrameworkId, change: DemandChange, now: Time) {
        match change {
            DemandChange::Level(level) => self.set_level(id, level, now),
            DemandChange::Withdraw(demand) => self.withdraw(id, demand),
            DemandChange::Open => self.open(id, now),
            DemandChange::Suppress => self.set_suppressed(id, true),
            DemandChange::Revive => self.revive(id),
        }
    }

    fn move_framework(&mut self, id: FrameworkId, spec: FrameworkSpec) {
        // What it holds moves from one pool's reservations to another's, which changes everybody's room there.
        let agents = self.ledger.reserving_agents_of(id);
        self.drop_earmarks(|earmark| {
            earmark.framework == id || agents.iter().any(|&agent| earmark.is_on(agent))
        });
        self.ledger.set_pool(id, Some(spec.pool.clone()));
        for agent in agents {
            self.reindex(agent);
            self.grown.insert(agent);
        }

        let (old, new) = (self.frameworks[&id].node, self.tree.add(id, &spec));
        let held = self.tree.held(old).clone();
        self.tree.subtract(old, &held);
        self.tree.set_active(old, false);
        self.tree.remove(old);
        self.tree.add_held(new, &held);

        let framework = self.frameworks.get_mut(&id).expect("it was just read");
        self.admission.leave(id, &framework.spec, framework.is_admitted);
        self.admission.enter(id, &spec, framework.is_admitted);
        (framework.node, framework.spec) = (new, spec);
        self.follow_audience(id);
        self.enrol(id);
        self.wake_all_limited();
    }

    /// Drops a framework's offers, demand, filters and back-off, as when its scheduler disconnects.
    pub fn reset_framework(&mut self, id: FrameworkId) {
        self.take_back_offers(id);
        self.filters.lift_all(id);
        self.remove_wants(id, |_| true);
        self.frameworks.modify(id, |framework| framework.suppressed = false);
        self.end_back_off(id);
    }

    /// Ends a framework's offers with no filter, and returns them to be rescinded.
    pub fn take_back_offers(&mut self, id: FrameworkId) -> Vec<Offer> {
        self.close_offers(self.ledger.offers_to(id).map(|offer| offer.id).collect())
    }

    fn end_back_off(&mut self, id: FrameworkId) {
        if let Some(until) = self.frameworks.get_mut(&id).and_then(|framework| framework.backed_off.take()) {
            self.back_offs.remove(&(until, id));
        }
    }

    /// Removes a framework. What its tasks use counts against its pool until each is released.
    pub fn remove_framework(&mut self, id: FrameworkId) {
        self.reset_framework(id);
        if let Some(framework) = self.frameworks.get_mut(&id).filter(|framework| !framework.removed) {
            framework.removed = true;
            self.admission.leave(id, &framework.spec, framework.is_admitted);
        }
        self.forget_if_gone(id);
    }

    pub(super) fn forget_if_gone(&mut self, id: FrameworkId) {
        let is_gone = |framework: &&Framework| framework.removed && self.tree.held(framework.node).is_empty();
        if let Some(node) = self.frameworks.get(&id).filter(is_gone).map(|framework| framework.node) {
            self.remove_wants(id, |_| true);
            self.frameworks.remove(&id);
            self.ledger.set_pool(id, None);
            self.tree.remove(node);
        }
    }

    /// Adds or replaces a demand. The framework is then no longer open.
    pub fn declare(
        &mut self,
        id: FrameworkId,
        demand_id: DemandId,
        demand: Demand,
        now: Time,
    ) -> Result<(), Invalid> {
        demand.check()?;
        self.check_count(id, &[demand_id])?;
        let Some(framework) = self.frameworks.get_mut(&id) else { return Ok(()) };
        let need = Requirements::of(&demand, self.ledger.audience(&framework.spec.pool));
        let old = framework.want_mut(demand_id).filter(|old| old.gang.is_none());
        if let Some(old) = old.filter(|old| *self.shapes.need(old.shape) == need) {
            // Stating it again, or with other preferences, costs it neither its wait nor the capacity held for it.
            old.preferred = demand.preferred;
            self.filters.lift_brief(id);
            self.set_level(id, Level { demand: demand_id, tasks: demand.tasks }, now);
            return Ok(());
        }
        self.remove_wants(id, |key| key.is_none_or(|other| other == demand_id));
        let offered = self.ledger.tasks_offered(id, Some(demand_id));
        let want = DeclaredDemand::new(self.shapes.intern(need), demand.tasks, demand.preferred, now);
        self.add_wants(id, [(Some(demand_id), DeclaredDemand { offered, ..want })]);
        Ok(())
    }

    /// Notes that what these offers were made for needs agents of this version, which the framework had not said.
    ///
    /// That holds until it declares the demand again. A gang is declared anew for each try, so later gangs inherit it.
    pub fn avoid_agents_before(&mut self, id: FrameworkId, offers: &[OfferId], version: Version) {
        let own = offers.iter().filter_map(|&offer| self.ledger.offer(offer)).filter(|it| it.framework == id);
        let demands: BTreeSet<_> = own.map(|offer| offer.cut.map(|cut| cut.demand)).collect();
        let Some(framework) = self.frameworks.get_mut(&id) else { return };
        if demands.iter().any(|demand| framework.wants.get(demand).is_some_and(|want| want.gang.is_some())) {
            framework.version_for_gangs = framework.version_for_gangs.max(version);
            return;
        }
        self.drop_earmarks(|earmark| earmark.framework == id);
        self.revise_needs(id, |demand, need| {
            (demands.contains(&demand) && need.version < version)
                .then(|| Requirements { version, ..need.clone() })
        });
    }

    /// Checks that the framework may have these demands beside its others.
    pub(super) fn check_count(&self, id: FrameworkId, new: &[DemandId]) -> Result<(), Invalid> {
        let declared = self.frameworks.get(&id).into_iter().flat_map(|framework| framework.wants.keys());
        Demand::check_count(declared.flatten().filter(|other| !new.contains(other)).count() + new.len())
    }

    pub(super) fn want_mut(&mut self, id: FrameworkId, demand: DemandId) -> Option<&mut DeclaredDemand> {
        self.frameworks.get_mut(&id)?.want_mut(demand)
    }

    /// Makes the framework open: in place of any demand, it is offered all that is free on an agent.
    pub(crate) fn open(&mut self, id: FrameworkId, now: Time) {
        let Some(framework) = self.frameworks.get(&id) else { return };
        let audience = self.ledger.audience(&framework.spec.pool);
        self.remove_wants(id, |_| true);
        let shape = self.shapes.intern(Requirements { audience, ..Requirements::default() });
        self.add_wants(id, [(None, DeclaredDemand::new(shape, u64::MAX, Vec::new(), now))]);
    }

    /// Changes how many tasks a demand is for. A gang's stay as they are.
    pub(crate) fn set_level(&mut self, id: FrameworkId, level: Level, now: Time) {
        if let Some(want) = self.want_mut(id, level.demand).filter(|want| want.gang.is_none()) {
            if want.unmet() == 0 {
                want.since = now;
            }
            if level.tasks > std::mem::replace(&mut want.tasks, level.tasks) {
                self.filters.lift_brief(id);
            }
            self.enrol(id);
        }
    }

    /// Removes a demand, and the rest of its gang.
    pub(crate) fn withdraw(&mut self, id: FrameworkId, demand: DemandId) {
        self.remove_wants(id, |key| key == Some(demand));
    }

    /// Undoes [`DemandChange::Suppress`], and lifts the framework's filters. It also ends the back-off of an open one,
    /// which has no other way to say that it has work again.
    pub(crate) fn revive(&mut self, id: FrameworkId) {
        if self.frameworks.get(&id).is_some_and(|framework| framework.wants.contains_key(&None)) {
            self.end_back_off(id);
        }
        self.filters.lift_all(id);
        self.set_suppressed(id, false);
    }

    fn set_suppressed(&mut self, id: FrameworkId, suppressed: bool) {
        if let Some(framework) = self.frameworks.get_mut(&id) {
            framework.suppressed = suppressed;
            self.enrol(id);
        }
    }

    pub(super) fn add_wants(
        &mut self,
        id: FrameworkId,
        wants: impl IntoIterator<Item = (Option<DemandId>, DeclaredDemand)>,
    ) {
        self.frameworks.modify(id, |framework| framework.wants.extend(wants));
        self.filters.lift_brief(id);
        self.enrol(id);
    }

    /// A gang goes whole.
    pub(super) fn remove_wants(&mut self, id: FrameworkId, removed: impl Fn(Option<DemandId>) -> bool) {
        let Some(framework) = self.frameworks.get(&id) else { return };
        let is_touched = |gang: &GangState| gang.demands.iter().any(|&demand| removed(Some(demand)));
        let gangs = framework.gangs.iter().filter(|(_, gang)| is_touched(gang));
        let gangs: Vec<_> = gangs.map(|(&gang, _)| gang).collect();
        let members: Vec<_> = gangs.into_iter().flat_map(|gang| self.disband(id, gang)).collect();
        let is_removed =
            |key: Option<DemandId>| removed(key) || key.is_some_and(|key| members.contains(&key));
        self.drop_earmarks(|earmark| earmark.framework == id && is_removed(Some(earmark.demand)));

        let framework = self.frameworks.get_mut(&id).expect("it was just read");
        let wants: Vec<_> = framework.wants.extract_if(.., |&key, _| is_removed(key)).collect();
        self.enrol(id);
        for (_, want) in wants {
            self.shapes.release(want.shape);
        }
    }
}
