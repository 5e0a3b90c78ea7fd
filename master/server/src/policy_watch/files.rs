//! The two kinds of file that a master can watch: the pools' policy, and the autoscaler's.

use std::path::PathBuf;

use anyhow::Result;
use tender_core::LeaderRequest;
use tender_core::state::Registry;
use tender_policy::{Modules, Source, autoscale};
use tender_protocol::Digest;
use tracing::warn;

use crate::audit_log::Action;
use crate::store::{self, Key};

/// Which of the two policies a file holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Pools,
    Autoscale,
}

/// A watched file, and all that is needed to read it.
pub(super) struct PolicyFile {
    pub(super) kind: Kind,
    pub(super) path: PathBuf,
    pub(super) source: Source,
    pub(super) modules: Modules,
}

/// What a file held when it was read.
#[derive(Clone, PartialEq)]
pub(super) enum Contents {
    Pools(tender_policy::Contents),
    Autoscale(String),
}

/// A file's contents, or why it could not be read.
pub(super) type Reading = Result<Contents, String>;

/// The policy's text as it is to be stored and the file's digest, or why the file cannot be used.
pub(super) type Compiled = Result<(String, Digest), String>;

impl PolicyFile {
    pub(super) fn read(&self) -> Reading {
        let contents = match self.kind {
            Kind::Pools => self.source.read(&self.path).map(Contents::Pools),
            Kind::Autoscale => autoscale::read(&self.path).map(Contents::Autoscale),
        };
        contents.map_err(|error| format!("{error:#}"))
    }

    /// Checks what was read, and logs what does not carry over from another format.
    pub(super) fn compile(&self, reading: &Reading, may_be_empty: bool) -> Compiled {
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
    pub(super) fn applied_key(self) -> Key<Digest> {
        match self {
            Kind::Pools => store::POLICY_FILE,
            Kind::Autoscale => store::AUTOSCALE_FILE,
        }
    }

    /// The text of the cluster's policy, which is empty if none has been applied.
    pub(super) fn stored(self, registry: &Registry) -> &str {
        match self {
            Kind::Pools => &registry.policy,
            Kind::Autoscale => registry.workers.policy.as_deref().unwrap_or_default(),
        }
    }

    /// The request that puts a policy in force, and its entry in the audit log.
    pub(super) fn apply_request(self, text: String) -> (Action, LeaderRequest) {
        match self {
            Kind::Pools => (Action::policy(&text), LeaderRequest::SetPolicy(text)),
            Kind::Autoscale => (Action::autoscale(Some(&text)), LeaderRequest::SetAutoscale(text)),
        }
    }

    /// The request that tells the leader why the file cannot be used, or that it can.
    pub(super) fn status_request(self, problem: Option<String>) -> LeaderRequest {
        match self {
            Kind::Pools => LeaderRequest::NotePolicyFile(problem),
            Kind::Autoscale => LeaderRequest::NoteAutoscaleFile(problem),
        }
    }
}
