//! Dynamic reservations and persistent volumes, and how much of them each user has.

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

use super::{Change, Registry, StoredAgent};

/// The pool that something is reserved for, and the user who has reserved it, unless an operator has.
type Holder<'a> = (&'a PoolPath, &'a Option<User>);

/// Who reserves, and for which pool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reserver {
    pub pool: PoolPath,
    /// The user who reserves; `None` for the operators.
    pub user: Option<User>,
    /// The most that the user may have reserved in all; nothing if an operator acts for them.
    pub limit: Option<Quantities>,
}

impl Reserver {
    /// Checks that an agent can have one more reservation or volume beside those of `users`, and `others`. One user may
    /// have a quarter of the `most`.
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

/// A persistent volume.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredVolume {
    pub(crate) agent: AgentId,
    name: FileName,
    pool: PoolPath,
    pub user: Option<User>,
    pub(crate) size: Amount,
    note: Bytes,
}

/// What one holder has reserved on an agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Reservation {
    pool: PoolPath,
    user: Option<User>,
    resources: Resources,
    note: Bytes,
}

impl Reservation {
    fn holder(&self) -> Holder<'_> {
        (&self.pool, &self.user)
    }
}

/// What has been reserved on one agent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Reserved {
    /// The reservations, in the order in which they last grew, which is that in which they are filled.
    resources: Vec<Reservation>,
    pub(crate) volumes: BTreeSet<VolumeId>,
    /// Destroyed volumes whose data the agent has yet to erase.
    pub(crate) to_erase: BTreeSet<VolumeId>,
}

impl Reserved {
    pub(crate) fn is_empty(&self) -> bool {
        self.resources.is_empty() && self.volumes.is_empty()
    }
}

/// The persistent volumes of the whole cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Versioned)]
pub(crate) struct Volumes {
    pub(crate) by_id: BTreeMap<VolumeId, StoredVolume>,
    #[until(1)]
    by_name: BTreeMap<(PoolPath, FileName), VolumeId>,
    pub(super) last: u64,
}

/// A number of reservations and volumes, and what they keep. A volume inside a reservation adds nothing to that.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Usage {
    count: usize,
    sum: Quantities,
}

/// What each user has reserved in the whole cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct UsageByUser(BTreeMap<User, Usage>);

impl UsageByUser {
    /// Whether the reserver may have `new` in place of `old`, and no more than `most` in number. Lowering is
    /// always allowed.
    fn check(&self, reserver: &Reserver, old: &Usage, new: &Usage, most: usize) -> Result<(), Refusal> {
        let (Some(user), Some(limit)) = (&reserver.user, &reserver.limit) else { return Ok(()) };
        let Usage { count, sum } = self.0.get(user).cloned().unwrap_or_default();
        if count >= most && new.count > old.count {
            return Err(Refusal::Invalid(format!(
                "{user} has {count} reservations and volumes, which is the limit"
            )));
        }
        let after = |kind: &Kind| sum.get(kind) - old.sum.get(kind) + new.sum.get(kind);
        let is_exceeded =
            |kind: &Kind| new.sum.get(kind) > old.sum.get(kind) && after(kind) > limit.get(kind);
        match new.sum.iter().map(|(kind, _)| kind).find(is_exceeded) {
            Some(kind) => Err(Refusal::Forbidden(format!(
                "the user {user} would have {kind}:{} reserved, and the policy's max_reserved allows {kind}:{}; ask an operator",
                after(&kind),
                limit.get(&kind)
            ))),
            None => Ok(()),
        }
    }

    fn replace(&mut self, user: Option<&User>, old: &Usage, new: &Usage) {
        let Some(user) = user else { return };
        let mut usage = self.0.remove(user).unwrap_or_default();
        usage.count = usage.count + new.count - old.count;
        usage.sum += &new.sum;
        usage.sum -= &old.sum;
        if usage.count > 0 {
            self.0.insert(user.clone(), usage);
        }
    }
}

fn disk(size: Amount) -> Quantities {
    [(Kind::Disk, size)].into_iter().collect()
}

impl Registry {
    pub(super) fn reindex_reservations(&mut self) {
        let volumes = &self.volumes.by_id;
        self.volumes.by_name =
            volumes.iter().map(|(&id, volume)| ((volume.pool.clone(), volume.name.clone()), id)).collect();
        self.reservation_usage = UsageByUser::default();
        for reserved in self.agents.values().map(|agent| &agent.reserved) {
            let on_agent = reserved.volumes.iter().filter_map(|id| volumes.get(id));
            let of_volumes = on_agent.map(|volume| (&volume.pool, &volume.user));
            let holders: BTreeSet<_> =
                reserved.resources.iter().map(Reservation::holder).chain(of_volumes).collect();
            for holder @ (_, user) in holders {
                let usage = self.usage_of(reserved, holder, None);
                self.reservation_usage.replace(user.as_ref(), &Usage::default(), &usage);
            }
        }
    }

