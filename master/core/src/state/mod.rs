//! The registry, which the masters replicate and store. It holds only what agents cannot tell a leader.
//!
//! It changes only by [`Command`]s, and whoever applies the same log has the same registry, in any release. So what
//! a command does may change only with [`Registry::version`]. These types are the stored format.

mod agents;
mod clock;
mod dependencies;
mod frameworks;
mod past;
mod reservations;
mod schedules;
mod secrets;
mod submissions;
mod tokens;
mod workers;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tender_allocator::PastUse;
use tender_protocol::codec::{self, Versioned};
use tender_protocol::messages::agent::AgentInfo;
use tender_protocol::messages::request::Override;
use tender_protocol::messages::scheduler::Instance;
use tender_protocol::messages::schedules::Timetable;
use tender_protocol::messages::submission::Submitted;
use tender_protocol::messages::views::Ending;
use tender_protocol::{
    AgentEpoch, AgentId, Amount, Blob, Digest, FileName, FrameworkId, Invalid, Name, PoolPath, Refusal,
    Resources, ScheduleId, SecretName, TaskId, Term, Time, TokenId, TooNew, User, Version, VolumeId, limits,
};

use crate::history::{Batch, Samples};
use agents::StoredAgent;
use reservations::{UsageByUser, Volumes};
use schedules::StoredSchedule;
use secrets::Secrets;

pub(crate) use workers::Workers;

pub(crate) use agents::no_agent;
pub use frameworks::StoredFramework;
pub(crate) use frameworks::ended;
pub use past::Archive;
pub use reservations::Reserver;
pub use submissions::{Detached, DriverEnd, SubmittedFramework};
pub use tokens::Token;
pub use workers::{Model, Stage, Worker, WorkerChange};

/// A change to the registry, as it is written in the log.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=SetGateway)]
pub enum Command {
    Elected(Time),
    CreateToken(Token),
    RevokeToken {
        token: TokenId,
        spare_frameworks: bool,
    },
    AdmitAgent {
        key: Digest,
        info: Box<AgentInfo>,
        state_lost: bool,
    },
    LoseAgent(AgentEpoch, Time),
    /// Gives up the tasks that have been waited for this long, on an agent that is still unreachable.
    StopWaiting(AgentEpoch, Duration),
    AddFramework(StoredFramework),
    /// Gives a framework to a new scheduler, at the request of the user `by`, or else of an operator or its driver.
    TakeOver {
        framework: FrameworkId,
        key: u64,
        by: Option<User>,
    },
    /// Notes since when a framework's scheduler has been away, if it is.
    SetAway(FrameworkId, Option<Time>),
    /// Stores a scheduler's checkpoint, and whether it was taken after the last launch.
    Checkpoint(Instance, Bytes, #[since(2, optional)] bool),
    EndFramework(FrameworkId, Ending),
    SetPolicy(String),
    Override(Override),
    /// Drains an agent by this deadline. Without a deadline, it undoes the drain.
    Drain(AgentId, Option<Time>),
    MarkGone(AgentId),
    /// Reserves resources on an agent, in place of what the reserver had there.
    Reserve(AgentId, Reserver, Resources),
    /// Ends everybody's reservations for the pool on an agent.
    Release(AgentId, PoolPath),
    CreateVolume {
        agent: AgentId,
        reserver: Reserver,
        name: FileName,
        size: Amount,
        note: Bytes,
    },
    DestroyVolume(VolumeId),
    Erased(AgentId, VolumeId),
    Submit(Box<SubmittedFramework>),
    KeepFiles(Instance, BTreeSet<Blob>),
    /// Begins a run of a driver. `token` is the hash of the run's token.
    StartDriver {
        task: TaskId,
        epoch: AgentEpoch,
        token: Digest,
        at: Time,
    },
    EndDriver(DriverEnd),
    /// Sets the autoscaling policy, and the prefix of workers' names if that is not yet settled.
    SetAutoscale(Option<String>, String),
    Scale(Vec<(Name, WorkerChange)>),
    /// Replaces a reservation, provided that its present note has the hash `after`.
    ReplaceReservation {
        agent: AgentId,
        reserver: Reserver,
        resources: Resources,
        note: Bytes,
        after: Digest,
    },
    /// Gives a framework another name and failover timeout.
    Amend(FrameworkId, Name, Duration),
    SetGateway(String, String),
    /// Every master has this version, so later entries may need it.
    #[since(2)]
    RaiseVersion(Version),
    /// Promises to kill a task, until [`Command::ForgetKill`].
    #[since(2)]
    KillTask(AgentId, TaskId),
    #[since(2)]
    ForgetKill(AgentId, TaskId),
    /// Where a driver's standard output begins in its framework's.
    #[since(2)]
    ResumeOutput(TaskId, u64),
    /// Notes the leader's time. It dates the ends of frameworks, and the next leader judges its own clock by it.
    #[since(2)]
    Tick(Time),
    /// Adds to the history.
    #[since(2)]
    Record(Arc<Batch>),
    /// Notes where the output of a worker is that is about to be stopped.
    #[since(2)]
    KeepOutput(AgentId, Archive),
    /// Gives a user's secret a new value, which is sealed.
    #[since(2)]
    SetSecret {
        user: User,
        name: SecretName,
        sealed: Bytes,
        at: Time,
    },
    #[since(2)]
    RemoveSecret(User, SecretName),
    #[since(2)]
    AddSchedule(Box<SubmittedFramework>, Timetable),
    /// Submits a schedule's framework, if this is the schedule's next turn. That covers all that was due until `at`.
    #[since(2)]
    StartRun {
        schedule: ScheduleId,
        turn: u64,
        at: Time,
        /// Why the turn is to have no run.
        refusal: Option<Refusal>,
    },
    #[since(2)]
    EndSchedule(ScheduleId),
    /// Ends the token's pass that expires at this time.
    #[since(2)]
    SignOut(TokenId, Time),
}

/// One entry of the log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proposal {
    /// The term that the proposer took to be the present one.
    pub term: Term,
    pub commands: Vec<Command>,
}

