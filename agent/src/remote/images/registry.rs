//! Pulling from a registry, by the OCI distribution protocol.
//!
//! The libraries for this read a manifest or an error of any size into memory, and here any user names the server.

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::header::{ACCEPT, WWW_AUTHENTICATE};
use reqwest::{Client, RequestBuilder, Response, StatusCode, Url};
use serde::Deserialize;
use tender_protocol::{Login, Origin};

use super::manifest::MEDIA_TYPES;
use crate::remote::web::{self, Web};

pub(super) struct Registry {
    client: Client,
    /// Ends in the repository and a slash.
    base: Url,
    repository: String,
    login: Option<Login>,
    proof: Proof,
}

/// What the registry has asked to be shown.
enum Proof {
    Nothing,
    Login,
    Token(String),
}

impl Registry {
    /// One on loopback, or that the operator has listed as `insecure`, is spoken to without TLS.
    pub(super) async fn new(
        web: &Web,
        (host, repository): (&str, &str),
        login: Option<Login>,
        insecure: &[String],
    ) -> Result<Self> {
        let server = if host == Origin::DOCKER_HUB { "registry-1.docker.io" } else { host };
        let url = |scheme| Url::parse(&format!("{scheme}://{server}/v2/{repository}/"));
        let is_plain = web::is_loopback(&url("https")?)
            || insecure.iter().any(|listed| listed.eq_ignore_ascii_case(host));
        let base = url(if is_plain { "http" } else { "https" })?;
        let client = web.client_for(&base).await?.clone();
        Ok(Registry { client, base, repository: repository.into(), login, proof: Proof::Nothing })
    }

    /// The path is `manifests/...` or `blobs/...`.
    pub(super) async fn get(&mut self, path: &str) -> Result<Response> {
        let mut response = web::send(self.request(path)).await?;
        // Tokens expire, so this may happen at any request.
        if response.status() == StatusCode::UNAUTHORIZED {
            self.proof = self.meet_challenge(&response).await?;
            response = web::send(self.request(path)).await?;
        }
        match response.status() {
            StatusCode::NOT_FOUND => {
                bail!("{} was not found in the registry", path.replace("manifests/", "the tag or digest "))
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(self.denial()),
            _ => Ok(response),
        }
    }

    fn request(&self, path: &str) -> RequestBuilder {
        let request = self.client.get(format!("{}{path}", self.base)).header(ACCEPT, MEDIA_TYPES.join(", "));
        match &self.proof {
            Proof::Nothing => request,
            Proof::Login => self.log_in(request),
            Proof::Token(token) => request.bearer_auth(token),
        }
    }

    fn log_in(&self, request: RequestBuilder) -> RequestBuilder {
        match &self.login {
            Some(login) => request.basic_auth(&login.user, Some(&login.password.0)),
            None => request,
        }
    }

    async fn meet_challenge(&self, response: &Response) -> Result<Proof> {
        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }
        // The login is for the registry, and not for a server that it has redirected to.
        if response.url().origin() != self.base.origin() {
            return Err(self.denial());
        }
        let header = response.headers().get(WWW_AUTHENTICATE).and_then(|value| value.to_str().ok());
        let challenges = http_auth::parse_challenges(header.unwrap_or_default()).unwrap_or_default();
        let Some(bearer) = challenges.iter().find(|it| it.scheme.eq_ignore_ascii_case("bearer")) else {
            return Ok(Proof::Login);
        };
        let parameter = |key: &str| {
            bearer
                .params
                .iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(key))
                .map(|(_, value)| value.to_unescaped())
        };
        let realm = Url::parse(&parameter("realm").context("the registry names no server for tokens")?)?;
        ensure!(
            realm.scheme() == "https" || self.base.scheme() == "http",
            "the registry's server for tokens does not use TLS"
        );

        let query = [
            ("service", parameter("service")),
            ("scope", Some(format!("repository:{}:pull", self.repository))),
        ];
        let response = web::send(self.log_in(self.client.get(realm).query(&query))).await?;
        if matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return Err(self.denial());
        }
        let grant: Option<Grant> =
            serde_json::from_slice(&web::read_document(web::body(response)?, None).await?).ok();
        grant
            .and_then(|grant| grant.token.or(grant.access_token))
            .map(Proof::Token)
            .context("the registry gave no token")
    }

    fn denial(&self) -> anyhow::Error {
        match &self.login {
            Some(login) => {
                anyhow!("it does not exist, or the registry refuses the credentials of {}", login.user)
            }
            None => anyhow!(
                "it does not exist, or the registry needs credentials; give them with --registry-auth"
            ),
        }
    }
}
