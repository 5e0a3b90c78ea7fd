//! Encrypting what users leave with the masters that may hold a secret: drivers' commands, checkpoints, and the
//! secrets that they have set.
//!
//! A cluster of version 1 stores them as they are, since an older master may yet have to read them.

use bytes::Bytes;
use tender_protocol::crypto::Seal;
use tender_protocol::messages::Secret;
use tender_protocol::{Login, Process, Refusal, SecretName, SecretRef, User, Version, codec};

use crate::state::Registry;

/// The cluster's key for sealing secrets in the registry.
pub(crate) struct Vault(Seal);

/// The values of a process's secrets.
#[derive(Default)]
pub(crate) struct Revealed {
    pub(crate) variables: Vec<(SecretName, Secret)>,
    pub(crate) login: Option<Login>,
}

impl Vault {
    pub(crate) fn new(key: &Secret) -> Self {
        Vault(Seal::new(key))
    }

    /// Takes the arguments, the environment, the image with its login, and the URLs out of the process.
    pub(crate) fn take_secrets(&self, process: &mut Process, version: Version) -> Option<Bytes> {
        use std::mem::take;
        (version > Version::FIRST).then(|| {
            let Process { args, env, image, remote_files, .. } = process;
            let secrets = codec::encode(version, &(take(args), take(env), take(image), take(remote_files)));
            let secrets = secrets.expect("the submission was checked against the cluster's version");
            self.0.close(&codec::fixed::encode(&(version, secrets))).into()
        })
    }

    /// Puts the secrets back into the process; `None` if they were sealed with another cluster's key.
    pub(crate) fn with_secrets(&self, mut process: Process, sealed: Option<&[u8]>) -> Option<Process> {
        if let Some(sealed) = sealed {
            let (version, secrets): (_, Vec<u8>) = codec::fixed::decode(&self.0.open(sealed)?).ok()?;
            (process.args, process.env, process.image, process.remote_files) =
                codec::decode_stored(version, &secrets).ok()?;
        }
        Some(process)
    }

    /// Seals a secret's value. Its user and its name go in too, so that the store does not show which values are equal.
    pub(crate) fn close_secret(&self, user: &User, name: &SecretName, value: &Secret) -> Bytes {
        self.0.close(&codec::fixed::encode(&(user, name, value))).into()
    }

    /// The values of the secrets that a process of this user asks for.
    pub(crate) fn reveal(
        &self,
        registry: &Registry,
        user: &User,
        process: &Process,
    ) -> Result<Revealed, Refusal> {
        let open = |wanted: &SecretRef| {
            let opened = self.0.open(registry.secrets.sealed(user, wanted)?);
            let content =
                opened.and_then(|bytes| codec::fixed::decode::<(User, SecretName, Secret)>(&bytes).ok());
            let unreadable =
                || Refusal::Invalid(format!("the masters cannot decrypt the secret {}", wanted.name));
            content.map(|(_, name, value)| (name, value)).ok_or_else(unreadable)
        };
        let as_login = |(name, Secret(value)): (SecretName, Secret)| match value.split_once(':') {
            Some((user, password)) => Ok(Login { user: user.into(), password: Secret(password.into()) }),
            None => Err(Refusal::Invalid(format!(
                "the secret {name} is not a registry login; set it to USER:PASSWORD"
            ))),
        };
        let login = process.image.as_ref().and_then(|image| image.login_secret.as_ref());
        Ok(Revealed {
            variables: process.secrets.iter().map(open).collect::<Result<_, _>>()?,
            login: login.map(|wanted| open(wanted).and_then(as_login)).transpose()?,
        })
    }

    /// Seals a checkpoint. The result is always a copy, which does not keep its connection's whole buffer alive.
    pub(crate) fn close_checkpoint(&self, checkpoint: &[u8], version: Version) -> Bytes {
        if version > Version::FIRST { self.0.close(checkpoint) } else { checkpoint.to_vec() }.into()
    }

    /// Unseals a checkpoint. One that was stored in version 1 was never sealed, and is given as it is.
    pub(crate) fn open_checkpoint(&self, stored: &Bytes) -> Bytes {
        self.0.open(stored).map_or_else(|| stored.clone(), Bytes::from)
    }
}
