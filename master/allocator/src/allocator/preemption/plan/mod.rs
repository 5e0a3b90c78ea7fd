//! One review's plan: which tasks of the starved pools go where, and what ends to make room for them.

mod domains;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::rc::Rc;

use tender_protocol::{
    AgentId, Amount, DemandId, FrameworkId, Kind, PoolPath, Quantities, Resources, Time, User,
};

use super::devices::Site;
use super::entitlement::Entitlement;
use super::starvation::{Cause, Starved};
use super::victims::{Candidate, Choice, Holding, Key, Reach, Search};
use super::{GroupsOn, TaskGroup};
use crate::allocator::held_capacity::{HeldCapacity, Place};
use crate::allocator::units::{DemandUnit, Members};
use crate::amounts::{add_tasks, capped, minus, plus, sum, tasks_within, times_within};
use crate::policy::Ratio;
use crate::tree::{NodeId, Shares, below_minimum};
use crate::{Allocator, Offer};

/// How many claims one review may make. A larger need is met in several waves.
const MOST_CLAIMS: usize = 1024;
/// How many candidates one review may weigh.
const STEPS_PER_REVIEW: usize = 500_000;

/// The agents where a demand could be given capacity, by what that cost when last worked out.
type Options = BinaryHeap<Reverse<(Cost, AgentId)>>;

/// The claims and victims that one review has chosen so far.
pub(super) struct Plan<'a> {
    allocator: &'a Allocator,
    groups_on: GroupsOn<'a>,
    candidates: BTreeMap<AgentId, Rc<[Rc<Candidate>]>>,
    options: BTreeMap<(FrameworkId, DemandId), Options>,
    state: State,
    claims: Vec<HeldCapacity>,
    /// What the claims add up to for each user, in each pool and in all.
    promised: BTreeMap<(Option<PoolPath>, User), Quantities>,
    /// The agents on which something is held. That looks free during a review, and will not be.
    held: BTreeSet<AgentId>,
    steps: usize,
    now: Time,
    /// When the first task that had to be spared for now can be taken.
    next_victim: Option<Time>,
}

/// The cluster as it would be after the plan so far.
#[derive(Clone, Default)]
struct State {
    shares: Shares,
    /// What would be free, on the agents where that differs from now.
    available: BTreeMap<AgentId, Resources>,
    taken: BTreeMap<Key, Taken>,
    claimed: BTreeMap<(FrameworkId, DemandId), u64>,
}

/// What the plan ends, and for which pool.
#[derive(Clone)]
pub(super) struct Taken {
    pub(super) holding: Holding,
    pub(super) pool: PoolPath,
    pub(super) moves_to: Option<AgentId>,
}

/// What it takes to make room on one agent. Lower is better.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    has_new_victims: bool,
    /// If a pool falls below its fair share, how much of that the worst off is left with.
    harm: Option<Reverse<Vec<Ratio>>>,
    /// The victims that have had no notice yet, for each task that gains capacity.
    new_victims: Ratio,
    victims: Ratio,
    oldest: Reverse<Option<Key>>,
}

impl Cost {
    /// The cost of ending these victims, which makes room for so many tasks.
    fn of(victims: &[Choice], gained: u64, harm: Option<Vec<Ratio>>) -> Self {
        let victims = || victims.iter().map(|(victim, _)| victim);
        let new: u64 = victims().filter(|victim| !victim.is_warned).map(|victim| victim.kills()).sum();
        let all: u64 = victims().map(|victim| victim.kills()).sum();
        Cost {
            has_new_victims: new > 0,
            harm: harm.map(Reverse),
            new_victims: Ratio::new(new.into(), gained.into()),
            victims: Ratio::new(all.into(), gained.into()),
            oldest: Reverse(victims().map(|victim| victim.key).min()),
        }
    }
}

/// One task that a starved pool is to be given capacity for.
#[derive(Clone, Copy)]
struct Goal<'a> {
    pool: &'a Starved,
    unit: &'a DemandUnit<'a>,
    members: &'a Members<'a>,
    /// How many such tasks are left to claim, with this one.
    left: u64,
    /// What the unit has yet to be given, with this task.
    wanted: &'a Quantities,
    /// The agents of the domain that is being tried, if the unit must stay within one.
    domain: Option<&'a [AgentId]>,
    /// Where the unit's earlier tasks go.
    places: &'a BTreeMap<AgentId, Place>,
}

