//! Listings, as the leader's pages and the history make them together.

use std::collections::BTreeMap;

use fastrand::Rng;
use tender_protocol::messages::views::{FrameworkState, TaskDetail};

use super::*;

/// The users of the frameworks 1 to 3.
const USERS: [&str; 3] = ["ana", "bo", "ana"];

/// As the leader shows a task. Only its views have a note.
fn known_view(task: &TaskRecord) -> TaskView {
    TaskView {
        is_unconfirmed: false,
        id: task.id,
        name: task.name.clone(),
        kind: task.kind,
        framework_name: Some(of("job")),
        agent: task.agent,
        agent_name: task.agent_name.clone(),
        state: task.state,
        health: None,
        reason: task.reason.clone(),
        resources: task.resources.quantities().clone(),
        launched: task.launched,
        usage: Default::default(),
        note: "known".into(),
        user: Some(of(USERS[task.id.framework.0 as usize - 1])),
        command: task.command.clone(),
        gang: task.gang,
        wanted: task.wanted,
        ended: task.state.is_terminal().then_some(task.ended),
        cost: task.cost,
    }
}

fn passes(task: &TaskView, filter: &TaskFilter) -> bool {
    let name = task.name.as_ref().unwrap().as_str();
    filter.framework.is_none_or(|framework| framework == task.id.framework)
        && filter.agent.is_none_or(|agent| agent == task.agent)
        && filter.state.is_none_or(|state| state == task.state)
        && filter.name.as_ref().is_none_or(|part| name.contains(part.as_str()))
        && (filter.user.is_none() || filter.user == task.user)
        && (task.ended.is_none() || task.ended >= filter.since)
}

fn in_order<Id, Row>(rows: &BTreeMap<Id, Row>, is_reversed: bool) -> Vec<(&Id, &Row)> {
    if is_reversed { rows.iter().rev().collect() } else { rows.iter().collect() }
}

/// A page of the leader's, for which it looks at `size` rows.
fn known_page<Id: Copy + Ord, Row: Clone>(
    known: &BTreeMap<Id, Row>,
    (after, is_reversed): (Option<Id>, bool),
    size: usize,
    passes: impl Fn(&Row) -> bool,
) -> Page<Row, Id> {
    let mut ahead = in_order(known, is_reversed);
    ahead.retain(|&(&id, _)| after.is_none_or(|after| if is_reversed { id < after } else { id > after }));
    let rows = ahead.iter().take(size).map(|&(_, row)| row.clone()).filter(passes).collect();
    Page { rows, next: (ahead.len() > size).then(|| *ahead[size - 1].0) }
}

fn any_filter(rng: &mut Rng) -> TaskFilter {
    let [by_framework, by_agent, by_state, by_name, by_user, by_time] = [(); 6].map(|()| rng.u8(..5) == 0);
    TaskFilter {
        framework: by_framework.then(|| FrameworkId(rng.u64(1..=4))),
        agent: by_agent.then_some(AgentId(2)),
        state: by_state.then_some(TaskState::Failed),
        name: by_name.then(|| of("1")),
        user: by_user.then(|| of("ana")),
        since: by_time.then(|| at(rng.u64(..400))),
        is_reversed: rng.bool(),
        ..all_tasks()
    }
}

