//! Peers that weigh on a master, for the overload tests and the benchmarks.
//!
//! - `load agents N [RESOURCES]`: so many emulated agents. It prints a line whenever all have registered.
//! - `load frameworks N TASKS PROGRAM`: so many that each keep so many tasks going, from the first line of standard
//!   input on. For each line, it prints how many tasks have started.
//! - `load tasks N`: runs so many empty tasks in the executor `./puppet`, for each line of standard input.
//! - `load flood`: a scheduler that sends calls as fast as it can.
//! - `load deaf`: an open framework that asks for ever more answers, and reads none.

mod agents;
mod frameworks;
mod nuisances;

use anyhow::{Result, bail};
use tender_sdk::Access;

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn main() -> Result<()> {
    let access = Access::discover()?;
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["agents", count] => agents::swarm(&access, count.parse()?, "nothing-useful:1".parse()?).await,
        ["agents", count, resources] => agents::swarm(&access, count.parse()?, resources.parse()?).await,
        ["frameworks", count, tasks, program] => {
            frameworks::crowd(&access, count.parse()?, tasks.parse()?, program).await
        }
        ["tasks", count] => frameworks::churn(&access, count.parse()?).await,
        ["flood"] => nuisances::flood(access).await,
        ["deaf"] => nuisances::deaf(access).await,
        _ => bail!("see the top of load/mod.rs"),
    }
}
