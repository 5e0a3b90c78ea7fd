//! What a sandbox holds.

use serde::{Deserialize, Serialize};

use crate::codec::Versioned;
use crate::{SandboxPath, Time};

/// How far below its path a listing goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Versioned)]
#[original(..=Tree)]
pub enum Depth {
    /// What is directly in a directory, or else the file itself.
    Children,
    /// The path itself, and all that is below it.
    Tree,
}

/// One entry of a listing, which is sorted by path. It travels as a file does, in a format that is the same in every
/// version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileInfo {
    /// Its path from the top of the sandbox.
    pub path: SandboxPath,
    /// What it is.
    pub kind: FileKind,
    /// The size of a file.
    pub bytes: u64,
    /// The permissions, as for `chmod`.
    pub mode: u32,
    /// When it was last changed, if that is known.
    pub modified: Option<Time>,
}

/// What an entry of a sandbox is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileKind {
    /// A regular file that can be read, or a link to one inside the sandbox.
    File,
    /// A directory.
    Directory,
    /// Any other symbolic link.
    Link,
    /// A socket, a named pipe or a device.
    Special,
    /// A file or a directory that the agent will not open: it is closed or another user's, or its name is too long or
    /// not UTF-8.
    Unreadable,
}
