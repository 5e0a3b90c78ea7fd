//! The agents that the autoscaler has started. Each is stored before the provider hears of it, and until that has
//! removed it, so a new leader neither loses one nor starts one twice.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tender_protocol::codec::Versioned;
use tender_protocol::messages::agent::AgentInfo;
use tender_protocol::messages::autoscale::Group;
use tender_protocol::{AgentId, Digest, Name, Refusal, Time};

use super::{Change, Registry};

/// What the registry keeps for the autoscaler.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Workers {
    /// The autoscaling policy, as YAML.
    pub policy: Option<String>,
    /// The prefix of workers' names. It is random, so that clusters can share a provider.
    pub(crate) prefix: Option<String>,
    /// The workers, by the names of their agents.
    pub(crate) by_name: BTreeMap<Name, Worker>,
    pub(crate) models: [Option<Model>; 2],
    pub(super) last: u64,
}

/// The last worker of a group to have joined.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Model {
    pub(crate) declaration: Digest,
    pub(crate) info: AgentInfo,
    /// Whether this worker counts for more than the declaration. It does until a policy is applied again.
    pub(crate) overrules: bool,
}

/// A machine that the autoscaler has started, or is about to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Worker {
    pub group: Group,
    pub stage: Stage,
}

/// How far a worker is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Versioned)]
#[original(..=Stopping)]
pub enum Stage {
    /// The worker has yet to join. The digest is that of its declaration.
    Starting(Digest),
    Up,
    /// The autoscaler is draining the worker. One that an operator drains is `Up`.
    Draining,
    Stopping {
        /// Whether a replacement is to be started once this worker has gone, as the group is full until then.
        is_replaced_later: bool,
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
    Stop { from: Stage, is_replaced_later: bool },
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
        for model in self.models.iter_mut().flatten() {
            model.overrules = false;
        }
        self.policy = policy;
        Change::AutoscaleSet
    }

    /// Notes that an agent is about to be admitted. A worker that is being stopped is refused.
    pub(super) fn note_joined(&mut self, info: &AgentInfo) -> Result<(), Refusal> {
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

    /// Ends the autoscaler's claim to a drain, since an operator's drain, or the undoing of one, takes its place.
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

    /// Applies one change to a worker, and gives what became of its agent.
    fn take_step(&mut self, name: Name, step: WorkerChange) -> Option<Change> {
        let agent = self.agent_named(&name);
        let stored = agent.map(|id| &self.agents[&id]);
        let has_volumes = stored.is_some_and(|agent| !agent.reserved.volumes.is_empty());
        let is_drained = stored.is_some_and(|agent| agent.drain.is_some());
        let (stage, change) = match (step, self.workers.by_name.get(&name).map(|worker| worker.stage)) {
            (WorkerChange::Add(worker), None) => {
                self.workers.by_name.insert(name, worker);
                return None;
            }
            (WorkerChange::Forget, Some(Stage::Stopping { .. })) => {
                self.workers.by_name.remove(&name);
                return None;
            }
            (WorkerChange::Drain(deadline), Some(Stage::Up)) if !(has_volumes || is_drained) => {
                (Stage::Draining, Some(self.set_drain(agent?, Some(deadline))))
            }
            (WorkerChange::TakeBack, Some(Stage::Draining)) => {
                (Stage::Up, Some(self.set_drain(agent?, None)))
            }
            (WorkerChange::Stop { from, is_replaced_later }, Some(stage))
                if stage == from && !has_volumes =>
            {
                (Stage::Stopping { is_replaced_later }, agent.map(|id| self.mark_gone(id)))
            }
            _ => return None,
        };
        self.workers.by_name.get_mut(&name)?.stage = stage;
        change?.ok()
    }
}
