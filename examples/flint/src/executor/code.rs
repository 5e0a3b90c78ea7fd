//! How a function gets from the driver to an executor.
//!
//! Both run the same build, so a function is at the same distance from any other part of the program in each,
//! wherever the program was loaded. That distance travels, with the function's captures, encoded.

#![expect(unsafe_code, reason = "safe Rust cannot name a function to another process")]

use std::any::Any;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::TaskContext;
use crate::wire::{Failure, NodeId, PartitionId};
use crate::{Data, Portable, Records, codec};

/// Gives the records of one partition of a node.
pub(super) type Operator<T> =
    Box<dyn Fn(&TaskContext, PartitionId) -> Result<Records<T>, Failure> + Send + Sync>;

/// An [`Operator`] of some type of record.
pub(super) type AnyOperator = Box<dyn Any + Send + Sync>;

/// What an [`Operator`] is made from: a function that is also given its captures.
pub(crate) trait Open<C, T>:
    Fn(&Arc<C>, &TaskContext, PartitionId) -> Result<Records<T>, Failure> + Portable
{
}

impl<C, T, F: Fn(&Arc<C>, &TaskContext, PartitionId) -> Result<Records<T>, Failure> + Portable> Open<C, T>
    for F
{
}

/// The code of every node of a stage.
pub(crate) type Program = Vec<(NodeId, Code)>;

/// An instance of [`load`], which makes an operator out of its encoded captures.
type Loader = fn(&[u8]) -> Result<AnyOperator, Failure>;

/// The fixed point from which distances are measured.
static ANCHOR: u8 = 0;

/// An operator in a form that can be sent to an executor.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Code {
    /// The distance from [`ANCHOR`] to an instance of [`load`].
    distance: usize,
    captures: Bytes,
}

impl Code {
    pub(crate) fn new<C: Data, T: 'static, F: Open<C, T>>(captures: &C, _: F) -> Result<Self, Failure> {
        let load: Loader = load::<C, T, F>;
        Ok(Code { distance: (load as usize).wrapping_sub(anchor()), captures: codec::encode(captures)? })
    }

    pub(super) fn load(&self) -> Result<AnyOperator, Failure> {
        let address = std::ptr::with_exposed_provenance::<()>(anchor().wrapping_add(self.distance));
        // SAFETY: Code comes only from the driver, over a connection that it has authenticated. The driver made it
        // from a `Loader` in the same build as this, since it starts executors from its own /proc/PID/exe.
        let load = unsafe { std::mem::transmute::<*const (), Loader>(address) };
        load(&self.captures)
    }
}

fn anchor() -> usize {
    (&raw const ANCHOR).expose_provenance()
}

fn load<C: Data, T: 'static, F: Open<C, T>>(captures: &[u8]) -> Result<AnyOperator, Failure> {
    const {
        assert!(
            size_of::<F>() == 0,
            "a function that runs on executors cannot capture: use a `_with` method"
        );
    };
    // SAFETY: The type has no bytes and so only one value, which the driver had. It is `Copy`, so this is as if
    // that value had been copied.
    let function: F = unsafe { std::mem::zeroed() };
    let captures = Arc::new(codec::decode::<C>(captures)?);
    let operator: Operator<T> = Box::new(move |task, part| function(&captures, task, part));
    Ok(Box::new(operator))
}
