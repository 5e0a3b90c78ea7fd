use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

use flint::{Dataset, Flint};
use itertools::{Itertools, iproduct};
use serde::{Deserialize, Serialize};

use super::{Board, local, start};
use crate::harness::Scratch;

type Pair = (u8, u64);

/// A dataset, and the records that plain iterators make by the same steps.
#[derive(Clone)]
struct Twin(Dataset<Pair>, Vec<Pair>);

fn source(flint: &Flint, random: &mut fastrand::Rng) -> Twin {
    let keys = random.u8(1..40);
    let pairs = (0..random.usize(..80)).map(|_| (random.u8(..keys), random.u64(..20))).collect_vec();
    Twin(flint.parallelize(pairs.clone(), random.usize(1..6)), pairs)
}

fn groups(pairs: Vec<Pair>) -> impl Iterator<Item = (u8, Vec<u64>)> {
    let mut groups = HashMap::<_, Vec<_>>::new();
    for (key, value) in pairs {
        groups.entry(key).or_default().push(value);
    }
    groups.into_iter()
}

fn random_step(flint: &Flint, Twin(data, plain): Twin, other: Twin, random: &mut fastrand::Rng) -> Twin {
    let number = random.u8(1..9);
    let all = plain.iter().copied();
    let rekey = |modulus: &u8, (key, value): Pair| (key.wrapping_add(value as u8) % modulus, value);
    let repeat = |(key, value): Pair| (0..value % 3).map(move |extra| (key, value ^ extra));
    let digest = |(key, values): (u8, Vec<u64>)| (key, values.iter().fold(values.len() as u64, |a, b| a ^ b));
    let mix = |(key, (left, right)): (u8, (u64, u64))| (key, left.wrapping_mul(31) ^ right);
    match random.u8(..13) {
        0 => Twin(data.map_with(number, rekey), all.map(|pair| rekey(&number, pair)).collect()),
        1 => Twin(data.filter(|pair| pair.1 % 3 > 0), all.filter(|pair| pair.1 % 3 > 0).collect()),
        2 => Twin(data.flat_map(repeat), all.flat_map(repeat).collect()),
        3 => Twin(data.map_partitions(|pairs| pairs.collect_vec().into_iter().rev()), plain),
        4 => Twin(data.union(&other.0), [plain, other.1].concat()),
        5 => Twin(data.distinct(), all.sorted().dedup().collect()),
        6 => {
            let sums =
                groups(plain).map(|(key, values)| (key, values.into_iter().fold(0, u64::wrapping_add)));
            Twin(data.reduce_by_key(u64::wrapping_add), sums.collect())
        }
        7 => Twin(data.group_by_key().map(digest), groups(plain).map(digest).collect()),
        8 if plain.len() * other.1.len() < 20_000 => {
            let matches = iproduct!(all, other.1).filter(|(left, right)| left.0 == right.0);
            Twin(data.join(&other.0).map(mix), matches.map(|((key, a), (_, b))| mix((key, (a, b)))).collect())
        }
        9 => Twin(data.sort_by_key(), plain),
        10 => Twin(
            data.partition_by_key(number.into()).map_values(|value| value / 2),
            all.map(|(key, value)| (key, value / 2)).collect(),
        ),
        11 => {
            let banned = flint.broadcast(vec![number, 2 * number]);
            let kept = all.filter(|pair| !banned.contains(&pair.0)).collect();
            Twin(data.filter_with(banned, |banned, pair| !banned.contains(&pair.0)), kept)
        }
        _ => Twin(data.cache(), plain),
    }
}

#[test]
fn random_pipelines_agree_with_plain_iterators() {
    let flint = start(|options| {
        options.local = Some(3);
        options.cpus = 2;
        options.no_speculation = false;
    });
    for seed in 0..60 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let mut twins = vec![source(&flint, random), source(&flint, random)];
        for _ in 0..random.usize(1..9) {
            let last = twins.last().unwrap().clone();
            let other = random.choice(&twins).unwrap().clone();
            twins.push(random_step(&flint, last, other, random));
        }
        let Twin(data, plain) = twins.pop().unwrap();
        let plain = plain.into_iter().sorted().collect_vec();
        assert_eq!(data.collect().unwrap().into_iter().sorted().collect_vec(), plain, "seed {seed}");
        match seed % 3 {
            0 => assert_eq!(data.count().unwrap(), plain.len() as u64, "seed {seed}"),
            1 => assert_eq!(data.reduce(Ord::max).unwrap(), plain.last().copied(), "seed {seed}"),
            _ => {
                let first = data.sort_by_key().map(|(key, _)| key).take(20).unwrap();
                assert_eq!(first, plain.iter().map(|pair| pair.0).take(20).collect_vec(), "seed {seed}");
            }
        }
    }
}

