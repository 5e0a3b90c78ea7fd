//! Bringing the files that `--collect` names back from the tasks that have ended.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tender_sdk::{
    AgentId, Error, FileKind, Reason, Refusal, Sandbox, SandboxPath, Scheduler, TaskId, TaskState,
};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::indexes::Reruns;

/// How many tasks' files are copied at once.
pub const CONCURRENT_TASKS: usize = 16;
/// With this many tasks yet to be collected from, no more are launched.
const MAX_BACKLOG: usize = 1024;

/// The collecting of a job's results.
pub(crate) struct Collector {
    scheduler: Scheduler,
    paths: Arc<[SandboxPath]>,
    /// Where the results go, unless they stay on the agents.
    into: Option<PathBuf>,
    permits: Arc<Semaphore>,
    copying: JoinSet<(TaskId, Outcome)>,
    progress: Progress,
}

/// How far the collecting has come. A detached job's checkpoint holds it.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    pending: BTreeMap<TaskId, Ended>,
    /// The tasks whose results have not all been copied.
    incomplete: Reruns,
}

/// A task whose files are to be collected.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Ended {
    pub(crate) index: u64,
    pub(crate) agent: AgentId,
    /// Whether it has succeeded, so that all the paths must be there.
    pub(crate) has_succeeded: bool,
}

/// What has come of copying one task's files.
#[derive(Default)]
pub struct Outcome {
    /// What its user is to be told.
    pub notes: Vec<String>,
    /// Whether anything was copied, or found at all.
    pub has_found_any: bool,
    /// Whether data is missing from the copy.
    pub is_incomplete: bool,
}

/// Whether a task in this state has had a process, and so can have made files.
pub fn has_run(state: TaskState, reason: Option<&Reason>) -> bool {
    !matches!(state, TaskState::Staging | TaskState::NeverStarted | TaskState::Invalid)
        && !reason.is_some_and(Reason::precedes_start)
}

/// Copies paths from a task's sandbox into `dir`. A path that is not there is a fault only if it `is_required`.
pub async fn copy(
    sandbox: &Sandbox,
    paths: &[SandboxPath],
    dir: &std::path::Path,
    is_required: bool,
) -> Outcome {
    let mut outcome = Outcome::default();
    for path in paths {
        match sandbox.save(path, dir).await {
            Ok(saved) => {
                outcome.has_found_any = true;
                let unreadable = saved.skipped.iter().find(|file| file.kind == FileKind::Unreadable);
                outcome.is_incomplete |= unreadable.is_some();
                outcome.notes.extend(unreadable.or(saved.skipped.first()).map(|first| {
                    let why = if unreadable.is_some() {
                        "cannot be read"
                    } else {
                        "is neither a file nor a relative link to one in the sandbox"
                    };
                    let more = match saved.skipped.len() - 1 {
                        0 => String::new(),
                        more => format!(", as are {more} more files"),
                    };
                    format!("{:?} of {} {why}, so it is left out{more}", first.path.as_str(), sandbox.task())
                }));
            }
            Err(Error::Refused(Refusal::NotFound(_))) if !is_required => {}
            Err(error) => {
                outcome.is_incomplete = true;
                outcome.notes.push(error.to_string());
            }
        }
    }
    outcome
}

impl Collector {
    /// A collector that goes on with what an earlier driver has left.
    pub(crate) fn new(
        scheduler: Scheduler,
        paths: &[SandboxPath],
        into: Option<PathBuf>,
        mut progress: Progress,
    ) -> Self {
        let pending = std::mem::take(&mut progress.pending);
        let (paths, permits) = (paths.into(), Semaphore::new(CONCURRENT_TASKS).into());
        let mut collector = Collector { scheduler, paths, into, permits, copying: JoinSet::new(), progress };
        for (task, ended) in pending {
            collector.collect(task, ended);
        }
        collector
    }

    pub(crate) fn collect(&mut self, task: TaskId, ended: Ended) {
        let Some(into) = &self.into else { return };
        let (paths, dir) = (self.paths.clone(), into.join(ended.index.to_string()));
        let (sandbox, permits) = (self.scheduler.sandbox(task, ended.agent), self.permits.clone());
        self.progress.pending.insert(task, ended);
        self.copying.spawn(async move {
            let _permit = permits.acquire().await;
            (task, copy(&sandbox, &paths, &dir, ended.has_succeeded).await)
        });
    }

    /// Gives up on the tasks so far, as when a gang is to run again: their files must not replace later ones.
    pub(crate) async fn reset(&mut self) {
        self.copying.shutdown().await;
        self.progress = Progress::default();
    }

    /// Waits until one task's files are copied, and gives what to say of that; nothing if none is pending. It is
    /// cancel-safe.
    pub(crate) async fn next_collected(&mut self) -> Option<Vec<String>> {
        let (task, outcome) = self.copying.join_next().await?.expect("copying does not panic");
        if let Some(ended) = self.progress.pending.remove(&task).filter(|_| outcome.is_incomplete) {
            self.progress.incomplete.insert(ended.index);
        }
        Some(outcome.notes)
    }

    pub(crate) fn progress(&self) -> &Progress {
        &self.progress
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.copying.is_empty()
    }

    /// Whether so much waits to be copied that no more tasks should be launched.
    pub(crate) fn is_behind(&self) -> bool {
        self.copying.len() > MAX_BACKLOG
    }

    /// The tasks whose results have not all been copied.
    pub(crate) fn incomplete(&self) -> &Reruns {
        &self.progress.incomplete
    }
}
