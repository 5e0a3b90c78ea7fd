//! Starting and stopping a master.

use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::future::{FutureExt, LocalBoxFuture, select_all};
use quinn::Endpoint;
use tender_core::state::Registry;
use tender_net::{Access, names, quic};
use tender_policy::autoscale;
use tender_protocol::messages::Secret;
use tender_sys::{blocking, files};
use tokio::sync::{Semaphore, watch};
use tracing::{info, warn};

use crate::access_files::{AGENT_ACCESS, AccessFiles, is_current};
use crate::audit_log::AuditLog;
use crate::data_dir::{DataDir, DirState};
use crate::event_loop::Leadership;
use crate::options::Options;
use crate::past::upkeep;
use crate::policy_watch::Watches;
use crate::provider::Provider;
use crate::raft::{Consensus, joining};
use crate::rpc::{self, KeptFiles, Permits, RecvLoop, Shared, recall};
use crate::security::Authority;
use crate::store::MasterId;
use crate::thread::Running;

/// How long an uploaded file is kept after the last scheduler that uploaded it has gone.
const UPLOAD_RETENTION: Duration = Duration::from_secs(3600);
/// A master that is not ready after this long says what it is waiting for.
const USUAL_START: Duration = Duration::from_secs(5);

/// A master that holds its data directory and its port, and is ready to run.
pub struct Master {
    options: Options,
    endpoint: Endpoint,
    shared: Arc<Shared>,
    /// An operator's access to the cluster in which this master has yet to get a vote.
    joining: Option<Access>,
    /// An access with no token, from which the access files are made.
    template: Access,
    /// The access files, once they have been written.
    access_files: watch::Sender<Option<AccessFiles>>,
    watches: Watches,
    provider: Option<Provider>,
    /// The gateways and then Raft, in the order in which they are stopped.
    threads: Vec<Running>,
    data_dir: DataDir,
}

