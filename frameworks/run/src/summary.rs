//! What is said of a job at its end.

use bytesize::ByteSize;
use tender_sdk::Reason;

use crate::indexes::Reruns;
use crate::job::{Failure, Job};
use crate::setup::Setup;

/// How a job has ended.
pub(crate) enum Ending {
    Succeeded,
    Interrupted,
    Failed { summary: String, status: u8 },
}

/// What is missing of the tasks' output and results.
pub(crate) struct Gaps {
    pub(crate) streams: usize,
    /// How many bytes those streams are known to lack.
    pub(crate) bytes: u64,
    /// The tasks whose results have not all been copied.
    pub(crate) collections: Reruns,
}

impl Ending {
    /// The ending of a job that this failure has decided.
    pub(crate) fn by(failure: &Failure, mut summary: String, setup: &Setup) -> Self {
        if let Some(hint) = failure.reason.as_ref().and_then(|reason| setup.hints.about(reason)) {
            summary += &format!("\nhint: {hint}");
        }
        Ending::Failed { summary, status: failure.exit_status() }
    }
}

/// How a job has ended, once it is done. `has_logs` says whether its cluster outlives it.
pub(crate) fn summarise(job: &Job, setup: &Setup, gaps: Gaps, has_logs: bool) -> Ending {
    if job.is_stopping() {
        return Ending::Interrupted;
    }
    let advice = advise_rerun(&job.failed_indexes().union(&gaps.collections), setup);
    let Some(first) = job.first_failure() else {
        let failed =
            |gaps| Ending::Failed { summary: format!("every task succeeded, but {gaps}{advice}"), status: 1 };
        return gaps.describe().map_or(Ending::Succeeded, failed);
    };
    let mut summary = match setup.indexes().count() {
        1 => first.to_string(),
        _ if job.gang.is_some() => format!("the gang failed, since {first}"),
        count => format!("{} of {count} tasks did not succeed; the first: {first}", job.failed()),
    };
    let has_run = matches!(
        first.reason,
        Some(Reason::Exited(_) | Reason::Signalled(_) | Reason::MemoryLimit(_) | Reason::TimeLimit(_))
    );
    if has_run && setup.is_quiet && has_logs {
        summary += &format!("; see `tender logs {}`", first.task);
    }
    if job.has_forgone_retry() {
        summary +=
            "\nThe first task was not tried again, as its standard input cannot be given a second time.";
    }
    summary.extend(gaps.describe().map(|gaps| format!("\nAlso, {gaps}.")));
    Ending::by(first, summary + &advice, setup)
}

/// A further line that says how to run some of a job's tasks again, if that can be done.
fn advise_rerun(Reruns { indexes, has_others }: &Reruns, setup: &Setup) -> String {
    if setup.count() == 1 || setup.spec.gang || indexes.count() == 0 {
        return String::new();
    }
    let which = if *has_others { "these tasks and some between them" } else { "only these tasks" };
    format!("\nTo run {which} again, add --indexes {indexes}")
}

impl Gaps {
    fn describe(&self) -> Option<String> {
        let (streams, bytes, collections) = (self.streams, self.bytes, self.collections.indexes.count());
        let amount = if bytes > 0 { format!(", with {} missing", ByteSize(bytes)) } else { String::new() };
        let parts = [
            (streams > 0).then(|| format!("{streams} of their output streams are incomplete{amount}")),
            (collections > 0)
                .then(|| format!("the results of {collections} of the tasks could not all be collected")),
        ];
        parts.into_iter().flatten().reduce(|one, other| format!("{one}, and {other}"))
    }
}
