//! The mix of GPU tasks that a cluster is asked for.

use std::collections::BTreeMap;

use tender_protocol::{Amount, Kind, Quantities};

/// How many shapes a placement is shown. More of them cost time, and pack no better.
const COMMON: usize = 16;
/// The most that one request counts for, so that a sweep of a million tasks does not erase all else.
const MOST_PER_REQUEST: u64 = 256;
/// When the counts add up to more than this, all are halved.
const MEMORY: u64 = 8192;

/// The shapes of the tasks with GPUs that have lately been asked for, and how often. A new leader learns them anew.
#[derive(Default)]
pub struct Mix {
    counts: BTreeMap<Quantities, u64>,
    total: u64,
    common: Vec<(Quantities, u64)>,
}

impl Mix {
    /// The most common shapes, each with its count.
    pub fn shapes(&self) -> impl Iterator<Item = (&Quantities, u64)> {
        self.common.iter().map(|(shape, count)| (shape, *count))
    }

    /// Counts a request for more tasks of a shape.
    pub(crate) fn note(&mut self, shape: &Quantities, tasks: u64) {
        if shape.get(&Kind::Gpus) == Amount::ZERO || tasks == 0 {
            return;
        }
        let count = self.counts.entry(shape.clone()).or_default();
        *count += tasks.min(MOST_PER_REQUEST);
        self.total += tasks.min(MOST_PER_REQUEST);
        // Of shapes that are equally common, the latest stay.
        self.common.retain(|(other, _)| other != shape);
        let place = self.common.partition_point(|(_, other)| other > count);
        self.common.insert(place, (shape.clone(), *count));
        self.common.truncate(COMMON);
        if self.total > MEMORY {
            self.fade();
        }
    }

    fn fade(&mut self) {
        let halve = |count: &mut u64| {
            *count /= 2;
            *count > 0
        };
        self.counts.retain(|_, count| halve(count));
        self.common.retain_mut(|(_, count)| halve(count));
        self.total = self.counts.values().sum();
    }
}

#[cfg(test)]
mod tests {
    use tender_protocol::Resources;

    use super::*;

    #[test]
    fn it_follows_a_change_in_what_is_asked_for_and_stays_small() {
        let mut mix = Mix::default();
        let mut note = |shape: &str, tasks| mix.note(shape.parse::<Resources>().unwrap().quantities(), tasks);
        note("gpus:8", u64::MAX);
        for mem in 1..50_000 {
            note(&format!("mem:{mem};gpus:1"), 1);
            note("gpus:0.5", 1);
            note("cpus:1", 9);
        }
        let shapes = Vec::from_iter(mix.shapes().map(|(shape, _)| shape.to_string()));
        assert_eq!(shapes[..2], ["gpus:0.5", "mem:49999;gpus:1"]);
        assert!(!shapes.contains(&"gpus:8".into()) && mix.counts.len() <= MEMORY as usize);
    }
}
