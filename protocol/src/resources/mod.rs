//! Resources and their arithmetic, all in integers.

mod amount;
mod ports;
mod quantities;
#[cfg(test)]
mod tests;
mod text;

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

pub use amount::Amount;
pub use ports::Ports;
pub use quantities::{Kind, Quantities};

use crate::{Invalid, invalid, limits};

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
#[serde(try_from = "(Quantities, Ports)")]
pub struct Resources {
    /// Counts ports too, and never fewer than are named.
    quantities: Quantities,
    named_ports: Ports,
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

    /// Whether there is nothing at all.
    pub fn is_empty(&self) -> bool {
        self.quantities.is_empty()
    }

    /// Whether every port is named, as an agent's must be.
    pub fn is_concrete(&self) -> bool {
        self.unnamed_ports() == 0
    }

    /// Whether `request` could be taken from these resources.
    pub fn contains(&self, request: &Resources) -> bool {
        self.quantities.contains(&request.quantities) && self.named_ports.contains(&request.named_ports)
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
    }
}

impl TryFrom<(Quantities, Ports)> for Resources {
    type Error = Invalid;

    fn try_from((quantities, named_ports): (Quantities, Ports)) -> Result<Self, Invalid> {
        let resources = Resources { quantities, named_ports };
        resources.check().map(|()| resources)
    }
}
