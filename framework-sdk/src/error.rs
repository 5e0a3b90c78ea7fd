//! The SDK's one error type.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use tender_net::LinkError;

use crate::{AccessError, Invalid, Refusal, TaskId};

/// What can go wrong for a scheduler or an executor. A task's failure is a [`Status`](crate::Status) instead.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The access file is missing or cannot be used.
    #[error(transparent)]
    Access(#[from] AccessError),
    /// An argument breaks a rule or a limit.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// The master, or an executor's agent, does not answer.
    #[error("{0}")]
    Unreachable(String),
    /// The master's certificate is not from the access file's cluster.
    #[error("{0}")]
    Untrusted(String),
    /// The master or the agent said no.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// A file could not be read to be shipped.
    #[error("cannot ship {}: {cause}", path.display())]
    File {
        /// The file that could not be shipped.
        path: PathBuf,
        /// What went wrong.
        cause: Arc<io::Error>,
    },
    /// The task has ended, or is not this scheduler's.
    #[error("{0} is not a live task of this scheduler")]
    NotLive(TaskId),
    /// [`Executor::connect`](crate::executor::Executor::connect) was called in a process that no agent started
    /// as an executor.
    #[error("this program was not started as an executor by a Tender agent")]
    NotAnExecutor,
    /// Part of a task's output, of this many bytes, was rotated away, or could not be stored.
    #[error("{0} bytes of the output are missing")]
    OutputMissing(u64),
    /// The source of an [`Input`](crate::Input) has failed.
    #[error("cannot read the standard input: {0}")]
    Input(Arc<io::Error>),
    /// A copy from a sandbox could not be written.
    #[error("cannot write {}: {cause}", path.display())]
    Save {
        /// The file or the directory that could not be written.
        path: PathBuf,
        /// What went wrong.
        cause: Arc<io::Error>,
    },
}

impl Error {
    /// Whether trying again may help, as after a change of leader.
    pub fn is_transient(&self) -> bool {
        match self {
            Error::Unreachable(_) => true,
            Error::Refused(refusal) => !refusal.is_final(),
            _ => false,
        }
    }

    /// Converts an error of the transport. It is not a `From`, which would make that type part of the SDK's API.
    pub(crate) fn from_link(error: LinkError) -> Self {
        match error {
            LinkError::Refused(refusal) => Error::Refused(refusal),
            LinkError::Untrusted { .. } => Error::Untrusted(error.to_string()),
            LinkError::Unreachable { .. } | LinkError::Leaderless(_) | LinkError::Broken(_) => {
                Error::Unreachable(error.to_string())
            }
        }
    }
}
