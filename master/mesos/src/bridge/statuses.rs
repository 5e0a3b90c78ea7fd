//! Tender's states and reasons, in Mesos's words.

use serde_json::{Value, json};
use tender_mesos::status::{Source, State, TaskStatus};
use tender_mesos::values::Id;
use tender_protocol::{Finding, Reason, TaskState, Time};

/// A state, and its reason without `REASON_`. The reason may be empty.
pub(super) type StateReason = (State, &'static str);

/// Converts a task's state and reason to Mesos's.
pub(crate) fn state_of(state: TaskState, reason: Option<&Reason>) -> StateReason {
    use State::*;
    match (state, reason) {
        (TaskState::Staging, _) => (TaskStaging, ""),
        (TaskState::Running, Some(Reason::Healthy | Reason::Unhealthy(_))) => {
            (TaskRunning, "TASK_HEALTH_CHECK_STATUS_UPDATED")
        }
        (TaskState::Running, Some(Reason::Found(_))) => (TaskRunning, "TASK_CHECK_STATUS_UPDATED"),
        (TaskState::Running, Some(Reason::Stopping)) => (TaskKilling, ""),
        (TaskState::Running, _) => (TaskRunning, ""),
        (TaskState::Unreachable, _) => (TaskUnreachable, "AGENT_REMOVED"),
        (TaskState::Finished, _) => (TaskFinished, ""),
        (TaskState::Invalid, _) => (TaskError, "TASK_INVALID"),
        (TaskState::Failed, Some(Reason::Unhealthy(_))) => (TaskKilled, ""),
        (TaskState::Failed, Some(Reason::TimeLimit(_))) => (TaskFailed, "MAX_COMPLETION_TIME_REACHED"),
        (TaskState::Failed, Some(Reason::MemoryLimit(_))) => (TaskFailed, "CONTAINER_LIMITATION_MEMORY"),
        (TaskState::Failed, Some(Reason::DiskLimit(_) | Reason::VolumeLimit(..))) => {
            (TaskFailed, "CONTAINER_LIMITATION_DISK")
        }
        (TaskState::Failed, Some(Reason::CannotStart(_))) => (TaskFailed, "CONTAINER_LAUNCH_FAILED"),
        (TaskState::Failed, Some(Reason::ExecutorSilent)) => (TaskFailed, "EXECUTOR_REGISTRATION_TIMEOUT"),
        (TaskState::Failed | TaskState::Killed, Some(Reason::ExecutorEnded)) => {
            (TaskFailed, "EXECUTOR_TERMINATED")
        }
        (TaskState::Failed, _) => (TaskFailed, ""),
        (TaskState::Killed, Some(Reason::KilledEarly)) => (TaskKilled, "TASK_KILLED_DURING_LAUNCH"),
        (TaskState::Killed, _) => (TaskKilled, ""),
        (TaskState::Preempted, Some(Reason::Drained)) => (TaskKilled, "AGENT_DRAINING"),
        (TaskState::Preempted, _) => (TaskKilled, "CONTAINER_PREEMPTED"),
        (TaskState::NeverStarted, Some(Reason::OfferGone)) => (TaskDropped, "INVALID_OFFERS"),
        (TaskState::NeverStarted, Some(Reason::ExecutorEnded)) => (TaskDropped, "EXECUTOR_TERMINATED"),
        (TaskState::NeverStarted, Some(Reason::NotDelivered)) => (TaskDropped, "AGENT_DISCONNECTED"),
        (TaskState::NeverStarted, _) => (TaskDropped, ""),
        (_, Some(Reason::AgentLost)) => (TaskGone, "AGENT_REMOVED"),
        _ => (TaskGone, "AGENT_RESTARTED"),
    }
}

/// Who would have sent an update with this reason in Mesos, where a command has an executor too.
pub(super) fn source_of(reason: Option<&Reason>) -> Source {
    use Reason::*;
    match reason {
        None
        | Some(Exited(_) | Signalled(_) | Healthy | Unhealthy(_) | Found(_) | Stopping | TimeLimit(_)) => {
            Source::Executor
        }
        Some(_) => Source::Agent,
    }
}

/// Makes an update with the fields that every one has.
pub(super) fn status(task: &Id, (state, reason): StateReason, source: Source, at: Time) -> TaskStatus {
    TaskStatus {
        reason: (!reason.is_empty()).then(|| format!("REASON_{reason}")),
        timestamp: Some(at.since(Time(0)).as_secs_f64()),
        unreachable_time: (state == State::TaskUnreachable).then(|| at.into()),
        ..TaskStatus::new(task.clone(), state, source)
    }
}

pub(super) fn message_of(reason: &Reason) -> String {
    match reason {
        // Frameworks read the code out of these very words.
        Reason::Exited(code) => format!("Command exited with status {code}"),
        Reason::Signalled(_) => format!("Command terminated with {reason}"),
        _ => reason.to_string(),
    }
}

/// The `check_status` of an update, if its reason is the result of a plain check.
pub(super) fn check_status(reason: &Reason) -> Option<Value> {
    let Reason::Found(finding) = reason else { return None };
    Some(match finding {
        Finding::ExitCode(code) => json!({"type": "COMMAND", "command": {"exit_code": code}}),
        Finding::HttpStatus(status) => json!({"type": "HTTP", "http": {"status_code": status}}),
        Finding::Connected(succeeded) => json!({"type": "TCP", "tcp": {"succeeded": succeeded}}),
    })
}

/// The status that `waitpid` would give for an executor that has ended for this reason.
pub(super) fn wait_status(reason: Option<&Reason>) -> i32 {
    const SIGKILL: i32 = 9;
    match reason {
        Some(Reason::Exited(code)) => (code & 0xff) << 8,
        Some(Reason::Signalled(signal)) => *signal,
        Some(Reason::CannotStart(_)) => 1 << 8,
        _ => SIGKILL,
    }
}