impl Master {
    /// Opens the cluster in `dir`, or else creates or starts to join one, and binds the port.
    ///
    /// It blocks for a moment. The future is boxed so that it is compiled only in this crate.
    pub fn open(dir: &Path, options: Options) -> LocalBoxFuture<'_, Result<Self>> {
        Box::pin(Self::open_dir(dir, options))
    }

    async fn open_dir(dir: &Path, options: Options) -> Result<Self> {
        options.check()?;
        if !dir.exists() {
            // A first start that fails leaves nothing behind.
            if let Some(policy) = &options.policy {
                options.source.read(policy)?.compile(&options.modules)?;
            }
            if let Some(policy) = &options.autoscale.policy {
                autoscale::load(policy)?;
            }
        }
        let provider = options.autoscale.provider(dir.join(AGENT_ACCESS))?;
        let mesos_listener = options.mesos.bind()?;
        let data_dir = DataDir::open(dir)?;
        let (state, registry) = data_dir.inspect()?;
        let is_member = matches!(state, DirState::Member(..));
        // A member no longer needs the file, so the flag can stay when the file has gone.
        let joining = options.join.as_ref().filter(|_| !is_member).map(Access::load).transpose();
        let joining = joining.context("--join takes a copy of access.toml from a master's directory")?;
        let (id, authority) = identify(state, joining.as_ref(), dir).await?;
        let (socket, listener) = bind(options.listen, options.gateways.is_some())
            .with_context(|| format!("cannot listen on {}", options.listen))?;
        let bound = socket.local_addr()?;
        let address = options.advertised(bound);
        let template = access_without_token(address.clone(), &authority)?;
        if let Some(given) = options.join.as_ref().and_then(|file| Access::load(file).ok()) {
            ensure!(
                given.cluster() == template.cluster(),
                "{} belongs to another cluster than the file after --join; empty it, or choose another --dir",
                dir.display()
            );
        }
        let watches = Watches::start(&options, &registry, &data_dir.store, joining.is_some())?;
        if id.is_none() {
            data_dir.discard_history()?;
        }
        let id = match id {
            Some(id) => id,
            None if joining.is_some() => data_dir.prepare_to_join(&authority)?,
            None => {
                info!(
                    "making a new cluster in {} (to add this master to an existing cluster instead, start it with --join and an empty --dir)",
                    dir.display()
                );
                data_dir.bootstrap(&authority, address.clone(), &Registry::of_new_cluster())?
            }
        };

        let (server_config, client_config) = authority.issue(options.idle_timeout())?;
        let config = authority.endpoint_config(id);
        let endpoint =
            quic::endpoint_on(socket, config, Some(server_config.clone()), Arc::new(RecvLoop::default()))?;
        let url = format!("{}://{address}", if options.is_https() { "https" } else { "http" });
        let history = Arc::new(data_dir.history(options.past.retention())?);
        let (consensus, raft) =
            Consensus::start(id, address, data_dir.store.clone(), history.clone(), client_config).await?;
        let cache = data_dir.files()?;
        let shared = Arc::new(Shared {
            consensus,
            history,
            history_readers: Semaphore::new(recall::MOST_READERS),
            dir: dir.into(),
            authority,
            audit_log: AuditLog::new(dir.join("audit.log")),
            url,
            leader_state: watch::Sender::new(None),
            kept: KeptFiles::of(&registry, &cache),
            files: cache,
            idle_timeout: options.idle_timeout(),
            relaxed_idle_timeout: options.relaxed_idle_timeout(),
            relaxed_config: Arc::new(quic::for_large_cluster(server_config, options.relaxed_idle_timeout())),
            file_quota: options.file_quota.as_u64(),
            standbys: Permits::default(),
        });
        let mut threads = Vec::new();
        if let Some((gateways, listener)) = options.gateways.zip(listener) {
            threads.push((gateways.http)(listener, bound, shared.clone(), &template, &options)?);
            if let Some(listener) = mesos_listener {
                threads.push((gateways.mesos)(listener, bound, shared.clone(), &template, &options)?);
            }
            let (path, certificate) = (dir.join("ca.pem"), &shared.authority.certificate);
            if !is_current(&path, certificate) {
                files::write_public(&path, certificate.as_bytes())?;
            }
            info!(
                "the dashboard and the API are at {}; `tender dashboard` prints a link that signs you in",
                shared.url
            );
        }
        threads.push(raft);
        info!("listening on {bound}");
        let access_files = watch::Sender::new(None);
        Ok(Master {
            options,
            endpoint,
            shared,
            joining,
            template,
            access_files,
            watches,
            provider,
            threads,
            data_dir,
        })
    }

    /// Completes once the cluster has a leader and this master has written its access files. It gives nothing if
    /// the master stops before that.
    pub fn ready(&self) -> impl Future<Output = Option<AccessFiles>> + use<> {
        let mut written = self.access_files.subscribe();
        async move { written.wait_for(Option::is_some).await.ok()?.clone() }
    }

    /// Whether this master has yet to get its vote.
    pub fn is_joining(&self) -> bool {
        self.joining.is_some()
    }

    /// Serves until `stop` completes, the store fails or this master is removed. Tasks run on either way.
    pub async fn run(self, stop: impl Future) -> Result<()> {
        self.serve(Box::pin(async { drop(stop.await) })).await
    }

    /// The body of [`Master::run`]. A boxed future is compiled once, here, and any other again in each crate that
    /// awaits it.
    fn serve(mut self, stop: LocalBoxFuture<'_, ()>) -> LocalBoxFuture<'_, Result<()>> {
        Box::pin(async move {
            // The block owns all of `self`, so the directory stays locked until the threads have stopped.
            let shared = &self.shared;
            let ready = self.ready();
            let leadership = Leadership {
                shared,
                options: &self.options,
                pending_policy: self.watches.pending_policy(),
                provider: self.provider.as_ref(),
                access_files: self.access_files.subscribe(),
            };
            let sync_files = async {
                if let Some(access) = &self.joining {
                    shared.consensus.join(access).await?;
                    info!("joined the cluster");
                }
                // Nobody gets access to a new cluster before its policy is in force.
                self.watches.apply_at_start(shared).await?;
                let dir = self.data_dir.path.components().as_path();
                tokio::select! {
                    outcome = AccessFiles::maintain(dir, &self.template, shared, &self.access_files) => outcome,
                    outcome = self.watches.run(shared) => outcome,
                }
            };
            let names_memo = shared.dir.join("masters.addresses");
            let thread_failure = select_all(self.threads.iter_mut().map(|thread| Box::pin(thread.failure())));
            let outcome = tokio::select! {
                Err(error) = sync_files => Err(error),
                Err(error) = leadership.lead_when_elected() => Err(error),
                (error, ..) = thread_failure => Err(error),
                () = rpc::accept(&self.endpoint, shared) => Err(anyhow!("the socket has failed")),
                never = upkeep::run(&shared.history, self.options.past.history_age) => match never {},
                never = names::remember(&names_memo, &[], shared.consensus.master_list()) => match never {},
                never = remove_unused_files(shared) => never,
                // Until the master is ready, its copy of the registry can lack the end of its log.
                never = ready.then(|_| shared.keep_files()) => never,
                never = explain_delay(shared, &self.access_files) => never,
                () = stop => Ok(()),
            };
            // Peers that hear this look for a master again at once.
            self.endpoint.close(0u32.into(), b"the master is stopping");
            quic::flush(&self.endpoint).await;
            outcome
        })
    }
}

