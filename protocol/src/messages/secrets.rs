//! Managing the secrets that the masters keep for a user's tasks. No request gives a value back.

use serde::{Deserialize, Serialize};

use super::Secret;
use crate::codec::Versioned;
use crate::limits::SECRET_BYTES;
use crate::{Invalid, SecretName, Time, User, invalid};

/// Whose secrets are meant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    /// The user. Only an operator may name somebody else.
    pub user: Option<User>,
    /// Whom an operator acts as by default.
    pub login: User,
}

/// A request about one user's secrets.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Remove)]
pub enum SecretsRequest {
    /// Lists them, by name.
    List,
    /// Gives a secret a new value, unless that is its latest already.
    Set(SecretName, Secret),
    /// Erases a secret, with its earlier values.
    Remove(SecretName),
}

/// A secret, without its value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretView {
    /// The secret's name.
    pub name: SecretName,
    /// The user whose tasks can have it.
    pub user: User,
    /// A number that rises whenever it is given another value.
    pub revision: u64,
    /// When it was given its latest value.
    pub changed: Time,
}

impl SecretsRequest {
    /// Checks that a value can be put in a variable.
    pub fn check(&self) -> Result<(), Invalid> {
        match self {
            Self::Set(_, Secret(value)) if value.is_empty() => Err(invalid!("the secret's value is empty")),
            Self::Set(_, Secret(value)) if value.len() > SECRET_BYTES => {
                Err(invalid!("the secret's value is longer than the limit of {SECRET_BYTES} bytes"))
            }
            Self::Set(_, Secret(value)) if value.contains('\0') => {
                Err(invalid!("no variable can hold a NUL character; encode the secret, as with base64"))
            }
            _ => Ok(()),
        }
    }
}
