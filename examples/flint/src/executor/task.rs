//! One task, and all that its operators can ask of the executor.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::watch;

use super::Process;
use super::cache::Kept;
use super::links::Download;
use super::shuffle::{self, Chunks};
use crate::engine::Workspace;
use crate::plan::{AnyOperator, Destination, Input, Operator, Part, Program, StepId};
use crate::storage::{Blocks, lock};
use crate::text::InputFile;
use crate::wire::{Failure, INLINE_BYTES, Order, Outcome, Place, Request, Success};
use crate::{Data, Records, codec};

/// Stages that run side by side each keep their program.
const KEPT_PROGRAMS: usize = 8;
const FILE_BUFFER_BYTES: usize = 128 << 10;

pub(super) type Operators = HashMap<StepId, AnyOperator>;

#[derive(Clone)]
pub(crate) struct Task(Rc<State>);

struct State {
    process: &'static Process,
    order: Order,
    space: Workspace,
    operators: OnceCell<Arc<Operators>>,
    cached: RefCell<Vec<Part>>,
}

impl Task {
    pub(super) fn new(process: &'static Process, order: Order, go_on: watch::Receiver<()>) -> Self {
        let space = Workspace::new(process.work_memory.clone(), process.store.clone(), go_on);
        Task(Rc::new(State { process, order, space, operators: OnceCell::new(), cached: RefCell::default() }))
    }

    pub(super) fn run(&self) -> Outcome {
        let (State { process, order, .. }, start) = (&*self.0, Instant::now());
        let _ = self.0.operators.set(self.load_program()?);
        let mut output = self.open(&Input::<Blocks>::new(order.part.step), order.part.partition)?;
        let (blocks, mut enclosed) = (output.next().expect("a stage gives its blocks"), None);
        let mut fingerprint = blocks.fingerprint();
        match order.destination {
            Destination::Executor => {
                fingerprint = process.outputs.put(order.part, order.edition, blocks.into()).fingerprint();
            }
            Destination::Driver => match blocks.small(0, INLINE_BYTES) {
                Some(chunks) => enclosed = Some(chunks),
                None => process.links.deliver(
                    (order.part, order.edition),
                    blocks.chunks(0),
                    self.space().go_on.clone(),
                )?,
            },
        }
        Ok(Success { took: start.elapsed(), fingerprint, cached: self.0.cached.take(), enclosed })
    }

    pub(crate) fn space(&self) -> &Workspace {
        &self.0.space
    }

    pub(crate) fn longest_line(&self) -> usize {
        self.0.process.memory / 4
    }

    /// The records of an earlier step of this stage.
    pub(crate) fn open<T: 'static>(&self, input: &Input<T>, partition: usize) -> Result<Records<T>, Failure> {
        let operator =
            self.0.operators.get().and_then(|all| all.get(&input.0)?.downcast_ref::<Operator<T>>());
        operator.expect("a program has its steps' inputs, of the types that they expect")(
            self,
            input.0.part(partition),
        )
    }

    /// The records that all of an earlier stage's tasks wrote to one block.
    pub(crate) fn read_blocks<T: Data>(&self, stage: StepId, block: usize) -> Result<Records<T>, Failure> {
        let Order { enclosed, inputs, .. } = &self.0.order;
        if let Some((_, chunks)) = enclosed.iter().find(|(part, _)| *part == stage.part(block)) {
            return Ok(self.space().decode(chunks.clone().into_iter().map(Ok)));
        }
        let (_, layout) = inputs.iter().find(|(id, _)| *id == stage).expect("an order lists its inputs");
        let task = self.clone();
        let ask = move |place: &Place, partitions| task.chunks_at(place, stage, partitions, block);
        Ok(self.space().decode(
            shuffle::Reader::new(layout.clone(), block, self.0.process.holders_at_once, ask).chunks(),
        ))
    }

    /// The partition from this executor's cache, which is first filled from another's, or else by `compute`.
    pub(crate) fn cached<T: Data + Clone>(
        &self,
        part: Part,
        compute: impl FnOnce() -> Result<Records<T>, Failure>,
    ) -> Result<Records<T>, Failure> {
        let State { process, order, space, .. } = &*self.0;
        let Some(&(_, edition, ref holder)) = order.cached.iter().find(|(wanted, ..)| *wanted == part) else {
            return compute();
        };
        let kept = match process.cache.get_edition(part, edition) {
            Some(kept) => kept,
            None => {
                let records = match holder.clone().map(Place::Executor) {
                    Some(place) => space.decode(self.download(&place, &Request::Cached(part))?),
                    None => compute()?,
                };
                let kept = Arc::new(Kept::new(records, &process.cache_memory, space)?);
                process.cache.put(part, edition, kept.clone());
                kept
            }
        };
        self.0.cached.borrow_mut().push(part);
        Ok(Kept::records(kept, space))
    }

    /// An input file from `offset` on.
    pub(crate) fn read_file(&self, file: &InputFile, offset: u64) -> Result<Box<dyn BufRead>, Failure> {
        let place = &self.0.order.files;
        let is_same = || std::fs::metadata(&file.path).is_ok_and(|own| file.matches(&own));
        let own = (self.is_here(place) || is_same()).then(|| File::open(&file.path));
        let mut own = match own {
            Some(own) if own.is_ok() || self.is_here(place) => own?,
            _ => {
                let download = self.download(place, &Request::File(file.path.clone(), offset..file.size))?;
                return Ok(Box::new(download));
            }
        };
        own.seek(SeekFrom::Start(offset))?;
        Ok(Box::new(BufReader::with_capacity(FILE_BUFFER_BYTES, own.take(file.size - offset))))
    }

    fn load_program(&self) -> Result<Arc<Operators>, Failure> {
        let (stage, programs) = (self.0.order.part.step, &self.0.process.programs);
        if let Some((_, operators)) = lock(programs).iter().find(|(id, _)| *id == stage) {
            return Ok(operators.clone());
        }
        let chunks =
            self.download(&Place::Driver, &Request::Program(stage))?.collect::<Result<Vec<_>, _>>()?;
        let program: Program = codec::decode(&chunks.concat())?;
        let operators =
            program.iter().map(|(id, code)| Ok((*id, code.revive()?))).collect::<Result<_, Failure>>()?;
        let (operators, mut programs) = (Arc::new(operators), lock(programs));
        programs.truncate(KEPT_PROGRAMS - 1);
        programs.push_front((stage, Arc::clone(&operators)));
        Ok(operators)
    }

    fn chunks_at(
        &self,
        place: &Place,
        stage: StepId,
        partitions: Vec<usize>,
        block: usize,
    ) -> Result<Chunks, Failure> {
        if !self.is_here(place) {
            return Ok(Box::new(self.download(place, &Request::Blocks { stage, partitions, block })?));
        }
        let process = self.0.process;
        let lost = move |why: String| Failure::Unreachable(process.id, why);
        let chunks = process.outputs.chunks(stage, &partitions, block).map_err(lost)?;
        Ok(Box::new(
            chunks.into_iter().map(move |chunk| chunk.read().map_err(|error| lost(error.to_string()))),
        ))
    }

    fn download(&self, place: &Place, request: &Request) -> Result<Download, Failure> {
        self.0.process.links.download(place, request, Some(self.space().go_on.clone()))
    }

    fn is_here(&self, place: &Place) -> bool {
        matches!(place, Place::Executor(address) if address.executor == self.0.process.id)
    }
}
