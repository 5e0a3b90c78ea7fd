use tender_protocol::Quantities;

use super::{Child, ChildKind, Order, Rank, Turn};

/// The pool with the higher `priority` first, and then the framework with the higher one. Equals share as under
/// [`Drf`](super::Drf).
pub struct StrictPriority;

impl Order for StrictPriority {
    fn rank(&self, child: &Child<'_>, cluster: &Quantities) -> Turn {
        let of_pool = if let ChildKind::Pool { priority, .. } = child.kind { priority } else { 0 };
        Turn::by_rank(Rank::by(u64::from(i32::MAX.abs_diff(of_pool))).then(child.urgency()))
            .then_share(child.dominant_share(cluster))
            .ties_by(child.grants)
    }
}
