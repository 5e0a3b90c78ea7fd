//! What frameworks have declined, and so are not offered again for now.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use tender_protocol::{AgentId, DemandId, Filter, FrameworkId, Resources, Time, limits};

use crate::ledger::Offer;

const BRIEF: Duration = Duration::from_secs(1);
/// Even a filter of no length lasts this long, so that nothing spins.
const SHORTEST: Duration = Duration::from_millis(20);

/// The declines that are in force, by framework and agent.
#[derive(Default)]
pub(crate) struct Filters {
    declines: BTreeMap<(FrameworkId, AgentId), Vec<Declined>>,
    /// When the first filter of each pair ends.
    deadlines: BTreeSet<(Time, FrameworkId, AgentId)>,
    /// The pairs that have a brief filter.
    brief: BTreeSet<(FrameworkId, AgentId)>,
    /// The open frameworks that have turned an agent down in this round. They go behind the others, as
    /// otherwise a few idle ones with low shares could pass the agent among themselves for ever.
    asked: BTreeMap<AgentId, BTreeSet<FrameworkId>>,
}

/// One filter: resources that a framework has turned down, and for how long.
struct Declined {
    /// The demand that the offer was cut for.
    demand: Option<DemandId>,
    resources: Resources,
    until: Time,
    /// A brief filter ends early if the framework raises its demand.
    brief: bool,
}

impl Declined {
    /// Ports count only by their number, so that less capacity is never more of an offer.
    fn covers(&self, offered: &Resources) -> bool {
        self.resources.quantities().contains(offered.quantities())
            && self.resources.volumes().is_superset(offered.volumes())
    }
}

impl Filters {
    /// Notes that these resources of the offer were not wanted.
    pub(crate) fn add(&mut self, offer: &Offer, resources: Resources, filter: Filter, now: Time) {
        let (duration, brief) = match filter {
            Filter::Brief => (BRIEF, true),
            Filter::For(Duration::ZERO) => (SHORTEST, true),
            Filter::For(duration) => (duration.clamp(SHORTEST, limits::LONGEST_WAIT), false),
        };
        let declined =
            Declined { demand: offer.cut.map(|cut| cut.demand), resources, until: now + duration, brief };
        self.edit(offer.framework, offer.agent, |declines| {
            // One for each demand is enough to stop any cycle of offers and declines.
            if declines.len() >= limits::DEMANDS {
                declines.remove(0);
            }
            declines.push(declined);
        });
    }

    /// A filter hides only what is for the same demand and no more than was declined: once more is free for
    /// an open framework, it is offered.
    pub(crate) fn hides(
        &self,
        framework: FrameworkId,
        demand: Option<DemandId>,
        agent: AgentId,
        resources: &Resources,
    ) -> bool {
        let mut declines = self.declines.get(&(framework, agent)).into_iter().flatten();
        declines.any(|declined| declined.demand == demand && declined.covers(resources))
            || (demand.is_none() && self.asked.get(&agent).is_some_and(|asked| asked.contains(&framework)))
    }

    /// Whether the framework has any filter in force.
    pub(crate) fn has_any(&self, framework: FrameworkId) -> bool {
        self.declines.range(pairs_of(framework)).next().is_some()
    }

    /// Ends all of a framework's filters.
    pub(crate) fn lift_all(&mut self, framework: FrameworkId) {
        for (_, agent) in Vec::from_iter(self.declines.range(pairs_of(framework)).map(|(&pair, _)| pair)) {
            self.edit(framework, agent, Vec::clear);
        }
    }

    /// Ends a framework's brief filters.
    pub(crate) fn lift_brief(&mut self, framework: FrameworkId) {
        for (_, agent) in Vec::from_iter(self.brief.range(pairs_of(framework)).copied()) {
            self.edit(framework, agent, |declines| declines.retain(|declined| !declined.brief));
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.deadlines.first().map(|&(deadline, ..)| deadline)
    }

    /// Ends the filters of one framework and agent that are due, and says whose they were.
    pub(crate) fn expire_next(&mut self, now: Time) -> Option<FrameworkId> {
        let &(_, framework, agent) = self.deadlines.first().filter(|&&(deadline, ..)| deadline <= now)?;
        self.edit(framework, agent, |declines| declines.retain(|declined| declined.until > now));
        Some(framework)
    }

    /// Notes that an open framework has had its turn at the agent in this round.
    pub(crate) fn note_asked(&mut self, framework: FrameworkId, agent: AgentId) {
        self.asked.entry(agent).or_default().insert(framework);
    }

    /// Starts a new round for the agent, and returns the frameworks that declined it in the last.
    pub(crate) fn new_round(&mut self, agent: AgentId) -> BTreeSet<FrameworkId> {
        self.asked.remove(&agent).unwrap_or_default()
    }

    /// Changes the filters of one pair, and keeps the indexes in step.
    fn edit(&mut self, framework: FrameworkId, agent: AgentId, change: impl FnOnce(&mut Vec<Declined>)) {
        let deadline =
            |declines: &[Declined]| declines.iter().map(|declined| (declined.until, framework, agent)).min();
        let mut declines = self.declines.remove(&(framework, agent)).unwrap_or_default();
        if let Some(old) = deadline(&declines) {
            self.deadlines.remove(&old);
        }
        change(&mut declines);
        if declines.iter().any(|declined| declined.brief) {
            self.brief.insert((framework, agent));
        } else {
            self.brief.remove(&(framework, agent));
        }
        if let Some(new) = deadline(&declines) {
            self.deadlines.insert(new);
            self.declines.insert((framework, agent), declines);
        }
    }
}

fn pairs_of(framework: FrameworkId) -> RangeInclusive<(FrameworkId, AgentId)> {
    (framework, AgentId(0))..=(framework, AgentId(u64::MAX))
}
