//! Frameworks on the SDK that keep a master busy.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, bail, ensure};
use tender_sdk::{Access, Command, Demand, Event, Events, Framework, Scheduler, Task, TaskState};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::task::JoinSet;

const FRAMEWORKS_PER_POOL: usize = 10;

pub(super) async fn churn(access: &Access, count: u64) -> Result<()> {
    const AT_ONCE: u64 = 1000;
    let (scheduler, mut events) = Scheduler::connect(access, Framework::new("churn")).await?;
    scheduler.declare(Demand::new(1, "cpus:1".parse()?))?;
    let Event::Offer(offer) = events.next().await? else { bail!("no offer came") };
    let puppet = std::path::absolute("puppet")?.display().to_string();
    let executor = offer.accept([Task::executor(Command::new(puppet))])[0];
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while lines.next_line().await?.is_some() {
        let mut launched = 0;
        let mut finished = 0;
        while finished < count {
            while launched < count.min(finished + AT_ONCE) {
                scheduler.assign(executor, "")?;
                launched += 1;
            }
            if let Event::Status(status) = events.next().await?
                && status.state.is_terminal()
            {
                ensure!(status.state == TaskState::Finished, "{status}");
                finished += 1;
            }
        }
        println!("done");
    }
    Ok(scheduler.finish().await?)
}

pub(super) async fn crowd(access: &Access, count: usize, at_once: u64, program: &str) -> Result<()> {
    tender_sys::raise_descriptor_limit();
    let mut frameworks = JoinSet::new();
    let started = Arc::new(AtomicUsize::new(0));
    let mut connected = Vec::new();
    for number in 0..count {
        let pool = format!("team-{}", number / FRAMEWORKS_PER_POOL);
        connected
            .push(Scheduler::connect(access, Framework::new(format!("busy-{number}")).pool(pool)).await?);
    }
    println!("subscribed");
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Some(_line) = tokio::select! {
        Some(ended) = frameworks.join_next() => return ended?,
        line = lines.next_line() => line?,
    } {
        for (scheduler, events) in connected.drain(..) {
            let task = Task::command(Command::new(program));
            frameworks.spawn(keep_busy(scheduler, events, task, at_once, started.clone()));
        }
        println!("{}", started.load(Ordering::Relaxed));
    }
    Ok(())
}

/// An emulated agent reports once on a task that it starts: that it runs, or that it has finished.
async fn keep_busy(
    scheduler: Scheduler,
    mut events: Events,
    task: Task,
    at_once: u64,
    started: Arc<AtomicUsize>,
) -> Result<()> {
    let demand = scheduler.declare(Demand::new(at_once, "cpus:1;mem:128".parse()?))?;
    loop {
        match events.next().await.context("a framework has ended")? {
            Event::Offer(offer) => {
                let tasks = vec![task.clone(); offer.tasks()];
                offer.accept(tasks);
            }
            Event::Status(status) => {
                if matches!(status.state, TaskState::Running | TaskState::Finished) {
                    started.fetch_add(1, Ordering::Relaxed);
                }
                if status.state.is_terminal() {
                    scheduler.want_more(demand, 1);
                }
            }
            _ => {}
        }
    }
}
