//! Pulling from a registry, by the OCI distribution protocol.
//!
//! The libraries for this read a manifest or an error of any size into memory, and here any user names the server.

use anyhow::{Error, Result, ensure};
use reqwest::header::{ACCEPT, HeaderMap};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url};
use serde_json::Value;
use tender_protocol::{Digest, ImageName, Login, Origin};

use super::authorization::{Authorization, Challenge, Logins};
use super::manifest::{MEDIA_TYPES, Manifest, parse};
use crate::remote::web::{self, Certificate, Resource, Retries, Web};

/// How much of a registry's own explanation is passed on.
const EXPLANATION_CHARACTERS: usize = 300;

/// A client for one repository of a registry.
pub(super) struct Registry {
    endpoint: Endpoint,
    /// Where an insecure registry is if it does not speak plain HTTP, until that is known.
    otherwise: Option<Endpoint>,
    repository: String,
    logins: Logins,
    authorization: Authorization,
}

struct Endpoint {
    client: Client,
    /// The repository's URL, which ends in a slash.
    base: Url,
}

/// A registry's answer that it will not give something.
#[derive(Debug, thiserror::Error)]
pub(super) enum Refused {
    #[error("{0}")]
    Missing(String),
    #[error("{0}")]
    Denied(String),
}

/// A manifest or a blob in a registry.
pub(super) struct Located<'a>(&'a mut Registry, String);

impl Resource for Located<'_> {
    async fn get(&mut self, headers: HeaderMap) -> Result<Response> {
        self.0.ask(&Request { method: Method::GET, path: &self.1, headers }).await
    }
}

struct Request<'a> {
    method: Method,
    path: &'a str,
    headers: HeaderMap,
}

impl Request<'_> {
    fn to(&self, client: &Client, url: &str, authorization: &Authorization) -> RequestBuilder {
        let request = client.request(self.method.clone(), url).headers(self.headers.clone());
        authorization.add_to(request.header(ACCEPT, MEDIA_TYPES.join(", ")))
    }

    async fn send(
        &self,
        Endpoint { client, base }: &Endpoint,
        authorization: &Authorization,
    ) -> Result<Response> {
        web::send(self.to(client, &format!("{base}{}", self.path), authorization)).await
    }
}

/// What a registry calls the manifest of an image.
pub(super) fn reference_of(name: &ImageName) -> String {
    name.digest.map(|digest| format!("sha256:{digest}")).or(name.tag.clone()).unwrap_or("latest".into())
}

impl Registry {
    /// A client that insists on TLS with a valid certificate, unless the registry is on loopback or `is_insecure`.
    pub(super) async fn new(
        web: &Web,
        (host, repository): (&str, &str),
        logins: Logins,
        is_insecure: bool,
    ) -> Result<Self> {
        let server = if host == Origin::DOCKER_HUB { "registry-1.docker.io" } else { host };
        let url = |scheme| Url::parse(&format!("{scheme}://{server}/v2/{repository}/"));
        let (plain, secure) = (url("http")?, url("https")?);
        let (endpoint, otherwise) = if is_insecure || web::is_loopback(&secure) {
            let unchecked =
                Endpoint { client: web.client_for(&secure, Certificate::Any).await?.clone(), base: secure };
            (plain, Some(unchecked))
        } else {
            (secure, None)
        };
        let endpoint =
            Endpoint { client: web.client_for(&endpoint, Certificate::Valid).await?.clone(), base: endpoint };
        Ok(Registry {
            endpoint,
            otherwise,
            repository: repository.into(),
            logins,
            authorization: Authorization::Nothing,
        })
    }

