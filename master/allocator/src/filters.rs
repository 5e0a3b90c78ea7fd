//! What frameworks have declined, and so are not offered again for now.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tender_protocol::{AgentId, Filter, FrameworkId, Quantities, Time, limits};

const BRIEF: Duration = Duration::from_secs(1);
/// Even a filter of no length lasts this long, so that nothing spins.
const SHORTEST: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(crate) struct Filters {
    refusals: BTreeMap<(FrameworkId, AgentId), Vec<Refusal>>,
    /// When the first refusal of each pair ends.
    deadlines: BTreeSet<(Time, FrameworkId, AgentId)>,
    /// The open frameworks that have turned an agent down in this round. They go behind the others, as
    /// otherwise a few idle ones with low shares could pass the agent among themselves for ever.
    asked: BTreeMap<AgentId, BTreeSet<FrameworkId>>,
}

struct Refusal {
    refused: Quantities,
    until: Time,
    brief: bool,
}

impl Filters {
    pub(crate) fn add(
        &mut self,
        framework: FrameworkId,
        agent: AgentId,
        refused: Quantities,
        filter: Filter,
        now: Time,
    ) {
        let until = now
            + match filter {
                Filter::Brief => BRIEF,
                Filter::For(duration) => duration.clamp(SHORTEST, limits::LONGEST_WAIT),
            };
        self.edit(framework, agent, |refusals| {
            // One for each demand is enough to stop any cycle of offers and declines.
            if refusals.len() >= limits::DEMANDS {
                refusals.remove(0);
            }
            refusals.push(Refusal { refused, until, brief: filter == Filter::Brief });
        });
    }

    /// A filter hides only what is no more than was refused: once more is free, it is offered.
    pub(crate) fn hides(&self, framework: FrameworkId, agent: AgentId, offer: &Quantities) -> bool {
        let refusals = self.refusals.get(&(framework, agent));
        refusals.is_some_and(|refusals| refusals.iter().any(|refusal| refusal.refused.contains(offer)))
            || self.asked.get(&agent).is_some_and(|asked| asked.contains(&framework))
    }

    pub(crate) fn lift_all(&mut self, framework: FrameworkId) {
        self.lift(framework, |_| true);
    }

    pub(crate) fn lift_brief(&mut self, framework: FrameworkId) {
        self.lift(framework, |refusal| refusal.brief);
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.deadlines.first().map(|&(deadline, ..)| deadline)
    }

    /// Ends the filters of one framework and agent that are due, and says whose they were.
    pub(crate) fn expire_next(&mut self, now: Time) -> Option<FrameworkId> {
        let &(_, framework, agent) = self.deadlines.first().filter(|&&(deadline, ..)| deadline <= now)?;
        self.edit(framework, agent, |refusals| refusals.retain(|refusal| refusal.until > now));
        Some(framework)
    }

    pub(crate) fn note_asked(&mut self, framework: FrameworkId, agent: AgentId) {
        self.asked.entry(agent).or_default().insert(framework);
    }

    /// Starts a new round for the agent, and returns those who were waiting for that.
    pub(crate) fn new_round(&mut self, agent: AgentId) -> BTreeSet<FrameworkId> {
        self.asked.remove(&agent).unwrap_or_default()
    }

    fn lift(&mut self, framework: FrameworkId, lifted: impl Fn(&Refusal) -> bool) {
        let pairs = self.refusals.range((framework, AgentId(0))..=(framework, AgentId(u64::MAX)));
        for agent in pairs.map(|(&(_, agent), _)| agent).collect::<Vec<_>>() {
            self.edit(framework, agent, |refusals| refusals.retain(|refusal| !lifted(refusal)));
        }
    }

    fn edit(&mut self, framework: FrameworkId, agent: AgentId, change: impl FnOnce(&mut Vec<Refusal>)) {
        let deadline =
            |refusals: &[Refusal]| refusals.iter().map(|refusal| (refusal.until, framework, agent)).min();
        let mut refusals = self.refusals.remove(&(framework, agent)).unwrap_or_default();
        if let Some(old) = deadline(&refusals) {
            self.deadlines.remove(&old);
        }
        change(&mut refusals);
        if let Some(new) = deadline(&refusals) {
            self.deadlines.insert(new);
            self.refusals.insert((framework, agent), refusals);
        }
    }
}
