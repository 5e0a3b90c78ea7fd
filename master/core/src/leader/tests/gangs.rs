use tender_protocol::Gang;

use super::*;

/// A gang of two members of three CPUs, with its offers on two agents.
fn offered() -> (Harness, Scheduler, [SessionId; 2], [Offer; 2]) {
    let mut harness = Harness::new();
    let (ana, (first, _)) = (harness.scheduler("ana"), harness.agent("a", vec![]));
    let gang = Gang {
        demands: vec![(DemandId(0), demand(2, "cpus:3"))],
        timeout: None,
        topology: Default::default(),
    };
    harness.call(ana.session, Call::DeclareGang(gang));
    assert_eq!(harness.offers(), []);
    let (second, _) = harness.agent("b", vec![]);
    let offers = harness.offers().try_into().unwrap();
    (harness, ana, [first, second], offers)
}

fn accept_gang(scheduler: Scheduler, offers: &[Offer; 2], resources: [&str; 2]) -> Call {
    let member =
        |index: usize| (offers[index].epoch.agent, command(scheduler.task(index as u64), resources[index]));
    Call::AcceptGang {
        gang: DemandId(0),
        members: vec![member(0), member(1)],
        offers: vec![offers[0].id, offers[1].id],
    }
}

#[test]
fn a_gang_is_launched_whole() {
    let (mut harness, ana, _, offers) = offered();
    harness.call(ana.session, accept_gang(ana, &offers, ["cpus:3"; 2]));
    assert_eq!((harness.launches().len(), harness.offers()), (2, vec![]));
}

#[test]
fn no_member_starts_if_one_does_not_fit_or_has_lost_its_agent() {
    for (second, loses_agent, state) in
        [("cpus:4", false, TaskState::Invalid), ("cpus:3", true, TaskState::NeverStarted)]
    {
        let (mut harness, ana, agents, offers) = offered();
        if loses_agent {
            harness.disconnect(agents[1]);
        }
        harness.call(ana.session, accept_gang(ana, &offers, ["cpus:3", second]));
        let states: Vec<_> = harness.statuses().into_iter().map(|(_, state, _)| state).collect();
        assert_eq!((harness.launches(), states), (vec![], vec![state; 2]));
        assert_eq!(harness.used(offers[0].epoch), "");
    }
}

#[test]
fn declining_one_of_a_gangs_offers_gives_all_back() {
    let (mut harness, ana, _, offers) = offered();
    harness.call(ana.session, Call::Decline { offer: offers[0].id, filter: Filter::Brief });
    let bo = harness.scheduler("bo");
    harness.call(bo.session, Call::Declare(DemandId(0), demand(2, "cpus:4")));
    assert_eq!(harness.offers().len(), 2);
}
