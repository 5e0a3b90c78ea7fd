//! What a service's scheduler publishes, for `tender services` and `--wait`. The names and states are a promise.

use std::fmt;

use tender_framework_base::plain;
use tender_sdk::{Attributes, limits};

/// Every replica is healthy and up to date.
pub const RUNNING: &str = "running";
/// The first version is being rolled out.
pub const STARTING: &str = "starting";
/// Replicas are being replaced, or surplus ones stopped.
pub const UPDATING: &str = "updating";
/// A proven version has fewer healthy replicas than its count.
pub const DEGRADED: &str = "degraded";
/// The file's version has failed, and the last proven one runs in its place.
pub const ROLLED_BACK: &str = "rolled-back";
/// The file's version has failed, and there is none to return to.
pub const FAILING: &str = "failing";

/// How a note begins that gives the reason why replicas wait.
pub const WAITING: &str = "waiting: ";

/// How a service is doing.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub state: String,
    pub version: u32,
    pub count: u32,
    pub healthy: u32,
    /// The healthy replicas that are of that version, and are staying.
    pub current: u32,
    pub note: Option<String>,
}

impl Report {
    /// The report as the names and values that a scheduler publishes. A long note is cut to fit.
    pub(super) fn facts(&self) -> Vec<(&'static str, String)> {
        let mut facts = vec![
            ("version", self.version.to_string()),
            ("count", self.count.to_string()),
            ("healthy", self.healthy.to_string()),
            ("current", self.current.to_string()),
            ("state", self.state.clone()),
        ];
        if let Some(note) = self.note.as_deref().map(plain) {
            let start = &note[..note.floor_char_boundary(limits::NAME_BYTES - "...".len())];
            let ellipsis = if start.len() < note.len() { "..." } else { "" };
            facts.push(("note", format!("{}{ellipsis}", start.trim())));
        }
        facts
    }

    /// Reads a published report. There is none if the framework has no scheduler, or one of another kind.
    pub fn read(facts: &Attributes) -> Option<Self> {
        let number = |name| facts.get(name)?.parse().ok();
        Some(Report {
            state: facts.get("state")?.into(),
            version: number("version")?,
            count: number("count")?,
            healthy: number("healthy")?,
            current: number("current")?,
            note: facts.get("note").map(Into::into),
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Report { state, version, count, healthy, current, note } = self;
        write!(f, "{state}: {current} of {count} replicas of v{version} are healthy")?;
        if healthy > current {
            write!(f, ", and {} more that will be stopped", healthy - current)?;
        }
        if let Some(note) = note {
            write!(f, "; {note}")?;
        }
        Ok(())
    }
}