#[test]
fn nothing_runs_that_an_action_does_not_need() {
    let scratch = Scratch::new();
    let flint = local(1);
    let board = Board::new(&scratch);
    let numbers = flint.parallelize(0..100, 100).map_with(board.clone(), |board, number| {
        board.note("ran", number);
        number
    });
    assert_eq!((numbers.take(0).unwrap(), board.runs("ran")), (vec![], vec![]));
    assert_eq!((numbers.take(1).unwrap(), board.runs("ran")), (vec![0], vec![1]));
    assert_eq!((numbers.take(3).unwrap(), board.runs("ran")), (vec![0, 1, 2], vec![3, 1, 1, 1]));
}

#[test]
fn a_cached_dataset_is_computed_once_until_it_is_uncached() {
    let scratch = Scratch::new();
    let flint = local(1);
    let board = Board::new(&scratch);
    let cached =
        flint.parallelize(0..6, 6).map_with(board.clone(), |board, number| board.note("ran", number)).cache();
    let later = cached.map(|()| 1);
    assert_eq!([(); 3].map(|()| later.count().unwrap()), [6; 3]);
    assert_eq!(board.runs("ran"), [1; 6]);
    cached.uncache();
    assert_eq!((later.count().unwrap(), board.runs("ran")), (6, vec![2; 6]));
}

#[test]
fn a_driver_loops_on_results_with_types_of_its_own() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    enum Shape {
        Square { side: u32 },
        Word(String),
    }
    let flint = local(2);
    let mut shapes = flint.parallelize((1..=40).map(|side| Shape::Square { side }), 3);
    let mut least = 0;
    while shapes.count().unwrap() > 2 {
        least += 2;
        shapes =
            shapes.filter_with(least, |least, shape| matches!(shape, Shape::Square { side } if side > least));
    }
    let word = Shape::Word("é".repeat(100_000));
    let all = shapes.union(&flint.parallelize([word.clone()], 2)).collect().unwrap();
    assert!(all == [Shape::Square { side: 39 }, Shape::Square { side: 40 }, word]);
}

#[test]
fn reduce_keeps_the_order_and_gives_nothing_for_nothing() {
    let letters = local(2).parallelize(('a'..='z').map(String::from), 40);
    assert_eq!(letters.reduce(|a, b| a + &b).unwrap(), Some(('a'..='z').collect()));
    assert_eq!(letters.filter(String::is_empty).reduce(|a, b| a + &b).unwrap(), None);
}

#[test]
fn a_plan_that_cannot_run_fails_at_its_action() {
    let error = local(1).parallelize([1], 0).map(|number| number + 1).count().unwrap_err();
    assert_eq!(error.to_string(), "a dataset has 1 to 100000 partitions, not 0");
}

#[test]
fn a_job_ten_times_its_executors_memory_stays_within_it() {
    const MEMORY_MIB: u64 = 32;
    const RECORD_BYTES: u64 = 8 << 10;
    const RECORDS: u64 = 10 * 2 * (MEMORY_MIB << 20) / RECORD_BYTES;
    static PEAK_KIB: AtomicU64 = AtomicU64::new(0);
    let scratch = Scratch::new();
    let board = Board::new(&scratch);
    let mem = tender_sdk::Amount::whole(MEMORY_MIB);
    let flint = start(|options| {
        options.local = Some(2);
        options.mem = mem;
    });
    // Each executor samples its own. The kernel's peak includes pages of the program's file, which come and go.
    let samplers = flint.parallelize(0..2, 2).map_with(board.clone(), |board, number| {
        board.meet("sampling", number, 2);
        std::thread::spawn(|| {
            loop {
                let status = std::fs::read_to_string("/proc/self/status").unwrap();
                let kib = status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap();
                PEAK_KIB.fetch_max(kib.parse().unwrap(), Ordering::Relaxed);
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
        });
    });
    samplers.count().unwrap();

    let records =
        flint.parallelize(0..RECORDS, 4).map(|key| (key * 7919 % RECORDS, "x".repeat(RECORD_BYTES as usize)));
    let cached = records.cache();
    let joined = cached.group_by_key().join(&cached).map_values(|(_, text)| text);
    let keys = joined.sort_by_key().map(|(key, text)| (key, text.len() as u64));
    assert!(keys.collect().unwrap().into_iter().eq((0..RECORDS).map(|key| (key, RECORD_BYTES))));

    let peaks = flint.parallelize(0..2, 2).map_with(board, |board, number| {
        board.meet("measuring", number, 2);
        PEAK_KIB.load(Ordering::Relaxed) >> 10
    });
    let peaks = peaks.collect().unwrap();
    assert!(peaks.iter().all(|&peak| (1..MEMORY_MIB).contains(&peak)), "{peaks:?}");
}
