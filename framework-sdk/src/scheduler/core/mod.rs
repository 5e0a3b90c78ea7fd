//! The scheduler's logic, as a state machine without sockets or clocks.
//!
//! Notices from the master and the author's calls go in. Calls to the master come out of [`Core::take_calls`],
//! and the author's events out of [`Core::next_delivery`].

mod failover;
mod gangs;
mod launches;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use tender_protocol::messages::scheduler::{
    Call, Instance, Level, Notice, Offer, RecoveredTask, Subscription,
};
use tender_protocol::messages::views::Ending;
use tender_protocol::{
    AgentId, Attributes, Demand, DemandId, Filter, FrameworkId, GangFailure, Invalid, OfferId, PoolPath,
    Quantities, Refusal, Resources, Status, TaskId, Time, TooNew, Version, codec, limits,
};

use failover::Checkpoints;
use gangs::DeclaredGang;
use launches::Launched;

use crate::Inheritance;

pub(super) use failover::CheckpointAnswer;
pub use gangs::GangTerms;

/// A scheduler's demand, offers and tasks. It outlasts any number of connections to the masters.
pub struct Core {
    /// How the scheduler subscribes until it has an instance.
    first_subscription: Subscription,
    instance: Option<Instance>,
    /// Whether the master has accepted the present connection.
    subscribed: bool,
    /// The cluster's version, as the last leader has told it.
    version: Version,
    /// How the framework is to end, once the author has said so.
    ending: Option<Ending>,
    /// Present while a scheduler that takes over is learning what it inherits.
    recovered_tasks: Option<Vec<RecoveredTask>>,
    inheritance: Option<Result<Inheritance, Invalid>>,
    pub(super) checkpoints: Checkpoints,

    demand_mode: DemandMode,
    demands: BTreeMap<DemandId, Demand>,
    /// The gangs, by the first demand of each. Their demands are not in `demands`.
    gangs: BTreeMap<DemandId, DeclaredGang>,
    next_demand: u64,
    suppressed: bool,
    /// The valid offers, and whether the author has been given each.
    offers: BTreeMap<OfferId, bool>,
    /// The deadlines of the drains that the author has been told of.
    drains: BTreeMap<AgentId, Time>,
    /// What the author has last published.
    report: Option<Attributes>,

    /// The tasks whose end the author has not handled.
    tasks: BTreeMap<TaskId, Launched>,
    next_task: u64,
    /// Whether the author is to hear nothing of the tasks of earlier schedulers.
    has_disowned: bool,
    /// The status that the author was last given. Asking for the next delivery says that it is handled.
    unhandled_status: Option<Status>,
    /// Calls for executors that were made with no connection. Never sent, they are safe to send later.
    unsent: Vec<Call>,
    unsent_bytes: usize,

    /// The notices that the author has yet to be given.
    queue: VecDeque<Notice>,
    queued_bytes: usize,
    /// The calls that the event loop has yet to take.
    calls: Vec<Call>,
}

/// How the framework asks for offers.
#[derive(PartialEq)]
enum DemandMode {
    /// The author has neither declared a demand nor asked for an event.
    Undecided,
    /// The framework is offered whatever is free.
    Open,
    /// The framework is offered what its demands ask for.
    Declared,
}

/// What the author is given next. The handles turn it into an [`Event`](crate::Event).
#[derive(Debug, PartialEq)]
pub enum Delivery {
    Offer(Box<Terms>),
    Rescinded(OfferId),
    Status(AgentId, Status),
    Message(TaskId, Bytes),
    OverShare(BTreeMap<AgentId, Quantities>),
    GangOffer(GangTerms),
    GangFailed(DemandId, GangFailure),
    GangDissolved(DemandId),
    Preempting(TaskId, PoolPath, Duration),
    Spared(TaskId),
    CheckpointDue,
    CheckpointRefused(Refusal),
    Drain(AgentId, Option<Time>),
}

/// One or more offers of an agent, as the author holds them.
#[derive(Debug, PartialEq)]
pub struct Terms {
    /// The first offer, with the resources of all.
    pub first: Offer,
    /// Each offer, and how many tasks of which demand it is good for.
    pub parts: Vec<(OfferId, Option<Level>)>,
    /// The resources of a task that names none.
    shape: Resources,
}

