//! Telling an agent that has started again from a copy of its folder, as on a cloned machine. Both have its key.
//!
//! One that starts in the same folder of the same running machine has the folder's lock, so the earlier process has
//! ended. Any other must wait while that process is connected, and is turned away if it answers.

use tender_protocol::messages::agent::ToAgent;
use tender_protocol::{AgentId, Name, Refusal};

use super::recovery::NOBODY;
use super::{Core, Presence};

/// Where an agent's process runs.
#[derive(Default)]
pub(super) struct Seat {
    /// An agent of version 1 does not say.
    place: Option<Place>,
    /// Another that has claimed the agent, and whether this one has been heard since.
    rival: Option<(Place, bool)>,
}

/// With the host, as a machine that is cloned while it runs differs in nothing else.
type Place = (u64, Name);

impl Seat {
    pub(super) fn new(number: Option<u64>, host: Name) -> Self {
        Seat { place: number.map(|number| (number, host)), rival: None }
    }

    pub(super) fn note_sign_of_life(&mut self) {
        self.rival.iter_mut().for_each(|(_, is_refuted)| *is_refuted = true);
    }
}

impl Core {
    /// A clone may start while the original is away, as at an election. It has no tasks to lose by waiting for that.
    pub(super) fn check_absent_holder(&self, id: AgentId, host: &Name) -> Result<(), Refusal> {
        let own_host = &self.registry.agents[&id].info.host;
        if matches!(self.agents[&id].presence, Presence::Away { .. }) && own_host != host {
            return Err(Refusal::Unavailable(format!("{id} may yet come back from {own_host}")));
        }
        Ok(())
    }

    pub(super) fn check_seat(&mut self, id: AgentId, claimed: &Seat) -> Result<(), Refusal> {
        let connected = self.agents.get_mut(&id).filter(|agent| agent.presence.session().is_some());
        let (Some(holder), Some(claimed)) = (connected.map(|agent| &mut agent.seat), &claimed.place) else {
            return Ok(());
        };
        if holder.place.as_ref().is_none_or(|place| place == claimed) {
            return Ok(());
        }
        if holder.rival.take() == Some((claimed.clone(), true)) {
            return Err(Refusal::Superseded);
        }
        holder.rival = Some((claimed.clone(), false));
        // It answers this at once, and has nothing to send.
        self.send_to_agent(id, ToAgent::Resend(NOBODY));
        Err(Refusal::Unavailable(format!("{id} is still connected from another folder or boot")))
    }
}
