//! Listing the logs and results that an agent has, for a master that is to keep them. All of it blocks.

use std::io;

use tender_protocol::messages::agent::TaskOutput;
use tender_protocol::messages::request::{Follow, Target};
use tender_protocol::{Output, TaskId};
use tender_sys::files;

use super::lengths::Lengths;
use super::sandbox::Sandbox;
use super::{STREAMS, logs, results};
use crate::host::layout::{Layout, task_of};

/// The tasks that have sandboxes, from this one on, by rising ids.
pub(crate) fn tasks_from(first: TaskId, layout: &Layout) -> io::Result<Vec<TaskId>> {
    let sandboxes = layout.sandboxes();
    let mut tasks = Vec::new();
    for entry in sandboxes.read_dir().map_err(files::about("cannot read", &sandboxes))? {
        let entry = entry.map_err(files::about("cannot read", &sandboxes))?;
        tasks.extend(task_of(&entry.path()).filter(|&task| task >= first));
    }
    tasks.sort_unstable();
    Ok(tasks)
}

/// A task's two logs, and then the files of its results.
pub(crate) fn outputs_of(task: TaskId, layout: &Layout, lengths: &Lengths) -> io::Result<Vec<TaskOutput>> {
    let log = |output| TaskOutput {
        task,
        target: Target::Log(output, Follow::No),
        bytes: log_bytes(task, output, layout, lengths),
    };
    let mut outputs = Vec::from(STREAMS.map(log));
    let results = results::declared(layout, task)?;
    if results.is_empty() {
        return Ok(outputs);
    }
    let sandbox = match Sandbox::open(&layout.sandbox(task)) {
        // It has just been collected, or its task has closed it to an agent that is not root.
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) => {
            return Ok(outputs);
        }
        sandbox => sandbox?,
    };
    for (path, bytes) in sandbox.files_below(&results)? {
        outputs.push(TaskOutput { task, target: Target::File(path), bytes });
    }
    Ok(outputs)
}

/// How much of a log is on the disk. It is at least 1 if any is lost, so that the master reads it and learns that.
fn log_bytes(task: TaskId, output: Output, layout: &Layout, lengths: &Lengths) -> u64 {
    match logs::stored_bytes(&layout.logs(task), output) {
        Ok(None) if lengths.of(task, output, layout) == 0 => 0,
        Ok(Some(bytes)) => bytes.max(1),
        Ok(None) | Err(_) => 1,
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tender_protocol::FrameworkId;

    use super::*;

    fn task(number: u64) -> TaskId {
        TaskId { framework: FrameworkId(1), incarnation: 1, number }
    }

    fn layout_with(tasks: u64) -> (tempfile::TempDir, Layout) {
        let dir = tempfile::tempdir().unwrap();
        let layout = Layout::create(dir.path()).unwrap();
        for number in 0..tasks {
            fs::create_dir(layout.sandbox(task(number))).unwrap();
        }
        (dir, layout)
    }

    #[test]
    fn tasks_are_listed_in_order_from_the_one_asked_for() {
        let (_dir, layout) = layout_with(12);
        fs::create_dir(layout.sandboxes().join("lost+found")).unwrap();
        assert_eq!(tasks_from(task(9), &layout).unwrap(), [9, 10, 11].map(task));
    }

    #[test]
    fn a_log_is_empty_only_if_nothing_was_ever_written() {
        let ((_dir, layout), lengths) = (layout_with(4), Lengths::default());
        fs::create_dir(layout.logs(task(1))).unwrap();
        for (segment, content) in [("stdout.100", "abc"), ("stdout.103", "de"), ("stderr.0", "f")] {
            fs::write(layout.logs(task(1)).join(segment), content).unwrap();
        }
        logs::mark_end(&layout.logs(task(2)), Output::Stdout, 50).unwrap();
        lengths.note(task(3), Output::Stderr, 50, false);
        let sizes = |number| -> Vec<_> {
            outputs_of(task(number), &layout, &lengths).unwrap().iter().map(|output| output.bytes).collect()
        };
        assert_eq!([0, 1, 2, 3].map(sizes), [[0, 0], [5, 1], [1, 0], [0, 1]]);
    }

    #[test]
    fn only_declared_files_follow_the_logs() {
        let (_dir, layout) = layout_with(1);
        for name in ["result", "scratch"] {
            fs::write(layout.sandbox(task(0)).join(name), "abc").unwrap();
        }
        results::declare(&layout, task(0), &["result".parse().unwrap()]).unwrap();
        let outputs = outputs_of(task(0), &layout, &Lengths::default()).unwrap();
        let expected = [
            (Target::Log(Output::Stdout, Follow::No), 0),
            (Target::Log(Output::Stderr, Follow::No), 0),
            (Target::File("result".parse().unwrap()), 3),
        ];
        assert_eq!(outputs, expected.map(|(target, bytes)| TaskOutput { task: task(0), target, bytes }));
    }
}
