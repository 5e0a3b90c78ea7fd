//! The routes, and the status that each request gets.

use std::io;
use std::sync::Arc;

use tender_core::state::Registry;
use tender_mesos::http::{Answer, Reply, Request, Service, StatusCode, Stream};
use tender_mesos::scheduler::{Call, Head};
use tender_mesos::values::Id;
use tender_sys::lock;
use tokio::net::TcpStream;

use super::Gateway;
use super::access::Caller;

pub(super) const STREAM_ID: &str = "mesos-stream-id";
const SCHEDULER: &str = "/api/v1/scheduler";

impl Service for Gateway {
    type Peer = ();

    async fn greet(&self, stream: TcpStream) -> io::Result<(Box<dyn Stream>, ())> {
        Ok((Box::new(self.tls.accept(stream).await?), ()))
    }

    async fn answer(self: Arc<Self>, (): &(), request: &mut Request) -> Answer {
        match request.path("/master") {
            SCHEDULER => {
                self.check_leading(SCHEDULER)?;
                let caller = self.authenticate(request).await?;
                caller.check_may_schedule()?;
                self.call(caller, request).await
            }
            "/state" | "/state.json" => {
                self.check_leading("/state")?;
                self.state(self.authenticate(request).await?).await
            }
            "/redirect" => self.check_leading("").map(|()| redirect(&self.authority(), "")),
            "/version" => Ok(Reply::version()),
            "/health" => Ok(Reply::empty(StatusCode::OK)),
            _ => Err(Reply::refusal(
                StatusCode::NOT_FOUND,
                "of Mesos's routes, Tender has /api/v1/scheduler, /state, /version, /redirect and /health; operators use `tender`",
            ))?,
        }
    }
}

fn redirect(authority: &str, path: &str) -> Reply {
    Reply::empty(StatusCode::TEMPORARY_REDIRECT).with_header("location", &format!("//{authority}{path}"))
}

impl Gateway {
    /// Fails unless this master leads, with a redirect to `path` on the leader's gateway if that is known.
    fn check_leading(&self, path: &str) -> Answer<()> {
        if self.shared.leader_state.borrow().is_some() {
            return Ok(());
        }
        let consensus = &self.shared.consensus;
        let leader = consensus.leader().filter(|leader| leader != consensus.address());
        Err(match (leader, consensus.with_registry(|registry| registry.gateway.clone())) {
            (Some(leader), Some((owner, gateway))) if owner == leader => redirect(&gateway, path),
            (Some(leader), _) => Reply::unavailable(format!(
                "the leader, {leader}, is only starting, or has no --mesos-listen"
            )),
            (None, _) => Reply::unavailable("there is no leader"),
        })?
    }

    /// Opens a subscription, or passes a call on to the one that it belongs to.
    async fn call(self: Arc<Self>, caller: Caller, request: &mut Request) -> Answer {
        let (Head { framework_id }, call) = request.call().await?;
        if let Call::Subscribe(subscription) = call {
            if framework_id != subscription.framework_info.id {
                Err(Reply::bad_request("`framework_id` differs from `subscribe.framework_info.id`"))?;
            }
            request.check_accept()?;
            if request.header(STREAM_ID).is_some() {
                Err(Reply::bad_request("a SUBSCRIBE must not have the header Mesos-Stream-Id"))?;
            }
            return self.subscribe(caller, *subscription).await;
        }
        let id = framework_id.ok_or_else(|| Reply::bad_request("the call has no `framework_id`"))?;
        if let Call::Acknowledge { uuid, .. } | Call::AcknowledgeOperationStatus { uuid, .. } = &call {
            uuid.check_uuid().map_err(Reply::bad_request)?;
        }
        let absent = || self.not_subscribed(&id);
        let handle = lock(&self.subscribed).get(&id).cloned().ok_or_else(absent)?;
        if handle.token != caller.token.digest() {
            Err(Reply::forbidden("the framework has subscribed with other credentials"))?;
        }
        match request.header(STREAM_ID) {
            Some(shown) if shown == handle.stream_id => Ok(handle.pass(call).await.ok_or_else(absent)?),
            Some(_) => Err(Reply::bad_request(
                "the header Mesos-Stream-Id is not that of the framework's present subscription",
            ))?,
            None => Err(Reply::bad_request("every call but SUBSCRIBE needs the header Mesos-Stream-Id"))?,
        }
    }

    /// The reply to a call for a framework that has no subscription.
    fn not_subscribed(&self, id: &Id) -> Reply {
        let is_live =
            |registry: &Registry| registry.aliased(&id.value).any(|(_, member)| member.ending.is_none());
        if self.shared.consensus.with_registry(is_live) {
            Reply::forbidden("the framework is not subscribed")
        } else {
            Reply::bad_request("there is no such framework")
        }
    }
}
