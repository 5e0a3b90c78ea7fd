//! Following the pools' policy file and the autoscaler's, at the start and as they are edited.
//!
//! An edit on any master goes to the leader. An election applies nothing, so a stale file undoes nothing.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::future::try_join_all;
use tender_core::LeaderRequest;
use tender_core::state::Registry;
use tender_policy::{Modules, Policy, Source, autoscale};
use tender_protocol::Digest;
use tender_protocol::messages::request::Reply;
use tender_sys::blocking;
use tracing::{error, warn};

use crate::Options;
use crate::audit_log::{Action, Actor};
use crate::rpc::Shared;
use crate::store::{self, Key, Store};

/// How often a file is read. Polling sees one that is replaced, behind a link or on a network as well as one that
/// is written to.
const POLL: Duration = Duration::from_millis(250);
/// A file must be the same for this many more polls, or it may be half written.
const POLLS_TO_SETTLE: u32 = 4;

/// The watches on the policy files that this master was given, the pools' first.
pub(crate) struct Watches(Vec<Watch>);

impl Watches {
    /// Reads the files for the first time, and applies nothing yet.
    pub(crate) fn start(
        options: &Options,
        registry: &Registry,
        store: &Store,
        is_joining: bool,
    ) -> Result<Self> {
        let stored_pools = match Policy::parse(&registry.policy, &options.modules) {
            Err(error) if options.policy.is_none() => {
                return Err(error).context("cannot use the stored policy; give another with --policy");
            }
            parsed => parsed.ok().map(|_| registry.policy.as_str()),
        };
        let mut watches = Vec::new();
        for (kind, path, stored) in [
            (Kind::Pools, options.policy.clone(), stored_pools),
            (Kind::Autoscale, options.autoscale.policy.clone(), Some(Kind::Autoscale.stored(registry))),
        ] {
            let Some(path) = path else { continue };
            let file =
                PolicyFile { kind, path, source: options.source.clone(), modules: options.modules.clone() };
            watches.push(Watch::start(file, stored, store.clone(), is_joining)?);
        }
        Ok(Watches(watches))
    }

    /// The pools' policy that is about to be applied.
    pub(crate) fn pending_policy(&self) -> Option<String> {
        let watch = self.0.iter().find(|watch| watch.file.kind == Kind::Pools)?;
        let (text, digest) = watch.at_start.as_ref().ok()?;
        (watch.applied != Some(*digest)).then(|| text.clone())
    }

    /// Applies each file that has been edited since this master last applied it.
    pub(crate) async fn apply_at_start(&mut self, shared: &Shared) -> Result<()> {
        for watch in &mut self.0 {
            watch.apply_at_start(shared).await?;
        }
        Ok(())
    }

    /// Applies every further edit. It fails only if the store does.
    pub(crate) async fn run(&mut self, shared: &Shared) -> Result<Infallible> {
        try_join_all(self.0.iter_mut().map(|watch| watch.run(shared))).await?;
        std::future::pending().await
    }
}

/// The watch on one file.
struct Watch {
    file: Arc<PolicyFile>,
    store: Store,
    /// The file's digest when it was last applied, whatever has been applied since.
    applied: Option<Digest>,
    /// The reading that was last acted on.
    handled: Reading,
    /// The file as it was when the master started.
    at_start: Compiled,
    is_joining: bool,
}

impl Watch {
    /// Reads the file for the first time. A bad file stops only a master that has nothing to fall back on.
    ///
    /// `stored` is the stored policy, unless that is bad.
    fn start(file: PolicyFile, stored: Option<&str>, store: Store, is_joining: bool) -> Result<Self> {
        let handled = file.read(None);
        let has_fallback = stored.is_some_and(|text| !text.is_empty());
        let at_start = match file.compile(&handled, !has_fallback) {
            Err(why) if !has_fallback => bail!(why),
            compiled => compiled,
        };
        let applied = store.get(&file.kind.applied_key())?.filter(|_| stored.is_some());
        let mut watch = Watch { file: Arc::new(file), store, applied, handled, at_start, is_joining };
        // A master that joins keeps the cluster's policy, also if it is started again just after getting its vote.
        if is_joining && let Ok((_, digest)) = watch.at_start {
            watch.note_applied(digest)?;
        }
        Ok(watch)
    }

    async fn apply_at_start(&mut self, shared: &Shared) -> Result<()> {
        if let Ok((text, digest)) = &self.at_start {
            let PolicyFile { kind, path, .. } = &*self.file;
            if self.applied == Some(*digest)
                && shared.consensus.with_registry(|registry| kind.stored(registry) != text)
            {
                warn!(
                    "{} is not the cluster's policy, which was changed in another way; the file applies again once it is edited",
                    path.display()
                );
            }
            if self.is_joining {
                return Ok(());
            }
        }
        self.apply(self.at_start.clone(), shared).await
    }

