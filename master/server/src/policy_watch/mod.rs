//! Following a policy file, at the start and as it is edited.
//!
//! An edit on any master goes to the leader. An election applies nothing, so a stale file undoes nothing.

mod files;

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use tender_core::LeaderRequest;
use tender_core::state::Registry;
use tender_protocol::Digest;
use tender_protocol::messages::request::Reply;
use tender_sys::blocking;
use tracing::{error, warn};

use crate::audit_log::{Action, Actor};
use crate::rpc::Shared;
use crate::store::{Key, Store};

pub(crate) use files::Watches;

/// Polling sees a file that is replaced, behind a link or on a network as well as one that is written to.
const POLL: Duration = Duration::from_millis(250);
/// A file must be the same for this many more polls, or it may be half written.
const POLLS_TO_SETTLE: u32 = 4;

/// A kind of policy.
trait File: Send + Sync + 'static {
    type Contents: Clone + PartialEq + Send;
    /// Where the store has [`Watch::applied`].
    const APPLIED: Key<Digest>;

    fn path(&self) -> &Path;
    fn read(&self) -> Result<Self::Contents>;
    /// Gives the text to be stored, and the file's digest.
    fn compile(&self, contents: &Self::Contents, may_be_empty: bool) -> Result<(String, Digest)>;
    fn stored(registry: &Registry) -> &str;
    fn application(text: String) -> (Action, LeaderRequest);
    fn complaint(why: Option<String>) -> LeaderRequest;

    fn look(&self) -> Sight<Self> {
        self.read().map_err(|error| format!("{error:#}"))
    }

    fn judge(&self, sight: &Sight<Self>, may_be_empty: bool) -> Verdict {
        self.compile(sight.as_ref()?, may_be_empty).map_err(|error| format!("{error:#}"))
    }
}

/// What was read, or why nothing could be.
type Sight<F> = Result<<F as File>::Contents, String>;

/// The policy's text and the file's digest, or why it cannot be used.
type Verdict = Result<(String, Digest), String>;

struct Watch<F: File> {
    file: Arc<F>,
    store: Store,
    /// What the file was when it was last applied, whatever has been applied since.
    applied: Option<Digest>,
    /// What was last acted on.
    handled: Sight<F>,
    /// On the file as it was at the start.
    first_verdict: Verdict,
    is_joining: bool,
}

impl<F: File> Watch<F> {
    /// A bad file stops only a master that has nothing to fall back on. `usable` is the stored policy, unless that is bad.
    fn start(file: F, usable: Option<&str>, store: Store, is_joining: bool) -> Result<Self> {
        let (handled, has_fallback) = (file.look(), usable.is_some_and(|text| !text.is_empty()));
        let first_verdict = match file.judge(&handled, !has_fallback) {
            Err(why) if !has_fallback => bail!(why),
            verdict => verdict,
        };
        let applied = store.get(&F::APPLIED)?.filter(|_| usable.is_some());
        let mut watch = Watch { file: Arc::new(file), store, applied, handled, first_verdict, is_joining };
        // One that joins keeps the cluster's policy, also if it is started again just after getting its vote.
        if let (true, &Ok((_, digest))) = (is_joining, &watch.first_verdict) {
            watch.note_applied(digest)?;
        }
        Ok(watch)
    }

    /// The policy that is about to be applied.
    fn replacement(&self) -> Option<String> {
        self.first_verdict
            .clone()
            .ok()
            .filter(|&(_, digest)| self.applied != Some(digest))
            .map(|(text, _)| text)
    }

    /// Applies the file if it has been edited since this master last did.
    async fn apply_first_sight(&mut self, shared: &Shared) -> Result<()> {
        if let Ok((text, digest)) = &self.first_verdict {
            if self.applied == Some(*digest)
                && shared.consensus.with_registry(|registry| F::stored(registry) != text)
            {
                warn!(
                    "{} is not the cluster's policy, and applies only once it is edited",
                    self.file.path().display()
                );
            }
            if self.is_joining {
                return Ok(());
            }
        }
        self.act_on(self.first_verdict.clone(), shared).await
    }

    async fn run(mut self, shared: &Shared) -> Result<Infallible> {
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
                let (action, leader_request) = F::application(text);
                let answer = shared.run_leader_request(leader_request).await.map(|()| Reply::Done);
                shared.audit_log.record(Actor::default(), action, &answer).await;
                match answer {
                    Ok(_) => self.note_applied(digest).map(|()| None)?,
                    Err(refusal) => Some(refusal.to_string()),
                }
            }
            Err(why) => Some(why),
        };
        let _ = shared.run_leader_request(F::complaint(complaint.clone())).await;
        complaint.inspect(|why| error!("the old policy stays in force: {why}"));
        Ok(())
    }

    fn note_applied(&mut self, digest: Digest) -> Result<()> {
        self.applied = Some(digest);
        self.store.put(&F::APPLIED, &digest)
    }
}
