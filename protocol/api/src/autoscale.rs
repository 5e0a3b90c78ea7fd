//! The autoscaler and its decisions.

use std::collections::BTreeMap;

use serde::Serialize;
use tender_protocol::messages::autoscale::{self as wire, AutoscaleView, Group, GroupView, WorkerState};
use utoipa::ToSchema;

use super::{Amounts, timestamp};

/// The autoscaler's policy, workers and decisions.
#[derive(Serialize, ToSchema)]
pub struct Autoscale {
    /// The autoscaler's mode: `on`, `dry-run`, or `off` if there is no policy.
    mode: String,
    /// The policy, as YAML.
    text: String,
    groups: Vec<WorkerGroup>,
    /// The workers that are in any state but `up`. A long list is cut short.
    changing: Vec<Worker>,
    /// When the next decision is due; null while a resize is under way.
    next_decision: Option<String>,
    /// The present leader's latest decisions, the oldest first.
    decisions: Vec<Decision>,
    warnings: Vec<String>,
}

/// A group of workers that is scaled as one.
#[derive(Serialize, ToSchema)]
struct WorkerGroup {
    /// The group's name: `primary` or `secondary`.
    name: String,
    min: u64,
    max: u64,
    weight: u64,
    /// What one more worker is expected to offer.
    size: Amounts,
    /// The number of workers in each state: `starting`, `up`, `draining`, `stopping`, and `held` by an operator's
    /// drain or a volume.
    workers: BTreeMap<String, u64>,
}

/// An agent that the autoscaler manages.
#[derive(Serialize, ToSchema)]
struct Worker {
    name: String,
    group: String,
    state: String,
}

/// A decision of the autoscaler.
#[derive(Serialize, ToSchema)]
pub struct Decision {
    at: String,
    /// How many workers each group gains. A negative number is a loss.
    change: BTreeMap<String, i64>,
    /// The reason for the decision, for people.
    why: String,
    /// What the decision was based on; null if it did not wait for the end of a period.
    inputs: Option<DecisionInputs>,
}

/// The measurements behind a decision of the autoscaler.
#[derive(Serialize, ToSchema)]
struct DecisionInputs {
    /// The number of workers that were up or starting.
    workers: u64,
    /// The number of workers that were needed.
    needed: u64,
    /// The demand that counts for scaling, as a mean over the period.
    pending: Amounts,
    /// What tasks used, as a mean over the period.
    used: Amounts,
    /// The number of tasks that a limit held back.
    blocked: u64,
    /// The number of tasks that no worker could hold.
    unfit: u64,
}

/// Keys one value for each worker group by the group's name. The values are in the order of [`Group::ALL`].
pub fn by_group<T>(values: [T; 2]) -> BTreeMap<String, T> {
    Group::ALL.iter().map(Group::to_string).zip(values).collect()
}

impl From<AutoscaleView> for Autoscale {
    fn from(view: AutoscaleView) -> Self {
        let group = |GroupView { group, min, max, weight, size, workers }| {
            let workers = WorkerState::ALL.iter().map(WorkerState::to_string).zip(workers).collect();
            WorkerGroup { name: group.to_string(), min, max, weight, size: (&size).into(), workers }
        };
        let changing = view.changing.iter().map(|(name, group, state)| Worker {
            name: name.to_string(),
            group: group.to_string(),
            state: state.to_string(),
        });
        Autoscale {
            mode: view.mode.to_string(),
            text: view.text,
            groups: view.groups.into_iter().map(group).collect(),
            changing: changing.collect(),
            next_decision: view.next_decision.map(timestamp),
            decisions: view.decisions.iter().map(Decision::from).collect(),
            warnings: view.warnings,
        }
    }
}

impl From<&wire::Decision> for Decision {
    fn from(decision: &wire::Decision) -> Self {
        let inputs = decision.inputs.as_ref().map(|inputs| DecisionInputs {
            workers: inputs.workers,
            needed: inputs.needed,
            pending: (&inputs.pending).into(),
            used: (&inputs.used).into(),
            blocked: inputs.blocked,
            unfit: inputs.unfit,
        });
        let wire::Decision { at, change, why, .. } = decision;
        Decision { at: timestamp(*at), change: by_group(*change), why: why.clone(), inputs }
    }
}
