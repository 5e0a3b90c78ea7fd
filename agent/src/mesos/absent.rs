//! What takes the gateway's place in an agent that is built without the feature `mesos`. It admits no executor, and so
//! has none to tend.

use std::future::Ready;
use std::path::Path;

use anyhow::{Result, bail};
use bytes::Bytes;
use tender_protocol::TaskId;
use tender_protocol::messages::Secret;
use tender_protocol::messages::agent::AgentInfo;

use crate::core::{AgentState, Launch};
use crate::host::accounts::Account;
use crate::host::layout::Layout;

/// A gateway that admits no executor.
pub(crate) struct Gateway;

impl Gateway {
    pub(crate) fn open(_: &Layout, _: &AgentInfo, _: &Secret, _: &AgentState) -> Result<Self> {
        Ok(Gateway)
    }

    pub(crate) async fn admit(&self, _: TaskId, _: &Account, _: Bytes) -> Result<()> {
        bail!("this agent was built without the feature `mesos`")
    }

    pub(crate) fn variables(&self, _: &Launch, _: &Path, _: &Path) -> Vec<(String, String)> {
        Vec::new()
    }

    pub(crate) fn drain(&self, _: TaskId) -> Option<Ready<()>> {
        None
    }

    pub(crate) fn dismiss(&self, _: TaskId) {}

    pub(crate) fn resume(&self) {}

    pub(crate) fn close(&self) {}
}
