//! The autoscaler and its decisions.

use std::collections::BTreeMap;

use serde::Serialize;
use tender_protocol::messages::autoscale::{self as wire, AutoscaleView, Group, GroupView, WorkerState};
use utoipa::ToSchema;

use super::{Amounts, timestamp};

#[derive(Serialize, ToSchema)]
pub struct Autoscale {
    /// `on`, `dry-run`, or `off` if there is no policy.
    mode: String,
    /// The policy, as YAML.
    text: String,
    groups: Vec<WorkerGroup>,
    /// The first of the workers that are not simply up.
    changing: Vec<Worker>,
    /// Null while a resize is under way.
    next_decision: Option<String>,
    /// The last that this leader has made, the oldest first.
    decisions: Vec<Decision>,
    warnings: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct WorkerGroup {
    /// `primary` or `secondary`.
    name: String,
    min: u64,
    max: u64,
    weight: u64,
    /// What one more worker is expected to offer.
    size: Amounts,
    /// How many are `starting`, `up`, `draining`, `stopping`, and `held` by an operator's drain or a volume.
    workers: BTreeMap<String, u64>,
}

#[derive(Serialize, ToSchema)]
struct Worker {
    name: String,
    group: String,
    state: String,
}

#[derive(Serialize, ToSchema)]
pub struct Decision {
    at: String,
    /// How many workers each group gains.
    change: BTreeMap<String, i64>,
    why: String,
    /// Null for a decision that does not wait for the end of a period.
    inputs: Option<DecisionInputs>,
}

#[derive(Serialize, ToSchema)]
struct DecisionInputs {
    /// Those that were up or starting.
    workers: u64,
    needed: u64,
    /// The mean over the period of the demand that counts.
    pending: Amounts,
    /// The mean of what tasks used.
    used: Amounts,
    /// Tasks that a limit held back.
    blocked: u64,
    /// Tasks that no worker could hold.
    unfit: u64,
}

/// Values in the order of the groups, by their names.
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
