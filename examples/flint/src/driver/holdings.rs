//! What the driver holds for its executors, and its answers to their requests.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use tender_sdk::peer::Stream;

use crate::codec;
use crate::plan::{Edition, Part, Step, StepId};
use crate::storage::{BlockStore, Blocks, Chunk, Store, Writer, lock};
use crate::transfer::{self, Piece};
use crate::wire::Request;

/// For collections, broadcasts and results. More goes to the folder for temporary files.
const MEMORY_BYTES: usize = 256 << 20;
const PROGRAM_CHUNK_BYTES: usize = 1 << 20;

pub(crate) struct Holdings {
    pub(crate) store: Store,
    pub(crate) shelf: BlockStore<Blocks>,
    /// With the store for each one's outputs.
    stages: Mutex<HashMap<StepId, (Weak<Step>, Store)>>,
    /// An executor, or whoever has taken over its machine, can read no other file of the driver's.
    files: Mutex<HashSet<OsString>>,
}

impl Holdings {
    pub(super) fn new() -> Self {
        let (shelf, stages, files) = Default::default();
        Holdings { store: Store::new(std::env::temp_dir(), MEMORY_BYTES), shelf, stages, files }
    }

    pub(crate) fn allow_files(&self, paths: impl Iterator<Item = OsString>) {
        lock(&self.files).extend(paths);
    }

    pub(super) fn add_stage(&self, stage: &Arc<Step>) {
        lock(&self.stages).insert(stage.id, (Arc::downgrade(stage), self.store.clone()));
    }

    pub(crate) fn spill_to(&self, stage: StepId, dir: &Path) {
        if let Some((_, store)) = lock(&self.stages).get_mut(&stage) {
            *store = store.in_dir(dir);
        }
    }

    pub(super) fn release(&self, step: StepId) {
        lock(&self.stages).remove(&step);
        self.shelf.release(step);
    }

    /// Keeps an output that came inside an outcome.
    pub(super) fn keep(&self, part: Part, edition: Edition, chunks: Vec<Bytes>) -> io::Result<()> {
        let (_stage, mut writer) = self.stage(part.step)?;
        chunks.into_iter().try_for_each(|chunk| writer.push_chunk(0, chunk))?;
        self.shelf.put(part, edition, writer.finish()?.into());
        Ok(())
    }

    pub(super) async fn answer(self: Arc<Self>, mut stream: Stream) -> io::Result<()> {
        let chunks = match transfer::request(&mut stream).await? {
            Request::Blocks { stage, partitions, block } => self.shelf.chunks(stage, &partitions, block),
            Request::File(path, range) if lock(&self.files).contains(&path) => {
                return transfer::send_file(&mut stream, path.into(), range).await;
            }
            Request::Program(stage) => self.program(stage).map_err(|error| error.to_string()),
            Request::Deliver(part, edition) => {
                let verdict =
                    self.receive(part, edition, &mut stream).await.map_err(|error| error.to_string());
                return transfer::conclude(&mut stream, verdict).await;
            }
            _ => Err("the driver does not answer that".into()),
        };
        transfer::send(&mut stream, chunks).await
    }

    fn program(&self, stage: StepId) -> io::Result<Vec<Chunk>> {
        let program = codec::message(&self.stage(stage)?.0.program());
        Ok(program.chunks(PROGRAM_CHUNK_BYTES).map(|chunk| Chunk::Memory(program.slice_ref(chunk))).collect())
    }

    /// Only a whole output reaches the shelf, and of two copies only the first.
    async fn receive(&self, part: Part, edition: Edition, stream: &mut Stream) -> io::Result<()> {
        let (_stage, mut writer) = self.stage(part.step)?;
        loop {
            match transfer::receive(stream).await? {
                Piece::Chunk(chunk) => {
                    // A slice would keep the whole of the connection's buffer alive.
                    let chunk = Bytes::copy_from_slice(&chunk);
                    writer = transfer::blocking(move || writer.push_chunk(0, chunk).map(|()| writer)).await?;
                }
                Piece::End(verdict) => break verdict.map_err(io::Error::other)?,
            }
        }
        self.shelf.put(part, edition, writer.finish()?.into());
        Ok(())
    }

    /// While the step is held, it cannot be released.
    fn stage(&self, id: StepId) -> io::Result<(Arc<Step>, Writer)> {
        let live = |(stage, store): &(Weak<Step>, Store)| Some((stage.upgrade()?, store.writer()));
        lock(&self.stages).get(&id).and_then(live).ok_or_else(|| io::Error::other("the stage is over"))
    }
}
