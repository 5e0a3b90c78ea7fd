//! Who may list and change whose secrets.

use tender_protocol::Refusal;
use tender_protocol::messages::request::Reply;
use tender_protocol::messages::secrets::{Owner, SecretsRequest};

use super::Outcome;
use super::rights::acting_user;
use crate::cluster::{SessionId, View};
use crate::state::Command;

pub(crate) fn serve_secrets(
    view: &View<'_>,
    session: SessionId,
    owner: &Owner,
    request: SecretsRequest,
) -> Result<Outcome, Refusal> {
    request.check()?;
    // A scheduler speaks for its framework's user, who need not be its operator's login.
    let framework = view.sessions.framework_of(session).and_then(|id| view.registry.frameworks.get(&id));
    let default = framework.map_or(&owner.login, |framework| &framework.user);
    let user = acting_user(view.sessions.rights(session)?, owner.user.as_ref(), default)?;
    Ok(match request {
        SecretsRequest::List => Reply::Secrets(view.registry.secrets.views_of(&user)).into(),
        SecretsRequest::Set(name, value) => {
            let sealed = view.vault.close_secret(&user, &name, &value);
            Outcome::OnceStored(Command::SetSecret { user, name, sealed, at: view.now })
        }
        SecretsRequest::Remove(name) => Outcome::OnceStored(Command::RemoveSecret(user, name)),
    })
}
