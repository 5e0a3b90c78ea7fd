//! The stored agents, which of their tasks have been given up, and which are to be killed.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tender_protocol::messages::agent::AgentInfo;
use tender_protocol::{
    AgentEpoch, AgentId, Amount, Digest, FrameworkId, Kind, Name, Refusal, Resources, TaskId, Time, Version,
    limits,
};

use super::reservations::Reserved;
use super::{Change, Registry};

/// An agent that has been admitted to the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredAgent {
    key: Digest,
    pub info: AgentInfo,
    pub(crate) epoch: u32,
    /// Since when the agent has been unreachable, if it is.
    pub lost: Option<Time>,
    /// The agent's outages, the latest last. Each is longer than all after it, as a shorter one would add nothing.
    outages: Vec<Outage>,
    /// The deadline of the agent's drain, if it is draining or drained.
    pub(crate) drain: Option<Time>,
    pub(crate) reserved: Reserved,
}

/// A time for which an agent was unreachable. Tasks from before `epoch` are lost, unless their framework waits for
/// longer than `length`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Outage {
    epoch: u32,
    length: Duration,
}

impl StoredAgent {
    fn note_outage(&mut self, length: Duration) {
        let epoch = self.epoch;
        self.outages.retain(|earlier| earlier.length > length);
        if self.outages.last().is_none_or(|last| last.epoch != epoch) {
            self.outages.push(Outage { epoch, length });
        }
    }
}

impl Registry {
    pub(super) fn reindex_agents(&mut self) {
        self.agents_by_key = self.agents.iter().map(|(&id, agent)| (agent.key, id)).collect();
        self.agents_by_name = self.agents.iter().map(|(&id, agent)| (agent.info.name.clone(), id)).collect();
        self.gone = self.gone_in_order.iter().copied().collect();
    }

    pub(crate) fn agent_with(&self, key: &Digest) -> Option<AgentId> {
        self.agents_by_key.get(key).copied()
    }

    /// Whether there is, or ever was, such an agent.
    pub fn has_admitted(&self, id: AgentId) -> bool {
        (1..=self.last_agent).contains(&id.0)
    }

    pub(crate) fn agent_named(&self, name: &Name) -> Option<AgentId> {
        self.agents_by_name.get(name).copied()
    }

    pub(crate) fn known_agent(&self, id: AgentId) -> Result<&StoredAgent, Refusal> {
        self.agents.get(&id).ok_or_else(|| no_agent(&id))
    }

    pub(crate) fn is_unreachable(&self, agent: AgentId) -> bool {
        self.agents.get(&agent).is_some_and(|agent| agent.lost.is_some())
    }

    pub(crate) fn drain_deadline(&self, agent: AgentId) -> Option<Time> {
        self.agents.get(&agent)?.drain
    }

    pub(crate) fn epoch(&self, agent: AgentId) -> AgentEpoch {
        AgentEpoch { agent, number: self.agents[&agent].epoch }
    }

    /// Whether the framework's tasks from this epoch have not been given up. Once false, the answer stays so.
    pub(crate) fn is_epoch_valid(&self, epoch: AgentEpoch, framework: FrameworkId) -> bool {
        let Some(agent) = self.agents.get(&epoch.agent) else { return false };
        let has_begun = epoch.number < agent.epoch || (epoch.number == agent.epoch && agent.lost.is_none());
        let mut outages_since = agent.outages.iter().filter(|outage| outage.epoch > epoch.number);
        has_begun && outages_since.all(|outage| outage.length < self.agent_wait_of(framework))
    }

    /// The agent that would give way to one that claims this name. Only a lost one without volumes does.
    pub(crate) fn agent_in_the_way(
        &self,
        claimant: Option<AgentId>,
        name: &Name,
    ) -> Result<Option<AgentId>, Refusal> {
        match self.agent_named(name).filter(|&holder| claimant != Some(holder)) {
            Some(holder) if self.agents[&holder].lost.is_none() => Err(Refusal::Unavailable(format!(
                "the name {name} belongs to the agent {holder} until that agent is marked unreachable; wait, or give another --name"
            ))),
            Some(holder) if !self.agents[&holder].reserved.volumes.is_empty() => {
                Err(Refusal::Unavailable(format!(
                    "the name {name} belongs to the agent {holder}, which has volumes; bring that agent back, give another --name, or run `tender gone {holder} --forget-volumes`"
                )))
            }
            holder => Ok(holder),
        }
    }

    /// Admits a new agent, or updates one that has returned. One that has lost its state begins a new epoch.
    pub(super) fn admit_agent(
        &mut self,
        key: Digest,
        info: AgentInfo,
        state_lost: bool,
    ) -> Result<Change, Refusal> {
        if self.gone.contains(&key) {
            return Err(Refusal::AgentGone);
        }
        let known = self.agent_with(&key);
        let replaced = self.agent_in_the_way(known, &info.name)?;
        let most = self.limits().agents;
        if known.or(replaced).is_none() && self.agents.len() >= most {
            return Err(Refusal::Invalid(format!("a cluster can have at most {most} agents")));
        }
        let reserved = known.map(|id| self.agents[&id].reserved.clone()).unwrap_or_default();
        if !self.reservations(&info, &reserved).fit_within(&self.with_room_for_broken_gpus(&info.total)) {
            return Err(Refusal::Invalid(
                "the agent's reservations and volumes need more resources than it now has; restart it with its former --resources, or see `tender reservations`".into(),
            ));
        }
        self.workers.note_joined(&info)?;
        if let Some(replaced) = replaced {
            self.discard_agent(replaced);
        }
        let mut agent =
            StoredAgent { key, info, epoch: 1, lost: None, outages: Vec::new(), drain: None, reserved };
        let id = if let Some(id) = known {
            StoredAgent { epoch: agent.epoch, outages: agent.outages, drain: agent.drain, .. } =
                self.remove_agent(id);
            if state_lost {
                agent.epoch = self.count_after(agent.epoch);
                agent.note_outage(Duration::MAX);
                self.count_loss();
            }
            id
        } else {
            self.last_agent += 1;
            AgentId(self.last_agent)
        };
        self.agents_by_key.insert(key, id);
        self.agents_by_name.insert(agent.info.name.clone(), id);
        self.agents.insert(id, agent);
        Ok(Change::AgentAdmitted { id, replaced })
    }

