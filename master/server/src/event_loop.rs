//! The task that owns the core while this master leads: it feeds it events, and carries out its effects.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use tender_core::state::{Command, Proposal, Registry};
use tender_core::{
    Core, Effect, Event, Keys, ProviderCall, RequestId, SAMPLE_INTERVAL, SessionId, Timeouts, Waiter,
};
use tender_net::{Inbox, InboxSender};
use tender_policy::Policy;
use tender_protocol::{Term, codec};
use tender_sys::{Backoff, Clock};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tracing::{info, warn};

use crate::provider::Provider;
use crate::raft::{BATCH_BYTES, Consensus};
use crate::rpc::{AnswerSender, Input, LeaderState, Shared};
use crate::{AccessFiles, Options};

struct EventLoop {
    core: Core,
    leader_state: Arc<LeaderState>,
    consensus: Arc<Consensus>,
    /// Bounded by those who wait: an agent, a framework or a request has few commands at a time.
    proposals: mpsc::UnboundedSender<(Command, Waiter)>,
    /// The core has few open at a time.
    orders: mpsc::UnboundedSender<Box<ProviderCall>>,
    answers: HashMap<RequestId, AnswerSender>,
    requests: u64,
}

/// How this master gets workers.
pub(crate) struct Supply {
    pub(crate) provider: Option<Provider>,
    /// A worker cannot be started before they are written.
    pub(crate) access_files: watch::Receiver<Option<AccessFiles>>,
}

/// Runs a new core for each term in which this master leads.
///
/// `replacement` is for a stored policy that names modules which this master lacks.
pub(crate) async fn lead_when_elected(
    shared: &Shared,
    options: &Options,
    replacement: Option<String>,
    supply: &Supply,
) -> Result<Infallible> {
    let consensus = &shared.consensus;
    let mut backoff = Backoff::default();
    loop {
        consensus.until_leading(true).await;
        let clock = Clock::start();
        let begun = tokio::select! {
            registry = consensus.begin_term(clock.now()) => registry,
            () = consensus.until_leading(false) => None,
        };
        let Some(registry) = begun else {
            backoff.wait().await;
            continue;
        };
        let parse = |text: &str| Policy::parse(text, &options.modules);
        let policy =
            parse(&registry.policy).or_else(|error| replacement.as_deref().map_or(Err(error), parse));
        let policy = policy.context("cannot use the stored policy; give another with --policy")?;
        info!("leading the cluster, in term {} and with version {}", registry.term.0, registry.version());
        lead(shared, options, supply, registry, policy, clock).await;
        warn!("no longer leading the cluster");
        backoff = Backoff::default();
    }
}

async fn lead(
    shared: &Shared,
    options: &Options,
    supply: &Supply,
    registry: Registry,
    policy: Policy,
    clock: Clock,
) {
    let (consensus, term) = (&*shared.consensus, registry.term);
    let timeouts = Timeouts { agent: options.agent_timeout, offer: options.offer_timeout };
    let keys = Keys { seed: tender_sys::random_secret(), vault: shared.authority.vault_key() };
    let mut core = Core::new(registry, policy, timeouts, keys, clock.now());
    core.set_provisioning(options.autoscale.provisioning());
    let (orders, ordered) = mpsc::unbounded_channel();
    let (inbox, (proposals, proposed)) = (Inbox::default(), mpsc::unbounded_channel());
    let leader_state = Arc::new(LeaderState::new(inbox.sender(), core.metrics()));
    let driver = EventLoop {
        core,
        leader_state: leader_state.clone(),
        consensus: shared.consensus.clone(),
        proposals,
        orders,
        answers: HashMap::new(),
        requests: 0,
    };
    // As a task of its own, its turn comes after those of the connections that have something for it.
    let (sender, mut driving) = (inbox.sender(), JoinSet::new());
    driving.spawn(driver.run(clock, inbox));
    shared.leader_state.send_replace(Some(leader_state));
    let raise_version = async |version| sender.send(Input::Event(Event::MastersHave(version))).await;
    tokio::select! {
        // A panic also closes the channels, which must not pass for the end of the term.
        biased;
        Some(Err(error)) = driving.join_next() => std::panic::resume_unwind(error.into_panic()),
        () = commit(consensus, term, proposed, sender.clone()) => {}
        () = ask_for_samples(sender.clone()) => {}
        never = consensus.raise_version_when_due(raise_version) => never,
        () = provide(supply, options, ordered, sender.clone()) => {}
        Err(_) = consensus.tidy_members() => {}
        () = consensus.until_leading(false) => {}
    }
    shared.leader_state.send_replace(None);
}