impl<'a> Plan<'a> {
    pub(super) fn new(allocator: &'a Allocator, groups_on: GroupsOn<'a>, shares: Shares, now: Time) -> Self {
        let mut plan = Plan {
            allocator,
            groups_on,
            candidates: BTreeMap::new(),
            options: BTreeMap::new(),
            state: State { shares, ..State::default() },
            claims: Vec::new(),
            promised: BTreeMap::new(),
            held: allocator.holds.held_capacity().flat_map(HeldCapacity::agents).collect(),
            steps: STEPS_PER_REVIEW,
            now,
            next_victim: None,
        };
        for (task, victim) in allocator.preemptions.victims.iter().filter(|(_, victim)| victim.is_dying()) {
            *plan.available_mut(victim.agent) +=
                &allocator.ledger.freed_by(task.framework, &victim.resources);
            if let Some(refuge) = victim.moves_to {
                plan.available_mut(refuge).take(&victim.resources.quantities().clone().into());
            } else if let Some(framework) = allocator.frameworks.get(&task.framework) {
                let freed = victim.resources.quantities();
                plan.state.shares.suppose(&allocator.tree, framework.node, |held| *held -= freed);
            }
        }
        plan
    }

    /// Whether the review has used up its steps.
    pub(super) fn is_spent(&self) -> bool {
        self.steps == 0
    }

    /// The claims, what ends for them, and when there will be more to take.
    pub(super) fn finish(self) -> (Vec<HeldCapacity>, Vec<Taken>, Option<Time>) {
        (self.claims, self.state.taken.into_values().collect(), self.next_victim)
    }

    /// Claims unit by unit, each time for the framework that is furthest below its share. Says whether it claimed any.
    pub(super) fn claim_for(&mut self, pool: &Starved) -> bool {
        let allocator = self.allocator;
        let claims_before = self.claims.len();
        self.options.clear();
        let place = |shares: &Shares, (id, demand): (FrameworkId, DemandId)| {
            (shares.fullness(allocator.frameworks[&id].node), id, demand)
        };
        let mut queue: BTreeSet<_> = pool.units.iter().map(|&unit| place(&self.state.shares, unit)).collect();
        let mut failures = BTreeSet::new();
        while let Some((_, id, demand)) =
            queue.pop_first().filter(|_| self.claims.len() < MOST_CLAIMS && !self.is_spent())
        {
            let unit = allocator.unit(id, demand);
            let claimed = self.state.claimed.get(&(id, demand)).copied().unwrap_or(0);
            let left = allocator.times_wanted(&unit) - claimed;
            let spec = &allocator.frameworks[&id].spec;
            let users = [Some(spec.pool.clone()), None].map(|pool| (pool, spec.user.clone()));
            let [in_pool, in_all] =
                users.each_ref().map(|user| self.promised.get(user).cloned().unwrap_or_default());
            // What fails for one task fails for all that are like it.
            let likeness = (!unit.is_gang).then(|| (users[0].clone(), unit.members[0].shape));
            if left > 0
                && pool.cause.justifies(&allocator.tree, &self.state.shares, pool.pool, &unit)
                && allocator.tree.user_limit_beside(unit.node, &unit.total, &in_pool).is_none()
                && allocator.tree.user_maximum_in_the_way(unit.node, &plus(&unit.total, &in_all)).is_none()
                && likeness.as_ref().is_none_or(|likeness| !failures.contains(likeness))
            {
                if self.claim(&unit, pool, left).is_some() {
                    for user in users {
                        *self.promised.entry(user).or_default() += &unit.total;
                    }
                    queue.insert(place(&self.state.shares, (id, demand)));
                } else if let Some(likeness) = likeness {
                    failures.insert(likeness);
                }
            }
        }
        self.claims.len() > claims_before
    }

    /// Claims capacity for one unit, of which `left` are wanted. A gang that does not fit whole leaves no trace.
    fn claim(&mut self, unit: &DemandUnit<'_>, pool: &Starved, left: u64) -> Option<()> {
        let tree = &self.allocator.tree;
        let held =
            |node, kind: &_| Some(self.state.shares.held(node).get(kind).max(tree.held(node).get(kind)));
        let needs_headroom = tree.maximum_in_the_way(unit.node, &unit.total, held).is_some();
        let places = if unit.is_gang {
            self.make_room_for_gang(unit, pool)
        } else {
            self.make_room_for_all(unit, pool, left, None)
        }?;
        let reserved = if needs_headroom { unit.total.clone() } else { Quantities::default() };
        self.claims.push(HeldCapacity::new(unit, places, reserved));
        *self.state.claimed.entry((unit.framework, unit.demand)).or_default() += 1;
        Some(())
    }

