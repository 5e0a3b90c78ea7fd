//! The parts of the protocol that exist only for the gateways for Mesos. They are released, and so must stay.
//!
//! The types are here. These fields and variants are as much for Mesos alone, but a format fixes their places:
//!
//! | For | Parts |
//! |---|---|
//! | Keeping what Mesos knows and Tender does not | Every `note`, `FrameworkInfo::alias`, `Request::Amend` |
//! | Choosing reserved or unreserved resources | `TaskSpec::unreserved`, `Offer::background`, `Reserve::Replace` |
//! | A scheduler that cannot wait for a recovery | `Call::Watch`, `Notice::{Found, Recovered, AgentLost}` |
//! | Calls that are larger than a message | `Call::Preload` |
//! | Kill policies | `Call::SetGrace`, `ToAgent::SetGrace`, `ToExecutor::SetGrace` |
//! | Checks | `Supervision::plain_check`, `Probe::Https`, `Reason::Found`, `HealthCheck::reports_each_failure` |
//! | Executors | `Process::executor_api`, `FromExecutor::Update` |
//! | The fetcher | Where a `RemoteFile` goes, and whether its archive is kept |

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::codec::Versioned;
use crate::messages::views::ReservationView;
use crate::{Invalid, PoolPath, Quantities, Volume, invalid};

/// What the Mesos gateway calls a framework. Several of one user can have the same name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alias {
    /// The id that the framework has in Mesos.
    pub name: String,
    /// Opaque data that the gateway keeps with the framework.
    pub note: Bytes,
}

/// What it takes to tell which parts of an offer are reserved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OfferContext {
    /// The framework's pool.
    pub pool: PoolPath,
    /// All that the agent has.
    pub total: Quantities,
    /// The reservations for the framework's pool and those above it, each with its note.
    pub reservations: Vec<(ReservationView, Bytes)>,
    /// The volumes of those pools, each with its note, whether or not they are in use.
    pub volumes: Vec<(Volume, Bytes)>,
    /// The notes of the live tasks there of other frameworks that may use one of those reservations.
    pub neighbours: Vec<Bytes>,
}

/// Has the agent present itself to a process as another system's agent would. The agent's core does not read the
/// content.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Mesos)]
pub enum ExecutorApi {
    /// Mesos's API, with what an executor is told as it subscribes. For a command that is empty.
    Mesos(Bytes),
}

/// What a probe has found, with no word of whether that is good. Each value is absent if there was no answer in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Versioned)]
#[original(..=Connected)]
pub enum Finding {
    /// The exit code of a command.
    ExitCode(Option<i32>),
    /// The status of an HTTP response.
    HttpStatus(Option<u16>),
    /// Whether a TCP port took the connection.
    Connected(Option<bool>),
}

/// Checks the size of a note. The error speaks of ids and labels, which is what the Mesos gateway puts there.
pub fn check_note_length(bytes: usize, most: usize) -> Result<(), Invalid> {
    if bytes > most {
        return Err(invalid!("its ids and labels come to {bytes} bytes; the limit is {most}"));
    }
    Ok(())
}
