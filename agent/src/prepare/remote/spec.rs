//! A container's `config.json`, by the OCI runtime specification.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tender_protocol::{Amount, Process, Stdin};

use super::nvidia::Edits;
use super::places::{Content, Places};
use super::seccomp;
use crate::core::{Launch, TaskLimits};
use crate::environment::{self, Environment};
use crate::host::Host;
use crate::host::accounts::{Account, Credentials};
use crate::host::binds::BindSource;
use crate::host::cgroups::{CPU_PERIOD_MICROS, Controller, cpu_quota};
use crate::host::container::{SANDBOX, SOCKET_DIR, bind_point};
use crate::prepare::sandbox::SandboxBuilder;
use crate::remote::images::Defaults;

/// The paths that are masked in a container.
const HIDDEN: [&str; 12] = [
    "/proc/acpi",
    "/proc/asound",
    "/proc/interrupts",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/proc/timer_list",
    "/proc/timer_stats",
    "/sys/devices/virtual/powercap",
    "/sys/firmware",
];

/// What enters a working directory with the user's rights.
pub(super) const SHELL: &str = "/bin/sh";

/// The capabilities that root keeps in a container. It is Docker's list, without raw sockets as the network is the
/// machine's, and without making devices.
const ROOT_CAPABILITIES: [&str; 12] = [
    "CAP_AUDIT_WRITE",
    "CAP_CHOWN",
    "CAP_DAC_OVERRIDE",
    "CAP_FOWNER",
    "CAP_FSETID",
    "CAP_KILL",
    "CAP_NET_BIND_SERVICE",
    "CAP_SETFCAP",
    "CAP_SETGID",
    "CAP_SETPCAP",
    "CAP_SETUID",
    "CAP_SYS_CHROOT",
];

