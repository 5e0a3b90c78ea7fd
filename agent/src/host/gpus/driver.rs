//! What NVIDIA's driver says of the machine's GPUs: in `/proc`, and through `nvidia-smi`. All of it blocks.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{fs, io, thread};

use crate::host::cgroups::Device;
use crate::host::entries;

const LISTING: &str = "/proc/driver/nvidia/gpus";
/// How long `nvidia-smi` is waited for. It takes seconds where it has to wake the GPUs, and hangs with the driver.
const PATIENCE: Duration = Duration::from_secs(20);
/// After this many waits for one answer, the driver counts as hung, and so every GPU as broken.
const MOST_TIMEOUTS: u32 = 3;

/// A GPU that the driver lists, and that has a device file here: a container may be given only some.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Card {
    pub(super) bus_id: String,
    /// Nothing for a card that the driver could not start, of which it prints question marks or no line at all.
    pub(crate) uuid: Option<String>,
    pub(super) model: Option<String>,
    pub(crate) path: PathBuf,
    pub(crate) device: Device,
}

/// Whether the driver is loaded.
pub(super) fn is_loaded() -> bool {
    Path::new(LISTING).exists()
}

/// The cards, in the order of their bus ids.
pub(super) fn cards() -> Vec<Card> {
    let mut listed: Vec<_> = entries(Path::new(LISTING)).collect();
    listed.sort();
    let read = |dir: &PathBuf| {
        let information = fs::read_to_string(dir.join("information")).ok()?;
        let field = |key| {
            let value = information.lines().find_map(|line| line.strip_prefix(key))?.trim();
            (!value.is_empty() && !value.contains('?') && value != "Unknown").then(|| value.to_owned())
        };
        let path = PathBuf::from(format!("/dev/nvidia{}", field("Device Minor:")?));
        let bus_id = dir.file_name()?.to_str()?.into();
        Some(Card {
            bus_id,
            uuid: field("GPU UUID:"),
            model: field("Model:"),
            device: device_at(&path)?,
            path,
        })
    };
    listed.iter().filter_map(read).collect()
}

pub(crate) fn device_at(path: &Path) -> Option<Device> {
    let number = path.metadata().ok()?.rdev();
    Some(Device { major: rustix::fs::major(number), minor: rustix::fs::minor(number) })
}

/// What `nvidia-smi` has said.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Checkup {
    /// By UUID, each GPU's memory in MiB if it has its own, or what is wrong with it.
    rows: BTreeMap<String, Result<Option<u64>, String>>,
    /// The first line that is not a row, which says why some GPU has none.
    complaint: Option<String>,
}

impl Checkup {
    const QUERY: [&str; 2] =
        ["--query-gpu=uuid,memory.total,temperature.gpu", "--format=csv,noheader,nounits"];

    pub(super) fn parse(output: &str) -> Self {
        let mut checkup = Checkup::default();
        for line in output.lines().map(str::trim).filter(|line| !line.is_empty()) {
            match Vec::from_iter(line.split(',').map(str::trim))[..] {
                [uuid, ref readings @ ..] if uuid.starts_with("GPU-") => {
                    // In place of a reading, a GPU that works can only lack the means to take it.
                    let is_error = |value: &&&str| {
                        value.parse::<f64>().is_err()
                            && !["N/A", "Not Supported", "Insufficient Permissions"]
                                .iter()
                                .any(|it| value.contains(it))
                    };
                    let row = match readings.iter().find(is_error) {
                        Some(error) => Err(error.trim_matches(['[', ']']).into()),
                        None => Ok(readings.first().and_then(|memory| memory.parse().ok())),
                    };
                    checkup.rows.insert(uuid.into(), row);
                }
                _ => _ = checkup.complaint.get_or_insert_with(|| line.into()),
            }
        }
        checkup
    }

    pub(super) fn lists(&self, uuid: &str) -> bool {
        self.rows.contains_key(uuid)
    }

    /// A GPU's memory in MiB, or why it is of no use.
    pub(super) fn of(&self, uuid: &str) -> Result<Option<u64>, String> {
        let said = |what: &String| format!("nvidia-smi says: {what}");
        match self.rows.get(uuid) {
            Some(row) => row.clone().map_err(|error| said(&error)),
            None => Err(self.complaint.as_ref().map_or("nvidia-smi does not list it".into(), said)),
        }
    }
}

/// Runs `nvidia-smi`, one at a time. A process that hangs in the driver cannot be killed, so it is left to its thread.
#[derive(Default)]
pub(super) struct Smi {
    answer: Option<Receiver<io::Result<Output>>>,
    /// How often that answer has been waited for in vain.
    timeouts: u32,
}

impl Smi {
    /// Nothing if the program is missing, or is only late. As a side effect it makes the device files, which
    /// a driver that nobody has used yet lacks.
    pub(super) fn ask(&mut self) -> Option<Checkup> {
        let answer = self.answer.get_or_insert_with(|| {
            let (sender, receiver) = mpsc::channel();
            thread::spawn(move || {
                // CUDA needs this device, and inside a container could not make it.
                if !Path::new("/dev/nvidia-uvm").exists() {
                    let _ = Command::new("nvidia-modprobe").args(["-u", "-c=0"]).output();
                }
                sender.send(Command::new("nvidia-smi").args(Checkup::QUERY).output())
            });
            receiver
        });
        let Ok(output) = answer.recv_timeout(PATIENCE) else {
            self.timeouts += 1;
            return (self.timeouts >= MOST_TIMEOUTS).then(|| Checkup::parse("nothing, for minutes"));
        };
        *self = Smi::default();
        let Output { stdout, stderr, .. } = output.ok()?;
        Some(Checkup::parse(&String::from_utf8_lossy(&[stdout, stderr].join(&b'\n'))))
    }
}
