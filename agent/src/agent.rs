//! Starting and stopping an agent.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, ensure};
use dashmap::DashMap;
use futures_util::future::LocalBoxFuture;
use rustix::process::geteuid;
use tender_net::{Access, Inbox, LinkError};
use tender_protocol::messages::agent::{AgentInfo, Registration};
use tender_protocol::{Digest, Refusal, Term, Version};
use tender_sys::cache::Cache;
use tender_sys::files::{self, DirLock};
use tender_sys::{Clock, registry_login};
use tokio::sync::watch;
use tracing::{info, warn};

use crate::core::{AgentState, Core, Record};
use crate::environment::Environment;
use crate::event_loop::EventLoop;
use crate::executors::{self, Acceptor};
use crate::host::Host;
use crate::host::gpus::Surveyor;
use crate::host::identity::Identity;
use crate::host::janitor::Janitor;
use crate::host::layout::Layout;
use crate::host::tmp_dirs::TmpDirs;
use crate::input::Input;
use crate::journal::Journal;
use crate::keeper::{Keeper, KeeperMode};
use crate::prepare::Preparer;
use crate::remote::Remote;
use crate::storage::collector::{Collector, EndedTasks};
use crate::storage::{Disk, checkup};
use crate::{Isolation, Options, mesos, monitor, offering, uplink};

/// An agent that holds the lock on its directory, and is ready to run.
pub struct Agent {
    /// The latest leader's term that the journal had at the start.
    term: Term,
    event_loop: EventLoop,
    inbox: Inbox<Input>,
    preparer: Arc<Preparer>,
    collector: Arc<Collector>,
    surveyor: Surveyor,
    /// What the agent offers beside its GPUs.
    without_gpus: AgentInfo,
    _janitor: Option<Janitor>,
    _lock: DirLock,
}

impl Agent {
    /// Opens or creates an agent in `dir`, to run inside this program. Its tasks end when it stops.
    ///
    /// It blocks for a moment.
    pub fn open(dir: &Path, access: Access, options: Options) -> Result<Self> {
        Self::open_with(dir, access, options, KeeperMode::Embedded)
    }

    /// Opens an agent whose keeper is either embedded or a process of its own.
    pub(crate) fn open_with(dir: &Path, access: Access, options: Options, mode: KeeperMode) -> Result<Self> {
        ensure!(
            !(options.cap_cpus && options.isolation == Isolation::None),
            "--cap-cpus needs cgroups; leave out --isolation none"
        );
        let lock = DirLock::acquire(dir)?;
        let layout = Layout::create(dir)?;
        let without_gpus = offering::describe(&options, &layout)?;
        let cgroups = options.isolation.set_up(&layout)?;
        if let Some(file) = &options.registry_auth {
            registry_login(file, "none.invalid")?;
        }
        for (kind, _) in without_gpus.total.quantities().iter() {
            if let Some(standard) = kind.likely_meant() {
                warn!("{kind} is a custom resource; did you mean the standard resource {standard}?");
            }
        }
        // Each task takes up to four of the keeper's descriptors, and each log that is read one of the agent's.
        tender_sys::raise_descriptor_limit();

        let (identity, journal, state, seat) = recover(dir, &layout, access.cluster())?;
        let have_gpus = state.live().any(|task| !task.gpus.is_empty());
        let mut surveyor = Surveyor::open(layout.gpus(), have_gpus, offering::declared_gpus(&options)?)?;
        let gpus = Arc::new(surveyor.survey());
        let info = offering::with_gpus(without_gpus.clone(), &gpus);
        log_enforcement(options.isolation.unenforced(&cgroups, &gpus), &options, mode);
        let containers = offering::containers(&options, &layout)?;
        if mode == KeeperMode::Process && geteuid().is_root() {
            warn_if_closed(&layout.sandboxes());
        }

        let tmp_dirs = TmpDirs::new(&options.tmp_dir, &identity.key).context("cannot use --tmp-dir")?;
        let janitor = || Janitor::for_agent(layout.root(), &tmp_dirs.path_start(), &cgroups.path_starts());
        let janitor =
            (mode == KeeperMode::Embedded).then(janitor).transpose().context("cannot start /bin/sh")?;
        let inbox = Inbox::default();
        let keeper = Keeper::new(layout.keeper(), mode);
        let ended = EndedTasks::open(&layout, |task| state.get_live(task).is_some())?;
        let mesos = mesos::Gateway::open(&layout, &info, &identity.key, &state)?;
        let access = access.with_memo(layout.masters());
        let cache = Arc::new(Cache::open(layout.cache())?);
        let host =
            Arc::new(Host { options, layout, tmp_dirs, cgroups, gpus: watch::Sender::new(gpus.clone()) });
        let remote = Arc::new(Remote::open(&host)?);
        let environment = Arc::new(Environment { host: host.clone(), key: identity.key.clone(), mesos });
        let disk =
            Arc::new(Disk { host, live: DashMap::new(), lengths: Default::default(), inbox: inbox.sender() });
        let collector = Arc::new(Collector {
            disk: disk.clone(),
            ended,
            cache: cache.clone(),
            remote: remote.clone(),
            is_keeper_frozen: AtomicBool::new(false),
        });
        let uplink = watch::Sender::new(None);
        let preparer =
            Arc::new(Preparer { disk, environment, access, uplink: uplink.subscribe(), cache, remote });

        let registration = Registration {
            key: identity.key,
            incarnation: identity.incarnation,
            state_lost: false,
            info,
            keeper: Version::NEWEST,
            fault: None,
            seat: Some(seat),
            gpus: gpus.listing(),
            containers,
        };
        let clock = Clock::start();
        let term = state.term();
        let core = Core::new(registration, state, clock.now());
        let event_loop =
            EventLoop::new(core, clock, journal, keeper, preparer.clone(), collector.clone(), uplink);
        Ok(Agent {
            term,
            event_loop,
            inbox,
            preparer,
            collector,
            surveyor,
            without_gpus,
            _janitor: janitor,
            _lock: lock,
        })
    }

