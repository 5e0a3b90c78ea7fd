//! Every program that the tests run, in one file, chosen by the name under which it is called.

#[path = "../../examples/src/bin/counter.rs"]
mod counter;

#[path = "../../examples/flint/jobs/main.rs"]
mod flint_jobs;
#[path = "../../examples/src/bin/hello.rs"]
mod hello;
mod load;
#[path = "../../examples/src/bin/primes.rs"]
mod primes;
mod puppet;
#[path = "../../examples/src/bin/shortest-first-master.rs"]
mod shortest_first_master;
mod web_copy;

use std::process::{ExitCode, Termination};

use tender_sdk::executor::Executor;

fn main() -> ExitCode {
    flint::init();
    match std::env::args().next().unwrap_or_default().rsplit('/').next() {
        Some("tender") => tender::main(),
        Some("tender-master") => tender_master::main(),
        Some("tender-agent" | "tender-keeper") => tender_agent::main(),
        Some("flint") => flint_jobs::main(),
        Some("counter") => counter::main().report(),
        Some("hello") => hello::main().report(),
        Some("shortest-first-master") => shortest_first_master::main(),
        Some("load") => load::main().report(),
        Some("puppet") => puppet::main().report(),
        Some("web-copy") => web_copy::main().report(),
        Some("primes") => primes::main().report(),
        // That example ships its own file, under that file's name.
        _ if Executor::is_this_process() => primes::main().report(),
        other => panic!("there is no program named {other:?}"),
    }
}
