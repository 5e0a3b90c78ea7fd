//! Connections as QUIC gives them: in order, but late, and cut at any point, with each end finding out in its own
//! time. Messages that a peer may send twice are duplicated too.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tender_core::SessionId;
use tender_protocol::messages::PeerKind;
use tender_protocol::messages::agent::{ToAgent, ToMaster};
use tender_protocol::messages::request::{Answer, Request};
use tender_protocol::messages::scheduler::{Call, Notice};
use tender_protocol::messages::submission::Submission;
use tender_protocol::{Digest, Refusal, Term, Time, Version, codec};

use super::Env;

#[derive(Clone, Debug)]
pub(super) enum Up {
    Hello(PeerKind, Digest, Term, Version),
    Agent(ToMaster),
    Call(Call),
    Request(Request),
    Submit(Submission),
    Closed,
}

#[derive(Clone, Debug)]
pub(super) enum Down {
    Welcome(Term),
    Agent(ToAgent),
    Notice(Notice),
    Answer(Answer),
    Closed(Option<Refusal>),
}

#[derive(Default)]
pub(super) struct Network {
    /// The terms and versions of the masters that take themselves to lead, the latest last.
    pub(super) leaders: Vec<(Term, Version)>,
    wires: BTreeMap<SessionId, Wire>,
    sessions: u64,
}

struct Wire {
    leader: Term,
    version: Version,
    up: Lane<Up>,
    down: Lane<Down>,
}

struct Lane<T> {
    queue: VecDeque<T>,
    stalled_until: Time,
    is_cut: bool,
}

impl<T: Clone> Lane<T> {
    fn new() -> Self {
        Lane { queue: VecDeque::new(), stalled_until: Time(0), is_cut: false }
    }

    fn send(&mut self, message: T, is_doubled: bool) {
        if !self.is_cut {
            self.queue.extend(std::iter::repeat_n(message, 1 + usize::from(is_doubled)));
        }
    }

    fn cut(&mut self, last: T, rng: &mut fastrand::Rng) {
        if !std::mem::replace(&mut self.is_cut, true) {
            self.queue.truncate(rng.usize(..=self.queue.len()));
            self.queue.push_back(last);
        }
    }

    fn receive(&mut self, now: Time, rng: &mut fastrand::Rng) -> Option<T> {
        self.queue.pop_front_if(|_| self.stalled_until <= now && rng.f64() < 0.9)
    }
}

/// The token of all peers of this kind, except drivers.
pub(super) fn token_of(kind: PeerKind) -> Digest {
    Digest([kind as u8; 32])
}

/// What a reader of this version gets. No core may send or store what that reader could not.
pub(super) fn through_codec<T: Serialize + DeserializeOwned + Debug>(version: Version, value: &T) -> T {
    let bytes = codec::encode(version, value).unwrap_or_else(|_| panic!("version {version} lacks {value:?}"));
    codec::decode(version, &bytes).unwrap()
}

pub(super) fn disturb(env: &mut Env) {
    env.network.wires.retain(|_, wire| {
        !(wire.up.is_cut && wire.up.queue.is_empty() && wire.down.is_cut && wire.down.queue.is_empty())
    });
    for session in env.network.wires.keys().copied().collect::<Vec<_>>() {
        let stalls_up = env.strikes("delay", 0.003);
        let stalls_down = env.strikes("delay", 0.003);
        let until = env.later();
        env.network.wires.entry(session).and_modify(|wire| {
            wire.up.stalled_until = if stalls_up { until } else { wire.up.stalled_until };
            wire.down.stalled_until = if stalls_down { until } else { wire.down.stalled_until };
        });
        if env.strikes("broken connection", 0.006) {
            close(env, session, None);
        }
    }
}

pub(super) fn close(env: &mut Env, session: SessionId, refusal: Option<Refusal>) {
    if let Some(wire) = env.network.wires.get_mut(&session) {
        wire.up.cut(Up::Closed, &mut env.rng);
        wire.down.cut(Down::Closed(refusal), &mut env.rng);
    }
}

pub(super) fn sessions_of(env: &Env, leader: Term) -> Vec<SessionId> {
    env.network.wires.iter().filter(|(_, wire)| wire.leader == leader).map(|(&session, _)| session).collect()
}

pub(super) fn remove_leader(env: &mut Env, leader: Term) {
    env.network.leaders.retain(|&(term, _)| term != leader);
    for session in sessions_of(env, leader) {
        close(env, session, None);
        env.network.wires.entry(session).and_modify(|wire| wire.up.queue.clear());
    }
}

pub(super) fn receive_up(env: &mut Env, session: SessionId) -> Option<Up> {
    env.network.wires.get_mut(&session)?.up.receive(env.now, &mut env.rng)
}

