//! What a task finds when it starts. It inherits nothing from the agent.

use std::sync::Arc;

use tender_net::Access;
use tender_protocol::compat::ExecutorApi;
use tender_protocol::messages::Secret;
use tender_protocol::messages::executor::{SECRET_VARIABLE, SOCKET_VARIABLE, TASK_VARIABLE};
use tender_protocol::{Stdin, limits};

use crate::core::{Launch, TaskLimits};
use crate::host::cgroups::{Controller, Limits};
use crate::host::container::{self, Container};
use crate::host::layout::EXECUTOR_SOCKET;
use crate::host::{DEFAULT_PATH, Host, SANDBOX_VARIABLE};
use crate::keeper::Spawn;
use crate::{executors, mesos};

/// The name of the access file in a driver's sandbox.
pub(crate) const ACCESS_FILE: &str = ".tender-access.toml";

/// What every task's variables and limits are made from.
pub(crate) struct Environment {
    pub(crate) host: Arc<Host>,
    /// The agent's key, from which executors' secrets are derived.
    pub(crate) key: Secret,
    pub(crate) mesos: mesos::Gateway,
}

/// The variables that the agent's, the image's and the task's own all override.
pub(crate) fn defaults(launch: &Launch) -> Vec<(String, String)> {
    // Numerical libraries would otherwise start a thread for each core of the machine. An executor's size changes.
    let threads = (launch.limits.cpus.milli() / 1000).max(1);
    let threads = (!launch.is_executor).then(|| ("OMP_NUM_THREADS".into(), threads.to_string()));
    [("PATH".into(), DEFAULT_PATH.into())].into_iter().chain(threads).collect()
}

impl Environment {
    /// The task's own variables, and then those that Tender sets. The last of a name wins.
    pub(crate) fn of_task(&self, launch: &Launch) -> Vec<(String, String)> {
        let (sandbox, socket_dir) = match launch.process.image {
            Some(_) => (container::SANDBOX.into(), container::SOCKET_DIR.into()),
            None => (self.host.layout.sandbox(launch.task), self.host.layout.executors()),
        };
        let mut env = launch.process.env.clone();
        if !launch.is_executor {
            env.push(("TENDER_CPUS".into(), launch.limits.cpus.to_string()));
            env.push(("TENDER_MEM".into(), launch.limits.mem.to_string()));
        }
        let ports = launch.ports.iter().take(limits::PORT_VARIABLES).enumerate();
        env.extend(ports.map(|(index, port)| (format!("PORT{index}"), port.to_string())));
        env.push(("TENDER_GPUS".into(), launch.limits.gpu_amount.to_string()));
        let is_kept = launch.process.image.is_some() || self.host.cgroups.has(Controller::Devices);
        env.extend(self.host.gpus().variables(&launch.limits.gpus, is_kept));
        env.push((TASK_VARIABLE.into(), launch.task.to_string()));
        env.push((SANDBOX_VARIABLE.into(), sandbox.display().to_string()));
        if launch.token.is_some() {
            env.push((Access::VARIABLE.into(), sandbox.join(ACCESS_FILE).display().to_string()));
        }
        if let Some(ExecutorApi::Mesos(_)) = launch.process.executor_api {
            env.extend(self.mesos.variables(launch, &sandbox, &self.host.layout.sandbox(launch.task)));
        } else if launch.is_executor {
            env.push((SOCKET_VARIABLE.into(), socket_dir.join(EXECUTOR_SOCKET).display().to_string()));
            env.push((SECRET_VARIABLE.into(), executors::secret(&self.key, launch.task).0));
        }
        env
    }

    /// The keeper's instructions for starting a task's process.
    pub(crate) fn spawn_for(&self, launch: Launch, container: Option<Container>) -> Spawn {
        let mut env = defaults(&launch);
        env.extend(self.host.options.env.iter().cloned());
        env.extend(self.of_task(&launch));
        let (cgroup, limits) = (self.host.cgroups.cgroup_of(launch.task), self.limits(&launch.limits));
        // A container has a `/tmp` of its own.
        let needs_tmp_dir = container.is_none() && !env.iter().any(|(name, _)| name == "TMPDIR");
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
            sandbox: self.host.layout.sandbox(launch.task),
            logs: self.host.layout.logs(launch.task),
            log_bytes: self.host.options.keep_output.as_u64(),
            cgroup: if self.host.gpus().are_detected() { cgroup } else { cgroup.without_devices() },
            limits: if launch.task.is_driver() { limits.for_driver() } else { limits },
            is_resizable: launch.is_executor,
            container,
            dir: launch.process.dir,
            keeps_stdout: launch.process.keeps_stdout,
            stdin: match launch.process.stdin {
                Stdin::Null if launch.process.prefers_pipe => Stdin::Pipe,
                stdin => stdin,
            },
            tmp_dir: needs_tmp_dir.then(|| self.host.tmp_dirs.of(launch.task)),
        }
    }

    /// The settings of the cgroup that enforces a task's limits.
    pub(crate) fn limits(&self, limits: &TaskLimits) -> Limits {
        Limits {
            cpus: limits.cpus,
            caps_cpus: self.host.options.cap_cpus,
            mem: limits.mem,
            pids: self.host.options.max_pids,
            denied_devices: self.host.gpus().devices_but(&limits.gpus),
        }
    }
}
