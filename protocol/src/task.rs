//! What a task is to run, and the rules that a launch must meet.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::codec::{self, Versioned};
use crate::compat::{ExecutorApi, check_note_length};
use crate::limits::{
    COMMAND_BYTES, DATA_BYTES, FILE_BYTES, FILES_PER_TASK, LONGEST_GRACE, PATH_BYTES, SECRETS_PER_TASK,
    TASK_NOTE_BYTES,
};
use crate::names::checked_text;
use crate::{
    Amount, Bind, Digest, Health, HealthCheck, Image, Invalid, Kind, Mount, Name, Quantities, RemoteFile,
    Resources, SecretRef, Stdin, TaskId, invalid,
};

/// Everything that is needed to start a task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskSpec {
    /// The id that the scheduler has given the task.
    pub id: TaskId,
    /// A name for listings.
    pub name: Option<Name>,
    /// What the task holds while it is live.
    pub resources: Resources,
    /// What the task runs.
    pub work: Work,
    /// Opaque data that the agent keeps with the task, so that it outlives schedulers and leaders. Only the Mesos
    /// gateway sets it.
    pub note: Bytes,
    /// The part of the resources that is not to count against the pool's reservations. Only the Mesos gateway sets it.
    pub unreserved: Option<Box<Quantities>>,
}

/// What a task runs. An executor is itself a task, so it is offered, accounted for, reported and killed like any other.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Assigned)]
pub enum Work {
    /// A process whose exit ends the task.
    Command(Process),
    /// A process that connects to its agent to be given tasks.
    Executor(Process),
    /// Work for an executor of the same framework on the same agent.
    Assigned {
        /// The executor that is to do the work.
        executor: TaskId,
        /// What the executor is handed.
        data: Bytes,
    },
}

/// [`Work`] without its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Versioned)]
#[original(..=Assigned)]
pub enum TaskKind {
    /// A process whose exit ends the task.
    Command,
    /// A process that is given other tasks to run.
    Executor,
    /// Work for this executor.
    Assigned(TaskId),
}

/// A process to start in a sandbox, with its files and its supervision.
#[derive(Clone, Debug, Default, PartialEq, Eq, Versioned)]
pub struct Process {
    /// The program to run. It is empty for an image's own command.
    pub program: String,
    /// What the program is told that it is called, in place of `program`. It is ignored in a container.
    pub arg0: Option<String>,
    /// The arguments that follow the program's name.
    pub args: Vec<String>,
    /// The environment variables to set, each a name and a value.
    pub env: Vec<(String, String)>,
    /// The uploaded files to copy into the sandbox.
    pub files: Vec<ShippedFile>,
    /// The time from SIGTERM to SIGKILL.
    pub grace: Duration,
    /// Whether the first byte on each output stream causes a status.
    pub announce_output: bool,
    /// The image to run in, if it runs in a container.
    pub image: Option<Box<Image>>,
    /// The files to fetch into the sandbox from URLs.
    pub remote_files: Vec<RemoteFile>,
    /// Where the process finds its volumes.
    pub mounts: Vec<Mount>,
    /// The checks and time limits that apply while it runs.
    pub supervision: Supervision,
    /// The API that the process expects of its agent, if not Tender's. Only the Mesos gateway sets it.
    pub executor_api: Option<ExecutorApi>,
    /// The directory that it starts in, in place of its sandbox.
    #[since(2)]
    pub dir: Option<String>,
    /// Whether its standard output is a result, of which no part is to be rotated away.
    #[since(2, optional)]
    pub keeps_stdout: bool,
    /// The files and directories in its sandbox that are kept, with its logs, if the autoscaler stops its agent.
    #[since(2, optional)]
    pub results: Vec<SandboxPath>,
    /// Its standard input.
    #[since(2)]
    pub stdin: Stdin,
    /// Whether it gets a pipe in place of [`Stdin::Null`] on an agent that can give it one.
    #[since(2, optional)]
    pub prefers_pipe: bool,
    /// Its user's secrets that it finds in its environment. The master adds their values as it sends the launch.
    #[since(2)]
    pub secrets: Vec<SecretRef>,
}

/// What is done for a process while it runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Supervision {
    /// The check that decides whether the task is healthy.
    pub health_check: Option<Box<HealthCheck>>,
    /// How long the process may run.
    pub max_time: Option<Duration>,
    /// The time from a kill to SIGTERM.
    pub stop_delay: Duration,
    /// A check whose changing results are only reported. Its grace and failures are unused. Only the Mesos gateway sets
    /// it.
    pub plain_check: Option<Box<HealthCheck>>,
}

