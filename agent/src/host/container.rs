//! Containers. The agent makes a *bundle* for each, and the keeper runs an OCI runtime on it. All of it blocks.
//!
//! The image is mounted only in the runtime's own mount namespace, so the mount ends with the processes.

use std::collections::HashSet;
use std::ffi::CString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::host::cgroups::Cgroup;
use crate::host::{DEFAULT_PATH, is_program};

/// Where a container has its task's sandbox, and the socket for executors.
pub(crate) const SANDBOX: &str = "/sandbox";
pub(crate) const SOCKET_DIR: &str = "/run/tender";

/// The first is preferred, as crun refuses some hosts that have both versions of cgroups.
const RUNTIMES: [&str; 2] = ["runc", "crun"];

/// What the keeper needs to run a bundle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Container {
    pub(crate) runtime: PathBuf,
    pub(crate) bundle: PathBuf,
    /// Of overlayfs. Its paths are relative to the bundle, as the kernel takes only one page of options.
    pub(crate) mount_options: CString,
    /// Holds the cgroups that the runtime makes.
    pub(crate) nest: Cgroup,
}

pub(crate) fn find_runtime(chosen: Option<&Path>) -> Result<PathBuf> {
    ensure!(rustix::process::geteuid().is_root(), "only an agent that is root can run images");
    let dirs: Vec<_> =
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or(DEFAULT_PATH.into())).collect();
    // The runtime is started in another folder.
    let chosen = chosen
        .map(|it| if it.components().count() > 1 { std::path::absolute(it) } else { Ok(it.to_owned()) })
        .transpose()?;
    let names = chosen.map_or_else(|| RUNTIMES.map(PathBuf::from).to_vec(), |chosen| vec![chosen]);
    let found = names
        .iter()
        .flat_map(|name| dirs.iter().map(move |dir| dir.join(name)))
        .find(|path| is_program(path));
    found.with_context(|| {
        let names: Vec<_> = names.iter().map(|name| name.to_string_lossy()).collect();
        format!("the agent has no container runtime on its PATH: install {}", names.join(" or "))
    })
}

/// Where what the container writes over its image goes.
pub(crate) fn changes(bundle: &Path) -> PathBuf {
    bundle.join("upper")
}

/// The layers of all the bundles in a folder.
pub(crate) fn layers_in_use(bundles: &Path) -> HashSet<PathBuf> {
    let entries = |dir: &Path| {
        dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect::<Vec<_>>()
    };
    entries(bundles)
        .iter()
        .flat_map(|bundle| entries(&bundle.join("layers")))
        .filter_map(|link| link.read_link().ok())
        .collect()
}

impl Container {
    /// It must be run in the bundle once the root is mounted, and ends as the container's process does.
    pub(crate) fn command_line(&self, name: &str) -> Vec<PathBuf> {
        self.order("run", self.bundle.join("pid"), self.bundle.join("log"), name).collect()
    }

    /// Runs a *guest*: a further program in the running container, with the same user and environment.
    pub(crate) fn guest_command_line(&self, name: &str, guest: &str, words: &[String]) -> Vec<PathBuf> {
        self.order("exec", self.guest_pid_file(guest), "/dev/null".into(), name)
            .chain(words.iter().map(PathBuf::from))
            .collect()
    }

    pub(crate) fn guest_pid_file(&self, guest: &str) -> PathBuf {
        self.bundle.join(format!("{guest}-pid"))
    }

    fn order(
        &self,
        verb: &'static str,
        pid_file: PathBuf,
        log: PathBuf,
        name: &str,
    ) -> impl Iterator<Item = PathBuf> {
        let (word, path) = (PathBuf::from, |name| self.bundle.join(name));
        let options = [("--root", path("state")), ("--log", log), ("--log-format", word("json"))];
        let options = options.into_iter().flat_map(move |(flag, value)| [word(flag), value]);
        [self.runtime.clone()].into_iter().chain(options).chain([
            word(verb),
            word("--pid-file"),
            pid_file,
            name.into(),
        ])
    }

    /// What the runtime has said, if it has ended without starting the container's process.
    pub(crate) fn failure_to_start(&self) -> Option<String> {
        #[derive(Deserialize)]
        struct Line {
            msg: String,
        }
        (!self.bundle.join("pid").exists()).then(|| {
            let log = fs::read_to_string(self.bundle.join("log")).unwrap_or_default();
            let last = log.lines().rev().find_map(|line| serde_json::from_str::<Line>(line).ok());
            format!(
                "cannot start the container: {}",
                last.map_or("see the task's standard error".into(), |line| line.msg)
            )
        })
    }
}
