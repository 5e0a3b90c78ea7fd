//! Handing a scheduler to the cluster.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use tender_net::{LeaderDiscovery, Link, LinkError};
use tender_protocol::crypto::Seal;
use tender_protocol::messages::executor::TASK_VARIABLE;
use tender_protocol::messages::request::{Reply, Request, wrong_reply};
use tender_protocol::messages::schedules::ScheduleView;
use tender_protocol::messages::submission::{self, Dependency, Receipt, Submission};
use tender_protocol::messages::views::{Ending, FrameworkState};
use tender_protocol::messages::{PeerKind, Secret};
use tender_protocol::{Blob, Digest, Process, ShippedFile, Term};
use tender_sys::{Backoff, blocking};

use super::files::{self, Source, Sources};
use crate::{Access, Constraint, Error, Framework, FrameworkId, Resources, SandboxPath, TaskId, Timetable};

const DEFAULT_RESOURCES: &str = "mem:64";
/// What [`Driver::secret`] has sealed is in this file of the sandbox, and its key in this variable.
const SEALED_FILE: &str = "orders.sealed";
const KEY_VARIABLE: &str = "TENDER_ORDERS_KEY";
/// A submission is tried this often once a leader has been found.
const ATTEMPTS: usize = 5;

/// A scheduler for the cluster to run, so that its framework does not depend on the machine that submitted it.
///
/// The driver runs as a task, and finds an access file for its own framework through [`Access::discover`]. Its exit
/// status is the framework's. If it is killed or its agent is lost, it is started again, and
/// [`Scheduler::resume`](crate::Scheduler::resume) gives it what the last run has left.
///
/// ```no_run
/// # use tender_sdk::{Access, Driver, Framework, Scheduler};
/// # async fn run() -> Result<(), tender_sdk::Error> {
/// let (access, framework) = (Access::discover()?, Framework::new("nightly"));
/// if !Driver::is_this_process() {
///     println!("{}", Driver::this_program().submit(&access, framework).await?.id);
///     return Ok(());
/// }
/// let (scheduler, events, inheritance) = Scheduler::resume(&access, framework).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Driver {
    wire: submission::Driver,
    entries: Vec<SandboxEntry>,
}

/// Something to put in a driver's sandbox.
#[derive(Clone, Debug)]
enum SandboxEntry {
    /// A program on this machine, and its name in the sandbox.
    Program(PathBuf, String),
    /// A directory of the sandbox, and the file or directory to copy into it.
    Path(PathBuf, PathBuf),
    /// A name in the sandbox, and the content of that file.
    Content(String, Bytes),
}

impl Driver {
    /// Runs a program that is on the agents' `PATH`, or among its [files](Driver::file).
    pub fn new(program: impl Into<String>) -> Self {
        let wire = submission::Driver {
            process: Process { program: program.into(), grace: super::task::GRACE, ..Process::default() },
            resources: DEFAULT_RESOURCES.parse().expect("those are resources"),
            constraints: Vec::new(),
            retries: 10,
            is_supervised: false,
            outstays_drains: false,
            after: BTreeMap::new(),
        };
        Driver { wire, entries: Vec::new() }
    }

    /// Runs the very build that is running, under the name by which it was called.
    pub fn this_program() -> Self {
        let called = PathBuf::from(std::env::args_os().next().unwrap_or_default());
        Self::program_at(files::THIS_PROGRAM.into(), &called)
    }

    /// Runs a copy of the program at `source` on this machine, under the last part of `called` as its name.
    pub fn program_at(source: PathBuf, called: &Path) -> Self {
        let name = called.file_name().and_then(|name| name.to_str()).unwrap_or("driver");
        Driver {
            entries: vec![SandboxEntry::Program(source, name.into())],
            ..Driver::new(format!("./{name}"))
        }
    }

    /// Whether the cluster has started this process as a driver.
    ///
    /// A driver should not handle SIGTERM: that means that another run is taking its place.
    pub fn is_this_process() -> bool {
        Self::this_run().is_some()
    }