/// An uploaded file, and how its copy appears in a sandbox.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
pub struct ShippedFile {
    /// Where in the sandbox the copy goes.
    pub path: SandboxPath,
    /// The file's content.
    pub blob: Blob,
    /// Whether the copy may be executed.
    pub executable: bool,
    /// The rights of group and others that a file usually gives and this one does not, as in a umask.
    #[since(2, optional)]
    pub withheld: u8,
}

impl ShippedFile {
    /// Describes a file that has this mode. Its copy is writable for its owner alone, and no more open than the
    /// original.
    pub fn new(path: SandboxPath, blob: Blob, mode: u32) -> Self {
        let usual = ShippedFile { path, blob, executable: mode & 0o111 != 0, withheld: 0 };
        ShippedFile { withheld: (usual.mode() & !mode & 0o077) as u8, ..usual }
    }

    /// The mode of the file's copy in a sandbox.
    pub fn mode(&self) -> u32 {
        (if self.executable { 0o755 } else { 0o644 }) & !u32::from(self.withheld & 0o077)
    }
}

/// Names the content of an uploaded file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Blob {
    /// The hash of the content.
    pub digest: Digest,
    /// The length of the content, in bytes.
    pub size: u64,
}

checked_text!(
    /// A relative path that stays inside a sandbox.
    SandboxPath, check_path
);

impl SandboxPath {
    /// The names that lead to it from the top of the sandbox, without any `.` or empty one.
    pub fn parts(&self) -> impl Iterator<Item = &str> {
        self.as_str().split('/').filter(|part| !matches!(*part, "" | "."))
    }

    /// The names that lead from `root` to this path, if it is at or below that.
    pub fn below(&self, root: &SandboxPath) -> Option<impl Iterator<Item = &str> + use<'_>> {
        let mut parts = self.parts();
        root.parts().all(|part| parts.next() == Some(part)).then_some(parts)
    }

    /// The sandbox itself.
    pub fn top() -> Self {
        SandboxPath(".".into())
    }

    /// The path of a name in this directory, spelt without `.` or repeated slashes.
    pub fn join(&self, name: &str) -> Result<Self, Invalid> {
        let parts = Vec::from_iter(self.parts().chain(Some(name).filter(|name| !name.is_empty())));
        if parts.is_empty() { Ok(Self::top()) } else { parts.join("/").parse() }
    }
}

fn check_path(path: &str) -> Result<(), Invalid> {
    let escapes = path.starts_with('/') || path.split('/').any(|part| part == "..");
    if path.len() > PATH_BYTES {
        Err(invalid!("a path of {} bytes is too long; the limit is {PATH_BYTES}", path.len()))
    } else if path.is_empty() || path.contains('\0') || escapes {
        Err(invalid!("{path:?} is not a relative path inside the sandbox"))
    } else {
        Ok(())
    }
}

impl TaskSpec {
    /// Checks the rules that do not depend on the state of the cluster.
    pub fn check(&self) -> Result<(), Invalid> {
        self.resources.check_for_task()?;
        check_note_length(self.note.len(), TASK_NOTE_BYTES)?;
        if self.unreserved.as_ref().is_some_and(|part| !self.resources.quantities().contains(part)) {
            return Err(invalid!("more is unreserved than the task holds"));
        }
        match &self.work {
            // In Mesos an executor may live on its tasks' resources alone.
            Work::Executor(process) if process.executor_api.is_some() => process.check(&self.resources),
            Work::Command(_) | Work::Executor(_) if self.resources.quantities().is_empty() => {
                Err(invalid!("a task must ask for some resource"))
            }
            Work::Command(process) | Work::Executor(process) => process.check(&self.resources),
            // A process sees the GPUs that it started with, and no others.
            Work::Assigned { .. } if self.resources.get(&Kind::Gpus) > Amount::ZERO => {
                Err(invalid!("a task in an executor cannot have GPUs of its own; give them to the executor"))
            }
            Work::Assigned { data, .. } => Work::check_data(data),
        }
    }
}

impl Work {
    /// The process that is started, unless the work is for an executor.
    pub fn process(&self) -> Option<&Process> {
        let (Work::Command(process) | Work::Executor(process)) = self else { return None };
        Some(process)
    }

    /// The time limit of the process, if there is one and it has any.
    pub fn max_time(&self) -> Option<Duration> {
        self.process()?.supervision.max_time
    }

    /// Which kind of work this is.
    pub fn kind(&self) -> TaskKind {
        match self {
            Work::Command(_) => TaskKind::Command,
            Work::Executor(_) => TaskKind::Executor,
            Work::Assigned { executor, .. } => TaskKind::Assigned(*executor),
        }
    }

    /// The health that a task has before any check has run.
    pub fn first_health(&self) -> Health {
        let Some(process) = self.process() else { return Health::Unchecked };
        if process.supervision.health_check.is_some() { Health::Starting } else { Health::Unchecked }
    }

