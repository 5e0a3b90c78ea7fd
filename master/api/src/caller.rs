//! Authenticating a request, and asking the leader on its caller's behalf.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{ConnectInfo, FromRequestParts, Request as HttpRequest, State};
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
use tender_sys::{Clock, retry_for};
use tokio::time::{sleep, timeout};

use super::Gateway;
use super::links::{Connection, leaderless};
use super::problem::Problem;

/// How long a request waits for an election.
const ELECTION_WAIT: Duration = Duration::from_secs(5);
/// How long a follower may take to learn of a token that has just been made.
const REPLICATION_LAG: Duration = Duration::from_millis(250);

/// Makes a request that changes nothing, and gives the content of the reply if it is of the named variant.
macro_rules! query {
    ($caller:expr, $request:expr => $variant:ident) => {
        tender_protocol::content!($caller.read($request).await? => $variant, $crate::problem::Problem)
    };
}
pub(super) use query;

/// Gives the rows of every page of a listing.
macro_rules! all_pages {
    ($caller:expr, |$after:ident| $request:expr => $variant:ident) => {{
        let caller: &$crate::caller::Caller = &$caller;
        let page = |$after| async move { $crate::caller::query!(caller, $request => $variant) };
        tender_protocol::messages::views::Page::all(page).await
    }};
}
pub(super) use all_pages;

/// The authenticated sender of a request.
#[derive(Clone)]
pub(super) struct Caller {
    pub(super) gateway: Arc<Gateway>,
    pub(super) token: Secret,
    /// The token as this master's registry has it. The leader decides what it allows.
    pub(super) stored: TokenView,
    /// When the caller's pass expires, if it has sent one in place of a token.
    pub(super) expires: Option<Time>,
    /// The caller's address, for the audit log.
    client: SocketAddr,
}

