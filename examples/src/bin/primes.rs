//! A framework with an executor of its own: it counts the primes below ten million.
//!
//! One program is both sides. The scheduler uploads it to the agents, starts up to four copies as executors, and
//! gives each a new range whenever it has finished one. Ranges whose executor dies go to another.
//!
//! Start `tender dev`, and then `cargo run --release -p tender-examples --bin primes`.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Result, bail};
use tender_sdk::executor::{self, Executor};
use tender_sdk::{Access, Demand, Event, Framework, Reason, Scheduler, Task, TaskId, TaskState};

const LIMIT: u64 = 10_000_000;
const STEP: u64 = 100_000;
const EXECUTORS: u64 = 4;

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn main() -> Result<()> {
    if Executor::is_this_process() {
        return execute().await;
    }
    let (scheduler, events) = Scheduler::connect(&Access::discover()?, Framework::new("primes")).await?;
    let primes = schedule(&scheduler, events).await;
    if primes.is_ok() {
        scheduler.finish().await?;
    } else {
        scheduler.fail(1).await?;
    }
    println!("{} primes are below {LIMIT}", primes?);
    Ok(())
}

/// The scheduler's side: gives out the ranges, and adds up their counts.
async fn schedule(scheduler: &Scheduler, mut events: tender_sdk::Events) -> Result<u64> {
    let executor = Task::executor(scheduler.ship_this_program().await?);
    let demand = scheduler.declare(Demand::new(EXECUTORS, "cpus:1;mem:64".parse()?))?;

    let mut starts: Vec<u64> = (0..LIMIT).step_by(STEP as usize).collect();
    let mut idle: Vec<TaskId> = Vec::new();
    // For each task, its executor and the start of its range.
    let mut assigned: HashMap<TaskId, (TaskId, u64)> = HashMap::new();
    let mut primes = 0;
    while !starts.is_empty() || !assigned.is_empty() {
        match events.next().await? {
            Event::Offer(offer) => {
                let executors = vec![executor.clone(); offer.tasks()];
                idle.extend(offer.accept(executors));
            }
            Event::Message { executor, data, .. } => {
                eprintln!("{executor}: {}", String::from_utf8_lossy(&data));
            }
            Event::Status(status) if status.state.is_terminal() => {
                match (assigned.remove(&status.task), status.state) {
                    (Some((executor, _)), TaskState::Finished) => {
                        primes += number(&status.data)?;
                        idle.push(executor);
                    }
                    (Some(_), TaskState::Failed) if status.reason != Some(Reason::ExecutorEnded) => {
                        bail!("{status}")
                    }
                    (Some((executor, start)), _) => {
                        starts.push(start);
                        idle.push(executor);
                    }
                    (None, TaskState::Failed | TaskState::Invalid) => {
                        bail!("the executor {status}")
                    }
                    (None, _) => {
                        idle.retain(|&executor| executor != status.task);
                        scheduler.want_more(demand, 1);
                    }
                }
            }
            _ => {}
        }
        while let Some(&start) = starts.last()
            && let Some(executor) = idle.pop()
        {
            // It fails only for an executor that has ended.
            if let Ok(task) = scheduler.assign(executor, start.to_be_bytes().to_vec()) {
                assigned.insert(task, (executor, start));
                starts.pop();
            }
        }
    }
    Ok(primes)
}

/// The executor's side: counts the primes in each range that it is given.
async fn execute() -> Result<()> {
    let (executor, mut events) = Executor::connect().await?;
    executor.send(format!("ready as process {}", std::process::id()))?;
    loop {
        if let executor::Event::Task(task) = events.next().await? {
            let start = number(task.data())?;
            // Off the runtime's thread, so that the connection is served meanwhile.
            tokio::task::spawn_blocking(move || {
                task.finish(count_primes(start..start + STEP).to_be_bytes().to_vec());
            });
        }
    }
}

fn number(data: &[u8]) -> Result<u64> {
    Ok(u64::from_be_bytes(data.try_into().context("expected eight bytes")?))
}

/// Counts with a sieve of Eratosthenes over the range alone.
fn count_primes(range: Range<u64>) -> u64 {
    let mut is_prime: Vec<bool> = range.clone().map(|number| number >= 2).collect();
    for factor in 2..=range.end.isqrt() {
        let first_multiple = range.start.next_multiple_of(factor).max(factor * factor);
        for multiple in (first_multiple..range.end).step_by(factor as usize) {
            is_prime[(multiple - range.start) as usize] = false;
        }
    }
    is_prime.into_iter().map(u64::from).sum()
}
