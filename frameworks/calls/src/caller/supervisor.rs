//! The event loop that looks after the worker group, from the first launch to the framework's end.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tender_framework_base::workers;
use tender_sdk::program::lock;
use tender_sdk::workers::{Event, Failure, Fault, Worker, WorkerGroup};
use tender_sdk::{AgentId, Output, Reason, Status, TaskId, TaskState, encoding};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::AbortHandle;
use tokio::time::{sleep_until, timeout};

use super::output::Followers;
use super::{Report, Shared, link};
use crate::dispatch::{Dispatcher, Loss, Steering};
use crate::wire::{CUT_OFF, Invitation};

/// How long a worker that has been told to stop has to exit by itself.
const EXIT_PATIENCE: Duration = Duration::from_secs(5);
/// How long the end waits for the workers and their last output.
const WIND_DOWN_TIMEOUT: Duration = Duration::from_secs(15);

/// What the supervisor is told by the rest of the caller.
pub(super) enum News {
    Steer(Steering),
    /// The connection to a worker could not be made, or has ended.
    Disconnected(TaskId, String),
    Close,
    Abort,
}

/// How the work has ended, if it has not failed.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Closed,
    Aborted,
}

/// A worker whose end has not been reported.
struct Member {
    worker: Worker,
    /// The streams that it wrote to before it was ready. If it never is, they are only part of that error.
    early_streams: Vec<Output>,
    link: Option<AbortHandle>,
}

pub(super) struct Supervisor {
    shared: Arc<Shared>,
    group: WorkerGroup,
    members: HashMap<TaskId, Member>,
    /// The worker of each invitation that has not been answered.
    invitations: HashMap<TaskId, TaskId>,
    /// The last worker that could not be reached on each agent, and why.
    unreached: HashMap<AgentId, (TaskId, String)>,
    followers: Followers,
    /// How the user has asked it to end.
    ending: Option<Ending>,
}

impl Supervisor {
    pub(super) fn new(shared: Arc<Shared>, group: WorkerGroup) -> Self {
        let followers = Followers::new(shared.clone());
        Supervisor {
            shared,
            group,
            members: HashMap::new(),
            invitations: HashMap::new(),
            unreached: HashMap::new(),
            followers,
            ending: None,
        }
    }

    pub(super) async fn run(mut self, mut news: UnboundedReceiver<News>) {
        let ending = self.serve(&mut news).await;
        let scheduler = self.group.scheduler().clone();
        let (ended, failure) = match ending {
            Ok(Ending::Closed) => {
                let _ = timeout(WIND_DOWN_TIMEOUT, self.wind_down(&mut news)).await;
                (scheduler.finish().await, None)
            }
            Ok(Ending::Aborted) => (scheduler.cancel().await, Some("the executor was aborted".into())),
            Err(error) => (scheduler.fail(1).await, Some(format!("{error:#}"))),
        };
        if let (Err(error), None) = (ended, &failure) {
            self.shared.report(Report::Note(error.to_string()));
        }
        self.shared.report(Report::Ended(failure));
    }

    async fn serve(&mut self, news: &mut UnboundedReceiver<News>) -> Result<Ending> {
        loop {
            let (is_idle, deadline) = {
                let dispatcher = &lock(&self.shared.state).dispatcher;
                (dispatcher.is_idle(), dispatcher.deadline())
            };
            match self.ending {
                Some(Ending::Closed) if !is_idle => {}
                Some(ending) => return Ok(ending),
                None => {}
            }
            let idle_timeout = sleep_until(deadline.unwrap_or_else(Instant::now).into());
            tokio::select! {
                // The group then acts on the sum of what has been said, and not on each step.
                biased;
                Some(news) = news.recv() => self.hear(news),
                event = self.group.next() => self.handle(event?).await?,
                () = idle_timeout, if deadline.is_some() => self.shared.dispatch(Dispatcher::release_idle),
            }
        }
    }

    /// Has the workers exit, and waits for their output, which can be read only while the framework lasts.
    async fn wind_down(&mut self, news: &mut UnboundedReceiver<News>) -> Result<()> {
        self.shared.dispatch(|dispatcher, _| dispatcher.release_all());
        while let Ok(news) = news.try_recv() {
            self.hear(news);
        }
        self.group.release_all(EXIT_PATIENCE);
        while self.group.workers().len() > 0 {
            if self.ending == Some(Ending::Aborted) {
                return Ok(());
            }
            tokio::select! {
                Some(news) = news.recv() => self.hear(news),
                event = self.group.next() => self.handle(event?).await?,
            }
        }
        self.followers.finish().await;
        Ok(())
    }

    fn hear(&mut self, news: News) {
        match news {
            News::Steer(steering) => self.steer(steering),
            News::Disconnected(worker, why) => self.disconnected(worker, why),
            News::Close => self.ending = self.ending.or(Some(Ending::Closed)),
            News::Abort => self.ending = Some(Ending::Aborted),
        }
    }

