//! Reading an image's documents and layers, from a registry or from a layout on disk.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use tender_protocol::{Digest, ImageName, limits};
use tender_sys::{blocking, files};
use tokio::io::AsyncRead;

use super::manifest::{Configuration, Defaults, Descriptor, Manifest};
use super::registry::Registry;
use crate::host::accounts::Account;
use crate::remote::web;

/// How many manifests may be followed, since an index may name another.
const INDEX_DEPTH: usize = 4;

type Body = Box<dyn AsyncRead + Unpin + Send>;

/// Where an image comes from.
pub(super) enum Source {
    Registry(Box<Registry>),
    /// A layout on disk, which is read with the rights of the task's user.
    Layout(PathBuf, Account),
}

impl Source {
    /// How to run the image, and its layers from the bottom up.
    pub(super) async fn resolve(&mut self, name: &ImageName) -> Result<(Defaults, Vec<Descriptor>)> {
        let mut manifest = match name.digest {
            Some(digest) => self.document("manifests", digest).await?,
            None => self.tagged(name.tag.as_deref()).await?,
        };
        for _ in 0..INDEX_DEPTH {
            let Some(config) = &manifest.config else {
                manifest = self.document("manifests", manifest.for_this_machine()?).await?;
                continue;
            };
            ensure!(
                (1..=limits::IMAGE_LAYERS).contains(&manifest.layers.len()),
                "it must have from 1 to {} layers",
                limits::IMAGE_LAYERS
            );
            let configuration: Configuration = self.document("blobs", config.digest()?).await?;
            configuration.platform.check()?;
            return Ok((configuration.config.unwrap_or_default(), manifest.layers));
        }
        bail!("its indexes are nested too deeply")
    }

    async fn tagged(&mut self, tag: Option<&str>) -> Result<Manifest> {
        match self {
            Source::Registry(registry) => {
                let response = registry.get(&format!("manifests/{}", tag.unwrap_or("latest"))).await?;
                parse(web::body(response)?, None).await
            }
            Source::Layout(dir, account) => {
                parse::<Manifest>(open_as(account, dir.join("index.json")).await?, None).await?.with_tag(tag)
            }
        }
    }

    async fn document<T: DeserializeOwned>(&mut self, kind: &str, digest: Digest) -> Result<T> {
        parse(self.open(kind, digest).await?, Some(digest)).await
    }

    /// Opens a document or a layer. Its `kind` is `manifests` or `blobs`, which a registry keeps apart.
    pub(super) async fn open(&mut self, kind: &str, digest: Digest) -> Result<Body> {
        Ok(match self {
            Source::Registry(registry) => {
                Box::new(web::body(registry.get(&format!("{kind}/sha256:{digest}")).await?)?)
            }
            Source::Layout(dir, account) => {
                Box::new(open_as(account, dir.join(format!("blobs/sha256/{digest}"))).await?)
            }
        })
    }
}

async fn parse<T: DeserializeOwned>(body: impl AsyncRead + Unpin, expected: Option<Digest>) -> Result<T> {
    serde_json::from_slice(&web::read_document(body, expected).await?)
        .context("one of its documents is damaged")
}

async fn open_as(account: &Account, path: PathBuf) -> io::Result<tokio::fs::File> {
    let account = account.clone();
    let open = move || {
        let regular = account.open(&path).and_then(|file| {
            if file.metadata()?.is_file() {
                Ok(file)
            } else {
                Err(io::Error::other("it is not a regular file"))
            }
        });
        regular.map_err(files::about("cannot read", &path))
    };
    blocking(open).await.map(Into::into)
}
