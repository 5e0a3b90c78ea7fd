//! How full the cluster is.

use tender_protocol::messages::history::{Sample, Totals};
use tender_protocol::{Time, limits};

use crate::cluster::View;

pub(crate) fn totals(view: &View<'_>) -> Totals {
    let (total, used) = (view.allocator.total().clone(), view.allocator.used().clone());
    Totals { total, used, running: view.tasks.live_total() }
}

pub(crate) fn sample(view: &View<'_>) -> Sample {
    // Readers get times in milliseconds, and ask for what came after one.
    let at = Time(view.now.0 / 1000 * 1000);
    Sample { at, totals: totals(view), pools: view.allocator.largest_pools(limits::SAMPLED_POOLS) }
}
