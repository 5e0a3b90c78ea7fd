//! What a process reads as its standard input.

use serde::{Deserialize, Serialize};

use crate::codec::Versioned;

/// What a process has as its standard input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Versioned)]
#[original(..=Terminal)]
#[non_exhaustive]
pub enum Stdin {
    /// Nothing: the first read finds the end.
    #[default]
    Null,
    /// A pipe, which stays open until whoever feeds it says that the input has ended.
    Pipe,
    /// A terminal of this size. Both of the process's output streams go to it too, and count as standard output.
    Terminal(WindowSize),
}

/// The size of a terminal, in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowSize {
    /// The height.
    pub rows: u16,
    /// The width.
    pub columns: u16,
}

impl Default for WindowSize {
    fn default() -> Self {
        WindowSize { rows: 24, columns: 80 }
    }
}

impl Stdin {
    /// Whether it is a terminal.
    pub fn is_terminal(self) -> bool {
        matches!(self, Stdin::Terminal(_))
    }
}