impl Core {
    pub fn new(first_subscription: Subscription) -> Self {
        Core {
            recovered_tasks: matches!(first_subscription, Subscription::TakeOver { .. }).then(Vec::new),
            first_subscription,
            inheritance: None,
            checkpoints: Checkpoints::default(),
            instance: None,
            subscribed: false,
            version: Version::NEWEST,
            ending: None,
            demand_mode: DemandMode::Undecided,
            demands: BTreeMap::new(),
            gangs: BTreeMap::new(),
            next_demand: 0,
            suppressed: false,
            offers: BTreeMap::new(),
            drains: BTreeMap::new(),
            report: None,
            tasks: BTreeMap::new(),
            next_task: 0,
            has_disowned: false,
            unhandled_status: None,
            unsent: Vec::new(),
            unsent_bytes: 0,
            queue: VecDeque::new(),
            queued_bytes: 0,
            calls: Vec::new(),
        }
    }

    /// Subscribes on a new connection.
    pub fn connected(&mut self) {
        let subscription =
            self.instance.map_or_else(|| self.first_subscription.clone(), Subscription::Resume);
        self.calls.push(Call::Subscribe(subscription));
    }

    /// Voids the offers, which end with their connection.
    pub fn disconnected(&mut self) {
        self.subscribed = false;
        self.checkpoints.sent = None;
        while let Some((&offer, _)) = self.offers.first_key_value() {
            self.rescind(offer);
        }
    }

    /// The framework, while the master has accepted the present connection.
    pub fn subscription(&self) -> Option<FrameworkId> {
        self.instance.filter(|_| self.subscribed).map(|instance| instance.framework)
    }

    /// Takes in a notice, and queues it if the author is to hear of it.
    pub fn handle(&mut self, notice: Notice, now: Time) {
        if let Notice::Subscribed(_, version) | Notice::VersionRaised(version) = notice {
            self.version = version;
        }
        if matches!(notice, Notice::Subscribed(Instance { incarnation: 2.., .. }, _))
            && self.instance.is_none()
        {
            self.recovered_tasks = Some(Vec::new());
        }
        if self.recovered_tasks.is_some() {
            return self.handle_during_failover(notice, now);
        }
        let is_for_author = match &notice {
            Notice::Subscribed(instance, _) => {
                self.instance = Some(*instance);
                return self.restate();
            }
            Notice::Checkpointed(outcome) => {
                self.checkpoint_answered(outcome);
                outcome.is_err()
            }
            Notice::Inherited { .. }
            | Notice::Found(_)
            | Notice::Recovered
            | Notice::AgentLost(_)
            | Notice::VersionRaised(_) => false,
            Notice::Drain(agent, Some(deadline)) => self.drains.insert(*agent, *deadline) != Some(*deadline),
            Notice::Drain(agent, None) => self.drains.remove(agent).is_some(),
            Notice::Rescind(offer) => return self.rescind(*offer),
            Notice::Offer(offer) => self.offers.insert(offer.id, false).is_none(),
            Notice::Status { agent, status } => self.is_new(*agent, status),
            Notice::Message { .. } | Notice::OverShare(_) => true,
            Notice::Preempting { task, .. } | Notice::Spared(task) => self.is_live(*task),
            Notice::GangFailed(gang, _) => self.forget_gang_with(*gang).is_some(),
            Notice::GangDissolved(gang) => {
                let Some(demands) = self.forget_gang_with(*gang) else { return };
                self.demands.extend(demands);
                true
            }
        };
        if is_for_author {
            self.enqueue(notice);
        }
    }

    /// Gives the next delivery. Asking for it says that the author has handled the last one.
    pub fn next_delivery(&mut self) -> Option<Delivery> {
        self.acknowledge_handled();
        if self.demand_mode == DemandMode::Undecided {
            self.demand_mode = DemandMode::Open;
            self.call(Call::Open);
        }
        if self.checkpoints.take_due() {
            return Some(Delivery::CheckpointDue);
        }
        loop {
            let notice = self.queue.pop_front()?;
            self.queued_bytes -= queued_size(&notice);
            if let Some(delivery) = self.delivery_of(notice) {
                return Some(delivery);
            }
        }
    }

