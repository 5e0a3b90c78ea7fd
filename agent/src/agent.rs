//! Starting and stopping an agent.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, ensure};
use dashmap::DashMap;
use rustix::process::geteuid;
use tender_net::{Access, Inbox, InboxSender, LinkError};
use tender_protocol::messages::Secret;
use tender_protocol::messages::agent::{AgentInfo, Registration};
use tender_protocol::{Digest, Kind, Name, Offering, Refusal, TaskId, Term, Version, VolumeId};
use tender_sys::cache::Cache;
use tender_sys::files::{self, DirLock};
use tender_sys::{Clock, host_name, login_name, registry_login};
use tokio::sync::watch;
use tracing::{info, warn};

use crate::cgroups::Parent;
use crate::collector::Collector;
use crate::copies::Copies;
use crate::core::{Allowance, Core, Record};
use crate::driver::{Driver, Input};
use crate::gpus::Gpus;
use crate::identity::Identity;
use crate::images::Images;
use crate::janitor::Janitor;
use crate::journal::Journal;
use crate::keeper::{Keeper, KeeperMode};
use crate::layout::Layout;
use crate::lengths::Lengths;
use crate::unpack::Unpackers;
use crate::uplink::{self, Uplink};
use crate::web::Web;
use crate::{Isolation, Options, checkup, container, detect, executors, mesos, monitor};

/// An agent that holds its folder, and is ready to run.
pub struct Agent {
    term: Term,
    driver: Driver,
    inbox: Inbox<Input>,
    shared: Arc<Shared>,
    _janitor: Option<Janitor>,
    _lock: DirLock,
}

/// What the agent's tasks share.
pub(crate) struct Shared {
    pub(crate) access: Access,
    pub(crate) options: Options,
    pub(crate) layout: Layout,
    pub(crate) cache: Cache,
    pub(crate) images: Images,
    pub(crate) web: Web,
    pub(crate) unpackers: Unpackers,
    pub(crate) cgroups: Parent,
    pub(crate) gpus: Gpus,
    /// Whether any are detected or declared.
    pub(crate) has_gpus: bool,
    pub(crate) collector: Collector,
    pub(crate) lengths: Lengths,
    pub(crate) is_keeper_frozen: AtomicBool,
    pub(crate) mesos: mesos::Gateway,
    pub(crate) inbox: InboxSender<Input>,
    /// The connection to the master, once that has accepted the agent.
    pub(crate) uplink: watch::Sender<Option<Uplink>>,
    /// The live tasks that have sandboxes.
    pub(crate) live: DashMap<TaskId, Live>,
    key: Secret,
}

pub(crate) struct Live {
    pub(crate) allowance: Allowance,
    /// It closes when the task ends.
    pub(crate) end: watch::Sender<()>,
    /// The least that each of its volumes has held since it started.
    pub(crate) least_in_volumes: HashMap<VolumeId, u64>,
    pub(crate) copies: Option<Copies>,
}

impl Live {
    pub(crate) fn new(allowance: Allowance) -> Self {
        Live { allowance, end: watch::Sender::new(()), least_in_volumes: HashMap::new(), copies: None }
    }
}

impl Shared {
    pub(crate) fn executor_secret(&self, executor: TaskId) -> Secret {
        executors::secret(&self.key, executor)
    }
}

impl Agent {
    /// Opens or creates an agent in `dir`, to run inside this program. Its tasks end when it stops.
    ///
    /// It blocks for a moment.
    pub fn open(dir: &Path, access: Access, options: Options) -> Result<Self> {
        Self::open_with(dir, access, options, KeeperMode::Embedded)
    }

    pub(crate) fn open_with(dir: &Path, access: Access, options: Options, mode: KeeperMode) -> Result<Self> {
        ensure!(
            !(options.cap_cpus && options.isolation == Isolation::None),
            "--cap-cpus needs cgroups; leave out --isolation none"
        );
        let lock = DirLock::acquire(dir)?;
        let layout = Layout::create(dir)?;
        let gpus = Gpus::detect();
        let info = describe(&options, &layout, &gpus)?;
        let declared_gpus = info.total.get(&Kind::Gpus).milli() / 1000;
        let (has_gpus, gpus) = (gpus.count() + declared_gpus > 0, gpus.unless_fewer_than(declared_gpus));
        let (cgroups, gap) = options.isolation.set_up(&layout, &gpus)?;
        if let Some(file) = &options.registry_auth {
            registry_login(file, "none.invalid")?;
        }
        warn_of_slips(&info);
        // Each task takes up to four of the keeper's descriptors, and each log that is read one of the agent's.
        tender_sys::raise_descriptor_limit();

        let mut identity = Identity::load(&layout.identity())?;
        let boot_id_file = Path::new("/proc/sys/kernel/random/boot_id");
        let boot_id =
            std::fs::read_to_string(boot_id_file).map_err(files::about("cannot read", boot_id_file))?;
        let (mut journal, mut book) =
            Journal::open(layout.journal(), boot_id.trim().into(), identity.incarnation > 1)?;
        let folder = layout.root().metadata()?;
        if identity.is_copied_to(folder.ino()) {
            book.apply(Record::Forgetful);
            journal.append(&[Record::Forgetful], &book)?;
        }
        ensure!(
            book.tenure().is_none() || identity.belongs_to(access.cluster()),
            "{} belongs to another cluster than the access file; remove it, or choose another --dir",
            dir.display()
        );
        identity.save(&layout.identity(), access.cluster(), folder.ino())?;
        info!("agent {} offers {}", info.name, info.total);
        say_what_is_enforced(gap, &options, mode);
        if mode == KeeperMode::Process && geteuid().is_root() {
            warn_if_closed(&layout.sandboxes());
        }

        let janitor = || Janitor::for_agent(layout.root(), &cgroups.path_starts());
        let janitor =
            (mode == KeeperMode::Embedded).then(janitor).transpose().context("cannot start /bin/sh")?;
        let inbox = Inbox::default();
        let keeper = Keeper::new(layout.keeper(), mode);
        let shared = Arc::new(Shared {
            access: access.with_memo(layout.masters()),
            options,
            cache: Cache::open(layout.cache())?,
            images: Images::open(layout.layers())?,
            web: Web::default(),
            unpackers: Unpackers::default(),
            cgroups,
            gpus,
            has_gpus,
            collector: Collector::open(&layout, |task| book.get(task).is_some_and(|task| task.is_live()))?,
            lengths: Lengths::default(),
            is_keeper_frozen: AtomicBool::new(false),
            mesos: mesos::Gateway::open(&layout, &info, &identity.key, &book)?,
            layout,
            inbox: inbox.sender(),
            uplink: watch::Sender::new(None),
            live: DashMap::new(),
            key: identity.key.clone(),
        });
        let (clock, term) = (Clock::start(), book.term());

        let registration = Registration {
            key: identity.key,
            incarnation: identity.incarnation,
            forgetful: false,
            info,
            keeper: Version::NEWEST,
            fault: None,
            seat: Some(
                Digest::of(format!("{boot_id} {} {}", folder.dev(), folder.ino()).as_bytes()).number(),
            ),
        };
        let driver =
            Driver::new(Core::new(registration, book, clock.now()), clock, journal, keeper, shared.clone());
        Ok(Agent { term, driver, inbox, shared, _janitor: janitor, _lock: lock })
    }

