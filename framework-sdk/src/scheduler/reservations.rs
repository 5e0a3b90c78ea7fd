//! What a framework keeps for its pool, beyond its own end.

use tender_protocol::content;
use tender_protocol::messages::request::{Holder, Reply, Request, Reserve, wrong_reply};
use tender_sys::login_name;

use super::Scheduler;
use crate::{AgentId, Amount, Error, Resources, Volume, VolumeId};

impl Scheduler {
    /// Keeps resources on an agent for the framework's pool, in place of what its user had reserved for the pool
    /// there. Reserving nothing releases them.
    ///
    /// The pool's tasks use them without asking, and nobody else is offered them. On a busy agent they gather as
    /// tasks end. The policy limits how much a user may reserve.
    pub async fn reserve(&self, agent: AgentId, resources: Resources) -> Result<(), Error> {
        resources.check()?;
        self.request_for_pool(Reserve::Set(agent, resources)).await.map(drop)
    }

    /// Makes a volume of so many MiB on an agent, for the framework's pool and user. If just that volume exists, it
    /// is returned.
    ///
    /// To use it, put it in a demand's shape with [`Resources::with_volume`], and give the command a
    /// [place for it](crate::Command::mount). Offers of the agent that were cut to a demand are rescinded.
    pub async fn create_volume(&self, agent: AgentId, name: &str, size: Amount) -> Result<Volume, Error> {
        let create = Reserve::CreateVolume { agent, name: name.parse()?, size, note: Default::default() };
        content!(self.request_for_pool(create).await? => Volume, Error)?.ok_or_else(wrong_reply)
    }

    /// The volume of this name in the framework's pool, or else in the nearest above it.
    pub async fn volume(&self, name: &str) -> Result<Option<Volume>, Error> {
        content!(self.request_for_pool(Reserve::FindVolume(name.parse()?)).await? => Volume, Error)
    }

    /// Erases a volume for good. It is refused while a task uses it.
    pub async fn destroy_volume(&self, volume: VolumeId) -> Result<(), Error> {
        self.request_for_pool(Reserve::DestroyVolume(volume)).await.map(drop)
    }

    async fn request_for_pool(&self, what: Reserve) -> Result<Reply, Error> {
        self.request(&Request::Reserve(Holder { pool: None, login: login_name() }, what)).await
    }
}
