//! Choosing victims where GPUs are held in parts. Ending one task on each of two devices frees neither.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use tender_protocol::{AgentId, Amount, Kind, Quantities, Resources};

use super::victims::{Candidate, Choice, Reach, Search};
use crate::amounts::{minus, sum};

/// The agent on which one task is to fit.
pub(super) struct Site<'a> {
    pub(super) agent: AgentId,
    pub(super) task: &'a Resources,
    pub(super) free: &'a Resources,
    /// What reservations keep from the task.
    pub(super) withheld: &'a Resources,
}

impl Site<'_> {
    fn free_after(&self, victims: &[Choice]) -> Resources {
        let mut free = self.free.clone();
        for freed in victims.iter().flat_map(|(victim, _)| victim.frees_on(self.agent)) {
            free += freed;
        }
        free
    }

    /// What the task could have once the victims had ended.
    pub(super) fn available_after(&self, victims: &[Choice]) -> Resources {
        self.free_after(victims).without(self.withheld)
    }

    /// Chooses victims for the task's GPUs, device by device, and then for whatever else it lacks.
    pub(super) fn choose(
        &self,
        search: &Search<'_>,
        candidates: Vec<Rc<Candidate>>,
        reach: Reach,
    ) -> Option<Vec<Choice>> {
        let held = || candidates.iter().flat_map(|candidate| candidate.frees_on(self.agent));
        let has_parts = self.task.get(&Kind::Gpus) > Amount::ZERO
            && held().chain([self.task, self.free]).any(Resources::has_gpu_parts);
        let mut chosen = Vec::new();
        while has_parts && self.available_after(&chosen).gpus_suffice_for(self.task) == 0 {
            chosen = self.clear_cheapest_device(search, &candidates, &chosen, reach)?;
        }
        let freed = sum(chosen.iter().map(|(victim, _)| &victim.here));
        search.choose(candidates, (&chosen, &minus(&search.lacking, &freed)), reach)
    }

    /// Adds to the victims those that make one more device usable, at the least cost.
    fn clear_cheapest_device(
        &self,
        search: &Search<'_>,
        candidates: &[Rc<Candidate>],
        chosen: &[Choice],
        reach: Reach,
    ) -> Option<Vec<Choice>> {
        let free = self.free_after(chosen);
        let mut holders = BTreeMap::<u32, Vec<Rc<Candidate>>>::new();
        for candidate in candidates {
            for (number, _) in candidate.frees_on(self.agent).flat_map(Resources::gpus) {
                let of_device = holders.entry(number).or_default();
                if of_device.last().is_none_or(|last| last.key != candidate.key) {
                    of_device.push(candidate.clone());
                }
            }
        }
        let clear = |(number, holders): (u32, Vec<Rc<Candidate>>)| {
            let there = holders.iter().flat_map(|holder| holder.frees_on(self.agent));
            let is_barred = there.chain([&free]).any(|resources| resources.bars_from_gpu(number, self.task));
            let whole = Amount::whole(1);
            let needed = if is_barred { whole } else { self.task.get(&Kind::Gpus).min(whole) };
            let has =
                free.gpus().find(|&(other, _)| other == number).map_or(Amount::ZERO, |(_, amount)| amount);
            let lacking = Quantities::from_iter([(Kind::Gpus, needed - has)]);
            search.choose(holders, (chosen, &lacking), reach).filter(|all| all.len() > chosen.len())
        };
        holders.into_iter().filter_map(clear).min_by_key(|all| {
            let new = || all[chosen.len()..].iter().map(|(victim, _)| victim);
            let unwarned: u64 = new().filter(|victim| !victim.is_warned).map(|victim| victim.kills()).sum();
            (
                unwarned,
                new().map(|victim| victim.kills()).sum::<u64>(),
                Reverse(new().map(|victim| victim.key).min()),
            )
        })
    }
}
