//! Between Tender's executor protocol and Mesos's, for one executor. It has no IO.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use tender_mesos::executor::Event;
use tender_mesos::payloads::{Assignment, Payload};
use tender_mesos::status::{Source, State, TaskStatus};
use tender_mesos::task::{TaskGroup, TaskInfo};
use tender_mesos::values::{Data, Id, KillPolicy};
use tender_protocol::messages::executor::{FromExecutor, Outcome, ToExecutor};
use tender_protocol::{Reason, TaskId, Work};

/// A message that the interpreter has for one of its two sides.
pub(super) enum Output {
    ToAgent(FromExecutor),
    ToExecutor(Event),
}

/// An executor's update that [`check`] has found valid.
pub(super) struct Checked {
    task_id: Id,
    uuid: Data,
    outcome: Option<Outcome>,
    packed: Bytes,
}

/// Validates an executor's update as Mesos would, and packs it for the agent.
pub(super) fn check(status: TaskStatus, executor: &Id) -> Result<Checked, String> {
    let uuid = status.uuid.clone().ok_or("an update needs a uuid")?;
    uuid.check_uuid()?;
    status.task_id.check("a task")?;
    if status.source != Some(Source::Executor) {
        return Err("an update's source must be SOURCE_EXECUTOR".into());
    }
    if status.executor_id.as_ref().is_some_and(|named| named != executor) {
        return Err("the update names another executor than the call".into());
    }
    let outcome = match status.state {
        State::TaskStaging => return Err("an executor cannot send TASK_STAGING".into()),
        State::TaskFinished => Some(Outcome::Finished(Bytes::new())),
        State::TaskKilled => Some(Outcome::Killed),
        state => state.is_terminal().then(|| {
            Outcome::Failed(Reason::text(status.message.as_deref().unwrap_or("its executor gave no reason")))
        }),
    };
    let (task_id, packed) = (status.task_id.clone(), status.pack());
    Work::check_data(&packed).map_err(|why| why.to_string())?;
    Ok(Checked { task_id, uuid, outcome, packed })
}

/// The state of one executor's translation, which outlasts its subscriptions.
pub(super) struct Interpreter {
    executor: TaskId,
    /// The tasks that the executor may have, until their ends are acknowledged.
    tasks: BTreeMap<TaskId, Task>,
    by_name: BTreeMap<Id, TaskId>,
    /// The members of groups that are not complete, by the first of each.
    gathered: BTreeMap<TaskId, BTreeMap<TaskId, TaskInfo>>,
    /// What the agent has yet to acknowledge on this subscription, with what the executor is then told.
    awaited: VecDeque<(Option<Event>, IsEnd)>,
    outputs: Vec<Output>,
}

/// Whether a message to the agent ends its task.
struct IsEnd(bool);

/// A task of the executor, by the name that Mesos's API gives it.
struct Task {
    name: Id,
    /// Whether the executor has sent an update of the task, which it then does not list as it subscribes.
    has_updated: bool,
    grace: Option<Duration>,
}

impl Interpreter {
    pub(super) fn new(executor: TaskId) -> Self {
        Interpreter {
            executor,
            tasks: BTreeMap::new(),
            by_name: BTreeMap::new(),
            gathered: BTreeMap::new(),
            awaited: VecDeque::new(),
            outputs: Vec::new(),
        }
    }

    pub(super) fn remember(&mut self, id: TaskId, name: Id, has_updated: bool) {
        self.by_name.insert(name.clone(), id);
        self.tasks.insert(id, Task { name, has_updated, grace: None });
    }

    pub(super) fn tasks(&self) -> impl Iterator<Item = &Id> {
        self.by_name.keys()
    }

    /// Whether the agent has acknowledged all that it has been sent.
    pub(super) fn is_acknowledged(&self) -> bool {
        self.awaited.is_empty()
    }

    /// Sends what the agent only acknowledges, so that [`Interpreter::is_acknowledged`] covers the messages before it too.
    pub(super) fn mark_end(&mut self) {
        self.report(FromExecutor::Update(self.executor, None, Bytes::new()), None);
    }

