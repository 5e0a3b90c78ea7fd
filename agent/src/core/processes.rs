//! Tasks that are processes: fetching their files, and following what the keeper says of them.

use std::collections::BTreeSet;

use tender_protocol::{Reason, TaskId, TaskState};

use super::{Core, Effect, Launch, Record};
use crate::keeper::{Inventory, Progress, Report};

pub(super) enum Stage {
    Fetching(Box<Launch>),
    Spawned { pid: Option<i32> },
}

impl Core {
    pub(super) fn stage(&mut self, launch: Launch) {
        let blobs: Vec<_> = launch.process.files.iter().map(|file| file.blob).collect();
        if blobs.is_empty() {
            return self.spawn(Box::new(launch));
        }
        self.effects.push(Effect::Fetch(launch.task, launch.user.clone(), blobs));
        self.processes.insert(launch.task, Stage::Fetching(Box::new(launch)));
    }

    pub(super) fn fetched(&mut self, id: TaskId, outcome: Result<(), String>) {
        let Some(stage) = self.processes.get_mut(&id).filter(|stage| matches!(stage, Stage::Fetching(_)))
        else {
            return;
        };
        match (std::mem::replace(stage, Stage::Spawned { pid: None }), outcome) {
            (_, Err(why)) => self.end_process(id, TaskState::Failed, Reason::CannotStart(Reason::text(why))),
            (Stage::Fetching(launch), Ok(())) => self.spawn(launch),
            (Stage::Spawned { .. }, Ok(())) => {}
        }
    }

    fn spawn(&mut self, launch: Box<Launch>) {
        self.record(Record::Spawning(launch.task));
        self.effects.push(Effect::Spawn(launch));
    }

    pub(super) fn kill_process(&mut self, id: TaskId) {
        match self.processes.get(&id) {
            Some(Stage::Fetching(_)) => self.end_process(id, TaskState::Killed, Reason::KilledEarly),
            Some(Stage::Spawned { .. }) => self.effects.push(Effect::Kill(id)),
            None => {}
        }
    }

    /// A keeper repeats all its reports to each agent that attaches, so any of these may be old news.
    pub(super) fn handle_report(&mut self, Report { task: id, progress }: Report) {
        let task = self.book.get(id).filter(|task| task.is_live());
        match (progress, task) {
            (Progress::Ended { reason, killed }, _) => {
                let state = match reason {
                    _ if killed => TaskState::Killed,
                    Reason::Exited(0) => TaskState::Finished,
                    _ => TaskState::Failed,
                };
                self.end_process(id, state, reason);
                self.effects.push(Effect::Forget(id));
            }
            // Only a damaged journal loses a task that runs. Nobody would ever hear of it.
            (_, None) => self.effects.push(Effect::Kill(id)),
            (Progress::Started { pid }, Some(task)) => {
                if task.held.state == TaskState::Staging {
                    self.report(id, TaskState::Running, None);
                }
                self.processes.insert(id, Stage::Spawned { pid: Some(pid) });
                self.expect_executor(id);
            }
            (Progress::Wrote(output), Some(task)) => {
                if !task.announced.contains(&output) {
                    self.report(id, TaskState::Running, Some(Reason::Wrote(output)));
                }
            }
        }
    }

    pub(super) fn keeper_attached(&mut self, inventory: Inventory) {
        let kept: BTreeSet<_> = inventory.tasks.into_iter().collect();
        let missing = self.processes.iter().filter_map(|(&id, stage)| match stage {
            Stage::Spawned { pid } if !kept.contains(&id) => Some((id, *pid)),
            _ => None,
        });
        for (id, pid) in missing.collect::<Vec<_>>() {
            // A keeper forgets a task only when told to, so one that lived through it all can vouch.
            if !inventory.is_new || self.book.get(id).is_some_and(|task| !task.spawned) {
                self.end_process(id, TaskState::NeverStarted, Reason::NotDelivered);
            } else {
                self.effects.extend(pid.map(Effect::KillOrphan));
                self.end_process(id, TaskState::Lost, Reason::KeeperLost);
            }
        }
        inventory.reports.into_iter().for_each(|report| self.handle_report(report));
        self.effects.extend(self.kills.intersection(&kept).copied().map(Effect::Kill));
    }

    fn end_process(&mut self, id: TaskId, state: TaskState, reason: Reason) {
        let (state, reason) = self.executor_ended(id, state, reason);
        self.report(id, state, Some(reason));
    }
}
