//! The two access files in the master's data directory.

use std::convert::Infallible;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;
use tender_core::LeaderRequest;
use tender_net::Access;
use tender_protocol::messages::Secret;
use tender_protocol::messages::request::Rights;
use tender_sys::files;
use tokio::sync::watch;
use tracing::{info, warn};

use crate::rpc::Shared;

pub(crate) const AGENT_ACCESS: &str = "agent-access.toml";

/// What a master has written to its access files.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AccessFiles {
    /// An operator's access to the cluster.
    pub operator: Access,
    /// The access with which agents join.
    pub agent: Access,
}

impl AccessFiles {
    /// Writes the access files once the cluster has a leader, and again whenever its masters change.
    pub(crate) async fn maintain(
        dir: &Path,
        template: &Access,
        shared: &Shared,
        written: &watch::Sender<Option<Self>>,
    ) -> Result<Infallible> {
        let (operator_file, agent_file) = (dir.join("access.toml"), dir.join(AGENT_ACCESS));
        let (operator, agent) = tokio::try_join!(
            biased;
            token_for(&operator_file, Rights::Operator, shared),
            token_for(&agent_file, Rights::Agent, shared)
        )?;
        let mut master_list = shared.consensus.master_list();
        let own_address = shared.consensus.address();
        master_list.wait_for(|list| list.addresses.iter().any(|address| address == own_address)).await?;
        loop {
            let template = template.clone().with_masters(master_list.borrow_and_update().addresses.clone());
            let files = AccessFiles {
                operator: template.clone().with_token(operator.clone()),
                agent: template.with_token(agent.clone()),
            };
            // The operator's comes last, so that a script need wait only for that.
            let outcome =
                write(&agent_file, &files.agent).and_then(|()| write(&operator_file, &files.operator));
            if written.borrow().is_none() {
                outcome?;
                info!("ready; the access files are in {}", dir.display());
            } else if let Err(error) = outcome {
                warn!("{error}; the access files keep their old list of masters");
            }
            written.send_replace(Some(files));
            master_list.changed().await?;
        }
    }
}

fn write(path: &Path, access: &Access) -> std::io::Result<()> {
    let text = access.to_toml();
    let is_private = fs::metadata(path).is_ok_and(|file| file.permissions().mode() & 0o077 == 0);
    if is_private && is_current(path, &text) {
        Ok(())
    } else {
        files::write_private(path, text.as_bytes()).map(drop)
    }
}

/// Whether the file has this text already. It is then left alone, so that a master starts again on a full disk.
pub(crate) fn is_current(path: &Path, text: &str) -> bool {
    fs::read(path).is_ok_and(|content| content == text.as_bytes())
}

/// The token for an access file. Tokens are stored only as hashes, so one that is gone from its file, or was
/// revoked, is replaced.
async fn token_for(path: &Path, rights: Rights, shared: &Shared) -> Result<Secret> {
    if let Ok(access) = Access::load(path) {
        let check = LeaderRequest::CheckToken(access.token().digest(), rights.clone());
        if shared.run_leader_request(check).await.is_ok() {
            return Ok(access.token().clone());
        }
    }
    let token = tender_sys::random_secret();
    shared.run_leader_request(LeaderRequest::CreateToken(token.digest(), rights)).await?;
    Ok(token)
}
