//! What the agent's parts tell its event loop, and the connections that they hand it.

use tender_net::{Link, Outbox};
use tender_protocol::messages::agent::ToAgent;
use tender_protocol::messages::executor::FromExecutor;
use tender_protocol::{Name, Reason, TaskId, VolumeId};
use tokio::sync::{oneshot, watch};

use crate::host::container::Container;
use crate::keeper::Report;

pub(crate) enum Input {
    Connected(Uplink, Name),
    FromMaster(ToAgent),
    Disconnected,
    Prepared(TaskId, Result<Option<Container>, String>),
    LimitViolation(TaskId, Reason),
    /// Like a limit violation. The sender is answered if the task is still live, and so will end of it.
    Hog(TaskId, Reason, oneshot::Sender<()>),
    /// What is wrong with the agent's folder.
    Checkup(Option<String>),
    Erased(VolumeId),
    Report(Report),
    /// That of an end, which has waited for the task's disk to be measured or for a checkup.
    Checked(Report),
    KeeperDetached,
    /// With the executor's first message.
    ExecutorConnected(TaskId, ExecutorLink, FromExecutor),
    FromExecutor(TaskId, ConnectionId, FromExecutor),
    ExecutorDisconnected(TaskId, ConnectionId),
}

/// The connection to the master, once that has accepted the agent.
pub(crate) type CurrentUplink = watch::Receiver<Option<Uplink>>;

#[derive(Clone)]
pub(crate) struct Uplink {
    pub(crate) link: Link,
    pub(crate) outbox: Outbox,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ConnectionId(pub(crate) u64);

/// The event loop's end of a connection. Dropping it closes the connection.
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

    pub(crate) fn throttle(&self, throttled: bool) {
        self.throttled.send_replace(throttled && !self.has_exited);
    }

    /// For an executor that has exited, and so can add nothing to what waits.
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