    pub(super) fn this_run() -> Option<TaskId> {
        std::env::var(TASK_VARIABLE).ok()?.parse().ok().filter(|&task| TaskId::is_driver(task))
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.wire.process.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets an environment variable. The masters store variables and arguments encrypted, and files as they are.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.wire.process.env.push((name.into(), value.into()));
        self
    }

    /// Puts a copy of a file or a directory in its sandbox, under the last part of its path.
    pub fn file(self, path: impl Into<PathBuf>) -> Self {
        self.file_in("", path)
    }

    /// Like [`Driver::file`], in a directory of the sandbox.
    pub fn file_in(mut self, dir: impl Into<PathBuf>, path: impl Into<PathBuf>) -> Self {
        self.entries.push(SandboxEntry::Path(dir.into(), path.into()));
        self
    }

    /// Puts a file with this content in its sandbox.
    pub fn content(mut self, name: impl Into<String>, content: impl Into<Bytes>) -> Self {
        self.entries.push(SandboxEntry::Content(name.into(), content.into()));
        self
    }

    /// Hands the driver one value of any size that may hold secrets, which it gets from [`Driver::read_secret`].
    ///
    /// Files are cached as they are. So this one is encrypted, with a key that the masters encrypt in turn, and erase
    /// when the framework ends.
    pub fn secret(self, content: &[u8], access: &Access) -> Self {
        // The same content must make the same driver, or a service would never be unchanged. The token keeps
        // whoever finds it sealed from trying guesses.
        let key = access.token().derive(&Digest::of(content).to_string());
        let sealed = Seal::new(&key).close(content);
        self.content(SEALED_FILE, sealed).env(KEY_VARIABLE, key.0)
    }

    /// In a driver: what was given to [`Driver::secret`], if anything was.
    pub fn read_secret() -> io::Result<Option<Vec<u8>>> {
        let Ok(key) = std::env::var(KEY_VARIABLE) else { return Ok(None) };
        let opened = Seal::new(&Secret(key)).open(&std::fs::read(SEALED_FILE)?);
        opened.map(Some).ok_or_else(|| io::Error::other("the driver's secret is damaged"))
    }

    /// What the driver holds while it runs. The default is `mem:64`, which leaves every CPU to the tasks.
    ///
    /// Without CPUs it may use idle ones, and on a busy agent has the weight of a twentieth of one. A driver that
    /// computes should ask for some.
    pub fn resources(mut self, resources: Resources) -> Self {
        self.wire.resources = resources;
        self
    }

    /// Makes the driver run only on agents that meet this constraint, and every other.
    pub fn constraint(mut self, constraint: Constraint) -> Self {
        self.wire.constraints.push(constraint);
        self
    }

    /// How often in a row it is started again after a crash, before its framework has failed. The default is ten.
    /// The loss of its agent is no crash, and nor is an exit.
    pub fn retries(mut self, retries: u32) -> Self {
        self.wire.retries = retries;
        self
    }

    /// Makes an exit with a failure count as a crash, so that the framework and its tasks outlive it.
    pub fn supervise(mut self) -> Self {
        self.wire.is_supervised = true;
        self
    }

    /// For a scheduler that prints a result: its agent keeps all of its standard output, and not only the end.
    pub fn keep_all_output(mut self) -> Self {
        self.wire.process.keeps_stdout = true;
        self
    }

    /// Declares a file or a directory in its sandbox to be a result, as [`Command::result`](crate::Command::result)
    /// does for a task.
    pub fn result(mut self, path: SandboxPath) -> Self {
        self.wire.process.results.push(path);
        self
    }

    /// For a scheduler that loses work when it is restarted: on a draining agent it stays until the deadline. Others
    /// move as soon as they fit elsewhere.
    pub fn outstay_drains(mut self) -> Self {
        self.wire.outstays_drains = true;
        self
    }

    /// Has it wait, holding nothing, until that framework has succeeded. If that one does not, this one is cancelled.
    pub fn after(mut self, framework: FrameworkId) -> Self {
        self.wire.after.insert(framework, Dependency::Success);
        self
    }

    /// Has it wait, holding nothing, until that framework has ended in any way.
    pub fn after_any(mut self, framework: FrameworkId) -> Self {
        self.wire.after.entry(framework).or_insert(Dependency::AnyEnd);
        self
    }

