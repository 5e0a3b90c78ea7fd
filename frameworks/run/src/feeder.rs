//! Passing the job's standard input on to its first task.

use std::io;
use std::sync::Arc;

use anyhow::Result;
use tender_framework_base::stdin::{self, RawMode, Source};
use tender_sdk::{Command, Error, Input, Sandbox, Stdin, TaskId};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

/// The job's standard input, and the task that has it at present.
pub(crate) struct Feeder {
    source: Source,
    /// Whether the task has a terminal.
    is_tty: bool,
    /// What has been read of a source that cannot be read again.
    input: Option<Arc<Mutex<Input>>>,
    task: Option<TaskId>,
    feeding: JoinSet<Result<(), Error>>,
    raw_mode: Option<RawMode>,
}

impl Feeder {
    pub(crate) fn new(source: Source, is_tty: bool) -> Self {
        Feeder { source, is_tty, input: None, task: None, feeding: JoinSet::new(), raw_mode: None }
    }

    /// Gives the command of the task that is to be fed its standard input.
    pub(crate) fn equip(&self, command: Command) -> Command {
        match self.source {
            _ if self.is_tty => command.stdin(Stdin::Terminal(stdin::window_size())),
            Source::Empty => command,
            // Most likely nobody will type, so that is no reason to wait for a newer agent.
            Source::Terminal => command.prefer_pipe(),
            Source::File(..) | Source::Stream => command.stdin(Stdin::Pipe),
        }
    }

    /// Begins to feed a task that is running, unless that has begun.
    pub(crate) fn start(&mut self, task: TaskId, sandbox: Sandbox) -> io::Result<()> {
        let has_input = self.is_tty || !matches!(self.source, Source::Empty);
        if !has_input || self.task.replace(task) == Some(task) {
            return Ok(());
        }
        let input = match &self.input {
            Some(input) if !matches!(self.source, Source::File(..)) => input.clone(),
            _ => {
                let input = Input::new(self.source.reader()?);
                let input = if self.is_tty { stdin::following_window(input)? } else { input };
                self.input.insert(Arc::new(Mutex::new(input))).clone()
            }
        };
        // Until now, Ctrl-C was for this process.
        self.raw_mode = self.is_tty.then(RawMode::enter).flatten();
        self.feeding.spawn(async move { sandbox.feed(&mut *input.lock().await).await });
        Ok(())
    }

    /// Stops feeding, and says whether another task could be given the same input from its beginning.
    pub(crate) async fn stop(&mut self) -> bool {
        self.feeding.shutdown().await;
        self.raw_mode = None;
        match &self.input {
            None => true,
            // What was typed into a session answered what that had printed.
            Some(_) if self.is_tty => false,
            Some(input) => matches!(self.source, Source::File(..)) || input.lock().await.is_whole(),
        }
    }

    /// Waits until a task has had its input; nothing if none is being fed. It is cancel-safe.
    pub(crate) async fn next_fed(&mut self) -> Option<Result<()>> {
        let is_optional = matches!(self.source, Source::Terminal) && !self.is_tty;
        Some(match self.feeding.join_next().await? {
            Ok(Err(Error::Refused(_))) if is_optional => Ok(()),
            Ok(outcome) => outcome.map_err(Into::into),
            Err(error) => Err(error.into()),
        })
    }
}
