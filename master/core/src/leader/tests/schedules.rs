use tender_protocol::ScheduleId;
use tender_protocol::messages::request::Lookup;
use tender_protocol::messages::schedules::Timetable;
use tender_protocol::messages::submission::Submission;

use super::drivers::driver;
use super::*;

const MINUTE: Duration = Duration::from_secs(60);

impl Harness {
    fn schedule(&mut self, timetable: Timetable) -> Result<ScheduleId, Refusal> {
        let session = self.connect("ana", PeerKind::Client);
        let info = FrameworkInfo { key: session.0 << 20, ..framework_info() };
        let submission = Submission::Schedule(info.into(), driver("cpus:0.1").into(), timetable);
        self.handle(Event::Submission { session, id: RequestId(0), submission, are_files_safe: true });
        let RequestAction::Reply(Reply::Schedule(Some(schedule))) = self.answer()? else { unreachable!() };
        Ok(schedule.id)
    }

    /// The minute at which each framework was submitted.
    fn runs(&self) -> Vec<u64> {
        self.core
            .registry
            .frameworks
            .values()
            .map(|run| run.submitted.since(Time(0)).as_secs() / 60)
            .collect()
    }

    fn wait_minutes(&mut self, count: u32) {
        for _ in 0..count {
            self.wait(MINUTE);
        }
    }
}

#[test]
fn an_election_neither_doubles_a_run_nor_skips_one() {
    let mut harness = Harness::new();
    harness.schedule(Timetable::new("*/10 * * * *").overlap(true)).unwrap();
    harness.wait_minutes(10);
    harness.restart();
    harness.wait_minutes(9);

    // The leader dies with the next run proposed, and not stored.
    harness.store_is_slow = true;
    harness.wait(MINUTE);
    harness.store_is_slow = false;
    harness.restart();
    harness.wait_minutes(11);
    assert_eq!(harness.runs(), [10, 21, 30]);
}

#[test]
fn after_downtime_one_run_is_made_up() {
    let mut harness = Harness::new();
    harness.schedule(Timetable::new("*/10 * * * *").overlap(true)).unwrap();
    harness.now = harness.now + 604 * MINUTE;
    harness.restart();
    harness.wait_minutes(7);
    assert_eq!(harness.runs(), [605, 610]);
}

#[test]
fn a_run_waits_for_the_one_before() {
    let mut harness = Harness::new();
    harness.schedule(Timetable::new("*/10 * * * *")).unwrap();
    harness.wait_minutes(45);
    harness.operate(Request::KillFramework(FrameworkId(1)));
    harness.operate(Request::KillFramework(FrameworkId(2)));
    harness.wait_minutes(5);
    assert_eq!(harness.runs(), [10, 45, 50]);
}

#[test]
fn its_owner_or_its_tokens_end_ends_a_schedule_with_its_runs() {
    let mut harness = Harness::new();
    let [first, _] = [(); 2].map(|()| harness.schedule(Timetable::new("* * * * *")).unwrap());
    harness.wait(MINUTE);
    let [ana, bo] = ["ana", "bo"].map(|user| harness.connect(user, PeerKind::Client));
    let find = || Request::FindSchedule(framework_info().name, Lookup::default());
    assert!(matches!(harness.request(ana, find()), Err(Refusal::Invalid(_))));
    assert_eq!(harness.request(bo, find()), Ok(RequestAction::Reply(Reply::Schedule(None))));
    assert!(matches!(harness.request(bo, Request::KillSchedule(first)), Err(Refusal::Forbidden(_))));
    harness.request(ana, Request::KillSchedule(first)).unwrap();
    assert_eq!(harness.core.registry.live_frameworks().count(), 1);

    let (token, _) = harness.core.registry.token_with(&Digest::of(b"ana")).unwrap();
    harness.operate(Request::RevokeToken { token, spare_frameworks: false });
    harness.wait_minutes(2);
    assert_eq!((harness.runs(), harness.core.registry.live_frameworks().count()), (vec![1, 1], 0));
}

#[test]
fn a_schedule_that_cannot_run_is_refused() {
    assert!(Harness::new().schedule(Timetable::new("0 0 31 4 *")).is_err());
    assert!(Harness::of_version(Version::FIRST).schedule(Timetable::new("* * * * *")).is_err());
}

#[test]
fn a_run_is_left_out_while_the_policy_keeps_its_owner_from_the_pool() {
    let mut harness = Harness::new();
    let id = harness.schedule(Timetable::new("* * * * *").overlap(true)).unwrap();
    let mut a_minute_under = |policy: &str| {
        harness.store(Command::SetPolicy(policy.into()), Waiter::Nobody);
        harness.wait(MINUTE);
        harness.core.registry.schedule(id).unwrap().fault.clone()
    };
    assert!(a_minute_under("[pools]\nana.submit = ['bo']").unwrap().contains("does not let ana submit"));
    assert_eq!(a_minute_under(""), None);
    assert_eq!(harness.runs(), [2]);
}
