//! Schedulers that misbehave in ways that the SDK cannot.

use std::time::Duration;

use anyhow::{Result, bail};
use tender_net::{Access, Control, LeaderDiscovery};
use tender_protocol::messages::PeerKind;
use tender_protocol::messages::scheduler::{Call, Claim, FrameworkInfo, Notice, Subscription};
use tender_protocol::{AgentEpoch, AgentId, DemandId, TaskId, TaskKind, Term, codec};
use tender_sys::login_name;

/// Gives the first id that its tasks can have, too.
async fn subscribe(discovery: &mut LeaderDiscovery, name: &str) -> Result<(Control, TaskId)> {
    let (_link, mut control) = discovery.leader().await?;
    let name = name.parse()?;
    let login = login_name();
    let failover_timeout = Duration::ZERO;
    let key = std::process::id().into();
    let info = FrameworkInfo {
        is_service: false,
        name,
        pool: None,
        user: None,
        login,
        failover_timeout,
        priority: Default::default(),
        labels: Default::default(),
        agent_wait: Default::default(),
        key,
        alias: None,
    };
    control.send.write(&Call::Subscribe(Subscription::New(info))).await?;
    let Notice::Subscribed(instance, _) = control.receive.read().await? else {
        bail!("it is not subscribed")
    };
    println!("subscribed");
    Ok((control, TaskId { framework: instance.framework, incarnation: instance.incarnation, number: 0 }))
}

/// Until the master closes the connection.
async fn repeat(mut control: Control, calls: &[Call]) -> Result<()> {
    let mut frames = Vec::new();
    let version = control.send.version();
    for call in calls.iter().cycle().take(1024) {
        codec::append_frame(version, call, &mut frames)?;
    }
    loop {
        control.send.stream().write_all(&frames).await?;
    }
}

pub(super) async fn flood(access: Access) -> Result<()> {
    let mut discovery = LeaderDiscovery::start(access, PeerKind::Scheduler, Term(0));
    let (control, _) = subscribe(&mut discovery, "flood").await?;
    let demand = tender_protocol::Demand::new(1000, "gpus:1".parse()?);
    repeat(control, &[Call::Declare(DemandId(0), demand), Call::Revive, Call::Withdraw(DemandId(0))]).await
}

pub(super) async fn deaf(access: Access) -> Result<()> {
    let mut discovery = LeaderDiscovery::start(access, PeerKind::Scheduler, Term(0));
    let (control, task) = subscribe(&mut discovery, "deaf").await?;
    let epoch = AgentEpoch { agent: AgentId(u64::MAX), number: 1 };
    let claim =
        Claim { task: TaskId { number: u64::MAX, ..task }, kind: TaskKind::Command, epoch, gang: None };
    repeat(control, &[Call::Open, Call::Reconcile(claim)]).await
}
