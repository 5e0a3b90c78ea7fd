//! Resources as Mesos counts them: apart by what each is reserved for, and with volumes as disk.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tender_mesos::resources::{
    ANY_ROLE, Allocation, Disk, Persistence, Reservation, ReservationType, Resource, Volume,
};
use tender_mesos::values::{Id, Label, Labels};
use tender_protocol::{Amount, Digest, FileName, Kind, Resources, VolumeId, codec};

/// The identity of one of Mesos's reservations, which is a slice of one of Tender's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct ReservationSlice {
    pub(super) role: String,
    pub(super) is_static: bool,
    pub(super) principal: Option<String>,
    /// The reservation's labels, sorted.
    pub(super) labels: Vec<Label>,
}

/// A persistent volume, as Mesos describes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct PersistentVolume {
    pub(super) slice: ReservationSlice,
    pub(super) name: String,
    pub(super) principal: Option<String>,
    pub(super) path: String,
    pub(super) size: Amount,
    /// Tender's id for the volume, once it is known to exist.
    #[serde(skip)]
    pub(super) id: Option<VolumeId>,
}

/// A set of resources, with their reservations.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct MesosResources {
    /// The resources of each reservation, without volumes. The key of the unreserved ones is `None`.
    pub(super) parts: BTreeMap<Option<ReservationSlice>, Resources>,
    pub(super) volumes: Vec<PersistentVolume>,
}

impl ReservationSlice {
    /// The hash by which a task's note refers to this slice.
    pub(super) fn fingerprint(&self) -> u64 {
        Digest::of(&codec::fixed::encode(self)).number()
    }

    /// Reads a resource's reservation, in either of Mesos's encodings.
    fn of(resource: &Resource) -> Result<Option<Self>, String> {
        let slice = |role: &str, is_static, Reservation { principal, labels, .. }: Reservation| {
            let mut labels = labels.unwrap_or_default().labels;
            labels.sort();
            Ok(Some(ReservationSlice { role: role.into(), is_static, principal, labels }))
        };
        let role = resource.role.as_deref().unwrap_or(ANY_ROLE);
        match (&resource.reservations[..], role, &resource.reservation) {
            ([], ANY_ROLE, None) => Ok(None),
            ([], ANY_ROLE, Some(_)) => Err("nothing can be reserved for the role *".into()),
            ([], role, dynamic) => slice(role, dynamic.is_none(), dynamic.clone().unwrap_or_default()),
            ([only @ Reservation { role: Some(role), kind, .. }], ..) if role != ANY_ROLE => {
                slice(role, *kind == Some(ReservationType::Static), only.clone())
            }
            ([_], ..) => Err("a reservation needs a role other than *".into()),
            _ => Err("Tender does not support refined reservations; reserve what is unreserved".into()),
        }
    }
}

impl PersistentVolume {
    pub(super) fn disk(&self) -> Resources {
        Resources::default().with(Kind::Disk, self.size)
    }

    /// Whether two volumes have the same id and role, which Mesos does not allow on one agent.
    pub(super) fn is_named_like(&self, other: &PersistentVolume) -> bool {
        (&self.slice.role, &self.name) == (&other.slice.role, &other.name)
    }

    /// Reads the volume that a resource describes, if it is one.
    fn of(
        resource: &Resource,
        slice: Option<ReservationSlice>,
        resources: &Resources,
    ) -> Result<Option<Self>, String> {
        let Some(disk) = &resource.disk else { return Ok(None) };
        if disk.source.is_some() {
            return Err("Tender has only an agent's root disk, and no `source`".into());
        }
        let size = resources.get(&Kind::Disk);
        match (disk.persistence.clone(), &disk.volume, slice) {
            (None, None, _) => Ok(None),
            (_, Some(Volume { mode: Some(mode), .. }), _) if mode != "RW" => {
                Err("a volume's mode must be RW".into())
            }
            (Some(Persistence { id: name, principal }), Some(volume), Some(slice)) if size > Amount::ZERO => {
                Id::of(&name).check("a volume")?;
                let path = volume.container_path.clone();
                let misnamed = |why| format!("a volume's `container_path` is one name in the sandbox: {why}");
                path.parse::<FileName>().map_err(misnamed)?;
                Ok(Some(PersistentVolume { slice, name, principal, path, size, id: None }))
            }
            _ => Err("a persistent volume is reserved disk, with both `persistence` and `volume`".into()),
        }
    }
}

