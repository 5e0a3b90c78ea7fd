//! Having a drained worker's logs and results moved to the masters before it is stopped.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tender_protocol::{AgentId, Name, Time, Version};
use tracing::warn;

use super::Autoscaler;
use crate::cluster::{SessionId, View};
use crate::controllers::Action;
use crate::state::Stage;

const RETRY_DELAY: Duration = Duration::from_secs(15);
/// How many workers' output is moved at once.
const MOST_AT_ONCE: usize = 4;

/// An order to move the output of the agent on this session. It is answered with [`Event::Archived`](crate::Event).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Archiving {
    pub agent: AgentId,
    pub session: SessionId,
    /// Tells this order from an earlier one, after which the worker may have run more tasks.
    attempt: u64,
}

/// How far the output of each draining worker has got.
#[derive(Default)]
pub(super) struct Archivings {
    by_worker: BTreeMap<Name, Progress>,
    attempts: u64,
    /// The agents for which an attempt is under way. A second could be overtaken by the first.
    open: BTreeSet<AgentId>,
}

#[derive(Default)]
struct Progress {
    /// The attempt that is under way.
    attempt: Option<u64>,
    /// Why the last attempt has failed, and when to make the next.
    failure: Option<(String, Time)>,
    is_done: bool,
}

impl Archivings {
    /// Forgets the workers that are no longer draining.
    pub(super) fn prune(&mut self, view: &View<'_>) {
        let workers = &view.registry.workers.by_name;
        self.by_worker
            .retain(|name, _| workers.get(name).is_some_and(|worker| worker.stage == Stage::Draining));
    }

    /// Why each worker stays that would otherwise have been stopped.
    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        self.by_worker.iter().filter_map(|(name, progress)| Some(stays(name, &progress.failure.as_ref()?.0)))
    }
}

fn stays(worker: &Name, why: &str) -> String {
    format!(
        "{worker} is not stopped, as its logs and results cannot be moved to the masters: {why}; `tender gone {worker}` stops it and discards them"
    )
}

impl Autoscaler {
    /// Whether a drained worker can be stopped without losing output. If not, this sees to it.
    pub(super) fn secure_output(&mut self, view: &View<'_>, name: &Name, agent: AgentId) -> bool {
        // Version 1 can neither list an agent's output nor store where it has gone.
        let version = view.agents[&agent].version.unwrap_or(Version::NEWEST).min(view.registry.version());
        if !self.provisioning.keeps_output || version == Version::FIRST {
            return true;
        }
        let progress = self.archivings.by_worker.entry(name.clone()).or_default();
        if progress.is_done || progress.attempt.is_some() {
            return progress.is_done;
        }
        let retry = progress.failure.as_ref().map_or(view.now, |(_, retry)| *retry);
        if self.is_due(retry, view.now)
            && self.archivings.open.len() < MOST_AT_ONCE
            && let Some(session) = view.agents.session(agent)
            && self.archivings.open.insert(agent)
        {
            let all = &mut self.archivings;

            all.attempts += 1;
            all.by_worker.entry(name.clone()).or_default().attempt = Some(all.attempts);
            self.actions.push(Action::Archive(Archiving { agent, session, attempt: all.attempts }));
        }
        false
    }

    /// Takes the outcome of an [`Archiving`].
    pub(crate) fn archived(&mut self, order: Archiving, outcome: Result<(), String>, now: Time) {
        self.is_stale = true;
        self.archivings.open.remove(&order.agent);
        let mut workers = self.archivings.by_worker.iter_mut();
        let Some((name, progress)) = workers.find(|(_, progress)| progress.attempt == Some(order.attempt))
        else {
            return;
        };
        if let Err(why) = &outcome
            && progress.failure.as_ref().is_none_or(|(earlier, _)| earlier != why)
        {
            warn!("{}", stays(name, why));
        }
        let is_done = outcome.is_ok();
        *progress =
            Progress { attempt: None, failure: outcome.err().map(|why| (why, now + RETRY_DELAY)), is_done };
    }
}
