use tender_protocol::Waiting;
use tender_protocol::messages::submission::Dependency::{self, AnyEnd, Success};
use tender_protocol::messages::submission::Driver;
use tender_protocol::messages::views::FrameworkState;

use super::drivers::driver;
use super::*;

impl Harness {
    fn try_after(&mut self, after: &[(FrameworkId, Dependency)]) -> Result<FrameworkId, Refusal> {
        let session = self.connect("ana", PeerKind::Client);
        let info = FrameworkInfo { key: session.0 << 20, ..framework_info() };
        let driver = Driver { after: after.iter().copied().collect(), ..driver("cpus:0.1") };
        Ok(self.submission(session, info, driver)?.0)
    }

    fn after(&mut self, after: &[(FrameworkId, Dependency)]) -> FrameworkId {
        self.try_after(after).unwrap()
    }
}

#[test]
fn a_job_holds_nothing_until_all_that_it_waits_for_has_ended() {
    let mut harness = Harness::new();
    let [one, other] = [(); 2].map(|()| harness.after(&[]));
    let last = harness.after(&[(one, Success), (other, AnyEnd)]);
    harness.restart();
    let (agent, epoch) = harness.agent("a", vec![]);
    let [(first, _), (second, _)] = harness.started().try_into().unwrap();
    harness.exit(agent, first, 0);
    let name = framework_info().name;
    assert_eq!(harness.core.why(last), Some(Waiting::After { frameworks: vec![(other, name)], count: 1 }));
    assert_eq!((harness.started(), harness.used(epoch).as_str()), (vec![], "cpus:0.1"));

    harness.exit(agent, second, 3);
    assert_eq!(harness.run_of_driver().0.framework, last);
}

#[test]
fn a_failure_cancels_all_that_needed_its_success_and_releases_the_rest() {
    let mut harness = Harness::new();
    let (agent, _) = harness.agent("a", vec![]);
    let first = harness.after(&[]);
    let (run, _) = harness.run_of_driver();
    let second = harness.after(&[(first, Success)]);
    let third = harness.after(&[(second, Success), (first, AnyEnd)]);
    let cleanup = harness.after(&[(third, AnyEnd)]);
    harness.exit(agent, run, 1);
    let late = harness.after(&[(first, Success), (cleanup, Success)]);

    let cancelled = |cause| FrameworkState::Ended(Ending::Cancelled(cause));
    assert_eq!([second, third, late].map(|id| harness.state(id)), [first, second, first].map(cancelled));
    assert_eq!(harness.run_of_driver().0.framework, cleanup);
}

#[test]
fn a_waiting_job_can_be_killed_and_an_unknown_one_cannot_be_waited_for() {
    let mut harness = Harness::new();
    let first = harness.after(&[]);
    let second = harness.after(&[(first, Success)]);
    for id in [second, first] {
        harness.operate(Request::KillFramework(id));
    }
    assert_eq!(harness.state(second), FrameworkState::Ended(Ending::Killed));
    // That is the id which the new framework would get.
    assert!(matches!(harness.try_after(&[(FrameworkId(3), AnyEnd)]), Err(Refusal::NotFound(_))));
}
