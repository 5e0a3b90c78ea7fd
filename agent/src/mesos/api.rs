//! The routes of Mesos's agent that executors use.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use serde_json::{Value, json};
use tender_mesos::executor::{AgentInfo, Call, Event, Head, Update};
use tender_mesos::http::{Answer, Reply, Request, Service, StatusCode, Stream};
use tender_mesos::payloads::ExecutorSetup;
use tender_mesos::resources::{Attribute, Resource, summary};
use tender_mesos::values::Id;
use tender_protocol::Work;
use tender_sys::{blocking, lock};
use tokio::net::TcpStream;

use super::interpreter::{Checked, check};
use super::{Api, Executor, port};
use crate::executors;

/// How often to search for a socket's owner. The kernel's list is read in parts, and can skip a socket while others
/// come and go.
const LOOKUPS: usize = 4;

impl Service for Api {
    /// The id of the user at the other end.
    type Peer = u32;

    async fn greet(&self, stream: TcpStream) -> io::Result<(Box<dyn Stream>, u32)> {
        let (client, server) = (stream.peer_addr()?, stream.local_addr()?);
        // One that sends nothing costs no search.
        if stream.peek(&mut [0]).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let _turn = self.lookups.acquire().await;
        let uid = blocking(move || (0..LOOKUPS).find_map(|_| port::owner(client, server))).await;
        Ok((Box::new(stream), uid.ok_or(io::ErrorKind::NotConnected)?))
    }

    async fn answer(self: Arc<Self>, &uid: &u32, request: &mut Request) -> Answer {
        match request.path("/slave(1)") {
            // Before its body can take any memory.
            "/api/v1/executor" if !self.has_executor_of(uid) => Err(no_executor())?,
            "/api/v1/executor" => self.call(uid, request).await,
            "/state" | "/state.json" => Ok(Reply::json(&self.state(uid).ok_or_else(no_executor)?)),
            "/version" => Ok(Reply::version()),
            "/health" => Ok(Reply::empty(StatusCode::OK)),
            _ => Err(Reply::refusal(
                StatusCode::NOT_FOUND,
                "this agent serves only /api/v1/executor, /state, /version and /health",
            ))?,
        }
    }
}

fn no_executor() -> Reply {
    Reply::forbidden("this user has no executor here, and cannot act for another user's executor")
}

impl Api {
    /// Handles a call of the executor API from a process of this user.
    async fn call(&self, uid: u32, request: &mut Request) -> Answer {
        let (name, call) = request.call().await?;
        let executor = self.find(&name, uid)?;
        let checked = |update: Update| {
            check(update.status, &name.executor_id).map_err(Reply::bad_request).map_err(Box::new)
        };
        match call {
            Call::Subscribe { unacknowledged_tasks, unacknowledged_updates } => {
                request.check_accept()?;
                let updates: Vec<Checked> =
                    unacknowledged_updates.into_iter().map(checked).collect::<Answer<_>>()?;
                let held = unacknowledged_tasks.into_iter().map(|task| task.task_id).collect();
                let secret = executors::secret(&self.key, executor.id);
                let welcome = self.welcome(&executor);
                return executor.subscribe(&self.socket, secret, &welcome, held, updates).await;
            }
            Call::Update(update) => executor.update(checked(*update)?).await?,
            Call::Message { data } => {
                Work::check_data(&data.0).map_err(Reply::bad_request)?;
                executor.message(data.0).await?;
            }
            Call::Heartbeat => executor.heartbeat()?,
        }
        Ok(Reply::empty(StatusCode::ACCEPTED))
    }

    fn has_executor_of(&self, uid: u32) -> bool {
        lock(&self.executors).by_id.values().any(|executor| executor.uid == uid)
    }

    /// The user's latest executor of this name.
    fn find(&self, name: &Head, uid: u32) -> Answer<Arc<Executor>> {
        let executors = lock(&self.executors);
        let Head { framework_id, executor_id } = name;
        match executors.named(name).find(|executor| executor.uid == uid) {
            Some(own) => Ok(own.clone()),
            None if executors.named(name).next().is_some() => {
                Err(Reply::forbidden("that executor is another user's"))?
            }
            None => Err(Reply::bad_request(format!(
                "this agent has no executor {executor_id} of a framework {framework_id}"
            )))?,
        }
    }

    /// The event that begins an executor's subscription.
    fn welcome(&self, executor: &Executor) -> Event {
        let ExecutorSetup { executor: info, framework, agent_id: id, hostname } = executor.setup.clone();
        let resources = Resource::list(&self.agent.total).collect();
        let attributes = Attribute::list(&self.agent.attributes);
        Event::Subscribed {
            executor_info: Box::new(info),
            framework_info: Box::new(framework),
            agent_info: AgentInfo { hostname, port: executor.port, id, resources, attributes },
            container_id: Id::of(executor.id),
        }
    }

    /// The answer to `/state`, which shows only the user's own executors.
    fn state(&self, uid: u32) -> Option<Value> {
        let own: Vec<_> =
            lock(&self.executors).by_id.values().filter(|own| own.uid == uid).cloned().collect();
        let mut frameworks = BTreeMap::<_, Vec<_>>::new();
        for executor in &own {
            let ExecutorSetup { framework, executor: info, .. } = &executor.setup;
            let name = executor.name();
            let tasks: Vec<_> =
                lock(&executor.interpreter).tasks().map(|id| json!({"id": id.value})).collect();
            let key = (name.framework_id.value, &framework.name, &framework.user);
            frameworks.entry(key).or_default().push(json!({
                "id": name.executor_id.value,
                "name": info.name.as_deref().unwrap_or_default(),
                "container": executor.id.to_string(),
                "directory": format!("{}/{}", self.agent.sandboxes, executor.id),
                "tasks": tasks,
            }));
        }
        let framework = |((id, name, user), executors)| json!({"id": id, "name": name, "user": user, "executors": executors});
        let Executor { setup: ExecutorSetup { agent_id, hostname, .. }, port, .. } = &**own.last()?;
        Some(json!({
            "version": tender_mesos::VERSION,
            "id": agent_id.value,
            "pid": format!("slave(1)@127.0.0.1:{port}"),
            "hostname": hostname,
            "resources": summary(&self.agent.total),
            "attributes": self.agent.attributes,
            "flags": {"work_dir": self.agent.sandboxes},
            "frameworks": frameworks.into_iter().map(framework).collect::<Vec<_>>(),
        }))
    }
}
