//! The leaders, deposed ones that do not know it included, and the log that they agree on.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tender_core::state::{Command, Proposal, Registry, Token};
use tender_core::{
    Core, Effect, Event, Keys, Provisioning, RequestAction, RequestId, SessionId, Timeouts, Waiter,
};
use tender_history::{History, Retention};
use tender_policy::{Modules, Policy};
use tender_protocol::messages::PeerKind;
use tender_protocol::messages::agent::{ToAgent, ToMaster};
use tender_protocol::messages::request::Rights;
use tender_protocol::messages::scheduler::Notice;
use tender_protocol::messages::views::{Ending, FrameworkState};
use tender_protocol::{FrameworkId, Refusal, TaskId, Term, Time, Version};

use super::machine::RESOURCES;
use super::network::{self, Down, Up, token_of};
use super::truth::Kept;
use super::{AGENT_TIMEOUT, Env};

/// The pool `p0` takes back its minimum from the others. Past use counts, and every task has a time limit, which is
/// too long to be reached.
const PREEMPTING: &str = "preempt_grace = '200ms'\nhalf_life = '20s'\n[pools.'*']\nmax_time = '1h'\n\
                          [pools.p0]\nmin = '75%'\npreempt_after = '200ms'";

const BOOT_TIMEOUT: Duration = Duration::from_secs(6);
/// How many batches share a write of the history. A repeat can come in the same write as its first, or in a later one.
const BATCHES_PER_WRITE: u64 = 32;

pub(super) struct Masters {
    agreed: Registry,
    history: History,
    /// That of each master's release.
    versions: [Version; 3],
    policy: &'static str,
    leaders: Vec<Leader>,
    /// What leaders had proposed as they died, which a majority may have all the same.
    in_limbo: Vec<Proposal>,
    no_quorum_until: Time,
    /// Whether a leader has proposed to raise the version.
    is_past_return: bool,
}

struct Leader {
    core: Core,
    term: Term,
    /// Which of the masters it is.
    seat: usize,
    /// Whether it has been told of a version that keeps a history.
    is_recording: bool,
    /// Whether it has heard that every master has the newest version.
    is_raising: bool,
    elected: Time,
    proposed: Vec<(Command, Waiter)>,
    stored: VecDeque<(Command, Waiter)>,
    /// As far as it has been told that they are stored.
    kept: Kept,
    schedulers: BTreeMap<SessionId, FrameworkId>,
    /// The live tasks that each agent has listed which is yet to be accepted.
    reports: BTreeMap<SessionId, Vec<TaskId>>,
}

impl Masters {
    pub(super) fn new(env: &mut Env) -> Self {
        let token =
            |kind, rights| Command::CreateToken(Token { digest: token_of(kind), rights, created: Time(0) });
        let commands = vec![
            token(PeerKind::Agent, Rights::Agent),
            token(PeerKind::Scheduler, Rights::Operator),
            token(PeerKind::Client, Rights::Operator),
        ];
        let mut agreed = if env.is_mixed { Registry::default() } else { Registry::of_new_cluster() };
        assert!(agreed.enact(Proposal { term: Term(0), commands }, |_, _| {}));
        env.truth.is_preempting = env.rng.bool();
        env.truth.may_forget_evictions = env.is_mixed;
        let policy = if env.truth.is_preempting { PREEMPTING } else { "" };
        let versions = [(); 3].map(|()| env.upgrade(Version::FIRST));
        Masters {
            agreed,
            history: History::in_memory(Retention::ALL).unwrap(),
            versions,
            policy,
            leaders: Vec::new(),
            in_limbo: Vec::new(),
            no_quorum_until: Time(0),
            is_past_return: false,
        }
    }

    pub(super) fn step(&mut self, env: &mut Env) {
        if env.strikes("no quorum", 0.004) {
            self.no_quorum_until = env.later();
        }
        if self.no_quorum_until <= env.now {
            self.agree(env);
        }
        let restarted = self.change_a_release(env);
        for mut leader in std::mem::take(&mut self.leaders) {
            let is_deposed = leader.is_deposed(env);
            if restarted == Some(leader.seat)
                || env.strikes("a leader crashes", 0.004)
                || is_deposed && env.chance(0.01)
            {
                network::remove_leader(env, leader.term);
                self.in_limbo.push(leader.proposal());
            } else {
                if env.is_mixed
                    && !leader.is_raising
                    && self.versions == [Version::NEWEST; 3]
                    && env.chance(0.1)
                {
                    leader.is_raising = true;
                    self.is_past_return = true;
                    leader.handle(Event::MastersHave(Version::NEWEST), env);
                }
                leader.step(env);
                self.leaders.push(leader);
            }
        }
    }

