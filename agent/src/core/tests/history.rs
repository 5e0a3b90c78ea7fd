//! What the core tells the masters' history: costs, and the ends that it keeps until they are recorded.

use tender_protocol::messages::records::TaskRecord;

use super::*;

const COST: Cost = Cost { cpu_seconds: Some(Amount::from_milli(1500)), peak_mem: Some(Amount::whole(2)) };
const MEASURED_END: Progress =
    Progress::Ended { reason: Reason::Exited(0), killed: false, cost: COST, at: None };

impl Harness {
    /// Runs a task to its end, which its scheduler acknowledges.
    fn run_to_end(&mut self, number: u64) {
        self.launch(number, Work::Command(process()));
        self.wait(Duration::from_secs(1));
        self.keeper(number, Progress::Started);
        self.wait(Duration::from_secs(2));
        self.keeper(number, MEASURED_END);
        self.master(ToAgent::Acknowledge { task: task(number), sequence: 2 });
    }

    /// Registers again, and returns the ends that the agent then sends.
    fn ends_for_next_leader(&mut self) -> Vec<TaskRecord> {
        self.handle(Event::Disconnected);
        self.effects.clear();
        self.join(EPOCH);
        let end = |effect| match effect {
            Effect::ToMaster(ToMaster::Unrecorded(task)) => Some(*task),
            _ => None,
        };
        self.effects.drain(..).filter_map(end).collect()
    }

    /// The agent after a restart from its journal, and after one from a snapshot.
    fn restarts(&self, inventory: &Inventory) -> [Harness; 2] {
        [self.journal.clone(), self.core.state.snapshot().collect()]
            .map(|journal| Harness::replay(journal, inventory.clone()))
    }
}

fn numbers(ends: &[TaskRecord]) -> Vec<u64> {
    ends.iter().map(|end| end.id.number).collect()
}

/// The records that go on from [`every_record`], with one of each kind that version 2 has added.
pub(crate) fn later_records() -> Vec<Record> {
    let mut harness =
        Harness::replay(every_record(), Inventory { tasks: vec![task(0)], ..Inventory::default() });
    harness.journal.clear();
    harness.master(ToAgent::Kill(task(0), Some(Reason::Drained)));
    harness.keeper(0, MEASURED_END);
    let end = harness.core.state.unrecorded().next().unwrap().clone();
    harness.master(ToAgent::Recorded(vec![task(0)]));
    [harness.journal, vec![Record::Unrecorded(Box::new(end)), Record::Alive(Time(9))]].concat()
}

#[test]
fn an_executor_has_the_cost_and_its_tasks_have_none() {
    let mut harness = Harness::with_executor();
    harness.launch(1, assigned());
    harness.keeper(0, MEASURED_END);
    let costs = harness.effects.iter().filter_map(|effect| match effect {
        Effect::ToMaster(ToMaster::Status(status)) => Some((status.task.number, status.cost)),
        _ => None,
    });
    assert_eq!(costs.collect::<Vec<_>>(), [(1, Cost::default()), (0, COST)]);
}

#[test]
fn an_acknowledged_end_goes_to_each_leader_until_one_has_recorded_it() {
    let mut harness = Harness::new();
    for number in 0..2 {
        harness.run_to_end(number);
    }
    assert_eq!(harness.core.state.tasks().count(), 0);
    for _ in 0..2 {
        assert_eq!(numbers(&harness.ends_for_next_leader()), [0, 1]);
    }
    harness.master(ToAgent::Recorded(vec![task(0), task(9)]));
    assert_eq!(numbers(&harness.ends_for_next_leader()), [1]);
}