    /// Completes once the master has accepted the agent. It never does unless the agent runs.
    pub fn joined(&self) -> impl Future<Output = ()> + use<> {
        let shared = self.shared.clone();
        async move { drop(shared.uplink.subscribe().wait_for(Option::is_some).await) }
    }

    /// Runs until `stop` completes, or the master refuses the agent for good.
    pub async fn run(mut self, stop: impl Future) -> Result<()> {
        let listener = executors::listen(&self.shared.layout)?;
        self.driver.attach_keeper().await?;
        self.shared.mesos.resume();
        let outcome: Result<()> = tokio::select! {
            outcome = self.driver.run(&mut self.inbox) => outcome,
            error = uplink::maintain(self.term, &self.shared) => Err(explain(error)),
            () = executors::accept(listener, &self.shared) => Ok(()),
            () = Collector::run(&self.shared) => Ok(()),
            remade = checkup::run(&self.shared) => Err(remade.into()),
            () = monitor::run(&self.shared) => Ok(()),
            _ = stop => Ok(()),
        };
        self.shared.mesos.close();
        if let Some(uplink) = self.shared.uplink.send_replace(None) {
            uplink.link.hang_up().await;
        }
        // Their frameworks have been told that its tasks are lost, and it will never be back to kill them.
        self.driver.stop(outcome.as_ref().is_err_and(is_dismissed)).await;
        outcome
    }
}

fn explain(error: LinkError) -> anyhow::Error {
    let context = match error {
        LinkError::Refused(Refusal::Superseded) => {
            "another agent runs with a copy of this one's folder; on a cloned machine, empty --dir"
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

fn describe(options: &Options, layout: &Layout, gpus: &Gpus) -> Result<AgentInfo> {
    let detected =
        detect::resources(&layout.sandboxes(), gpus).context("cannot detect the machine's resources")?;
    let name: Name = match &options.name {
        Some(name) => name.clone(),
        None => host_name().parse().context("the host name cannot be the agent's; give --name")?,
    };
    let Offering { total, reserved } =
        Offering::new(detected, options.resources.as_deref().unwrap_or_default())?;
    Ok(AgentInfo {
        // Each connection settles the host anew.
        host: name.clone(),
        name,
        total,
        reserved,
        attributes: options.attributes.clone(),
        only_user: (!options.any_user && !geteuid().is_root()).then(login_name),
        sandboxes: layout.sandboxes().display().to_string(),
    })
}

/// What is allowed, but unlikely to be meant.
fn warn_of_slips(info: &AgentInfo) {
    for (kind, _) in info.total.quantities().iter() {
        if let Some(standard) = kind.likely_meant() {
            warn!("{kind} is a custom resource; what tasks usually ask for is {standard}");
        }
    }
}

fn warn_if_closed(sandboxes: &Path) {
    if let Some(closed) =
        sandboxes.ancestors().find(|dir| dir.metadata().is_ok_and(|dir| dir.mode() & 0o001 == 0))
    {
        warn!(
            "other users cannot pass through {}, so their executors cannot reach this agent",
            closed.display()
        );
    }
}

fn say_what_is_enforced(gap: Option<String>, options: &Options, mode: KeeperMode) {
    match (gap, mode) {
        (Some(gap), KeeperMode::Process) => warn!("{gap}"),
        // A private cluster is not expected to, and its host program shows warnings.
        (Some(gap), KeeperMode::Embedded) => info!("{gap}"),
        (None, _) if options.isolation == Isolation::None => info!("tasks are not held to their resources"),
        (None, _) => info!("tasks are held to their resources, with cgroups"),
    }
    match container::find_runtime(options.runtime.as_deref()) {
        Ok(runtime) => info!("images run with {}", runtime.display()),
        Err(why) => info!("tasks with an image will fail here: {why}"),
    }
}