    async fn run(&mut self, shared: &Shared) -> Result<Infallible> {
        let mut last = self.handled.clone();
        let mut polls = 0;
        loop {
            tokio::time::sleep(POLL).await;
            let (file, earlier) = (self.file.clone(), last.clone());
            let reading = blocking(move || file.read(earlier.as_ref().ok())).await;
            polls = if reading == last { POLLS_TO_SETTLE.min(polls + 1) } else { 0 };
            last = reading;
            if polls == POLLS_TO_SETTLE && last != self.handled {
                self.handled = last.clone();
                let (file, reading) = (self.file.clone(), last.clone());
                self.apply(blocking(move || file.compile(&reading, false)).await, shared).await?;
            }
        }
    }

    /// Has the leader put the policy in force, and tells it whether the file has a problem.
    async fn apply(&mut self, compiled: Compiled, shared: &Shared) -> Result<()> {
        let problem = match compiled {
            // A file that is back as it was has not been edited.
            Ok((_, digest)) if self.applied == Some(digest) => None,
            Ok((text, digest)) => {
                let (action, request) = self.file.kind.apply_request(text);
                let answer = shared.run_leader_request(request).await.map(|()| Reply::Done);
                shared.audit_log.record(Actor::default(), action, &answer).await;
                if answer.is_ok() {
                    self.note_applied(digest)?;
                }
                answer.err().map(|refusal| refusal.to_string())
            }
            Err(why) => Some(why),
        };
        let _ = shared.run_leader_request(self.file.kind.status_request(problem.clone())).await;
        if let Some(why) = problem {
            error!("the old policy stays in force: {why}");
        }
        Ok(())
    }

    fn note_applied(&mut self, digest: Digest) -> Result<()> {
        self.applied = Some(digest);
        self.store.put(&self.file.kind.applied_key(), &digest)
    }
}

/// Which of the two policies a file holds.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Pools,
    Autoscale,
}

/// A watched file, and all that is needed to read it.
struct PolicyFile {
    kind: Kind,
    path: PathBuf,
    source: Source,
    modules: Modules,
}

/// What a file held when it was read.
#[derive(Clone, PartialEq)]
enum Contents {
    Pools(tender_policy::Contents),
    Autoscale(String),
}

/// A file's contents, or why it could not be read.
type Reading = Result<Contents, String>;

/// The policy's text as it is to be stored and the file's digest, or why the file cannot be used.
type Compiled = Result<(String, Digest), String>;

impl PolicyFile {
    /// Reads the file, and those that it includes. An `earlier` reading tells which they are, if nothing has changed.
    fn read(&self, earlier: Option<&Contents>) -> Reading {
        let earlier = if let Some(Contents::Pools(earlier)) = earlier { Some(earlier) } else { None };
        let contents = match self.kind {
            Kind::Pools => self.source.read_again(&self.path, earlier).map(Contents::Pools),
            Kind::Autoscale => autoscale::read(&self.path).map(Contents::Autoscale),
        };
        contents.map_err(|error| format!("{error:#}"))
    }

    /// Checks what was read, and logs what does not carry over from another format.
    fn compile(&self, reading: &Reading, may_be_empty: bool) -> Compiled {
        let compile = |contents: &Contents| match contents {
            Contents::Pools(contents) => {
                if !may_be_empty {
                    contents.check_not_empty()?;
                }
                let (document, _) = contents.compile(&self.modules)?;
                for note in &document.notes {
                    warn!("{}: {note}", self.path.display());
                }
                Ok((document.text, contents.digest()))
            }
            Contents::Autoscale(text) => {
                autoscale::compile(text, &self.path).map(|_| (text.clone(), Digest::of(text.as_bytes())))
            }
        };
        compile(reading.as_ref()?).map_err(|error| format!("{error:#}"))
    }
}

impl Kind {
    /// Where the store has the digest of the file as it was last applied.
    fn applied_key(self) -> Key<Digest> {
        match self {
            Kind::Pools => store::POLICY_FILE,
            Kind::Autoscale => store::AUTOSCALE_FILE,
        }
    }

    /// The text of the cluster's policy, which is empty if none has been applied.
    fn stored(self, registry: &Registry) -> &str {
        match self {
            Kind::Pools => &registry.policy,
            Kind::Autoscale => registry.workers.policy.as_deref().unwrap_or_default(),
        }
    }

    /// The request that puts a policy in force, and its entry in the audit log.
    fn apply_request(self, text: String) -> (Action, LeaderRequest) {
        match self {
            Kind::Pools => (Action::policy(&text), LeaderRequest::SetPolicy(text)),
            Kind::Autoscale => (Action::autoscale(Some(&text)), LeaderRequest::SetAutoscale(text)),
        }
    }

    /// The request that tells the leader why the file cannot be used, or that it can.
    fn status_request(self, problem: Option<String>) -> LeaderRequest {
        match self {
            Kind::Pools => LeaderRequest::NotePolicyFile(problem),
            Kind::Autoscale => LeaderRequest::NoteAutoscaleFile(problem),
        }
    }
}
