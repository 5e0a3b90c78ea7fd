//! The tasks that the leader knows of, with their indexes. A new leader learns them from the agents.
//!
//! `lifecycle` makes every change of a task's state, and charges and releases the ledger with it.

mod groups;
mod lifecycle;
mod task;

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Range, RangeBounds};

use foldhash::HashMap;
use tender_allocator::{IdMap, IdSets};
use tender_protocol::{AgentId, FrameworkId, Refusal, Resources, TaskId, TaskState, VolumeId, limits};

use crate::history;

pub(crate) use groups::groups_on;
pub(crate) use lifecycle::NOBODY;
pub(crate) use task::{Task, TaskChange};

/// The ids that the members of a gang can have.
pub(crate) fn gang_ids(first: TaskId) -> Range<TaskId> {
    first..TaskId { number: first.number.saturating_add(limits::GANG_MEMBERS as u64), ..first }
}

/// The tasks, by id and by agent. A task is *open* until it is retired.
#[derive(Default)]
pub(crate) struct TaskTable {
    /// The tasks are boxed, since up to half of a hash table is empty.
    tasks: IdMap<TaskId, Box<Task>>,
    open_by_agent: IdSets<AgentId, TaskId>,
    counts: HashMap<FrameworkId, Counts>,
    open_on_agent: HashMap<(AgentId, FrameworkId), usize>,
    retired: VecDeque<TaskId>,
    live_total: u64,
    dropped_unheard: u64,
    /// The last framework that an earlier leader may have seen tasks of.
    last_inherited: Option<FrameworkId>,
    changes: Vec<TaskChange>,
    /// What live tasks use that an agent reports but that cannot be its own. They are being killed.
    strays: BTreeMap<(AgentId, TaskId), Resources>,
}

/// The counts of one framework's tasks. Only `open` includes its drivers.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    pub(crate) live: u64,
    open: usize,
    pub(crate) ended: history::Counts,
}

impl TaskTable {
    pub(crate) fn new(last_inherited: Option<FrameworkId>) -> Self {
        TaskTable { last_inherited, ..TaskTable::default() }
    }

    /// Whether the framework began under this leader, so that its counts here are whole.
    pub(crate) fn has_seen_all_of(&self, id: FrameworkId) -> bool {
        Some(id) > self.last_inherited
    }

    pub(crate) fn get(&self, id: TaskId) -> Option<&Task> {
        self.tasks.get(&id).map(|task| &**task)
    }

    pub(crate) fn range(
        &self,
        ids: impl RangeBounds<TaskId>,
    ) -> impl DoubleEndedIterator<Item = (TaskId, &Task)> {
        self.tasks.range(ids).map(|(&id, task)| (id, &**task))
    }

    pub(crate) fn open_on(&self, agent: AgentId) -> impl Iterator<Item = TaskId> {
        self.open_by_agent.of(agent).copied()
    }

    pub(crate) fn open_range_on(
        &self,
        agent: AgentId,
        ids: impl RangeBounds<TaskId>,
    ) -> impl DoubleEndedIterator<Item = (TaskId, &Task)> {
        self.open_by_agent.range(agent, ids).map(|id| (*id, &*self.tasks[id]))
    }

    pub(crate) fn live_on(&self, agent: AgentId) -> impl Iterator<Item = (TaskId, &Task)> {
        self.open_on(agent).map(|id| (id, &*self.tasks[&id])).filter(|(_, task)| task.is_live())
    }

    /// The live processes of the gang that has this first member.
    pub(crate) fn live_members(&self, first: TaskId) -> impl Iterator<Item = (TaskId, &Task)> {
        self.range(gang_ids(first))
            .filter(move |(_, task)| task.gang == Some(first) && task.is_live() && task.is_process())
    }

    pub(crate) fn using_volume(&self, agent: AgentId, volume: VolumeId) -> Option<TaskId> {
        self.live_on(agent).find(|(_, task)| task.resources.volumes().contains(&volume)).map(|(id, _)| id)
    }

    pub(crate) fn strays(&self) -> impl Iterator<Item = (AgentId, &Resources)> {
        self.strays.iter().map(|(&(agent, _), resources)| (agent, resources))
    }

    pub(crate) fn open_of(&self, framework: FrameworkId) -> impl Iterator<Item = (TaskId, &Task)> {
        self.range(TaskId::all_of(framework)).filter(|(_, task)| !task.retired)
    }

    /// How many tasks are live in the cluster, drivers aside.
    pub(crate) fn live_total(&self) -> u64 {
        self.live_total
    }

    /// How many tasks the table has forgotten whose end no scheduler had heard.
    pub(crate) fn dropped_unheard(&self) -> u64 {
        self.dropped_unheard
    }

    pub(crate) fn counts_of(&self, framework: FrameworkId) -> Counts {
        self.counts.get(&framework).copied().unwrap_or_default()
    }

