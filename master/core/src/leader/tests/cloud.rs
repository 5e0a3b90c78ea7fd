//! A provider for the tests of workers.

use std::collections::BTreeSet;

use tender_protocol::messages::autoscale::{Group, WorkerState};
use tender_protocol::messages::request::{Holder, Reserve};
use tender_protocol::{Amount, Name};

use super::*;
use crate::{NewWorker, ProviderCall, Provisioning};

const SECOND: Duration = Duration::from_secs(1);

/// A harness with a provider.
pub(super) struct Cloud {
    pub(super) harness: Harness,
    pub(super) machines: BTreeMap<Name, NewWorker>,
    pub(super) sessions: BTreeMap<Name, SessionId>,
    /// The seconds at which each kind of call was made.
    pub(super) calls: BTreeMap<String, Vec<u64>>,
    pub(super) failing: BTreeSet<&'static str>,
    pub(super) boots: bool,
    /// How many machines there can be. A start beyond that fails, and leaves nothing behind.
    pub(super) quota: usize,
}

impl Cloud {
    pub(super) fn new(groups: &str) -> Self {
        let mut cloud = Cloud {
            harness: Harness::new(),
            machines: BTreeMap::new(),
            sessions: BTreeMap::new(),
            calls: BTreeMap::new(),
            failing: BTreeSet::new(),
            boots: true,
            quota: usize::MAX,
        };
        cloud.restart();
        cloud.set_policy(groups);
        cloud
    }

    pub(super) fn set_policy(&mut self, groups: &str) {
        let algorithm = "basicAlgorithm: {cooldownPeriod: 10s, yarnConfig: \
            {scaleUpFactor: 1, scaleDownFactor: 1, gracefulDecommissionTimeout: 1h}}";
        self.operate(Request::SetAutoscale(Some(format!("{groups}\n{algorithm}")))).unwrap();
    }

    pub(super) fn operate(&mut self, request: Request) -> Result<RequestAction, Refusal> {
        let session = self.harness.connect("operator", PeerKind::Client);
        self.harness.request(session, request)
    }

    pub(super) fn restart(&mut self) {
        self.harness.restart();
        self.sessions.clear();
        self.harness.core.set_provisioning(Provisioning::of("cpus:4;mem:1;disk:9".into(), 20 * SECOND));
    }

    pub(super) fn run(&mut self, seconds: u64) {
        for _ in 0..10 * seconds {
            self.harness.wait(SECOND / 10);
            for call in
                self.harness.take(|it| if let Effect::Provide(call) = it { Some(call.clone()) } else { None })
            {
                let kind = call.to_string().split(' ').next().unwrap().to_owned();
                let is_over_quota = kind == "start" && self.machines.len() >= self.quota;
                let works = !is_over_quota && !self.failing.contains(kind.as_str());
                self.calls.entry(kind).or_default().push(self.harness.now.since(Time(0)).as_secs());
                match *call.clone() {
                    _ if is_over_quota => {}
                    // One that fails leaves a machine behind.
                    ProviderCall::Start(worker) => _ = self.machines.insert(worker.name.clone(), worker),
                    ProviderCall::Stop(name) if works => _ = self.machines.remove(&name),
                    _ => {}
                }
                self.harness
                    .handle(Event::Provided(call, works.then(|| self.names()).ok_or("no quota".into())));
            }
            for worker in self.machines.values().filter(|_| self.boots && !self.failing.contains("start")) {
                self.sessions.entry(worker.name.clone()).or_insert_with(|| {
                    let mut registration = registration(worker.name.as_str());
                    registration.info.total = of("cpus:4;mem:1;disk:9");
                    registration.info.attributes = worker.declaration.attributes.clone();
                    self.harness.register(registration, Vec::new())
                });
            }
        }
    }

    pub(super) fn names(&self) -> Vec<Name> {
        self.machines.keys().cloned().collect()
    }

    pub(super) fn first(&self, group: Group) -> (Name, AgentId) {
        let name = &self.machines.values().find(|worker| worker.group == group).unwrap().name;
        (name.clone(), self.harness.core.registry.agent_named(name).unwrap())
    }

    /// How many workers are up or starting.
    pub(super) fn ordered(&mut self) -> u64 {
        let groups = self.harness.core.autoscale_view().groups;
        let serving = [WorkerState::Starting, WorkerState::Up];
        groups.iter().flat_map(|group| serving.map(|state| group.workers[state as usize])).sum()
    }

    pub(super) fn count(&self, kind: &str) -> usize {
        self.calls.get(kind).map_or(0, Vec::len)
    }

    pub(super) fn warnings(&mut self) -> String {
        self.harness.core.autoscale_view().warnings.join("\n")
    }

    pub(super) fn create_volume(&mut self, agent: AgentId) -> Result<RequestAction, Refusal> {
        let reserve = Reserve::CreateVolume {
            agent,
            name: of("data"),
            size: Amount::whole(1),
            note: Default::default(),
        };
        self.operate(Request::Reserve(Holder { pool: Some(of("p")), login: of("login") }, reserve))
    }
}

pub(super) fn primaries(min: u64, max: u64) -> String {
    format!("workerConfig: {{minInstances: {min}, maxInstances: {max}}}")
}
