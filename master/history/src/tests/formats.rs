//! The stored bytes, and what becomes of others. `golden/*-N.hex` never changes once version N has been released.
//! Version 1 has no history.

use redb::ReadableTable;
use tender_protocol::messages::views::DriverRun;
use tender_protocol::{AgentEpoch, Priority, Version};

use super::*;
use crate::tables::{Tables, task_key};

const ROWS: &str = include_str!("../../golden/history-2.hex");
const COPY: &str = include_str!("../../golden/copy-2.hex");

/// It has one of everything.
fn full_history() -> History {
    let history = History::in_memory(Retention { age: Duration::from_secs(HOUR), ..Retention::ALL }).unwrap();
    let run = TaskId::of_driver(FrameworkId(7), 1);
    let epoch = AgentEpoch { agent: AgentId(3), number: 4 };
    let driver_runs =
        vec![DriverRun { task: run, epoch, end: Some(Reason::Signalled(9)), output_from: Some(2) }];
    let end = FrameworkEnd { ending: Ending::Failed(3), at: Some(at(3 * HOUR)), driver_runs, revision: 2 };
    let framework = FrameworkRecord {
        pool: of("p/q"),
        priority: Priority::High,
        is_detached: true,
        predates_history: true,
        end: Some(end),
        ..live("u")
    };
    history.record([update(7, framework, tasks(7, 0..2, 0..10))]);
    history.expire(at(2 * HOUR), Duration::ZERO).unwrap();

    let member = TaskRecord {
        resources: of("cpus:0.5;mem:64;ports:[1-2];x:1"),
        gang: Some(id(7, 2)),
        wanted: Some(at(5)),
        ..task(id(7, 3), 2 * HOUR - 10..2 * HOUR + 10)
    };

    let late = update(7, None, vec![presumed(task(run, 0..3 * HOUR)), member]);
    let (frameworks, workers) = (vec![late], vec![(at(6), 2)]);
    history.enqueue(3, Arc::new(Batch { mark: MARK, frameworks, workers, ..Batch::default() }));
    history.flush().unwrap();
    history
}

#[test]
fn the_stored_format_is_unchanged() {
    assert_eq!(Version::NEWEST, Version(2), "a new version needs its files, and must read the old ones");
    let reader = full_history().read().unwrap();
    let Tables { state, frameworks, owners, names, chunks, hours, workers } = &reader.tables;
    let mut lines = String::new();
    for table in [state, frameworks, owners, names, chunks, hours, workers] {
        for row in table.iter().unwrap() {
            let (key, value) = row.unwrap();
            lines += &format!("{}:{}\n", hex::encode(key.value()), hex::encode(value.value()));
        }
    }
    assert!(lines == ROWS, "golden/history-2.hex would have these lines:\n{lines}");
}

#[test]
fn the_format_of_a_copy_is_unchanged_and_reads_back_whole() {
    let (original, restored) = (full_history(), unlimited());
    let line = hex::encode(original.copy_after(0)) + "\n";
    assert!(line == COPY, "golden/copy-2.hex would have this line:\n{line}");
    restored.import(&mut hex::decode(COPY.trim_end()).unwrap().as_slice()).unwrap();
    assert_eq!(restored.content(), original.content());
}

/// Two frameworks, of which the first one's chunk has been changed so.
fn with_chunk_changed(change: impl FnOnce(&mut Vec<u8>)) -> History {
    let (history, key) = (unlimited(), task_key(id(1, 0)));
    history.record([1, 2].map(|id| update(id, live("ana"), tasks(id, 0..3, 0..10))));
    let write = |writer: &mut Writer<'_>| {
        let mut row = writer.tables.chunks.get(key.as_slice())?.unwrap().value().to_vec();
        change(&mut row);
        writer.tables.chunks.insert(key.as_slice(), row.as_slice())?;
        Ok(())
    };
    history.write(write).unwrap();
    history
}

