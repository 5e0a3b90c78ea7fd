//! What a controller can propose.

use tender_protocol::messages::scheduler::Notice;
use tender_protocol::{
    AgentEpoch, AgentId, Demand, DemandId, FrameworkId, OfferId, Reason, TaskId, TaskSpec,
};

use super::autoscale::ProviderCall;
use crate::state::Command;

pub(crate) enum Action {
    Store(Command),
    Notify(FrameworkId, Notice),
    /// Kill a task so that it ends as preempted.
    Evict(TaskId, Reason),
    /// Acknowledge a driver's status, as a scheduler does for other tasks.
    Acknowledge(AgentId, TaskId, u32),
    /// Find out what has become of a driver that an earlier leader launched.
    Reconcile(TaskId, AgentEpoch),
    /// Let a framework in past any `max_running`.
    Admit(FrameworkId),
    /// State a framework's demand, in place of its scheduler.
    Declare(FrameworkId, DemandId, Demand),
    Withdraw(FrameworkId, DemandId),
    /// Drop a framework's demand, and the offers that it holds.
    Reset(FrameworkId),
    /// Launch a driver in this offer, if that still stands.
    LaunchDriver(AgentId, OfferId, Box<TaskSpec>),
    /// Have a framework's driver leave the draining agent that it may be on.
    MoveDriver(FrameworkId),
    CallProvider(ProviderCall),
    CountProviderFailure,
}
