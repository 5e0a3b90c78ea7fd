//! The routes that need a token. Their OpenAPI document is made from the same declarations that route them.

mod access;
mod agents;
mod autoscale;
mod cluster;
mod document;
mod events;
mod framework_listing;
mod frameworks;
mod pools;
mod reservations;
mod sandboxes;
mod schedules;
mod secrets;
mod submissions;
mod tasks;
mod usage;

use std::error::Error;
use std::sync::Arc;

use axum::extract::rejection::JsonRejection;
use axum::extract::{FromRequest, Request};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::de::DeserializeOwned;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::problem::Problem;
use super::{Gateway, metrics};

pub(super) use submissions::Submitter;

type Routes = OpenApiRouter<Arc<Gateway>>;

pub(super) fn router() -> Router<Arc<Gateway>> {
    let all = [
        cluster::routes(),
        usage::routes(),
        events::routes(),
        agents::routes(),
        autoscale::routes(),
        framework_listing::routes(),
        frameworks::routes(),
        submissions::routes(),
        schedules::routes(),
        secrets::routes(),
        tasks::routes(),
        sandboxes::routes(),
        pools::routes(),
        reservations::routes(),
        access::routes(),
        Routes::new().routes(routes!(metrics::metrics)),
    ];
    let (router, document) =
        all.into_iter().fold(Routes::with_openapi(document::outline()), Routes::merge).split_for_parts();
    let document = Arc::new(document::complete(document));
    router
        .route_layer(from_fn_with_state(document.clone(), document::refuse_unknown_parameters))
        .route("/api/openapi.json", get(document::serve).with_state(document))
        .fallback(async || Problem::not_found("there is no such path; see /api/openapi.json"))
}

/// A JSON request body, whatever its content type, since `curl -d` calls it a form. An empty body is the same as
/// `{}`.
struct Body<T>(T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Response;

    async fn from_request(request: Request, state: &S) -> Result<Self, Response> {
        let text = String::from_request(request, state).await.map_err(IntoResponse::into_response)?;
        let text = text.trim_start_matches('\u{feff}').trim();
        let text = if text.is_empty() { "{}" } else { text };
        Json::from_bytes(text.as_bytes()).map(|Json(body)| Body(body)).map_err(|rejection| {
            // For a bad value, its key and the cause say all.
            let cause = rejection.source().map(ToString::to_string).unwrap_or_default();
            match (&rejection, cause.rsplit_once(" at line ")) {
                (JsonRejection::JsonDataError(_), Some((brief, _))) => {
                    Problem::bad_request(brief).into_response()
                }
                _ => Problem::bad_request(rejection.body_text()).into_response(),
            }
        })
    }
}

/// A case-insensitive filter on text. Without text, it matches everything.
struct Search(Option<String>);

impl Search {
    fn new(text: Option<&str>) -> Self {
        Search(text.map(|text| text.trim().to_lowercase()))
    }

    fn is_in<const N: usize>(&self, texts: impl FnOnce() -> [String; N]) -> bool {
        self.0.as_ref().is_none_or(|wanted| texts().iter().any(|text| text.to_lowercase().contains(wanted)))
    }
}

/// Finds `given` among `words`, or refuses it, so that a typing error does not look like an empty listing.
fn one_of(words: &[&'static str], given: &str) -> Result<&'static str, Problem> {
    let found = words.iter().copied().find(|word| word.eq_ignore_ascii_case(given.trim()));
    found.ok_or_else(|| Problem::bad_request(format!("{given:?} is not one of {}", words.join(", "))))
}
