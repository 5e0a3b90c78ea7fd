//! Answering requests: a question goes to `query`, and a change through `admission` to the log.

use std::collections::BTreeMap;

use tender_protocol::messages::request::{Lookup, MastersRequest, Read, Reply, Request};
use tender_protocol::messages::views::Ending;
use tender_protocol::{AgentId, FrameworkId, Refusal, User, limits};

use super::Core;
use crate::admission;
use crate::admission::Outcome::{self, Now, OnceStored};
use crate::cluster::{SessionId, out_of_turn};
use crate::compat;
use crate::events::{Effect, LeaderRequest, RequestAction, RequestId, Waiter};
use crate::query::{self, Seeker};
use crate::state::{Command, Token};

impl Core {
    pub(super) fn handle_request(&mut self, session: SessionId, id: RequestId, request: Request) {
        let author = self.sessions.framework_of(session);
        let outcome = self.serve_request(session, request);
        self.answer(id, author, outcome);
    }

    pub(super) fn apply_policy(&mut self, session: SessionId, id: RequestId, text: String) {
        let command = admission::check_policy_rights(&self.view(), session)
            .and_then(|()| admission::check_policy(&self.view(), text));
        self.answer(id, None, command.map(OnceStored));
    }

    pub(super) fn handle_leader_request(&mut self, id: RequestId, request: LeaderRequest) {
        let done = Ok(Reply::Done.into());
        let outcome = match request {
            LeaderRequest::CheckToken(digest, rights) => match self.registry.token_with(&digest) {
                Some((_, stored)) if *stored == rights => done,
                _ => Err(Refusal::UnknownToken),
            },
            LeaderRequest::CreateToken(digest, rights) => {
                Ok(OnceStored(Command::CreateToken(Token { digest, rights, created: self.now })))
            }
            LeaderRequest::SetGateway(leader, gateway) => {
                Ok(OnceStored(Command::SetGateway(leader, gateway)))
            }
            LeaderRequest::SetPolicy(text) => admission::check_policy(&self.view(), text).map(OnceStored),
            LeaderRequest::SetAutoscale(text) => {
                self.controllers.autoscaler.check_policy(Some(text)).map(OnceStored)
            }
            LeaderRequest::NoteAutoscaleFile(error) => {
                self.controllers.autoscaler.file_error = error;
                done
            }
            LeaderRequest::NotePolicyFile(error) => {
                self.policy_problems.file_error = error;
                done
            }
        };
        self.answer(id, None, outcome);
    }

    /// Answers a request, at once or when its command has been stored. `author` is the framework that has made it, if
    /// any has.
    pub(super) fn answer(
        &mut self,
        id: RequestId,
        author: Option<FrameworkId>,
        outcome: Result<Outcome, Refusal>,
    ) {
        match outcome {
            Ok(OnceStored(command)) => self.store(command, Waiter::Request(id, author)),
            Ok(Now(action)) => self.effects.push(Effect::Answer(id, Ok(action))),
            Err(refusal) => self.effects.push(Effect::Answer(id, Err(refusal))),
        }
    }

    pub(super) fn serve_read(
        &mut self,
        owner: Option<&User>,
        agent: AgentId,
        read: Read,
    ) -> Result<Outcome, Refusal> {
        let action = admission::permit_read(&self.view(), owner, agent, read)?;
        Ok(self.relay(action))
    }

    /// Carries out an action that may be a relay to an agent, which the autoscaler then leaves alone until that is over.
    fn relay(&mut self, action: RequestAction) -> Outcome {
        if let RequestAction::Relay(agent, _) = action {
            self.controllers.autoscaler.reads.add(agent);
        }
        Now(action)
    }

