//! What all the processes of one attempt at an MPI job agree on. It reaches them in a variable.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tender_sdk::peer::Key;
use tender_sdk::program::random_number;

/// Nodes are named by addresses from here on, which are reserved. Names would be looked up, and take time to fail.
const FIRST_NODE: Ipv4Addr = Ipv4Addr::new(240, 0, 0, 0);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Plan {
    /// Tells this attempt's local sockets from any other's.
    pub(super) id: u64,
    key: Vec<u8>,
    /// The host of task 0, and the UDP ports of which it takes the first that is free. An agent's ports would not do,
    /// since two agents of one machine may hand out the same.
    pub(super) host: String,
    pub(super) ports: [u16; 4],
    /// How many ranks each node has, in order. A node's ranks can share memory and one daemon.
    pub(super) nodes: Vec<usize>,
}

impl Plan {
    pub(crate) const VARIABLE: &str = "TENDER_MPI";

    /// A plan for ranks on these hosts. Containers do not see each other's files, so each is a node.
    pub(crate) fn new(hosts: &[String], is_in_image: bool) -> Self {
        Plan {
            id: random_number(),
            key: Key::generate().to_bytes().into(),
            host: hosts[0].clone(),
            ports: [(); 4].map(|()| 49_152 + (random_number() % 10_000) as u16),
            nodes: hosts.chunk_by(|a, b| a == b && !is_in_image).map(<[_]>::len).collect(),
        }
    }

    pub(crate) fn to_text(&self) -> String {
        serde_json::to_string(self).expect("a plan has only text and numbers")
    }

    pub(super) fn of_this_task() -> Result<Self> {
        let text = std::env::var(Self::VARIABLE)
            .context("this command is only for the tasks of `tender run --mpi`")?;
        Ok(serde_json::from_str(&text)?)
    }

    pub(super) fn key(&self) -> Key {
        Key::from_bytes(self.key.clone())
    }

    pub(super) fn size(&self) -> usize {
        self.nodes.iter().sum()
    }

    /// The node whose daemon this rank's task runs. That of task 0 is `mpirun` itself.
    pub(super) fn node_led_by(&self, rank: usize) -> Option<usize> {
        let mut firsts =
            self.nodes.iter().scan(0, |next, ranks| Some(std::mem::replace(next, *next + ranks)));
        firsts.position(|first| first == rank).filter(|&node| node > 0)
    }

    /// The name by which `mpirun` knows a node. It is made up, as only the launch agent has to understand it.
    pub(super) fn name_of(node: usize) -> String {
        match node {
            0 => "localhost".into(),
            _ => Ipv4Addr::from_bits(FIRST_NODE.to_bits() + node as u32).to_string(),
        }
    }

    pub(super) fn node_named(&self, name: &str) -> Option<usize> {
        (1..self.nodes.len()).find(|&node| Self::name_of(node) == name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_on_a_host_share_a_node_unless_they_are_in_containers() {
        let hosts = ["a", "a", "b", "b", "b", "a"].map(String::from);
        let plan = Plan::new(&hosts, false);
        assert_eq!(plan.nodes, [2, 3, 1]);
        let leads: Vec<_> = (0..6).map(|rank| plan.node_led_by(rank)).collect();
        assert_eq!(leads, [None, None, Some(1), None, None, Some(2)]);
        assert_eq!(plan.node_named(&Plan::name_of(2)), Some(2));
        assert_eq!(Plan::new(&hosts, true).nodes, [1; 6]);
    }
}
