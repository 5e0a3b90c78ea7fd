//! The flags that put a job's tasks in containers.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use tender_protocol::{ImageName, Origin};
use tender_sdk::Image;

#[derive(Args)]
pub(super) struct Container {
    /// Run in this OCI image: from a registry, as in debian:12, or from a layout on the agents' machines, as in
    /// oci:/srv/images/app:v1
    #[arg(long, value_name = "REF", value_parser = image_name)]
    image: Option<ImageName>,

    /// Run the program itself, and not as arguments to the image's entrypoint
    #[arg(long, requires = "image")]
    no_entrypoint: bool,

    /// Log in to the image's registry as this file says, such as ~/.docker/config.json [default: as the agent does]
    #[arg(long, value_name = "FILE", requires = "image")]
    registry_auth: Option<PathBuf>,
}

/// A layout's path may be relative to this folder, for agents that see the same files.
fn image_name(text: &str) -> Result<ImageName> {
    let layout = text.strip_prefix("oci:").or(text.starts_with('.').then_some(text));
    Ok(match layout {
        Some(path) => std::path::absolute(path)?.to_string_lossy().parse()?,
        None => text.parse()?,
    })
}

impl Container {
    pub(super) fn image_name(&self) -> Option<String> {
        self.image.as_ref().map(ImageName::to_string)
    }

    pub(super) fn image(&self) -> Result<Option<Image>> {
        let Some(name) = &self.image else { return Ok(None) };
        let mut image: Image = name.to_string().parse()?;
        if let (Some(file), Origin::Registry { host, .. }) = (&self.registry_auth, &name.origin) {
            let login = tender_agent::registry_login(file, host)?;
            let login = login.with_context(|| format!("{} has no login for {host}", file.display()))?;
            image = image.login(login.user, login.password.0);
        }
        Ok(Some(if self.no_entrypoint { image.without_entrypoint() } else { image }))
    }
}
