use std::collections::BTreeMap;
use std::ops::{AddAssign, SubAssign};

use serde::{Deserialize, Serialize, Serializer};

use super::Amount;
use crate::Name;

/// A kind of resource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Kind {
    /// Processor cores.
    Cpus,
    /// Memory, in MiB.
    Mem,
    /// Disk space, in MiB.
    Disk,
    /// Whole GPUs.
    Gpus,
    /// Network ports.
    Ports,
    /// Anything else that can be counted, such as licences.
    Custom(Name),
}

pub(super) const STANDARD: [Kind; 5] = [Kind::Cpus, Kind::Mem, Kind::Disk, Kind::Gpus, Kind::Ports];

/// An amount of each kind of resource. Arithmetic saturates, and allocates only for custom kinds.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(from = "Vec<(Kind, Amount)>")]
pub struct Quantities {
    standard: [Amount; STANDARD.len()],
    /// Holds no zeros, so that equal quantities compare equal.
    custom: BTreeMap<Name, Amount>,
}

impl Quantities {
    /// The amount of one kind; zero if it is absent.
    pub fn get(&self, kind: &Kind) -> Amount {
        match slot(kind) {
            Ok(index) => self.standard[index],
            Err(name) => self.custom.get(name).copied().unwrap_or_default(),
        }
    }

    /// Replaces the amount of one kind.
    pub fn set(&mut self, kind: Kind, amount: Amount) {
        match slot(&kind) {
            Ok(index) => self.standard[index] = amount,
            Err(name) if amount == Amount::ZERO => drop(self.custom.remove(name)),
            Err(name) => drop(self.custom.insert(name.clone(), amount)),
        }
    }

    /// Every kind that is present, with its amount.
    pub fn iter(&self) -> impl Iterator<Item = (Kind, Amount)> {
        let standard = STANDARD.into_iter().zip(self.standard).filter(|&(_, amount)| amount > Amount::ZERO);
        standard.chain(self.custom.iter().map(|(name, &amount)| (Kind::Custom(name.clone()), amount)))
    }

    /// Whether every amount is zero.
    pub fn is_empty(&self) -> bool {
        self.standard == [Amount::ZERO; STANDARD.len()] && self.custom.is_empty()
    }

    /// Whether there is at least as much of every kind as in `other`.
    pub fn contains(&self, other: &Quantities) -> bool {
        self.standard.iter().zip(&other.standard).all(|(own, needed)| own >= needed)
            && other.custom.iter().all(|(name, needed)| self.custom.get(name) >= Some(needed))
    }

    /// Raises each amount to that in `other`, where that is larger.
    pub fn raise_to(&mut self, other: &Quantities) {
        self.combine(other, Amount::max);
    }

    pub(super) fn custom_kinds(&self) -> usize {
        self.custom.len()
    }

    /// `operation(amount, 0)` must be `amount`.
    fn combine(&mut self, other: &Quantities, operation: impl Fn(Amount, Amount) -> Amount) {
        for (own, &theirs) in self.standard.iter_mut().zip(&other.standard) {
            *own = operation(*own, theirs);
        }
        for (name, &theirs) in &other.custom {
            let kind = Kind::Custom(name.clone());
            let amount = operation(self.get(&kind), theirs);
            self.set(kind, amount);
        }
    }
}

fn slot(kind: &Kind) -> Result<usize, &Name> {
    match kind {
        Kind::Cpus => Ok(0),
        Kind::Mem => Ok(1),
        Kind::Disk => Ok(2),
        Kind::Gpus => Ok(3),
        Kind::Ports => Ok(4),
        Kind::Custom(name) => Err(name),
    }
}

impl AddAssign<&Quantities> for Quantities {
    fn add_assign(&mut self, other: &Quantities) {
        self.combine(other, |own, theirs| own + theirs);
    }
}

impl SubAssign<&Quantities> for Quantities {
    fn sub_assign(&mut self, other: &Quantities) {
        self.combine(other, |own, theirs| own - theirs);
    }
}

impl FromIterator<(Kind, Amount)> for Quantities {
    fn from_iter<I: IntoIterator<Item = (Kind, Amount)>>(amounts: I) -> Self {
        let mut quantities = Quantities::default();
        amounts.into_iter().for_each(|(kind, amount)| quantities.set(kind, amount));
        quantities
    }
}

impl From<Vec<(Kind, Amount)>> for Quantities {
    fn from(amounts: Vec<(Kind, Amount)>) -> Self {
        amounts.into_iter().collect()
    }
}

impl Serialize for Quantities {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.iter().collect::<Vec<_>>().serialize(serializer)
    }
}
