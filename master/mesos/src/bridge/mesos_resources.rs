//! Resources as Mesos counts them: apart by what each is reserved for, and with volumes as disk.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tender_mesos::resources::{
    ANY_ROLE, Allocation, Disk, Persistence, Reservation, ReservationType, Resource, Volume,
};
use tender_mesos::values::{Id, Label, Labels};
use tender_protocol::{Amount, Digest, FileName, Kind, Resources, VolumeId, codec};

/// What tells one of Mesos's reservations from another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct ReservationSlice {
    pub(super) role: String,
    pub(super) is_static: bool,
    pub(super) principal: Option<String>,
    /// In order.
    pub(super) labels: Vec<Label>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Persistent {
    pub(super) lot: ReservationSlice,
    pub(super) name: String,
    pub(super) principal: Option<String>,
    pub(super) path: String,
    pub(super) size: Amount,
    /// Only once it is known to exist.
    #[serde(skip)]
    pub(super) id: Option<VolumeId>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct MesosResources {
    pub(super) parts: BTreeMap<Option<ReservationSlice>, Resources>,
    pub(super) volumes: Vec<Persistent>,
}

impl ReservationSlice {
    pub(super) fn fingerprint(&self) -> u64 {
        Digest::of(&codec::fixed::encode(self)).number()
    }

    /// In either encoding.
    fn of(resource: &Resource) -> Result<Option<Self>, String> {
        let lot = |role: &str, is_static, Reservation { principal, labels, .. }: Reservation| {
            let mut labels = labels.unwrap_or_default().labels;
            labels.sort();
            Ok(Some(ReservationSlice { role: role.into(), is_static, principal, labels }))
        };
        match (
            &resource.reservations[..],
            resource.role.as_deref().unwrap_or(ANY_ROLE),
            &resource.reservation,
        ) {
            ([], ANY_ROLE, None) => Ok(None),
            ([], ANY_ROLE, Some(_)) => Err("nothing can be reserved for the role *".into()),
            ([], role, dynamic) => lot(role, dynamic.is_none(), dynamic.clone().unwrap_or_default()),
            ([only @ Reservation { role: Some(role), kind, .. }], ..) if role != ANY_ROLE => {
                lot(role, *kind == Some(ReservationType::Static), only.clone())
            }
            ([_], ..) => Err("a reservation needs a role other than *".into()),
            _ => Err("Tender does not support refined reservations; reserve what is unreserved".into()),
        }
    }
}

impl Persistent {
    pub(super) fn disk(&self) -> Resources {
        Resources::default().with(Kind::Disk, self.size)
    }

    pub(super) fn is_named_like(&self, other: &Persistent) -> bool {
        (&self.lot.role, &self.name) == (&other.lot.role, &other.name)
    }

    fn of(disk: &Disk, lot: Option<ReservationSlice>, size: &Resources) -> Result<Option<Self>, String> {
        match (disk, lot) {
            (Disk { source: Some(_), .. }, _) => {
                Err("Tender has only an agent's root disk, and no `source`".into())
            }
            (Disk { persistence: None, volume: None, .. }, _) => Ok(None),
            (Disk { volume: Some(Volume { mode: Some(mode), .. }), .. }, _) if mode != "RW" => {
                Err("a volume's mode must be RW".into())
            }
            (
                Disk { persistence: Some(Persistence { id, principal }), volume: Some(volume), .. },
                Some(lot),
            ) if size.get(&Kind::Disk) > Amount::ZERO => {
                Id::of(id).check("a volume")?;
                let path = volume.container_path.clone();
                path.parse::<FileName>().map_err(|why| {
                    format!("a volume's `container_path` is one name in the sandbox: {why}")
                })?;
                let (name, principal, size) = (id.clone(), principal.clone(), size.get(&Kind::Disk));
                Ok(Some(Persistent { lot, name, principal, path, size, id: None }))
            }
            _ => Err("a persistent volume is reserved disk, with both `persistence` and `volume`".into()),
        }
    }
}

impl MesosResources {
    /// What a framework has written of an offer to this role.
    pub(super) fn read(resources: &[Resource], role: &str) -> Result<Self, String> {
        let mut basket = MesosResources::default();
        for resource in resources {
            if resource.allocation_info.iter().flat_map(|it| &it.role).any(|named| named != role) {
                return Err(format!("a resource is allocated to another role than the offer's, {role}"));
            }
            let (lot, amount) = (ReservationSlice::of(resource)?, resource.amount()?);
            match resource
                .disk
                .as_ref()
                .map(|disk| Persistent::of(disk, lot.clone(), &amount))
                .transpose()?
                .flatten()
            {
                Some(volume) => basket.volumes.push(volume),
                None => basket.add(lot, &amount),
            }
        }
        Ok(basket)
    }

    pub(super) fn write(&self, role: &str, is_stacked: bool) -> Vec<Resource> {
        let marked = |resource: Resource, lot: Option<&ReservationSlice>| {
            let resource =
                Resource { allocation_info: Some(Allocation { role: Some(role.into()) }), ..resource };
            let details = |lot: &ReservationSlice| Reservation {
                principal: lot.principal.clone(),
                labels: (!lot.labels.is_empty()).then(|| Labels { labels: lot.labels.clone() }),
                ..Reservation::default()
            };
            let stacked = |lot: &ReservationSlice| {
                let kind =
                    Some(if lot.is_static { ReservationType::Static } else { ReservationType::Dynamic });
                Reservation { kind, role: Some(lot.role.clone()), ..details(lot) }
            };
            if is_stacked {
                return Resource { reservations: lot.map(stacked).into_iter().collect(), ..resource };
            }
            let role = Some(lot.map_or(ANY_ROLE, |lot| &lot.role).into());
            Resource { role, reservation: lot.filter(|lot| !lot.is_static).map(details), ..resource }
        };
        let volume = |Persistent { lot, name, principal, path, size, .. }: &Persistent| {
            let disk = Some(Disk {
                persistence: Some(Persistence { id: name.clone(), principal: principal.clone() }),
                volume: Some(Volume { container_path: path.clone(), mode: Some("RW".into()) }),
                source: None,
            });
            marked(Resource { disk, ..Resource::scalar(&Kind::Disk, *size) }, Some(lot))
        };
        let parts =
            self.parts.iter().flat_map(|(lot, part)| Resource::list(part).map(|it| marked(it, lot.as_ref())));
        parts.chain(self.volumes.iter().map(volume)).collect()
    }

    pub(super) fn add(&mut self, lot: Option<ReservationSlice>, resources: &Resources) {
        if !resources.is_empty() {
            *self.parts.entry(lot).or_default() += resources;
        }
    }

    pub(super) fn merge(&mut self, other: MesosResources) {
        other.parts.into_iter().for_each(|(lot, part)| self.add(lot, &part));
        self.volumes.extend(other.volumes);
    }

    /// Gives what was wanted, with the ids of its volumes. After an error, a part may have been taken.
    pub(super) fn take(&mut self, mut wanted: MesosResources) -> Result<MesosResources, String> {
        wanted.parts.iter().try_for_each(|(lot, part)| self.take_part(lot.as_ref(), part))?;
        for volume in &mut wanted.volumes {
            let place = self
                .volumes
                .iter()
                .position(|it| it.is_named_like(volume) && (&it.lot, it.size) == (&volume.lot, volume.size));
            let place = place
                .ok_or_else(|| format!("the offer has no such volume {:?}; it may be in use", volume.name))?;
            volume.id = self.volumes.remove(place).id;
        }
        Ok(wanted)
    }

    pub(super) fn take_part(
        &mut self,
        lot: Option<&ReservationSlice>,
        wanted: &Resources,
    ) -> Result<(), String> {
        if !wanted.is_concrete() {
            return Err("a port is named twice".into());
        }
        let left = self.parts.entry(lot.cloned()).or_default();
        left.take(wanted).map(drop).ok_or_else(|| {
            let whose =
                lot.map_or("unreserved".into(), |lot| format!("of that reservation for {}", lot.role));
            let left = if left.is_empty() { "nothing".into() } else { format!("only {left}") };
            format!("it needs {wanted} {whose}, and {left} is left in the offer")
        })
    }

    /// As Tender counts it.
    pub(super) fn total(&self) -> Resources {
        let mut total = Resources::default();
        self.parts.values().for_each(|part| total += part);
        total.with_volumes(self.volumes.iter().filter_map(|volume| volume.id))
    }

    /// By the fingerprints of the lots.
    pub(super) fn reserved(&self) -> Vec<(u64, Resources)> {
        self.parts
            .iter()
            .filter_map(|(lot, part)| Some((lot.as_ref()?.fingerprint(), part.clone())))
            .collect()
    }
}
