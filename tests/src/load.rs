//! Peers that weigh on a master, for the overload tests and the benchmarks.
//!
//! - `load agents N [RESOURCES]`: so many emulated agents. It prints a line whenever all have registered.
//! - `load frameworks N`: so many that run `true` for ever. For each line of standard input, it prints how many tasks
//!   have finished.
//! - `load flood`: a scheduler that sends calls as fast as it can.
//! - `load deaf`: an open framework that asks for ever more answers, and reads none.
//! - `load tasks N`: runs so many empty tasks in the executor `./puppet`, for each line of standard input.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tender_protocol::io::{Control, Seeker, login_name, write_frame};
use tender_protocol::messages::Role;
use tender_protocol::messages::scheduler::{Call, Claim, FrameworkInfo, Notice, Subscription};
use tender_protocol::{AgentId, DemandId, TaskId, TaskKind, Tenure, Term, codec};
use tender_sdk::{Access, Command, Demand, Event, Framework, Scheduler, Task, TaskState};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::task::JoinSet;

use crate::emulator;

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn main() -> Result<()> {
    let (access, arguments) = (Access::discover()?, Vec::from_iter(std::env::args().skip(1)));
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["agents", count] => emulator::swarm(access, count.parse()?, "nothing-useful:1".parse()?).await,
        ["agents", count, resources] => emulator::swarm(access, count.parse()?, resources.parse()?).await,
        ["frameworks", count] => crowd(access, count.parse()?).await,
        ["flood"] => flood(access).await,
        ["deaf"] => deaf(access).await,
        ["tasks", count] => churn(&access, count.parse()?).await,
        _ => bail!("see the top of load.rs"),
    }
}

/// Gives the first id that its tasks can have, too.
async fn subscribe(seeker: &mut Seeker, name: &str) -> Result<(Control, TaskId)> {
    let (_link, mut control) = seeker.leader().await?;
    let (pool, user, priority, labels, patience) = Default::default();
    let (name, login, failover_timeout) = (name.parse()?, login_name(), Duration::ZERO);
    let key = std::process::id().into();
    let info = FrameworkInfo {
        is_service: false,
        name,
        pool,
        user,
        login,
        failover_timeout,
        priority,
        labels,
        patience,
        key,
        alias: None,
    };
    write_frame(&mut control.send, &Call::Subscribe(Subscription::New(info))).await?;
    let Notice::Subscribed(instance) = control.receive.read().await? else { bail!("it is not subscribed") };
    println!("subscribed");
    Ok((control, TaskId { framework: instance.framework, incarnation: instance.incarnation, number: 0 }))
}

/// Until the master closes the connection.
async fn repeat(mut control: Control, calls: &[Call]) -> Result<()> {
    let mut frames = Vec::new();
    calls.iter().cycle().take(1024).for_each(|call| codec::append_frame(call, &mut frames));
    loop {
        control.send.write_all(&frames).await?;
    }
}

async fn flood(access: Access) -> Result<()> {
    let mut seeker = Seeker::start(access, Role::Scheduler, Term(0));
    let (control, _) = subscribe(&mut seeker, "flood").await?;
    let (constraints, preferred) = Default::default();
    let demand = tender_protocol::Demand { tasks: 1000, shape: "gpus:1".parse()?, constraints, preferred };
    repeat(control, &[Call::Declare(DemandId(0), demand), Call::Revive, Call::Withdraw(DemandId(0))]).await
}

async fn deaf(access: Access) -> Result<()> {
    let mut seeker = Seeker::start(access, Role::Scheduler, Term(0));
    let (control, task) = subscribe(&mut seeker, "deaf").await?;
    let tenure = Tenure { agent: AgentId(u64::MAX), epoch: 1 };
    let claim =
        Claim { task: TaskId { number: u64::MAX, ..task }, kind: TaskKind::Command, tenure, gang: None };
    repeat(control, &[Call::Open, Call::Reconcile(claim)]).await
}

async fn churn(access: &Access, count: u64) -> Result<()> {
    const AT_ONCE: u64 = 1000;
    let (scheduler, mut events) = Scheduler::connect(access, Framework::new("churn")).await?;
    scheduler.declare(Demand::new(1, "cpus:1".parse()?))?;
    let Event::Offer(offer) = events.next().await? else { bail!("no offer came") };
    let puppet = std::path::absolute("puppet")?.display().to_string();
    let executor = offer.accept([Task::executor(Command::new(puppet))])[0];
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while lines.next_line().await?.is_some() {
        let (mut launched, mut finished) = (0, 0);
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

async fn crowd(access: Access, count: usize) -> Result<()> {
    let (mut frameworks, finished) = (JoinSet::new(), Arc::new(AtomicUsize::new(0)));
    (0..count).for_each(|number| _ = frameworks.spawn(keep_busy(access.clone(), number, finished.clone())));
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    loop {
        tokio::select! {
            ended = frameworks.join_next() => return ended.context("there are no frameworks")??,
            line = lines.next_line() => match line? {
                Some(_) => println!("{}", finished.load(Ordering::Relaxed)),
                None => return Ok(()),
            },
        }
    }
}

async fn keep_busy(access: Access, number: usize, finished: Arc<AtomicUsize>) -> Result<()> {
    const AT_ONCE: u64 = 20;
    const POOLS: usize = 10;
    let framework = Framework::new(format!("busy-{number}")).pool(format!("team-{}", number % POOLS));
    let (scheduler, mut events) = Scheduler::connect(&access, framework).await?;
    let demand = scheduler.declare(Demand::new(AT_ONCE, "cpus:1;mem:128".parse()?))?;
    loop {
        match events.next().await? {
            Event::Offer(offer) => {
                let tasks = vec![Task::command(Command::new("true")); offer.tasks()];
                offer.accept(tasks);
            }
            Event::Status(status) if status.state.is_terminal() => {
                finished.fetch_add((status.state == TaskState::Finished).into(), Ordering::Relaxed);
                scheduler.want_more(demand, 1);
            }
            _ => {}
        }
    }
}