    /// Makes room for each task of a unit in turn. If one finds none, what was done for the others stays.
    fn make_room_for_all(
        &mut self,
        unit: &DemandUnit<'_>,
        pool: &Starved,
        left: u64,
        domain: Option<&[AgentId]>,
    ) -> Option<Vec<Place>> {
        let (mut places, mut wanted) = (BTreeMap::new(), unit.total.clone());
        for members in &unit.members {
            for placed in 0..members.count {
                let left =
                    if unit.is_gang { members.count - placed } else { left.min(self.justified(pool, unit)) };
                let left = if unit.topology.one_per_agent { 1 } else { left };
                let agent = self.make_room(Goal {
                    pool,
                    unit,
                    members,
                    left,
                    wanted: &wanted,
                    domain,
                    places: &places,
                })?;
                places.entry(agent).or_insert_with(|| Place::new(agent)).add(members);
                wanted -= members.resources.quantities();
            }
        }
        Some(places.into_values().collect())
    }

    /// About how many more such tasks the pool may claim.
    fn justified(&self, pool: &Starved, unit: &DemandUnit<'_>) -> u64 {
        let mut target = self.state.shares.share(pool.pool).clone();
        if pool.cause == Cause::Minimum {
            target = capped(&target, self.allocator.tree.min(pool.pool).iter());
        }
        times_within(&unit.total, &minus(&target, self.state.shares.held(pool.pool))).max(1)
    }

    /// Makes room for one task where that costs least, and says where.
    fn make_room(&mut self, goal: Goal<'_>) -> Option<AgentId> {
        let Goal { pool, unit, members, .. } = goal;
        let key = (unit.framework, members.demand);
        let mut options = self.options.remove(&key).unwrap_or_else(|| self.survey(goal));
        // Costs mostly rise as the plan grows, so an option that is still the best when weighed again is taken.
        let found = loop {
            let Some(Reverse((_, agent))) = options.pop() else { break None };
            if unit.topology.one_per_agent && goal.places.contains_key(&agent) {
                continue;
            }
            let Some((cost, victims)) = self.weigh(agent, goal) else { continue };
            if options.peek().is_none_or(|Reverse((next, _))| cost <= *next) {
                break Some((agent, victims));
            }
            options.push(Reverse((cost, agent)));
        };
        if let Some((agent, victims)) = &found {
            for victim in victims {
                self.take(victim, &pool.path);
            }
            self.available_mut(*agent).take(members.resources);
            let task = members.resources.quantities();
            self.state.shares.suppose(&self.allocator.tree, unit.node, |held| *held += task);
            self.add_option(&mut options, *agent, goal);
        }
        self.options.insert(key, options);
        Some(found?.0)
    }

    /// Weighs the agents for a task. In a very large cluster it makes do with the first, so that steps are left to use them.
    fn survey(&mut self, goal: Goal<'_>) -> Options {
        let mut options = Options::new();
        let enough = self.steps / 2;
        let ledger = &self.allocator.ledger;
        let in_domain =
            goal.domain.into_iter().flatten().filter_map(|&agent| Some((agent, ledger.account(agent)?)));
        for (agent, account) in in_domain.chain(ledger.accounts().take_while(|_| goal.domain.is_none())) {
            if self.is_spent() || (self.steps < enough && !options.is_empty()) {
                break;
            }
            if self.allocator.could_offer(goal.members, agent, account) {
                self.add_option(&mut options, agent, goal);
            }
        }
        options
    }

    fn add_option(&mut self, options: &mut Options, agent: AgentId, goal: Goal<'_>) {
        if let Some((cost, _)) = self.weigh(agent, goal) {
            options.push(Reverse((cost, agent)));
        }
    }

    fn take(&mut self, (victim, moves_to): &Choice, pool: &PoolPath) {
        self.state.taken.insert(
            victim.key,
            Taken { holding: victim.holding.clone(), pool: pool.clone(), moves_to: *moves_to },
        );
        match moves_to {
            Some(refuge) => _ = self.available_mut(*refuge).take(&victim.total.clone().into()),
            None => {
                self.state.shares.suppose(&self.allocator.tree, victim.node, |held| *held -= &victim.total);
            }
        }
        for (agent, resources) in &victim.frees {
            *self.available_mut(*agent) += resources;
        }
    }

