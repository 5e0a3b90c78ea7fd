//! A command with its container and its checks, as one of Tender's processes. What Tender would not honour is an
//! error.

use std::time::Duration;

use tender_mesos::json::is_blank;
use tender_mesos::payloads::{ExecutorSetup, Payload};
use tender_mesos::scheduler::Capability;
use tender_mesos::task::{self as mesos, CommandInfo, ContainerInfo, ContainerType, TaskInfo, Uri};
use tender_mesos::values::{Id, Nanos};
use tender_protocol::compat::ExecutorApi;
use tender_protocol::{
    AgentId, Archive, HealthCheck, Image, Mount, Port, Probe, Process, RemoteFile, Supervision, limits,
};

use super::container::Container;
use super::mesos_resources::PersistentVolume;
use super::profile::{Profile, seconds};

const SHELL: &str = "/bin/sh";
const KILL_GRACE: Duration = Duration::from_secs(3);
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);
/// The stop delay for `TASK_KILLING_STATE`. Any delay before the signal makes the agent report that the task is being
/// stopped.
const TO_REPORT_KILLING: Duration = Duration::from_millis(1);

/// The context in which a task or an executor becomes a process.
pub(super) struct ProcessBuilder<'a> {
    pub(super) profile: &'a Profile,
    pub(super) agent: AgentId,
    pub(super) executor: &'a Id,
    pub(super) volumes: &'a [PersistentVolume],
}

pub(super) fn unsupported<T>(what: &str) -> Result<T, String> {
    Err(format!("Tender does not support {what}"))
}

pub(super) fn grace_period(given: Option<Nanos>) -> Result<Option<Duration>, String> {
    given.map(|given| given.duration("a grace period")).transpose()
}

impl ProcessBuilder<'_> {
    /// Builds the process of a command task.
    pub(super) fn command(&self, task: &TaskInfo) -> Result<Process, String> {
        if !task.limits.as_ref().is_none_or(is_blank) {
            return unsupported("`limits`: a task is limited to its resources");
        }
        let command = task.command.as_ref().ok_or("a task of a DEFAULT executor needs a `command`")?;
        let convert = |check: &mesos::HealthCheck| health_check(check).map(Box::new);
        let reports_killing = self.profile.info.can(Capability::TaskKillingState);
        let supervision = Supervision {
            health_check: task.health_check.as_ref().map(convert).transpose()?,
            plain_check: task.check.clone().map(|check| convert(&check.into())).transpose()?,
            max_time: task
                .max_completion_time
                .map(|time| time.duration("`max_completion_time`"))
                .transpose()?,
            stop_delay: if reports_killing { TO_REPORT_KILLING } else { Duration::ZERO },
        };
        let grace = grace_period(task.kill_policy.as_ref().and_then(|policy| policy.grace_period))?;
        let process = self.process(command, task.container.as_ref(), Vec::new())?;
        let executor_api = Some(ExecutorApi::Mesos(Default::default()));
        Ok(Process { grace: grace.unwrap_or(KILL_GRACE), supervision, executor_api, ..process })
    }

    /// Builds the process of a custom executor, which is told to shut down as the stop delay begins.
    pub(super) fn executor(&self, setup: ExecutorSetup) -> Result<Process, String> {
        let info = &setup.executor;
        let checkpoint = self.profile.info.checkpoint;
        let stop_delay = grace_period(info.shutdown_grace_period)?.unwrap_or(SHUTDOWN_GRACE);
        let mut env = vec![
            ("MESOS_CHECKPOINT", u8::from(checkpoint).to_string()),
            ("MESOS_EXECUTOR_SHUTDOWN_GRACE_PERIOD", format!("{}secs", stop_delay.as_secs_f64())),
        ];
        if checkpoint {
            env.push(("MESOS_RECOVERY_TIMEOUT", "15mins".into()));
            env.push(("MESOS_SUBSCRIPTION_BACKOFF_MAX", "2secs".into()));
        }
        let command = info.command.as_ref().ok_or("a custom executor needs a `command`")?;
        let process = self.process(command, info.container.as_ref(), env)?;
        let supervision = Supervision { stop_delay, ..Supervision::default() };
        Ok(Process { supervision, executor_api: Some(ExecutorApi::Mesos(setup.pack())), ..process })
    }

    fn process(
        &self,
        command: &CommandInfo,
        container: Option<&ContainerInfo>,
        mut env: Vec<(&str, String)>,
    ) -> Result<Process, String> {
        let Profile { user, info, .. } = self.profile;
        if !["", user.as_str(), &info.user].contains(&command.user.as_deref().unwrap_or_default()) {
            return Err(format!(
                "the framework's tasks run as {user}, and a command cannot name another `user`"
            ));
        }
        env.extend([
            ("MESOS_FRAMEWORK_ID", self.profile.id().value),
            ("MESOS_EXECUTOR_ID", self.executor.value.clone()),
            ("MESOS_SLAVE_ID", self.agent.to_string()),
        ]);
        let Container { image, variables: of_container, dir } =
            container.map(Container::of).transpose()?.unwrap_or_default();
        let is_docker = container.is_some_and(|container| container.kind == ContainerType::Docker);
        let mut arguments = command.arguments.iter().cloned();
        let (program, arg0, args) = match command.value.clone() {
            Some(script) if command.shell => (SHELL.into(), Some("sh".into()), vec!["-c".into(), script]),
            // Docker's containerizer alone leaves element 0 out.
            Some(program) if is_docker => (program, None, arguments.collect()),
            Some(program) => (program, arguments.next(), arguments.collect()),
            None if command.shell || image.is_none() => return Err("the command has no `value`".into()),
            None if is_docker => (arguments.next().unwrap_or_default(), None, arguments.collect()),
            None => (String::new(), None, arguments.collect()),
        };
        // To Docker a `value` is one more argument for the entrypoint. To Mesos's own containerizer it is the program.
        let uses_entrypoint = !command.shell && (is_docker || command.value.is_none());
        let env = env.into_iter().map(|(name, value)| (name.into(), value));
        let mount = |volume: &PersistentVolume| Some(Mount { volume: volume.id?, path: volume.path.clone() });
        Ok(Process {
            program,
            arg0,
            args,
            env: env.chain(variables(command)?).chain(of_container).collect(),
            dir,
            image: image.map(|image| Box::new(Image { uses_entrypoint, ..image })),
            remote_files: command.uris.iter().map(remote_file).collect::<Result<_, _>>()?,
            mounts: self.volumes.iter().filter_map(mount).collect(),
            ..Process::default()
        })
    }
}

