//! What `run` and `service` share to hand themselves to the cluster. The driver is this program, with a hidden command.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tender_protocol::Digest;
use tender_protocol::crypto::Seal;
use tender_protocol::messages::Secret;
use tender_sdk::{Access, Constraint, Driver, Error, Framework, Receipt, Refusal, Resources};
use tender_sys::program;

/// In the driver's sandbox. Only the build that wrote them reads them.
const ORDERS: &str = "orders.sealed";
/// The orders hold the tasks' environment and logins, and files are cached as they are. So they are encrypted, with a
/// key that the driver gets in this variable, which the masters encrypt in turn and erase at the end.
const KEY_VARIABLE: &str = "TENDER_ORDERS_KEY";
const FILES: &str = "files";

#[derive(Args, Default)]
#[group(skip)]
pub(crate) struct Detach {
    /// Hand it to the cluster, print its id and return; see `tender logs`, `tender wait` and `tender kill`
    #[arg(short, long)]
    pub(crate) detach: bool,

    /// What its driver holds [default: cpus:0.05;mem:64]
    #[arg(long, requires = "detach", value_name = "RESOURCES")]
    driver_resources: Option<Resources>,

    /// Run its driver only on agents whose attributes meet this; may be repeated
    #[arg(long = "driver-constraint", requires = "detach", value_name = "CONSTRAINT")]
    driver_constraints: Vec<Constraint>,
}

impl Detach {
    pub(crate) fn driver(
        &self,
        command: &str,
        orders: &impl Serialize,
        files: &[PathBuf],
        access: &Access,
    ) -> Result<Driver> {
        let orders = serde_json::to_vec(orders)?;
        // The same orders must make the same driver, or a service would never be unchanged. The token keeps
        // whoever finds them sealed from trying guesses.
        let key = access.token().derive(&Digest::of(&orders).to_string());
        let sealed = Seal::new(&key).close(&orders);
        let driver = Driver::this_program().args([command]).content(ORDERS, sealed).env(KEY_VARIABLE, key.0);
        let driver = files.iter().fold(driver, |driver, path| driver.file_in(FILES, path));
        let driver = self.driver_constraints.iter().cloned().fold(driver, Driver::constraint);
        Ok(self.driver_resources.iter().cloned().fold(driver, Driver::resources))
    }
}

pub(crate) async fn submit(driver: Driver, access: &Access, framework: Framework) -> Result<Receipt> {
    let receipt = driver.submit(access, framework).await?;
    writeln!(io::stdout(), "{}", receipt.id)?;
    Ok(receipt)
}

pub(crate) fn tell_kind_of_failure(error: anyhow::Error) -> Result<ExitCode> {
    let status = match error.downcast_ref() {
        Some(Error::Refused(Refusal::Forbidden(_))) => program::FORBIDDEN,
        Some(Error::Unreachable(_) | Error::Refused(Refusal::Unavailable(_))) => program::UNAVAILABLE,
        _ => return Err(error),
    };
    Ok(program::fail(error, status))
}

/// Whether another scheduler has taken over, which is no fault of this one.
pub(crate) fn is_superseded(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Error::Refused(Refusal::Superseded)))
}

/// In a driver: what was given to [`Detach::driver`], with the files where they are now.
pub(crate) fn orders<T: DeserializeOwned>() -> Result<(T, Vec<PathBuf>)> {
    let key =
        std::env::var(KEY_VARIABLE).context("this command is only for the drivers that --detach starts")?;
    let orders =
        Seal::new(&Secret(key)).open(&std::fs::read(ORDERS)?).context("the driver's orders are damaged")?;
    let mut files = Vec::new();
    if Path::new(FILES).exists() {
        files = std::fs::read_dir(FILES)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
    }
    Ok((serde_json::from_slice(&orders)?, files))
}