/// The master's id, if it has one yet, and its cluster's authority.
async fn identify(
    state: DirState,
    joining: Option<&Access>,
    dir: &Path,
) -> Result<(Option<MasterId>, Authority)> {
    Ok(match (state, joining) {
        (DirState::Member(id, authority), _) | (DirState::Joining(id, authority), Some(_)) => {
            (Some(id), authority)
        }
        (DirState::Joining(..), None) => {
            bail!("the master in {} has not finished joining its cluster; give --join again", dir.display())
        }
        (DirState::Empty, Some(access)) => (None, joining::fetch_authority(access).await?),
        (DirState::Empty, None) => (None, Authority::generate()?),
    })
}

/// Binds the same port for UDP and, if HTTP is served, for TCP.
fn bind(address: SocketAddr, for_http_too: bool) -> Result<(UdpSocket, Option<TcpListener>)> {
    let both = || {
        let socket = UdpSocket::bind(address)?;
        let listener = for_http_too.then(|| TcpListener::bind(socket.local_addr()?)).transpose()?;
        io::Result::Ok((socket, listener))
    };
    // A port that the kernel chose for the one may be taken for the other.
    for _ in 0..if address.port() == 0 { 16 } else { 1 } {
        match both() {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            outcome => return Ok(outcome?),
        }
    }
    bail!("the port is in use; stop what uses it, or choose another --listen")
}

fn access_without_token(address: String, authority: &Authority) -> Result<Access> {
    let advice = format!("{address:?} is not an address; give --advertise as in master.example:5050");
    Access::new(vec![address], authority.certificate.clone(), Secret(String::new())).ok().context(advice)
}

/// Logs the likely cause if the master is slow to get ready. It never returns.
async fn explain_delay<T>(shared: &Shared, access_files: &watch::Sender<Option<AccessFiles>>) -> T {
    tokio::time::sleep(USUAL_START).await;
    if access_files.borrow().is_none() {
        warn!(
            "not ready yet: a majority of the masters must be up, and able to reach this one at {}",
            shared.consensus.address()
        );
    }
    std::future::pending().await
}

/// Removes the uploads that have outlived [`UPLOAD_RETENTION`]. It never returns.
async fn remove_unused_files<T>(shared: &Arc<Shared>) -> T {
    loop {
        tokio::time::sleep(UPLOAD_RETENTION / 6).await;
        let shared = shared.clone();
        blocking(move || shared.files.remove_unused(UPLOAD_RETENTION)).await;
    }
}