    /// Gives the master that has been restarted with another release, if any has.
    fn change_a_release(&mut self, env: &mut Env) -> Option<usize> {
        let seat = env.rng.usize(..self.versions.len());
        self.versions[seat] = match self.versions[seat] {
            Version::FIRST if env.chance(0.02) => Version::NEWEST,
            Version::NEWEST
                if env.is_mixed && !self.is_past_return && env.strikes("a master goes back", 0.004) =>
            {
                Version::FIRST
            }
            _ => return None,
        };
        Some(seat)
    }

    fn agree(&mut self, env: &mut Env) {
        if let Some(proposal) = self.in_limbo.pop_if(|_| env.chance(0.2)).filter(|_| env.rng.bool()) {
            enact(&mut self.agreed, &self.history, proposal, env);
        }
        for leader in &mut self.leaders {
            if !leader.proposed.is_empty()
                && env.rng.bool()
                && enact(&mut self.agreed, &self.history, leader.proposal(), env)
            {
                leader.stored.extend(leader.proposed.drain(..));
            }
        }
        let is_vacant = self.leaders.iter().all(|leader| leader.term < self.agreed.term);
        if is_vacant && env.chance(0.1) || env.strikes("a leader is deposed unawares", 0.004) {
            self.agreed.enact(
                Proposal { term: self.agreed.term, commands: vec![Command::Elected(env.now)] },
                |_, _| {},
            );
            let term = self.agreed.term;
            let policy = Policy::parse(self.policy, &Modules::default()).unwrap();
            trace!(env, "{term:?} begins");
            env.truth.term = term;
            let timeouts = Timeouts { agent: AGENT_TIMEOUT, offer: Duration::from_secs(2) };
            let seat = env.rng.usize(..self.versions.len());
            let version = self.agreed.version();
            assert!(version <= self.versions[seat], "a master cannot read the log");
            let mut registry = network::through_codec(version, &self.agreed);
            registry.reindex();
            assert_eq!(registry, self.agreed, "a snapshot comes back changed");
            let mut core = Core::new(registry, policy, timeouts, Keys::for_simulation(), env.now);
            core.set_provisioning(Provisioning::of(RESOURCES.into(), BOOT_TIMEOUT));
            self.leaders.push(Leader {
                core,
                term,
                seat,
                is_recording: version > Version::FIRST,
                is_raising: false,
                elected: env.now,
                proposed: Vec::new(),
                stored: VecDeque::new(),
                kept: env.truth.kept.clone(),
                schedulers: BTreeMap::new(),
                reports: BTreeMap::new(),
            });
            env.network.leaders.push((term, self.versions[seat]));
        }
    }

    pub(super) fn ending_of(&self, framework: FrameworkId) -> Option<Ending> {
        self.agreed.ending_of(framework)
    }

    pub(super) fn unfinished(&self, env: &Env) -> Option<String> {
        let of_leaders = match self.leaders.as_slice() {
            [leader] if leader.term == self.agreed.term => leader.unfinished(),
            _ => Some(format!("the leaders are {:?}", env.network.leaders)),
        };
        let unrecorded = self.agreed.frameworks.iter().find(|(_, framework)| !framework.is_recorded);
        of_leaders.or_else(|| unrecorded.map(|(id, _)| format!("the end of {id} is not recorded")))
    }

    pub(super) fn check_history(&self, env: &mut Env) {
        self.history.flush().unwrap();
        let history = self.history.read().unwrap();
        for (&id, framework) in &self.agreed.frameworks {
            let recorded = history.complete_detail(id, None).unwrap().map(|detail| detail.framework.state);
            assert_eq!(recorded, framework.ending.map(FrameworkState::Ended), "{id} is recorded wrongly");
        }
        for _ in 0..env.truth.accounts.check(&history, self.agreed.term) {
            env.truth.note("a task cannot be known");
        }
    }
}

fn enact(agreed: &mut Registry, history: &History, proposal: Proposal, env: &mut Env) -> bool {
    let logged = network::through_codec(agreed.version().max(proposal.version()), &proposal);
    assert_eq!(logged, proposal, "the leader would apply another command than its followers");
    let counts = agreed.enact(logged, |number, batch| {
        history.enqueue(number, batch);
        if number.is_multiple_of(BATCHES_PER_WRITE) {
            history.flush().unwrap();
        }
    });
    for command in proposal.commands.iter().filter(|_| counts) {
        trace!(env, "stored {command:?}");
        env.truth.stored(command, env.now);
    }
    counts
}

impl Leader {
    fn is_deposed(&self, env: &Env) -> bool {
        self.term < env.truth.term
    }

    fn unfinished(&self) -> Option<String> {
        let unstored = self.proposed.first().or(self.stored.front());
        self.core
            .audit_at_rest()
            .err()
            .or_else(|| unstored.map(|(command, _)| format!("{command:?} is being stored")))
    }

    fn proposal(&self) -> Proposal {
        Proposal {
            term: self.term,
            commands: self.proposed.iter().map(|(command, _)| command.clone()).collect(),
        }
    }

