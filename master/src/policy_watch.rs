//! Following the policy file, at the start and as it is edited.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tender_protocol::Digest;
use tender_protocol::io::{InboxSender, blocking};
use tracing::warn;

use crate::Options;
use crate::core::Event;
use crate::driver::Input;
use crate::policy::{Contents, Modules, Policy, Source};
use crate::registry::Command;
use crate::store::Store;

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

pub(crate) struct Watch {
    file: Arc<PolicyFile>,
    /// What was last acted on.
    handled: Sight,
    /// Why it is not in force, if the core has yet to hear of that.
    error: Option<String>,
}

impl PolicyFile {
    fn look(&self) -> Sight {
        self.source.read(&self.path).map_err(|error| format!("{error:#}"))
    }

    fn judge(&self, sight: &Sight, may_be_empty: bool) -> Result<(String, Digest), String> {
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

/// The policy to start with: the file's if that has been edited since it was stored, and otherwise the stored one.
///
/// A bad file stops only a master that has nothing to fall back on.
pub(crate) fn start(options: &Options, store: &mut Store) -> Result<(Policy, Option<Watch>)> {
    let stored = |store: &Store| Policy::parse(&store.registry().policy, &options.modules);
    let mut watch = None;
    if let Some(path) = options.policy.clone() {
        let file = PolicyFile { path, source: options.source.clone(), modules: options.modules.clone() };
        let (handled, mut error) = (file.look(), None);
        let has_fallback = !store.registry().policy.is_empty() && stored(store).is_ok();
        match file.judge(&handled, !has_fallback) {
            Ok((_, digest)) if store.registry().policy_file == Some(digest) && stored(store).is_ok() => {}
            Ok((text, digest)) => store.append([Command::SetPolicy { text, file: Some(digest) }])?,
            Err(why) if has_fallback => error = Some(why),
            Err(why) => anyhow::bail!(why),
        }
        watch = Some(Watch { file: Arc::new(file), handled, error });
    }
    Ok((stored(store).context("cannot use the stored policy; give another with --policy")?, watch))
}

impl Watch {
    /// Never returns.
    pub(crate) async fn run(mut self, inbox: InboxSender<Input>) {
        if let Some(why) = self.error.take() {
            inbox.send(Input::Event(Event::PolicyFile(Err(why)))).await;
        }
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
                let outcome = blocking(move || file.judge(&sight, false)).await;
                inbox.send(Input::Event(Event::PolicyFile(outcome))).await;
            }
        }
    }
}
