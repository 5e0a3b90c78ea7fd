//! What a task finds when it starts. It inherits nothing from the agent.

use std::path::PathBuf;

use tender_protocol::limits;
use tender_protocol::messages::executor::{SECRET_VARIABLE, SOCKET_VARIABLE, TASK_VARIABLE};

use crate::agent::Shared;
use crate::core::Launch;
use crate::keeper::{Placed, Spawn};

pub(crate) const SANDBOX_VARIABLE: &str = "TENDER_SANDBOX";
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// `sources` are the cached copies of the task's files, in order.
pub(crate) fn spawn_order(launch: Launch, sources: Vec<PathBuf>, shared: &Shared) -> Spawn {
    let Launch { task, user, process, ports, is_executor } = launch;
    let sandbox = shared.layout.sandbox(task);

    let mut env = vec![("PATH".to_owned(), DEFAULT_PATH.to_owned())];
    env.extend(shared.options.env.iter().cloned());
    env.extend(process.env);
    env.extend(
        ports
            .iter()
            .take(limits::PORT_VARIABLES)
            .enumerate()
            .map(|(index, port)| (format!("PORT{index}"), port.to_string())),
    );
    env.push((TASK_VARIABLE.into(), task.to_string()));
    env.push((SANDBOX_VARIABLE.into(), sandbox.display().to_string()));
    if is_executor {
        env.push((SOCKET_VARIABLE.into(), shared.layout.executor_socket().display().to_string()));
        env.push((SECRET_VARIABLE.into(), shared.executor_secret(task).0));
    }

    let files = process.files.into_iter().zip(sources);
    Spawn {
        task,
        user,
        program: process.program,
        args: process.args,
        env,
        files: files
            .map(|(file, source)| Placed { source, path: file.path, executable: file.executable })
            .collect(),
        grace: process.grace,
        announce_output: process.announce_output,
        sandbox,
        logs: shared.layout.logs(task),
        log_bytes: shared.options.keep_output.as_u64(),
    }
}
