//! A framework's life: its scheduler's calls, its absences, and its end.

use std::time::Duration;

use tender_allocator::{DemandChange, FrameworkSpec};
use tender_protocol::messages::history::FrameworkChange;
use tender_protocol::messages::scheduler::{Call, Claim, Notice, Subscription};
use tender_protocol::messages::views::Ending;
use tender_protocol::{FrameworkId, Refusal, TaskId, Version, codec};
use tracing::info;

use super::Core;
use crate::cluster::{Phase, Presence, SessionId, out_of_turn};
use crate::compat::TIME_TO_RETURN_BY_GATEWAY;
use crate::events::{Effect, Waiter};
use crate::state::{Command, ended};

/// The least that a new leader waits for a scheduler, which cannot connect while nobody leads.
const TIME_TO_RETURN: Duration = Duration::from_secs(10);

impl Core {
    pub(super) fn handle_call(&mut self, session: SessionId, call: Call) -> Result<(), Refusal> {
        // Tasks are checked one by one, as each can be rejected without the others.
        if !matches!(call, Call::Accept(_) | Call::AcceptGang { .. } | Call::Preload(_)) {
            self.registry.check_version(&call)?;
        }
        match (self.sessions.phase(session), call) {
            (None, _) => Ok(()),
            (Some(Phase::Unsubscribed), Call::Subscribe(subscription)) => match subscription {
                Subscription::New(info) => self.subscribe(session, info),
                Subscription::Resume(instance) => self.resume(session, instance),
                Subscription::TakeOver { framework, key } => self.take_over(session, framework, key),
            },
            (Some(&Phase::Scheduler(id)), call) => {
                let may_change_demand = !matches!(call, Call::Acknowledge { .. } | Call::Reconcile(_));
                self.serve_call(id, session, call)?;
                if may_change_demand {
                    let level = self.allocator.query().pending(id);
                    self.frameworks.modify(id, |framework| framework.arrivals.follow(level, self.now));
                }
                Ok(())
            }
            _ => Err(out_of_turn()),
        }
    }

    fn serve_call(&mut self, id: FrameworkId, session: SessionId, call: Call) -> Result<(), Refusal> {
        match call {
            Call::Subscribe(_) => return Err(out_of_turn()),
            Call::Declare(demand_id, demand) => self.allocator.declare(id, demand_id, demand, self.now)?,
            Call::SetLevel(level) => self.allocator.change_demand(id, DemandChange::Level(level), self.now),
            Call::Withdraw(demand) => {
                self.allocator.change_demand(id, DemandChange::Withdraw(demand), self.now);
            }
            Call::Open => self.allocator.change_demand(id, DemandChange::Open, self.now),
            Call::Accept(accept) => self.accept(id, accept)?,
            Call::Decline { offer, filter } => self.allocator.decline(id, offer, filter, self.now),
            Call::Suppress => self.allocator.change_demand(id, DemandChange::Suppress, self.now),
            Call::Revive => self.allocator.change_demand(id, DemandChange::Revive, self.now),
            Call::Kill(task) => self.kill(own(id, task)?),
            Call::Acknowledge { task, agent, sequence } => self.acknowledge(own(id, task)?, agent, sequence),
            Call::Reconcile(Claim { task, kind, epoch, gang }) => {
                self.reconcile(own(id, task)?, kind, epoch)?;
                self.recall_gang(task, gang);
            }
            Call::Message { executor, data } => self.pass_to_executor(own(id, executor)?, data)?,
            Call::Finish(_) if self.registry.detached(id).is_some() => return Err(self.finish_driver(id)),
            Call::Finish(Ending::TimedOut | Ending::Cancelled(_) | Ending::Failed(0)) => {
                return Err(Refusal::Violation(
                    "a scheduler cannot end its framework with this outcome".into(),
                ));
            }
            Call::Finish(ending) => self.finish(id, ending),
            Call::Publish(report) => {
                report.check_report()?;
                self.frameworks.live_mut(id).report = report;
            }
            Call::DeclareGang(gang) => self.declare_gang(id, gang)?,
            Call::AcceptGang { gang, members, offers } => self.accept_gang(id, gang, members, &offers)?,
            Call::Checkpoint(checkpoint, is_current) => {
                self.store_checkpoint(id, session, &checkpoint, is_current)?;
            }
            Call::Inherit { after } => self.send_recovered_tasks(id, after)?,
            Call::ConfirmDrain(agent) => self.tell_of_drain(id, agent),
            Call::Watch => {
                if self.watchers.frameworks.insert(id) && !self.agents.is_recovering() {
                    self.notify(id, Notice::Recovered);
                }
            }
            Call::Preload(task) => self.preloaded.push(id, *task)?,
            Call::SetGrace(task, grace) => self.set_grace(own(id, task)?, grace),
        }
        Ok(())
    }

    /// Tells the schedulers of the cluster's new version. An older scheduler has nothing to gain from the news, and
    /// could not read it.
    pub(super) fn tell_of_version(&mut self, version: Version) {
        let notice = Notice::VersionRaised(version);
        for session in self.registry.frameworks.keys().filter_map(|&id| self.frameworks.session(id)) {
            if codec::check(self.sessions.version(session), &notice).is_ok() {
                self.effects.push(Effect::Notice(session, notice.clone()));
            }
        }
    }

