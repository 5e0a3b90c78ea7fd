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

/// A client for one repository of a registry.
pub(super) struct Registry {
    client: Client,
    /// The repository's URL, which ends in a slash.
    base: Url,
    repository: String,
    login: Option<Login>,
    auth: Auth,
}

/// What the registry has asked to be shown.
enum Auth {
    Nothing,
    Login,
    Token(String),
}

impl Registry {
    /// A client that uses TLS, unless the registry is on loopback or the operator has listed it as `insecure`.
    pub(super) async fn new(
        web: &Web,
        host: &str,
        repository: &str,
        login: Option<Login>,
        insecure: &[String],
    ) -> Result<Self> {
        let server = if host == Origin::DOCKER_HUB { "registry-1.docker.io" } else { host };
        let url = |scheme| Url::parse(&format!("{scheme}://{server}/v2/{repository}/"));
        let is_plain = web::is_loopback(&url("https")?)
            || insecure.iter().any(|listed| listed.eq_ignore_ascii_case(host));
        let base = url(if is_plain { "http" } else { "https" })?;
        let client = web.client_for(&base).await?.clone();
        Ok(Registry { client, base, repository: repository.into(), login, auth: Auth::Nothing })
    }

    /// Gets `manifests/...` or `blobs/...`, and authenticates if the registry asks for that.
    pub(super) async fn get(&mut self, path: &str) -> Result<Response> {
        let mut response = web::send(self.request(path)).await?;
        // Tokens expire, so this may happen at any request.
        if response.status() == StatusCode::UNAUTHORIZED {
            self.auth = self.meet_challenge(&response).await?;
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
        match &self.auth {
            Auth::Nothing => request,
            Auth::Login => self.log_in(request),
            Auth::Token(token) => request.bearer_auth(token),
        }
    }

    fn log_in(&self, request: RequestBuilder) -> RequestBuilder {
        match &self.login {
            Some(login) => request.basic_auth(&login.user, Some(&login.password.0)),
            None => request,
        }
    }

    /// Finds out what a refusal asks to be shown, and gets a token if it is that.
    async fn meet_challenge(&self, response: &Response) -> Result<Auth> {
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
        let bearer = challenges.iter().find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"));
        let Some(bearer) = bearer else { return Ok(Auth::Login) };
        let parameter = |key: &str| {
            let (_, value) = bearer.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(key))?;
            Some(value.to_unescaped())
        };
        let realm = Url::parse(&parameter("realm").context("the registry names no server for tokens")?)?;
        ensure!(
            realm.scheme() == "https" || self.base.scheme() == "http",
            "the registry's server for tokens does not use TLS"
        );

        let scope = format!("repository:{}:pull", self.repository);
        let query = [("service", parameter("service")), ("scope", Some(scope))];
        let response = web::send(self.log_in(self.client.get(realm).query(&query))).await?;
        if matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return Err(self.denial());
        }
        let document = web::read_document(web::body(response)?, None).await?;
        let grant = serde_json::from_slice::<Grant>(&document).ok();
        let token = grant.and_then(|grant| grant.token.or(grant.access_token));
        token.map(Auth::Token).context("the registry gave no token")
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
