//! Checkpoints, and schedulers that take over.

use bytes::Bytes;

use super::*;

fn large_checkpoint() -> Call {
    Call::Checkpoint(vec![0; 4 << 20].into(), true)
}

#[test]
fn one_users_checkpoints_have_a_limit_which_costs_no_connection_and_which_an_ended_framework_frees() {
    let mut harness = Harness::new();
    let save = |harness: &mut Harness, token| {
        let scheduler = harness.scheduler(token);
        harness.call(scheduler.session, large_checkpoint());
        assert_eq!(harness.refusal(scheduler.session), None);
        let is_stored =
            harness.effects.contains(&Effect::Notice(scheduler.session, Notice::Checkpointed(Ok(()))));
        is_stored.then_some(scheduler)
    };
    let saved: Vec<_> = std::iter::from_fn(|| save(&mut harness, "ana")).collect();
    assert_eq!((saved.len(), save(&mut harness, "bo").is_some()), (16, true));
    harness.call(saved[0].session, Call::Finish(Ending::Finished));
    assert!(save(&mut harness, "ana").is_some());
}

#[test]
fn one_user_can_put_only_so_much_ahead_of_others_in_the_log() {
    let mut harness = Harness::new();
    let schedulers = ["ana", "ana", "ana", "ana", "ana", "bo"].map(|token| harness.scheduler(token));
    for scheduler in schedulers {
        harness.core.handle(Event::Call(scheduler.session, large_checkpoint()), harness.now);
    }
    harness.wait(Duration::ZERO);
    let refusals = schedulers.map(|it| harness.refusal(it.session).map(|it| it.is_final()));
    assert_eq!(refusals, [None, None, None, None, Some(false), None]);
    let session = harness.resume(schedulers[4]).session;
    harness.call(session, large_checkpoint());
    assert!(harness.effects.contains(&Effect::Notice(session, Notice::Checkpointed(Ok(())))));
}

#[test]
fn an_inheritance_is_given_once_on_a_connection() {
    let mut harness = Harness::new();
    let session = harness.scheduler("ana").session;
    for is_refused in [false, true] {
        harness.call(session, Call::Inherit { after: None });
        assert_eq!(harness.refusal(session).is_some(), is_refused);
    }
}

#[test]
fn after_a_restore_a_successor_is_not_told_that_a_task_of_its_checkpoint_never_started() {
    let mut harness = Harness::new();
    let framework = harness.scheduler("ana").instance.framework;
    harness.core.registry.skip_ahead(harness.now);
    harness.restart();
    let (_, epoch) = harness.agent("a", vec![]);
    let successor = harness.subscribe("ana", Subscription::TakeOver { framework, key: 77 }).unwrap();
    for (incarnation, fate) in
        [(1, TaskState::Lost), (successor.instance.incarnation, TaskState::NeverStarted)]
    {
        let task = TaskId { framework, incarnation, number: 0 };
        harness.call(
            successor.session,
            Call::Reconcile(Claim { task, kind: TaskKind::Command, epoch, gang: None }),
        );
        assert_eq!(harness.statuses()[0].1, fate);
    }
}

impl Harness {
    /// Takes the framework over. Gives its checkpoint, and whether no task can be missing.
    fn inheritance(&mut self, from: Scheduler) -> (Option<Bytes>, bool) {
        let subscription =
            Subscription::TakeOver { framework: from.instance.framework, key: framework_info().key };
        let successor = self.subscribe("ana", subscription).unwrap();
        self.call(successor.session, Call::Inherit { after: None });
        let mut pages = self.take(|effect| match effect {
            Effect::Notice(_, Notice::Inherited { checkpoint, is_complete, .. }) => {
                Some((checkpoint.clone(), *is_complete))
            }
            _ => None,
        });
        pages.pop().unwrap()
    }
}

#[test]
fn a_successor_is_told_that_tasks_may_be_missing_only_if_a_leader_and_an_agent_are_both_lost() {
    for (is_leader_lost, is_agent_lost) in [(false, false), (true, false), (false, true), (true, true)] {
        let mut harness = Harness::new();
        let ((agent, _), scheduler) = (harness.agent("a", vec![]), harness.scheduler("ana"));
        harness.call(scheduler.session, Call::Checkpoint(Bytes::new(), true));
        let [task] = harness.launch(scheduler);
        harness.disconnect(agent);
        if is_leader_lost {
            harness.restart();
        }
        if is_agent_lost {
            harness.wait(AGENT_TIMEOUT);
        } else {
            harness.agent("a", vec![held(task, TaskState::Running, 1)]);
        }
        assert_eq!(harness.inheritance(scheduler).1, !(is_leader_lost && is_agent_lost));
    }
}

#[test]
fn a_checkpoint_is_stored_sealed_and_one_of_version_1_is_still_handed_down() {
    for version in Version::all() {
        let mut harness = Harness::of_version(version);
        let (scheduler, checkpoint) = (harness.scheduler("ana"), Bytes::from("hunter2"));
        harness.call(scheduler.session, Call::Checkpoint(checkpoint.clone(), true));
        assert_eq!(harness.stores("hunter2"), version == Version::FIRST);
        harness.handle(Event::MastersHave(Version::NEWEST));
        harness.restart();
        assert_eq!(harness.inheritance(scheduler).0, Some(checkpoint));
    }
}
