//! The driver's handle on a run, and the sources of datasets.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::broadcast::{self, Broadcast};
use crate::driver::{Command, Driver};
use crate::plan::{Code, Edition, Open, Role, Step};
use crate::storage::{Blocks, Writer};
use crate::wire::Failure;
use crate::{Data, Dataset, Error, Options, Text, detach, executor};

/// An order lists who holds each partition of its inputs, and must fit in a task's data.
pub(crate) const MOST_PARTITIONS: usize = 100_000;

static IS_INITIALISED: AtomicBool = AtomicBool::new(false);

/// Call it first in `main`. In the driver it returns at once. In an executor it serves tasks, and never returns.
///
/// A test program has no `main` of its own. Call it in each test that starts Flint, and add this one:
///
/// ```no_run
/// #[test]
/// fn flint_executor() {
///     flint::init();
/// }
/// ```
pub fn init() {
    if executor::is_this_process() {
        executor::serve();
    }
    IS_INITIALISED.store(true, Ordering::Relaxed);
}

/// A framework on a cluster, and the maker of [`Dataset`]s. Any thread may use it, and several at once.
///
/// The framework ends, and gives back all that it holds, when the last clone and the last dataset are dropped.
#[derive(Clone)]
pub struct Flint {
    pub(crate) driver: Arc<Driver>,
}

impl Flint {
    /// Registers with the cluster, or starts a private one.
    ///
    /// With [`Options::detach`] it hands the program to the cluster, prints the framework's id, and exits. It returns
    /// in the process that the cluster runs, which gets the same arguments.
    pub fn start(options: Options) -> Result<Self, Error> {
        if !IS_INITIALISED.load(Ordering::Relaxed) {
            return Err(Error::new(
                "call flint::init() first in main, or executors would run the driver's code",
            ));
        }
        options.check()?;
        if options.detach && !options.is_detached() {
            detach::submit(&options).map_err(|error| Error(format!("{error:#}")))?;
            std::process::exit(0);
        }
        Ok(Flint { driver: Driver::start(options)? })
    }

    /// Says whether the framework is to be listed as `finished` or as `failed`, unless another action follows.
    ///
    /// Without this it has finished if its last action succeeded, and the program did not panic.
    pub fn set_outcome(&self, has_succeeded: bool) {
        self.driver.set_outcome(has_succeeded);
    }

    /// Text files on this machine. Each pattern is a file, a folder or a glob.
    ///
    /// An executor reads a file itself if it finds one with the same path, size and time of change, and otherwise
    /// through the driver.
    pub fn text(&self, patterns: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Text, Error> {
        Text::on_driver(self, patterns.into_iter().map(|pattern| pattern.as_ref().into()).collect())
    }

    /// Text files that each of these agents has, under the same absolute paths, and that this machine need not have.
    ///
    /// Tasks wait a while for room on those agents. Then they run elsewhere, and read through an executor there.
    pub fn text_on(
        &self,
        agents: impl IntoIterator<Item = impl AsRef<str>>,
        patterns: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<Text, Error> {
        let agents = agents.into_iter().map(|name| name.as_ref().parse()).collect::<Result<_, _>>();
        let patterns = patterns.into_iter().map(|pattern| pattern.as_ref().into()).collect();
        Text::on_agents(self, agents.map_err(Error::new)?, patterns)
    }

    /// The items in order, in so many partitions of about equal length.
    pub fn parallelize<T: Data>(&self, items: impl IntoIterator<Item = T>, partitions: usize) -> Dataset<T> {
        let items = Vec::from_iter(items);
        let given = self.give(Role::Given, partitions, |writer| {
            let block = |index: usize| (index as u128 * partitions as u128 / items.len() as u128) as usize;
            items.iter().enumerate().try_for_each(|(index, item)| writer.push(block(index), item))
        });
        let partitions = given.partitions;
        self.read_blocks(given, partitions)
    }

    /// Sends a large value to each executor once, however many functions are given it.
    pub fn broadcast<T: Data>(&self, value: T) -> Broadcast<T> {
        Broadcast::new(self.give(Role::Broadcast, 1, |writer| writer.push(0, &value)), value)
    }

    /// A step whose blocks the driver writes.
    fn give(
        &self,
        role: Role,
        blocks: usize,
        write: impl FnOnce(&mut Writer) -> Result<(), Failure>,
    ) -> Arc<Step> {
        let (holdings, mut writer) = (&self.driver.holdings, self.driver.holdings.store.writer());
        let (written, broadcasts) = broadcast::watch(|| check(blocks).and_then(|()| write(&mut writer)));
        let written = written.and_then(|()| Ok(writer.finish()?));
        let step = self.add(role, blocks, broadcasts, written.as_ref().map(|_| None).map_err(Clone::clone));
        if let Ok(written) = written {
            holdings.shelf.put(step.id.part(0), Edition::default(), written.into());
        }
        step
    }

    /// A dataset with a partition for each of the blocks that a stage's tasks write.
    pub(crate) fn read_blocks<T: Data>(&self, stage: Arc<Step>, blocks: usize) -> Dataset<T> {
        let id = stage.id;
        self.dataset(Role::Narrow, blocks, vec![stage], id, |stage, task, part| {
            task.read_blocks(**stage, part.partition)
        })
    }

    pub(crate) fn dataset<C: Data, T: 'static>(
        &self,
        role: Role,
        partitions: usize,
        mut inputs: Vec<Arc<Step>>,
        captures: C,
        open: impl Open<C, T>,
    ) -> Dataset<T> {
        let (code, mut broadcasts) = broadcast::watch(|| Code::new(&captures, open));
        inputs.append(&mut broadcasts);
        Dataset::new(self.clone(), self.add(role, partitions, inputs, code.map(Some)))
    }

    fn add(
        &self,
        role: Role,
        partitions: usize,
        inputs: Vec<Arc<Step>>,
        code: Result<Option<Code>, Failure>,
    ) -> Arc<Step> {
        let code = check(partitions).and(code);
        self.driver.adopt(Step::new(role, partitions.clamp(1, MOST_PARTITIONS), inputs, code))
    }

    /// Runs some partitions of a stage whose destination is the driver, and returns their outputs in order. Those that
    /// do not fit in memory wait in `dir`.
    pub(crate) fn run(
        &self,
        stage: Arc<Step>,
        partitions: Range<usize>,
        dir: Option<&Path>,
    ) -> Result<Vec<Arc<Blocks>>, Error> {
        stage.code.as_ref().map_err(Error::new)?;
        if let Some(dir) = dir {
            self.driver.holdings.spill_to(stage.id, dir);
        }
        self.driver.ask(|reply| Command::Run(stage.clone(), partitions, reply))?;
        Ok(self.driver.holdings.shelf.release(stage.id))
    }
}

fn check(partitions: usize) -> Result<(), Failure> {
    match partitions {
        1..=MOST_PARTITIONS => Ok(()),
        _ => {
            Err(Failure::Fatal(format!("a dataset has 1 to {MOST_PARTITIONS} partitions, not {partitions}")))
        }
    }
}
