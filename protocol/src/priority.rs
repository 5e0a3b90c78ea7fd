//! The priorities of frameworks.

use std::fmt;
use std::str::FromStr;

use crate::codec::Versioned;
use crate::{Invalid, invalid};

/// How urgent a framework is. The cluster's policy decides what that is worth. No release will add a level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Versioned)]
#[original(..=VeryHigh)]
pub enum Priority {
    /// `very-low`
    VeryLow,
    /// `low`
    Low,
    /// `normal`
    #[default]
    Normal,
    /// `high`
    High,
    /// `very-high`
    VeryHigh,
}

/// How each priority is written, in the order of the variants.
const NAMES: [(Priority, &str); 5] = [
    (Priority::VeryLow, "very-low"),
    (Priority::Low, "low"),
    (Priority::Normal, "normal"),
    (Priority::High, "high"),
    (Priority::VeryHigh, "very-high"),
];

impl FromStr for Priority {
    type Err = Invalid;

    /// Also reads Hadoop's spelling, as in `VERY_HIGH`.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let wanted = text.trim().to_lowercase().replace('_', "-");
        let found = NAMES.into_iter().find(|(_, name)| *name == wanted);
        found.map(|(priority, _)| priority).ok_or_else(|| {
            invalid!("{text:?} is not a priority; choose very-low, low, normal, high or very-high")
        })
    }
}

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(NAMES[*self as usize].1)
    }
}
