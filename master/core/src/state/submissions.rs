//! Detached frameworks' drivers, and the files that every master keeps.

use std::collections::BTreeSet;

use bytes::Bytes;
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use tender_protocol::codec::Versioned;
use tender_protocol::messages::request::Rights;
use tender_protocol::messages::submission::{Driver, Submitted};
use tender_protocol::messages::views::{DriverRun, Ending};
use tender_protocol::{
    AgentEpoch, Blob, Digest, FrameworkId, Reason, Refusal, TaskId, Time, TokenId, User, Version, codec,
};

use super::{Change, Registry, StoredFramework, Token};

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
    /// How many crashes in a row there have been by now.
    pub crashes: u32,
    /// Without it, the driver is started again.
    pub ending: Option<Ending>,
}

#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
pub struct Detached {
    /// Until the framework ends.
    pub driver: Option<Driver>,
    submitter: TokenId,
    /// That of the submission which made the framework.
    pub key: u64,
    pub(crate) next_run: u64,
    pub(crate) revision: u64,
    /// The latest, with the oldest first.
    pub(crate) runs: Vec<DriverRun>,
    /// Present while the last run is the framework's driver.
    token: Option<TokenId>,
    pub crashes: u32,
    /// Those of its submission, for as long as it has the driver.
    #[since(2)]
    pub secrets: Option<Bytes>,
}

impl Detached {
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

fn submitted_bytes(version: Version, detached: Option<&Detached>, files: &BTreeSet<Blob>) -> usize {
    const BYTES_PER_FILE: usize = 40;
    let driver = detached.and_then(|it| it.driver.as_ref()).map(|it| codec::encoded_len_in(version, it));
    let secrets = detached.and_then(|it| it.secrets.as_ref()).map(Bytes::len);
    driver.unwrap_or(0) + secrets.unwrap_or(0) + files.len() * BYTES_PER_FILE
}

impl Registry {
    /// The files of which every master is to have a copy. One can come more than once.
    pub fn kept_files(&self) -> impl Iterator<Item = (&User, Blob)> {
        self.frameworks.values().flat_map(|framework| {
            let of_driver = framework.driver().into_iter().flat_map(|driver| &driver.process.files);
            let blobs = of_driver.map(|file| file.blob).chain(framework.kept_files.iter().copied());
            blobs.map(|blob| (&framework.user, blob))
        })
    }

    pub(crate) fn detached(&self, id: FrameworkId) -> Option<&Detached> {
        self.frameworks.get(&id)?.detached.as_deref()
    }

    fn detached_mut(&mut self, id: FrameworkId) -> Option<&mut Detached> {
        self.frameworks.get_mut(&id)?.detached.as_deref_mut()
    }

    /// Whether this run is its framework's driver now.
    pub(crate) fn is_driving(&self, task: TaskId) -> bool {
        self.detached(task.framework).and_then(Detached::running).is_some_and(|run| run.task == task)
    }

    /// A client that missed the answer submits again, and gets the same framework.
    pub(super) fn submit(&mut self, submission: SubmittedFramework) -> Result<Change, Refusal> {
        let SubmittedFramework { mut framework, driver, submitter, secrets } = submission;
        self.tokens.get(&submitter).ok_or(Refusal::UnknownToken)?;
        let (user, key) = (framework.user.clone(), framework.key);
        if let Some(&id) = self.submissions.get(&(user.clone(), key)) {
            return Ok(Change::AlreadySubmitted(id, Submitted::New));
        }
        let (runs, token) = Default::default();
        let detached = Detached {
            driver: Some(driver),
            submitter,
            key,
            next_run: 1,
            revision: 1,
            runs,
            token,
            crashes: 0,
            secrets,
        };
        if let Some(id) = self.namesake(&framework) {
            return self.resubmit(id, &framework, detached);
        }
        self.check_room_for_framework()?;
        (framework.incarnation, framework.detached) = (0, Some(Box::new(detached)));
        self.account_for_submission(&user, 0, framework.submitted_bytes(self.version))?;
        let id = self.insert_framework(framework);
        self.submissions.insert((user, key), id);
        Ok(Change::Submitted(id))
    }