    /// Turns a queued notice into what the author sees, unless it has stopped mattering while it waited.
    fn delivery_of(&mut self, notice: Notice) -> Option<Delivery> {
        match notice {
            Notice::Status { status, .. } if self.is_disowned(status.task) => {
                self.unhandled_status = Some(status);
                self.acknowledge_handled();
                None
            }
            Notice::Message { executor: task, .. }
            | Notice::Preempting { task, .. }
            | Notice::Spared(task)
                if self.is_disowned(task) =>
            {
                None
            }
            Notice::Offer(offer) => match offer.cut.and_then(|cut| self.gang_with(cut.demand)) {
                Some(gang) => self.collect_gang_offer(gang, offer).map(Delivery::GangOffer),
                None => self.terms_of(offer).map(|terms| Delivery::Offer(Box::new(terms))),
            },
            Notice::Rescind(offer) => Some(Delivery::Rescinded(offer)),
            Notice::Status { agent, status } => {
                self.unhandled_status = Some(status.clone());
                Some(Delivery::Status(agent, status))
            }
            Notice::Message { executor, data } => Some(Delivery::Message(executor, data)),
            Notice::OverShare(surplus) => Some(Delivery::OverShare(surplus)),
            Notice::Preempting { task, pool, grace } => Some(Delivery::Preempting(task, pool, grace)),
            Notice::Drain(agent, deadline) => Some(Delivery::Drain(agent, deadline)),
            Notice::Spared(task) => Some(Delivery::Spared(task)),
            Notice::GangFailed(gang, failure) => Some(Delivery::GangFailed(gang, failure)),
            Notice::GangDissolved(gang) => Some(Delivery::GangDissolved(gang)),
            Notice::Checkpointed(outcome) => outcome.err().map(Delivery::CheckpointRefused),
            Notice::Subscribed(..)
            | Notice::VersionRaised(_)
            | Notice::Inherited { .. }
            | Notice::Found(_)
            | Notice::Recovered
            | Notice::AgentLost(_) => None,
        }
    }

    pub fn has_deliveries(&self) -> bool {
        !self.queue.is_empty()
    }

    /// Whether the author is so far behind that the event loop should stop reading.
    pub fn is_full(&self) -> bool {
        // The author may be waiting for the answer to a checkpoint.
        self.queued_bytes > limits::BACKLOG_BYTES && self.checkpoints.sent.is_none()
    }

    pub fn take_calls(&mut self) -> impl Iterator<Item = Call> {
        self.calls.drain(..)
    }

    /// Adds a demand, or with an id replaces that one.
    pub fn declare(&mut self, id: Option<DemandId>, demand: Demand) -> Result<DemandId, Invalid> {
        self.check_version(&demand)?;
        let id = id.unwrap_or(DemandId(self.next_demand));
        self.forget_gang_with(id);
        Demand::check_count(self.demand_count() + usize::from(!self.demands.contains_key(&id)))?;
        self.next_demand = self.next_demand.max(id.0 + 1);
        self.demand_mode = DemandMode::Declared;
        self.demands.insert(id, demand.clone());
        self.call(Call::Declare(id, demand));
        Ok(id)
    }

    pub fn set_level(&mut self, demand: DemandId, change: impl FnOnce(u64) -> u64) {
        if let Some(level) = self.change_level(demand, change) {
            self.call(Call::SetLevel(level));
        }
    }

    pub fn withdraw(&mut self, demand: DemandId) {
        self.demands.remove(&demand);
        self.forget_gang_with(demand);
        self.call(Call::Withdraw(demand));
    }

    pub fn set_suppressed(&mut self, suppressed: bool) {
        self.suppressed = suppressed;
        self.call(if suppressed { Call::Suppress } else { Call::Revive });
    }

    pub fn decline(&mut self, offer: OfferId, filter: Filter) {
        if self.offers.remove(&offer).is_some() {
            self.call(Call::Decline { offer, filter });
        }
    }

