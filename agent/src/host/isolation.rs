//! What an agent enforces, given its settings and what its machine allows.

use std::path::Path;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use rustix::process::geteuid;

use crate::host::cgroups::{Controller, Parent, Version, own_memberships};
use crate::host::gpus::Gpus;
use crate::host::layout::Layout;

const GPUS: &str = "access to GPUs";

/// Whether tasks are held to their resources.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[non_exhaustive]
pub enum Isolation {
    /// Enforce the limits that this machine allows
    Auto,
    /// Enforce limits on CPUs, memory and processes with cgroups, and refuse to start if that is impossible
    Cgroups,
    /// Enforce no limits
    None,
}

impl Isolation {
    /// Finds where tasks' cgroups go.
    pub(crate) fn set_up(self, layout: &Layout) -> Result<Parent> {
        if self == Isolation::None {
            return Ok(Parent::none(layout.root()));
        }
        let parent = Parent::find(layout.root(), &layout.cgroups())?;
        let lacking = lacking_limits(&parent);
        ensure!(
            self == Isolation::Auto || lacking.is_empty(),
            "--isolation cgroups cannot enforce {}: {}; {}; or use --isolation auto",
            lacking.join(", "),
            parent.obstacle(),
            Setting::find().advice()
        );
        Ok(parent)
    }

    /// A sentence on what was asked for and is not enforced, if anything.
    pub(crate) fn unenforced(self, parent: &Parent, gpus: &Gpus) -> Option<String> {
        let mut lacking = lacking_limits(parent);
        if !parent.is_usable() {
            lacking.push("the cleanup of tasks' daemonised processes");
        }
        if gpus.are_detected() && !parent.has(Controller::Devices) {
            lacking.push(GPUS);
        }
        (self != Isolation::None && !lacking.is_empty()).then(|| {
            let advice =
                if lacking == [GPUS] { "only root can filter devices" } else { Setting::find().advice() };
            format!("this agent does not enforce {}: {}; {advice}", lacking.join(", "), parent.obstacle())
        })
    }
}

fn lacking_limits(parent: &Parent) -> Vec<&'static str> {
    let required = [
        (Controller::Cpu, "CPU shares"),
        (Controller::Memory, "memory limits"),
        (Controller::Pids, "limits on processes"),
    ];
    required.into_iter().filter(|&(controller, _)| !parent.has(controller)).map(|(_, what)| what).collect()
}

/// What decides how an agent can come by cgroups.
struct Setting {
    is_root: bool,
    has_systemd: bool,
    /// Whether memory is a controller of version 1, which systemd delegates to no user.
    has_version_1: bool,
}

impl Setting {
    fn find() -> Self {
        Setting {
            is_root: geteuid().is_root(),
            has_systemd: Path::new("/run/systemd/system").exists(),
            has_version_1: own_memberships()
                .iter()
                .any(|membership| membership.version() == Version::V1 && membership.may_have("memory")),
        }
    }

    fn advice(&self) -> &'static str {
        match self {
            Setting { is_root: false, has_version_1: true, .. } => {
                "run it as root, since this machine has version 1 of cgroups (with version 2, \
                 `systemd-run --user --scope -p Delegate=yes` is enough)"
            }
            Setting { has_systemd: false, .. } => {
                "run it alone in a cgroup that it may write to (a container's are read-only unless it is privileged)"
            }
            Setting { is_root: false, .. } => {
                "run it in a cgroup of its own, as with `systemd-run --user --scope -p Delegate=yes` (root can add a \
                 controller that is still lacking to Delegate= in user@.service)"
            }
            Setting { is_root: true, .. } => {
                "run it in a cgroup of its own, as with `systemd-run --scope -p Delegate=yes`"
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_is_told_to_become_root_only_if_nothing_less_will_do() {
        for (is_root, has_systemd, has_version_1, expected) in [
            (false, true, false, "`systemd-run --user --scope"),
            (false, true, true, "run it as root"),
            (true, true, false, "`systemd-run --scope"),
            (true, false, false, "a container's"),
            (false, false, false, "a container's"),
        ] {
            let advice = Setting { is_root, has_systemd, has_version_1 }.advice();
            assert!(advice.contains(expected), "{advice}");
            assert_eq!(advice.contains("as root"), has_version_1, "{advice}");
        }
    }
}
