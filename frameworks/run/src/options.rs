//! The flags of `tender run`: a job's spec, and those that concern the machine on which they are typed.

use std::path::PathBuf;

use clap::Args;
use serde::{Deserialize, Serialize};
use tender_framework_base::detach::Detach;

use crate::JobSpec;

/// A job, and how it is run. A detached job's driver gets them as its orders.
#[derive(Args, Serialize, Deserialize)]
#[command(about = None, long_about = None)]
pub struct Options {
    /// Use a private cluster on this machine, which ends with the command
    #[arg(long, conflicts_with = "detach")]
    pub local: bool,
    #[command(flatten)]
    #[serde(skip)]
    pub detach: Detach,
    #[command(flatten)]
    pub(crate) spec: JobSpec,
    /// A file or folder to copy into each task's sandbox; may be repeated
    #[arg(long = "file", value_name = "PATH")]
    #[serde(skip)]
    pub(crate) files: Vec<PathBuf>,
    /// Log in to the image's registry as this file says, such as ~/.docker/config.json [default: as the agent does]
    #[arg(long, value_name = "FILE", requires = "image")]
    #[serde(skip)]
    registry_auth: Option<PathBuf>,
    /// Print neither the tasks' output nor progress, only errors
    #[arg(short, long)]
    pub(crate) quiet: bool,
    #[arg(skip)]
    #[serde(skip)]
    pub(crate) is_driver: bool,
}

impl Options {
    /// For a job that brings nothing along from this machine.
    pub fn new(spec: JobSpec, detach: Detach) -> Self {
        Options {
            local: false,
            detach,
            spec,
            files: Vec::new(),
            registry_auth: None,
            quiet: false,
            is_driver: false,
        }
    }

    /// Reads what the flags name on this machine, and checks the command.
    pub fn resolve(&mut self) -> anyhow::Result<()> {
        self.spec.container.resolve(self.registry_auth.as_deref())?;
        self.spec.command(self.quiet).map(drop)
    }
}
