use std::str::FromStr;

use tender_protocol::Login;
use tender_protocol::messages::Secret;

use crate::Invalid;

/// An OCI image for [`Command::image`](crate::Command::image).
///
/// It is written as for Docker, or as `oci:/PATH[:TAG]` for a layout on the agents' machines. With `@sha256:HEX` at
/// its end, the task fails unless it gets exactly that image.
///
/// ```
/// # use tender_sdk::{Command, Image};
/// let image: Image = "registry.example/team/app:v1".parse()?;
/// let command = Command::new("serve").image(image.login("ana", "secret"));
/// # Ok::<(), tender_sdk::Invalid>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Image(pub(super) tender_protocol::Image);

impl Image {
    /// What to show its registry, in place of what the agent has. The masters pass it on and do not store it.
    pub fn login(mut self, user: impl Into<String>, password: impl Into<String>) -> Self {
        self.0.login = Some(Login { user: user.into(), password: Secret(password.into()) });
        self
    }

    /// Runs the command itself, and not as arguments to the image's entrypoint.
    pub fn without_entrypoint(mut self) -> Self {
        self.0.uses_entrypoint = false;
        self
    }
}

impl FromStr for Image {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        text.parse().map(tender_protocol::Image::new).map(Image)
    }
}
