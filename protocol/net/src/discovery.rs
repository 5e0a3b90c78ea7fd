//! Finding the leader among the masters, and its successor the moment that there is one.
//!
//! A peer stays connected to every master. Those that do not lead keep it on standby, and welcome it if they
//! are elected. So nobody has to notice that a leader has died, and its successor has no handshakes to make.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use quinn::Connection;
use tender_protocol::messages::{Hello, MasterList, PeerKind, VERSIONS};
use tender_protocol::{Refusal, Term, Version, limits};
use tender_sys::{Backoff, lock};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::link::Dialled;
use super::{Access, Control, FrameReader, Link, LinkError, names, own_address, quic};

/// How long to wait for any master to answer, once their names have been looked up.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(4);
/// How much longer to wait, if masters answer that none of them leads.
const ELECTION_WAIT: Duration = Duration::from_secs(6);
/// After a connection that lasted this long, the backoff starts afresh.
const STEADY: Duration = Duration::from_secs(1);

type Outcome = Result<(Link, Control), LinkError>;

/// The search for the leader. Dropping it ends the search, and leaves the links that it has given out alone.
pub struct LeaderDiscovery {
    search: Arc<Search>,
    /// The leaders found, and final errors. It is bounded by the masters, each of which has one connection at a time.
    found: mpsc::UnboundedReceiver<Outcome>,
    _watchers: JoinSet<()>,
}

/// What the tasks that watch the masters share.
struct Search {
    access: Access,
    kind: PeerKind,
    master_list: watch::Sender<MasterList>,
    /// The latest term that has been seen, and the link to its leader.
    latest: Mutex<(Term, Option<Link>)>,
    /// What each address that is being tried has last said.
    states: Mutex<BTreeMap<String, MasterState>>,
    found: mpsc::UnboundedSender<Outcome>,
}

/// What is known of the master at one address.
enum MasterState {
    Silent,
    Standby,
    Failed(LinkError),
}

impl LeaderDiscovery {
    /// Starts to connect to every master. Leaders from before `term` are ignored.
    pub fn start(access: Access, kind: PeerKind, term: Term) -> Self {
        let (sender, found) = mpsc::unbounded_channel();
        let search = Arc::new(Search {
            master_list: watch::Sender::new(access.recall()),
            access,
            kind,
            latest: Mutex::new((term, None)),
            states: Mutex::default(),
            found: sender,
        });
        let mut watchers = JoinSet::new();
        watchers.spawn(search.clone().remember_names());
        watchers.spawn(search.clone().watch_all());
        LeaderDiscovery { search, found, _watchers: watchers }
    }

    /// Waits a few seconds for a leader. The link is closed as soon as a later leader is found.
    pub async fn leader(&mut self) -> Outcome {
        let found = async {
            loop {
                match self.found.recv().await? {
                    Ok((link, _)) if link.connection().close_reason().is_some() => {}
                    found => return Some(found),
                }
            }
        };
        tokio::select! {
            biased;
            Some(found) = found => found,
            () = self.search.run_out_of_patience() => Err(self.search.failure()),
        }
    }

    /// The masters' addresses, as far as any has told them.
    pub fn masters(&self) -> Vec<String> {
        self.search.master_list.borrow().addresses.clone()
    }

    /// The address by which the cluster's other machines reach this one, given the link to the leader.
    pub async fn own_address(&self, link: &Link) -> io::Result<IpAddr> {
        own_address::find(link, self.search.addresses()).await
    }
}

impl Search {
    /// The addresses to try. The access file's stay, as they may be the only ones that work from here.
    fn addresses(&self) -> Vec<String> {
        let all = [self.access.masters(), &self.master_list.borrow().addresses].concat();
        Vec::from_iter(BTreeSet::from_iter(all))
    }

    /// Completes once the masters have had their time to answer. The name servers' time does not count.
    async fn run_out_of_patience(&self) {
        names::refresh(&self.addresses()).await;
        sleep(ANSWER_TIMEOUT).await;
        if self.has_standby() {
            // The standby may have named a leader that the access file does not list.
            names::refresh(&self.addresses()).await;
            sleep(ELECTION_WAIT).await;
        }
    }

    async fn remember_names(self: Arc<Self>) {
        if let Some(file) = self.access.names_memo() {
            names::remember(&file, self.access.masters(), self.master_list.subscribe()).await;
        }
    }

    /// Keeps one watcher for each address.
    async fn watch_all(self: Arc<Self>) {
        let (mut master_list, mut watchers) = (self.master_list.subscribe(), BTreeMap::new());
        loop {
            let addresses = self.addresses();
            watchers.retain(|address, _| addresses.contains(address));
            lock(&self.states).retain(|address, _| addresses.contains(address));
            for address in addresses {
                lock(&self.states).entry(address.clone()).or_insert(MasterState::Silent);
                watchers.entry(address.clone()).or_insert_with(|| {
                    let mut watcher = JoinSet::new();
                    watcher.spawn(self.clone().watch(address));
                    watcher
                });
            }
            let _ = master_list.changed().await;
        }
    }

    /// Keeps up a connection to one address, for ever.
    async fn watch(self: Arc<Self>, address: String) {
        let mut backoff = Backoff::default();
        loop {
            match self.run_connection(&address).await {
                Ok(lasted) => {
                    self.set_state(&address, MasterState::Silent);
                    if lasted >= STEADY {
                        backoff = Backoff::default();
                    }
                }
                Err(error) => self.fail(&address, error),
            }
            backoff.wait().await;
        }
    }

