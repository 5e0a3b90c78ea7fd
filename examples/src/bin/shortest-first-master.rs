//! A master with an order of its own. It takes the flags of `tender-master`, and a policy can say:
//!
//! ```toml
//! order = "shortest-first"
//! ```

use std::process::ExitCode;

use tender_master::policy::{Child, Kind, Modules, Order, Quantities, Rank, Turn};

/// Whoever needs the fewest CPUs to be done goes first, and of equals the earlier.
struct ShortestFirst;

impl Order for ShortestFirst {
    fn rank(&self, child: &Child<'_>, _cluster: &Quantities) -> Turn {
        Turn::by_rank(Rank::by(child.demand.get(&Kind::Cpus).milli()).then(child.arrival))
    }
}

pub(crate) fn main() -> ExitCode {
    tender_master::main_with(Modules::default().order("shortest-first", ShortestFirst))
}
