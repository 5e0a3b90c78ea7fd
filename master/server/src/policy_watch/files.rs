//! The two files that a master can follow: the pools' policy, and the autoscaler's.

use std::convert::Infallible;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tender_core::LeaderRequest;
use tender_core::state::Registry;
use tender_policy::{Contents, Modules, Policy, Source, autoscale};
use tender_protocol::Digest;
use tracing::warn;

use super::{File, Watch};
use crate::Options;
use crate::audit_log::Action;
use crate::rpc::Shared;
use crate::store::{self, Key, Store};

#[derive(Default)]
pub(crate) struct Watches {
    pools: Option<Watch<Pools>>,
    autoscale: Option<Watch<Autoscale>>,
}

impl Watches {
    pub(crate) fn start(
        options: &Options,
        registry: &Registry,
        store: &Store,
        is_joining: bool,
    ) -> Result<Self> {
        let usable = match Policy::parse(&registry.policy, &options.modules) {
            Err(error) if options.policy.is_none() => {
                return Err(error).context("cannot use the stored policy; give another with --policy");
            }
            parsed => parsed.ok().map(|_| registry.policy.as_str()),
        };
        let of_pools = |path| {
            let file = Pools { path, source: options.source.clone(), modules: options.modules.clone() };
            Watch::start(file, usable, store.clone(), is_joining)
        };
        let of_autoscale = |path| {
            Watch::start(Autoscale(path), Some(Autoscale::stored(registry)), store.clone(), is_joining)
        };
        Ok(Watches {
            pools: options.policy.clone().map(of_pools).transpose()?,
            autoscale: options.autoscale.policy.clone().map(of_autoscale).transpose()?,
        })
    }

    /// The pools' policy that is about to be applied.
    pub(crate) fn replacement(&self) -> Option<String> {
        self.pools.as_ref()?.replacement()
    }

    pub(crate) async fn apply_first_sight(&mut self, shared: &Shared) -> Result<()> {
        if let Some(watch) = &mut self.pools {
            watch.apply_first_sight(shared).await?;
        }
        if let Some(watch) = &mut self.autoscale {
            watch.apply_first_sight(shared).await?;
        }
        Ok(())
    }

    pub(crate) async fn run(self, shared: &Shared) -> Result<Infallible> {
        tokio::select! {
            Some(outcome) = async { Some(self.pools?.run(shared).await) } => outcome,
            Some(outcome) = async { Some(self.autoscale?.run(shared).await) } => outcome,
            else => std::future::pending().await,
        }
    }
}

struct Pools {
    path: PathBuf,
    source: Source,
    modules: Modules,
}

impl File for Pools {
    type Contents = Contents;
    const APPLIED: Key<Digest> = store::POLICY_FILE;

    fn path(&self) -> &Path {
        &self.path
    }

    fn read(&self) -> Result<Contents> {
        self.source.read(&self.path)
    }

    fn compile(&self, contents: &Contents, may_be_empty: bool) -> Result<(String, Digest)> {
        if !may_be_empty {
            contents.check_not_empty()?;
        }
        let (document, _) = contents.compile(&self.modules)?;
        document.notes.iter().for_each(|note| warn!("{}: {note}", self.path.display()));
        Ok((document.text, contents.digest()))
    }

    fn stored(registry: &Registry) -> &str {
        &registry.policy
    }

    fn application(text: String) -> (Action, LeaderRequest) {
        (Action::policy(&text), LeaderRequest::SetPolicy(text))
    }

    fn complaint(why: Option<String>) -> LeaderRequest {
        LeaderRequest::NotePolicyFile(why)
    }
}

struct Autoscale(PathBuf);

impl File for Autoscale {
    type Contents = String;
    const APPLIED: Key<Digest> = store::AUTOSCALE_FILE;

    fn path(&self) -> &Path {
        &self.0
    }

    fn read(&self) -> Result<String> {
        autoscale::read(&self.0)
    }

    fn compile(&self, text: &String, _: bool) -> Result<(String, Digest)> {
        autoscale::compile(text, &self.0)?;
        Ok((text.clone(), Digest::of(text.as_bytes())))
    }

    fn stored(registry: &Registry) -> &str {
        registry.workers.policy.as_deref().unwrap_or_default()
    }

    fn application(text: String) -> (Action, LeaderRequest) {
        (Action::autoscale(Some(&text)), LeaderRequest::SetAutoscale(text))
    }

    fn complaint(why: Option<String>) -> LeaderRequest {
        LeaderRequest::NoteAutoscaleFile(why)
    }
}
