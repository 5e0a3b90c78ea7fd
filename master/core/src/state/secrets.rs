//! The users' secrets, which the registry holds only sealed.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tender_protocol::messages::secrets::SecretView;
use tender_protocol::{Refusal, SecretName, SecretRef, Time, User, limits};

/// Every user's secrets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Secrets {
    by_user: BTreeMap<User, BTreeMap<SecretName, StoredSecret>>,
    /// One count serves all, so that a secret which is removed and set again has a new revision too.
    last_revision: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct StoredSecret {
    /// The sealed values, by revision. The earlier ones let a service roll back.
    values: BTreeMap<u64, Bytes>,
    changed: Time,
}

impl Secrets {
    pub(super) fn set(
        &mut self,
        user: User,
        name: SecretName,
        sealed: Bytes,
        at: Time,
        limits: limits::Stored,
    ) -> Result<(), Refusal> {
        let most = limits.secrets_per_user;
        if self.by_user.get(&user).is_some_and(|own| own.len() >= most && !own.contains_key(&name)) {
            return Err(Refusal::Invalid(format!("{user} has {most} secrets, which is the limit")));
        }
        let secret = self.by_user.entry(user).or_default().entry(name).or_default();
        if secret.values.values().next_back() != Some(&sealed) {
            self.last_revision += 1;
            secret.values.insert(self.last_revision, sealed);
            secret.changed = at;
        }
        if secret.values.len() > limits.secret_revisions {
            secret.values.pop_first();
        }
        Ok(())
    }

    pub(super) fn remove(&mut self, user: &User, name: &SecretName) -> Result<(), Refusal> {
        let removed = self.by_user.get_mut(user).and_then(|own| own.remove(name));
        self.by_user.retain(|_, own| !own.is_empty());
        removed.map(drop).ok_or_else(|| no_secret(user, name))
    }

    pub(super) fn skip_revisions(&mut self, count: u64) {
        self.last_revision += count;
    }

    /// The sealed value that a task of this user gets.
    pub(crate) fn sealed(&self, user: &User, wanted: &SecretRef) -> Result<&Bytes, Refusal> {
        let find = || {
            let values = &self.by_user.get(user)?.get(&wanted.name)?.values;
            wanted.revision.and_then(|revision| values.get(&revision)).or(values.values().next_back())
        };
        find().ok_or_else(|| no_secret(user, &wanted.name))
    }

    pub(crate) fn views_of(&self, user: &User) -> Vec<SecretView> {
        let view = |(name, secret): (&SecretName, &StoredSecret)| {
            let revision = *secret.values.keys().next_back()?;
            Some(SecretView { name: name.clone(), user: user.clone(), revision, changed: secret.changed })
        };
        self.by_user.get(user).into_iter().flatten().filter_map(view).collect()
    }
}

fn no_secret(user: &User, name: &SecretName) -> Refusal {
    Refusal::NotFound(format!("{user} has no secret {name}; see `tender secret list`"))
}
