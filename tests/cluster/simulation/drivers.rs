//! The processes of drivers. A keeper starts and ends each, and its job runs a scheduler in it meanwhile.

use std::collections::BTreeMap;

use tender_protocol::{Digest, FrameworkId, TaskId};

#[derive(Default)]
pub(super) struct Drivers(BTreeMap<TaskId, Run>);

#[derive(Clone, Copy, PartialEq)]
enum Run {
    /// With its token.
    Started(Digest),
    Scheduling,
    /// With its exit code.
    Exiting(i32),
    Over,
}

impl Drivers {
    pub(super) fn start(&mut self, run: TaskId, token: Digest) {
        assert!(self.0.insert(run, Run::Started(token)).is_none(), "{run} runs twice");
    }

    /// A run that has no scheduler yet, and its token.
    pub(super) fn take_new(&mut self, framework: FrameworkId) -> Option<(TaskId, Digest)> {
        self.0.range_mut(TaskId::all_of(framework)).find_map(|(&id, run)| {
            let Run::Started(token) = *run else { return None };
            *run = Run::Scheduling;
            Some((id, token))
        })
    }

    pub(super) fn exit(&mut self, run: TaskId, code: i32) {
        self.0.insert(run, Run::Exiting(code));
    }

    pub(super) fn exit_code(&self, run: TaskId) -> Option<i32> {
        if let Run::Exiting(code) = self.0[&run] { Some(code) } else { None }
    }

    pub(super) fn end(&mut self, run: TaskId) {
        self.0.insert(run, Run::Over);
    }

    pub(super) fn is_over(&self, run: TaskId) -> bool {
        self.0[&run] == Run::Over
    }
}
