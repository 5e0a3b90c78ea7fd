//! HTTP as Mesos's clients expect it. A gateway implements [`Service`], and gives that to [`serve`].

mod events;
mod request;
mod server;

use std::convert::Infallible;
use std::fmt::Display;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use serde_json::{Value, json};

pub use events::Events;
pub use hyper::StatusCode;
pub use request::Request;
pub use server::{Service, Stream, serve};

const JSON: &str = "application/json";

/// An HTTP response.
pub struct Reply(hyper::Response<UnsyncBoxBody<Bytes, Infallible>>);

impl Reply {
    pub fn empty(status: StatusCode) -> Self {
        Self::new(status, Bytes::new())
    }

    pub fn json(value: &Value) -> Self {
        Self::new(StatusCode::OK, value.to_string().into()).with_header(CONTENT_TYPE.as_str(), JSON)
    }

    /// An error response, with its reason as plain text.
    pub fn refusal(status: StatusCode, why: impl Display) -> Self {
        Self::new(status, format!("{why}\n").into())
            .with_header(CONTENT_TYPE.as_str(), "text/plain; charset=utf-8")
            .with_header("x-content-type-options", "nosniff")
    }

    pub fn bad_request(why: impl Display) -> Self {
        Self::refusal(StatusCode::BAD_REQUEST, why)
    }

    pub fn forbidden(why: impl Display) -> Self {
        Self::refusal(StatusCode::FORBIDDEN, why)
    }

    pub fn unavailable(why: impl Display) -> Self {
        Self::refusal(StatusCode::SERVICE_UNAVAILABLE, why)
    }

    /// The answer to `/version`.
    pub fn version() -> Self {
        Self::json(&json!({"version": crate::VERSION, "tender_version": env!("CARGO_PKG_VERSION")}))
    }

    /// Adds a header, unless the value is one that no header can hold.
    #[must_use]
    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
            self.0.headers_mut().append(name, value);
        }
        self
    }

    fn new(status: StatusCode, body: Bytes) -> Self {
        let mut response = hyper::Response::new(Full::new(body).boxed_unsync());
        *response.status_mut() = status;
        Reply(response)
    }
}

/// The outcome of a request. An error is a reply too, and is boxed since it is rare.
pub type Answer<T = Reply> = Result<T, Box<Reply>>;
