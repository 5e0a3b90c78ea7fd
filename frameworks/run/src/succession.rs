//! What a detached job's driver leaves to its next run. Both are the same build, so the format needs no version.

use std::time::Duration;

use anyhow::{Context, Result};
use tender_sdk::{Events, Inheritance, encoding};

use super::Options;
use super::job::{Attempt, Job};
use super::output::Bookmarks;

/// A successor prints again what the tasks wrote in this much time, which for standard output `tender logs` leaves out.
pub(super) const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);
/// So many live tasks, with their output streams, fit in a checkpoint.
pub(super) const MOST_RUNNING: usize = 16_000;

pub(super) fn save(job: &Job, bookmarks: &Bookmarks, events: &mut Events) -> Result<()> {
    Ok(events.checkpoint(encoding::encode(&(job, bookmarks))?)?)
}

/// With nothing to inherit, the job is at its start.
pub(super) fn restore(options: &Options, inheritance: &Inheritance) -> Result<(Job, Bookmarks)> {
    let (mut job, bookmarks) = match &inheritance.checkpoint {
        Some(checkpoint) => encoding::decode(checkpoint).context("cannot read the job's checkpoint")?,
        None => {
            let mut job = Job::new(options.spec.count, options.spec.retries);
            job.gang = options.spec.gang.then(Default::default);
            (job, Bookmarks::default())
        }
    };
    let named = inheritance
        .tasks
        .iter()
        .filter_map(|task| Some((task.id, Attempt::named(task.name.as_ref()?.as_str())?)));
    job.adopt(named);
    Ok((job, bookmarks))
}