#[test]
fn the_pages_give_each_task_of_the_leader_and_the_history_once_in_either_direction() {
    for seed in 0..5 {
        let (mut rng, history) = (Rng::with_seed(seed), unlimited());
        let (mut known, mut all) = (BTreeMap::new(), BTreeMap::new());
        for (framework, user) in (1..).zip(USERS) {
            let mut recorded = Vec::new();
            for number in 0..rng.u64(100..400) {
                let state = rng.choice([TaskState::Finished, TaskState::Failed]).unwrap();
                let ended = number + rng.u64(..20);
                let mut task = TaskRecord {
                    state,
                    agent: AgentId(rng.u64(1..=2)),
                    ..task(id(framework, number), number..ended)
                };
                let (is_known, is_recorded) = (rng.u8(..4) == 0, rng.u8(..8) > 0);
                if is_recorded {
                    recorded.push(task.clone());
                    all.insert(task.id, TaskView { note: Default::default(), ..known_view(&task) });
                } else if rng.bool() {
                    task.state = TaskState::Running;
                }
                if is_known {
                    known.insert(task.id, known_view(&task));
                    all.insert(task.id, known_view(&task));
                }
            }
            history.record([update(framework, live(user), recorded)]);
        }
        let reader = history.read().unwrap();
        for _ in 0..12 {
            let (filter, size) = (any_filter(&mut rng), rng.usize(10..300));
            let listed = every_page(|after| {
                let page =
                    known_page(&known, (after, filter.is_reversed), size, |task| passes(task, &filter));
                reader.complete_tasks(page, after, &filter).unwrap()
            });
            let expected = in_order(&all, filter.is_reversed).into_iter().map(|(_, task)| task);
            assert!(
                listed.iter().eq(expected.filter(|task| passes(task, &filter))),
                "seed {seed}, {filter:?}"
            );
        }
    }
}

#[test]
fn a_page_searches_only_so_far() {
    let history = unlimited();
    history.record([update(1, live("ana"), tasks(1, 0..17_000, 0..1))]);
    let (reader, filter) = (history.read().unwrap(), TaskFilter { name: Some(of("t16999")), ..all_tasks() });
    let first = reader.complete_tasks(no_rows(), None, &filter).unwrap();
    assert_eq!((first.rows.len(), first.next.is_some()), (0, true));
    let second = reader.complete_tasks(no_rows(), first.next, &filter).unwrap();
    assert_eq!((second.rows.len(), second.next), (1, None));
}

#[test]
fn a_task_is_shown_as_recorded_unless_the_leader_knows_it_as_well() {
    let history = unlimited();
    let [real, guess] = [task(id(1, 0), 0..10), presumed(task(id(1, 1), 0..10))];
    history.record([update(1, live("ana"), vec![real.clone(), guess.clone()])]);
    let reader = history.read().unwrap();
    let is_leaders = |task: TaskView| {
        let known = TaskDetail { task, resources: Default::default(), sandbox: None, history: Vec::new() };
        !reader.complete_task(known.task.id, Some(known.into())).unwrap().unwrap().task.note.is_empty()
    };
    assert!(is_leaders(known_view(&real)));
    assert!(is_leaders(TaskView { state: TaskState::Running, ..known_view(&guess) }));
    assert!(is_leaders(TaskView { state: TaskState::Finished, ..known_view(&guess) }));
    assert!(!is_leaders(TaskView { state: TaskState::Lost, ..known_view(&real) }));
    assert!(!is_leaders(TaskView { ended: None, ..known_view(&real) }));

    let steps = reader.complete_task(real.id, None).unwrap().unwrap().history;
    let expected = [(at(0), TaskState::Staging), (at(0), TaskState::Running), (at(10), TaskState::Finished)];
    assert_eq!(Vec::from_iter(steps.iter().map(|step| (step.at, step.state))), expected);
    assert_eq!(reader.complete_task(id(1, 2), None).unwrap(), None);
}

#[test]
fn the_pages_give_each_framework_of_the_leader_and_the_history_once_in_either_direction() {
    let (mut rng, history) = (Rng::with_seed(0), unlimited());
    let record = |id: u64| update(id, ended(USERS[id as usize % 3], id), Vec::new());
    let (of_history, of_both) = (Vec::from_iter((1..=600).map(record)), unlimited());
    of_both.record(of_history.clone());
    let all = BTreeMap::from_iter(of_both.ended_frameworks().into_iter().map(|view| (view.id, view)));
    assert!(all.keys().map(|id| id.0).eq(1..=600));

    // The leader has every tenth, and every twentieth has not reached the history.
    history.record(Vec::from_iter(of_history.into_iter().filter(|update| !update.id.0.is_multiple_of(20))));
    let mut known = all.clone();
    known.retain(|id, _| id.0.is_multiple_of(10));
    let reader = history.read().unwrap();
    for _ in 0..16 {
        let filter = FrameworkFilter {
            user: rng.bool().then(|| of("ana")),
            since: rng.bool().then(|| at(rng.u64(..600))),

            is_reversed: rng.bool(),
        };
        let size = rng.usize(1..80);
        let passes = |view: &FrameworkView| filter.admits(&view.user) && view.ended >= filter.since;
        let listed = every_page(|after| {
            reader
                .add_frameworks(known_page(&known, (after, filter.is_reversed), size, passes), after, &filter)
                .unwrap()
        });
        let expected = in_order(&all, filter.is_reversed).into_iter().map(|(_, view)| view);
        assert!(listed.iter().eq(expected.filter(|view| passes(view))), "{filter:?}");
    }
}