    pub(super) fn scheduler_disconnected(&mut self, id: FrameworkId) {
        self.allocator.change_demand(id, DemandChange::Reset, self.now);
        self.watchers.frameworks.remove(&id);
        self.preloaded.take(id);
        self.frameworks.modify(id, |framework| framework.report = Default::default());
        if let Ok(stored) = self.registry.live_framework(id) {
            self.frameworks.set_presence(id, Presence::Away { until: self.now + stored.failover_timeout });
            self.note_presence(id);
            self.record_framework(id, FrameworkChange::Disconnected);
        }
    }

    /// Takes up a stored framework, and gives its scheduler what is left of its failover timeout to connect.
    pub(super) fn await_framework(&mut self, id: FrameworkId) {
        let stored = &self.registry.frameworks[&id];
        self.allocator.set_framework(id, stored.spec());
        let since = stored.away_since.map_or(self.now, |since| since.min(self.now));
        let is_from_before = stored.alias.is_some() && self.now == self.elected;
        let least = if is_from_before { TIME_TO_RETURN_BY_GATEWAY } else { TIME_TO_RETURN };
        let until = (since + stored.failover_timeout).max(self.now + least);
        self.frameworks.add(id, stored, until);
        self.consult(|controllers, view| controllers.drivers.adopt(view, &controllers.autoscaler, id));
    }

    /// Stores whether the failover timeout is running, so that the next leader does not start it anew.
    pub(super) fn note_presence(&mut self, id: FrameworkId) {
        let Some(framework) = self.frameworks.get_mut(&id) else { return };
        let is_away = framework.presence().session().is_none();
        if std::mem::replace(&mut framework.is_noted_away, is_away) != is_away {
            self.store(Command::SetAway(id, is_away.then_some(self.now)), Waiter::Nobody);
        }
    }

    pub(super) fn give_up_overdue_frameworks(&mut self) {
        while let Some((_, id)) = self.frameworks.next_failover().filter(|&(until, _)| until <= self.now) {
            self.frameworks.set_presence(id, Presence::Leaving);
            self.store(Command::EndFramework(id, Ending::TimedOut), Waiter::Nobody);
        }
    }

    fn finish(&mut self, id: FrameworkId, ending: Ending) {
        if !std::mem::replace(&mut self.frameworks.live_mut(id).finishing, true) {
            self.allocator.change_demand(id, DemandChange::Reset, self.now);
            self.store(Command::EndFramework(id, ending), Waiter::Nobody);
        }
    }

    /// Kills a detached framework's tasks, and gives what to tell its scheduler. The framework ends only with its
    /// driver, whose exit status is yet to come.
    fn finish_driver(&mut self, id: FrameworkId) -> Refusal {
        let tasks = self.tasks.open_of(id).map(|(task, _)| task).filter(|task| !task.is_driver());
        for task in tasks.collect::<Vec<_>>() {
            self.kill(task);
        }
        ended(id, Ending::Finished)
    }

    pub(super) fn framework_ended(&mut self, id: FrameworkId, ending: Ending) {
        let refusal = ended(id, ending);
        info!("{refusal}");
        self.close_scheduler(id, refusal);
        self.frameworks.remove(id);
        self.controllers.drivers.forget(id);
        if let Some(schedule) = self.registry.frameworks.get(&id).and_then(|stored| stored.schedule) {
            self.review_schedule(schedule);
        }
        self.consult(|controllers, view| controllers.recorder.note_framework(view, id));
        self.tasks.forget_ends(&self.registry.frameworks);
        self.allocator.remove_framework(id);
        for (task, epoch) in self.tasks.open_of(id).map(|(id, task)| (id, task.epoch)).collect::<Vec<_>>() {
            self.kill(task);
            self.acknowledge_latest(task);
            if self.registry.is_unreachable(epoch.agent) {
                self.write_off(task);
            }
        }
    }

    /// Sends a notice to a connected scheduler, or a driver's status to its controller. What an absent scheduler misses
    /// is made up for when it returns.
    pub(super) fn notify(&mut self, id: FrameworkId, notice: Notice) {
        match (notice, self.frameworks.session(id)) {
            (Notice::Status { agent, status }, _) if status.task.is_driver() => {
                self.controllers.drivers.note_status(agent, status);
            }
            (notice, Some(session)) => self.effects.push(Effect::Notice(session, notice)),
            (_, None) => {}
        }
    }

    pub(super) fn framework_changed(&mut self, id: FrameworkId) {
        let spec = self.registry.frameworks[&id].spec();
        let FrameworkSpec { name, pool, priority, .. } = &spec;
        info!("framework {name} ({id}) is now in the pool {pool}, with priority {priority}");
        self.allocator.set_framework(id, spec);
        self.consult(|controllers, view| controllers.drivers.update_queue(view, id));
    }

    pub(super) fn tell_watchers(&mut self, notice: &Notice) {
        for id in self.watchers.frameworks.clone() {
            self.notify(id, notice.clone());
        }
    }
}

/// Checks that a task which a scheduler names is its framework's, and not a driver.
pub(super) fn own(framework: FrameworkId, task: TaskId) -> Result<TaskId, Refusal> {
    if task.framework != framework || task.is_driver() {
        return Err(Refusal::Violation(format!("{task} is a driver, or another framework's task")));
    }
    Ok(task)
}
