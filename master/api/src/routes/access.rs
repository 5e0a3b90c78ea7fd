//! Signing in and out, tokens, masters and backups.

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::http::header::CONTENT_LENGTH;
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};
use tender_api::{Master, Token, timestamp};
use tender_net::{Link, LinkError};
use tender_protocol::messages::Secret;
use tender_protocol::messages::request::{MastersRequest, Request, Rights};
use tender_protocol::text::Text;
use tender_protocol::{Refusal, TokenId, User, content};
use tender_server::security::pass;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Body, Routes};
use crate::caller::{Caller, all_pages, query};
use crate::paging::{Listing, Paging};
use crate::problem::Problem;
use crate::transfers::Transfer;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(sign_in))
        .routes(routes!(sign_out))
        .routes(routes!(list_tokens, create_token))
        .routes(routes!(revoke_token))
        .routes(routes!(list_masters))
        .routes(routes!(remove_master))
        .routes(routes!(back_up))
}

/// The result of signing in.
#[derive(Serialize, ToSchema)]
struct Session {
    /// A secret that takes the token's place, over HTTP only.
    pass: String,
    #[schema(format = DateTime)]
    expires: String,
    token: Token,
}

/// Get a pass that stands in for the token for 12 hours. A pass gets none that lasts longer
#[utoipa::path(post, path = "/api/v1/sign-in", tag = "access", responses((status = OK, body = Session)))]
async fn sign_in(caller: Caller) -> Json<Session> {
    let expires = caller.expires.unwrap_or_else(pass::expiry);
    let Secret(pass) = caller.gateway.passes.seal(&caller.token, expires);
    Json(Session { pass, expires: timestamp(expires), token: Token::from(&caller.stored) })
}

/// End the pass that is sent, with the link that it came from and every other pass from that link
#[utoipa::path(post, path = "/api/v1/sign-out", tag = "access", responses((status = NO_CONTENT)))]
async fn sign_out(caller: Caller) -> Result<StatusCode, Problem> {
    caller.sign_out().await.map(|()| StatusCode::NO_CONTENT)
}

/// List the tokens, without their secrets
#[utoipa::path(get, path = "/api/v1/tokens", tag = "access", params(Paging), responses((status = OK, body = [Token])))]
async fn list_tokens(caller: Caller, paging: Paging) -> Result<Listing<Token>, Problem> {
    let tokens = all_pages!(caller, |after| Request::Tokens { after } => Tokens)?;
    Ok(paging.by_id(tokens, |token| token.id)?.map(|token| Token::from(&token)))
}

/// The rights of a token that is to be made.
#[derive(Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "lowercase", deny_unknown_fields)]
enum NewToken {
    Operator {},
    User {
        #[schema(value_type = String)]
        user: User,
        #[serde(default)]
        #[schema(value_type = Vec<String>)]
        groups: Vec<User>,
    },
    Viewer {},
    Agent {},
}

/// A new token, with its secret.
#[derive(Serialize, ToSchema)]
struct CreatedToken {
    id: String,
    /// The token's secret, which cannot be shown again.
    token: String,
    /// The content of an access file that holds the token.
    access: String,
}

/// Make a token
#[utoipa::path(post, path = "/api/v1/tokens", tag = "access", request_body = NewToken, responses((status = CREATED, body = CreatedToken)))]
async fn create_token(
    caller: Caller,
    Body(new): Body<NewToken>,
) -> Result<(StatusCode, Json<CreatedToken>), Problem> {
    let rights = match new {
        NewToken::Operator {} => Rights::Operator,
        NewToken::User { user, groups } => Rights::User { name: user, groups },
        NewToken::Viewer {} => Rights::Viewer,
        NewToken::Agent {} => Rights::Agent,
    };
    let token = tender_sys::random_secret();
    let reply = caller.change(Request::CreateToken { digest: token.digest(), rights }).await?;
    let id = content!(reply => Token, Problem)?;
    let masters = caller.gateway.shared.consensus.master_list().borrow().addresses.clone();
    let access = caller.gateway.template.clone().with_masters(masters).with_token(token.clone()).to_toml();
    Ok((StatusCode::CREATED, Json(CreatedToken { id: id.to_string(), token: token.0, access })))
}

#[derive(Deserialize, IntoParams)]
struct Revocation {
    /// Do not kill the detached frameworks that the token has submitted.
    #[serde(default)]
    spare_frameworks: bool,
}

/// Make a token useless, close its connections, and kill the detached frameworks that it has submitted
#[utoipa::path(
    delete, path = "/api/v1/tokens/{token}", tag = "access",
    params(("token" = String, Path, description = "Its id, such as `tk-4`."), Revocation), responses((status = NO_CONTENT)),
)]
async fn revoke_token(
    caller: Caller,
    Path(Text(token)): Path<Text<TokenId>>,
    Query(how): Query<Revocation>,
) -> Result<StatusCode, Problem> {
    let request = Request::RevokeToken { token, spare_frameworks: how.spare_frameworks };
    let is_own = token == caller.stored.id;
    let request = &request;
    let revoke = |link: Link| async move {
        match link.request(request).await {
            // To revoke one's own token closes the connection before the answer.
            Err(LinkError::Refused(Refusal::UnknownToken)) if is_own => Ok(()),
            outcome => outcome.map(drop),
        }
    };
    caller.change_by(request, revoke).await.map(|()| StatusCode::NO_CONTENT)
}

/// List the masters
#[utoipa::path(get, path = "/api/v1/masters", tag = "cluster", params(Paging), responses((status = OK, body = [Master])))]
async fn list_masters(caller: Caller, paging: Paging) -> Result<Listing<Master>, Problem> {
    let masters = query!(caller, Request::Masters(MastersRequest::List) => Masters)?;
    Ok(paging.by_position(masters)?.map(|master| Master::from(&master)))
}

/// Take a master out of the cluster for good. If it is running, it stops
#[utoipa::path(
    delete, path = "/api/v1/masters/{address}", tag = "cluster",
    params(("address" = String, Path, description = "As the listing has it.")), responses((status = NO_CONTENT)),
)]
async fn remove_master(caller: Caller, Path(address): Path<String>) -> Result<StatusCode, Problem> {
    let outcome = caller.execute(Request::Masters(MastersRequest::Remove { address: address.clone() })).await;
    // A leader that removes itself can lose the lead before it has answered, so the next one is asked.
    if outcome.as_ref().is_err_and(Problem::is_transient) {
        let masters = query!(caller, Request::Masters(MastersRequest::List) => Masters)?;
        if !masters.iter().any(|master| master.address.eq_ignore_ascii_case(&address)) {
            return Ok(StatusCode::NO_CONTENT);
        }
    }
    outcome
}

/// Download a backup. It holds the cluster's key
#[utoipa::path(get, path = "/api/v1/backup", tag = "cluster", responses((status = OK, content_type = "application/octet-stream")))]
async fn back_up(caller: Caller) -> Result<impl IntoResponse, Problem> {
    let transfer = Transfer::begin(caller).await?;
    let (blob, pieces) = transfer.link().backup().await?;
    Ok(([(CONTENT_LENGTH, blob.size)], transfer.download(pieces)))
}
