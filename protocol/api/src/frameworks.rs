//! Frameworks: why they wait, and for services where their replicas are.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Number;
use tender_protocol::messages::views::{self, AddressView, Ending, FrameworkState, FrameworkView};
use tender_protocol::{Explanation, Waiting};
use utoipa::ToSchema;

use super::{Amounts, framework_status, number, pairs, text, timestamp, words};

/// A job, a service or any other scheduler, with its tasks counted.
#[derive(Serialize, ToSchema)]
pub struct Framework {
    id: String,
    name: String,
    user: String,
    pool: String,
    /// The framework's priority: `very-low`, `low`, `normal`, `high` or `very-high`.
    priority: String,
    /// The pool that the framework joined, if an operator has moved it since.
    original_pool: Option<String>,
    /// The priority that the framework asked for, if an operator has set another.
    original_priority: Option<String>,
    /// The framework's state: `active`, `disconnected`, `queued` or `starting`; and at the end `finished`, `failed`,
    /// `killed` or `timed-out`.
    state: &'static str,
    /// How the framework is doing, for people. It is the state, but an `active` framework with pending tasks is
    /// `waiting`, and an `active` service has the status of a `Service`. Later releases may add words.
    status: &'static str,
    /// The number of tasks that are launched and have not ended, without the driver.
    running: u64,
    /// The number of tasks in the framework's demand.
    pending: u64,
    /// The number of tasks that have succeeded. It is null if the history lacks some of the framework's tasks.
    pub finished: Option<u64>,
    /// The number of tasks that have failed or were lost. It is null if `finished` is.
    pub failed: Option<u64>,
    /// The number of ended tasks that are counted but cannot be listed, as their records were dropped or found no room.
    unlisted: u64,
    /// What the framework holds, with its driver.
    used: Amounts,
    /// What the framework is entitled to, given everyone's demand.
    fair_share: Amounts,
    #[schema(format = DateTime)]
    submitted: String,
    /// When the framework ended, if it has and that is known.
    #[schema(format = DateTime)]
    ended: Option<String>,
    /// Whether the cluster runs the framework's scheduler, as a driver.
    detached: bool,
    /// Whether the framework is a service.
    service: bool,
    /// The exit status of a detached framework that has finished, or of any that has failed.
    pub exit_status: Option<u8>,
    /// The framework whose success this one waited for in vain, if that is why it was killed.
    pub cancelled_by: Option<String>,
    /// The keys and values that the framework's scheduler has published.
    report: BTreeMap<String, String>,
    /// Why the framework waits. A listing has this only with `why=true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    why: Option<Why>,
}

/// The states of a framework that has not ended.
pub const LIVE_STATES: [&str; 4] = ["active", "disconnected", "queued", "starting"];
/// The states that a framework can end in.
pub const ENDED_STATES: [&str; 4] = ["finished", "failed", "killed", "timed-out"];

/// The word for a framework's state, which is in [`LIVE_STATES`] or [`ENDED_STATES`].
pub fn framework_state(state: FrameworkState) -> &'static str {
    match state {
        FrameworkState::Active => "active",
        FrameworkState::Disconnected => "disconnected",
        FrameworkState::Queued => "queued",
        FrameworkState::Starting => "starting",
        FrameworkState::Ended(Ending::Failed(_)) => "failed",
        FrameworkState::Ended(Ending::Finished) => "finished",
        FrameworkState::Ended(Ending::Killed | Ending::Cancelled(_)) => "killed",
        FrameworkState::Ended(Ending::TimedOut) => "timed-out",
    }
}

impl From<&FrameworkView> for Framework {
    fn from(framework: &FrameworkView) -> Self {
        let if_known = |count| (!framework.are_counts_partial).then_some(count);
        Framework {
            id: framework.id.to_string(),
            name: framework.name.to_string(),
            user: framework.user.to_string(),
            pool: framework.pool.to_string(),
            priority: framework.priority.to_string(),
            original_pool: text(framework.original_pool.as_ref()),
            original_priority: text(framework.original_priority),
            state: framework_state(framework.state),
            status: framework_status(framework),
            running: framework.running,
            pending: framework.pending,
            finished: if_known(framework.finished),
            failed: if_known(framework.failed),
            unlisted: framework.unlisted,
            used: (&framework.used).into(),
            fair_share: (&framework.fair_share).into(),
            submitted: timestamp(framework.submitted),
            ended: framework.ended.map(timestamp),
            detached: framework.is_detached,
            service: framework.is_service,
            exit_status: match framework.state {
                FrameworkState::Ended(Ending::Finished) if framework.is_detached => Some(0),
                FrameworkState::Ended(Ending::Failed(status)) => Some(status),
                _ => None,
            },
            cancelled_by: match framework.state {
                FrameworkState::Ended(Ending::Cancelled(cause)) => Some(cause.to_string()),
                _ => None,
            },
            report: pairs(&framework.report),
            why: None,
        }
    }
}