/// The `config.json` of a task's container.
pub(super) fn configuration(
    builder: &SandboxBuilder,
    image: &Defaults,
    places: &Places,
    binds: &[BindSource],
    cgroups_path: &str,
) -> Result<Value> {
    let SandboxBuilder { launch, account, preparer, .. } = builder;
    let environment = &preparer.environment;
    let gpus = Edits::for_cards(&Vec::from_iter(environment.host.gpus().cards(&launch.limits.gpus)));
    let (user, capabilities) = match &account.other {
        Some(Credentials { uid, gid, groups }) => {
            let groups: Vec<_> = groups
                .iter()
                .map(|group| group.as_raw())
                .chain(gpus.additional_gids.iter().copied())
                .collect();
            (json!({"uid": uid.as_raw(), "gid": gid.as_raw(), "additionalGids": groups}), &[][..])
        }
        None => (json!({"uid": 0, "gid": 0}), &ROOT_CAPABILITIES[..]),
    };
    let (devices, mut device_rules): (Vec<_>, Vec<_>) = gpus.devices().unzip();
    device_rules.insert(0, json!({"allow": false, "access": "rwm"}));
    let mut resources = visible_limits(launch, &environment.host);
    resources["devices"] = device_rules.into();
    let (mut args, mut working_dir) = (arguments(&launch.process, image)?, &*places.working_dir);
    if places.is_entered_by_user {
        let dir = std::mem::replace(&mut working_dir, Path::new("/")).to_string_lossy();
        args.splice(..0, [SHELL, "-c", r#"cd -P "$1" && shift && exec "$@""#, "sh", &dir].map(String::from));
    }
    // The runtime copies the size of its own terminal only after the process has started.
    let console_size = match launch.process.stdin {
        Stdin::Terminal(size) => Some(json!({"height": size.rows, "width": size.columns})),
        _ => None,
    };
    Ok(json!({
        "ociVersion": "1.0.2",
        "root": {"path": "rootfs"},
        "process": {
            "args": args,
            "env": variables(launch, image, account, environment, &gpus),
            "cwd": working_dir,
            "terminal": launch.process.stdin.is_terminal(),
            "consoleSize": console_size,
            "user": user,
            "capabilities": {"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
            "noNewPrivileges": true,
        },
        "mounts": mounts(builder, places, binds, &gpus),
        "hooks": gpus.hooks(),
        "linux": {
            "namespaces": (["pid", "ipc", "uts", "mount", "cgroup"].map(|kind| json!({"type": kind}))),
            "cgroupsPath": cgroups_path,
            "devices": devices,
            "resources": resources,
            "seccomp": (!environment.host.options.no_seccomp).then(seccomp::filter),
            "maskedPaths": HIDDEN,
            "readonlyPaths": ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"],
        },
    }))
}

/// The limits of the container's own cgroup, by which programs such as the JVM size themselves.
///
/// The task's cgroup, above it, is what holds it to them. An executor's limits change, so it is shown none.
fn visible_limits(launch: &Launch, host: &Host) -> Value {
    let (mut limits, &TaskLimits { cpus, mem, .. }) = (json!({}), &launch.limits);
    let is_shown =
        |controller, amount| !launch.is_executor && host.cgroups.has(controller) && amount > Amount::ZERO;
    if is_shown(Controller::Memory, mem) {
        limits["memory"] = json!({"limit": mem.mib_as_bytes()});
    }
    if is_shown(Controller::Cpu, cpus) && host.options.cap_cpus {
        // Version 1 refuses a cap above the agent's own.
        let most = std::thread::available_parallelism().map_or(1, |count| count.get() as u64);
        let quota = cpu_quota(cpus.milli().min(1000 * most));
        limits["cpu"] = json!({"quota": quota, "period": CPU_PERIOD_MICROS});
    }
    limits
}

/// The home directory in a container, unless the task or the agent sets another.
pub(super) fn home_in(image: &Defaults) -> &str {
    image.env.iter().flatten().rev().find_map(|variable| variable.strip_prefix("HOME=")).unwrap_or(SANDBOX)
}

/// The container's command line. As in Docker, it is the entrypoint, and then the task's command or else the image's.
fn arguments(process: &Process, image: &Defaults) -> Result<Vec<String>> {
    let uses_entrypoint = process.image.as_ref().is_some_and(|image| image.uses_entrypoint);
    let entrypoint = image.entrypoint.clone().filter(|_| uses_entrypoint).unwrap_or_default();
    let program = Some(&process.program).filter(|program| !program.is_empty());
    let mut command: Vec<_> = program.iter().copied().chain(&process.args).cloned().collect();
    let uploaded = process.files.iter().map(|file| file.path.as_str());
    let mut in_sandbox = uploaded.chain(process.remote_files.iter().map(|file| file.name.as_str()));
    match command.first_mut() {
        None => command = image.cmd.clone().unwrap_or_default(),
        // With arguments but no program, Mesos's own containerizer keeps that of the image's command.
        Some(_) if entrypoint.is_empty() && program.is_none() && process.executor_api.is_some() => {
            command.splice(..0, image.cmd.iter().flatten().take(1).cloned());
        }
        // The image may start it in another directory.
        Some(program)
            if entrypoint.is_empty() && in_sandbox.any(|path| path == program.trim_start_matches("./")) =>
        {
            *program = format!("{SANDBOX}/{program}");
        }
        Some(_) => {}
    }
    let all = [entrypoint, command].concat();
    ensure!(!all.is_empty(), "the image has no command of its own; give one");
    Ok(all)
}

/// The container's variables. The task's own override the image's, and those the agent's.
fn variables(
    launch: &Launch,
    image: &Defaults,
    account: &Account,
    environment: &Environment,
    gpus: &Edits,
) -> Vec<String> {
    let name = account.name.as_str();
    let of_any_task = environment::defaults(launch);
    let defaults = [("HOME", SANDBOX), ("USER", name), ("LOGNAME", name), ("TMPDIR", "/tmp")].into_iter();
    let defaults = defaults.chain(of_any_task.iter().map(|(name, value)| (name.as_str(), value.as_str())));
    let of_agent = environment.host.options.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let of_image = image.env.iter().flatten().filter_map(|variable| variable.split_once('='));
    let of_task = environment.of_task(launch);
    let mut all: BTreeMap<_, _> = defaults.chain(of_agent).chain(of_image).collect();
    all.extend(of_task.iter().map(|(name, value)| (name.as_str(), value.as_str())));
    all.extend(gpus.variables());
    all.iter().map(|(name, value)| format!("{name}={value}")).collect()
}

fn mounts(builder: &SandboxBuilder, places: &Places, binds: &[BindSource], gpus: &Edits) -> Vec<Value> {
    let (launch, layout) = (&builder.launch, &builder.preparer.environment.host.layout);
    let special = |destination, kind, options: &str| {
        let options: Vec<_> = options.split(',').collect();
        json!({"destination": destination, "type": kind, "source": kind, "options": options})
    };
    let bind = |destination: &Path, source: &Path, access| {
        let options = ["bind", "nosuid", "nodev", access];
        json!({"destination": destination, "type": "bind", "source": source, "options": options})
    };
    let mut all = vec![
        special("/proc", "proc", "nosuid,noexec,nodev"),
        special("/dev", "tmpfs", "nosuid,mode=755,size=65536k"),
        special("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620"),
        // What is kept there counts as the task's memory.
        special("/dev/shm", "tmpfs", "nosuid,noexec,nodev,mode=1777"),
        special("/sys", "sysfs", "nosuid,noexec,nodev,ro"),
        special("/sys/fs/cgroup", "cgroup", "nosuid,noexec,nodev,ro"),
    ];
    let network_files = ["/etc/resolv.conf", "/etc/hosts"].map(Path::new);
    all.extend(network_files.into_iter().filter(|file| file.exists()).map(|file| bind(file, file, "ro")));
    // The directory, since an agent that restarts makes a new socket.
    if launch.is_executor {
        all.push(bind(Path::new(SOCKET_DIR), &layout.executors(), "ro"));
    }
    all.extend(gpus.mounts());
    all.extend(places.mounts.iter().map(|(place, content)| match *content {
        Content::Sandbox => bind(place, &layout.sandbox(launch.task), "rw"),
        Content::Volume(volume) => bind(place, &layout.volume(volume), "rw"),
        Content::Bind(number) => {
            let source = bind_point(&layout.bundle(launch.task), number);
            let options = binds[number].options(&builder.account);
            json!({"destination": place, "type": "bind", "source": source, "options": options})
        }
    }));
    all
}

#[cfg(test)]
mod tests {
    use tender_protocol::Image;

    use super::*;

    #[test]
    fn a_command_replaces_the_images_and_follows_its_entrypoint() {
        let words = |text: &str| text.split_whitespace().map(String::from).collect::<Vec<_>>();
        let run = |entrypoint, command, uses_entrypoint| {
            let image = Some(Box::new(Image { uses_entrypoint, ..Image::new("i".parse().unwrap()) }));
            let process = Process {
                args: words(command),
                image,
                remote_files: vec!["http://h/job".parse().unwrap()],
                ..Process::default()
            };
            let defaults = Defaults {
                entrypoint: Some(words(entrypoint)),
                cmd: Some(words("cmd")),
                ..Defaults::default()
            };
            arguments(&process, &defaults).unwrap().join(" ")
        };
        assert_eq!(
            [run("init -v", "", true), run("init", "job 1", true), run("", "", true)],
            ["init -v cmd", "init job 1", "cmd"]
        );
        assert_eq!([run("init", "sh job", false), run("init", "job", false)], ["sh job", "/sandbox/job"]);
    }
}
