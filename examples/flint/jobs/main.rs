//! `flint`: four jobs, each an ordinary program of the Flint library.

mod input;
mod logistic;
mod output;
mod pagerank;
mod sort;
mod word;
mod wordcount;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use flint::{Flint, Options};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

const EXAMPLES: &str = "Examples:
  # Print the ten most frequent words, on this machine with two executors
  flint --local 2 wordcount --top 10 book.txt
  # Rank a graph's nodes on the cluster, with eight executors
  flint --executors 8 pagerank edges.txt --output ranks.txt";

/// Run a data-parallel job on a Tender cluster
#[derive(Parser)]
#[command(name = "flint", version, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    job: Job,

    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Job {
    /// Count words, and print `word<TAB>count`, the most frequent first
    #[command(after_help = "Example:\n  flint --local 2 wordcount --top 10 book.txt")]
    Wordcount(wordcount::Job),
    /// Rank the nodes of a graph of `source target` lines, and print `node<TAB>rank`, the highest first
    #[command(after_help = "Example:\n  flint --local 2 pagerank --header edges.csv.gz")]
    Pagerank(pagerank::Job),
    /// Sort lines by their bytes
    #[command(after_help = "Example:\n  flint --local 2 sort lines.txt --output sorted.txt")]
    Sort(sort::Job),
    /// Fit a logistic regression to `label feature...` or LIBSVM lines, and print its weights
    #[command(after_help = "Example:\n  flint --local 2 logistic --iterations 50 points.txt")]
    Logistic(logistic::Job),
}

pub(crate) fn main() -> ExitCode {
    flint::init();
    // The SDK warns when it loses the master.
    let warnings = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
    tracing_subscriber::registry()
        .with(warnings)
        .with(Targets::new().with_target("tender", LevelFilter::WARN))
        .init();

    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(Arguments { job, mut options }: Arguments) -> Result<()> {
    let (input, output) = match &job {
        Job::Wordcount(job) => (&job.input, job.output.file()),
        Job::Pagerank(job) => (&job.table.input, job.output.file()),
        Job::Sort(job) => (&job.input, job.output.file()),
        Job::Logistic(job) => (&job.table.input, None),
    };
    options.inputs = input.on_this_machine();
    options.results.extend(output.map(PathBuf::from));
    let is_quiet = options.quiet;
    let flint = Flint::start(options)?;
    let outcome = match job {
        Job::Wordcount(job) => job.run(&flint),
        Job::Pagerank(job) => job.run(&flint),
        Job::Sort(job) => job.run(&flint),
        Job::Logistic(job) => job.run(&flint, is_quiet),
    };
    // The reader, such as `head`, may have had enough.
    let is_unread =
        |error: &anyhow::Error| error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe);
    let outcome = outcome.or_else(|error| if is_unread(&error) { Ok(()) } else { Err(error) });
    flint.set_outcome(outcome.is_ok());
    outcome
}
