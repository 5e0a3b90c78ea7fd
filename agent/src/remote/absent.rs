//! What takes the place of `remote` in an agent that is built without that feature.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};

use crate::host::Host;

pub(crate) const ABSENT: &str = "this agent was built without the feature `remote`";

/// A stand-in that keeps no layers, and so has none to remove.
pub(crate) struct Remote;

impl Remote {
    pub(crate) fn open(_: &Host) -> io::Result<Self> {
        Ok(Remote)
    }

    pub(crate) fn remove_unused(&self, _: Duration, _: impl FnOnce() -> HashSet<PathBuf>) {}
}

pub(crate) async fn status_of(_: String) -> Result<http::StatusCode> {
    bail!(ABSENT)
}
