//! Handing a framework to the cluster. Its driver is the `tender` program, with a hidden command.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tender_sdk::{Access, Constraint, Driver, Error, Refusal, Resources};

/// The directory in a driver's sandbox that holds the files which its tasks are to get.
const FILES_DIR: &str = "files";
/// The heading of the driver's flags in `--help`.
const DRIVER: &str = "Driver (the task that runs the scheduler after --detach)";

/// The flags that hand a framework to the cluster, and say where its driver runs.
#[derive(Args, Default)]
#[group(skip)]
#[command(group(group()))]
pub struct Detach {
    /// Run in the background on the cluster: print an id for `tender logs`, `tender wait` and `tender kill`, and return
    #[arg(short, long, group = "detached")]
    pub detach: bool,

    /// The resources of the driver [default: mem:64]
    #[arg(long, requires = "detached", value_name = "RESOURCES", help_heading = DRIVER)]
    pub driver_resources: Option<Resources>,

    /// Run the driver only on agents whose attributes meet this constraint; may be repeated
    #[arg(long = "driver-constraint", requires = "detached", value_name = "CONSTRAINT", help_heading = DRIVER)]
    pub driver_constraints: Vec<Constraint>,
}

/// The group `detached`, of `--detach` and the flags that imply it.
pub fn group() -> ArgGroup {
    ArgGroup::new("detached").multiple(true)
}

impl Detach {
    /// Describes a driver that is `program` running `command`, with the spec and the files in its sandbox.
    pub fn driver(
        &self,
        program: Driver,
        command: &str,
        spec: &impl Serialize,
        files: &[PathBuf],
        access: &Access,
    ) -> Result<Driver> {
        let driver = program.args([command]).secret(&serde_json::to_vec(spec)?, access);
        let driver = files.iter().fold(driver, |driver, path| driver.file_in(FILES_DIR, path));
        let driver = self.driver_constraints.iter().cloned().fold(driver, Driver::constraint);
        Ok(match &self.driver_resources {
            Some(resources) => driver.resources(resources.clone()),
            None => driver,
        })
    }
}

/// Whether another scheduler has taken over, which is no fault of this one.
pub fn is_superseded(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Error::Refused(Refusal::Superseded)))
}

/// Reads, in a driver, the spec that was given to [`Detach::driver`], and lists the files in its sandbox.
pub fn read_submission<T: DeserializeOwned>() -> Result<(T, Vec<PathBuf>)> {
    let spec = Driver::read_secret()?.context("this command is only for the drivers that --detach starts")?;
    let mut files = Vec::new();
    if Path::new(FILES_DIR).exists() {
        files = std::fs::read_dir(FILES_DIR)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
    }
    Ok((serde_json::from_slice(&spec)?, files))
}
