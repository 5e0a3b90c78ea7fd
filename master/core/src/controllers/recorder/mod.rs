//! Recording the past: gathering what has ended into batches for the log, off the path of any launch.
//!
//! An agent keeps each end until it is told that the masters have it, and tells a new leader of those that are left.
//! So an election loses none, and at worst repeats some. While the log takes no batches they wait here, and what does
//! not fit here is asked of the agents again afterwards.

mod outbox;

use std::collections::BTreeMap;
use std::time::Duration;

use tender_allocator::PastUse;
use tender_protocol::messages::history::Sample;
use tender_protocol::messages::records::TaskRecord;
use tender_protocol::{AgentId, FrameworkId, TaskId, Time, Version, codec, limits};
use tracing::{info, warn};

use super::Action;
use crate::cluster::View;
use crate::history::{Batch, FrameworkRecord, FrameworkUpdate, Records, Unrecorded};
use crate::state::Registry;
use outbox::{Kept, Outbox};

/// How long an end waits for others to share its batch.
const BATCH_DELAY: Duration = Duration::from_millis(250);
/// How long a sample waits that says nothing new, so that an idle cluster seldom writes.
const IDLE_DELAY: Duration = Duration::from_secs(30);
/// How long agents wait to hear what is recorded. Nothing depends on it, and one message then does for many tasks.
const CONFIRMATION_DELAY: Duration = Duration::from_secs(10);
/// How many recorded ends an agent is told of without that delay.
const MOST_UNCONFIRMED: usize = 1024;
/// How long past use is left out of batches after it has been in one, for each pool and user that it has.
const PAST_USE_REST: Duration = Duration::from_millis(10);
const BATCH_BYTES: usize = 512 << 10;
/// How many samples, and as many changes in the workers, wait for a batch.
const MOST_WAITING: usize = 1024;

/// The controller of the history.
#[derive(Default)]
pub(crate) struct Recorder {
    is_off: bool,
    pending: BTreeMap<FrameworkId, Pending>,
    pending_bytes: usize,
    samples: Vec<Sample>,
    last_sample: Option<Sample>,
    workers: Vec<(Time, u64)>,
    last_workers: Option<u64>,
    past_use_due: Time,
    /// When what is pending is to be cut into batches.
    due: Option<Time>,
    outbox: Outbox,
    /// How many ends of each agent have found no room here.
    passed_over: BTreeMap<AgentId, usize>,
    /// How many ends each agent has told again since it connected or was asked.
    repeated: BTreeMap<AgentId, usize>,
    /// Whether an end has been passed over that nobody can tell again.
    has_lost_some: bool,
    /// Whether this master's history keeps only totals, for lack of room.
    is_disk_full: bool,
    logged_fault: Option<String>,
    /// The recorded ends that each agent still keeps, and when the agents are to be told.
    unconfirmed: BTreeMap<AgentId, Vec<TaskId>>,
    confirmation_due: Option<Time>,
    pub(super) actions: Vec<Action>,
}

/// What is yet to go into a batch of one framework.
struct Pending {
    tasks: Records,
    kept: Kept,
    /// The framework as it has ended, in case the registry forgets it first.
    ended: Option<FrameworkRecord>,
}

impl Pending {
    fn new(registry: &Registry) -> Self {
        Pending { tasks: Records::new(registry.version()), kept: Kept::new(), ended: None }
    }
}

impl Recorder {
    pub(crate) fn switch_off(&mut self) {
        *self = Recorder { is_off: true, ..Recorder::default() };
    }

    pub(crate) fn set_disk_full(&mut self, is_full: bool) {
        self.is_disk_full = is_full;
    }

    /// Why the details of tasks are not being recorded, if they are not.
    pub(crate) fn fault(&self) -> Option<String> {
        const WAITING: &str = "they wait in the leader's memory and on their agents";
        let (why, meanwhile) = match self.outbox.refusal() {
            Some(why) => (why, WAITING),
            None if self.is_crowded() => ("the masters' log has stalled", WAITING),
            None if self.is_disk_full => ("the leading master's disk is full", "only totals are kept"),
            None => return None,
        };
        Some(format!("the details of tasks are not being recorded, as {why}; {meanwhile}"))
    }

    /// The size of the records that the log has yet to store.
    pub(crate) fn unstored_bytes(&self) -> usize {
        self.pending_bytes + self.outbox.bytes()
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        let next_batch = self.due.filter(|_| self.outbox.is_empty());
        [next_batch, self.outbox.next_try(), self.confirmation_due].into_iter().flatten().min()
    }

    /// Whether there is a history. An older master could not store one.
    fn is_on(&self, registry: &Registry) -> bool {
        !self.is_off && registry.version() > Version::FIRST
    }

    fn is_crowded(&self) -> bool {
        self.outbox.bytes() >= limits::UNSTORED_HISTORY_BYTES
    }

