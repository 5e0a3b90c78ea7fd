//! Passing kept files between masters. They are never in the log.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use tender_net::{LinkError, transfer};
use tender_protocol::{Blob, User};
use tender_sys::Space;

use super::messages::{Answer, Call};
use super::network::RaftPeer;
use super::{Consensus, timing};
use crate::store::{MasterId, Members};

impl Consensus {
    /// The members, and a client for each of the others. The leader comes first, as it is the likeliest to have a
    /// file.
    pub(crate) fn members_and_raft_peers(&self) -> (Members, Vec<(MasterId, RaftPeer)>) {
        let members = self.members();
        let leader = self.raft.metrics().borrow().current_leader;
        let others = members.addresses.iter().filter(|&(&id, _)| id != self.id);
        let mut raft_peers: Vec<_> =
            others.map(|(&id, address)| (id, self.file_network.raft_peer(id, address))).collect();
        raft_peers.sort_by_key(|&(id, _)| Some(id) != leader);
        (members, raft_peers)
    }

    /// Fetches a file from the first other master that has it.
    pub(crate) async fn fetch_file(&self, user: &User, blob: Blob, to: &Path) -> io::Result<()> {
        let mut outcome = Err(io::Error::other("there is no other master"));
        for (_, raft_peer) in self.members_and_raft_peers().1 {
            outcome = raft_peer.fetch_file(user, blob, to).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }
}

impl RaftPeer {
    /// Has the master fetch these files, and waits until it has them.
    pub(crate) async fn request_fetch(&self, user: User, files: BTreeSet<Blob>) -> Result<(), LinkError> {
        self.call(&Call::Collect(user, files), timing::FILES).await.map(drop)
    }

    async fn fetch_file(&self, user: &User, blob: Blob, to: &Path) -> io::Result<()> {
        let open = async { self.connection().await?.open(&Call::File(user.clone(), blob)).await };
        let mut stream = open.await.map_err(io::Error::other)?;
        stream.receive.read::<Answer>().await?.map_err(io::Error::other)?;
        transfer::receive(blob, &mut stream.receive, to, Space::is_left).await
    }
}
