//! Sharing out a process's memory.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// An amount of memory, of which [`Lease`]s take parts. Its clones share it.
#[derive(Clone)]
pub(crate) struct Budget {
    taken: Arc<AtomicUsize>,
    total: usize,
    /// What a lease may take even if the budget is spent, so that its holder always makes progress.
    floor: usize,
    /// The most that one lease may take.
    ceiling: usize,
}

impl Budget {
    /// A budget that serves leases in the order in which they come.
    pub(crate) fn new(total: usize) -> Self {
        Budget { taken: Arc::default(), total, floor: 0, ceiling: total }
    }

    /// A budget for the tables and sort buffers of so many tasks, each of which may have several at once.
    pub(crate) fn for_tasks(total: usize, tasks: usize) -> Self {
        Budget { floor: total / tasks / 16, ceiling: total / tasks * 5 / 8, ..Budget::new(total) }
    }

    pub(crate) fn lease(&self) -> Lease {
        Lease { budget: self.clone(), bytes: 0 }
    }
}

/// A part of a budget, which goes back when this is dropped.
pub(crate) struct Lease {
    budget: Budget,
    bytes: usize,
}

impl Lease {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Takes so many more bytes if the budget allows, and says whether it did.
    pub(crate) fn grow(&mut self, bytes: usize) -> bool {
        let Budget { taken, total, floor, ceiling } = &self.budget;
        let wanted = self.bytes + bytes;
        let take = |taken: usize| {
            Some(taken + bytes).filter(|&taken| wanted <= *floor || (wanted <= *ceiling && taken <= *total))
        };
        let fits = taken.fetch_update(Relaxed, Relaxed, take).is_ok();
        if fits {
            self.bytes = wanted;
        }
        fits
    }

    pub(crate) fn shrink_to(&mut self, bytes: usize) {
        let freed = self.bytes.saturating_sub(bytes);
        self.bytes -= freed;
        self.budget.taken.fetch_sub(freed, Relaxed);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_lease_takes_all_and_none_gets_nothing() {
        let budget = Budget::for_tasks(160, 1);
        let (mut first, mut second, mut third) = (budget.lease(), budget.lease(), budget.lease());
        assert!(first.grow(100) && !first.grow(1));
        assert!(second.grow(60) && !second.grow(1));
        assert!(third.grow(10) && !third.grow(1));
        drop(first);
        assert!(third.grow(90) && !third.grow(1));
    }
}
