//! The store's tests, and the samples that they share.

mod damage;
mod formats;

use std::time::Duration;

use tender_core::history::{FrameworkEnd, FrameworkRecord, FrameworkUpdate, Mark};
use tender_core::state::{
    Archive, Command, DriverEnd, Proposal, Reserver, Stage, StoredFramework, SubmittedFramework, Token,
    Worker, WorkerChange,
};
use tender_protocol::compat::Alias;
use tender_protocol::messages::agent::AgentInfo;
use tender_protocol::messages::autoscale::Group;
use tender_protocol::messages::history::{Sample, Totals};
use tender_protocol::messages::records::TaskRecord;
use tender_protocol::messages::request::{Override, Rights};
use tender_protocol::messages::scheduler::Instance;
use tender_protocol::messages::schedules::Timetable;
use tender_protocol::messages::submission::{Dependency, Driver};
use tender_protocol::messages::views::{DriverRun, Ending};
use tender_protocol::{
    AgentEpoch, AgentId, Blob, Cost, FrameworkId, Priority, Process, Reason, ScheduleId, TaskId, TaskKind,
    TaskState, Term, Time, TokenId, VolumeId,
};

use super::*;

const AT: Position = Position { term: 2, leader: 3, index: 4 };
const KEPT: Blob = Blob { digest: Digest([7; 32]), size: 4 };
const A_VOTE: Vote = Vote { term: 2, leader: 3, is_won: true };

/// Those of version 1.
fn every_command() -> Vec<Command> {
    let token = |byte| Token { digest: Digest([byte; 32]), rights: Rights::Viewer, created: Time(5) };
    let info = AgentInfo {
        name: "a".parse().unwrap(),
        host: "h".parse().unwrap(),
        total: "cpus:3;disk:9".parse().unwrap(),
        reserved: [("p".parse().unwrap(), "cpus:1".parse().unwrap())].into(),
        attributes: "r:1".parse().unwrap(),
        only_user: None,
        sandboxes: "/s".into(),
    };
    let framework = |key| StoredFramework {
        name: "f".parse().unwrap(),
        user: "u".parse().unwrap(),
        pool: "p".parse().unwrap(),
        failover_timeout: Duration::from_secs(60),
        agent_wait: Duration::from_secs(9),
        submitted: Time(6),
        incarnation: 1,
        key,
        away_since: None,
        checkpoint: None,
        ending: None,
        priority: Priority::High,
        moved_to: None,
        reprioritised: None,
        is_service: key == 4,
        detached: None,
        kept_files: Default::default(),
        losses_reflected: 0,
        is_recorded: false,
        schedule: None,
        ended: None,
        alias: (key == 2).then(|| Box::new(Alias { name: "a".into(), note: "n".into() })),
    };
    let (agent, pool) = (AgentId(1), || "p".parse().unwrap());
    let reserver =
        || Reserver { pool: pool(), user: "u".parse().ok(), limit: Some(info.total.quantities().clone()) };
    let volume = |name: &str| Command::CreateVolume {
        agent,
        reserver: reserver(),
        name: name.parse().unwrap(),
        size: "2".parse().unwrap(),
        note: "n".into(),
    };
    let other = AgentInfo { name: "b".parse().unwrap(), ..info.clone() };
    let (process, resources) =
        (Process { program: "d".into(), ..Process::default() }, "cpus:1".parse().unwrap());
    let driver = Driver {
        process,
        resources,
        constraints: Vec::new(),
        retries: 2,
        is_supervised: true,
        outstays_drains: false,
        after: [].into(),
    };
    let worker = || "w-1".parse().unwrap();
    let run = |number| TaskId::of_driver(FrameworkId(3), number);
    let start = |number| Command::StartDriver {
        task: run(number),
        epoch: AgentEpoch { agent, number: 2 },
        token: Digest([9; 32]),
        at: Time(9),
    };
    vec![
        Command::Elected(Time(4)),
        Command::CreateToken(token(1)),
        Command::CreateToken(token(2)),
        Command::RevokeToken { token: TokenId(1), spare_frameworks: true },
        Command::AdmitAgent { key: Digest([3; 32]), info: Box::new(info.clone()), state_lost: false },
        Command::LoseAgent(AgentEpoch { agent: AgentId(1), number: 1 }, Time(7)),
        Command::StopWaiting(AgentEpoch { agent: AgentId(1), number: 2 }, Duration::from_secs(9)),
        Command::AddFramework(framework(1)),
        Command::AddFramework(framework(2)),
        Command::TakeOver { framework: FrameworkId(1), key: 3, by: "u".parse().ok() },
        Command::SetAway(FrameworkId(2), Some(Time(8))),
        Command::Checkpoint(Instance { framework: FrameworkId(2), incarnation: 1 }, "c".into(), true),
        Command::SetPolicy("#".into()),
        Command::Override(Override::Pool(FrameworkId(1), "q".parse().ok())),
        Command::Override(Override::Priority(FrameworkId(1), Some(Priority::Low))),
        Command::Override(Override::Order("q".parse().ok(), "fifo".parse().ok())),
        Command::EndFramework(FrameworkId(1), Ending::Killed),
        Command::Drain(agent, Some(Time(9))),
        Command::AdmitAgent { key: Digest([4; 32]), info: Box::new(other), state_lost: true },
        Command::MarkGone(AgentId(2)),
        Command::Release(agent, pool()),
        Command::Reserve(agent, reserver(), "cpus:1".parse().unwrap()),
        Command::ReplaceReservation {
            agent,
            reserver: reserver(),
            resources: "cpus:1".parse().unwrap(),
            note: "n".into(),
            after: Digest::of(b""),
        },
        Command::Amend(FrameworkId(2), "g".parse().unwrap(), Duration::from_secs(61)),
        volume("v"),
        volume("w"),
        Command::DestroyVolume(VolumeId(1)),
        Command::Erased(agent, VolumeId(9)),
        Command::Submit(Box::new(SubmittedFramework {
            framework: framework(4),
            driver,
            submitter: TokenId(2),
            secrets: None,
        })),
        Command::KeepFiles(Instance { framework: FrameworkId(2), incarnation: 1 }, [KEPT].into()),
        start(1),
        Command::EndDriver(DriverEnd {
            task: run(1),
            reason: Some(Reason::Signalled(9)),
            crashes: 1,
            ending: None,
        }),
        start(2),
        Command::SetAutoscale(Some("y".into()), "w-".into()),
        Command::SetGateway("m:1".into(), "m:2".into()),
        Command::Scale(vec![(
            worker(),
            WorkerChange::Add(Worker { group: Group::Secondary, stage: Stage::Starting(Digest([5; 32])) }),
        )]),
        Command::AdmitAgent {
            key: Digest([6; 32]),
            info: Box::new(AgentInfo { name: worker(), ..info.clone() }),
            state_lost: false,
        },
        Command::Scale(
            [
                WorkerChange::Drain(Time(9)),
                WorkerChange::TakeBack,
                WorkerChange::Forget,
                WorkerChange::Stop { from: Stage::Draining, is_replaced_later: true },
                WorkerChange::Stop { from: Stage::Up, is_replaced_later: true },
            ]
            .map(|step| (worker(), step))
            .into(),
        ),
    ]
}

