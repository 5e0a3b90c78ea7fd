//! What the registry itself keeps of the past: how far the history goes, and the output of workers that have gone.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tender_protocol::messages::views::TaskView;
use tender_protocol::{AgentId, Blob, FrameworkId, Time, User, Version};

use super::{Change, Registry};
use crate::history::{Batch, FrameworkEnd, FrameworkRecord, Mark};

/// The logs and results that were taken off a worker before it was stopped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Archive {
    /// When they are dropped.
    pub until: Time,
    /// One kept file for each user.
    pub packs: BTreeMap<User, Blob>,
}

impl Registry {
    /// How many batches the log has had. The last one has this number.
    pub fn batches(&self) -> u64 {
        self.batches
    }

    /// The present as the history has it.
    pub fn mark(&self, now: Time) -> Mark {
        Mark { framework: FrameworkId(self.last_framework), at: now }
    }

    /// After a restore: numbers further batches after the last that the backup's history has.
    pub fn skip_batches(&mut self, last: u64) {
        self.batches = self.batches.max(last);
    }

    pub(super) fn note_batch(&mut self, batch: &Batch) -> Change {
        self.batches += 1;
        for sample in &batch.samples {
            self.samples.add(sample);
        }
        if let Some(past_use) = &batch.past_use {
            self.past_use.clone_from(past_use);
        }
        for update in &batch.frameworks {
            if update.framework.as_ref().is_some_and(|framework| framework.end.is_some())
                && let Some(stored) = self.frameworks.get_mut(&update.id)
            {
                stored.is_recorded = true;
            }
        }
        Change::Recorded
    }

    /// The ended frameworks whose end is not in the history.
    pub(crate) fn unrecorded_frameworks(&self) -> impl Iterator<Item = FrameworkId> {
        let unrecorded =
            self.frameworks.iter().filter(|(_, stored)| stored.ending.is_some() && !stored.is_recorded);
        unrecorded.map(|(&id, _)| id)
    }

    /// The framework as the history is to have it; nothing once its end is there.
    pub(crate) fn framework_record(&self, id: FrameworkId) -> Option<FrameworkRecord> {
        let stored = self.frameworks.get(&id).filter(|stored| !stored.is_recorded)?;
        let (spec, detached) = (stored.spec(), stored.detached.as_deref());
        Some(FrameworkRecord {
            name: spec.name,
            user: spec.user,
            pool: spec.pool,
            priority: spec.priority,
            submitted: stored.submitted,
            is_detached: detached.is_some(),
            is_service: stored.is_service,
            predates_history: self.predates_history(id),
            end: stored.ending.map(|ending| FrameworkEnd {
                ending,
                at: stored.ended,
                driver_runs: detached.map(|detached| detached.runs.clone()).unwrap_or_default(),
                revision: detached.map_or(0, |detached| detached.revision),
            }),
        })
    }

    /// Whether the framework began before the cluster kept a history.
    fn predates_history(&self, id: FrameworkId) -> bool {
        self.last_before_history.is_some_and(|last| id.0 <= last)
    }

    /// Whether every task of the framework is recorded as it ends.
    pub fn records_all_of(&self, id: FrameworkId) -> bool {
        self.version > Version::FIRST && !self.predates_history(id)
    }

    /// Where a task's sandbox is on its agent's machine, if that agent is still there.
    pub fn sandbox_of(&self, task: &TaskView) -> Option<String> {
        Some(format!("{}/{}", self.agents.get(&task.agent)?.info.sandboxes, task.sandbox_owner()))
    }

    /// The user's pack of what was on this agent, if it was a worker and that has been kept.
    pub fn pack_of(&self, agent: AgentId, user: &User) -> Option<Blob> {
        self.archives.get(&agent)?.packs.get(user).copied()
    }

    /// The size of the user's packs, but for that of an agent which is about to be replaced.
    pub fn archived_bytes(&self, user: &User, but_for: Option<AgentId>) -> u64 {
        let others = self.archives.iter().filter(|(agent, _)| Some(**agent) != but_for);
        others.filter_map(|(_, archive)| archive.packs.get(user)).map(|pack| pack.size).sum()
    }

    pub(super) fn keep_output(&mut self, agent: AgentId, archive: Archive) -> Change {
        if !archive.packs.is_empty() {
            self.archives.insert(agent, archive);
        }
        Change::Nothing
    }
}
