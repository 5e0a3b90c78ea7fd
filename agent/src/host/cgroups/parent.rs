//! The cgroup below which an agent makes its tasks', and what this machine lets it control there.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use tender_protocol::{Digest, TaskId, codec};
use tender_sys::files;
use tracing::warn;

use super::{Cgroup, Controller, Device, Folder, Membership, Version, own_memberships};

const FORMAT: u32 = 1;
/// In version 2 a cgroup cannot both hold processes and limit its children, so the agent moves into this child.
const LEAF: &str = "tender-agent";

/// The cgroups below which the agent has had tasks.
#[derive(Serialize, Deserialize)]
struct Memo {
    format: u32,
    parents: Vec<Cgroup>,
}

pub(crate) struct Parent {
    /// Tells this agent's tasks from those of another on the same machine.
    prefix: String,
    cgroup: Cgroup,
    /// An agent that starts again may be in another cgroup. These are the tasks that are below one that it was in.
    earlier: HashMap<TaskId, Cgroup>,
    /// Why it lacks a controller.
    obstacle: Option<String>,
}

impl Parent {
    /// One that makes no cgroups.
    pub(crate) fn none(agent_dir: &Path) -> Self {
        let prefix =
            format!("tender-{:016x}-", Digest::of(agent_dir.as_os_str().as_encoded_bytes()).number());
        Parent { prefix, cgroup: Cgroup::default(), earlier: HashMap::new(), obstacle: None }
    }

    pub(crate) fn find(agent_dir: &Path, memo: &Path, devices: &[Device]) -> Result<Self> {
        let mut parent = Parent::none(agent_dir);
        let mut memberships = own_memberships();
        memberships.sort_by_key(|membership| membership.version() == Version::V2);
        for membership in memberships {
            if let Err(error) = parent.adopt(&membership, devices) {
                parent.obstacle.get_or_insert_with(|| format!("{error:#}"));
            }
        }
        let mut parents = vec![parent.cgroup.clone()];
        for earlier in read_memo(memo)?.into_iter().filter(|earlier| *earlier != parent.cgroup) {
            let tasks: Vec<_> = parent.tasks_below(&earlier).collect();
            parent.earlier.extend(tasks.iter().map(|&task| (task, earlier.clone())));
            parents.extend((!tasks.is_empty()).then_some(earlier));
        }
        files::write_private(memo, toml::to_string(&Memo { format: FORMAT, parents })?.as_bytes())?;
        Ok(parent)
    }

    /// Uses the hierarchy for the controllers that it still lacks.
    fn adopt(&mut self, membership: &Membership, devices: &[Device]) -> Result<()> {
        use Controller::{Cpu, Cpuacct, Devices, Memory, Pids};
        let wanted = [Cpu, Cpuacct, Memory, Pids].into_iter().chain((!devices.is_empty()).then_some(Devices));
        let wanted: Vec<_> = wanted.filter(|&it| !self.has(it) && membership.may_have(it.name())).collect();
        let mut folder = membership.folder();
        if wanted.is_empty() {
            return Ok(());
        } else if folder.version == Version::V2 && folder.path.ends_with(LEAF) {
            folder.path.pop();
        }
        let trial = Folder { path: folder.path.join(format!("{}trial", self.prefix)), ..folder.clone() };
        make_if_absent(&trial.path)?;
        let controls_devices = wanted.contains(&Devices) && trial.deny_devices(devices).is_ok();
        fs::remove_dir(&trial.path)?;

        let enabled =
            if folder.version == Version::V2 { enable(&folder, &wanted) } else { Ok(wanted.clone()) };
        let works = |controller: &Controller| match controller {
            Cpuacct => true,
            Devices => controls_devices,
            _ => enabled.as_ref().is_ok_and(|enabled| enabled.contains(controller)),
        };
        folder.controllers = wanted.into_iter().filter(works).collect();
        self.cgroup.folders.extend((!folder.controllers.is_empty()).then_some(folder));
        enabled.map(drop)
    }

    pub(crate) fn has(&self, controller: Controller) -> bool {
        self.cgroup.folder(controller).is_some()
    }

    /// Whether tasks get cgroups at all, and so can be ended whole.
    pub(crate) fn is_usable(&self) -> bool {
        !self.cgroup.folders.is_empty()
    }