    fn steer(&mut self, steering: Steering) {
        match steering {
            Steering::Want(workers) => self.group.want(workers),
            Steering::Busy(worker, is_busy) => self.group.set_load(worker, is_busy.into()),
            Steering::Ready(worker) => self.ready(worker),
            Steering::Release(worker) => {
                self.group.release(worker, EXIT_PATIENCE);
                lock(&self.shared.state).functions.sweep();
            }
        }
    }

    fn ready(&mut self, id: TaskId) {
        let Some(member) = self.members.get_mut(&id) else { return };

        self.group.ready(id);
        for stream in member.early_streams.drain(..) {
            self.followers
                .follow(stream, self.group.scheduler().output_from(id, member.worker.agent, stream, 0));
        }
    }

    fn disconnected(&mut self, id: TaskId, why: String) {
        let Some(member) = self.members.get(&id) else { return };
        let how = workers::fate(&member.worker, &why);
        if !self.group.is_ready(id) {
            self.unreached.insert(member.worker.agent, (id, why));
        }
        self.group.give_up(id);
        self.shared.dispatch(|dispatcher, _| dispatcher.lost(id, Some(Loss::Silence(&how))));
    }

    async fn handle(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Launched(worker) => self.invite(worker)?,
            Event::Status(status) => self.handle_status(&status),
            Event::Retire(worker, _) if !self.group.is_ready(worker) => {
                self.forget(worker);
                self.group.release(worker, Duration::ZERO);
            }
            Event::Retire(worker, _) => self.set_retiring(worker, true),
            Event::Spared(worker) => self.set_retiring(worker, false),
            Event::Ended { worker, fault, status, .. } => self.ended(&worker, fault, &status),
            Event::Excluded { worker, status, .. } => {
                let why = self.why_not_started(&worker, &status).await;
                self.shared.report(Report::Note(why));
            }
            Event::Waiting(why) => self.shared.report(Report::Note(workers::delay(Some(why)))),
            Event::NoMaster => self.shared.report(Report::Note(workers::delay(None))),
            Event::Failed(Failure::CannotStart { worker, status, .. }) => {
                bail!(self.why_not_started(&worker, &status).await)
            }
            Event::Failed(Failure::NoAgentFits(why)) => bail!(workers::cannot_start(None, why)),
            _ => {}
        }
        Ok(())
    }

    /// Hands a new worker the key, in a task that it finishes with its port.
    fn invite(&mut self, worker: Worker) -> Result<()> {
        let invitation = Invitation { key: self.shared.key.to_bytes(), host: worker.host.clone() };
        // A worker that is no longer live is about to be reported as ended.
        if let Ok(task) = self.group.scheduler().assign(worker.id, encoding::encode(&invitation)?) {
            self.invitations.insert(task, worker.id);
        }
        let member = Member { worker, early_streams: Vec::new(), link: None };
        self.members.insert(member.worker.id, member);
        Ok(())
    }

    fn handle_status(&mut self, status: &Status) {
        if let (Some(member), Some(Reason::Wrote(stream))) =
            (self.members.get_mut(&status.task), &status.reason)
        {
            if self.group.is_ready(status.task) {
                self.followers.follow(*stream, self.group.scheduler().output(status, *stream));
            } else {
                member.early_streams.push(*stream);
            }
        } else if status.state.is_terminal()
            && let Some(worker) = self.invitations.remove(&status.task)
        {
            // Without a port the worker ends by itself, and its own status says why.
            if let (TaskState::Finished, Ok(port)) = (status.state, encoding::decode(&status.data)) {
                self.connect(worker, port);
            }
        }
    }

    fn connect(&mut self, id: TaskId, port: u16) {
        let Some(member) = self.members.get_mut(&id) else { return };
        let (shared, host) = (self.shared.clone(), member.worker.host.clone());
        let link = tokio::spawn(async move {
            let Err(error) = link::serve(&shared, id, &host, port).await;
            shared.tell(News::Disconnected(id, error.to_string()));
        });
        member.link = Some(link.abort_handle());
    }

    fn set_retiring(&mut self, id: TaskId, is_retiring: bool) {
        self.shared.dispatch(|dispatcher, now| dispatcher.set_retiring(id, is_retiring, now));
    }

    /// Hangs up on a worker, or sees to it that it is never called.
    fn forget(&mut self, id: TaskId) {
        if let Some(link) = self.members.remove(&id).and_then(|member| member.link) {
            link.abort();
        }
        lock(&self.shared.state).outboxes.remove(&id);
    }

    fn ended(&mut self, worker: &Worker, fault: Fault, status: &Status) {
        self.forget(worker.id);
        let how = workers::fate(worker, &workers::cause(status));
        let is_cut_off = status.reason == Some(Reason::Exited(CUT_OFF));
        let loss =
            (fault == Fault::Own).then_some(if is_cut_off { Loss::Silence(&how) } else { Loss::Death(&how) });
        self.shared.dispatch(|dispatcher, _| dispatcher.lost(worker.id, loss));
    }

    async fn why_not_started(&mut self, worker: &Worker, status: &Status) -> String {
        let why = match self.unreached.remove(&worker.agent) {
            Some((unreached, why)) if unreached == worker.id => why,
            _ => workers::why_not_started(self.group.scheduler(), status).await,
        };
        workers::cannot_start(Some(worker), why)
    }
}
