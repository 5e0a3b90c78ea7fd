//! Measuring what live tasks use: CPUs and memory for the master to show, and disk to hold them to it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tender_protocol::messages::agent::{ToMaster, Usage};
use tender_protocol::{Amount, TaskId};
use tender_sys::blocking;
use tokio::time::sleep;

use crate::host::isolation::Isolation;
use crate::input::CurrentUplink;
use crate::storage::quotas::DiskGuard;
use crate::storage::{Disk, REST_FACTOR};

const INTERVAL: Duration = Duration::from_secs(2);

pub(crate) async fn run(disk: &Arc<Disk>, uplink: CurrentUplink) {
    if disk.host.options.isolation == Isolation::None {
        return std::future::pending().await;
    }
    let (meter, guard) = (Meter { uplink, readings: HashMap::new(), connection: None }, DiskGuard::default());
    // The guard paces each task by itself.
    tokio::join!(repeat(disk, meter, Meter::report, REST_FACTOR), repeat(disk, guard, DiskGuard::check, 0));
}

async fn repeat<T: Send + 'static>(
    disk: &Arc<Disk>,
    mut state: T,
    step: fn(&mut T, &Disk),
    rest_factor: u32,
) {
    let mut rest = INTERVAL;
    loop {
        sleep(rest).await;
        if !disk.live.is_empty() {
            let (started, disk) = (Instant::now(), disk.clone());
            state = blocking(move || {
                step(&mut state, &disk);
                state
            })
            .await;
            rest = INTERVAL.max(started.elapsed() * rest_factor);
        }
    }
}

struct Meter {
    uplink: CurrentUplink,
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
    fn report(&mut self, disk: &Disk) {
        let Some(uplink) = self.uplink.borrow().clone() else { return };
        let connection = uplink.link.connection().stable_id();
        let is_same_connection = self.connection.replace(connection) == Some(connection);
        let (mut earlier, mut news) = (std::mem::take(&mut self.readings), Vec::new());
        for task in disk.live.iter().map(|live| *live.key()).collect::<Vec<_>>() {
            let (cgroup, last) = (disk.host.cgroups.cgroup_of(task), earlier.remove(&task));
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
