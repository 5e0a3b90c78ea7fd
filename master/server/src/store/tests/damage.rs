//! A damaged store is refused, or the damage is to nothing that it holds.

use super::*;

type Contents = (Registry, Members, Option<MasterId>, Option<Vote>);

fn contents(store: &Store) -> Result<Contents> {
    let (registry, members) = store.latest(|_, _| {})?;
    Ok((registry, members, store.get(&ID)?, store.get(&VOTE)?))
}

/// Says whether it was refused.
fn open_damaged(path: &Path, file: &[u8], expected: &Contents, damage: &str) -> bool {
    std::fs::write(path, file).unwrap();
    let open = || contents(&Store::open(path)?);
    match open() {
        Ok(found) => {
            assert!(found == *expected, "{damage} has changed what the store holds");
            false
        }
        Err(error) => {
            assert!(error.is::<Damaged>(), "{damage}: {error:#}");
            assert!(open().is_err(), "{damage} is accepted at the second try");
            true
        }
    }
}

/// `SEEDS` says how many bits to try, beside one in each byte of redb's header.
#[test]
fn a_flipped_bit_is_noticed_whether_the_master_was_stopped_or_killed() {
    const HEADER_BYTES: usize = 320;
    /// The byte that says which of the last two commits is in force.
    const FLAGS: usize = 9;
    let tries = std::env::var("SEEDS").map_or(100, |seeds| seeds.parse().unwrap());
    let dir = tempfile::tempdir().unwrap();
    for version in Version::all() {
        let path = dir.path().join(version.to_string());
        let store = full_store(&path, version);
        let (expected, killed) = (contents(&store).unwrap(), std::fs::read(&path).unwrap());
        drop(store);
        for mut file in [killed, std::fs::read(&path).unwrap()] {
            let mut rng = fastrand::Rng::with_seed(0);
            let in_use: Vec<_> = (0..file.len()).filter(|&index| file[index] != 0).collect();
            let in_last_entry = file.windows(5).position(|window| window == b"12345").unwrap();
            let mut places = vec![in_last_entry];
            places.extend((0..HEADER_BYTES).chain((0..tries).map(|_| in_use[rng.usize(..in_use.len())])));
            let flips = places.into_iter().map(|place| (place, 1 << rng.u8(..8)));
            for (place, bit) in flips.chain((0..8).map(|bit| (FLAGS, 1 << bit))) {
                file[place] ^= bit;
                let is_refused = open_damaged(&path, &file, &expected, &format!("bit {bit} of byte {place}"));
                assert!(is_refused || place != in_last_entry);
                file[place] ^= bit;
            }
        }
    }
}

#[test]
fn a_file_that_is_cut_short_or_is_no_store_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("store");
    let expected = contents(&full_store(&path, Version::NEWEST)).unwrap();
    let file = std::fs::read(&path).unwrap();
    for rest in [&file[..0], &file[..100], &file[..4096], &file[..file.len() / 2], &file[1..]] {
        assert!(open_damaged(&path, rest, &expected, &format!("a file of {} bytes", rest.len())));
    }
}

/// redb checks its pages only as it opens them.
#[test]
fn a_record_that_changes_while_the_store_is_open_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let store = full_store(&dir.path().join("store"), Version::NEWEST);
    let whole =
        store.read(|transaction, _| Ok(transaction.open_table(LOG)?.get(1)?.unwrap().value().to_vec()));
    let mut row = whole.unwrap();
    for index in 0..row.len() {
        row[index] ^= 2;
        let replace = |writer: &Writer| Ok(writer.transaction.open_table(LOG)?.insert(1, &*row).map(drop)?);
        store.write(Version::FIRST, replace).unwrap();
        assert!(store.latest(|_, _| {}).unwrap_err().is::<Damaged>());
        row[index] ^= 2;
    }
}