    pub fn publish(&mut self, report: Attributes) -> Result<(), Invalid> {
        report.check_report()?;
        if self.report.replace(report.clone()).as_ref() != Some(&report) {
            self.call(Call::Publish(report));
        }
        Ok(())
    }

    /// Ends the framework. If this is called twice, the first ending holds.
    pub fn finish(&mut self, ending: Ending) {
        let ending = *self.ending.get_or_insert(ending);
        self.call(Call::Finish(ending));
    }

    /// Refuses what the masters are too old for, which would otherwise cost the scheduler its connection.
    pub fn check_version(&self, message: &impl Serialize) -> Result<(), Invalid> {
        codec::check(self.version, message).map_err(TooNew::for_masters)
    }

    /// Tells the master all that ended with the last connection.
    fn restate(&mut self) {
        self.subscribed = true;
        if let Some(ending) = self.ending {
            return self.call(Call::Finish(ending));
        }
        if self.suppressed {
            self.calls.push(Call::Suppress);
        }
        if self.demand_mode == DemandMode::Open {
            self.calls.push(Call::Open);
        }
        self.calls.extend(self.demands.iter().map(|(&id, demand)| Call::Declare(id, demand.clone())));
        self.calls.extend(self.gangs.values().map(|declared| Call::DeclareGang(declared.gang.clone())));
        self.calls.extend(self.drains.keys().copied().map(Call::ConfirmDrain));
        if let Some(report) = &self.report {
            self.calls.push(Call::Publish(report.clone()));
        }
        self.restate_tasks();
        self.send_checkpoint();
    }

    /// Changes how many tasks a demand has, and gives the new level if it differs.
    fn change_level(&mut self, demand: DemandId, change: impl FnOnce(u64) -> u64) -> Option<Level> {
        let level = &mut self.demands.get_mut(&demand)?.tasks;
        let tasks = change(*level);
        (std::mem::replace(level, tasks) != tasks).then_some(Level { demand, tasks })
    }

    /// Hands an offer to the author, unless it is void or its demand has been met since it was made.
    fn terms_of(&mut self, offer: Offer) -> Option<Terms> {
        *self.offers.get_mut(&offer.id)? = true;
        let Some((cut, shape)) = self.usable_part(&offer) else {
            // The author has not turned it down, so it is hidden no longer than it must be.
            self.decline(offer.id, Filter::For(Duration::ZERO));
            return None;
        };
        Some(Terms { parts: vec![(offer.id, cut)], first: offer, shape })
    }

    /// How many tasks of which shape the offer is good for, given the demand as it is now.
    fn usable_part(&self, offer: &Offer) -> Option<(Option<Level>, Resources)> {
        let Some(cut) = offer.cut else {
            return (self.demand_mode == DemandMode::Open).then(Default::default);
        };
        let (demand, mut left) = (self.demands.get(&cut.demand)?, offer.resources.clone());
        let wanted = cut.tasks.min(demand.tasks);
        let tasks = (0..wanted).map_while(|_| left.take(&demand.shape)).count() as u64;
        let is_admitted =
            demand.constraints.iter().all(|rule| rule.admits(&offer.agent_name, &offer.attributes));
        (tasks > 0 && is_admitted).then(|| (Some(Level { tasks, ..cut }), demand.shape.clone()))
    }

    /// Voids an offer. The author hears of that only if they have been given it.
    fn rescind(&mut self, offer: OfferId) {
        if self.offers.remove(&offer) == Some(true) {
            self.enqueue(Notice::Rescind(offer));
        }
    }

    fn enqueue(&mut self, notice: Notice) {
        self.queued_bytes += queued_size(&notice);
        self.queue.push_back(notice);
    }

    /// Sends a call. With no connection it is dropped, and [`Core::restate`] makes up for it.
    fn call(&mut self, call: Call) {
        if self.subscribed {
            self.calls.push(call);
        }
    }
}

/// Roughly the memory that a notice takes in the queue.
fn queued_size(notice: &Notice) -> usize {
    size_of::<Notice>()
        + match notice {
            Notice::Status { status: Status { data, .. }, .. } | Notice::Message { data, .. } => data.len(),
            Notice::OverShare(surplus) => surplus.len() * size_of::<(AgentId, Quantities)>(),
            _ => 0,
        }
}
