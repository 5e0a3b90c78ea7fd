//! Errors, as a status and JSON.

use std::fmt::Display;

use axum::Json;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::{ALLOW, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::middleware::Next;
use axum::response::{AppendHeaders, IntoResponse, Response};
use serde::Serialize;
use tender_net::LinkError;
use tender_protocol::{Invalid, Refusal, limits};
use utoipa::ToSchema;

/// The body of every error response.
#[derive(Debug, Serialize, ToSchema)]
pub(super) struct Problem {
    #[serde(skip)]
    status: StatusCode,
    /// The cause and the remedy, for people.
    error: String,
}

impl Problem {
    pub(super) fn new(status: StatusCode, error: impl Display) -> Self {
        Problem { status, error: format!("{error:#}") }
    }

    pub(super) fn bad_request(error: impl Display) -> Self {
        Problem::new(StatusCode::BAD_REQUEST, error)
    }

    /// Whether the same request may succeed later.
    pub(super) fn is_transient(&self) -> bool {
        self.status == StatusCode::SERVICE_UNAVAILABLE
    }

    pub(super) fn into_message(self) -> String {
        self.error
    }

    pub(super) fn not_found(error: impl Display) -> Self {
        Problem::new(StatusCode::NOT_FOUND, error)
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal {
            Refusal::UnknownToken => StatusCode::UNAUTHORIZED,
            Refusal::Forbidden(_) => StatusCode::FORBIDDEN,
            Refusal::NotFound(_) => StatusCode::NOT_FOUND,
            Refusal::Invalid(_) => StatusCode::BAD_REQUEST,
            Refusal::FrameworkEnded(_) => StatusCode::CONFLICT,
            Refusal::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_GATEWAY,
        };
        Problem::new(status, refusal)
    }
}

impl From<LinkError> for Problem {
    fn from(error: LinkError) -> Self {
        match error {
            LinkError::Refused(refusal) => refusal.into(),
            other => Problem::new(StatusCode::SERVICE_UNAVAILABLE, other),
        }
    }
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Self {
        Problem::bad_request(invalid)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Bearer")),
            StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, "1")),
            _ => None,
        };
        (self.status, AppendHeaders(advice), Json(self)).into_response()
    }
}

/// Gives axum's own errors, which are plain text, the same form.
pub(super) async fn as_json(request: Request, next: Next) -> Response {
    let response = next.run(request).await;
    let is_json = response.headers().get(CONTENT_TYPE).is_some_and(|value| value == "application/json");
    if is_json || !response.status().is_client_error() {
        return response;
    }
    let (head, body) = response.into_parts();
    let text = axum::body::to_bytes(body, limits::SMALL_FRAME_BYTES).await.unwrap_or_default();
    let problem = match head.status {
        StatusCode::METHOD_NOT_ALLOWED => {
            Problem::new(head.status, "this path takes other methods; see /api/openapi.json")
        }
        status => Problem::new(status, String::from_utf8_lossy(&text)),
    };
    (AppendHeaders(head.headers.get(ALLOW).map(|methods| (ALLOW, methods.clone()))), problem).into_response()
}
