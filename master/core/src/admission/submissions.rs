//! Who may hand the masters a driver or files to keep.

use tender_protocol::messages::request::Rights;
use tender_protocol::messages::scheduler::Instance;
use tender_protocol::messages::submission::Submission;
use tender_protocol::{Refusal, limits};

use super::Outcome;
use super::pools::new_framework;
use crate::cluster::{SessionId, View, forbidden};
use crate::controllers::Drivers;
use crate::events::RequestAction;
use crate::state::{Command, SubmittedFramework};

/// The command that notes where the present run's output begins in its framework's.
pub(crate) fn resume_output(view: &View<'_>, session: SessionId, offset: u64) -> Result<Command, Refusal> {
    let run = view.sessions.framework_of(session).and_then(|id| view.registry.detached(id)?.running());
    let run = run.ok_or_else(|| Refusal::Forbidden("only a driver's output is its framework's".into()))?;
    Ok(Command::ResumeOutput(run.task, offset))
}

/// Checks a submission, both before its files are replicated and after. Only then is it stored.
pub(crate) fn serve_submission(
    view: &mut View<'_>,
    drivers: &Drivers,
    session: SessionId,
    submission: Submission,
    are_files_safe: bool,
) -> Result<Outcome, Refusal> {
    let (submitter, rights) = view.sessions.token(session)?;
    submission.check()?;
    view.registry.check_version(&submission)?;
    let (user, command) = match (submission, rights, view.sessions.framework_of(session)) {
        (Submission::Framework(info, mut driver), Rights::Operator | Rights::User { .. }, _) => {
            let mut framework = new_framework(view, session, *info)?;
            if let Some(id) = view.registry.service_replaced_by(&framework) {
                drivers.check_new_driver(view, id, &driver.resources)?;
            }
            // It is for the cluster to bring its scheduler back.
            framework.failover_timeout = limits::LONGEST_WAIT;
            let secrets = view.vault.take_secrets(&mut driver.process, view.registry.version());
            let submitted = SubmittedFramework { framework, driver: *driver, submitter, secrets };
            (submitted.framework.user.clone(), Command::Submit(Box::new(submitted)))
        }
        (Submission::Framework(..), ..) => return Err(forbidden(rights, "submit frameworks")),
        (Submission::Files(files), _, Some(framework)) => {
            let stored = view.registry.live_framework(framework)?;
            let instance = Instance { framework, incarnation: stored.incarnation };
            (stored.user.clone(), Command::KeepFiles(instance, files))
        }
        (Submission::Files(_), ..) => {
            return Err(Refusal::Forbidden("only a subscribed scheduler can have files kept".into()));
        }
    };
    Ok(if are_files_safe {
        Outcome::OnceStored(command)
    } else {
        Outcome::Now(RequestAction::Replicate(user))
    })
}