    /// An agent's total, for checking what is reserved there already. A GPU that has broken must not keep its whole machine
    /// out, so what is reserved of it is just not filled.
    pub(super) fn with_room_for_broken_gpus(&self, total: &Resources) -> Resources {
        let gpus = if self.version > Version::FIRST {
            Amount::whole(limits::AMOUNT)
        } else {
            total.get(&Kind::Gpus)
        };
        total.clone().with(Kind::Gpus, gpus)
    }

    pub(super) fn set_drain(&mut self, id: AgentId, deadline: Option<Time>) -> Result<Change, Refusal> {
        let agent = self.agents.get_mut(&id).ok_or_else(|| no_agent(&id))?;
        self.workers.cede_drain(&agent.info.name);
        Ok(Change::DrainSet(id, std::mem::replace(&mut agent.drain, deadline)))
    }

    /// Removes the agent for good, and remembers its key so that it cannot join again.
    pub(super) fn mark_gone(&mut self, id: AgentId) -> Result<Change, Refusal> {
        self.known_agent(id)?;
        let key = self.discard_agent(id).key;
        self.gone.insert(key);
        self.gone_in_order.push_back(key);
        if self.gone.len() > self.limits().agents
            && let Some(oldest) = self.gone_in_order.pop_front()
        {
            self.gone.remove(&oldest);
        }
        Ok(Change::AgentGone(id))
    }

    /// Removes the agent with all that was reserved on it.
    fn discard_agent(&mut self, id: AgentId) -> StoredAgent {
        self.count_loss();
        self.kills.remove(&id);
        self.release(id, None);
        for volume in self.agents[&id].reserved.volumes.clone() {
            self.destroy_volume(volume);
        }
        self.remove_agent(id)
    }

    fn remove_agent(&mut self, id: AgentId) -> StoredAgent {
        let agent = self.agents.remove(&id).expect("the indexes name only agents that exist");
        self.agents_by_key.remove(&agent.key);
        self.agents_by_name.remove(&agent.info.name);
        agent
    }

    /// Marks the agent unreachable and ends its epoch, unless that has ended already.
    pub(super) fn lose_agent(&mut self, epoch: AgentEpoch, at: Time) -> Change {
        let next = self.count_after(epoch.number);
        let Some(agent) = self.agent_in(epoch) else { return Change::Nothing };
        agent.lost = Some(at);
        agent.epoch = next;
        agent.note_outage(Duration::ZERO);
        self.count_loss();
        Change::AgentLost(epoch.agent)
    }

    /// Gives up an unreachable agent's tasks, for the frameworks that wait no longer than `waited`.
    pub(super) fn stop_waiting(&mut self, epoch: AgentEpoch, waited: Duration) -> Change {
        let Some(agent) = self.agent_in(epoch).filter(|agent| agent.lost.is_some()) else {
            return Change::Nothing;
        };
        agent.note_outage(waited);
        Change::StoppedWaiting(epoch.agent)
    }

    pub(super) fn count_loss(&mut self) {
        self.losses += u64::from(self.version > Version::FIRST);
    }

    /// Whether no agent has been lost since the framework began, or since a checkpoint that reflects all its launches.
    pub(crate) fn agents_remember_all_of(&self, id: FrameworkId) -> bool {
        self.version > Version::FIRST && self.frameworks[&id].losses_reflected == self.losses
    }

    fn agent_in(&mut self, epoch: AgentEpoch) -> Option<&mut StoredAgent> {
        self.agents.get_mut(&epoch.agent).filter(|agent| agent.epoch == epoch.number)
    }

    /// Whether a kill of the task has been promised, and has not yet been seen through.
    pub(crate) fn is_to_be_killed(&self, agent: AgentId, task: TaskId) -> bool {
        self.kills.get(&agent).is_some_and(|tasks| tasks.contains(&task))
    }

    pub(crate) fn to_be_killed_on(&self, agent: AgentId) -> impl Iterator<Item = TaskId> {
        self.kills.get(&agent).into_iter().flatten().copied()
    }

    pub(super) fn note_kill(&mut self, agent: AgentId, task: TaskId) -> Change {
        if !self.agents.contains_key(&agent) {
            return Change::Nothing;
        }
        self.kills.entry(agent).or_default().insert(task);
        Change::KillStored(agent, task)
    }

    pub(super) fn forget_kill(&mut self, agent: AgentId, task: TaskId) -> Change {
        if self.kills.get_mut(&agent).is_some_and(|tasks| tasks.remove(&task) && tasks.is_empty()) {
            self.kills.remove(&agent);
        }
        Change::Nothing
    }
}

pub(crate) fn no_agent(name: &impl std::fmt::Display) -> Refusal {
    Refusal::NotFound(format!("there is no agent {name}; see `tender agents`"))
}
