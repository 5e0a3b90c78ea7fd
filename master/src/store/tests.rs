use std::io::Read;
use std::time::Duration;

use tender_protocol::io::cache::Cache;
use tender_protocol::messages::agent::AgentInfo;
use tender_protocol::messages::autoscale::Group;
use tender_protocol::messages::deposit::Driver;
use tender_protocol::messages::request::{Override, Rights};
use tender_protocol::messages::scheduler::{Alias, Instance};
use tender_protocol::messages::views::Ending;
use tender_protocol::{
    AgentId, Blob, FrameworkId, Priority, Process, Reason, TaskId, Tenure, Term, Time, TokenId, VolumeId,
};

use super::*;
use crate::authority::Authority;
use crate::backup;
use crate::consensus::messages::{Call, Reply, Welcome};
use crate::core::Errand;
use crate::registry::{
    Command, DriverEnd, Proposal, Reserver, Stage, Step, StoredFramework, Submission, Token, Worker,
};

const AT: Position = Position { term: 2, leader: 3, index: 4 };
const KEPT: Blob = Blob { digest: Digest([7; 32]), size: 4 };
const A_VOTE: Vote = Vote { term: 2, leader: 3, is_won: true };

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
        patience: Duration::from_secs(9),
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
    };
    let worker = || "w-1".parse().unwrap();
    let run = |number| TaskId::of_driver(FrameworkId(3), number);
    let start = |number| Command::StartDriver {
        task: run(number),
        tenure: Tenure { agent, epoch: 2 },
        token: Digest([9; 32]),
        at: Time(9),
    };
    vec![
        Command::Elected(Time(4)),
        Command::CreateToken(token(1)),
        Command::CreateToken(token(2)),
        Command::RevokeToken { token: TokenId(1), spare_frameworks: true },
        Command::AdmitAgent { key: Digest([3; 32]), info: Box::new(info.clone()), forgetful: false },
        Command::LoseAgent(Tenure { agent: AgentId(1), epoch: 1 }, Time(7)),
        Command::StopWaiting(Tenure { agent: AgentId(1), epoch: 2 }, Duration::from_secs(9)),
        Command::AddFramework(framework(1)),
        Command::AddFramework(framework(2)),
        Command::TakeOver { framework: FrameworkId(1), key: 3, by: "u".parse().ok() },
        Command::SetAway(FrameworkId(2), Some(Time(8))),
        Command::Checkpoint(Instance { framework: FrameworkId(2), incarnation: 1 }, "c".into()),
        Command::SetPolicy("#".into()),
        Command::Override(Override::Pool(FrameworkId(1), "q".parse().ok())),
        Command::Override(Override::Priority(FrameworkId(1), Some(Priority::Low))),
        Command::Override(Override::Order("q".parse().ok(), "fifo".parse().ok())),
        Command::EndFramework(FrameworkId(1), Ending::Killed),
        Command::Drain(agent, Some(Time(9))),
        Command::AdmitAgent { key: Digest([4; 32]), info: Box::new(other), forgetful: true },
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
        Command::Submit(Box::new(Submission { framework: framework(4), driver, submitter: TokenId(2) })),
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
            Step::Add(Worker { group: Group::Secondary, stage: Stage::Starting(Digest([5; 32])) }),
        )]),
        Command::AdmitAgent {
            key: Digest([6; 32]),
            info: Box::new(AgentInfo { name: worker(), ..info.clone() }),
            forgetful: false,
        },
        Command::Scale(
            [
                Step::Drain(Time(9)),
                Step::TakeBack,
                Step::Forget,
                Step::Stop { from: Stage::Draining, has_heir: true },
                Step::Stop { from: Stage::Up, has_heir: true },
            ]
            .map(|step| (worker(), step))
            .into(),
        ),
    ]
}

