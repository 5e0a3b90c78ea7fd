//! Images as users name them, in flags and in service files.

use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tender_sdk::{Image, ImageName, Login, Origin};

/// An image with all that is needed to get it, on any machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wanted {
    name: String,
    login: Option<Login>,
    uses_entrypoint: bool,
}

/// A layout's path may be relative to `folder`, for agents that see the same files.
pub fn name(text: &str, folder: &Path) -> Result<ImageName> {
    let layout = text.strip_prefix("oci:").or(text.starts_with('.').then_some(text));
    Ok(match layout {
        Some(path) => std::path::absolute(folder.join(path))?.to_string_lossy().parse()?,
        None => text.parse()?,
    })
}

impl Wanted {
    /// `logins` is a file such as Docker's.
    pub fn new(name: &ImageName, logins: Option<&Path>, uses_entrypoint: bool) -> Result<Self> {
        let mut login = None;
        if let (Some(file), Origin::Registry { host, .. }) = (logins, &name.origin) {
            let found = tender_sys::registry_login(file, host)?;
            login = Some(found.with_context(|| format!("{} has no login for {host}", file.display()))?);
        }
        Ok(Wanted { name: name.to_string(), login, uses_entrypoint })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn image(&self) -> Result<Image> {
        let image: Image = self.name.parse()?;
        let image = self.login.iter().fold(image, |image, login| image.login(&login.user, &login.password.0));
        Ok(if self.uses_entrypoint { image } else { image.without_entrypoint() })
    }
}
