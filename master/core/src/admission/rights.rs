//! Who may ask for what.

use std::time::Duration;

use tender_protocol::messages::attach::Attach;
use tender_protocol::messages::request::{MastersRequest, Read, Reply, Request, Rights};
use tender_protocol::messages::secrets::SecretsRequest;
use tender_protocol::messages::views::TaskView;
use tender_protocol::{Digest, FrameworkId, Refusal, Time, User, limits};

use crate::cluster::{SessionId, View, forbidden};
use crate::state::{Command, Token};

/// Checks that the session's token allows this kind of request.
pub(crate) fn check_rights(view: &View<'_>, session: SessionId, request: &Request) -> Result<(), Refusal> {
    let rights = view.sessions.rights(session)?;
    let may_run = match rights {
        Rights::Driver { .. } => view.sessions.framework_of(session).is_some(),
        _ => matches!(rights, Rights::Operator | Rights::User { .. }),
    };
    let require = |allowed: bool, action| if allowed { Ok(()) } else { Err(forbidden(rights, action)) };
    match request {
        Request::Agents { .. }
        | Request::Frameworks { .. }
        | Request::Tasks { .. }
        | Request::FindFramework(..)
        | Request::FindService(..)
        | Request::Inspect(_)
        | Request::InspectFramework(_)
        | Request::Addresses { .. }
        | Request::Pools { .. }
        | Request::Policy
        | Request::FindAgent(_)
        | Request::Reservations { .. }
        | Request::Volumes { .. }
        | Request::Masters(MastersRequest::List)
        | Request::Totals
        | Request::History(..)
        | Request::Events { .. }
        | Request::SignIn(_)
        | Request::SignOut(_)
        | Request::Forwarded(_)
        | Request::Autoscale
        | Request::Usage(_)
        | Request::HistoryFault
        | Request::Schedules(_)
        | Request::FindSchedule(..)
        | Request::Why(_) => require(*rights != Rights::Agent, "look at the cluster"),
        Request::Tokens { .. } | Request::CreateToken { .. } | Request::RevokeToken { .. } => {
            require(*rights == Rights::Operator, "manage tokens")
        }
        Request::ApplyPolicy | Request::Override(_) => check_policy_rights(view, session),
        Request::SetAutoscale(_) => require(*rights == Rights::Operator, "change the autoscaling policy"),
        Request::Masters(_) => require(*rights == Rights::Operator, "add, remove or back up masters"),
        Request::Drain(..) | Request::MarkGone(_) => {
            require(*rights == Rights::Operator, "drain agents or mark them gone")
        }
        Request::Reserve(..) => require(may_run, "change reservations or volumes"),
        Request::Submit => require(may_run, "submit frameworks"),
        Request::KillFramework(id) => check_owner(view, session, *id),
        Request::Secrets(_, SecretsRequest::List) => require(may_run, "list secrets"),
        Request::Secrets(..) => {
            require(matches!(rights, Rights::Operator | Rights::User { .. }), "change secrets")
        }
        Request::KillSchedule(id) => {
            let owner = &view.registry.schedule(*id)?.template.framework.user;
            let is_own = matches!(rights, Rights::User { name, .. } if name == owner);
            require(is_own || *rights == Rights::Operator, "end another user's schedule")
        }
        Request::KillTask(task)
        | Request::Read { read: Read { task, .. }, .. }
        | Request::Attach(_, Attach { task, .. }) => check_owner(view, session, task.framework),
        // These requests go by what the session is, not by its token.
        Request::Upload(_) | Request::Fetch { .. } | Request::Amend(..) | Request::ResumeOutput(_) => Ok(()),
    }
}

/// Checks that the session may act on the framework. Operators may on any, and users on their own.
pub(crate) fn check_owner(view: &View<'_>, session: SessionId, id: FrameworkId) -> Result<(), Refusal> {
    check_owned_by(view, session, id, view.registry.frameworks.get(&id).map(|framework| &framework.user))
}

