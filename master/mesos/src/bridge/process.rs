//! A command and its container, as one of Tender's processes. What Tender would not honour is an error.

use std::time::Duration;

use serde_json::{Map, Value};
use tender_mesos::json::is_blank;
use tender_mesos::parcels::{ExecutorSetup, Payload};
use tender_mesos::scheduler::Capability;
use tender_mesos::task::{
    self as mesos, CommandInfo, ContainerInfo, ContainerType, DockerImage, TaskInfo, Uri,
};
use tender_mesos::values::{Id, Nanos};
use tender_protocol::messages::Secret;
use tender_protocol::{AgentId, Archive, ExecutorApi, Image, Login, Mount, Process, RemoteFile, Supervision};

use super::checks::health_check;
use super::mesos_resources::Persistent;
use super::profile::Profile;

pub(super) const SHELL: &str = "/bin/sh";
const KILL_GRACE: Duration = Duration::from_secs(3);
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);
/// Any delay before the signal makes the agent report that the task is being stopped.
const TO_REPORT_KILLING: Duration = Duration::from_millis(1);

pub(super) struct Setting<'a> {
    pub(super) profile: &'a Profile,
    pub(super) agent: AgentId,
    pub(super) executor: &'a Id,
    pub(super) volumes: &'a [Persistent],
}

pub(super) fn unsupported<T>(what: &str) -> Result<T, String> {
    Err(format!("Tender does not support {what}"))
}

fn grace_of(given: Option<Nanos>, default: Duration) -> Result<Duration, String> {
    given.map_or(Ok(default), |given| given.duration("a grace period"))
}

impl Setting<'_> {
    pub(super) fn command(&self, task: &TaskInfo) -> Result<Process, String> {
        if !task.limits.as_ref().is_none_or(is_blank) {
            return unsupported("`limits`: a task is held to its resources");
        }
        let command = task.command.as_ref().ok_or("a task of a DEFAULT executor needs a `command`")?;
        let supervision = Supervision {
            health_check: task.health_check.as_ref().map(health_check).transpose()?.map(Box::new),
            plain_check: task
                .check
                .clone()
                .map(|check| health_check(&check.into()))
                .transpose()?
                .map(Box::new),
            max_time: task.max_completion_time.map(|it| it.duration("`max_completion_time`")).transpose()?,
            stop_delay: if self.profile.info.can(Capability::TaskKillingState) {
                TO_REPORT_KILLING
            } else {
                Duration::ZERO
            },
        };
        let grace = grace_of(task.kill_policy.as_ref().and_then(|policy| policy.grace_period), KILL_GRACE)?;
        let process = self.process(command, task.container.as_ref(), Vec::new())?;
        Ok(Process {
            grace,
            supervision,
            executor_api: Some(ExecutorApi::Mesos(Default::default())),
            ..process
        })
    }

    /// It is told to shut down as the stop delay begins.
    pub(super) fn executor(&self, briefing: ExecutorSetup) -> Result<Process, String> {
        let (info, checkpoint) = (&briefing.executor, self.profile.info.checkpoint);
        let stop_delay = grace_of(info.shutdown_grace_period, SHUTDOWN_GRACE)?;
        let mut env = vec![
            ("MESOS_CHECKPOINT", u8::from(checkpoint).to_string()),
            ("MESOS_EXECUTOR_SHUTDOWN_GRACE_PERIOD", format!("{}secs", stop_delay.as_secs_f64())),
        ];
        if checkpoint {
            env.extend([
                ("MESOS_RECOVERY_TIMEOUT", "15mins".into()),
                ("MESOS_SUBSCRIPTION_BACKOFF_MAX", "2secs".into()),
            ]);
        }
        let process = self.process(
            info.command.as_ref().ok_or("a custom executor needs a `command`")?,
            info.container.as_ref(),
            env,
        )?;
        let supervision = Supervision { stop_delay, ..Supervision::default() };
        Ok(Process { supervision, executor_api: Some(ExecutorApi::Mesos(briefing.pack())), ..process })
    }

    fn process(
        &self,
        command: &CommandInfo,
        container: Option<&ContainerInfo>,
        mut env: Vec<(&str, String)>,
    ) -> Result<Process, String> {
        let Profile { user, info, .. } = self.profile;
        if command
            .user
            .as_ref()
            .is_some_and(|named| !["", user.as_str(), &info.user].contains(&named.as_str()))
        {
            return Err(format!(
                "the framework's tasks run as {user}, and a command cannot name another `user`"
            ));
        }
        env.extend([
            ("MESOS_FRAMEWORK_ID", self.profile.id().value),
            ("MESOS_EXECUTOR_ID", self.executor.value.clone()),
            ("MESOS_SLAVE_ID", self.agent.to_string()),
        ]);
        let mut image = container.map(image_of).transpose()?.flatten();
        let is_docker = container.is_some_and(|it| it.kind == ContainerType::Docker);
        let mut arguments = command.arguments.iter().cloned();
        let (program, arg0) = match &command.value {
            Some(_) if command.shell => (SHELL.into(), Some("sh".into())),
            // Docker's containerizer alone leaves element 0 out.
            Some(program) => (program.clone(), if is_docker { None } else { arguments.next() }),
            None if command.shell || image.is_none() => return Err("the command has no `value`".into()),
            None => (arguments.next().unwrap_or_default(), None),
        };
        image.iter_mut().for_each(|image| image.uses_entrypoint = command.value.is_none());
        Ok(Process {
            program,
            arg0,
            args: command
                .value
                .clone()
                .filter(|_| command.shell)
                .map_or_else(|| arguments.collect(), |script| vec!["-c".into(), script]),
            env: env
                .into_iter()
                .map(|(name, value)| (name.into(), value))
                .chain(variables(command)?)
                .collect(),
            image: image.map(Box::new),
            remote_files: command.uris.iter().map(remote_file).collect::<Result<_, _>>()?,
            mounts: self
                .volumes
                .iter()
                .filter_map(|it| Some(Mount { volume: it.id?, path: it.path.clone() }))
                .collect(),
            ..Process::default()
        })
    }
}

