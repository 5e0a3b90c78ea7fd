//! Policies: the modules that rank, and the files that choose among them. `docs/policy.md` describes both.
//!
//! To add a module, implement [`Order`] or [`Placement`], name it in [`Modules`], and build a master with
//! [`main_with`](crate::main_with). `examples/src/bin/shortest-first-master.rs` does that.

mod describe;
mod entry;
mod file;
mod hadoop;
mod modules;
mod settings;
mod source;
#[cfg(test)]
mod tests;
mod values;

pub use tender_allocator::policy::{Child, ChildKind, Order, Placement, Rank, Ratio, Room, Turn};
pub use tender_protocol::{Amount, Kind, Priority, Quantities};

pub use modules::Modules;
#[doc(hidden)]
pub use source::{Document, Source};

pub(crate) use entry::Applicant;
#[doc(hidden)]
pub use settings::Policy;
pub(crate) use source::Contents;