    fn resubmit(
        &mut self,
        id: FrameworkId,
        settings: &StoredFramework,
        mut new: Detached,
    ) -> Result<Change, Refusal> {
        let old = &self.frameworks[&id];
        let has_same_settings = old.has_settings_of(settings);
        let bytes =
            (old.submitted_bytes(self.version), submitted_bytes(self.version, Some(&new), &old.kept_files));
        if let Some(old) = self.detached_mut(id)
            && has_same_settings
            && (&old.driver, &old.secrets) == (&new.driver, &new.secrets)
        {
            old.submitter = new.submitter;
            return Ok(Change::AlreadySubmitted(id, Submitted::Unchanged));
        }
        self.account_for_submission(&settings.user, bytes.0, bytes.1)?;
        let revoked = self.revoke_driver_token(id);
        let framework = self.live_framework_mut(id)?;
        if let Some(old) = framework.detached.take() {
            // A number is passed over, so that a start of the old driver which is on its way is refused.
            (new.key, new.runs, new.next_run) = (old.key, old.runs, old.next_run + 1);
            new.revision = old.revision + 1;
        }
        framework.detached = Some(Box::new(new));
        framework.take_settings_of(settings);
        Ok(Change::Resubmitted(id, Box::new(revoked)))
    }

    pub(super) fn keep_files(
        &mut self,
        id: FrameworkId,
        incarnation: u32,
        files: BTreeSet<Blob>,
    ) -> Result<Change, Refusal> {
        let old = self.live_framework(id)?;
        if old.incarnation != incarnation {
            return Err(Refusal::Superseded);
        }
        self.account_for_submission(
            &old.user.clone(),
            old.submitted_bytes(self.version),
            submitted_bytes(self.version, old.detached.as_deref(), &files),
        )?;
        self.live_framework_mut(id)?.kept_files = files;
        Ok(Change::Nothing)
    }

    pub(super) fn account_for_submission(
        &mut self,
        user: &User,
        old: usize,
        new: usize,
    ) -> Result<(), Refusal> {
        let bytes = self.submitted_bytes.get(user).unwrap_or(&0) - old + new;
        if new > old && bytes > self.limits().submitted_bytes_per_user {
            let limit = ByteSize(self.limits().submitted_bytes_per_user as u64);
            return Err(Refusal::Invalid(format!(
                "the commands of {user}'s detached frameworks would exceed the limit of {limit}; let some end"
            )));
        }
        self.submitted_bytes.remove(user);
        self.submitted_bytes.extend((bytes > 0).then(|| (user.clone(), bytes)));
        Ok(())
    }

    pub(super) fn start_driver(
        &mut self,
        task: TaskId,
        epoch: AgentEpoch,
        digest: Digest,
        created: Time,
    ) -> Result<Change, Refusal> {
        let (id, user) = (task.framework, self.live_framework(task.framework)?.user.clone());
        if !self.detached(id).is_some_and(|it| it.token.is_none() && it.next_run == task.number) {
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
        (detached.token, detached.next_run) = (Some(token), task.number + 1);
        Ok(Change::DriverStarted(task))
    }

    pub(super) fn resume_output(&mut self, task: TaskId, offset: u64) -> Result<Change, Refusal> {
        let is_driving = self.is_driving(task);
        let run = self.detached_mut(task.framework).and_then(|it| it.runs.last_mut()).filter(|_| is_driving);
        run.ok_or(Refusal::Superseded)?.output_from = Some(offset);
        Ok(Change::Nothing)
    }

    pub(super) fn end_driver(&mut self, DriverEnd { task, reason, crashes, ending }: DriverEnd) -> Change {
        let (id, is_driving) = (task.framework, self.is_driving(task));
        let Some(detached) = self.detached_mut(id).filter(|_| is_driving) else { return Change::Nothing };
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
        let is_its = |it: &Detached| it.submitter == token && it.driver.is_some();
        let frameworks = self.frameworks.iter().filter(|(_, it)| it.detached.as_deref().is_some_and(is_its));
        frameworks.map(|(&id, _)| id).collect()
    }
}
