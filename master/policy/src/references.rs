//! What a Hadoop file can refer to outside itself: other files, and the environment.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use tender_protocol::limits;
use tender_sys::files;

/// Something outside a policy's own text.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reference {
    File(PathBuf),
    /// A variable of the environment.
    Variable(String),
}

/// What a reference holds; nothing if it does not exist; or why it cannot be had.
pub(super) type Found = Result<Option<Vec<u8>>, String>;

/// Finds what a reference holds. The translation of a file has no other way out of it.
pub(super) type Lookup<'a> = &'a dyn Fn(Reference) -> Found;

/// What a policy's references held when it was read from disk. For a policy that was sent, it is empty.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Referenced(BTreeMap<Reference, Found>);

impl Referenced {
    /// Reads a reference on this machine, and records what it holds.
    pub(super) fn fetch(&mut self, reference: Reference) -> Found {
        self.0.entry(reference).or_insert_with_key(Reference::read).clone()
    }

    /// What has been recorded of a reference.
    pub(super) fn recall(&self, reference: &Reference) -> Found {
        let advice = "a policy that is sent to a master cannot refer to the master's files or environment; \
                      apply it with `tender policy apply`";
        self.0.get(reference).cloned().unwrap_or_else(|| Err(advice.into()))
    }

    /// Whether every reference still holds what was recorded.
    pub(super) fn is_current(&self) -> bool {
        self.0.iter().all(|(reference, found)| reference.read() == *found)
    }

    pub(super) fn contents(&self) -> impl Iterator<Item = &Found> {
        self.0.values()
    }
}

impl Reference {
    fn read(&self) -> Found {
        match self {
            Reference::Variable(name) => Ok(std::env::var_os(name).map(OsStringExt::into_vec)),
            Reference::File(path) => match read_plain_file(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
                read => read.map(Some).map_err(|error| error.to_string()),
            },
        }
    }
}

/// Reading a pipe or a device could block for ever.
fn read_plain_file(path: &Path) -> io::Result<Vec<u8>> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    files::read_limited(path, limits::POLICY_BYTES as u64)
}
