//! Tasks that are processes: preparing them, and following what the keeper says of them.

use std::collections::BTreeSet;

use bytes::Bytes;
use tender_protocol::messages::agent::ToMaster;
use tender_protocol::{Cost, Health, Reason, TaskId, TaskKind, TaskState, Time, Version};

use super::state::Task;
use super::{Core, Effect, Launch, Record};
use crate::keeper::{Inventory, Progress, Report};

impl Core {
    /// Spawns a task's process, or first has its sandbox prepared.
    pub(super) fn stage(&mut self, launch: Launch) {
        if self.registration.fault.is_some() {
            return self.refuse_for_fault(launch.task);
        }
        if !launch.needs_preparing() {
            return self.spawn(Box::new(launch));
        }
        self.effects.push(Effect::Prepare(Box::new(launch.clone())));
        self.preparing.insert(launch.task, Box::new(launch));
    }

    pub(super) fn prepared(&mut self, id: TaskId, outcome: Result<(), String>) {
        let Some(launch) = self.preparing.remove(&id) else { return };
        match outcome {
            _ if self.registration.fault.is_some() => self.refuse_for_fault(id),
            Ok(()) => self.spawn(launch),
            Err(why) => self.end_process(id, TaskState::Failed, Reason::CannotStart(Reason::text(why))),
        }
    }

    pub(super) fn set_fault(&mut self, fault: Option<String>) {
        let fault = fault.map(Reason::text);
        if self.registration.fault != fault {
            self.registration.fault.clone_from(&fault);
            self.send_to_master(ToMaster::Fault(fault));
        }
    }

    /// Ends a task that has not started, and that may well start elsewhere.
    pub(super) fn refuse_for_fault(&mut self, id: TaskId) {
        if self.kills.contains(&id) {
            return self.end_process(id, TaskState::Killed, Reason::KilledEarly);
        }
        let fault = self.registration.fault.clone().unwrap_or_default();
        self.end_process(id, TaskState::NeverStarted, Reason::AgentFault(fault));
    }

    fn spawn(&mut self, mut launch: Box<Launch>) {
        if launch.is_executor {
            // It has been assigned tasks while it was being prepared.
            launch.limits = self.task_limits(launch.task);
        }
        self.record(Record::Spawning(launch.task));
        self.effects.push(Effect::Spawn(launch));
    }

    pub(super) fn kill_process(&mut self, id: TaskId) {
        if self.preparing.contains_key(&id) {
            self.end_process(id, TaskState::Killed, Reason::KilledEarly);
        } else {
            self.effects.push(Effect::Kill(id));
        }
    }

    /// Handles a keeper's report. A keeper repeats all its reports to each agent that attaches, so any may be old news.
    ///
    /// `at` is the time for a report that has none of its own.
    pub(super) fn handle_report(&mut self, Report { task: id, progress }: Report, at: Time) {
        let task = self.state.get_live(id);
        match (progress, task) {
            (Progress::Ended { reason: Reason::CannotStart(_), .. }, Some(task))
                if self.registration.fault.is_some() && task.held.state == TaskState::Staging =>
            {
                self.refuse_for_fault(id);
                self.effects.push(Effect::Forget(id));
            }
            (Progress::Ended { reason, killed, cost, at: ended }, _) => {
                let violation = self.violations.remove(&id);
                let killed = killed && violation.is_none();
                let reason = violation.unwrap_or(reason);
                let state = match reason {
                    _ if killed => TaskState::Killed,
                    Reason::Exited(0) => TaskState::Finished,
                    _ => TaskState::Failed,
                };
                self.end_measured_process(id, state, reason, cost, ended.unwrap_or(at));
                self.effects.push(Effect::Forget(id));
            }
            (Progress::Counted { .. }, _) => {}
            // Only a damaged journal loses a task that runs. Nobody would ever hear of it.
            (_, None) => self.effects.push(Effect::Kill(id)),
            (Progress::Started, Some(task)) => {
                if task.held.state == TaskState::Staging {
                    self.report_at(id, TaskState::Running, None, at);
                }
                self.expect_executor(id);
            }
            (Progress::Health(reason), Some(task)) => {
                if Health::after(&reason) != Some(task.held.health) {
                    self.report_at(id, TaskState::Running, Some(reason), at);
                }
            }
            (Progress::StillUnhealthy(reason), Some(_)) => {
                self.report_at(id, TaskState::Running, Some(reason), at);
            }
            (Progress::Found(_), Some(task)) if task.held.health == Health::Stopping => {}
            (Progress::Found(finding), Some(_)) => {
                self.report_at(id, TaskState::Running, Some(Reason::Found(finding)), at);
            }
            (Progress::Wrote(output), Some(task)) => {
                if !task.announced.contains(&output) {
                    self.report_at(id, TaskState::Running, Some(Reason::Wrote(output)), at);
                }
            }
        }
    }

