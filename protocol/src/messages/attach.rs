//! Attaching to a running task: feeding its standard input, or running a *guest*, which is a further program beside it.
//!
//! The master and the agent pass an [`Attach`] on to the task's keeper, which answers with
//! [`Reply::Attached`](super::request::Reply). Then [`ToProcess`] and [`FromProcess`] travel on the same streams.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::codec::{self, Versioned};
use crate::limits::GUEST_COMMAND_BYTES;
use crate::{Invalid, Output, Reason, Stdin, TaskId, WindowSize, invalid};

/// A request to be connected to a process of a running task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attach {
    /// The task.
    pub task: TaskId,
    /// The guest to start. Without one, it is the task's own standard input, in place of whoever was feeding that.
    pub guest: Option<Guest>,
}

/// A program to run as a task does: with its user, environment, directory, cgroup and container.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guest {
    /// The program and its arguments.
    pub words: Vec<String>,
    /// Its standard input.
    pub stdin: Stdin,
    /// The value of `TERM`, in place of the task's.
    pub term: Option<String>,
}

/// What a client sends to a process.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Resize)]
pub enum ToProcess {
    /// The next bytes of its standard input.
    Data(Bytes),
    /// Its standard input has ended. A stream that breaks without this leaves the input open.
    End,
    /// Its terminal has a new size.
    Resize(WindowSize),
}

/// What a client hears from a process.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Ended)]
pub enum FromProcess {
    /// What a guest has written. A task's own output goes to its logs.
    Data(Output, Bytes),
    /// The task takes no more input: it has had all of it, has closed it, or has ended.
    InputClosed,
    /// The guest has ended, and all its output has been sent.
    Ended(Reason),
}

impl Guest {
    /// Checks that there is a program, and that the request is within its limit.
    pub fn check(&self) -> Result<(), Invalid> {
        if self.words.first().is_none_or(String::is_empty) {
            Err(invalid!("the program's name is empty"))
        } else if codec::encoded_len(self) > GUEST_COMMAND_BYTES {
            Err(invalid!("the command is longer than the limit of {GUEST_COMMAND_BYTES} bytes"))
        } else {
            Ok(())
        }
    }
}
