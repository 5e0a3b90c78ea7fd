//! What the leader counts and times, for Prometheus. Only so many labels hold a name.

use std::collections::hash_map::Entry;

use prometheus::core::Collector;
use prometheus::{
    Counter, CounterVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, Opts, Registry,
};
use tender_allocator::Offer;
use tender_protocol::messages::history::{AgentChange, FrameworkChange};
use tender_protocol::messages::records::TaskRecord;
use tender_protocol::messages::views::Ending;
use tender_protocol::{Kind, PoolPath, TaskState, Time, User, limits};

use crate::cluster::TaskChange;

const CHARGED: [Kind; 3] = [Kind::Cpus, Kind::Mem, Kind::Gpus];
const LATENCY_SECONDS: [f64; 14] =
    [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 3000.0];

/// The leader's counters and histograms, and the Prometheus registry that holds them.
pub(crate) struct Metrics {
    pub(crate) registry: Registry,
    offers: IntCounter,
    pub(crate) expired_offers: IntCounter,
    offer_latency: Histogram,
    pub(crate) launches: IntCounter,
    pub(crate) launch_latency: Histogram,
    ends: Vec<(TaskState, IntCounter)>,
    pub(crate) preemptions: IntCounter,
    agent_disconnections: IntCounter,
    agent_timeouts: IntCounter,
    framework_failures: IntCounter,
    pub(crate) provider_failures: IntCounter,
    pub(crate) is_history_paused: IntGauge,
    pub(crate) unstored_history: IntGauge,
    held: CounterVec,
    cpu: CounterVec,
    /// The counters of the first users and pools to have had a task end.
    accounts: foldhash::HashMap<(User, PoolPath), Account>,
}

/// What the ended tasks of one user in one pool have held, by [`CHARGED`] kind, and have used.
struct Account {
    held: [Counter; CHARGED.len()],
    cpu: Counter,
}

/// Adds a metric whose name and labels are written in the code.
pub fn register<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    let added = metric.and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric));
    added.expect("its name is valid, and used once")
}

impl Default for Metrics {
    fn default() -> Self {
        let registry = Registry::new();
        let counter = |name, help| register(&registry, IntCounter::new(name, help));
        let gauge = |name, help| register(&registry, IntGauge::new(name, help));
        let latency = |name, help| {
            let options = HistogramOpts::new(name, help).buckets(LATENCY_SECONDS.into());
            register(&registry, Histogram::with_opts(options))
        };
        let ends = Opts::new("tender_tasks_ended_total", "Tasks that have ended, by their last state.");
        let ends = register(&registry, IntCounterVec::new(ends, &["state"]));
        let terminal = TaskState::ALL.into_iter().filter(|state| state.is_terminal());
        let by =
            |name, help, labels: &[&str]| register(&registry, CounterVec::new(Opts::new(name, help), labels));
        Metrics {
            is_history_paused: gauge(
                "tender_history_paused",
                "Whether the details of tasks are not being recorded.",
            ),
            unstored_history: gauge(
                "tender_history_unstored_bytes",
                "The size of the records that wait in the leader's memory for the log.",
            ),
            held: by(
                "tender_held_resource_seconds_total",
                "What ended tasks have held, times for how long. Memory is in MiB.",
                &["user", "pool", "resource"],
            ),
            cpu: by(
                "tender_used_cpu_seconds_total",
                "The CPU time that ended tasks have used.",
                &["user", "pool"],
            ),
            accounts: Default::default(),
            offers: counter("tender_offers_total", "Offers made."),
            expired_offers: counter("tender_offers_expired_total", "Offers that were not answered in time."),
            offer_latency: latency(
                "tender_offer_latency_seconds",
                "How long declared demand went without an offer.",
            ),
            launches: counter("tender_tasks_launched_total", "Tasks launched."),
            launch_latency: latency(
                "tender_launch_latency_seconds",
                "From a task's launch until it is known to run.",
            ),
            ends: terminal.map(|state| (state, ends.with_label_values(&[state.to_string()]))).collect(),
            preemptions: counter("tender_preemptions_total", "Tasks killed to make room for another pool."),
            agent_disconnections: counter(
                "tender_agent_disconnections_total",
                "Connections to agents that have ended.",
            ),
            agent_timeouts: counter("tender_agent_timeouts_total", "Agents given up as unreachable."),
            provider_failures: counter(
                "tender_provider_failures_total",
                "Calls of the provider that have failed, and workers that have not joined.",
            ),
            framework_failures: counter(
                "tender_frameworks_failed_total",
                "Frameworks that have failed or timed out.",
            ),
            registry,
        }
    }
}

impl Metrics {
    pub(crate) fn offered(&self, offer: &Offer) {
        self.offers.inc();
        // Of the offers that one pass makes for a demand, only the first has been waited for.
        if offer.cut.is_some() && !offer.waited.is_zero() {
            self.offer_latency.observe(offer.waited.as_secs_f64());
        }
    }

    pub(crate) fn task_changed(&self, change: &TaskChange, now: Time) {
        if change.has_ended() {
            self.task_ended(change.state);
        } else if let (Some(launched), Some(TaskState::Staging), TaskState::Running) =
            (change.launched, change.before, change.state)
        {
            self.launch_latency.observe(now.since(launched).as_secs_f64());
        }
    }

    /// Counts what an ended task has held and used. Beyond the limit on labels, its user and pool are `*`.
    pub(crate) fn charge(&mut self, user: &User, pool: &PoolPath, task: &TaskRecord) {
        let counters = |user: &str, pool: &str| Account {
            held: CHARGED.map(|kind| self.held.with_label_values(&[user, pool, &kind.to_string()])),
            cpu: self.cpu.with_label_values(&[user, pool]),
        };
        let has_room = self.accounts.len() < limits::MEASURED;
        let account: &Account = match self.accounts.entry((user.clone(), pool.clone())) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) if has_room => new.insert(counters(user.as_str(), pool.as_str())),
            Entry::Vacant(_) => &counters("*", "*"),
        };
        let seconds = task.ended.since(task.launched).as_secs_f64();
        for (counter, kind) in account.held.iter().zip(&CHARGED) {
            counter.inc_by(task.resources.get(kind).as_f64() * seconds);
        }
        account.cpu.inc_by(task.cost.cpu_seconds.unwrap_or_default().as_f64());
    }

    pub(crate) fn task_ended(&self, state: TaskState) {
        if let Some((_, counter)) = self.ends.iter().find(|(counted, _)| *counted == state) {
            counter.inc();
        }
    }

    pub(crate) fn agent_changed(&self, change: AgentChange) {
        match change {
            AgentChange::Disconnected => self.agent_disconnections.inc(),
            AgentChange::Unreachable => self.agent_timeouts.inc(),
            _ => {}
        }
    }

    pub(crate) fn framework_changed(&self, change: FrameworkChange) {
        if let FrameworkChange::Ended(Ending::Failed(_) | Ending::TimedOut) = change {
            self.framework_failures.inc();
        }
    }
}
