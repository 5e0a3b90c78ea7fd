//! Who may ask for what.

use tender_protocol::messages::request::{MastersRequest, Read, Request, Rights};
use tender_protocol::{FrameworkId, Refusal};

use super::sessions::{Phase, forbidden};
use super::{Core, SessionId};

impl Core {
    pub(super) fn check_rights(&self, session: SessionId, request: &Request) -> Result<(), Refusal> {
        let rights = self.rights(session)?;
        let may_run = match rights {
            Rights::Driver { .. } => matches!(self.sessions.phase(session), Some(Phase::Scheduler(_))),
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
            | Request::Forwarded(_)
            | Request::Autoscale
            | Request::Why(_) => require(*rights != Rights::Agent, "look at the cluster"),
            Request::Tokens { .. } | Request::CreateToken { .. } | Request::RevokeToken { .. } => {
                require(*rights == Rights::Operator, "manage tokens")
            }
            Request::ApplyPolicy | Request::Override(_) => self.check_policy_rights(session),
            Request::SetAutoscale(_) => require(*rights == Rights::Operator, "change the autoscaling policy"),
            Request::Masters(_) => require(*rights == Rights::Operator, "add, remove or back up masters"),
            Request::Drain(..) | Request::MarkGone(_) => {
                require(*rights == Rights::Operator, "drain agents or mark them gone")
            }
            Request::Reserve(..) => require(may_run, "change reservations or volumes"),
            Request::Deposit => require(may_run, "submit frameworks"),
            Request::KillFramework(id) => self.check_owner(session, *id),
            Request::KillTask(task) | Request::Read { read: Read { task, .. }, .. } => {
                self.check_owner(session, task.framework)
            }
            // These go by what the session is, not by its token.
            Request::Upload(_) | Request::Fetch { .. } | Request::Amend(..) | Request::ResumeOutput(_) => {
                Ok(())
            }
        }
    }

    /// Operators act on any framework, and users on their own.
    pub(super) fn check_owner(&self, session: SessionId, id: FrameworkId) -> Result<(), Refusal> {
        let owner = self.registry.frameworks.get(&id).map(|framework| &framework.user);
        match self.rights(session)? {
            Rights::Operator => Ok(()),
            Rights::User { name, .. } if Some(name) == owner => Ok(()),
            Rights::Driver { framework, .. } if *framework == id => Ok(()),
            rights @ Rights::Driver { .. } => {
                Err(forbidden(rights, &format!("act on {id}, which is another framework")))
            }
            rights @ Rights::User { .. } => {
                Err(forbidden(rights, &format!("act on {id}, which is another user's")))
            }
            rights => Err(forbidden(rights, "kill frameworks or tasks, or read their files")),
        }
    }

    pub(super) fn check_policy_rights(&self, session: SessionId) -> Result<(), Refusal> {
        match self.rights(session)? {
            Rights::Operator => Ok(()),
            rights => Err(forbidden(rights, "change the policy, or a framework's pool or priority")),
        }
    }
}
