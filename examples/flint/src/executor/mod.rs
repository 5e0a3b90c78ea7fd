//! The executor's side: a process that runs the driver's tasks, keeps their outputs and serves them.
//!
//! Tasks arrive through the SDK, and run on the threads of `worker`. `server` answers the driver and other
//! executors meanwhile.

mod cache;
mod code;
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

use crate::storage::{BlockStore, Blocks, Budget, Decoder, Store, lock};
use crate::wire::{Endpoint, Failure, NodeId, Request, Setup};
use crate::{Data, codec};
use links::{Download, Links};
use worker::Worker;

pub(crate) use code::{Code, Open, Program};
pub(crate) use task::TaskContext;

/// The argument that starts a program as an executor. To a test program, it is the name of the one test to run.
pub(crate) const ARGUMENT: &str = "flint_executor";
/// How long an executor waits to hear from its driver at first.
const DRIVER_TIMEOUT: Duration = Duration::from_secs(60);
/// The memory set aside for connections and unfinished chunks, which take as much in a small executor as in a large
/// one.
const BUFFER_BYTES: usize = 12 << 20;

/// The exit status of an executor that has lost its driver, which is no fault of its tasks'.
pub(crate) const CUT_OFF: i32 = 75;

static PROCESS: OnceLock<Process> = OnceLock::new();

/// A broadcast value of any type.
type AnyValue = Arc<dyn Any + Send + Sync>;

/// What an executor's threads share.
struct Process {
    id: TaskId,
    links: Links,
    memory: usize,
    holders_at_once: usize,
    /// The memory for tasks' tables and sort buffers.
    work_memory: Budget,
    cache_memory: Budget,
    store: Store,
    outputs: BlockStore<Blocks>,
    cache: BlockStore<dyn cache::Partition>,
    /// The broadcast values. Each is locked while it is fetched, so that the other slots wait for it.
    broadcasts: BlockStore<Mutex<Option<AnyValue>>>,
    /// The programs of the latest stages, the newest first.
    programs: Mutex<VecDeque<(NodeId, Arc<task::Operators>)>>,
    /// The attempts that a kill does not stop once they run; see [`Request::Spare`].
    spared: Mutex<BTreeSet<TaskId>>,
}

impl Process {
    /// Divides the memory. Beyond the buffers, a fifth is left for the program and what users' functions hold.
    fn new(id: TaskId, links: Links, &Setup { memory, slots, .. }: &Setup, dir: PathBuf) -> Self {
        let tenth = memory.saturating_sub(BUFFER_BYTES) / 10;

        Process {
            id,
            links,
            memory,
            holders_at_once: shuffle::holders_at_once(memory / slots.max(1)),
            work_memory: Budget::for_tasks(tenth * 4, slots),
            cache_memory: Budget::new(tenth * 3),
            store: Store::new(dir, tenth),
            outputs: BlockStore::default(),
            cache: BlockStore::default(),
            broadcasts: BlockStore::default(),
            programs: Mutex::default(),
            spared: Mutex::default(),
        }
    }
}

/// Whether this process was started as one of Flint's executors.
pub(crate) fn is_this_process() -> bool {
    Executor::is_this_process() && std::env::args_os().nth(1).is_some_and(|argument| argument == ARGUMENT)
}

/// Runs the executor, and then ends the process.
pub(crate) fn serve() -> ! {
    let outcome = std::thread::spawn(|| crate::block_on(run())).join();
    if let Ok(Err(error)) = &outcome {
        eprintln!("error: {error:#}");
    }
    std::process::exit(if matches!(outcome, Ok(Ok(()))) { CUT_OFF } else { 1 })
}

/// Serves until the driver has gone, so that a driver that crashes holds nothing for long.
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
        tokio::time::timeout(DRIVER_TIMEOUT, greeting).await.context("the driver did not connect")??;

    let process =
        Process::new(executor.id(), Links::new(key, driver.clone()), &setup, std::env::current_dir()?);
    let process = PROCESS.get_or_init(|| process);
    tokio::spawn(server::admit(process, listener));
    tokio::select! {
        () = server::answer(process, driver) => Ok(()),
        outcome = work(process, executor, events, setup.slots) => outcome,
    }
}

/// Runs a worker for each slot, until one of them ends.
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
pub(crate) fn broadcast<T: Data>(id: NodeId) -> Result<Arc<T>, Failure> {
    let decode = |chunks| Ok(Decoder::<T, _>::new(chunks).read()?.map(|value| Arc::new(value) as AnyValue));
    fetch_broadcast(id, decode)?.downcast().map_err(|_| foreign_broadcast())
}

/// Fetches a broadcast value from the driver, unless this executor has it already.
fn fetch_broadcast(
    id: NodeId,
    decode: fn(Download) -> Result<Option<AnyValue>, Failure>,
) -> Result<AnyValue, Failure> {
    let process = PROCESS.get().ok_or_else(foreign_broadcast)?;
    let entry = process.broadcasts.get_or_default(id.part(0));
    let mut value = lock(&entry);
    if value.is_none() {
        let request = Request::Blocks { stage: id, partitions: vec![0], block: 0 };
        let mut chunks = process.links.download(&Endpoint::Driver, &request, None)?;
        // The first chunk only counts the others.
        chunks.next().transpose()?;
        *value = decode(chunks)?;
    }
    value.clone().ok_or_else(foreign_broadcast)
}

fn foreign_broadcast() -> Failure {
    Failure::Fatal("a broadcast can be sent only to the executors of its own Flint".into())
}
