//! `/metrics`. Every master reports on itself, and only the leader on the cluster, so that sums are right.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::extract::{Request as HttpRequest, State};
use axum::http::header::CONTENT_TYPE;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use prometheus::{GaugeVec, IntCounterVec, Opts, Registry, TEXT_FORMAT, TextEncoder};
use tender_core::register;
use tender_protocol::messages::autoscale::WorkerState;
use tender_protocol::messages::request::Request;
use tender_protocol::messages::views::{AgentState, AgentView, PoolView};
use tender_protocol::{Kind, Quantities, limits};
use tender_server::{Consensus, RELEASE};

use super::Gateway;
use super::caller::{Caller, query};
use super::problem::Problem;
use super::stats::{ClusterStats, dominant_share};

/// Makes the counter of this master's HTTP responses.
pub(super) fn response_counter() -> IntCounterVec {
    let options = Opts::new("tender_http_responses_total", "HTTP responses, by status.");
    IntCounterVec::new(options, &["code"]).expect("the name and the label are valid")
}

pub(super) async fn count_response(
    State(gateway): State<Arc<Gateway>>,
    request: HttpRequest,
    next: Next,
) -> Response {
    let response = next.run(request).await;
    gateway.responses.with_label_values(&[response.status().as_str()]).inc();
    response
}

/// Metrics in Prometheus's text format
#[utoipa::path(get, path = "/metrics", tag = "cluster", responses((status = OK, body = String, content_type = "text/plain")))]
pub(super) async fn metrics(caller: Caller) -> Response {
    let Gateway { shared, responses, .. } = &*caller.gateway;
    let counters = Registry::new();
    register(&counters, Ok(responses.clone()));
    let mut families = counters.gather();
    let gauges = Gauges::default();
    let leader_state = shared.leader_state.borrow().clone();
    // A master that has just lost the lead still has its Raft health to tell.
    if let Some(leader_state) = leader_state
        && gauges.of_cluster(&caller).await.is_ok()
    {
        families.extend(leader_state.metrics.gather());
    }
    gauges.of_master(&shared.consensus);
    families.extend(gauges.0.gather());
    let text =
        TextEncoder::new().encode_to_string(&families).expect("a gathered family has a name and a metric");
    ([(CONTENT_TYPE, format!("{TEXT_FORMAT}; charset=utf-8"))], text).into_response()
}

/// The gauges of one scrape. They are made anew each time, so that a pool or an agent that has gone leaves nothing
/// behind.
#[derive(Default)]
struct Gauges(Registry);

impl Gauges {
    fn set(&self, name: &str, help: &str, value: f64) {
        self.set_all(name, help, [], [([], value)]);
    }

