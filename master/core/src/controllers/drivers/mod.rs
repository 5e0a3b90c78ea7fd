//! Running the schedulers of detached frameworks as tasks. While one is not running, the master stands in for it.
//!
//! A run is stored before it is launched, and its end before that is acknowledged. So a new leader knows which
//! task to wait for, and no exit status goes missing. A run's token is valid from the one to the other, which
//! leaves an earlier run no say, wherever it may still be running.

mod places;
mod queue;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use tender_allocator::Offer;
use tender_protocol::messages::Secret;
use tender_protocol::messages::submission::Driver;
use tender_protocol::messages::views::Ending;
use tender_protocol::{
    AgentId, Constraint, FrameworkId, OfferId, Reason, Status, TaskId, TaskSpec, TaskState, Time, Work,
    exponential_backoff,
};
use tracing::info;

use super::Action;
use super::autoscale::Autoscaler;
use crate::cluster::View;
use crate::state::{Command, Detached, DriverEnd, Registry};
use queue::DriverQueue;

/// The backoff after the second crash in a row. It doubles with each further one.
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// How long a run must last for its crash to count as the first in a row.
const GOOD_RUN: Duration = Duration::from_secs(600);
/// The retries of a driver that cannot be started and has never connected, whose command is most likely wrong.
const RETRIES_OF_UNPROVEN: u32 = 2;
/// How often another agent is looked for, for a driver on a draining one.
const MOVE_INTERVAL: Duration = Duration::from_secs(1);
/// How often idle drivers are looked for while another user's is owed a place.
const RECLAIM_INTERVAL: Duration = Duration::from_secs(1);

/// The controller of drivers.
pub(crate) struct Drivers {
    /// The secret from which this term's tokens are derived.
    seed: Secret,
    stages: BTreeMap<FrameworkId, Stage>,
    queue: DriverQueue,
    /// When to look at each framework's driver again.
    alarms: BTreeSet<(Time, FrameworkId)>,
    /// When to review the queue again, because a driver that is owed a place has not got one.
    reclaim_due: Option<Time>,
    /// The last framework whose driver has left a draining agent.
    moved: Option<FrameworkId>,
    /// The statuses of drivers. They arise in the middle of other changes, and are heeded after those.
    statuses: VecDeque<(AgentId, Status)>,
    pub(super) actions: Vec<Action>,
}

/// How far a driver is on its way to running.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    /// The framework waits for others to end, and is not yet in the queue.
    AwaitingOthers,
    Queued,
    BackingOff(Time),
    AwaitingOffer,
    /// The driver's run is being stored, while it holds this offer.
    Starting(AgentId, OfferId),
    Running,
    /// The end of the driver's run is being stored.
    Ending,
}

impl Drivers {
    pub(crate) fn new(seed: Secret) -> Self {
        Drivers {
            seed,
            stages: BTreeMap::new(),
            queue: DriverQueue::default(),
            alarms: BTreeSet::new(),
            reclaim_due: None,
            moved: None,
            statuses: VecDeque::new(),
            actions: Vec::new(),
        }
    }

    pub(crate) fn note_status(&mut self, agent: AgentId, status: Status) {
        self.statuses.push_back((agent, status));
    }

    /// Whether the framework's demand is for its driver, so that its offers are for [`Drivers::take_offer`].
    pub(crate) fn awaits_offer(&self, id: FrameworkId) -> bool {
        self.stages.get(&id) == Some(&Stage::AwaitingOffer)
    }

    pub(crate) fn token_of(&self, task: TaskId) -> Secret {
        self.seed.derive(&task.to_string())
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.alarms.first().map(|&(at, _)| at).into_iter().chain(self.reclaim_due).min()
    }

    pub(crate) fn review_queue_soon(&mut self) {
        self.queue.is_stale = true;
    }

    pub(crate) fn forget(&mut self, id: FrameworkId) {
        if self.stages.remove(&id).is_some() {
            self.queue.remove(id);
        }
    }

    /// Takes up the driver of a framework that is new, is new to this leader, or need wait for others no longer.
    pub(crate) fn adopt(&mut self, view: &mut View<'_>, autoscaler: &Autoscaler, id: FrameworkId) {
        let Some((detached, driver)) = driver_of(view.registry, id) else { return };
        if !driver.after.is_empty() {
            self.stages.insert(id, Stage::AwaitingOthers);
            return;
        }
        let has_run = !detached.runs.is_empty();
        self.set_place(view, id, has_run);
        if has_run {
            // Otherwise it could hold a driver's place while another framework held its place under `max_running`.
            self.actions.push(Action::Admit(id));
        }
        let Some(run) = detached.running() else { return self.plan_run(view, autoscaler, id) };
        self.stages.insert(id, Stage::Running);
        self.actions.push(Action::Reconcile(run.task, run.epoch));
    }

    /// Follows a change of the framework's pool, priority or driver.
    pub(crate) fn update_queue(&mut self, view: &View<'_>, id: FrameworkId) {
        self.set_place(view, id, self.queue.place_of(id).is_some());
    }

