//! The logic of a worker group: how many workers to ask for, which to retire, and when to give up. It has no IO.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::mem::{Discriminant, discriminant};
use std::time::{Duration, Instant};

use tender_protocol::exponential_backoff;

use super::events::{Cause, Event, Failure, Fault, Retirement, Worker};
use super::exclusions::Exclusions;
use crate::{AgentId, Amount, Name, Quantities, Status, TaskId, TaskState, Waiting};

/// How long resources that were given back are left to those who wait for them.
pub(super) const YIELD: Duration = Duration::from_secs(1);
/// How long after a worker has gone in place of a pinned one no other does. It doubles while that is of no use.
const STAND_IN_REST: Duration = Duration::from_secs(60);
pub(super) const PINNED: u64 = u64::MAX;

/// What the master is to be asked for.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Shortfall {
    pub(super) workers: usize,
    /// The agents that are not to be offered.
    pub(super) excluded: Vec<Name>,
}

/// The kind of reason for which a group has no worker.
#[derive(Clone, Copy, PartialEq)]
enum Delay {
    Told(Discriminant<Waiting>),
    NoMaster,
}

/// A worker whose end has not been reported.
struct Member {
    worker: Worker,
    is_ready: bool,
    load: u64,
    /// Whether it is among those that make up the framework's surplus.
    is_surplus: bool,
    /// Whether it is that only in place of a pinned worker on another agent.
    is_stand_in: bool,
    preempted_at: Option<Instant>,
    /// What the engine was last told.
    retirement: Option<Retirement>,
    /// Why the engine has let it go, if it has.
    dismissal: Option<Fault>,
    kill_at: Option<Instant>,
}

impl Member {
    fn stays(&self) -> bool {
        self.dismissal.is_none() && self.retirement.is_none()
    }
}

pub(super) struct Core {
    /// What one worker holds.
    shape: Quantities,
    wanted: usize,
    members: BTreeMap<TaskId, Member>,
    drains: BTreeMap<AgentId, Instant>,
    /// What the framework holds beyond its share while others wait.
    surplus: BTreeMap<AgentId, Quantities>,
    yields_until: Option<Instant>,
    /// Until when no further worker goes in place of a pinned one.
    no_stand_ins_until: Option<Instant>,
    /// How many workers in a row have done so without ending the surplus.
    futile_stand_ins: u32,
    exclusions: Exclusions,
    has_had_ready_worker: bool,
    /// The last reason for waiting that the engine was told.
    waiting: Option<Delay>,
    events: VecDeque<Event>,
}

impl Core {
    pub(super) fn new(shape: Quantities) -> Self {
        Core {
            shape,
            wanted: 0,
            members: BTreeMap::new(),
            drains: BTreeMap::new(),
            surplus: BTreeMap::new(),
            yields_until: None,
            no_stand_ins_until: None,
            futile_stand_ins: 0,
            exclusions: Exclusions::default(),
            has_had_ready_worker: false,
            waiting: None,
            events: VecDeque::new(),
        }
    }

    pub(super) fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    pub(super) fn workers(&self) -> impl ExactSizeIterator<Item = &Worker> {
        self.members.values().map(|member| &member.worker)
    }

    pub(super) fn is_ready(&self, id: TaskId) -> bool {
        self.members.get(&id).is_some_and(|member| member.is_ready)
    }

    pub(super) fn shortfall(&self) -> Shortfall {
        let staying = self.members.values().filter(|member| member.stays()).count();
        let gives_way = self.yields_until.is_some() || self.members.values().any(|member| member.is_surplus);
        let workers = if gives_way { 0 } else { self.wanted.saturating_sub(staying) };
        Shortfall { workers, excluded: self.exclusions.names() }
    }

    /// When [`Core::advance`] has something to do.
    pub(super) fn deadline(&self) -> Option<Instant> {
        let kills = self.members.values().filter_map(|member| member.kill_at);
        kills.chain(self.yields_until).chain(self.no_stand_ins_until).chain(self.exclusions.deadline()).min()
    }

    /// Lets time pass, and gives the workers that are to be killed.
    pub(super) fn advance(&mut self, now: Instant) -> Vec<TaskId> {
        self.yields_until.take_if(|until| *until <= now);
        if self.no_stand_ins_until.take_if(|until| *until <= now).is_some() {
            self.futile_stand_ins = if self.surplus.is_empty() { 0 } else { self.futile_stand_ins + 1 };
            self.review();
        }
        self.exclusions.advance(now);
        let overdue = |member: &mut Member| member.kill_at.take_if(|at| *at <= now).map(|_| member.worker.id);
        self.members.values_mut().filter_map(overdue).collect()
    }
}