/// Like [`check_owner`], for a framework whose owner is given.
pub(crate) fn check_owned_by(
    view: &View<'_>,
    session: SessionId,
    id: FrameworkId,
    owner: Option<&User>,
) -> Result<(), Refusal> {
    match view.sessions.rights(session)? {
        Rights::Operator => Ok(()),
        Rights::User { name, .. } if Some(name) == owner => Ok(()),
        Rights::Driver { framework, .. } if *framework == id => Ok(()),
        rights @ Rights::Driver { .. } => {
            Err(forbidden(rights, &format!("act on {id}, which is another framework")))
        }
        rights @ Rights::User { .. } => {
            Err(forbidden(rights, &format!("act on {id}, which is another user's")))
        }
        rights => {
            Err(forbidden(rights, "kill frameworks or tasks, read their files, or run programs in them"))
        }
    }
}

/// The user on whose behalf a request is made. Only an operator may name another, and by default is their login.
pub(super) fn acting_user(rights: &Rights, named: Option<&User>, login: &User) -> Result<User, Refusal> {
    match (rights.user(), named) {
        (Some(own), Some(other)) if other != own => Err(forbidden(rights, &format!("act as {other}"))),
        (own, _) => Ok(own.or(named).unwrap_or(login).clone()),
    }
}

pub(crate) fn check_policy_rights(view: &View<'_>, session: SessionId) -> Result<(), Refusal> {
    match view.sessions.rights(session)? {
        Rights::Operator => Ok(()),
        rights => Err(forbidden(rights, "change the policy, or a framework's pool or priority")),
    }
}

/// The command that creates a token, if an operator may hand out such rights.
pub(crate) fn create_token(digest: Digest, rights: Rights, now: Time) -> Result<Command, Refusal> {
    match &rights {
        Rights::User { groups, .. } if groups.len() > limits::GROUPS => {
            Err(Refusal::Invalid(format!("a user can be in at most {} groups", limits::GROUPS)))
        }
        Rights::User { name, .. } if name.as_str() == "root" => Err(Refusal::Invalid(
            "only operators may run tasks as root; name another user, or use --operator".into(),
        )),
        Rights::Driver { .. } => Err(Refusal::Invalid("only the master makes drivers' tokens".into())),
        _ => Ok(Command::CreateToken(Token { digest, rights, created: now })),
    }
}

/// The command that ends one of the passes of the session's token.
pub(crate) fn sign_out(view: &View<'_>, session: SessionId, expires: Time) -> Result<Command, Refusal> {
    /// How far ahead of the leader's the clock may be of the master that has made the pass.
    const SKEW: Duration = Duration::from_secs(1800);
    // Enough sign-outs in the far future would end all the token's passes until then.
    if expires > view.now + limits::PASS_LIFE + SKEW {
        return Err(Refusal::Invalid("no pass lasts that long; check the masters' clocks".into()));
    }
    Ok(Command::SignOut(view.sessions.token(session)?.0, expires))
}

/// Takes out the commands of others' frameworks, as arguments can hold what is private.
pub fn hide_commands(reply: &mut Reply, rights: &Rights) {
    let may_see = |id: FrameworkId, owner: Option<&User>| match rights {
        Rights::Operator => true,
        Rights::User { name, .. } => owner == Some(name),
        Rights::Driver { framework, .. } => *framework == id,
        Rights::Viewer | Rights::Agent => false,
    };
    let tasks: &mut [TaskView] = match reply {
        Reply::Tasks(page) => &mut page.rows,
        Reply::Task(detail) => std::slice::from_mut(&mut detail.task),
        Reply::FrameworkDetail(detail) if !may_see(detail.framework.id, Some(&detail.framework.user)) => {
            detail.command = None;
            return;
        }
        _ => return,
    };
    for task in tasks {
        if !may_see(task.id.framework, task.user.as_ref()) {
            task.command = None;
        }
    }
}
