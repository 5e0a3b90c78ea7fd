//! Starting and stopping a master.

use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::future::LocalBoxFuture;
use quinn::Endpoint;
use tender_core::state::Registry;
use tender_net::{Access, quic};
use tender_policy::autoscale;
use tender_protocol::messages::Secret;
use tender_sys::{blocking, files};
use tokio::sync::watch;
use tracing::{info, warn};

use crate::access_files::{AGENT_ACCESS, AccessFiles};
use crate::audit_log::AuditLog;
use crate::folder::{Folder, FolderState};
use crate::options::StartGateway;
use crate::policy_watch::Watches;
use crate::provider::Provider;
use crate::raft::{Consensus, joining};
use crate::rpc::{self, KeptFiles, RecvLoop, Shared};
use crate::security::Authority;
use crate::store::MasterId;
use crate::thread::Running;
use crate::{Options, event_loop};

/// How long a shipped file is kept after the last scheduler that shipped it has gone.
const FILE_LIFE: Duration = Duration::from_secs(3600);
const USUAL_START: Duration = Duration::from_secs(5);

/// A master that holds its folder and its port, and is ready to run.
pub struct Master {
    options: Options,
    endpoint: Endpoint,
    shared: Arc<Shared>,
    /// An operator's access to the cluster in which it has yet to get a vote.
    joining: Option<Access>,
    /// An access with no token.
    template: Access,
    access_files: watch::Sender<Option<AccessFiles>>,
    watches: Watches,
    provider: Option<Provider>,
    http: Option<Running>,
    mesos: Option<Running>,
    consensus: Running,
    folder: Folder,
}

impl Master {
    /// Opens the cluster in `dir`, or else creates or starts to join one, and binds the port.
    ///
    /// It blocks for a moment.
    pub fn open(dir: &Path, options: Options) -> LocalBoxFuture<'_, Result<Self>> {
        Box::pin(Self::open_folder(dir, options))
    }

    async fn open_folder(dir: &Path, options: Options) -> Result<Self> {
        ensure!(
            options.policy.is_some()
                || (options.source.hadoop_site.is_none() && options.source.slot.is_none()),
            "--hadoop-site and --slot go with --policy"
        );
        ensure!(
            options.tls_cert.is_some() == options.tls_key.is_some(),
            "--tls-cert and --tls-key go together"
        );
        if !dir.exists() {
            // A first start that fails leaves nothing behind.
            options
                .policy
                .as_deref()
                .map(|policy| options.source.read(policy)?.compile(&options.modules))
                .transpose()?;
            options.autoscale.policy.as_deref().map(autoscale::load).transpose()?;
        }
        let provider = options.autoscale.provider(dir.join(AGENT_ACCESS))?;
        let for_mesos = options.mesos.bind()?;
        let folder = Folder::open(dir)?;
        let (standing, registry) = folder.inspect()?;
        let is_member = matches!(standing, FolderState::Member(..));
        // A member needs the file no longer, so the flag can stay when the file has gone.
        let joining = options.join.as_ref().filter(|_| !is_member).map(Access::load).transpose();
        let joining = joining.context("--join takes a copy of access.toml from a master's folder")?;
        let (id, authority) = identify(standing, joining.as_ref(), dir).await?;
        let (socket, listener) = bind(options.listen, options.gateways.is_some())
            .with_context(|| format!("cannot listen on {}", options.listen))?;
        let (bound, address) = (socket.local_addr()?, options.advertised(socket.local_addr()?));
        let template = access_without_token(address.clone(), &authority)?;
        if let Some(given) = options.join.as_ref().and_then(|file| Access::load(file).ok()) {
            ensure!(
                given.cluster() == template.cluster(),
                "{} belongs to another cluster than the file after --join; empty it, or choose another --dir",
                dir.display()
            );
        }
        let watches = Watches::start(&options, &registry, &folder.store, joining.is_some())?;
        let id = match id {
            Some(id) => id,
            None if joining.is_some() => folder.prepare_to_join(&authority)?,
            None => {
                info!("making a new cluster in {}; a further master of another needs --join", dir.display());
                folder.found(&authority, address.clone(), &Registry::of_new_cluster())?
            }
        };

        let (listening, calling) = authority.issue(options.silence())?;
        let (config, recv_loop) = (authority.endpoint_config(id), Arc::new(RecvLoop::default()));
        let endpoint = quic::endpoint_on(socket, config, Some(listening.clone()), recv_loop)?;
        let (consensus, running) = Consensus::start(id, address, folder.store.clone(), calling).await?;
        let cache = folder.files()?;
        let kept = KeptFiles::of(&registry, &cache);
        let shared = Arc::new(Shared::new(
            consensus,
            authority,
            cache,
            kept,
            AuditLog::new(folder.join("audit.log")),
            listening,
            &options,
        ));
        let start =
            |start: StartGateway, listener| start(listener, bound, shared.clone(), &template, &options);
        let http =
            options.gateways.zip(listener).map(|(it, listener)| start(it.http, listener)).transpose()?;
        let mesos =
            options.gateways.zip(for_mesos).map(|(it, listener)| start(it.mesos, listener)).transpose()?;
        if http.is_some() {
            files::write_public(&folder.join("ca.pem"), shared.authority.certificate_pem().as_bytes())?;
            info!("the dashboard and the API are at {}; `tender dashboard` signs in", shared.url);
        }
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
            http,
            mesos,
            consensus: running,
            folder,
        })
    }

    /// Completes once the cluster has a leader and this master has written its access files. It gives nothing if
    /// the master stops before that.
    pub fn ready(&self) -> impl Future<Output = Option<AccessFiles>> + use<> {
        let mut written = self.access_files.subscribe();
        async move { written.wait_for(Option::is_some).await.ok()?.clone() }
    }

    /// Serves until `stop` completes, the store fails or this master is removed. Tasks run on either way.
    pub async fn run(self, stop: impl Future) -> Result<()> {
        self.run_boxed(Box::pin(async { drop(stop.await) })).await
    }

    /// A boxed future is compiled once, here. Any other is compiled again in each crate that awaits it.
    fn run_boxed(self, stop: LocalBoxFuture<'_, ()>) -> LocalBoxFuture<'_, Result<()>> {
        Box::pin(self.serve(stop))
    }

    async fn serve(mut self, stop: LocalBoxFuture<'_, ()>) -> Result<()> {
        let shared = &self.shared;
        let ready = self.ready();
        let fallback = self.watches.replacement();
        let (mut watches, dir) = (std::mem::take(&mut self.watches), self.folder.join(""));
        let supply = event_loop::Supply {
            provider: self.provider.take(),
            access_files: self.access_files.subscribe(),
        };
        let tend_folder = async {
            if let Some(access) = &self.joining {
                shared.consensus.join(access).await?;
                info!("joined the cluster");
            }
            // Nobody gets access to a new cluster before its policy is in force.
            watches.apply_first_sight(shared).await?;
            tokio::select! {
                outcome = AccessFiles::maintain(dir.components().as_path(), self.template.clone(), shared, &self.access_files) => outcome,
                outcome = watches.run(shared) => outcome,
            }
        };
        let outcome = tokio::select! {
            Err(error) = tend_folder => Err(error),
            Err(error) = event_loop::lead_when_elected(shared, &self.options, fallback, &supply) => Err(error),
            error = self.consensus.failure() => Err(error),
            Some(error) = async { Some(self.http.as_mut()?.failure().await) } => Err(error),
            Some(error) = async { Some(self.mesos.as_mut()?.failure().await) } => Err(error),
            () = rpc::accept(&self.endpoint, shared) => Err(anyhow!("the socket has failed")),
            () = collect_files(shared) => Ok(()),
            never = keep_files_once_ready(shared, ready) => never,
            never = explain_delay(shared, &self.access_files) => never,
            _ = stop => Ok(()),
        };
        // Peers that hear this look for a master again at once.
        self.endpoint.close(0u32.into(), b"the master is stopping");
        quic::flush(&self.endpoint).await;
        outcome
    }
}

