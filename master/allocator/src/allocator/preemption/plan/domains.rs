//! Making room for a gang, in the domain where that ends the fewest tasks.

use super::{Plan, State};
use crate::allocator::held_capacity::Place;
use crate::allocator::preemption::starvation::Starved;
use crate::allocator::preemption::victims::Holding;
use crate::allocator::units::DemandUnit;

impl Plan<'_> {
    /// Tries each domain on a copy of the plan, and keeps the best. A gang that fits in none leaves no trace.
    pub(super) fn make_room_for_gang(&mut self, unit: &DemandUnit<'_>, pool: &Starved) -> Option<Vec<Place>> {
        let allocator = self.allocator;
        let domains = match unit.topology.same {
            None => vec![None],
            Some(_) => {
                let hosts = allocator.hosts(unit).map(|(agent, _)| agent);
                allocator.by_domain(unit, hosts, |&agent| agent).into_iter().map(Some).collect()
            }
        };
        let (enough, mut best) = (self.steps / 2, None::<(_, State, Vec<Place>)>);
        for domain in domains {
            // In a very large cluster it makes do with the first, so that steps are left for others.
            if self.is_spent() || (self.steps < enough && best.is_some()) {
                break;
            }
            self.steps = self.steps.saturating_sub(allocator.tree.len() + self.state.taken.len());
            let before = self.state.clone();
            let places = self.make_room_for_all(unit, pool, 1, domain.as_deref());
            let after = std::mem::replace(&mut self.state, before);
            self.options.clear();
            let cost = (self.kills(&after), domain.map(|agents| agents.len()));
            if let Some(places) = places.filter(|_| best.as_ref().is_none_or(|(least, ..)| cost < *least)) {
                best = Some((cost, after, places));
            }
        }
        let (_, state, places) = best?;
        self.state = state;
        Some(places)
    }

    /// How many tasks a plan ends that have had no notice yet, and how many in all.
    fn kills(&self, state: &State) -> (usize, usize) {
        let tasks = state.taken.values().flat_map(|taken| match &taken.holding {
            Holding::Tasks(group) => &group.tasks[..],
            Holding::Offer(_) => &[],
        });
        let unwarned =
            tasks.clone().filter(|(task, ..)| !self.allocator.preemptions.victims.contains_key(task));
        (unwarned.count(), tasks.count())
    }
}
