use tender_protocol::Quantities;

use super::{Child, Order, Turn};

/// One queue of frameworks, across pools: the higher priority first, and then the earlier.
pub struct Fifo;

impl Order for Fifo {
    fn rank(&self, child: &Child<'_>, _: &Quantities) -> Turn {
        Turn::by_rank(child.place_in_queue())
    }
}
