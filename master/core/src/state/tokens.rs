//! The stored tokens.

use serde::{Deserialize, Serialize};
use tender_protocol::messages::request::Rights;
use tender_protocol::messages::views::Ending;
use tender_protocol::{Digest, Refusal, Time, TokenId};

use super::{Change, Registry};

/// An access token, of which only the hash is stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub digest: Digest,
    pub rights: Rights,
    pub created: Time,
}

impl Registry {
    pub fn token_with(&self, digest: &Digest) -> Option<(TokenId, &Rights)> {
        self.tokens_by_digest.get(digest).map(|id| (*id, &self.tokens[id].rights))
    }

    pub(super) fn create_token(&mut self, token: Token) -> Result<TokenId, Refusal> {
        match self.token_with(&token.digest) {
            Some((id, rights)) if *rights == token.rights => return Ok(id),
            Some(_) => return Err(Refusal::Invalid("that token exists already".into())),
            None => {}
        }
        self.last_token += 1;
        let id = TokenId(self.last_token);
        self.tokens_by_digest.insert(token.digest, id);
        self.tokens.insert(id, token);
        Ok(id)
    }

    /// Revokes a token, and ends the schedules and detached frameworks that were submitted with it unless they are spared.
    pub(super) fn revoke_token(&mut self, id: TokenId, spare_frameworks: bool) -> Result<Change, Refusal> {
        match self.tokens.get(&id).map(|token| &token.rights) {
            None => Err(Refusal::NotFound(format!("there is no token {id}; see `tender token list`"))),
            Some(Rights::Driver { framework, .. }) => Err(Refusal::Invalid(format!(
                "{id} ends with the driver of {framework}; kill that task for a new token, or the framework"
            ))),
            Some(_) => {
                let mut changes = vec![self.remove_token(id)];
                if !spare_frameworks {
                    for schedule in self.scheduled_with(id) {
                        changes.push(self.end_schedule(schedule)?);
                    }
                    for framework in self.submitted_with(id) {
                        changes.push(self.end_framework(framework, Ending::Killed));
                    }
                }
                Ok(Change::Several(changes))
            }
        }
    }

    pub(super) fn remove_token(&mut self, id: TokenId) -> Change {
        if let Some(token) = self.tokens.remove(&id) {
            self.tokens_by_digest.remove(&token.digest);
        }
        Change::TokenRevoked(id)
    }
}
