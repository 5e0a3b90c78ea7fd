//! Starting and stopping a master.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use quinn::Endpoint;
use tender_protocol::io::cache::Cache;
use tender_protocol::io::files::DirLock;
use tender_protocol::io::{Access, Clock, Inbox, blocking, quic};
use tender_protocol::messages::Secret;
use tracing::info;

use crate::access_files::AccessFiles;
use crate::authority::{Authority, RENEWAL};
use crate::core::{Core, Timeouts};
use crate::policy_watch::{self, Watch};
use crate::registry::Command;
use crate::server::{self, Shared};
use crate::store::Store;
use crate::{Options, driver};

/// How long a shipped file is kept after the last scheduler that shipped it has gone.
const FILE_LIFE: Duration = Duration::from_secs(3600);

/// A master that holds its folder and its port, and is ready to run.
pub struct Master {
    access: AccessFiles,
    authority: Authority,
    /// After this much silence a connection is taken to be broken.
    silence: Duration,
    endpoint: Endpoint,
    store: Store,
    files: Cache,
    file_quota: u64,
    core: Core,
    watch: Option<Watch>,
    clock: Clock,
    _lock: DirLock,
}

impl Master {
    /// Opens or creates the cluster in `dir`, binds the port, and writes the access files.
    ///
    /// It blocks for a moment, and must be called within a Tokio runtime.
    pub fn open(dir: &Path, options: Options) -> Result<Self> {
        ensure!(
            options.policy.is_some()
                || (options.source.hadoop_site.is_none() && options.source.slot.is_none()),
            "--hadoop-site and --slot go with --policy"
        );
        if let Some(policy) = options.policy.as_deref().filter(|_| !dir.exists()) {
            // A first start that fails leaves nothing behind.
            options.source.read(policy)?.compile(&options.modules)?;
        }
        let lock = DirLock::acquire(dir)?;
        let authority = Authority::load_or_create(&dir.join("authority.toml"))?;
        let silence = (options.agent_timeout / 2).clamp(Duration::from_secs(2), quic::LONGEST_SILENCE);
        let endpoint = listen(options.listen, &authority, silence)
            .with_context(|| format!("cannot listen on {}", options.listen))?;
        let bound = endpoint.local_addr()?;
        let template = access_without_token(options.advertised(bound), &authority)?;

        let clock = Clock::start();
        let mut store = Store::open(&dir.join("store.redb"))?;
        store.append([Command::Elected])?;
        let (policy, watch) = policy_watch::start(&options, &mut store)?;
        let files = Cache::open(dir.join("files"))?;
        let access = AccessFiles::write(dir, &template, &mut store, clock.now())?;
        info!("listening on {bound}; the access files are in {}", dir.display());

        let timeouts = Timeouts { agent: options.agent_timeout, offer: options.offer_timeout };
        let core = Core::new(store.registry().clone(), policy, timeouts, clock.now());
        let file_quota = options.file_quota.as_u64();
        Ok(Master {
            access,
            authority,
            silence,
            endpoint,
            store,
            files,
            file_quota,
            core,
            watch,
            clock,
            _lock: lock,
        })
    }

    /// An operator's access to this cluster.
    pub fn access(&self) -> &Access {
        &self.access.operator
    }

    /// The access with which agents join.
    pub fn agent_access(&self) -> &Access {
        &self.access.agent
    }

    /// Serves until `stop` completes or the store fails. Tasks run on either way.
    pub async fn run(self, stop: impl Future) -> Result<()> {
        let inbox = Inbox::default();
        let shared = Arc::new(Shared::new(inbox.sender(), self.files, self.file_quota, self.silence));
        let watch = self.watch.map(|watch| watch.run(inbox.sender()));
        let outcome = tokio::select! {
            Some(()) = async { watch?.await; Some(()) } => Ok(()),
            outcome = driver::run(self.core, self.clock, self.store, inbox, &shared) => outcome,
            outcome = renew_certificate(&self.endpoint, &self.authority, self.silence) => outcome,
            () = server::accept(&self.endpoint, &shared) => Err(anyhow!("the socket has failed")),
            () = collect_files(&shared) => Ok(()),
            _ = stop => Ok(()),
        };
        // Peers that hear this look for a master again at once.
        self.endpoint.close(0u32.into(), b"the master is stopping");
        quic::flush(&self.endpoint).await;
        outcome
    }
}

fn listen(address: SocketAddr, authority: &Authority, silence: Duration) -> Result<Endpoint> {
    match quic::endpoint(address, authority.endpoint_config(), Some(authority.server_config(silence)?)) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
            bail!("the port is in use; stop what uses it, or choose another --listen")
        }
        endpoint => Ok(endpoint?),
    }
}

fn access_without_token(address: String, authority: &Authority) -> Result<Access> {
    let advice = format!("{address:?} is not an address; give --advertise as in master.example:5050");
    Access::new(vec![address], authority.certificate_pem().into(), Secret(String::new())).ok().context(advice)
}

async fn renew_certificate(endpoint: &Endpoint, authority: &Authority, silence: Duration) -> Result<()> {
    loop {
        tokio::time::sleep(RENEWAL).await;
        endpoint.set_server_config(Some(authority.server_config(silence)?));
    }
}

async fn collect_files(shared: &Arc<Shared>) {
    loop {
        tokio::time::sleep(FILE_LIFE / 6).await;
        let shared = shared.clone();
        blocking(move || shared.files.remove_unused(FILE_LIFE)).await;
    }
}
