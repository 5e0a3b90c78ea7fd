//! A whole framework: it runs ten commands, tries again those that are lost, and prints what they say.
//!
//! Start `tender dev`, and then `cargo run -p tender-examples --bin hello`.

use std::io::{Write, stdout};

use anyhow::{Result, bail};
use tender_sdk::{Access, Command, Demand, Event, Framework, Output, Scheduler, Task, TaskState};

const TASKS: u64 = 10;

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn main() -> Result<()> {
    let (scheduler, mut events) = Scheduler::connect(&Access::discover()?, Framework::new("hello")).await?;
    let demand = scheduler.declare(Demand::new(TASKS, "cpus:0.5;mem:32".parse()?))?;

    let mut finished = 0;
    while finished < TASKS {
        match events.next().await? {
            Event::Offer(offer) => {
                let greeting = Command::new("echo").arg(format!("hello from {}", offer.agent_name()));
                let tasks = vec![Task::command(greeting); offer.tasks()];
                offer.accept(tasks);
            }
            Event::Status(status) => match status.state {
                TaskState::Finished => {
                    let output = scheduler.output(&status, Output::Stdout).read_to_end().await?;
                    write!(stdout(), "{}: {}", status.task, String::from_utf8_lossy(&output))?;
                    finished += 1;
                }
                TaskState::NeverStarted | TaskState::Lost | TaskState::Preempted => {
                    scheduler.want_more(demand, 1);
                }
                state if state.is_terminal() => {
                    scheduler.fail(1).await?;
                    bail!("{status}");
                }
                _ => {}
            },
            _ => {}
        }
    }
    Ok(scheduler.finish().await?)
}
