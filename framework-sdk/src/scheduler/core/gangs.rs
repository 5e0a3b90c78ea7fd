//! Collecting a gang's offers, and launching in all of them with one call.

use std::sync::Arc;

use tender_protocol::messages::scheduler::{Call, Offer};
use tender_protocol::{
    Demand, DemandId, Gang, GangTimeout, Invalid, OfferId, Reason, TaskId, TaskState, Time, Topology, codec,
};

use super::launches::TASK_BYTES_PER_CALL;
use super::{Core, DemandMode};
use crate::{Member, Task};

/// A gang that has been declared, and not yet launched or given up.
pub(super) struct DeclaredGang {
    pub(super) gang: Gang,
    /// The gang's offers that have come so far.
    offers: Vec<Offer>,
}

/// All the offers for a gang, as the author holds them.
#[derive(Debug, PartialEq)]
pub struct GangTerms {
    pub gang: DemandId,
    pub offers: Vec<OfferId>,
    pub members: Vec<Member>,
}

impl Core {
    /// Declares the demands as a gang, and gives their ids.
    pub fn declare_gang(
        &mut self,
        demands: Vec<Demand>,
        timeout: Option<GangTimeout>,
        topology: Topology,
    ) -> Result<Vec<DemandId>, Invalid> {
        self.check_version(&(&demands, &topology))?;
        let ids: Vec<_> = (self.next_demand..).map(DemandId).take(demands.len()).collect();
        let gang = Gang { demands: ids.iter().copied().zip(demands).collect(), timeout, topology };
        gang.check()?;
        Demand::check_count(self.demand_count() + ids.len())?;
        self.next_demand += ids.len() as u64;
        self.demand_mode = DemandMode::Declared;
        self.gangs.insert(ids[0], DeclaredGang { gang: gang.clone(), offers: Vec::new() });
        self.call(Call::DeclareGang(gang));
        Ok(ids)
    }

    /// How many demands the framework has, those of gangs included.
    pub(super) fn demand_count(&self) -> usize {
        self.demands.len() + self.gangs.values().map(|declared| declared.gang.demands.len()).sum::<usize>()
    }

    /// The gang that this demand is part of, named by its first demand.
    pub(super) fn gang_with(&self, demand: DemandId) -> Option<DemandId> {
        let (&first, declared) = self.gangs.range(..=demand).next_back()?;
        declared.gang.demands.iter().any(|&(id, _)| id == demand).then_some(first)
    }

    /// Removes the gang that this demand is part of, and returns its demands. The master rescinds its offers.
    pub(super) fn forget_gang_with(&mut self, demand: DemandId) -> Option<Vec<(DemandId, Demand)>> {
        Some(self.gangs.remove(&self.gang_with(demand)?)?.gang.demands)
    }

    /// Adds an offer to those of its gang, and gives the terms once they hold every member.
    pub(super) fn collect_gang_offer(&mut self, gang: DemandId, offer: Offer) -> Option<GangTerms> {
        let declared = self.gangs.get_mut(&gang)?;
        declared.offers.push(offer);
        declared.offers.retain(|offer| self.offers.contains_key(&offer.id));
        let offered: u64 = declared.offers.iter().filter_map(|offer| offer.cut).map(|cut| cut.tasks).sum();
        if offered < declared.gang.members() {
            return None;
        }
        let offers: Vec<_> = declared.offers.iter().map(|offer| offer.id).collect();
        let mut members = Vec::new();
        for offer in declared.offers.drain(..).map(Arc::new) {
            let (cut, mut left) = (offer.cut?, offer.resources.clone());
            let (_, demand) = declared.gang.demands.iter().find(|(id, _)| *id == cut.demand)?;
            for resources in (0..cut.tasks).map_while(|_| left.take(&demand.shape)) {
                members.push(Member { demand: cut.demand, offer: offer.clone(), resources });
            }
        }
        members.sort_by_key(|member| member.demand);
        self.offers.insert(offers[0], true);
        Some(GangTerms { gang, offers, members })
    }

    /// Launches one task for each member. If any cannot be launched, none is, and each ends here.
    pub fn accept_gang(&mut self, terms: &GangTerms, tasks: Vec<Task>, now: Time) -> Vec<TaskId> {
        let valid_offers = terms.offers.iter().filter(|offer| self.offers.remove(offer).is_some()).count();
        let is_valid = self.gangs.remove(&terms.gang).is_some() && valid_offers == terms.offers.len();
        let (mut ids, mut members) = (Vec::new(), Vec::new());
        for (member, task) in terms.members.iter().zip(tasks) {
            let (id, spec) = self.register(task, member.offer.epoch, &member.resources, now);
            ids.push(id);
            self.tasks.entry(id).and_modify(|task| task.gang = Some(ids[0]));
            if let Some(spec) = spec {
                members.push((member.agent(), spec));
            }
        }
        let (state, reason) = if members.len() < ids.len() {
            (TaskState::NeverStarted, Reason::GangBroken)
        } else if codec::encoded_len(&members) > TASK_BYTES_PER_CALL {
            let why = format!("the gang's commands are together over {TASK_BYTES_PER_CALL} bytes");
            (TaskState::Invalid, Reason::Invalid(why))
        } else if !is_valid {
            (TaskState::NeverStarted, Reason::OfferGone)
        } else {
            self.call(Call::AcceptGang { gang: terms.gang, members, offers: terms.offers.clone() });
            return ids;
        };
        self.withdraw(terms.gang);
        for (_, spec) in &members {
            self.end_locally(spec.id, state, reason.clone(), now);
        }
        ids
    }
}
