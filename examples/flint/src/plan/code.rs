//! How a function gets from the driver to an executor.
//!
//! Both run the same build, so a function is at the same distance from any other part of the program in each,
//! wherever the program was loaded. That distance travels, with the function's captures, encoded.

#![expect(unsafe_code, reason = "safe Rust cannot name a function to another process")]

use std::any::Any;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Part;
use crate::executor::Task;
use crate::wire::Failure;
use crate::{Data, Portable, Records, codec};

/// Gives the records of one partition of a step.
pub(crate) type Operator<T> = Box<dyn Fn(&Task, Part) -> Result<Records<T>, Failure> + Send + Sync>;

/// An [`Operator`] of some type of record.
pub(crate) type AnyOperator = Box<dyn Any + Send + Sync>;

/// What an [`Operator`] is made from: a function that is also given its captures.
pub(crate) trait Open<C, T>:
    Fn(&Arc<C>, &Task, Part) -> Result<Records<T>, Failure> + Portable
{
}

impl<C, T, F: Fn(&Arc<C>, &Task, Part) -> Result<Records<T>, Failure> + Portable> Open<C, T> for F {}

type Revive = fn(&[u8]) -> Result<AnyOperator, Failure>;

static ANCHOR: u8 = 0;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Code {
    /// From [`ANCHOR`] to an instance of [`revive`].
    distance: usize,
    captures: Bytes,
}

impl Code {
    pub(crate) fn new<C: Data, T: 'static, F: Open<C, T>>(
        captures: &C,
        _function: F,
    ) -> Result<Self, Failure> {
        let revive: Revive = revive::<C, T, F>;
        Ok(Code { distance: (revive as usize).wrapping_sub(anchor()), captures: codec::encode(captures)? })
    }

    pub(crate) fn revive(&self) -> Result<AnyOperator, Failure> {
        let address = std::ptr::with_exposed_provenance::<()>(anchor().wrapping_add(self.distance));
        // SAFETY: Code comes only from the driver, over a connection that it has authenticated. The driver made it
        // from a `Revive` in the same build as this, since it starts executors from its own /proc/PID/exe.
        let revive = unsafe { std::mem::transmute::<*const (), Revive>(address) };
        revive(&self.captures)
    }
}

fn anchor() -> usize {
    (&raw const ANCHOR).expose_provenance()
}

fn revive<C: Data, T: 'static, F: Open<C, T>>(captures: &[u8]) -> Result<AnyOperator, Failure> {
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
