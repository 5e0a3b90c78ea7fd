//! Which requests are audited, and what is said of each. The names are a promise.

use serde_json::{Map, Value, json};
use tender_protocol::messages::attach::Attach;
use tender_protocol::messages::request::{Answer, MastersRequest, Override, Reply, Request, Reserve, Rights};
use tender_protocol::messages::secrets::SecretsRequest;
use tender_protocol::messages::submission::Submission;
use tender_protocol::{AgentId, Digest, FrameworkId};

use crate::raft::Consensus;

/// What a request did, as the audit log says it.
pub(crate) struct Action {
    pub(super) name: &'static str,
    pub(super) details: Map<String, Value>,
}

impl Action {
    fn named(name: &'static str) -> Self {
        Action { name, details: Map::new() }
    }

    fn with(self, key: &str, value: impl ToString) -> Self {
        self.with_optional(key, Some(value))
    }

    fn with_optional(self, key: &str, value: Option<impl ToString>) -> Self {
        self.with_json(key, json!(value.map(|value| value.to_string())))
    }

    fn with_json(mut self, key: &str, value: Value) -> Self {
        self.details.insert(key.into(), value);
        self
    }

    /// The action of a request, or nothing if it only reads, or moves a task's files.
    pub(crate) fn of(request: &Request, consensus: &Consensus) -> Option<Self> {
        let on_framework = |name, id: &FrameworkId| {
            let framework =
                consensus.with_registry(|registry| Some(registry.frameworks.get(id)?.name.clone()));
            Action::named(name).with("framework_id", id).with_optional("framework", framework)
        };
        let on_agent = |name, id: &AgentId| {
            let agent = consensus.with_registry(|registry| Some(registry.agents.get(id)?.info.name.clone()));
            Action::named(name).with("agent_id", id).with_optional("agent", agent)
        };
        Some(match request {
            Request::KillTask(task) => on_framework("kill-task", &task.framework).with("task", task),
            Request::KillFramework(id) => on_framework("kill-framework", id),
            Request::Submit => Action::named("submit"),
            Request::Attach(_, Attach { task, guest }) => on_framework("exec", &task.framework)
                .with("task", task)
                .with_json("command", json!(guest.as_ref()?.words)),
            Request::KillSchedule(id) => Action::named("kill-schedule").with("schedule_id", id),
            Request::Secrets(owner, request) => match request {
                SecretsRequest::Set(name, _) => Action::named("set-secret").with("secret", name),
                SecretsRequest::Remove(name) => Action::named("remove-secret").with("secret", name),
                SecretsRequest::List => return None,
            }
            .with_optional("user", owner.user.as_ref()),
            Request::Override(Override::Pool(id, pool)) => {
                on_framework("move", id).with_optional("pool", pool.as_ref())
            }
            Request::Override(Override::Priority(id, priority)) => {
                on_framework("set-priority", id).with_optional("priority", *priority)
            }
            Request::Override(Override::Order(pool, order)) => Action::named("set-order")
                .with("pool", pool.as_ref().map_or("/", |pool| pool.as_str()))
                .with_optional("order", order.as_ref()),
            Request::ApplyPolicy => Action::named("apply-policy"),
            Request::SetAutoscale(text) => Action::autoscale(text.as_deref()),
            Request::Drain(id, Some(left)) => {
                on_agent("drain", id).with("deadline", humantime::format_duration(*left))
            }
            Request::Drain(id, None) => on_agent("undo-drain", id),
            Request::MarkGone(id) => on_agent("mark-gone", id),
            Request::Reserve(holder, reserve) => match reserve {
                Reserve::Set(id, resources) | Reserve::Replace { agent: id, resources, .. } => {
                    on_agent("reserve", id).with("resources", resources)
                }
                Reserve::Release(id) => on_agent("unreserve", id),
                Reserve::CreateVolume { agent, name, size, .. } => {
                    on_agent("create-volume", agent).with("volume", name).with("size", size)
                }
                Reserve::DestroyVolume(id) => Action::named("destroy-volume").with("volume_id", id),
                Reserve::DestroyVolumeNamed(name) => Action::named("destroy-volume").with("volume", name),
                Reserve::FindVolume(_) => return None,
            }
            .with_optional("pool", holder.pool.as_ref()),
            Request::CreateToken { rights, .. } => {
                let groups = if let Rights::User { groups, .. } = rights { json!(groups) } else { json!([]) };
                Action::named("create-token")
                    .with("kind", rights.kind())
                    .with_optional("user", rights.user())
                    .with_json("groups", groups)
            }
            Request::RevokeToken { token, spare_frameworks } => Action::named("revoke-token")
                .with("token", token)
                .with_json("spare_frameworks", json!(spare_frameworks)),
            Request::SignOut(_) => Action::named("sign-out"),
            Request::Masters(request) => match request {
                MastersRequest::Authority => Action::named("fetch-cluster-key"),
                MastersRequest::Add { address, .. } => Action::named("add-master").with("address", address),
                MastersRequest::Remove { address } => Action::named("remove-master").with("address", address),
                MastersRequest::Backup => Action::named("backup"),
                MastersRequest::List => return None,
            },
            Request::Agents { .. }
            | Request::Frameworks { .. }
            | Request::Tasks { .. }
            | Request::Tokens { .. }
            | Request::FindFramework(..)
            | Request::Inspect(_)
            | Request::Why(_)
            | Request::Upload(_)
            | Request::Fetch { .. }
            | Request::Read { .. }
            | Request::Pools { .. }
            | Request::Policy
            | Request::FindAgent(_)
            | Request::Reservations { .. }
            | Request::Volumes { .. }
            | Request::InspectFramework(_)
            | Request::Addresses { .. }
            | Request::FindService(..)
            | Request::Totals
            | Request::History(..)
            | Request::Events { .. }
            | Request::SignIn(_)
            | Request::Autoscale
            | Request::Usage(_)
            | Request::HistoryFault
            | Request::Schedules(_)
            | Request::FindSchedule(..)
            | Request::Amend(..)
            | Request::ResumeOutput(_)
            | Request::Forwarded(_) => return None,
        })
    }

    /// The action of a submission, or nothing for a scheduler that only has files kept.
    pub(crate) fn submission(submission: &Submission) -> Option<Self> {
        let (action, info) = match submission {
            Submission::Framework(info, _) => (Action::named("submit"), info),
            Submission::Schedule(info, _, timetable) => {
                (Action::named("schedule").with("cron", &timetable.cron), info)
            }
            Submission::Files(_) => return None,
        };
        let action = action.with("framework", &info.name);
        Some(action.with_optional("user", info.user.as_ref()).with_optional("pool", info.pool.as_ref()))
    }

    pub(crate) fn policy(text: &str) -> Self {
        Action::named("apply-policy").with("sha256", Digest::of(text.as_bytes()))
    }

    pub(crate) fn autoscale(text: Option<&str>) -> Self {
        text.map_or(Action::named("stop-autoscaling"), |text| {
            Action::named("apply-autoscale").with("sha256", Digest::of(text.as_bytes()))
        })
    }

    /// Adds the id of what was made.
    pub(super) fn with_result(self, answer: &Answer) -> Self {
        match answer {
            Ok(Reply::Token(id)) => self.with("token", id),
            Ok(Reply::Submitted(receipt)) => self.with("framework_id", receipt.id),
            Ok(Reply::Schedule(Some(schedule))) => self.with("schedule_id", schedule.id),
            Ok(Reply::Volume(Some(volume))) => self.with("volume_id", volume.id),
            _ => self,
        }
    }
}
