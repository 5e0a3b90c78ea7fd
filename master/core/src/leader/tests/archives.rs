//! A worker's logs and results, which move to the masters before it is stopped, and are read from there.

use tender_protocol::Blob;
use tender_protocol::messages::autoscale::Group;
use tender_protocol::messages::request::{Read, Target};

use super::cloud::{Cloud, primaries};
use super::*;
use crate::state::Archive;
use crate::{Archiving, Provisioning};

const HOUR: Duration = Duration::from_secs(3600);
const PACK: Blob = Blob { digest: Digest([1; 32]), size: 9 };

impl Cloud {
    /// Its one worker, which is of this version, is no longer needed.
    fn shrinking(version: Version) -> Self {
        let mut cloud = Cloud::new(&primaries(1, 1));
        let provisioning = Provisioning::of("cpus:4;mem:1;disk:9".into(), HOUR);
        cloud.harness.core.set_provisioning(Provisioning { keeps_output: true, ..provisioning });
        cloud.harness.version = version;
        cloud.run(1);
        cloud.harness.version = Version::NEWEST;
        cloud.set_policy(&primaries(0, 1));
        cloud
    }

    /// Runs for so long, and gives the orders to move output that have come meanwhile.
    fn orders_within(&mut self, seconds: u64) -> Vec<Archiving> {
        self.run(seconds);
        self.harness.take(|effect| if let Effect::Archive(order) = effect { Some(*order) } else { None })
    }

    fn archived(&mut self, order: Archiving, outcome: Result<(), &str>) {
        self.harness.handle(Event::Archived(order, outcome.map_err(String::from)));
    }
}

#[test]
fn a_worker_is_stopped_only_once_its_output_has_moved_and_says_why_that_fails() {
    let mut cloud = Cloud::shrinking(Version::NEWEST);
    let (name, agent) = cloud.first(Group::Primary);
    let [first] = cloud.orders_within(60).try_into().unwrap();
    assert_eq!((first.agent, first.session, cloud.count("stop")), (agent, cloud.sessions[&name], 0));

    cloud.archived(first, Err("ana is over the quota"));
    assert_eq!(cloud.orders_within(10), []);
    let warning =
        format!("{name} is not stopped, as its logs and results cannot be moved to the masters: ana is over");
    assert!(cloud.warnings().contains(&warning), "{}", cloud.warnings());
    let [second] = cloud.orders_within(10).try_into().unwrap();
    assert_eq!(cloud.count("stop"), 0);

    cloud.archived(second, Ok(()));
    assert_eq!((cloud.orders_within(2), cloud.machines.len(), cloud.warnings()), (vec![], 0, String::new()));
}

#[test]
fn a_worker_whose_output_cannot_move_is_stopped_once_an_operator_gives_it_up() {
    let mut cloud = Cloud::shrinking(Version::NEWEST);
    let [order] = cloud.orders_within(30).try_into().unwrap();
    cloud.archived(order, Err("the disk is full"));
    cloud.operate(Request::MarkGone(order.agent)).unwrap();
    assert_eq!((cloud.orders_within(2), cloud.machines.len(), cloud.warnings()), (vec![], 0, String::new()));
}

#[test]
fn a_worker_that_has_been_taken_back_needs_its_output_moved_anew() {
    let mut cloud = Cloud::shrinking(Version::NEWEST);
    let [outdated] = cloud.orders_within(30).try_into().unwrap();
    let scheduler = cloud.harness.scheduler("ana");
    cloud.harness.call(scheduler.session, Call::Declare(DemandId(0), demand(1, "cpus:1")));
    cloud.run(5);
    assert_eq!(cloud.harness.core.registry.drain_deadline(outdated.agent), None);

    cloud.harness.call(scheduler.session, Call::Finish(Ending::Finished));
    assert_eq!(cloud.orders_within(60), [], "two attempts could overtake each other");
    cloud.archived(outdated, Ok(()));
    let [present] = cloud.orders_within(2).try_into().unwrap();
    assert_eq!(cloud.machines.len(), 1);
    cloud.archived(present, Ok(()));
    assert_eq!((cloud.orders_within(2), cloud.machines.len()), (vec![], 0));
}

