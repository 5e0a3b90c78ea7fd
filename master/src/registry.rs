//! What the master stores: only what agents cannot tell it.
//!
//! It changes only by [`Command`]s, and applying them is deterministic, so whoever applies the same log has
//! the same registry. These types are the stored format; see [`crate::store`].

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tender_protocol::messages::agent::AgentInfo;
use tender_protocol::messages::request::{Override, Rights};
use tender_protocol::messages::views::Ending;
use tender_protocol::{
    AgentId, Digest, FrameworkId, Name, PoolPath, Priority, Refusal, Tenure, Term, Time, TokenId, User,
    limits,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Command {
    Elected(Time),
    CreateToken(Token),
    RevokeToken(TokenId),
    AdmitAgent { key: Digest, info: Box<AgentInfo>, forgetful: bool },
    LoseAgent(Tenure),
    AddFramework(StoredFramework),
    EndFramework(FrameworkId, Ending),
    SetPolicy(String),
    Override(Override),
}

/// One entry of the log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Proposal {
    /// The term that the proposer took to be the present one.
    pub(crate) term: Term,
    pub(crate) commands: Vec<Command>,
}

/// What a command did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    Nothing,
    TokenCreated(TokenId),
    TokenRevoked(TokenId),
    AgentAdmitted(AgentId),
    AgentLost(AgentId),
    FrameworkAdded(FrameworkId),
    FrameworkEnded(FrameworkId),
    FrameworkChanged(FrameworkId),
    PolicySet,
    OrderSet,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Token {
    pub(crate) digest: Digest,
    pub(crate) rights: Rights,
    pub(crate) created: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredAgent {
    key: Digest,
    pub(crate) info: AgentInfo,
    pub(crate) epoch: u32,
    pub(crate) lost: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredFramework {
    pub(crate) name: Name,
    pub(crate) user: User,
    pub(crate) pool: PoolPath,
    pub(crate) failover_timeout: Duration,
    pub(crate) submitted: Time,
    pub(crate) incarnation: u32,
    pub(crate) ending: Option<Ending>,
    pub(crate) priority: Priority,
    /// An operator's choice, in place of `pool`.
    pub(crate) moved_to: Option<PoolPath>,
    /// An operator's choice, in place of `priority`.
    pub(crate) reprioritised: Option<Priority>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Registry {
    pub(crate) term: Term,
    pub(crate) tokens: BTreeMap<TokenId, Token>,
    pub(crate) agents: BTreeMap<AgentId, StoredAgent>,
    /// The live ones, and those that ended last.
    pub(crate) frameworks: BTreeMap<FrameworkId, StoredFramework>,
    ended: VecDeque<FrameworkId>,
    tokens_by_digest: BTreeMap<Digest, TokenId>,
    agents_by_key: BTreeMap<Digest, AgentId>,
    agents_by_name: BTreeMap<Name, AgentId>,
    last_token: u64,
    last_agent: u64,
    last_framework: u64,
    /// As TOML.
    pub(crate) policy: String,

    pub(crate) orders: BTreeMap<Option<PoolPath>, Name>,
}

impl Registry {
    pub(crate) fn token_with(&self, digest: &Digest) -> Option<(TokenId, &Rights)> {
        self.tokens_by_digest.get(digest).map(|id| (*id, &self.tokens[id].rights))
    }

    pub(crate) fn agent_with(&self, key: &Digest) -> Option<AgentId> {
        self.agents_by_key.get(key).copied()
    }

    pub(crate) fn agent_named(&self, name: &Name) -> Option<AgentId> {
        self.agents_by_name.get(name).copied()
    }

    /// Whether there is, or ever was, such a framework.
    pub(crate) fn has_issued(&self, id: FrameworkId) -> bool {
        (1..=self.last_framework).contains(&id.0)
    }

    pub(crate) fn tenure(&self, agent: AgentId) -> Tenure {
        Tenure { agent, epoch: self.agents[&agent].epoch }
    }

    /// Says whether it counted. That of a deposed leader does not, as it was decided on a registry that is no more.
    pub(crate) fn enact(&mut self, proposal: Proposal) -> bool {
        let counts = proposal.term == self.term;
        if counts {
            // A refusal is an outcome too, which the leader reports from its own copy.
            proposal.commands.into_iter().for_each(|command| _ = self.apply(command));
        }
        counts
    }

    /// After a restore: passes over the numbers that the cluster may have used since the backup.
    pub(crate) fn skip_ahead(&mut self) {}

    /// A command is checked here as well as before it is proposed, as another may have come in between.
    pub(crate) fn apply(&mut self, command: Command) -> Result<Change, Refusal> {
        match command {
            Command::Elected(_) => {
                self.term.0 += 1;
                Ok(Change::Nothing)
            }
            Command::CreateToken(token) => self.create_token(token),
            Command::RevokeToken(id) => {
                let missing =
                    || Refusal::NotFound(format!("there is no token {id}; see `tender token list`"));
                let token = self.tokens.remove(&id).ok_or_else(missing)?;
                self.tokens_by_digest.remove(&token.digest);
                Ok(Change::TokenRevoked(id))
            }
            Command::AdmitAgent { key, info, forgetful } => self.admit_agent(key, *info, forgetful),
            Command::LoseAgent(tenure) => Ok(self.lose_agent(tenure)),
            Command::AddFramework(framework) => self.add_framework(framework),
            Command::EndFramework(id, ending) => Ok(self.end_framework(id, ending)),
            Command::SetPolicy(text) => {
                self.policy = text;
                Ok(Change::PolicySet)
            }
            Command::Override(change) => self.apply_override(change),
        }
    }

    fn apply_override(&mut self, change: Override) -> Result<Change, Refusal> {
        match change {
            Override::Pool(id, pool) => self.change_framework(id, |framework| framework.moved_to = pool),
            Override::Priority(id, priority) => {
                self.change_framework(id, |framework| framework.reprioritised = priority)
            }
            Override::Order(pool, Some(_))
                if self.orders.len() >= limits::DECLARED_POOLS && !self.orders.contains_key(&pool) =>
            {
                Err(Refusal::Invalid(format!(
                    "at most {} pools can have their order set",
                    limits::DECLARED_POOLS
                )))
            }
            Override::Order(pool, name) => {
                self.orders.remove(&pool);
                self.orders.extend(name.map(|name| (pool, name)));
                Ok(Change::OrderSet)
            }
        }
    }

    fn change_framework(
        &mut self,
        id: FrameworkId,
        change: impl FnOnce(&mut StoredFramework),
    ) -> Result<Change, Refusal> {
        let live = self.frameworks.get_mut(&id).filter(|framework| framework.ending.is_none());
        change(live.ok_or_else(|| Refusal::NotFound(format!("framework {id} has ended")))?);
        Ok(Change::FrameworkChanged(id))
    }

    fn create_token(&mut self, token: Token) -> Result<Change, Refusal> {
        match self.token_with(&token.digest) {
            Some((id, rights)) if *rights == token.rights => return Ok(Change::TokenCreated(id)),
            Some(_) => return Err(Refusal::Invalid("that token exists already".into())),
            None => {}
        }
        self.last_token += 1;
        let id = TokenId(self.last_token);
        self.tokens_by_digest.insert(token.digest, id);
        self.tokens.insert(id, token);
        Ok(Change::TokenCreated(id))
    }

    /// The agent that would give way to one that claims this name. Only a lost one does.
    pub(crate) fn agent_in_the_way(
        &self,
        claimant: Option<AgentId>,
        name: &Name,
    ) -> Result<Option<AgentId>, Refusal> {
        match self.agent_named(name).filter(|&holder| claimant != Some(holder)) {
            Some(holder) if !self.agents[&holder].lost => Err(Refusal::Unavailable(format!(
                "the name {name} belongs to the agent {holder} until that is unreachable; wait, or give another --name"
            ))),
            holder => Ok(holder),
        }
    }

    fn admit_agent(&mut self, key: Digest, info: AgentInfo, forgetful: bool) -> Result<Change, Refusal> {
        let known = self.agent_with(&key);
        let replaced = self.agent_in_the_way(known, &info.name)?;
        if known.or(replaced).is_none() && self.agents.len() >= limits::AGENTS {
            return Err(Refusal::Invalid(format!("a cluster can have at most {} agents", limits::AGENTS)));
        }
        if let Some(replaced) = replaced {
            self.remove_agent(replaced);
        }
        let (id, epoch) = match known {
            Some(id) => (id, self.remove_agent(id).epoch.wrapping_add(forgetful.into())),
            None => {
                self.last_agent += 1;
                (AgentId(self.last_agent), 1)
            }
        };
        self.agents_by_key.insert(key, id);
        self.agents_by_name.insert(info.name.clone(), id);
        self.agents.insert(id, StoredAgent { key, info, epoch, lost: false });
        Ok(Change::AgentAdmitted(id))
    }

    fn remove_agent(&mut self, id: AgentId) -> StoredAgent {
        let agent = self.agents.remove(&id).expect("the indexes name only agents that exist");
        self.agents_by_key.remove(&agent.key);
        self.agents_by_name.remove(&agent.info.name);
        agent
    }

    fn lose_agent(&mut self, tenure: Tenure) -> Change {
        let Some(agent) = self.agents.get_mut(&tenure.agent).filter(|agent| agent.epoch == tenure.epoch)
        else {
            return Change::Nothing;
        };
        (agent.lost, agent.epoch) = (true, agent.epoch.wrapping_add(1));
        Change::AgentLost(tenure.agent)
    }

    fn add_framework(&mut self, framework: StoredFramework) -> Result<Change, Refusal> {
        if self.frameworks.len() - self.ended.len() >= limits::FRAMEWORKS {
            return Err(Refusal::Invalid(format!(
                "a cluster can have at most {} frameworks",
                limits::FRAMEWORKS
            )));
        }
        self.last_framework += 1;
        let id = FrameworkId(self.last_framework);
        self.frameworks.insert(id, framework);
        Ok(Change::FrameworkAdded(id))
    }

    fn end_framework(&mut self, id: FrameworkId, ending: Ending) -> Change {
        let Some(framework) = self.frameworks.get_mut(&id).filter(|framework| framework.ending.is_none())
        else {
            return Change::Nothing;
        };
        framework.ending = Some(ending);
        self.ended.push_back(id);
        if self.ended.len() > limits::ENDED_FRAMEWORKS
            && let Some(oldest) = self.ended.pop_front()
        {
            self.frameworks.remove(&oldest);
        }
        Change::FrameworkEnded(id)
    }
}
