//! What the agent's parts tell its event loop, and the connections that they hand it.

use tender_net::{Link, Outbox};
use tender_protocol::messages::agent::{AgentInfo, Gpu, ToAgent};
use tender_protocol::messages::executor::FromExecutor;
use tender_protocol::{Name, Reason, TaskId, VolumeId};
use tokio::sync::{oneshot, watch};

use crate::host::container::Container;
use crate::keeper::Report;

/// A message to the event loop from one of the agent's other parts.
pub(crate) enum Input {
    /// There is a new connection to the master. The name is how others reach this machine.
    Connected(Uplink, Name),
    FromMaster(ToAgent),
    Disconnected,
    /// A task's preparation has ended, with its container if it has an image.
    Prepared(TaskId, Result<Option<Container>, String>),
    LimitViolation(TaskId, Reason),
    /// A task is filling the disk and must be stopped. The sender is answered only if the task is still live.
    DiskPressure(TaskId, Reason, oneshot::Sender<()>),
    /// The outcome of a checkup: what is wrong with the agent's directory, if anything.
    Checkup(Option<String>),
    /// The GPUs have changed, and with them what the agent offers.
    Gpus(Box<AgentInfo>, Vec<Gpu>),
    Erased(VolumeId),
    Report(Report),
    /// The report of an end, which has waited for the task's disk to be measured or for a checkup.
    Checked(Report),
    KeeperDetached,
    /// An executor has authenticated itself, and sent its subscription.
    ExecutorConnected(TaskId, ExecutorLink, FromExecutor),
    FromExecutor(TaskId, ConnectionId, FromExecutor),
    ExecutorDisconnected(TaskId, ConnectionId),
}

/// The connection to the master, once that has accepted the agent.
pub(crate) type CurrentUplink = watch::Receiver<Option<Uplink>>;

/// A connection to the master, and the queue of messages for it.
#[derive(Clone)]
pub(crate) struct Uplink {
    pub(crate) link: Link,
    pub(crate) outbox: Outbox,
}

/// Tells an executor's present connection from its earlier ones.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ConnectionId(pub(crate) u64);

/// The event loop's end of an executor's connection. Dropping it closes the connection.
pub(crate) struct ExecutorLink {
    pub(crate) id: ConnectionId,
    pub(crate) outbox: Outbox,
    throttled: watch::Sender<bool>,
    has_exited: bool,
}

impl ExecutorLink {
    pub(crate) fn new(id: ConnectionId, outbox: Outbox, throttled: watch::Sender<bool>) -> Self {
        ExecutorLink { id, outbox, throttled, has_exited: false }
    }

    /// Stops or resumes reading from the executor.
    pub(crate) fn throttle(&self, throttled: bool) {
        self.throttled.send_replace(throttled && !self.has_exited);
    }

    /// Lifts the throttle for good. An executor that has exited can add nothing to what waits.
    pub(crate) fn read_to_end(&mut self) {
        self.has_exited = true;
        self.throttle(false);
    }
}

impl From<Option<Report>> for Input {
    fn from(report: Option<Report>) -> Self {
        report.map_or(Input::KeeperDetached, Input::Report)
    }
}
