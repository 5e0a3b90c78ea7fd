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
use tender_protocol::messages::deposit::Driver;
use tender_protocol::messages::views::Ending;
use tender_protocol::{
    AgentId, Constraint, DemandId, Filter, FrameworkId, OfferId, Reason, Refusal, Status, TaskId, TaskKind,
    TaskSpec, TaskState, Time, Work, doubled,
};
use tracing::{info, warn};

use super::{Core, Waiter};
use crate::state::{Command, Detached, DriverEnd};
use queue::DriverQueue;

const DEMAND: DemandId = DemandId(0);
/// After the second crash in a row. It doubles with each further one.
const FIRST_REST: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(60);
pub(super) struct Drivers {
    /// This term's tokens are derived from it.
    pub(super) seed: Secret,
    stages: BTreeMap<FrameworkId, Stage>,
    queue: DriverQueue,
    /// When to look at each again.
    alarms: BTreeSet<(Time, FrameworkId)>,
    /// The last to have left a draining agent.
    moved: Option<FrameworkId>,
    /// They arise in the middle of other changes, and are heeded after those.
    pub(super) statuses: VecDeque<(AgentId, Status)>,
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
    pub(super) fn new(seed: Secret) -> Self {
        let (stages, queue, alarms, moved, statuses) = Default::default();
        Drivers { seed, stages, queue, alarms, moved, statuses }
    }

    pub(super) fn token_of(&self, task: TaskId) -> Secret {
        self.seed.derive(&task.to_string())
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.alarms.first().map(|&(at, _)| at)
    }

    pub(super) fn review_queue_soon(&mut self) {
        self.queue.is_stale = true;
    }

    pub(super) fn forget(&mut self, id: FrameworkId) {
        if self.stages.remove(&id).is_some() {
            self.queue.remove(id);
        }
    }
}

impl Core {
    fn driver_of(&self, id: FrameworkId) -> Option<(&Detached, &Driver)> {
        self.registry.detached(id).and_then(|detached| Some((detached, detached.driver.as_ref()?)))
    }

    /// Takes up the driver of a framework that is new, or new to this leader.
    pub(super) fn await_driver(&mut self, id: FrameworkId) {
        let Some((detached, _)) = self.driver_of(id) else { return };
        let running = detached.running().map(|run| (run.task, run.tenure));
        let has_run = !detached.runs.is_empty();
        self.file_driver(id, has_run);
        if has_run {
            // Or it could hold the place of a driver while another framework held that of a job.
            self.allocator.admit(id);
        }
        let Some((task, tenure)) = running else { return self.plan_run(id) };
        self.drivers.stages.insert(id, Stage::Running);
        self.reconcile(task, TaskKind::Command, tenure).expect("it is the framework's first task");
    }

    pub(super) fn driver_replaced(&mut self, id: FrameworkId) {
        self.allocator.update_framework(id, self.registry.frameworks[&id].spec());
        self.refile_driver(id);
        self.driver_ended(id);
    }

    /// The framework has another pool, priority or driver.
    pub(super) fn refile_driver(&mut self, id: FrameworkId) {
        self.file_driver(id, self.drivers.queue.place_of(id).is_some());
    }

    pub(super) fn driver_ended(&mut self, id: FrameworkId) {
        self.scheduler_session(id).inspect(|&session| self.close(session, Refusal::Superseded));
        self.scheduler_disconnected(id);
        let runs = self.tasks.range(TaskId::of_driver(id, 0)..=TaskId::of_driver(id, u64::MAX));
        for task in runs.filter(|(_, task)| !task.retired).map(|(id, _)| id).collect::<Vec<_>>() {
            self.kill(task);
            self.acknowledge_latest(task);
        }
        self.plan_run(id);
    }

    fn plan_run(&mut self, id: FrameworkId) {
        let crashes = self.registry.detached(id).map_or(0, |detached| detached.crashes);
        if self.drivers.queue.place_of(id).is_none() {
            self.drivers.stages.insert(id, Stage::Queued);
        } else if let Some(doublings) = crashes.checked_sub(2) {
            let until = self.now + doubled(FIRST_REST, doublings).min(LONGEST_REST);
            self.drivers.stages.insert(id, Stage::Resting(until));
            self.drivers.alarms.insert((until, id));
        } else {
            self.ask_for_driver(id);
        }
    }

    /// Agents that have just been unable to start it are avoided, if others have room.
    fn ask_for_driver(&mut self, id: FrameworkId) {
        let Some((detached, driver)) = self.driver_of(id) else { return };
        let anywhere = self.off_secondaries(driver.demand());
        let mut elsewhere = anywhere.clone();
        let failed =
            detached.runs.iter().rev().take_while(|run| matches!(run.end, Some(Reason::CannotStart(_))));
        let names =
            failed.filter_map(|run| Some(self.registry.agents.get(&run.tenure.agent)?.info.name.clone()));
        let names: Vec<_> = names.collect();
        let has_failed = !names.is_empty();
        elsewhere.constraints.push(Constraint::IsNot("name".parse().expect("that is a name"), names));
        let can_avoid =
            has_failed && elsewhere.check().is_ok() && self.allocator.has_room_for(id, elsewhere.clone());
        let demand = if can_avoid { elsewhere } else { anywhere };
        match self.allocator.declare(id, DEMAND, demand, self.now) {
            Ok(()) => _ = self.drivers.stages.insert(id, Stage::Asking),
            Err(why) => warn!("cannot ask for room for the driver of {id}: {why}"),
        }
    }

