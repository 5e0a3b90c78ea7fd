//! The flags that put a job's tasks in containers.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use serde::{Deserialize, Serialize};
use tender_protocol::ImageName;
use tender_sdk::Image;

use crate::images::{self, Wanted};

#[derive(Args, Serialize, Deserialize)]
pub(super) struct Container {
    /// Run in this OCI image: from a registry, as in debian:12, or from a layout on the agents' machines, as in
    /// oci:/srv/images/app:v1
    #[arg(long, value_name = "REF", value_parser = |text: &str| images::name(text, Path::new("")))]
    image: Option<ImageName>,

    /// Run the program itself, and not as arguments to the image's entrypoint
    #[arg(long, requires = "image")]
    no_entrypoint: bool,

    /// Log in to the image's registry as this file says, such as ~/.docker/config.json [default: as the agent does]
    #[arg(long, value_name = "FILE", requires = "image")]
    #[serde(skip)]
    registry_auth: Option<PathBuf>,

    #[arg(skip)]
    wanted: Option<Wanted>,
}

impl Container {
    pub(super) fn image_name(&self) -> Option<String> {
        self.image.as_ref().map(ImageName::to_string)
    }

    /// Reads what the flags name on this machine.
    pub(super) fn resolve(&mut self) -> Result<()> {
        let wanted = |name| Wanted::new(name, self.registry_auth.as_deref(), !self.no_entrypoint);
        self.wanted = self.image.as_ref().map(wanted).transpose()?;
        Ok(())
    }

    pub(super) fn image(&self) -> Result<Option<Image>> {
        self.wanted.as_ref().map(Wanted::image).transpose()
    }
}
