//! The limits on what a peer or a user may send, but for Mesos's own. `docs/limits.md` lists them for users.

use std::time::Duration;

use crate::Version;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// One encoded message.
pub const FRAME_BYTES: usize = 8 * MIB;
/// A message that is read before its sender is known, and a request.
pub const SMALL_FRAME_BYTES: usize = 16 * KIB;
/// Messages waiting for one peer of the master. A peer that falls further behind is dropped.
pub const BACKLOG_BYTES: usize = 64 * MIB;
/// Messages waiting to go to the master.
pub const UPLINK_BYTES: usize = 256 * MIB;
/// Unacknowledged results of one framework on one agent, beyond which its executors there have to wait.
pub const RESULT_BYTES: usize = 16 * MIB;

/// The name of an agent, framework, task, user, pool, resource or attribute.
pub const NAME_BYTES: usize = 128;
/// A path inside a sandbox.
pub const PATH_BYTES: usize = KIB;
/// The explanation in a status. Longer ones are cut.
pub const MESSAGE_BYTES: usize = KIB;
/// Levels in the pool tree.
pub const POOL_DEPTH: usize = 8;

/// The amount of one resource, in whole units. A million such agents still add up within 64 bits.
pub const AMOUNT: u64 = 10_000_000_000;
/// The weight of a pool.
pub const WEIGHT: u64 = 1_000_000;
/// A policy file.
pub const POLICY_BYTES: usize = 4 * MIB;
/// Pools that one policy declares.
pub const DECLARED_POOLS: usize = 10_000;
/// An autoscaling policy. It fits in a small frame.
pub const AUTOSCALE_BYTES: usize = 15 * KIB;
/// The keys and values of an autoscaling policy, with aliases written out.
pub const AUTOSCALE_VALUES: usize = 1000;
/// The workers of one group.
pub const WORKERS: u64 = 100_000;
/// What a provider prints when it lists workers.
pub const WORKER_LIST_BYTES: u64 = 16 << 20;
/// The autoscaler's decisions that the leader remembers.
pub const DECISIONS: usize = 200;
/// Custom resources in one list.
pub const CUSTOM_RESOURCES: usize = 32;
/// GPUs of one agent.
pub const GPUS_PER_AGENT: usize = 1024;
/// GPUs that a listing shows of one agent.
pub const GPUS_LISTED: usize = 64;
/// Holders that a listing shows on one agent's GPUs, each of which has an equal share of them.
pub const GPU_HOLDERS_LISTED: usize = 64;
/// Attributes of one agent, and labels of one framework.
pub const ATTRIBUTES: usize = 64;
/// Groups of one user.
pub const GROUPS: usize = 64;
/// One encoded demand, with its constraints and preferred agents.
pub const DEMAND_BYTES: usize = 8 * KIB;
/// Demands of one framework.
pub const DEMANDS: usize = 256;
/// How long a filter or a failover timeout may be. Longer ones are shortened.
pub const LONGEST_WAIT: Duration = Duration::from_secs(365 * 24 * 3600);
/// How long a task may take to end after SIGTERM, and how long that may be put off.
pub const LONGEST_GRACE: Duration = Duration::from_secs(3600);
/// The time between two health checks of a task.
pub const SHORTEST_HEALTH_INTERVAL: Duration = Duration::from_millis(100);

/// Agents in one notice that a framework is over its share.
pub const SURPLUS_AGENTS: usize = 256;

