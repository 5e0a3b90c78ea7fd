//! Working out the most memory that a task's processes have held at once, without cached files. It has no IO.
//!
//! The kernel keeps no such figure, and each that it does keep is wrong in its own way:
//!
//! - A cgroup's peak misses nothing, but includes cached files, even those that have since been deleted.
//! - `wait4` gives only the largest process, with the files that it has mapped, and never less than the keeper's own
//!   size, since the child shares the keeper's memory until `exec`.
//! - Samples miss what happens between them.

use crate::host::cgroups::MemoryUse;
use crate::keeper::process::ResourceUsage;

/// How much of a process may be its program and libraries, which are mapped files that nobody would leave out.
const PROGRAM_BYTES: u64 = 32 << 20;

/// What the samples of one task have shown. Sizes are in bytes.
#[derive(Default)]
pub(super) struct Samples {
    /// The most of each kind.
    most: MemoryUse,
    /// The files that were cached at the last sample.
    last_cached: u64,
    /// The most by which the cgroup's peak so far has exceeded the files that were then cached.
    most_beyond_cache: u64,
    /// The pages that the process's reaped children have touched, if the process has been sampled.
    pub(super) faulted_by_children: Option<u64>,
}

impl Samples {
    pub(super) fn add(&mut self, memory: MemoryUse) {
        self.most = MemoryUse {
            unreclaimable: self.most.unreclaimable.max(memory.unreclaimable),
            cached: self.most.cached.max(memory.cached),
            mapped: self.most.mapped.max(memory.mapped),
        };
        self.last_cached = memory.cached;
    }

    /// Adds a sample of a cgroup whose peak so far is `peak`.
    pub(super) fn add_of_cgroup(&mut self, memory: MemoryUse, peak: u64) {
        self.add(memory);
        self.most_beyond_cache = self.most_beyond_cache.max(peak.saturating_sub(memory.cached));
    }

    /// The peak of a task whose cgroup's own is `ceiling`. The last sample must be of its end.
    pub(super) fn peak_of_cgroup(
        &self,
        ceiling: u64,
        usage: &ResourceUsage,
        keeper_bytes: u64,
    ) -> Option<u64> {
        // What was read or written and is no longer cached may have been at any time, with the kernel's records of it.
        let uncached = self.most.cached.max(usage.transferred_bytes).saturating_sub(self.last_cached);
        let beyond_cache = self.most_beyond_cache.saturating_sub(uncached + uncached / 16);
        let least = beyond_cache.max(self.most.unreclaimable);
        // If a process was mostly mapped files, the rest may be those that it mapped after the last sample.
        let largest = self.largest_process(usage, keeper_bytes).filter(|&size| size > self.most.mapped);
        let largest = largest.unwrap_or(0).min(ceiling);
        is_borne_out(largest, least, usage).then_some(largest.max(least))
    }

    /// The peak of a task that has no cgroup to go by. It is known only if one process has made up nearly all of it.
    pub(super) fn peak_of_process(&self, usage: &ResourceUsage, keeper_bytes: u64) -> Option<u64> {
        let largest = self.largest_process(usage, keeper_bytes)?.max(self.most.unreclaimable);
        // The other processes cannot have held more than they have touched.
        let of_others =
            usage.faulted_bytes.saturating_sub(largest).min(self.faulted_by_children.unwrap_or(u64::MAX));
        (of_others <= largest / 4 && is_borne_out(largest, self.most.unreclaimable, usage)).then_some(largest)
    }

    /// The size of the largest process without the mapped files that were seen, unless the keeper's hides it.
    fn largest_process(&self, usage: &ResourceUsage, keeper_bytes: u64) -> Option<u64> {
        // The kernel's counts of resident pages are approximate.
        let is_above_keeper = usage.largest_bytes > keeper_bytes + keeper_bytes / 8;
        is_above_keeper.then(|| usage.largest_bytes.saturating_sub(self.most.mapped))
    }
}

