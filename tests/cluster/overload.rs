//! Peers that weigh on the master, while another gets its work done. `benchmarks/bench_faults.py` times that.

use std::time::Duration;

use quinn::ConnectionError;
use tender_net::{Dialled, LeaderDiscovery, quic};
use tender_protocol::messages::request::{Follow, Read, Target};
use tender_protocol::messages::{Greeting, Hello, PeerKind, VERSIONS};
use tender_protocol::{AgentId, Output, Term, limits};

use crate::harness::{PATIENCE, Scratch, until};

#[test]
fn work_goes_on_beside_a_framework_that_floods_and_one_that_never_reads() {
    let scratch = Scratch::new();
    let _daemons = [scratch.master("--offer-timeout 1s"), scratch.agent("a1", "")];
    let nuisances = ["flood", "deaf"].map(|kind| scratch.start(&format!("load {kind}")));
    for nuisance in &nuisances {
        until(|| nuisance.stdout(), "subscribed\n");
    }
    assert_eq!(scratch.ok("tender run --count 20 -- echo x"), "x\n".repeat(20));
    assert!(scratch.column("frameworks", "name").contains(&"flood".to_owned()));
}

#[tokio::test(flavor = "multi_thread")]
async fn readers_that_stall_keep_no_status_from_the_master() {
    const READERS: u64 = 2 * limits::AGENT_STREAMS as u64;
    let (scratch, _daemons) = Scratch::with_cluster();
    scratch.ok("tender run --quiet -- head -c 4M /dev/zero");
    let task = scratch.column("tasks --all", "id")[0].parse().unwrap();
    let agent: AgentId = scratch.column("agents", "id")[0].parse().unwrap();
    let mut discovery = LeaderDiscovery::start(scratch.access("access.toml"), PeerKind::Client, Term(0));
    let (link, _control) = discovery.leader().await.unwrap();
    let mut unread = Vec::new();
    for reader in 1..=READERS {
        let read = Read { task, target: Target::Log(Output::Stdout, Follow::No), from: 0 };
        unread.push(tokio::time::timeout(PATIENCE, link.read(agent, read)).await.unwrap().unwrap());
        until(|| link.connection().stats().udp_rx.bytes >= reader << 20, true);
    }
    assert_eq!(scratch.ok("tender run -- echo heard"), "heard\n");
}

#[test]
fn more_agents_than_there_are_places_for_strangers_all_come_back_at_once() {
    let (scratch, [master, _agent]) = Scratch::with_cluster();
    let swarm = scratch.swarm(&(limits::UNAUTHENTICATED + 100).to_string());
    drop(master);
    let _master = scratch.master("");
    until(|| swarm.stdout().lines().count() >= 2, true);
    until(|| scratch.column("agents", "connected").iter().all(|connected| connected == "true"), true);
    scratch.ok("tender run -- true");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_that_shows_no_token_is_closed() {
    let scratch = Scratch::new();
    let _master = scratch.master("");
    let config = quic::client_config(&scratch.access("access.toml")).unwrap();
    let stranger = Dialled::to(&scratch.address, config).await.unwrap();
    let closed = tokio::time::timeout(PATIENCE, stranger.connection().closed()).await.unwrap();
    assert!(matches!(closed, ConnectionError::ApplicationClosed(_)), "{closed}");
}

#[tokio::test(flavor = "multi_thread")]
async fn only_agents_that_come_before_a_crowd_are_asked_for_a_heartbeat() {
    let scratch = Scratch::new();
    let _master = scratch.master("");
    let access = scratch.access("agent-access.toml");
    let first_greeting = async || -> Greeting {
        let dialled = Dialled::to(&scratch.address, quic::client_config(&access).unwrap()).await.unwrap();
        let hello =
            Hello { versions: VERSIONS, token: access.token().clone(), kind: PeerKind::Agent, term: Term(0) };
        dialled.open(&hello).await.unwrap().receive.read().await.unwrap()
    };
    assert!(
        matches!(first_greeting().await, Greeting::Heartbeat(period) if period == Duration::from_millis(2500))
    );
    let _swarm = scratch.swarm(&limits::CLOSELY_WATCHED.to_string());
    assert!(matches!(first_greeting().await, Greeting::Welcome { .. }));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idle_agent_sends_the_heartbeat_that_it_is_asked_for() {
    let scratch = Scratch::new();
    let _master = scratch.master("--agent-timeout 4s");
    let mut discovery = LeaderDiscovery::start(scratch.access("agent-access.toml"), PeerKind::Agent, Term(0));
    let (link, _control) = discovery.leader().await.unwrap();
    until(|| link.connection().stats().frame_tx.max_data >= 2, true);
}
