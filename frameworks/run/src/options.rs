//! The flags of `tender run`: a job's spec, and those that concern the machine on which they are typed.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde::{Deserialize, Serialize};
use tender_framework_base::detach::Detach;
use tender_framework_base::images;

use crate::JobSpec;

/// A job, and how it is run. A detached job's driver gets these options from its submitter.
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
    /// A file or directory to copy into each task's sandbox; may be repeated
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
    /// Whether this process is the driver of a detached job, and so keeps a checkpoint.
    #[arg(skip)]
    #[serde(skip)]
    pub(crate) is_driver: bool,
}

impl Options {
    /// The options of a job that needs no file of this machine.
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

    /// Reads the login for the job's image from the file that `--registry-auth` names, if any.
    pub fn read_registry_login(&mut self) -> Result<()> {
        if let Some(image) = &self.spec.image {
            self.spec.login = images::read_login(image, self.registry_auth.as_deref())?;
        }
        Ok(())
    }
}
