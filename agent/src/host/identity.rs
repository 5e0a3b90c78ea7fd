//! What makes an agent the same agent from one start to the next.

use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tender_protocol::messages::Secret;
use tender_protocol::{Digest, codec};
use tender_sys::files;

const FORMAT: u32 = 1;

/// The content of `identity.toml`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Identity {
    format: u32,
    /// The hash of the certificate of the cluster that the agent last tried to join.
    cluster: String,
    pub(crate) key: Secret,
    /// How often the agent has started.
    pub(crate) incarnation: u64,
    /// The inode of the directory at the last start.
    #[serde(rename = "folder")]
    inode: Option<String>,
}

impl Identity {
    /// Reads or makes the identity, for one more start.
    pub(crate) fn load(path: &Path) -> Result<Self> {
        let Some(content) = files::read_if_present(path)? else {
            return Ok(Identity {
                format: FORMAT,
                cluster: String::new(),
                key: tender_sys::random_secret(),
                incarnation: 1,
                inode: None,
            });
        };
        // The parser's own message would quote the key.
        let identity = toml::from_slice::<Identity>(&content).ok();
        let identity =
            identity.with_context(|| format!("{} is damaged; choose another --dir", path.display()))?;
        codec::check_format(identity.format, FORMAT)
            .with_context(|| format!("cannot use {}", path.display()))?;
        Ok(Identity { incarnation: identity.incarnation + 1, ..identity })
    }

    pub(crate) fn belongs_to(&self, cluster: Digest) -> bool {
        self.cluster == cluster.to_string()
    }

    /// Whether the directory is a copy of the one in which the agent last started. The original may have gone on since.
    pub(crate) fn is_copied_to(&self, inode: u64) -> bool {
        self.inode.as_ref().is_some_and(|last| *last != inode.to_string())
    }

    pub(crate) fn save(&mut self, path: &Path, cluster: Digest, inode: u64) -> Result<()> {
        self.cluster = cluster.to_string();
        self.inode = Some(inode.to_string());
        files::write_private(path, toml::to_string(self)?.as_bytes())?;
        Ok(())
    }
}
