//! Masters, tokens and secrets.

use serde::Serialize;
use tender_protocol::messages::request::Rights;
use tender_protocol::messages::secrets::SecretView;
use tender_protocol::messages::views::{MasterState, MasterView, TokenView};
use utoipa::ToSchema;

use super::{text, timestamp};

/// One of the cluster's masters.
#[derive(Serialize, ToSchema)]
pub struct Master {
    pub address: String,
    pub leader: bool,
    /// The master's state: `leader`, `follower`, `catching-up` or `unreachable`.
    pub state: &'static str,
    /// The master's release of Tender, if the leader has heard from it.
    pub release: Option<String>,
}

impl From<&MasterView> for Master {
    fn from(master: &MasterView) -> Self {
        Master {
            address: master.address.clone(),
            leader: master.state == MasterState::Leader,
            state: match master.state {
                MasterState::Leader => "leader",
                MasterState::Follower => "follower",
                MasterState::CatchingUp => "catching-up",
                MasterState::Unreachable => "unreachable",
            },
            release: master.release.clone(),
        }
    }
}

/// An access token, without its secret.
#[derive(Serialize, ToSchema)]
pub struct Token {
    pub id: String,
    /// The token's rights: `operator`, `user`, `viewer`, `agent` or `driver`.
    pub kind: &'static str,
    /// The user that the token acts as, if it is bound to one.
    pub user: Option<String>,
    /// The groups of a user's token.
    pub groups: Vec<String>,
    #[schema(format = DateTime)]
    pub created: String,
}

impl From<&TokenView> for Token {
    fn from(token: &TokenView) -> Self {
        let groups = if let Rights::User { groups, .. } = &token.rights { groups.as_slice() } else { &[] };
        Token {
            id: token.id.to_string(),
            kind: token.rights.kind(),
            user: text(token.rights.user()),
            groups: groups.iter().map(ToString::to_string).collect(),
            created: timestamp(token.created),
        }
    }
}

/// A user's secret, without its value.
#[derive(Serialize, ToSchema)]
pub struct Secret {
    name: String,
    user: String,
    /// A number that rises whenever the secret is given another value.
    revision: u64,
    #[schema(format = DateTime)]
    changed: String,
}

impl From<&SecretView> for Secret {
    fn from(SecretView { name, user, revision, changed }: &SecretView) -> Self {
        Secret {
            name: name.to_string(),
            user: user.to_string(),
            revision: *revision,
            changed: timestamp(*changed),
        }
    }
}
