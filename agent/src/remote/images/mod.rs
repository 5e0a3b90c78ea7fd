//! Pulling OCI images, and keeping their layers.

mod layers;
mod manifest;
mod registry;
mod source;

use std::collections::{HashMap, HashSet};
use std::io;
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
use layers::{Layer, Layers};
use manifest::Descriptor;
use registry::Registry;
use source::Source;

pub(crate) use manifest::Defaults;
/// How long a framework's tasks take a tag to mean what it did, before the registry is asked again.
const TAG_LIFETIME: Duration = Duration::from_secs(60);

pub(crate) struct Images {
    layers: Layers,
    /// By the hash of the image's name and login.
    pulls: Mutex<HashMap<(FrameworkId, Digest), Arc<Pull>>>,
}

/// Tasks that want the same image wait for one pull. If its task ends, the next takes it up.
#[derive(Default)]
struct Pull(OnceCell<Result<Arc<Pulled>, String>>);

pub(crate) struct Pulled {
    pub(crate) defaults: Defaults,
    /// From the bottom up.
    pub(crate) layers: Vec<Arc<Layer>>,
    at: Instant,
}

impl Images {
    pub(crate) fn open(dir: PathBuf) -> io::Result<Self> {
        Ok(Images { layers: Layers::open(dir)?, pulls: Mutex::default() })
    }

    pub(crate) fn remove_unused(&self, age: Duration, mounted: impl FnOnce() -> HashSet<PathBuf>) {
        // Only here are layers let go of, so none can be between its last holder and its container's link.
        lock(&self.pulls).retain(|_, pull| match pull.0.get() {
            Some(Ok(pulled))
                if Arc::strong_count(pulled) > 1 || pulled.at.elapsed() < TAG_LIFETIME.min(age) =>
            {
                true
            }
            _ => Arc::strong_count(pull) > 1,
        });
        self.layers.remove_unused(age, &mounted());
    }
}

pub(crate) async fn pull(
    image: &Image,
    framework: FrameworkId,
    account: &Account,
    remote: &Remote,
) -> Result<Arc<Pulled>> {
    let key = (framework, Digest::of(&codec::fixed::encode(&(&image.name, &image.login))));
    let pull = {
        let mut pulls = lock(&remote.images.pulls);
        let pull = pulls.entry(key).or_default();
        // A failure is shared only by those that waited for it.
        if matches!(pull.0.get(), Some(Err(_))) {
            *pull = Arc::default();
        }
        pull.clone()
    };
    let fetch =
        async || fetch(image, account, remote).await.map(Arc::new).map_err(|error| format!("{error:#}"));
    pull.0
        .get_or_init(fetch)
        .await
        .clone()
        .map_err(|why| anyhow!("cannot pull the image {}: {why}", image.name))
}

async fn fetch(image: &Image, account: &Account, remote: &Remote) -> Result<Pulled> {
    let mut source = match &image.name.origin {
        Origin::Layout(path) => Source::Layout(path.into(), account.clone()),
        Origin::Registry { host, repository } => {
            let login = match (image.login.clone(), remote.registry_auth.clone(), host.clone()) {
                (None, Some(file), host) => blocking(move || registry_login(&file, &host)).await?,
                (own, ..) => own,
            };
            let insecure = &remote.insecure_registries;
            Source::Registry(Box::new(Registry::new(&remote.web, (host, repository), login, insecure).await?))
        }
    };
    let (defaults, descriptors) = source.resolve(&image.name).await?;
    let mut layers = Vec::new();
    for descriptor in &descriptors {
        let digest = descriptor.digest()?;
        let layer = remote.images.layers.hold(&account.name, digest);
        fill(&layer, descriptor, &mut source, (&account.name, &remote.unpackers))
            .await
            .with_context(|| format!("its layer {:.12}", digest.to_string()))?;
        // Overlayfs takes no folder twice, and the upper place of the two is what counts.
        layers.retain(|lower| !Arc::ptr_eq(lower, &layer));
        layers.push(layer);
    }
    Ok(Pulled { defaults, layers, at: Instant::now() })
}

async fn fill(
    layer: &Arc<Layer>,
    descriptor: &Descriptor,
    source: &mut Source,
    (user, unpackers): (&User, &Unpackers),
) -> Result<()> {
    let _filling = layer.filling.lock().await;
    let own = layer.clone();
    if blocking(move || own.is_sound()).await? {
        return Ok(());
    }
    let (digest, format, layer) = (descriptor.digest()?, descriptor.layer_format()?, layer.clone());
    let (body, spool) = (source.open("blobs", digest).await?, web::spool_in(layer.spool_dir()?).await?);
    let archive = web::save(body, spool, descriptor.size.min(limits::FETCHED_BYTES), Some(digest)).await?;
    unpackers.run(user, move |cancel| layer.fill(archive, format, cancel)).await
}
