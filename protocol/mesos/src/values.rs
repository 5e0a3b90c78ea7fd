//! The small types that many messages share.

use std::fmt;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use tender_protocol::Time;

const ID_BYTES: usize = 255;

/// The id of a framework, an agent, an offer, a task, an executor or an operation.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Id {
    pub value: String,
}

impl Id {
    pub fn of(value: impl fmt::Display) -> Self {
        Id { value: value.to_string() }
    }

    /// Validates an id that a framework has chosen. `what` names its owner in the error, as in "a task".
    pub fn check(&self, what: &str) -> Result<(), String> {
        let value = self.value.as_str();
        let is_forbidden = |c: char| c.is_control() || "/\\".contains(c);
        if matches!(value, "" | "." | "..") || value.len() > ID_BYTES || value.contains(is_forbidden) {
            return Err(format!(
                "the id of {what} must have 1 to {ID_BYTES} bytes, no slash, backslash or control character, and not be . or .."
            ));
        }
        Ok(())
    }
}

impl From<&str> for Id {
    fn from(value: &str) -> Self {
        Id::of(value)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.value.escape_debug())
    }
}

/// Bytes, which JSON has in base64.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Data(pub Bytes);

impl Data {
    pub fn check_uuid(&self) -> Result<(), String> {
        if self.0.len() == 16 { Ok(()) } else { Err("a uuid must have 16 bytes".into()) }
    }
}

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        STANDARD.encode(&self.0).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Some encoders break lines.
        let mut text = String::deserialize(deserializer)?.into_bytes();
        text.retain(|byte| !byte.is_ascii_whitespace());
        let invalid = |error| de::Error::custom(format!("it is not base64: {error}"));
        Ok(Data(STANDARD_PAD_INDIFFERENT.decode(text).map_err(invalid)?.into()))
    }
}

/// A duration, or a time since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Nanos {
    pub nanoseconds: i64,
}

impl Nanos {
    /// Converts to a duration. `what` names the field in the error for a negative one.
    pub fn duration(self, what: &str) -> Result<Duration, String> {
        let nanoseconds = self.nanoseconds.try_into().map_err(|_| format!("{what} cannot be negative"))?;
        Ok(Duration::from_nanos(nanoseconds))
    }
}

impl From<Duration> for Nanos {
    fn from(duration: Duration) -> Self {
        Nanos { nanoseconds: duration.as_nanos().try_into().unwrap_or(i64::MAX) }
    }
}

impl From<Time> for Nanos {
    fn from(time: Time) -> Self {
        time.since(Time(0)).into()
    }
}

/// Keys and values that a framework attaches to something.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Labels {
    #[serde(default)]
    pub labels: Vec<Label>,
}

/// One of [`Labels`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Label {
    pub key: String,
    pub value: Option<String>,
}

/// How long a task has between SIGTERM and SIGKILL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KillPolicy {
    pub grace_period: Option<Nanos>,
}

/// The default of a field that is true unless it is set.
pub(crate) fn yes() -> bool {
    true
}
