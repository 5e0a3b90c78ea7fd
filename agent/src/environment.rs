//! What a task finds when it starts. It inherits nothing from the agent.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tender_net::Access;
use tender_protocol::messages::executor::{SECRET_VARIABLE, SOCKET_VARIABLE, TASK_VARIABLE};
use tender_protocol::{Guise, limits};

use crate::agent::Shared;
use crate::container::{self, Container};
use crate::core::Launch;
use crate::keeper::Spawn;
use crate::layout::EXECUTOR_SOCKET;

pub(crate) const SANDBOX_VARIABLE: &str = "TENDER_SANDBOX";
/// In a driver's sandbox.
pub(crate) const ACCESS_FILE: &str = ".tender-access.toml";
pub(crate) const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub(crate) fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// The task's own variables, and then those that Tender sets. The last of a name wins.
pub(crate) fn of_task(launch: &Launch, shared: &Shared) -> Vec<(String, String)> {
    let (sandbox, socket_dir) = match launch.process.image {
        Some(_) => (container::SANDBOX.into(), container::SOCKET_DIR.into()),
        None => (shared.layout.sandbox(launch.task), shared.layout.executors()),
    };
    let mut env = launch.process.env.clone();
    let ports = launch.ports.iter().take(limits::PORT_VARIABLES).enumerate();
    env.extend(ports.map(|(index, port)| (format!("PORT{index}"), port.to_string())));
    if shared.has_gpus {
        env.push(("CUDA_VISIBLE_DEVICES".into(), shared.gpus.names(&launch.allowance.gpus)));
    }
    env.push((TASK_VARIABLE.into(), launch.task.to_string()));
    env.push((SANDBOX_VARIABLE.into(), sandbox.display().to_string()));
    if launch.token.is_some() {
        env.push((Access::VARIABLE.into(), sandbox.join(ACCESS_FILE).display().to_string()));
    }
    if let Some(Guise::Mesos(_)) = launch.process.guise {
        env.extend(shared.mesos.variables(launch, &sandbox, &shared.layout.sandbox(launch.task)));
    } else if launch.is_executor {
        env.push((SOCKET_VARIABLE.into(), socket_dir.join(EXECUTOR_SOCKET).display().to_string()));
        env.push((SECRET_VARIABLE.into(), shared.executor_secret(launch.task).0));
    }
    env
}

pub(crate) fn spawn_order(launch: Launch, container: Option<Container>, shared: &Shared) -> Spawn {
    let mut env = vec![("PATH".to_owned(), DEFAULT_PATH.to_owned())];
    env.extend(shared.options.env.iter().cloned());
    env.extend(of_task(&launch, shared));
    Spawn {
        is_prepared: launch.needs_preparing(),
        task: launch.task,
        user: launch.user,
        program: launch.process.program,
        arg0: launch.process.arg0,
        args: launch.process.args,
        env,
        grace: launch.process.grace,
        supervision: launch.process.supervision,
        ports: launch.ports,
        announce_output: launch.process.announce_output,
        sandbox: shared.layout.sandbox(launch.task),
        logs: shared.layout.logs(launch.task),
        log_bytes: shared.options.keep_output.as_u64(),
        cgroup: shared.cgroups.cgroup_of(launch.task),
        limits: shared.limits(&launch.allowance),
        is_resizable: launch.is_executor,
        container,
        dir: launch.process.dir,
        keeps_stdout: launch.process.keeps_stdout,
    }
}
