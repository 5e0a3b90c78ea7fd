//! Resources and their arithmetic, all in integers.

mod amount;
mod offering;
mod ports;
mod quantities;
#[cfg(test)]
mod tests;
mod text;

use std::collections::BTreeSet;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

pub use amount::Amount;
pub use offering::Offering;
pub use ports::Ports;
pub use quantities::{Kind, Quantities};

use crate::{Invalid, VolumeId, invalid, limits};

/// What an agent has or a task needs, written `cpus:4;mem:8GiB;ports:[31000-32000];licences:2`.
///
/// `mem` and `disk` are in MiB unless they have a unit. Amounts have three decimals, and zero is the same
/// as absent. A task may ask for `ports:2`, meaning any two; what agents have and offers hold is always
/// named.
///
/// ```
/// # use tender_protocol::Resources;
/// let mut offer: Resources = "cpus:1;mem:1GiB;ports:[80-82]".parse()?;
/// let task = offer.take(&"cpus:0.25;ports:2".parse()?).expect("it fits");
/// assert_eq!(task.to_string(), "cpus:0.25;ports:[80-81]");
/// assert_eq!(offer.to_string(), "cpus:0.75;mem:1024;ports:[82-82]");
/// # Ok::<(), tender_protocol::Invalid>(())
/// ```
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Resources {
    /// Counts ports too, and never fewer than are named.
    quantities: Quantities,
    named_ports: Ports,
    /// They are not counted, so they have no part in anybody's share.
    volumes: BTreeSet<VolumeId>,
}

impl Resources {
    /// These resources with the amount of one kind replaced. For ports, that means any so many.
    #[must_use]
    pub fn with(mut self, kind: Kind, amount: Amount) -> Self {
        if kind == Kind::Ports {
            self.named_ports = Ports::default();
        }
        self.quantities.set(kind, amount);
        self
    }

    /// These resources with exactly the given ports.
    #[must_use]
    pub fn with_ports(mut self, ports: Ports) -> Self {
        self.quantities.set(Kind::Ports, Amount::whole(ports.count()));
        self.named_ports = ports;
        self
    }

    /// These resources with the sole use of one more persistent volume.
    #[must_use]
    pub fn with_volume(mut self, volume: VolumeId) -> Self {
        self.volumes.insert(volume);
        self
    }

    /// These resources with exactly the given volumes.
    #[doc(hidden)]
    #[must_use]
    pub fn with_volumes(self, volumes: impl IntoIterator<Item = VolumeId>) -> Self {
        Resources { volumes: volumes.into_iter().collect(), ..self }
    }

    /// What is left without as much of `other` as there is. Both must name their ports.
    #[doc(hidden)]
    #[must_use]
    pub fn without(mut self, other: &Resources) -> Self {
        let mut ports = std::mem::take(&mut self.named_ports);
        ports.remove(&other.named_ports);
        self.quantities -= &other.quantities;
        self.volumes.retain(|volume| !other.volumes.contains(volume));
        self.with_ports(ports)
    }

    /// The amount of one kind; zero if it is absent.
    pub fn get(&self, kind: &Kind) -> Amount {
        self.quantities.get(kind)
    }

    /// The amounts alone.
    pub fn quantities(&self) -> &Quantities {
        &self.quantities
    }

    /// The ports that are named.
    pub fn ports(&self) -> &Ports {
        &self.named_ports
    }

    /// The persistent volumes.
    pub fn volumes(&self) -> &BTreeSet<VolumeId> {
        &self.volumes
    }

    /// Whether there is nothing at all.
    pub fn is_empty(&self) -> bool {
        self.quantities.is_empty() && self.volumes.is_empty()
    }

    /// Whether every port is named, as an agent's must be.
    pub fn is_concrete(&self) -> bool {
        self.unnamed_ports() == 0
    }

    /// Whether `request` could be taken from these resources.
    pub fn contains(&self, request: &Resources) -> bool {
        self.quantities.contains(&request.quantities)
            && self.named_ports.contains(&request.named_ports)
            && self.volumes.is_superset(&request.volumes)
    }

    /// Removes `request` and returns what was removed, with the lowest ports for those that it does not name.
    /// Changes nothing if it does not fit.
    pub fn take(&mut self, request: &Resources) -> Option<Resources> {
        if !self.contains(request) {
            return None;
        }
        let mut taken = request.clone();
        self.quantities -= &request.quantities;
        self.named_ports.remove(&request.named_ports);
        request.volumes.iter().for_each(|volume| _ = self.volumes.remove(volume));
        let chosen = self.named_ports.lowest(request.unnamed_ports());
        self.named_ports.remove(&chosen);
        taken.named_ports.insert(&chosen);
        Some(taken)
    }

    /// Checks the rules that parsing and decoding enforce, for resources that were built in code.
    pub fn check(&self) -> Result<(), Invalid> {
        for (kind, amount) in self.quantities.iter() {
            if amount > Amount::whole(limits::AMOUNT) {
                return Err(invalid!("{kind} cannot be more than {}", limits::AMOUNT));
            }
            if matches!(kind, Kind::Gpus | Kind::Ports) && !amount.is_whole() {
                return Err(invalid!("{kind} must be a whole number, not {amount}"));
            }
        }
        if self.quantities.custom_kinds() > limits::CUSTOM_RESOURCES {
            return Err(invalid!("there can be at most {} custom resources", limits::CUSTOM_RESOURCES));
        }
        if self.volumes.len() > limits::VOLUMES_PER_AGENT {
            return Err(invalid!("there can be at most {} volumes", limits::VOLUMES_PER_AGENT));
        }
        if Amount::whole(self.named_ports.count()) > self.get(&Kind::Ports) {
            return Err(invalid!("more ports are named than counted"));
        }
        Ok(())
    }

    fn unnamed_ports(&self) -> u64 {
        (self.get(&Kind::Ports).milli() / 1000).saturating_sub(self.named_ports.count())
    }
}

impl AddAssign<&Resources> for Resources {
    fn add_assign(&mut self, other: &Resources) {
        self.quantities += &other.quantities;
        self.named_ports.insert(&other.named_ports);
        self.volumes.extend(&other.volumes);
    }
}

impl From<Quantities> for Resources {
    fn from(quantities: Quantities) -> Self {
        Resources { quantities, ..Resources::default() }
    }
}

#[derive(Deserialize)]
struct Unchecked {
    quantities: Quantities,
    named_ports: Ports,
    volumes: BTreeSet<VolumeId>,
}

impl TryFrom<Unchecked> for Resources {
    type Error = Invalid;

    fn try_from(Unchecked { quantities, named_ports, volumes }: Unchecked) -> Result<Self, Invalid> {
        let resources = Resources { quantities, named_ports, volumes };
        resources.check().map(|()| resources)
    }
}
