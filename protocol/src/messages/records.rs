//! What is remembered of a task once it has ended.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::limits::RECORDED_COMMAND_BYTES;
use crate::{
    AgentId, Cost, Invalid, Name, Process, Reason, Resources, TaskId, TaskKind, TaskSpec, TaskState, Time,
    invalid,
};

/// An ended task. Whatever is not known of it is absent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskRecord {
    /// The task's id, which also names its framework.
    pub id: TaskId,
    /// The name that its scheduler gave the task.
    pub name: Option<Name>,
    /// Whether it was a command, an executor, or work for an executor.
    pub kind: TaskKind,
    /// The agent on which it was launched.
    pub agent: AgentId,
    /// That agent's name.
    pub agent_name: Option<Name>,
    /// What the task's process was started as.
    pub command: Option<CommandLine>,
    /// What the task held.
    pub resources: Resources,
    /// The first member of its gang.
    pub gang: Option<TaskId>,
    /// When its framework asked for room for it.
    pub wanted: Option<Time>,
    /// When it began to hold its resources.
    pub launched: Time,
    /// When it began to run.
    pub started: Option<Time>,
    /// When it ended.
    pub ended: Time,
    /// The state in which it ended.
    pub state: TaskState,
    /// What caused that state.
    pub reason: Option<Reason>,
    /// What it really used.
    pub cost: Cost,
    /// Whether the master decided on this end, without word from the agent.
    pub is_presumed: bool,
}

impl TaskRecord {
    /// Whether the task had a process whose CPU time is not known.
    pub fn is_unmeasured(&self) -> bool {
        self.had_process() && self.cost.cpu_seconds.is_none()
    }

    /// Whether the task had a process whose peak of memory is not known.
    pub fn lacks_peak(&self) -> bool {
        self.had_process() && self.cost.peak_mem.is_none()
    }

    fn had_process(&self) -> bool {
        !matches!(self.kind, TaskKind::Assigned(_))
            && self.state != TaskState::NeverStarted
            && !self.reason.as_ref().is_some_and(Reason::precedes_start)
    }

    /// Whether all that is known of the task is its scheduler's word that it was launched.
    pub fn is_only_claimed(&self) -> bool {
        self.is_presumed && self.resources.is_empty()
    }

    /// Checks a record that an agent has sent.
    #[doc(hidden)]
    pub fn check(&self) -> Result<(), Invalid> {
        if !self.state.is_terminal() {
            return Err(invalid!("{} cannot have ended as {}", self.id, self.state));
        }
        self.reason.iter().try_for_each(Reason::check)?;
        self.resources.check()
    }
}

/// A program with its arguments. One that is too long to keep is cut, and ends in an ellipsis.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct CommandLine(Arc<[String]>);

const ELLIPSIS: &str = "…";

impl CommandLine {
    /// The command of a task that has a process. It shares the memory of `previous` if it is the same.
    ///
    /// A driver's arguments are left out, since the masters promise to keep those sealed and to erase them.
    #[doc(hidden)]
    pub fn of(task: &TaskSpec, previous: Option<&CommandLine>) -> Option<Self> {
        let process = task.work.process()?;
        let Process { program, args, .. } = process;
        let args = if task.id.is_driver() { &[][..] } else { args };
        // An image's own command has no program.
        let words = [program].into_iter().filter(|program| !program.is_empty()).chain(args);
        match previous {
            Some(previous) if previous.0.iter().eq(words.clone()) => Some(previous.clone()),
            _ => Some(Self::cut(words)).filter(|command| !command.0.is_empty()),
        }
    }

    fn cut<'a>(words: impl Iterator<Item = &'a String>) -> Self {
        let mut room = RECORDED_COMMAND_BYTES - ELLIPSIS.len() - 1;
        let mut kept = Vec::new();
        for word in words {
            if word.len() >= room {
                kept.push(format!("{}{ELLIPSIS}", &word[..word.floor_char_boundary(room)]));
                break;
            }
            room -= word.len() + 1;
            kept.push(word.clone());
        }
        CommandLine(kept.into())
    }

    /// The program, and then its arguments.
    pub fn words(&self) -> &[String] {
        &self.0
    }
}

impl TryFrom<Vec<String>> for CommandLine {
    type Error = Invalid;

    fn try_from(words: Vec<String>) -> Result<Self, Invalid> {
        if words.iter().map(|word| word.len() + 1).sum::<usize>() > RECORDED_COMMAND_BYTES {
            return Err(invalid!("a recorded command can have at most {RECORDED_COMMAND_BYTES} bytes"));
        }
        Ok(CommandLine(words.into()))
    }
}

/// Writes the command as it would be typed into a shell.
impl fmt::Display for CommandLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = |c: char| c.is_alphanumeric() || "_-+=.,:/@%".contains(c);
        for (index, word) in self.0.iter().enumerate() {
            let space = if index == 0 { "" } else { " " };
            if !word.is_empty() && word.chars().all(is_plain) {
                write!(f, "{space}{word}")?;
            } else {
                write!(f, "{space}'{}'", word.replace('\'', r"'\''"))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_command_is_within_the_limit_wherever_the_cut_falls() {
        for length in RECORDED_COMMAND_BYTES - 12..RECORDED_COMMAND_BYTES + 2 {
            let words = ["x".repeat(length), "é".into(), "éééééééé".into()];
            let cut = CommandLine::cut(words.iter());
            assert!(cut.words().last().unwrap().ends_with(ELLIPSIS));
            assert_eq!(CommandLine::try_from(cut.words().to_vec()), Ok(cut));
        }
    }

    #[test]
    fn a_command_is_shown_as_a_shell_would_read_it() {
        let words = ["sh", "-c", "echo it's $HOME", ""].map(String::from);
        assert_eq!(CommandLine::cut(words.iter()).to_string(), r"sh -c 'echo it'\''s $HOME' ''");
    }
}