    fn cut_by(&mut self, time: Time) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }

    /// Takes up the frameworks that have ended under an earlier leader, or before there was a history.
    pub(crate) fn catch_up(&mut self, view: &View<'_>) {
        for id in view.registry.unrecorded_frameworks() {
            self.note_framework(view, id);
        }
    }

    /// Notes that a framework has ended.
    pub(crate) fn note_framework(&mut self, view: &View<'_>, id: FrameworkId) {
        if self.is_on(view.registry) {
            let pending = self.pending.entry(id).or_insert_with(|| Pending::new(view.registry));
            pending.ended = view.registry.framework_record(id);
            self.pending_bytes += codec::encoded_len(&pending.ended);
            self.cut_by(view.now + BATCH_DELAY);
        }
    }

    pub(crate) fn note_task(&mut self, view: &View<'_>, task: TaskRecord) {
        let registry = view.registry;
        if !self.is_on(registry) {
            return;
        }
        self.cut_by(view.now + BATCH_DELAY);
        // If a presumed end is wrong, the agent has the right one, which it must keep.
        let is_kept = !task.is_presumed && view.keeps_ends(task.agent);
        if self.is_crowded() {
            return self.pass_over(task.agent, is_kept);
        }
        let agent_name = registry.agents.get(&task.agent).map(|agent| agent.info.name.clone());
        let task = TaskRecord { agent_name, ..within_its_time(task, registry, view.now) };
        let pending = self.pending.entry(task.id.framework).or_insert_with(|| Pending::new(registry));
        let before = pending.tasks.bytes();
        self.has_lost_some |= pending.tasks.push(&task).is_err();
        self.pending_bytes += pending.tasks.bytes() - before;
        if is_kept {
            pending.kept.push((task.agent, task.id));
        }
        if self.pending_bytes >= BATCH_BYTES {
            self.cut(view);
        }
    }

    /// Leaves an end with its agent, which keeps only so many.
    fn pass_over(&mut self, agent: AgentId, is_kept: bool) {
        if is_kept {
            let count = self.passed_over.entry(agent).or_default();
            *count += 1;
            self.has_lost_some |= *count > limits::UNRECORDED_TASKS;
        } else {
            self.has_lost_some = true;
        }
    }

    /// Notes that an agent is about to tell again of all the ends that it keeps.
    pub(crate) fn expect_repeats(&mut self, agent: AgentId) {
        self.repeated.remove(&agent);
        self.passed_over.remove(&agent);
    }

    /// Notes an end that an agent tells again. One that keeps as many as it can is taken to have dropped others.
    pub(crate) fn note_repeat(&mut self, agent: AgentId) {
        let count = self.repeated.entry(agent).or_default();
        *count += 1;
        self.has_lost_some |= *count == limits::UNRECORDED_TASKS;
    }

    pub(crate) fn note_sample(&mut self, view: &View<'_>, sample: Sample) {
        if !self.is_on(view.registry) {
            return;
        }
        let last = self.last_sample.replace(sample.clone());
        let is_news = last.is_some_and(|last| (&last.totals, &last.pools) != (&sample.totals, &sample.pools));
        self.samples.push(sample);
        self.samples.drain(..self.samples.len().saturating_sub(MOST_WAITING));
        self.cut_by(view.now + if is_news { BATCH_DELAY } else { IDLE_DELAY });
    }

    /// Does what is due.
    pub(crate) fn advance(&mut self, view: &View<'_>) {
        self.note_workers(view);
        if self.outbox.is_empty() && self.due.is_some_and(|due| due <= view.now) {
            self.cut(view);
        }
        self.propose(view.now);
        if self.confirmation_due.take_if(|due| *due <= view.now).is_some() {
            self.confirm();
        }
        self.log_fault();
    }

    fn note_workers(&mut self, view: &View<'_>) {
        let workers = &view.registry.workers;
        let count = workers.by_name.len() as u64;
        if workers.is_in_use() && self.is_on(view.registry) && self.last_workers.replace(count) != Some(count)
        {
            self.workers.push((view.now, count));
            self.workers.drain(..self.workers.len().saturating_sub(MOST_WAITING));
            self.cut_by(view.now + BATCH_DELAY);
        }
    }

    fn log_fault(&mut self) {
        let fault = self.fault();
        match &fault {
            same if *same == self.logged_fault => return,
            Some(fault) => warn!("{fault}"),
            None => info!("the details of tasks are being recorded again"),
        }
        self.logged_fault = fault;
    }

    /// Proposes what has ended ahead of another command. It shares that write, and so a framework's tasks are stored
    /// no later than its end, and a worker's no later than its stop.
    pub(crate) fn propose_early(&mut self, view: &View<'_>) {
        if !self.pending.is_empty() && self.outbox.refusal().is_none() && !self.is_crowded() {
            self.cut(view);
        }
    }

    /// Puts all that is pending into batches of a bounded size, and proposes them if the log takes any.
    fn cut(&mut self, view: &View<'_>) {
        (self.due, self.pending_bytes) = (None, 0);
        let empty = Batch { mark: view.registry.mark(view.now), ..Batch::default() };
        let mut batch = Batch {
            samples: std::mem::take(&mut self.samples),
            workers: std::mem::take(&mut self.workers),
            past_use: self.take_past_use(view),
            follows_loss: std::mem::take(&mut self.has_lost_some),
            ..empty.clone()
        };
        let (mut all_kept, mut bytes) = (Kept::new(), 0);
        for (id, Pending { tasks, kept, ended }) in std::mem::take(&mut self.pending) {
            if bytes >= BATCH_BYTES {
                self.outbox.push(std::mem::replace(&mut batch, empty.clone()), std::mem::take(&mut all_kept));
                bytes = 0;
            }
            let framework = ended.or_else(|| view.registry.framework_record(id));
            let update = FrameworkUpdate { id, framework, tasks };
            bytes += codec::encoded_len(&update);
            batch.frameworks.push(update);
            all_kept.extend(kept);
        }
        if batch != empty {
            self.outbox.push(batch, all_kept);
        }
        self.propose(view.now);
    }

    /// The allocator's past use, unless that has been stored a moment ago, or there is none and has been none.
    fn take_past_use(&mut self, view: &View<'_>) -> Option<PastUse> {
        let past_use = (self.past_use_due <= view.now).then(|| view.allocator.past_use(view.now))?;
        self.past_use_due = view.now + PAST_USE_REST * past_use.consumers() as u32;
        (past_use.consumers() + view.registry.past_use.consumers() > 0).then_some(past_use)
    }

    fn propose(&mut self, now: Time) {
        while let Some(batch) = self.outbox.take_due(now) {
            self.actions.push(Action::Record(batch));
        }
    }

    /// Follows the storing of the oldest batch that is in flight.
    pub(crate) fn stored(&mut self, view: &View<'_>) {
        let now = view.now;
        for (agent, task) in self.outbox.stored() {
            let tasks = self.unconfirmed.entry(agent).or_default();
            tasks.push(task);
            if tasks.len() >= MOST_UNCONFIRMED {
                self.actions.push(Action::ConfirmRecords(agent, std::mem::take(tasks)));
            }
            self.confirmation_due.get_or_insert(now + CONFIRMATION_DELAY);
        }
        let is_known = |agent: &AgentId| view.registry.agents.contains_key(agent);
        if self.repeated.len() > view.registry.agents.len() {
            self.repeated.retain(|agent, _| is_known(agent));
        }
        if self.passed_over.extract_if(.., |agent, _| !is_known(agent)).count() > 0 {
            self.has_lost_some = true;
            self.cut_by(now);
        }
        // All agents at once would crowd each other out again.
        if self.outbox.is_empty()
            && let Some(&agent) = self.passed_over.keys().find(|&&agent| view.keeps_ends(agent))
        {
            self.expect_repeats(agent);
            self.confirm();
            self.actions.push(Action::AskForRecords(agent));
        }
    }

    /// Takes back the oldest batch that is in flight, for which the log has no room.
    pub(crate) fn refused(&mut self, why: String, now: Time) {
        self.outbox.refused(why, now);
    }

    fn confirm(&mut self) {
        for (agent, tasks) in std::mem::take(&mut self.unconfirmed) {
            self.actions.push(Action::ConfirmRecords(agent, tasks));
        }
    }

    /// What the store may lack of the cluster's usage.
    pub(crate) fn unrecorded(&self, view: &View<'_>) -> Unrecorded {
        let record = |id| view.registry.framework_record(id);
        let mut frameworks =
            Vec::from_iter(self.outbox.batches().flat_map(|batch| &batch.frameworks).cloned());
        for (&id, Pending { tasks, ended, .. }) in &self.pending {
            let framework = ended.clone().or_else(|| record(id));
            frameworks.push(FrameworkUpdate { id, framework, tasks: tasks.clone() });
        }
        for &id in view.registry.frameworks.keys() {
            let live = view.tasks.open_of(id).filter(|(_, task)| task.is_live());
            let so_far =
                live.map(|(id, task)| within_its_time(task.as_record(id, view.now), view.registry, view.now));
            let tasks = Records::from_iter(so_far);
            if tasks.bytes() > 0 {
                frameworks.push(FrameworkUpdate { id, framework: record(id), tasks });
            }
        }
        let mut warnings = Vec::from_iter(self.fault());
        if view.agents.is_recovering() {
            warnings.push("a new leader is still waiting for agents, whose tasks are not counted yet".into());
        }
        if !self.passed_over.is_empty() {
            warnings.push("some tasks that have ended lately are not counted yet".into());
        }
        Unrecorded { now: view.now, frameworks, warnings }
    }
}

/// Moves a task into the time in which it can have run, since an agent's clock can be wrong.
fn within_its_time(task: TaskRecord, registry: &Registry, now: Time) -> TaskRecord {
    let before = |time: Time, length: Duration| Time(time.0.saturating_sub(length.as_micros() as u64));
    let submitted = registry.frameworks.get(&task.id.framework).map(|framework| framework.submitted);
    let earliest = submitted.unwrap_or(before(now, limits::LONGEST_WAIT));
    let length = task.ended.since(task.launched).min(now.since(earliest));
    let ended = task.ended.max(earliest + length).min(now);
    let launched = before(ended, length);
    let started = task.started.map(|started| (launched + started.since(task.launched)).min(ended));
    TaskRecord { launched, started, ended, ..task }
}
