//! One subscription of a scheduler: the task that owns its bridge, its stream of events and its members.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tender_core::state::Registry;
use tender_mesos::http::{Answer, Events, Reply, StatusCode};
use tender_mesos::limits::MESOS_ROLES;
use tender_mesos::resources::ANY_ROLE;
use tender_mesos::scheduler::{self, Call, Event};
use tender_mesos::values::Id;
use tender_net::LinkError;
use tender_protocol::messages::request::Request;
use tender_protocol::messages::scheduler::Subscription as MemberSubscription;
use tender_protocol::messages::views::Ending;
use tender_protocol::{AgentId, Digest, FrameworkId, Refusal};
use tender_sys::{Clock, lock, random_number};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};
use tracing::{info, warn};

use super::Gateway;
use super::access::Caller;
use super::bridge::{AgentStatus, Bridge, Effect, Leader, Membership, Profile};
use super::members::{Incoming, Members, too_busy};
use super::routes::STREAM_ID;

const HEARTBEAT: Duration = Duration::from_secs(15);
/// How long the leader may take to connect all the members, and list their tasks.
const SUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(20);
/// The error for a framework that has ended. Frameworks look for these very words.
const REMOVED: &str = "Framework has been removed";
/// The error for a scheduler that another has replaced. Frameworks look for these very words.
const FAILED_OVER: &str = "Framework failed over";

/// A scheduler's call, and where its reply goes.
type PendingCall = (Call, oneshot::Sender<Reply>);

/// How calls reach a subscription.
#[derive(Clone)]
pub(super) struct Handle {
    pub(super) stream_id: String,
    pub(super) token: Digest,
    calls: mpsc::Sender<PendingCall>,
}

impl Handle {
    /// Passes a call to the subscription, and gives its reply, or `None` if the subscription ends first.
    pub(super) async fn pass(&self, call: Call) -> Option<Reply> {
        let (sender, reply) = oneshot::channel();
        self.calls.send((call, sender)).await.ok()?;
        reply.await.ok()
    }
}

/// The event loop around a framework's [`Bridge`].
struct Subscription {
    gateway: Arc<Gateway>,
    caller: Caller,
    id: Id,
    bridge: Bridge,
    members: Members,
    clock: Clock,
}

/// Why a subscription's event loop has stopped.
enum End {
    /// The scheduler has gone, or does not read its events.
    Disconnected,
    /// The scheduler has called `TEARDOWN`, and awaits this reply.
    Teardown(oneshot::Sender<Reply>),
    /// A member's connection has ended, or the gateway has given up.
    Closed(LinkError),
}

/// Keeps a second subscription of a framework out while the first is being made.
struct SubscribeGuard(Arc<Gateway>, Id);

impl Drop for SubscribeGuard {
    fn drop(&mut self) {
        lock(&self.0.subscribing).remove(&self.1);
    }
}

fn new_uuid() -> String {
    let random = u128::from(random_number()) << 64 | u128::from(random_number());
    uuid::Builder::from_random_bytes(random.to_le_bytes()).into_uuid().to_string()
}

fn agent_status(registry: &Registry, agent: AgentId) -> AgentStatus {
    match registry.agents.get(&agent) {
        Some(stored) if stored.lost.is_some() => AgentStatus::Unreachable,
        Some(_) => AgentStatus::Registered,
        None if registry.has_admitted(agent) => AgentStatus::Gone,
        None => AgentStatus::Unknown,
    }
}

impl Gateway {
    /// Answers a `SUBSCRIBE`. As in Mesos, a final refusal is an `ERROR` event in a successful response.
    pub(super) async fn subscribe(
        self: &Arc<Self>,
        caller: Caller,
        mut request: scheduler::Subscription,
    ) -> Answer {
        let named = request.framework_info.id.take().filter(|id| !id.value.is_empty());
        let is_named = named.is_some();
        let id = request.framework_info.id.insert(named.unwrap_or_else(|| Id::of(new_uuid()))).clone();
        if !lock(&self.subscribing).insert(id.clone()) {
            Err(Reply::unavailable("another subscription of this framework is under way"))?;
        }
        let guard = SubscribeGuard(self.clone(), id);
        // Subscribing has a task of its own, so that a client that leaves does not cut it short.
        let answer = tokio::spawn(async move {
            let (events, reply) = Events::open();
            let stream_id = new_uuid();
            match Subscription::open(guard.0.clone(), caller, request, is_named).await {
                Ok(subscription) => subscription.start(events, stream_id.clone()),
                Err(LinkError::Refused(Refusal::FrameworkEnded(_))) => {
                    events.send(&Event::Error { message: REMOVED.into() });
                }
                Err(error) if error.is_final() => events.send(&Event::Error { message: error.to_string() }),
                Err(error) => return Reply::unavailable(error),
            }
            drop(guard);
            reply.with_header(STREAM_ID, &stream_id)
        });
        Ok(answer.await.map_err(Reply::unavailable)?)
    }
}