impl Proposal {
    /// The version that a master must have to store this entry and those that follow it.
    pub fn version(&self) -> Version {
        let of_command = |command: &Command| match command {
            Command::RaiseVersion(version) => *version,
            _ => Version::FIRST,
        };
        self.commands.iter().map(of_command).max().unwrap_or_default()
    }
}

/// What a command did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Nothing,
    Several(Vec<Change>),
    TokenCreated(TokenId),
    TokenRevoked(TokenId),
    AgentAdmitted {
        id: AgentId,
        replaced: Option<AgentId>,
    },
    AgentLost(AgentId),
    StoppedWaiting(AgentId),
    FrameworkAdded(FrameworkId),
    /// The framework's present scheduler has asked for it once more.
    FrameworkClaimed(FrameworkId),
    FrameworkTakenOver(FrameworkId),
    FrameworkEnded(FrameworkId, Ending),
    FrameworkChanged(FrameworkId),
    PolicySet,
    OrderSet,
    /// An agent's drain has been set or undone. The time is the deadline that it had before.
    DrainSet(AgentId, Option<Time>),
    AgentGone(AgentId),
    Reserved(AgentId),
    VolumeCreated(VolumeId),
    VolumeDestroyed(AgentId, VolumeId),
    Submitted(FrameworkId),
    /// A service has a new driver. The inner change is what became of the old driver's token.
    Resubmitted(FrameworkId, Box<Change>),
    AlreadySubmitted(FrameworkId, Submitted),
    KillStored(AgentId, TaskId),
    DriverStarted(TaskId),
    /// A driver's run has ended, and the driver is to be started again.
    DriverEnded(FrameworkId),
    AutoscaleSet,
    /// The workers have changed. The inner changes are what became of their agents.
    Scaled(Vec<Change>),
    VersionRaised(Version),
    Recorded,
    /// All that a detached framework has waited for has ended.
    DependenciesMet(FrameworkId),
    /// The schedule has been submitted, perhaps once more.
    Scheduled(ScheduleId),
    /// A schedule has had a turn, or has ended.
    ScheduleChanged(ScheduleId),
}

/// The replicated state. The fields that only version 1 stores are indexes; see [`Registry::reindex`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Versioned)]
pub struct Registry {
    pub term: Term,
    pub tokens: BTreeMap<TokenId, Token>,
    pub agents: BTreeMap<AgentId, StoredAgent>,
    /// The live frameworks, and those that ended last.
    pub frameworks: BTreeMap<FrameworkId, StoredFramework>,
    ended: VecDeque<FrameworkId>,
    ended_detached: VecDeque<FrameworkId>,
    #[until(1)]
    tokens_by_digest: BTreeMap<Digest, TokenId>,
    #[until(1)]
    agents_by_key: BTreeMap<Digest, AgentId>,
    #[until(1)]
    agents_by_name: BTreeMap<Name, AgentId>,
    /// The live frameworks that are still with the schedulers that made them, by those schedulers' keys.
    frameworks_by_key: BTreeMap<(User, u64), FrameworkId>,
    #[until(1)]
    checkpoint_bytes: BTreeMap<User, usize>,
    /// The frameworks that submissions have made, ended ones too, by the keys of those submissions.
    submissions: BTreeMap<(User, u64), FrameworkId>,
    #[until(1)]
    services: BTreeMap<(User, Name), FrameworkId>,
    #[until(1)]
    submitted_bytes: BTreeMap<User, usize>,
    last_token: u64,
    last_agent: u64,
    last_framework: u64,
    /// The least that a new epoch or incarnation can be.
    least_count: u32,
    /// The sharing policy, as TOML.
    pub policy: String,