fn variables(command: &CommandInfo) -> Result<Vec<(String, String)>, String> {
    let pair = |variable: &mesos::Variable| Some((variable.name.clone(), variable.value.clone()?));
    let all: Option<_> = command.variables().map(pair).collect();
    all.map_or_else(|| unsupported("secrets: each variable needs a `value`"), Ok)
}

/// Converts a URI, following the rules of Mesos's fetcher.
fn remote_file(uri: &Uri) -> Result<RemoteFile, String> {
    let value = uri.value.trim();
    let local = |path| (format!("file://{path}"), path);
    let (url, path) = match value.split_once("://") {
        Some((scheme, rest)) if ["http", "https"].contains(&scheme.to_lowercase().as_str()) => {
            (value.into(), rest.split(['?', '#']).next().unwrap_or(rest))
        }
        Some(("file", rest)) => local(rest.strip_prefix("localhost").unwrap_or(rest)),
        None => local(value),
        Some(_) => return unsupported("URIs other than http, https and the agent's own files"),
    };
    if url.starts_with("file://") && !path.starts_with('/') {
        return Err(format!("the URI {value:?} is neither a URL nor an absolute path"));
    }
    let (directory, name) = match &uri.output_file {
        Some(output) if let Some((directory, name)) = output.rsplit_once('/') => (Some(directory), name),
        Some(output) => (None, output.as_str()),
        None => (None, path.rsplit('/').next().unwrap_or(path)),
    };
    let misnamed = |why| format!("a URI needs another `output_file`: {why}");
    let mut file = RemoteFile::new(url, name.parse().map_err(misnamed)?);
    file.folder = directory.map(str::parse).transpose().map_err(misnamed)?;
    file.executable = uri.executable == Some(true);
    if uri.extract && !file.executable {
        file.archive = Archive::named(&file.name).ok();
        file.is_kept = uri.cache != Some(true);
        if file.archive.is_none() && name.ends_with(".gz") {
            return unsupported("extracting a lone .gz file; set `extract` to false");
        }
    }
    Ok(file)
}

fn health_check(check: &mesos::HealthCheck) -> Result<HealthCheck, String> {
    let port = |number: u32, protocol: &Option<String>| match protocol.as_deref() {
        Some("IPv6") => unsupported("checks over IPv6"),
        _ => number.try_into().map(Port::Number).map_err(|_| format!("{number} is not a port")),
    };
    let probe = match (check.kind.as_deref(), &check.command, &check.http, &check.tcp) {
        (Some("COMMAND") | None, Some(command), ..) => Probe::Command(command_line(command)?),
        (Some("HTTP") | None, _, Some(http), _) => {
            let port = port(http.port, &http.protocol)?;
            let path = http.path.clone().unwrap_or("/".into());
            match http.scheme.as_deref() {
                None | Some("http") => Probe::Http(port, path),
                Some("https") => Probe::Https(port, path),
                Some(_) => return Err("a check's scheme is http or https".into()),
            }
        }
        (Some("TCP") | None, .., Some(tcp)) => Probe::Tcp(port(tcp.port, &tcp.protocol)?),
        _ => return Err("a check has the `type` COMMAND, HTTP or TCP, and the field of that name".into()),
    };
    let time = |count| seconds(count).ok_or("a check's times cannot be negative");
    let timeout = time(check.timeout_seconds)?;
    let mut converted = HealthCheck::tcp(Port::Number(0))
        .delay(time(check.delay_seconds)?)
        .interval(time(check.interval_seconds)?.max(limits::SHORTEST_HEALTH_INTERVAL))
        // In Mesos, zero is no limit.
        .timeout(if timeout.is_zero() { limits::LONGEST_WAIT } else { timeout })
        .grace(time(check.grace_period_seconds)?)
        .failures(check.consecutive_failures);
    converted.probe = probe;
    converted.reports_each_failure = true;
    Ok(converted)
}

/// The program and arguments of a check's command, behind `env` if it has variables.
fn command_line(command: &CommandInfo) -> Result<Vec<String>, String> {
    let value = command.value.clone().ok_or("a check's command has no `value`")?;
    let mut words: Vec<_> =
        variables(command)?.into_iter().map(|(name, value)| format!("{name}={value}")).collect();
    if !words.is_empty() {
        words.splice(..0, ["/usr/bin/env".into(), "--".into()]);
    }
    if command.shell {
        words.extend([SHELL.into(), "-c".into(), value]);
    } else {
        words.push(value);
        words.extend(command.arguments.iter().skip(1).cloned());
    }
    Ok(words)
}
