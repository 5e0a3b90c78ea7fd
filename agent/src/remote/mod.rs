//! What tasks name on other machines: images from registries and files from URLs, and the archives that both come in.
//!
//! It needs the feature `remote`. Without that, `absent.rs` takes this module's place.

pub(crate) mod images;
pub(crate) mod unpack;
pub(crate) mod web;

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use reqwest::redirect::Policy;

use crate::host::Host;
use images::Images;
use unpack::Unpackers;
use web::Web;

pub(crate) struct Remote {
    pub(crate) web: Web,
    pub(crate) unpackers: Unpackers,
    images: Images,
    registry_auth: Option<PathBuf>,
    insecure_registries: Vec<String>,
}

impl Remote {
    pub(crate) fn open(host: &Host) -> io::Result<Self> {
        Ok(Remote {
            web: Web::default(),
            unpackers: Unpackers::default(),
            images: Images::open(host.layout.layers())?,
            registry_auth: host.options.registry_auth.clone(),
            insecure_registries: host.options.insecure_registries.clone(),
        })
    }

    /// Removes the layers that have not been used for this long. `mounted` lists those of live containers. It blocks.
    pub(crate) fn remove_unused(&self, age: Duration, mounted: impl FnOnce() -> HashSet<PathBuf>) {
        self.images.remove_unused(age, mounted);
    }
}

/// The status with which a server on loopback answers a health check.
pub(crate) async fn status_of(url: String) -> Result<http::StatusCode> {
    // A redirect could lead off this machine. And with no roots, it reads no certificates.
    let client = web::builder().no_proxy().redirect(Policy::none()).tls_certs_only([]);
    // No certificate is made out to 127.0.0.1, and nothing secret is sent.
    let client = client.tls_danger_accept_invalid_certs(true).build()?;
    Ok(web::send(client.get(url)).await?.status())
}