    /// Checks what a scheduler and an executor send each other.
    pub fn check_data(data: &[u8]) -> Result<(), Invalid> {
        if data.len() > DATA_BYTES {
            return Err(invalid!("{} bytes of data are too many; the limit is {DATA_BYTES}", data.len()));
        }
        Ok(())
    }
}

impl Supervision {
    /// The health check and the plain check, as far as there are any.
    pub fn checks(&self) -> impl Iterator<Item = &HealthCheck> {
        self.health_check.as_deref().into_iter().chain(self.plain_check.as_deref())
    }
}

impl Process {
    /// Checks the process for a task that holds these resources.
    pub fn check(&self, held: &Resources) -> Result<(), Invalid> {
        let env = self.env.iter().flat_map(|(name, value)| [name, value]);
        let texts =
            [&self.program].into_iter().chain(&self.arg0).chain(&self.dir).chain(&self.args).chain(env);
        let paths = self.files.iter().map(|file| &file.path).chain(&self.results).map(SandboxPath::as_str);
        let bytes = texts.clone().map(String::as_str).chain(paths).map(|text| text.len() + 1).sum::<usize>()
            + codec::encoded_len(&(&self.image, &self.remote_files, &self.mounts, &self.supervision));
        if bytes > COMMAND_BYTES {
            Err(invalid!("the command is {bytes} bytes long; the limit is {COMMAND_BYTES}"))
        } else if self.program.is_empty() && self.image.is_none() {
            Err(invalid!("the program's name is empty"))
        } else if self.secrets.len() > SECRETS_PER_TASK {
            Err(invalid!("a task can have at most {SECRETS_PER_TASK} secrets"))
        } else if self.dir.as_deref() == Some("") {
            Err(invalid!("the name of the task's working directory is empty"))
        } else if texts.into_iter().any(|text| text.contains('\0')) {
            Err(invalid!("the command holds a NUL character"))
        } else if self.env.iter().any(|(name, _)| name.is_empty() || name.contains('=')) {
            Err(invalid!("an environment variable's name is empty or holds ="))
        } else if self.grace.max(self.supervision.stop_delay) > LONGEST_GRACE {
            Err(invalid!("the grace period or the stop delay is over {}s", LONGEST_GRACE.as_secs()))
        } else {
            if let Some(ExecutorApi::Mesos(setup)) = &self.executor_api {
                Work::check_data(setup)?;
            }
            let ports = held.get(&Kind::Ports).milli() / 1000;
            self.supervision.checks().try_for_each(|check| check.check(ports))?;
            self.check_files()?;
            Bind::check_all(self)?;
            Mount::check_all(self, held)
        }
    }

    /// The secrets whose values it needs: those of its environment, and its image's login.
    pub fn all_secrets(&self) -> impl Iterator<Item = &SecretRef> {
        self.secrets.iter().chain(self.image.as_ref().and_then(|image| image.login_secret.as_ref()))
    }

    fn check_files(&self) -> Result<(), Invalid> {
        if self.files.len() + self.remote_files.len() > FILES_PER_TASK {
            return Err(invalid!("a task can have at most {FILES_PER_TASK} files"));
        }
        let mut paths = std::collections::BTreeSet::new();
        for file in &self.files {
            Blob::check_size(file.blob.size)?;
            if !paths.insert(&file.path) {
                return Err(invalid!("two files are named {:?}", file.path.as_str()));
            }
        }
        Ok(())
    }
}

impl Blob {
    /// Checks that a file of this size may be uploaded.
    pub fn check_size(size: u64) -> Result<(), Invalid> {
        if size > FILE_BYTES {
            return Err(invalid!("the file is larger than the limit of {} GiB", FILE_BYTES >> 30));
        }
        Ok(())
    }
}

impl fmt::Display for TaskKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            TaskKind::Command => "command",
            TaskKind::Executor => "executor",
            TaskKind::Assigned(_) => "assigned",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_no_more_open_than_its_original() {
        let blob = Blob { digest: Digest([0; 32]), size: 0 };
        let copy = |mode| ShippedFile::new("f".parse().unwrap(), blob, mode).mode();
        let originals = [0o600, 0o400, 0o640, 0o664, 0o700, 0o750, 0o4777];
        assert_eq!(originals.map(copy), [0o600, 0o600, 0o640, 0o644, 0o700, 0o750, 0o755]);
    }

    #[test]
    fn a_sandbox_path_cannot_climb_out() {
        for bad in ["", "/etc/passwd", "..", "a/../../b", "a\0"] {
            assert!(bad.parse::<SandboxPath>().is_err(), "{bad:?}");
        }
        for good in ["my notes.txt", "./out/a..b", "..hidden"] {
            assert!(good.parse::<SandboxPath>().is_ok(), "{good:?}");
        }
    }
}
