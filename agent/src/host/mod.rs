//! The machine that the agent runs on: its accounts, GPUs, cgroups and container runtime, and the agent's folder.
//!
//! Nothing here knows of the master or of the agent's core. Both the agent and its keeper use it.

pub(crate) mod accounts;
pub(crate) mod cgroups;
pub(crate) mod container;
pub(crate) mod detect;
pub(crate) mod gpus;
pub(crate) mod identity;
pub(crate) mod isolation;
pub(crate) mod janitor;
pub(crate) mod layout;
pub(crate) mod options;
pub(crate) mod remains;

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use cgroups::Parent;
use gpus::Gpus;
use layout::Layout;
use options::Options;

/// What the agent has found and been told at its start. None of it changes afterwards.
pub(crate) struct Host {
    pub(crate) options: Options,
    pub(crate) layout: Layout,
    pub(crate) cgroups: Parent,
    pub(crate) gpus: Gpus,
    /// Whether any GPUs are detected or declared.
    pub(crate) has_gpus: bool,
}

pub(crate) const SANDBOX_VARIABLE: &str = "TENDER_SANDBOX";

pub(crate) const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub(crate) fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
