use serde::{Deserialize, Serialize};

use crate::{AgentId, Amount, FileName, Name, PoolPath, User, VolumeId};

/// A folder on one agent that outlives tasks, frameworks and restarts. One task at a time has the use of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Volume {
    /// For [`Resources::with_volume`](crate::Resources::with_volume).
    pub id: VolumeId,
    /// Unique in its pool.
    pub name: FileName,
    /// It is offered only to this pool, and those below it.
    pub pool: PoolPath,
    /// The only user whose tasks may use it, if there is one.
    pub user: Option<User>,
    /// In MiB.
    pub size: Amount,
    /// Where it is.
    pub agent: AgentId,
    /// That agent's name.
    pub agent_name: Name,
}

impl Volume {
    #[doc(hidden)]
    pub fn new(
        id: VolumeId,
        (name, pool, user): (FileName, PoolPath, Option<User>),
        size: Amount,
        (agent, agent_name): (AgentId, Name),
    ) -> Self {
        Volume { id, name, pool, user, size, agent, agent_name }
    }
}
