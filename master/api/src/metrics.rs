//! `/metrics`. Every master tells of itself, and the leader alone of the cluster, so that sums are right.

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
use super::caller::{Caller, ask};
use super::census::{ClusterStats, fullness};
use super::problem::Problem;

/// This master's own counters.
pub(super) struct Traffic {
    registry: Registry,
    responses: IntCounterVec,
}

impl Default for Traffic {
    fn default() -> Self {
        let (registry, options) =
            (Registry::new(), Opts::new("tender_http_responses_total", "HTTP responses, by status."));
        Traffic { responses: register(&registry, IntCounterVec::new(options, &["code"])), registry }
    }
}

pub(super) async fn count_response(
    State(gateway): State<Arc<Gateway>>,
    request: HttpRequest,
    next: Next,
) -> Response {
    let response = next.run(request).await;
    gateway.traffic.responses.with_label_values(&[response.status().as_str()]).inc();
    response
}

/// Metrics in Prometheus's text format
#[utoipa::path(get, path = "/metrics", tag = "cluster", responses((status = OK, body = String, content_type = "text/plain")))]
pub(super) async fn metrics(caller: Caller) -> Response {
    let (gauges, shared) = (Gauges::default(), &caller.gateway.shared);
    let mut families = caller.gateway.traffic.registry.gather();
    let leader_state = shared.leader_state.borrow().clone();
    // One that has just lost the lead still has its Raft health to tell.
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

/// Made anew for each scrape, so that a pool or an agent that has gone leaves nothing behind.
#[derive(Default)]
struct Gauges(Registry);

impl Gauges {
    fn set(&self, name: &str, help: &str, value: f64) {
        self.set_all(name, help, [], [([], value)]);
    }

    fn set_all<const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
        values: impl IntoIterator<Item = ([String; N], f64)>,
    ) {
        let gauges = register(&self.0, GaugeVec::new(Opts::new(format!("tender_{name}"), help), &labels));
        values.into_iter().for_each(|(labels, value)| gauges.with_label_values(&labels).set(value));
    }

    fn of_master(&self, consensus: &Consensus) {
        let (health, leader) = (consensus.health(), consensus.leader());
        self.set_all("build_info", "The release of this master.", ["release"], [([RELEASE.into()], 1.0)]);
        self.set(
            "master_is_leader",
            "Whether this master leads.",
            (leader.as_deref() == Some(consensus.address())).into(),
        );
        self.set(
            "master_has_leader",
            "Whether this master leads, or hears one that does.",
            leader.is_some().into(),
        );
        self.set("raft_term", "It rises with each election.", health.term as f64);
        self.set("raft_voters", "Masters that have a vote.", health.voters as f64);
        self.set("raft_logged_index", "The last entry in this master's log.", health.logged as f64);
        self.set("raft_applied_index", "The last entry that this master has applied.", health.applied as f64);
        let up = health.followers.iter().map(|it| ([it.address.clone()], it.is_reachable.into()));
        self.set_all("raft_follower_up", "Whether the leader has heard a follower lately.", ["master"], up);
        let lags = health.followers.iter().map(|it| ([it.address.clone()], it.entries_behind as f64));
        self.set_all(
            "raft_follower_lag_entries",
            "Entries of the leader's log that a follower lacks.",
            ["master"],
            lags,
        );
    }

    async fn of_cluster(&self, caller: &Caller) -> Result<(), Problem> {
        let totals = ask!(caller, Request::Totals => Totals)?;
        let (agents, frameworks, pools) =
            (caller.agents().await?, caller.frameworks(false).await?, caller.pools().await?);
        let census = ClusterStats::of(&agents, &frameworks);
        let by_state = |(state, count): (&str, usize)| ([state.into()], count as f64);
        self.set_all("agents", "Agents, by state.", ["state"], census.agents.into_iter().map(by_state));
        self.set_all(
            "frameworks",
            "Live frameworks, by state.",
            ["state"],
            census.frameworks.into_iter().map(by_state),
        );
        self.set(
            "frameworks_waiting",
            "Frameworks that have pending tasks, or no scheduler.",
            census.waiting as f64,
        );
        self.set("tasks_running", "Tasks that are launched and have not ended.", totals.running as f64);
        self.set("tasks_pending", "Tasks in declared demand.", census.pending as f64);
        self.set("pools", "Pools that are declared or in use.", pools.len() as f64);

        let autoscale = ask!(caller, Request::Autoscale => Autoscale)?;
        let workers = autoscale.groups.iter().flat_map(|it| {
            WorkerState::ALL
                .iter()
                .zip(it.workers)
                .map(|(state, count)| ([it.group.to_string(), state.to_string()], count as f64))
        });
        self.set_all("workers", "The autoscaler's workers.", ["group", "state"], workers);

        let others =
            totals.total.iter().map(|(kind, _)| kind).filter(|kind| !matches!(kind, Kind::Cpus | Kind::Mem));
        let kinds: Vec<_> =
            [Kind::Cpus, Kind::Mem].into_iter().chain(others).take(limits::MEASURED_RESOURCES).collect();
        for (name, help, amounts) in [
            (
                "cluster_capacity",
                "What the agents have, but for the drained and the unreachable.",
                &totals.total,
            ),
            ("cluster_used", "What tasks hold.", &totals.used),
        ] {
            self.set_all(
                name,
                help,
                ["resource"],
                each(&kinds, amounts).map(|(kind, value)| ([kind], value)),
            );
        }
        self.of_pools(&pools, &kinds, &totals.total);
        self.of_agents(&agents, &kinds);
        Ok(())
    }

    fn of_pools(&self, pools: &[PoolView], kinds: &[Kind], total: &Quantities) {
        let mut pools = Vec::from_iter(pools);
        pools.sort_by_cached_key(|pool| Reverse(fullness(&pool.demand, total).to_bits()));
        pools.truncate(limits::MEASURED);
        let set = |name, help, value: &dyn Fn(&PoolView) -> f64| {
            self.set_all(
                name,
                help,
                ["pool"],
                pools.iter().map(|pool| ([pool.path.to_string()], value(pool))),
            );
        };
        set("pool_share_ratio", "The largest part of any resource that a pool holds.", &|pool| {
            fullness(&pool.used, total)
        });
        set("pool_fair_share_ratio", "The same, of its fair share.", &|pool| {
            fullness(&pool.fair_share, total)
        });
        set("pool_frameworks_running", "Its frameworks that no max_running holds back.", &|pool| {
            pool.running as f64
        });
        set("pool_frameworks_queued", "Its frameworks that max_running holds back.", &|pool| {
            pool.queued as f64
        });

        let set = |name, help, amounts: fn(&PoolView) -> &Quantities| {
            let values = pools.iter().flat_map(|pool| of_one(pool.path.as_str(), kinds, amounts(pool)));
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
        let connected = agents().map(|it| ([it.name.to_string()], (it.state == AgentState::Active).into()));
        self.set_all("agent_connected", "Whether an agent is connected.", ["agent"], connected);
        let faults = all.iter().filter_map(|it| Some(([it.name.to_string(), it.fault.clone()?], 1.0)));
        let help = "Present while an agent cannot start tasks.";
        self.set_all("agent_fault", help, ["agent", "fault"], faults.take(limits::MEASURED));
        let totals = agents().flat_map(|agent| of_one(agent.name.as_str(), kinds, &agent.total));
        self.set_all("agent_capacity", "What an agent has.", ["agent", "resource"], totals);
        let used = agents().flat_map(|agent| of_one(agent.name.as_str(), kinds, &agent.used));
        self.set_all("agent_used", "What tasks hold on an agent.", ["agent", "resource"], used);
    }
}

fn each(kinds: &[Kind], amounts: &Quantities) -> impl Iterator<Item = (String, f64)> {
    kinds.iter().map(|kind| (kind.to_string(), amounts.get(kind).as_f64()))
}

fn of_one(name: &str, kinds: &[Kind], amounts: &Quantities) -> impl Iterator<Item = ([String; 2], f64)> {
    each(kinds, amounts).map(move |(kind, value)| ([name.into(), kind], value))
}
