//! This machine's NVIDIA GPUs. The core knows them only by their numbers, from 0.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::cgroups::Device;
use super::entries;

/// What a process needs beside its GPUs' own devices.
const COMMON_DEVICES: [&str; 3] = ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"];

/// The machine's GPUs, in the order of their bus ids.
pub(crate) struct Gpus(Vec<Gpu>);

/// One GPU, and its device file.
struct Gpu {
    uuid: String,
    path: PathBuf,
    device: Device,
}

impl Gpus {
    /// Finds the GPUs that NVIDIA's driver lists and that have a device here: a container may be given only some.
    pub(crate) fn detect() -> Self {
        let mut listed: Vec<_> = entries(Path::new("/proc/driver/nvidia/gpus")).collect();
        listed.sort();
        let read = |dir: &PathBuf| {
            let information = fs::read_to_string(dir.join("information")).ok()?;
            let field = |key| information.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
            let path = PathBuf::from(format!("/dev/nvidia{}", field("Device Minor:")?));
            Some(Gpu { uuid: field("GPU UUID:")?.into(), device: device_at(&path)?, path })
        };
        Gpus(listed.iter().filter_map(read).collect())
    }

    pub(crate) fn count(&self) -> u64 {
        self.0.len() as u64
    }

    /// Forgets the GPUs if more are declared than were found: the operator then knows something that the driver's list
    /// does not say.
    pub(crate) fn unless_fewer_than(self, declared: u64) -> Self {
        if self.count() < declared { Gpus(Vec::new()) } else { self }
    }

    /// The value of `CUDA_VISIBLE_DEVICES` for these GPUs. CUDA numbers only those that it can open, so a UUID is used
    /// where there is one.
    pub(crate) fn names(&self, numbers: &[u32]) -> String {
        let name = |&number: &u32| {
            self.0.get(number as usize).map_or_else(|| number.to_string(), |gpu| gpu.uuid.clone())
        };
        numbers.iter().map(name).collect::<Vec<_>>().join(",")
    }

    /// The devices of all other GPUs than these.
    pub(crate) fn devices_but(&self, numbers: &[u32]) -> Vec<Device> {
        let others = (0..).zip(&self.0).filter(|(number, _)| !numbers.contains(number));
        others.map(|(_, gpu)| gpu.device).collect()
    }

    /// The devices that a container needs to use these GPUs.
    pub(crate) fn devices_for(&self, numbers: &[u32]) -> Vec<(&Path, Device)> {
        let own =
            numbers.iter().filter_map(|&number| self.0.get(number as usize)).map(|gpu| gpu.path.as_path());
        let common = COMMON_DEVICES.iter().filter(|_| !numbers.is_empty()).map(Path::new);
        own.chain(common).filter_map(|path| Some((path, device_at(path)?))).collect()
    }
}

fn device_at(path: &Path) -> Option<Device> {
    let number = path.metadata().ok()?.rdev();
    Some(Device { major: rustix::fs::major(number), minor: rustix::fs::minor(number) })
}
