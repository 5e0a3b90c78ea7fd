//! The master's settings for autoscaling.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use tender_core::Provisioning;
use tender_protocol::{Offering, Resources};
use tender_sys::program::timeout;
use tokio::sync::mpsc;

use super::program::Program;
use super::{Call, Provider};

/// How a master gets workers.
#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None)]
#[group(id = "autoscaling")]
pub struct Options {
    /// Size the cluster by this policy: a Dataproc autoscaling policy's YAML. Edits apply while the master runs
    #[arg(long = "autoscale", id = "autoscale", value_name = "FILE")]
    pub policy: Option<PathBuf>,

    /// The program that starts, stops and lists workers
    #[arg(long, value_name = "PROGRAM", value_hint = clap::ValueHint::CommandName)]
    pub provider: Option<PathBuf>,

    /// What each worker offers, unless the policy says so [default: what the first one turns out to have]
    #[arg(long, value_name = "RESOURCES", value_parser = Offering::checked)]
    pub worker_resources: Option<String>,

    /// How long one call of the provider may take
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = timeout)]
    pub provider_timeout: Duration,

    /// How long a worker that has been started may take to join
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = timeout)]
    pub boot_timeout: Duration,

    /// Show the autoscaler's decisions, but start and stop nothing
    #[arg(long)]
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
            ..usual
        }
    }
}
