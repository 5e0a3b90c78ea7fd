//! What really happened, against which all that schedulers are told is checked.

use std::collections::{BTreeMap, BTreeSet};

use tender_core::history::Batch;
use tender_core::state::Command;
use tender_protocol::messages::scheduler::{Instance, Offer};
use tender_protocol::{
    AgentEpoch, AgentId, Amount, FrameworkId, Kind, Name, Reason, Status, TaskId, TaskState, Term, Time,
};

use super::accounts::Accounts;
use super::machine::CPUS;
use super::operator::RESERVED_CPUS;

#[derive(Default)]
pub(super) struct Truth {
    tasks: BTreeMap<TaskId, Life>,
    /// As each machine was last told.
    epochs: BTreeMap<Name, AgentEpoch>,
    /// For a machine that has rebooted or lost a keeper, how many launches there were before it next registered.
    wrecked: BTreeMap<Name, usize>,
    /// The last epoch in which each agent was stored as unreachable, and when.
    given_up: BTreeMap<AgentId, (u32, Time)>,
    workers: BTreeSet<AgentId>,
    ever_drained: BTreeSet<AgentId>,
    /// That of the latest leader.
    pub(super) term: Term,
    pub(super) kept: Kept,
    pub(super) is_preempting: bool,
    /// An agent of version 1 cannot tell a new leader why a task was killed.
    pub(super) may_forget_evictions: bool,
    /// The frameworks in the pool that reservations are for.
    pub(super) entitled: BTreeSet<FrameworkId>,
    /// Those of which a scheduler has been told that it may not know all their tasks.
    pub(super) warned: BTreeSet<FrameworkId>,
    pub(super) accounts: Accounts,
    /// The tasks that have been in a batch of the log.
    recorded: BTreeSet<TaskId>,
    pub(super) counts: BTreeMap<String, u64>,
}

/// The agents that the operator has kept from others.
#[derive(Clone, Default)]
pub(super) struct Kept {
    pub(super) drained: BTreeSet<AgentId>,
    pub(super) reserved: BTreeSet<AgentId>,
}

impl Kept {
    pub(super) fn follow(&mut self, command: &Command) {
        match *command {
            Command::Drain(agent, Some(_)) => self.drained.insert(agent),
            Command::Drain(agent, None) => self.drained.remove(&agent),
            Command::Reserve(agent, ..) => self.reserved.insert(agent),
            Command::Release(agent, _) => self.reserved.remove(&agent),
            _ => false,
        };
    }
}

struct Life {
    place: (Name, AgentEpoch),
    earlier_launches: usize,
    is_kill_asked: bool,
    is_kill_promised: bool,
    executor: Option<TaskId>,
    /// All the members of its gang.
    gang: Vec<TaskId>,
    has_started: bool,
    /// Whether it succeeded, once it has stopped.
    outcome: Option<bool>,
    is_said_never_to_start: bool,
    is_end_heard: bool,
}

impl Life {
    fn is_running(&self) -> bool {
        self.has_started && self.outcome.is_none()
    }
}

impl Truth {
    pub(super) fn note(&mut self, what: impl ToString) {
        *self.counts.entry(what.to_string()).or_default() += 1;
    }

    pub(super) fn wreck(&mut self, machine: &Name) {
        self.wrecked.insert(machine.clone(), usize::MAX);
    }

    pub(super) fn registered(&mut self, machine: &Name, epoch: AgentEpoch, is_worker: bool) {
        if is_worker && self.workers.insert(epoch.agent) {
            self.note("a worker joins");
        }
        self.epochs.insert(machine.clone(), epoch);
        self.wrecked
            .entry(machine.clone())
            .and_modify(|launches| *launches = self.tasks.len().min(*launches));
    }

    pub(super) fn kill_asked(&mut self, task: TaskId) {
        self.tasks.entry(task).and_modify(|life| life.is_kill_asked = true);
    }

    /// The operator has been told that it is killed.
    pub(super) fn kill_promised(&mut self, task: TaskId) {
        self.note("a kill is promised");
        self.tasks.entry(task).and_modify(|life| life.is_kill_promised = true);
    }

    pub(super) fn is_kill_promised(&self, task: TaskId) -> bool {
        self.tasks[&task].is_kill_promised
    }

    pub(super) fn permanent_agents(&self) -> Vec<AgentId> {
        self.epochs.values().map(|epoch| epoch.agent).filter(|agent| !self.workers.contains(agent)).collect()
    }

