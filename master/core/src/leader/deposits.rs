//! Who may hand the masters a driver or files to keep.

use tender_protocol::messages::deposit::{Deposit, Receipt, Submitted};
use tender_protocol::messages::request::{Reply, Rights};
use tender_protocol::messages::scheduler::Instance;
use tender_protocol::{FrameworkId, Refusal, limits};

use super::requests::Outcome;
use super::sessions::{Phase, forbidden};
use super::{Core, Permit, SessionId};
use crate::state::{Command, Detached, Submission};

impl Core {
    pub(super) fn receipt(&self, id: FrameworkId, submitted: Submitted) -> Reply {
        Reply::Submitted(Receipt::new(id, submitted, self.registry.detached(id).map_or(0, |it| it.revision)))
    }

    pub(super) fn resume_output(&self, session: SessionId, offset: u64) -> Result<Command, Refusal> {
        let run = match self.sessions.phase(session) {
            Some(&Phase::Scheduler(id)) => self.registry.detached(id).and_then(Detached::running),
            _ => None,
        };
        let run =
            run.ok_or_else(|| Refusal::Forbidden("only a driver's output is its framework's".into()))?;
        Ok(Command::ResumeOutput(run.task, offset))
    }

    /// It is checked before its files travel, and again after.
    pub(super) fn serve_deposit(
        &mut self,
        session: SessionId,
        deposit: Deposit,
        are_files_safe: bool,
    ) -> Result<Outcome, Refusal> {
        let (submitter, rights) = self.token(session)?;
        deposit.check()?;
        self.check_cluster_version(&deposit)?;
        let (user, command) = match (deposit, rights, self.sessions.phase(session)) {
            (Deposit::Submission(info, mut driver), Rights::Operator | Rights::User { .. }, _) => {
                let mut framework = self.apply_for(session, *info)?;
                self.registry
                    .namesake(&framework)
                    .map(|id| self.check_new_driver(id, &driver.resources))
                    .transpose()?;
                // It is for the cluster to bring its scheduler back.
                framework.failover_timeout = limits::LONGEST_WAIT;
                let secrets = self.vault.take_secrets(&mut driver.process, self.registry.version());
                (
                    framework.user.clone(),
                    Command::Submit(Box::new(Submission { framework, driver: *driver, submitter, secrets })),
                )
            }
            (Deposit::Submission(..), ..) => return Err(forbidden(rights, "submit frameworks")),
            (Deposit::Files(files), _, Some(&Phase::Scheduler(framework))) => {
                let stored = self.registry.live_framework(framework)?;
                (
                    stored.user.clone(),
                    Command::KeepFiles(Instance { framework, incarnation: stored.incarnation }, files),
                )
            }
            (Deposit::Files(_), ..) => {
                return Err(Refusal::Forbidden("only a subscribed scheduler can have files kept".into()));
            }
        };
        Ok(if are_files_safe { Outcome::OnceStored(command) } else { Outcome::Now(Permit::Secure(user)) })
    }
}