/// What the engine says.
impl Core {
    pub(super) fn want(&mut self, workers: usize) {
        self.wanted = workers;
    }

    pub(super) fn ready(&mut self, id: TaskId, now: Instant) {
        let Some(member) = self.members.get_mut(&id) else { return };
        member.is_ready = true;
        self.exclusions.pardon(member.worker.agent);
        self.has_had_ready_worker = true;
        self.announce_exclusions(now);
    }

    pub(super) fn set_load(&mut self, id: TaskId, load: u64) {
        let Some(member) = self.members.get_mut(&id) else { return };
        let before = std::mem::replace(&mut member.load, load);
        let changes_choice = (before > 0 && load == 0) || (before == PINNED) != (load == PINNED);
        if changes_choice && !self.surplus.is_empty() {
            self.review();
        }
    }

    pub(super) fn dismiss_all(&mut self, now: Instant, patience: Duration) {
        self.wanted = 0;
        // Nothing is kept, so nothing has to be chosen.
        self.surplus.clear();
        let kill_at = |member: &Member| if member.is_ready { now + patience } else { now };
        let kills: Vec<_> = self.members.iter().map(|(&id, member)| (id, kill_at(member))).collect();
        for (id, at) in kills {
            self.dismiss(id, Fault::None, at);
        }
    }

    /// Stops counting on a worker, which is killed at `kill_at` unless it has ended by then.
    pub(super) fn dismiss(&mut self, id: TaskId, fault: Fault, kill_at: Instant) {
        let Some(member) = self.members.get_mut(&id) else { return };
        member.dismissal.get_or_insert(fault);
        member.kill_at = Some(member.kill_at.map_or(kill_at, |earlier| earlier.min(kill_at)));
        if !self.surplus.is_empty() {
            self.review();
        }
    }
}

/// What the cluster says.
impl Core {
    pub(super) fn launched(&mut self, worker: Worker) {
        self.waiting = None;

        self.events.push_back(Event::Launched(worker.clone()));
        let member = Member {
            worker,
            is_ready: false,
            load: 0,
            is_surplus: false,
            is_stand_in: false,
            preempted_at: None,
            retirement: None,
            dismissal: None,
            kill_at: None,
        };
        self.members.insert(member.worker.id, member);
    }

    pub(super) fn status(&mut self, status: Status, now: Instant) {
        let ended = status.state.is_terminal().then(|| self.members.remove(&status.task)).flatten();
        let Some(member) = ended else { return self.events.push_back(Event::Status(status)) };
        let fault = match (member.dismissal, status.state) {
            (Some(fault), _) => fault,
            (None, TaskState::Finished | TaskState::Failed | TaskState::Invalid) => Fault::Own,
            (None, _) => Fault::Outside,
        };
        if member.is_surplus {
            self.yields_until = Some(now + YIELD);
        }
        if member.is_stand_in {
            self.no_stand_ins_until = Some(now + exponential_backoff(STAND_IN_REST, self.futile_stand_ins));
        }
        // The master's next notice allows for this end. Until then, no other worker must go in this one's place.
        if let Some(surplus) = self.surplus.get_mut(&member.worker.agent) {
            *surplus -= &self.shape;
        }
        let Member { worker, is_ready, .. } = member;
        // The undoing of a drain is told only to those who have tasks there.
        if self.drains.contains_key(&worker.agent) && self.workers().all(|other| other.agent != worker.agent)
        {
            self.drains.remove(&worker.agent);
        }
        self.events.push_back(Event::Ended { worker: worker.clone(), fault, status: status.clone() });
        if fault == Fault::Own && !is_ready {
            self.exclusions.note_failure(worker, status);
            self.announce_exclusions(now);
            if self.exclusions.is_full() && !self.members.values().any(|member| member.is_ready) {
                self.fail_to_start();
            }
        }
        self.review();
    }

    pub(super) fn over_share(&mut self, surplus: BTreeMap<AgentId, Quantities>) {
        self.surplus = surplus;
        self.review();
    }

    /// Notes when a worker is to be preempted, or that it is not.
    pub(super) fn preemption(&mut self, id: TaskId, at: Option<Instant>) {
        let Some(member) = self.members.get_mut(&id) else { return };
        member.preempted_at = at;
        self.review();
    }

    /// Notes when an agent's drain ends, or that it has been undone.
    pub(super) fn drain(&mut self, agent: AgentId, deadline: Option<Instant>) {
        match deadline {
            Some(deadline) => self.drains.insert(agent, deadline),
            None => self.drains.remove(&agent),
        };
        self.review();
    }

