//! How long masters wait for each other. These decide how soon a leader is replaced, and never what is agreed.

use std::time::Duration;

use openraft::{Config, SnapshotPolicy};

pub(super) const HEARTBEAT: Duration = Duration::from_millis(100);
/// The time limit on one call, with the other master's write to its disk.
pub(super) const CALL: Duration = Duration::from_millis(750);
/// A follower that has not heard its leader for this long looks for another.
pub(super) const LEADER_SILENCE: Duration = Duration::from_secs(1);
/// A leader that no majority has answered for this long sends its peers away.
pub(super) const MAJORITY_SILENCE: Duration = Duration::from_secs(2);
/// The time limit for a snapshot to be sent and stored.
pub(super) const SNAPSHOT: Duration = Duration::from_secs(3600);
/// The time limit for a master to fetch the files of one submission.
pub(super) const FILES: Duration = Duration::from_secs(3600);
/// The time limit for the leader to carry out a request, or to be first answered by a master that joins.
pub(super) const LEADER_REQUEST: Duration = Duration::from_secs(5);

/// The settings for openraft. Heartbeats, elections and snapshots are started in `elections`, so two of its timers
/// keep only their second meanings.
pub(super) fn raft_config() -> Config {
    let millis = |duration: Duration| duration.as_millis() as u64;
    Config {
        // This is also openraft's limit on a call.
        heartbeat_interval: millis(CALL) + 50,
        election_timeout_min: millis(CALL) + 100,
        // How long after hearing a leader a master refuses its vote to others.
        election_timeout_max: millis(LEADER_SILENCE - HEARTBEAT),
        enable_elect: false,
        install_snapshot_timeout: millis(SNAPSHOT),
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 32,
        ..Config::default()
    }
}
