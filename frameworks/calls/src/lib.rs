//! Function calls on long-lived workers: the engine of Python's `tender.Executor`.
//!
//! A [`Caller`] keeps the backlog, sizes a worker group to it, and sends each call straight to a [`Worker`]. So the
//! master sees only the workers, however many calls there are. Functions, arguments and results are opaque bytes.

mod caller;
mod dispatch;
mod functions;
mod wire;
mod worker;

pub use caller::{Caller, Report, Settings};
pub use dispatch::{Limits, Outcome};
pub use functions::Function;
pub use wire::{CallId, FunctionId, Value};
pub use worker::{Arguments, Job, Worker};
