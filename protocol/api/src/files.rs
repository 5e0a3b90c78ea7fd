//! The files in a sandbox.

use serde::Serialize;
use tender_protocol::messages::files::{FileInfo, FileKind};
use utoipa::ToSchema;

use super::timestamp;

/// A file or a directory in a sandbox.
#[derive(Serialize, ToSchema)]
pub struct File {
    /// The path from the top of the sandbox.
    pub path: String,
    /// What it is: a `file`, a `directory`, a `link` that leads to no file of the sandbox, `special` or `unreadable`.
    pub kind: &'static str,
    /// The size of a file.
    pub bytes: Option<u64>,
    /// The permissions, in octal.
    pub mode: String,
    #[schema(format = DateTime)]
    pub modified: Option<String>,
}

impl From<&FileInfo> for File {
    fn from(file: &FileInfo) -> Self {
        File {
            path: file.path.to_string(),
            kind: match file.kind {
                FileKind::File => "file",
                FileKind::Directory => "directory",
                FileKind::Link => "link",
                FileKind::Special => "special",
                FileKind::Unreadable => "unreadable",
            },
            bytes: (file.kind == FileKind::File).then_some(file.bytes),
            mode: format!("{:03o}", file.mode),
            modified: file.modified.map(timestamp),
        }
    }
}