    /// Says whether offers are to be made again.
    pub(super) fn review_driver_queue(&mut self) -> bool {
        let Some(firsts) = self.drivers.queue.take_review(&self.allocator.largest_total()) else {
            return false;
        };
        for id in firsts {
            match (self.drivers.stages[&id], self.driver_limit_in_the_way(id)) {
                (Stage::Queued, None) => self.ask_for_driver(id),
                (Stage::Asking, Some(_)) => self.stop_asking(id),
                _ => {}
            }
        }
        true
    }

    fn stop_asking(&mut self, id: FrameworkId) {
        self.allocator.reset_framework(id);
        self.drivers.stages.insert(id, Stage::Queued);
    }

    /// Says whether the offer was for the framework's driver.
    pub(super) fn take_for_driver(&mut self, id: FrameworkId, agent: AgentId, offer: OfferId) -> bool {
        let Some((detached, _)) = self.driver_of(id).filter(|_| self.drivers.stages[&id] == Stage::Asking)
        else {
            return false;
        };
        let task = TaskId::of_driver(id, detached.next_run);
        if self.driver_limit_in_the_way(id).is_some() {
            self.stop_asking(id);
            self.drivers.review_queue_soon();
            return true;
        }
        self.file_driver(id, true);
        self.allocator.withdraw(id, DEMAND);
        self.drivers.stages.insert(id, Stage::Starting(agent, offer));
        let (tenure, token) = (self.registry.tenure(agent), self.drivers.token_of(task).digest());
        self.store(Command::StartDriver { task, tenure, token, at: self.now }, Waiter::Nobody);
        true
    }

    pub(super) fn driver_started(&mut self, task: TaskId) {
        let id = task.framework;
        let Some((detached, driver)) = self.driver_of(id) else { return };
        let resources = driver.resources.clone();
        let Some(process) = self.vault.with_secrets(driver.process.clone(), detached.secrets.as_deref())
        else {
            let reason = Some(Reason::CannotStart("the masters cannot decrypt its command".into()));
            return self.store_end(DriverEnd { task, reason, crashes: 1, ending: Some(Ending::Failed(1)) });
        };
        let Some(Stage::Starting(agent, offer)) = self.drivers.stages.insert(id, Stage::Running) else {
            return self.end_run(task, None);
        };
        let grants = self.allocator.accept((id, agent), &[offer], [&resources], Filter::Brief, self.now);
        let Some(Ok(resources)) = grants.ok().and_then(|mut grants| grants.pop()) else {
            return self.end_run(task, Some(Reason::OfferGone));
        };
        info!("starting {task}, the driver of {}", self.registry.frameworks[&id].name);
        self.launch(
            agent,
            TaskSpec {
                id: task,
                name: "driver".parse().ok(),
                resources,
                work: Work::Command(process),
                note: Default::default(),
                unreserved: None,
            },
        );
    }

    pub(super) fn tend_drivers(&mut self) {
        while let Some((agent, status)) = self.drivers.statuses.pop_front() {
            let is_over = status.state.is_terminal() || status.state == TaskState::Unreachable;
            if is_over && self.registry.is_driving(status.task) {
                self.store_end(self.verdict_on(status));
            } else {
                self.acknowledge(status.task, agent, status.sequence);
            }
        }
        while let Some(&(_, id)) = self.drivers.alarms.first().filter(|&&(at, _)| at <= self.now) {
            self.drivers.alarms.pop_first();
            match self.drivers.stages.get(&id) {
                Some(&Stage::Resting(until)) if until <= self.now => self.ask_for_driver(id),
                _ => self.move_driver_if_drained(id),
            }
        }
    }

    pub(super) fn audit_drivers(&self) -> Result<(), String> {
        let live = self.frameworks.keys().filter(|&&id| self.driver_of(id).is_some());
        if !live.eq(self.drivers.stages.keys()) {
            return Err("the drivers differ from the registry's".into());
        }
        for (&id, &stage) in &self.drivers.stages {
            let (run, has_place) = (
                self.registry.detached(id).and_then(Detached::running),
                self.drivers.queue.place_of(id).is_some(),
            );
            let is_consistent = match stage {
                Stage::Running => {
                    has_place && run.and_then(|run| self.tasks.get(run.task)).is_some_and(|it| !it.retired)
                }
                Stage::Ending => run.is_some(),
                _ => run.is_none() && self.scheduler_session(id).is_none(),
            };
            if !is_consistent {
                return Err(format!("the driver of {id} is {stage:?}, which nothing else reflects"));
            }
        }
        Ok(())
    }
}