    pub(super) fn running(&self) -> Vec<TaskId> {
        self.tasks.iter().filter(|(_, life)| life.is_running()).map(|(&task, _)| task).collect()
    }

    pub(super) fn check_offer(&self, offer: &Offer, to: FrameworkId, kept: &Kept) {
        let agent = offer.epoch.agent;
        assert!(!kept.drained.contains(&agent), "{agent} is offered while it is drained");
        let is_unreserved = offer.resources.get(&Kind::Cpus) <= Amount::whole(CPUS - RESERVED_CPUS);
        assert!(
            is_unreserved || !kept.reserved.contains(&agent) || self.entitled.contains(&to),
            "{offer:?} is reserved"
        );
    }

    /// A worker may be stopped under a task only if that is out of reach.
    pub(super) fn check_may_stop(&mut self, worker: &Name) {
        self.note("a worker is stopped");
        for (task, life) in self.tasks.iter().filter(|(_, life)| life.place.0 == *worker && life.is_running())
        {
            assert!(self.has_suffered(life), "{worker} is stopped under {task}");
        }
    }

    pub(super) fn place_of(&self, task: TaskId) -> (Name, AgentEpoch) {
        self.tasks[&task].place.clone()
    }

    pub(super) fn stored(&mut self, command: &Command, now: Time) {
        self.kept.follow(command);
        match *command {
            Command::LoseAgent(epoch, at) => _ = self.given_up.insert(epoch.agent, (epoch.number, at)),
            Command::StopWaiting(epoch, agent_wait) => {
                let (number, at) = self.given_up[&epoch.agent];
                assert!(number >= epoch.number || at + agent_wait <= now, "{command:?} came too soon");
            }
            Command::Drain(agent, Some(_)) => _ = self.ever_drained.insert(agent),
            Command::RaiseVersion(_) => self.note("raised"),
            Command::StartDriver { task, at, .. } => self.accounts.asked(task, at),
            Command::Record(ref batch) => self.note_batch(batch),
            _ => {}
        }
    }

    fn note_batch(&mut self, batch: &Batch) {
        for end in batch.frameworks.iter().flat_map(|update| update.tasks.decode()).map(Result::unwrap) {
            if !self.recorded.insert(end.id) {
                self.note("an end is recorded again");
            }
            if end.is_presumed {
                self.note("an end is presumed");
            }
        }
    }

    pub(super) fn launched(&mut self, task: TaskId, place: (Name, AgentEpoch), executor: Option<TaskId>) {
        let life = Life {
            place,
            earlier_launches: self.tasks.len(),
            is_kill_asked: false,
            is_kill_promised: false,
            executor,
            gang: Vec::new(),
            has_started: false,
            outcome: None,
            is_said_never_to_start: false,
            is_end_heard: false,
        };
        let earlier = self.tasks.insert(task, life);
        assert!(earlier.is_none(), "two launches got the id {task}");
        self.accounts.asked(task, self.accounts.now);
    }

    pub(super) fn form_gang(&mut self, members: &[TaskId]) {
        for member in members.iter() {
            self.tasks.get_mut(member).unwrap().gang = members.into();
        }
    }

    pub(super) fn started(&mut self, task: TaskId, executor: Option<TaskId>) {
        let life = self.tasks.get_mut(&task).unwrap();
        assert!(!life.has_started, "{task} runs twice");
        assert!(!life.is_said_never_to_start, "{task} starts, after it was said never to have");
        assert_eq!(life.executor, executor, "{task} runs in the wrong place");
        life.has_started = true;
        if executor.is_some() {
            self.accounts.started(task, Amount::ZERO);
        }
        if life.gang.first() == Some(&task) {
            self.note("a gang starts");
        }
    }

    pub(super) fn stopped(&mut self, task: TaskId, has_succeeded: bool) {
        self.tasks.get_mut(&task).unwrap().outcome = Some(has_succeeded);
        self.accounts.stopped(task, has_succeeded);
        for (&id, inside) in
            self.tasks.iter_mut().filter(|(_, life)| life.has_started && life.executor == Some(task))
        {
            inside.outcome.get_or_insert(false);
            self.accounts.stopped(id, false);
        }
    }