fn full_registry() -> Registry {
    let mut registry = Registry::default();
    every_command().into_iter().for_each(|command| _ = registry.apply(command).unwrap());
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

fn line(value: &impl Serialize) -> String {
    hex::encode(codec::encode(value)) + "\n"
}

#[test]
fn the_stored_format_is_unchanged() {
    let (commands, entries) = (every_command(), every_entry());
    let lines = commands.iter().map(line).chain(entries.iter().map(line));
    let lines = lines.chain([line(&A_VOTE), line(&progress()), line(&full_registry())]);
    assert_eq!(lines.collect::<String>(), include_str!("../../golden/store-1.hex"));
}

#[test]
fn the_format_between_masters_is_unchanged() {
    let (vote, last, digest) = (A_VOTE, Some(AT), Digest([1; 32]));
    let calls = [
        Call::Append { vote, previous: last, entries: every_entry(), agreed: None },
        Call::Elect { vote, last },
        Call::Snapshot { vote, progress: progress() },
        Call::Canvass { id: 5, address: "m:2".into(), last },
        Call::Errand(Errand::CheckToken(digest, Rights::Agent)),
        Call::Errand(Errand::CreateToken(digest, Rights::Agent)),
        Call::Errand(Errand::SetPolicy("#".into())),
        Call::Errand(Errand::NotePolicyFile(Some("why".into()))),
        Call::Errand(Errand::SetAutoscale("y".into())),
        Call::Errand(Errand::NoteAutoscaleFile(None)),
        Call::Errand(Errand::SetGateway("m:1".into(), "m:2".into())),
        Call::Collect("u".parse().unwrap(), [KEPT].into()),
        Call::File("u".parse().unwrap(), KEPT),
    ];
    let replies = [
        Reply::Done,
        Reply::AppendedUpTo(last),
        Reply::Conflict,
        Reply::Holds(vote),
        Reply::Ballot { vote, is_granted: false, last },
        Reply::Supports(true),
        Reply::Removed,
    ];
    let welcome = line(&Welcome { version: 1, id: 5, release: "1".into() });
    let lines = [welcome].into_iter().chain(calls.iter().map(line)).chain(replies.iter().map(line));
    assert_eq!(lines.collect::<String>(), include_str!("../../golden/masters-1.hex"));
}

#[test]
fn it_opens_as_it_was_left_and_a_deposed_leaders_proposal_does_not_count() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("store");
    let store = Store::open(&path).unwrap();
    store.found(3, "m:1".into(), &Registry::default()).unwrap();
    let entry = |index, commands| Entry {
        position: Position { index, ..AT },
        content: Content::Proposal(Proposal { term: Term(0), commands }),
    };
    store.append(&[entry(1, every_command()), entry(2, vec![Command::SetPolicy("late".into())])]).unwrap();
    drop(store);

    let (registry, members) = Store::open(&path).unwrap().latest().unwrap();
    assert_eq!((registry, members.has_vote(3)), (full_registry(), true));
}

#[test]
fn a_snapshot_never_replaces_a_later_one() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&dir.path().join("store")).unwrap();
    let snapshot = |index| Snapshot {
        progress: Progress { applied: Some(Position { index, ..AT }), ..progress() },
        registry: index.to_string().into(),
    };
    [1, 3, 2].into_iter().for_each(|index| store.save_snapshot(&snapshot(index)).unwrap());
    assert_eq!(store.snapshot().unwrap(), Some(snapshot(3)));
}

#[test]
fn a_newer_format_is_refused_by_name_and_left_as_it_is() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("store");
    let store = Store::open(&path).unwrap();
    store
        .write(|transaction| Ok(transaction.open_table(META)?.insert("format", FORMAT + 1).map(drop)?))
        .unwrap();
    drop(store);
    for _ in 0..2 {
        let error = Store::open(&path).err().unwrap();
        assert!(format!("{error:#}").contains("format 2, from a newer release"), "{error:#}");
    }
}

#[test]
fn a_backup_reads_back_whole_or_says_what_is_wrong_with_it() {
    let authority = Authority::parse(b"format = 1\ncertificate = 'c'\nkey = 'k'").unwrap();
    let (dir, user, mut file) = (tempfile::tempdir().unwrap(), "u".parse().unwrap(), Vec::new());
    let cache = Cache::open(dir.path().into()).unwrap();
    std::fs::write(cache.reserve(&user, KEPT, u64::MAX).unwrap().path(), "kept").unwrap();
    backup::Backup::new(&authority, &full_registry(), &cache).read_to_end(&mut file).unwrap();
    assert_eq!(hex::encode(&file) + "\n", include_str!("../../golden/backup-1.hex"));
    let mut rest = file.as_slice();
    let (_, registry, files) = backup::decode(&mut rest).unwrap();
    assert_eq!((registry, files, rest), (full_registry(), vec![(user, KEPT)], b"kept".as_slice()));
    for (mut damaged, named) in [
        (&file[..file.len() - 5], "cut short"),
        (b"tender-backup 2 00\n", "format 2, from a newer release"),
        (b"format = 1\n", "not from `tender backup`"),
        (b"", "not from `tender backup`"),
    ] {
        let message = format!("{:#}", backup::decode(&mut damaged).err().unwrap());
        assert!(message.contains(named), "{message}");
    }
}
