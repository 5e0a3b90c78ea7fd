//! Pulling OCI images, and keeping their layers.

mod layers;
mod manifest;
mod registry;
mod source;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use tender_protocol::{Digest, FrameworkId, Image, Origin, User, codec, limits};
use tender_sys::{blocking, lock, registry_login};
use tokio::sync::OnceCell;

use super::Remote;
use crate::host::accounts::Account;
use crate::remote::unpack::Unpackers;
use crate::remote::web;
use layers::Layer;
use manifest::Descriptor;
use registry::Registry;
use source::Source;

pub(super) use layers::Layers;
pub(crate) use manifest::Defaults;

/// How long a framework's tasks take a tag to mean what it did, before the registry is asked again.
const TAG_LIFETIME: Duration = Duration::from_secs(60);

/// The pulls that are under way or recent, by framework and by the hash of the image's name and login.
pub(super) type Pulls = Mutex<HashMap<(FrameworkId, Digest), Arc<Pull>>>;

/// One pull, for which all tasks that need the image wait. If the task that is doing it ends, the next takes it up.
type Pull = OnceCell<Result<Arc<Pulled>, String>>;

/// An image whose layers are all on the disk.
pub(crate) struct Pulled {
    pub(crate) defaults: Defaults,
    /// The image's layers, from the bottom up.
    pub(crate) layers: Vec<Arc<Layer>>,
    at: Instant,
}

impl Remote {
    /// Removes the layers that have not been used for this long. `mounted` lists those of live containers. It blocks.
    pub(crate) fn remove_unused(&self, age: Duration, mounted: impl FnOnce() -> HashSet<PathBuf>) {
        let is_needed = |pulled: &Arc<Pulled>| {
            Arc::strong_count(pulled) > 1 || pulled.at.elapsed() < TAG_LIFETIME.min(age)
        };
        // Only here are layers let go of, so none can be between its last holder and its container's link.
        lock(&self.pulls).retain(|_, pull| {
            matches!(pull.get(), Some(Ok(pulled)) if is_needed(pulled)) || Arc::strong_count(pull) > 1
        });
        self.layers.remove_unused(age, &mounted());
    }

    /// Brings an image to the disk, or joins the framework's pull of it that is under way or recent.
    pub(crate) async fn pull(
        &self,
        image: &Image,
        framework: FrameworkId,
        account: &Account,
    ) -> Result<Arc<Pulled>> {
        let key = (framework, Digest::of(&codec::fixed::encode(&(&image.name, &image.login))));
        let pull = {
            let mut pulls = lock(&self.pulls);
            let pull = pulls.entry(key).or_default();
            // A failure is shared only by those that waited for it.
            if matches!(pull.get(), Some(Err(_))) {
                *pull = Arc::default();
            }
            pull.clone()
        };
        let fetch =
            async || fetch(image, account, self).await.map(Arc::new).map_err(|error| format!("{error:#}"));
        let outcome = pull.get_or_init(fetch).await.clone();
        outcome.map_err(|why| anyhow!("cannot pull the image {}: {why}", image.name))
    }
}

/// Reads an image's documents, and fills each of its layers.
async fn fetch(image: &Image, account: &Account, remote: &Remote) -> Result<Pulled> {
    let mut source = match &image.name.origin {
        Origin::Layout(path) => Source::Layout(path.into(), account.clone()),
        Origin::Registry { host, repository } => {
            let login = match (image.login.clone(), remote.host.options.registry_auth.clone(), host.clone()) {
                (None, Some(file), host) => blocking(move || registry_login(&file, &host)).await?,
                (own, ..) => own,
            };
            let insecure = &remote.host.options.insecure_registries;
            Source::Registry(Box::new(Registry::new(&remote.web, host, repository, login, insecure).await?))
        }
    };
    let (defaults, descriptors) = source.resolve(&image.name).await?;
    let mut layers = Vec::new();
    for descriptor in &descriptors {
        let digest = descriptor.digest()?;
        let layer = remote.layers.hold(&account.name, digest);
        fill(&layer, descriptor, &mut source, &account.name, &remote.unpackers)
            .await
            .with_context(|| format!("its layer {:.12}", digest.to_string()))?;
        // Overlayfs takes no directory twice, and the upper place of the two is what counts.
        layers.retain(|lower| !Arc::ptr_eq(lower, &layer));
        layers.push(layer);
    }
    Ok(Pulled { defaults, layers, at: Instant::now() })
}

/// Downloads and unpacks a layer, unless it is on the disk and intact.
async fn fill(
    layer: &Arc<Layer>,
    descriptor: &Descriptor,
    source: &mut Source,
    user: &User,
    unpackers: &Unpackers,
) -> Result<()> {
    let _filling = layer.filling.lock().await;
    let own = layer.clone();
    if blocking(move || own.is_intact()).await? {
        return Ok(());
    }
    let (digest, format) = (descriptor.digest()?, descriptor.layer_format()?);
    let body = source.open("blobs", digest).await?;
    // The file has no name, so nothing can leave it behind.
    let spool_dir = layer.spool_dir()?.to_owned();
    let spool = blocking(move || tempfile::tempfile_in(spool_dir)).await?;
    let archive = web::save(body, spool, descriptor.size.min(limits::FETCHED_BYTES), Some(digest)).await?;
    let layer = layer.clone();
    unpackers.run(user, move |cancel| layer.fill(archive, format, cancel)).await
}
