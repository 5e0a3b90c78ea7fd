//! The agents that the autoscaler has started. Each is stored before the provider hears of it, and until that has
//! removed it, so a new leader neither loses one nor starts one twice.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tender_protocol::codec::Versioned;
use tender_protocol::messages::agent::AgentInfo;
use tender_protocol::messages::autoscale::Group;
use tender_protocol::{AgentId, Digest, Name, Refusal, Time};

use super::{Change, Registry};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Workers {
    /// As YAML.
    pub policy: Option<String>,
    /// How their names begin. It is random, so that clusters can share a provider.
    prefix: Option<String>,
    /// By the name of the agent.
    pub(crate) by_name: BTreeMap<Name, Worker>,
    pub(crate) models: [Option<Model>; 2],
    pub(super) last: u64,
}

/// The last worker of a group to have joined.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Model {
    pub(crate) declaration: Digest,
    pub(crate) info: AgentInfo,
    /// Whether it counts for more than the declaration. It does until a policy is applied again.
    pub(crate) overrules: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Worker {
    pub group: Group,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Versioned)]
#[original(..=Stopping)]
pub enum Stage {
    /// With the digest of what is declared for it.
    Starting(Digest),
    Up,
    /// By the autoscaler. One that an operator drains is up.
    Draining,
    Stopping {
        /// Whether another is to take its place, for which there is no room until it has gone.
        has_heir: bool,
    },
}

impl Stage {
    pub(crate) fn has_joined(self) -> bool {
        matches!(self, Stage::Up | Stage::Draining)
    }
}

/// A change to one worker. It does nothing if the worker has moved on since it was decided.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Forget)]
pub enum WorkerChange {
    Add(Worker),
    Drain(Time),
    TakeBack,
    Stop { from: Stage, has_heir: bool },
    Forget,
}

impl Workers {
    pub(crate) fn is_in_use(&self) -> bool {
        self.prefix.is_some()
    }

    /// Whether the name is one that this cluster gives.
    pub(crate) fn is_ours(&self, name: &Name) -> bool {
        let number = self.prefix.as_ref().and_then(|prefix| name.as_str().strip_prefix(prefix));
        number.is_some_and(|number| number.parse::<u64>().is_ok())
    }

    /// The name for a new worker, when the adding of this many others has yet to be stored.
    pub(crate) fn new_name(&self, others: u64) -> Name {
        let (prefix, number) = (self.prefix.as_deref().unwrap_or_default(), self.last + others + 1);
        format!("{prefix}{number}").parse().expect("that is a name")
    }

    pub(crate) fn is_secondary(&self, name: &Name) -> bool {
        self.by_name.get(name).is_some_and(|worker| worker.group == Group::Secondary)
    }

    pub(super) fn set_policy(&mut self, policy: Option<String>, prefix: String) -> Change {
        if policy.is_some() {
            self.prefix.get_or_insert(prefix);
        }
        self.models.iter_mut().flatten().for_each(|model| model.overrules = false);
        self.policy = policy;
        Change::AutoscaleSet
    }

    /// An agent is about to be admitted.
    pub(super) fn greet(&mut self, info: &AgentInfo) -> Result<(), Refusal> {
        let Some(worker) = self.by_name.get_mut(&info.name) else { return Ok(()) };
        match worker.stage {
            Stage::Starting(declaration) => {
                worker.stage = Stage::Up;
                self.models[worker.group as usize] =
                    Some(Model { declaration, info: info.clone(), overrules: true });
            }
            Stage::Up | Stage::Draining => {}
            Stage::Stopping { .. } => return Err(Refusal::AgentGone),
        }
        Ok(())
    }

    /// An operator's drain, or the undoing of one, takes the place of the autoscaler's.
    pub(super) fn cede_drain(&mut self, name: &Name) {
        if let Some(worker) = self.by_name.get_mut(name).filter(|worker| worker.stage == Stage::Draining) {
            worker.stage = Stage::Up;
        }
    }
}

impl Registry {
    pub(crate) fn worker_on(&self, agent: AgentId) -> Option<(&Name, &Worker)> {
        self.workers.by_name.get_key_value(&self.agents.get(&agent)?.info.name)
    }

    pub(super) fn scale(&mut self, steps: Vec<(Name, WorkerChange)>) -> Change {
        self.workers.last +=
            steps.iter().filter(|(_, step)| matches!(step, WorkerChange::Add(_))).count() as u64;
        Change::Scaled(steps.into_iter().filter_map(|(name, step)| self.take_step(name, step)).collect())
    }

    fn take_step(&mut self, name: Name, step: WorkerChange) -> Option<Change> {
        let agent = self.agent_named(&name);
        let stored = agent.map(|id| &self.agents[&id]);
        let has_volumes = stored.is_some_and(|agent| !agent.kept.volumes.is_empty());
        let is_drained = stored.is_some_and(|agent| agent.drain.is_some());
        let (stage, change) = match (step, self.workers.by_name.get(&name).map(|worker| worker.stage)) {
            (WorkerChange::Add(worker), None) => return self.workers.by_name.insert(name, worker).and(None),
            (WorkerChange::Forget, Some(Stage::Stopping { .. })) => {
                return self.workers.by_name.remove(&name).and(None);
            }
            (WorkerChange::Drain(deadline), Some(Stage::Up)) if !(has_volumes || is_drained) => {
                (Stage::Draining, Some(self.set_drain(agent?, Some(deadline))))
            }
            (WorkerChange::TakeBack, Some(Stage::Draining)) => {
                (Stage::Up, Some(self.set_drain(agent?, None)))
            }
            (WorkerChange::Stop { from, has_heir }, Some(stage)) if stage == from && !has_volumes => {
                (Stage::Stopping { has_heir }, agent.map(|id| self.mark_gone(id)))
            }
            _ => return None,
        };
        self.workers.by_name.get_mut(&name)?.stage = stage;
        change?.ok()
    }
}
