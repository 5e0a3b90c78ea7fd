//! What a job is, whether it comes from the command line or over HTTP.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use serde::{Deserialize, Serialize};
use tender_sdk::{
    Amount, Command, Constraint, Demand, FileName, Framework, Gang, Invalid, Kind, Name, PoolPath, Priority,
    RemoteFile, Resources, User, VolumeId, limits,
};
use tender_sys::program;

use super::container::Container;

/// A job: its command, how many tasks run that, and what each holds.
///
/// Each field is a flag of `tender run`, and by [`JobSpec::from_json`] a key of the HTTP API. A flag that reads the
/// submitter's machine belongs in [`Options`](crate::Options) instead.
#[derive(Args, Serialize, Deserialize)]
#[command(about = None, long_about = None)]
pub struct JobSpec {
    /// The framework's name [default: the program's]
    #[arg(long)]
    name: Option<Name>,

    /// The pool whose share it uses [default: the master's choice, usually the user's own]
    #[arg(long)]
    pool: Option<PoolPath>,

    /// How urgent it is in its pool: very-low, low, normal, high or very-high
    #[arg(long, default_value = "normal")]
    priority: Priority,

    /// A label by which the master's policy may choose the pool; may be repeated
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = program::variable)]
    labels: Vec<(String, String)>,

    /// For operators: the user to run as [default: your own]
    #[arg(long)]
    user: Option<User>,

    /// CPUs for each task
    #[arg(long, default_value = "1", allow_negative_numbers = true, value_parser = amount_of(Kind::Cpus))]
    cpus: Amount,

    /// Memory for each task, in MiB or with a unit, as in 4GiB
    #[arg(long, default_value = "128", allow_negative_numbers = true, value_parser = amount_of(Kind::Mem))]
    mem: Amount,

    /// GPUs for each task
    #[arg(long, default_value = "0", allow_negative_numbers = true, value_parser = amount_of(Kind::Gpus))]
    gpus: Amount,

    /// Disk for each task's sandbox, in MiB or with a unit [default: not counted, and not limited]
    #[arg(long, allow_negative_numbers = true, value_parser = amount_of(Kind::Disk))]
    disk: Option<Amount>,

    /// Other resources for each task, as in 'ports:1;licences:1'
    #[arg(long, value_parser = resource_list)]
    resources: Option<String>,

    /// How many tasks to run; each has its number, from 0, in TENDER_TASK_INDEX
    #[arg(long, default_value_t = 1)]
    pub(super) count: u64,

    /// Start all the tasks together, with their hosts in TENDER_GANG_HOSTS; if one fails, all do
    #[arg(long)]
    pub(super) gang: bool,

    /// Fail if there has been room for only a part of the gang for this long
    #[arg(long, value_name = "DURATION", requires = "gang", value_parser = humantime::parse_duration)]
    gang_timeout: Option<Duration>,

    /// Like --gang-timeout, but then run the tasks as they fit
    #[arg(long, value_name = "DURATION", requires = "gang", conflicts_with = "gang_timeout", value_parser = humantime::parse_duration)]
    soft_gang_timeout: Option<Duration>,

    /// How often to try a failed or lost task again
    #[arg(long, default_value_t = 0)]
    pub(super) retries: u32,

    /// A URL to fetch into each task's sandbox; may be repeated. After a #, with & between them:
    /// sha256=HEX, extract, executable, name=NAME
    #[arg(long = "fetch", value_name = "URL")]
    fetch: Vec<RemoteFile>,

    /// A persistent volume of the pool, by name. It appears in the sandbox under that name or as PLACE: another
    /// name, or with --image an absolute path; may be repeated
    #[arg(long = "volume", value_name = "NAME[:PLACE]", value_parser = volume)]
    pub(super) volumes: Vec<(FileName, String)>,

    #[command(flatten)]
    pub(super) container: Container,

    /// A variable for the tasks' environment; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = program::variable)]
    env: Vec<(String, String)>,

    /// Use only agents whose attributes meet this, as in rack=r1,r2 or rack!=r1; may be repeated
    #[arg(long = "constraint", value_name = "CONSTRAINT")]
    constraints: Vec<Constraint>,

    /// An agent to use first when it has room; may be repeated
    #[arg(long = "prefer", value_name = "AGENT")]
    prefer: Vec<Name>,

    /// Kill a task that has run for this long; it has then failed
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    max_time: Option<Duration>,

    /// How long a killed task has between SIGTERM and SIGKILL
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = grace)]
    pub(super) grace: Duration,

    /// The program and its arguments [default: those of the image]
    #[arg(required_unless_present = "image", trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<String>,
}

