//! What a service's scheduler publishes, for `tender services` and `--wait`. The names and states are a promise.

use std::fmt;

use tender_framework_base::plain;
use tender_sdk::{Attributes, limits};

pub const RUNNING: &str = "running";
pub const STARTING: &str = "starting";
pub const UPDATING: &str = "updating";
pub const DEGRADED: &str = "degraded";
pub const ROLLED_BACK: &str = "rolled-back";
pub const FAILING: &str = "failing";

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub state: String,
    pub version: u32,
    pub count: u32,
    pub healthy: u32,
    /// The healthy copies that are of that version, and are staying.
    pub current: u32,
    pub note: Option<String>,
}

impl Report {
    pub(super) fn facts(&self) -> Vec<(&'static str, String)> {
        let numbers = [
            ("version", self.version),
            ("count", self.count),
            ("healthy", self.healthy),
            ("current", self.current),
        ];
        let note = self.note.as_deref().map(|note| {
            let note = plain(note);
            let start = &note[..note.floor_char_boundary(limits::NAME_BYTES - "...".len())];
            ("note", format!("{}{}", start.trim(), if start.len() < note.len() { "..." } else { "" }))
        });
        let numbers = numbers.into_iter().map(|(name, number)| (name, number.to_string()));
        numbers.chain([("state", self.state.clone())]).chain(note).collect()
    }

    /// Nothing if there is no scheduler, or it is of another kind.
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
        write!(f, "{state}: {current} of {count} copies of v{version} are healthy")?;
        if healthy > current {
            write!(f, ", and {} on their way out", healthy - current)?;
        }
        note.iter().try_for_each(|note| write!(f, "; {note}"))
    }
}