    /// Submits the driver, and completes once most masters have stored it with its files. It may then have to wait for
    /// its turn.
    pub async fn submit(self, access: &Access, framework: Framework) -> Result<Receipt, Error> {
        let info = Box::new(framework.into_info()?);
        match self.hand_over(access, |driver| Submission::Framework(info, driver)).await? {
            Reply::Submitted(receipt) => Ok(receipt),
            _ => Err(wrong_reply()),
        }
    }

    /// Has the masters submit the driver whenever the timetable says, each time as a framework of its own.
    pub async fn schedule(
        self,
        access: &Access,
        framework: Framework,
        timetable: Timetable,
    ) -> Result<Box<ScheduleView>, Error> {
        let info = Box::new(framework.into_info()?);
        match self.hand_over(access, |driver| Submission::Schedule(info, driver, timetable)).await? {
            Reply::Schedule(Some(schedule)) => Ok(schedule),
            _ => Err(wrong_reply()),
        }
    }

    /// Sends the driver and its files in a submission, and tries again if the leader changes meanwhile.
    async fn hand_over(
        self,
        access: &Access,
        wrap: impl FnOnce(Box<submission::Driver>) -> Submission,
    ) -> Result<Reply, Error> {
        let Driver { mut wire, entries } = self;
        let found =
            blocking(|| entries.into_iter().map(SandboxEntry::scan).collect::<Result<Vec<_>, _>>()).await?;
        let mut sources = Sources::new();
        for (source, file) in found.into_iter().flatten() {
            sources.insert(file.blob, source);
            wire.process.files.push(file);
        }
        let mut submission = wrap(Box::new(wire));
        submission.check()?;

        let mut discovery = LeaderDiscovery::start(access.clone(), PeerKind::Client, Term::default());
        let (mut backoff, mut attempts) = (Backoff::default(), 0);
        loop {
            let outcome = match discovery.leader().await {
                Ok((link, _control)) => {
                    let outcome = async {
                        drop_succeeded(&link, &mut submission).await?;
                        files::submit(&link, &submission, &sources).await
                    }
                    .await;
                    link.hang_up().await;
                    outcome
                }
                Err(error) if attempts == 0 => return Err(Error::from_link(error)),
                Err(error) => Err(error),
            };
            attempts += 1;
            match outcome {
                Ok(reply) => return Ok(reply),
                Err(error) if error.is_final() => return Err(Error::from_link(error)),
                Err(error) if attempts == ATTEMPTS => {
                    let listing = if matches!(submission, Submission::Schedule(..)) {
                        "schedules"
                    } else {
                        "frameworks"
                    };
                    let why = format!("{error}; `tender {listing}` says whether it was submitted");
                    return Err(Error::Unreachable(why));
                }
                Err(_) => backoff.wait().await,
            }
        }
    }
}

/// Leaves out the dependencies that have succeeded. Of an old one only the history knows that, and the log must not
/// depend on the history.
async fn drop_succeeded(link: &Link, submission: &mut Submission) -> Result<(), LinkError> {
    let Submission::Framework(_, driver) = submission else { return Ok(()) };
    for id in Vec::from_iter(driver.after.keys().copied()) {
        if let Reply::FrameworkDetail(detail) = link.request(&Request::InspectFramework(id)).await?
            && detail.framework.state == FrameworkState::Ended(Ending::Finished)
        {
            driver.after.remove(&id);
        }
    }
    Ok(())
}

impl SandboxEntry {
    /// Finds and hashes the entry's files. It blocks.
    fn scan(self) -> Result<Vec<(Source, ShippedFile)>, Error> {
        Ok(match self {
            SandboxEntry::Program(source, name) => vec![files::describe(&source, Path::new(&name))?],
            SandboxEntry::Path(dir, path) => files::scan(&path, &dir)?.1,
            SandboxEntry::Content(name, content) => {
                let blob = Blob { digest: Digest::of(&content), size: content.len() as u64 };
                vec![(Source::Memory(content), ShippedFile::new(name.parse()?, blob, 0o644))]
            }
        })
    }
}