impl Subscription {
    /// Connects the framework's members. `is_named` says that the scheduler knows the framework's id, and so can come
    /// back for members that a failure leaves behind.
    async fn open(
        gateway: Arc<Gateway>,
        caller: Caller,
        request: scheduler::Subscription,
        is_named: bool,
    ) -> Result<Self, LinkError> {
        let user = caller.acting_as(&request.framework_info)?;
        let profile = Profile::new(request, user).map_err(Refusal::Invalid)?;
        let consensus = gateway.shared.consensus.clone();
        let status_of = move |agent| consensus.with_registry(|registry| agent_status(registry, agent));
        let clock = Clock::start();
        let bridge = Bridge::new(profile.clone(), Box::new(status_of), clock.now());
        let mut subscription =
            Subscription { gateway, caller, id: profile.id(), bridge, members: Members::default(), clock };
        let earlier = subscription.stored_members()?;
        let outcome = timeout(SUBSCRIBE_TIMEOUT, subscription.connect_members(profile, &earlier)).await;
        if let Err(error) = outcome.unwrap_or_else(|_| Err(too_busy().into())) {
            let is_new = |id| earlier.iter().all(|(other, _)| *other != id);
            subscription.members.finish(|id| is_new(id) && (error.is_final() || !is_named)).await;
            return Err(error);
        }
        Ok(subscription)
    }

    /// The framework's live members in the registry. It fails if the framework has ended.
    fn stored_members(&self) -> Result<Vec<(FrameworkId, Membership)>, Refusal> {
        self.gateway.shared.consensus.with_registry(|registry| {
            let live = registry.aliased(&self.id.value).filter(|(_, member)| member.ending.is_none());
            let members: Vec<_> =
                live.filter_map(|(id, member)| Some((id, Membership::of(member)?))).collect();
            // To kill one member is to kill the framework.
            let mut endings = registry.aliased(&self.id.value).filter_map(|(_, member)| member.ending);
            if endings.any(|ending| members.is_empty() || ending == Ending::Killed) {
                return Err(Refusal::FrameworkEnded(REMOVED.into()));
            }
            Ok(members)
        })
    }

    /// Connects a member for each role, and each that the framework has had. Then it puts the profile in force.
    async fn connect_members(
        &mut self,
        profile: Profile,
        stored: &[(FrameworkId, Membership)],
    ) -> Result<(), LinkError> {
        stored.iter().try_for_each(|(_, member)| profile.check_same_as(member)).map_err(Refusal::Invalid)?;
        let mut new: BTreeSet<_> = profile.roles.iter().map(String::as_str).collect();
        new.retain(|role| stored.iter().all(|(_, member)| member.role != *role));
        // Without a member, nothing would be stored of a framework that has no role.
        if new.is_empty() && stored.is_empty() {
            new.insert(ANY_ROLE);
        }
        if new.len() + stored.len() > MESOS_ROLES {
            let why = format!("a framework can have at most {MESOS_ROLES} roles in its life");
            return Err(Refusal::Invalid(why).into());
        }
        // The new roles come first: if the policy refuses one, the scheduler that has the others keeps them.
        for role in new {
            self.connect_member(role, MemberSubscription::New(profile.member_info(role, random_number())))
                .await?;
        }
        for (id, member) in stored {
            if !self.members.contains(*id) {
                let takeover = MemberSubscription::TakeOver { framework: *id, key: random_number() };
                self.connect_member(&member.role, takeover).await?;
            }
            if member.settings != profile.settings {
                let (name, failover_timeout) = profile.settings.clone();
                self.members.request(*id, Request::Amend(name, failover_timeout)).await?;
            }
        }
        self.bridge.set_profile(profile);
        Ok(())
    }

    async fn connect_member(&mut self, role: &str, how: MemberSubscription) -> Result<(), LinkError> {
        let (instance, notices) = self.members.connect(&self.gateway, &self.caller.token, how).await?;
        self.bridge.add_member(instance, role.into(), notices);
        Ok(())
    }

    /// Sends `SUBSCRIBED`, and spawns the event loop.
    fn start(mut self, events: Events, stream_id: String) {
        let (calls, received) = mpsc::channel(1);
        let handle = Handle { stream_id: stream_id.clone(), token: self.caller.token.digest(), calls };
        lock(&self.gateway.subscribed).insert(self.id.clone(), handle);
        info!("the Mesos framework {} has subscribed", self.id);
        events.send(&Event::Subscribed {
            framework_id: self.id.clone(),
            heartbeat_interval_seconds: HEARTBEAT.as_secs_f64(),
            master_info: self.gateway.master_info(),
        });
        events.send(&Event::Heartbeat);
        tokio::spawn(async move {
            let end = self.run(&events, received).await;
            {
                let mut subscribed = lock(&self.gateway.subscribed);
                if subscribed.get(&self.id).is_some_and(|current| current.stream_id == stream_id) {
                    subscribed.remove(&self.id);
                }
            }
            self.end(end, events).await;
        });
    }

