//! Accounting: what users and pools have held and used.

use axum::Json;
use axum::extract::Query;
use axum::http::HeaderValue;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{AppendHeaders, IntoResponse, Response};
use serde::Deserialize;
use tender_api::when::{self, TimeZone, When};
use tender_api::{Usage, usage_csv};
use tender_protocol::messages::request::Request;
use tender_protocol::messages::usage::{Grouping, UsageQuery, UsageReport};
use tender_protocol::text::Text;
use tender_sys::Clock;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use crate::caller::{Caller, query};
use crate::problem::Problem;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(report_usage))
}

#[derive(Deserialize, IntoParams)]
struct Parameters {
    /// What each row is for.
    #[serde(default)]
    #[param(inline)]
    by: By,
    /// When the period begins; by default, with the cluster. It is a month, a date, a time or a duration ago, such as
    /// `2027-01`, `2027-01-05`, `2027-01-05T14:30` or `7d`, and is in UTC unless it has an offset.
    #[param(value_type = Option<String>)]
    since: Option<Text<When>>,
    /// When the period ends; by default, now. A day or a month without a time is included whole.
    #[param(value_type = Option<String>)]
    until: Option<Text<When>>,
    /// Split the period into at most 400 steps of this length, such as `1h` or `1d`. It needs `since`.
    step: Option<String>,
    /// In CSV, a name that a spreadsheet would not keep as text has an apostrophe in front, and each warning is an
    /// `X-Warning` header.
    #[serde(default)]
    #[param(inline)]
    format: Format,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum By {
    #[default]
    User,
    Pool,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Json,
    Csv,
}

/// What users or pools have held and used, running tasks included
#[utoipa::path(
    get, path = "/api/v1/usage", tag = "cluster", params(Parameters),
    responses((status = OK, content((Usage = "application/json"), (String = "text/csv")))),
)]
async fn report_usage(caller: Caller, Query(given): Query<Parameters>) -> Result<Response, Problem> {
    if given.step.is_some() && given.since.is_none() {
        return Err(Problem::bad_request("`step` needs `since`, where the first step begins"));
    }
    let step = given.step.as_deref().map(when::parse_duration).transpose();
    let now = Clock::start().now();
    let query = UsageQuery {
        by: match given.by {
            By::User => Grouping::User,
            By::Pool => Grouping::Pool,
        },
        since: given.since.map(|Text(since)| since.start(now, &TimeZone::UTC)),
        until: given.until.map(|Text(until)| until.end(now, &TimeZone::UTC)),
        step: step.map_err(|error| Problem::bad_request(format!("step: {error}")))?,
    };
    let report = query!(caller, Request::Usage(query.clone()) => Usage)?;
    Ok(match given.format {
        Format::Json => Json(Usage::new(&query, &report)).into_response(),
        Format::Csv => csv_download(&query, &report),
    })
}

fn csv_download(query: &UsageQuery, report: &UsageReport) -> Response {
    let headers = [
        (CONTENT_TYPE, "text/csv; charset=utf-8"),
        (CONTENT_DISPOSITION, "attachment; filename=\"usage.csv\""),
    ];
    let warnings = report.warnings.iter().filter_map(|warning| HeaderValue::from_str(warning).ok());
    let warnings = AppendHeaders(warnings.map(|warning| ("x-warning", warning)));
    (headers, warnings, usage_csv(query, report)).into_response()
}
