//! The scheduler behind `benchmarks/bench_tender.py`.
//!
//! For each line of standard input, a count and a command separated by tabs, it runs that many tasks and then
//! prints how many seconds that took. A task that does not succeed ends it with an error.

use anyhow::{Context, Result, bail, ensure};
use tender_sdk::{Access, Command, Demand, Event, Framework, Scheduler, Task, TaskState};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (scheduler, mut events) = Scheduler::connect(&Access::discover()?, Framework::new("bench")).await?;
    let demand = scheduler.declare(Demand::new(0, "cpus:1;mem:1".parse()?))?;
    let mut lines = tokio::io::AsyncBufReadExt::lines(tokio::io::BufReader::new(tokio::io::stdin()));
    loop {
        // Like any scheduler, it goes on listening while it has no work.
        let line = tokio::select! {
            line = lines.next_line() => line?,
            event = events.next() => bail!("with no task to run, it has got {event:?}"),
        };
        let Some(line) = line else { break };
        let mut fields = line.split('\t');
        let mut left: u64 = fields.next().unwrap_or_default().parse()?;
        let task = Task::command(Command::new(fields.next().context("no program")?).args(fields));
        let start = std::time::Instant::now();
        scheduler.want(demand, left);
        while left > 0 {
            match events.next().await? {
                Event::Offer(offer) => {
                    let tasks = vec![task.clone(); offer.tasks()];
                    offer.accept(tasks);
                }
                Event::Status(status) if status.state.is_terminal() => {
                    ensure!(status.state == TaskState::Finished, "{status}");
                    left -= 1;
                }
                _ => {}
            }
        }
        println!("{}", start.elapsed().as_secs_f64());
    }
    Ok(scheduler.finish().await?)
}
