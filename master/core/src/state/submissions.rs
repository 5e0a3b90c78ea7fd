//! Detached frameworks' drivers, and the files that every master keeps.

use std::collections::BTreeSet;

use bytes::Bytes;
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use tender_protocol::codec::Versioned;
use tender_protocol::messages::request::Rights;
use tender_protocol::messages::scheduler::Instance;
use tender_protocol::messages::submission::{Driver, Submitted};
use tender_protocol::messages::views::{DriverRun, Ending};
use tender_protocol::{
    AgentEpoch, Blob, Digest, FrameworkId, Reason, Refusal, TaskId, Time, TokenId, User, Version, codec,
};

use super::{Change, Registry, StoredFramework, Token};

/// A framework to be run detached, with its driver.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
pub struct SubmittedFramework {
    pub framework: StoredFramework,
    pub driver: Driver,
    pub submitter: TokenId,
    /// What has been taken out of the driver's command, and sealed.
    #[since(2)]
    pub secrets: Option<Bytes>,
}

/// How a run of a driver is over.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DriverEnd {
    pub task: TaskId,
    pub reason: Option<Reason>,
    /// How many times in a row the driver has crashed, this run included.
    pub crashes: u32,
    /// How the framework ends. If it does not, the driver is started again.
    pub ending: Option<Ending>,
}

/// What the registry keeps for a framework whose scheduler the cluster runs.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
pub struct Detached {
    /// The driver, which is dropped when the framework ends.
    pub driver: Option<Driver>,
    submitter: TokenId,
    /// The key of the submission that made the framework.
    pub key: u64,
    pub(crate) next_run: u64,
    pub(crate) revision: u64,
    /// The latest runs of the driver, the oldest first.
    pub(crate) runs: Vec<DriverRun>,
    /// The token of the last run, for as long as that is the framework's driver.
    token: Option<TokenId>,
    pub crashes: u32,
    /// The driver's sealed secrets, which are dropped with it.
    #[since(2)]
    pub secrets: Option<Bytes>,
}

impl SubmittedFramework {
    /// The framework, and the state of a driver that has yet to run.
    fn into_parts(self) -> (StoredFramework, Detached) {
        let SubmittedFramework { framework, driver, submitter, secrets } = self;
        let detached = Detached {
            driver: Some(driver),
            submitter,
            key: framework.key,
            next_run: 1,
            revision: 1,
            runs: Vec::new(),
            token: None,
            crashes: 0,
            secrets,
        };
        (framework, detached)
    }
}

impl Detached {
    /// The run that is the framework's driver at present.
    pub(crate) fn running(&self) -> Option<&DriverRun> {
        self.runs.last().filter(|_| self.token.is_some())
    }
}

impl StoredFramework {
    pub(crate) fn driver(&self) -> Option<&Driver> {
        self.detached.as_ref()?.driver.as_ref()
    }

    pub(super) fn submitted_bytes(&self, version: Version) -> usize {
        submitted_bytes(version, self.detached.as_deref(), &self.kept_files)
    }
}

/// The size of a driver and of a list of files, as it counts against their user's limit.
fn submitted_bytes(version: Version, detached: Option<&Detached>, files: &BTreeSet<Blob>) -> usize {
    const BYTES_PER_FILE: usize = 40;
    let Some(detached) = detached else { return files.len() * BYTES_PER_FILE };
    let driver = detached.driver.as_ref().map_or(0, |driver| codec::encoded_len_in(version, driver));
    driver + detached.secrets.as_ref().map_or(0, Bytes::len) + files.len() * BYTES_PER_FILE
}

