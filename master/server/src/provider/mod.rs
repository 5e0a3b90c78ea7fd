//! Providers, which start and stop the autoscaler's workers: an operator's program, or a private cluster itself.
//!
//! The core decides what to ask of them, and keeps track of the workers.

mod program;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use tender_core::{ProviderCall, ProviderResult, Provisioning};
use tender_protocol::{Offering, Resources};
use tender_sys::program::timeout;
use tokio::sync::{mpsc, oneshot};

use program::Program;

/// A call to a provider inside this program, and where its result goes.
pub type Call = (ProviderCall, oneshot::Sender<ProviderResult>);

/// What starts, stops and lists this master's workers.
pub(crate) enum Provider {
    Program(Program),
    /// The program that hosts this master, as that of a private cluster does.
    Host(mpsc::Sender<Call>),
}

impl Provider {
    /// Makes one call, which fails if it takes longer than `limit`.
    pub(crate) async fn call(&self, call: &ProviderCall, limit: Duration) -> ProviderResult {
        let outcome = async {
            match self {
                Provider::Program(program) => program.call(call).await.map_err(|error| format!("{error:#}")),
                Provider::Host(calls) => {
                    let (sender, outcome) = oneshot::channel();
                    let _ = calls.send((call.clone(), sender)).await;
                    // The host drops a call only when the cluster is stopping.
                    let Ok(outcome) = outcome.await else { return std::future::pending().await };
                    outcome
                }
            }
        };
        let late =
            |_| Err(format!("it took longer than --provider-timeout {}", humantime::format_duration(limit)));
        tokio::time::timeout(limit, outcome).await.unwrap_or_else(late)
    }
}

/// The heading of these flags in `--help`.
const HEADING: &str = "Autoscaling";

/// How a master gets workers.
#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None)]
#[group(id = "autoscaling")]
pub struct Options {
    /// The autoscaling policy: a YAML file in Google Dataproc's format. The master reloads the file when it changes
    #[arg(long = "autoscale", id = "autoscale", value_name = "FILE", help_heading = HEADING)]
    pub policy: Option<PathBuf>,

    /// The program that starts, stops and lists worker machines
    #[arg(long, value_name = "PROGRAM", value_hint = clap::ValueHint::CommandName, help_heading = HEADING)]
    pub provider: Option<PathBuf>,

    /// The resources of each worker machine, unless the autoscaling policy gives them [default: those of the first
    /// worker that joins]
    #[arg(long, value_name = "RESOURCES", value_parser = Offering::checked, help_heading = HEADING)]
    pub worker_resources: Option<String>,

    /// How long one call of the provider may take
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = timeout, help_heading = HEADING)]
    pub provider_timeout: Duration,

    /// How long a new worker machine may take to join the cluster
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = timeout, help_heading = HEADING)]
    pub boot_timeout: Duration,

    /// Show the autoscaler's decisions, but do not start or stop any worker machine
    #[arg(long, help_heading = HEADING)]
    pub autoscale_dry_run: bool,

    /// A provider inside this program, and what its workers detect.
    #[arg(skip)]
    pub host: Option<(mpsc::Sender<Call>, Resources)>,
}

impl Options {
    /// The provider that these settings name, if any. Its workers join with the access file at `agent_access`.
    pub(crate) fn provider(&self, agent_access: PathBuf) -> Result<Option<Provider>> {
        let provider = match (&self.provider, &self.host) {
            (Some(program), _) => Some(Provider::Program(Program::find(program, agent_access)?)),
            (None, host) => host.as_ref().map(|(calls, _)| Provider::Host(calls.clone())),
        };
        ensure!(
            self.policy.is_none() || provider.is_some() || self.autoscale_dry_run,
            "--autoscale needs --provider PROGRAM, or --autoscale-dry-run"
        );
        Ok(provider)
    }

    /// What the core needs to know of these settings.
    pub(crate) fn provisioning(&self) -> Provisioning {
        let usual = Provisioning::default();
        let host = self.host.as_ref().filter(|_| self.provider.is_none());
        Provisioning {
            dry_run_reason: if self.autoscale_dry_run {
                Some("the leading master has --autoscale-dry-run")
            } else {
                usual.dry_run_reason.filter(|_| self.provider.is_none() && host.is_none())
            },
            resources: self.worker_resources.clone().unwrap_or_default(),
            detected: host.map_or(usual.detected, |(_, detected)| detected.clone()),
            boot_timeout: self.boot_timeout,
            keeps_output: true,
            ..usual
        }
    }
}