    pub(super) fn take_outputs(&mut self) -> Vec<Output> {
        std::mem::take(&mut self.outputs)
    }

    /// Begins a subscription with what the executor has. The agent ends the tasks that turn out not to have arrived.
    pub(super) fn subscribe(&mut self, mut held: BTreeSet<Id>, updates: Vec<Checked>) {
        held.extend(updates.iter().map(|update| update.task_id.clone()));
        self.tasks.retain(|_, task| task.has_updated || held.contains(&task.name));
        self.by_name.retain(|_, id| self.tasks.contains_key(id));
        self.gathered.clear();
        self.awaited.clear();
        self.outputs.push(Output::ToAgent(FromExecutor::Subscribe(self.tasks.keys().copied().collect())));
        for update in updates {
            self.update(update);
        }
    }

    pub(super) fn update(&mut self, Checked { task_id, uuid, outcome, packed }: Checked) {
        let id = self.by_name.get(&task_id).copied();
        let acknowledged = Event::Acknowledged { task_id, uuid };
        match id.and_then(|id| Some((id, self.tasks.get_mut(&id)?))) {
            Some((id, task)) => {
                task.has_updated = true;
                self.report(FromExecutor::Update(id, outcome, packed), Some(acknowledged));
            }
            None => self.tell(acknowledged),
        }
    }

    /// Translates a message from the agent.
    pub(super) fn handle(&mut self, message: ToExecutor) {
        match message {
            ToExecutor::Launch(id, data) => self.launch(id, &data),
            ToExecutor::Kill(id) if id == self.executor => self.tell(Event::Shutdown),
            ToExecutor::Kill(id) => self.kill(id),
            ToExecutor::SetGrace(id, grace) => {
                _ = self.tasks.entry(id).and_modify(|task| task.grace = Some(grace));
            }
            ToExecutor::Message(data) => self.tell(Event::Message { data: Data(data) }),
            ToExecutor::Acknowledge(id) => self.acknowledge(id),
        }
    }

    /// Passes on a task, or holds it until the rest of its group has come.
    fn launch(&mut self, id: TaskId, data: &[u8]) {
        let Some(Assignment { task, group }) = Assignment::unpack(data) else {
            let outcome = Outcome::Failed("its description is from a newer release".into());
            return self.report(FromExecutor::Ended(id, outcome), None);
        };
        let Some((first, size)) = group else {
            self.remember(id, task.task_id.clone(), false);
            return self.tell(Event::Launch { task: Box::new(task) });
        };
        let members = self.gathered.entry(first).or_default();
        members.insert(id, task);
        if members.len() == size {
            let members = self.gathered.remove(&first).unwrap_or_default();
            for (&id, task) in &members {
                self.remember(id, task.task_id.clone(), false);
            }
            self.tell(Event::LaunchGroup {
                task_group: TaskGroup { tasks: members.into_values().collect() },
            });
        }
    }

    fn kill(&mut self, id: TaskId) {
        if let Some(task) = self.tasks.get(&id) {
            let kill_policy = task.grace.map(|grace| KillPolicy { grace_period: Some(grace.into()) });
            return self.tell(Event::Kill { task_id: task.name.clone(), kill_policy });
        }
        self.gathered.retain(|_, members| members.remove(&id).is_none() || !members.is_empty());
        self.report(FromExecutor::Ended(id, Outcome::Killed), None);
    }

    fn acknowledge(&mut self, id: TaskId) {
        let Some((event, IsEnd(is_end))) = self.awaited.pop_front() else { return };
        if let Some(event) = event {
            self.tell(event);
        }
        if is_end
            && let Some(task) = self.tasks.remove(&id)
            && self.by_name.get(&task.name) == Some(&id)
        {
            self.by_name.remove(&task.name);
        }
    }

    fn report(&mut self, message: FromExecutor, acknowledged: Option<Event>) {
        self.awaited.push_back((acknowledged, IsEnd(!matches!(message, FromExecutor::Update(_, None, _)))));
        self.outputs.push(Output::ToAgent(message));
    }

    fn tell(&mut self, event: Event) {
        self.outputs.push(Output::ToExecutor(event));
    }
}
