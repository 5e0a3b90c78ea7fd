//! What goes into the history's batches and when, and what agents are told of it.

use TaskState::{Failed, Finished, Lost, Running};
use tender_protocol::{Cost, codec};

use super::*;
use crate::history::{Counts, FrameworkRecord, FrameworkUpdate, Summary, Unrecorded};

const MOMENT: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const BATCH_DELAY: Duration = Duration::from_millis(250);
const RETRY_DELAY: Duration = Duration::from_secs(2);
const CONFIRMATION_DELAY: Duration = Duration::from_secs(10);

/// So many tasks of `ana`, which were launched at the time 0, and their agent.
fn running<const N: usize>() -> (Harness, SessionId, Scheduler, [TaskId; N]) {
    let mut harness = Harness::new();
    let ((agent, _), scheduler) = (harness.agent("a", vec![]), harness.scheduler("ana"));
    let tasks = harness.launch(scheduler);
    (harness, agent, scheduler, tasks)
}

fn unrecorded(end: TaskRecord) -> ToMaster {
    ToMaster::Unrecorded(end.into())
}

/// The ids of the tasks with records, and what the others add up to.
fn ends_in(updates: &[FrameworkUpdate]) -> (Vec<TaskId>, Summary) {
    let mut unlisted = Summary::default();
    for update in updates {
        unlisted.merge(&update.unlisted);
    }
    (updates.iter().flat_map(|update| &update.tasks).map(|task| task.id).collect(), unlisted)
}

impl Harness {
    /// What has been committed of frameworks since the last call.
    fn updates(&mut self) -> Vec<FrameworkUpdate> {
        self.batches.drain(..).flat_map(|batch| batch.frameworks.clone()).collect()
    }

    fn recorded(&mut self) -> Vec<TaskRecord> {
        self.updates().into_iter().flat_map(|update| update.tasks).collect()
    }

    fn recorded_frameworks(&mut self) -> Vec<FrameworkRecord> {
        self.updates().into_iter().filter_map(|update| update.framework).collect()
    }

    fn confirmed(&mut self) -> Vec<TaskId> {
        let messages = self.take(|effect| match effect {
            Effect::ToAgent(_, ToAgent::Recorded(tasks)) => Some(tasks.clone()),
            _ => None,
        });
        messages.concat()
    }

    fn history_fault(&mut self) -> Option<String> {
        let Reply::HistoryFault(fault) = self.read(Request::HistoryFault) else { panic!() };
        fault
    }

    fn usage(&mut self) -> Unrecorded {
        let viewer = self.connect("viewer", PeerKind::Client);
        let answer = self.request(viewer, Request::Usage(Default::default()));
        let Ok(RequestAction::ReportUsage(_, unrecorded)) = answer else { panic!() };
        unrecorded
    }
}

#[test]
fn ends_that_come_close_together_share_a_batch_and_each_is_in_it_once() {
    let (mut harness, agent, _, [first, second, _]) = running();
    harness.wait(SECOND);
    let cost = Cost { cpu_seconds: Some(of("0.5")), peak_mem: Some(of("8")) };
    let end = Status { sequence: 1, cost, ..Status::verdict(first, Failed, Reason::Exited(3), Time(0)) };
    harness.tell(agent, ToMaster::Status(end));
    harness.wait(BATCH_DELAY - MOMENT);
    for _ in 0..2 {
        harness.tell(agent, status(second, Finished, 1));
    }
    assert_eq!((harness.batches.len(), harness.core.next_deadline()), (0, Some(harness.now + MOMENT)));

    harness.wait(MOMENT);
    assert_eq!(harness.batches.len(), 1);
    let [of_first, of_second] = harness.recorded().try_into().unwrap();
    let expected = TaskRecord {
        agent_name: Some(of("a")),
        command: vec!["true".to_owned()].try_into().ok(),
        wanted: of_first.wanted,
        ended: Time(0) + SECOND,
        state: Failed,
        reason: Some(Reason::Exited(3)),
        cost,
        ..kept_end(first)
    };
    assert_eq!((of_first, of_second.id), (expected, second));
}