    /// The orders that operators have set in place of the policy's, for a pool or for the cluster.
    pub(crate) orders: BTreeMap<Option<PoolPath>, Name>,
    pub(crate) volumes: Volumes,
    #[until(1)]
    reservation_usage: UsageByUser,
    /// The keys of the agents that were last marked gone.
    #[until(1)]
    gone: BTreeSet<Digest>,
    /// The keys in `gone`, the oldest first.
    gone_in_order: VecDeque<Digest>,
    pub workers: Workers,
    #[until(1)]
    frameworks_by_alias: BTreeSet<(String, FrameworkId)>,
    /// The address of the last leader that had a gateway for Mesos, and the gateway's.
    pub gateway: Option<(String, String)>,
    #[since(2)]
    version: Version,
    /// The tasks on each agent whose kill has been promised.
    #[since(2)]
    kills: BTreeMap<AgentId, BTreeSet<TaskId>>,
    /// How often an agent has been given up, or may have forgotten its tasks.
    #[since(2)]
    losses: u64,
    /// The latest time that a leader has stored.
    #[since(2)]
    last_tick: Option<Time>,
    #[since(2)]
    batches: u64,
    /// In a cluster that has been upgraded, the last framework from before it kept a history.
    #[since(2)]
    last_before_history: Option<u64>,
    #[since(2)]
    pub(crate) samples: Samples,
    /// The output of the workers that have been stopped lately.
    #[since(2)]
    archives: BTreeMap<AgentId, Archive>,
    /// What pools and users have held lately, where a `half_life` ranks by that.
    #[since(2)]
    pub(crate) past_use: PastUse,
    #[since(2)]
    pub(crate) secrets: Secrets,
    #[since(2)]
    pub(crate) schedules: BTreeMap<ScheduleId, StoredSchedule>,
    #[since(2)]
    last_schedule: u64,
    /// When each token's passes would have expired that have been signed out.
    #[since(2)]
    signed_out: BTreeMap<TokenId, BTreeSet<Time>>,
    /// Pairs of a live framework and one that waits for it.
    #[serde(skip)]
    dependents: BTreeSet<(FrameworkId, FrameworkId)>,
}

impl Registry {
    /// An empty registry. It has the newest version at once, since no older master has a part in it.
    pub fn of_new_cluster() -> Self {
        Registry { version: Version::NEWEST, ..Registry::default() }
    }

    /// The cluster's version: the latest that every master has, and the one that the log is written in.
    pub fn version(&self) -> Version {
        self.version
    }

    /// Refuses what an older master could not carry on with, while one may yet take the lead.
    pub(crate) fn check_version(&self, message: &impl Serialize) -> Result<(), Invalid> {
        codec::check(self.version, message).map_err(TooNew::for_masters)
    }

    /// Rebuilds the indexes from the stored fields. Only version 1 stores indexes, so adding one changes no format.
    pub fn reindex(&mut self) {
        self.tokens_by_digest = self.tokens.iter().map(|(&id, token)| (token.digest, id)).collect();
        self.reindex_agents();
        self.reindex_frameworks();
        self.reindex_dependents();
        self.reindex_schedules();
        self.reindex_reservations();
    }

    fn limits(&self) -> limits::Stored {
        limits::Stored::of(self.version)
    }

    /// Applies a proposal, and says whether it counted. A deposed leader's does not, as it was decided on a registry
    /// that is no more. `record` is given each batch for the history, with its number.
    pub fn enact(&mut self, proposal: Proposal, mut record: impl FnMut(u64, Arc<Batch>)) -> bool {
        let counts = proposal.term == self.term;
        if counts {
            for command in proposal.commands {
                if let Command::Record(batch) = &command {
                    record(self.batches + 1, batch.clone());
                }

                // A refusal is an outcome too, which the leader reports from its own copy.
                _ = self.apply(command);
            }
        }
        counts
    }

