//! What readers are given.

use tender_protocol::messages::history::{EventId, EventKind};
use tender_protocol::messages::request::{Reply, TaskFilter};
use tender_protocol::messages::views::{FrameworkView, Page, TaskView};

use super::*;

impl Harness {
    pub(super) fn read(&mut self, request: Request) -> Reply {
        let viewer = self.connect("viewer", PeerKind::Client);
        let Ok(RequestAction::Reply(reply)) = self.request(viewer, request) else { panic!() };
        reply
    }

    fn tasks(&mut self, after: Option<TaskId>, filter: TaskFilter) -> Page<TaskView, TaskId> {
        let Reply::Tasks(page) = self.read(Request::Tasks { after, filter }) else { panic!() };
        page
    }

    fn framework(&mut self, id: FrameworkId) -> FrameworkView {
        let Reply::FrameworkDetail(detail) = self.read(Request::InspectFramework(id)) else { panic!() };
        detail.framework
    }
}

#[test]
fn any_cursor_gives_the_tasks_beyond_it_in_either_direction() {
    let mut harness = Harness::new();
    let (_, epoch) = harness.agent("a", vec![]);
    let [ana, bo] = ["ana", "bo"].map(|user| harness.scheduler(user));
    let ([a0, a1], [b0]) = (harness.launch(ana), harness.launch(bo));
    let cursors = [*TaskId::ALL.start(), a0, a1, b0, *TaskId::all_of(a0.framework).end(), *TaskId::ALL.end()];
    for after in cursors {
        for (framework, agent) in
            [(None, None), (Some(a0.framework), None), (Some(b0.framework), Some(epoch.agent))]
        {
            for is_reversed in [false, true] {
                let mut expected = vec![a0, a1, b0];
                expected.retain(|&id| {
                    framework.is_none_or(|it| it == id.framework)
                        && if is_reversed { id < after } else { id > after }
                });
                if is_reversed {
                    expected.reverse();
                }
                let page = harness.tasks(
                    Some(after),
                    TaskFilter { framework, agent, is_reversed, ..TaskFilter::default() },
                );
                assert_eq!(Vec::from_iter(page.rows.iter().map(|task| task.id)), expected, "after {after}");
            }
        }
    }
}

#[test]
fn each_end_is_counted_once_however_often_it_is_reported() {
    let mut harness = Harness::new();
    let ((agent, _), scheduler) = (harness.agent("a", vec![]), harness.scheduler("ana"));
    let [good, bad, _] = harness.launch(scheduler);
    for _ in 0..2 {
        harness.tell(agent, status(good, TaskState::Finished, 1));
        harness.tell(agent, status(bad, TaskState::Failed, 1));
    }
    let view = harness.framework(scheduler.instance.framework);
    assert_eq!((view.finished, view.failed, view.running, view.fair_share), (1, 1, 1, view.used));

    harness.disconnect(agent);
    harness.wait(100 * AGENT_TIMEOUT);
    let (view, Reply::Totals(totals)) =
        (harness.framework(scheduler.instance.framework), harness.read(Request::Totals))
    else {
        panic!()
    };
    assert_eq!((view.finished, view.failed, totals.running, totals.used.is_empty()), (1, 2, 0, true));
}

#[test]
fn a_new_leader_tells_of_the_tasks_that_it_finds_only_as_they_are() {
    let mut harness = Harness::new();
    let ((_, epoch), scheduler) = (harness.agent("a", vec![]), harness.scheduler("ana"));
    let [task] = harness.launch(scheduler);
    harness.restart();
    harness.agent("a", vec![held(task, TaskState::Running, 1)]);
    let after = Some(EventId { term: Term(0), number: 0 });
    let Reply::Events(page) = harness.read(Request::Events { after, of_tasks_too: true }) else { panic!() };
    let of_tasks =
        page.events.into_iter().map(|event| event.what).filter(|it| matches!(it, EventKind::Task(..)));
    assert_eq!(Vec::from_iter(of_tasks), [EventKind::Task(task, epoch.agent, TaskState::Running)]);
    assert_eq!(harness.core.metrics.launch_latency.get_sample_count(), 0);
}