    /// Reconciles the live tasks with what a keeper has. Those that it lacks are lost, or have never started.
    pub(super) fn keeper_attached(&mut self, version: Version, inventory: Inventory) {
        if std::mem::replace(&mut self.registration.keeper, version) != version {
            self.effects.push(Effect::Reconnect);
        }
        let kept: BTreeSet<_> = inventory.tasks.into_iter().collect();
        let is_process = |task: &&Task| !matches!(task.held.kind, TaskKind::Assigned(_));
        let is_missing = |id: &TaskId| !kept.contains(id) && !self.preparing.contains_key(id);
        let missing = self.state.live().filter(is_process).map(|task| task.held.id).filter(is_missing);
        // A keeper forgets a task only when told to, so one that lived through it all can vouch.
        let may_have_run = |id: &TaskId| {
            inventory.is_new
                && (self.state.has_lost_state() || self.state.get(*id).is_some_and(|task| task.spawned))
        };
        let (lost, unstarted): (Vec<_>, Vec<_>) = missing.partition(may_have_run);

        // An agent can die between recording a loss and killing what is left.
        let were_lost =
            self.state.tasks().filter(|task| inventory.is_new && task.held.state == TaskState::Lost);
        let orphans: Vec<_> =
            were_lost.filter(is_process).map(|task| task.held.id).chain(lost.clone()).collect();
        if !orphans.is_empty() {
            self.effects.push(Effect::KillOrphans(orphans));
        }
        let last_seen = self.watched_until();
        for id in lost {
            self.end_measured_process(id, TaskState::Lost, Reason::KeeperLost, Cost::default(), last_seen);
        }
        for id in unstarted {
            self.end_measured_process(
                id,
                TaskState::NeverStarted,
                Reason::NotDelivered,
                Cost::default(),
                last_seen,
            );
        }
        self.catch_up(inventory.reports);
        self.is_watching = true;
        self.effects.extend(self.kills.intersection(&kept).copied().map(Effect::Kill));
    }

    /// Handles the reports that a keeper has made before it was attached.
    fn catch_up(&mut self, reports: Vec<Report>) {
        let is_end = |report: &Report| matches!(report.progress, Progress::Ended { .. });
        let ended: BTreeSet<_> = reports.iter().filter(|report| is_end(report)).map(|end| end.task).collect();
        for report in reports {
            let at = if is_end(&report) {
                self.time_of_undated_end()
            } else if ended.contains(&report.task) {
                // A step that was dated now would push the end up to now as well.
                self.last_step_of(report.task)
            } else {
                self.now
            };
            self.handle_report(report, at);
        }
    }

    /// Reports the end of a process that has not run.
    pub(super) fn end_process(&mut self, id: TaskId, state: TaskState, reason: Reason) {
        self.end_measured_process(id, state, reason, Cost::default(), self.now);
    }

    /// Reports a process's end, after those of its tasks if it was an executor.
    fn end_measured_process(&mut self, id: TaskId, state: TaskState, reason: Reason, cost: Cost, at: Time) {
        let (state, reason) = self.executor_ended(id, state, reason, at);
        self.report_with(id, state, Some(reason), Bytes::new(), cost, at);
    }
}