    async fn run(&mut self, events: &Events, mut calls: mpsc::Receiver<PendingCall>) -> End {
        let mut heartbeats = interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
        heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            self.apply_effects(events).await;
            let now = self.clock.now();
            while events.has_capacity() && self.bridge.next_deadline().is_some_and(|due| due <= now) {
                self.bridge.send_next(now);
                self.apply_effects(events).await;
            }
            let inbox = &mut self.members.inbox;
            let due = self.bridge.next_deadline();
            tokio::select! {
                Some((call, reply)) = calls.recv() => match call {
                    Call::Teardown => return End::Teardown(reply),
                    call => drop(reply.send(self.serve(call).await.unwrap_or_else(|refusal| *refusal))),
                },
                batch = async { events.wait_for_capacity().await; inbox.next_batch().await } => {
                    self.bridge.set_time(self.clock.now());
                    for incoming in batch {
                        match incoming {
                            Incoming::Notice(member, notice) => self.bridge.handle_notice(member, notice),
                            Incoming::Closed(error) => return End::Closed(error),
                        }
                    }
                    if self.bridge.is_overfull() {
                        return End::Closed(Refusal::Unavailable("it has left too many updates unacknowledged".into()).into());
                    }
                }
                () = async { self.clock.wait_until(due).await; events.wait_for_capacity().await } => {}
                _ = heartbeats.tick() => events.send(&Event::Heartbeat),
                () = events.broken() => return End::Disconnected,
            }
        }
    }

    async fn serve(&mut self, call: Call) -> Answer {
        self.bridge.set_time(self.clock.now());
        match call {
            Call::UpdateFramework(request) => return self.update(*request).await,
            Call::Accept(accept) => self.bridge.accept(accept, &self.members).await,
            call => self.bridge.serve(call),
        }
        .map_err(Reply::bad_request)?;
        Ok(Reply::empty(StatusCode::ACCEPTED))
    }

    /// Answers an `UPDATE_FRAMEWORK`.
    async fn update(&mut self, request: scheduler::Subscription) -> Answer {
        if request.framework_info.id.as_ref() != Some(&self.id) {
            Err(Reply::bad_request("`framework_id` differs from `update_framework.framework_info.id`"))?;
        }
        let user = self.caller.acting_as(&request.framework_info).map_err(Reply::bad_request)?;
        let profile = Profile::new(request, user).map_err(Reply::bad_request)?;
        match self.connect_members(profile, &self.stored_members().map_err(Reply::bad_request)?).await {
            Ok(()) => Ok(Reply::empty(StatusCode::OK)),
            Err(LinkError::Refused(Refusal::Forbidden(why))) => Err(Reply::forbidden(why))?,
            Err(error) if error.is_final() => Err(Reply::bad_request(error))?,
            Err(error) => Err(Reply::unavailable(error))?,
        }
    }

    async fn apply_effects(&mut self, events: &Events) {
        for effect in self.bridge.take_effects() {
            match effect {
                Effect::Call(member, call) => self.members.send(member, &call).await,
                Effect::Event(event) => events.send(&event),
            }
        }
    }

    /// Closes the subscription. A scheduler whose stream ends without an `ERROR` subscribes again.
    async fn end(mut self, end: End, events: Events) {
        let close_with = |events: Events, message: String| events.send(&Event::Error { message });
        match end {
            End::Disconnected => self.members.hang_up().await,
            End::Teardown(reply) => {
                self.members.finish(|_| true).await;
                let _ = reply.send(match self.stored_members() {
                    Err(_ended) => Reply::empty(StatusCode::ACCEPTED),
                    Ok(_) => Reply::unavailable("the leader has changed; try again"),
                });
            }
            End::Closed(LinkError::Refused(Refusal::Superseded)) => {
                close_with(events, FAILED_OVER.into());
                // With no failover timeout, a member would end if it were let go before the new subscription has it.
                self.members.await_closing(|_| true).await;
            }
            End::Closed(LinkError::Refused(Refusal::FrameworkEnded(_))) => {
                self.members.finish(|_| true).await;
                close_with(events, REMOVED.into());
            }
            End::Closed(error) if error.is_final() => close_with(events, error.to_string()),
            End::Closed(error) => warn!("the Mesos framework {} has lost its subscription: {error}", self.id),
        }
    }
}
