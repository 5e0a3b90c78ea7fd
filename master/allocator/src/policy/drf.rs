use tender_protocol::Quantities;

use super::{Child, Order, Rank};

/// Weighted dominant resource fairness: the lowest dominant share goes first, and of equals the one that
/// has been served less often.
pub struct Drf;

impl Order for Drf {
    fn rank(&self, child: &Child<'_>, cluster: &Quantities) -> Rank {
        Rank::by(child.dominant_share(cluster)).then(child.grants)
    }

    fn evens_shares(&self) -> bool {
        true
    }
}