fn why_unreadable(history: &History) -> String {
    format!("{:#}", history.read().unwrap().complete_task(id(1, 0), None).unwrap_err())
}

#[test]
fn a_damaged_row_is_an_error_for_those_who_need_it_and_for_no_others() {
    let damages: [fn(&mut Vec<u8>); 3] =
        [|row| *row.last_mut().unwrap() ^= 1, |row| row.truncate(20), Vec::clear];
    for damage in damages {
        let history = with_chunk_changed(damage);
        assert!(why_unreadable(&history).contains("it is damaged"), "{}", why_unreadable(&history));
        assert!(history.read().unwrap().complete_task(id(2, 0), None).unwrap().is_some());
        history.record([update(2, live("ana"), tasks(2, 3..4, 0..10))]);
        assert_eq!(history.totals(), (7, 70));
    }
}

/// Three frameworks with three tasks each, and the first row of one table damaged.
fn with_damage_in(table: usize) -> History {
    let history = History::in_memory(Retention { age: Duration::from_secs(HOUR), ..Retention::ALL }).unwrap();
    history.record([1, 2, 3].map(|id| update(id, ended("ana", 10), tasks(id, 0..3, 0..10))));
    let damage =
        |Tables { state, frameworks, owners, names, chunks, hours, .. }: Tables<Table<'_, Raw, Raw>>| {
            let table = &mut [frameworks, chunks, hours, owners, names, state][table];
            let key = table.first()?.unwrap().0.value().to_vec();
            table.insert(key.as_slice(), b"noise".as_slice())?;
            Ok(())
        };
    history.transact(damage).unwrap();
    history
}

#[test]
fn damage_anywhere_holds_up_neither_writing_nor_expiry() {
    for table in 0..6 {
        let history = with_damage_in(table);
        history.enqueue(2, batch([update(1, ended("ana", 10), tasks(1, 3..4, 0..10))]));
        history.flush().unwrap();
        assert!(history.task_ids().contains(&id(1, 3)), "table {table}");
        history.expire(at(3 * HOUR), Duration::ZERO).unwrap();
        assert_eq!(
            (history.tasks(), history.read().unwrap().state.bytes.len()),
            (vec![], 0),
            "table {table}"
        );
    }
}

#[test]
fn a_damaged_chunk_fails_one_read_and_its_tasks_are_then_unlisted() {
    let history = with_damage_in(1);
    let list = || history.look(|reader| reader.complete_tasks(no_rows(), None, &all_tasks()));
    assert!(format!("{:#}", list().unwrap_err()).contains("try again"));
    assert_eq!(list().unwrap().rows.len(), 6);
    let counts = history
        .ended_frameworks()
        .into_iter()
        .map(|view| (view.finished, view.unlisted, view.are_counts_partial));
    assert_eq!(Vec::from_iter(counts), [(3, 3, false), (3, 0, false), (3, 0, false)]);
}

#[test]
fn a_copy_has_all_but_the_damaged_rows_and_says_so() {
    for (table, listed) in [(0, 6), (1, 6), (2, 9)] {
        let restored = unlimited();
        restored.import(&mut with_damage_in(table).copy_after(0).as_slice()).unwrap();
        assert_eq!((restored.tasks().len(), restored.read().unwrap().gap().is_some()), (listed, true));
    }
}

#[test]
fn a_row_of_a_newer_format_is_refused_by_name_and_what_would_change_it_stays_queued() {
    let history = with_chunk_changed(|row| {
        row[4..8].copy_from_slice(&99u32.to_be_bytes());
        let checksum = crc32fast::hash(&row[4..]);
        row[..4].copy_from_slice(&checksum.to_be_bytes());
    });
    assert!(why_unreadable(&history).contains("format 99, from a newer release"));
    history.enqueue(2, batch([update(1, live("ana"), tasks(1, 3..4, 0..10))]));
    assert!(history.flush().is_err());
    assert_eq!((history.backlog() > 0, history.totals()), (true, (6, 60)));
}
