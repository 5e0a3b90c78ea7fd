//! The graph of nodes behind the datasets, without the types of their records.
//!
//! A *stage* is a node that writes blocks, together with the nodes that feed it directly. One task runs them all,
//! fused, for one partition. Nodes further back are reached through the blocks of earlier stages.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tender_sdk::Name;

use crate::executor::{Code, Program};
use crate::wire::{Destination, Failure, NodeId, PartitionId};

/// The most partitions of a dataset. A task description lists who holds each partition of its inputs, and must fit
/// in a task's data.
pub(crate) const MAX_PARTITIONS: usize = 100_000;

/// How a node's partitions depend on its inputs, or else where they come from.
pub(crate) enum Dependency {
    /// The node reads the same partition of each input.
    Narrow,
    /// The node has the partitions of each input in turn.
    Union,
    /// The node reads files that only these agents have.
    Local(Arc<FileHosts>),
    /// The node keeps its input's partitions.
    Cache,
    /// The node ends a stage, which goes by this name.
    Stage(&'static str, Destination),
    /// The node is a collection that the driver has written as blocks, one for each partition.
    Parallelized,
    /// A value that the driver keeps, for the nodes that captured it.
    Broadcast,
}

/// The state of one partition of a [`Dependency::Cache`].
#[derive(PartialEq)]
pub(crate) enum Caching {
    /// The dataset has been uncached, so tasks read its input instead.
    Off,
    /// The next task that computes the partition is to keep it.
    Wanted,
    /// Some executor has the partition.
    Done,
}

/// The agents that have some input files.
pub(crate) struct FileHosts {
    pub(crate) agents: Vec<Name>,
    /// Whether a task elsewhere can do the work through an executor on one of the agents.
    pub(crate) serve_others: bool,
}

/// One operator in the graph, such as a `map` or the end of a stage. A dataset is a typed handle on a node.
pub(crate) struct Node {
    pub(crate) id: NodeId,
    pub(crate) dependency: Dependency,
    pub(crate) partitions: usize,
    pub(crate) inputs: Vec<Arc<Node>>,
    /// The operator, if the node has one. An error here or in an input waits for an action, so that building a plan
    /// cannot fail.
    pub(crate) code: Result<Option<Code>, Failure>,
    /// What to call when no dataset leads to the node any more.
    pub(crate) on_drop: Option<Box<dyn Fn(NodeId) + Send + Sync>>,
}

/// What a task reads, apart from the driver's files.
#[derive(Default)]
pub(crate) struct TaskInputs<'a> {
    pub(crate) stages: Vec<&'a Arc<Node>>,
    pub(crate) parallelized: Vec<PartitionId>,
    /// The partitions of caches that the task reads, whether or not they have been computed.
    pub(crate) cached: Vec<PartitionId>,
    pub(crate) hosts: Option<&'a Arc<FileHosts>>,
}

impl Node {
    pub(crate) fn new(
        dependency: Dependency,
        partitions: usize,
        inputs: Vec<Arc<Node>>,
        code: Result<Option<Code>, Failure>,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let code = check_partitions(partitions).and(code);
        let code = inputs.iter().find_map(|input| input.code.as_ref().err().cloned()).map_or(code, Err);
        let id = NodeId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
        Node { id, dependency, partitions: partitions.clamp(1, MAX_PARTITIONS), inputs, code, on_drop: None }
    }

    /// The stage's name, for messages.
    pub(crate) fn name(&self) -> &'static str {
        if let Dependency::Stage(name, _) = self.dependency { name } else { "step" }
    }

    pub(crate) fn destination(&self) -> Destination {
        match self.dependency {
            Dependency::Stage(_, destination) => destination,
            _ => Destination::Driver,
        }
    }

    /// What one task of this stage reads. The search ends at a partition that is in a cache.
    pub(crate) fn needs(&self, partition: usize, caching: impl Fn(PartitionId) -> Caching) -> TaskInputs<'_> {
        let mut needs = TaskInputs::default();
        let mut seen = BTreeSet::new();
        let mut stack: Vec<_> = self.inputs.iter().map(|input| (input, partition)).collect();
        while let Some((node, partition)) = stack.pop() {
            let part = node.id.part(partition);
            if !seen.insert(part) {
                continue;
            }
            match &node.dependency {
                Dependency::Stage(..) => needs.stages.push(node),
                Dependency::Parallelized => needs.parallelized.push(part),
                Dependency::Broadcast => {}
                Dependency::Local(hosts) => needs.hosts = Some(hosts),
                Dependency::Union => {
                    let (index, partition) =
                        locate(node.inputs.iter().map(|input| input.partitions), partition);
                    stack.push((&node.inputs[index], partition));
                }
                Dependency::Cache => match caching(part) {
                    Caching::Off => stack.push((&node.inputs[0], partition)),
                    Caching::Wanted => {
                        needs.cached.push(part);
                        stack.push((&node.inputs[0], partition));
                    }
                    Caching::Done => needs.cached.push(part),
                },
                Dependency::Narrow => stack.extend(node.inputs.iter().map(|input| (input, partition))),
            }
        }
        needs
    }

    /// The code of this stage's nodes, for an executor to load.
    pub(crate) fn program(&self) -> Program {
        let mut program = Program::new();
        let mut seen = BTreeSet::new();
        let mut stack = vec![self];
        while let Some(node) = stack.pop() {
            if let Ok(Some(code)) = &node.code {
                program.push((node.id, code.clone()));
            }
            let fused = node.inputs.iter().filter(|input| !matches!(input.dependency, Dependency::Stage(..)));
            stack.extend(fused.filter(|input| seen.insert(input.id)).map(Arc::as_ref));
        }
        program
    }
}

impl Drop for Node {
    /// Drops the inputs in a loop, since a job of many iterations leaves a chain too long to drop by recursion.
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

/// Refuses a number of partitions that no dataset can have.
pub(crate) fn check_partitions(count: usize) -> Result<(), Failure> {
    match count {
        1..=MAX_PARTITIONS => Ok(()),
        _ => Err(Failure::Fatal(format!("a dataset has 1 to {MAX_PARTITIONS} partitions, not {count}"))),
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
