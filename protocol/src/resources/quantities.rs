//! Kinds of resource, and an amount of each. The allocator's inner loops work on these.

use std::collections::BTreeMap;
use std::ops::{AddAssign, SubAssign};

use serde::ser::SerializeSeq;
use serde::{Deserialize, Serialize, Serializer};

use super::Amount;
use super::boxed::{BoxedIfNonEmpty, Collection};
use crate::Name;
use crate::codec::Versioned;

/// A kind of resource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Versioned)]
#[original(..=Custom)]
#[non_exhaustive]
pub enum Kind {
    /// Processor cores.
    Cpus,
    /// Memory, in MiB.
    Mem,
    /// Disk space, in MiB.
    Disk,
    /// GPUs, or a part of one.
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
    /// The amounts of custom kinds. It holds no zeros, so that equal quantities compare equal.
    custom: BoxedIfNonEmpty<Custom>,
}

type Custom = BTreeMap<Name, Amount>;

impl Collection for Custom {
    fn empty() -> &'static Self {
        static EMPTY: Custom = Custom::new();
        &EMPTY
    }

    fn is_empty(&self) -> bool {
        BTreeMap::is_empty(self)
    }
}

impl Quantities {
    /// The amount of one kind; zero if it is absent.
    #[inline]
    pub fn get(&self, kind: &Kind) -> Amount {
        match slot(kind) {
            Ok(index) => self.standard[index],
            Err(name) => self.custom.get(name).copied().unwrap_or_default(),
        }
    }

    /// Replaces the amount of one kind.
    #[inline]
    pub fn set(&mut self, kind: Kind, amount: Amount) {
        match slot(&kind) {
            Ok(index) => self.standard[index] = amount,
            Err(name) => self.custom.change(|custom| set_custom(custom, name, amount)),
        }
    }

    /// Every kind that is present, with its amount.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (Kind, Amount)> {
        let (mut slots, mut custom) = (0..STANDARD.len(), self.custom.content().map(BTreeMap::iter));
        std::iter::from_fn(move || match slots.find(|&slot| self.standard[slot] > Amount::ZERO) {
            Some(slot) => Some((standard_kind(slot), self.standard[slot])),
            None => custom.as_mut()?.next().map(|(name, &amount)| (Kind::Custom(name.clone()), amount)),
        })
    }

    /// Whether every amount is zero.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.standard == [Amount::ZERO; STANDARD.len()] && self.custom.content().is_none()
    }

    /// Whether there is at least as much of every kind as in `other`.
    #[inline]
    pub fn contains(&self, other: &Quantities) -> bool {
        self.standard.iter().zip(&other.standard).all(|(own, needed)| own >= needed)
            && other.custom.content().is_none_or(|needed| self.contains_custom(needed))
    }

    /// Raises each amount to that in `other`, where that is larger.
    #[inline]
    #[doc(hidden)]
    pub fn raise_to(&mut self, other: &Quantities) {
        self.combine(other, Amount::max);
    }

    pub(super) fn custom_kinds(&self) -> usize {
        self.custom.len()
    }

    fn contains_custom(&self, needed: &Custom) -> bool {
        needed.iter().all(|(name, needed)| self.custom.get(name) >= Some(needed))
    }

    /// Applies `operation` to each pair of amounts. `operation(amount, 0)` must be `amount`.
    #[inline]
    fn combine(&mut self, other: &Quantities, operation: fn(Amount, Amount) -> Amount) {
        for (own, &theirs) in self.standard.iter_mut().zip(&other.standard) {
            *own = operation(*own, theirs);
        }
        if let Some(theirs) = other.custom.content() {
            self.combine_custom(theirs, operation);
        }
    }

    fn combine_custom(&mut self, other: &Custom, operation: fn(Amount, Amount) -> Amount) {
        self.custom.change(|own| {
            for (name, &theirs) in other {
                set_custom(own, name, operation(own.get(name).copied().unwrap_or_default(), theirs));
            }
        });
    }
}

fn set_custom(custom: &mut Custom, name: &Name, amount: Amount) {
    match amount {
        Amount::ZERO => custom.remove(name),
        _ => custom.insert(name.clone(), amount),
    };
}

#[inline]
fn standard_kind(slot: usize) -> Kind {
    static KINDS: [Kind; STANDARD.len()] = STANDARD;
    KINDS[slot].clone()
}

/// Where a kind's amount is kept: at an index among the standard ones, or else under its name.
#[inline]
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
    #[inline]
    fn add_assign(&mut self, other: &Quantities) {
        self.combine(other, |own, theirs| own + theirs);
    }
}

impl SubAssign<&Quantities> for Quantities {
    #[inline]
    fn sub_assign(&mut self, other: &Quantities) {
        self.combine(other, |own, theirs| own - theirs);
    }
}

impl FromIterator<(Kind, Amount)> for Quantities {
    fn from_iter<I: IntoIterator<Item = (Kind, Amount)>>(amounts: I) -> Self {
        let mut quantities = Quantities::default();
        for (kind, amount) in amounts {
            quantities.set(kind, amount);
        }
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
        let mut amounts = serializer.serialize_seq(Some(self.iter().count()))?;
        self.iter().try_for_each(|amount| amounts.serialize_element(&amount))?;
        amounts.end()
    }
}
