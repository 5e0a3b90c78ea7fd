//! Images as users name them, in flags and in service files.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tender_sdk::{Bind, Command, Image, ImageName, Login, Origin, SecretName};

/// An image with all that is needed to pull it, on any machine. A service's checkpoint stores it as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageSpec {
    pub name: ImageName,
    pub login: Option<Login>,
    pub uses_entrypoint: bool,
    /// The secret that holds the login, in place of `login`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub login_secret: Option<SecretName>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub binds: Vec<Bind>,
}

impl ImageSpec {
    /// Reads an image that is pulled with the agents' logins. Binds without an image are refused.
    pub fn parse(name: Option<&str>, uses_entrypoint: bool, binds: &[String]) -> Result<Option<Self>> {
        ensure!(name.is_some() || binds.is_empty(), "a bind mount needs an image");
        let Some(name) = name else { return Ok(None) };
        let binds = binds.iter().map(|bind| bind.parse()).collect::<Result<_, _>>()?;
        let name = parse_name(name, Path::new("."))?;
        Ok(Some(ImageSpec { name, login: None, uses_entrypoint, login_secret: None, binds }))
    }
}

/// Parses an image's name. A layout's path may be relative to `dir`, for agents that see the same files.
pub fn parse_name(text: &str, dir: &Path) -> Result<ImageName> {
    let layout = Origin::path_in(text).or(text.starts_with('.').then_some(text));
    Ok(match layout {
        Some(path) => std::path::absolute(dir.join(path))?.to_string_lossy().parse()?,
        None => text.parse()?,
    })
}

/// Reads the login for an image's registry from a file such as Docker's, if one is given. A layout needs none.
pub fn read_login(name: &ImageName, file: Option<&Path>) -> Result<Option<Login>> {
    let (Some(file), Origin::Registry { host, .. }) = (file, &name.origin) else { return Ok(None) };
    let login = tender_sdk::program::registry_login(file, host)?;
    login.with_context(|| format!("{} has no login for {host}", file.display())).map(Some)
}

/// The command that runs `words`: as arguments in the image if there is one, and otherwise as a program with its own.
pub fn command(image: Option<&ImageSpec>, words: &[String]) -> Command {
    let Some(ImageSpec { name, login, uses_entrypoint, login_secret, binds }) = image else {
        return Command::new(words.first().cloned().unwrap_or_default()).args(words.iter().skip(1));
    };
    let mut image = binds.iter().cloned().fold(Image::from(name.clone()), Image::bind);
    if let Some(login) = login {
        image = image.login(&login.user, &login.password.0);
    }
    if let Some(secret) = login_secret {
        image = image.login_secret(secret.clone());
    }
    Command::from_image(if *uses_entrypoint { image } else { image.without_entrypoint() }).args(words)
}
