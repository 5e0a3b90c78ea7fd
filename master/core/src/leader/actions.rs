//! Consulting the controllers, and carrying out what they propose.

use tender_allocator::DemandChange;
use tender_protocol::messages::agent::ToAgent;
use tender_protocol::{
    AgentId, DemandId, Filter, FrameworkId, OfferId, Reason, Refusal, ScheduleId, TaskId, TaskKind, TaskSpec,
};
use tracing::{info, warn};

use super::Core;
use crate::cluster::View;
use crate::controllers::{Action, Controllers};
use crate::events::{Effect, Waiter};
use crate::state::Command;

/// The id of the demand for a driver. While that is declared the framework has no scheduler, and so no other demand.
const DRIVER_DEMAND: DemandId = DemandId(0);

impl Core {
    /// Shows the controllers the cluster, and then carries out what they have proposed.
    pub(super) fn consult<T>(&mut self, ask: impl FnOnce(&mut Controllers, &mut View<'_>) -> T) -> T {
        let (mut view, controllers) = self.parts();
        let answer = ask(controllers, &mut view);
        for action in controllers.take_actions() {
            self.carry_out(action);
        }
        answer
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Store(command) => self.store(command, Waiter::Nobody),
            Action::Notify(id, notice) => self.notify(id, notice),
            Action::Evict(task, reason) => self.evict(task, reason),
            Action::Acknowledge(agent, task, sequence) => self.acknowledge(task, agent, sequence),
            Action::Reconcile(task, epoch) => {
                self.reconcile(task, TaskKind::Command, epoch).expect("it is the framework's first task");
            }
            Action::Admit(id) => self.allocator.admit(id),
            Action::Declare(id, demand) => {
                if let Err(why) = self.allocator.declare_driver(id, DRIVER_DEMAND, demand, self.now) {
                    warn!("cannot ask for room for the driver of {id}: {why}");
                }
            }
            Action::Withdraw(id) => {
                self.allocator.change_demand(id, DemandChange::Withdraw(DRIVER_DEMAND), self.now);
            }
            Action::Reset(id) => self.allocator.change_demand(id, DemandChange::Reset, self.now),
            Action::LaunchDriver(agent, offer, task) => self.launch_driver(agent, offer, *task),
            Action::MoveDriver(id) => {
                self.consult(|controllers, view| {
                    controllers.drivers.move_if_drained(view, &controllers.autoscaler, id);
                });
            }
            Action::CallProvider(call) => self.effects.push(Effect::Provide(Box::new(call))),
            Action::Archive(order) => self.effects.push(Effect::Archive(order)),
            Action::Record(batch) => self.effects.push(Effect::Store(Command::Record(batch), Waiter::Nobody)),
            Action::ConfirmRecords(agent, tasks) => self.confirm_records(agent, tasks),
            Action::AskForRecords(agent) => self.send_to_agent(agent, ToAgent::RepeatUnrecorded),
            Action::CountProviderFailure => self.metrics.provider_failures.inc(),
        }
    }

    /// Accepts the offer for a driver and launches it, or ends its run if the offer has gone.
    fn launch_driver(&mut self, agent: AgentId, offer: OfferId, task: TaskSpec) {
        let id = task.id.framework;
        let grants = self.allocator.accept((id, agent), &[offer], [&task.resources], Filter::Brief, self.now);
        let Some(Ok(resources)) = grants.ok().and_then(|mut grants| grants.pop()) else {
            let reason = Some(Reason::OfferGone);
            return self.consult(|controllers, _| controllers.drivers.end_run(task.id, reason));
        };
        info!("starting {}, the driver of {}", task.id, self.registry.frameworks[&id].name);
        self.launch(agent, TaskSpec { resources, ..task });
    }

    pub(super) fn review_workers(&mut self) {
        let potential = self.consult(|controllers, view| controllers.autoscaler.prepare_review(view));
        if let Some(potential) = potential {
            self.allocator.set_potential(potential);
            self.consult(|controllers, view| controllers.autoscaler.review(view));
        }
    }

    pub(super) fn review_schedule(&mut self, id: ScheduleId) {
        self.consult(|controllers, view| controllers.schedules.review(view, id));
    }

    pub(super) fn driver_replaced(&mut self, id: FrameworkId) {
        self.allocator.set_framework(id, self.registry.frameworks[&id].spec());
        self.consult(|controllers, view| controllers.drivers.update_queue(view, id));
        self.driver_ended(id);
    }

    /// Kills what is left of a driver's runs, and has the next one planned.
    pub(super) fn driver_ended(&mut self, id: FrameworkId) {
        self.close_scheduler(id, Refusal::Superseded);
        self.scheduler_disconnected(id);
        let runs = self.tasks.range(TaskId::of_driver(id, 0)..=TaskId::of_driver(id, u64::MAX));
        for task in runs.filter(|(_, task)| !task.retired).map(|(id, _)| id).collect::<Vec<_>>() {
            self.kill(task);
            self.acknowledge_latest(task);
        }
        self.consult(|controllers, view| controllers.drivers.plan_run(view, &controllers.autoscaler, id));
    }
}
