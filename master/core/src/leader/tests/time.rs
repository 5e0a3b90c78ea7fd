//! Time limits and past use, at a launch and across elections.

use super::*;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

fn under(policy: &str) -> Harness {
    let mut harness = Harness::new();
    harness.apply("operator", policy).unwrap();
    harness
}

/// Accepts the offer for one task with this limit, and gives the limits of what reaches the agent.
fn launch_limited(
    harness: &mut Harness,
    scheduler: Scheduler,
    offer: &Offer,
    max_time: Option<Duration>,
) -> Vec<Option<Duration>> {
    let mut process = process();
    process.supervision.max_time = max_time;
    let task = TaskSpec { work: Work::Command(process), ..command(scheduler.task(0), "cpus:1") };
    harness.call(scheduler.session, Call::Accept(accept(offer, vec![task])));
    harness.launches().iter().map(|task| task.work.max_time()).collect()
}

/// `bo` comes to hold the rest of the agent, and a new framework of `ana`'s asks to borrow a CPU for half an hour.
fn ask_to_borrow(harness: &mut Harness) -> (Scheduler, Vec<Offer>) {
    let (bo, borrower) = (harness.scheduler("bo"), harness.scheduler("ana"));
    harness.call(bo.session, Call::Declare(DemandId(0), demand(1, "cpus:4")));
    harness.wait(Duration::from_secs(3));
    let limited = Demand { max_time: Some(HOUR / 2), ..demand(1, "cpus:1") };
    harness.call(borrower.session, Call::Declare(DemandId(0), limited));
    harness.wait(Duration::from_secs(1));
    (borrower, harness.offers())
}

/// An agent on which `ana` runs one task with this limit.
fn with_a_task(max_time: Option<Duration>) -> (Harness, TaskId) {
    let mut harness = Harness::new();
    let (_, ana) = (harness.agent("a", vec![]), harness.scheduler("ana"));
    let offer = harness.offer(ana, 1);
    assert_eq!(launch_limited(&mut harness, ana, &offer, max_time), [max_time]);
    (harness, ana.task(0))
}

#[test]
fn a_pools_limit_is_the_default_and_the_most() {
    for (asked, given) in [(None, Some(HOUR)), (Some(MINUTE), Some(MINUTE)), (Some(2 * HOUR), None)] {
        let mut harness = under("pools.ana.max_time = '1h'");
        let (_, ana) = (harness.agent("a", vec![]), harness.scheduler("ana"));
        let offer = harness.offer(ana, 1);
        assert_eq!(launch_limited(&mut harness, ana, &offer, asked), Vec::from_iter(given.map(Some)));
        let is_invalid = harness.statuses().iter().any(|(_, state, _)| *state == TaskState::Invalid);
        assert_eq!(is_invalid, given.is_none());
    }
}

#[test]
fn a_task_in_a_lent_offer_is_kept_to_the_limit_of_its_demand() {
    for (asked, given) in [(None, HOUR / 2), (Some(2 * HOUR), HOUR / 2), (Some(MINUTE), MINUTE)] {
        let (mut harness, _) = with_a_task(Some(HOUR));
        let (borrower, offers) = ask_to_borrow(&mut harness);
        assert_eq!(launch_limited(&mut harness, borrower, &offers[0], asked), [Some(given)]);
    }
}

#[test]
fn a_borrower_cannot_outstay_its_limit_by_a_long_grace_or_in_an_executor() {
    let mut slow = process();
    (slow.grace, slow.supervision.stop_delay) = (HOUR, HOUR);
    let (mut harness, _) = with_a_task(Some(HOUR));
    let (borrower, offers) = ask_to_borrow(&mut harness);
    let task = TaskSpec { work: Work::Command(slow), ..command(borrower.task(0), "cpus:1") };
    harness.call(borrower.session, Call::Accept(accept(&offers[0], vec![task])));
    let Work::Command(given) = &harness.launches()[0].work else { panic!("not a command") };
    assert_eq!(given.grace + given.supervision.stop_delay, MINUTE / 2);

    let (mut harness, _) = with_a_task(Some(HOUR));
    let (borrower, offers) = ask_to_borrow(&mut harness);
    let executor = TaskSpec { work: Work::Executor(process()), ..command(borrower.task(0), "cpus:0.5") };
    let work = Work::Assigned { executor: executor.id, data: Default::default() };
    let assigned = TaskSpec { work, ..command(borrower.task(1), "cpus:0.5") };
    harness.call(borrower.session, Call::Accept(accept(&offers[0], vec![executor, assigned])));
    assert_eq!(Vec::from_iter(harness.launches().iter().map(|task| task.id)), [borrower.task(0)]);
}

#[test]
fn a_new_leader_lends_by_the_time_that_a_running_task_has_left() {
    for (max_time, passed, lent) in [(Some(HOUR), MINUTE, 1), (Some(HOUR), 40 * MINUTE, 0), (None, MINUTE, 0)]
    {
        let (mut harness, task) = with_a_task(max_time);
        harness.wait(passed);
        harness.restart();
        harness.agent("a", vec![HeldTask { max_time, ..held(task, TaskState::Running, 1) }]);
        assert_eq!(ask_to_borrow(&mut harness).1.len(), lent, "{max_time:?} after {passed:?}");
    }
}

#[test]
fn past_use_outlasts_an_election() {
    for (policy, for_bo) in [("half_life = '1h'", 3..=4), ("order = 'drf'", 2..=2)] {
        let mut harness = under(policy);
        let ((agent, _), ana) = (harness.agent("a", vec![]), harness.scheduler("ana"));
        let tasks = harness.launch::<4>(ana);
        harness.wait(2 * HOUR);
        for task in tasks {
            harness.tell(agent, status(task, TaskState::Finished, 1));
        }
        harness.call(ana.session, Call::Finish(Ending::Finished));
        harness.wait(MINUTE);

        harness.restart();
        let [_, bo] = ["ana", "bo"].map(|user| {
            let scheduler = harness.scheduler(user);
            harness.call(scheduler.session, Call::Declare(DemandId(0), demand(4, "cpus:1")));
            scheduler
        });
        harness.agent("a", vec![]);
        let offered = harness.take(|effect| match effect {
            Effect::Notice(to, Notice::Offer(offer)) if *to == bo.session => offer.cut.map(|cut| cut.tasks),
            _ => None,
        });
        assert!(for_bo.contains(&offered.iter().sum::<u64>()), "{offered:?} under {policy}");
    }
}

#[test]
fn a_policy_that_an_older_master_could_not_read_waits_for_the_upgrade() {
    let mut harness = Harness::of_version(Version::FIRST);
    for (text, is_taken) in [
        ("half_life = '1d'", false),
        ("users.bo.max = '5%'", false),
        ("gpu_sharing = 'all'", false),
        ("placement = 'fragment-aware'", false),
        ("placement = 'spread'", true),
        ("order = 'fifo'", true),
    ] {
        assert_eq!(harness.apply("operator", text).is_ok(), is_taken, "{text}");
    }
}