#[test]
fn a_launch_stores_nothing_and_waits_for_no_batch() {
    let (mut harness, agent, scheduler, [first, second]) = running();
    harness.store_is_slow = true;
    harness.tell(agent, status(first, Finished, 1));
    harness.launch_executor(scheduler, 2);
    assert_eq!((harness.uncommitted.len(), harness.statuses().len()), (0, 1));

    harness.wait(BATCH_DELAY);
    harness.tell(agent, status(second, Finished, 1));
    harness.wait(SECOND);
    harness.launch_executor(scheduler, 3);
    assert_eq!(harness.uncommitted.len(), 1, "the next batch waits for the first");
    harness.commit();
    assert_eq!(ends_in(&harness.updates()).0, [first, second]);
}

#[test]
fn many_ends_at_once_go_into_batches_of_a_bounded_size() {
    let (mut harness, agent, scheduler, [_]) = running();
    let ids = Vec::from_iter((1..=300).map(|number| scheduler.task(number)));
    for &id in &ids {
        let end = TaskRecord { command: vec!["x".repeat(4000)].try_into().ok(), ..kept_end(id) };
        harness.core.handle(Event::FromAgent(agent, unrecorded(end)), harness.now);
    }
    harness.wait(Duration::ZERO);
    assert!(harness.batches.iter().all(|batch| codec::encoded_len(batch) < 520 << 10));
    assert_eq!(ends_in(&harness.updates()).0, ids);
}

#[test]
fn a_frameworks_tasks_are_stored_no_later_than_its_end() {
    let (mut harness, agent, scheduler, [task, late]) = running();
    harness.wait(SECOND);
    harness.store_is_slow = true;
    harness.tell(agent, status(task, Finished, 1));
    harness.call(scheduler.session, Call::Finish(Ending::Finished));
    let commands = Vec::from_iter(harness.uncommitted.iter().map(|(command, _)| command));
    assert!(matches!(commands[..], [Command::Record(_), Command::EndFramework(..)]), "{commands:?}");
    harness.store_is_slow = false;
    harness.commit();
    assert_eq!(ends_in(&harness.updates()).0, [task]);

    harness.wait(BATCH_DELAY);
    let [framework] = harness.recorded_frameworks().try_into().unwrap();
    assert_eq!(
        framework.end.map(|end| (end.ending, end.at)),
        Some((Ending::Finished, Some(Time(0) + SECOND)))
    );
    harness.tell(agent, status(late, TaskState::Killed, 1));
    harness.wait(BATCH_DELAY);
    assert_eq!(ends_in(&harness.updates()).0, [late]);
}

#[test]
fn a_new_leader_records_the_end_of_a_framework_that_the_last_did_not() {
    let mut harness = Harness::new();
    let scheduler = harness.scheduler("ana");
    harness.call(scheduler.session, Call::Finish(Ending::Finished));
    for expected in [vec![(Ending::Finished, None)], vec![]] {
        harness.restart();
        harness.wait(BATCH_DELAY);
        let ends = harness.recorded_frameworks().into_iter().filter_map(|framework| framework.end);
        assert_eq!(Vec::from_iter(ends.map(|end| (end.ending, end.at))), expected);
    }
}

#[test]
fn an_end_is_confirmed_only_once_it_is_stored_and_not_to_an_agent_of_version_1() {
    for version in Version::all() {
        let mut harness = Harness::new();
        harness.version = version;
        let ((agent, _), scheduler) = (harness.agent("a", vec![]), harness.scheduler("ana"));
        let [task] = harness.launch(scheduler);
        harness.store_is_slow = true;
        harness.tell(agent, status(task, Finished, 1));
        for _ in 0..3 {
            harness.wait(CONFIRMATION_DELAY);
        }
        assert_eq!(harness.confirmed(), []);
        harness.commit();
        harness.wait(CONFIRMATION_DELAY);
        let expected = Vec::from_iter((version > Version::FIRST).then_some(task));
        assert_eq!((harness.recorded().len(), harness.confirmed()), (1, expected));
    }
}

#[test]
fn a_presumed_end_is_not_confirmed_and_the_agents_word_of_it_is_recorded_too() {
    let (mut harness, agent, _, [task]) = running();
    harness.disconnect(agent);
    harness.wait(AGENT_TIMEOUT);
    harness.wait(BATCH_DELAY);
    let [guess] = harness.recorded().try_into().unwrap();
    assert_eq!((guess.state, guess.is_presumed, guess.ended), (Lost, true, Time(0) + AGENT_TIMEOUT));

    let (agent, _) = harness.agent("a", vec![]);
    harness.wait(CONFIRMATION_DELAY);
    assert_eq!(harness.confirmed(), []);
    harness.tell(agent, unrecorded(kept_end(task)));
    harness.wait(BATCH_DELAY);
    harness.wait(CONFIRMATION_DELAY);
    let expected = TaskRecord { agent_name: Some(of("a")), ..kept_end(task) };
    assert_eq!((harness.recorded(), harness.confirmed()), (vec![expected], vec![task]));
}

