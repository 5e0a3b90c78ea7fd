//! Demand, which is how a framework asks for offers, and the filters with which it declines them.

use std::time::Duration;

use crate::codec::Versioned;
use crate::limits::{DEMAND_BYTES, DEMANDS};
use crate::{Constraint, Invalid, Name, Resources, Version, codec, invalid};

/// So many tasks of one shape, which a framework has yet to launch.
///
/// It is a level and not a request, so stating it again changes nothing. The master offers the level less
/// what its outstanding offers already cover.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
pub struct Demand {
    /// How many tasks are yet to be launched.
    pub tasks: u64,
    /// What each task needs.
    pub shape: Resources,
    /// The conditions that an agent must meet, all of them.
    pub constraints: Vec<Constraint>,
    /// Agents to try first, in this order.
    pub preferred: Vec<Name>,
    /// The version that an agent must have to run the tasks.
    #[since(2)]
    pub version: Version,
}

impl Demand {
    /// A demand that any agent with enough free resources can meet.
    pub fn new(tasks: u64, shape: Resources) -> Self {
        Demand { tasks, shape, constraints: Vec::new(), preferred: Vec::new(), version: Version::FIRST }
    }

    /// Checks the shape, and the size of the whole demand.
    pub fn check(&self) -> Result<(), Invalid> {
        if self.shape.quantities().is_empty() {
            Err(invalid!("a task must ask for some resource"))
        } else if codec::encoded_len(self) > DEMAND_BYTES {
            Err(invalid!("a demand with its constraints and preferred agents is over {DEMAND_BYTES} bytes"))
        } else {
            self.shape.check()
        }
    }

    /// Checks how many demands one framework has.
    pub fn check_count(demands: usize) -> Result<(), Invalid> {
        if demands > DEMANDS {
            return Err(invalid!("a framework can have at most {DEMANDS} demands"));
        }
        Ok(())
    }
}

/// How long declined resources are kept from being offered to the framework again. Reviving lifts either kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Versioned)]
#[original(..=For)]
pub enum Filter {
    /// For a moment, and only until the framework raises its demand.
    Brief,
    /// For this long. Zero is like [`Filter::Brief`], but as short as the master allows.
    For(Duration),
}