    /// Sets the driver's next run on its way: through the queue, after a backoff, or at once.
    pub(crate) fn plan_run(&mut self, view: &mut View<'_>, autoscaler: &Autoscaler, id: FrameworkId) {
        let crashes = view.registry.detached(id).map_or(0, |detached| detached.crashes);
        if self.queue.place_of(id).is_none() {
            self.stages.insert(id, Stage::Queued);
        } else if let Some(doublings) = crashes.checked_sub(2) {
            let until = view.now + exponential_backoff(FIRST_BACKOFF, doublings).min(LONGEST_BACKOFF);
            self.stages.insert(id, Stage::BackingOff(until));
            self.alarms.insert((until, id));
        } else {
            self.declare_demand(view, autoscaler, id);
        }
    }

    /// Declares the demand for a driver. Agents that have just been unable to start it are avoided, if others have
    /// capacity.
    fn declare_demand(&mut self, view: &mut View<'_>, autoscaler: &Autoscaler, id: FrameworkId) {
        let Some((detached, driver)) = driver_of(view.registry, id) else { return };
        let mut demand = autoscaler.off_secondaries(view, driver.demand());
        let failed =
            detached.runs.iter().rev().take_while(|run| matches!(run.end, Some(Reason::CannotStart(_))));
        let agents = failed.filter_map(|run| view.registry.agents.get(&run.epoch.agent));
        let names: Vec<_> = agents.map(|agent| agent.info.name.clone()).collect();
        if !names.is_empty() {
            let mut elsewhere = demand.clone();
            elsewhere.constraints.push(Constraint::IsNot("name".parse().expect("that is a name"), names));
            if elsewhere.check().is_ok() && view.allocator.has_capacity_for(id, elsewhere.clone()) {
                demand = elsewhere;
            }
        }
        self.actions.push(Action::Declare(id, demand));
        self.stages.insert(id, Stage::AwaitingOffer);
    }

    /// Declares or drops the demand of the first driver in each lane. Says whether offers are to be made again.
    pub(crate) fn review_queue(&mut self, view: &mut View<'_>, autoscaler: &Autoscaler) -> bool {
        if self.reclaim_due.take_if(|due| *due <= view.now).is_some() {
            self.review_queue_soon();
        }
        let Some(firsts) = self.queue.take_review(&view.allocator.largest_total()) else { return false };
        let owed_under = BTreeSet::from_iter(firsts.iter().flat_map(|&id| self.owed_under(view, id)));
        if !owed_under.is_empty() {
            self.reclaim_places(view, &owed_under);
            self.reclaim_due = Some(view.now + RECLAIM_INTERVAL);
        }
        for id in firsts {
            match (self.stages[&id], self.blocking_limit(view, id)) {
                (Stage::Queued, None) => self.declare_demand(view, autoscaler, id),
                (Stage::AwaitingOffer, Some(_)) => self.requeue(id),
                _ => {}
            }
        }
        true
    }

    fn requeue(&mut self, id: FrameworkId) {
        self.actions.push(Action::Reset(id));
        self.stages.insert(id, Stage::Queued);
    }

    /// Stores a run of the driver, which is launched in this offer once that is durable.
    pub(crate) fn take_offer(&mut self, view: &View<'_>, offer: &Offer) {
        let Offer { framework: id, agent, .. } = *offer;
        let Some((detached, _)) = driver_of(view.registry, id) else { return };
        let task = TaskId::of_driver(id, detached.next_run);
        if self.blocking_limit(view, id).is_some() {
            self.requeue(id);
            self.review_queue_soon();
            return;
        }
        self.set_place(view, id, true);
        self.actions.push(Action::Withdraw(id));
        self.stages.insert(id, Stage::Starting(agent, offer.id));
        let (epoch, token) = (view.registry.epoch(agent), self.token_of(task).digest());
        self.actions.push(Action::Store(Command::StartDriver { task, epoch, token, at: view.now }));
    }

    /// Launches a run that has become durable.
    pub(crate) fn run_stored(&mut self, view: &View<'_>, task: TaskId) {
        let id = task.framework;
        let Some((detached, driver)) = driver_of(view.registry, id) else { return };
        let resources = driver.resources.clone();
        let Some(process) = view.vault.with_secrets(driver.process.clone(), detached.secrets.as_deref())
        else {
            let reason = Some(Reason::CannotStart("the masters cannot decrypt its command".into()));
            return self.store_end(DriverEnd { task, reason, crashes: 1, ending: Some(Ending::Failed(1)) });
        };
        let Some(Stage::Starting(agent, offer)) = self.stages.insert(id, Stage::Running) else {
            return self.end_run(task, None);
        };
        let (name, work) = ("driver".parse().ok(), Work::Command(process));
        let spec = TaskSpec { id: task, name, resources, work, note: Default::default(), unreserved: None };
        self.actions.push(Action::LaunchDriver(agent, offer, Box::new(spec)));
    }

