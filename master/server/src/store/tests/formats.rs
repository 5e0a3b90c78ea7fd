//! The bytes of each version, and the way from one to the next. `golden/*-N.hex` never changes once version N has been
//! released.

use std::io::Read;

use tender_core::LeaderRequest;
use tender_protocol::codec;
use tender_sys::cache::Cache;

use super::*;
use crate::backup;
use crate::raft::messages::{Call, Reply, Welcome};
use crate::security::Authority;

type Golden = [&'static str; Version::NEWEST.0 as usize];

const STORE: Golden =
    [include_str!("../../../golden/store-1.hex"), include_str!("../../../golden/store-2.hex")];
const MASTERS: Golden =
    [include_str!("../../../golden/masters-1.hex"), include_str!("../../../golden/masters-2.hex")];
const BACKUP: Golden =
    [include_str!("../../../golden/backup-1.hex"), include_str!("../../../golden/backup-2.hex")];

/// As the masters send it.
fn line(version: Version, value: &impl Serialize) -> String {
    hex::encode(codec::encode(version, value).unwrap()) + "\n"
}

/// As the store has it.
fn row(format: Version, value: &impl Serialize) -> String {
    hex::encode(rows::encode(format, value).unwrap()) + "\n"
}

fn format_of(store: &Store) -> Version {
    store.read(|_, format| Ok(format)).unwrap()
}

#[test]
fn the_stored_format_of_each_version_is_unchanged() {
    for (version, golden) in Version::all().zip(STORE) {
        let mut rows = Vec::from_iter(commands_up_to(version).iter().map(|command| row(version, command)));
        rows.extend(every_entry().iter().map(|entry| row(version, entry)));
        rows.extend([
            row(version, &A_VOTE),
            row(version, &progress()),
            row(version, &full_registry(version)),
        ]);
        assert_eq!(rows.concat(), golden);
    }
}

#[test]
fn the_format_between_masters_of_each_version_is_unchanged() {
    for (version, golden) in Version::all().zip(MASTERS) {
        assert_eq!(between_masters(version), golden);
    }
}

fn between_masters(version: Version) -> String {
    let (vote, last, digest) = (A_VOTE, Some(AT), Digest([1; 32]));
    let calls = [
        Call::Append { vote, previous: last, entries: every_entry(), committed: None },
        Call::Elect { vote, last },
        Call::Snapshot { vote, progress: progress(), version },
        Call::PreVote { id: 5, address: "m:2".into(), last },
        Call::LeaderRequest(LeaderRequest::CheckToken(digest, Rights::Agent)),
        Call::LeaderRequest(LeaderRequest::CreateToken(digest, Rights::Agent)),
        Call::LeaderRequest(LeaderRequest::SetPolicy("#".into())),
        Call::LeaderRequest(LeaderRequest::NotePolicyFile(Some("why".into()))),
        Call::LeaderRequest(LeaderRequest::SetAutoscale("y".into())),
        Call::LeaderRequest(LeaderRequest::NoteAutoscaleFile(None)),
        Call::LeaderRequest(LeaderRequest::SetGateway("m:1".into(), "m:2".into())),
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
    let mut lines = vec![line(version, &Welcome { version: Version(1), id: 5, release: "1".into() })];
    lines.extend(calls.iter().map(|call| line(version, call)));
    lines.extend(replies.iter().map(|reply| line(version, reply)));
    lines.concat()
}

#[test]
fn a_snapshot_needs_no_index_and_after_version_1_has_none() {
    let [old, new] = [Version::FIRST, Version::NEWEST].map(|version| {
        let encoded = EncodedRegistry::of(&full_registry(version)).unwrap();
        assert_eq!(encoded.decode().unwrap(), full_registry(version));
        encoded.bytes
    });
    // A token's hash is in the token, and is the key of an index.
    let hashes = |bytes: &[u8]| bytes.windows(32).filter(|window| *window == [9; 32]).count();
    assert_eq!((hashes(&old), hashes(&new)), (2, 1));
}

#[test]
fn a_store_keeps_format_1_until_the_version_is_raised_and_loses_nothing_then() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("store");
    drop(full_store(&path, Version::FIRST));
    let store = Store::open(&path).unwrap();
    let (vote, snapshot) = (store.get(&VOTE).unwrap().unwrap(), store.snapshot().unwrap().unwrap());
    store.put(&VOTE, &vote).unwrap();
    assert_eq!(format_of(&store), Version::FIRST);

    let (mut expected, members) = store.latest(|_, _| {}).unwrap();
    store.append(&[entry(2, Term(1), vec![Command::RaiseVersion(Version(2))])]).unwrap();
    expected.apply(Command::RaiseVersion(Version(2))).unwrap();
    drop(store);
    let store = Store::open(&path).unwrap();
    assert_eq!((format_of(&store), store.latest(|_, _| {}).unwrap()), (Version(2), (expected, members)));
    assert_eq!((store.get(&VOTE).unwrap(), store.snapshot().unwrap()), (Some(vote), Some(snapshot)));
}

#[test]
fn a_leaders_snapshot_of_a_later_version_raises_the_format_too() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&dir.path().join("store")).unwrap();
    store.put(&ID, &5).unwrap();
    let registry = EncodedRegistry::of(&full_registry(Version(2))).unwrap();
    store.save_snapshot(&Snapshot { progress: progress(), registry }).unwrap();
    assert_eq!((format_of(&store), store.get(&ID).unwrap()), (Version(2), Some(5)));
    assert_eq!(store.latest(|_, _| {}).unwrap().0, full_registry(Version(2)));
}

