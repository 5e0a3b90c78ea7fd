//! The limits on what Mesos's schedulers and executors may send. `docs/limits.md` lists them for users.

const MIB: usize = 1 << 20;

/// The body of a call to either of Mesos's APIs.
pub const MESOS_CALL_BYTES: usize = 32 * MIB;
/// The JSON values in one call to either of Mesos's APIs.
pub const MESOS_CALL_VALUES: usize = 500_000;
/// The operations of one ACCEPT.
pub const MESOS_OPERATIONS: usize = 4096;
/// The bodies of all large calls that one master or agent is working on.
pub const MESOS_RECEIVED_BYTES: usize = 256 * MIB;
/// The updates that one Mesos scheduler has yet to acknowledge. Beyond it, it loses its subscription.
pub const MESOS_QUEUED_BYTES: usize = 512 * MIB;
/// The roles of one Mesos framework, with those that it has had.
pub const MESOS_ROLES: usize = 32;
/// Connections to either of Mesos's APIs on which a call has been accepted. Further ones count as unauthenticated.
pub const MESOS_CONNECTIONS: usize = 8192;
