//! The counts and fractions that the API and the metrics share.

use std::collections::BTreeMap;

use serde::Serialize;
use tender_api::{AGENT_STATUSES, LIVE_STATES, agent_status, framework_state, framework_status};
use tender_protocol::messages::views::{AgentView, FrameworkState, FrameworkView};
use tender_protocol::{Kind, Quantities};
use utoipa::ToSchema;

/// Counts of the cluster's agents, frameworks and demand.
#[derive(Serialize, ToSchema)]
pub(super) struct ClusterStats {
    /// The number of agents with each status. An agent that is not connected is never counted as `active`.
    pub(super) agents: BTreeMap<&'static str, usize>,
    /// The number of live frameworks in each state.
    pub(super) frameworks: BTreeMap<&'static str, usize>,
    /// The number of services with each status that any has.
    pub(super) services: BTreeMap<&'static str, usize>,
    /// The number of frameworks that have pending tasks, or no scheduler.
    pub(super) waiting: usize,
    /// The number of tasks in all frameworks' demand.
    pub(super) pending: u64,
}

impl ClusterStats {
    pub(super) fn of(agents: &[AgentView], frameworks: &[FrameworkView]) -> Self {
        ClusterStats {
            agents: tally(&AGENT_STATUSES, agents.iter().map(agent_status)),
            frameworks: tally(&LIVE_STATES, frameworks.iter().map(|view| framework_state(view.state))),
            services: tally(&[], frameworks.iter().filter(|view| view.is_service).map(framework_status)),
            waiting: frameworks.iter().filter(|view| is_waiting(view)).count(),
            pending: frameworks.iter().fold(0, |sum, view| sum.saturating_add(view.pending)),
        }
    }
}

/// Counts each state, with a zero for each of `all` that does not occur.
fn tally(all: &[&'static str], states: impl Iterator<Item = &'static str>) -> BTreeMap<&'static str, usize> {
    let mut counts: BTreeMap<_, _> = all.iter().map(|&state| (state, 0)).collect();
    for state in states {
        *counts.entry(state).or_default() += 1;
    }
    counts
}

/// Whether a framework has pending tasks, or no scheduler. One that declares no demand is never known to wait.
pub(super) fn is_waiting(framework: &FrameworkView) -> bool {
    framework.pending > 0 || !matches!(framework.state, FrameworkState::Active | FrameworkState::Ended(_))
}

/// The resource of `whole` of which `part` is the largest fraction, with that fraction. The first of equals wins.
pub(super) fn dominant_resource(part: &Quantities, whole: &Quantities) -> Option<(Kind, f64)> {
    let fractions = whole.iter().map(|(kind, all)| (part.get(&kind).as_f64() / all.as_f64(), kind));
    fractions.min_by(|(one, _), (other, _)| other.total_cmp(one)).map(|(fraction, kind)| (kind, fraction))
}

/// The largest fraction that `part` is of any resource of `whole`.
pub(super) fn dominant_share(part: &Quantities, whole: &Quantities) -> f64 {
    dominant_resource(part, whole).map_or(0.0, |(_, fraction)| fraction)
}