fn amount_of(kind: Kind) -> impl Fn(&str) -> Result<Amount, Invalid> + Clone {
    move |text| kind.parse_amount(text)
}

/// Keeps the text, which is read as changes to what the other flags give.
fn resource_list(text: &str) -> Result<String, Invalid> {
    text.parse::<Resources>().map(|_| text.into())
}

fn volume(text: &str) -> Result<(FileName, String), Invalid> {
    let (name, path) = text.split_once(':').unwrap_or((text, text));
    Ok((name.parse()?, path.into()))
}

fn grace(text: &str) -> Result<Duration> {
    let grace = humantime::parse_duration(text)?;
    ensure!(
        grace <= limits::LONGEST_GRACE,
        "it can be at most {}",
        humantime::format_duration(limits::LONGEST_GRACE)
    );
    Ok(grace)
}

impl JobSpec {
    pub(super) fn framework(&self) -> Framework {
        let program =
            self.command.first().cloned().or_else(|| self.container.image_name()).unwrap_or_default();
        let program = Path::new(&program).file_name().and_then(|name| name.to_str()).unwrap_or("run");
        let default_name =
            || program.chars().filter(|c| !c.is_control()).take(limits::NAME_BYTES / 4).collect();
        let mut framework = Framework::new(self.name.as_ref().map_or_else(default_name, Name::to_string));
        if let Some(pool) = &self.pool {
            framework = framework.pool(pool.as_str());
        }
        if let Some(user) = &self.user {
            framework = framework.user(user.as_str());
        }
        self.labels
            .iter()
            .fold(framework.priority(self.priority), |framework, (name, value)| framework.label(name, value))
    }

    pub(super) fn gang_of(&self, members: Demand) -> Gang {
        match (Gang::new(members), self.gang_timeout, self.soft_gang_timeout) {
            (gang, Some(hard), _) => gang.timeout(hard),
            (gang, _, Some(soft)) => gang.soft_timeout(soft),
            (gang, None, None) => gang,
        }
    }

    pub(super) fn shape(&self, volumes: impl IntoIterator<Item = VolumeId>) -> Result<Resources> {
        let shape = volumes
            .into_iter()
            .fold(Resources::default(), Resources::with_volume)
            .with(Kind::Cpus, self.cpus)
            .with(Kind::Mem, self.mem)
            .with(Kind::Disk, self.disk.unwrap_or_default())
            .with(Kind::Gpus, self.gpus);
        Ok(shape.overridden_by(self.resources.as_deref().unwrap_or_default())?)
    }

    pub(super) fn demand(&self, tasks: u64, shape: &Resources) -> Demand {
        let demand = Demand::new(tasks, shape.clone());
        let demand = self.constraints.iter().cloned().fold(demand, Demand::constraint);
        self.prefer.iter().map(Name::as_str).fold(demand, Demand::prefer)
    }

    /// All but the shipped files, the volumes and the task's index.
    pub(super) fn command(&self, quiet: bool) -> Result<Command> {
        let mut command = match self.container.image()? {
            Some(image) => Command::from_image(image).args(&self.command),
            None => Command::new(&self.command[0]).args(&self.command[1..]),
        };
        command = self.fetch.iter().cloned().fold(command.grace(self.grace), Command::fetch);
        for (name, value) in &self.env {
            command = command.env(name, value);
        }
        command = self.max_time.into_iter().fold(command, Command::max_time);
        if !quiet {
            command = command.announce_output();
        }
        Ok(command.env("TENDER_TASK_COUNT", self.count.to_string()))
    }
}