#[test]
fn an_agent_gives_the_history_only_ends_and_only_its_own() {
    let (mut harness, _, scheduler, [task]) = running();
    let (other, _) = harness.agent("b", vec![]);
    let claims = [task, TaskId { framework: FrameworkId(9), ..task }];
    for id in claims {
        harness.tell(other, unrecorded(kept_end(id)));
    }
    harness.tell(other, unrecorded(TaskRecord { state: Running, ..kept_end(scheduler.task(1)) }));
    harness.wait(BATCH_DELAY);
    assert_eq!((harness.recorded(), harness.confirmed()), (vec![], claims.into()));
    assert!(harness.refusal(other).is_some());
}

#[test]
fn a_task_of_an_agent_whose_clock_is_wrong_keeps_its_length_within_the_life_of_its_framework() {
    let at = |seconds: u32| Time(0) + seconds * SECOND;
    let mut harness = Harness::new();
    let (agent, _) = harness.agent("a", vec![]);
    harness.wait(1000 * SECOND);
    let scheduler = harness.scheduler("ana");
    for (told, expected) in [
        ((1010, 1040), (1010, 1040)),
        ((10, 40), (1000, 1030)),
        ((9010, 9040), (1270, 1300)),
        ((0, 9000), (1000, 1400)),
        ((1040, 1010), (1010, 1010)),
    ] {
        harness.wait(100 * SECOND);
        let end = TaskRecord { launched: at(told.0), ended: at(told.1), ..kept_end(scheduler.task(0)) };
        harness.tell(agent, unrecorded(end));
        let [pending] = harness.usage().frameworks.try_into().unwrap();
        assert_eq!((pending.tasks[0].launched, pending.tasks[0].ended), (at(expected.0), at(expected.1)));
    }
}

#[test]
fn usage_has_the_ends_that_are_on_their_way_and_the_live_tasks_up_to_now() {
    let (mut harness, agent, _, [in_flight, pending, live]) = running();
    harness.store_is_slow = true;
    for task in [in_flight, pending] {
        harness.tell(agent, status(task, Finished, 1));
        harness.wait(SECOND);
    }
    let usage = harness.usage();
    let ends = usage.frameworks.iter().flat_map(|update| &update.tasks).map(|task| (task.id, task.ended));
    assert_eq!(
        Vec::from_iter(ends),
        [(in_flight, Time(0)), (pending, Time(0) + SECOND), (live, harness.now)]
    );
    assert_eq!(usage.warnings, [""; 0]);

    harness.restart();
    assert!(harness.usage().warnings[0].contains("still waiting for agents"));
}

#[test]
fn on_a_full_disk_the_totals_are_kept_and_that_is_said_until_there_is_room() {
    let (mut harness, agent, scheduler, [summed, listed]) = running();
    harness.disk_is_full = true;
    harness.tell(agent, status(summed, Failed, 1));
    for _ in 0..3 {
        harness.wait(RETRY_DELAY);
    }
    let fault = harness.history_fault().unwrap();
    assert!(fault.contains("not being recorded, as the disk is full"), "{fault}");
    assert_eq!((harness.updates(), harness.confirmed()), (vec![], vec![summed]));
    let (usage, counts) = (harness.usage(), Counts { all: 1, finished: 0, failed: 1 });
    assert_eq!((ends_in(&usage.frameworks).1.counts, usage.warnings), (counts, vec![fault]));
    harness.launch_executor(scheduler, 2);

    harness.disk_is_full = false;
    harness.tell(agent, status(listed, Finished, 1));
    harness.wait(RETRY_DELAY);
    let (tasks, unlisted) = ends_in(&harness.updates());
    assert_eq!((tasks, unlisted.counts, harness.history_fault()), (vec![listed], counts, None));
}

