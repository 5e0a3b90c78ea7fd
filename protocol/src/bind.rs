//! Files and directories of an agent's machine that appear in a container, and which of them an agent allows.

use std::fmt;
use std::path::{Component, Path};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::volume::is_free_in_container;
use crate::{Invalid, Process, SandboxPath, invalid, limits};

/// A file or a directory that a task sees in its container. It is written `SOURCE[:PLACE][:ro]`, as for Docker.
///
/// The source is an absolute path on the agent's machine, within what that agent allows, or a path in the task's
/// sandbox. The place is where it appears, and by default is the same path.
///
/// ```
/// # use tender_protocol::Bind;
/// let datasets: Bind = "/srv/datasets:/data:ro".parse()?;
/// let shipped: Bind = "nginx.conf:/etc/nginx/nginx.conf".parse()?;
/// # Ok::<(), tender_protocol::Invalid>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Bind {
    /// An absolute path on the agent's machine, or a relative one in the sandbox.
    pub source: String,
    /// An absolute path in the container, or a relative one in the sandbox.
    pub place: String,
    /// Whether the task is kept from writing there.
    pub is_read_only: bool,
}

/// A path on an agent's machine, to read or also to write. It is written `PATH[:ro]`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HostPath {
    /// The path, which is absolute.
    pub path: String,
    /// Whether it is only for reading.
    pub is_read_only: bool,
}

/// Splits a last `:ro` or `:rw` off, and says whether it was the first.
fn split_mode(text: &str) -> (&str, bool) {
    match text.trim().rsplit_once(':') {
        Some((rest, mode)) if mode.eq_ignore_ascii_case("ro") => (rest, true),
        Some((rest, mode)) if mode.eq_ignore_ascii_case("rw") => (rest, false),
        _ => (text.trim(), false),
    }
}

impl Bind {
    /// Checks a bind that is given by its parts, whose paths may then hold colons.
    pub fn new(source: &str, place: &str, is_read_only: bool) -> Result<Self, Invalid> {
        let bind = Bind { source: source.into(), place: place.into(), is_read_only };
        bind.check().map(|()| bind)
    }

    /// What it needs of the agent's machine, unless its source is in the sandbox.
    #[doc(hidden)]
    pub fn host_path(&self) -> Option<HostPath> {
        let path = Some(self.source.clone()).filter(|source| source.starts_with('/'))?;
        Some(HostPath { path, is_read_only: self.is_read_only })
    }

    fn check(&self) -> Result<(), Invalid> {
        match self.host_path() {
            Some(on_host) => on_host.check()?,
            None => drop(self.source.parse::<SandboxPath>()?),
        }
        let is_allowed = if self.place.starts_with('/') {
            is_free_in_container(&self.place)
        } else {
            self.place.parse::<SandboxPath>()?.parts().next().is_some()
        };
        if !is_allowed {
            return Err(invalid!("nothing can be bound at {:?}", self.place));
        }
        Ok(())
    }

    /// Checks a process's binds. Nothing may be mounted below one, as the runtime would make the mount point there
    /// with root's rights.
    pub(crate) fn check_all(process: &Process) -> Result<(), Invalid> {
        let binds = process.image.as_ref().map_or(&[][..], |image| &image.binds);
        if binds.len() > limits::BINDS {
            return Err(invalid!("a task can have at most {} binds", limits::BINDS));
        }
        let volumes = process.mounts.iter().map(|mount| &mount.path);
        let places = binds.iter().map(|bind| &bind.place).chain(volumes);
        for bind in binds {
            bind.check()?;
            if places.clone().filter(|place| Path::new(place).starts_with(&bind.place)).count() > 1 {
                return Err(invalid!(
                    "another bind or a volume is at or below the bind {:?}; give them paths that are not inside each other",
                    bind.place
                ));
            }
        }
        Ok(())
    }
}

impl FromStr for Bind {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (paths, is_read_only) = split_mode(text);
        let (source, place) = paths.split_once(':').unwrap_or((paths, paths));
        if !place.starts_with('/') || place.contains(':') {
            return Err(invalid!("{text:?} is not a bind: write /srv/data, or /srv/data:/data:ro"));
        }
        Bind::new(source, place, is_read_only)
    }
}

impl HostPath {
    /// The rest of the `wanted` path, if that is at or below this one and asks for no more.
    pub fn leads_to<'a>(&self, wanted: &'a HostPath) -> Option<&'a Path> {
        let rest = Path::new(&wanted.path).strip_prefix(&self.path).ok()?;
        (wanted.is_read_only || !self.is_read_only).then_some(rest)
    }

    fn check(&self) -> Result<(), Invalid> {
        let path = Path::new(&self.path);
        if self.path.len() > limits::PATH_BYTES {
            Err(invalid!("a path can have at most {} bytes", limits::PATH_BYTES))
        } else if !path.is_absolute()
            || self.path.contains(char::is_control)
            || path.components().any(|part| part == Component::ParentDir)
        {
            Err(invalid!("{:?} is not an absolute path without `..`", self.path))
        } else {
            Ok(())
        }
    }
}

impl FromStr for HostPath {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (path, is_read_only) = split_mode(text);
        let parsed = HostPath { path: path.into(), is_read_only };
        parsed.check().map(|()| parsed)
    }
}

impl fmt::Display for HostPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.path, if self.is_read_only { ":ro" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Image;

    #[test]
    fn a_bind_is_written_as_for_docker() {
        for (text, source, place, is_read_only) in [
            ("/srv/a b", "/srv/a b", "/srv/a b", false),
            ("/srv:ro", "/srv", "/srv", true),
            (" /srv:/data:RW ", "/srv", "/data", false),
            ("./conf:/etc/app:ro", "./conf", "/etc/app", true),
        ] {
            assert_eq!(text.parse(), Bind::new(source, place, is_read_only));
        }
        for bad in
            ["", "data", "/a:b", "/a:/b:z", "/a/../etc:/b", "../x:/b", "/a:/", "/a:/proc/x", "/a:/sandbox"]
        {
            assert!(bad.parse::<Bind>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn an_allowance_covers_whole_names_below_it_and_no_more_rights() {
        let covers = |allowed: &str, wanted: &str| {
            allowed.parse::<HostPath>().unwrap().leads_to(&wanted.parse().unwrap()).is_some()
        };
        assert!(covers("/srv/", "/srv") && covers("/srv", "/srv//a/b:ro") && covers("/srv:ro", "/srv/a:ro"));
        assert!(!covers("/srv", "/srv2") && !covers("/srv/a", "/srv") && !covers("/srv:ro", "/srv/a"));
    }

    #[test]
    fn nothing_is_mounted_below_a_bind() {
        let check = |binds: [&str; 2]| {
            let binds = binds.map(|text| text.parse().unwrap()).into();
            let image = Some(Box::new(Image { binds, ..Image::new("i".parse().unwrap()) }));
            Bind::check_all(&Process { image, ..Process::default() }).is_ok()
        };
        assert!(check(["/a", "/ab"]) && !check(["/a/b", "/a"]) && !check(["/a", "/b:/a/"]));
    }
}
