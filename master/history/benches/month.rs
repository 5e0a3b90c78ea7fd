//! What a history of ten million tasks costs to write, to keep and to read. It prints a line of JSON.
//!
//! Over 30 days, 50 users run 900 arrays of 10,000 tasks, nine at a time, and 200,000 jobs of 1 to 20 tasks. The file
//! is written once for each 2,500 tasks, and is in the kernel's cache when it is read.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tempfile::TempDir;
use tender_core::history::{Batch, FrameworkEnd, FrameworkRecord, FrameworkUpdate, Unrecorded};
use tender_history::{History, Reader, Retention};
use tender_protocol::messages::records::{CommandLine, TaskRecord};
use tender_protocol::messages::request::TaskFilter;
use tender_protocol::messages::usage::UsageQuery;
use tender_protocol::messages::views::{Ending, Page};
use tender_protocol::{
    AgentId, Amount, Cost, FrameworkId, Reason, Resources, TaskId, TaskKind, TaskState, Time,
};

/// As in the master.
#[global_allocator]
static MEMORY: mimalloc::MiMalloc = mimalloc::MiMalloc;

const FILE: &str = "history.redb";
/// Midnight on 1 January 2026.
const START: Time = Time(1_767_225_600_000_000);
const MONTH: Duration = Duration::from_secs(30 * 24 * 3600);
const USERS: u64 = 50;
const AGENTS: u64 = 200;

/// A round is the life of the arrays that run together.
const ROUNDS: u32 = 100;
const WRITES_PER_ROUND: u32 = 40;
const ARRAYS_PER_ROUND: usize = 9;
const ARRAY_TASKS: usize = 10_000;
/// The sizes of the small jobs that end between two writes.
const SMALL_JOBS: [[usize; 5]; 10] = [[1, 1, 1, 2, 20]; 10];
const LONGEST_TASK: Duration = Duration::from_secs(1200);

/// A framework, and the tasks of it that are yet to end.
struct Job {
    id: FrameworkId,
    record: FrameworkRecord,
    command: CommandLine,
    resources: Resources,
    /// The tasks' numbers, with the next to end last.
    waiting: Vec<u64>,
}

/// A history in a file of its own, and the cluster whose past it gets.
struct Cluster {
    history: History,
    dir: TempDir,
    now: Time,
    frameworks: u64,
    batches: u64,
    tasks: u64,
    /// The time spent in the history, without that of making up the records.
    writing: Duration,
    rng: fastrand::Rng,
}

impl Cluster {
    fn new() -> Result<Self> {
        // The usual directory for temporary files can be in memory.
        let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?;
        Ok(Cluster {
            history: History::open(&dir.path().join(FILE), Retention::ALL)?,
            dir,
            now: START,
            frameworks: 0,
            batches: 0,
            tasks: 0,
            writing: Duration::ZERO,
            rng: fastrand::Rng::with_seed(1),
        })
    }

    fn submit(&mut self, tasks: usize) -> Result<Job> {
        self.frameworks += 1;
        let (id, user) = (FrameworkId(self.frameworks), self.rng.u64(..USERS));
        let command = format!(
            "python3 /home/user-{user}/experiments/train.py --config configs/run-{}.yaml --seed {}",
            id.0,
            self.rng.u32(..)
        );
        // Tasks end in about the order in which they were launched.
        let mut waiting = Vec::from_iter((0..tasks as u64).rev());
        for neighbours in waiting.chunks_mut(400) {
            self.rng.shuffle(neighbours);
        }
        let record = FrameworkRecord {
            name: format!("job-{}", id.0).parse()?,
            user: format!("user-{user}").parse()?,
            pool: format!("lab/team-{}", user / 5).parse()?,
            priority: Default::default(),
            submitted: self.now,
            is_detached: false,
            is_service: false,
            predates_history: false,
            end: None,
        };
        Ok(Job {
            id,
            record,
            command: Vec::from_iter(command.split(' ').map(String::from)).try_into()?,
            resources: format!("cpus:{};mem:{}GiB", self.rng.u8(1..5), self.rng.u8(1..17)).parse()?,
            waiting,
        })
    }