    /// Whether the command may end a framework, and so is to follow a [`Command::Tick`] that dates it.
    pub(crate) fn needs_tick(&self, command: &Command) -> bool {
        let may_end = match command {
            Command::EndFramework(..) | Command::EndSchedule(_) => true,
            Command::Submit(submission) => !submission.driver.after.is_empty(),
            Command::EndDriver(end) => end.ending.is_some(),
            Command::RevokeToken { spare_frameworks, .. } => !spare_frameworks,
            _ => false,
        };
        may_end && self.version > Version::FIRST
    }

    /// Whether the command may drop a secret, or a driver or a checkpoint that a framework has left with the masters.
    pub fn may_drop_secrets(&self, command: &Command) -> bool {
        match command {
            Command::EndFramework(id, _) => {
                self.dependents_of(*id).next().is_some()
                    || self
                        .live_framework(*id)
                        .is_ok_and(|live| live.detached.is_some() || live.checkpoint.is_some())
            }
            Command::SetSecret { .. } | Command::RemoveSecret(..) | Command::EndSchedule(_) => true,
            Command::EndDriver(end) => end.ending.is_some(),
            Command::Submit(submission) => {
                self.service_replaced_by(&submission.framework).is_some()
                    || !submission.driver.after.is_empty()
            }
            Command::RevokeToken { spare_frameworks, .. } => !spare_frameworks,
            _ => false,
        }
    }

    /// How the framework has ended; `None` while it is live, or once it has been forgotten.
    pub fn ending_of(&self, id: FrameworkId) -> Option<Ending> {
        self.frameworks.get(&id)?.ending
    }

    /// Whether the registry remembers any detached framework that has ended.
    pub fn has_ended_detached(&self) -> bool {
        !self.ended_detached.is_empty()
    }

    /// After a restore: passes over the numbers that the cluster may have used since the backup.
    pub fn skip_ahead(&mut self, now: Time) {
        const IDS: u64 = 1_000_000;
        const COUNTS: u32 = 10_000;
        // A cluster has under one election a second, so this is beyond any earlier restore's too.
        self.term.0 = self.term.0.max(now.since(Time(0)).as_secs());
        for last in [
            &mut self.last_token,
            &mut self.last_agent,
            &mut self.last_framework,
            &mut self.volumes.last,
            &mut self.workers.last,
        ] {
            *last += IDS;
        }
        if self.version > Version::FIRST {
            self.last_schedule += IDS;
            self.secrets.skip_revisions(IDS);
        }
        let epochs = self.agents.values().map(|agent| agent.epoch);
        let incarnations = self.frameworks.values().map(|framework| framework.incarnation);
        self.least_count = epochs.chain(incarnations).fold(self.least_count, u32::max).saturating_add(COUNTS);
        self.count_loss();
        for framework in self.frameworks.values_mut() {
            framework.away_since = None;
            if let Some(detached) = &mut framework.detached {
                detached.next_run += IDS;
            }
        }
    }

    /// The epoch or incarnation that follows this one.
    fn count_after(&self, count: u32) -> u32 {
        count.saturating_add(1).max(self.least_count)
    }

