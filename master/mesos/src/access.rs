//! Authenticating a request, and deciding which user its framework acts as.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tender_core::LeaderRequest;
use tender_mesos::http::{Answer, Reply, Request, StatusCode};
use tender_mesos::scheduler::FrameworkInfo;
use tender_protocol::messages::Secret;
use tender_protocol::messages::request::Rights;
use tender_protocol::{Refusal, User};

use super::Gateway;

/// The authenticated sender of a request.
#[derive(Clone)]
pub(super) struct Caller {
    pub(super) token: Secret,
    rights: Rights,
    is_anonymous: bool,
}

impl Gateway {
    /// Takes the password of HTTP Basic as a token, and ignores the name beside it.
    pub(super) async fn authenticate(&self, request: &Request) -> Answer<Caller> {
        let consensus = &self.shared.consensus;
        let rights_of = |token: &Secret| {
            consensus.with_registry(|registry| Some(registry.token_with(&token.digest())?.1.clone()))
        };
        let shown = |header| {
            token_in(header).ok_or_else(|| challenge("the Authorization header is not that of HTTP Basic"))
        };
        // Some clients always send the header, with nothing in it if they have no credentials.
        let token = request.header("authorization").map(shown).transpose()?;
        if let Some(token) = token.filter(|token| !token.0.is_empty()) {
            let unknown = "the secret is not a token of this cluster, or was revoked; \
                give one from `tender token create`, or none if the master has --mesos-anonymous";
            let rights = rights_of(&token).ok_or_else(|| challenge(unknown))?;
            return Ok(Caller { token, rights, is_anonymous: false });
        }
        let advice = "give a token as the secret of HTTP Basic, or start the master with --mesos-anonymous";
        let user = self.anonymous.as_ref().ok_or_else(|| challenge(advice))?;
        let token = self.shared.authority.anonymous_token(user);
        let rights = Rights::User { name: user.clone(), groups: Vec::new() };
        if rights_of(&token).is_none() {
            let creation = LeaderRequest::CreateToken(token.digest(), rights.clone());
            self.shared.run_leader_request(creation).await.map_err(Reply::unavailable)?;
        }
        Ok(Caller { token, rights, is_anonymous: true })
    }
}

fn challenge(why: &str) -> Reply {
    Reply::refusal(StatusCode::UNAUTHORIZED, why).with_header("www-authenticate", "Basic realm=\"tender\"")
}

fn token_in(header: &str) -> Option<Secret> {
    let (_, encoded) = header.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let credentials = String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()?;
    // A secret that was read from a file may have the end of its line.
    Some(Secret(credentials.rsplit_once(':')?.1.trim().into()))
}

impl Caller {
    pub(super) fn check_may_schedule(&self) -> Answer<()> {
        match self.rights {
            Rights::Operator | Rights::User { .. } => Ok(()),
            _ => Err(Reply::forbidden(format!("this {} token cannot run frameworks", self.rights.kind())))?,
        }
    }

    /// The user that a framework of this caller runs as. The core checks that again.
    pub(super) fn acting_as(&self, info: &FrameworkInfo) -> Result<User, Refusal> {
        match self.rights.user() {
            Some(own) if self.is_anonymous || info.user.is_empty() => Ok(own.clone()),
            Some(own) if own.as_str() != info.user => Err(Refusal::Forbidden(format!(
                "the framework's `user` must be its token's, {own}, or empty"
            ))),
            None if info.user.is_empty() => {
                Err(Refusal::Invalid("with an operator's token, a framework must name its `user`".into()))
            }
            _ => Ok(info.user.parse()?),
        }
    }
}
