//! Packing parts into devices: by best fit, and if that fails, by a small exact search.

use std::collections::BTreeSet;

use crate::Amount;

/// The search is left out for more parts than this, and gives up after so many dead ends.
const MOST_PARTS: usize = 64;
const MOST_DEAD_ENDS: usize = 4096;

/// The index of a room for each of the parts, which come largest first.
pub(super) fn pack(parts: &[Amount], mut rooms: Vec<Amount>) -> Option<Vec<usize>> {
    // Best fit cannot go wrong with equal parts.
    let is_worth_a_search = parts.len() <= MOST_PARTS && parts.first() != parts.last();
    if is_worth_a_search {
        return search(parts, &mut rooms, &mut BTreeSet::new());
    }
    let best_fit = |&part: &Amount| {
        let index =
            (0..rooms.len()).filter(|&index| rooms[index] >= part).min_by_key(|&index| rooms[index])?;
        rooms[index] = rooms[index] - part;
        Some(index)
    };
    parts.iter().map(best_fit).collect()
}

/// Tries the tightest room first. A dead end is a number of parts left, with the rooms in rising order.
fn search(
    parts: &[Amount],
    rooms: &mut [Amount],
    dead_ends: &mut BTreeSet<(usize, Vec<Amount>)>,
) -> Option<Vec<usize>> {
    let (Some((&part, rest)), Some(&smallest)) = (parts.split_first(), parts.last()) else {
        return Some(Vec::new());
    };
    let mut useful = Vec::from_iter((0..rooms.len()).filter(|&index| rooms[index] >= smallest));
    useful.sort_by_key(|&index| rooms[index]);
    let state = (parts.len(), Vec::from_iter(useful.iter().map(|&index| rooms[index])));
    let sum = |amounts: &[Amount]| amounts.iter().map(|amount| amount.milli()).sum::<u64>();
    if sum(&state.1) < sum(parts) || dead_ends.len() >= MOST_DEAD_ENDS || dead_ends.contains(&state) {
        return None;
    }
    useful.retain(|&index| rooms[index] >= part);
    useful.dedup_by_key(|index| rooms[*index]);
    for index in useful {
        rooms[index] = rooms[index] - part;
        if let Some(mut others) = search(rest, rooms, dead_ends) {
            others.insert(0, index);
            return Some(others);
        }
        rooms[index] = rooms[index] + part;
    }
    dead_ends.insert(state);
    None
}
