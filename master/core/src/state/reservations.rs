//! Dynamic reservations and persistent volumes.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tender_allocator::Reservations;
use tender_protocol::codec::Versioned;
use tender_protocol::messages::agent::AgentInfo;
use tender_protocol::messages::views::{MadeBy, ReservationView};
use tender_protocol::{
    AgentId, Amount, Digest, FileName, Kind, PoolPath, Quantities, Refusal, Resources, User, Volume, VolumeId,
};

use super::reservation_usage::{ReservationUsage, UsageByUser};
use super::{Change, Registry};

/// Who reserves, and for which pool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reserver {
    pub pool: PoolPath,
    /// Nothing for the operators.
    pub user: Option<User>,
    /// The most that the user may have reserved in all; nothing if an operator acts for them.
    pub limit: Option<Quantities>,
}

impl Reserver {
    /// Whether an agent has room for one more beside those of these users, and `others`. One user may have a quarter.
    fn check_count<'a>(
        &self,
        users: impl Iterator<Item = &'a Option<User>>,
        others: usize,
        most: usize,
        what: &str,
    ) -> Result<(), Refusal> {
        let (all, own) =
            users.fold((others, 0), |(all, own), user| (all + 1, own + usize::from(*user == self.user)));
        if all >= most || (self.limit.is_some() && own >= most / 4) {
            return Err(Refusal::Invalid(format!(
                "an agent can have at most {most} {what}, and {} of one user",
                most / 4
            )));
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredVolume {
    pub(crate) agent: AgentId,
    name: FileName,
    pool: PoolPath,
    pub user: Option<User>,
    pub(crate) size: Amount,
    note: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Reservation {
    pool: PoolPath,
    user: Option<User>,
    resources: Resources,
    note: Bytes,
}

impl Reservation {
    fn is_of(&self, reserver: &Reserver) -> bool {
        (&self.pool, &self.user) == (&reserver.pool, &reserver.user)
    }
}

/// What has been reserved on one agent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Kept {
    /// In the order in which they last grew, which is that in which they are filled.
    resources: Vec<Reservation>,
    pub(crate) volumes: BTreeSet<VolumeId>,
    /// Destroyed volumes whose data the agent has yet to erase.
    pub(crate) to_erase: BTreeSet<VolumeId>,
}

impl Kept {
    pub(crate) fn is_empty(&self) -> bool {
        self.resources.is_empty() && self.volumes.is_empty()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Versioned)]
pub(crate) struct Volumes {
    pub(crate) by_id: BTreeMap<VolumeId, StoredVolume>,
    #[until(1)]
    by_name: BTreeMap<(PoolPath, FileName), VolumeId>,
    pub(super) last: u64,
}

fn disk(size: Amount) -> Quantities {
    [(Kind::Disk, size)].into_iter().collect()
}

impl Registry {
    pub(super) fn reindex_reservations(&mut self) {
        let volumes = self.volumes.by_id.iter();
        self.volumes.by_name = volumes.map(|(&id, it)| ((it.pool.clone(), it.name.clone()), id)).collect();
        let mut reservation_usage = UsageByUser::default();
        for kept in self.agents.values().map(|agent| &agent.kept) {
            let of_resources = kept.resources.iter().map(|it| (&it.pool, &it.user));
            let volumes = kept.volumes.iter().filter_map(|id| self.volumes.by_id.get(id));
            let holders: BTreeSet<_> = of_resources.chain(volumes.map(|it| (&it.pool, &it.user))).collect();
            for holder @ (_, user) in holders {
                reservation_usage.replace(
                    user.as_ref(),
                    &ReservationUsage::default(),
                    &self.tab(kept, holder, None),
                );
            }
        }
        self.reservation_usage = reservation_usage;
    }

    /// Static and dynamic ones together.
    pub(crate) fn reservations(&self, info: &AgentInfo, kept: &Kept) -> Reservations {
        let mut all = Reservations::default();
        let dynamic = kept.resources.iter().map(|it| (&it.pool, &it.resources));
        info.reserved
            .iter()
            .chain(dynamic)
            .for_each(|(pool, resources)| all.add(pool.clone(), resources.clone()));
        for id in &kept.volumes {
            let StoredVolume { pool, size, .. } = &self.volumes.by_id[id];
            all.add_volume(*id, pool.clone(), *size);
        }
        all
    }

    /// Static ones first, each with its note.
    pub(crate) fn reservation_views(&self, agent: AgentId) -> impl Iterator<Item = (ReservationView, Bytes)> {
        let stored = &self.agents[&agent];
        let view = move |pool: &PoolPath, resources: &Resources, made_by| ReservationView {
            agent,
            agent_name: stored.info.name.clone(),
            pool: pool.clone(),
            resources: resources.clone(),
            made_by,
        };
        let fixed = stored
            .info
            .reserved
            .iter()
            .map(move |(pool, resources)| (view(pool, resources, MadeBy::Agent), Bytes::new()));
        fixed.chain(stored.kept.resources.iter().map(move |it| {
            (
                view(&it.pool, &it.resources, it.user.clone().map_or(MadeBy::Operator, MadeBy::User)),
                it.note.clone(),
            )
        }))
    }

    /// Each with its note.
    pub(crate) fn volumes_on(&self, agent: AgentId) -> impl Iterator<Item = (Volume, Bytes)> {
        self.agents[&agent]
            .kept
            .volumes
            .iter()
            .filter_map(|&id| Some((self.volume(id)?, self.volumes.by_id[&id].note.clone())))
    }

    /// What a user keeps for a pool on one agent, if `more` were a volume of theirs too.
    fn tab(&self, kept: &Kept, holder: (&PoolPath, &Option<User>), more: Option<Amount>) -> ReservationUsage {
        let reservation = kept.resources.iter().find(|it| (&it.pool, &it.user) == holder);
        let volumes = kept
            .volumes
            .iter()
            .filter_map(|id| self.volumes.by_id.get(id))
            .filter(|it| (&it.pool, &it.user) == holder);
        let sizes: Vec<_> = volumes.map(|volume| volume.size).chain(more).collect();
        let mut sum = disk(sizes.iter().fold(Amount::ZERO, |sum, &size| sum + size));
        reservation.inspect(|it| sum.raise_to(it.resources.quantities()));
        ReservationUsage { count: sizes.len() + usize::from(reservation.is_some()), sum }
    }

    pub(super) fn check_note_is(
        &self,
        agent: AgentId,
        reserver: &Reserver,
        hash: Digest,
    ) -> Result<(), Refusal> {
        let own = self.known_agent(agent)?.kept.resources.iter().find(|it| it.is_of(reserver));
        if Digest::of(own.map_or(&[], |own| &own.note)) != hash {
            return Err(Refusal::Unavailable("the reservation has been changed meanwhile".into()));
        }
        Ok(())
    }

    pub(crate) fn volume(&self, id: VolumeId) -> Option<Volume> {
        let StoredVolume { agent, name, pool, user, size, .. } = self.volumes.by_id.get(&id)?.clone();
        Some(Volume::new(id, (name, pool, user), size, (agent, self.agents[&agent].info.name.clone())))
    }

    pub(crate) fn volume_named(&self, pool: PoolPath, name: &FileName) -> Option<Volume> {
        self.volume(*self.volumes.by_name.get(&(pool, name.clone()))?)
    }

    pub(super) fn reserve(
        &mut self,
        id: AgentId,
        reserver: Reserver,
        resources: Resources,
        note: Bytes,
    ) -> Result<Change, Refusal> {
        let agent = self.known_agent(id)?;
        let mut kept = agent.kept.clone();
        let place = kept.resources.iter().position(|other| other.is_of(&reserver));
        let old = place.map(|place| kept.resources.remove(place).resources).unwrap_or_default();
        if old.is_empty() && !resources.is_empty() {
            reserver.check_count(
                kept.resources.iter().map(|it| &it.user),
                0,
                self.limits().reservations_per_agent,
                "reservations",
            )?;
        }
        if !resources.is_empty() {
            let place = place.filter(|_| old.contains(&resources)).unwrap_or(kept.resources.len());
            let (pool, user) = (reserver.pool.clone(), reserver.user.clone());
            kept.resources.insert(place, Reservation { pool, user, resources: resources.clone(), note });
        }
        if !self.reservations(&agent.info, &kept).fit_within(&agent.info.total) {
            return Err(no_room(&agent.info, &resources));
        }
        let [old, new] =
            [&agent.kept, &kept].map(|kept| self.tab(kept, (&reserver.pool, &reserver.user), None));
        self.reservation_usage.check(&reserver, &old, &new, self.limits().reservations_per_user)?;
        self.reservation_usage.replace(reserver.user.as_ref(), &old, &new);
        self.agents.entry(id).and_modify(|agent| agent.kept = kept);
        Ok(Change::Reserved(id))
    }

    /// Ends everybody's dynamic reservations on the agent, for one pool or for all.
    pub(super) fn release(&mut self, id: AgentId, only: Option<&PoolPath>) -> Change {
        let Some(agent) = self.agents.get_mut(&id) else { return Change::Nothing };
        let before = agent.kept.clone();
        let released: Vec<_> =
            agent.kept.resources.extract_if(.., |it| only.is_none_or(|only| *only == it.pool)).collect();
        for Reservation { pool, user, .. } in &released {
            let [old, new] = [&before, &self.agents[&id].kept].map(|kept| self.tab(kept, (pool, user), None));
            self.reservation_usage.replace(user.as_ref(), &old, &new);
        }
        Change::Reserved(id)
    }

    pub(super) fn create_volume(
        &mut self,
        agent_id: AgentId,
        reserver: Reserver,
        name: FileName,
        size: Amount,
        note: Bytes,
    ) -> Result<Change, Refusal> {
        let (agent, key) = (self.known_agent(agent_id)?, (reserver.pool.clone(), name.clone()));
        if self.workers.is_secondary(&agent.info.name) {
            return Err(Refusal::Invalid(format!(
                "{} is a secondary worker, which may vanish at any time; choose another agent",
                agent.info.name
            )));
        }
        let volume = StoredVolume {
            agent: agent_id,
            name,
            pool: reserver.pool.clone(),
            user: reserver.user.clone(),
            size,
            note,
        };
        match self.volumes.by_name.get(&key) {
            Some(&id) if self.volumes.by_id[&id] == volume => return Ok(Change::VolumeCreated(id)),
            Some(_) => {
                return Err(Refusal::Invalid(format!(
                    "the pool {} has another volume named {}; see `tender volume list`",
                    key.0, key.1
                )));
            }
            None => {}
        }
        let users = agent.kept.volumes.iter().map(|id| &self.volumes.by_id[id].user);
        reserver.check_count(users, agent.kept.to_erase.len(), self.limits().volumes_per_agent, "volumes")?;
        let (id, mut all) = (VolumeId(self.volumes.last + 1), self.reservations(&agent.info, &agent.kept));
        all.add_volume(id, volume.pool.clone(), size);
        if !all.fit_within(&agent.info.total) {
            return Err(no_room(&agent.info, &disk(size).into()));
        }
        let [old, new] =
            [None, Some(size)].map(|more| self.tab(&agent.kept, (&reserver.pool, &reserver.user), more));
        self.reservation_usage.check(&reserver, &old, &new, self.limits().reservations_per_user)?;
        self.reservation_usage.replace(reserver.user.as_ref(), &old, &new);
        self.volumes.last = id.0;
        self.volumes.by_id.insert(id, volume);
        self.volumes.by_name.insert(key, id);
        self.agents.entry(agent_id).and_modify(|agent| _ = agent.kept.volumes.insert(id));
        Ok(Change::VolumeCreated(id))
    }

    pub(super) fn destroy_volume(&mut self, id: VolumeId) -> Change {
        let Some(StoredVolume { agent, name, pool, user, size, .. }) = self.volumes.by_id.remove(&id) else {
            return Change::Nothing;
        };
        let [old, new] =
            [Some(size), None].map(|more| self.tab(&self.agents[&agent].kept, (&pool, &user), more));
        self.reservation_usage.replace(user.as_ref(), &old, &new);
        self.volumes.by_name.remove(&(pool, name));
        self.agents.entry(agent).and_modify(|agent| {
            agent.kept.volumes.remove(&id);
            agent.kept.to_erase.insert(id);
        });
        Change::VolumeDestroyed(agent, id)
    }

    pub(super) fn note_erased(&mut self, agent: AgentId, id: VolumeId) -> Change {
        self.agents.entry(agent).and_modify(|agent| _ = agent.kept.to_erase.remove(&id));
        Change::Nothing
    }
}

fn no_room(agent: &AgentInfo, wanted: &Resources) -> Refusal {
    Refusal::Invalid(format!(
        "the agent {} has {}, which leaves no room for {wanted} beside its reservations and volumes",
        agent.name, agent.total
    ))
}
