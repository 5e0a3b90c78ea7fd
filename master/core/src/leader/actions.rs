//! Consulting the controllers, and carrying out what they propose.

use tender_allocator::DemandChange;
use tender_protocol::{AgentId, Filter, FrameworkId, OfferId, Reason, Refusal, TaskId, TaskKind, TaskSpec};
use tracing::{info, warn};

use super::Core;
use crate::cluster::View;
use crate::controllers::{Action, Controllers};
use crate::events::{Effect, Waiter};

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
            Action::Declare(id, demand_id, demand) => {
                if let Err(why) = self.allocator.declare(id, demand_id, demand, self.now) {
                    warn!("cannot ask for room for {id}: {why}");
                }
            }
            Action::Withdraw(id, demand) => {
                self.allocator.change_demand(id, DemandChange::Withdraw(demand), self.now);
            }
            Action::Reset(id) => self.allocator.reset_framework(id),
            Action::LaunchDriver(agent, offer, task) => self.launch_driver(agent, offer, *task),
            Action::MoveDriver(id) => {
                self.consult(|it, view| it.drivers.move_driver_if_drained(view, &it.autoscaler, id));
            }
            Action::CallProvider(call) => self.effects.push(Effect::Provide(Box::new(call))),
            Action::CountProviderFailure => self.metrics.provider_failures.inc(),
        }
    }

    fn launch_driver(&mut self, agent: AgentId, offer: OfferId, task: TaskSpec) {
        let id = task.id.framework;
        let grants = self.allocator.accept((id, agent), &[offer], [&task.resources], Filter::Brief, self.now);
        let Some(Ok(resources)) = grants.ok().and_then(|mut grants| grants.pop()) else {
            return self.consult(|it, _| it.drivers.end_run(task.id, Some(Reason::OfferGone)));
        };
        info!("starting {}, the driver of {}", task.id, self.registry.frameworks[&id].name);
        self.launch(agent, TaskSpec { resources, ..task });
    }

    pub(super) fn review_workers(&mut self) {
        if let Some(potential) = self.consult(|it, view| it.autoscaler.prepare_review(view)) {
            self.allocator.set_potential(potential);
            self.consult(|it, view| it.autoscaler.review(view));
        }
    }

    pub(super) fn driver_replaced(&mut self, id: FrameworkId) {
        self.allocator.set_framework(id, self.registry.frameworks[&id].spec());
        self.consult(|it, view| it.drivers.refile_driver(view, id));
        self.driver_ended(id);
    }

    pub(super) fn driver_ended(&mut self, id: FrameworkId) {
        if let Some(session) = self.frameworks.session(id) {
            self.close(session, Refusal::Superseded);
        }
        self.scheduler_disconnected(id);
        let runs = self.tasks.range(TaskId::of_driver(id, 0)..=TaskId::of_driver(id, u64::MAX));
        for task in runs.filter(|(_, task)| !task.retired).map(|(id, _)| id).collect::<Vec<_>>() {
            self.kill(task);
            self.acknowledge_latest(task);
        }
        self.consult(|it, view| it.drivers.plan_run(view, &it.autoscaler, id));
    }
}