async fn ask_for_samples(inbox: InboxSender<Input>) {
    let mut ticks = tokio::time::interval(SAMPLE_INTERVAL);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        inbox.send(Input::Event(Event::Sample)).await;
    }
}

/// The calls that are under way end with the term.
async fn provide(
    Supply { provider, access_files }: &Supply,
    options: &Options,
    mut ordered: mpsc::UnboundedReceiver<Box<ProviderCall>>,
    inbox: InboxSender<Input>,
) {
    let Some(provider) = provider else { return std::future::pending().await };
    let _ = access_files.clone().wait_for(Option::is_some).await.map(drop);
    let call = async |order: Box<ProviderCall>| {
        let outcome = provider.carry_out(&order, options.autoscale.provider_timeout).await;
        inbox.send(Input::Event(Event::Provided(order, outcome))).await;
    };
    stream::poll_fn(|context| ordered.poll_recv(context)).for_each_concurrent(None, call).await;
}

/// Commands that arrive during one commit share the next. It returns once the term is over.
async fn commit(
    consensus: &Consensus,
    term: Term,
    mut proposed: mpsc::UnboundedReceiver<(Command, Waiter)>,
    inbox: InboxSender<Input>,
) {
    while let Some(first) = proposed.recv().await {
        let (mut bytes, mut batch) = (codec::encoded_len(&first.0), vec![first]);
        while bytes < BATCH_BYTES
            && let Ok(next) = proposed.try_recv()
        {
            bytes += codec::encoded_len(&next.0);
            batch.push(next);
        }
        let commands = batch.iter().map(|(command, _)| command.clone()).collect();
        if !consensus.propose(Proposal { term, commands }).await {
            return;
        }
        for (command, waiter) in batch {
            inbox.send(Input::Event(Event::Stored(command, waiter))).await;
        }
    }
}

impl EventLoop {
    async fn run(mut self, clock: Clock, mut inbox: Inbox<Input>) {
        loop {
            tokio::select! {
                batch = inbox.next_batch() => {
                    let now = clock.now();
                    for input in batch {
                        let event = self.event_for(input);
                        let caller = if let Event::Call(session, _) = event { Some(session) } else { None };
                        self.core.handle(event, now);
                        self.carry_out(caller);
                    }
                }
                () = clock.wait_until(self.core.next_deadline()) => {}
            }
            self.core.advance(clock.now());
            self.carry_out(None);
        }
    }

    fn event_for(&mut self, input: Input) -> Event {
        match input {
            Input::Event(event) => event,
            Input::Request(session, request, answer) => {
                Event::Request { session, id: self.expect(answer), request }
            }
            Input::LeaderRequest(leader_request, answer) => {
                Event::LeaderRequest(self.expect(answer), leader_request)
            }
            Input::Submission(session, submission, are_files_safe, answer) => {
                Event::Submission { session, id: self.expect(answer), submission, are_files_safe }
            }
            Input::Policy(session, text, answer) => Event::Policy { session, id: self.expect(answer), text },
        }
    }

    fn expect(&mut self, answer: AnswerSender) -> RequestId {
        self.requests += 1;
        self.answers.insert(RequestId(self.requests), answer);
        RequestId(self.requests)
    }

    /// `caller` is the scheduler whose call caused these effects.
    fn carry_out(&mut self, caller: Option<SessionId>) {
        let peers = &self.leader_state.peers;
        for effect in self.core.take_effects() {
            match effect {
                Effect::Welcome(session, term) => {
                    peers.welcome(session, term, self.consensus.master_list().borrow().clone());
                }
                Effect::ToAgent(session, message) => peers.send(session, &message, caller),
                Effect::Notice(session, notice) => peers.send(session, &notice, None),
                Effect::Close(session, refusal) => peers.refuse(session, &refusal),
                // Either receiver is gone only if it no longer cares.
                Effect::Answer(id, answer) => {
                    if let Some(sender) = self.answers.remove(&id) {
                        let _ = sender.send(answer);
                    }
                }
                Effect::Store(command, waiter) => drop(self.proposals.send((command, waiter))),
                Effect::Provide(order) => drop(self.orders.send(order)),
            }
        }
    }
}
