//! The logins for a registry, and meeting its challenges with them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use reqwest::header::WWW_AUTHENTICATE;
use reqwest::{Client, RequestBuilder, Response, Url};
use serde::Deserialize;
use tender_protocol::Login;
use tender_sys::{blocking, registry_login};

/// The logins to try in turn: the task's, and then the agent's.
///
/// A cloud's login expires within hours. The agent's helper can get a fresh one, which the task's frozen copy cannot.
pub(super) struct Logins {
    current: Option<Login>,
    /// The agent's file of logins, until it has been read.
    agents: Option<PathBuf>,
    host: String,
    /// The users of the logins that have been refused.
    refused: Vec<String>,
}

impl Logins {
    pub(super) fn new(of_task: Option<Login>, agents: Option<PathBuf>, host: &str) -> Self {
        Logins { current: of_task, agents, host: host.into(), refused: Vec::new() }
    }

    /// The login to show now, if there is any.
    pub(super) async fn current(&mut self) -> Result<Option<Login>> {
        if let Some(file) = self.agents.take_if(|_| self.current.is_none()) {
            let host = self.host.clone();
            self.current = blocking(move || registry_login(&file, &host)).await?;
        }
        Ok(self.current.clone())
    }

    /// Gives the current login up, and says whether there is another.
    pub(super) async fn advance(&mut self) -> Result<bool> {
        self.refused.extend(self.current.take().map(|login| login.user));
        Ok(self.current().await?.is_some())
    }

    /// What it means that the registry has refused all of them.
    pub(super) fn denial(&self) -> String {
        match &self.refused[..] {
            [] => {
                "it does not exist, or the registry needs credentials; give them with --registry-auth".into()
            }
            users => format!(
                "it does not exist, or the registry refuses the credentials of {}",
                users.join(" and ")
            ),
        }
    }
}

/// What a request shows to a registry.
pub(super) enum Authorization {
    Nothing,
    Basic(Login),
    Bearer(String),
}

impl Authorization {
    pub(super) fn add_to(&self, request: RequestBuilder) -> RequestBuilder {
        match self {
            Authorization::Nothing => request,
            Authorization::Basic(login) => request.basic_auth(&login.user, Some(&login.password.0)),
            Authorization::Bearer(token) => request.bearer_auth(token),
        }
    }

    /// Reads the answer of a server for tokens.
    pub(super) fn granted(document: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }
        let grant = serde_json::from_slice::<Grant>(document).ok();
        let token =
            grant.and_then(|grant| grant.token.filter(|token| !token.is_empty()).or(grant.access_token));
        token.map(Authorization::Bearer).context("the registry gave no token")
    }
}

/// A registry's demand for a token, which says where to get one.
pub(super) struct Challenge {
    pub(super) realm: Url,
    /// The `service` and the `scope` to ask for.
    parameters: BTreeMap<&'static str, String>,
}

impl Challenge {
    /// Reads a refusal. One that asks for no token wants the login itself.
    pub(super) fn of(response: &Response, repository: &str) -> Result<Option<Self>> {
        let headers =
            response.headers().get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let mut challenges =
            headers.flat_map(|header| http_auth::parse_challenges(header).unwrap_or_default());
        let Some(bearer) = challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))
        else {
            return Ok(None);
        };
        let parameter = |key: &str| {
            let (_, value) = bearer.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(key))?;
            Some(value.to_unescaped())
        };
        let realm = Url::parse(&parameter("realm").context("the registry names no token server")?)?;
        let scope = parameter("scope").unwrap_or_else(|| format!("repository:{repository}:pull"));
        let parameters =
            parameter("service").map(|service| ("service", service)).into_iter().chain([("scope", scope)]);
        Ok(Some(Challenge { realm, parameters: parameters.collect() }))
    }

    /// The request for a token. An identity token, as Azure gives, is exchanged by OAuth.
    pub(super) fn request(mut self, client: &Client, login: Option<Login>) -> RequestBuilder {
        match login {
            Some(login) if login.user == Login::IDENTITY_TOKEN => {
                let grant = [
                    ("grant_type", "refresh_token"),
                    ("refresh_token", &login.password.0),
                    ("client_id", "tender"),
                ];
                self.parameters.extend(grant.map(|(name, value)| (name, value.to_owned())));
                client.post(self.realm).form(&self.parameters)
            }
            Some(login) => Authorization::Basic(login).add_to(client.get(self.realm).query(&self.parameters)),
            None => client.get(self.realm).query(&self.parameters),
        }
    }
}