#[test]
fn an_end_says_what_ran_when_and_at_what_cost() {
    let mut harness = Harness::new();
    harness.run_to_end(0);
    let end = harness.ends_for_next_leader().remove(0);
    assert_eq!((end.launched, end.started, end.ended), (Time(0), Some(Time(1_000_000)), Time(3_000_000)));
    assert_eq!((end.state, end.reason, end.cost), (Finished, Some(Reason::Exited(0)), COST));
    assert_eq!((end.agent, end.resources, end.is_presumed), (EPOCH.agent, of::<Resources>("cpus:1"), false));
    assert_eq!(end.command.unwrap().words(), ["true"]);
}

#[test]
fn ends_outlast_a_restart_unless_they_are_recorded() {
    let mut harness = Harness::new();
    for number in 0..2 {
        harness.run_to_end(number);
    }
    harness.master(ToAgent::Recorded(vec![task(0)]));
    let ends = harness.ends_for_next_leader();
    assert_eq!(numbers(&ends), [1]);
    for mut restarted in harness.restarts(&Inventory::default()) {
        assert_eq!(restarted.ends_for_next_leader(), ends);
    }
}

#[test]
fn a_recorded_end_does_not_come_back_while_its_scheduler_has_yet_to_hear() {
    let mut harness = Harness::new();
    harness.launch(0, Work::Command(process()));
    harness.keeper(0, MEASURED_END);
    harness.master(ToAgent::Recorded(vec![task(0)]));
    let reports = vec![Report { task: task(0), progress: MEASURED_END }];
    for mut restarted in harness.restarts(&Inventory { is_new: false, tasks: vec![task(0)], reports }) {
        restarted.join(EPOCH);
        assert_eq!(restarted.statuses(), [(0, Finished)]);
        assert!(restarted.ends_for_next_leader().is_empty());
    }
}

#[test]
fn a_task_that_ends_while_the_agent_is_down_keeps_its_start_and_has_its_cost() {
    let mut harness = Harness::new();
    harness.launch(0, Work::Command(process()));
    harness.wait(Duration::from_secs(1));
    harness.keeper(0, Progress::Started);
    harness.master(ToAgent::Acknowledge { task: task(0), sequence: 1 });
    let reports = [Progress::Started, MEASURED_END].map(|progress| Report { task: task(0), progress }).into();
    for mut restarted in harness.restarts(&Inventory { is_new: false, tasks: vec![task(0)], reports }) {
        let end = restarted.ends_for_next_leader().remove(0);
        assert_eq!((end.started, end.cost), (Some(Time(1_000_000)), COST));
    }
}

#[test]
fn an_evicted_task_is_recorded_as_preempted() {
    let mut harness = Harness::new();
    for (number, eviction) in [(0, Some(Reason::Drained)), (1, None)] {
        harness.launch(number, Work::Command(process()));
        harness.master(ToAgent::Kill(task(number), eviction));
        harness.keeper(number, TERMINATED);
    }
    let ends = harness.ends_for_next_leader().into_iter().map(|end| (end.state, end.reason));
    assert_eq!(
        ends.collect::<Vec<_>>(),
        [(TaskState::Preempted, Some(Reason::Drained)), (Killed, Some(Reason::Signalled(15)))]
    );
}

#[test]
fn ends_that_no_master_confirms_do_not_pile_up() {
    let mut harness = Harness::new();
    for number in 0..=limits::UNRECORDED_TASKS as u64 {
        harness.run_to_end(number);
    }
    let ends = harness.ends_for_next_leader();
    assert_eq!((ends.len(), ends[0].id), (limits::UNRECORDED_TASKS, task(1)));
}

#[test]
fn a_leader_that_asks_gets_the_unconfirmed_ends_again() {
    let mut harness = Harness::new();
    for number in 0..2 {
        harness.run_to_end(number);
    }
    harness.master(ToAgent::Recorded(vec![task(0)]));
    let [end] = harness.ends_for_next_leader().try_into().unwrap();
    harness.master(ToAgent::RepeatUnrecorded);
    assert_eq!(harness.effects, [Effect::ToMaster(ToMaster::Unrecorded(Box::new(end)))]);
}