#[test]
fn a_worker_of_version_1_cannot_list_its_output_and_is_stopped_without() {
    let mut cloud = Cloud::shrinking(Version::FIRST);
    assert_eq!((cloud.orders_within(30), cloud.machines.len()), (vec![], 0));
}

#[test]
fn each_change_in_the_number_of_workers_is_recorded() {
    let mut cloud = Cloud::new(&primaries(2, 2));
    cloud.run(1);
    cloud.set_policy(&primaries(0, 2));
    cloud.run(30);
    let mut changes = cloud.harness.batches.iter().flat_map(|batch| &batch.workers).map(|&(_, count)| count);
    assert!(changes.any(|count| count == 2));
    assert_eq!(changes.next_back(), Some(0));
}

/// An agent that has gone, of which the masters keep a pack of `ana` for an hour.
fn with_pack() -> (Harness, AgentId) {
    let mut harness = Harness::new();
    let (_, AgentEpoch { agent, .. }) = harness.agent("a", vec![]);
    let archive = Archive { until: harness.now + HOUR, packs: [(of("ana"), PACK)].into() };
    harness.handle(Event::Packed(RequestId(0), agent, archive.into()));
    assert_eq!(harness.answer(), Ok(RequestAction::Reply(Reply::Done)));
    harness.operate(Request::MarkGone(agent));
    (harness, agent)
}

fn result_of(task: TaskId) -> Read {
    Read { task, target: Target::File(of("result")), from: 0 }
}

impl Harness {
    fn read_as(&mut self, token: &str, agent: AgentId, read: Read) -> Result<RequestAction, Refusal> {
        let session = self.connect(token, PeerKind::Client);
        self.request(session, Request::Read { agent, read })
    }
}

#[test]
fn a_pack_is_read_by_its_owner_and_operators_under_any_leader_until_its_time_is_up() {
    let (mut harness, agent) = with_pack();
    let [of_ana, of_bo] = ["ana", "bo"].map(|token| result_of(harness.scheduler(token).task(0)));
    harness.restart();
    for token in ["ana", "operator"] {
        let expected = RequestAction::ReadPack(of("ana"), PACK, of_ana.clone());
        assert_eq!(harness.read_as(token, agent, of_ana.clone()), Ok(expected));
        let listing = Read { target: Target::Outputs, ..of_ana.clone() };
        assert!(matches!(harness.read_as(token, agent, listing), Err(Refusal::Forbidden(_))));
    }
    for token in ["bo", "viewer"] {
        assert!(matches!(harness.read_as(token, agent, of_ana.clone()), Err(Refusal::Forbidden(_))));
    }
    assert!(matches!(harness.read_as("bo", agent, of_bo), Err(Refusal::NotFound(_))));
    assert_eq!(harness.core.registry.kept_files().count(), 1);

    harness.wait(HOUR);
    harness.handle(Event::Sample);
    assert!(matches!(harness.read_as("ana", agent, of_ana), Err(Refusal::NotFound(_))));
    assert_eq!(harness.core.registry.kept_files().count(), 0);
}

#[test]
fn the_output_of_a_forgotten_framework_is_for_the_owner_that_the_history_names() {
    let (mut harness, agent) = with_pack();
    let read = result_of(TaskId { framework: FrameworkId(7), incarnation: 1, number: 0 });
    for (token, is_allowed) in [("ana", true), ("operator", true), ("bo", false), ("viewer", false)] {
        let (session, id) = (harness.connect(token, PeerKind::Client), RequestId(0));
        harness.handle(Event::PastRead { session, id, owner: of("ana"), agent, read: read.clone().into() });
        let expected = is_allowed.then(|| RequestAction::ReadPack(of("ana"), PACK, read.clone()));
        assert_eq!(harness.answer().ok(), expected, "{token}");
    }
}
