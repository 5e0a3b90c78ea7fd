//! Who may reserve what, and keeping the allocator and the agents in step with what is stored.

use tender_allocator::Reservations;
use tender_policy::Applicant;
use tender_protocol::messages::agent::ToAgent;
use tender_protocol::messages::request::{Holder, Reply, Reserve, Rights};
use tender_protocol::{
    AgentId, Amount, Attributes, Kind, Refusal, Resources, TaskId, TaskSpec, User, VolumeId,
    check_note_length, limits,
};

use super::offers::{Rejection, invalid};
use super::requests::Outcome;
use super::sessions::{Phase, forbidden};
use super::{Core, Permit, SessionId, Waiter};
use crate::state::{Command, Reserver};

impl Core {
    pub(super) fn serve_reserve(
        &self,
        session: SessionId,
        holder: &Holder,
        reserve: Reserve,
    ) -> Result<Outcome, Refusal> {
        let reserver = || self.reserver(session, holder);
        // A limit is a part of the cluster's total, which is not yet known.
        let limited = || {
            reserver().and_then(|it| {
                if it.limit.is_some() && !self.awaited.is_empty() { Err(recovering()) } else { Ok(it) }
            })
        };
        Ok(Outcome::OnceStored(match reserve {
            Reserve::Set(_, resources) | Reserve::Replace { resources, .. }
                if !resources.is_concrete() || !resources.volumes().is_empty() =>
            {
                return Err(Refusal::Invalid(
                    "a reservation must name its ports, as in ports:[80-81], and can hold no volume".into(),
                ));
            }
            Reserve::Set(agent, resources) => Command::Reserve(agent, limited()?, resources),
            Reserve::Replace { agent, resources, note, after } => {
                check_note_length(note.len(), limits::NOTE_BYTES)?;
                Command::ReplaceReservation { agent, reserver: limited()?, resources, note, after }
            }
            Reserve::Release(agent) => match reserver()? {
                Reserver { pool, user: None, .. } => Command::Release(agent, pool),
                own => Command::Reserve(agent, own, Resources::default()),
            },
            Reserve::CreateVolume { size: Amount::ZERO, .. } => {
                return Err(Refusal::Invalid("a volume needs a size".into()));
            }
            Reserve::CreateVolume { name, .. } if name.as_str().parse::<VolumeId>().is_ok() => {
                return Err(Refusal::Invalid(format!(
                    "{name} would be taken for an id; choose another name"
                )));
            }
            Reserve::CreateVolume { agent, name, size, note } => {
                check_note_length(note.len(), limits::NOTE_BYTES)?;
                Resources::default().with(Kind::Disk, size).check()?;
                Command::CreateVolume { agent, reserver: limited()?, name, size, note }
            }
            Reserve::FindVolume(name) => {
                let Reserver { pool, user, .. } = reserver()?;
                let named = pool.lineage().filter_map(|pool| self.registry.volume_named(pool, &name));
                // Another user's does not hide one above it that this user may have.
                let volume = named.max_by_key(|volume| volume.user.is_none() || volume.user == user);
                return Ok(Outcome::Now(Permit::Reply(Reply::Volume(volume))));
            }
            Reserve::DestroyVolume(id) => self.check_destroy(session, id)?,
            Reserve::DestroyVolumeNamed(name) => {
                let pool = reserver()?.pool;
                let missing = || {
                    Refusal::NotFound(format!(
                        "the pool {pool} has no volume {name}; see `tender volume list`, and --pool"
                    ))
                };
                self.check_destroy(
                    session,
                    self.registry.volume_named(pool.clone(), &name).ok_or_else(missing)?.id,
                )?
            }
        }))
    }

