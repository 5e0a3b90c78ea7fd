//! Network namespaces, which only root can make.

use std::process::Command;

use crate::harness::{PROGRAMS, Scratch, next_number};

pub(crate) struct Namespace(pub(crate) String);

impl Namespace {
    pub(crate) fn new() -> Self {
        let name = format!("tender-{}-{}", std::process::id(), next_number());
        ip(&format!("netns add {name}"));
        Namespace(name)
    }

    /// The line's first word is one of Tender's programs.
    pub(crate) fn command(&self, scratch: &Scratch, line: &str) -> Command {
        let _ = std::os::unix::fs::symlink(PROGRAMS, scratch.path(line.split(' ').next().unwrap()));
        scratch.command_from("ip".as_ref(), &format!("ip netns exec {} ./{line}", self.0))
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = Command::new("ip").args(["netns", "delete", &self.0]).status();
    }
}

pub(crate) fn ip(line: &str) {
    let output = Command::new("ip").args(line.split(' ')).output().unwrap();
    assert!(output.status.success(), "ip {line}: {}", String::from_utf8_lossy(&output.stderr));
}