    /// What must end for one task to fit on the agent.
    fn weigh(&mut self, agent: AgentId, goal: Goal<'_>) -> Option<(Cost, Vec<Choice>)> {
        let Goal { pool: starved, unit, members, left, wanted, .. } = goal;
        let candidates = self.candidates_for(starved, agent);
        self.steps = self.steps.saturating_sub(1 + candidates.len());
        if self.is_spent() {
            return None;
        }
        let tree = &self.allocator.tree;
        let shares = &self.state.shares;
        let shape = members.resources.quantities();
        let account = self.allocator.ledger.account(agent)?;
        let scope = members.requirements.scope.as_ref();
        let withheld = account.withheld(scope);
        let free = self.available(agent);
        let site = Site { agent, task: members.resources, free: &free, withheld: &withheld };
        let available = site.available_after(&[]);
        let (mut lacking, within) = self.beyond_maximums(unit.node, shape);
        // A reservation that is not yet full is served first.
        let mut owed = minus(withheld.quantities(), free.quantities());
        owed =
            owed.iter().filter(|(kind, _)| *kind != Kind::Ports && shape.get(kind) > Amount::ZERO).collect();
        lacking.raise_to(&plus(&minus(shape, available.quantities()), &owed));
        let mut all = Quantities::default();
        add_tasks(&mut all, shape, left);
        let lacking_for_all = minus(&all, available.quantities());
        let is_needy = tree
            .pools_above(unit.node)
            .any(|pool| tree.is_firm(pool) && below_minimum(shares.held(pool), tree.min(pool), shape));
        let is_for_minimum = starved.cause == Cause::Minimum;
        let entitlement =
            Entitlement { tree, shares, taker: starved.pool, wanted, is_for_minimum, is_needy, within };
        // A framework that has turned room down gets only what others hold beyond their shares.
        let is_choosy = self.allocator.filters.has_any(unit.framework);
        let refuge = |candidate: &Candidate, chosen: &[Choice]| {
            if is_choosy { None } else { self.refuge(candidate, chosen) }
        };
        let search = Search { entitlement, lacking, lacking_for_all, refuge: &refuge };
        let mut holdings = account.holdings.clone();
        let exposed = candidates.iter().map(|candidate| {
            let returning = account.returning(&mut holdings, (&candidate.pool, &candidate.counted()), scope);
            candidate.beyond(agent, &returning)
        });
        let untaken =
            Vec::from_iter(exposed.filter(|candidate| !self.state.taken.contains_key(&candidate.key)));
        let harmless = site.choose(&search, untaken.clone(), Reach::Harmless);
        let is_harmless = harmless.is_some();
        if is_choosy && !is_harmless {
            return None;
        }
        let victims = harmless.or_else(|| site.choose(&search, untaken, Reach::Owed))?;
        let available = site.available_after(&victims);
        // The amounts can be there without a port or a volume that the task names.
        if !available.contains(members.resources) {
            return None;
        }
        let gained = tasks_within(members.resources, &available).min(left);
        let losers = victims.iter().filter(|(_, moves_to)| !is_harmless && moves_to.is_none());
        let harm = losers.map(|(victim, _)| search.entitlement.left_with(victim)).min();
        Some((Cost::of(&victims, gained, harm), victims))
    }

    /// Another agent on which the candidate could start at once, beside the tasks that are `chosen` to move.
    fn refuge(&self, candidate: &Candidate, chosen: &[Choice]) -> Option<AgentId> {
        let allocator = self.allocator;
        let Holding::Tasks(TaskGroup { framework: id, tasks, .. }) = &candidate.holding else { return None };
        let [(_, from, held)] = tasks.as_slice() else { return None };
        let framework = &allocator.frameworks[id];

        if !framework.is_waiting(self.now)
            || allocator.tree.is_beyond_maximum(framework.node)
            || allocator.filters.has_any(*id)
            || allocator
                .index
                .first(Some(&candidate.total), &|free| free.contains(&candidate.total), &|_| true)
                .is_none()
        {
            return None;
        }
        let relocation = allocator.relocation(*id, held, allocator.ledger.account(*from)?);
        let requirements = &relocation.requirements;
        let suits = |agent| {
            let Some(account) = allocator.account_if_fits(agent, requirements) else { return false };
            let arriving =
                chosen.iter().filter(|(_, moves_to)| *moves_to == Some(agent)).map(|(other, _)| &other.total);
            let free = self.available(agent).without(&account.withheld(requirements.scope.as_ref()));
            agent != *from
                && !self.held.contains(&agent)
                && relocation.allows(account)
                && account.spec.serves(&framework.spec.user)
                && requirements.is_within(&minus(free.quantities(), &sum(arriving)))
        };
        requirements.first_in(&allocator.index, &suits)
    }

