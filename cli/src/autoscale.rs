//! `autoscale`: the workers, why there are so many, and the policy.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use clap::{Args, Subcommand};
use tender_api as json;
use tender_policy::autoscale;
use tender_sdk::client::autoscale::{AutoscaleView, Decision, GroupView, Inputs, Mode, WorkerState};

use crate::print::{self, Column, Format, or_blank, plain, resources};
use crate::{access, with_client};

/// How many of the latest decisions are listed without `--all`.
const DECISIONS_LISTED: usize = 15;

/// The flags of `tender autoscale`.
#[derive(Args)]
pub(crate) struct Options {
    #[command(subcommand)]
    command: Option<Command>,

    /// List every decision that the leader remembers, and not only the latest
    #[arg(long)]
    all: bool,

    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Command {
    /// Check an autoscaling policy, and print how Tender reads it
    Check {
        /// The autoscaling policy: a YAML file in Google Dataproc's format
        file: PathBuf,
    },
    /// Apply an autoscaling policy to the cluster
    Apply {
        /// The autoscaling policy: a YAML file in Google Dataproc's format
        file: PathBuf,
    },
    /// Print the cluster's autoscaling policy
    Show,
    /// Turn autoscaling off. The worker machines keep running
    Off,
}

pub(crate) async fn run(options: Options, access_file: Option<&Path>) -> Result<()> {
    let change = match &options.command {
        Some(Command::Check { file }) => return Ok(write!(io::stdout(), "{}", autoscale::load(file)?.1)?),
        Some(Command::Apply { file }) => Some(Some(autoscale::load(file)?.0)),
        Some(Command::Off) => Some(None),
        Some(Command::Show) | None => None,
    };
    let view = with_client(access(access_file)?, async |client| {
        if let Some(text) = change {
            client.set_autoscale(text).await?;
        }
        Ok(client.autoscale().await?)
    })
    .await?;
    match options.command {
        None if options.format.json => print::json(&json::Autoscale::from(*view))?,
        None => describe(&view, options.all)?,
        Some(Command::Show) if view.text.is_empty() => {
            writeln!(io::stdout(), "# There is no autoscaling policy.")?;
        }
        Some(Command::Show) => writeln!(io::stdout(), "{}", view.text.trim_end())?,
        Some(_) => warn(&view, io::stderr())?,
    }
    Ok(())
}

fn warn(view: &AutoscaleView, out: impl Write) -> Result<()> {
    print::warnings(out, view.warnings.iter().map(|warning| plain(warning)))
}

/// Prints the autoscaler's mode, its groups of workers and its decisions.
fn describe(view: &AutoscaleView, all: bool) -> Result<()> {
    let mut out = io::stdout();
    let next =
        view.next_decision.map_or("The next period begins when the workers have joined.".into(), |at| {
            let left = SystemTime::from(at).duration_since(SystemTime::now()).unwrap_or_default();
            format!("The next decision is in {:.0}s.", left.as_secs_f64().ceil())
        });
    match view.mode {
        Mode::Off => writeln!(out, "Autoscaling is off; `tender autoscale apply FILE` turns it on.")?,
        Mode::DryRun => {
            writeln!(out, "Autoscaling is in a dry run, so no worker is started or stopped. {next}")?;
        }
        Mode::On => writeln!(out, "Autoscaling is on. {next}")?,
    }
    if view.mode != Mode::Off || view.groups.iter().any(|group| group.workers != [0; 5]) {
        writeln!(out)?;
        let columns: &[Column<GroupView>] = &[
            ("GROUP", |group| group.group.to_string()),
            ("MIN", |group| group.min.to_string()),
            ("MAX", |group| group.max.to_string()),
            ("WEIGHT", |group| group.weight.to_string()),
            ("STARTING", |group| group.workers[WorkerState::Starting as usize].to_string()),
            ("UP", |group| group.workers[WorkerState::Up as usize].to_string()),
            ("DRAINING", |group| group.workers[WorkerState::Draining as usize].to_string()),
            ("STOPPING", |group| group.workers[WorkerState::Stopping as usize].to_string()),
            ("HELD", |group| group.workers[WorkerState::Held as usize].to_string()),
            ("SIZE", |group| resources(group.size.iter())),
        ];
        print::table(&view.groups, columns)?;
    }
    if !view.decisions.is_empty() {
        writeln!(out)?;
        let skipped = if all { 0 } else { view.decisions.len().saturating_sub(DECISIONS_LISTED) };
        print_decisions(&view.decisions[skipped..], ("AGE", |decision| print::age(decision.at)))?;
    }
    warn(view, out)
}

/// Prints a table of decisions, whose first column says `when` each was made.
pub(crate) fn print_decisions(decisions: &[Decision], when: Column<Decision>) -> Result<()> {
    let columns: &[Column<Decision>] = &[
        when,
        ("CHANGE", Decision::change_in_words),
        ("WORKERS", |decision| input(decision, |inputs| inputs.workers)),
        ("NEEDED", |decision| input(decision, |inputs| inputs.needed)),
        ("PENDING", |decision| input(decision, |inputs| resources(inputs.pending.iter()))),
        ("USED", |decision| input(decision, |inputs| resources(inputs.used.iter()))),
        ("BLOCKED", |decision| input(decision, |inputs| inputs.blocked)),
        ("UNFIT", |decision| input(decision, |inputs| inputs.unfit)),
        ("WHY", |decision| decision.why.clone()),
    ];
    print::table(decisions, columns)
}

/// The cell for one of a decision's inputs. Only a decision that ends a cooldown period has any.
fn input<T: ToString>(decision: &Decision, select: fn(&Inputs) -> T) -> String {
    or_blank(decision.inputs.as_ref().map(select))
}