    fn step(&mut self, env: &mut Env) {
        let mut sessions = network::sessions_of(env, self.term);
        env.rng.shuffle(&mut sessions);
        for session in sessions {
            while let Some(message) = network::receive_up(env, session) {
                self.handle(event_for(session, message), env);
            }
        }
        while let Some((command, waiter)) = self.stored.pop_front_if(|_| env.chance(0.8)) {
            self.kept.follow(&command);
            self.is_recording |= matches!(command, Command::RaiseVersion(_));
            self.handle(Event::Stored(command, waiter), env);
        }
        for (_, order, outcome) in
            Vec::from_iter(env.calls.outcomes.extract_if(.., |(term, ..)| *term == self.term))
        {
            self.handle(Event::Provided(order, outcome), env);
        }
        // The autoscaler's rounds have no deadline, as a real leader is woken often enough.
        if self.core.next_deadline().is_some_and(|deadline| deadline <= env.now) || env.chance(0.02) {
            self.advance(env);
        }
    }

    fn handle(&mut self, event: Event, env: &mut Env) {
        trace!(env, "{:?} < {event:?}", self.term);
        if let Event::FromAgent(session, message) = &event {
            self.note_heard(*session, message, env);
        }
        self.core.handle(event, env.now);
        self.advance(env);
    }

    fn note_heard(&mut self, session: SessionId, message: &ToMaster, env: &mut Env) {
        match message {
            ToMaster::Holds(task, _) if !task.state.is_terminal() => {
                self.reports.entry(session).or_default().push(task.id);
            }
            ToMaster::Status(status) if status.state.is_terminal() => {
                env.truth.accounts.noticed_in(status.task, self.term);
            }
            _ => {}
        }
    }

    fn note_said(&mut self, session: SessionId, message: &ToAgent, env: &mut Env) {
        let accounts = &mut env.truth.accounts;
        match message {
            ToAgent::Launch { task, .. } => {
                accounts.launched_in(task.id, self.term);
                if self.is_recording {
                    accounts.known_in(task.id, self.term);
                }
            }
            ToAgent::Registered(_) if self.is_recording => {
                for task in self.reports.remove(&session).unwrap_or_default() {
                    accounts.known_in(task, self.term);
                }
            }
            ToAgent::Recorded(tasks) if !self.is_recording => {
                accounts.forgotten_by_agent(tasks.iter().copied());
            }
            _ => {}
        }
    }

    fn advance(&mut self, env: &mut Env) {
        self.core.advance(env.now);
        self.core.audit().unwrap();
        let is_deposed = self.is_deposed(env);
        for effect in Vec::from_iter(self.core.take_effects()) {
            trace!(env, "{:?} > {effect:?}", self.term);
            match effect {
                Effect::Archive(_) => unreachable!("the simulated workers have no output to keep"),
                Effect::Welcome(session, term) => network::send_down(env, session, Down::Welcome(term)),
                Effect::ToAgent(session, message) => {
                    self.note_said(session, &message, env);
                    network::send_down(env, session, Down::Agent(message));
                }
                Effect::Notice(session, notice) => {
                    match &notice {
                        Notice::Subscribed(instance, _) => {
                            _ = self.schedulers.insert(session, instance.framework);
                        }
                        Notice::Offer(offer) => {
                            env.truth.check_offer(offer, self.schedulers[&session], &self.kept);
                        }
                        _ => {}
                    }
                    network::send_down(env, session, Down::Notice(notice));
                }
                // The server asks a majority before it lets the core judge a token that is unknown to it.
                Effect::Close(session, Refusal::UnknownToken) if is_deposed => {
                    network::close(env, session, None);
                }
                Effect::Close(session, refusal) => network::close(env, session, Some(refusal)),
                Effect::Answer(RequestId(session), permit) => {
                    let reply = |permit| {
                        if let RequestAction::Reply(reply) = permit {
                            reply
                        } else {
                            unreachable!("{permit:?}")
                        }
                    };
                    network::send_down(env, SessionId(session), Down::Answer(permit.map(reply)));
                }
                Effect::Provide(order) => env.calls.orders.push((self.term, order)),
                Effect::Store(command, waiter) => {
                    let gives_up_tasks = matches!(command, Command::LoseAgent(..) | Command::StopWaiting(..));
                    assert!(
                        !gives_up_tasks || self.elected + AGENT_TIMEOUT <= env.now,
                        "{command:?} came too soon"
                    );
                    self.proposed.push((command, waiter));
                }
            }
        }
    }
}

fn event_for(session: SessionId, message: Up) -> Event {
    // A client has one question open at a time.
    let id = RequestId(session.0);
    match message {
        Up::Hello(kind, token, term, version) => Event::Connected { session, token, kind, term, version },
        Up::Request(request) => Event::Request { session, id, request },
        Up::Submit(submission) => Event::Submission { session, id, submission, are_files_safe: true },
        Up::Agent(message) => Event::FromAgent(session, message),
        Up::Call(call) => Event::Call(session, call),
        Up::Closed => Event::Disconnected { session, silent_for: Duration::ZERO },
    }
}