pub(super) fn send_down(env: &mut Env, session: SessionId, message: Down) {
    let may_repeat = matches!(
        message,
        Down::Notice(Notice::Status { .. })
            | Down::Agent(
                ToAgent::Launch { .. }
                    | ToAgent::Kill(..)
                    | ToAgent::Acknowledge { .. }
                    | ToAgent::Recorded(_)
                    | ToAgent::RepeatUnrecorded
            )
    );
    let is_doubled = may_repeat && env.strikes("duplicate", 0.02);
    let Some(wire) = env.network.wires.get_mut(&session) else { return };
    let message = match message {
        Down::Agent(message) => Down::Agent(through_codec(wire.version, &message)),
        Down::Notice(notice) => Down::Notice(through_codec(wire.version, &notice)),
        Down::Answer(answer) => Down::Answer(through_codec(wire.version, &answer)),
        Down::Welcome(_) | Down::Closed(_) => message,
    };
    wire.down.send(message, is_doubled);
}

/// A peer's end of its connection. It keeps the rule of the real search for a leader: never a leader before the latest seen.
pub(super) struct Dialler {
    kind: PeerKind,
    token: Digest,
    term: Term,
    version: Version,
    session: Option<SessionId>,
    is_welcome: bool,
    cut_off_until: Time,
}

impl Dialler {
    pub(super) fn new(kind: PeerKind, term: Term, version: Version) -> Self {
        Dialler {
            kind,
            token: token_of(kind),
            term,
            version,
            session: None,
            is_welcome: false,
            cut_off_until: Time(0),
        }
    }

    pub(super) fn with_token(self, token: Digest) -> Self {
        Dialler { token, ..self }
    }

    pub(super) fn is_of_driver(&self) -> bool {
        self.token != token_of(self.kind)
    }

    pub(super) fn send(&self, env: &mut Env, message: Up) {
        let may_repeat = matches!(
            message,
            Up::Agent(ToMaster::Status(_) | ToMaster::Unrecorded(_))
                | Up::Call(Call::Accept(_) | Call::Acknowledge { .. } | Call::Kill(_) | Call::Reconcile(_))
        );
        let is_doubled = may_repeat && env.strikes("duplicate", 0.02);
        let session = self.session.filter(|_| self.is_welcome);
        let Some(wire) = session.and_then(|session| env.network.wires.get_mut(&session)) else { return };
        let message = match message {
            Up::Agent(ToMaster::Fault(_) | ToMaster::Unrecorded(_)) if wire.version == Version::FIRST => {
                return;
            }
            Up::Agent(message) => Up::Agent(through_codec(wire.version, &message)),
            Up::Call(call) => Up::Call(through_codec(wire.version, &call)),
            Up::Request(request) => Up::Request(through_codec(wire.version, &request)),
            Up::Submit(submission) => Up::Submit(through_codec(wire.version, &submission)),
            Up::Hello(..) | Up::Closed => message,
        };
        wire.up.send(message, is_doubled);
    }

    pub(super) fn receive(&mut self, env: &mut Env) -> Option<Down> {
        let Some(session) = self.session else { return self.dial(env) };
        let wire = env.network.wires.get_mut(&session)?;
        let is_outdated = env.network.leaders.last().is_some_and(|&(latest, _)| latest > wire.leader);
        let message = wire.down.receive(env.now, &mut env.rng);
        match message {
            Some(Down::Welcome(term)) => {
                self.term = term;
                self.is_welcome = true;
            }
            Some(Down::Closed(_)) => self.hang_up(env),
            Some(_) => {}
            None if is_outdated && env.chance(0.03)
                || env.strikes("a peer gives up on its connection", 0.004) =>
            {
                self.hang_up(env);
                return Some(Down::Closed(None));
            }
            None if env.strikes("partition", 0.002) => {
                self.cut_off_until = env.later();
                close(env, session, None);
            }
            None => {}
        }
        message
    }

    /// Ends the connection, as the peer then learns like any other end.
    pub(super) fn break_off(&self, env: &mut Env) {
        if let Some(session) = self.session {
            close(env, session, None);
        }
    }

    /// What it has sent may still arrive, even after what it sends on its next connection.
    pub(super) fn hang_up(&mut self, env: &mut Env) {
        self.is_welcome = false;
        if let Some(session) = self.session.take() {
            close(env, session, None);
            let until =
                if env.strikes("late packets of a closed connection", 0.3) { env.later() } else { Time(0) };
            env.network.wires.entry(session).and_modify(|wire| {
                wire.down.queue.clear();
                wire.up.stalled_until = wire.up.stalled_until.max(until);
            });
        }
    }

    fn dial(&mut self, env: &mut Env) -> Option<Down> {
        let (leader, of_leader) =
            *env.rng.choice(&env.network.leaders).filter(|_| self.cut_off_until <= env.now)?;
        env.network.sessions += 1;
        let session = SessionId(env.network.sessions);
        let mut up = Lane::new();
        let version = self.version.min(of_leader);
        up.send(Up::Hello(self.kind, self.token, self.term, version), false);
        env.network.wires.insert(session, Wire { leader, version, up, down: Lane::new() });
        self.session = Some(session);
        None
    }
}