    /// The candidates on an agent that the pool may take by now.
    fn candidates_for(&mut self, pool: &Starved, agent: AgentId) -> Vec<Rc<Candidate>> {
        let mut candidates = self.candidates_on(agent).to_vec();
        candidates.retain(|candidate| {
            let Key::Tasks(launched, _) = candidate.key else { return true };
            let from = pool.may_take_from(launched);
            let is_spared = from > self.now && from > launched;
            if is_spared {
                self.next_victim = Some(self.next_victim.map_or(from, |next| next.min(from)));
            }
            !is_spared
        });
        candidates
    }

    /// How far one more task would go past the maximums above a framework, and the lowest pool where it would.
    fn beyond_maximums(&self, framework: NodeId, shape: &Quantities) -> (Quantities, Option<NodeId>) {
        let tree = &self.allocator.tree;
        let (mut most, mut lowest) = (Quantities::default(), None);
        for pool in tree.pools_above(framework) {
            let held = self.state.shares.held(pool);
            let beyond =
                |(kind, max): &(Kind, Amount)| (kind.clone(), shape.get(kind) - (*max - held.get(kind)));
            let excess: Quantities = tree.max(pool).iter().map(beyond).collect();
            lowest = lowest.or((!excess.is_empty()).then_some(pool));
            most.raise_to(&excess);
        }
        (most, lowest)
    }

    fn available(&self, agent: AgentId) -> Resources {
        let free =
            || self.allocator.ledger.account(agent).map(|account| account.free.clone()).unwrap_or_default();
        self.state.available.get(&agent).cloned().unwrap_or_else(free)
    }

    fn available_mut(&mut self, agent: AgentId) -> &mut Resources {
        let available = self.available(agent);
        self.state.available.entry(agent).or_insert(available)
    }

    /// The offers and tasks on an agent that could be ended, the newest first.
    fn candidates_on(&mut self, agent: AgentId) -> Rc<[Rc<Candidate>]> {
        let (allocator, groups_on) = (self.allocator, self.groups_on);
        let victims = &allocator.preemptions.victims;
        let candidate = |key, holding, id: FrameworkId, frees: Vec<(AgentId, Resources)>, is_warned| {
            let framework = allocator.frameworks.get(&id)?;
            let frees =
                Vec::from_iter(frees.iter().map(|(on, held)| (*on, allocator.ledger.freed_by(id, held))));
            let here = sum(frees.iter().filter(|(on, _)| *on == agent).map(|(_, freed)| freed.quantities()));
            let total = sum(frees.iter().map(|(_, freed)| freed.quantities()));
            let (node, pool) = (framework.node, framework.spec.pool.clone());
            Some(Rc::new(Candidate { key, holding, node, pool, frees, here, total, is_warned }))
        };
        let of_tasks = |mut group: TaskGroup| {
            group.tasks.retain(|(task, ..)| victims.get(task).is_none_or(|victim| !victim.is_dying()));
            let first = group.tasks.first()?.0;
            let frees = group.tasks.iter().map(|(_, agent, resources)| (*agent, resources.clone())).collect();
            let (key, id) = (Key::Tasks(group.launched, first), group.framework);
            candidate(key, Holding::Tasks(group), id, frees, victims.contains_key(&first))
        };
        let of_offer = |offer: &Offer| {
            let frees = vec![(agent, offer.resources.clone())];
            candidate(Key::Offer(offer.id), Holding::Offer(offer.id), offer.framework, frees, false)
        };
        let list = || {
            let mut all: Vec<_> = allocator.ledger.offers_on(agent).filter_map(of_offer).collect();
            all.extend(groups_on(agent).into_iter().filter_map(of_tasks));
            all.sort_by_key(|candidate| Reverse(candidate.key));
            all.into()
        };
        self.candidates.entry(agent).or_insert_with(list).clone()
    }
}
