//! A user's secrets. No route gives a value back.

use axum::extract::{Path, Query};
use axum::http::StatusCode;
use serde::Deserialize;
use tender_protocol::messages::Secret;
use tender_protocol::messages::request::Request;
use tender_protocol::messages::secrets::{Owner, SecretsRequest};
use tender_protocol::{Refusal, SecretName, User};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Body, Routes};
use crate::caller::{Caller, query};
use crate::paging::{Listing, Paging};
use crate::problem::Problem;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_secrets)).routes(routes!(set_secret, remove_secret))
}

#[derive(Deserialize, IntoParams)]
struct Whose {
    /// For operators: the user whose secrets are meant. The default is the user that the master runs as.
    #[param(value_type = Option<String>)]
    user: Option<User>,
}

impl Whose {
    fn request(self, request: SecretsRequest) -> Result<Request, Refusal> {
        request.check()?;
        Ok(Request::Secrets(Owner { user: self.user, login: tender_sys::login_name() }, request))
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(names("secret"))]
struct Named(
    /// The secret's name, which is also that of its variable.
    #[param(value_type = String)]
    SecretName,
);

/// The value to give a secret.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewValue {
    value: String,
}

/// List your secrets, without their values
#[utoipa::path(get, path = "/api/v1/secrets", tag = "access", params(Whose, Paging), responses((status = OK, body = [tender_api::Secret])))]
async fn list_secrets(
    caller: Caller,
    Query(whose): Query<Whose>,
    paging: Paging,
) -> Result<Listing<tender_api::Secret>, Problem> {
    let secrets = query!(caller, whose.request(SecretsRequest::List)? => Secrets)?;
    Ok(paging.by_id(secrets, |secret| secret.name.clone())?.map(|secret| (&secret).into()))
}

/// Give a secret a new value
#[utoipa::path(put, path = "/api/v1/secrets/{secret}", tag = "access", params(Named, Whose), request_body = NewValue, responses((status = NO_CONTENT)))]
async fn set_secret(
    caller: Caller,
    Path(Named(name)): Path<Named>,
    Query(whose): Query<Whose>,
    Body(new): Body<NewValue>,
) -> Result<StatusCode, Problem> {
    caller.execute(whose.request(SecretsRequest::Set(name, Secret(new.value)))?).await
}

/// Erase a secret
#[utoipa::path(delete, path = "/api/v1/secrets/{secret}", tag = "access", params(Named, Whose), responses((status = NO_CONTENT)))]
async fn remove_secret(
    caller: Caller,
    Path(Named(name)): Path<Named>,
    Query(whose): Query<Whose>,
) -> Result<StatusCode, Problem> {
    caller.execute(whose.request(SecretsRequest::Remove(name))?).await
}
