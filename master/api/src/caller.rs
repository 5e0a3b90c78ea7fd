//! Who makes a request, and asking the leader on their behalf.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::{FromRequestParts, Request as HttpRequest, State};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use tender_net::{Link, LinkError};
use tender_protocol::messages::Secret;
use tender_protocol::messages::request::{Lookup, Reply, Request, Rights};
use tender_protocol::messages::views::{AgentView, FrameworkDetail, TokenView};
use tender_protocol::{FrameworkId, Name, Refusal, Time, codec, limits};
use tender_sys::{Backoff, Clock};
use tokio::time::{Instant, sleep, timeout};

use super::Gateway;
use super::links::{Connection, leaderless};
use super::listener::Client;
use super::problem::Problem;

/// How long a request waits for an election.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long a follower may take to learn of a token that has just been made.
const REPLICATION: Duration = Duration::from_millis(250);

/// Makes a request that changes nothing, and gives the content of the reply if it is of the named variant.
macro_rules! ask {
    ($caller:expr, $request:expr => $variant:ident) => {
        tender_protocol::content!($caller.read($request).await? => $variant, $crate::problem::Problem)
    };
}
pub(super) use ask;

/// Gives the rows of every page of a listing.
macro_rules! all_pages {
    ($caller:expr, |$after:ident| $request:expr => $variant:ident) => {{
        let caller: &$crate::caller::Caller = &$caller;
        let page = |$after| async move { $crate::caller::ask!(caller, $request => $variant) };
        tender_protocol::messages::views::Page::all(page).await
    }};
}
pub(super) use all_pages;

#[derive(Clone)]
pub(super) struct Caller {
    pub(super) gateway: Arc<Gateway>,
    pub(super) token: Secret,
    /// As this master has it. The leader decides what it allows.
    pub(super) stored: TokenView,
    /// When its pass ends, if it has shown one.
    pub(super) expires: Option<Time>,
    client: SocketAddr,
}

