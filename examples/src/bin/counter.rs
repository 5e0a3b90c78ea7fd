//! A framework with state. Each run adds one to a number that it keeps in a persistent volume, which outlives the
//! task, the framework, and restarts of the agent and the master. `counter --reset` erases it.

use anyhow::{Result, bail};
use tender_sdk::{
    Access, Amount, Command, Constraint, Demand, Event, Events, Framework, Kind, Output, Resources,
    Scheduler, Task, TaskState, Volume,
};

const VOLUME: &str = "counter";
/// The task's script. It replaces the file whole, so that a crash leaves the old number or the new.
const ADD_ONE: &str =
    "cd state && touch count && echo $(($(cat count) + 1)) > next && sync next && mv next count && cat count";

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn main() -> Result<()> {
    let (scheduler, mut events) = Scheduler::connect(&Access::discover()?, Framework::new("counter")).await?;
    let outcome = match (scheduler.volume(VOLUME).await?, std::env::args().any(|arg| arg == "--reset")) {
        (Some(volume), true) => scheduler.destroy_volume(volume.id).await.map_err(Into::into),
        (None, true) => Ok(()),
        (volume, false) => count(&scheduler, &mut events, volume).await,
    };
    if outcome.is_ok() {
        scheduler.finish().await?;
    } else {
        scheduler.fail(1).await?;
    }
    outcome
}

/// Runs one task on the volume, which it first creates if there is none.
async fn count(scheduler: &Scheduler, events: &mut Events, volume: Option<Volume>) -> Result<()> {
    let shape: Resources = "cpus:0.1;mem:32".parse()?;
    let volume = match volume {
        Some(volume) => volume,
        None => create_volume(scheduler, events, &shape).await?,
    };
    // Only the volume's agent can meet this demand, and only while no other task has the volume.
    let demand = scheduler.declare(Demand::new(1, shape.with_volume(volume.id)))?;
    let add_one = Command::new("sh").args(["-c", ADD_ONE]).mount(volume.id, "state");
    loop {
        match events.next().await? {
            Event::Offer(offer) => drop(offer.accept([Task::command(add_one.clone())])),
            Event::Status(status) => match status.state {
                TaskState::Finished => {
                    let count = scheduler.output(&status, Output::Stdout).read_to_end().await?;
                    println!("{} on {}", String::from_utf8_lossy(&count).trim(), volume.agent_name);
                    return Ok(());
                }
                TaskState::NeverStarted => scheduler.want_more(demand, 1),
                state if state.is_terminal() => bail!("{status}"),
                _ => {}
            },
            _ => {}
        }
    }
}

/// Creates the volume on the first agent that has the capacity for the task and its data.
async fn create_volume(scheduler: &Scheduler, events: &mut Events, task: &Resources) -> Result<Volume> {
    let size = Amount::whole(1);
    let demand =
        Demand::new(1, task.clone().with(Kind::Disk, size)).constraint(Constraint::not_preemptible());
    let search = scheduler.declare(demand)?;
    loop {
        if let Event::Offer(offer) = events.next().await? {
            scheduler.withdraw(search);
            return Ok(scheduler.create_volume(offer.agent(), VOLUME, size).await?);
        }
    }
}
