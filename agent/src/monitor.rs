//! Measuring what live tasks use: CPUs and memory for the master to show, and disk to hold them to it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tender_protocol::messages::agent::{ToMaster, Usage};
use tender_protocol::{Amount, TaskId};
use tender_sys::blocking;
use tokio::time::sleep;

use crate::input::CurrentUplink;
use crate::storage::quotas::QuotaChecker;
use crate::storage::{Disk, REST_FACTOR};

const INTERVAL: Duration = Duration::from_secs(2);

/// Measures the live tasks for ever, unless isolation is off.
pub(crate) async fn run(disk: &Arc<Disk>, uplink: CurrentUplink) {
    if !disk.host.is_isolated() {
        return std::future::pending().await;
    }
    let meter = Meter { uplink, readings: HashMap::new(), connection: None };
    let checker = QuotaChecker::default();
    // The quota checker paces each task by itself.
    tokio::join!(
        repeat(disk, meter, Meter::report, REST_FACTOR),
        repeat(disk, checker, QuotaChecker::check, 0)
    );
}

/// Runs a blocking `step` at intervals while any task is live, and rests `rest_factor` times as long as it took.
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

/// Reports to the master the CPUs and memory that each task uses.
struct Meter {
    uplink: CurrentUplink,
    readings: HashMap<TaskId, Reading>,
    /// The connection on which the readings were sent.
    connection: Option<usize>,
}

/// A task's last measurement, and the usage that the master was last sent.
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
        let mut earlier = std::mem::take(&mut self.readings);
        let mut changes = Vec::new();
        for task in disk.live.iter().map(|live| *live.key()).collect::<Vec<_>>() {
            let cgroup = disk.host.cgroups.cgroup_of(task);
            let last = earlier.remove(&task);
            let (at, cpu_time) = (Instant::now(), cgroup.cpu_time());
            let cpus = last.as_ref().and_then(|last| {
                let busy = cpu_time?.saturating_sub(last.cpu_time?).div_duration_f64(at - last.at);
                Some(Amount::from_milli((busy * 1000.0).round() as u64))
            });
            let mut sent = last.filter(|_| is_same_connection).map(|last| last.sent).unwrap_or_default();
            // The keeper removes or resets a cgroup just before its task's end is known here.
            let cpu_seconds =
                cpu_time.map(|time| Amount::from_milli(time.as_millis() as u64)).max(sent.cpu_seconds);
            let usage = Usage { cpus, mem: cgroup.memory_bytes().map(Amount::mib_of), cpu_seconds };
            if differs(sent.cpus, usage.cpus, Amount::from_milli(10))
                || differs(sent.mem, usage.mem, Amount::whole(1))
                || has_grown(sent.cpu_seconds, usage.cpu_seconds)
            {
                sent = usage;
                changes.push((task, usage));
            }
            self.readings.insert(task, Reading { at, cpu_time, sent });
        }
        if !changes.is_empty() {
            uplink.outbox.send(&ToMaster::Usage(changes));
        }
    }
}

/// Whether an amount has changed by over a twentieth and over `least`. A steady task so costs the master little.
fn differs(old: Option<Amount>, new: Option<Amount>, least: Amount) -> bool {
    match old.zip(new) {
        Some((old, new)) => old.milli().abs_diff(new.milli()) > least.milli().max(old.milli() / 20),
        None => old != new,
    }
}

/// Whether CPU time has grown by over a twentieth and over a second, or else by five minutes.
fn has_grown(old: Option<Amount>, new: Option<Amount>) -> bool {
    let Some((old, new)) = old.zip(new) else { return new > old };
    let growth = new - old;
    growth > Amount::from_milli(old.milli() / 20).max(Amount::whole(1)) || growth >= Amount::whole(300)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_time_is_sent_again_only_when_it_has_grown_enough() {
        let grown = |old: &str, new: &str| has_grown(old.parse().ok(), new.parse().ok());
        for (old, too_little, enough) in
            [("0", "1", "1.001"), ("100", "105", "106"), ("9000", "9299", "9300")]
        {
            assert_eq!((grown(old, too_little), grown(old, enough)), (false, true), "from {old}");
        }
        assert_eq!(
            [grown("", "0"), grown("", ""), grown("5", ""), grown("5", "0")],
            [true, false, false, false]
        );
    }
}
