//! Samples of the history and of accounting, which came with version 2.

use super::*;
use crate::messages::records::{CommandLine, TaskRecord};
use crate::messages::usage::{Consumption, Grouping, UsageQuery, UsageReport, UsageRow};

pub(super) fn command() -> Option<CommandLine> {
    Some(vec!["p".to_owned(), "a".to_owned()].try_into().unwrap())
}

pub(super) fn cost() -> Cost {
    Cost { cpu_seconds: Some(of("1.5")), peak_mem: Some(of("64")) }
}

#[rustfmt::skip]
pub(super) fn record() -> TaskRecord {
    TaskRecord {
        id: TASK, name: Some(of("t")), kind: TaskKind::Executor, agent: AGENT, agent_name: Some(of("n")),
        command: command(), resources: resources(), gang: Some(TASK), wanted: Some(AT), launched: AT + WHILE,
        started: Some(AT + 2 * WHILE), ended: AT + 3 * WHILE, state: TaskState::Failed,
        reason: Some(Reason::Exited(1)), cost: cost(), is_presumed: true,
    }
}

pub(super) fn usage_query() -> UsageQuery {
    UsageQuery { by: Grouping::Pool, since: Some(AT), until: Some(AT + WHILE), step: Some(WHILE) }
}

pub(super) fn usage_report() -> UsageReport {
    let held = [(Kind::Cpus, 1 << 70), (of("x"), 2)].into();
    let consumption = Consumption { tasks: 1, held, cpu_micros: 3, measured_micros: 4, unmeasured_micros: 5 };
    let rows = vec![UsageRow { name: of("u"), since: Some(AT), consumption }];
    UsageReport { rows, worker_time: WHILE, warnings: vec!["w".into()] }
}

impl Samples {
    /// What no variant's sample shows. Version 1 could encode some of it, but never sends it.
    pub(super) fn past(&mut self) {
        if self.version == Version::FIRST {
            return;
        }
        self.variants("Grouping", vec![Grouping::User, Grouping::Pool]);
        self.add("TaskOutput", Some(TaskOutput { task: TASK, target: Target::File(of("f")), bytes: 5 }));
        self.add("TaskFilter", TaskFilter { user: Some(of("u")), since: Some(AT), ..TaskFilter::default() });
        let user = Some(of("u"));
        self.add("FrameworkFilter", FrameworkFilter { user, since: Some(AT), is_reversed: true });
    }
}
