//! A cloud. It carries out the autoscaler's orders late, or fails halfway, and now and then takes a worker away.

use std::collections::BTreeMap;

use tender_core::{ProviderCall, ProviderResult};
use tender_protocol::{Name, Term};

use super::Env;
use super::machine::Machine;

pub(super) const POLICY: &str = "workerConfig: {minInstances: 0, maxInstances: 2}
basicAlgorithm: {cooldownPeriod: 2s, yarnConfig: {scaleUpFactor: 1, scaleDownFactor: 1, gracefulDecommissionTimeout: 1s}}";

/// The calls between leaders and the provider, each with the term of its leader.
#[derive(Default)]
pub(super) struct Calls {
    pub(super) orders: Vec<(Term, Box<ProviderCall>)>,
    pub(super) outcomes: Vec<(Term, Box<ProviderCall>, ProviderResult)>,
}

#[derive(Default)]
pub(super) struct Provider {
    workers: BTreeMap<Name, Machine>,
}

impl Provider {
    pub(super) fn step(&mut self, env: &mut Env) {
        if let Some(index) = env.rng.choice(0..env.calls.orders.len()).filter(|_| env.chance(0.2)) {
            let (term, order) = env.calls.orders.remove(index);
            let fails = env.strikes("the provider fails", 0.1);
            if !fails || env.rng.bool() {
                self.carry_out(&order, env);
            }
            let outcome =
                if fails { Err("no quota".into()) } else { Ok(self.workers.keys().cloned().collect()) };
            env.calls.outcomes.push((term, order, outcome));
        }
        if let Some(name) = env.rng.choice(self.workers.keys()).cloned()
            && env.strikes("a worker vanishes", 0.001)
        {
            self.remove(&name, env);
        }
        for worker in self.workers.values_mut() {
            worker.step(env);
        }
    }

    fn carry_out(&mut self, order: &ProviderCall, env: &mut Env) {
        trace!(env, "the provider does {order}");
        match order {
            ProviderCall::Start(worker) => {
                self.workers.entry(worker.name.clone()).or_insert_with(|| Machine::of_worker(worker, env));
            }
            ProviderCall::Stop(name) => {
                env.truth.check_may_stop(name);
                self.remove(name, env);
            }
            ProviderCall::List => {}
        }
    }

    fn remove(&mut self, name: &Name, env: &mut Env) {
        if let Some(worker) = self.workers.remove(name) {
            worker.scrap(env);
        }
    }

    pub(super) fn unfinished(&self) -> Option<String> {
        self.workers.keys().next().map(|name| format!("{name} is still paid for"))
    }
}
