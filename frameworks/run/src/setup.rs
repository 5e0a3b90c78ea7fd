//! A job that is ready to run: its spec, with all that it takes from its submitter.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tender_sdk::Command;

use crate::hints::Hints;
use crate::indexes::Indexes;
use crate::mpi;
use crate::spec::JobSpec;
use crate::sweep::Sweep;

/// A job that is ready to run, here or under a driver. A driver gets the large parts as files of their own.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub(crate) spec: JobSpec,
    #[serde(skip)]
    pub(crate) sweep: Option<Sweep>,
    /// The files and directories to copy into each sandbox.
    #[serde(skip)]
    pub(crate) files: Vec<PathBuf>,
    /// The standard input that is stored with a detached job.
    #[serde(skip)]
    pub(crate) stored_input: Vec<u8>,
    /// Where the results go, unless they stay on the agents. It is absolute.
    pub(crate) into: Option<PathBuf>,
    pub(crate) hints: Hints,
    pub(crate) is_quiet: bool,
}

impl Setup {
    /// A job that has nothing of its submitter's machine, if its parts fit together.
    pub(crate) fn new(spec: JobSpec, sweep: Option<Sweep>) -> Result<Self> {
        ensure!(
            sweep.is_none() || spec.count.is_none(),
            "a sweep has one task for each item, so it cannot have a count"
        );
        let (files, stored_input, hints) = Default::default();
        let setup = Setup { spec, sweep, files, stored_input, into: None, hints, is_quiet: false };
        let (count, end) = (setup.count(), setup.indexes().end());
        ensure!(
            end <= count,
            "there is no index {}; the job has {count} tasks, numbered from 0",
            end.saturating_sub(1)
        );
        for index in setup.sweep.iter().flat_map(Sweep::extremes) {
            setup
                .command(index)
                .check(&setup.spec.shape([])?)
                .with_context(|| format!("task {index} cannot run"))?;
        }
        Ok(setup)
    }

    /// Whether the job waits for others to end.
    pub fn has_dependencies(&self) -> bool {
        self.spec.has_dependencies()
    }

    /// How many tasks the whole job has, of which `--indexes` may choose some.
    pub(crate) fn count(&self) -> u64 {
        let JobSpec { count, indexes, .. } = &self.spec;
        self.sweep.as_ref().map(Sweep::count).or(*count).or(indexes.as_ref().map(Indexes::end)).unwrap_or(1)
    }

    /// The tasks that are to run.
    pub(crate) fn indexes(&self) -> Indexes {
        self.spec.indexes.clone().unwrap_or_else(|| Indexes::up_to(self.count()))
    }

    /// The program and the arguments of the task with this index.
    pub(crate) fn words(&self, index: u64) -> Vec<String> {
        self.sweep.as_ref().map_or_else(|| self.spec.command.clone(), |sweep| sweep.words(index))
    }

    /// The command of the task with this index, as yet without its files, its volumes and its input.
    pub(crate) fn command(&self, index: u64) -> Command {
        let words = self.words(index);
        let command = self.spec.command(&if self.spec.mpi {
            mpi::wrap(words, self.spec.image.is_some())
        } else {
            words
        });
        let command = if self.is_quiet { command } else { command.announce_output() };
        let of_sweep = self.sweep.iter().flat_map(|sweep| sweep.variables(index));
        let command = of_sweep.fold(command, |command, (name, value)| command.env(name, value));
        command.env("TENDER_TASK_COUNT", self.count().to_string()).env("TENDER_TASK_INDEX", index.to_string())
    }
}