#[test]
fn a_newer_format_is_refused_by_name_and_left_as_it_is() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("store");
    let store = Store::open(&path).unwrap();
    let is_named = |error: anyhow::Error| format!("{error:#}").contains("format 99, from a newer release");
    assert!(is_named(
        store.append(&[entry(1, Term(0), vec![Command::RaiseVersion(Version(99))])]).unwrap_err()
    ));

    let stamp =
        |writer: &Writer| Ok(writer.transaction.open_table(file::META)?.insert("format", 99).map(drop)?);
    store.write(Version::FIRST, stamp).unwrap();
    drop(store);
    for _ in 0..2 {
        assert!(is_named(Store::open(&path).err().unwrap()));
    }
}

#[test]
fn a_backup_of_each_version_reads_back_whole() {
    let authority = Authority::parse(b"format = 1\ncertificate = 'c'\nkey = 'k'").unwrap();
    let (dir, user) = (tempfile::tempdir().unwrap(), "u".parse().unwrap());
    let cache = Cache::open(dir.path().into()).unwrap();
    std::fs::write(cache.reserve(&user, KEPT, u64::MAX).unwrap().path(), "kept").unwrap();
    for (version, golden) in Version::all().zip(BACKUP) {
        let mut file = Vec::new();
        backup::Backup::with_files(&authority, &full_registry(version), |user, blob| cache.find(user, blob))
            .unwrap()
            .read_to_end(&mut file)
            .unwrap();
        assert_eq!(hex::encode(&file) + "\n", golden);
        let mut rest = file.as_slice();
        let (_, registry, files) = backup::decode(&mut rest).unwrap();
        assert_eq!(
            (registry, files, rest),
            (full_registry(version), vec![(user.clone(), KEPT)], b"kept".as_slice())
        );
    }
}

#[test]
fn a_backup_that_cannot_be_used_says_why() {
    let file = hex::decode(BACKUP[0].trim_end()).unwrap();
    for (mut damaged, named) in [
        (&file[..file.len() - 5], "cut short"),
        (b"tender-backup 99 00\n", "format 99, from a newer release"),
        (b"tender-backup 0 00\n", "format 0, which no release writes"),
        (b"format = 1\n", "not from `tender backup`"),
        (b"", "not from `tender backup`"),
    ] {
        let message = format!("{:#}", backup::decode(&mut damaged).err().unwrap());
        assert!(message.contains(named), "{message}");
    }
}