    /// A scheduler is given this status.
    pub(super) fn told(&mut self, status: &Status) {
        self.note(status.state);
        let task = status.task;
        let has_suffered = self.has_suffered(&self.tasks[&status.task]);
        let may_be_killed = self.may_be_killed(task);
        let is_too_new_for_masters =
            matches!(&status.reason, Some(Reason::Invalid(why)) if why.contains("on every master"));
        if is_too_new_for_masters {
            self.note("too new for the masters");
        } else if let Some(Reason::AgentTooOld(_)) = status.reason {
            self.note("too new for the agent");
        }
        let agent = self.tasks[&task].place.1.agent;
        let may_be_preempted = match status.reason {
            Some(Reason::RoomNeeded(_)) => self.is_preempting,
            Some(Reason::Drained) => self.may_be_drained(agent),
            _ => false,
        };
        match status.reason {
            Some(Reason::RoomNeeded(_)) => self.note("preempted for room"),
            Some(Reason::Drained) => self.note("drained"),
            Some(Reason::AgentFault(_)) => self.note("refused for a fault"),
            // The master has turned the whole gang down.
            Some(Reason::GangBroken | Reason::OfferGone) => {
                for member in self.tasks[&task].gang.clone() {
                    let life = self.tasks.get_mut(&member).unwrap();
                    assert!(!life.has_started, "{member} has started without {task}");
                    life.is_said_never_to_start = true;
                }
            }
            _ => {}
        }
        let life = self.tasks.get_mut(&task).unwrap();
        let is_true = match status.state {
            TaskState::Running => life.has_started,
            TaskState::Finished => {
                life.outcome == Some(true) && (life.executor.is_none() || status.data == task.to_string())
            }
            TaskState::Killed if !may_be_killed => false,
            TaskState::Preempted if !may_be_preempted => false,
            TaskState::Failed | TaskState::Killed | TaskState::Preempted => {
                !life.has_started || life.outcome.is_some()
            }
            TaskState::NeverStarted => !life.has_started,
            TaskState::Invalid => !life.has_started && is_too_new_for_masters,
            // With an idle worker goes the only witness that a launch did not reach it.
            TaskState::Lost if !life.has_started && self.workers.contains(&agent) => true,
            TaskState::Lost | TaskState::Unreachable => has_suffered,
            _ => false,
        };
        assert!(is_true, "this is untrue: {status:?}");
        life.is_said_never_to_start |=
            !life.has_started && status.state.is_terminal() && status.state != TaskState::Lost;
        life.is_end_heard |= status.state.is_terminal();
    }

    pub(super) fn is_running_any_of(&self, framework: FrameworkId) -> Option<TaskId> {
        self.of(framework).find(|(_, life)| life.is_running()).map(|(task, _)| task)
    }

    /// Only with the loss of its agent can a task that a dead scheduler launched go unannounced, and not unawares.
    pub(super) fn check_all_announced(&self, to: Instance, in_checkpoints: Option<&BTreeSet<TaskId>>) {
        // It may have been replaced without knowing, and owes nothing for its successors.
        let is_owed = |(task, life): &(TaskId, &Life)| life.has_started && task.incarnation <= to.incarnation;
        for (task, life) in self.of(to.framework).filter(is_owed) {
            let is_heard = in_checkpoints.map_or(life.is_end_heard, |ended| ended.contains(&task));
            let is_excused = self.has_suffered(life) && self.warned.contains(&to.framework);
            assert!(is_heard || is_excused, "{task} ran, and its end was never announced");
        }
    }

    fn of(&self, framework: FrameworkId) -> impl Iterator<Item = (TaskId, &Life)> {
        self.tasks.range(TaskId::all_of(framework)).map(|(&task, life)| (task, life))
    }

    fn may_be_drained(&self, agent: AgentId) -> bool {
        self.ever_drained.contains(&agent) || self.workers.contains(&agent)
    }

    /// A task also ends with its executor.
    fn may_be_killed(&self, task: TaskId) -> bool {
        let life = &self.tasks[&task];
        let may_be_evicted = self.is_preempting || self.may_be_drained(life.place.1.agent);
        life.is_kill_asked
            || (may_be_evicted && self.may_forget_evictions)
            || life.executor.is_some_and(|it| self.may_be_killed(it))
    }

    /// Whether a fault of its agent has struck since the task got its place there.
    fn has_suffered(&self, Life { place: (machine, epoch), earlier_launches, .. }: &Life) -> bool {
        let is_outdated = self.epochs.get(machine).is_some_and(|latest| epoch.number < latest.number);
        self.given_up.get(&epoch.agent).is_some_and(|&(number, _)| epoch.number <= number)
            || self.wrecked.get(machine).is_some_and(|launches| earlier_launches < launches || is_outdated)
    }
}