    /// Acts on drivers' statuses, and on the alarms that are due.
    pub(crate) fn reconcile(&mut self, view: &mut View<'_>, autoscaler: &Autoscaler) {
        while let Some((agent, status)) = self.statuses.pop_front() {
            let is_over = status.state.is_terminal() || status.state == TaskState::Unreachable;
            if is_over && view.registry.is_driving(status.task) {
                self.store_end(Self::verdict_on(view, status));
            } else {
                self.actions.push(Action::Acknowledge(agent, status.task, status.sequence));
            }
        }
        while let Some(&(_, id)) = self.alarms.first().filter(|&&(at, _)| at <= view.now) {
            self.alarms.pop_first();
            match self.stages.get(&id) {
                Some(&Stage::BackingOff(until)) if until <= view.now => {
                    self.declare_demand(view, autoscaler, id);
                }
                _ => self.move_if_drained(view, autoscaler, id),
            }
        }
    }

    /// What a run's last status means. A driver that exits has spoken for its framework; one that is killed has not.
    fn verdict_on(view: &View<'_>, status: Status) -> DriverEnd {
        let Status { task, state, reason, .. } = status;
        let (detached, driver) = driver_of(view.registry, task.framework).expect("it is driving");
        let was_long = view.tasks.get(task).is_some_and(|run| run.launched + GOOD_RUN <= view.now);
        let crashes = if was_long { 0 } else { detached.crashes } + u32::from(state == TaskState::Failed);
        let is_unproven = view.registry.frameworks[&task.framework].incarnation == 0;
        let is_hopeless = is_unproven && crashes > RETRIES_OF_UNPROVEN;
        let failed = || Ending::Failed(reason.as_ref().map_or(1, Reason::exit_status).max(1));
        let ending = match (state, &reason) {
            (TaskState::Finished, _) => Some(Ending::Finished),
            (TaskState::Failed, Some(Reason::Exited(_))) if !driver.is_supervised => Some(failed()),
            (TaskState::Failed, Some(Reason::CannotStart(_))) if is_hopeless => Some(failed()),
            _ => (crashes > driver.retries).then(failed),
        };
        DriverEnd { task, reason, crashes, ending }
    }

    /// Has another run take this one's place. The run is killed once that is stored, and its token useless.
    pub(crate) fn end_run(&mut self, task: TaskId, reason: Option<Reason>) {
        self.store_end(DriverEnd { task, reason, crashes: 0, ending: None });
    }

    fn store_end(&mut self, end: DriverEnd) {
        if self.stages.insert(end.task.framework, Stage::Ending) != Some(Stage::Ending) {
            if let Some(reason) = &end.reason {
                info!("the driver {} has ended: {reason}", end.task);
            }
            self.actions.push(Action::Store(Command::EndDriver(end)));
        }
    }

    /// Moves a driver off a draining agent. It stays for as long as it has nowhere else to go.
    pub(crate) fn move_if_drained(&mut self, view: &mut View<'_>, autoscaler: &Autoscaler, id: FrameworkId) {
        let Some((detached, driver)) = driver_of(view.registry, id) else { return };
        let Some(run) = detached.running() else { return };
        if driver.outstays_drains || view.registry.drain_deadline(run.epoch.agent).is_none() {
            return;
        }
        let demand = autoscaler.off_secondaries(view, driver.demand());
        // One at a time, or all would count on the same capacity.
        let stage = self.moved.and_then(|other| self.stages.get(&other));
        if stage.is_none_or(|&stage| stage == Stage::Running) && view.allocator.has_capacity_for(id, demand) {
            self.moved = Some(id);
            self.end_run(run.task, Some(Reason::Drained));
        } else {
            // On the second, so that alarms which were set at different times become one.
            let second = Duration::from_secs((view.now + MOVE_INTERVAL).since(Time(0)).as_secs());
            self.alarms.insert((Time(0) + second, id));
        }
    }

    /// Checks that the drivers' stages agree with the registry and the tasks.
    pub(crate) fn audit(&self, view: &View<'_>) -> Result<(), String> {
        let live = view.frameworks.keys().filter(|&&id| driver_of(view.registry, id).is_some());
        if !live.eq(self.stages.keys()) {
            return Err("the drivers differ from the registry's".into());
        }
        for (&id, &stage) in &self.stages {
            let run = view.registry.detached(id).and_then(Detached::running);
            let task = run.and_then(|run| view.tasks.get(run.task));
            let is_consistent = match stage {
                Stage::Running => self.queue.place_of(id).is_some() && task.is_some_and(|task| !task.retired),
                Stage::Ending => run.is_some(),
                _ => run.is_none() && view.frameworks.session(id).is_none(),
            };
            if !is_consistent {
                return Err(format!("the driver of {id} is {stage:?}, which nothing else reflects"));
            }
        }
        Ok(())
    }
}

fn driver_of(registry: &Registry, id: FrameworkId) -> Option<(&Detached, &Driver)> {
    registry.detached(id).and_then(|detached| Some((detached, detached.driver.as_ref()?)))
}
