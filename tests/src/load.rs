//! Peers that weigh on a master, for the overload tests and `benchmarks/bench_faults.py`.
//!
//! - `load agents N`: so many agents that register and do nothing more. It prints a line whenever all have.
//! - `load flood`: a scheduler that sends calls as fast as it can.
//! - `load deaf`: an open framework that asks for ever more answers, and reads none.
//! - `load tasks N`: runs so many empty tasks in the executor `./puppet`, for each line of standard input.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use tender_protocol::io::{Backoff, Control, Dialled, Seeker, login_name, quic, write_frame};
use tender_protocol::messages::agent::{AgentInfo, Registration, ToAgent, ToMaster};
use tender_protocol::messages::scheduler::{Call, Claim, FrameworkInfo, Notice, Subscription};
use tender_protocol::messages::{Greeting, Hello, Role, Secret, VERSIONS};
use tender_protocol::{AgentId, DemandId, TaskId, TaskKind, Tenure, Term, codec};
use tender_sdk::{Access, Command, Demand, Event, Framework, Scheduler, Task, TaskState};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::task::JoinSet;

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn main() -> Result<()> {
    let (access, arguments) = (Access::discover()?, Vec::from_iter(std::env::args().skip(1)));
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["agents", count] => swarm(access, count.parse()?).await,
        ["flood"] => flood(access).await,
        ["deaf"] => deaf(access).await,
        ["tasks", count] => churn(&access, count.parse()?).await,
        _ => bail!("see the top of load.rs"),
    }
}

async fn swarm(access: Access, count: usize) -> Result<()> {
    // An endpoint has megabytes of buffers, so the agents share a few, each on an address of its own.
    let endpoint = |host| quic::endpoint(([127, 0, 1, host], 0).into(), Default::default(), None);
    let endpoints = (1..=50).map(endpoint).collect::<Result<Vec<_>, _>>()?;
    let (master, config) = (access.masters()[0].parse()?, quic::client_config(&access)?);
    let hello = Hello { versions: VERSIONS, token: access.token().clone(), role: Role::Agent, term: Term(0) };
    let (mut agents, registered) = (JoinSet::new(), Arc::new(AtomicUsize::new(0)));
    for (number, endpoint) in (0..count).zip(endpoints.iter().cycle()) {
        let (endpoint, config, hello, registered) =
            (endpoint.clone(), config.clone(), hello.clone(), registered.clone());
        let registration = registration(format!("swarm-{number}"))?;
        agents.spawn(async move {
            let mut backoff = Backoff::default();
            loop {
                if let Ok(dialled) = Dialled::through(endpoint.clone(), master, config.clone()).await
                    && let Ok(_control) = register(&dialled, &hello, &registration).await
                {
                    if registered.fetch_add(1, Ordering::Relaxed) % count == count - 1 {
                        println!("all registered");
                    }
                    dialled.connection().closed().await;
                    backoff = Backoff::default();
                }
                backoff.wait().await;
            }
        });
    }
    agents.join_next().await.context("there are no agents")?.map_err(Into::into)
}

fn registration(name: String) -> Result<ToMaster> {
    let info = AgentInfo {
        name: name.parse()?,
        host: name.parse()?,
        total: "nothing-useful:1".parse()?,
        reserved: Default::default(),
        attributes: Default::default(),
        only_user: None,
        sandboxes: "/".into(),
    };
    Ok(ToMaster::Register(Box::new(Registration {
        key: Secret(name),
        incarnation: 1,
        forgetful: false,
        info,
    })))
}

async fn register(dialled: &Dialled, hello: &Hello, registration: &ToMaster) -> Result<Control> {
    let mut control = dialled.open(hello).await?;
    while let Greeting::Standby(_) = control.receive.read().await? {}
    write_frame(&mut control.send, registration).await?;
    control.receive.read::<ToAgent>().await?;
    Ok(control)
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
