//! Runs empty Flint tasks and prints how many, for `benchmarks/bench_flint.py`.

use clap::Parser;
use flint::{Flint, Options};

#[derive(Parser)]
struct Arguments {
    tasks: usize,

    #[command(flatten)]
    options: Options,
}

fn main() -> Result<(), flint::Error> {
    flint::init();
    let Arguments { tasks, options } = Arguments::parse();
    println!("{}", Flint::start(options)?.parallelize(1..=tasks, tasks).count()?);
    Ok(())
}
