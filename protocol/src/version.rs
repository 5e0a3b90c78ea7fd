//! Versions of the formats, and the releases that have them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Invalid, Refusal, invalid};

/// The first release that has each version, from version 1 on.
const RELEASES: [&str; 2] = ["0.1.0", "0.2.0"];

/// A version of Tender's formats. One number covers all that its programs send each other and all that they store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Version(#[doc(hidden)] pub u32);

impl Version {
    /// The version of release 0.1.0. Every release can read and write it.
    pub const FIRST: Version = Version(1);
    /// The latest version that this build has.
    pub const NEWEST: Version = Version(RELEASES.len() as u32);

    /// All the versions that this build has, the oldest first.
    #[doc(hidden)]
    pub fn all() -> impl DoubleEndedIterator<Item = Version> {
        (Self::FIRST.0..=Self::NEWEST.0).map(Version)
    }

    /// The version of stored data, if this build can read it.
    #[doc(hidden)]
    pub fn of_stored(format: u64) -> Result<Version, Invalid> {
        crate::codec::check_format(format, Self::NEWEST.0.into())?;
        let known = Self::all().find(|version| u64::from(version.0) == format);
        known.ok_or_else(|| invalid!("it has format {format}, which no release writes"))
    }

    /// The releases that have this version, in words: "release 0.2.0 or later".
    pub fn releases(self) -> String {
        match RELEASES.get(self.0.saturating_sub(1) as usize) {
            Some(first) => format!("release {first} or later"),
            None => format!("a later release than {}", env!("CARGO_PKG_VERSION")),
        }
    }
}

impl Default for Version {
    fn default() -> Self {
        Self::FIRST
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A value that an older version cannot hold without losing what matters. This is the version that it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this needs {}", .0.releases())]
pub struct TooNew(pub Version);

impl TooNew {
    /// What to tell a client whose masters are too old for what it asks.
    pub fn for_masters(self) -> Invalid {
        invalid!("{self} on every master; see `tender masters`")
    }

    /// What to tell a peer that is too old for what it is to be sent.
    pub fn for_peer(self) -> Refusal {
        let releases = self.0.releases();
        Refusal::Invalid(format!("this program is too old for the cluster's answer, which needs {releases}"))
    }
}
