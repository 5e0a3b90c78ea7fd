//! Recording the past: gathering what has ended into batches for the log, off the path of any launch.
//!
//! An agent keeps each end until it is told that the masters have it, and tells a new leader of those that are left.
//! So an election loses none, and at worst repeats some.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tender_protocol::messages::history::Sample;
use tender_protocol::messages::records::TaskRecord;
use tender_protocol::{AgentId, FrameworkId, TaskId, Time, Version, codec, limits};
use tracing::{info, warn};

use super::Action;
use crate::cluster::View;
use crate::history::{Batch, FrameworkRecord, FrameworkUpdate, Summary, Unrecorded};
use crate::state::Registry;

/// How long an end waits for others to share its batch.
const BATCH_DELAY: Duration = Duration::from_millis(250);
/// How long a sample waits that says nothing new, so that an idle cluster seldom writes.
const IDLE_DELAY: Duration = Duration::from_secs(30);
/// How long after a batch has found no room the next is tried.
const RETRY_DELAY: Duration = Duration::from_secs(2);
/// How long agents wait to hear what is recorded. Nothing depends on it, and one message then does for many tasks.
const CONFIRMATION_DELAY: Duration = Duration::from_secs(10);
/// How many recorded ends an agent is told of without that delay.
const MOST_UNCONFIRMED: usize = 1024;
const BATCH_BYTES: usize = 512 << 10;
/// How many batches may wait for the log, as they do behind a disk that has stalled.
const MOST_IN_FLIGHT: usize = 128;
const MOST_SUMMED: usize = 100_000;
/// How many samples, and as many changes in the workers, wait while nothing can be stored.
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
    /// When what is pending is to be proposed.
    due: Option<Time>,
    in_flight: VecDeque<Arc<Batch>>,
    /// Why only totals are being kept, if that is so.
    fault: Option<String>,
    /// The latest tasks of which only totals were kept. The history cannot know a repeat of one, so this must.
    summed: BTreeSet<TaskId>,
    summed_in_order: VecDeque<TaskId>,
    /// The recorded ends that each agent still keeps, and when the agents are to be told.
    unconfirmed: BTreeMap<AgentId, Vec<TaskId>>,
    confirmation_due: Option<Time>,
    pub(super) actions: Vec<Action>,
}

/// What is yet to be proposed of one framework.
#[derive(Default)]
struct Pending {
    /// The records, in runs that each fit a batch, and each run with its size.
    runs: Vec<(Vec<TaskRecord>, usize)>,
    unlisted: Summary,
    /// The framework as it last was, in case the registry forgets it before it is proposed.
    framework: Option<FrameworkRecord>,
}

impl Recorder {
    pub(crate) fn switch_off(&mut self) {
        *self = Recorder { is_off: true, ..Recorder::default() };
    }