#[test]
fn a_new_leaders_counts_are_made_whole_unless_some_tasks_may_be_missing() {
    let history = unlimited();
    let from_before = FrameworkRecord { predates_history: true, ..live("ana") };
    history.record([
        update(1, ended("ana", 20), tasks(1, 0..2, 0..10)),
        update(2, from_before, tasks(2, 0..1, 0..10)),
    ]);
    let [recorded] = history.ended_frameworks().try_into().unwrap();
    assert_eq!((recorded.state, recorded.ended), (FrameworkState::Ended(Ending::Finished), Some(at(20))));
    let complete = |id, is_new| {
        let mut view =
            FrameworkView { id: FrameworkId(id), finished: 0, are_counts_partial: true, ..recorded.clone() };
        history.read().unwrap().complete_framework(&mut view, is_new).unwrap();
        (view.finished, view.are_counts_partial)
    };
    assert_eq!([complete(1, false), complete(2, false)], [(2, false), (1, true)]);
    assert_eq!([complete(3, true), complete(3, false)], [(0, false), (0, true)]);
    history.expect(5, MARK).unwrap();
    // The first had ended before the gap, and the last began after it.
    assert_eq!(
        [complete(1, false), complete(3, true), complete(4, true)],
        [(2, false), (0, true), (0, false)]
    );
    history.record([3, 4].map(|id| update(id, ended("ana", 30), Vec::new())));
    let are_partial = history.ended_frameworks().into_iter().map(|view| view.are_counts_partial);
    assert_eq!(Vec::from_iter(are_partial), [false, true, false]);
}

#[test]
fn a_framework_has_its_first_tasks_command_and_the_cost_of_all() {
    let history = unlimited();
    let driver =
        TaskRecord { command: command(&["drive"]), ..task(TaskId::of_driver(FrameworkId(1), 1), 0..20) };
    let mut large = task(id(1, 1), 0..10);
    large.cost.peak_mem = Some(of("64"));
    history.record([
        update(1, ended("ana", 20), vec![driver, task(id(1, 0), 0..10), large]),
        update(2, ended("bo", 20), Vec::new()),
        update(3, live("ana"), Vec::new()),
    ]);
    let reader = history.read().unwrap();
    let detail = reader.complete_detail(FrameworkId(1), None).unwrap().unwrap();
    // Each used half of its time, and the driver does not count.
    let cost = Cost { cpu_seconds: Some(of("10")), peak_mem: Some(of("64")) };
    assert_eq!((detail.command, detail.cost, detail.framework.finished), (command(&["true"]), cost, 2));
    assert_eq!(reader.complete_detail(FrameworkId(2), None).unwrap().unwrap().cost, Cost::default());

    let newest = [(of("ana"), FrameworkId(3)), (of("bo"), FrameworkId(2))];
    assert_eq!(reader.newest_named(&of("job")).unwrap(), newest.into());
    assert_eq!([2, 4].map(|id| reader.owner_of(FrameworkId(id)).unwrap()), [Some(of("bo")), None]);
}

#[test]
fn a_frameworks_peak_is_unknown_if_that_of_any_task_is() {
    let (history, mut unsure) = (unlimited(), task(id(1, 1), 0..10));
    unsure.cost.peak_mem = None;
    history.record([update(1, ended("ana", 20), vec![task(id(1, 0), 0..10), unsure])]);
    let detail = history.read().unwrap().complete_detail(FrameworkId(1), None).unwrap().unwrap();
    assert_eq!(detail.cost, Cost { cpu_seconds: Some(of("10")), peak_mem: None });
}
