//! Measuring what live tasks use: CPUs and memory for the master to show, and disk to hold them to it.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tender_protocol::io::blocking;
use tender_protocol::messages::agent::{ToMaster, Usage};
use tender_protocol::{Amount, Reason, TaskId, VolumeId};
use tokio::runtime::Handle;
use tokio::time::sleep;
use walkdir::WalkDir;

use crate::agent::Shared;
use crate::core::Allowance;
use crate::driver::Input;
use crate::isolation::Isolation;

const INTERVAL: Duration = Duration::from_secs(2);
/// With many tasks or files, measuring takes no more than one part in this many of the time.
const REST_FACTOR: u32 = 10;

pub(crate) async fn run(shared: &Arc<Shared>) {
    if shared.options.isolation == Isolation::None {
        return std::future::pending().await;
    }
    let (meter, guard) = (Meter::default(), DiskGuard::default());
    tokio::join!(repeat(shared, meter, Meter::report), repeat(shared, guard, DiskGuard::check));
}

async fn repeat<T: Send + 'static>(shared: &Arc<Shared>, mut state: T, step: fn(&mut T, &Shared)) {
    let mut rest = INTERVAL;
    loop {
        sleep(rest).await;
        if !shared.live.is_empty() {
            let (started, shared) = (Instant::now(), shared.clone());
            state = blocking(move || {
                step(&mut state, &shared);
                state
            })
            .await;
            rest = INTERVAL.max(started.elapsed() * REST_FACTOR);
        }
    }
}

#[derive(Default)]
struct Meter {
    readings: HashMap<TaskId, Reading>,
    /// The connection on which they were sent.
    connection: Option<usize>,
}

struct Reading {
    at: Instant,
    cpu_time: Option<Duration>,
    sent: Usage,
}

impl Meter {
    fn report(&mut self, shared: &Shared) {
        let Some(uplink) = shared.uplink.borrow().clone() else { return };
        let connection = uplink.link.connection().stable_id();
        let is_same_connection = self.connection.replace(connection) == Some(connection);
        let (mut earlier, mut news) = (std::mem::take(&mut self.readings), Vec::new());
        for task in shared.live.iter().map(|live| *live.key()).collect::<Vec<_>>() {
            let (cgroup, last) = (shared.cgroups.cgroup_of(task), earlier.remove(&task));
            let (at, cpu_time) = (Instant::now(), cgroup.cpu_time());
            let cpus = last.as_ref().and_then(|last| {
                let busy = cpu_time?.saturating_sub(last.cpu_time?).div_duration_f64(at - last.at);
                Some(Amount::from_milli((busy * 1000.0).round() as u64))
            });
            let usage = Usage { cpus, mem: cgroup.memory_bytes().map(Amount::mib_of) };
            let mut sent = last.filter(|_| is_same_connection).map(|last| last.sent).unwrap_or_default();
            if differs(sent.cpus, usage.cpus, Amount::from_milli(10))
                || differs(sent.mem, usage.mem, Amount::whole(1))
            {
                sent = usage;
                news.push((task, usage));
            }
            self.readings.insert(task, Reading { at, cpu_time, sent });
        }
        if !news.is_empty() {
            uplink.outbox.send(&ToMaster::Usage(news));
        }
    }
}

/// By over a twentieth and over `least`, so that a steady task costs the master nothing.
fn differs(old: Option<Amount>, new: Option<Amount>, least: Amount) -> bool {
    match old.zip(new) {
        Some((old, new)) => old.milli().abs_diff(new.milli()) > least.milli().max(old.milli() / 20),
        None => old != new,
    }
}

/// The least that each volume has held while its present task ran. A task that finds its volume too full gets
/// the chance to make room.
#[derive(Default)]
struct DiskGuard(HashMap<(TaskId, VolumeId), u64>);

impl DiskGuard {
    fn check(&mut self, shared: &Shared) {
        self.0.retain(|(task, _), _| shared.live.contains_key(task));
        let limited = shared
            .live
            .iter()
            .filter(|live| live.allowance.disk > Amount::ZERO || !live.allowance.volumes.is_empty());
        let limited: Vec<_> = limited.map(|live| (*live.key(), live.allowance.clone())).collect();
        for (task, allowance) in limited {
            if let Some(reason) = self.breach(task, &allowance, shared) {
                let inbox = shared.inbox.clone();
                Handle::current().spawn(async move { inbox.send(Input::Breach(task, reason)).await });
            }
        }
    }

    fn breach(&mut self, task: TaskId, allowance: &Allowance, shared: &Shared) -> Option<Reason> {
        let own = [shared.layout.sandbox(task), crate::container::changes(&shared.layout.bundle(task))];
        if allowance.disk > Amount::ZERO
            && own.iter().map(|dir| bytes_in(dir)).sum::<u64>() > allowance.disk.mib_as_bytes()
        {
            return Some(Reason::DiskLimit(allowance.disk));
        }
        allowance.volumes.iter().find_map(|&(volume, size)| {
            let bytes = bytes_in(&shared.layout.volume(volume));
            let least =
                self.0.entry((task, volume)).and_modify(|least| *least = bytes.min(*least)).or_insert(bytes);
            (bytes > size.mib_as_bytes().max(*least)).then_some(Reason::VolumeLimit(volume, size))
        })
    }
}

/// As `du` counts. It follows no link and enters no mount.
fn bytes_in(dir: &Path) -> u64 {
    let mut linked = HashSet::new();
    let entries = WalkDir::new(dir)
        .same_file_system(true)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.metadata().ok());
    entries
        .filter(|it| it.is_dir() || it.nlink() == 1 || linked.insert(it.ino()))
        .map(|it| it.blocks() * 512)
        .sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_and_holes_take_no_room() {
        let (dir, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        for dir in [&dir, &elsewhere] {
            std::fs::write(
                dir.path().join("data"),
                (0..1 << 20).map(|_| fastrand::u8(..)).collect::<Vec<_>>(),
            )
            .unwrap();
        }
        std::fs::hard_link(dir.path().join("data"), dir.path().join("again")).unwrap();
        std::os::unix::fs::symlink(elsewhere.path(), dir.path().join("link")).unwrap();
        std::fs::File::create(dir.path().join("sparse")).unwrap().set_len(1 << 30).unwrap();
        assert_eq!(bytes_in(dir.path()) >> 20, 1);
    }
}
