//! Saying when `--here` would have found what a task has missed.

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use tender_framework_base::plain;
use tender_sdk::Reason;

/// The directories of a task's default `PATH`, in which any agent has much the same as this machine.
const USUAL_DIRS: [&str; 6] = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];
/// How many of the command's words are looked up.
const MOST_WORDS: usize = 64;
/// A shell's exit status for a program that it has not found.
const NOT_FOUND: i32 = 127;

/// What the command names that the submitter has, and its tasks have not; and other likely mistakes.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Hints {
    /// The program, where it is in the submitter's directory or in an unusual place on their `PATH`, or where it is a
    /// whole command line in one word.
    program: Option<String>,
    /// Any such program among the other words, as in a shell's script.
    inner_program: Option<String>,
    /// A file in the submitter's directory.
    file: Option<String>,
}

impl Hints {
    /// Looks on this machine for the words of a command whose tasks get the files `shipped`.
    pub(crate) fn find(command: &[String], shipped: &[PathBuf]) -> Self {
        let is_shipped = |word: &str| {
            let top = Path::new(word).components().find(|part| *part != Component::CurDir);
            shipped.iter().any(|path| path.file_name() == top.map(Component::as_os_str))
        };
        let is_missed = |word: &&str| !word.is_empty() && !word.starts_with('/') && !is_shipped(word);
        let as_program = |word: &str| {
            let path = which::which(word).ok()?;
            let is_usual = USUAL_DIRS.iter().any(|dir| path.parent() == Some(Path::new(dir)));
            (!is_usual).then(|| {
                format!(
                    "on this machine, {word} is {}; give --here to run the task with your PATH",
                    path.display()
                )
            })
        };
        let as_script = |word: &str| {
            let advice =
                "the command is run without a shell; give its words separately, or write sh -c 'COMMAND'";
            word.contains(' ').then(|| advice.into())
        };
        let program = command.first().map(String::as_str).filter(is_missed);
        let words = command
            .iter()
            .flat_map(|word| word.split(|c: char| c.is_whitespace() || "=;|&<>()'\"".contains(c)));
        let mut words = command.iter().map(String::as_str).chain(words).filter(is_missed).take(MOST_WORDS);
        Hints {
            program: program.and_then(as_program).or_else(|| program.and_then(as_script)),
            inner_program: words.clone().find_map(as_program),
            file: words.find(|word| Path::new(word).is_file()).map(|file| {
                format!("{file} is in this directory, but not in the task's sandbox: give --here, or --file {file}")
            }),
        }
    }

    /// What may explain this end of a task.
    pub(crate) fn about(&self, reason: &Reason) -> Option<String> {
        let Hints { program, inner_program, file } = self;
        let hint = match reason {
            Reason::CannotStart(_) => program.as_ref().or(file.as_ref()),
            Reason::Exited(NOT_FOUND) => inner_program.as_ref().or(file.as_ref()),
            // A program of that name has run, so the submitter's own matters only if it has more installed.
            Reason::Exited(_) if let (None, Some(program)) = (file, program) => {
                return Some(plain(&format!(
                    "if the task lacked a package that you have installed: {program}"
                )));
            }
            Reason::Exited(_) => file.as_ref(),
            Reason::MemoryLimit(_) => return Some("ask for more memory with --mem".into()),
            _ => None,
        };
        hint.map(|hint| plain(hint))
    }
}
