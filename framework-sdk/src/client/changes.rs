//! The requests that change the cluster. Each is made once, so after a lost connection it may or may not have been
//! done.
//!
//! Where a method takes a `pool`, the default is the one that the user's frameworks go to.

use std::io;
use std::path::Path;
use std::time::Duration;

use tender_net::transfer;
use tender_protocol::TokenId;
use tender_protocol::messages::request::{
    Holder, MastersRequest, Override, Reply, Request, Reserve, Rights, wrong_reply,
};
use tender_sys::{login_name, random_secret};

use super::Client;
use crate::{
    Access, AgentId, Amount, Error, FileName, FrameworkId, PoolPath, Resources, TaskId, Volume, VolumeId,
};

impl Client {
    /// Kills a task.
    pub async fn kill_task(&self, task: TaskId) -> Result<(), Error> {
        self.execute(Request::KillTask(task)).await
    }

    /// Ends a framework, with all its tasks.
    pub async fn kill_framework(&self, id: FrameworkId) -> Result<(), Error> {
        self.execute(Request::KillFramework(id)).await
    }

    /// Stops offering an agent, and evicts what still runs there after `deadline`. Without one, it undoes a drain.
    pub async fn drain(&self, agent: AgentId, deadline: Option<Duration>) -> Result<(), Error> {
        self.execute(Request::Drain(agent, deadline)).await
    }

    /// Gives an agent up for good, with its tasks and volumes.
    pub async fn mark_gone(&self, agent: AgentId) -> Result<(), Error> {
        self.execute(Request::MarkGone(agent)).await
    }

    /// Puts a policy in force, given as TOML.
    pub async fn apply_policy(&self, text: &str) -> Result<(), Error> {
        self.link.apply_policy(text).await.map_err(Error::from_link)
    }

    /// Changes a framework's pool or priority, or a pool's order.
    pub async fn set_override(&self, change: Override) -> Result<(), Error> {
        self.execute(Request::Override(change)).await
    }

    /// Puts an autoscaling policy in force, given as YAML. Without one, it switches autoscaling off.
    pub async fn set_autoscale(&self, text: Option<String>) -> Result<(), Error> {
        self.execute(Request::SetAutoscale(text)).await
    }

    /// Keeps resources on an agent for a pool, in place of what this user had reserved for it there.
    pub async fn reserve(
        &self,
        agent: AgentId,
        pool: Option<PoolPath>,
        resources: Resources,
    ) -> Result<(), Error> {
        self.execute(for_pool(pool, Reserve::Set(agent, resources))).await
    }

    /// Releases this user's reservation for a pool on an agent, or with an operator's token everybody's.
    pub async fn unreserve(&self, agent: AgentId, pool: Option<PoolPath>) -> Result<(), Error> {
        self.execute(for_pool(pool, Reserve::Release(agent))).await
    }

    /// Makes a persistent volume, with its size in MiB.
    pub async fn create_volume(
        &self,
        agent: AgentId,
        pool: Option<PoolPath>,
        name: FileName,
        size: Amount,
    ) -> Result<Volume, Error> {
        let request = for_pool(pool, Reserve::CreateVolume { agent, name, size, note: Default::default() });
        request!(self, request => Volume)?.ok_or_else(wrong_reply)
    }

    /// Erases a volume for good.
    pub async fn destroy_volume(&self, id: VolumeId) -> Result<(), Error> {
        self.execute(for_pool(None, Reserve::DestroyVolume(id))).await
    }

    /// Erases a pool's volume of this name for good.
    pub async fn destroy_volume_named(&self, pool: Option<PoolPath>, name: FileName) -> Result<(), Error> {
        self.execute(for_pool(pool, Reserve::DestroyVolumeNamed(name))).await
    }

    /// Makes a token, and gives it in an access for this cluster.
    pub async fn create_token(&self, rights: Rights) -> Result<(TokenId, Access), Error> {
        let token = random_secret();
        let id = request!(self, Request::CreateToken { digest: token.digest(), rights } => Token)?;
        // The addresses that work here may not be those that the masters give for themselves.
        let mut masters = [self.access.masters(), &self.discovery.masters()].concat();
        masters.sort();
        masters.dedup();
        Ok((id, self.access.clone().with_masters(masters).with_token(token)))
    }

    /// Makes a token useless, and unless they are spared kills the detached frameworks that it has submitted.
    pub async fn revoke_token(&self, token: TokenId, spare_frameworks: bool) -> Result<(), Error> {
        self.execute(Request::RevokeToken { token, spare_frameworks }).await
    }

    /// Takes a master out of the cluster for good.
    pub async fn remove_master(&self, address: &str) -> Result<(), Error> {
        match self.request(Request::Masters(MastersRequest::Remove { address: address.into() })).await {
            // A leader that removes itself can lose the lead before it has answered, so the next one is asked.
            Err(error) if error.is_transient() => {
                let next = Client::connect(self.access.clone()).await?;
                let is_still_member =
                    next.masters().await?.iter().any(|master| master.address.eq_ignore_ascii_case(address));
                next.hang_up().await;
                if is_still_member { Err(error) } else { Ok(()) }
            }
            reply => reply.map(drop),
        }
    }

    /// Saves the masters' store and the cluster's key at an absolute path, and gives the size. The inner error is the
    /// transfer's; a file that is there is replaced only by a whole backup.
    pub async fn save_backup(&self, path: &Path) -> Result<io::Result<u64>, Error> {
        let begun = self.link.begin(&Request::Masters(MastersRequest::Backup)).await;
        let (Reply::Blob(blob), mut stream) = begun.map_err(Error::from_link)? else {
            return Err(wrong_reply());
        };
        Ok(transfer::receive(blob, &mut stream.receive, path, |_, _| true).await.map(|()| blob.size))
    }

    /// Makes a request that gives nothing back.
    async fn execute(&self, request: Request) -> Result<(), Error> {
        if self.request(request).await? == Reply::Done { Ok(()) } else { Err(wrong_reply()) }
    }
}

fn for_pool(pool: Option<PoolPath>, what: Reserve) -> Request {
    Request::Reserve(Holder { pool, login: login_name() }, what)
}
