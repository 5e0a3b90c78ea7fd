use tender_protocol::Quantities;

use super::{Child, Order, Turn};

/// Weighted dominant resource fairness: the lowest dominant share goes first, and of equals the one that
/// has been served less often.
pub struct Drf;

impl Order for Drf {
    fn rank(&self, child: &Child<'_>, cluster: &Quantities) -> Turn {
        Turn::by_share(child.dominant_share(cluster)).ties_by(child.grants)
    }

    fn evens_shares(&self) -> bool {
        true
    }
}
