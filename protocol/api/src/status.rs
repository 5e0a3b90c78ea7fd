//! Statuses: the one word, and the one colour, by which every view tells people how a thing is doing.
//!
//! A `state` in the JSON says only where a thing is in its life, and programs rely on its values. A status also takes
//! in what else is known, so a job that gets nothing is `waiting` although its state is `active`.

use tender_protocol::messages::views::{AgentState, AgentView, FrameworkState, FrameworkView, TaskView};
use tender_protocol::{Health, TaskState};

use crate::{agent_state, framework_state};

/// Every status that [`agent_status`] gives.
pub const AGENT_STATUSES: [&str; 6] =
    ["active", "faulty", "draining", "drained", "reconnecting", "unreachable"];

/// The states that the scheduler of a service reports.
const SERVICE_STATES: [&str; 6] = ["starting", "running", "updating", "degraded", "rolled-back", "failing"];

/// The status of work on an agent that is reconnecting. It is presumed to run, but that is not known.
const UNCONFIRMED: &str = "unconfirmed";

/// How an agent is doing: its state, unless it is not connected and has yet to be given up.
pub fn agent_status(agent: &AgentView) -> &'static str {
    if agent.state == AgentState::Reconnecting { "reconnecting" } else { agent_state(agent) }
}

/// How a framework is doing: its state, unless that is `active` and there is more to say.
pub fn framework_status(framework: &FrameworkView) -> &'static str {
    if framework.state != FrameworkState::Active {
        return framework_state(framework.state);
    }
    service_status(framework).unwrap_or(if framework.pending > 0 { "waiting" } else { "active" })
}

/// What a service reports of itself. One that has served, and now has no healthy replica, is `down`. Its scheduler does
/// not learn that an agent is reconnecting, and so cannot vouch for the replicas there.
fn service_status(framework: &FrameworkView) -> Option<&'static str> {
    let reported = |key| framework.report.get(key).filter(|_| framework.is_service);
    let serves_nothing = reported("healthy") == Some("0") && reported("count") != Some("0");
    Some(match SERVICE_STATES.into_iter().find(|&state| reported("state") == Some(state))? {
        state @ ("starting" | "failing") => state,
        _ if serves_nothing => "down",
        "running" if framework.unconfirmed_replicas > 0 => UNCONFIRMED,
        state => state,
    })
}

/// How a task is doing: its state, unless its agent is reconnecting, or it runs and its health is checked.
pub fn task_status(task: &TaskView) -> String {
    match task.health {
        _ if task.is_unconfirmed => UNCONFIRMED.into(),
        Some(health) if task.state == TaskState::Running && health != Health::Unchecked => health.to_string(),
        _ => task.state.to_string(),
    }
}

/// What a status means for whoever looks after the thing. A later tone is more urgent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    /// It has succeeded, or has a part that needs no watching. Shown in blue.
    Calm,
    /// It works. Shown in green.
    Good,
    /// It waits, is changing, or works only in part. Shown in amber.
    Wary,
    /// It has failed, or does not work. Shown in red.
    Bad,
}

impl Tone {
    pub const ALL: [Tone; 4] = [Tone::Calm, Tone::Good, Tone::Wary, Tone::Bad];

    /// The tone of a status of an agent, a framework, a task, a master or a worker. One such as `killed` has none.
    pub fn of(status: &str) -> Option<Tone> {
        Tone::ALL.into_iter().find(|tone| tone.statuses().contains(&status))
    }

    /// The statuses that have this tone.
    #[rustfmt::skip]
    pub fn statuses(self) -> &'static [&'static str] {
        match self {
            Tone::Calm => &["finished", "follower"],
            Tone::Good => &["active", "healthy", "leader", "running", "up"],
            Tone::Wary => &[
                "catching-up", "degraded", "disconnected", "drained", "draining", "held", "never-started", "preempted",
                "queued", "reconnecting", "rolled-back", "staging", "starting", "stopping", UNCONFIRMED, "updating",
                "waiting",
            ],
            Tone::Bad => &[
                "down", "failed", "failing", "faulty", "invalid", "lost", "timed-out", "unhealthy", "unreachable",
            ],
        }
    }
}

#[cfg(test)]
mod tests {
    use tender_protocol::messages::views::Ending;

    use super::*;
    use crate::frameworks::tests::a_framework;

    #[test]
    fn a_framework_is_active_only_if_there_is_no_more_to_say() {
        use FrameworkState::{Active, Disconnected, Ended};
        for (state, pending, is_service, report, expected) in [
            (Active, 0, false, "", "active"),
            (Active, 1, false, "", "waiting"),
            (Active, 0, false, "state:running", "active"),
            (Active, 1, true, "", "waiting"),
            (Active, 0, true, "state:finished", "active"),
            (Active, 0, true, "state:running;healthy:2;count:2", "running"),
            (Active, 0, true, "state:running;healthy:0;count:0", "running"),
            (Active, 1, true, "state:degraded;healthy:1;count:2", "degraded"),
            (Active, 2, true, "state:degraded;healthy:0;count:2", "down"),
            (Active, 0, true, "state:updating;healthy:0;count:2", "down"),
            (Active, 0, true, "state:rolled-back;healthy:0;count:2", "down"),
            (Active, 2, true, "state:starting;healthy:0;count:2", "starting"),
            (Active, 0, true, "state:failing;healthy:0;count:2", "failing"),
            (Disconnected, 0, true, "state:running;healthy:2;count:2", "disconnected"),
            (Ended(Ending::Killed), 0, true, "state:running;healthy:2;count:2", "killed"),
        ] {
            let view = FrameworkView {
                state,
                pending,
                is_service,
                report: report.parse().unwrap(),
                ..a_framework()
            };
            assert_eq!(framework_status(&view), expected, "{report}");
        }
    }

    #[test]
    fn every_status_of_an_agent_or_a_live_framework_has_a_tone() {
        let statuses = AGENT_STATUSES.into_iter().chain(SERVICE_STATES).chain(crate::LIVE_STATES);
        assert_eq!(Vec::from_iter(statuses.filter(|status| Tone::of(status).is_none())), [""; 0]);
    }
}
