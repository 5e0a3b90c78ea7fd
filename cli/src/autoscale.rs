//! `autoscale`: the workers, why there are so many, and the policy.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Result;
use clap::{Args, Subcommand};
use tender_api as json;
use tender_policy::autoscale;
use tender_sdk::client::Client;
use tender_sdk::client::autoscale::{AutoscaleView, Decision, GroupView, Mode};

use crate::print::{self, plain, resources};

const LATEST: usize = 15;

#[derive(Args)]
pub(crate) struct Options {
    #[command(subcommand)]
    command: Option<Command>,

    /// List all the decisions that the leader remembers
    #[arg(long)]
    all: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Print how an autoscaling policy is understood
    Check {
        /// A Dataproc autoscaling policy's YAML
        file: PathBuf,
    },
    /// Put an autoscaling policy in force
    Apply {
        /// A Dataproc autoscaling policy's YAML
        file: PathBuf,
    },
    /// Print the autoscaling policy in force
    Show,
    /// Remove the autoscaling policy. The workers stay
    Off,
}

pub(crate) async fn run(options: Options, access: impl FnOnce() -> Result<tender_sdk::Access>) -> Result<()> {
    let change = match &options.command {
        Some(Command::Check { file }) => return Ok(write!(io::stdout(), "{}", autoscale::load(file)?.1)?),
        Some(Command::Apply { file }) => Some(Some(autoscale::load(file)?.0)),
        Some(Command::Off) => Some(None),
        Some(Command::Show) | None => None,
    };
    let view = crate::with_client(access()?, async |client: &mut Client| {
        if let Some(text) = change {
            client.set_autoscale(text).await?;
        }
        Ok(client.autoscale().await?)
    })
    .await?;
    match options.command {
        None if options.json => print::json(&json::Autoscale::from(*view))?,
        None => describe(&view, options.all)?,
        Some(Command::Show) if view.text.is_empty() => {
            writeln!(io::stdout(), "# There is no autoscaling policy.")?;
        }
        Some(Command::Show) => writeln!(io::stdout(), "{}", view.text.trim_end())?,
        Some(_) => warn(&view, &mut io::stderr())?,
    }
    Ok(())
}

fn warn(view: &AutoscaleView, out: &mut impl Write) -> io::Result<()> {
    view.warnings.iter().try_for_each(|warning| writeln!(out, "warning: {}", plain(warning)))
}

fn describe(view: &AutoscaleView, all: bool) -> io::Result<()> {
    let mut out = io::stdout();
    let next =
        view.next_decision.map_or("The next period begins when the workers have joined.".into(), |at| {
            let left = SystemTime::from(at).duration_since(SystemTime::now()).unwrap_or_default();
            format!("The next decision is in {:.0}s.", left.as_secs_f64().ceil())
        });
    match view.mode {
        Mode::Off => writeln!(out, "Autoscaling is off; `tender autoscale apply FILE` turns it on.")?,
        Mode::DryRun => writeln!(out, "Autoscaling is in a dry run. {next}")?,
        Mode::On => writeln!(out, "Autoscaling is on. {next}")?,
    }
    if view.mode != Mode::Off || view.groups.iter().any(|group| group.workers != [0; 5]) {
        writeln!(out)?;
        let row = |GroupView { group, min, max, weight, size, workers }: &GroupView| {
            let [starting, up, draining, stopping, held] = workers.map(|count| count.to_string());
            let [min, max, weight] = [min, max, weight].map(u64::to_string);
            [
                group.to_string(),
                min,
                max,
                weight,
                starting,
                up,
                draining,
                stopping,
                held,
                resources(size.iter()),
            ]
        };
        let header =
            ["GROUP", "MIN", "MAX", "WEIGHT", "STARTING", "UP", "DRAINING", "STOPPING", "HELD", "SIZE"];
        print::table(header, view.groups.iter().map(row))?;
    }
    if !view.decisions.is_empty() {
        writeln!(out)?;
        let skipped = if all { 0 } else { view.decisions.len().saturating_sub(LATEST) };
        print_decisions("AGE", &view.decisions[skipped..], |decision| print::age(decision.at))?;
    }
    warn(view, &mut out)
}

pub(crate) fn print_decisions(
    when: &str,
    decisions: &[Decision],
    time: impl Fn(&Decision) -> String,
) -> io::Result<()> {
    let row = |decision: &Decision| {
        let [workers, needed, pending, used, blocked, unfit] =
            decision.inputs.as_ref().map_or_else(Default::default, |it| {
                let [workers, needed, blocked, unfit] =
                    [it.workers, it.needed, it.blocked, it.unfit].map(|n| n.to_string());
                [workers, needed, resources(it.pending.iter()), resources(it.used.iter()), blocked, unfit]
            });
        [
            time(decision),
            decision.change_in_words(),
            workers,
            needed,
            pending,
            used,
            blocked,
            unfit,
            decision.why.clone(),
        ]
    };
    print::table(
        [when, "CHANGE", "WORKERS", "NEEDED", "PENDING", "USED", "BLOCKED", "UNFIT", "WHY"],
        decisions.iter().map(row),
    )
}
