//! The graph of steps behind the datasets, without the types of their records.
//!
//! A *stage* is a step that writes blocks, together with the steps that feed it directly. One task runs them all,
//! fused, for one partition. Steps further back are reached through the blocks of earlier stages.

mod code;

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};
use tender_sdk::Name;

use crate::wire::Failure;

pub(crate) use code::{AnyOperator, Code, Open, Operator};

/// A step's inputs have lower ids than it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct StepId(u64);

impl StepId {
    pub(crate) fn part(self, partition: usize) -> Part {
        Part { step: self, partition }
    }

    pub(crate) fn parts(self) -> RangeInclusive<Part> {
        self.part(0)..=self.part(usize::MAX)
    }
}

/// One partition of one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Part {
    pub(crate) step: StepId,
    pub(crate) partition: usize,
}

/// Counts how often all of a step's outputs have been given up, to be made anew.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Edition(u32);

impl Edition {
    pub(crate) fn next(self) -> Self {
        Edition(self.0 + 1)
    }
}

/// Names a step of the same stage whose records are of this type.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) struct Input<T>(pub(crate) StepId, PhantomData<fn() -> T>);

impl<T> Input<T> {
    pub(crate) fn new(step: StepId) -> Self {
        Input(step, PhantomData)
    }
}

/// Who keeps a stage's output.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Destination {
    Executor,
    Driver,
}

pub(crate) enum Role {
    /// Reads the same partition of each input.
    Narrow,
    /// Has the partitions of each input in turn.
    Union,
    /// Reads files that only these agents have.
    Local(Arc<FileHosts>),
    /// Keeps its input's partitions.
    Cache,
    /// Ends a stage, which goes by this name.
    Stage(&'static str, Destination),
    /// Blocks that the driver has made, one for each partition.
    Given,
    /// A value that the driver keeps, for the steps that captured it.
    Broadcast,
}

/// How things stand with one partition of a [`Role::Cache`].
#[derive(PartialEq)]
pub(crate) enum Caching {
    Off,
    Wanted,
    Done,
}

pub(crate) struct FileHosts {
    pub(crate) agents: Vec<Name>,
    /// Whether a task elsewhere can do the work through an executor on one of them.
    pub(crate) serve_others: bool,
}

/// The code of every step of a stage.
pub(crate) type Program = Vec<(StepId, Code)>;

pub(crate) struct Step {
    pub(crate) id: StepId,
    pub(crate) role: Role,
    pub(crate) partitions: usize,
    pub(crate) inputs: Vec<Arc<Step>>,
    /// An error here or in an input waits for an action, so that building a plan cannot fail.
    pub(crate) code: Result<Option<Code>, Failure>,
    /// Called when no dataset leads to the step any more.
    pub(crate) on_drop: Option<Box<dyn Fn(StepId) + Send + Sync>>,
}

/// What a task reads, apart from the driver's files.
#[derive(Default)]
pub(crate) struct Needs<'a> {
    pub(crate) stages: Vec<&'a Arc<Step>>,
    pub(crate) given: Vec<Part>,
    /// Whether or not they have been computed.
    pub(crate) cached: Vec<Part>,
    pub(crate) hosts: Option<&'a Arc<FileHosts>>,
}

impl Step {
    pub(crate) fn new(
        role: Role,
        partitions: usize,
        inputs: Vec<Arc<Step>>,
        code: Result<Option<Code>, Failure>,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let code = inputs.iter().find_map(|input| input.code.as_ref().err().cloned()).map_or(code, Err);
        let id = StepId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
        Step { id, role, partitions, inputs, code, on_drop: None }
    }

    pub(crate) fn name(&self) -> &'static str {
        if let Role::Stage(name, _) = self.role { name } else { "step" }
    }

    pub(crate) fn destination(&self) -> Destination {
        if let Role::Stage(_, destination) = self.role { destination } else { Destination::Driver }
    }

    /// What one task of this stage reads. The search ends at a partition that is in a cache.
    pub(crate) fn needs(&self, partition: usize, caching: impl Fn(Part) -> Caching) -> Needs<'_> {
        let (mut needs, mut seen) = (Needs::default(), BTreeSet::new());
        let mut stack: Vec<_> = self.inputs.iter().map(|input| (input, partition)).collect();
        while let Some((step, partition)) = stack.pop() {
            let part = step.id.part(partition);
            if !seen.insert(part) {
                continue;
            }
            match &step.role {
                Role::Stage(..) => needs.stages.push(step),
                Role::Given => needs.given.push(part),
                Role::Broadcast => {}
                Role::Local(hosts) => needs.hosts = Some(hosts),
                Role::Union => {
                    let (index, partition) =
                        locate(step.inputs.iter().map(|input| input.partitions), partition);
                    stack.push((&step.inputs[index], partition));
                }
                Role::Cache => {
                    let caching = caching(part);
                    needs.cached.extend((caching != Caching::Off).then_some(part));
                    stack.extend((caching != Caching::Done).then(|| (&step.inputs[0], partition)));
                }
                Role::Narrow => stack.extend(step.inputs.iter().map(|input| (input, partition))),
            }
        }
        needs
    }

    pub(crate) fn program(&self) -> Program {
        let (mut program, mut seen, mut stack) = (Program::new(), BTreeSet::new(), vec![self]);
        while let Some(step) = stack.pop() {
            program.extend(step.code.clone().ok().flatten().map(|code| (step.id, code)));
            let fused = step.inputs.iter().filter(|input| !matches!(input.role, Role::Stage(..)));
            stack.extend(fused.filter(|input| seen.insert(input.id)).map(Arc::as_ref));
        }
        program
    }
}

impl Drop for Step {
    /// A loop of many rounds leaves a chain too long to drop by recursion.
    fn drop(&mut self) {
        if let Some(on_drop) = &self.on_drop {
            on_drop(self.id);
        }
        while let Some(input) = self.inputs.pop() {
            if let Some(mut last_use) = Arc::into_inner(input) {
                self.inputs.append(&mut last_use.inputs);
            }
        }
    }
}

/// Which input of a union has this partition, and under which number.
pub(crate) fn locate(sizes: impl IntoIterator<Item = usize>, mut partition: usize) -> (usize, usize) {
    for (index, size) in sizes.into_iter().enumerate() {
        match partition.checked_sub(size) {
            Some(rest) => partition = rest,
            None => return (index, partition),
        }
    }
    unreachable!("a union has as many partitions as its inputs together")
}
