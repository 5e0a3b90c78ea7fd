//! A cluster of several masters, on the ports after the first one's.

use std::collections::BTreeMap;

use tender_sdk::Access;

use crate::harness::{Process, Scratch, until};

/// The masters that run, by number. The first has the folder `master`, and the others `m1`, `m2` and so on.
pub(crate) struct Masters<'a> {
    scratch: &'a Scratch,
    pub(crate) running: BTreeMap<u16, Process>,
}

impl<'a> Masters<'a> {
    pub(crate) fn new(scratch: &'a Scratch, count: u16, flags_of_first: &str) -> Self {
        let mut masters = Self::of(scratch, scratch.master(flags_of_first));
        for number in 1..count {
            masters.join(number, "");
        }
        masters
    }

    pub(crate) fn of(scratch: &'a Scratch, first: Process) -> Self {
        Masters { scratch, running: [(0, first)].into() }
    }

    pub(crate) fn address(&self, number: u16) -> String {
        self.scratch.address.replace(":25050", &format!(":{}", 25050 + number))
    }

    pub(crate) fn dir(number: u16) -> String {
        if number == 0 { "master".into() } else { format!("m{number}") }
    }

    pub(crate) fn command(&self, number: u16, flags: &str) -> String {
        format!("tender-master --dir {} --listen {} {flags}", Self::dir(number), self.address(number))
    }

    pub(crate) fn start(&mut self, number: u16, flags: &str) {
        self.running.insert(number, self.scratch.start(&self.command(number, flags)));
    }

    pub(crate) fn join(&mut self, number: u16, flags: &str) {
        self.start(number, &format!("--join master/access.toml {flags}"));
        self.running[&number].await_log("ready; ");
    }

    pub(crate) fn kill(&mut self, number: u16) {
        self.running.remove(&number).unwrap();
    }

    /// Takes a master out of the cluster for good.
    pub(crate) fn remove(&mut self, number: u16) {
        self.scratch.ok(&format!("tender masters remove {}", self.address(number)));
        self.kill(number);
    }

    /// Kills the leader of three, and once another leads starts it again.
    pub(crate) fn replace_leader(&mut self, flags: &str) {
        self.await_states(&["follower", "follower", "leader"]);
        let leader = self.leader();
        self.kill(leader);
        self.await_states(&["follower", "leader", "unreachable"]);
        self.start(leader, flags);
        self.running[&leader].await_log("ready; ");
        self.await_states(&["follower", "follower", "leader"]);
    }

    pub(crate) fn leader(&self) -> u16 {
        let leader =
            self.scratch.listing("masters").into_iter().find(|master| master["leader"] == true).unwrap();
        (0..9).find(|&number| leader["address"] == self.address(number)).unwrap()
    }

    pub(crate) fn await_states(&self, expected: &[&str]) {
        until(|| itertools::sorted(self.scratch.column("masters", "state")).collect::<Vec<_>>(), expected);
    }

    pub(crate) fn listed_in(&self, file: &str) -> Vec<String> {
        Access::load(self.scratch.path(file)).unwrap().masters().into()
    }
}
