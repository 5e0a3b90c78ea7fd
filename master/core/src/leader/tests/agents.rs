//! Agents that cannot start tasks, and copies of agents.

use tender_protocol::Waiting;

use super::*;
use crate::cluster::NOBODY;

fn in_seat(seat: u64, incarnation: u64) -> Registration {
    Registration { seat: Some(seat), incarnation, ..registration("a") }
}

#[test]
fn an_agent_with_a_fault_keeps_its_tasks_and_is_not_offered_until_that_is_over() {
    let mut harness = Harness::new();
    let ((agent, epoch), scheduler) = (harness.agent("a", vec![]), harness.scheduler("ana"));
    let ([_], offer) = (harness.launch(scheduler), harness.offer(scheduler, 1));
    harness.tell(agent, ToMaster::Fault(Some("no space".into())));
    assert!(harness.effects.contains(&Effect::Notice(scheduler.session, Notice::Rescind(offer.id))));

    harness.call(scheduler.session, Call::Declare(DemandId(1), demand(1, "cpus:1")));
    assert_eq!((harness.offers(), harness.used(epoch)), (vec![], "cpus:1".into()));
    let why = Waiting::AgentFault { agent: of("a"), why: "no space".into() };
    assert_eq!(harness.core.why(scheduler.instance.framework), Some(why));
    harness.tell(agent, ToMaster::Fault(None));
    assert_eq!(harness.offers().len(), 1);
}

#[test]
fn an_agent_that_joins_with_a_fault_is_not_offered_and_its_end_undoes_no_drain() {
    let mut harness = Harness::new();
    let agent =
        harness.register(Registration { fault: Some("no space".into()), ..registration("a") }, vec![]);
    let scheduler = harness.scheduler("ana");
    harness.call(scheduler.session, Call::Declare(DemandId(1), demand(1, "cpus:1")));
    assert_eq!(harness.offers(), []);
    harness.operate(Request::Drain(AgentId(1), Some(Duration::from_secs(60))));
    harness.tell(agent, ToMaster::Fault(None));
    assert_eq!(harness.offers(), []);
    harness.operate(Request::Drain(AgentId(1), None));
    assert_eq!(harness.offers().len(), 1);
}

#[test]
fn a_copy_of_an_agent_that_answers_is_turned_away() {
    let mut harness = Harness::new();
    let original = harness.register(in_seat(1, 1), vec![]);
    let copy = harness.register(in_seat(2, 2), vec![]);
    assert!(matches!(harness.refusal(copy), Some(Refusal::Unavailable(_))));
    assert!(harness.sent_to_agent(original).contains(&ToAgent::Resend(NOBODY)));
    harness.tell(original, ToMaster::Resending(NOBODY));
    let copy = harness.register(in_seat(2, 2), vec![]);
    assert_eq!((harness.refusal(copy), harness.refusal(original)), (Some(Refusal::Superseded), None));
}

#[test]
fn an_agent_is_replaced_at_once_from_its_own_folder_and_from_another_once_it_has_gone() {
    let mut harness = Harness::new();
    let first = harness.register(in_seat(1, 1), vec![]);
    let restarted = harness.register(in_seat(1, 2), vec![]);
    assert_eq!((harness.refusal(first), harness.refusal(restarted)), (Some(Refusal::Superseded), None));
    for _ in 0..2 {
        let rebooted = harness.register(in_seat(2, 3), vec![]);
        assert!(matches!(harness.refusal(rebooted), Some(Refusal::Unavailable(_))));
    }
    harness.disconnect(restarted);
    let rebooted = harness.register(in_seat(2, 3), vec![]);
    assert_eq!(harness.refusal(rebooted), None);
}

#[test]
fn a_clone_that_starts_during_an_election_waits_for_the_original() {
    let clone = || {
        let mut clone = Registration { state_lost: true, ..in_seat(2, 2) };
        clone.info.host = of("elsewhere");
        clone
    };
    let mut harness = Harness::new();
    harness.register(in_seat(1, 1), vec![]);
    harness.restart();
    let early = harness.register(clone(), vec![]);
    assert!(matches!(harness.refusal(early), Some(Refusal::Unavailable(_))));
    harness.wait(AGENT_TIMEOUT);
    let late = harness.register(clone(), vec![]);
    assert_eq!(harness.refusal(late), None);
}
