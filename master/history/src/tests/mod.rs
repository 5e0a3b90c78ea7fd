//! The history's tests, and the samples that they share. Times are in seconds from the start of an hour.

mod formats;
mod listings;
mod retention;
mod transfer;
mod usage;
mod writing;

use std::ops::Range;

use tender_core::history::{FrameworkEnd, FrameworkRecord, FrameworkUpdate, Unrecorded};
use tender_protocol::messages::records::{CommandLine, TaskRecord};
use tender_protocol::messages::request::{FrameworkFilter, TaskFilter};
use tender_protocol::messages::usage::{UsageQuery, UsageReport};
use tender_protocol::messages::views::{Ending, FrameworkView, Page, TaskView};
use tender_protocol::{AgentId, Amount, Cost, FrameworkId, Kind, Reason, TaskId, TaskKind, TaskState};

use super::*;

const HOUR: u64 = 3600;
/// Later than every task.
const NOW: u64 = 100 * HOUR;

/// When every batch is made, and the newest framework by then.
const MARK: Mark = Mark { framework: FrameworkId(3), at: Time((480_000 * HOUR + 20) * 1_000_000) };

fn at(seconds: u64) -> Time {
    Time(0) + Duration::from_secs(480_000 * HOUR + seconds)
}

fn of<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

fn id(framework: u64, number: u64) -> TaskId {
    TaskId { framework: FrameworkId(framework), incarnation: 1, number }
}

fn command(words: &[&str]) -> Option<CommandLine> {
    Some(Vec::from_iter(words.iter().map(|word| word.to_string())).try_into().unwrap())
}

/// It has held one CPU for these seconds, and has used half of that.
fn task(id: TaskId, seconds: Range<u64>) -> TaskRecord {
    let cpu_seconds = Some(Amount::from_milli(500 * (seconds.end - seconds.start)));
    TaskRecord {
        id,
        name: Some(of(&format!("t{}", id.number))),
        kind: TaskKind::Command,
        agent: AgentId(1),
        agent_name: Some(of("a")),
        command: command(&["true"]),
        resources: of("cpus:1"),
        gang: None,
        wanted: None,
        launched: at(seconds.start),
        started: Some(at(seconds.start)),
        ended: at(seconds.end),
        state: TaskState::Finished,
        reason: Some(Reason::Exited(0)),
        cost: Cost { cpu_seconds, peak_mem: Some(of("8")) },
        is_presumed: false,
    }
}

fn tasks(framework: u64, numbers: Range<u64>, seconds: Range<u64>) -> Vec<TaskRecord> {
    numbers.map(|number| task(id(framework, number), seconds.clone())).collect()
}

/// As the master has a task that it has given up.
fn presumed(task: TaskRecord) -> TaskRecord {
    let (state, reason) = (TaskState::Lost, Some(Reason::AgentLost));
    TaskRecord { state, reason, cost: Cost::default(), is_presumed: true, ..task }
}

fn live(user: &str) -> FrameworkRecord {
    FrameworkRecord {
        name: of("job"),
        user: of(user),
        pool: of(user),
        priority: Default::default(),
        submitted: at(0),
        is_detached: false,
        is_service: false,
        predates_history: false,
        end: None,
    }
}

fn ended(user: &str, seconds: u64) -> FrameworkRecord {
    let end = FrameworkEnd {
        ending: Ending::Finished,
        at: Some(at(seconds)),
        driver_runs: Vec::new(),
        revision: 0,
    };
    FrameworkRecord { end: Some(end), ..live(user) }
}

fn update(id: u64, framework: impl Into<Option<FrameworkRecord>>, tasks: Vec<TaskRecord>) -> FrameworkUpdate {
    FrameworkUpdate { id: FrameworkId(id), framework: framework.into(), tasks: tasks.into_iter().collect() }
}

fn batch(frameworks: impl Into<Vec<FrameworkUpdate>>) -> Arc<Batch> {
    Arc::new(Batch { mark: MARK, frameworks: frameworks.into(), ..Batch::default() })
}

fn unlimited() -> History {
    History::in_memory(Retention::ALL).unwrap()
}

fn unrecorded(frameworks: Vec<FrameworkUpdate>) -> Unrecorded {
    Unrecorded { now: at(NOW), frameworks, warnings: Vec::new() }
}

fn no_rows<Row, Id>() -> Page<Row, Id> {
    Page { rows: Vec::new(), next: None }
}

fn every_page<Row, Id>(mut page_after: impl FnMut(Option<Id>) -> Page<Row, Id>) -> Vec<Row> {
    let (mut rows, mut after) = (Vec::new(), None);
    loop {
        let page = page_after(after);
        rows.extend(page.rows);
        after = page.next;
        if after.is_none() {
            return rows;
        }
    }
}

fn all_tasks() -> TaskFilter {
    TaskFilter { ended_too: true, ..TaskFilter::default() }
}

/// The number of tasks, and the CPU-seconds that they held.
fn totals_of(report: &UsageReport) -> (u64, u128) {
    let rows = || report.rows.iter().map(|row| &row.consumption);
    let held: u128 = rows().filter_map(|row| row.held.get(&Kind::Cpus)).sum();
    (rows().map(|row| row.tasks).sum(), held / 1_000_000_000)
}

impl History {
    /// Writes the next batch.
    fn record(&self, frameworks: impl Into<Vec<FrameworkUpdate>>) {
        let number = self.read().unwrap().last_batch() + 1;
        self.enqueue(number, batch(frameworks));
        self.flush().unwrap();
    }

    fn tasks(&self) -> Vec<TaskView> {
        let reader = self.read().unwrap();
        every_page(|after| reader.complete_tasks(no_rows(), after, &all_tasks()).unwrap())
    }

    fn task_ids(&self) -> Vec<TaskId> {
        self.tasks().iter().map(|task| task.id).collect()
    }

    fn ended_frameworks(&self) -> Vec<FrameworkView> {
        let reader = self.read().unwrap();
        every_page(|after| reader.add_frameworks(no_rows(), after, &FrameworkFilter::default()).unwrap())
    }

    fn report(&self, query: &UsageQuery) -> UsageReport {
        self.read().unwrap().usage(query, &unrecorded(Vec::new())).unwrap()
    }

    fn totals(&self) -> (u64, u128) {
        totals_of(&self.report(&UsageQuery::default()))
    }

    fn copy_after(&self, batch: u64) -> Vec<u8> {
        let mut copy = Vec::new();
        self.read().unwrap().export(batch, &mut copy).unwrap();
        copy
    }

    /// All that readers can see.
    fn content(&self) -> (Vec<TaskView>, Vec<FrameworkView>, UsageReport, u64) {
        let usage = self.report(&UsageQuery::default());
        (self.tasks(), self.ended_frameworks(), usage, self.read().unwrap().last_batch())
    }
}
