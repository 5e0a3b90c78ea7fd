//! The parts of the OpenAPI document that all routes share, and the check of requests against it.

use std::sync::Arc;

use axum::Json;
use axum::extract::{MatchedPath, Query, Request, State};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use utoipa::OpenApi as _;
use utoipa::openapi::path::{Operation, Parameter, ParameterIn};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Ref, RefOr, ResponseBuilder};

use crate::problem::Problem;

#[derive(utoipa::OpenApi)]
#[openapi(
    info(
        title = "Tender",
        description = "Any master answers. A listing is an array; its `Link` header leads to the next page, and \
            `X-Total-Count`, where that is known, counts the rows of all pages. A page can be short or empty and \
            still not be the last. `X-Warning` says what a listing leaves out. Later releases may add keys.",
    ),
    components(schemas(Problem)),
    security(("token" = [])),
)]
/// The OpenAPI document before any route is added.
struct Outline;

pub(super) fn outline() -> OpenApi {
    let mut outline = Outline::openapi();
    outline.info.license = None;
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    outline.components.get_or_insert_default().add_security_scheme("token", bearer);
    outline
}

/// Adds the error that any route can give, and the descriptions that OpenAPI demands of responses.
pub(super) fn complete(mut document: OpenApi) -> OpenApi {
    let error = ResponseBuilder::new()
        .description("400 bad input, 401 no valid token, 403 not allowed, 404 not found, 409 it has ended, 503 try again")
        .content("application/json", Content::new(Some(Ref::from_schema_name("Problem"))))
        .build();
    for path in document.paths.paths.values_mut() {
        let operations = [&mut path.get, &mut path.put, &mut path.post, &mut path.delete];
        for operation in operations.into_iter().flatten() {
            for (status, response) in &mut operation.responses.responses {
                if let (Ok(status), RefOr::T(response)) = (status.parse::<StatusCode>(), response) {
                    response.description = status.canonical_reason().unwrap_or_default().into();
                }
            }
            operation.responses.responses.insert("default".into(), error.clone().into());
        }
    }
    document
}

pub(super) async fn serve(State(document): State<Arc<OpenApi>>) -> Response {
    Json(&*document).into_response()
}

/// Refuses a query parameter that the document does not list, so that a misspelt filter does not give everything.
pub(super) async fn refuse_unknown_parameters(
    State(document): State<Arc<OpenApi>>,
    path: MatchedPath,
    Query(given): Query<Vec<(String, String)>>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    if let Some(operation) = operation(&document, path.as_str(), request.method()) {
        let in_query = operation.parameters.iter().flatten().filter_map(|parameter| match parameter {
            RefOr::T(Parameter { name, parameter_in: ParameterIn::Query, .. }) => Some(name.as_str()),
            _ => None,
        });
        let known: Vec<_> = in_query.collect();
        if let Some((name, _)) = given.iter().find(|(name, _)| !known.contains(&name.as_str())) {
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            let why = format!("there is no parameter {name:?}; this route takes {known}");
            return Err(Problem::bad_request(why));
        }
    }
    Ok(next.run(request).await)
}

fn operation<'a>(document: &'a OpenApi, path: &str, method: &Method) -> Option<&'a Operation> {
    let path = document.paths.paths.get(path)?;
    match *method {
        Method::GET | Method::HEAD => path.get.as_ref(),
        Method::PUT => path.put.as_ref(),
        Method::POST => path.post.as_ref(),
        Method::DELETE => path.delete.as_ref(),
        _ => None,
    }
}
