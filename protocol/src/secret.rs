//! How a task names a secret that the masters keep for its user.

use serde::{Deserialize, Serialize};

use crate::limits::NAME_BYTES;
use crate::names::checked_text;
use crate::{Invalid, invalid};

checked_text!(
    /// The name of a secret, which is also that of the variable in which a task finds it.
    SecretName, check_name
);

/// One of a user's secrets, as a task asks for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretRef {
    /// Which secret it is.
    pub name: SecretName,
    /// Which of its values the task gets. Without one, or once the masters have dropped that one, it gets the latest.
    pub revision: Option<u64>,
}

impl From<SecretName> for SecretRef {
    fn from(name: SecretName) -> Self {
        SecretRef { name, revision: None }
    }
}

fn check_name(text: &str) -> Result<(), Invalid> {
    let is_variable = text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    // The messages leave the text out, as somebody may have typed a value in the place of the name.
    if !is_variable || text.len() > NAME_BYTES {
        Err(invalid!(
            "a secret's name must be that of an environment variable, with up to {NAME_BYTES} letters, digits and _"
        ))
    } else if text.starts_with("TENDER_") {
        Err(invalid!("names that begin with TENDER_ are reserved for Tender's own variables"))
    } else {
        Ok(())
    }
}
