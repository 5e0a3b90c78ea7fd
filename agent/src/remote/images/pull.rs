//! One pull: using what is on the disk where that is right, and fetching the rest.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use tender_protocol::{Archive, Digest, Image, ImageName, Login, Origin, codec, limits};
use tender_sys::{blocking, files};
use tokio::time::timeout;
use tracing::warn;

use super::Pulled;
use super::authorization::Logins;
use super::catalog::{LoginMark, Note};
use super::layers::Layer;
use super::layout::Layout;
use super::manifest::Descriptor;
use super::registry::{Refused, Registry};
use super::source::{Contents, Source};
use crate::host::accounts::Account;
use crate::remote::Remote;
use crate::remote::unpack::{Purpose, unpack};
use crate::remote::web::Download;

/// How long a task whose image is on the disk waits to hear whether its tag has moved.
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);

/// The pull of an image for a user.
pub(super) struct Pull<'a> {
    pub(super) remote: &'a Remote,
    pub(super) image: &'a Image,
    pub(super) account: &'a Account,
}

impl Pull<'_> {
    pub(super) async fn run(&self) -> Result<Pulled> {
        match &self.image.name.origin {
            Origin::Layout(path) => self.load(Path::new(path)).await,
            Origin::Registry { host, repository } => self.download(host, repository).await,
        }
    }

    /// Takes the image from a layout, or from an archive of one.
    async fn load(&self, path: &Path) -> Result<Pulled> {
        let (account, own_path) = (self.account.clone(), path.to_owned());
        let file =
            blocking(move || account.open(&own_path)).await.map_err(files::about("cannot read", path))?;
        let found = file.metadata()?;
        if !found.is_file() {
            let mut source = Source::Layout(Layout::of_user(path, self.account));
            let contents = source.resolve(&self.image.name).await?;
            return self.fill(&contents, &mut source).await;
        }

        // An archive is large, and is read again only once it has changed.
        let stamp = (found.dev(), found.ino(), found.len(), found.ctime(), found.ctime_nsec());
        let version = Digest::of(&codec::fixed::encode(&stamp));
        if let Some((_, pulled)) = self.recall().await?.filter(|(note, _)| note.version == version) {
            return Ok(pulled);
        }
        let dir = self.remote.layers.scratch_dir()?;
        let extract = move |cancel: &_| {
            unpack(file, Archive::Tar, (dir.path(), Purpose::Sandbox), limits::FETCHED_BYTES, cancel)
                .map(|()| dir)
        };
        let dir = self.remote.unpackers.run(&self.account.name, extract).await?;
        let mut source = Source::Layout(Layout::extracted(dir));
        let contents = source.resolve(&self.image.name).await?;
        let pulled = self.fill(&contents, &mut source).await?;
        self.remember([(self.image.name.clone(), version)], contents, &pulled).await;
        Ok(pulled)
    }

    /// Takes the image from its registry, unless the one on the disk will do.
    async fn download(&self, host: &str, repository: &str) -> Result<Pulled> {
        let name = &self.image.name;
        let (mut mirrors, mut origin) = self.registries(host, repository).await?;
        if let Some((note, pulled)) = self.recall().await?
            && self.will_do(note, &pulled, &mut mirrors, &mut origin).await?
        {
            return Ok(pulled);
        }
        for mirror in mirrors {
            match self.download_from(mirror).await {
                Ok(pulled) => return Ok(pulled),
                Err(error) => warn!("cannot pull the image {name} from a mirror: {error:#}"),
            }
        }
        self.download_from(origin).await
    }

    /// Whether the image on the disk may be used. It fails if the registry lacks the image or refuses a new login.
    async fn will_do(
        &self,
        note: Note,
        pulled: &Pulled,
        mirrors: &mut [Registry],
        origin: &mut Registry,
    ) -> Result<bool> {
        let (name, login) = (&self.image.name, LoginMark::of(self.image.login.as_ref()));
        let is_known = note.logins.contains(&login);
        let current = match name.digest {
            Some(_) if is_known => Ok(note.version),
            _ => current_version(mirrors, origin, name).await,
        };
        let is_accepted = is_known || current.is_ok();
        match current {
            Ok(version) if version != note.version => return Ok(false),
            Ok(_) => {}
            Err(error) => match error.downcast_ref() {
                Some(Refused::Missing(_)) => return Err(error),
                // A login that has pulled the image and is now refused has expired, as those of clouds do.
                Some(Refused::Denied(_)) if !is_known => return Err(error),
                _ => warn!("cannot check the image {name}, so it is used as it was last pulled: {error:#}"),
            },
        }
        if is_accepted && note.logins.first() != Some(&login) {
            self.remember([(name.clone(), note.version)], note.contents, pulled).await;
        }
        Ok(true)
    }

    /// The mirrors of the image's registry, and that itself, which alone is shown the task's login.
    async fn registries(&self, host: &str, repository: &str) -> Result<(Vec<Registry>, Registry)> {
        let mut mirrors = Vec::new();
        for mirror in &self.remote.host.options.registry_mirrors {
            if mirror.registry == host {
                mirrors.push(
                    self.registry(&mirror.host, &format!("{}{repository}", mirror.prefix), None).await?,
                );
            }
        }
        Ok((mirrors, self.registry(host, repository, self.image.login.clone()).await?))
    }

    async fn registry(&self, host: &str, repository: &str, login: Option<Login>) -> Result<Registry> {
        let options = &self.remote.host.options;
        let logins = Logins::new(login, options.registry_auth.clone(), host);
        let is_insecure = options.insecure_registries.iter().any(|listed| listed.eq_ignore_ascii_case(host));
        Registry::new(&self.remote.web, (host, repository), logins, is_insecure).await
    }

    async fn download_from(&self, registry: Registry) -> Result<Pulled> {
        let (name, mut source) = (&self.image.name, Source::Registry(Box::new(registry)));
        let contents = source.resolve(name).await?;
        let pulled = self.fill(&contents, &mut source).await?;
        // A later task may well name by its digest what this one has named by a tag.
        let by_digest = |&digest: &Digest| (ImageName { digest: Some(digest), ..name.clone() }, digest);
        let as_named = contents.manifests.first().map(|&digest| (name.clone(), digest));
        let names = Vec::from_iter(contents.manifests.iter().map(by_digest).chain(as_named));
        self.remember(names, contents, &pulled).await;
        Ok(pulled)
    }

    /// The image as it was last pulled, if all of it is still on the disk.
    async fn recall(&self) -> Result<Option<(Note, Pulled)>> {
        let Some(note) = self.remote.catalog.look_up(&self.account.name, &self.image.name).await else {
            return Ok(None);
        };
        let pulled = self.hold(&note.contents)?;
        for layer in &pulled.layers {
            let (_filling, own) = (layer.filling.lock().await, layer.clone());
            if !blocking(move || own.is_intact()).await? {
                return Ok(None);
            }
        }
        Ok(Some((note, pulled)))
    }

    /// Notes that each of these names has this version, and stands for this image.
    async fn remember(
        &self,
        names: impl IntoIterator<Item = (ImageName, Digest)>,
        contents: Contents,
        pulled: &Pulled,
    ) {
        let (login, top) =
            (LoginMark::of(self.image.login.as_ref()), pulled.trees().pop().unwrap_or_default());
        for (name, version) in names {
            let note = Note::new(version, login, contents.clone(), top.clone());
            self.remote.catalog.enter(&self.account.name, &name, note).await;
        }
    }

    /// The places of an image's layers, which may be empty.
    fn hold(&self, contents: &Contents) -> Result<Pulled> {
        let digests = contents.layers.iter().map(Descriptor::digest).collect::<Result<Vec<_>>>()?;
        let layers = self.remote.layers.hold(self.account, &digests);
        Ok(Pulled { defaults: contents.defaults.clone(), layers, at: Instant::now() })
    }

    async fn fill(&self, contents: &Contents, source: &mut Source) -> Result<Pulled> {
        let pulled = self.hold(contents)?;
        let trees = pulled.trees();
        for (number, (layer, descriptor)) in pulled.layers.iter().zip(&contents.layers).enumerate() {
            let digest = descriptor.digest()?;
            let filled = self.fill_layer(layer, trees[..number].into(), descriptor, source).await;
            filled.with_context(|| format!("its layer {:.12}", digest.to_string()))?;
        }
        Ok(pulled)
    }

    /// Downloads and unpacks a layer, unless it is on the disk and intact.
    async fn fill_layer(
        &self,
        layer: &Arc<Layer>,
        lower: Vec<PathBuf>,
        descriptor: &Descriptor,
        source: &mut Source,
    ) -> Result<()> {
        let (_filling, own) = (layer.filling.lock().await, layer.clone());
        if blocking(move || own.is_intact()).await? {
            return Ok(());
        }
        let (digest, format) = (descriptor.digest()?, descriptor.layer_format()?);
        // The file has no name, so nothing can leave it behind.
        let spool_dir = layer.spool_dir()?.to_owned();
        let spool = blocking(move || tempfile::tempfile_in(spool_dir)).await?;
        let download = Download::new(spool, descriptor.size.min(limits::FETCHED_BYTES), Some(digest));
        let archive = source.layer(digest, download).await?;
        let layer = layer.clone();
        let fill = move |cancel: &_| layer.fill(archive, format, &lower, cancel);
        self.remote.unpackers.run(&self.account.name, fill).await
    }
}

/// The digest that a name stands for now, by the first of the registries that answers.
async fn current_version(
    mirrors: &mut [Registry],
    origin: &mut Registry,
    name: &ImageName,
) -> Result<Digest> {
    for mirror in mirrors {
        if let Ok(Ok(version)) = timeout(CHECK_TIMEOUT, mirror.digest_of(name)).await {
            return Ok(version);
        }
    }
    timeout(CHECK_TIMEOUT, origin.digest_of(name))
        .await
        .map_err(|_| anyhow!("the registry is not available"))?
}
