//! An agent's reservations and volumes, as one role sees them.
//!
//! Tender keeps one reservation for each pool and user, and does not record whose CPUs a task has. So the note of a
//! reservation lists its lots, and that of a task says what it holds of each.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tender_mesos::resources::ANY_ROLE;
use tender_protocol::messages::request::Reserve;
use tender_protocol::messages::scheduler::Background;
use tender_protocol::messages::views::MadeBy;
use tender_protocol::{AgentId, Digest, PoolPath, Resources, User, codec};

use super::mesos_resources::{MesosResources, Persistent, ReservationSlice};

pub(super) type Amounts = BTreeMap<ReservationSlice, Resources>;

#[derive(Serialize, Deserialize)]
enum ReservationNote {
    V1(Amounts),
}

#[derive(Serialize, Deserialize)]
enum VolumeNote {
    V1(Persistent),
}

#[derive(Clone)]
pub(super) struct ReservationSlices {
    all: Amounts,
    /// Those that the framework can change, and the hash of their note.
    pub(super) own: (Amounts, Digest),
    /// With whether the framework may use each.
    pub(super) volumes: Vec<(Persistent, bool)>,
}

impl ReservationSlices {
    pub(super) fn new(background: &Background, role: &str, user: &User) -> Self {
        let mut lots = ReservationSlices {
            all: Amounts::new(),
            own: (Amounts::new(), Digest::of(&[])),
            volumes: Vec::new(),
        };
        // It can have no reservation, so what its pool has looks unreserved.
        if role == ANY_ROLE {
            return lots;
        }
        // The policy may have put the role in a pool of another name.
        let role_of =
            |pool: &PoolPath| if *pool == background.pool { role.to_owned() } else { pool.to_string() };
        let plain = |pool, is_static| ReservationSlice {
            role: role_of(pool),
            is_static,
            principal: None,
            labels: Vec::new(),
        };
        for (view, note) in &background.reservations {
            let parts = match codec::fixed::decode(note) {
                Ok(ReservationNote::V1(parts)) => parts,
                Err(_) => [(plain(&view.pool, view.made_by == MadeBy::Agent), view.resources.clone())].into(),
            };
            parts.iter().for_each(|(lot, part)| *lots.all.entry(lot.clone()).or_default() += part);
            if view.pool == background.pool && view.made_by == MadeBy::User(user.clone()) {
                lots.own = (parts, Digest::of(note));
            }
        }
        for (volume, note) in &background.volumes {
            let described =
                codec::fixed::decode(note).map(|VolumeNote::V1(described)| described).unwrap_or_else(|_| {
                    let (lot, name) = (plain(&volume.pool, false), volume.name.to_string());
                    Persistent { lot, path: name.clone(), name, principal: None, size: volume.size, id: None }
                });
            let may_use = volume.user.as_ref().is_none_or(|owner| owner == user);
            lots.volumes.push((Persistent { id: Some(volume.id), ..described }, may_use));
        }
        lots
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Sorts an offer. Of each lot, it has what is not `in_use` and in no volume.
    pub(super) fn sort(
        &self,
        offered: &Resources,
        in_use: impl Iterator<Item = (u64, Resources)>,
    ) -> MesosResources {
        let mut used = BTreeMap::<_, Resources>::new();
        let in_volumes = self.volumes.iter().map(|(volume, _)| (volume.lot.fingerprint(), volume.disk()));
        in_use.chain(in_volumes).for_each(|(lot, part)| *used.entry(lot).or_default() += &part);
        let (mut basket, mut rest) = (MesosResources::default(), offered.clone().with_volumes([]));
        for (lot, all) in &self.all {
            let idle = all.clone().without(&used.remove(&lot.fingerprint()).unwrap_or_default());
            let after = rest.clone().without(&idle);
            basket.add(Some(lot.clone()), &rest.without(&after));
            rest = after;
        }
        basket.add(None, &rest);
        let is_offered = |volume: &Persistent| volume.id.is_some_and(|id| offered.volumes().contains(&id));
        basket.volumes.extend(
            self.volumes.iter().filter(|(it, may_use)| *may_use && is_offered(it)).map(|(it, _)| it.clone()),
        );
        basket
    }

    /// The request that replaces the framework's own slices, and what [`ReservationSlices::own`] is once that is granted.
    pub(super) fn replacement(&self, agent: AgentId, mut parts: Amounts) -> (Reserve, (Amounts, Digest)) {
        parts.retain(|_, part| !part.is_empty());
        let mut resources = Resources::default();
        parts.values().for_each(|part| resources += part);
        let note = if parts.is_empty() {
            Bytes::new()
        } else {
            codec::fixed::encode(&ReservationNote::V1(parts.clone())).into()
        };
        let own = (parts, Digest::of(&note));
        (Reserve::Replace { agent, resources, note, after: self.own.1 }, own)
    }
}

pub(super) fn creation(agent: AgentId, volume: &Persistent) -> Reserve {
    // In Mesos a volume's name is unique on its agent, and in Tender in its pool.
    let name = |stem: &str| format!("{stem}@{agent}").parse();
    let name = name(&volume.name).or_else(|_| name(&Digest::of(volume.name.as_bytes()).to_string()));
    let note = codec::fixed::encode(&VolumeNote::V1(volume.clone())).into();
    Reserve::CreateVolume { agent, name: name.expect("a hash is a valid name"), size: volume.size, note }
}