    /// Applies a command. It is checked here as well as before it is proposed, as another may have come in between.
    pub fn apply(&mut self, command: Command) -> Result<Change, Refusal> {
        match command {
            Command::Elected(at) => {
                self.term.0 += 1;
                self.adopt_clock(at);
                for framework in self.frameworks.values_mut() {
                    framework.away_since.get_or_insert(at);
                }
                Ok(Change::Nothing)
            }
            Command::CreateToken(token) => self.create_token(token).map(Change::TokenCreated),
            Command::RevokeToken { token, spare_frameworks } => self.revoke_token(token, spare_frameworks),
            Command::AdmitAgent { key, info, state_lost } => self.admit_agent(key, *info, state_lost),
            Command::LoseAgent(epoch, at) => Ok(self.lose_agent(epoch, at)),
            Command::StopWaiting(epoch, waited) => Ok(self.stop_waiting(epoch, waited)),
            Command::AddFramework(framework) => self.add_framework(framework),
            Command::TakeOver { framework, key, by } => self.take_over(framework, key, by),
            Command::SetAway(id, since) => {
                self.live_framework_mut(id)?.away_since = since;
                Ok(Change::Nothing)
            }
            Command::Checkpoint(instance, checkpoint, is_current) => {
                self.set_checkpoint(instance, checkpoint, is_current)
            }
            Command::EndFramework(id, ending) => Ok(self.end_framework(id, ending)),
            Command::SetPolicy(text) => {
                self.policy = text;
                Ok(Change::PolicySet)
            }
            Command::Override(change) => self.apply_override(change),
            Command::Drain(id, deadline) => self.set_drain(id, deadline),
            Command::MarkGone(id) => self.mark_gone(id),
            Command::Reserve(agent, reserver, resources) => {
                self.reserve(agent, reserver, resources, Bytes::new())
            }
            Command::ReplaceReservation { agent, reserver, resources, note, after } => self
                .check_note_is(agent, &reserver, after)
                .and_then(|()| self.reserve(agent, reserver, resources, note)),
            Command::Amend(id, name, timeout) => self.change_framework(id, |framework| {
                framework.name = name;
                framework.failover_timeout = timeout;
            }),
            Command::SetGateway(leader, gateway) => {
                self.gateway = Some((leader, gateway));
                Ok(Change::Nothing)
            }
            Command::Release(agent, pool) => Ok(self.release(agent, Some(&pool))),
            Command::CreateVolume { agent, reserver, name, size, note } => {
                self.create_volume(agent, reserver, name, size, note)
            }
            Command::DestroyVolume(id) => Ok(self.destroy_volume(id)),
            Command::Erased(agent, id) => Ok(self.note_erased(agent, id)),
            Command::Submit(submission) => self.submit(*submission),
            Command::KeepFiles(instance, files) => self.keep_files(instance, files),
            Command::StartDriver { task, epoch, token, at } => self.start_driver(task, epoch, token, at),
            Command::EndDriver(end) => Ok(self.end_driver(end)),
            Command::SetAutoscale(policy, prefix) => Ok(self.workers.set_policy(policy, prefix)),
            Command::Scale(steps) => Ok(self.scale(steps)),
            Command::RaiseVersion(version) => Ok(self.raise_version(version)),
            Command::KillTask(agent, task) => Ok(self.note_kill(agent, task)),
            Command::ForgetKill(agent, task) => Ok(self.forget_kill(agent, task)),
            Command::ResumeOutput(run, offset) => self.resume_output(run, offset),
            Command::Tick(now) => Ok(self.tick(now)),
            Command::Record(batch) => Ok(self.note_batch(&batch)),
            Command::KeepOutput(agent, archive) => Ok(self.keep_output(agent, archive)),
            Command::SetSecret { user, name, sealed, at } => {
                self.secrets.set(user, name, sealed, at, self.limits()).map(|()| Change::Nothing)
            }
            Command::RemoveSecret(user, name) => self.secrets.remove(&user, &name).map(|()| Change::Nothing),
            Command::AddSchedule(template, timetable) => self.add_schedule(*template, timetable),
            Command::StartRun { schedule, turn, at, refusal } => {
                Ok(self.start_run(schedule, turn, at, refusal))
            }
            Command::EndSchedule(id) => self.end_schedule(id),
            Command::SignOut(token, expires) => Ok(self.sign_out(token, expires)),
        }
    }

    /// Raises the cluster's version. Every migration belongs here, so that each master makes it at the same entry.
    fn raise_version(&mut self, version: Version) -> Change {
        if version <= self.version {
            return Change::Nothing;
        }
        // Version 1 did not count losses, so any number may have happened. Nor did it keep a history.
        if std::mem::replace(&mut self.version, version) == Version::FIRST {
            self.count_loss();
            self.last_before_history = Some(self.last_framework);
        }
        // The sizes that count against limits are those in the cluster's version.
        self.reindex();
        Change::VersionRaised(version)
    }

    fn apply_override(&mut self, change: Override) -> Result<Change, Refusal> {
        match change {
            Override::Pool(id, pool) => self.change_framework(id, |framework| framework.moved_to = pool),
            Override::Priority(id, priority) => {
                self.change_framework(id, |framework| framework.reprioritised = priority)
            }
            Override::Order(pool, Some(name)) => {
                let most = self.limits().ordered_pools;
                if self.orders.len() >= most && !self.orders.contains_key(&pool) {
                    return Err(Refusal::Invalid(format!("at most {most} pools can have their order set")));
                }
                self.orders.insert(pool, name);
                Ok(Change::OrderSet)
            }
            Override::Order(pool, None) => {
                self.orders.remove(&pool);
                Ok(Change::OrderSet)
            }
        }
    }
}