    fn serve_request(&mut self, session: SessionId, request: Request) -> Result<Outcome, Refusal> {
        let view = &mut self.view();
        admission::check_rights(view, session, &request)?;
        // A question that only this leader answers needs nothing of the other masters.
        if !matches!(
            request,
            Request::Tasks { .. }
                | Request::Frameworks { .. }
                | Request::HistoryFault
                | Request::FindSchedule(..)
                | Request::Schedules(_)
        ) {
            view.registry.check_version(&request)?;
        }
        Ok(match request {
            Request::Agents { after } => Reply::Agents(query::list_agents(view, after)).into(),
            Request::Frameworks { after, ended_too, filter, .. } => {
                Reply::Frameworks(query::list_frameworks(view, after, ended_too, &filter)).into()
            }
            Request::Tasks { after, filter } => Reply::Tasks(query::list_tasks(view, after, &filter)).into(),
            Request::Tokens { after } => Reply::Tokens(query::list_tokens(view, after)).into(),
            Request::Pools { after } => Reply::Pools(query::list_pools(view, after.as_ref())).into(),
            Request::Reservations { after } => {
                Reply::Reservations(query::list_reservations(view, after)).into()
            }
            Request::Volumes { after } => Reply::Volumes(query::list_volumes(view, after)).into(),
            Request::Addresses { framework, after } => {
                Reply::Addresses(query::list_addresses(view, framework, after)?).into()
            }
            Request::FindAgent(name) => {
                Reply::Agent(Box::new(query::agent_view(view, query::find_agent(view, &name)?))).into()
            }
            Request::FindFramework(name, lookup) => {
                let seeker = Seeker {
                    rights: view.sessions.rights(session)?,
                    lookup: &lookup,
                    prefers_services: false,
                };
                Reply::Framework(query::find_framework(view.registry, &BTreeMap::new(), &name, seeker)?)
                    .into()
            }
            Request::FindService(name, lookup) => {
                // Only listings ask for a service, whatever the client's version lets it say.
                let lookup = Lookup { is_for_listing: true, ..lookup };
                let seeker = Seeker {
                    rights: view.sessions.rights(session)?,
                    lookup: &lookup,
                    prefers_services: true,
                };
                Reply::Framework(query::find_framework(view.registry, &BTreeMap::new(), &name, seeker)?)
                    .into()
            }
            Request::Inspect(task) => Reply::Task(Box::new(query::inspect(view, task)?)).into(),
            Request::InspectFramework(id) => {
                Reply::FrameworkDetail(Box::new(query::inspect_framework(view, id)?)).into()
            }
            Request::Why(framework) => Reply::Why(self.why(framework)).into(),
            Request::Policy => {
                let file_error = self.policy_problems.file_error.clone();
                Reply::Policy(query::policy_view(&mut self.view(), file_error)).into()
            }
            Request::Autoscale => Reply::Autoscale(Box::new(self.autoscale_view())).into(),
            Request::Totals => Reply::Totals(query::totals(view)).into(),
            Request::History(span, after) => Reply::History(self.samples.after(span, after)).into(),
            Request::Events { after, of_tasks_too } => {
                Reply::Events(self.event_log.read(after, of_tasks_too)).into()
            }

            Request::KillTask(task) => self.serve_kill(task)?,
            Request::KillFramework(id) => OnceStored(Command::EndFramework(id, Ending::Killed)),
            Request::CreateToken { digest, rights } => {
                OnceStored(admission::create_token(digest, rights, self.now)?)
            }
            Request::RevokeToken { token, spare_frameworks } => {
                OnceStored(Command::RevokeToken { token, spare_frameworks })
            }
            Request::Override(change) => {
                OnceStored(Command::Override(admission::check_override(view, change)?))
            }
            Request::Drain(agent, left) => {
                OnceStored(Command::Drain(agent, left.map(|left| self.now + left.min(limits::LONGEST_WAIT))))
            }
            Request::MarkGone(agent) => OnceStored(Command::MarkGone(agent)),
            Request::Reserve(holder, reserve) => admission::serve_reserve(view, session, &holder, reserve)?,
            Request::SetAutoscale(text) => OnceStored(self.controllers.autoscaler.check_policy(text)?),
            Request::Amend(name, timeout) => OnceStored(compat::amend(view, session, name, timeout)?),
            Request::ResumeOutput(offset) => OnceStored(admission::resume_output(view, session, offset)?),

            Request::Masters(MastersRequest::Authority | MastersRequest::Add { .. })
                if view.sessions.version(session) < view.registry.version() =>
            {
                let releases = self.registry.version().releases();
                return Err(Refusal::Invalid(format!("this cluster's masters must run {releases}")));
            }
            Request::Masters(request) => Now(RequestAction::Masters(request)),
            Request::ApplyPolicy => Now(RequestAction::ReceivePolicy),
            Request::Submit => Now(RequestAction::ReceiveSubmission),
            Request::SignIn(token) => Now(RequestAction::SignIn(token)),
            Request::SignOut(expires) => OnceStored(admission::sign_out(view, session, expires)?),
            Request::Upload(blob) => Now(admission::permit_upload(view, session, blob)?),
            Request::Fetch { task, blob } => Now(admission::permit_fetch(view, session, task, blob)?),
            Request::Read { agent, read } => {
                let owner = view
                    .registry
                    .frameworks
                    .get(&read.task.framework)
                    .map(|framework| framework.user.clone());
                self.serve_read(owner.as_ref(), agent, read)?
            }
            Request::Usage(query) => {
                let (view, controllers) = self.parts();
                Now(RequestAction::ReportUsage(query, controllers.recorder.unrecorded(&view)))
            }
            Request::HistoryFault => Reply::HistoryFault(self.controllers.recorder.fault()).into(),
            Request::Attach(agent, attach) => {
                let action = admission::permit_attach(view, session, agent, attach)?;
                self.relay(action)
            }
            Request::Secrets(owner, request) => admission::serve_secrets(view, session, &owner, request)?,
            Request::Schedules(after) => {
                let (view, controllers) = self.parts();
                Reply::Schedules(query::list_schedules(&view, controllers, after)).into()
            }
            Request::FindSchedule(name, lookup) => {
                let found =
                    query::find_schedule(view.registry, &name, view.sessions.rights(session)?, &lookup)?;
                let (view, controllers) = self.parts();
                Reply::Schedule(
                    found.and_then(|id| query::schedule_view(&view, controllers, id)).map(Box::new),
                )
                .into()
            }
            Request::KillSchedule(id) => OnceStored(Command::EndSchedule(id)),
            Request::Forwarded(_) => return Err(out_of_turn()),
        })
    }
}
