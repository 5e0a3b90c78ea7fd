//! The two access files in the master's folder.

use std::path::Path;

use anyhow::Result;
use tender_protocol::Time;
use tender_protocol::io::{Access, files};
use tender_protocol::messages::Secret;
use tender_protocol::messages::request::Rights;

use crate::registry::{Command, Token};
use crate::store::Store;

pub(crate) struct AccessFiles {
    pub(crate) operator: Access,
    pub(crate) agent: Access,
}

impl AccessFiles {
    /// Writes them anew, with the address and the certificate of `template`.
    pub(crate) fn write(dir: &Path, template: &Access, store: &mut Store, now: Time) -> Result<Self> {
        let (operator_file, agent_file) = (dir.join("access.toml"), dir.join("agent-access.toml"));
        let operator = template.clone().with_token(token_for(&operator_file, Rights::Operator, store, now)?);
        let agent = template.clone().with_token(token_for(&agent_file, Rights::Agent, store, now)?);
        // The operator's comes last, so that a script need wait only for that.
        files::write_private(&agent_file, agent.to_toml().as_bytes())?;
        files::write_private(&operator_file, operator.to_toml().as_bytes())?;
        Ok(AccessFiles { operator, agent })
    }
}

/// Tokens are stored only as hashes, so one that is gone from its file, or was revoked, is replaced.
fn token_for(path: &Path, rights: Rights, store: &mut Store, now: Time) -> Result<Secret> {
    if let Ok(access) = Access::load(path)
        && store.registry().token_with(&access.token().digest()).is_some_and(|(_, stored)| *stored == rights)
    {
        return Ok(access.token().clone());
    }
    let token = Secret::generate();
    store.append([Command::CreateToken(Token { digest: token.digest(), rights, created: now })])?;
    Ok(token)
}
