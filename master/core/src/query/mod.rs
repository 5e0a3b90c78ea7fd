//! What readers ask for: listings, names, why a framework waits, and the recent past.
//!
//! These are functions of a [`View`](crate::cluster::View), so no question can change the cluster. Each looks at a
//! bounded number of rows.

mod event_log;
mod listings;
mod names;
mod schedules;
mod tasks;
mod totals;

pub(crate) use event_log::EventLog;
pub(crate) use listings::{
    agent_view, inspect_framework, list_agents, list_frameworks, list_pools, list_reservations, list_tokens,
    list_volumes, page, policy_view, policy_warnings, why,
};
pub(crate) use names::find_agent;
pub use names::{Seeker, find_framework};
pub(crate) use schedules::{find_schedule, list_schedules, schedule_view};
pub(crate) use tasks::{inspect, list_addresses, list_tasks};
pub(crate) use totals::{sample, totals};
