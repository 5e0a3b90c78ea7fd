//! The HTTP API, the dashboard and the metrics.
//!
//! This is a client of the leader, over QUIC and with each caller's own token, also where this master is the
//! leader. So any master can answer, and rights and the audit log are the same for both protocols. It has a thread
//! of its own, so that no reader delays an offer.

mod caller;
mod dashboard;
mod guards;
mod links;
mod listener;
mod log_parts;
mod metrics;
mod paging;
mod problem;
mod routes;
mod snapshots;
mod stats;
mod tls;
mod transfers;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::get;
use prometheus::IntCounterVec;
use tender_net::Access;
use tender_policy::Modules;
use tender_protocol::{Version, limits};
use tender_server::security::pass::Passes;
use tender_server::{Options, Running, Shared};
use tender_sys::raise_descriptor_limit;

use links::Links;
use problem::Problem;
use routes::Submitter;
use snapshots::Snapshots;

pub use links::own_address;
pub use tls::Tls;

/// The state that all requests share.
struct Gateway {
    shared: Arc<Shared>,
    /// The cluster's access file, without a token.
    template: Access,
    passes: Passes,
    links: Links,
    snapshots: Snapshots,
    /// The policy modules, for checking policies.
    modules: Modules,
    submitter: Submitter,
    /// This master's HTTP responses, counted by status.
    responses: IntCounterVec,
}

impl Gateway {
    /// Whether the cluster keeps a history. It does not while any master is of release 0.1.0.
    fn keeps_history(&self) -> bool {
        self.shared.consensus.with_registry(|registry| registry.version() > Version::FIRST)
    }
}

/// Starts to serve on the listener, on a thread of its own.
pub fn start(
    listener: TcpListener,
    _: SocketAddr,
    shared: Arc<Shared>,
    template: &Access,
    options: &Options,
) -> Result<Running> {
    // Clients must not be able to take the descriptors that the store needs.
    raise_descriptor_limit();
    let bound = listener.local_addr()?;
    let tls = Arc::new(Tls::new(shared.clone(), bound.ip(), options)?);
    let gateway = Arc::new(Gateway {
        passes: shared.authority.passes(),
        links: Links::new(shared.consensus.clone(), template, bound)?,
        snapshots: Snapshots::default(),
        modules: options.modules.clone(),
        submitter: Submitter::new(options.cli.clone()),
        responses: metrics::response_counter(),
        shared,
        template: template.clone(),
    });
    Running::start("tender-http", async move {
        tokio::select! {
            outcome = listener::serve(listener, tls.clone(), router(&gateway)) => outcome,
            outcome = tls.renew() => outcome,
            never = gateway.links.close_idle() => Ok(never),
        }
    })
}

fn router(gateway: &Arc<Gateway>) -> Router {
    let authenticated = routes::router().layer(from_fn_with_state(gateway.clone(), caller::authenticate));
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .merge(dashboard::router())
        .merge(authenticated)
        .layer(DefaultBodyLimit::max(limits::HTTP_BODY_BYTES))
        .layer(from_fn(guards::refuse_other_sites))
        .layer(from_fn(problem::as_json))
        .layer(from_fn(guards::confine_browsers))
        .layer(from_fn_with_state(gateway.clone(), metrics::count_response))
        .with_state(gateway.clone())
}

/// Answers `/readyz`: a master is ready while it knows a leader.
async fn readiness(State(gateway): State<Arc<Gateway>>) -> Result<&'static str, Problem> {
    gateway.shared.consensus.leader().map(|_| "ready\n").ok_or_else(|| links::leaderless().into())
}
