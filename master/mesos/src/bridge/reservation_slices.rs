//! An agent's reservations and volumes, as one role sees them.
//!
//! Tender keeps one reservation for each pool and user, and does not record whose CPUs a task has. So the note of a
//! reservation lists its *slices*, one for each of Mesos's reservations, and that of a task says what it holds of
//! each.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tender_mesos::resources::ANY_ROLE;
use tender_protocol::compat::OfferContext;
use tender_protocol::messages::request::Reserve;
use tender_protocol::messages::views::MadeBy;
use tender_protocol::{AgentId, Digest, PoolPath, Resources, User, codec};

use super::mesos_resources::{MesosResources, PersistentVolume, ReservationSlice, sum};

/// The resources of each slice.
pub(super) type Amounts = BTreeMap<ReservationSlice, Resources>;

/// The stored note of a reservation.
#[derive(Serialize, Deserialize)]
enum ReservationNote {
    V1(Amounts),
}

/// The stored note of a volume.
#[derive(Serialize, Deserialize)]
enum VolumeNote {
    V1(PersistentVolume),
}

/// The slices and volumes on one agent that a role can be offered.
#[derive(Clone)]
pub(super) struct ReservationSlices {
    all: Amounts,
    /// The slices that the framework can change, and the hash of their note.
    pub(super) own: (Amounts, Digest),
    /// Each volume, with whether the framework may use it.
    pub(super) volumes: Vec<(PersistentVolume, bool)>,
}

impl ReservationSlices {
    pub(super) fn new(background: &OfferContext, role: &str, user: &User) -> Self {
        let mut slices = ReservationSlices {
            all: Amounts::new(),
            own: (Amounts::new(), Digest::of(&[])),
            volumes: Vec::new(),
        };
        // The role * can have no reservation, so what its pool has looks unreserved.
        if role == ANY_ROLE {
            return slices;
        }
        // The policy may have put the role in a pool of another name: if `db/x` is in `ana/db/x`, `ana/db` is `db`.
        let role_of = |pool: &PoolPath| {
            let rest = background
                .pool
                .as_str()
                .strip_prefix(pool.as_str())
                .filter(|_| !is_above(pool.as_str(), role));
            rest.and_then(|rest| role.strip_suffix(rest)).unwrap_or(pool.as_str()).to_owned()
        };
        // Beneath its user's own pool, a role also has what is reserved for pools that are not above it by name.
        let is_beneath_own = background.pool.as_str() != role
            && background.pool.as_str().split('/').any(|part| part == user.as_str());
        let as_seen = |slice: &ReservationSlice| ReservationSlice {
            role: if is_beneath_own { role_seen_by(role, &slice.role) } else { &slice.role }.to_owned(),
            ..slice.clone()
        };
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
            for (slice, part) in &parts {
                *slices.all.entry(as_seen(slice)).or_default() += part;
            }
            if view.pool == background.pool && view.made_by == MadeBy::User(user.clone()) {
                slices.own = (parts, Digest::of(note));
            }
        }
        for (volume, note) in &background.volumes {
            let described = codec::fixed::decode(note).map(|VolumeNote::V1(described)| described);
            let described = described.unwrap_or_else(|_| PersistentVolume {
                slice: plain(&volume.pool, false),
                name: volume.name.to_string(),
                principal: None,
                path: volume.name.to_string(),
                size: volume.size,
                id: None,
            });
            let may_use = volume.user.as_ref().is_none_or(|owner| owner == user);
            let slice = as_seen(&described.slice);
            slices.volumes.push((PersistentVolume { id: Some(volume.id), slice, ..described }, may_use));
        }
        slices
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Splits an offer by reservation. It gets as much of each slice as is neither `in_use` nor in a volume.
    pub(super) fn split(
        &self,
        offered: &Resources,
        in_use: impl Iterator<Item = (u64, Resources)>,
    ) -> MesosResources {
        let mut used = BTreeMap::<_, Resources>::new();
        let in_volumes = self.volumes.iter().map(|(volume, _)| (volume.slice.fingerprint(), volume.disk()));
        for (slice, part) in in_use.chain(in_volumes) {
            *used.entry(slice).or_default() += &part;
        }
        let mut split = MesosResources::default();
        let mut rest = offered.clone().with_volumes([]);
        for (slice, all) in &self.all {
            let idle = all.clone().without(&used.remove(&slice.fingerprint()).unwrap_or_default());
            let after = rest.clone().without(&idle);
            split.add(Some(slice.clone()), &rest.without(&after));
            rest = after;
        }
        split.add(None, &rest);
        let is_offered =
            |volume: &PersistentVolume| volume.id.is_some_and(|id| offered.volumes().contains(&id));
        let usable = self.volumes.iter().filter(|(volume, may_use)| *may_use && is_offered(volume));
        split.volumes = usable.map(|(volume, _)| volume.clone()).collect();
        split
    }

    /// The request that replaces the framework's own slices, and what [`ReservationSlices::own`] is once that is granted.
    pub(super) fn replacement(&self, agent: AgentId, mut parts: Amounts) -> (Reserve, (Amounts, Digest)) {
        parts.retain(|_, part| !part.is_empty());
        let resources = sum(parts.values());
        let note = if parts.is_empty() {
            Bytes::new()
        } else {
            codec::fixed::encode(&ReservationNote::V1(parts.clone())).into()
        };
        let own = (parts, Digest::of(&note));
        (Reserve::Replace { agent, resources, note, after: self.own.1 }, own)
    }
}

/// The role under which `role` is offered what is reserved for `holder`. Mesos offers a role only what is reserved for
/// it or for a role above it, so any other holder appears as the role itself.
fn role_seen_by<'a>(role: &'a str, holder: &'a str) -> &'a str {
    if is_above(holder, role) { holder } else { role }
}

/// Whether `role` is beneath `other` by its name.
fn is_above(other: &str, role: &str) -> bool {
    role.strip_prefix(other).is_some_and(|rest| rest.starts_with('/'))
}

/// The request that creates a volume.
pub(super) fn creation(agent: AgentId, volume: &PersistentVolume) -> Reserve {
    // In Mesos a volume's name is unique on its agent, and in Tender in its pool.
    let name = |stem: &str| format!("{stem}@{agent}").parse();
    let name = name(&volume.name).or_else(|_| name(&Digest::of(volume.name.as_bytes()).to_string()));
    let note = codec::fixed::encode(&VolumeNote::V1(volume.clone())).into();
    Reserve::CreateVolume { agent, name: name.expect("a hash is a valid name"), size: volume.size, note }
}
