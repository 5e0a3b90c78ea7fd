//! What goes into the history's batches and when, and what agents are told of it.

use TaskState::{Failed, Finished, Lost, Running};
use tender_protocol::{Cost, codec, limits};

use super::*;
use crate::history::{FrameworkRecord, FrameworkUpdate, Unrecorded};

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

fn records_in(updates: &[FrameworkUpdate]) -> Vec<TaskRecord> {
    updates.iter().flat_map(|update| update.tasks.decode()).map(Result::unwrap).collect()
}

fn ends_in(updates: &[FrameworkUpdate]) -> Vec<TaskId> {
    records_in(updates).iter().map(|task| task.id).collect()
}

impl Harness {
    /// What has been committed of frameworks since the last call.
    fn updates(&mut self) -> Vec<FrameworkUpdate> {
        self.batches.drain(..).flat_map(|batch| batch.frameworks.clone()).collect()
    }

    fn recorded(&mut self) -> Vec<TaskRecord> {
        records_in(&self.updates())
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

    /// Has the agent tell of more ends than can wait for the log, and says how many.
    fn crowd_history(&mut self, agent: SessionId, scheduler: Scheduler) -> usize {
        const COMMAND_BYTES: usize = 4000;
        let command = vec!["x".repeat(COMMAND_BYTES)].try_into().ok();
        let ends = limits::UNSTORED_HISTORY_BYTES / COMMAND_BYTES + 200;
        for number in 0..ends as u64 {
            let end = TaskRecord { command: Option::clone(&command), ..kept_end(scheduler.task(number)) };
            self.core.handle(Event::FromAgent(agent, unrecorded(end)), self.now);
        }
        self.wait(SECOND);
        ends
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
    assert!(harness.core.metrics.unstored_history.get() > 0);
    harness.commit();
    assert_eq!(harness.core.metrics.unstored_history.get(), 0);
    assert_eq!(ends_in(&harness.updates()), [first, second]);
}

#[test]
fn many_ends_at_once_go_into_batches_of_a_bounded_size() {
    let (mut harness, agent, scheduler, [_]) = running();
    let ids = Vec::from_iter((1..=300).map(|number| scheduler.task(number)));
    for &id in &ids {
        let end = TaskRecord { command: vec!["x".repeat(4000)].try_into().ok(), ..kept_end(id) };
        harness.core.handle(Event::FromAgent(agent, unrecorded(end)), harness.now);
    }
    harness.wait(BATCH_DELAY);
    assert!(harness.batches.iter().all(|batch| codec::encoded_len(batch) < 520 << 10));
    assert_eq!(ends_in(&harness.updates()), ids);
}

#[test]
fn a_frameworks_tasks_are_stored_no_later_than_its_end() {
    let (mut harness, agent, scheduler, [task, late]) = running();
    harness.wait(SECOND);
    harness.store_is_slow = true;
    harness.tell(agent, status(task, Finished, 1));
    harness.call(scheduler.session, Call::Finish(Ending::Finished));
    let commands = Vec::from_iter(harness.uncommitted.iter().map(|(command, _)| command));
    assert!(
        matches!(commands[..], [Command::Record(_), Command::Tick(_), Command::EndFramework(..)]),
        "{commands:?}"
    );
    harness.store_is_slow = false;
    harness.commit();
    assert_eq!(ends_in(&harness.updates()), [task]);
    assert!(harness.core.metrics.unstored_history.get() > 0, "the framework's end has yet to be recorded");

    harness.wait(BATCH_DELAY);
    let [framework] = harness.recorded_frameworks().try_into().unwrap();
    assert_eq!(
        framework.end.map(|end| (end.ending, end.at)),
        Some((Ending::Finished, Some(Time(0) + SECOND)))
    );
    harness.tell(agent, status(late, TaskState::Killed, 1));
    harness.wait(BATCH_DELAY);
    assert_eq!(ends_in(&harness.updates()), [late]);
}

#[test]
fn a_new_leader_records_the_end_of_a_framework_that_the_last_did_not() {
    let mut harness = Harness::new();
    let scheduler = harness.scheduler("ana");
    harness.wait(SECOND);
    harness.call(scheduler.session, Call::Finish(Ending::Finished));
    for expected in [vec![(Ending::Finished, Some(harness.now))], vec![]] {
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
        let [pending] = records_in(&harness.usage().frameworks).try_into().unwrap();
        assert_eq!((pending.launched, pending.ended), (at(expected.0), at(expected.1)));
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
    let ends = records_in(&usage.frameworks).into_iter().map(|task| (task.id, task.ended));
    assert_eq!(
        Vec::from_iter(ends),
        [(in_flight, Time(0)), (pending, Time(0) + SECOND), (live, harness.now)]
    );
    assert_eq!(usage.warnings, [""; 0]);

    harness.restart();
    assert!(harness.usage().warnings[0].contains("still waiting for agents"));
}

#[test]
fn ends_wait_unconfirmed_while_the_log_has_no_room_and_that_is_said() {
    let (mut harness, agent, scheduler, [first, second]) = running();
    harness.disk_is_full = true;
    for task in [first, second] {
        harness.tell(agent, status(task, Failed, 1));
        harness.wait(RETRY_DELAY);
        harness.wait(CONFIRMATION_DELAY);
    }
    let fault = harness.history_fault().unwrap();
    assert!(fault.contains("not being recorded, as the disk is full"), "{fault}");
    assert_eq!((harness.updates(), harness.confirmed()), (vec![], vec![]));
    let usage = harness.usage();
    assert_eq!((ends_in(&usage.frameworks), usage.warnings), (vec![first, second], vec![fault]));
    harness.launch_executor(scheduler, 2);

    harness.disk_is_full = false;
    harness.wait(RETRY_DELAY);
    harness.wait(CONFIRMATION_DELAY);
    assert_eq!((ends_in(&harness.updates()), harness.history_fault()), (vec![first, second], None));
    assert_eq!(harness.confirmed(), [first, second]);
}

#[test]
fn a_history_that_keeps_only_totals_is_a_fault_for_as_long_as_that_lasts() {
    let mut harness = Harness::new();
    for is_full in [true, false] {
        harness.handle(Event::DiskFull(is_full));
        assert_eq!(harness.history_fault().is_some_and(|fault| fault.contains("only totals")), is_full);
    }
}

#[test]
fn what_does_not_fit_behind_a_stalled_log_is_asked_for_again_or_else_said_to_be_lost() {
    for version in Version::all() {
        let mut harness = Harness::new();
        harness.version = version;
        let ((agent, _), scheduler) = (harness.agent("a", vec![]), harness.scheduler("ana"));
        harness.store_is_slow = true;
        let ends = harness.crowd_history(agent, scheduler);
        assert!(harness.history_fault().unwrap().contains("has stalled"));

        while !harness.uncommitted.is_empty() {
            harness.commit();
        }
        let is_asked = harness.sent_to_agent(agent).contains(&ToAgent::RepeatUnrecorded);
        let is_lost = harness.batches.iter().any(|batch| batch.follows_loss);
        assert_eq!((is_asked, is_lost), (version > Version::FIRST, version == Version::FIRST));
        assert!((ends - 1000..ends).contains(&harness.recorded().len()));
        assert_eq!(harness.history_fault(), None);
    }
}

#[test]
fn ends_that_were_passed_over_are_a_loss_once_their_agent_is_gone() {
    let mut harness = Harness::new();
    let ((agent, epoch), scheduler) = (harness.agent("a", vec![]), harness.scheduler("ana"));
    harness.disk_is_full = true;
    harness.crowd_history(agent, scheduler);
    harness.operate(Request::MarkGone(epoch.agent));

    harness.disk_is_full = false;
    harness.wait(RETRY_DELAY);
    harness.wait(BATCH_DELAY);
    assert!(harness.batches.iter().any(|batch| batch.follows_loss));
}

#[test]
fn an_agent_that_repeats_as_many_ends_as_it_can_keep_may_have_dropped_others() {
    for (ends, is_loss) in [(limits::UNRECORDED_TASKS - 1, false), (limits::UNRECORDED_TASKS, true)] {
        let mut harness = Harness::new();
        let ((agent, _), scheduler) = (harness.agent("a", vec![]), harness.scheduler("ana"));
        for number in 0..ends as u64 {
            let end = unrecorded(kept_end(scheduler.task(number)));
            harness.core.handle(Event::FromAgent(agent, end), harness.now);
        }
        harness.wait(BATCH_DELAY);
        assert_eq!(harness.batches.iter().any(|batch| batch.follows_loss), is_loss, "{ends} ends");
    }
}

#[test]
fn the_counters_have_each_task_once_whether_it_is_lost_or_ends_while_its_agent_is_away() {
    for absence in [SECOND, AGENT_TIMEOUT] {
        let (mut harness, agent, _, [task]) = running();
        harness.tell(agent, status(task, Running, 1));
        harness.disconnect(agent);
        harness.wait(absence);
        let (agent, _) = harness.agent("a", vec![held(task, Finished, 2)]);
        for _ in 0..2 {
            harness.tell(agent, unrecorded(TaskRecord { ended: harness.now, ..kept_end(task) }));
        }
        let families = harness.core.metrics().gather();
        let held = families.iter().find(|family| family.name().contains("held")).unwrap();
        let seconds: f64 = held.get_metric().iter().map(|metric| metric.get_counter().get_value()).sum();
        assert_eq!(Duration::from_secs_f64(seconds), absence);
    }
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
