//! The JSON of the HTTP API and of `tender --json`, made from the views that the leader sends. The two also
//! share the CSV of usage, and how they read times.
//!
//! Its keys are a promise: add some, but remove none. The doc comments on these types become the descriptions in the
//! OpenAPI document, so they are written for users.

pub mod when;

mod access;
mod accounting;
mod agents;
mod autoscale;
mod files;
mod frameworks;
mod pools;
mod schedules;
mod spreadsheet;
mod status;
mod tasks;

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Number;
use tender_protocol::messages::records::CommandLine;
use tender_protocol::{Amount, Kind, Quantities, Time};
use utoipa::ToSchema;

pub use access::{Master, Secret, Token};
pub use accounting::{Usage, UsageRow, usage_csv};
pub use agents::{AGENT_STATES, Agent, Reservation, Volume, agent_state};
pub use autoscale::{Autoscale, Decision, by_group};
pub use files::File;
pub use frameworks::{
    Address, ENDED_STATES, Framework, FrameworkDetail, LIVE_STATES, Service, Why, framework_state,
};
pub use pools::{Policy, Pool, sort_as_tree};
pub use schedules::Schedule;
pub use status::{AGENT_STATUSES, Tone, agent_status, framework_status, task_status};
pub use tasks::{Task, TaskDetail, usage};

/// Amounts of resources, by name. `mem` and `disk` are in MiB.
#[derive(Serialize, ToSchema)]
#[schema(value_type = BTreeMap<String, f64>, examples(json!({"cpus": 4, "mem": 8192})))]
pub struct Amounts(BTreeMap<String, Number>);

impl FromIterator<(Kind, Amount)> for Amounts {
    fn from_iter<I: IntoIterator<Item = (Kind, Amount)>>(amounts: I) -> Self {
        Amounts(amounts.into_iter().map(|(kind, amount)| (kind.to_string(), number(amount))).collect())
    }
}

impl From<&Quantities> for Amounts {
    fn from(quantities: &Quantities) -> Self {
        quantities.iter().collect()
    }
}

/// An amount as JSON: an integer if it is whole.
fn number(amount: Amount) -> Number {
    Number::from_f64(amount.as_f64()).filter(|_| !amount.is_whole()).unwrap_or((amount.milli() / 1000).into())
}

/// Formats a time as RFC 3339, with milliseconds.
pub fn timestamp(time: Time) -> String {
    humantime::format_rfc3339_millis(time.into()).to_string()
}

fn text(value: Option<impl ToString>) -> Option<String> {
    value.map(|value| value.to_string())
}

fn words(command: Option<&CommandLine>) -> Option<Vec<String>> {
    command.map(|command| command.words().to_vec())
}

fn pairs(attributes: &tender_protocol::Attributes) -> BTreeMap<String, String> {
    attributes.iter().map(|(key, value)| (key.into(), value.into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_amounts_are_integers() {
        let resources: tender_protocol::Resources = "cpus:0.3;mem:8GiB".parse().unwrap();
        let json = serde_json::to_string(&Amounts::from(resources.quantities())).unwrap();
        assert_eq!(json, r#"{"cpus":0.3,"mem":8192}"#);
    }
}
