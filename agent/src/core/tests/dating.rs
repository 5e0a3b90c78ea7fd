//! When an end is said to have been, if the agent has not seen it happen.

use super::*;

/// The second at which the agent is back, long after it has stopped.
const RETURN: u64 = 9000;

fn second(number: u64) -> Time {
    Time(0) + Duration::from_secs(number)
}

fn exit_at(number: u64) -> Progress {
    Progress::Ended { reason: Reason::Exited(0), killed: false, cost: UNMEASURED, at: Some(second(number)) }
}

/// A keeper that has seen task 0 start, write and end.
fn keeper_with(end: Progress) -> Inventory {
    let steps = [Progress::Started, Progress::Wrote(Output::Stdout), end];
    let reports = steps.map(|progress| Report { task: task(0), progress }).into();
    Inventory { is_new: false, tasks: vec![task(0)], reports }
}

fn new_keeper() -> Inventory {
    Inventory { is_new: true, ..Inventory::default() }
}

impl Harness {
    /// Task 0 is launched at second 10, and starts at second 20.
    fn with_running_task() -> Self {
        let mut harness = Self::new();
        harness.wait(Duration::from_secs(10));
        harness.launch(0, Work::Command(process()));
        harness.wait(Duration::from_secs(10));
        harness.keeper(0, Progress::Started);
        harness.master(ToAgent::Acknowledge { task: task(0), sequence: 1 });
        harness
    }

    fn wait_for_deadline(&mut self) {
        self.wait(self.core.next_deadline().unwrap().since(self.now));
    }

    /// When each task has ended, on which its last status and its record must agree.
    fn end_times(&self) -> Vec<Time> {
        let of_records: Vec<_> = self.core.state.unrecorded().map(|end| end.ended).collect();
        let of_statuses = self.core.state.tasks().map(|task| task.unacknowledged.last().unwrap().at);
        assert_eq!(of_statuses.collect::<Vec<_>>(), of_records);
        of_records
    }

    /// The same after an outage, whether or not the journal has been compacted.
    fn end_times_on_return(&self, inventory: &Inventory) -> Vec<Time> {
        let [plain, compacted] = [self.journal.clone(), self.core.state.snapshot().collect()]
            .map(|journal| Harness::replay_at(second(RETURN), journal, inventory.clone()).end_times());
        assert_eq!(plain, compacted);
        plain
    }
}

#[test]
fn an_end_has_the_keepers_time_between_the_last_step_and_now() {
    let harness = Harness::with_running_task();
    for (said, expected) in [(30, 30), (15, 20), (RETURN + 1, RETURN)] {
        assert_eq!(harness.end_times_on_return(&keeper_with(exit_at(said))), [second(expected)]);
    }
}

#[test]
fn a_start_that_the_agent_has_missed_does_not_delay_the_end() {
    let mut harness = Harness::new();
    harness.launch(0, Work::Command(process()));
    assert_eq!(harness.end_times_on_return(&keeper_with(exit_at(5))), [second(5)]);
}

#[test]
fn the_tasks_of_an_executor_end_when_it_did() {
    let mut harness = Harness::with_executor();
    harness.launch(1, assigned());
    assert_eq!(harness.end_times_on_return(&keeper_with(exit_at(5))), [second(5); 2]);
}

#[test]
fn a_task_that_is_lost_in_an_outage_ends_when_it_was_last_known_alive() {
    let mut harness = Harness::with_running_task();
    assert_eq!(harness.end_times_on_return(&new_keeper()), [second(20)]);
    for minutes in 1..=2 {
        harness.wait_for_deadline();
        assert_eq!(harness.end_times_on_return(&new_keeper()), [second(60 * minutes)]);
    }
}

#[test]
fn a_task_whose_keeper_dies_under_a_running_agent_ends_then() {
    let mut harness = Harness::with_running_task();
    harness.wait(Duration::from_secs(5));
    harness.handle(Event::KeeperAttached(Version::NEWEST, new_keeper()));
    assert_eq!(harness.end_times(), [second(25)]);
}

#[test]
fn an_undated_end_is_when_the_task_was_last_noted_alive_if_it_ever_was() {
    let mut harness = Harness::with_running_task();
    assert_eq!(harness.end_times_on_return(&keeper_with(EXIT_0)), [second(RETURN)]);
    harness.wait_for_deadline();
    assert_eq!(harness.end_times_on_return(&keeper_with(EXIT_0)), [second(60)]);
}

#[test]
fn an_idle_agent_leaves_its_journal_alone() {
    let mut harness = Harness::new();
    harness.journal.clear();
    harness.wait_for_deadline();
    assert_eq!(harness.journal, []);
}
