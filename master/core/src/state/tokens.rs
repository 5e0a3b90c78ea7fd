//! The stored tokens, and which of their passes have been signed out.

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
                "{id} belongs to the driver of {framework}, and ends with it; kill the driver's task to replace the token, or kill the framework"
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
        self.signed_out.remove(&id);
        Change::TokenRevoked(id)
    }

    /// Whether the token's pass that expires at this time has been ended.
    ///
    /// Sign-outs are forgotten by number and not by age, so that no change of a clock can bring a pass back. Any pass that
    /// is older than all that are remembered may be a forgotten one.
    pub fn is_signed_out(&self, token: TokenId, expires: Time) -> bool {
        self.signed_out.get(&token).is_some_and(|ended| {
            let may_have_forgotten = ended.len() >= self.limits().sign_outs_per_token;
            ended.contains(&expires) || (may_have_forgotten && Some(&expires) < ended.first())
        })
    }

    pub(super) fn sign_out(&mut self, token: TokenId, expires: Time) -> Change {
        if self.tokens.contains_key(&token) {
            let most = self.limits().sign_outs_per_token;
            let ended = self.signed_out.entry(token).or_default();
            ended.insert(expires);
            if ended.len() > most {
                ended.pop_first();
            }
        }
        Change::Nothing
    }
}

#[cfg(test)]
mod tests {
    use tender_protocol::limits::Stored;

    use super::*;

    #[test]
    fn a_sign_out_ends_one_pass_of_one_token_and_is_never_undone() {
        let mut registry = Registry::of_new_cluster();
        let [one, other] = [1, 2].map(|byte| {
            let token = Token { digest: Digest([byte; 32]), rights: Rights::Viewer, created: Time(0) };
            registry.create_token(token).unwrap()
        });
        let ended =
            |registry: &Registry, token| [9, 10, 11].map(|at| registry.is_signed_out(token, Time(at)));
        registry.sign_out(one, Time(10));
        assert_eq!((ended(&registry, one), ended(&registry, other)), ([false, true, false], [false; 3]));

        let most = Stored::NEWEST.sign_outs_per_token;
        for number in 0..most as u64 {
            registry.sign_out(one, Time(100 + 2 * number));
        }
        assert_eq!((ended(&registry, one), registry.is_signed_out(one, Time(101))), ([true; 3], false));
        assert_eq!(registry.signed_out[&one].len(), most);
        registry.remove_token(one);
        registry.sign_out(one, Time(10));
        assert!(registry.signed_out.is_empty());
    }
}