    /// Ends so many of a job's tasks, and the job with the last of them.
    fn end_tasks(&mut self, job: &mut Job, count: usize) -> Result<FrameworkUpdate> {
        let numbers = job.waiting.split_off(job.waiting.len() - count);
        let tasks = numbers.into_iter().map(|number| self.task(job, number)).collect::<Result<_>>()?;
        let end = FrameworkEnd {
            ending: Ending::Finished,
            at: Some(self.now),
            driver_runs: Vec::new(),
            revision: 0,
        };
        let framework = FrameworkRecord { end: job.waiting.is_empty().then_some(end), ..job.record.clone() };
        self.tasks += count as u64;
        Ok(FrameworkUpdate { id: job.id, framework: Some(framework), tasks })
    }

    /// A task that has ended lately. One in a hundred fails.
    fn task(&mut self, job: &Job, number: u64) -> Result<TaskRecord> {
        let rng = &mut self.rng;
        let longest = self.now.since(job.record.submitted).min(LONGEST_TASK);
        let launched = Time(self.now.0 - rng.u64(1..longest.as_micros() as u64));
        let ended = Time(rng.u64(launched.0..self.now.0));
        let (agent, has_failed) = (rng.u64(..AGENTS), rng.u8(..100) == 0);
        Ok(TaskRecord {
            id: TaskId { framework: job.id, incarnation: 1, number },
            name: Some(number.to_string().parse()?),
            kind: TaskKind::Command,
            agent: AgentId(agent),
            agent_name: Some(format!("node-{agent}.lab.example").parse()?),
            command: Some(job.command.clone()),
            resources: job.resources.clone(),
            gang: None,
            wanted: Some(job.record.submitted),
            launched,
            started: Some(ended.min(launched + Duration::from_micros(rng.u64(500..5000)))),
            ended,
            state: if has_failed { TaskState::Failed } else { TaskState::Finished },
            reason: Some(Reason::Exited(has_failed.into())),
            cost: Cost {
                cpu_seconds: Some(Amount::from_milli(rng.u64(..=ended.since(launched).as_millis() as u64))),
                peak_mem: Some(Amount::from_milli(rng.u64(100_000..1_000_000))),
            },
            is_presumed: false,
        })
    }

    /// Runs one round of arrays, with small jobs of these sizes between every two writes. Gives one of the arrays.
    fn run_round(&mut self, small_jobs: &[usize]) -> Result<Job> {
        let mut arrays =
            (0..ARRAYS_PER_ROUND).map(|_| self.submit(ARRAY_TASKS)).collect::<Result<Vec<_>>>()?;
        for _ in 0..WRITES_PER_ROUND {
            let mut small = small_jobs.iter().map(|&tasks| self.submit(tasks)).collect::<Result<Vec<_>>>()?;
            self.now = self.now + MONTH / (ROUNDS * WRITES_PER_ROUND);
            let mut batch = Batch::default();
            for job in arrays.iter_mut().chain(&mut small) {
                let count = job.waiting.len().min(ARRAY_TASKS / WRITES_PER_ROUND as usize);
                batch.frameworks.push(self.end_tasks(job, count)?);
            }
            self.write(batch)?;
        }
        arrays.pop().context("a round has arrays")
    }

    fn write(&mut self, batch: Batch) -> Result<()> {
        let start = Instant::now();
        self.batches += 1;
        self.history.enqueue(self.batches, Arc::new(batch));
        self.history.flush()?;
        self.writing += start.elapsed();
        Ok(())
    }

    /// By the blocks that the file has, since redb leaves holes in it.
    fn disk_bytes_per_task(&self) -> Result<u64> {
        Ok(512 * self.dir.path().join(FILE).metadata()?.blocks() / self.tasks)
    }