    /// What is at `manifests/...` or `blobs/...`.
    pub(super) fn at(&mut self, path: String) -> Located<'_> {
        Located(self, path)
    }

    /// The digest of an image's manifest. It asks with HEAD, which Docker Hub does not count as a pull.
    pub(super) async fn digest_of(&mut self, name: &ImageName) -> Result<Digest> {
        let path = format!("manifests/{}", reference_of(name));
        let request = Request { method: Method::HEAD, path: &path, headers: HeaderMap::new() };
        let mut retries = Retries::default();
        let response = loop {
            match self.ask(&request).await {
                Ok(response) => break response,
                Err(error) => retries.after(error).await?,
            }
        };
        let header = response.headers().get("docker-content-digest").and_then(|value| value.to_str().ok());
        match header.and_then(|text| text.strip_prefix("sha256:")?.parse().ok()) {
            Some(digest) => Ok(digest),
            // The header is optional. What comes may also be a proxy's page about an outage.
            None => {
                let text = web::document(&mut self.at(path)).await?;
                parse::<Manifest>(&text).map(|_| Digest::of(&text))
            }
        }
    }

    /// Makes a request with each login in turn, until one is not denied.
    async fn ask(&mut self, request: &Request<'_>) -> Result<Response> {
        loop {
            let response = self.exchange(request).await?;
            let status = response.status();
            let lacks_head = request.method == Method::HEAD
                && matches!(status, StatusCode::METHOD_NOT_ALLOWED | StatusCode::NOT_FOUND);
            if status.is_success() || lacks_head {
                return Ok(response);
            }
            if !is_denial(status) || !self.logins.advance().await? {
                return Err(self.failure(request, response).await);
            }
            self.authorization = Authorization::Nothing;
        }
    }

    /// Makes a request, and again if the answer is a challenge. Tokens expire, so that may happen at any time.
    async fn exchange(&mut self, request: &Request<'_>) -> Result<Response> {
        let response = self.send(request).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        // The login is for the registry, and not for a server that it has redirected to.
        let is_own = response.url().origin() == self.endpoint.base.origin();
        let login = if is_own { self.logins.current().await? } else { None };
        let authorization = match (Challenge::of(&response, &self.repository)?, login) {
            (None, None) => return Ok(response),
            (None, Some(login)) => Authorization::Basic(login),
            (Some(challenge), login) => {
                let answer = self.ask_for_token(challenge, login).await?;
                if is_denial(answer.status()) {
                    return Ok(answer);
                } else if !answer.status().is_success() {
                    return Err(
                        web::refusal(answer.status(), answer.headers(), None).context("its token server")
                    );
                }
                Authorization::granted(&web::read_document(answer).await?)?
            }
        };
        if !is_own {
            return web::send(request.to(&self.endpoint.client, response.url().as_str(), &authorization))
                .await;
        }
        self.authorization = authorization;
        self.send(request).await
    }

    async fn ask_for_token(&self, challenge: Challenge, login: Option<Login>) -> Result<Response> {
        let is_safe = challenge.realm.scheme() == "https" || self.endpoint.base.scheme() == "http";
        ensure!(is_safe, "the registry's token server does not use TLS");
        web::send(challenge.request(&self.endpoint.client, login)).await
    }

    /// Sends a request, and with the first finds out whether an insecure registry speaks TLS.
    async fn send(&mut self, request: &Request<'_>) -> Result<Response> {
        let outcome = request.send(&self.endpoint, &self.authorization).await;
        // A server that expects TLS answers plain HTTP with 400, or not at all.
        if outcome.as_ref().is_ok_and(|response| response.status() != StatusCode::BAD_REQUEST) {
            self.otherwise = None;
        } else if let Some(secure) = self.otherwise.take() {
            if let Ok(response) = request.send(&secure, &self.authorization).await {
                self.endpoint = secure;
                return Ok(response);
            }
            self.otherwise = Some(secure);
        }
        outcome
    }

    /// The error for a response that is no success.
    async fn failure(&self, request: &Request<'_>, response: Response) -> Error {
        let (status, headers) = (response.status(), response.headers().clone());
        let explanation = web::read_document(response).await.ok().and_then(|body| explanation_in(&body));
        match status {
            StatusCode::NOT_FOUND => {
                let what = request.path.replace("manifests/", "the tag or digest ");
                Refused::Missing(format!("{what} was not found in the registry")).into()
            }
            _ if is_denial(status) => {
                let explanation = explanation.map(|text| format!(" ({text})")).unwrap_or_default();
                Refused::Denied(self.logins.denial() + &explanation).into()
            }
            _ => web::refusal(status, &headers, explanation.as_deref()),
        }
    }
}

fn is_denial(status: StatusCode) -> bool {
    matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

/// What a registry says in the body of an error, as in which limit has been reached.
fn explanation_in(body: &[u8]) -> Option<String> {
    let document: Value = serde_json::from_slice(body).ok()?;
    let message = document.pointer("/errors/0/message")?.as_str()?;
    Some(message.chars().filter(|c| !c.is_control()).take(EXPLANATION_CHARACTERS).collect())
}
