//! Running the schedulers of detached frameworks as tasks. While one is not running, the master stands in for it.
//!
//! A run is stored before it is launched, and its end before that is acknowledged. So a new leader knows which
//! task to wait for, and no exit status goes missing. A run's token is valid from the one to the other, which
//! leaves an earlier run no say, wherever it may still be running.

mod ends;
mod explain;
mod queue;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use tender_protocol::messages::Secret;
use tender_protocol::messages::submission::Driver;
use tender_protocol::messages::views::Ending;
use tender_protocol::{
    AgentId, Constraint, DemandId, FrameworkId, OfferId, Reason, Status, TaskId, TaskSpec, TaskState, Time,
    Work, doubled,
};
use tracing::warn;

use super::action::Action;
use super::autoscale::Autoscaler;
use crate::cluster::View;
use crate::state::{Command, Detached, DriverEnd, Registry};
use queue::DriverQueue;

const DEMAND: DemandId = DemandId(0);
/// After the second crash in a row. It doubles with each further one.
const FIRST_REST: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(60);
pub(crate) struct Drivers {
    /// This term's tokens are derived from it.
    seed: Secret,
    stages: BTreeMap<FrameworkId, Stage>,
    queue: DriverQueue,
    /// When to look at each again.
    alarms: BTreeSet<(Time, FrameworkId)>,
    /// The last to have left a draining agent.
    moved: Option<FrameworkId>,
    /// The statuses of drivers. They arise in the middle of other changes, and are heeded after those.
    statuses: VecDeque<(AgentId, Status)>,
    actions: Vec<Action>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Queued,
    Resting(Time),
    Asking,
    /// Its run is being stored, while it holds this offer.
    Starting(AgentId, OfferId),
    Running,
    /// The end of its run is being stored.
    Ending,
}

impl Drivers {
    pub(crate) fn new(seed: Secret) -> Self {
        let (stages, queue, alarms, moved, statuses, actions) = Default::default();
        Drivers { seed, stages, queue, alarms, moved, statuses, actions }
    }

    pub(super) fn take_actions(&mut self) -> impl Iterator<Item = Action> {
        self.actions.drain(..)
    }

    pub(crate) fn note_status(&mut self, agent: AgentId, status: Status) {
        self.statuses.push_back((agent, status));
    }

    /// Whether the framework's demand is for its driver, so that its offers are for [`Drivers::take_for_driver`].
    pub(crate) fn is_asking(&self, id: FrameworkId) -> bool {
        self.stages.get(&id) == Some(&Stage::Asking)
    }

    pub(crate) fn token_of(&self, task: TaskId) -> Secret {
        self.seed.derive(&task.to_string())
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        self.alarms.first().map(|&(at, _)| at)
    }

    pub(crate) fn review_queue_soon(&mut self) {
        self.queue.is_stale = true;
    }

    pub(crate) fn forget(&mut self, id: FrameworkId) {
        if self.stages.remove(&id).is_some() {
            self.queue.remove(id);
        }
    }

    /// Takes up the driver of a framework that is new, or new to this leader.
    pub(crate) fn await_driver(&mut self, view: &mut View<'_>, autoscaler: &Autoscaler, id: FrameworkId) {
        let Some((detached, _)) = driver_of(view.registry, id) else { return };
        let running = detached.running().map(|run| (run.task, run.epoch));
        let has_run = !detached.runs.is_empty();
        self.file_driver(view, id, has_run);
        if has_run {
            // Or it could hold the place of a driver while another framework held that of a job.
            self.actions.push(Action::Admit(id));
        }
        let Some((task, epoch)) = running else { return self.plan_run(view, autoscaler, id) };
        self.stages.insert(id, Stage::Running);
        self.actions.push(Action::Reconcile(task, epoch));
    }

    /// The framework has another pool, priority or driver.
    pub(crate) fn refile_driver(&mut self, view: &View<'_>, id: FrameworkId) {
        self.file_driver(view, id, self.queue.place_of(id).is_some());
    }

    pub(crate) fn plan_run(&mut self, view: &mut View<'_>, autoscaler: &Autoscaler, id: FrameworkId) {
        let crashes = view.registry.detached(id).map_or(0, |detached| detached.crashes);
        if self.queue.place_of(id).is_none() {
            self.stages.insert(id, Stage::Queued);
        } else if let Some(doublings) = crashes.checked_sub(2) {
            let until = view.now + doubled(FIRST_REST, doublings).min(LONGEST_REST);
            self.stages.insert(id, Stage::Resting(until));
            self.alarms.insert((until, id));
        } else {
            self.ask_for_driver(view, autoscaler, id);
        }
    }

