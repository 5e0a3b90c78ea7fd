//! A framework, and its schedulers, one after another or at the same time. If it is detached, they run in its drivers.

use std::time::Duration;

use tender_protocol::messages::request::Reply;
use tender_protocol::messages::scheduler::{FrameworkInfo, Subscription};
use tender_protocol::messages::submission::{Driver, Submission};
use tender_protocol::messages::views::Ending;
use tender_protocol::{FrameworkId, Process, Refusal, TaskId, Time};

use super::client::Client;
use super::masters::Masters;
use super::network::Up;
use super::operator::RESERVING_POOL;
use super::scheduler::{Habits, Scheduler};
use super::{Env, STORM};

pub(super) struct Job {
    info: FrameworkInfo,
    habits: Habits,
    is_detached: bool,
    /// Until it has heard that a detached job is stored.
    submitter: Option<Client>,
    id: Option<FrameworkId>,
    /// Each with its driver. The last should be in charge; others do not know yet that they have been replaced.
    schedulers: Vec<(Scheduler, Option<TaskId>)>,
    restart_at: Time,
    /// Whether a scheduler has been told so.
    is_over: bool,
}

impl Job {
    pub(super) fn new(index: usize, env: &mut Env) -> Self {
        let mut seconds = |choices: [u64; 3]| Duration::from_secs(choices[env.rng.usize(..3)]);
        let pool = format!("p{index}");
        let info = FrameworkInfo {
            is_service: false,
            name: format!("job{index}").parse().unwrap(),
            pool: pool.parse().ok(),
            user: None,
            login: "u".parse().unwrap(),
            failover_timeout: seconds([5, 100, 100]),
            priority: Default::default(),
            labels: Default::default(),
            agent_wait: seconds([0, 2, 60]),
            key: index as u64,
            alias: None,
        };
        let habits = Habits {
            keeps_checkpoints: env.rng.bool(),
            runs_gangs: env.chance(0.3),
            is_entitled: pool == RESERVING_POOL,
        };
        let is_detached = env.chance(0.35);
        let submitter = is_detached.then(Client::new);
        let restart_at = env.later();
        Job {
            info,
            habits,
            is_detached,
            submitter,
            id: None,
            schedulers: Vec::new(),
            restart_at,
            is_over: false,
        }
    }

    pub(super) fn step(&mut self, masters: &Masters, env: &mut Env) {
        if self.is_detached {
            self.follow_drivers(env);
        } else {
            self.replace_schedulers(env);
        }
        for (mut scheduler, driver) in std::mem::take(&mut self.schedulers) {
            let code = match scheduler.step(env) {
                Ok(()) => {
                    self.id = self.id.or(scheduler.id());
                    self.schedulers.push((scheduler, driver));
                    continue;
                }
                Err(Refusal::Superseded) => 1,
                Err(Refusal::UnknownToken) if self.is_detached => 1,
                Err(Refusal::FrameworkEnded(_)) => {
                    self.is_over = true;
                    0
                }
                Err(refusal) => panic!("{} is refused: {refusal}", self.info.name),
            };
            if let Some(run) = driver {
                env.drivers.exit(run, code);
            }
        }
        match self.id.and_then(|id| masters.ending_of(id)) {
            None | Some(Ending::Finished) => {}
            Some(Ending::TimedOut) if self.info.failover_timeout < STORM && !self.is_detached => {
                if self.id.take_if(|_| self.is_over).is_some() {
                    env.truth.note("timed out");
                }
            }
            Some(ending) => panic!("{} has ended as {ending:?}", self.info.name),
        }
    }

    fn replace_schedulers(&mut self, env: &mut Env) {
        if env.strikes("a scheduler crashes", 0.002) {
            if let Some((scheduler, _)) = self.schedulers.pop() {
                scheduler.crash(env);
            }
            self.restart_at = env.later();
        }
        let is_needed = self.schedulers.is_empty() && self.restart_at <= env.now;
        if !self.is_over
            && (is_needed || self.id.is_some() && env.strikes("a scheduler is replaced while it runs", 0.001))
        {
            let key = env.rng.u64(..);
            let subscription = match self.id {
                Some(framework) => Subscription::TakeOver { framework, key },
                None => Subscription::New(FrameworkInfo { key, ..self.info.clone() }),
            };
            self.schedulers.push((Scheduler::new(subscription, None, self.habits, env), None));
        }
    }

    fn follow_drivers(&mut self, env: &mut Env) {
        let Some(id) = self.id else { return self.submit(env) };
        let is_dead =
            |(_, driver): &mut (_, Option<TaskId>)| driver.is_some_and(|run| env.drivers.is_over(run));
        for (scheduler, _) in Vec::from_iter(self.schedulers.extract_if(.., is_dead)) {
            scheduler.crash(env);
        }
        if let Some((run, token)) = env.drivers.take_new(id) {
            let subscription = Subscription::New(FrameworkInfo { key: env.rng.u64(..), ..self.info.clone() });
            self.schedulers.push((Scheduler::new(subscription, Some(token), self.habits, env), Some(run)));
        }
    }

    /// It is submitted again, under the same key, until the answer is heard.
    fn submit(&mut self, env: &mut Env) {
        let Some(submitter) = &mut self.submitter else { return };
        if let Some((_, Ok(Reply::Submitted(receipt)))) = submitter.step(env) {
            self.id = Some(receipt.id);
            if let Some(submitter) = self.submitter.take() {
                submitter.leave(env);
            }
        } else if submitter.is_ready() {
            let driver = Driver {
                process: Process { program: "drive".into(), ..Process::default() },
                resources: "cpus:0.1".parse().unwrap(),
                constraints: Vec::new(),
                retries: u32::MAX,
                is_supervised: false,
                outstays_drains: false,
                after: [].into(),
            };
            submitter.ask(Up::Submit(Submission::Framework(self.info.clone().into(), driver.into())), env);
        }
    }

    pub(super) fn unfinished(&self, masters: &Masters) -> Option<String> {
        let is_stored = !self.is_detached || self.id.is_some_and(|id| masters.ending_of(id).is_some());
        let state = || self.schedulers.last().map(|(scheduler, _)| scheduler.progress());
        (!(self.is_over && is_stored)).then(|| format!("{}: {:?}", self.info.name, state()))
    }
}