    /// Drops the counts of the frameworks that are no longer known, once those are half of all.
    pub(crate) fn forget_ends<T>(&mut self, known: &BTreeMap<FrameworkId, T>) {
        if self.counts.len() > 2 * known.len() {
            self.counts.retain(|id, counts| known.contains_key(id) || counts.open > 0 || counts.live > 0);
        }
    }

    /// The changes of state since the last call.
    pub(crate) fn take_changes(&mut self) -> impl Iterator<Item = TaskChange> {
        self.changes.drain(..)
    }

    /// How many more tasks the framework may have open.
    pub(crate) fn task_slots(&self, framework: FrameworkId) -> usize {
        limits::TASKS_PER_FRAMEWORK.saturating_sub(self.counts_of(framework).open)
    }

    /// How many more tasks the framework may launch on the agent, and still leave others as many as it has.
    pub(crate) fn task_slots_on(&self, framework: FrameworkId, agent: AgentId) -> usize {
        let on_agent = self.open_by_agent.of(agent).len();
        let own = self.open_on_agent.get(&(agent, framework)).unwrap_or(&0);
        let spare = limits::TASKS_PER_AGENT.saturating_sub(on_agent + own);
        (spare / 2).min(self.task_slots(framework))
    }

    /// Adds a task, whose id must be new.
    pub(crate) fn insert(&mut self, id: TaskId, task: Task) {
        let footprint = Footprint::of(&task);
        let change = task.change_from(id, None);
        self.tasks.insert(id, Box::new(task));
        self.note(change);
        self.reindex(id, Footprint { open: false, live: false, ..footprint }, footprint);
    }

    /// Whether an ended task is yet to be added to this leader's counters of usage. It says so only once.
    pub(crate) fn take_charge(&mut self, id: TaskId) -> bool {
        self.tasks.get_mut(&id).is_some_and(|task| std::mem::take(&mut task.is_uncharged))
    }

    /// Changes a task. This is the only way to, so that the indexes follow. An open task must keep its agent.
    pub(crate) fn update<T>(&mut self, id: TaskId, change: impl FnOnce(&mut Task) -> T) -> Option<T> {
        let task = self.tasks.get_mut(&id)?;
        let (before, state) = (Footprint::of(task), task.state);
        let result = change(task);
        let after = Footprint::of(task);
        if task.state != state {
            let change = task.change_from(id, Some(state));
            self.note(change);
        }
        self.reindex(id, before, after);
        Some(result)
    }

    fn note(&mut self, change: TaskChange) {
        // A lost task can come back with its agent, so what it has counted for is taken back first.
        if let Some(before) = change.before.filter(|before| before.is_terminal()) {
            self.counts
                .entry(change.id.framework)
                .or_default()
                .ended
                .subtract(history::Counts::of(change.id, before));
        }
        if change.state.is_terminal() {
            self.counts
                .entry(change.id.framework)
                .or_default()
                .ended
                .add(history::Counts::of(change.id, change.state));
        }
        if change.launched.is_some() || change.state != TaskState::Staging {
            self.changes.push(change);
        }
    }

    /// Follows a change of a task in the counts and indexes, and forgets the oldest retired task if there are too many.
    fn reindex(&mut self, id: TaskId, before: Footprint, after: Footprint) {
        if before == after {
            return;
        }
        let counts = self.counts.entry(id.framework).or_default();
        if !id.is_driver() {
            for live in [&mut counts.live, &mut self.live_total] {
                *live = *live + u64::from(after.live) - u64::from(before.live);
            }
        }
        if before.open == after.open {
            return;
        }
        let place = (after.agent, id.framework);
        let on_agent = self.open_on_agent.entry(place).or_default();
        for open in [&mut counts.open, &mut *on_agent] {
            *open = *open + usize::from(after.open) - usize::from(before.open);
        }
        if *on_agent == 0 {
            self.open_on_agent.remove(&place);
        }

        if after.open {
            return self.open_by_agent.insert(after.agent, id);
        }
        self.open_by_agent.remove(after.agent, &id);
        self.retired.push_back(id);
        if self.retired.len() > limits::ENDED_TASKS
            && let Some(oldest) = self.retired.pop_front()
            // A lost task is opened again if its agent returns with it.
            && self.get(oldest).is_some_and(|task| task.retired)
        {
            self.dropped_unheard += u64::from(self.tasks.remove(&oldest).is_some_and(|task| task.is_unheard));
        }
    }
}

/// What the indexes know of a task.
#[derive(Clone, Copy, PartialEq)]
struct Footprint {
    agent: AgentId,
    open: bool,
    live: bool,
}

impl Footprint {
    fn of(task: &Task) -> Self {
        Footprint { agent: task.epoch.agent, open: !task.retired, live: task.is_live() }
    }
}

pub(crate) fn no_task(task: TaskId) -> Refusal {
    Refusal::NotFound(format!("there is no task {task}, or it ended long ago; see `tender tasks --all`"))
}
