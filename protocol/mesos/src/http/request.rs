//! A request, and the checks that both APIs make of a call, in Mesos's order.

use std::sync::Arc;

use bytesize::ByteSize;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{ACCEPT, ALLOW, CONTENT_TYPE, ORIGIN};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use serde::de::DeserializeOwned;
use tender_sys::blocking;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Answer, JSON, Reply};
use crate::json;
use crate::limits::MESOS_CALL_BYTES;

/// A body of up to this size needs no share of the server's budget, and no thread to parse it.
const SMALL_BYTES: usize = 64 << 10;

/// An HTTP request whose body is read only on demand.
pub struct Request {
    head: Parts,
    body: Incoming,
    is_read: bool,
    /// The bytes that all large bodies may take together, as permits.
    budget: Arc<Semaphore>,
    /// This request's part of the budget.
    permit: Option<OwnedSemaphorePermit>,
}

impl Request {
    pub(super) fn new(request: hyper::Request<Incoming>, budget: Arc<Semaphore>) -> Self {
        let (head, body) = request.into_parts();
        Request { head, body, is_read: false, budget, permit: None }
    }

    /// The path, without the name of a process such as `/master`, which Mesos allows in front.
    pub fn path(&self, process: &str) -> &str {
        let path = self.head.uri.path();
        path.strip_prefix(process).unwrap_or(path).trim_end_matches('/')
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name).map(|value| value.to_str().unwrap_or_default())
    }

    pub(super) fn is_call(&self) -> bool {
        self.head.method == Method::POST
    }

    /// Checks the method and the headers, and then reads and parses the body.
    pub async fn call<Head, Call>(&mut self) -> Answer<(Head, Call)>
    where
        Head: DeserializeOwned + Send + 'static,
        Call: DeserializeOwned + Send + 'static,
    {
        if !self.is_call() {
            let refusal = Reply::refusal(StatusCode::METHOD_NOT_ALLOWED, "a call is a POST");
            Err(refusal.with_header(ALLOW.as_str(), "POST"))?;
        }
        // A call may need no credentials, and any page can have a browser make one.
        if self.header(ORIGIN.as_str()).is_some() {
            Err(Reply::forbidden("a web page cannot make calls"))?;
        }
        let missing = || Reply::bad_request(format!("a call needs the header Content-Type: {JSON}"));
        if media_type(self.header(CONTENT_TYPE.as_str()).ok_or_else(missing)?) != JSON {
            let why = format!("Tender takes only {JSON}, and no protobuf");
            Err(Reply::refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, why))?;
        }
        let body = self.read_body().await?;
        self.is_read = true;
        let is_small = body.len() <= SMALL_BYTES;
        let parse = move || json::read_call(&body);
        Ok(if is_small { parse() } else { blocking(parse).await }.map_err(Reply::bad_request)?)
    }

    /// Refuses a subscription whose `Accept` header rules out JSON.
    pub fn check_accept(&self) -> Answer<()> {
        let is_refused = |range: &str| {
            range.split(';').any(|part| part.trim().strip_prefix("q=").is_some_and(|q| q.parse() == Ok(0.0)))
        };
        let allows = |range: &str| {
            [JSON, "application/*", "*/*"].contains(&media_type(range).as_str()) && !is_refused(range)
        };
        if self.header(ACCEPT.as_str()).is_some_and(|ranges| !ranges.split(',').any(allows)) {
            let why = format!("Tender sends only {JSON}, and no protobuf");
            Err(Reply::refusal(StatusCode::NOT_ACCEPTABLE, why))?;
        }
        Ok(())
    }

    async fn read_body(&mut self) -> Answer<Vec<u8>> {
        let limit = ByteSize(MESOS_CALL_BYTES as u64);
        let mut bytes = Vec::new();
        loop {
            if self.body.size_hint().lower().saturating_add(bytes.len() as u64) > limit.0 {
                let why = format!("a call can have at most {limit}");
                Err(Reply::refusal(StatusCode::PAYLOAD_TOO_LARGE, why))?;
            }
            let Some(frame) = self.body.frame().await else { return Ok(bytes) };
            let piece = frame.map_err(Reply::bad_request)?.into_data().unwrap_or_default();
            bytes.extend_from_slice(&piece);
            if bytes.len() > SMALL_BYTES {
                let more = self.budget.clone().try_acquire_many_owned(piece.len() as u32);
                let permit =
                    more.map_err(|_| Reply::unavailable("too many large calls are under way; try again"))?;
                match &mut self.permit {
                    Some(earlier) => earlier.merge(permit),
                    None => self.permit = Some(permit),
                }
            }
        }
    }

    /// Drains the body, and then calls `then`. A client that is still sending reads no answer until it has finished.
    pub(super) fn discard_rest(self, then: impl FnOnce() + Send + 'static) {
        let mut body = self.body;
        if self.is_read || body.is_end_stream() {
            return then();
        }
        tokio::spawn(async move {
            while let Some(Ok(_)) = body.frame().await {}
            then();
        });
    }
}

fn media_type(header: &str) -> String {
    header.split(';').next().unwrap_or(header).trim().to_lowercase()
}
