//! The stream of events, as server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use axum::extract::Query;
use axum::http::HeaderMap;
use axum::response::sse::{self, KeepAlive, Sse};
use futures_util::{Stream, StreamExt, stream};
use serde::{Deserialize, Serialize};
use tender_api::{framework_state, timestamp};
use tender_protocol::messages::history::{self, AgentChange, EventId, EventKind, Events, FrameworkChange};
use tender_protocol::messages::request::Request;
use tender_protocol::messages::views::FrameworkState;
use tender_protocol::{Term, limits};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Routes, one_of};
use crate::caller::{Caller, query};
use crate::problem::Problem;

const TYPES: [&str; 4] = ["agent", "framework", "task", "policy"];
/// How long to wait before asking the leader again, after it had no full page of events.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(follow_events))
}

#[derive(Deserialize, IntoParams)]
struct Filter {
    /// The types of event to send, with commas between: `agent`, `framework`, `task` or `policy`. The default is all.
    types: Option<String>,
    /// Go on after the event with this id. A `Last-Event-ID` header wins over it.
    after: Option<String>,
}

/// Something that has happened in the cluster.
#[derive(Default, Serialize, ToSchema)]
struct Event {
    /// `agent`, `framework`, `task` or `policy`. A stream begins with `start`, and has `gap` where events are missing.
    r#type: &'static str,
    #[schema(format = DateTime)]
    #[serde(skip_serializing_if = "Option::is_none")]
    at: Option<String>,
    /// The id of the agent, framework or task.
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    /// The name of the agent or framework.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    /// For a task, its new state. For an agent: `connected`, `disconnected`, `unreachable`, `draining`, `drained`,
    /// `undrained`, `reserved` or `gone`. For a framework: `submitted`, `connected`, `disconnected`, `changed`, or the
    /// state that it has ended in.
    #[serde(skip_serializing_if = "Option::is_none")]
    change: Option<String>,
    /// The id of a task's framework.
    #[serde(skip_serializing_if = "Option::is_none")]
    framework_id: Option<String>,
    /// The id of a task's agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    agent_id: Option<String>,
}

/// Follow what happens, as server-sent events whose data is an `Event`
#[utoipa::path(get, path = "/api/v1/events", tag = "cluster", params(Filter), responses((status = OK, body = Event, content_type = "text/event-stream")))]
async fn follow_events(
    caller: Caller,
    Query(filter): Query<Filter>,
    headers: HeaderMap,
) -> Result<Sse<impl Stream<Item = Result<sse::Event, Infallible>>>, Problem> {
    let types = filter.types.as_deref().map_or(Ok(TYPES.into()), parse_types)?;
    let last_seen = headers.get("last-event-id").and_then(|id| id.to_str().ok()).or(filter.after.as_deref());
    let after = last_seen.map(parse_id).transpose()?;
    let of_tasks_too = types.contains(&"task");
    // Whatever happens once the caller has its answer is in the stream.
    let first = read(&caller, after, of_tasks_too).await?;
    let start = Event { r#type: "start", ..Event::default() }.to_sse(Some(after.unwrap_or(first.next)));
    let later = stream::unfold((caller, first.next, false), move |(caller, after, is_idle)| async move {
        if is_idle {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        // The stream ends with the token, or once there has been no leader for a while.
        let page = read(&caller, Some(after), of_tasks_too).await.ok()?;
        let state = (caller, page.next, page.events.len() < limits::PAGE_ROWS);
        Some((page, state))
    });
    let events = stream::iter([first]).chain(later).flat_map(move |page| stream::iter(render(page, &types)));
    Ok(Sse::new(stream::iter([start]).chain(events).map(Ok)).keep_alive(KeepAlive::default()))
}

/// Reads the next page of events from the leader.
async fn read(caller: &Caller, after: Option<EventId>, of_tasks_too: bool) -> Result<Events, Problem> {
    caller.check_pass()?;
    let page = query!(caller, Request::Events { after, of_tasks_too } => Events)?;
    // The reader will now read the listings, and no event makes up for what an older one lacks.
    if after.is_none() || page.follow_gap {
        caller.gateway.snapshots.outdate_all();
    }
    Ok(page)
}

fn parse_types(text: &str) -> Result<Vec<&'static str>, Problem> {
    text.split(',').map(|given| one_of(&TYPES, given)).collect()
}

fn parse_id(text: &str) -> Result<EventId, Problem> {
    let parse = |(term, number): (&str, &str)| {
        Some(EventId { term: Term(term.parse().ok()?), number: number.parse().ok()? })
    };
    let id = text.split_once('.').and_then(parse);
    id.ok_or_else(|| Problem::bad_request(format!("{text:?} is not an event's id")))
}

/// Converts the events of the chosen types, after a `gap` if some are missing.
fn render(page: Events, types: &[&str]) -> Vec<sse::Event> {
    let gap = page.follow_gap.then(|| Event { r#type: "gap", ..Event::default() }.to_sse(None));
    let with_id = |event: history::Event| (EventId { number: event.number, ..page.next }, Event::from(event));
    let events = page.events.into_iter().map(with_id);
    let wanted = events.filter(|(_, event)| types.contains(&event.r#type));
    gap.into_iter().chain(wanted.map(|(id, event)| event.to_sse(Some(id)))).collect()
}

impl Event {
    fn to_sse(&self, id: Option<EventId>) -> sse::Event {
        let mut event = sse::Event::default().event(self.r#type);
        if let Some(id) = id {
            event = event.id(format!("{}.{}", id.term.0, id.number));
        }
        event.json_data(self).expect("it holds only strings")
    }
}

impl From<history::Event> for Event {
    fn from(history::Event { at, what, .. }: history::Event) -> Self {
        let of = |r#type, id: Option<String>, change: Option<&str>| Event {
            r#type,
            at: Some(timestamp(at)),
            id,
            change: change.map(Into::into),
            ..Event::default()
        };
        match what {
            EventKind::Agent(id, name, change) => Event {
                name: name.map(|name| name.to_string()),
                ..of("agent", Some(id.to_string()), Some(of_agent(change)))
            },
            EventKind::Framework(id, name, change) => Event {
                name: Some(name.to_string()),
                ..of("framework", Some(id.to_string()), Some(of_framework(change)))
            },
            EventKind::Task(id, agent, state) => Event {
                framework_id: Some(id.framework.to_string()),
                agent_id: Some(agent.to_string()),
                ..of("task", Some(id.to_string()), Some(&state.to_string()))
            },
            EventKind::Policy => of("policy", None, None),
        }
    }
}

fn of_agent(change: AgentChange) -> &'static str {
    match change {
        AgentChange::Connected => "connected",
        AgentChange::Disconnected => "disconnected",
        AgentChange::Unreachable => "unreachable",
        AgentChange::Draining => "draining",
        AgentChange::Drained => "drained",
        AgentChange::Undrained => "undrained",
        AgentChange::Reserved => "reserved",
        AgentChange::Gone => "gone",
    }
}

fn of_framework(change: FrameworkChange) -> &'static str {
    match change {
        FrameworkChange::Submitted => "submitted",
        FrameworkChange::Connected => "connected",
        FrameworkChange::Disconnected => "disconnected",
        FrameworkChange::Changed => "changed",
        FrameworkChange::Ended(ending) => framework_state(FrameworkState::Ended(ending)),
    }
}