/// Tasks in one call, and so in one offer; also the offers in one call.
pub const TASKS_PER_CALL: usize = 1024;
/// Members of one gang.
pub const GANG_MEMBERS: usize = TASKS_PER_CALL;
/// Tasks on one agent that are live or whose end is not yet acknowledged. One framework may take half of
/// what the others leave.
pub const TASKS_PER_AGENT: usize = 20_000;
/// Tasks of one framework, on all agents, that are live or whose end is not yet acknowledged.
pub const TASKS_PER_FRAMEWORK: usize = 1_000_000;
/// A task's program, arguments, environment and file names together.
pub const COMMAND_BYTES: usize = MIB;
/// What a scheduler and an executor send each other in one task, result or message.
pub const DATA_BYTES: usize = 6 * MIB;
/// The tasks that are sent ahead of one call, which launches them.
pub const PRELOADED_BYTES: usize = 32 * MIB;
/// What a scheduler attaches to a task.
pub const TASK_NOTE_BYTES: usize = KIB;
/// What a scheduler attaches to its framework, to a reservation or to a volume.
pub const NOTE_BYTES: usize = 8 * KIB;
/// The notes of other frameworks' tasks that come with one offer.
pub const NEIGHBOURS: usize = 1024;
/// One message on a direct connection between a framework's processes.
pub const PEER_MESSAGE_BYTES: usize = 1024 * MIB;
/// What an author puts in a checkpoint.
pub const CHECKPOINT_BYTES: usize = MIB;
/// Tasks yet to end when a checkpoint is taken, each of which it lists.
pub const CHECKPOINT_TASKS: usize = 50_000;
/// A checkpoint together with its list of tasks.
pub const STORED_CHECKPOINT_BYTES: usize = 5 * MIB;
/// The checkpoints of one user that are being stored at one time.
pub const PENDING_CHECKPOINT_BYTES: usize = 16 * MIB;
/// One shipped file.
pub const FILE_BYTES: u64 = 4 << 30;
/// Shipped files of one task.
pub const FILES_PER_TASK: usize = 1024;
/// Files that a scheduler has the masters keep, beside those of its driver.
pub const KEPT_FILES: usize = 2 * FILES_PER_TASK;
/// A driver's command, with its environment and the names and hashes of its files.
pub const DRIVER_BYTES: usize = 256 * KIB;
/// What a scheduler publishes about its framework.
pub const REPORT_BYTES: usize = 2 * KIB;

/// The frameworks that one detached framework waits for.
pub const DEPENDENCIES: usize = 1024;
/// A schedule's cron expression, and the name of its time zone.
pub const CRON_BYTES: usize = 512;
/// The runs of one schedule that are live at once, if they may overlap.
pub const OVERLAPPING_RUNS: usize = 100;
/// The value of a secret. It fits in a small frame.
pub const SECRET_BYTES: usize = 15 * KIB;
/// Secrets in one task's environment.
pub const SECRETS_PER_TASK: usize = 64;
/// The program and the arguments of a guest. They fit in a small frame.
pub const GUEST_COMMAND_BYTES: usize = 15 * KIB;
/// Guests that run in one task at once.
pub const GUESTS: usize = 64;
/// Files and directories in one listing of a sandbox.
pub const LISTED_FILES: usize = 400_000;

/// A file that is fetched from a URL, a layer of an image, and what either unpacks to.
pub const FETCHED_BYTES: u64 = 64 << 30;
/// Entries in one archive or layer.
pub const ARCHIVE_ENTRIES: usize = 1_000_000;
/// Layers of one image.
pub const IMAGE_LAYERS: usize = 128;
/// How many files and directories are bound in one container.
pub const BINDS: usize = 64;
/// The size of what an agent says of its containers, which is mostly the paths that they may bind.
pub const CONTAINER_SUPPORT_BYTES: usize = 8 << 10;
/// An image's index, manifest or configuration, and a file of credentials.
pub const MANIFEST_BYTES: u64 = 4 << 20;
/// How long a web server or a registry may be silent.
pub const SERVER_SILENCE: Duration = Duration::from_secs(60);
/// How often in a row a request to such a server may fail, in a way that could pass, before it is given up.
pub const FETCH_ATTEMPTS: u32 = 6;
/// The memory, in MiB, of a task that asks for none.
pub const UNSTATED_MEM: u64 = 128;
/// Static reservations on one agent.
pub const RESERVATIONS_PER_AGENT: usize = 32;

