//! A simulated agent.

use std::collections::BTreeMap;

use tender_protocol::messages::Secret;
use tender_protocol::messages::agent::{AgentInfo, Registration};
use tender_protocol::{Attributes, Name, Offering, Quantities, TaskId, Time, Version};

/// A fixed agent, or a worker.
pub(super) struct Machine {
    pub(super) info: AgentInfo,
    /// The running tasks, each with what it holds and when it will end.
    pub(super) tasks: BTreeMap<TaskId, (Quantities, Option<Time>)>,
}

impl Machine {
    pub(super) fn new(name: Name, Offering { total, reserved }: Offering, attributes: Attributes) -> Self {
        let info = AgentInfo {
            host: name.clone(),
            name,
            total,
            reserved,
            attributes,
            only_user: None,
            sandboxes: String::new(),
        };
        Machine { info, tasks: BTreeMap::new() }
    }

    pub(super) fn registration(&self) -> Registration {
        Registration {
            keeper: Version::NEWEST,
            fault: None,
            seat: None,
            key: Secret(self.info.name.to_string()),
            incarnation: 1,
            state_lost: false,
            info: self.info.clone(),
        }
    }
}
