//! One task, and all that its operators can ask of the executor.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::watch;

use super::Process;
use super::cache::{CachedRecords, Partition};
use super::code::{AnyOperator, Operator, Program};
use super::links::Download;
use super::shuffle;
use crate::engine::Workspace;
use crate::files::InputFile;
use crate::storage::{Blocks, Chunks, lock};
use crate::wire::{
    Destination, Endpoint, Failure, INLINE_BYTES, NodeId, Outcome, PartitionId, Request, Success,
    TaskDescription,
};
use crate::{Data, Records, codec};

/// How many stages' programs are kept, so that stages that run side by side need not fetch theirs again.
const MAX_CACHED_PROGRAMS: usize = 8;
const FILE_BUFFER_BYTES: usize = 128 << 10;

/// A stage's program, loaded.
pub(super) type Operators = HashMap<NodeId, AnyOperator>;

/// Makes a cached partition from another executor's chunks, or else by computing it.
type FillCache<'a> = dyn Fn(Option<Chunks>) -> Result<Arc<dyn Partition>, Failure> + 'a;

/// A running task, as its operators see it. It is cheap to clone, so that iterators can hold it.
#[derive(Clone)]
pub(crate) struct TaskContext(Rc<State>);

struct State {
    process: &'static Process,
    description: TaskDescription,
    space: Workspace,
    operators: OnceCell<Arc<Operators>>,
    /// The cached partitions that the task has used, for its outcome.
    cached: RefCell<Vec<PartitionId>>,
}

impl TaskContext {
    pub(super) fn new(
        process: &'static Process,
        description: TaskDescription,
        alive: watch::Receiver<()>,
    ) -> Self {
        let space = Workspace::new(process.work_memory.clone(), process.store.clone(), alive);
        TaskContext(Rc::new(State {
            process,
            description,
            space,
            operators: OnceCell::new(),
            cached: RefCell::default(),
        }))
    }

    /// Computes the partition, and keeps its output or delivers it to the driver.
    pub(super) fn run(&self) -> Outcome {
        let TaskDescription { output, destination, .. } = self.0.description;
        let start = Instant::now();
        let _ = self.0.operators.set(self.load_program()?);
        let mut stage = self.open::<Blocks>(output.part.node, output.part.partition)?;
        let blocks = stage.next().expect("a stage gives its blocks");
        let (fingerprint, inline) = match destination {
            Destination::Executor => (self.0.process.outputs.put(output, blocks.into()).fingerprint, None),
            Destination::Driver => {
                let inline = blocks.small(0, INLINE_BYTES);
                if inline.is_none() {
                    self.download(&Endpoint::Driver, &Request::Deliver(output))?.deliver(blocks.chunks(0))?;
                }
                (blocks.fingerprint, inline)
            }
        };
        Ok(Success { took: start.elapsed(), fingerprint, cached: self.0.cached.take(), inline })
    }

    pub(crate) fn space(&self) -> &Workspace {
        &self.0.space
    }

    /// The most bytes that a line of input may have.
    pub(crate) fn longest_line(&self) -> usize {
        self.0.process.memory / 4
    }

