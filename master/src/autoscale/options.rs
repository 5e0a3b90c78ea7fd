//! The master's settings for autoscaling.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use tender_protocol::{Amount, Kind, Offering, Resources, limits};
use tokio::sync::mpsc;

use super::{Call, Provider, program::Program};
use crate::options::timeout;

/// What a worker is taken to have of a resource that is neither declared nor yet seen. So one is started, to look.
pub(crate) const UNKNOWN: Amount = Amount::whole(limits::AMOUNT);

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

/// What the core knows of the provider.
pub struct Provisioning {
    /// Why nothing is started or stopped, if that is so.
    pub(crate) hindrance: Option<&'static str>,
    /// For a group that declares none.
    pub(crate) resources: String,
    /// What a worker is expected to have, where its declaration is silent.
    pub(crate) detected: Resources,
    pub(crate) boot_timeout: Duration,
    pub(crate) most_calls: usize,
}

impl Provisioning {
    /// For a provider whose workers have these resources.
    pub fn of(resources: String, boot_timeout: Duration) -> Self {
        Provisioning { hindrance: None, resources, boot_timeout, ..Provisioning::default() }
    }
}

impl Default for Provisioning {
    fn default() -> Self {
        let unknown = |all: Resources, kind| all.with(kind, UNKNOWN);
        Provisioning {
            hindrance: Some("the leading master has no --provider"),
            resources: String::new(),
            detected: [Kind::Cpus, Kind::Mem, Kind::Disk]
                .into_iter()
                .fold(Offering::default_ports(), unknown),
            boot_timeout: Duration::MAX,
            most_calls: 16,
        }
    }
}

impl Options {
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

    pub(crate) fn provisioning(&self) -> Provisioning {
        let (usual, host) = (Provisioning::default(), self.host.as_ref().filter(|_| self.provider.is_none()));
        Provisioning {
            hindrance: match self.autoscale_dry_run {
                true => Some("the leading master has --autoscale-dry-run"),
                false => usual.hindrance.filter(|_| self.provider.is_none() && host.is_none()),
            },
            resources: self.worker_resources.clone().unwrap_or_default(),
            detected: host.map_or(usual.detected, |(_, detected)| detected.clone()),
            boot_timeout: self.boot_timeout,
            ..usual
        }
    }
}
