//! Telling an agent that has started again from a copy of its directory, as on a cloned machine. Both have its key.
//!
//! A process that starts in the same directory of the same running machine has that directory's lock, so the earlier
//! process has ended. Any other must wait while that process is connected, and is turned away if it answers.

use tender_protocol::Name;

/// Where an agent's process runs.
#[derive(Default)]
pub(crate) struct Seat {
    /// The location of the process, which an agent of version 1 does not tell.
    place: Option<Location>,
    /// Another process that has claimed the agent, and whether this one has been heard since.
    rival: Option<(Location, bool)>,
}

/// The number of a seat, with its host, as a machine that is cloned while it runs differs in nothing else.
type Location = (u64, Name);

/// What a process is that claims a connected agent.
pub(crate) enum Claimant {
    /// The agent itself, started again.
    Successor,
    /// A copy, since the connected process has answered after its first claim.
    Clone,
    /// Either of the two, depending on whether the connected process answers.
    Undecided,
}

impl Seat {
    pub(crate) fn new(number: Option<u64>, host: Name) -> Self {
        Seat { place: number.map(|number| (number, host)), rival: None }
    }

    /// Judges another process's claim to the agent, while the process in this seat is connected.
    pub(crate) fn judge(&mut self, claimed: &Seat) -> Claimant {
        let Some(claimed) = &claimed.place else { return Claimant::Successor };
        if self.place.as_ref().is_none_or(|place| place == claimed) {
            return Claimant::Successor;
        }
        if self.rival.take() == Some((claimed.clone(), true)) {
            return Claimant::Clone;
        }
        self.rival = Some((claimed.clone(), false));
        Claimant::Undecided
    }

    pub(crate) fn note_sign_of_life(&mut self) {
        if let Some((_, is_refuted)) = &mut self.rival {
            *is_refuted = true;
        }
    }
}
