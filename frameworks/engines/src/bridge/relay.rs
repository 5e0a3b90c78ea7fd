//! Passing requests on to a worker group, and its events back.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tender_framework_base::workers;
use tender_sdk::workers::{Event, Failure, Fault, Worker, WorkerGroup};
use tender_sdk::{Status, TaskId, limits};
use tokio::time::timeout;

use super::Ending;
use super::line::Line;
use super::messages::{Report, Request};

/// How long a worker has to exit by itself once its engine has ended, and how long all of them are waited for.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);
const WIND_DOWN_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Relay {
    group: WorkerGroup,
    /// The task of each worker whose end has not been reported, and the other way round.
    tasks: HashMap<u64, TaskId>,
    numbers: HashMap<TaskId, u64>,
}

impl Relay {
    pub(super) fn new(group: WorkerGroup) -> Self {
        Relay { group, tasks: HashMap::new(), numbers: HashMap::new() }
    }

    /// Relays until the engine has ended.
    pub(super) async fn run(&mut self, line: &mut Line) -> Result<Ending> {
        loop {
            tokio::select! {
                // The group then acts on the sum of what has been said, and not on each step.
                biased;
                request = line.request() => match request? {
                    Some(Request::End { status }) => return Ok(Ending::Exited(status)),
                    Some(request) => self.obey(request)?,
                    None => return Ok(Ending::Killed),
                },
                event = self.group.next() => if let Some(report) = self.describe(event?).await {
                    line.report(report).await;
                },
            }
        }
    }

    /// Lets every worker go, and waits for their ends, unless the masters are away.
    pub(super) async fn wind_down(mut self) {
        self.group.release_all(EXIT_PATIENCE);
        let ends = async { while self.group.workers().len() > 0 && self.group.next().await.is_ok() {} };
        let _ = timeout(WIND_DOWN_TIMEOUT, ends).await;
    }

    /// Carries out a request. One about a worker that has ended has crossed the report of that.
    fn obey(&mut self, request: Request) -> Result<()> {
        match request {
            Request::Want { workers } => self.group.want(workers),
            Request::Publish { facts } => self.group.scheduler().publish(facts)?,
            Request::Ready { worker } => self.with_worker(worker, WorkerGroup::ready),
            Request::Load { worker, load } => self.with_worker(worker, |group, id| group.set_load(id, load)),
            Request::Release { worker, seconds } => {
                let patience =
                    seconds.map_or(Ok(Duration::MAX), Duration::try_from_secs_f64).context("seconds")?;
                self.with_worker(worker, |group, id| group.release(id, patience.min(limits::LONGEST_WAIT)));
            }
            Request::Open(_) | Request::Define(_) | Request::End { .. } => {
                bail!("`open` and `define` come only once")
            }
        }
        Ok(())
    }

    fn with_worker(&mut self, number: u64, act: impl FnOnce(&mut WorkerGroup, TaskId)) {
        if let Some(&id) = self.tasks.get(&number) {
            act(&mut self.group, id);
        }
    }

    async fn describe(&mut self, event: Event) -> Option<Report> {
        Some(match event {
            Event::Launched(Worker { id, number, agent_name, .. }) => {
                self.tasks.insert(number, id);
                self.numbers.insert(id, number);
                Report::Launched { worker: number, task: id.to_string(), agent: agent_name.to_string() }
            }
            Event::Retire(id, terms) => Report::Retire {
                worker: *self.numbers.get(&id)?,
                seconds: terms.deadline.map(|at| at.saturating_duration_since(Instant::now()).as_secs_f64()),
            },
            Event::Spared(id) => Report::Spared { worker: *self.numbers.get(&id)? },
            Event::Ended { worker, fault, status, .. } => {
                self.tasks.remove(&worker.number);
                self.numbers.remove(&worker.id);
                let why = workers::fate(&worker, &workers::cause(&status));
                Report::Ended { worker: worker.number, is_own_fault: fault == Fault::Own, why }
            }
            Event::Excluded { worker, status, .. } => {
                Report::Note { text: self.why_not_started(&worker, &status).await }
            }
            Event::Waiting(why) => Report::Note { text: workers::delay(Some(why)) },
            Event::NoMaster => Report::Note { text: workers::delay(None) },
            Event::Failed(Failure::NoAgentFits(why)) => {
                Report::NoAgentFits { why: workers::cannot_start(None, why) }
            }
            Event::Failed(Failure::CannotStart { worker, status, .. }) => {
                Report::CannotStart { why: self.why_not_started(&worker, &status).await }
            }
            _ => return None,
        })
    }

    async fn why_not_started(&mut self, worker: &Worker, status: &Status) -> String {
        let why = workers::why_not_started(self.group.scheduler(), status).await;
        workers::cannot_start(Some(worker), why)
    }
}
