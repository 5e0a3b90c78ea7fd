//! Answering requests: a question goes to `query`, and a change through `admission` to the log.

use tender_protocol::messages::request::{Lookup, MastersRequest, Reply, Request, Rights};
use tender_protocol::messages::views::{Ending, PolicyView};
use tender_protocol::{Refusal, limits};

use super::Core;
use crate::admission::{self, Outcome};
use crate::cluster::{Phase, SessionId, no_task, out_of_turn};
use crate::events::{Effect, LeaderRequest, RequestAction, RequestId, Waiter};
use crate::state::{Command, Token};
use crate::{compat, query};

impl Core {
    pub(super) fn handle_request(&mut self, session: SessionId, id: RequestId, request: Request) {
        let author = if let Some(&Phase::Scheduler(framework)) = self.sessions.phase(session) {
            Some(framework)
        } else {
            None
        };
        match self.serve_request(session, request) {
            Ok(Outcome::OnceStored(command)) => self.store(command, Waiter::Request(id, author)),
            outcome => self.answer(id, outcome),
        }
    }

    pub(super) fn apply_policy(&mut self, session: SessionId, id: RequestId, text: String) {
        let command = admission::check_policy_rights(&self.view(), session)
            .and_then(|()| admission::check_policy(&self.view(), text));
        self.answer(id, command.map(Outcome::OnceStored));
    }

    pub(super) fn handle_leader_request(&mut self, id: RequestId, leader_request: LeaderRequest) {
        let done = Ok(Outcome::Now(RequestAction::Reply(Reply::Done)));
        let outcome = match leader_request {
            LeaderRequest::CheckToken(digest, rights) => match self.registry.token_with(&digest) {
                Some((_, stored)) if *stored == rights => done,
                _ => Err(Refusal::UnknownToken),
            },
            LeaderRequest::CreateToken(digest, rights) => {
                Ok(Outcome::OnceStored(Command::CreateToken(Token { digest, rights, created: self.now })))
            }
            LeaderRequest::SetGateway(leader, gateway) => {
                Ok(Outcome::OnceStored(Command::SetGateway(leader, gateway)))
            }
            LeaderRequest::SetPolicy(text) => {
                admission::check_policy(&self.view(), text).map(Outcome::OnceStored)
            }
            LeaderRequest::SetAutoscale(text) => {
                self.controllers.autoscaler.check_autoscale(Some(text)).map(Outcome::OnceStored)
            }
            LeaderRequest::NoteAutoscaleFile(complaint) => {
                self.controllers.autoscaler.set_file_error(complaint);
                done
            }
            LeaderRequest::NotePolicyFile(complaint) => {
                self.complaints.file_error = complaint;
                done
            }
        };
        self.answer(id, outcome);
    }

    pub(super) fn answer(&mut self, id: RequestId, outcome: Result<Outcome, Refusal>) {
        match outcome {
            Ok(Outcome::OnceStored(command)) => self.store(command, Waiter::Request(id, None)),
            Ok(Outcome::Now(permit)) => self.effects.push(Effect::Answer(id, Ok(permit))),
            Err(refusal) => self.effects.push(Effect::Answer(id, Err(refusal))),
        }
    }