/// It has one of everything, and the end of the first framework.
fn full_batch() -> Arc<Batch> {
    let id = TaskId { framework: FrameworkId(1), incarnation: 1, number: 3 };
    let task = TaskRecord {
        id,
        name: "t".parse().ok(),
        kind: TaskKind::Executor,
        agent: AgentId(1),
        agent_name: "a".parse().ok(),
        command: vec!["c".to_owned()].try_into().ok(),
        resources: "cpus:2".parse().unwrap(),
        gang: Some(id),
        wanted: Some(Time(6)),
        launched: Time(7),
        started: Some(Time(8)),
        ended: Time(10),
        state: TaskState::Lost,
        reason: Some(Reason::AgentLost),
        cost: Cost { cpu_seconds: "0.5".parse().ok(), peak_mem: "64".parse().ok() },
        is_presumed: true,
    };
    let epoch = AgentEpoch { agent: AgentId(1), number: 2 };
    let driver_runs = vec![DriverRun { task: id, epoch, end: Some(Reason::Exited(1)), output_from: Some(7) }];
    let framework = FrameworkRecord {
        name: "f".parse().unwrap(),
        user: "u".parse().unwrap(),
        pool: "p".parse().unwrap(),
        priority: Priority::High,
        submitted: Time(6),
        is_detached: true,
        is_service: false,
        predates_history: true,
        end: Some(FrameworkEnd { ending: Ending::Killed, at: Some(Time(11)), driver_runs, revision: 2 }),
    };

    let used = task.resources.quantities().clone();
    let totals = Totals { total: used.clone(), used: used.clone(), running: 1 };
    Arc::new(Batch {
        mark: Mark { framework: id.framework, at: Time(12) },
        follows_loss: true,
        past_use: None,
        samples: vec![Sample { at: Time(9), totals, pools: vec![(framework.pool.clone(), used)] }],
        frameworks: vec![FrameworkUpdate {
            id: id.framework,
            framework: Some(framework),
            tasks: [task].into_iter().collect(),
        }],
        workers: vec![(Time(9), 1)],
    })
}

/// Every command that a cluster of this version can have in its log.
fn commands_up_to(version: Version) -> Vec<Command> {
    let task = |number| TaskId { framework: FrameworkId(2), incarnation: 1, number };
    let sealed = every_command().into_iter().filter_map(|command| match command {
        Command::Submit(mut submission) => {
            (submission.framework.name, submission.framework.key) = ("h".parse().unwrap(), 5);
            Some(Command::Submit(SubmittedFramework { secrets: Some("s".into()), ..*submission }.into()))
        }
        _ => None,
    });
    let of_version_2 = [
        Command::RaiseVersion(Version(2)),
        Command::KillTask(AgentId(1), task(1)),
        Command::KillTask(AgentId(1), task(2)),
        Command::ForgetKill(AgentId(1), task(1)),
        Command::ResumeOutput(TaskId::of_driver(FrameworkId(3), 2), 7),
        Command::Tick(Time(10)),
        Command::Record(full_batch()),
        Command::KeepOutput(
            AgentId(2),
            Archive { until: Time(99), packs: [("u".parse().unwrap(), KEPT)].into() },
        ),
    ];
    let of_version_2 = Vec::from_iter(of_version_2.into_iter().chain(sealed).chain(for_later_runs()));
    every_command().into_iter().chain(of_version_2.into_iter().filter(|_| version >= Version(2))).collect()
}