/// Whether a process's size is near what is `known` to have been held, or what page faults account for.
///
/// Otherwise each fault has brought many pages, and nothing tells whether those were mapped files or huge pages.
fn is_borne_out(size: u64, known: u64, usage: &ResourceUsage) -> bool {
    size <= 2 * known.max(usage.faulted_bytes) + PROGRAM_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;
    const KEEPER: u64 = 8 * MIB;

    /// What `wait4` gives, from sizes in MiB.
    fn usage(largest: u64, faulted: u64, transferred: u64) -> ResourceUsage {
        ResourceUsage {
            largest_bytes: largest * MIB,
            faulted_bytes: faulted * MIB,
            transferred_bytes: transferred * MIB,
            ..ResourceUsage::default()
        }
    }

    /// The peak in MiB. Each sample is the cgroup's peak so far, and what is unreclaimable, cached and mapped.
    fn in_cgroup(seen: &[[u64; 4]], usage: ResourceUsage) -> Option<u64> {
        let (mut samples, mut ceiling) = (Samples::default(), 0);
        for sample in seen {
            let [peak, unreclaimable, cached, mapped] = sample.map(|mib| mib * MIB);
            samples.add_of_cgroup(MemoryUse { unreclaimable, cached, mapped }, peak);
            ceiling = peak;
        }
        samples.peak_of_cgroup(ceiling, &usage, KEEPER).map(|bytes| bytes / MIB)
    }

    fn without_cgroup(faulted_by_children: Option<u64>, usage: ResourceUsage) -> Option<u64> {
        let samples =
            Samples { faulted_by_children: faulted_by_children.map(|mib| mib * MIB), ..Samples::default() };
        samples.peak_of_process(&usage, KEEPER).map(|bytes| bytes / MIB)
    }

    #[test]
    fn processes_that_no_sample_saw_are_added_up() {
        assert_eq!(in_cgroup(&[[200, 0, 0, 0]], usage(50, 200, 0)), Some(200));
        let then_a_file = [[200, 1, 0, 0], [1060, 0, 1020, 0]];
        assert_eq!(in_cgroup(&then_a_file, usage(50, 200, 960)), Some(200));
        assert_eq!(in_cgroup(&[[1220, 0, 1020, 0]], usage(50, 200, 960)), Some(200), "after a file");
    }

    #[test]
    fn cached_files_do_not_count_even_if_they_have_been_deleted() {
        assert_eq!(in_cgroup(&[[1022, 0, 1020, 0]], usage(8, 2, 960)), Some(2));
        assert_eq!(in_cgroup(&[[300, 2, 298, 0], [1000, 0, 0, 0]], usage(8, 2, 960)), Some(2));
    }

    #[test]
    fn memory_is_not_hidden_by_files_that_fill_the_cgroup() {
        assert_eq!(in_cgroup(&[[512, 0, 510, 0]], usage(100, 100, 4000)), Some(100));
        assert_eq!(in_cgroup(&[[512, 300, 212, 0], [512, 0, 510, 0]], usage(100, 300, 4000)), Some(300));
    }

    #[test]
    fn a_mapped_file_is_left_out_if_it_was_seen_and_otherwise_the_peak_is_unknown() {
        let mapping = usage(970, 70, 960);
        assert_eq!(in_cgroup(&[[810, 10, 800, 800], [970, 0, 960, 0]], mapping), Some(10));
        assert_eq!(in_cgroup(&[[970, 0, 960, 0]], mapping), None);
        assert_eq!(without_cgroup(None, usage(970, 70, 0)), None);
    }

    #[test]
    fn without_a_cgroup_only_the_peak_of_one_process_is_known() {
        assert_eq!(without_cgroup(None, usage(100, 101, 0)), Some(100));
        assert_eq!(without_cgroup(Some(100), usage(100, 101, 0)), Some(100), "a shell has run it");
        assert_eq!(without_cgroup(Some(0), usage(100, 5000, 0)), Some(100), "it has reused its memory");
        assert_eq!(without_cgroup(Some(200), usage(50, 201, 0)), None);
        assert_eq!(without_cgroup(None, usage(50, 201, 0)), None);
    }

    #[test]
    fn the_keepers_size_is_never_taken_for_the_tasks() {
        assert_eq!(without_cgroup(None, usage(8, 1, 0)), None);
        assert_eq!(in_cgroup(&[[101, 0, 100, 0]], usage(8, 1, 0)), Some(1));
    }
}
