//! The results that a task has declared: the paths in its sandbox that are to outlast the agent. All of it blocks.
//!
//! They are noted in a file outside the sandbox, where the task cannot change them. A task without any has no file.

use std::{fs, io};

use serde::{Deserialize, Serialize};
use tender_protocol::{SandboxPath, TaskId, codec};
use tender_sys::files;
use tracing::warn;

use crate::host::ignoring;
use crate::host::layout::Layout;

const FORMAT: u32 = 1;

/// A task's file, which is TOML.
#[derive(Serialize, Deserialize)]
struct Note {
    format: u32,
    results: Vec<SandboxPath>,
}

/// Notes a task's results. Like the journal the note is not synced, so that no task waits for the disk.
pub(crate) fn declare(layout: &Layout, task: TaskId, results: &[SandboxPath]) -> io::Result<()> {
    if results.is_empty() {
        return Ok(());
    }
    let note =
        toml::to_string(&Note { format: FORMAT, results: results.to_vec() }).map_err(io::Error::other)?;
    let path = layout.results(task);
    files::make_dir(&layout.all_results(), files::PRIVATE)?;
    fs::write(&path, note).map_err(files::about("cannot write", &path))
}

/// The results that a task has declared.
pub(crate) fn declared(layout: &Layout, task: TaskId) -> io::Result<Vec<SandboxPath>> {
    let path = layout.results(task);
    let Some(content) = files::read_if_present(&path)? else { return Ok(Vec::new()) };
    // Only a machine that has crashed as the task began leaves a damaged note.
    let Ok(note) = toml::from_slice::<Note>(&content) else {
        warn!("{} is damaged, so the results of {task} are not known", path.display());
        return Ok(Vec::new());
    };
    codec::check_format(note.format, FORMAT)
        .map_err(io::Error::other)
        .map_err(files::about("cannot use", &path))?;
    Ok(note.results)
}

/// Removes a task's note, if it has one.
pub(crate) fn forget(layout: &Layout, task: TaskId) {
    let path = layout.results(task);
    if let Err(error) = ignoring(io::ErrorKind::NotFound, fs::remove_file(&path)) {
        warn!("cannot remove {}: {error}", path.display());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_are_kept_in_an_unchanged_format_until_they_are_forgotten() {
        let dir = tempfile::tempdir().unwrap();
        let (layout, task) = (Layout::create(dir.path()).unwrap(), "fw-1.1.0".parse().unwrap());
        declare(&layout, task, &[]).unwrap();
        assert!(!layout.all_results().exists());

        let results: [SandboxPath; 2] = ["out", "a/b.txt"].map(|path| path.parse().unwrap());
        declare(&layout, task, &results).unwrap();
        let stored = fs::read_to_string(layout.results(task)).unwrap();
        assert_eq!(stored, "format = 1\nresults = [\"out\", \"a/b.txt\"]\n");
        assert_eq!(declared(&layout, task).unwrap(), results);

        fs::write(layout.results(task), "format = 2\nresults = []").unwrap();
        assert!(declared(&layout, task).unwrap_err().to_string().contains("from a newer release"));
        forget(&layout, task);
        assert!(declared(&layout, task).unwrap().is_empty());
    }
}
