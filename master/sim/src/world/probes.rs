//! How tests look into a world.

use tender_core::{Effect, Event, LeaderRequest, RequestAction, RequestId, SessionId};
use tender_protocol::messages::PeerKind;
use tender_protocol::messages::request::{Reply, Request, Rights};
use tender_protocol::{Digest, Waiting};

use super::{Job, World};

impl World {
    /// Audits the core, and gives each job's running and pending tasks, and why it waits.
    pub(crate) fn audit(&mut self) -> Result<Vec<(u64, u64, Option<Waiting>)>, String> {
        self.core.audit().map_err(|fault| format!("at {:?}: {fault}", self.now))?;
        let row = |job: &Job| {
            let why = job.instance.and_then(|instance| self.core.why(instance.framework));
            (job.outcome.running, job.outcome.pending, why)
        };
        Ok(self.jobs.iter().map(row).collect())
    }

    /// What the core answers a client that only reads.
    pub(crate) fn request(&mut self, request: Request) -> Reply {
        let (session, id, token) = (SessionId(u64::MAX), RequestId(0), Digest::of(b"reader"));
        let create = LeaderRequest::CreateToken(token, Rights::Operator);
        self.tell(Event::LeaderRequest(id, create));
        self.deliver();
        self.connect(session, token, PeerKind::Client);
        self.tell(Event::Request { session, id, request });
        let answer = self.core.take_effects().last();
        self.tell(Event::Disconnected { session, silent_for: Default::default() });
        match answer {
            Some(Effect::Answer(_, Ok(RequestAction::Reply(reply)))) => reply,
            other => panic!("the core has answered {other:?}"),
        }
    }
}
