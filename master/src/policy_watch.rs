//! Following the policy file, at the start and as it is edited.
//!
//! An edit on any master goes to the leader. An election applies nothing, so a stale file undoes nothing.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tender_protocol::Digest;
use tender_protocol::io::blocking;
use tender_protocol::messages::request::Reply;
use tracing::{error, warn};

use crate::Options;
use crate::audit_log::{Action, Actor};
use crate::core::Errand;
use crate::policy::{Contents, Modules, Policy, Source};
use crate::registry::Registry;
use crate::server::Shared;
use crate::store::{self, Store};

/// Polling sees a file that is replaced, behind a link or on a network as well as one that is written to.
const POLL: Duration = Duration::from_millis(250);
/// A file must be the same for this many more polls, or it may be half written.
const POLLS_TO_SETTLE: u32 = 4;

struct PolicyFile {
    path: PathBuf,
    source: Source,
    modules: Modules,
}

/// What was read, or why nothing could be.
type Sight = Result<Contents, String>;

/// The policy's TOML and the file's digest, or why it cannot be used.
type Verdict = Result<(String, Digest), String>;

pub(crate) struct Watch {
    file: Arc<PolicyFile>,
    store: Store,
    /// What the file was when it was last applied, whatever has been applied since.
    applied: Option<Digest>,
    /// What was last acted on.
    handled: Sight,
    /// On the file as it was at the start.
    first_verdict: Verdict,
    is_joining: bool,
}

impl PolicyFile {
    fn look(&self) -> Sight {
        self.source.read(&self.path).map_err(|error| format!("{error:#}"))
    }

    fn judge(&self, sight: &Sight, may_be_empty: bool) -> Verdict {
        let contents = sight.as_ref()?;
        let compile = || {
            if !may_be_empty {
                contents.check_not_empty()?;
            }
            contents.compile(&self.modules)
        };
        let (document, _) = compile().map_err(|error| format!("{error:#}"))?;
        document.notes.iter().for_each(|note| warn!("{}: {note}", self.path.display()));
        Ok((document.text, contents.digest()))
    }
}

impl Watch {
    /// A bad file stops only a master that has nothing to fall back on.
    pub(crate) fn start(
        options: &Options,
        registry: &Registry,
        store: Store,
        is_joining: bool,
    ) -> Result<Option<Self>> {
        let stored = Policy::parse(&registry.policy, &options.modules);
        let Some(path) = options.policy.clone() else {
            return stored.map(|_| None).context("cannot use the stored policy; give another with --policy");
        };
        let file = PolicyFile { path, source: options.source.clone(), modules: options.modules.clone() };
        let (handled, has_fallback) = (file.look(), !registry.policy.is_empty() && stored.is_ok());
        let first_verdict = match file.judge(&handled, !has_fallback) {
            Err(why) if !has_fallback => bail!(why),
            verdict => verdict,
        };
        let applied = store.get(&store::POLICY_FILE)?.filter(|_| stored.is_ok());
        let mut watch = Watch { file: Arc::new(file), store, applied, handled, first_verdict, is_joining };
        // One that joins keeps the cluster's policy, also if it is started again just after getting its vote.
        if let (true, &Ok((_, digest))) = (is_joining, &watch.first_verdict) {
            watch.note_applied(digest)?;
        }
        Ok(Some(watch))
    }

    /// The policy that is about to be applied.
    pub(crate) fn replacement(&self) -> Option<String> {
        self.first_verdict
            .clone()
            .ok()
            .filter(|&(_, digest)| self.applied != Some(digest))
            .map(|(text, _)| text)
    }

    /// Applies the file if it has been edited since this master last did.
    pub(crate) async fn apply_first_sight(&mut self, shared: &Shared) -> Result<()> {
        if let (true, Ok((text, _))) = (self.is_joining, &self.first_verdict) {
            if shared.consensus.with_registry(|registry| registry.policy != *text) {
                warn!(
                    "{} is not the cluster's policy, and applies only once it is edited",
                    self.file.path.display()
                );
            }
            return Ok(());
        }
        self.act_on(self.first_verdict.clone(), shared).await
    }

    pub(crate) async fn run(mut self, shared: &Shared) -> Result<Infallible> {
        let (mut last, mut polls) = (self.handled.clone(), 0);
        loop {
            tokio::time::sleep(POLL).await;
            let file = self.file.clone();
            let sight = blocking(move || file.look()).await;
            polls = if sight == last { POLLS_TO_SETTLE.min(polls + 1) } else { 0 };
            last = sight;
            if polls == POLLS_TO_SETTLE && last != self.handled {
                self.handled = last.clone();
                let (file, sight) = (self.file.clone(), last.clone());
                self.act_on(blocking(move || file.judge(&sight, false)).await, shared).await?;
            }
        }
    }

    async fn act_on(&mut self, verdict: Verdict, shared: &Shared) -> Result<()> {
        let complaint = match verdict {
            // A file that is back as it was has not been edited.
            Ok((_, digest)) if self.applied == Some(digest) => None,
            Ok((text, digest)) => {
                let action = Action::policy(&text);
                let answer = shared.run_errand(Errand::SetPolicy(text)).await.map(|()| Reply::Done);
                shared.audit_log.record(Actor::default(), action, &answer).await;
                match answer {
                    Ok(_) => self.note_applied(digest).map(|()| None)?,
                    Err(refusal) => Some(refusal.to_string()),
                }
            }
            Err(why) => Some(why),
        };
        let _ = shared.run_errand(Errand::NotePolicyFile(complaint.clone())).await;
        complaint.inspect(|why| error!("the old policy stays in force: {why}"));
        Ok(())
    }

    fn note_applied(&mut self, digest: Digest) -> Result<()> {
        self.applied = Some(digest);
        self.store.put(&store::POLICY_FILE, &digest)
    }
}
