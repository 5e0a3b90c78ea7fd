//! What an agent enforces, given its settings and what its machine allows.

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::host::cgroups::{Controller, Parent};
use crate::host::gpus::Gpus;
use crate::host::layout::Layout;

const ADVICE: &str = "run it as root in a cgroup of its own, as with `systemd-run --scope -p Delegate=yes`";

/// Whether tasks are held to their resources.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[non_exhaustive]
pub enum Isolation {
    /// As far as this machine allows
    Auto,
    /// With cgroups for CPUs, memory and processes, or not start at all
    Cgroups,
    /// Not at all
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
            "--isolation cgroups cannot enforce {}: {}; {ADVICE}, or use --isolation auto",
            lacking.join(", "),
            parent.obstacle()
        );
        Ok(parent)
    }

    /// A sentence on what was asked for and is not enforced, if anything.
    pub(crate) fn unenforced(self, parent: &Parent, gpus: &Gpus) -> Option<String> {
        let mut lacking = lacking_limits(parent);
        if !parent.is_usable() {
            lacking.push("the end of daemonised children");
        }
        if gpus.are_detected() && !parent.has(Controller::Devices) {
            lacking.push("access to GPUs");
        }
        (self != Isolation::None && !lacking.is_empty()).then(|| {
            format!("this agent does not enforce {}: {}; {ADVICE}", lacking.join(", "), parent.obstacle())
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
