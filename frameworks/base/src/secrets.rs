//! Checking the secrets that a job or a service names, before anything runs.

use anyhow::{Context, Result};
use tender_sdk::client::{Client, SecretView};
use tender_sdk::{Access, SecretName, User};

/// The latest revision of a secret, if its user has it.
pub fn revision_of(name: &SecretName, secrets: &[SecretView]) -> Option<u64> {
    secrets.iter().find(|secret| secret.name == *name).map(|secret| secret.revision)
}

/// Lists the user's secrets, and fails unless all of these are among them. For none, it asks nothing of the cluster.
pub async fn require(names: &[SecretName], user: Option<&User>, access: &Access) -> Result<Vec<SecretView>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let client = Client::connect(access.clone()).await?;
    let secrets = client.secrets(user.cloned()).await;
    client.hang_up().await;
    let secrets = secrets?;
    for name in names {
        let owner = user.map_or("you have".into(), |user| format!("{user} has"));
        revision_of(name, &secrets)
            .with_context(|| format!("{owner} no secret {name}; see `tender secret list`"))?;
    }
    Ok(secrets)
}