    /// An agent's static and dynamic reservations and its volumes, as the allocator takes them.
    pub(crate) fn reservations(&self, info: &AgentInfo, reserved: &Reserved) -> Reservations {
        let mut all = Reservations::default();
        let dynamic =
            reserved.resources.iter().map(|reservation| (&reservation.pool, &reservation.resources));
        for (pool, resources) in info.reserved.iter().chain(dynamic) {
            all.add(pool.clone(), resources.clone());
        }
        for id in &reserved.volumes {
            let StoredVolume { pool, size, .. } = &self.volumes.by_id[id];
            all.add_volume(*id, pool.clone(), *size);
        }
        all
    }

    /// The reservations on an agent, the static ones first, each with its note.
    pub(crate) fn reservation_views(&self, agent: AgentId) -> impl Iterator<Item = (ReservationView, Bytes)> {
        let StoredAgent { info, reserved, .. } = &self.agents[&agent];
        let view = move |pool: &PoolPath, resources: &Resources, made_by| {
            let (pool, resources) = (pool.clone(), resources.clone());
            ReservationView { agent, agent_name: info.name.clone(), pool, resources, made_by }
        };
        let fixed = info.reserved.iter().map(move |(pool, resources)| view(pool, resources, MadeBy::Agent));
        let dynamic = reserved.resources.iter().map(move |Reservation { pool, user, resources, note }| {
            (view(pool, resources, user.clone().map_or(MadeBy::Operator, MadeBy::User)), note.clone())
        });
        fixed.map(|view| (view, Bytes::new())).chain(dynamic)
    }

    /// The pool of every reservation and volume, with the user who made it, unless an operator did.
    pub(crate) fn reserved_pools(&self) -> impl Iterator<Item = (&PoolPath, Option<&User>)> {
        let fixed = self.agents.values().flat_map(|agent| agent.info.reserved.keys());
        let dynamic =
            self.agents.values().flat_map(|agent| &agent.reserved.resources).map(Reservation::holder);
        let of_volumes = self.volumes.by_id.values().map(|volume| (&volume.pool, &volume.user));
        let held = dynamic.chain(of_volumes).map(|(pool, user)| (pool, user.as_ref()));
        fixed.map(|pool| (pool, None)).chain(held)
    }

    /// The volumes on an agent, each with its note.
    pub(crate) fn volumes_on(&self, agent: AgentId) -> impl Iterator<Item = (Volume, Bytes)> {
        let ids = self.agents[&agent].reserved.volumes.iter();
        ids.filter_map(|&id| Some((self.volume(id)?, self.volumes.by_id[&id].note.clone())))
    }

    /// What a user keeps for a pool on one agent, if `more` were a volume of theirs too.
    fn usage_of(&self, reserved: &Reserved, holder: Holder<'_>, more: Option<Amount>) -> Usage {
        let reservation = reserved.resources.iter().find(|reservation| reservation.holder() == holder);
        let volumes = reserved.volumes.iter().filter_map(|id| self.volumes.by_id.get(id));
        let own = volumes.filter(|volume| (&volume.pool, &volume.user) == holder);
        let sizes: Vec<_> = own.map(|volume| volume.size).chain(more).collect();
        let mut sum = disk(sizes.iter().fold(Amount::ZERO, |sum, &size| sum + size));
        if let Some(reservation) = reservation {
            sum.raise_to(reservation.resources.quantities());
        }
        Usage { count: sizes.len() + usize::from(reservation.is_some()), sum }
    }

