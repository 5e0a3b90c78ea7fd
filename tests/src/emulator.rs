//! Agents that speak the real protocol, each on a connection of its own, and start no process. A task whose program is
//! `true` finishes at once, and any other runs until it is killed. They forget their tasks when they reconnect.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use tender_protocol::io::{Access, Backoff, Clock, Control, Dialled, quic, write_frame};
use tender_protocol::messages::agent::{AgentInfo, Registration, ToAgent, ToMaster};
use tender_protocol::messages::{Greeting, Hello, Role, Secret, VERSIONS};
use tender_protocol::{Resources, Status, TaskState, Term, Work};
use tokio::task::JoinSet;

pub(crate) async fn swarm(access: Access, count: usize, each: Resources) -> Result<()> {
    // An endpoint has megabytes of buffers, so the agents share a few, each on an address of its own.
    let endpoint = |host| quic::endpoint(([127, 0, 1, host], 0).into(), Default::default(), None);
    let endpoints = (1..=50).map(endpoint).collect::<Result<Vec<_>, _>>()?;
    let (master, config) = (access.masters()[0].parse()?, quic::client_config(&access)?);
    let hello = Hello { versions: VERSIONS, token: access.token().clone(), role: Role::Agent, term: Term(0) };
    let (mut agents, registered) = (JoinSet::new(), Arc::new(AtomicUsize::new(0)));
    for (number, endpoint) in (0..count).zip(endpoints.iter().cycle()) {
        let (endpoint, config, hello, registered) =
            (endpoint.clone(), config.clone(), hello.clone(), registered.clone());
        let registration = registration(format!("swarm-{number}"), each.clone())?;
        agents.spawn(async move {
            let mut backoff = Backoff::default();
            loop {
                if let Ok(dialled) = Dialled::through(endpoint.clone(), master, config.clone()).await
                    && let Ok(control) = register(&dialled, &hello, &registration).await
                {
                    if registered.fetch_add(1, Ordering::Relaxed) % count == count - 1 {
                        println!("all registered");
                    }
                    let _ = serve(control).await;
                    backoff = Backoff::default();
                }
                backoff.wait().await;
            }
        });
    }
    agents.join_next().await.context("there are no agents")?.map_err(Into::into)
}

fn registration(name: String, total: Resources) -> Result<ToMaster> {
    let info = AgentInfo {
        name: name.parse()?,
        host: name.parse()?,
        total,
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

async fn serve(mut control: Control) -> Result<()> {
    let clock = Clock::start();
    loop {
        let (task, sequence, state) = match control.receive.read().await? {
            ToAgent::Launch { task, .. } => match &task.work {
                Work::Command(process) if process.program == "true" => (task.id, 1, TaskState::Finished),
                _ => (task.id, 1, TaskState::Running),
            },
            ToAgent::Kill(task) => (task, 2, TaskState::Killed),
            _ => continue,
        };
        let status =
            Status { task, sequence, state, reason: None, at: clock.now(), data: Default::default() };
        write_frame(&mut control.send, &ToMaster::Status(status)).await?;
    }
}
