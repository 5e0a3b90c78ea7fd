//! Making a container's bundle: its configuration, and what its root is mounted from. All of it blocks.

use std::ffi::CString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tender_protocol::{Bind, SandboxPath, limits};
use tender_sys::files;

use super::places::Places;
use super::root::Root;
use super::{names, spec};
use crate::host::binds::BindSource;
use crate::host::container::{self, Container};
use crate::prepare::sandbox::SandboxBuilder;
use crate::remote::images::{Defaults, Pulled};

/// The first of the real-time signals that the C library leaves to programs.
const SIGRTMIN: u32 = 34;

pub(super) fn make(runtime: PathBuf, image: &Pulled, builder: &SandboxBuilder) -> Result<Container> {
    let SandboxBuilder { launch, account, preparer, .. } = builder;
    let host = &preparer.disk.host;
    let bundle = host.layout.bundle(launch.task);
    let (cgroups_path, nest) = host.cgroups.nest_for(launch.task);
    let binds = launch.process.image.iter().flat_map(|image| &image.binds);
    let binds = binds.map(|bind| source_of(bind, builder)).collect::<Result<Vec<_>>>()?;

    files::make_dir(&bundle, files::PRIVATE)?;
    if !launch.process.secrets.is_empty() {
        container::keep_in_memory(&bundle)?;
    }
    let write = || {
        let root = Root::create(container::changes(&bundle), image.trees(), account)?;
        let places =
            Places::of(&launch.process, image.defaults.working_dir.as_deref(), |path| root.resolve(path))?;
        furnish(&root, &places, &image.defaults, builder)?;
        let configuration = spec::configuration(builder, &image.defaults, &places, &binds, &cgroups_path)?;
        fs::write(bundle.join("config.json"), configuration.to_string())?;
        link_layers(&bundle, image.trees())
    };
    let mount_options = write().context("cannot prepare the container")?;
    let stop_signal = image.defaults.stop_signal.as_deref().and_then(for_runtime);
    Ok(Container { runtime, bundle, mount_options, nest, stop_signal, binds })
}

/// Adds to the image what its task will take for granted: its user's name, and the directories that are named.
fn furnish(root: &Root<'_>, places: &Places, image: &Defaults, builder: &SandboxBuilder) -> Result<()> {
    names::write(root, &builder.account, spec::home_in(image))?;
    let volumes = image.volumes.iter().flatten().take(limits::BINDS);
    let volumes =
        volumes.map(|(path, _)| root.resolve(&Path::new("/").join(path))).collect::<Result<Vec<_>>>()?;
    let around_mounts = places.mounts.iter().filter_map(|(place, _)| place.parent());
    let dirs = volumes.iter().map(PathBuf::as_path).chain(around_mounts).chain([&*places.working_dir]);
    for dir in dirs.filter(|dir| places.is_in_image(dir)) {
        root.provide_dir(dir).with_context(|| format!("cannot make {} in it", dir.display()))?;
    }
    if let Ok(folder) = places.working_dir.strip_prefix(container::SANDBOX)
        && builder.sandbox.join(folder).symlink_metadata().is_err()
    {
        builder.make_folder(folder)?;
    }
    ensure!(
        !places.is_entered_by_user || root.is_file(&root.resolve(Path::new(spec::SHELL))?),
        "the image has no {}, which is needed to enter {}; start the task in the top directory of a bind mount instead",
        spec::SHELL,
        places.working_dir.display()
    );
    Ok(())
}

/// Makes the directories that overlayfs needs in a bundle, and returns the options with which to mount it.
fn link_layers(bundle: &Path, trees: Vec<PathBuf>) -> Result<CString> {
    ["layers", "work", "rootfs"].iter().try_for_each(|name| files::make_dir(&bundle.join(name), 0o755))?;
    let mut lower = Vec::new();
    for (number, tree) in trees.iter().enumerate().rev() {
        lower.push(format!("layers/{number}"));
        symlink(tree, bundle.join(format!("layers/{number}")))?;
    }
    Ok(CString::new(format!("lowerdir={},upperdir=upper,workdir=work", lower.join(":")))?)
}

/// Finds what a bind's source must lie within, and refuses one that the operator does not allow.
fn source_of(bind: &Bind, builder: &SandboxBuilder) -> Result<BindSource> {
    let (process, host) = (&builder.launch.process, &builder.preparer.disk.host);
    let source = |within, rest, is_tasks_own| BindSource {
        within,
        is_tasks_own,
        rest,
        is_read_only: bind.is_read_only,
    };
    if let Some(wanted) = bind.host_path() {
        let covering = host
            .options
            .allowed_binds
            .iter()
            .filter_map(|allowed| Some((allowed, allowed.leads_to(&wanted)?)));
        // The nearest may be a link, which the operator has allowed by naming it.
        let nearest = covering.min_by_key(|(_, rest)| rest.components().count());
        let (allowed, rest) =
            nearest.with_context(|| format!("the agent has no --allow-bind that covers {wanted}"))?;
        return Ok(source(allowed.path.clone().into(), rest.into(), false));
    }
    let path = PathBuf::from_iter(bind.source.parse::<SandboxPath>()?.parts());
    // The sandbox has only the points at which its volumes will be mounted.
    if let Some((mount, rest)) =
        process.mounts.iter().find_map(|mount| Some((mount, path.strip_prefix(&mount.path).ok()?)))
    {
        return Ok(source(host.layout.volume(mount.volume), rest.into(), true));
    }
    // Mesos makes what is missing.
    if process.executor_api.is_some() && builder.sandbox.join(&path).symlink_metadata().is_err() {
        builder.make_folder(&path)?;
    }
    Ok(source(builder.sandbox.clone(), path, true))
}

/// An image's `StopSignal` as every runtime takes it, or nothing if it can be no signal.
fn for_runtime(signal: &str) -> Option<String> {
    let upper = signal.trim().to_uppercase();
    match upper.trim_start_matches("SIG") {
        name if let Some(offset) = name.strip_prefix("RTMIN+") => {
            Some((SIGRTMIN + u32::from(offset.parse::<u8>().ok()?)).to_string())
        }
        "" | "TERM" | "15" => None,
        name => name.bytes().all(|byte| byte.is_ascii_alphanumeric()).then(|| name.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stop_signal_is_a_name_or_a_number_and_never_a_flag() {
        let read = ["SIGQUIT", "winch", "3", "SIGRTMIN+3", "SIGTERM", "--all"].map(for_runtime);
        assert_eq!(read.map(Option::unwrap_or_default), ["QUIT", "WINCH", "3", "37", "", ""]);
    }
}