    /// Checks that the note of the reserver's reservation on the agent still has this hash.
    pub(super) fn check_note_is(
        &self,
        agent: AgentId,
        reserver: &Reserver,
        hash: Digest,
    ) -> Result<(), Refusal> {
        let holder = (&reserver.pool, &reserver.user);
        let own = self.known_agent(agent)?.reserved.resources.iter().find(|own| own.holder() == holder);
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

    /// Replaces what the reserver has reserved on the agent. Empty resources end the reservation.
    pub(super) fn reserve(
        &mut self,
        id: AgentId,
        reserver: Reserver,
        resources: Resources,
        note: Bytes,
    ) -> Result<Change, Refusal> {
        let agent = self.known_agent(id)?;
        let mut reserved = agent.reserved.clone();
        let holder = (&reserver.pool, &reserver.user);
        let place = reserved.resources.iter().position(|other| other.holder() == holder);
        let old = place.map(|place| reserved.resources.remove(place).resources).unwrap_or_default();
        if old.is_empty() && !resources.is_empty() {
            let users = reserved.resources.iter().map(|other| &other.user);
            reserver.check_count(users, 0, self.limits().reservations_per_agent, "reservations")?;
        }
        if !resources.is_empty() {
            let place = place.filter(|_| old.contains(&resources)).unwrap_or(reserved.resources.len());
            let (pool, user) = (reserver.pool.clone(), reserver.user.clone());
            reserved.resources.insert(place, Reservation { pool, user, resources: resources.clone(), note });
        }
        let adds_gpus = resources.get(&Kind::Gpus) > old.get(&Kind::Gpus);
        let bound = if adds_gpus {
            agent.info.total.clone()
        } else {
            self.with_room_for_broken_gpus(&agent.info.total)
        };
        if !self.reservations(&agent.info, &reserved).fit_within(&bound) {
            return Err(no_capacity(&agent.info, &resources));
        }
        let [old, new] = [&agent.reserved, &reserved].map(|reserved| self.usage_of(reserved, holder, None));
        self.reservation_usage.check(&reserver, &old, &new, self.limits().reservations_per_user)?;
        self.reservation_usage.replace(reserver.user.as_ref(), &old, &new);
        self.agents.entry(id).and_modify(|agent| agent.reserved = reserved);
        Ok(Change::Reserved(id))
    }

    /// Ends everybody's dynamic reservations on the agent, for one pool or for all.
    pub(super) fn release(&mut self, id: AgentId, only: Option<&PoolPath>) -> Change {
        let Some(agent) = self.agents.get_mut(&id) else { return Change::Nothing };
        let before = agent.reserved.clone();
        let is_released = |reservation: &mut Reservation| only.is_none_or(|only| *only == reservation.pool);
        let released: Vec<_> = agent.reserved.resources.extract_if(.., is_released).collect();
        for Reservation { pool, user, .. } in &released {
            let [old, new] = [&before, &self.agents[&id].reserved]
                .map(|reserved| self.usage_of(reserved, (pool, user), None));
            self.reservation_usage.replace(user.as_ref(), &old, &new);
        }
        Change::Reserved(id)
    }

    /// Creates a volume. A client that missed the answer asks again, and gets the same volume.
    pub(super) fn create_volume(
        &mut self,
        agent_id: AgentId,
        reserver: Reserver,
        name: FileName,
        size: Amount,
        note: Bytes,
    ) -> Result<Change, Refusal> {
        let agent = self.known_agent(agent_id)?;
        let (pool, user) = (reserver.pool.clone(), reserver.user.clone());
        let key = (pool.clone(), name.clone());
        if self.workers.is_secondary(&agent.info.name) {
            return Err(Refusal::Invalid(format!(
                "{} is a secondary worker, which may vanish at any time; choose another agent",
                agent.info.name
            )));
        }
        let volume = StoredVolume { agent: agent_id, name, pool, user, size, note };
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
        let users = agent.reserved.volumes.iter().map(|id| &self.volumes.by_id[id].user);
        reserver.check_count(
            users,
            agent.reserved.to_erase.len(),
            self.limits().volumes_per_agent,
            "volumes",
        )?;
        let id = VolumeId(self.volumes.last + 1);
        let mut all = self.reservations(&agent.info, &agent.reserved);
        all.add_volume(id, volume.pool.clone(), size);
        if !all.fit_within(&self.with_room_for_broken_gpus(&agent.info.total)) {
            return Err(no_capacity(&agent.info, &disk(size).into()));
        }
        let [old, new] = [None, Some(size)]
            .map(|more| self.usage_of(&agent.reserved, (&reserver.pool, &reserver.user), more));
        self.reservation_usage.check(&reserver, &old, &new, self.limits().reservations_per_user)?;
        self.reservation_usage.replace(reserver.user.as_ref(), &old, &new);
        self.volumes.last = id.0;
        self.volumes.by_id.insert(id, volume);
        self.volumes.by_name.insert(key, id);
        self.agents.entry(agent_id).and_modify(|agent| _ = agent.reserved.volumes.insert(id));
        Ok(Change::VolumeCreated(id))
    }

    pub(super) fn destroy_volume(&mut self, id: VolumeId) -> Change {
        let Some(StoredVolume { agent, name, pool, user, size, .. }) = self.volumes.by_id.remove(&id) else {
            return Change::Nothing;
        };
        let [old, new] =
            [Some(size), None].map(|more| self.usage_of(&self.agents[&agent].reserved, (&pool, &user), more));
        self.reservation_usage.replace(user.as_ref(), &old, &new);
        self.volumes.by_name.remove(&(pool, name));
        self.agents.entry(agent).and_modify(|agent| {
            agent.reserved.volumes.remove(&id);
            agent.reserved.to_erase.insert(id);
        });
        Change::VolumeDestroyed(agent, id)
    }

    pub(super) fn note_erased(&mut self, agent: AgentId, id: VolumeId) -> Change {
        self.agents.entry(agent).and_modify(|agent| _ = agent.reserved.to_erase.remove(&id));
        Change::Nothing
    }
}

fn no_capacity(agent: &AgentInfo, wanted: &Resources) -> Refusal {
    Refusal::Invalid(format!(
        "the agent {} has {}, which leaves no room for {wanted} beside its reservations and volumes",
        agent.name, agent.total
    ))
}