/// Tasks and messages that wait inside an executor. Beyond it, tasks fail and messages are dropped.
pub const EXECUTOR_QUEUE_BYTES: usize = 256 * MIB;
/// Tasks that wait for an executor to connect, or for its agent to return. Beyond it, they never start.
pub const POSTPONED_BYTES: usize = 32 * MIB;
/// Ports that a task finds in its environment.
pub const PORT_VARIABLES: usize = 1024;
/// Sandboxes of ended tasks on one agent. Even an empty one takes an inode and a block.
pub const ENDED_SANDBOXES: usize = 100_000;
/// Output streams of running tasks that `tender run` follows at once; and the logs and files that one token
/// reads at once over HTTP.
pub const FOLLOWED_STREAMS: usize = 384;
/// A line of output that `tender run` keeps whole.
pub const LINE_BYTES: usize = MIB;

/// Masters in a cluster.
pub const MASTERS: usize = 7;
/// Live frameworks of one user.
pub const FRAMEWORKS_PER_USER: usize = 10_000;
/// A task's program and arguments in listings and in the history. Longer ones are cut.
pub const RECORDED_COMMAND_BYTES: usize = 4 * KIB;
/// Ends that an agent keeps until the masters have recorded them.
pub const UNRECORDED_TASKS: usize = 20_000;
/// What waits in the leader for the history while the log takes none of it.
pub const UNSTORED_HISTORY_BYTES: usize = 64 * MIB;
/// The parts that one report of usage can split its period into.
pub const USAGE_STEPS: usize = 400;
/// Rows in one report of usage.
pub const USAGE_ROWS: usize = 20_000;
/// The logs and the files of results that are kept of one worker.
pub const ARCHIVED_FILES: usize = 4 * ENDED_SANDBOXES;
/// Ended tasks that the leader has in memory.
pub const ENDED_TASKS: usize = 10_000;
/// Rows in one page of a listing.
pub const PAGE_ROWS: usize = 256;
/// Tasks that are looked at to fill one page of a listing.
pub const SEARCHED_TASKS: usize = 4096;
/// Events of tasks that the leader remembers, and as many of all else.
pub const EVENTS: usize = 16_384;
/// Samples in each span of the leader's history.
pub const SAMPLES: usize = 150;
/// Pools in one sample of the leader's history.
pub const SAMPLED_POOLS: usize = 32;

/// Connections to one master's HTTP port.
pub const HTTP_CONNECTIONS: usize = 1024;
/// HTTP connections from one address, once half of [`HTTP_CONNECTIONS`] are open.
pub const HTTP_CONNECTIONS_PER_ADDRESS: usize = 64;
/// The body of an HTTP request, unless it is a policy.
pub const HTTP_BODY_BYTES: usize = 256 * KIB;
/// Rows in one answer over HTTP.
pub const HTTP_ROWS: usize = 10_000;
/// How long an HTTP client may take to send a request, or leave an answer unread.
pub const HTTP_TIMEOUT: Duration = Duration::from_secs(30);
/// Pools that have metrics of their own, and as many agents.
pub const MEASURED: usize = 100;
/// Kinds of resource in the metrics.
pub const MEASURED_RESOURCES: usize = 8;
/// How long a link to the dashboard signs in.
pub const PASS_LIFE: Duration = Duration::from_secs(12 * 3600);

/// Connections that have shown a token.
pub const CONNECTIONS: usize = Stored::NEWEST.agents + Stored::NEWEST.frameworks;
/// Connections with one user's or viewer's token.
pub const CONNECTIONS_PER_TOKEN: usize = 1024;
/// Requests and transfers that one connection may have open.
pub const STREAMS: u32 = 512;
/// Streams that an agent may have open. It only fetches files on them.
pub const AGENT_STREAMS: u32 = 32;
/// Connections to one master, beyond which further agents may be silent for longer.
pub const CLOSELY_WATCHED: usize = 2048;
/// Unauthenticated connections: those that have not yet shown a token.
pub const UNAUTHENTICATED: usize = 1024;
/// Unauthenticated connections from one address, once half of [`UNAUTHENTICATED`] are open.
pub const UNAUTHENTICATED_PER_ADDRESS: usize = 32;
/// How long a peer may take to introduce itself, or to send a request on a stream that it opened.
pub const HANDSHAKE: Duration = Duration::from_secs(10);
/// How long an agent or a scheduler may take to register, once it has been welcomed.
pub const REGISTRATION: Duration = Duration::from_secs(60);

