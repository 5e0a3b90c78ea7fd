//! Random calls, valid or not, with an audit after each pass. A failure names its seed.

use fastrand::Rng;

use super::*;

const SHAPES: [&str; 5] =
    ["cpus:1", "cpus:0.3;mem:64", "cpus:3;ports:2", "licences:1;ports:[3-3]", "cpus:99"];
const TOTALS: [&str; 3] = ["cpus:4;mem:256;ports:[1-5]", "cpus:1.5;mem:512;licences:2;ports:[3-3]", "cpus:8"];
const POOLS: [&str; 5] = ["a", "a/x", "a/y/z", "b", "c"];

struct World {
    rng: Rng,
    cluster: Cluster,
    /// Some have ended since.
    offers: Vec<Offer>,
    /// The ledger as the test knows it, kept apart from the allocator's.
    totals: BTreeMap<AgentId, Resources>,
    tasks: Vec<(FrameworkId, AgentId, Resources)>,
}

impl World {
    fn pick<T: std::str::FromStr<Err: std::fmt::Debug>>(&mut self, texts: &[&str]) -> T {
        parse(self.rng.choice(texts).unwrap())
    }

    fn demand(&mut self) -> Demand {
        let constraints = (self.rng.u8(..4) == 0).then(|| parse("rack=r1")).into_iter().collect();
        let preferred = vec![parse(&format!("a{}", self.rng.u8(..9)))];
        Demand { tasks: self.rng.u64(..12), shape: self.pick(&SHAPES), constraints, preferred }
    }

    fn step(&mut self) {
        let framework = FrameworkId(self.rng.u64(..=self.cluster.frameworks.len() as u64));
        let (agent, demand_id) = (AgentId(self.rng.u64(..=self.cluster.agents)), DemandId(self.rng.u64(..3)));
        let filter = self.rng.choice([Filter::Brief, Filter::For(Duration::from_secs(7))]).unwrap();
        let demand = self.demand();
        let allocator = &mut self.cluster.allocator;
        match self.rng.u8(..40) {
            0..3 => self.add_agent(),
            3..5 => drop(self.cluster.framework(self.rng.choice(POOLS).unwrap(), demand)),
            5 => drop(allocator.suspend_agent(agent)),
            6 => {
                allocator.remove_agent(agent);
                self.tasks.retain(|task| task.1 != agent);
                self.totals.remove(&agent);
            }
            7 => allocator.remove_framework(framework),
            8 => allocator.reset_framework(framework),
            9 => allocator.open(framework),
            10 => allocator.suppress(framework),
            11..13 => allocator.revive(framework),
            13 => allocator.withdraw(framework, demand_id),
            14..17 => allocator.declare(framework, demand_id, demand).unwrap(),
            17..20 => allocator.set_level(framework, Level { demand: demand_id, tasks: demand.tasks }),
            20 => drop(allocator.why(framework, self.cluster.now)),
            21..23 => self.cluster.wait(Duration::from_millis(self.rng.u64(..4000))),
            23..26 if !self.tasks.is_empty() => {
                let (framework, agent, resources) =
                    self.tasks.swap_remove(self.rng.usize(..self.tasks.len()));
                allocator.release(framework, agent, &resources);
            }
            roll if !self.offers.is_empty() => {
                let recent = self.offers.len().saturating_sub(3)..self.offers.len();
                let offer = self.offers.remove(self.rng.usize(recent));
                if roll < 29 { self.cluster.decline(&offer, filter) } else { self.accept(&offer, filter) }
            }
            _ => {}
        }
    }

    fn add_agent(&mut self) {
        let spec = AgentSpec {
            attributes: self.pick(&["rack:r1", "rack:r2"]),
            only_user: (self.rng.u8(..8) == 0).then(|| parse("bo")),
            ..agent_spec(&format!("a{}", self.cluster.agents), self.rng.choice(TOTALS).unwrap())
        };
        let total = spec.total.clone();
        self.totals.insert(self.cluster.agent_from(spec), total);
    }

    fn accept(&mut self, offer: &Offer, filter: Filter) {
        let ids: Vec<_> = [offer.id]
            .into_iter()
            .chain(self.offers.last().filter(|_| self.rng.u8(..5) == 0).map(|o| o.id))
            .collect();
        let mut requests: Vec<Resources> = (0..self.rng.u8(..4)).map(|_| self.pick(&SHAPES)).collect();
        requests.push(parse("cpus:0.3"));
        let parties = (offer.framework, offer.agent);
        let grants = self.cluster.allocator.accept(parties, &ids, &requests, filter, self.cluster.now);
        self.tasks.extend(
            grants.into_iter().flatten().flatten().map(|grant| (offer.framework, offer.agent, grant)),
        );
    }

    fn check(&mut self) -> Result<(), String> {
        let (allocator, now) = (&mut self.cluster.allocator, self.cluster.now);
        allocator.expire(now);
        self.offers.extend(allocator.allocate(now));
        allocator.audit()?;
        for (&agent, total) in &self.totals {
            let (mut left, mut used) = (total.clone(), Resources::default());
            for (_, _, resources) in self.tasks.iter().filter(|task| task.1 == agent) {
                used += &left.take(resources).ok_or(format!("{agent} is overcommitted"))?;
            }
            if allocator.used_on(agent) != *used.quantities() {
                return Err(format!("the ledger is wrong about {agent}"));
            }
        }
        Ok(())
    }
}

#[test]
fn the_books_balance_and_nothing_that_fits_waits() {
    let mut busy_steps = 0;
    for seed in 0..150 {
        let cluster = Cluster::weighted(&[("a", 3), ("a/x", 2)]);
        let (offers, totals, tasks) = Default::default();
        let mut world = World { rng: Rng::with_seed(seed), cluster, offers, totals, tasks };
        for step in 0..400 {
            world.step();
            if world.rng.bool() {
                world.check().unwrap_or_else(|fault| panic!("seed {seed}, step {step}: {fault}"));
            }
            busy_steps += usize::from(world.tasks.len() >= 3);
        }
    }
    assert!(busy_steps > 10_000, "only {busy_steps} steps had several tasks running");
}