#[test]
fn the_end_of_a_framework_waits_for_room_with_its_time() {
    let mut harness = Harness::new();
    let scheduler = harness.scheduler("ana");
    harness.disk_is_full = true;
    harness.call(scheduler.session, Call::Finish(Ending::Finished));
    harness.wait(RETRY_DELAY);
    harness.disk_is_full = false;
    harness.wait(RETRY_DELAY);
    let [framework] = harness.recorded_frameworks().try_into().unwrap();
    assert_eq!(framework.end.unwrap().at, Some(Time(0)));
}

#[test]
fn behind_a_log_that_has_stalled_only_so_many_batches_wait_and_then_only_totals() {
    const ENDS: u64 = 140;
    let (mut harness, agent, scheduler, [_]) = running();
    harness.store_is_slow = true;
    for number in 1..=ENDS {
        harness.tell(agent, unrecorded(kept_end(scheduler.task(number))));
        // Any command takes a batch along.
        harness.core.store(Command::Tick(harness.now), Waiter::Nobody);
    }
    assert!(harness.history_fault().unwrap().contains("has stalled"));

    harness.now = harness.now + SECOND;
    while !harness.uncommitted.is_empty() {
        harness.commit();
    }
    let (tasks, unlisted) = ends_in(&harness.updates());
    assert_eq!((tasks.len(), unlisted.counts.all, harness.history_fault()), (128, ENDS - 128, None));
}

#[test]
fn a_cluster_of_version_1_records_nothing_and_its_frameworks_are_marked_once_it_is_raised() {
    let mut harness = Harness::of_version(Version::FIRST);
    let ((agent, _), scheduler) = (harness.agent("a", vec![]), harness.scheduler("ana"));
    let [task] = harness.launch(scheduler);
    harness.tell(agent, status(task, Finished, 1));
    harness.tell(agent, unrecorded(kept_end(task)));
    harness.call(scheduler.session, Call::Finish(Ending::Finished));
    harness.handle(Event::Sample);
    harness.wait(60 * SECOND);
    assert_eq!((harness.batches.len(), harness.confirmed()), (0, vec![task]));

    harness.handle(Event::MastersHave(Version::NEWEST));
    let scheduler = harness.scheduler("ana");
    harness.call(scheduler.session, Call::Finish(Ending::Finished));
    harness.wait(BATCH_DELAY);
    let marks = harness.recorded_frameworks().into_iter().map(|framework| framework.predates_history);
    assert_eq!(Vec::from_iter(marks), [true, false]);
}

#[test]
fn on_a_full_disk_an_end_that_its_agent_tells_twice_counts_once() {
    let (mut harness, _, _, [task]) = running();
    harness.restart();
    harness.disk_is_full = true;
    let (agent, _) = harness.agent("a", vec![held(task, Finished, 1)]);
    harness.tell(agent, unrecorded(kept_end(task)));
    harness.tell(agent, status(task, Finished, 1));
    harness.wait(RETRY_DELAY);
    assert_eq!(ends_in(&harness.usage().frameworks).1.counts.all, 1);
}

#[test]
fn an_end_that_an_agent_has_only_listed_is_recorded_before_the_task_is_retired() {
    for is_agent_lost in [true, false] {
        let (mut harness, _, scheduler, [task]) = running();
        let (agent, _) = harness.agent("a", vec![held(task, Finished, 2)]);
        if is_agent_lost {
            harness.disconnect(agent);
            harness.wait(AGENT_TIMEOUT);
        } else {
            harness.call(scheduler.session, Call::Finish(Ending::Finished));
        }
        harness.wait(BATCH_DELAY);
        let [record] = harness.recorded().try_into().unwrap();
        assert_eq!((record.state, record.resources, record.is_presumed), (Finished, of("cpus:1"), true));
    }
}

#[test]
fn a_lost_task_whose_agent_returns_counts_once_and_as_it_has_really_ended() {
    let (mut harness, agent, _, [task]) = running();
    let counts = |harness: &Harness| harness.core.tasks.counts_of(task.framework).ended;
    harness.tell(agent, status(task, tender_protocol::TaskState::Running, 1));
    harness.disconnect(agent);
    harness.wait(AGENT_TIMEOUT);
    assert_eq!((counts(&harness).finished, counts(&harness).failed), (0, 1));

    harness.agent("a", vec![held(task, Finished, 2)]);
    assert_eq!((counts(&harness).finished, counts(&harness).failed), (1, 0));
}
