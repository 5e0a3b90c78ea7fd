//! `tender simulate`: the master's own core, with simulated agents and frameworks, on virtual time.
//!
//! A `plan` comes from the `scenario` that [`simulate`] reads, or from a cluster's past by way of a [`Replay`]. `world`
//! plays it out against the core, and the result is an [`Outcome`].

mod demands;
mod job;
mod machine;
mod meter;
mod outcome;
mod plan;
mod replay;
mod scenario;
#[cfg(test)]
mod tests;
mod trace;
mod waits;
mod workers;
mod world;

use std::path::Path;

use anyhow::{Context, Result, bail};
use tender_policy::{Modules, Policy, Source, autoscale};
use tender_sys::files;

use scenario::Scenario;
use world::World;

pub use outcome::{AgentOutcome, FrameworkOutcome, Outcome, SizeClass, WorkersOutcome};
pub use replay::{Changes, Cluster, Comparison, RealFramework, Replay};
pub use waits::Waits;

const LARGEST_SCENARIO: u64 = 16 << 20;
const LARGEST_TRACE: u64 = 64 << 20;

/// Runs a scenario file, with other policy files than its own where those are given.
pub fn simulate(path: &Path, other_policy: Option<&Path>, other_autoscale: Option<&Path>) -> Result<Outcome> {
    let unusable = |what, path: &Path| format!("cannot use the {what} {}", path.display());
    let read = || Scenario::parse(&files::read_text(path, LARGEST_SCENARIO)?);
    let mut scenario = read().with_context(|| unusable("scenario", path))?;
    let beside = |name: &Path| path.with_file_name("").join(name);

    if let Some(trace) = scenario.trace.take() {
        let file = beside(&trace.file);
        let jobs = || trace.frameworks(&files::read_text(&file, LARGEST_TRACE)?);
        scenario.frameworks.extend(jobs().with_context(|| unusable("trace", &file))?);
    }
    let (policy, notes) = match other_policy.map(Path::to_owned).or(scenario.policy.as_deref().map(beside)) {
        Some(file) => {
            let hadoop_site = scenario.hadoop_site.as_deref().map(beside);
            let slot = scenario.slot.take().map(|slot| slot.0);
            let (document, policy) = Source { hadoop_site, slot }.read(&file)?.compile(&Modules::default())?;
            (policy, document.notes)
        }
        None => (Policy::parse("", &Modules::default())?, Vec::new()),
    };
    let autoscale = match &scenario.autoscale {
        Some(table) => {
            let (text, policy) = autoscale::load(other_autoscale.unwrap_or(&beside(&table.policy)))?;
            table.check(&policy).with_context(|| unusable("scenario", path))?;
            Some(text)
        }
        None if other_autoscale.is_some() => bail!("--autoscale needs a scenario with an [autoscale] table"),
        None => None,
    };
    let plan = scenario.plan(autoscale).with_context(|| unusable("scenario", path))?;
    let mut outcome = World::new(plan, policy)?.run();
    outcome.warnings.splice(..0, notes);
    Ok(outcome)
}
