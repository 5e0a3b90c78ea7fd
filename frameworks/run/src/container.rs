//! The flags that put a job's tasks in containers.

use std::path::Path;

use anyhow::Result;
use clap::Args;
use serde::{Deserialize, Serialize};
use tender_framework_base::images::{self, Wanted};
use tender_sdk::Image;

#[derive(Args, Serialize, Deserialize)]
pub(super) struct Container {
    /// Run in this OCI image: from a registry, as in debian:12, or from a layout on the agents' machines, as in
    /// oci:/srv/images/app:v1
    #[arg(long, value_name = "REF", value_parser = |text: &str| images::name(text, Path::new("")).map(|_| text.to_owned()))]
    image: Option<String>,

    /// Run the program itself, and not as arguments to the image's entrypoint
    #[arg(long, requires = "image")]
    no_entrypoint: bool,

    #[arg(skip)]
    wanted: Option<Wanted>,
}

impl Container {
    pub(super) fn image_name(&self) -> Option<String> {
        self.wanted.as_ref().map(|wanted| wanted.name().into())
    }

    /// Settles the image, whose login is read from the file `logins` if there is one.
    pub(super) fn resolve(&mut self, logins: Option<&Path>) -> Result<()> {
        if let Some(text) = &self.image {
            let name = images::name(text, Path::new(""))?;
            self.wanted = Some(Wanted::new(&name, logins, !self.no_entrypoint)?);
        }
        Ok(())
    }

    pub(super) fn image(&self) -> Result<Option<Image>> {
        self.wanted.as_ref().map(Wanted::image).transpose()
    }
}
