//! The part of task 0 that the other tasks turn to, and their side of that.
//!
//! Each question has a connection of its own, and is asked until it is answered. So nothing is open while the ranks run,
//! and a break in the network that the MPI survives does not end the job.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tender_sdk::encoding;
use tender_sdk::peer::{Listener, Peer};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::progress::{Cause, Progress, SETTLING_TIME};
use super::{Plan, launcher};

/// How long the first attempt at a connection has, and the later ones at most. Task 0 may start last, and QUIC by itself
/// would wait a second before it tried again.
const FIRST_PATIENCE: Duration = Duration::from_millis(100);
const LAST_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
enum Question {
    /// The rank's task awaits its stand-in. The answer is the command of the daemon that the task is to run, if any.
    Join(usize),
    /// `mpirun` wants a node to run this command. The answer waits until the daemon has started a stand-in, since Hydra
    /// takes an earlier end of its launch agent for a failure.
    Launch(usize, String),
    /// The node's daemon has started a stand-in.
    Up(usize),
    /// The rank has ended with this status, so long ago. The answer is whether that is the cause of the job's failure.
    Ended(usize, u8, Duration),
}

/// Begins to answer questions, in tasks on the present runtime.
pub(super) async fn serve(plan: &Plan) -> Result<watch::Sender<Progress>> {
    let mut listener = Err(io::ErrorKind::AddrInUse.into());
    for port in plan.ports {
        if listener.is_err() {
            listener = Listener::bind(&plan.host, port, &plan.key()).await;
        }
    }
    let mut listener = listener.with_context(|| format!("cannot listen on {}", plan.host))?;
    let (plan, progress) = (Arc::new(plan.clone()), watch::Sender::new(Progress::new(plan.size())));
    let shared = progress.clone();
    tokio::spawn(async move {
        loop {
            tokio::spawn(answer(listener.accept().await, plan.clone(), shared.clone()));
        }
    });
    Ok(progress)
}

/// Answers one question. If that fails, it is asked again.
async fn answer(peer: Peer, plan: Arc<Plan>, progress: watch::Sender<Progress>) -> Result<()> {
    let mut stream = peer.accept().await?;
    let answer = match encoding::decode(&stream.receive().await?)? {
        Question::Join(rank) => {
            progress.send_modify(|progress| progress.join(rank));
            let mut daemon = None;
            if let Some(node) = plan.node_led_by(rank) {
                let mut progress = progress.subscribe();
                daemon = progress
                    .wait_for(|progress| progress.daemon(node).is_some())
                    .await?
                    .daemon(node)
                    .cloned();
            }
            encoding::encode(&daemon)
        }
        Question::Launch(node, command) => {
            progress.send_modify(|progress| progress.launch(node, command));
            progress.subscribe().wait_for(|progress| progress.is_up(node)).await?;
            encoding::encode(&())
        }
        Question::Up(node) => {
            progress.send_modify(|progress| progress.set_up(node));
            encoding::encode(&())
        }
        Question::Ended(rank, status, ago) => {
            progress
                .send_modify(|progress| progress.rank_ended(rank, status, (Instant::now() - ago).into_std()));
            let is_cause = status != 0 && settled_cause(&progress).await == Some(Cause::Rank(rank));
            if is_cause {
                launcher::mute();
            }
            encoding::encode(&is_cause)
        }
    };
    stream.send(answer?.into()).await?;
    // The other end hangs up once it has the answer.
    Ok(stream.receive().await.map(drop)?)
}

/// The cause of the job's failure, once there has been time to hear of all. Nothing if none has failed.
pub(super) async fn settled_cause(progress: &watch::Sender<Progress>) -> Option<Cause> {
    progress.borrow().cause()?;
    sleep(SETTLING_TIME).await;
    progress.send_modify(Progress::settle);
    progress.borrow().cause()
}

/// Says that a rank's task is ready, and gives the command of the daemon that it is to run, if any.
pub(super) async fn join(plan: &Plan, rank: usize) -> Option<String> {
    ask(plan, || Question::Join(rank)).await
}

/// Has the node that the first word names run the others, as ssh would.
pub(super) async fn launch(plan: &Plan, words: &[String]) -> Result<()> {
    let mut words = words.iter().map(String::as_str).skip_while(|word| word.starts_with('-'));
    let node = words
        .next()
        .and_then(|name| plan.node_named(name))
        .context("mpirun has named no node of this job")?;
    let command = words.collect::<Vec<_>>().join(" ");
    ask::<()>(plan, || Question::Launch(node, command.clone())).await;
    Ok(())
}

/// Says that the daemon which this rank's task runs, if it runs one, has started a stand-in.
pub(super) async fn report_daemon(plan: &Plan, rank: usize) {
    if let Some(node) = plan.node_led_by(rank) {
        ask::<()>(plan, || Question::Up(node)).await;
    }
}

/// Reports a rank's end, and says whether that is the cause of the job's failure.
pub(super) async fn report_end(plan: &Plan, rank: usize, status: u8) -> bool {
    let ended = Instant::now();
    ask(plan, || Question::Ended(rank, status, ended.elapsed())).await
}

/// Asks until there is an answer. If task 0 has ended, so has the gang, and this task is about to be killed.
async fn ask<T: DeserializeOwned>(plan: &Plan, question: impl Fn() -> Question) -> T {
    let mut patience = FIRST_PATIENCE;
    loop {
        let deadline = Instant::now() + patience;
        if let Ok(Some(peer)) = timeout_at(deadline, connect(plan)).await {
            let answer = exchange(&peer, &question()).await;
            peer.close();
            if let Ok(answer) = answer {
                return answer;
            }
        }
        sleep_until(deadline).await;
        patience = LAST_PATIENCE.min(patience * 3 / 2);
    }
}

/// Tries all the plan's ports at once. Only task 0 has the key.
async fn connect(plan: &Plan) -> Option<Peer> {
    let mut attempts = JoinSet::new();
    for port in plan.ports {
        let (host, key) = (plan.host.clone(), plan.key());
        attempts.spawn(async move { Peer::connect(&host, port, &key).await });
    }
    while let Some(attempt) = attempts.join_next().await {
        if let Ok(Ok(peer)) = attempt {
            return Some(peer);
        }
    }
    None
}

async fn exchange<T: DeserializeOwned>(peer: &Peer, question: &Question) -> Result<T> {
    let mut stream = peer.open().await?;
    stream.send(encoding::encode(question)?.into()).await?;
    Ok(encoding::decode(&stream.receive().await?)?)
}