    fn serve_request(&mut self, session: SessionId, request: Request) -> Result<Outcome, Refusal> {
        let view = &mut self.view();
        admission::check_rights(view, session, &request)?;
        view.registry.check_version(&request)?;
        let reply = match request {
            Request::Agents { after } => Reply::Agents(query::list_agents(view, after)),
            Request::Frameworks { after, ended_too } => {
                Reply::Frameworks(query::list_frameworks(view, after, ended_too))
            }
            Request::Tasks { after, filter } => Reply::Tasks(query::list_tasks(view, after, &filter)),
            Request::Tokens { after } => Reply::Tokens(query::list_tokens(view, after)),
            Request::FindFramework(name, lookup) => {
                Reply::Framework(query::find_framework(view, session, &name, &lookup, |_| true)?)
            }
            Request::FindService(name, lookup) => {
                // Only listings ask for a service, whatever the client's version lets it say.
                let lookup = Lookup { is_for_listing: true, ..lookup };
                Reply::Framework(query::find_framework(view, session, &name, &lookup, |it| it.is_service)?)
            }
            Request::Inspect(task) => {
                Reply::Task(Box::new(query::inspect(view, task).ok_or_else(|| no_task(task))?))
            }
            Request::Why(framework) => Reply::Why(self.why(framework)),
            Request::KillTask(task) => return self.serve_kill(task),
            Request::KillFramework(id) => {
                return Ok(Outcome::OnceStored(Command::EndFramework(id, Ending::Killed)));
            }
            Request::CreateToken { rights: Rights::User { groups, .. }, .. }
                if groups.len() > limits::GROUPS =>
            {
                return Err(Refusal::Invalid(format!("a user can be in at most {} groups", limits::GROUPS)));
            }
            Request::CreateToken { rights: Rights::User { name, .. }, .. } if name.as_str() == "root" => {
                return Err(Refusal::Invalid(
                    "only operators may run tasks as root; name another user, or use --operator".into(),
                ));
            }
            Request::CreateToken { rights: Rights::Driver { .. }, .. } => {
                return Err(Refusal::Invalid("only the master makes drivers' tokens".into()));
            }
            Request::CreateToken { digest, rights } => {
                return Ok(Outcome::OnceStored(Command::CreateToken(Token {
                    digest,
                    rights,
                    created: self.now,
                })));
            }
            Request::RevokeToken { token, spare_frameworks } => {
                return Ok(Outcome::OnceStored(Command::RevokeToken { token, spare_frameworks }));
            }
            Request::Pools { after } => Reply::Pools(query::list_pools(view, after.as_ref())),
            Request::Policy => Reply::Policy({
                let policy = query::policy_view(view);
                PolicyView { file_error: self.complaints.file_error.clone(), ..policy }
            }),
            Request::ApplyPolicy => return Ok(Outcome::Now(RequestAction::ReceivePolicy)),
            Request::Override(change) => {
                return Ok(Outcome::OnceStored(Command::Override(admission::check_override(view, change)?)));
            }
            Request::Masters(MastersRequest::Authority | MastersRequest::Add { .. })
                if view.sessions.version(session) < view.registry.version() =>
            {
                let releases = self.registry.version().releases();
                return Err(Refusal::Invalid(format!("this cluster's masters must be of {releases}")));
            }
            Request::Masters(request) => return Ok(Outcome::Now(RequestAction::Masters(request))),
            Request::Upload(blob) => return admission::permit_upload(view, session, blob).map(Outcome::Now),
            Request::Fetch { task, blob } => {
                return admission::permit_fetch(view, session, task, blob).map(Outcome::Now);
            }
            Request::Read { agent, read } => {
                let permit = admission::permit_read(view, agent, read)?;
                if let RequestAction::Relay(agent, _) = permit {
                    self.controllers.autoscaler.read_began(agent);
                }
                return Ok(Outcome::Now(permit));
            }
            Request::FindAgent(name) => {
                Reply::Agent(Box::new(query::agent_view(view, query::find_agent(view, &name)?)))
            }
            Request::Drain(agent, left) => {
                let deadline = left.map(|left| self.now + left.min(limits::LONGEST_WAIT));
                return Ok(Outcome::OnceStored(Command::Drain(agent, deadline)));
            }
            Request::MarkGone(agent) => return Ok(Outcome::OnceStored(Command::MarkGone(agent))),
            Request::Reservations { after } => Reply::Reservations(query::list_reservations(view, after)),
            Request::Volumes { after } => Reply::Volumes(query::list_volumes(view, after)),
            Request::Reserve(holder, reserve) => {
                return admission::serve_reserve(view, session, &holder, reserve);
            }
            Request::Submit => return Ok(Outcome::Now(RequestAction::ReceiveSubmission)),
            Request::InspectFramework(id) => {
                Reply::FrameworkDetail(Box::new(query::inspect_framework(view, id)?))
            }
            Request::Addresses { framework, after } => {
                Reply::Addresses(query::list_addresses(view, framework, after)?)
            }
            Request::Totals => Reply::Totals(query::totals(view)),
            Request::History(span, after) => Reply::History(self.history.after(span, after)),
            Request::Events { after, of_tasks_too } => {
                Reply::Events(self.event_log.read(after, of_tasks_too))
            }
            Request::SignIn(token) => return Ok(Outcome::Now(RequestAction::SignIn(token))),
            Request::Autoscale => Reply::Autoscale(Box::new(self.autoscale_view())),
            Request::SetAutoscale(text) => {
                return self.controllers.autoscaler.check_autoscale(text).map(Outcome::OnceStored);
            }
            Request::Amend(name, timeout) => {
                return compat::amend(view, session, name, timeout).map(Outcome::OnceStored);
            }
            Request::ResumeOutput(offset) => {
                return admission::resume_output(view, session, offset).map(Outcome::OnceStored);
            }
            Request::Forwarded(_) => return Err(out_of_turn()),
        };
        Ok(Outcome::Now(RequestAction::Reply(reply)))
    }
}
