//! Where a task's own directories appear in its container, and where it starts.
//!
//! The runtime makes mount points and enters the working directory as root. A path that leads through a directory
//! which the user can change could thus be led into a bind of the machine's, past the user's rights. So every path is
//! resolved in the image, which cannot change, and one that ends below a mount is kept from the runtime where it matters.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tender_protocol::{Bind, Process, VolumeId};

use crate::host::container::SANDBOX;

/// Where Mesos has the sandbox in a container, which some of its frameworks take for granted.
const MESOS_SANDBOX: &str = "/mnt/mesos/sandbox";
/// The runtime's own mounts, which hold links.
const SPECIAL: [&str; 3] = ["/dev", "/proc", "/sys"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Content {
    Sandbox,
    Volume(VolumeId),
    /// The bind with this number.
    Bind(usize),
}

pub(super) struct Places {
    /// What is mounted where, in the order in which it must be.
    pub(super) mounts: Vec<(PathBuf, Content)>,
    pub(super) working_dir: PathBuf,
    /// Whether the working directory must be entered by the user, and not by the runtime.
    pub(super) is_entered_by_user: bool,
}

impl Places {
    /// `resolve` follows the image's links in an absolute path.
    pub(super) fn of(
        process: &Process,
        images_dir: Option<&str>,
        resolve: impl Fn(&Path) -> Result<PathBuf>,
    ) -> Result<Self> {
        let place = |path: &str| resolve(&Path::new(SANDBOX).join(path));
        let mut mounts = vec![(SANDBOX.into(), Content::Sandbox)];
        if process.executor_api.is_some() {
            mounts.push((place(MESOS_SANDBOX)?, Content::Sandbox));
        }
        for mount in &process.mounts {
            mounts.push((place(&mount.path)?, Content::Volume(mount.volume)));
        }
        mounts.sort_by(|a, b| a.0.cmp(&b.0));
        let binds = process.image.as_ref().map_or(&[][..], |image| &image.binds);
        for (number, bind) in binds.iter().enumerate() {
            mounts.push((place(&bind.place)?, Content::Bind(number)));
        }
        let working_dir = match (&process.dir, images_dir) {
            (Some(dir), _) => resolve(&Path::new(SANDBOX).join(dir))?,
            (None, None | Some("")) => SANDBOX.into(),
            (None, Some(dir)) => resolve(&Path::new("/").join(dir))?,
        };
        let mut places = Places { mounts, working_dir, is_entered_by_user: false };
        places.check_binds(binds)?;
        places.put_writable_binds_last(binds)?;
        places.is_entered_by_user =
            binds.iter().any(|bind| bind.host_path().is_some()) && places.can_be_led(&places.working_dir);
        Ok(places)
    }

    /// Whether a resolved path is in the image itself, and not below a mount.
    pub(super) fn is_in_image(&self, path: &Path) -> bool {
        let mut mounts = self.mounts.iter().map(|(place, _)| &**place).chain(SPECIAL.map(Path::new));
        !mounts.any(|place| path != place && path.starts_with(place))
    }

    /// Whether the user could make a resolved path lead elsewhere. A mount that can be led may come to cover any directory.
    fn can_be_led(&self, path: &Path) -> bool {
        let is_at_top = path.components().count() <= 2;
        !self.is_in_image(path)
            || !(is_at_top || self.mounts.iter().all(|(place, _)| self.is_in_image(place)))
    }

    /// Checks again, now that the image's links are known, that no bind covers another mount.
    fn check_binds(&self, binds: &[Bind]) -> Result<()> {
        for (place, content) in &self.mounts {
            let &Content::Bind(number) = content else { continue };
            let others = self.mounts.iter().filter(|(_, other)| other != content).map(|(other, _)| &**other);
            let is_free = !others.chain(SPECIAL.map(Path::new)).any(|other| other.starts_with(place))
                && !SPECIAL.iter().any(|special| place.starts_with(special));
            ensure!(
                is_free,
                "the bind at {:?} would cover another mount, because of symbolic links in the image",
                binds[number].place
            );
        }
        Ok(())
    }

    /// Once a writable bind of the machine's is mounted, the runtime must be given no place that can be led into it.
    fn put_writable_binds_last(&mut self, binds: &[Bind]) -> Result<()> {
        let is_writable = |content: &Content| matches!(content, &Content::Bind(number) if binds[number].host_path().is_some_and(|path| !path.is_read_only));
        let (writable, others): (Vec<_>, Vec<_>) =
            self.mounts.iter().cloned().partition(|(_, content)| is_writable(content));
        let (loose, fixed): (Vec<_>, Vec<_>) =
            writable.into_iter().partition(|(place, _)| self.can_be_led(place));
        ensure!(
            loose.len() <= 1,
            "the task has several writable binds from the agent's machine; give each bind and each volume an absolute path outside the others"
        );
        self.mounts = [others, loose, fixed].concat();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tender_protocol::Image;

    use super::*;

    /// The places in their order, and who enters the directory. The image has the link `/alias` to `/data`.
    fn plan(binds: &[(&str, &str, bool)], dir: &str) -> Result<String, String> {
        let binds = binds
            .iter()
            .map(|&(source, place, is_read_only)| Bind::new(source, place, is_read_only).unwrap());
        let image = Image { binds: binds.collect(), ..Image::new("i".parse().unwrap()) };
        let process = Process { image: Some(image.into()), ..Process::default() };
        let resolve = |path: &Path| Ok(path.to_str().unwrap().replace("/alias", "/data").into());
        let places = Places::of(&process, Some(dir), resolve).map_err(|error| error.to_string())?;
        let order = Vec::from_iter(places.mounts.iter().map(|(place, _)| place.to_str().unwrap()));
        Ok(format!("{} {}", order.join(" "), if places.is_entered_by_user { "user" } else { "runtime" }))
    }

    #[test]
    fn the_runtime_enters_only_what_the_user_cannot_lead_into_the_machine() {
        let data = [("/srv", "/data", true)];
        for dir in ["/data", "/alias", "/app/src", "/sandbox"] {
            assert_eq!(plan(&data, dir).unwrap(), "/sandbox /data runtime");
        }
        for dir in ["/data/ana", "/alias/ana", "/sandbox/link", "/proc/self/root/data/ana"] {
            assert_eq!(plan(&data, dir).unwrap(), "/sandbox /data user");
        }
        assert_eq!(plan(&[("own", "/data", false)], "/data/x").unwrap(), "/sandbox /data runtime");
        assert_eq!(plan(&[("/srv", "in", true)], "/app/src").unwrap(), "/sandbox /sandbox/in user");
    }

    #[test]
    fn no_mount_point_is_made_within_a_writable_bind() {
        let binds = [("/srv", "/data", false), ("/srv", "out", false), ("/srv", "/in", true)];
        assert_eq!(plan(&binds, "").unwrap(), "/sandbox /in /sandbox/out /data runtime");
        assert!(
            plan(&[("/srv", "a", false), ("/srv", "b", false)], "").unwrap_err().contains("absolute path")
        );
        assert!(
            plan(&[("/srv", "/data", false), ("/srv", "/alias/x", true)], "").unwrap_err().contains("cover")
        );
    }
}
