//! Answering requests.

use tender_protocol::messages::request::{Lookup, MastersRequest, Read, Reply, Request, Rights};
use tender_protocol::messages::views::Ending;
use tender_protocol::{AgentId, Blob, FrameworkId, Name, Refusal, TaskId, TaskKind, User, limits};

use super::sessions::{Phase, out_of_turn};
use super::{Core, Effect, Errand, Permit, Presence, RequestId, SessionId, Waiter};
use crate::state::{Command, Token, no_agent};

pub(super) enum Outcome {
    Now(Permit),
    OnceStored(Command),
}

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
        let command = self.check_policy_rights(session).and_then(|()| self.check_policy(text));
        self.answer(id, command.map(Outcome::OnceStored));
    }

    pub(super) fn handle_errand(&mut self, id: RequestId, errand: Errand) {
        let done = Ok(Outcome::Now(Permit::Reply(Reply::Done)));
        let outcome = match errand {
            Errand::CheckToken(digest, rights) => match self.registry.token_with(&digest) {
                Some((_, stored)) if *stored == rights => done,
                _ => Err(Refusal::UnknownToken),
            },
            Errand::CreateToken(digest, rights) => {
                Ok(Outcome::OnceStored(Command::CreateToken(Token { digest, rights, created: self.now })))
            }
            Errand::SetGateway(leader, gateway) => {
                Ok(Outcome::OnceStored(Command::SetGateway(leader, gateway)))
            }
            Errand::SetPolicy(text) => self.check_policy(text).map(Outcome::OnceStored),
            Errand::SetAutoscale(text) => self.check_autoscale(Some(text)).map(Outcome::OnceStored),
            Errand::NoteAutoscaleFile(complaint) => {
                self.autoscaler.file_error = complaint;
                done
            }
            Errand::NotePolicyFile(complaint) => {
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
        self.check_rights(session, &request)?;
        self.check_cluster_version(&request)?;
        let reply = match request {
            Request::Agents { after } => Reply::Agents(self.list_agents(after)),
            Request::Frameworks { after, ended_too } => {
                Reply::Frameworks(self.list_frameworks(after, ended_too))
            }
            Request::Tasks { after, filter } => Reply::Tasks(self.list_tasks(after, &filter)),
            Request::Tokens { after } => Reply::Tokens(self.list_tokens(after)),
            Request::FindFramework(name, lookup) => {
                Reply::Framework(self.find_framework(session, &name, &lookup, |_| true)?)
            }
            Request::FindService(name, lookup) => {
                // Only listings ask for a service, whatever the client's version lets it say.
                let lookup = Lookup { is_for_listing: true, ..lookup };
                Reply::Framework(self.find_framework(session, &name, &lookup, |it| it.is_service)?)
            }
            Request::Inspect(task) => Reply::Task(Box::new(self.inspect(task).ok_or_else(|| no_task(task))?)),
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
            Request::Pools { after } => Reply::Pools(self.list_pools(after.as_ref())),
            Request::Policy => Reply::Policy(self.policy_view()),
            Request::ApplyPolicy => return Ok(Outcome::Now(Permit::ReceivePolicy)),
            Request::Override(change) => {
                return Ok(Outcome::OnceStored(Command::Override(self.check_override(change)?)));
            }
            Request::Masters(MastersRequest::Authority | MastersRequest::Add { .. })
                if self.sessions.version(session) < self.registry.version() =>
            {
                let releases = self.registry.version().releases();
                return Err(Refusal::Invalid(format!("this cluster's masters must be of {releases}")));
            }
            Request::Masters(request) => return Ok(Outcome::Now(Permit::Masters(request))),
            Request::Upload(blob) => return self.permit_upload(session, blob).map(Outcome::Now),
            Request::Fetch { task, blob } => return self.permit_fetch(session, task, blob).map(Outcome::Now),
            Request::Read { agent, read } => return self.permit_read(agent, read).map(Outcome::Now),
            Request::FindAgent(name) => Reply::Agent(Box::new(self.agent_view(self.find_agent(&name)?))),
            Request::Drain(agent, left) => {
                let deadline = left.map(|left| self.now + left.min(limits::LONGEST_WAIT));
                return Ok(Outcome::OnceStored(Command::Drain(agent, deadline)));
            }
            Request::MarkGone(agent) => return Ok(Outcome::OnceStored(Command::MarkGone(agent))),
            Request::Reservations { after } => Reply::Reservations(self.list_reservations(after)),
            Request::Volumes { after } => Reply::Volumes(self.list_volumes(after)),
            Request::Reserve(holder, reserve) => return self.serve_reserve(session, &holder, reserve),
            Request::Deposit => return Ok(Outcome::Now(Permit::ReceiveDeposit)),
            Request::InspectFramework(id) => {
                self.allocator.refresh_shares_for_reader(self.now);
                Reply::FrameworkDetail(Box::new(self.inspect_framework(id)?))
            }
            Request::Addresses { framework, after } => {
                Reply::Addresses(self.list_addresses(framework, after)?)
            }
            Request::Totals => Reply::Totals(self.totals()),
            Request::History(span, after) => Reply::History(self.history.after(span, after)),
            Request::Events { after, of_tasks_too } => {
                Reply::Events(self.chronicle.read(after, of_tasks_too))
            }
            Request::SignIn(token) => return Ok(Outcome::Now(Permit::SignIn(token))),
            Request::Autoscale => Reply::Autoscale(Box::new(self.autoscale_view())),
            Request::SetAutoscale(text) => return self.check_autoscale(text).map(Outcome::OnceStored),
            Request::Amend(name, timeout) => {
                return self.amend(session, name, timeout).map(Outcome::OnceStored);
            }
            Request::ResumeOutput(offset) => {
                return self.resume_output(session, offset).map(Outcome::OnceStored);
            }
            Request::Forwarded(_) => return Err(out_of_turn()),
        };
        Ok(Outcome::Now(Permit::Reply(reply)))
    }

    /// An id wins over a name.
    fn find_agent(&self, name: &Name) -> Result<AgentId, Refusal> {
        let by_id = name.as_str().parse().ok().filter(|id| self.registry.agents.contains_key(id));
        by_id.or_else(|| self.registry.agent_named(name)).ok_or_else(|| no_agent(name))
    }

    fn permit_upload(&self, session: SessionId, blob: Blob) -> Result<Permit, Refusal> {
        Blob::check_size(blob.size)?;
        match self.sessions.phase(session) {
            Some(&Phase::Scheduler(id)) => Ok(Permit::Receive(self.user_of(id)?, blob)),
            _ => Err(Refusal::Forbidden("only a subscribed scheduler can ship files".into())),
        }
    }

    fn permit_fetch(&self, session: SessionId, id: TaskId, blob: Blob) -> Result<Permit, Refusal> {
        match (self.sessions.phase(session), self.tasks.get(id)) {
            (Some(&Phase::Agent(agent)), Some(task)) if task.tenure.agent == agent && task.is_live() => {
                Ok(Permit::Send(self.user_of(id.framework)?, blob))
            }
            _ => Err(Refusal::Forbidden("an agent can fetch only the files of its live tasks".into())),
        }
    }

    fn permit_read(&mut self, agent: AgentId, mut read: Read) -> Result<Permit, Refusal> {
        // A task that runs in an executor has no sandbox or logs but the executor's.
        if let Some(TaskKind::Assigned(executor)) = self.tasks.get(read.task).map(|task| task.kind)
            && executor.framework == read.task.framework
        {
            read.task = executor;
        }
        let name = || {
            self.registry.agents.get(&agent).map_or(agent.to_string(), |stored| stored.info.name.to_string())
        };
        match self.agents.get(&agent).map(|state| state.presence) {
            Some(Presence::Connected(session)) => {
                self.autoscaler.leaving.reads.add(session);
                Ok(Permit::Relay(session, read))
            }
            Some(Presence::Away { .. } | Presence::Leaving) => {
                Err(Refusal::Unavailable(format!("the agent {} is not connected; try again", name())))
            }
            Some(Presence::Gone) => Err(Refusal::NotFound(format!("the agent {} is unreachable", name()))),
            None => Err(Refusal::NotFound(format!(
                "the agent {agent} has left the cluster for good, with its logs and files"
            ))),
        }
    }

    fn user_of(&self, id: FrameworkId) -> Result<User, Refusal> {
        let framework = self.registry.frameworks.get(&id);
        framework
            .map(|framework| framework.user.clone())
            .ok_or_else(|| Refusal::NotFound(format!("{id} has ended")))
    }
}

pub(super) fn no_task(task: TaskId) -> Refusal {
    Refusal::NotFound(format!("there is no task {task}, or it ended long ago; see `tender tasks --all`"))
}