    fn reserver(&self, session: SessionId, holder: &Holder) -> Result<Reserver, Refusal> {
        let rights = self.rights(session)?;
        let (user, groups) =
            (rights.user(), if let Rights::User { groups, .. } = rights { groups.as_slice() } else { &[] });
        let limit = user.map(|user| self.policy.max_reserved(user, self.allocator.total()));
        if let Some(&Phase::Scheduler(id)) = self.sessions.phase(session) {
            let framework = self.registry.live_framework(id)?.spec();
            return Ok(Reserver { pool: framework.pool, user: Some(framework.user), limit });
        }
        let pool = match &holder.pool {
            Some(pool) if user.is_none() => pool.clone(),
            requested => self.policy.pool_for(&Applicant {
                user: user.unwrap_or(&holder.login),
                groups,
                is_operator: user.is_none(),
                requested: requested.as_ref(),
                labels: &Attributes::default(),
            })?,
        };
        Ok(Reserver { pool, user: user.cloned(), limit })
    }

    fn check_destroy(&self, session: SessionId, id: VolumeId) -> Result<Command, Refusal> {
        let Some(volume) = self.registry.volumes.by_id.get(&id) else {
            return Ok(Command::DestroyVolume(id));
        };
        match (self.rights(session)?, self.task_with(volume.agent, id)) {
            (rights, _) if rights.user().is_some_and(|user| volume.user.as_ref() != Some(user)) => {
                Err(forbidden(rights, &format!("destroy {id}, which it did not create")))
            }
            (_, Some(task)) => Err(Refusal::Invalid(format!("{task} is using {id}; end that task first"))),
            _ if self.awaited.contains(&volume.agent) => Err(recovering()),
            _ => Ok(Command::DestroyVolume(id)),
        }
    }

    pub(super) fn task_with(&self, agent: AgentId, volume: VolumeId) -> Option<TaskId> {
        self.tasks
            .live_on(agent)
            .find(|(_, task)| task.resources.volumes().contains(&volume))
            .map(|(id, _)| id)
    }

    /// Anybody may be able to join a pool, so that alone gives no right to a user's data.
    pub(super) fn check_volumes(&self, task: &TaskSpec) -> Result<(), Rejection> {
        let is_another = |owner: &&User| **owner != self.registry.frameworks[&task.id.framework].user;
        for id in task.resources.volumes() {
            if let Some(owner) =
                self.registry.volumes.by_id.get(id).and_then(|volume| volume.user.as_ref()).filter(is_another)
            {
                return Err(invalid(format!("the volume {id} belongs to the user {owner}")));
            }
        }
        Ok(())
    }

    pub(super) fn volume_sizes(&self, task: &TaskSpec) -> Vec<(VolumeId, Amount)> {
        let size = |&id| Some((id, self.registry.volumes.by_id.get(&id)?.size));
        task.resources.volumes().iter().filter_map(size).collect()
    }

    pub(super) fn reservations_on(&self, agent: AgentId) -> Reservations {
        let stored = &self.registry.agents[&agent];
        self.registry.reservations(&stored.info, &stored.kept)
    }

    /// An agent that is away may have been stored with another total. It gets them when it reports.
    pub(super) fn follow_reservations(&mut self, agent: AgentId, waiter: Waiter) {
        if self.agent_session(agent).is_some() {
            let author = if let Waiter::Request(_, author) = waiter { author } else { None };
            let rescinded = self.allocator.set_reservations(agent, self.reservations_on(agent), author);
            self.rescind(rescinded);
        }
    }

    pub(super) fn order_erasures(&mut self, agent: AgentId) {
        for volume in self.registry.agents[&agent].kept.to_erase.clone() {
            self.send_to_agent(agent, ToAgent::Erase(volume));
        }
    }

    pub(super) fn volume_erased(&mut self, agent: AgentId, volume: VolumeId) {
        if self.registry.agents[&agent].kept.to_erase.contains(&volume) {
            self.store(Command::Erased(agent, volume), Waiter::Nobody);
        }
    }
}

pub(super) fn recovering() -> Refusal {
    Refusal::Unavailable("a new leader is still waiting for agents to report; try again".into())
}
