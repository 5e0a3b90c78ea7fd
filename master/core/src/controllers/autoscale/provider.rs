//! What the autoscaler knows of the provider, which has the machines, and what it asks of it.

use std::fmt;
use std::time::Duration;

use tender_policy::autoscale::Declaration;
use tender_protocol::messages::autoscale::Group;
use tender_protocol::{Amount, Kind, Name, Offering, Resources, limits};

/// What a worker is taken to have of a resource that is neither declared nor yet seen. So one is started, to look.
pub(crate) const UNKNOWN: Amount = Amount::whole(limits::AMOUNT);

/// What the core knows of the provider.
pub struct Provisioning {
    /// Why nothing is started or stopped, if that is so.
    pub dry_run_reason: Option<&'static str>,
    /// The resources of a worker whose group declares none.
    pub resources: String,
    /// What a worker is expected to have, where its declaration is silent.
    pub detected: Resources,
    /// How long a worker that has been started has to join.
    pub boot_timeout: Duration,
    /// How many calls of the provider may be under way at once.
    pub most_calls: usize,
}

impl Provisioning {
    /// The settings of a provider whose workers have these resources.
    pub fn of(resources: String, boot_timeout: Duration) -> Self {
        Provisioning { dry_run_reason: None, resources, boot_timeout, ..Provisioning::default() }
    }
}

impl Default for Provisioning {
    fn default() -> Self {
        let kinds = [Kind::Cpus, Kind::Mem, Kind::Disk].into_iter();
        Provisioning {
            dry_run_reason: Some("the leading master has no --provider"),
            resources: String::new(),
            detected: kinds.fold(Offering::default_ports(), |all, kind| all.with(kind, UNKNOWN)),
            boot_timeout: Duration::MAX,
            most_calls: 16,
        }
    }
}

/// A call of the provider. Each must be harmless to repeat.
#[derive(Clone, Debug, PartialEq)]
pub enum ProviderCall {
    /// Have a machine run an agent.
    Start(NewWorker),
    /// Remove whatever there is of this worker.
    Stop(Name),
    /// Name the workers that exist.
    List,
}

/// A worker to be started.
#[derive(Clone, Debug, PartialEq)]
pub struct NewWorker {
    /// The name under which the worker's agent must join.
    pub name: Name,
    /// Which kind of machine the worker is to be.
    pub group: Group,
    /// What the worker's agent is to offer.
    pub declaration: Declaration,
}

/// The names that [`ProviderCall::List`] found, or why a call has failed.
pub type ProviderResult = Result<Vec<Name>, String>;

impl ProviderCall {
    /// The call as the arguments of a provider's program.
    pub fn words(&self) -> Vec<String> {
        match self {
            ProviderCall::Start(worker) => {
                vec!["start".into(), worker.name.to_string(), worker.group.to_string()]
            }
            ProviderCall::Stop(name) => vec!["stop".into(), name.to_string()],
            ProviderCall::List => vec!["list".into()],
        }
    }
}

impl fmt::Display for ProviderCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.words().join(" "))
    }
}
