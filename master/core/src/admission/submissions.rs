//! Who may hand the masters a driver or files to keep.

use tender_protocol::messages::request::Rights;
use tender_protocol::messages::scheduler::{FrameworkInfo, Instance};
use tender_protocol::messages::submission::{Driver, Submission};
use tender_protocol::{Refusal, limits};

use super::Outcome;
use super::pools::new_framework;
use crate::cluster::{SessionId, View, forbidden};
use crate::controllers::{Calendar, Drivers};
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
    submission.check()?;
    view.registry.check_version(&submission)?;
    let (user, command) = match submission {
        Submission::Framework(info, driver) => {
            let submitted = new_detached(view, session, *info, *driver)?;
            if let Some(id) = view.registry.service_replaced_by(&submitted.framework) {
                drivers.check_new_driver(view, id, &submitted.driver.resources)?;
            }
            (submitted.framework.user.clone(), Command::Submit(submitted))
        }
        Submission::Schedule(info, driver, timetable) => {
            let template = new_detached(view, session, *info, *driver)?;
            Calendar::check(&timetable, view.now)?;
            (template.framework.user.clone(), Command::AddSchedule(template, timetable))
        }
        Submission::Files(files) => {
            view.sessions.rights(session)?;
            let unsubscribed =
                || Refusal::Forbidden("only a subscribed scheduler can have files kept".into());
            let framework = view.sessions.framework_of(session).ok_or_else(unsubscribed)?;
            let stored = view.registry.live_framework(framework)?;
            let instance = Instance { framework, incarnation: stored.incarnation };
            (stored.user.clone(), Command::KeepFiles(instance, files))
        }
    };
    Ok(if are_files_safe {
        Outcome::OnceStored(command)
    } else {
        Outcome::Now(RequestAction::Replicate(user))
    })
}

/// The detached framework as it would be stored, if the session may submit it.
fn new_detached(
    view: &mut View<'_>,
    session: SessionId,
    info: FrameworkInfo,
    mut driver: Driver,
) -> Result<Box<SubmittedFramework>, Refusal> {
    let (submitter, rights) = view.sessions.token(session)?;
    if !matches!(rights, Rights::Operator | Rights::User { .. }) {
        return Err(forbidden(rights, "submit frameworks"));
    }
    let mut framework = new_framework(view, session, info)?;
    // It is for the cluster to bring its scheduler back.
    framework.failover_timeout = limits::LONGEST_WAIT;
    let secrets = view.vault.take_secrets(&mut driver.process, view.registry.version());
    Ok(Box::new(SubmittedFramework { framework, driver, submitter, secrets }))
}