    /// The milliseconds that a question takes.
    fn time(&self, ask: impl FnOnce(&Reader) -> Result<()>) -> Result<f64> {
        let start = Instant::now();
        ask(&self.history.read()?)?;
        Ok(start.elapsed().as_micros() as f64 / 1e3)
    }
}

/// The memory of this process, without the pages of its program.
fn memory_mib() -> Result<u64> {
    Ok(procfs::process::Process::myself()?.status()?.rssanon.context("the kernel does not give RssAnon")?
        / 1024)
}

fn list_tasks(history: &Reader, array: &Job) -> Result<()> {
    let filter = TaskFilter { ended_too: true, framework: Some(array.id), ..TaskFilter::default() };
    let (mut after, mut listed) = (None, 0);
    loop {
        let page = history.complete_tasks(Page { rows: Vec::new(), next: None }, after, &filter)?;
        listed += page.rows.len();
        after = page.next;
        if after.is_none() {
            ensure!(listed == ARRAY_TASKS, "{listed} tasks were listed");
            return Ok(());
        }
    }
}

fn find_by_name(history: &Reader, job: &Job) -> Result<()> {
    ensure!(history.newest_named(&job.record.name)?.into_values().eq([job.id]), "{} was not found", job.id);
    Ok(())
}

/// The number of tasks in a report of usage, which must be exact.
fn tasks_charged(history: &Reader, query: &UsageQuery) -> Result<u64> {
    let nothing = Unrecorded { now: START + MONTH, frameworks: Vec::new(), warnings: Vec::new() };
    let report = history.usage(query, &nothing)?;
    ensure!(report.warnings.is_empty(), "{:?}", report.warnings);
    Ok(report.rows.iter().map(|row| row.consumption.tasks).sum())
}

/// A month's usage that begins and ends within an hour, so that both ends come from the records.
fn ragged_usage(history: &Reader, all_tasks: u64) -> Result<()> {
    let edge = Duration::from_secs(97 * 60);
    let query = UsageQuery {
        since: Some(START + edge),
        until: Some(START + (MONTH - edge)),
        ..UsageQuery::default()
    };
    let tasks = tasks_charged(history, &query)?;
    ensure!((all_tasks * 99 / 100..all_tasks).contains(&tasks), "{tasks} of {all_tasks} tasks were charged");
    Ok(())
}

/// The disk space of a task in a history that has only large arrays.
fn disk_bytes_per_task_of_array() -> Result<u64> {
    let mut cluster = Cluster::new()?;
    for _ in 0..ROUNDS / 10 {
        cluster.run_round(&[])?;
    }
    cluster.disk_bytes_per_task()
}

fn main() -> Result<()> {
    let mut cluster = Cluster::new()?;
    let array = cluster.run_round(SMALL_JOBS.as_flattened())?;
    let mut memory = Vec::new();
    for round in 2..=ROUNDS {
        cluster.run_round(SMALL_JOBS.as_flattened())?;
        if round == ROUNDS / 10 || round == ROUNDS {
            memory.push(memory_mib()?);
        }
    }
    let charged = tasks_charged(&cluster.history.read()?, &UsageQuery::default())?;
    ensure!(charged == cluster.tasks, "{charged} of {} tasks were charged", cluster.tasks);

    let figures = json!({
        "tasks": cluster.tasks,
        "frameworks": cluster.frameworks,
        "written_per_s": (cluster.tasks as f64 / cluster.writing.as_secs_f64()).round(),
        "disk_bytes_per_task": cluster.disk_bytes_per_task()?,
        "disk_bytes_per_task_of_array": disk_bytes_per_task_of_array()?,
        "mib_at_one_million": memory[0],
        "mib_at_ten_million": memory[1],
        "list_array_ms": cluster.time(|history| list_tasks(history, &array))?,
        "find_by_name_ms": cluster.time(|history| find_by_name(history, &array))?,
        "month_of_usage_ms": cluster.time(|history| ragged_usage(history, cluster.tasks))?,
    });
    println!("{figures}");
    Ok(())
}