    /// Whether the group wants workers and has none, so that the master should be asked why.
    pub(super) fn is_stalled(&self) -> bool {
        self.members.is_empty() && self.wanted > 0
    }

    pub(super) fn waits_for_master(&mut self) {
        if self.waiting.replace(Delay::NoMaster) != Some(Delay::NoMaster) {
            self.events.push_back(Event::NoMaster);
        }
    }

    pub(super) fn waits_for(&mut self, waiting: Waiting) {
        let delay = Delay::Told(discriminant(&waiting));
        // A cluster with no agent at all is probably starting.
        let is_hopeless = waiting.needs_another_agent() && *waiting.on_present_agents() != Waiting::NoAgents;
        if is_hopeless && !self.exclusions.names().is_empty() {
            self.fail_to_start();
        } else if is_hopeless && !self.has_had_ready_worker {
            self.fail(Failure::NoAgentFits(waiting));
        } else if self.waiting.replace(delay) != Some(delay) {
            self.events.push_back(Event::Waiting(waiting));
        }
    }
}

impl Core {
    /// Until a worker has been ready, an exclusion may turn out to be part of a failure, which is told once.
    fn announce_exclusions(&mut self, now: Instant) {
        if self.has_had_ready_worker {
            let announced = self.exclusions.announce(now);
            self.events
                .extend(announced.into_iter().map(|(worker, status)| Event::Excluded { worker, status }));
        }
    }

    fn fail_to_start(&mut self) {
        if let Some((worker, status)) = std::mem::take(&mut self.exclusions).into_last_failure() {
            self.fail(Failure::CannotStart { worker, status });
        }
    }

    fn fail(&mut self, failure: Failure) {
        self.wanted = 0;
        self.events.push_back(Event::Failed(failure));
    }

    /// Works out which workers must go, and tells the engine of each change.
    fn review(&mut self) {
        self.choose_surplus();
        for member in self.members.values_mut().filter(|member| member.dismissal.is_none()) {
            let forced = [
                member.preempted_at.map(|at| (at, Cause::Preemption)),
                self.drains.get(&member.worker.agent).map(|&at| (at, Cause::Drain)),
            ];
            let retirement = match forced.into_iter().flatten().min_by_key(|&(at, _)| at) {
                Some((at, cause)) => Some(Retirement { cause, deadline: Some(at) }),
                None => member.is_surplus.then_some(Retirement { cause: Cause::OverShare, deadline: None }),
            };
            if std::mem::replace(&mut member.retirement, retirement) != retirement {
                let id = member.worker.id;
                self.events.push_back(retirement.map_or(Event::Spared(id), |terms| Event::Retire(id, terms)));
            }
        }
    }

    /// Picks the workers that cost least to lose, until they make up the surplus on each agent.
    fn choose_surplus(&mut self) {
        let mut surplus = self.surplus.clone();
        let goes_anyway = |member: &Member| {
            member.dismissal.is_some()
                || member.preempted_at.is_some()
                || self.drains.contains_key(&member.worker.agent)
        };
        let mut left = self.members.values().filter(|member| !goes_anyway(member)).count();
        let mut members: Vec<_> = self.members.values_mut().collect();
        members.sort_by_key(|member| {
            let is_idle = member.load == 0;
            let is_pinned = member.load == PINNED;
            let order =
                (!goes_anyway(member), !is_idle, is_pinned, !member.is_surplus, member.is_ready, member.load);
            (order, Reverse(member.worker.id))
        });
        let mut stuck = 0;
        for member in &mut members {
            let is_wanted_back = |surplus: &&mut Quantities| {
                self.shape.iter().any(|(kind, amount)| amount.min(surplus.get(&kind)) > Amount::ZERO)
            };
            // To give up the last worker that has work would put the framework below any share.
            let can_go = goes_anyway(member) || left > 1 || (member.is_ready && member.load == 0);
            let surplus = surplus.get_mut(&member.worker.agent).filter(is_wanted_back).filter(|_| can_go);
            member.is_surplus = surplus.is_some();
            if let Some(surplus) = surplus {
                *surplus -= &self.shape;
                let is_stuck = member.load == PINNED && !goes_anyway(member);
                stuck += usize::from(is_stuck);
                left -= usize::from(!goes_anyway(member) && !is_stuck);
            }
        }
        // Those who wait can often use another agent as well as the one that the master has named.
        for member in members {
            let may_stand_in =
                member.is_stand_in || (self.no_stand_ins_until.is_none() && !goes_anyway(member));
            member.is_stand_in = stuck > 0 && may_stand_in && !member.is_surplus && member.load != PINNED;
            member.is_surplus |= member.is_stand_in;
            stuck -= usize::from(member.is_stand_in);
        }
    }
}