    /// Sees one connection through, and says for how long its master led.
    async fn run_connection(&self, address: &str) -> Result<Duration, LinkError> {
        let mut config = quic::client_config(&self.access)
            .map_err(|error| LinkError::Untrusted { address: address.into(), cause: error.to_string() })?;
        if self.kind == PeerKind::Agent {
            config.transport_config(Arc::new(quic::agent_transport()));
        }
        let dialled = Dialled::to(address, config).await?;
        let term = lock(&self.latest).0;
        let hello = Hello { versions: VERSIONS, token: self.access.token().clone(), kind: self.kind, term };
        let mut control = dialled.open(&hello).await?;
        let connection = dialled.connection().clone();
        let lead = async {
            let on_standby = |master_list| {
                self.learn(master_list);
                self.set_state(address, MasterState::Standby);
            };
            let welcome = dialled.stand_by(&mut control, on_standby).await?;
            self.learn(welcome.master_list.clone());
            let since = Instant::now();
            let in_use = self.propose(dialled.led_by(&welcome), control)?;
            in_use.closed().await;
            Ok(since.elapsed())
        };
        tokio::select! {
            outcome = lead => outcome,
            never = self.read_master_lists(&connection) => never,
        }
    }

    /// Gives the link out if it is to the latest leader. Returns the connection in use, which is another if
    /// two addresses lead to the same master.
    fn propose(&self, link: Link, control: Control) -> Result<Connection, LinkError> {
        let (term, in_use) = &mut *lock(&self.latest);
        let current =
            in_use.as_ref().map(Link::connection).filter(|current| current.close_reason().is_none());
        if link.term() < *term {
            link.close();
            return Err(Refusal::Unavailable("it is no longer the leader".into()).into());
        }
        if let Some(current) = current.filter(|_| link.term() == *term) {
            link.close();
            return Ok(current.clone());
        }
        *term = link.term();
        if let Some(superseded) = in_use.replace(link.clone()) {
            superseded.close();
        }
        let connection = link.connection().clone();
        let _ = self.found.send(Ok((link, control)));
        Ok(connection)
    }

    /// Learns each list of masters that comes. It never returns: whoever reads the first stream learns why a connection
    /// ends.
    async fn read_master_lists<T>(&self, connection: &Connection) -> T {
        if let Ok(stream) = connection.accept_uni().await {
            let mut master_lists = FrameReader::new(stream, limits::SMALL_FRAME_BYTES, Version::FIRST);
            while let Ok(master_list) = master_lists.read().await {
                self.learn(master_list);
            }
        }
        std::future::pending().await
    }

    /// Takes a list of masters in place of the known one, if it is later.
    fn learn(&self, master_list: MasterList) {
        self.master_list.send_if_modified(|known| {
            let is_newer = master_list.revision > known.revision;
            if is_newer {
                if master_list.addresses != known.addresses {
                    self.access.remember(&master_list);
                }
                *known = master_list;
            }
            is_newer
        });
    }

    fn set_state(&self, address: &str, state: MasterState) {
        if let Some(slot) = lock(&self.states).get_mut(address) {
            *slot = state;
        }
    }

    /// Records an error, and reports it if it ends the search. Only a leader judges a token. That one master is
    /// untrusted, or of another version, says nothing of the rest.
    fn fail(&self, address: &str, error: LinkError) {
        let has_failed_for_good =
            |state: &MasterState| matches!(state, MasterState::Failed(error) if error.is_final());
        let is_new = !lock(&self.states).get(address).is_some_and(has_failed_for_good);
        self.set_state(address, MasterState::Failed(error.clone()));
        let is_local =
            matches!(error, LinkError::Untrusted { .. } | LinkError::Refused(Refusal::Version { .. }));
        // An access that has worked is right, so the cluster may well come back to the address.
        let has_worked = matches!(error, LinkError::Untrusted { .. }) && lock(&self.latest).1.is_some();
        let ends_search = !is_local || lock(&self.states).values().all(has_failed_for_good);
        if is_new && error.is_final() && ends_search && !has_worked {
            let _ = self.found.send(Err(error));
        }
    }

    fn has_standby(&self) -> bool {
        lock(&self.states).values().any(|state| matches!(state, MasterState::Standby))
    }

    /// Says why no leader has been found.
    fn failure(&self) -> LinkError {
        let states = lock(&self.states);
        match Vec::from_iter(states.iter()).as_slice() {
            [(address, MasterState::Silent)] => LinkError::silent(address),
            [(_, MasterState::Failed(error))] if !matches!(error, LinkError::Untrusted { .. }) => {
                error.clone()
            }
            all => {
                let describe = |(address, state): &(&String, &MasterState)| match state {
                    MasterState::Silent => {
                        format!("{address}: {}", names::trouble(address).as_deref().unwrap_or("no answer"))
                    }
                    MasterState::Standby => format!("{address}: up, but not the leader"),
                    MasterState::Failed(LinkError::Unreachable { cause, .. }) => {
                        format!("{address}: {cause}")
                    }
                    MasterState::Failed(error) => format!("{address}: {error}"),
                };
                LinkError::Leaderless(all.iter().map(describe).collect::<Vec<_>>().join("; "))
            }
        }
    }
}