impl Registry {
    /// The files of which every master is to have a replica. A file can come more than once.
    pub fn kept_files(&self) -> impl Iterator<Item = (&User, Blob)> {
        let packs =
            self.archives.values().flat_map(|archive| &archive.packs).map(|(user, pack)| (user, *pack));
        let of_frameworks = self.frameworks.values().flat_map(|framework| {
            let of_driver = framework.driver().into_iter().flat_map(|driver| &driver.process.files);
            let blobs = of_driver.map(|file| file.blob).chain(framework.kept_files.iter().copied());
            blobs.map(|blob| (&framework.user, blob))
        });
        let of_schedules = self.schedules.values().flat_map(|schedule| {
            let SubmittedFramework { framework, driver, .. } = &schedule.template;
            driver.process.files.iter().map(|file| (&framework.user, file.blob))
        });
        of_frameworks.chain(of_schedules).chain(packs)
    }

    pub(crate) fn detached(&self, id: FrameworkId) -> Option<&Detached> {
        self.frameworks.get(&id)?.detached.as_deref()
    }

    fn detached_mut(&mut self, id: FrameworkId) -> Option<&mut Detached> {
        self.frameworks.get_mut(&id)?.detached.as_deref_mut()
    }

    /// Whether this run is its framework's present driver.
    pub(crate) fn is_driving(&self, task: TaskId) -> bool {
        self.detached(task.framework).and_then(Detached::running).is_some_and(|run| run.task == task)
    }

    /// Adds a detached framework. A client that missed the answer submits again, and gets the same framework.
    pub(super) fn submit(&mut self, mut submission: SubmittedFramework) -> Result<Change, Refusal> {
        self.tokens.get(&submission.submitter).ok_or(Refusal::UnknownToken)?;
        if let Some(&id) =
            self.submissions.get(&(submission.framework.user.clone(), submission.framework.key))
        {
            return Ok(Change::AlreadySubmitted(id, Submitted::New));
        }
        if let Some(id) = self.service_replaced_by(&submission.framework) {
            let (framework, detached) = submission.into_parts();
            return self.resubmit(id, &framework, detached);
        }
        let unmet = self.drop_ended(&mut submission.driver.after)?;
        let id = self.add_detached(submission)?;
        let end = unmet.map_or(Change::Nothing, |cause| self.end_framework(id, Ending::Cancelled(cause)));
        Ok(Change::Several(vec![Change::Submitted(id), end]))
    }

    /// Adds a detached framework, if the limits allow. All that it waits for must be live.
    pub(super) fn add_detached(&mut self, submission: SubmittedFramework) -> Result<FrameworkId, Refusal> {
        self.check_framework_limit()?;
        let (mut framework, detached) = submission.into_parts();
        let (user, key) = (framework.user.clone(), framework.key);
        framework.incarnation = 0;
        framework.detached = Some(Box::new(detached));
        self.charge_submission(&user, 0, framework.submitted_bytes(self.version))?;
        let id = self.insert_framework(framework);
        self.submissions.insert((user, key), id);
        let awaited = Vec::from_iter(self.awaited_by(id));
        self.dependents.extend(awaited.into_iter().map(|other| (other, id)));
        Ok(id)
    }

    /// Gives a live service a new driver, unless nothing about it has changed.
    fn resubmit(
        &mut self,
        id: FrameworkId,
        settings: &StoredFramework,
        mut new: Detached,
    ) -> Result<Change, Refusal> {
        let old = &self.frameworks[&id];
        let has_same_settings = old.has_settings_of(settings);
        let before = old.submitted_bytes(self.version);
        let after = submitted_bytes(self.version, Some(&new), &old.kept_files);
        if let Some(old) = self.detached_mut(id)
            && has_same_settings
            && (&old.driver, &old.secrets) == (&new.driver, &new.secrets)
        {
            old.submitter = new.submitter;
            return Ok(Change::AlreadySubmitted(id, Submitted::Unchanged));
        }
        self.charge_submission(&settings.user, before, after)?;
        let revoked = self.revoke_driver_token(id);
        let framework = self.live_framework_mut(id)?;
        if let Some(old) = framework.detached.take() {
            new.key = old.key;
            new.runs = old.runs;
            // A number is passed over, so that a start of the old driver which is on its way is refused.
            new.next_run = old.next_run + 1;
            new.revision = old.revision + 1;
        }
        framework.detached = Some(Box::new(new));
        framework.take_settings_of(settings);
        Ok(Change::Resubmitted(id, Box::new(revoked)))
    }

