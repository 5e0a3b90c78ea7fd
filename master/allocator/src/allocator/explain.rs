//! Why a framework waits.

use tender_protocol::{DemandId, FrameworkId, Quantities, Resources, Standing, Time, User, Waiting};

use super::Allocator;
use crate::amounts::plus;
use crate::ledger::AgentSpec;
use crate::shapes::Need;

impl Allocator {
    /// Why the framework's first unmet demand is not being offered; nothing if it has none.
    pub fn why(&mut self, id: FrameworkId, now: Time) -> Option<Waiting> {
        self.follow_total();
        let framework = self.frameworks.get(&id)?;
        let (demand, _) = framework.asks().next()?;
        if framework.suppressed {
            return Some(Waiting::Suppressed);
        }
        if let Some(until) = framework.backed_off {
            return Some(Waiting::BackedOff(until.since(now)));
        }
        let queued = if framework.is_admitted { None } else { self.job_limit_in_the_way(id) };
        let obstacle = queued.or_else(|| match demand {
            Some(demand) => self.misfit(id, demand).or_else(|| self.obstacle(id, demand, now)),
            None => self.obstacle_to_open(id),
        });
        Some(obstacle.unwrap_or_else(|| self.lack_of_room(id, demand, now)))
    }

    /// Why no agent could hold one of the ask's tasks even if it were idle.
    fn misfit(&mut self, id: FrameworkId, demand: DemandId) -> Option<Waiting> {
        let ask = self.ask(id, demand);
        let homeless = ask.members.iter().find(|members| !self.has_home(id, members))?;
        let (demand, framework) = (homeless.demand, &self.frameworks[&id]);
        // Finding the cause takes a look at every agent, and a waiting framework asks again and again.
        let misfit = match &framework.wants[&Some(demand)].misfit {
            Some((version, misfit)) if *version == self.agents_version => misfit.clone(),
            _ => self.cause_of_misfit(homeless.need, &framework.spec.user)?,
        };
        self.frameworks.get_mut(&id)?.want_mut(demand)?.misfit = Some((self.agents_version, misfit.clone()));
        Some(misfit)
    }

    fn obstacle(&self, id: FrameworkId, demand: DemandId, now: Time) -> Option<Waiting> {
        let claims = self.preemptions.claims.iter().filter(|claim| claim.framework == id);
        let claimed: usize = claims.flat_map(|claim| &claim.places).map(|place| place.members.len()).sum();
        if claimed > 0 {
            return Some(Waiting::Preempting(claimed as u64));
        }
        let (ask, hold) = (self.ask(id, demand), self.holds.get(id, demand));
        // What is reserved for the ask itself is not in its way.
        let own = hold
            .filter(|hold| hold.earmark.is_active)
            .map(|hold| hold.earmark.reserved.clone())
            .unwrap_or_default();
        let taken = |pool, kind: &_| {
            Some(self.tree.held(pool).get(kind) + self.tree.reserved(pool).get(kind) - own.get(kind))
        };
        let limit = self.tree.maximum_in_the_way(ask.node, &ask.total, taken);
        if let Some(limit) =
            limit.or_else(|| self.tree.user_limit_in_the_way(ask.node, &ask.total, &Quantities::default()))
        {
            return Some(limit.why);
        }
        if ask.is_gang {
            let is_declining = self.frameworks[&id].declines.not_waiting_until > now;
            return Some(if is_declining { Waiting::Declining } else { self.explain_gang(id, demand) });
        }
        let (hold, place) = hold.and_then(|hold| Some((hold, hold.earmark.places.first()?)))?;
        let agent = self.ledger.account(place.agent)?.spec.name.clone();
        Some(Waiting::Gathering { agent, held: hold.gathered.clone(), shape: place.need.clone() })
    }

    fn obstacle_to_open(&self, id: FrameworkId) -> Option<Waiting> {
        let framework = &self.frameworks[&id];
        self.cause_of_misfit(&Need::Anything, &framework.spec.user)
            .or_else(|| Some(self.tree.limit_in_the_way(framework.node, &Need::least_useful())?.why))
    }

    fn lack_of_room(&mut self, id: FrameworkId, demand: Option<DemandId>, now: Time) -> Waiting {
        self.refresh_shares(now);
        let framework = &self.frameworks[&id];
        let shape = self.shapes.get(framework.wants[&demand].shape);
        if self.best_agent(shape, |_, account| account.spec.serves(&framework.spec.user)).is_some() {
            return Waiting::Declining;
        }
        let numbers = |node| (self.tree.held(node).clone(), self.known_shares.shares.share(node).clone());
        let pool = self.tree.pools_above(framework.node).next().expect("a framework is in a pool");
        let standing =
            Box::new(Standing::new(framework.spec.pool.clone(), numbers(pool), numbers(framework.node)));
        let mut pools = self.tree.pools_above(framework.node).map(|pool| self.tree.pool_path(pool));
        if let Some(pool) = pools.find(|pool| self.preemptions.is_thwarted(pool, now)) {
            return Waiting::NothingToPreempt { pool: pool.clone(), standing };
        }
        if let Some(held) = self.room_held_for_another(id, &shape.need) {
            return held;
        }
        let shape =
            if let Need::Task(resources, _) = &shape.need { resources.clone() } else { Resources::default() };
        Waiting::Busy { shape, standing }
    }

    fn room_held_for_another(&self, id: FrameworkId, need: &Need) -> Option<Waiting> {
        self.earmarks().filter(|earmark| earmark.is_active && earmark.framework != id).find_map(|earmark| {
            let mut accounts =
                earmark.places.iter().filter_map(|place| Some((place, self.ledger.account(place.agent)?)));
            let (_, account) = accounts.find(|(place, account)| {
                need.fits_when_idle(account)
                    && need.is_within(&plus(account.free().quantities(), place.got()))
            })?;
            let framework = self.frameworks[&earmark.framework].spec.name.clone();
            Some(Waiting::HeldForAnother { agent: account.spec.name.clone(), framework, held: earmark.got() })
        })
    }

    fn cause_of_misfit(&self, need: &Need, user: &User) -> Option<Waiting> {
        if self.index.len() == 0 {
            return Some(Waiting::NoAgents);
        }
        let (resources, constraints) = match need {
            Need::Anything => (&Resources::default(), &Vec::new()),
            Need::Task(resources, constraints) => (resources, constraints),
        };
        let connected = self.ledger.accounts().filter(|&(agent, _)| self.index.rank(agent).is_some());
        let is_admitted =
            |spec: &&AgentSpec| constraints.iter().all(|rule| rule.admits(&spec.name, &spec.attributes));
        let mut admitted = connected.map(|(_, account)| &account.spec).filter(is_admitted).peekable();
        if admitted.peek().is_none() {
            return Some(Waiting::Constraints(constraints.clone()));
        }

        let mut largest = None::<Quantities>;
        for spec in admitted.filter(|spec| spec.serves(user)) {
            if spec.total.contains(resources) {
                return None;
            }
            largest.get_or_insert_default().raise_to(spec.total.quantities());
        }
        let Some(largest) = largest else { return Some(Waiting::UserNotServed(user.clone())) };
        Some(match resources.quantities().iter().find(|(kind, needed)| *needed > largest.get(kind)) {
            Some((kind, needed)) => Waiting::TooLarge { largest: largest.get(&kind), kind, needed },
            None => Waiting::NoSuchCombination(resources.clone()),
        })
    }
}
