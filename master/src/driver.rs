//! The task that owns the core: it feeds it events, and carries out its effects.

use std::collections::HashMap;

use anyhow::Result;
use tender_protocol::Refusal;
use tender_protocol::io::{Clock, Inbox, InboxSender, blocking};
use tender_protocol::messages::request::Request;
use tokio::sync::{mpsc, oneshot};

use crate::core::{Core, Effect, Event, Permit, RequestId, SessionId, Waiter};
use crate::registry::Command;
use crate::server::Shared;
use crate::store::Store;

type AnswerSender = oneshot::Sender<Result<Permit, Refusal>>;

pub(crate) enum Input {
    Event(Event),
    Request(SessionId, Request, AnswerSender),
    /// What follows [`Request::ApplyPolicy`].
    Policy(SessionId, String, AnswerSender),
}

struct Driver<'a> {
    core: Core,
    shared: &'a Shared,
    /// Bounded by those who wait: a session or a request has one command at a time.
    proposals: mpsc::UnboundedSender<(Command, Waiter)>,
    answers: HashMap<RequestId, AnswerSender>,
    requests: u64,
}

/// Returns only if the store fails.
pub(crate) async fn run(
    core: Core,
    clock: Clock,
    store: Store,
    inbox: Inbox<Input>,
    shared: &Shared,
) -> Result<()> {
    let (proposals, proposed) = mpsc::unbounded_channel();
    let driver = Driver { core, shared, proposals, answers: HashMap::new(), requests: 0 };
    tokio::select! {
        outcome = commit(store, proposed, inbox.sender()) => outcome,
        () = driver.run(clock, inbox) => Ok(()),
    }
}

/// Commands that arrive during one commit share the next.
async fn commit(
    mut store: Store,
    mut proposed: mpsc::UnboundedReceiver<(Command, Waiter)>,
    inbox: InboxSender<Input>,
) -> Result<()> {
    let mut batch = Vec::new();
    while proposed.recv_many(&mut batch, 4096).await > 0 {
        let commands: Vec<_> = batch.iter().map(|(command, _)| command.clone()).collect();
        store = blocking(move || store.append(commands).map(|()| store)).await?;
        for (command, waiter) in batch.drain(..) {
            inbox.send(Input::Event(Event::Stored(command, waiter))).await;
        }
    }
    Ok(())
}

impl Driver<'_> {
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
        let peers = &self.shared.peers;
        for effect in self.core.take_effects() {
            match effect {
                Effect::Welcome(session, term) => peers.welcome(session, term),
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
            }
        }
    }
}