    pub(super) fn keep_files(
        &mut self,
        instance: Instance,
        files: BTreeSet<Blob>,
    ) -> Result<Change, Refusal> {
        let old = self.framework_of(instance)?;
        let after = submitted_bytes(self.version, old.detached.as_deref(), &files);
        self.charge_submission(&old.user.clone(), old.submitted_bytes(self.version), after)?;
        self.live_framework_mut(instance.framework)?.kept_files = files;
        Ok(Change::Nothing)
    }

    /// Counts `new` bytes of the user's submissions in place of `old`. Only growth can be refused.
    pub(super) fn charge_submission(&mut self, user: &User, old: usize, new: usize) -> Result<(), Refusal> {
        let bytes = self.submitted_bytes.get(user).unwrap_or(&0) - old + new;
        if new > old && bytes > self.limits().submitted_bytes_per_user {
            let limit = ByteSize(self.limits().submitted_bytes_per_user as u64);
            return Err(Refusal::Invalid(format!(
                "the commands of {user}'s detached frameworks would exceed the limit of {limit}; wait for some to end, or kill them"
            )));
        }
        self.submitted_bytes.remove(user);
        if bytes > 0 {
            self.submitted_bytes.insert(user.clone(), bytes);
        }
        Ok(())
    }

    /// Begins a run with a token of its own, unless another run is under way or this one is out of date.
    pub(super) fn start_driver(
        &mut self,
        task: TaskId,
        epoch: AgentEpoch,
        digest: Digest,
        created: Time,
    ) -> Result<Change, Refusal> {
        let id = task.framework;
        let user = self.live_framework(id)?.user.clone();
        if !self.detached(id).is_some_and(|state| state.token.is_none() && state.next_run == task.number) {
            return Ok(Change::Nothing);
        }
        let rights = Rights::Driver { framework: id, user };
        let token = self.create_token(Token { digest, rights, created })?;
        let most_runs = self.limits().driver_runs;
        let detached = self.detached_mut(id).expect("it was just read");
        if detached.runs.len() >= most_runs {
            detached.runs.remove(0);
        }
        detached.runs.push(DriverRun { task, epoch, end: None, output_from: None });
        detached.token = Some(token);
        detached.next_run = task.number + 1;
        Ok(Change::DriverStarted(task))
    }

    /// The state of the run's framework, if that run is its present driver.
    fn driven_by(&mut self, task: TaskId) -> Option<&mut Detached> {
        self.detached_mut(task.framework).filter(|state| state.running().is_some_and(|run| run.task == task))
    }

    pub(super) fn resume_output(&mut self, task: TaskId, offset: u64) -> Result<Change, Refusal> {
        let run = self.driven_by(task).and_then(|detached| detached.runs.last_mut());
        run.ok_or(Refusal::Superseded)?.output_from = Some(offset);
        Ok(Change::Nothing)
    }

    pub(super) fn end_driver(&mut self, DriverEnd { task, reason, crashes, ending }: DriverEnd) -> Change {
        let id = task.framework;
        let Some(detached) = self.driven_by(task) else { return Change::Nothing };
        detached.crashes = crashes;
        detached.runs.last_mut().expect("it is running").end = reason;
        match ending {
            Some(ending) => self.end_framework(id, ending),
            None => Change::Several(vec![Change::DriverEnded(id), self.revoke_driver_token(id)]),
        }
    }

    pub(super) fn revoke_driver_token(&mut self, id: FrameworkId) -> Change {
        let token = self.detached_mut(id).and_then(|detached| detached.token.take());
        token.map_or(Change::Nothing, |token| self.remove_token(token))
    }

    /// The live frameworks whose drivers have their rights from this token.
    pub(super) fn submitted_with(&self, token: TokenId) -> Vec<FrameworkId> {
        let is_its = |detached: &Detached| detached.submitter == token && detached.driver.is_some();
        self.frameworks.keys().copied().filter(|&id| self.detached(id).is_some_and(is_its)).collect()
    }
}