/// Middleware that attaches a [`Caller`] to each request, or refuses the request.
pub(super) async fn authenticate(
    State(gateway): State<Arc<Gateway>>,
    ConnectInfo(client): ConnectInfo<SocketAddr>,
    mut request: HttpRequest,
    next: Next,
) -> Result<Response, Problem> {
    let advice = "send `Authorization: Bearer TOKEN`, with the token from an access file";
    let presented =
        bearer(request.headers()).ok_or_else(|| Problem::new(StatusCode::UNAUTHORIZED, advice))?;
    let (token, expires) = gateway.passes.open(presented).unzip();
    let token = token.unwrap_or_else(|| Secret(presented.into()));
    let caller = Caller { stored: find_token(&gateway, &token).await?, gateway, token, expires, client };
    caller.check_pass()?;
    if caller.stored.rights == Rights::Agent {
        let why = "an agent token is only for joining; use another access file";
        return Err(Refusal::Forbidden(why.into()).into());
    }
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// Looks a token up in this master's own copy of the registry. So a wrong token costs the leader nothing, and the
/// metrics can be read while there is no leader.
async fn find_token(gateway: &Gateway, token: &Secret) -> Result<TokenView, Refusal> {
    let consensus = &gateway.shared.consensus;
    let digest = token.digest();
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
        sleep(REPLICATION_LAG).await;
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
    /// Fails if the caller's pass has expired, or has been signed out.
    pub(super) fn check_pass(&self) -> Result<(), Problem> {
        let Some(expires) = self.expires else { return Ok(()) };
        let consensus = &self.gateway.shared.consensus;
        let end = if expires <= Clock::start().now() {
            "has expired"
        } else if consensus.with_registry(|registry| registry.is_signed_out(self.stored.id, expires)) {
            "was ended by signing out"
        } else {
            return Ok(());
        };
        let why = format!("this sign-in {end}; run `tender dashboard` for a new link");
        Err(Problem::new(StatusCode::UNAUTHORIZED, why))
    }

    /// Ends the caller's pass. A follower returns once it knows of that itself, unless it is slow to learn.
    pub(super) async fn sign_out(&self) -> Result<(), Problem> {
        let no_pass = || Problem::bad_request("only a pass can be signed out; to end a token, revoke it");
        self.change(Request::SignOut(self.expires.ok_or_else(no_pass)?)).await?;
        let has_ended = || async { self.check_pass().err().ok_or(()) };
        _ = retry_for(ELECTION_WAIT, |()| true, has_ended).await;
        Ok(())
    }

    /// Gives the token's connection to the leader, and waits for an election if need be.
    pub(super) async fn connect(&self) -> Result<Arc<Connection>, Problem> {
        Ok(retry_for(ELECTION_WAIT, is_transient, || self.gateway.links.to_leader(&self.token)).await?)
    }

    /// Makes a request that changes nothing, and repeats it after a change of leader.
    pub(super) async fn read(&self, request: Request) -> Result<Reply, Problem> {
        let links = &self.gateway.links;
        let attempt = || async {
            let connection = links.to_leader(&self.token).await?;
            let answer = links.while_led_by(&connection.leader, connection.link.request(&request));
            let answer = timeout(limits::HTTP_TIMEOUT, answer).await;
            answer.map_err(|_| Refusal::Unavailable("the leader is too busy to answer".into()))?
        };
        Ok(retry_for(ELECTION_WAIT, is_transient, attempt).await?)
    }

    /// Makes a request that changes the cluster.
    pub(super) async fn change(&self, request: Request) -> Result<Reply, Problem> {
        // The leader would close the connection, which the token's other callers share.
        if codec::encoded_len(&request) > limits::SMALL_FRAME_BYTES {
            let why = format!("the request comes to more than {} bytes", limits::SMALL_FRAME_BYTES);
            return Err(Problem::bad_request(why));
        }
        let request = &request;
        self.change_by(request, |link| async move { link.request(request).await }).await
    }

    /// Makes a change whose reply has no content.
    pub(super) async fn execute(&self, request: Request) -> Result<StatusCode, Problem> {
        self.change(request).await.map(|_| StatusCode::NO_CONTENT)
    }

    /// Makes a change by running `work` on the link. It is tried only once, since a change may have been made
    /// although its answer is lost.
    pub(super) async fn change_by<T, Work: Future<Output = Result<T, LinkError>>>(
        &self,
        change: &Request,
        work: impl FnOnce(Link) -> Work,
    ) -> Result<T, Problem> {
        let connection = self.connect().await?;
        let work = work(self.forwarding(&connection));
        match self.gateway.links.while_led_by(&connection.leader, work).await {
            Ok(value) => {
                self.gateway.snapshots.outdate_after(change);
                Ok(value)
            }
            Err(error @ LinkError::Broken(_)) => {
                Err(Refusal::Unavailable(format!("{error}; the change may or may not have been made")).into())
            }
            Err(error) => Err(error.into()),
        }
    }

    /// A link whose requests are audited with the caller's address.
    pub(super) fn forwarding(&self, connection: &Connection) -> Link {
        connection.link.forwarding(self.client)
    }

    pub(super) async fn find_framework(&self, name: Name) -> Result<FrameworkId, Problem> {
        query!(self, Request::FindFramework(name, lookup(false)) => Framework)
    }

    pub(super) async fn inspect_framework(&self, name: Name) -> Result<Box<FrameworkDetail>, Problem> {
        let id = self.find_framework(name).await?;
        query!(self, Request::InspectFramework(id) => FrameworkDetail)
    }

    pub(super) async fn find_agent(&self, name: Name) -> Result<Box<AgentView>, Problem> {
        query!(self, Request::FindAgent(name) => Agent)
    }
}

/// The context for finding a framework by name. An operator's jobs that come over HTTP are those of the master's
/// user.
pub(super) fn lookup(is_for_listing: bool) -> Lookup {
    Lookup { login: Some(tender_sys::login_name()), is_for_listing }
}

fn is_transient(error: &LinkError) -> bool {
    !error.is_final()
}