impl Framework {
    pub fn with_why(self, why: Option<Why>) -> Self {
        Framework { why, ..self }
    }
}

/// A framework, with what its tasks have used and the runs of its driver.
#[derive(Serialize, ToSchema)]
pub struct FrameworkDetail {
    #[serde(flatten)]
    framework: Framework,
    /// The command of the framework's first recorded task. Only its owner and operators are told.
    command: Option<Vec<String>>,
    /// The CPU time of the framework's ended tasks together, without drivers, if all were measured.
    #[schema(value_type = Option<f64>)]
    cpu_seconds: Option<Number>,
    /// The highest peak of memory among the framework's ended tasks, in MiB, if all were measured.
    #[schema(value_type = Option<f64>)]
    peak_mem: Option<Number>,
    /// The latest runs of the driver, the oldest first.
    driver_runs: Vec<DriverRun>,
}

/// One run of a detached framework's driver.
#[derive(Serialize, ToSchema)]
struct DriverRun {
    /// The id of the driver's task.
    task: String,
    /// What ended the run, if it was not told to end.
    reason: Option<String>,
}

impl FrameworkDetail {
    pub fn new(detail: &views::FrameworkDetail, why: Why) -> Self {
        let run =
            |run: &views::DriverRun| DriverRun { task: run.task.to_string(), reason: text(run.end.as_ref()) };
        FrameworkDetail {
            framework: Framework::from(&detail.framework).with_why(Some(why)),
            command: words(detail.command.as_ref()),
            cpu_seconds: detail.cost.cpu_seconds.map(number),
            peak_mem: detail.cost.peak_mem.map(number),
            driver_runs: detail.driver_runs.iter().map(run).collect(),
        }
    }
}

/// Whether a framework waits, and why.
#[derive(Serialize, ToSchema)]
pub struct Why {
    waiting: bool,
    /// The whole explanation for people: the cause, the remedy and the figures. Its wording may change.
    reason: String,
    /// The one cause, as a sentence.
    pub cause: String,
    /// What would end the wait, as a sentence.
    pub remedy: Option<String>,
    /// The numbers that matter, as a sentence.
    pub figures: Option<String>,
    /// The frameworks that must end before this one starts. If they are many, only the first are listed.
    after: Vec<Awaited>,
}

/// A framework that another is to run after.
#[derive(Serialize, ToSchema)]
struct Awaited {
    id: String,
    name: String,
}

impl Why {
    /// Explains a framework's state, given the leader's answer to what it waits for.
    pub fn new(framework: &FrameworkView, waiting: Option<Waiting>) -> Self {
        use FrameworkState::{Disconnected, Ended, Queued, Starting};
        match (framework.state, waiting) {
            (Ended(Ending::Cancelled(cause)), _) => {
                Why::plain(false, &format!("It was cancelled, since {cause} did not succeed."))
            }
            (Ended(_), _) => Why::plain(false, "It has ended."),
            (Disconnected, _) => Why::plain(true, "Its scheduler is not connected, so it gets no offers."),
            (Starting, _) => {
                let id = framework.id;
                Why::plain(
                    true,
                    &format!("Its driver has been launched, and is not connected; see `tender logs {id}`."),
                )
            }
            (Queued, None) => Why::plain(true, "Its driver is being launched."),
            (_, Some(cause @ Waiting::After { .. })) => Why::of("It", &cause),
            (Queued, Some(cause)) if !names_driver(&cause) => Why::of("Its driver", &cause),
            (_, Some(cause)) => Why::of("It", &cause),
            (_, None) if framework.pending > 0 => {
                Why::plain(true, "It has been offered room for all its pending tasks, and has yet to answer.")
            }
            (_, None) => Why::plain(false, "It is not waiting: it asks for nothing more."),
        }
    }

    fn plain(waiting: bool, cause: &str) -> Self {
        Why {
            waiting,
            reason: cause.into(),
            cause: cause.into(),
            remedy: None,
            figures: None,
            after: Vec::new(),
        }
    }

    fn of(subject: &str, waiting: &Waiting) -> Self {
        let Explanation { cause, remedy, figures, .. } = waiting.explain();
        let cause = format!("{subject} waits because {cause}.");
        let [remedy, figures] = [remedy, figures].map(|clause| clause.as_deref().map(sentence));
        let parts = [Some(cause.as_str()), remedy.as_deref(), figures.as_deref()];
        let reason = Vec::from_iter(parts.into_iter().flatten()).join(" ");
        let awaited = if let Waiting::After { frameworks, .. } = waiting { &frameworks[..] } else { &[] };
        let after = awaited.iter().map(|(id, name)| Awaited { id: id.to_string(), name: name.to_string() });
        Why { waiting: true, reason, cause, remedy, figures, after: after.collect() }
    }
}