/// The commands for secrets, schedules and dependencies, which leave one of each in the registry.
fn for_later_runs() -> Vec<Command> {
    let submission = |key, after: &[_]| {
        let mut all = every_command().into_iter();
        let mut submission =
            all.find_map(|it| if let Command::Submit(it) = it { Some(it) } else { None }).unwrap();
        (submission.framework.key, submission.framework.is_service) = (key, false);
        submission.driver.after = after.iter().map(|&id| (id, Dependency::Success)).collect();
        submission
    };
    let user = || "u".parse().unwrap();
    let set = |name: &str| Command::SetSecret {
        user: user(),
        name: name.parse().unwrap(),
        sealed: "s".into(),
        at: Time(13),
    };
    vec![
        set("A"),
        set("B"),
        Command::RemoveSecret(user(), "A".parse().unwrap()),
        Command::AddSchedule(submission(20, &[]), Timetable::new("c")),
        Command::AddSchedule(submission(30, &[]), Timetable::new("d").zone("z").overlap(true)),
        Command::StartRun { schedule: ScheduleId(2), turn: 0, at: Time(14), refusal: None },
        Command::EndSchedule(ScheduleId(1)),
        Command::Submit(submission(40, &[FrameworkId(3)])),
        Command::SignOut(TokenId(1), Time(15)),
    ]
}

fn full_registry(version: Version) -> Registry {
    let mut registry = Registry::default();
    for command in commands_up_to(version) {
        registry.apply(command).unwrap();
    }
    registry
}

fn members() -> Members {
    Members {
        voters: vec![[3].into(), [3, 5].into()],
        addresses: [(3, "m:1".into()), (5, "m:2".into())].into(),
    }
}

fn progress() -> Progress {
    Progress { applied: Some(AT), members: members(), members_since: None }
}

fn every_entry() -> Vec<Entry> {
    let proposal = Proposal { term: Term(1), commands: vec![Command::Elected(Time(4))] };
    let contents = [Content::Blank, Content::Proposal(proposal), Content::Members(members())];
    contents.map(|content| Entry { position: AT, content }).into()
}

fn entry(index: u64, term: Term, commands: Vec<Command>) -> Entry {
    Entry { position: Position { index, ..AT }, content: Content::Proposal(Proposal { term, commands }) }
}

/// Its snapshot has one of everything, and its log a change of policy.
fn full_store(path: &Path, version: Version) -> Store {
    let store = Store::open(path).unwrap();
    store.bootstrap(3, "m:1".into(), &full_registry(version)).unwrap();
    store.append(&[entry(1, Term(1), vec![Command::SetPolicy("cpus:12345".into())])]).unwrap();
    store
}

#[test]
fn it_opens_as_it_was_left_and_a_deposed_leaders_proposal_does_not_count() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("store");
    let store = Store::open(&path).unwrap();
    store.bootstrap(3, "m:1".into(), &Registry::default()).unwrap();
    store
        .append(&[
            entry(1, Term(0), every_command()),
            entry(2, Term(0), vec![Command::SetPolicy("late".into())]),
        ])
        .unwrap();
    drop(store);

    let (registry, members) = Store::open(&path).unwrap().latest(|_, _| {}).unwrap();
    assert_eq!((registry, members.has_vote(3)), (full_registry(Version::FIRST), true));
}

#[test]
fn the_batches_after_the_snapshot_are_given_with_their_numbers_but_for_a_deposed_leaders() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&dir.path().join("store")).unwrap();
    store.bootstrap(3, "m:1".into(), &full_registry(Version(2))).unwrap();
    let record = |index, term| entry(index, Term(term), vec![Command::Record(full_batch())]);
    store.append(&[record(1, 1), record(2, 0), record(3, 1)]).unwrap();

    let mut batches = Vec::new();
    let (registry, _) = store.latest(|number, batch| batches.push((number, batch))).unwrap();
    assert_eq!((registry.batches(), batches), (3, vec![(2, full_batch()), (3, full_batch())]));
}

#[test]
fn a_snapshot_never_replaces_a_later_one() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&dir.path().join("store")).unwrap();
    let snapshot = |index| Snapshot {
        progress: Progress { applied: Some(Position { index, ..AT }), ..progress() },
        registry: EncodedRegistry { version: Version::NEWEST, bytes: index.to_string().into() },
    };
    for index in [1, 3, 2] {
        store.save_snapshot(&snapshot(index)).unwrap();
    }
    assert_eq!(store.snapshot().unwrap(), Some(snapshot(3)));
}
