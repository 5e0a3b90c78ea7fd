//! Hierarchical DRF: what a pool counts as holding.
//!
//! The plain sum of its children starves them. If one holds every CPU, the pool is at 100%, and its sibling
//! never gets a GPU. So the children that want more are scaled down to the lowest share among them, those
//! that do not are added as they are, and resources that have run out are ignored.
//!
//! The resource that the pool's next task mainly needs is counted in full, though. Otherwise a pool with one
//! child that holds nothing would count as empty, and many small jobs would get it more than its share.
//!
//! A child with a minimum or with no weight is not meant to be even with the others, and is not scaled either.
//!
//! Scaling each child would cost O(children) for every grant. Instead the pool keeps the sum of their
//! *directions*, what each would hold at a share of 1, and multiplies that by the lowest share.

use tender_protocol::{Amount, Kind, Quantities};

use crate::amounts::{fraction, minus, scale};
use crate::policy::Child;

/// Directions are fractions of the cluster in these steps. They are integers so that taking one out of a sum
/// leaves no residue, and this coarse so that the most frameworks at the highest weight still fit.
const STEPS: f64 = (1 << 24) as f64;

/// Sums over the children of a pool that want more.
#[derive(Default, PartialEq)]
pub(super) struct Balance {
    held: Quantities,
    directions: Quantities,
}

/// One child's part in a [`Balance`].
pub(super) struct Contribution {
    held: Quantities,
    usage: Quantities,
    share: f64,
    direction: Quantities,
}

impl Contribution {
    pub(super) fn new(child: &Child<'_>, held: &Quantities, total: &Quantities) -> Self {
        let share = child.dominant_share(total).as_f64();
        let direction = scale(child.usage, |kind| STEPS / (share * total.get(kind).milli() as f64));
        Contribution { held: held.clone(), usage: child.usage.clone(), share, direction }
    }
}

impl Balance {
    pub(super) fn add(&mut self, child: &Contribution) {
        self.held += &child.held;
        self.directions += &child.direction;
    }

    pub(super) fn remove(&mut self, child: &Contribution) {
        self.held -= &child.held;
        self.directions -= &child.direction;
    }

    /// What a pool that holds `held` counts as holding, given its child with the lowest share and its next task.
    pub(super) fn evened(
        &self,
        held: &Quantities,
        lowest: Option<&Contribution>,
        next: Option<&Quantities>,
        total: &Quantities,
        exhausted: &[Kind],
    ) -> Quantities {
        let mut usage = held.clone();
        let main_need =
            next.and_then(|next| next.iter().max_by_key(|(kind, amount)| fraction(*amount, total.get(kind))));
        if let Some((lowest, (main_need, _))) = lowest.zip(main_need) {
            usage -= &self.held;
            // The lowest needs no scaling, so a pool with one child is exact.
            usage += &lowest.usage;
            let others = minus(&self.directions, &lowest.direction);
            usage += &scale(&others, |kind| lowest.share * total.get(kind).milli() as f64 / STEPS);
            usage.set(main_need.clone(), held.get(&main_need));
        }
        for kind in exhausted {
            usage.set(kind.clone(), Amount::ZERO);
        }
        usage
    }
}