    /// Completes once the master has accepted the agent. It never does unless the agent runs.
    pub fn joined(&self) -> impl Future<Output = ()> + use<> {
        let mut uplink = self.preparer.uplink.clone();
        async move {
            let has_joined = uplink.wait_for(Option::is_some).await.is_ok();
            if !has_joined {
                std::future::pending::<()>().await;
            }
        }
    }

    /// Runs until `stop` completes, or the master refuses the agent for good.
    pub async fn run(self, stop: impl Future) -> Result<()> {
        self.serve(Box::pin(async { drop(stop.await) })).await
    }

    /// The body of [`Agent::run`]. A boxed future is compiled once, here; any other is compiled again in each crate
    /// that awaits it.
    fn serve(self, stop: LocalBoxFuture<'_, ()>) -> LocalBoxFuture<'_, Result<()>> {
        Box::pin(async move {
            // The future would otherwise capture only the fields that it names, and release the lock at once.
            let mut agent = self;
            let Preparer { disk, environment, access, uplink, .. } = &*agent.preparer;
            let acceptor = Arc::new(Acceptor {
                disk: disk.clone(),
                key: environment.key.clone(),
                uplink: uplink.clone(),
            });
            let listener = executors::listen(&disk.host.layout)?;
            agent.event_loop.attach_keeper().await?;
            agent.event_loop.enforce_limits();
            environment.mesos.resume();
            let outcome: Result<()> = tokio::select! {
                outcome = agent.event_loop.run(&mut agent.inbox) => outcome,
                error = uplink::maintain(agent.term, access, disk) => Err(explain(error)),
                () = executors::accept(listener, &acceptor) => Ok(()),
                () = agent.collector.run() => Ok(()),
                recreated = checkup::run(disk) => Err(recreated.into()),
                () = monitor::run(disk, uplink.clone()) => Ok(()),
                () = offering::follow_gpus(agent.surveyor, agent.without_gpus, disk) => Ok(()),
                () = stop => Ok(()),
            };

            // A dismissed agent's tasks have been reported lost, and it will never be back to kill them.
            agent.event_loop.stop(outcome.as_ref().is_err_and(is_dismissed)).await;
            outcome
        })
    }
}

/// Reads the identity and the journal, and notes this start in both. The number that it also returns is the agent's
/// [seat](Registration::seat).
fn recover(dir: &Path, layout: &Layout, cluster: Digest) -> Result<(Identity, Journal, AgentState, u64)> {
    let mut identity = Identity::load(&layout.identity())?;
    let boot_id_file = Path::new("/proc/sys/kernel/random/boot_id");
    let boot_id = std::fs::read_to_string(boot_id_file).map_err(files::about("cannot read", boot_id_file))?;
    let (mut journal, mut state) =
        Journal::open(layout.journal(), boot_id.trim().into(), identity.incarnation > 1)?;
    let root = layout.root().metadata()?;
    if identity.is_copied_to(root.ino()) {
        state.apply(Record::StateLost);
        journal.append(&[Record::StateLost], &state)?;
    }
    ensure!(
        state.epoch().is_none() || identity.belongs_to(cluster),
        "{} belongs to another cluster than the one in the access file; remove the directory, or choose another --dir",
        dir.display()
    );
    identity.save(&layout.identity(), cluster, root.ino())?;
    let seat = Digest::of(format!("{boot_id} {} {}", root.dev(), root.ino()).as_bytes());
    Ok((identity, journal, state, seat.number()))
}

/// Adds to a final error of the connection what an operator can do about it.
fn explain(error: LinkError) -> anyhow::Error {
    let context = match error {
        LinkError::Refused(Refusal::Superseded) => {
            "another agent is running with a copy of this agent's directory; if this machine is a clone, empty --dir"
        }
        _ => "cannot join the cluster",
    };
    anyhow::Error::new(error).context(context)
}

/// Whether the master will never have this agent again.
pub(crate) fn is_dismissed(error: &anyhow::Error) -> bool {
    is_gone(error) || matches!(error.downcast_ref(), Some(LinkError::Refused(Refusal::Superseded)))
}

/// Whether the master has marked the agent gone.
pub fn is_gone(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(LinkError::Refused(Refusal::AgentGone)))
}

/// Warns if other users cannot traverse the directories that lead to the sandboxes.
fn warn_if_closed(sandboxes: &Path) {
    let is_closed = |dir: &&Path| dir.metadata().is_ok_and(|dir| dir.mode() & 0o001 == 0);
    if let Some(closed) = sandboxes.ancestors().find(is_closed) {
        warn!(
            "other users have no permission to enter {}, so their executors cannot reach this agent",
            closed.display()
        );
    }
}

/// Logs which limits the agent enforces.
fn log_enforcement(unenforced: Option<String>, options: &Options, mode: KeeperMode) {
    match (unenforced, mode) {
        (Some(unenforced), KeeperMode::Process) => warn!("{unenforced}"),
        // A private cluster is not expected to, and its host program shows warnings.
        (Some(unenforced), KeeperMode::Embedded) => info!("{unenforced}"),
        (None, _) if options.isolation == Isolation::None => info!("tasks' resource limits are not enforced"),
        (None, _) => info!("tasks' resource limits are enforced with cgroups"),
    }
}