pub(super) async fn authenticate(
    State(gateway): State<Arc<Gateway>>,
    Extension(Client(client)): Extension<Client>,
    mut request: HttpRequest,
    next: Next,
) -> Result<Response, Problem> {
    let advice = "send `Authorization: Bearer TOKEN`, with the token from an access file";
    let shown = bearer(request.headers()).ok_or_else(|| Problem::new(StatusCode::UNAUTHORIZED, advice))?;
    let (token, expires) = gateway.passes.open(shown).unzip();
    let token = token.unwrap_or_else(|| Secret(shown.into()));
    let caller = Caller { stored: look_up(&gateway, &token).await?, gateway, token, expires, client };
    caller.check_pass()?;
    if caller.stored.rights == Rights::Agent {
        return Err(
            Refusal::Forbidden("an agent token is only for joining; use another access file".into()).into()
        );
    }
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// In this master's own copy of the registry, so that a wrong token costs the leader nothing, and the metrics can be
/// read while there is none.
async fn look_up(gateway: &Gateway, token: &Secret) -> Result<TokenView, Refusal> {
    let (consensus, digest) = (&gateway.shared.consensus, token.digest());
    let find = || {
        consensus.with_registry(|registry| {
            let (id, rights) = registry.token_with(&digest)?;
            Some(TokenView { id, rights: rights.clone(), created: registry.tokens[&id].created })
        })
    };
    if let Some(found) = find() {
        return Ok(found);
    }
    if consensus.leader().as_deref() != Some(consensus.address()) {
        sleep(REPLICATION).await;
    }
    // A master that is cut off cannot know, and must not have a browser forget its pass.
    find().ok_or_else(|| consensus.leader().map_or_else(leaderless, |_| Refusal::UnknownToken))
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = StatusCode;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, StatusCode> {
        parts.extensions.get().cloned().ok_or(StatusCode::UNAUTHORIZED)
    }
}

impl Caller {
    pub(super) fn check_pass(&self) -> Result<(), Problem> {
        if self.expires.is_some_and(|expires| expires <= Clock::start().now()) {
            return Err(Problem::new(
                StatusCode::UNAUTHORIZED,
                "this sign-in has expired; run `tender dashboard` for a new link",
            ));
        }
        Ok(())
    }

    pub(super) async fn connect(&self) -> Result<Arc<Connection>, Problem> {
        Ok(patiently(|| self.gateway.links.to_leader(&self.token)).await?)
    }

    /// Asks again after a change of leader.
    pub(super) async fn read(&self, request: Request) -> Result<Reply, Problem> {
        let links = &self.gateway.links;
        let attempt = || async {
            let connection = links.to_leader(&self.token).await?;
            let answer = timeout(
                limits::HTTP_TIMEOUT,
                links.unless_deposed(&connection, connection.link.request(&request)),
            );
            answer.await.map_err(|_| Refusal::Unavailable("the leader is too busy to answer".into()))?
        };
        Ok(patiently(attempt).await?)
    }

    pub(super) async fn change(&self, request: Request) -> Result<Reply, Problem> {
        // The leader would close the connection, which the token's other callers share.
        if codec::encoded_len(&request) > limits::SMALL_FRAME_BYTES {
            return Err(Problem::bad_request(format!(
                "the request comes to more than {} bytes",
                limits::SMALL_FRAME_BYTES
            )));
        }
        let request = &request;
        self.change_by(request, |link| async move { link.request(request).await }).await
    }

    /// For a change that has nothing to tell.
    pub(super) async fn order(&self, request: Request) -> Result<StatusCode, Problem> {
        self.change(request).await.map(|_| StatusCode::NO_CONTENT)
    }

    /// It is tried only once, as a lost answer may be that of a change that was made.
    pub(super) async fn change_by<T, Work>(
        &self,
        change: &Request,
        work: impl FnOnce(Link) -> Work,
    ) -> Result<T, Problem>
    where
        Work: Future<Output = Result<T, LinkError>>,
    {
        let connection = self.connect().await?;
        let outcome =
            self.gateway.links.unless_deposed(&connection, work(self.forwarding(&connection))).await;
        outcome.inspect(|_| self.gateway.snapshots.outdate_after(change)).map_err(|error| match error {
            LinkError::Broken(_) => {
                Refusal::Unavailable(format!("{error}; the change may or may not have been made")).into()
            }
            other => other.into(),
        })
    }

    /// A link whose requests are audited with the caller's address.
    pub(super) fn forwarding(&self, connection: &Connection) -> Link {
        connection.link.forwarding(self.client)
    }

    pub(super) async fn find_framework(&self, name: Name) -> Result<FrameworkId, Problem> {
        ask!(self, Request::FindFramework(name, lookup(false)) => Framework)
    }

    pub(super) async fn inspect_framework(&self, name: Name) -> Result<Box<FrameworkDetail>, Problem> {
        let id = self.find_framework(name).await?;
        ask!(self, Request::InspectFramework(id) => FrameworkDetail)
    }

    pub(super) async fn find_agent(&self, name: Name) -> Result<Box<AgentView>, Problem> {
        ask!(self, Request::FindAgent(name) => Agent)
    }
}

/// An operator's jobs that come over HTTP are those of the master's user.
pub(super) fn lookup(is_for_listing: bool) -> Lookup {
    Lookup { login: Some(tender_sys::login_name()), is_for_listing }
}

async fn patiently<T, Attempt>(attempt: impl Fn() -> Attempt) -> Result<T, LinkError>
where
    Attempt: Future<Output = Result<T, LinkError>>,
{
    let (start, mut backoff) = (Instant::now(), Backoff::default());
    loop {
        match attempt().await {
            Err(error) if !error.is_final() && start.elapsed() < PATIENCE => backoff.wait().await,
            outcome => return outcome,
        }
    }
}
