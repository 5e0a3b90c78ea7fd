//! Measuring what a task's processes have used in all.
//!
//! A cgroup counts the whole tree. Without one there is only what `wait4` says of the process and of the children that
//! it has waited for. Neither gives the peak of memory as it is wanted, so `peak` works that out, helped by samples.

mod peak;

use std::convert::Infallible;
use std::time::Duration;

use procfs::process::Process;
use rustix::process::Pid;
use tender_protocol::{Amount, Cost};
use tokio::time::sleep;

use super::process::{ResourceUsage, own_usage};
use crate::host::cgroups::{Cgroup, Counters, MemoryUse};
use peak::Samples;

/// The pause between samples is half of the task's age, within these bounds. So a short task has none.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A cgroup's peak is taken as it is up to this size, at which its cached files are not worth reading about.
const SMALL_PEAK_BYTES: u64 = 4 << 20;

/// The measurements of one task.
pub(super) struct Meter {
    /// The cgroup's counters, while they are open.
    counters: Option<Counters>,
    samples: Samples,
    /// Whether the process had children when it was last seen alive. It is only noted where the cgroup has no peak.
    had_children: Option<bool>,
}

impl Meter {
    /// A meter for a task whose cgroup is new, or is a spare that has come with its `counters`.
    pub(super) fn new(counters: Option<Counters>) -> Self {
        Meter { counters, samples: Samples::default(), had_children: None }
    }

    /// Takes samples for as long as the future is polled.
    pub(super) async fn watch(&mut self, cgroup: &Cgroup, pid: Pid) -> Infallible {
        let mut age = Duration::ZERO;
        loop {
            let pause = (age / 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            sleep(pause).await;
            age += pause;
            // A task that runs on must not hold descriptors for this.
            let Some(counters) = self.counters.take().or_else(|| cgroup.counters().ok()) else { continue };
            match counters.peak_bytes() {
                Some(peak) => self.sample_cgroup(cgroup, peak),
                None => self.sample_process(pid),
            }
        }
    }

    /// Takes a last look at a process that is being sampled, before it is told to end or is reaped.
    pub(super) fn close(&mut self, pid: Pid) {
        if self.had_children.is_some() {
            self.sample_process(pid);
        }
    }

    fn sample_cgroup(&mut self, cgroup: &Cgroup, peak: u64) {
        if peak > SMALL_PEAK_BYTES
            && let Some(memory) = cgroup.memory_use()
        {
            self.samples.add_of_cgroup(memory, peak);
        }
    }

    fn sample_process(&mut self, pid: Pid) {
        let Ok(process) = Process::new(pid.as_raw_pid()) else { return };
        if let Ok(stat) = process.stat() {
            self.samples.faulted_by_children = Some((stat.cminflt + stat.cmajflt) * procfs::page_size());
        }
        // A zombie has no memory, and its children have gone to another parent.
        let Ok(status) = process.status() else { return };
        let (Some(anonymous), Some(shared), Some(mapped)) = (status.rssanon, status.rssshmem, status.rssfile)
        else {
            return;
        };
        self.samples.add(MemoryUse {
            unreclaimable: (anonymous + shared) << 10,
            cached: 0,
            mapped: mapped << 10,
        });
        let children = process.task_main_thread().and_then(|thread| thread.children());
        self.had_children = Some(!children.is_ok_and(|children| children.is_empty()));
    }

    /// The cost of a task whose process has been reaped with this `usage`, and its cgroup's counters.
    pub(super) fn finish(
        mut self,
        cgroup: &Cgroup,
        usage: ResourceUsage,
        has_exited_by_itself: bool,
    ) -> (Cost, Option<Counters>) {
        let counters = self.counters.take().or_else(|| cgroup.counters().ok());
        // A process that is cut short does not wait for its children, so its usage lacks theirs.
        let of_tree = Some(usage).filter(|_| has_exited_by_itself || self.had_children != Some(true));
        let cpu_time = counters.as_ref().and_then(Counters::cpu_time).or(of_tree.map(|usage| usage.cpu_time));
        let peak = match counters.as_ref().and_then(Counters::peak_bytes) {
            Some(peak @ ..=SMALL_PEAK_BYTES) => Some(peak),
            Some(peak) => cgroup.memory_use().and_then(|memory| {
                self.samples.add_of_cgroup(memory, peak);
                self.samples.peak_of_cgroup(peak, &usage, own_usage().largest_bytes)
            }),
            None => of_tree.and_then(|usage| self.samples.peak_of_process(&usage, own_usage().largest_bytes)),
        };
        let cpu_seconds = cpu_time.and_then(|time| Amount::try_from(time.as_secs_f64()).ok());
        (Cost { cpu_seconds, peak_mem: peak.map(Amount::mib_of) }, counters)
    }
}
