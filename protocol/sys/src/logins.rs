//! Logins to container registries, from the files in which Docker keeps them.

use std::path::Path;

use anyhow::{Result, bail};
use docker_credential::{CredentialRetrievalError, DockerCredential};
use tender_protocol::messages::Secret;
use tender_protocol::{Login, Origin, limits};

use crate::files;

/// What a file in the format of Docker's `config.json` has for a registry. It blocks, and may run a helper that the
/// file names.
pub fn registry_login(file: &Path, host: &str) -> Result<Option<Login>> {
    let text = files::read_text(file, limits::MANIFEST_BYTES).map_err(files::about("cannot read", file))?;
    let server = if host == Origin::DOCKER_HUB { "https://index.docker.io/v1/" } else { host };
    let json = text.trim_start_matches('\u{feff}');
    match docker_credential::get_credential_from_reader(json.as_bytes(), server) {
        Ok(DockerCredential::UsernamePassword(user, password)) => {
            Ok(Some(Login { user, password: Secret(password) }))
        }
        Ok(DockerCredential::IdentityToken(_)) => {
            bail!("{} has an identity token for {host}; a user and a password are needed", file.display())
        }
        Err(CredentialRetrievalError::NoCredentialConfigured) => Ok(None),
        Err(CredentialRetrievalError::HelperFailure { stdout, .. })
            if stdout.contains("credentials not found") =>
        {
            Ok(None)
        }
        Err(CredentialRetrievalError::ConfigReadError) => {
            bail!("{} is not JSON as in Docker's config.json", file.display())
        }
        Err(error) => bail!("cannot get the login for {host} from {}: {error}", file.display()),
    }
}