    pub(crate) fn obstacle(&self) -> &str {
        self.obstacle.as_deref().unwrap_or("the agent's cgroup has no such controller")
    }

    pub(crate) fn name_for(&self, task: TaskId) -> String {
        format!("{}{task}", self.prefix)
    }

    /// How the paths of its tasks' cgroups begin, in each hierarchy where they or their containers can have one.
    pub(crate) fn path_starts(&self) -> Vec<PathBuf> {
        let of_runtimes = own_memberships().iter().map(Membership::folder).collect::<Vec<_>>();
        let folders = self.cgroup.folders.iter().chain(&of_runtimes);
        folders.map(|folder| folder.path.join(format!("{}fw-", self.prefix))).collect()
    }

    pub(crate) fn cgroup_of(&self, task: TaskId) -> Cgroup {
        self.earlier.get(&task).unwrap_or(&self.cgroup).child(&self.name_for(task))
    }

    /// Where a container's runtime is to make its own cgroups, as its configuration says that, and what holds them.
    pub(crate) fn nest_for(&self, task: TaskId) -> (String, Cgroup) {
        let (memberships, name) = (own_memberships(), self.name_for(task));
        let mut nest = Cgroup { folders: memberships.iter().map(Membership::folder).collect() }.child(&name);
        // In version 1 the path is below the runtime's own cgroups, which may differ between hierarchies.
        let [only] = memberships.as_slice() else { return (name, nest) };
        if self.is_usable() {
            nest = self.cgroup_of(task);
        }
        let below_mount = nest.folders[0].path.strip_prefix(&only.mount).unwrap_or(Path::new(&name));
        (format!("/{}/container", below_mount.display()), nest)
    }

    /// Those that may have a cgroup now, some more than once.
    pub(crate) fn tasks(&self) -> impl Iterator<Item = TaskId> {
        self.tasks_below(&self.cgroup).chain(self.earlier.keys().copied())
    }

    fn tasks_below(&self, parent: &Cgroup) -> impl Iterator<Item = TaskId> {
        let entries =
            parent.folders.iter().filter_map(|folder| folder.path.read_dir().ok()).flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.strip_prefix(&self.prefix)?.parse().ok())
    }
}

fn read_memo(path: &Path) -> Result<Vec<Cgroup>> {
    let Some(content) = files::read_if_present(path)? else { return Ok(Vec::new()) };
    let Ok(memo) = toml::from_slice::<Memo>(&content) else {
        warn!("{} is damaged, so tasks from an agent in another cgroup will not be measured", path.display());
        return Ok(Vec::new());
    };
    codec::check_format(memo.format, FORMAT).with_context(|| format!("cannot use {}", path.display()))?;
    Ok(memo.parents)
}

/// Lets the children of a cgroup of version 2 have those of the controllers that it has itself.
fn enable(folder: &Folder, wanted: &[Controller]) -> Result<Vec<Controller>> {
    let listed_in = |file| {
        let list = folder.read(file);
        wanted
            .iter()
            .copied()
            .filter(|it| list.split_whitespace().any(|name| name == it.name()))
            .collect::<Vec<_>>()
    };
    let available = listed_in("cgroup.controllers");
    if listed_in("cgroup.subtree_control") == available {
        return Ok(available);
    }
    // The root, which has no type, may hold processes.
    if folder.path.join("cgroup.type").exists() {
        let members: Vec<i32> =
            folder.read("cgroup.procs").lines().filter_map(|pid| pid.parse().ok()).collect();
        // A janitor is this process's child.
        let parent_of =
            |pid| procfs::process::Process::new(pid).and_then(|it| it.stat()).map(|it| it.ppid).ok();
        let own = std::process::id().cast_signed();
        if members.iter().any(|&pid| pid != own && parent_of(pid) != Some(own)) {
            bail!("other processes are in the agent's cgroup, {}", folder.path.display());
        }
        make_if_absent(&folder.path.join(LEAF))?;
        members.iter().try_for_each(|pid| folder.write(&format!("{LEAF}/cgroup.procs"), pid))?;
    }
    folder.write(
        "cgroup.subtree_control",
        available.iter().map(|it| format!("+{} ", it.name())).collect::<String>(),
    )?;
    Ok(available)
}

fn make_if_absent(dir: &Path) -> io::Result<()> {
    fs::create_dir_all(dir).map_err(files::about("cannot create", dir))
}