    /// Agents that have just been unable to start it are avoided, if others have room.
    fn ask_for_driver(&mut self, view: &mut View<'_>, autoscaler: &Autoscaler, id: FrameworkId) {
        let Some((detached, driver)) = driver_of(view.registry, id) else { return };
        let anywhere = autoscaler.off_secondaries(view, driver.demand());
        let mut elsewhere = anywhere.clone();
        let failed =
            detached.runs.iter().rev().take_while(|run| matches!(run.end, Some(Reason::CannotStart(_))));
        let names =
            failed.filter_map(|run| Some(view.registry.agents.get(&run.epoch.agent)?.info.name.clone()));
        let names: Vec<_> = names.collect();
        let has_failed = !names.is_empty();
        elsewhere.constraints.push(Constraint::IsNot("name".parse().expect("that is a name"), names));
        let can_avoid =
            has_failed && elsewhere.check().is_ok() && view.allocator.has_room_for(id, elsewhere.clone());
        let demand = if can_avoid { elsewhere } else { anywhere };
        if let Err(why) = demand.check() {
            return warn!("cannot ask for room for the driver of {id}: {why}");
        }
        self.actions.push(Action::Declare(id, DEMAND, demand));
        self.stages.insert(id, Stage::Asking);
    }

    /// Says whether offers are to be made again.
    pub(crate) fn review_driver_queue(&mut self, view: &mut View<'_>, autoscaler: &Autoscaler) -> bool {
        let Some(firsts) = self.queue.take_review(&view.allocator.largest_total()) else {
            return false;
        };
        for id in firsts {
            match (self.stages[&id], self.driver_limit_in_the_way(view, id)) {
                (Stage::Queued, None) => self.ask_for_driver(view, autoscaler, id),
                (Stage::Asking, Some(_)) => self.stop_asking(id),
                _ => {}
            }
        }
        true
    }

    fn stop_asking(&mut self, id: FrameworkId) {
        self.actions.push(Action::Reset(id));
        self.stages.insert(id, Stage::Queued);
    }

    /// Stores a run of the driver, which is launched in this offer once that is durable.
    pub(crate) fn take_for_driver(
        &mut self,
        view: &View<'_>,
        id: FrameworkId,
        agent: AgentId,
        offer: OfferId,
    ) {
        let Some((detached, _)) = driver_of(view.registry, id) else { return };
        let task = TaskId::of_driver(id, detached.next_run);
        if self.driver_limit_in_the_way(view, id).is_some() {
            self.stop_asking(id);
            self.review_queue_soon();
            return;
        }
        self.file_driver(view, id, true);
        self.actions.push(Action::Withdraw(id, DEMAND));
        self.stages.insert(id, Stage::Starting(agent, offer));
        let (epoch, token) = (view.registry.epoch(agent), self.token_of(task).digest());
        self.actions.push(Action::Store(Command::StartDriver { task, epoch, token, at: view.now }));
    }

    pub(crate) fn driver_started(&mut self, view: &View<'_>, task: TaskId) {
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

    pub(crate) fn tend_drivers(&mut self, view: &mut View<'_>, autoscaler: &Autoscaler) {
        while let Some((agent, status)) = self.statuses.pop_front() {
            let is_over = status.state.is_terminal() || status.state == TaskState::Unreachable;
            if is_over && view.registry.is_driving(status.task) {
                self.store_end(self.verdict_on(view, status));
            } else {
                self.actions.push(Action::Acknowledge(agent, status.task, status.sequence));
            }
        }
        while let Some(&(_, id)) = self.alarms.first().filter(|&&(at, _)| at <= view.now) {
            self.alarms.pop_first();
            match self.stages.get(&id) {
                Some(&Stage::Resting(until)) if until <= view.now => {
                    self.ask_for_driver(view, autoscaler, id);
                }
                _ => self.move_driver_if_drained(view, autoscaler, id),
            }
        }
    }

    pub(crate) fn audit_drivers(&self, view: &View<'_>) -> Result<(), String> {
        let live = view.frameworks.keys().filter(|&&id| driver_of(view.registry, id).is_some());
        if !live.eq(self.stages.keys()) {
            return Err("the drivers differ from the registry's".into());
        }
        for (&id, &stage) in &self.stages {
            let (run, has_place) =
                (view.registry.detached(id).and_then(Detached::running), self.queue.place_of(id).is_some());
            let is_consistent = match stage {
                Stage::Running => {
                    has_place && run.and_then(|run| view.tasks.get(run.task)).is_some_and(|it| !it.retired)
                }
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