pub(super) fn variables(command: &CommandInfo) -> Result<Vec<(String, String)>, String> {
    let all: Option<_> = command.variables().map(|it| Some((it.name.clone(), it.value.clone()?))).collect();
    all.map_or_else(|| unsupported("secrets: each variable needs a `value`"), Ok)
}

/// Refuses those of Mesos's settings that Tender has no counterpart of.
pub(super) fn check_container(container: &ContainerInfo) -> Result<(), String> {
    let check = |fields: &Map<String, Value>, known: &[&str]| match known
        .iter()
        .find(|key| !fields.get(**key).is_none_or(is_blank))
    {
        Some(key) => unsupported(&format!("`{key}` in a container")),
        None => Ok(()),
    };
    check(
        &container.rest,
        &["volumes", "hostname", "network_infos", "linux_info", "rlimit_info", "tty_info"],
    )?;
    container.docker.iter().try_for_each(|docker| match docker.network.as_deref() {
        None | Some("HOST") => {
            check(&docker.rest, &["port_mappings", "privileged", "parameters", "volume_driver"])
        }
        Some(_) => unsupported("any network but HOST"),
    })
}

fn image_of(container: &ContainerInfo) -> Result<Option<Image>, String> {
    check_container(container)?;
    let (name, credential) = match (
        container.kind,
        &container.docker,
        container.mesos.as_ref().and_then(|it| it.image.as_ref()),
    ) {
        (ContainerType::Docker, Some(docker), _) => (&docker.image, None),
        (ContainerType::Docker, None, _) => return Err("a container of type DOCKER needs `docker`".into()),
        (ContainerType::Mesos, _, None) => return Ok(None),
        (
            ContainerType::Mesos,
            _,
            Some(mesos::Image { docker: Some(DockerImage { name, credential, config: None }), .. }),
        ) => (name, credential.clone()),
        (ContainerType::Mesos, _, Some(_)) => return unsupported("APPC images, or an image's `config`"),
    };
    let login =
        credential.map(|it| Login { user: it.principal, password: Secret(it.secret.unwrap_or_default()) });
    Ok(Some(Image { login, ..Image::new(name.parse().map_err(|why| format!("{why}"))?) }))
}

fn remote_file(uri: &Uri) -> Result<RemoteFile, String> {
    let (value, local) = (uri.value.trim(), |path| (format!("file://{path}"), path));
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
    let (folder, name) = match &uri.output_file {
        Some(output) => {
            output.rsplit_once('/').map_or((None, output.as_str()), |(folder, name)| (Some(folder), name))
        }
        None => (None, path.rsplit('/').next().unwrap_or(path)),
    };
    let misnamed = |why| format!("a URI needs another `output_file`: {why}");
    let mut file = RemoteFile::new(url, name.parse().map_err(misnamed)?);
    (file.folder, file.executable) =
        (folder.map(str::parse).transpose().map_err(misnamed)?, uri.executable == Some(true));
    if uri.extract && !file.executable {
        (file.archive, file.is_kept) = (Archive::named(&file.name).ok(), uri.cache != Some(true));
        if file.archive.is_none() && name.ends_with(".gz") {
            return unsupported("extracting a lone .gz file; set `extract` to false");
        }
    }
    Ok(file)
}
