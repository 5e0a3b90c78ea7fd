//! The cluster as a whole: now, and over time.

use std::collections::BTreeMap;
use std::time::SystemTime;

use axum::Json;
use axum::extract::Query;
use serde::{Deserialize, Serialize};
use tender_api::{Amounts, timestamp};
use tender_protocol::Time;
use tender_protocol::messages::history::{self, Span};
use tender_protocol::messages::request::Request;
use tender_protocol::text::Text;
use tender_sys::Clock;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use crate::caller::{Caller, query};
use crate::problem::Problem;
use crate::stats::ClusterStats;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(summary)).routes(routes!(history))
}

/// The cluster's capacity and use at one time.
#[derive(Serialize, ToSchema)]
struct Totals {
    #[schema(format = DateTime)]
    at: String,
    /// The capacity of the agents, without those that are drained or unreachable.
    total: Amounts,
    /// What tasks and executors hold.
    used: Amounts,
    /// The number of tasks that are launched and have not ended, without drivers.
    running: u64,
}

impl Totals {
    fn new(at: Time, totals: &history::Totals) -> Self {
        let history::Totals { total, used, running } = totals;
        Totals { at: timestamp(at), total: total.into(), used: used.into(), running: *running }
    }
}

/// What the cluster has, uses and waits for.
#[derive(Serialize, ToSchema)]
struct Summary {
    #[serde(flatten)]
    totals: Totals,
    #[serde(flatten)]
    stats: ClusterStats,
    /// Why the history is not being kept in full, if it is not.
    history_fault: Option<String>,
}

/// What the cluster has, uses and waits for
#[utoipa::path(get, path = "/api/v1/summary", tag = "cluster", responses((status = OK, body = Summary)))]
async fn summary(caller: Caller) -> Result<Json<Summary>, Problem> {
    let stats = ClusterStats::of(&caller.agents().await?, &caller.frameworks(false).await?);
    let totals = query!(caller, Request::Totals => Totals)?;
    let history_fault = match history_fault(&caller).await {
        // A history that cannot even be read is at fault, and must not cost the rest of the summary.
        Err(problem) if !problem.is_transient() => Some(problem.into_message()),
        answer => answer?,
    };
    Ok(Json(Summary { totals: Totals::new(Clock::start().now(), &totals), stats, history_fault }))
}

async fn history_fault(caller: &Caller) -> Result<Option<String>, Problem> {
    // The leader may be of a release that lacks the request.
    if caller.gateway.keeps_history() {
        query!(caller, Request::HistoryFault => HistoryFault)
    } else {
        Ok(None)
    }
}

#[derive(Deserialize, IntoParams)]
struct Period {
    /// How far back to go. There are at most 150 samples.
    #[serde(default)]
    #[param(inline)]
    span: SpanName,
    /// Give only the samples that were taken after this time.
    #[param(value_type = Option<String>, format = DateTime)]
    after: Option<Text<humantime::Timestamp>>,
}

#[derive(Default, Deserialize, ToSchema)]
enum SpanName {
    #[default]
    #[serde(rename = "5m")]
    FiveMinutes,
    #[serde(rename = "1h")]
    Hour,
    #[serde(rename = "24h")]
    Day,
}

/// The cluster's use at one time in the past.
#[derive(Serialize, ToSchema)]
struct Sample {
    #[serde(flatten)]
    totals: Totals,
    /// What the 32 largest pools held, in tasks and offers.
    pools: BTreeMap<String, Amounts>,
}

/// Use over time
#[utoipa::path(get, path = "/api/v1/history", tag = "cluster", params(Period), responses((status = OK, body = [Sample])))]
async fn history(caller: Caller, Query(period): Query<Period>) -> Result<Json<Vec<Sample>>, Problem> {
    let span = match period.span {
        SpanName::FiveMinutes => Span::FiveMinutes,
        SpanName::Hour => Span::Hour,
        SpanName::Day => Span::Day,
    };
    let after = period.after.and_then(|Text(after)| after.duration_since(SystemTime::UNIX_EPOCH).ok());
    let samples = query!(caller, Request::History(span, Time(0) + after.unwrap_or_default()) => History)?;
    let convert = |sample: &history::Sample| Sample {
        totals: Totals::new(sample.at, &sample.totals),
        pools: sample.pools.iter().map(|(pool, held)| (pool.to_string(), held.into())).collect(),
    };
    Ok(Json(samples.iter().map(convert).collect()))
}