const _: () = assert!(COMMAND_BYTES + DATA_BYTES < FRAME_BYTES, "any one task fits in a frame");
const _: () =
    assert!(COMMAND_BYTES + (SECRETS_PER_TASK + 1) * SMALL_FRAME_BYTES < FRAME_BYTES, "with its secrets too");
const _: () = assert!(4 * FRAME_BYTES <= BACKLOG_BYTES, "a few large messages do not drop a peer");
const _: () = assert!(FOLLOWED_STREAMS <= STREAMS as usize * 3 / 4, "other requests get through");

/// The limits that decide what a command in the masters' log does.
///
/// Masters of two releases must do the same with one log. So these go by the cluster's version, and those of a version
/// that has been released never change.
#[derive(Clone, Copy, Debug)]
pub struct Stored {
    /// Agents in a cluster, unreachable ones included.
    pub agents: usize,
    /// Live frameworks in a cluster.
    pub frameworks: usize,
    /// Ended frameworks that the master remembers.
    pub ended_frameworks: usize,
    /// Ended detached frameworks that the master remembers in addition, with their exit statuses.
    pub ended_detached: usize,
    /// The latest runs of a framework's driver, whose logs can be found through the framework.
    pub driver_runs: usize,
    /// The checkpoints of all of one user's frameworks.
    pub checkpoint_bytes_per_user: usize,
    /// What the masters store of the drivers and kept files of one user's live frameworks, without the files' content.
    pub submitted_bytes_per_user: usize,
    /// Pools whose order an operator has set.
    pub ordered_pools: usize,
    /// Volumes and reservations of one user. Operators' do not count.
    pub reservations_per_user: usize,
    /// Dynamic reservations on one agent.
    pub reservations_per_agent: usize,
    /// Persistent volumes on one agent.
    pub volumes_per_agent: usize,
    /// Schedules of one user.
    pub schedules_per_user: usize,
    /// Secrets of one user.
    pub secrets_per_user: usize,
    /// The values that are kept of one secret, the latest included.
    pub secret_revisions: usize,
    /// The sign-outs that are remembered of one token. Passes that are older than all of those count as ended.
    pub sign_outs_per_token: usize,
}

impl Stored {
    /// The limits of the latest version that this build has.
    pub const NEWEST: Stored = Stored::of(Version::NEWEST);

    const FIRST: Stored = Stored {
        agents: 200_000,
        frameworks: 100_000,
        ended_frameworks: 1000,
        ended_detached: 10_000,
        driver_runs: 8,
        checkpoint_bytes_per_user: 64 * MIB,
        submitted_bytes_per_user: 64 * MIB,
        ordered_pools: 10_000,
        reservations_per_user: 10_000,
        reservations_per_agent: 32,
        volumes_per_agent: 256,
        schedules_per_user: 0,
        secrets_per_user: 0,
        secret_revisions: 0,
        sign_outs_per_token: 0,
    };
    /// Version 2 seals what it stores, and allows a little more so that what fitted in version 1 still does.
    const SECOND: Stored = Stored {
        checkpoint_bytes_per_user: 65 * MIB,
        submitted_bytes_per_user: 65 * MIB,
        schedules_per_user: 256,
        secrets_per_user: 128,
        secret_revisions: 4,
        sign_outs_per_token: 1024,
        ..Stored::FIRST
    };
    const BY_VERSION: [Stored; Version::NEWEST.0 as usize] = [Stored::FIRST, Stored::SECOND];

    /// The limits of a version, which must be one that this build has.
    pub const fn of(version: Version) -> Stored {
        Stored::BY_VERSION[version.0 as usize - 1]
    }
}