/// The master's id, if it has one yet, and its cluster's authority.
async fn identify(
    standing: FolderState,
    joining: Option<&Access>,
    dir: &Path,
) -> Result<(Option<MasterId>, Authority)> {
    Ok(match (standing, joining) {
        (FolderState::Member(id, authority), _) | (FolderState::Joining(id, authority), Some(_)) => {
            (Some(id), authority)
        }
        (FolderState::Joining(..), None) => {
            bail!("the master in {} has no place in its cluster; give --join", dir.display())
        }
        (FolderState::Empty, Some(access)) => (None, joining::fetch_authority(access).await?),
        (FolderState::Empty, None) => (None, Authority::generate()?),
    })
}

/// The same port for UDP and for TCP.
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
    Access::new(vec![address], authority.certificate_pem().into(), Secret(String::new())).ok().context(advice)
}

/// Never returns.
async fn explain_delay<T>(shared: &Shared, access_files: &watch::Sender<Option<AccessFiles>>) -> T {
    tokio::time::sleep(USUAL_START).await;
    if access_files.borrow().is_none() {
        warn!(
            "not ready yet: most of the masters must be up, and reach this one at {}",
            shared.consensus.address()
        );
    }
    std::future::pending().await
}

/// Until then its copy of the registry can lack the end of its log. Never returns.
async fn keep_files_once_ready<T>(shared: &Arc<Shared>, ready: impl Future) -> T {
    ready.await;
    shared.keep_files().await
}

async fn collect_files(shared: &Arc<Shared>) {
    loop {
        tokio::time::sleep(FILE_LIFE / 6).await;
        let shared = shared.clone();
        blocking(move || shared.files.remove_unused(FILE_LIFE)).await;
    }
}