    /// Registers a family of gauges, and sets one for each combination of labels in `values`.
    fn set_all<const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
        values: impl IntoIterator<Item = ([String; N], f64)>,
    ) {
        let gauges = register(&self.0, GaugeVec::new(Opts::new(format!("tender_{name}"), help), &labels));
        for (labels, value) in values {
            gauges.with_label_values(&labels).set(value);
        }
    }

    fn of_master(&self, consensus: &Consensus) {
        let health = consensus.health();
        let leader = consensus.leader();
        let is_leader = leader.as_deref() == Some(consensus.address());
        let has_leader = leader.is_some();
        self.set_all("build_info", "The release of this master.", ["release"], [([RELEASE.into()], 1.0)]);
        self.set("master_is_leader", "Whether this master leads.", is_leader.into());
        self.set(
            "master_has_leader",
            "Whether this master leads, or hears one that does.",
            has_leader.into(),
        );
        self.set("raft_term", "It rises with each election.", health.term as f64);
        self.set("raft_voters", "Masters that have a vote.", health.voters as f64);
        self.set("raft_logged_index", "The last entry in this master's log.", health.logged as f64);
        self.set("raft_applied_index", "The last entry that this master has applied.", health.applied as f64);
        let followers = || health.followers.iter().map(|follower| ([follower.address.clone()], follower));
        let up = followers().map(|(labels, follower)| (labels, follower.is_reachable.into()));
        self.set_all("raft_follower_up", "Whether the leader has heard a follower lately.", ["master"], up);
        let lags = followers().map(|(labels, follower)| (labels, follower.entries_behind as f64));
        let help = "Entries of the leader's log that a follower lacks.";
        self.set_all("raft_follower_lag_entries", help, ["master"], lags);
    }

    async fn of_cluster(&self, caller: &Caller) -> Result<(), Problem> {
        let totals = query!(caller, Request::Totals => Totals)?;
        let agents = caller.agents().await?;
        let stats = ClusterStats::of(&agents, &caller.frameworks(false).await?);
        let pools = caller.pools().await?;
        let by_state = |(state, count): (&str, usize)| ([state.into()], count as f64);
        self.set_all("agents", "Agents, by status.", ["state"], stats.agents.into_iter().map(by_state));
        let frameworks = stats.frameworks.into_iter().map(by_state);
        self.set_all("frameworks", "Live frameworks, by state.", ["state"], frameworks);
        let waiting = stats.waiting as f64;
        self.set("frameworks_waiting", "Frameworks that have pending tasks, or no scheduler.", waiting);
        self.set("tasks_running", "Tasks that are launched and have not ended.", totals.running as f64);
        self.set("tasks_pending", "Tasks in declared demand.", stats.pending as f64);
        self.set("pools", "Pools that are declared or in use.", pools.len() as f64);

        let autoscale = query!(caller, Request::Autoscale => Autoscale)?;
        let workers = autoscale.groups.iter().flat_map(|view| {
            let counts = WorkerState::ALL.iter().zip(view.workers);
            counts.map(|(state, count)| ([view.group.to_string(), state.to_string()], count as f64))
        });
        self.set_all("workers", "The autoscaler's workers.", ["group", "state"], workers);

        let others =
            totals.total.iter().map(|(kind, _)| kind).filter(|kind| !matches!(kind, Kind::Cpus | Kind::Mem));
        let kinds: Vec<_> =
            [Kind::Cpus, Kind::Mem].into_iter().chain(others).take(limits::MEASURED_RESOURCES).collect();
        let set = |name, help, amounts: &Quantities| {
            let values = kinds.iter().map(|kind| ([kind.to_string()], amounts.get(kind).as_f64()));
            self.set_all(name, help, ["resource"], values);
        };
        set(
            "cluster_capacity",
            "What the agents have, but for the drained and the unreachable.",
            &totals.total,
        );
        set("cluster_used", "What tasks hold.", &totals.used);
        self.of_pools(&pools, &kinds, &totals.total);
        self.of_agents(&agents, &kinds);
        Ok(())
    }

    /// Sets the gauges of the pools with the largest demand.
    fn of_pools(&self, pools: &[PoolView], kinds: &[Kind], total: &Quantities) {
        let mut pools = Vec::from_iter(pools);
        pools.sort_by_cached_key(|pool| Reverse(dominant_share(&pool.demand, total).to_bits()));
        pools.truncate(limits::MEASURED);
        let set = |name, help, value: &dyn Fn(&PoolView) -> f64| {
            let values = pools.iter().map(|pool| ([pool.path.to_string()], value(pool)));
            self.set_all(name, help, ["pool"], values);
        };
        let share = |pool: &PoolView| dominant_share(&pool.used, total);
        set("pool_share_ratio", "The largest part of any resource that a pool holds.", &share);
        let fair_share = |pool: &PoolView| dominant_share(&pool.fair_share, total);
        set("pool_fair_share_ratio", "The same, of its fair share.", &fair_share);
        let running = |pool: &PoolView| pool.running as f64;
        set("pool_frameworks_running", "Its frameworks that no max_running holds back.", &running);
        let queued = |pool: &PoolView| pool.queued as f64;
        set("pool_frameworks_queued", "Its frameworks that max_running holds back.", &queued);

        let set = |name, help, amounts: fn(&PoolView) -> &Quantities| {
            let values = pools.iter().flat_map(|pool| by_resource(pool.path.as_str(), kinds, amounts(pool)));
            self.set_all(name, help, ["pool", "resource"], values);
        };
        set("pool_used", "What a pool holds in tasks and offers.", |pool| &pool.used);
        set("pool_demand", "What a pool holds and waits for.", |pool| &pool.demand);
        set("pool_fair_share", "What a pool is entitled to.", |pool| &pool.fair_share);
        set("pool_min", "A pool's minimum.", |pool| &pool.min);
        let maximums = pools.iter().flat_map(|pool| {
            let limited = pool.max.iter().filter(|(kind, _)| kinds.contains(kind));
            limited.map(|(kind, max)| ([pool.path.to_string(), kind.to_string()], max.as_f64()))
        });
        self.set_all("pool_max", "A pool's maximum, where it has one.", ["pool", "resource"], maximums);
    }

    fn of_agents(&self, all: &[AgentView], kinds: &[Kind]) {
        let agents = || all.iter().take(limits::MEASURED);
        let connected =
            agents().map(|agent| ([agent.name.to_string()], (agent.state == AgentState::Active).into()));
        self.set_all("agent_connected", "Whether an agent is connected.", ["agent"], connected);
        let faults =
            all.iter().filter_map(|agent| Some(([agent.name.to_string(), agent.fault.clone()?], 1.0)));
        let help = "Present while an agent cannot start tasks.";
        self.set_all("agent_fault", help, ["agent", "fault"], faults.take(limits::MEASURED));
        let totals = agents().flat_map(|agent| by_resource(agent.name.as_str(), kinds, &agent.total));
        self.set_all("agent_capacity", "What an agent has.", ["agent", "resource"], totals);
        let used = agents().flat_map(|agent| by_resource(agent.name.as_str(), kinds, &agent.used));
        self.set_all("agent_used", "What tasks hold on an agent.", ["agent", "resource"], used);
    }
}

/// The labels and values for the amounts of one pool or agent.
fn by_resource(name: &str, kinds: &[Kind], amounts: &Quantities) -> impl Iterator<Item = ([String; 2], f64)> {
    kinds.iter().map(move |kind| ([name.into(), kind.to_string()], amounts.get(kind).as_f64()))
}
