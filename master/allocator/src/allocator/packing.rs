//! Packing a gang into given room: by first fit, and for unlike members, by a small exact search.

use std::borrow::Cow;
use std::collections::BTreeMap;

use smallvec::SmallVec;
use tender_protocol::{AgentId, Resources};

use super::held_capacity::{Place, beside};
use super::units::{DemandUnit, Members};
use crate::amounts::{names_something, sum, tasks_within};

/// How many more looks at an agent the search may undo before it gives up. All the domains of one decision share it.
pub(super) struct Budget(usize);

impl Default for Budget {
    fn default() -> Self {
        Budget(20_000)
    }
}

/// The room that a gang may use on one agent.
pub(super) struct Vacancy<'a> {
    pub(super) agent: AgentId,
    room: Cow<'a, Resources>,
    /// For each of the unit's kinds of member, whether it may go here.
    admits: SmallVec<[bool; 8]>,
}

impl<'a> Vacancy<'a> {
    pub(super) fn new(
        unit: &DemandUnit<'_>,
        agent: AgentId,
        room: Cow<'a, Resources>,
        admits: impl Fn(&Members<'_>) -> bool,
    ) -> Self {
        Vacancy { agent, room, admits: unit.members.iter().map(admits).collect() }
    }

    /// How many members of this shape the room could hold.
    pub(super) fn slots(&self, unit: &DemandUnit<'_>, shape: &Resources) -> u64 {
        let slots = tasks_within(shape, &self.room);
        if unit.topology.one_per_agent { slots.min(1) } else { slots }
    }
}

/// Places for as many of the members as are found to fit, on the earliest vacancies.
pub(super) fn pack(unit: &DemandUnit<'_>, vacancies: &[Vacancy<'_>], budget: &mut Budget) -> Vec<Place> {
    let kinds = unit.members.iter().enumerate();
    let kinds =
        Vec::from_iter(kinds.flat_map(|(kind, members)| std::iter::repeat_n(kind, members.count as usize)));
    let mut search = Search { unit, vacancies, loads: vec![None; vacancies.len()] };
    // Each placed member's vacancy, with the load that it found there.
    let mut path: Vec<(usize, Option<Resources>)> = Vec::new();
    let (mut best, mut from, mut has_hope) = (Vec::new(), 0, None);
    loop {
        let next = kinds.get(path.len());
        if let Some((index, load)) = next.and_then(|&kind| search.first_fit(kind, from)) {
            path.push((index, search.loads[index].replace(load)));
            // Members of one kind go on in rising order, since any other would give the same places.
            from = if kinds.get(path.len()) == next { index } else { 0 };
            continue;
        }
        if path.len() > best.len() {
            best = path.iter().map(|&(index, _)| index).collect();
        }
        if next.is_none() || budget.0 == 0 || !*has_hope.get_or_insert_with(|| could_fit(unit, vacancies)) {
            break;
        }
        budget.0 = budget.0.saturating_sub(1 + vacancies.len() - from);
        let Some((index, load)) = path.pop() else { break };
        (search.loads[index], from) = (load, index + 1);
    }
    let mut places = BTreeMap::new();
    for (index, kind) in best.into_iter().zip(kinds) {
        let agent = vacancies[index].agent;
        places.entry(agent).or_insert_with(|| Place::new(agent)).add(&unit.members[kind]);
    }
    places.into_values().collect()
}

/// A quick test that rules out most gangs that do not fit, and all whose members are alike.
pub(super) fn could_fit(unit: &DemandUnit<'_>, vacancies: &[Vacancy<'_>]) -> bool {
    let has_slots_for_all_like = |least: &Members<'_>| {
        let is_as_large = |members: &Members<'_>| {
            members.shape == least.shape || covers(members.resources, least.resources)
        };
        let larger =
            Vec::from_iter(unit.members.iter().enumerate().filter(|(_, members)| is_as_large(members)));
        let open = vacancies.iter().filter(|vacancy| larger.iter().any(|&(kind, _)| vacancy.admits[kind]));
        open.map(|vacancy| vacancy.slots(unit, least.resources)).sum::<u64>()
            >= larger.iter().map(|(_, members)| members.count).sum()
    };
    sum(vacancies.iter().map(|vacancy| vacancy.room.quantities())).contains(&unit.total)
        && unit.members.iter().all(has_slots_for_all_like)
}

/// Whether each task of the one shape takes up a slot of the other.
fn covers(large: &Resources, small: &Resources) -> bool {
    large.quantities().contains(small.quantities()) && !names_something(small)
}

struct Search<'a> {
    unit: &'a DemandUnit<'a>,
    vacancies: &'a [Vacancy<'a>],
    /// What the members on each vacancy ask for together.
    loads: Vec<Option<Resources>>,
}

impl Search<'_> {
    /// The first vacancy from this one on that takes such a member, with its load then.
    fn first_fit(&self, kind: usize, from: usize) -> Option<(usize, Resources)> {
        let task = self.unit.members[kind].resources;
        let mut open = (from..self.vacancies.len()).filter(|&index| self.vacancies[index].admits[kind]);
        open.find_map(|index| {
            let room = &self.vacancies[index].room;
            match &self.loads[index] {
                Some(_) if self.unit.topology.one_per_agent => None,
                Some(load) => Some((index, beside(load, task, room)?)),
                None => (room.contains(task) && !self.has_idle_twin(index)).then(|| (index, task.clone())),
            }
        })
    }

    /// Whether the vacancy before is equal and has no members, so that this one would be the same try again.
    fn has_idle_twin(&self, index: usize) -> bool {
        let Some(before) = index.checked_sub(1) else { return false };
        let (twin, own) = (&self.vacancies[before], &self.vacancies[index]);
        self.loads[before].is_none() && twin.admits == own.admits && twin.room == own.room
    }
}