    /// The records of an earlier node of this stage, which must be of type `T`.
    pub(crate) fn open<T: 'static>(&self, input: NodeId, partition: usize) -> Result<Records<T>, Failure> {
        let operator: &Operator<T> =
            self.operator(input).downcast_ref().expect("a node has one type of record");
        operator(self, input.part(partition))
    }

    fn operator(&self, node: NodeId) -> &AnyOperator {
        self.0.operators.get().and_then(|all| all.get(&node)).expect("a program has its nodes' inputs")
    }

    /// The records that all of an earlier stage's tasks wrote to one block.
    pub(crate) fn read_blocks<T: Data>(&self, stage: NodeId, block: usize) -> Records<T> {
        self.space().decode(self.block_chunks(stage, block))
    }

    /// The part of [`TaskContext::read_blocks`] that is not generic, and so is compiled only once.
    fn block_chunks(&self, stage: NodeId, block: usize) -> Chunks {
        let TaskDescription { inline, inputs, .. } = &self.0.description;
        if let Some((_, chunks)) = inline.iter().find(|(part, _)| *part == stage.part(block)) {
            return Box::new(chunks.clone().into_iter().map(Ok));
        }
        let (_, layout) =
            inputs.iter().find(|(id, _)| *id == stage).expect("a task description lists its inputs");
        let task = self.clone();
        let process = self.0.process;
        let fetch = move |holder: &Endpoint, partitions: Vec<usize>| -> Result<Chunks, Failure> {
            if !task.is_here(holder) {
                return Ok(Box::new(task.download(holder, &Request::Blocks { stage, partitions, block })?));
            }
            let lost = move |error: io::Error| Failure::Unreachable(process.id, error.to_string());
            let chunks = process.outputs.chunks(stage, &partitions, block).map_err(lost)?;
            Ok(Box::new(chunks.into_iter().map(move |chunk| chunk.read().map_err(lost))))
        };
        Box::new(shuffle::Reader::new(layout.clone(), block, process.holders_at_once, fetch).chunks())
    }

    /// The partition from this executor's cache, which is first filled from another's, or else by `compute`.
    pub(crate) fn cached<T: Data + Clone>(
        &self,
        part: PartitionId,
        compute: impl Fn() -> Result<Records<T>, Failure>,
    ) -> Result<Records<T>, Failure> {
        let State { process, space, .. } = &*self.0;
        let fill = |remote: Option<Chunks>| {
            let records = match remote {
                Some(chunks) => space.decode(chunks),
                None => compute()?,
            };
            Ok(Arc::new(CachedRecords::new(records, &process.cache_memory, space)?) as Arc<dyn Partition>)
        };
        match self.cache_entry(part, &fill)? {
            Some(partition) => Ok(CachedRecords::records(partition, space)),
            None => compute(),
        }
    }

    /// The part of [`TaskContext::cached`] that is not generic. It gives nothing if the partition is not to be cached.
    fn cache_entry(
        &self,
        part: PartitionId,
        fill: &FillCache<'_>,
    ) -> Result<Option<Arc<dyn Partition>>, Failure> {
        let State { process, description, cached, .. } = &*self.0;
        let Some((output, holder)) = description.cached.iter().find(|(output, _)| output.part == part) else {
            return Ok(None);
        };
        let mut entry = process.cache.get_generation(*output);
        if entry.is_none() {
            let fetch = |address| self.download(&Endpoint::Executor(address), &Request::Cached(part));
            let remote = holder.clone().map(fetch).transpose()?;
            let filled = fill(remote.map(|chunks| Box::new(chunks) as Chunks))?;
            process.cache.put(*output, filled.clone());
            entry = Some(filled);
        }
        cached.borrow_mut().push(part);
        Ok(entry)
    }

    /// An input file from `offset` on: this machine's if it has the same one, and otherwise a download.
    pub(crate) fn read_file(&self, file: &InputFile, offset: u64) -> Result<Box<dyn BufRead>, Failure> {
        let endpoint = &self.0.description.files;
        let is_same = || std::fs::metadata(&file.path).is_ok_and(|own| file.matches(&own));
        let mut own = if self.is_here(endpoint) {
            File::open(&file.path)?
        } else if is_same()
            && let Ok(own) = File::open(&file.path)
        {
            own
        } else {
            let request = Request::File(file.path.clone(), offset..file.size);
            return Ok(Box::new(self.download(endpoint, &request)?));
        };
        own.seek(SeekFrom::Start(offset))?;
        Ok(Box::new(BufReader::with_capacity(FILE_BUFFER_BYTES, own.take(file.size - offset))))
    }

    /// The stage's operators, which are fetched from the driver unless a recent task has done so.
    fn load_program(&self) -> Result<Arc<Operators>, Failure> {
        let stage = self.0.description.output.part.node;
        let programs = &self.0.process.programs;
        if let Some((_, operators)) = lock(programs).iter().find(|(id, _)| *id == stage) {
            return Ok(operators.clone());
        }
        let chunks =
            self.download(&Endpoint::Driver, &Request::Program(stage))?.collect::<Result<Vec<_>, _>>()?;
        let program: Program = codec::decode(&chunks.concat())?;
        let operators =
            program.iter().map(|(id, code)| Ok((*id, code.load()?))).collect::<Result<_, Failure>>()?;
        let operators = Arc::new(operators);
        let mut programs = lock(programs);
        programs.truncate(MAX_CACHED_PROGRAMS - 1);
        programs.push_front((stage, Arc::clone(&operators)));
        Ok(operators)
    }

    fn download(&self, endpoint: &Endpoint, request: &Request) -> Result<Download, Failure> {
        self.0.process.links.download(endpoint, request, Some(self.space().alive.clone()))
    }

    fn is_here(&self, endpoint: &Endpoint) -> bool {
        matches!(endpoint, Endpoint::Executor(address) if address.executor == self.0.process.id)
    }
}
