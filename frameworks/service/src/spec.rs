//! A service as its file describes it, once that is checked.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tender_framework_base::images::Wanted;
use tender_sdk::{
    Amount, Command, Constraint, Demand, FileName, Files, Framework, HealthCheck, Name, PoolPath, Priority,
    RemoteFile, Resources, User, VolumeId,
};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ServiceSpec {
    pub name: Name,
    pub(super) user: Option<User>,
    pub(super) pool: Option<PoolPath>,
    pub(super) priority: Priority,
    pub(super) terms: Terms,
    /// The attribute over whose values the copies are spread.
    pub(super) spread: Option<Name>,
    pub(super) template: Template,
    /// A new one asks for a template that was rolled back to be tried again.
    pub(super) retry: Option<u64>,
}

/// How many copies there are, and how they are replaced.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Terms {
    pub(super) count: u32,
    pub(super) min_healthy: u32,
    pub(super) parallel: u32,
    pub(super) settle: Duration,
    pub(super) timeout: Duration,
}

/// All that a copy is made from, so that a change to it replaces every copy. It is stored in checkpoints.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Template {
    pub(super) command: Vec<String>,
    pub(super) image: Option<Wanted>,
    pub(super) env: BTreeMap<String, String>,
    /// Empty until they are shipped.
    pub(super) files: Vec<Files>,
    pub(super) remote_files: Vec<RemoteFile>,
    pub(super) resources: Resources,
    pub(super) constraints: Vec<Constraint>,
    pub(super) volumes: Vec<VolumeUse>,
    pub(super) health: Option<HealthCheck>,
    pub(super) grace: Duration,
    pub(super) stop_delay: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct VolumeUse {
    pub(super) name: FileName,
    pub(super) path: String,
    /// With one, each copy gets a volume of its own. Without, the volume must exist.
    pub(super) size: Option<Amount>,
}

impl ServiceSpec {
    /// Has the template tried again although it was rolled back.
    pub fn retry(&mut self) {
        self.retry = Some(tender_sys::random_number());
    }

    /// How long an update may take to make one more replica healthy.
    pub fn step_timeout(&self) -> Duration {
        self.terms.timeout + self.terms.settle
    }

    pub(super) fn framework(&self) -> Framework {
        let framework = Framework::new(self.name.as_str()).service().priority(self.priority);
        let framework = self.pool.iter().map(PoolPath::as_str).fold(framework, Framework::pool);
        self.user.iter().map(User::as_str).fold(framework, Framework::user)
    }
}

impl Template {
    /// `volumes` has one for each of the template's, in order.
    pub(super) fn command(&self, index: u32, volumes: &[VolumeId]) -> Result<Command> {
        let mut words = self.command.iter();
        let mut command = match &self.image {
            Some(wanted) => Command::from_image(wanted.image()?),
            None => Command::new(words.next().cloned().unwrap_or_default()),
        };
        command = command.args(words).grace(self.grace).stop_delay(self.stop_delay);
        command = self.env.iter().fold(command, |command, (name, value)| command.env(name, value));
        command = self.files.iter().fold(command, Command::files);
        command = self.remote_files.iter().cloned().fold(command, Command::fetch);
        command = self.health.iter().cloned().fold(command, Command::health_check);
        command =
            volumes.iter().zip(&self.volumes).fold(command, |command, (&id, it)| command.mount(id, &it.path));
        Ok(command.env("TENDER_TASK_INDEX", index.to_string()))
    }

    pub(super) fn demand(&self, tasks: usize, shape: Resources) -> Demand {
        self.constraints.iter().cloned().fold(Demand::new(tasks as u64, shape), Demand::constraint)
    }

    pub(super) fn shape(&self, volumes: &[VolumeId]) -> Resources {
        self.resources.clone().with_volumes(volumes.iter().copied())
    }
}

impl VolumeUse {
    pub(super) fn name_for(&self, index: u32) -> String {
        if self.size.is_some() { format!("{}-{index}", self.name) } else { self.name.to_string() }
    }
}
