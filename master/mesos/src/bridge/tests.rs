//! What real processes cannot show: the passing of minutes, messages that repeat or go missing, and stored bytes.

use std::time::Duration;

use serde_json::json;
use tender_mesos::json;
use tender_mesos::payloads::{Note, Payload};
use tender_mesos::status::{Source, State, TaskStatus};
use tender_protocol::compat::OfferContext;
use tender_protocol::messages::request::Reserve;
use tender_protocol::messages::scheduler::{Claim, RecoveredTask};
use tender_protocol::{AgentEpoch, Reason, Status, TaskState};

use super::mesos_resources::MesosResources;
use super::reservation_slices::{ReservationSlices, creation};
use super::*;

const AGENT: AgentId = AgentId(1);
const TASK: TaskId = TaskId { framework: FrameworkId(1), incarnation: 1, number: 0 };

fn profile() -> Profile {
    let subscription =
        json!({"framework_info": {"user": "u", "name": "f", "id": {"value": "i"}, "principal": "p"}});
    Profile::new(json::read(subscription).unwrap(), "u".parse().unwrap()).unwrap()
}

/// A bridge with a command `t` that an earlier subscription has launched.
fn recovered_bridge() -> Bridge {
    let note = Note { id: "t".into(), executor: "t".into(), ..Note::default() };
    let claim = Claim {
        task: TASK,
        kind: TaskKind::Command,
        epoch: AgentEpoch { agent: AGENT, number: 1 },
        gang: None,
    };
    let found = RecoveredTask {
        claim,
        name: None,
        resources: Default::default(),
        state: TaskState::Running,
        health: Default::default(),
        sequence: 1,
        note: note.pack(),
    };
    let mut bridge = Bridge::new(profile(), Box::new(|_| AgentStatus::Registered), Time(0));
    bridge.add_member(
        Instance { framework: TASK.framework, incarnation: 2 },
        "*".into(),
        vec![Notice::Found(found)],
    );
    bridge.take_effects();
    bridge
}

impl Bridge {
    fn receives(&mut self, sequence: u32, state: TaskState, reason: Reason) {
        self.handle_status(AGENT, Status { sequence, ..Status::verdict(TASK, state, reason, Time(0)) });
    }

    /// The updates that the bridge has sent, and the sequence numbers that it has acknowledged.
    fn sent(&mut self) -> (Vec<TaskStatus>, Vec<u32>) {
        let mut sent = <(Vec<_>, Vec<_>)>::default();
        for effect in self.take_effects() {
            match effect {
                Effect::Event(Event::Update { status }) => sent.0.push(*status),
                Effect::Call(_, Call::Acknowledge { sequence, .. }) => sent.1.push(sequence),
                other => panic!("{other:?}"),
            }
        }
        sent
    }

    fn is_acknowledged(&mut self, update: &TaskStatus) {
        self.acknowledge(update.task_id.clone(), update.uuid.clone().unwrap());
    }
}

#[test]
fn an_update_is_sent_again_after_pauses_that_double_up_to_ten_minutes() {
    let mut bridge = recovered_bridge();
    bridge.receives(2, TaskState::Finished, Reason::Exited(0));
    let (first, mut now) = (bridge.sent(), Time(0));
    for seconds in [10, 20, 40, 80, 160, 320, 600, 600] {
        now = now + Duration::from_secs(seconds);
        assert_eq!(bridge.next_deadline(), Some(now));
        bridge.send_next(now);
        assert_eq!(bridge.sent(), first);
    }
    bridge.is_acknowledged(&first.0[0]);
    assert_eq!((bridge.sent(), bridge.next_deadline()), ((vec![], vec![2]), None));
    assert!(bridge.tasks.is_empty() && bridge.by_name.is_empty() && bridge.in_flight.is_empty());
}

#[test]
fn a_status_that_comes_again_is_told_once_and_acknowledged_again() {
    let mut bridge = recovered_bridge();
    for _ in 0..2 {
        bridge.receives(2, TaskState::Running, Reason::Healthy);
    }
    let (updates, acknowledged) = bridge.sent();
    assert_eq!((updates.len(), acknowledged), (1, vec![]));
    for _ in 0..2 {
        bridge.is_acknowledged(&updates[0]);
    }
    bridge.receives(2, TaskState::Running, Reason::Healthy);
    assert_eq!(bridge.sent(), (vec![], vec![2, 2]));
}

#[test]
fn updates_about_health_do_not_pile_up_and_an_end_survives_its_agent() {
    let mut bridge = recovered_bridge();
    for sequence in 2..1000 {
        bridge.receives(sequence, TaskState::Running, Reason::Unhealthy("no".into()));
    }
    bridge.receives(1000, TaskState::Finished, Reason::Exited(0));
    bridge.receives(0, TaskState::Lost, Reason::AgentLost);
    let mut states = Vec::new();
    while let Some(update) = bridge.sent().0.pop() {
        bridge.is_acknowledged(&update);
        states.push(update.state);
    }
    assert_eq!(states, [vec![State::TaskRunning; 17], vec![State::TaskFinished]].concat());
}

#[test]
fn a_large_update_and_a_long_report_wait_for_capacity() {
    let mut bridge = recovered_bridge();
    for number in 1..1000 {
        let note = Note { id: Id::of(number), ..bridge.tasks[&TASK].note.clone() };
        bridge.track(TaskId { number, ..TASK }, TaskKind::Command, AGENT, note, true);
    }
    let large = TaskStatus {
        data: Some(Data(vec![0; 1 << 20].into())),
        ..TaskStatus::new("t".into(), State::TaskRunning, Source::Executor)
    };
    bridge.handle_status(
        AGENT,
        Status {
            sequence: 2,
            data: large.pack(),
            ..Status::verdict(TASK, TaskState::Running, Reason::Healthy, Time(0))
        },
    );
    bridge.reconcile(Vec::new());
    let mut counts = vec![bridge.sent().0.len()];
    while bridge.next_deadline().is_some() {
        bridge.send_next(Time(0));
        counts.push(bridge.sent().0.len());
    }
    assert_eq!(counts, [256, 257, 256, 232]);
}

#[test]
fn the_stored_notes_are_unchanged() {
    let reservation = json!({"principal": "p", "labels": {"labels": {"key": "k", "value": "v"}}});
    let disk = json!({"name": "disk", "type": "SCALAR", "scalar": {"value": 0.005}, "role": "r", "reservation": reservation});
    let mut volume = disk.clone();
    volume["disk"] = json!({"persistence": {"id": "d"}, "volume": {"container_path": "c"}});
    let resources = MesosResources::read(&json::read::<Vec<_>>(json!([disk, volume])).unwrap(), "r").unwrap();
    let background = OfferContext {
        pool: "r".parse().unwrap(),
        total: Default::default(),
        reservations: Vec::new(),
        volumes: Vec::new(),
        neighbours: Vec::new(),
    };
    let slices = resources.parts.iter().map(|(slice, part)| (slice.clone().unwrap(), part.clone())).collect();
    let notes = [
        ReservationSlices::new(&background, "r", &profile().user).replacement(AGENT, slices).0,
        creation(AGENT, &resources.volumes[0]),
    ];
    let notes = notes.map(|request| match request {
        Reserve::Replace { note, .. } | Reserve::CreateVolume { note, .. } => hex::encode(note),
        other => panic!("{other:?}"),
    });
    assert_eq!(notes, ["000101720001017001016b0101760102050000", "0001720001017001016b010176016400016305"]);
    assert_eq!(hex::encode(profile().member_info("r", 0).alias.unwrap().note), "000172017501017000");
}
