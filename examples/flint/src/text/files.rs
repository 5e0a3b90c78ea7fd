//! Finding the files that patterns name.

use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};

/// A file as it was when it was found. What is appended later is not read.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct InputFile {
    /// As the user knows it.
    pub(crate) name: String,
    /// Absolute. Unlike a `PathBuf`, it can be serialised whatever its bytes.
    pub(crate) path: OsString,
    pub(crate) size: u64,
    modified: (i64, i64),
}

impl InputFile {
    fn new(path: &Path) -> io::Result<Self> {
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other(
                "it is not a regular file, so it cannot be split; save it to one first",
            ));
        }
        File::open(path)?;
        Ok(InputFile {
            name: path.display().to_string(),
            path: path.canonicalize()?.into(),
            size: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
        })
    }

    /// Whether another machine's file of this path is evidently the same.
    pub(crate) fn matches(&self, other: &Metadata) -> bool {
        other.is_file() && (other.len(), (other.mtime(), other.mtime_nsec())) == (self.size, self.modified)
    }
}

/// In the order of the patterns, and by name within each.
pub(super) fn find(patterns: &[OsString]) -> Result<Vec<InputFile>, String> {
    let mut files = Vec::new();
    for pattern in patterns {
        for root in expand(Path::new(pattern))? {
            let is_visible = |entry: &DirEntry| {
                entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
            };
            for entry in WalkDir::new(&root)
                .follow_links(true)
                .sort_by_file_name()
                .into_iter()
                .filter_entry(is_visible)
            {
                let entry = entry.map_err(|error| match (error.path(), error.io_error()) {
                    (Some(path), Some(cause)) => unreadable(path, cause),
                    _ => unreadable(&root, &error),
                })?;
                if !entry.file_type().is_dir() {
                    files.push(
                        InputFile::new(entry.path()).map_err(|error| unreadable(entry.path(), &error))?,
                    );
                }
            }
        }
    }
    Ok(files)
}

/// A path that exists is not a glob, whatever characters it has.
fn expand(pattern: &Path) -> Result<Vec<PathBuf>, String> {
    let Some(glob) = pattern.to_str().filter(|text| text.contains(['*', '?', '[']) && !pattern.exists())
    else {
        return Ok(vec![pattern.into()]);
    };
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let paths = glob::glob_with(glob, options).map_err(|error| unreadable(pattern, &error))?;
    let paths =
        paths.collect::<Result<Vec<_>, _>>().map_err(|error| unreadable(error.path(), error.error()))?;
    if paths.is_empty() {
        return Err(format!("no file matches {glob}"));
    }
    // `**` matches a folder and also what is in it.
    let mut outermost = Vec::<PathBuf>::new();
    for path in itertools::sorted(paths) {
        if !outermost.last().is_some_and(|folder| path.starts_with(folder)) {
            outermost.push(path);
        }
    }
    Ok(outermost)
}

fn unreadable(path: &Path, cause: &dyn std::fmt::Display) -> String {
    format!("cannot read {}: {cause}", path.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folders_and_globs_give_each_visible_file_once() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(dir.path().join("logs/old")).unwrap();
        for name in ["logs/b.txt", "logs/a.txt", "logs/.swap", "logs/old/c.log", "[1].txt"] {
            std::fs::write(dir.path().join(name), "").unwrap();
        }
        let names = |pattern: &str| {
            let files = find(&[dir.path().join(pattern).into()])?;
            let names = files.iter().map(|file| file.name.rsplit('/').next().unwrap());
            Ok::<_, String>(Vec::from_iter(names).join(" "))
        };
        assert_eq!(names("logs").unwrap(), "a.txt b.txt c.log");
        assert_eq!(names("logs/**/*").unwrap(), "a.txt b.txt c.log");
        assert_eq!(names("*/*.txt").unwrap(), "a.txt b.txt");
        assert_eq!(names("[1].txt").unwrap(), "[1].txt");
        assert!(names("*.csv").unwrap_err().starts_with("no file matches"));
        assert!(names("absent").unwrap_err().contains("absent: No such file"));
        assert!(names("/dev/null").unwrap_err().contains("not a regular file"));
    }
}