fn sentence(clause: &str) -> String {
    let mut letters = clause.chars();
    let first = letters.next().map(|letter| letter.to_ascii_uppercase());
    first.into_iter().chain(letters).chain(['.']).collect()
}

/// Whether the wording of a cause speaks of the driver already.
fn names_driver(cause: &Waiting) -> bool {
    matches!(cause, Waiting::DriverLimit { .. } | Waiting::DriverBehind(_) | Waiting::DriverCrashed(_))
}

/// A service. Its numbers are null while its scheduler has reported nothing.
#[derive(Serialize, ToSchema)]
pub struct Service {
    pub id: String,
    pub name: String,
    pub user: String,
    pub pool: String,
    detached: bool,
    /// The service's state: `starting`, `running`, `updating`, `degraded`, `rolled-back` or `failing`. Until its
    /// scheduler has reported one, this is its framework's state.
    pub state: String,
    /// How the service is doing, for people. It is the state, but `down` if a service that has served has no healthy
    /// replica, and `unconfirmed` if a `running` one has replicas on an agent that is reconnecting. Later releases may add words.
    pub status: &'static str,
    pub version: Option<u32>,
    pub count: Option<u32>,
    /// The number of healthy replicas.
    pub healthy: Option<u32>,
    /// The number of healthy replicas that are up to date.
    pub current: Option<u32>,
    pub note: Option<String>,
}

impl From<&FrameworkView> for Service {
    fn from(framework: &FrameworkView) -> Self {
        let reported = |name| framework.report.get(name)?.parse().ok();
        Service {
            id: framework.id.to_string(),
            name: framework.name.to_string(),
            user: framework.user.to_string(),
            pool: framework.pool.to_string(),
            detached: framework.is_detached,
            state: framework.report.get("state").unwrap_or(framework_state(framework.state)).into(),
            status: framework_status(framework),
            version: reported("version"),
            count: reported("count"),
            healthy: reported("healthy"),
            current: reported("current"),
            note: text(framework.report.get("note")),
        }
    }
}

/// Where a healthy task can be reached.
#[derive(Serialize, ToSchema)]
pub struct Address {
    /// The host, with the task's first port if it has one.
    pub address: String,
    host: String,
    pub ports: Vec<u16>,
    /// The task's id.
    pub task: String,
    /// The task's name.
    pub name: Option<String>,
    /// The agent's name.
    pub agent: String,
}

impl From<&AddressView> for Address {
    fn from(replica: &AddressView) -> Self {
        Address {
            address: match (replica.host.as_str(), replica.ports.iter().next()) {
                (host, None) => host.into(),
                (host, Some(port)) if host.contains(':') && !host.starts_with('[') => {
                    format!("[{host}]:{port}")
                }
                (host, Some(port)) => format!("{host}:{port}"),
            },
            host: replica.host.to_string(),
            ports: replica.ports.iter().collect(),
            task: replica.task.to_string(),
            name: text(replica.name.as_ref()),
            agent: replica.agent_name.to_string(),
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::json;
    use tender_protocol::{FrameworkId, Time};

    use super::*;

    pub(crate) fn a_framework() -> FrameworkView {
        FrameworkView {
            id: FrameworkId(1),
            name: "job".parse().unwrap(),
            user: "ana".parse().unwrap(),
            pool: "a".parse().unwrap(),
            state: FrameworkState::Ended(Ending::Finished),
            submitted: Time(0),
            running: 0,
            pending: 0,
            finished: 3,
            failed: 0,
            fair_share: Default::default(),
            used: Default::default(),
            priority: Default::default(),
            is_detached: false,
            is_service: false,
            report: Default::default(),
            ended: None,
            are_counts_partial: false,
            unlisted: 2,
            original_pool: None,
            original_priority: None,
            unconfirmed_replicas: 0,
        }
    }

    #[test]
    fn counts_that_may_be_too_low_are_null() {
        let whole = a_framework();
        let counts = |view: &FrameworkView| {
            let json = json!(Framework::from(view));
            json!([json["finished"], json["failed"], json["unlisted"]])
        };
        assert_eq!(counts(&whole), json!([3, 0, 2]));
        assert_eq!(counts(&FrameworkView { are_counts_partial: true, ..whole }), json!([null, null, 2]));
    }
}