impl MesosResources {
    /// Reads resources that a framework has named from an offer to this role.
    pub(super) fn read(resources: &[Resource], role: &str) -> Result<Self, String> {
        let mut parsed = MesosResources::default();
        for resource in resources {
            if resource.allocation_info.iter().flat_map(|info| &info.role).any(|named| named != role) {
                return Err(format!("a resource is allocated to another role than the offer's, {role}"));
            }
            let slice = ReservationSlice::of(resource)?;
            let amount = resource.amount()?;
            match PersistentVolume::of(resource, slice.clone(), &amount)? {
                Some(volume) => parsed.volumes.push(volume),
                None => parsed.add(slice, &amount),
            }
        }
        Ok(parsed)
    }

    /// Writes the resources as allocated to a role. `is_stacked` chooses the encoding for `RESERVATION_REFINEMENT`.
    pub(super) fn write(&self, role: &str, is_stacked: bool) -> Vec<Resource> {
        let marked = |resource: Resource, slice: Option<&ReservationSlice>| {
            let resource =
                Resource { allocation_info: Some(Allocation { role: Some(role.into()) }), ..resource };
            let details = |slice: &ReservationSlice| Reservation {
                principal: slice.principal.clone(),
                labels: (!slice.labels.is_empty()).then(|| Labels { labels: slice.labels.clone() }),
                ..Reservation::default()
            };
            let stacked = |slice: &ReservationSlice| {
                let kind =
                    Some(if slice.is_static { ReservationType::Static } else { ReservationType::Dynamic });
                Reservation { kind, role: Some(slice.role.clone()), ..details(slice) }
            };
            if is_stacked {
                return Resource { reservations: slice.map(stacked).into_iter().collect(), ..resource };
            }
            let role = Some(slice.map_or(ANY_ROLE, |slice| &slice.role).into());
            Resource { role, reservation: slice.filter(|slice| !slice.is_static).map(details), ..resource }
        };
        let volume = |PersistentVolume { slice, name, principal, path, size, .. }: &PersistentVolume| {
            let disk = Some(Disk {
                persistence: Some(Persistence { id: name.clone(), principal: principal.clone() }),
                volume: Some(Volume { container_path: path.clone(), mode: Some("RW".into()) }),
                source: None,
            });
            marked(Resource { disk, ..Resource::scalar(&Kind::Disk, *size) }, Some(slice))
        };
        let parts = self
            .parts
            .iter()
            .flat_map(|(slice, part)| Resource::list(part).map(|resource| marked(resource, slice.as_ref())));
        parts.chain(self.volumes.iter().map(volume)).collect()
    }

    pub(super) fn add(&mut self, slice: Option<ReservationSlice>, resources: &Resources) {
        if !resources.is_empty() {
            *self.parts.entry(slice).or_default() += resources;
        }
    }

    pub(super) fn merge(&mut self, other: MesosResources) {
        for (slice, part) in other.parts {
            self.add(slice, &part);
        }
        self.volumes.extend(other.volumes);
    }

    /// Removes the requested resources, and gives them with the ids of their volumes. After an error, some may have
    /// been removed.
    pub(super) fn take(&mut self, mut requested: MesosResources) -> Result<MesosResources, String> {
        requested.parts.iter().try_for_each(|(slice, part)| self.take_part(slice.as_ref(), part))?;
        for volume in &mut requested.volumes {
            let is_same = |other: &PersistentVolume| {
                other.is_named_like(volume) && other.slice == volume.slice && other.size == volume.size
            };
            let Some(index) = self.volumes.iter().position(is_same) else {
                return Err(format!("the offer has no such volume {:?}; it may be in use", volume.name));
            };
            volume.id = self.volumes.remove(index).id;
        }
        Ok(requested)
    }

    pub(super) fn take_part(
        &mut self,
        slice: Option<&ReservationSlice>,
        requested: &Resources,
    ) -> Result<(), String> {
        if !requested.is_concrete() {
            return Err("a port is named twice".into());
        }
        let left = self.parts.entry(slice.cloned()).or_default();
        left.take(requested).map(drop).ok_or_else(|| {
            let whose =
                slice.map_or("unreserved".into(), |slice| format!("of that reservation for {}", slice.role));
            let left = if left.is_empty() { "nothing".into() } else { format!("only {left}") };
            format!("it needs {requested} {whose}, and {left} is left in the offer")
        })
    }

    /// The sum of the resources, as Tender counts them.
    pub(super) fn total(&self) -> Resources {
        sum(self.parts.values()).with_volumes(self.volumes.iter().filter_map(|volume| volume.id))
    }

    /// The reserved resources, by the fingerprints of their slices.
    pub(super) fn reserved(&self) -> Vec<(u64, Resources)> {
        let parts = self.parts.iter();
        parts.filter_map(|(slice, part)| Some((slice.as_ref()?.fingerprint(), part.clone()))).collect()
    }
}

pub(super) fn sum<'a>(parts: impl Iterator<Item = &'a Resources>) -> Resources {
    let mut total = Resources::default();
    for part in parts {
        total += part;
    }
    total
}
