//! The executor's side: a process that runs the driver's orders, keeps their outputs and serves them.

mod cache;
mod links;
mod server;
mod shuffle;
mod task;
mod worker;

use std::any::Any;
use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use tender_sdk::TaskId;
use tender_sdk::executor::{Assignment, Event, Events, Executor};
use tender_sdk::peer::{Key, Listener};
use tokio::task::JoinSet;

use crate::plan::StepId;
use crate::storage::{BlockStore, Blocks, Budget, Decoder, Store, lock};
use crate::wire::{Failure, Place, Request, Setup};
use crate::{Data, codec};
use links::Links;
use worker::Worker;

pub(crate) use task::Task;

/// Starts a program as an executor. To a test program, it is the name of the one test to run.
pub(crate) const ARGUMENT: &str = "flint_executor";
/// How long an executor waits to hear from its driver at first.
const PATIENCE: Duration = Duration::from_secs(60);
/// For connections and unfinished chunks, which take as much in a small executor as in a large one.
const BUFFER_BYTES: usize = 12 << 20;

/// The exit status of an executor that has lost its driver, which is no fault of its tasks'.
pub(crate) const CUT_OFF: i32 = 75;

static PROCESS: OnceLock<Process> = OnceLock::new();

/// What an executor's threads share.
struct Process {
    id: TaskId,
    links: Links,
    memory: usize,
    holders_at_once: usize,
    /// For tasks' tables and sort buffers.
    work_memory: Budget,
    cache_memory: Budget,
    store: Store,
    outputs: BlockStore<Blocks>,
    cache: BlockStore<dyn cache::Partition>,
    /// Each is locked while it is fetched, so that the other slots wait for that.
    broadcasts: BlockStore<Mutex<Option<Arc<dyn Any + Send + Sync>>>>,
    /// Those of the latest stages, the newest first.
    programs: Mutex<VecDeque<(StepId, Arc<task::Operators>)>>,
    /// See [`Request::Spare`].
    spared: Mutex<BTreeSet<TaskId>>,
}

impl Process {
    /// Beyond the buffers, a fifth of the memory is left for the program and what users' functions hold.
    fn new(id: TaskId, links: Links, &Setup { memory, slots, .. }: &Setup, dir: PathBuf) -> Self {
        let tenth = memory.saturating_sub(BUFFER_BYTES) / 10;
        let (outputs, cache, broadcasts, programs, spared) = Default::default();
        Process {
            id,
            links,
            memory,
            holders_at_once: shuffle::holders_at_once(memory / slots.max(1)),
            work_memory: Budget::for_tasks(tenth * 4, slots),
            cache_memory: Budget::new(tenth * 3),
            store: Store::new(dir, tenth),
            outputs,
            cache,
            broadcasts,
            programs,
            spared,
        }
    }
}

pub(crate) fn is_this_process() -> bool {
    Executor::is_this_process() && std::env::args_os().nth(1).is_some_and(|argument| argument == ARGUMENT)
}

pub(crate) fn serve() -> ! {
    // On a thread of its own, in case `main` is already inside a runtime.
    let on_runtime = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(run());
        runtime.shutdown_background();
        outcome
    };
    let outcome = std::thread::spawn(on_runtime).join();
    if let Ok(Err(error)) = &outcome {
        eprintln!("error: {error:#}");
    }
    std::process::exit(if matches!(outcome, Ok(Ok(()))) { CUT_OFF } else { 1 })
}

/// It ends when the driver has gone, so that one that crashes holds nothing for long.
async fn run() -> Result<()> {
    let (executor, mut events) = Executor::connect().await?;
    let greeting = async {
        let first = next_task(&mut events).await?;
        let setup: Setup = codec::decode(first.data())?;
        let key = Key::from_bytes(setup.key.clone());
        let port = std::env::var("PORT0").map_or(Ok(0), |port| port.parse())?;
        let mut listener = Listener::bind(&setup.host, port, &key).await.context("cannot open a UDP port")?;
        first.finish(codec::message(&listener.port()));
        // Nobody else learns of this executor until the driver has reached it.
        anyhow::Ok((listener.accept().await, listener, key, setup))
    };
    let (driver, listener, key, setup) =
        tokio::time::timeout(PATIENCE, greeting).await.context("the driver did not call")??;

    let process =
        Process::new(executor.id(), Links::new(key, driver.clone()), &setup, std::env::current_dir()?);
    let process = PROCESS.get_or_init(|| process);
    tokio::spawn(server::admit(process, listener));
    tokio::select! {
        () = server::answer(process, driver) => Ok(()),
        outcome = work(process, executor, events, setup.slots) => outcome,
    }
}

async fn work(process: &'static Process, executor: Executor, events: Events, slots: usize) -> Result<()> {
    worker::note_panics();
    let events = Arc::new(tokio::sync::Mutex::new(events));
    let mut workers: JoinSet<_> =
        (0..slots).map(|_| Worker::run(process, executor.clone(), events.clone())).collect();
    workers.join_next().await.context("there are no workers")??
}

async fn next_task(events: &mut Events) -> Result<Assignment> {
    loop {
        if let Event::Task(assignment) = events.next().await? {
            return Ok(assignment);
        }
    }
}

/// This executor's copy of a broadcast value.
pub(crate) fn broadcast<T: Data>(id: StepId) -> Result<Arc<T>, Failure> {
    let misplaced =
        || Failure::Fatal("a broadcast can be sent only to the executors of its own Flint".into());
    let process = PROCESS.get().ok_or_else(misplaced)?;
    let place = process.broadcasts.get_or_default(id.part(0));
    let mut copy = lock(&place);
    if copy.is_none() {
        let ask = |place: &Place, partitions| {
            let request = Request::Blocks { stage: id, partitions, block: 0 };
            Ok(Box::new(process.links.download(place, &request, None)?) as shuffle::Chunks)
        };
        let chunks = shuffle::Reader::new([(Place::Driver, vec![0])].into(), 0, 1, ask).chunks();
        let value: Option<T> = Decoder::new(chunks).read()?;
        *copy = Some(Arc::new(value.ok_or_else(misplaced)?));
    }
    copy.clone().and_then(|value| value.downcast().ok()).ok_or_else(misplaced)
}
