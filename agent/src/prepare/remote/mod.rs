//! The steps of a preparation that need the feature `remote`: its image, and the files that it fetches.

mod nvidia;
mod spec;

use std::ffi::CString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use reqwest::Url;
use tender_protocol::{Amount, FrameworkId, RemoteFile, limits};
use tender_sys::{blocking, files};
use tokio_util::either::Either;

use super::Preparer;
use super::sandbox::SandboxBuilder;
use crate::host::accounts::Account;
use crate::host::container::{self, Container};
use crate::remote::images::Pulled;
use crate::remote::unpack::{Purpose, unpack};
use crate::remote::web;

/// An image that is on the disk, with the runtime that is to run it.
pub(super) struct Image {
    runtime: PathBuf,
    pulled: Arc<Pulled>,
}

impl Image {
    pub(super) async fn pull(
        wanted: &tender_protocol::Image,
        framework: FrameworkId,
        account: &Account,
        preparer: &Preparer,
    ) -> Result<Self> {
        let runtime = container::find_runtime(preparer.disk.host.options.runtime.as_deref())?;
        Ok(Image { runtime, pulled: preparer.remote.pull(wanted, framework, account).await? })
    }

    /// Makes the bundle that the keeper runs. It blocks.
    pub(super) fn make_container(self, builder: &SandboxBuilder) -> Result<Container> {
        let SandboxBuilder { launch, account, preparer, .. } = builder;
        let host = &preparer.disk.host;
        let bundle = host.layout.bundle(launch.task);
        let (cgroups_path, nest) = host.cgroups.nest_for(launch.task);
        let defaults = &self.pulled.defaults;
        let configuration =
            spec::configuration(launch, defaults, account, &cgroups_path, &preparer.environment)?;
        files::make_dir(&bundle, files::PRIVATE)?;
        if !launch.process.secrets.is_empty() {
            container::keep_in_memory(&bundle)?;
        }
        let mount_options =
            make_bundle(&bundle, &self.pulled, &configuration).context("cannot prepare the container")?;
        Ok(Container { runtime: self.runtime, bundle, mount_options, nest })
    }
}

/// Writes a container's bundle, and returns the options with which to mount its root.
fn make_bundle(bundle: &Path, image: &Pulled, configuration: &serde_json::Value) -> Result<CString> {
    // These hide any links of the image's, which the runtime might follow as it mounts there.
    let mount_points = ["upper/dev", "upper/proc", "upper/sys", "upper/sandbox"];
    for dir in ["layers", "work", "rootfs"].into_iter().chain(mount_points) {
        files::make_dir(&bundle.join(dir), 0o755)?;
    }
    // Not every image has one that any user can write to.
    files::make_dir(&bundle.join("upper/tmp"), 0o1777)?;
    let mut lower = Vec::new();
    for (number, layer) in image.layers.iter().enumerate().rev() {
        lower.push(format!("layers/{number}"));
        symlink(layer.tree(), bundle.join(format!("layers/{number}")))?;
    }
    fs::write(bundle.join("config.json"), configuration.to_string())?;
    Ok(CString::new(format!("lowerdir={},upperdir=upper,workdir=work", lower.join(":")))?)
}

/// Fetches a file from its URL into the sandbox, and unpacks it if it is an archive.
pub(super) async fn fetch(remote: &RemoteFile, builder: &Arc<SandboxBuilder>) -> Result<()> {
    let disk = Some(builder.launch.limits.disk).filter(|&disk| disk > Amount::ZERO);
    let most = disk.map_or(limits::FETCHED_BYTES, |disk| disk.mib_as_bytes().min(limits::FETCHED_BYTES));
    let body = match remote.url.strip_prefix("file://").map(PathBuf::from) {
        Some(path) => {
            let own = builder.clone();
            Either::Left(tokio::fs::File::from_std(blocking(move || own.open_local(&path)).await?))
        }
        None => {
            let url = Url::parse(&remote.url).context("its URL is not valid")?;
            let request = builder.preparer.remote.web.client_for(&url).await?.get(url);
            Either::Right(web::body(web::send(request).await?)?)
        }
    };
    let (own, remote_file) = (builder.clone(), remote.clone());
    let place = blocking(move || own.place_for(&remote_file)).await?;
    let file = web::save(body, place, most, remote.sha256).await?;
    let Some(format) = remote.archive else { return Ok(()) };
    let own = builder.clone();
    let work = move |cancel: &_| unpack(file, format, (&own.sandbox, Purpose::Sandbox), most, cancel);
    builder.preparer.remote.unpackers.run(&builder.launch.user, work).await
}
