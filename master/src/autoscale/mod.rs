//! Autoscaling: the policy, the rule that turns a period's demand into a resize, and the providers of workers.
//!
//! The allocator says how many workers are lacking or spare, and the core keeps the workers' books.

mod options;
mod period;
mod policy;
mod program;
mod provider;

pub use options::{Options, Provisioning};
pub use policy::{Declaration, Policy, load};
pub use provider::{Call, NewWorker, Order, Outcome};

pub(crate) use options::UNKNOWN;
pub(crate) use period::{Period, Sample};
pub(crate) use policy::{compile, read};
pub(crate) use provider::Provider;
