//! What a container needs to use GPUs: their devices, and the libraries of the machine's own driver.
//!
//! NVIDIA's Container Toolkit knows which libraries those are. It writes them to a file of the Container Device
//! Interface (CDI), and otherwise has a hook that adds them. Its runtime is of no use, as that acts only on `create`.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};
use tracing::warn;

use crate::host::cgroups::Device;
use crate::host::container::find_program;
use crate::host::gpus::{Card, device_at};
use crate::host::{DEFAULT_PATH, entries};

/// What a process needs beside its GPUs' own devices.
const COMMON_DEVICES: [&str; 3] = ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"];
/// Where CDI's files are. Those that are generated at each boot come first.
const CDI_DIRS: [&str; 2] = ["/var/run/cdi", "/etc/cdi"];
const CDI_KIND: &str = "nvidia.com/gpu";
const HOOK: &str = "nvidia-container-runtime-hook";

/// One of CDI's files.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    kind: String,
    devices: Vec<CdiDevice>,
    #[serde(default)]
    container_edits: Edits,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CdiDevice {
    name: String,
    container_edits: Edits,
}

/// Additions to a container's configuration.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Edits {
    env: Vec<String>,
    device_nodes: Vec<Node>,
    mounts: Vec<Mount>,
    hooks: Vec<Hook>,
    pub(super) additional_gids: Vec<u32>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    path: PathBuf,
    host_path: Option<PathBuf>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Mount {
    host_path: PathBuf,
    container_path: PathBuf,
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(default)]
    options: Vec<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Hook {
    hook_name: String,
    path: PathBuf,
    args: Vec<String>,
    env: Vec<String>,
}

impl Edits {
    /// The edits for a container with these GPUs. It blocks.
    pub(super) fn for_cards(cards: &[&Card]) -> Self {
        let uuids = Vec::from_iter(cards.iter().filter_map(|card| card.uuid.as_deref())).join(",");
        // The toolkit gives a container what this says, and images commonly ask for every GPU.
        let visible = format!("NVIDIA_VISIBLE_DEVICES={}", if uuids.is_empty() { "void" } else { &uuids });
        let mut edits = Edits { env: vec![visible], ..Edits::default() };
        if cards.is_empty() {
            return edits;
        }
        let paths = cards.iter().map(|card| card.path.clone()).chain(COMMON_DEVICES.map(PathBuf::from));
        edits.device_nodes.extend(paths.map(|path| Node { path, host_path: None }));
        match specs().find_map(|spec| spec.edits_for(cards)).or_else(hook) {
            Some(driver) => edits.add(driver),
            None => warn!(
                "a container gets its GPUs without the driver's libraries; install NVIDIA's Container Toolkit"
            ),
        }
        edits
    }

    fn add(&mut self, other: Edits) {
        self.env.extend(other.env);
        self.device_nodes.extend(other.device_nodes);
        self.mounts.extend(other.mounts);
        self.hooks.extend(other.hooks);
        self.additional_gids.extend(other.additional_gids);
    }

    /// The variables, of which the last of a name wins.
    pub(super) fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.env.iter().filter_map(|variable| variable.split_once('='))
    }

    /// Each device that the machine has, with the rule that allows it. The numbers in a file can be of an earlier boot.
    pub(super) fn devices(&self) -> impl Iterator<Item = (Value, Value)> {
        let by_path = BTreeMap::from_iter(self.device_nodes.iter().map(|node| (&node.path, node.on_host())));
        by_path.into_iter().filter_map(|(path, on_host)| {
            let (Device { major, minor }, file) = (device_at(on_host)?, on_host.metadata().ok()?);
            // Tender decides who has a GPU, whatever the mode of its file.
            let mode = if path.to_string_lossy().starts_with("/dev/nvidia") { 0o666 } else { file.mode() & 0o777 };
            Some((
                json!({"path": path, "type": "c", "major": major, "minor": minor, "fileMode": mode, "gid": file.gid()}),
                json!({"allow": true, "type": "c", "major": major, "minor": minor, "access": "rw"}),
            ))
        })
    }

    pub(super) fn mounts(&self) -> impl Iterator<Item = Value> {
        self.mounts.iter().map(|Mount { host_path, container_path, kind, options }| {
            let kind = kind.as_deref().unwrap_or("bind");
            json!({"destination": container_path, "source": host_path, "type": kind, "options": options})
        })
    }

    /// The hooks, by the stage at which they run.
    pub(super) fn hooks(&self) -> BTreeMap<&str, Vec<Value>> {
        let mut by_stage = BTreeMap::<_, Vec<_>>::new();
        for Hook { hook_name, path, args, env } in &self.hooks {
            // A hook runs as root on the machine, and with no variables of its own could inherit the task's.
            let env = Vec::from_iter([format!("PATH={DEFAULT_PATH}")].into_iter().chain(env.iter().cloned()));
            by_stage
                .entry(hook_name.as_str())
                .or_default()
                .push(json!({"path": path, "args": args, "env": env}));
        }
        by_stage
    }
}

impl Node {
    fn on_host(&self) -> &Path {
        self.host_path.as_deref().unwrap_or(&self.path)
    }
}

impl Spec {
    /// The edits for these GPUs, if the file knows them all.
    fn edits_for(mut self, cards: &[&Card]) -> Option<Edits> {
        for card in cards {
            // An entry may be named by its UUID or by an index, which need not be the device file's.
            let is_for_card = |device: &&CdiDevice| {
                let nodes = device.container_edits.device_nodes.iter().map(|node| &node.path);
                let has_only_its_file = nodes.filter(|path| is_of_a_gpu(path)).eq([&card.path]);
                card.uuid.as_ref() == Some(&device.name) || (has_only_its_file && !device.name.contains(':'))
            };
            let mut own = self.devices.iter().find(is_for_card)?.container_edits.clone();
            own.device_nodes.retain(|node| !is_of_a_gpu(&node.path));
            self.container_edits.add(own);
        }
        Some(self.container_edits)
    }
}

fn is_of_a_gpu(path: &Path) -> bool {
    path.to_str()
        .and_then(|path| path.strip_prefix("/dev/nvidia"))
        .is_some_and(|minor| minor.parse::<u32>().is_ok())
}

/// The files of CDI that describe NVIDIA's GPUs. JSON is YAML too.
fn specs() -> impl Iterator<Item = Spec> {
    let files = CDI_DIRS.into_iter().flat_map(|dir| BTreeSet::from_iter(entries(Path::new(dir))));
    let read = |path: PathBuf| {
        let parse = || anyhow::Ok(serde_saphyr::from_str::<Spec>(&std::fs::read_to_string(&path)?)?);
        parse().inspect_err(|error| warn!("cannot read {}: {error}", path.display())).ok()
    };
    let is_spec =
        |path: &PathBuf| path.extension().is_some_and(|ending| ending == "yaml" || ending == "json");
    files.filter(is_spec).filter_map(read).filter(|spec| spec.kind == CDI_KIND)
}

/// The toolkit's hook, as Docker adds it for `--gpus`.
fn hook() -> Option<Edits> {
    let (path, args) = (find_program(Path::new(HOOK))?, vec![HOOK.into(), "prestart".into()]);
    let hook = Hook { hook_name: "prestart".into(), path, args, env: Vec::new() };
    Some(Edits { hooks: vec![hook], ..Edits::default() })
}