    pub(crate) fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.due.filter(|_| self.in_flight.is_empty()).into_iter().chain(self.confirmation_due).min()
    }

    /// Whether there is a history. An older master could not store one.
    fn is_on(&self, registry: &Registry) -> bool {
        !self.is_off && registry.version() > Version::FIRST
    }

    fn propose_by(&mut self, time: Time) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }

    /// Takes up the frameworks that have ended under an earlier leader, or before there was a history.
    pub(crate) fn catch_up(&mut self, view: &View<'_>) {
        for id in view.registry.unrecorded_frameworks() {
            self.note_framework(view, id, None);
        }
    }

    /// Notes that a framework has ended, and when if that is known.
    pub(crate) fn note_framework(&mut self, view: &View<'_>, id: FrameworkId, ended: Option<Time>) {
        if self.is_on(view.registry) {
            self.pending.entry(id).or_default().framework = view.registry.framework_record(id, ended);
            self.propose_by(view.now + BATCH_DELAY);
        }
    }

    pub(crate) fn note_task(&mut self, registry: &Registry, task: TaskRecord, now: Time) {
        if !self.is_on(registry) {
            return;
        }
        let agent_name = registry.agents.get(&task.agent).map(|agent| agent.info.name.clone());
        let task = TaskRecord { agent_name, ..within_its_time(task, registry, now) };
        if self.summed.contains(&task.id) {
            return self.confirm_later(&task, now);
        }
        if self.in_flight.len() >= MOST_IN_FLIGHT {
            self.set_fault(Some("the masters' log has stalled".into()));
            self.keep_only_totals(&task, now);
        } else {
            let bytes = codec::encoded_len(&task);
            self.pending_bytes += bytes;
            let runs = &mut self.pending.entry(task.id.framework).or_default().runs;
            match runs.last_mut() {
                Some((tasks, size)) if *size + bytes <= BATCH_BYTES => {
                    tasks.push(task);
                    *size += bytes;
                }
                _ => runs.push((vec![task], bytes)),
            }
        }
        self.propose_by(now + BATCH_DELAY);
    }

    pub(crate) fn note_sample(&mut self, view: &View<'_>, sample: Sample) {
        if !self.is_on(view.registry) {
            return;
        }
        let last = self.last_sample.replace(sample.clone());
        let is_news = last.is_some_and(|last| (&last.totals, &last.pools) != (&sample.totals, &sample.pools));
        self.samples.push(sample);
        self.samples.drain(..self.samples.len().saturating_sub(MOST_WAITING));
        self.propose_by(view.now + if is_news { BATCH_DELAY } else { IDLE_DELAY });
    }

    /// Does what is due.
    pub(crate) fn advance(&mut self, view: &View<'_>) {
        let workers = &view.registry.workers;
        let count = workers.by_name.len() as u64;
        if workers.is_in_use() && self.is_on(view.registry) && self.last_workers.replace(count) != Some(count)
        {
            self.workers.push((view.now, count));
            self.workers.drain(..self.workers.len().saturating_sub(MOST_WAITING));
            self.propose_by(view.now + BATCH_DELAY);
        }
        let is_due = self.in_flight.is_empty() && self.due.is_some_and(|due| due <= view.now);
        if is_due || self.pending_bytes >= BATCH_BYTES {
            self.propose(view);
        }
        if self.confirmation_due.take_if(|due| *due <= view.now).is_some() {
            for (agent, tasks) in std::mem::take(&mut self.unconfirmed) {
                self.actions.push(Action::ConfirmRecords(agent, tasks));
            }
        }
    }

    /// Proposes what has ended ahead of another command. It shares that write, and so a framework's tasks are stored
    /// no later than its end, and a worker's no later than its stop.
    pub(crate) fn propose_early(&mut self, view: &View<'_>) {
        if !self.pending.is_empty() && self.in_flight.len() < MOST_IN_FLIGHT {
            self.propose(view);
        }
    }

    /// Proposes all that is pending, in batches of a bounded size.
    fn propose(&mut self, view: &View<'_>) {
        (self.due, self.pending_bytes) = (None, 0);
        let (samples, workers) = (std::mem::take(&mut self.samples), std::mem::take(&mut self.workers));
        let mut batch = Batch { frameworks: Vec::new(), samples, workers };
        let mut bytes = 0;
        for (id, Pending { mut runs, mut unlisted, framework }) in std::mem::take(&mut self.pending) {
            let framework = framework
                .filter(|known| known.end.is_some())
                .or_else(|| view.registry.framework_record(id, None));
            if runs.is_empty() {
                runs.push(Default::default());
            }
            for (tasks, size) in runs {
                let (framework, unlisted) = (framework.clone(), std::mem::take(&mut unlisted));
                let size = size + codec::encoded_len(&(&framework, &unlisted));
                if bytes + size > BATCH_BYTES {
                    self.send(std::mem::take(&mut batch));
                    bytes = 0;
                }
                batch.frameworks.push(FrameworkUpdate { id, framework, tasks, unlisted });
                bytes += size;
            }
        }
        self.send(batch);
    }

    fn send(&mut self, batch: Batch) {
        if batch != Batch::default() {
            let batch = Arc::new(batch);
            self.in_flight.push_back(batch.clone());
            self.actions.push(Action::Record(batch));
        }
    }

    /// Follows the storing of the oldest batch that is in flight.
    pub(crate) fn stored(&mut self, now: Time) {
        let Some(batch) = self.in_flight.pop_front() else { return };
        self.set_fault(None);
        for task in batch.frameworks.iter().flat_map(|update| &update.tasks) {
            self.confirm_later(task, now);
        }
    }

    /// Takes back the oldest batch that is in flight, for which there is no room. Its totals wait in memory.
    pub(crate) fn refused(&mut self, why: String, now: Time) {
        let Some(batch) = self.in_flight.pop_front() else { return };
        self.set_fault(Some(why));
        for FrameworkUpdate { id, framework, tasks, unlisted } in &batch.frameworks {
            let pending = self.pending.entry(*id).or_default();
            pending.unlisted.merge(unlisted);
            pending.framework = pending.framework.take().or_else(|| framework.clone());
            for task in tasks {
                self.keep_only_totals(task, now);
            }
        }
        self.samples.extend_from_slice(&batch.samples);
        self.samples.sort_by_key(|sample| sample.at);
        self.workers.extend_from_slice(&batch.workers);
        self.workers.sort_unstable();
        self.propose_by(now + RETRY_DELAY);
    }

    fn keep_only_totals(&mut self, task: &TaskRecord, now: Time) {
        if self.summed.insert(task.id) {
            self.pending.entry(task.id.framework).or_default().unlisted.add(task);
            self.summed_in_order.push_back(task.id);
        }
        if let Some(oldest) = self.summed_in_order.pop_front_if(|_| self.summed.len() > MOST_SUMMED) {
            self.summed.remove(&oldest);
        }
        // No other leader could tell a repeat of this end from news, so the agent is to drop it at once.
        self.confirm_later(task, now);
        self.confirmation_due = Some(now);
    }

    fn confirm_later(&mut self, task: &TaskRecord, now: Time) {
        // If a presumed end is wrong, the agent has the right one, which it must keep.
        if task.is_presumed {
            return;
        }
        let tasks = self.unconfirmed.entry(task.agent).or_default();
        tasks.push(task.id);
        if tasks.len() >= MOST_UNCONFIRMED {
            self.actions.push(Action::ConfirmRecords(task.agent, std::mem::take(tasks)));
        }
        self.confirmation_due.get_or_insert(now + CONFIRMATION_DELAY);
    }

    fn set_fault(&mut self, why: Option<String>) {
        let fault = why.map(|why| format!("the details of tasks are not being recorded, as {why}; their totals wait in the leader's memory"));
        match &fault {
            same if *same == self.fault => return,
            Some(fault) => warn!("{fault}"),
            None => info!("the details of tasks are being recorded again"),
        }
        self.fault = fault;
    }

    /// What the store may lack of the cluster's usage.
    pub(crate) fn unrecorded(&self, view: &View<'_>) -> Unrecorded {
        let update = |id, tasks, unlisted| FrameworkUpdate {
            id,
            framework: view.registry.framework_record(id, None),
            tasks,
            unlisted,
        };
        // A summary has no ids by which to tell whether the store has it by now, so one in flight is left out.
        let in_flight = self.in_flight.iter().flat_map(|batch| &batch.frameworks);
        let mut frameworks: Vec<_> =
            in_flight.map(|sent| update(sent.id, sent.tasks.clone(), Summary::default())).collect();
        for (&id, pending) in &self.pending {
            let tasks = pending.runs.iter().flat_map(|(tasks, _)| tasks).cloned().collect();
            let mut waiting = update(id, tasks, pending.unlisted.clone());
            waiting.framework = waiting.framework.or_else(|| pending.framework.clone());
            frameworks.push(waiting);
        }
        let mut live = BTreeMap::<_, Vec<_>>::new();
        for (id, task) in view.tasks.range(..).filter(|(_, task)| task.is_live()) {
            live.entry(id.framework).or_default().push(within_its_time(
                task.as_record(id, view.now),
                view.registry,
                view.now,
            ));
        }
        frameworks.extend(live.into_iter().map(|(id, tasks)| update(id, tasks, Summary::default())));
        let mut warnings = Vec::from_iter(self.fault.clone());
        if view.agents.is_recovering() {
            warnings.push("a new leader is still waiting for agents, whose tasks are not counted yet".into());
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
