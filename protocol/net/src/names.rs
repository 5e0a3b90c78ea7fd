//! Host names: looking them up without being at the name servers' mercy.
//!
//! The system's resolver waits five seconds for each silent name server, which is longer than an election or a
//! handshake may take. So a lookup has a thread of its own, and goes on when its caller's time is up. The whole process
//! shares the last good answer, which stands in while a lookup is slow or fails. An answer that is out of date costs
//! only an attempt, since peers know each other by their certificates.
//!
//! An *address* here is a host and a port, as in `m1:5050`.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tender_protocol::messages::MasterList;
use tender_sys::files;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use tracing::info;

/// How long a lookup has before the last good answer stands in for it. A sound name server takes less.
const HEAD_START: Duration = Duration::from_millis(100);
/// How long the outcome of a lookup is used without another.
const FRESH: Duration = Duration::from_secs(1);
/// How long a lookup is waited for. The resolver gives up on three silent name servers in half that.
const LONGEST_LOOKUP: Duration = Duration::from_secs(60);
const FORMAT: u32 = 1;
const LARGEST_FILE: u64 = 1 << 20;

static RECORDS: LazyLock<watch::Sender<BTreeMap<String, Record>>> = LazyLock::new(watch::Sender::default);

/// What is known of one address.
#[derive(Clone, Default)]
struct Record {
    /// The last good answer.
    sockets: Vec<SocketAddr>,
    /// Why the last lookup has failed, if it has.
    failure: Option<String>,
    lookup: Lookup,
}

/// How far the latest lookup of an address has got.
#[derive(Clone, Copy, Default)]
enum Lookup {
    #[default]
    NotBegun,
    Begun(Instant),
    Ended(Instant),
}

/// The last good answers, as they are noted on disk.
#[derive(Serialize, Deserialize)]
struct Memo {
    format: u32,
    addresses: BTreeMap<String, BTreeSet<SocketAddr>>,
}

/// What the address stands for. It waits for the name servers only if they have never answered.
pub async fn resolve(address: &str) -> io::Result<Vec<SocketAddr>> {
    if let Ok(socket) = address.parse() {
        return Ok(vec![socket]);
    }
    begin_lookup(address);
    await_lookup(address, HEAD_START, |_| false).await;
    let record = await_lookup(address, LONGEST_LOOKUP, |record| !record.sockets.is_empty()).await;
    if record.sockets.is_empty() {
        return Err(io::Error::other(record.trouble().unwrap_or_default()));
    }
    Ok(record.sockets)
}

/// Looks these addresses up, and waits until the name servers have answered or failed for all.
pub(crate) async fn refresh(addresses: &[String]) {
    for address in addresses.iter().filter(|address| address.parse::<SocketAddr>().is_err()) {
        begin_lookup(address);
    }
    for address in addresses {
        await_lookup(address, LONGEST_LOOKUP, |_| false).await;
    }
}

/// Waits for the lookup that is under way, if any, and gives its answer if that has more than `known`.
pub(crate) async fn moved(address: &str, known: &[SocketAddr]) -> Option<Vec<SocketAddr>> {
    let sockets = await_lookup(address, LONGEST_LOOKUP, |_| false).await.sockets;
    sockets.iter().any(|socket| !known.contains(socket)).then_some(sockets)
}

/// How the name servers are to blame that nothing answers at the address, if they may be.
pub(crate) fn trouble(address: &str) -> Option<String> {
    record_of(address).trouble()
}

/// Whether a host stands for loopback on every machine. Debian resolves a machine's own name to a loopback address,
/// though others reach it by that name.
pub fn means_loopback(host: &str) -> bool {
    let literal = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || literal.is_ok_and(|ip| ip.to_canonical().is_loopback())
}

/// Takes the last good answers from a file, and from then on notes there those for the `given` addresses and for
/// the listed masters. So a program that starts while the name servers are slow or dead need not wait for them.
pub async fn remember(file: &Path, given: &[String], mut masters: watch::Receiver<MasterList>) -> Infallible {
    let memo = files::read_text(file, LARGEST_FILE).ok().and_then(|text| toml::from_str::<Memo>(&text).ok());
    let mut memo = Memo { format: FORMAT, addresses: memo.map(|memo| memo.addresses).unwrap_or_default() };
    RECORDS.send_modify(|records| {
        for (address, noted) in &memo.addresses {
            let record = records.entry(address.clone()).or_default();
            if record.sockets.is_empty() {
                record.sockets.extend(noted);
            }
        }
    });
    let mut records = RECORDS.subscribe();
    loop {
        let mut has_changed = false;
        let addresses = [given, &masters.borrow_and_update().addresses].concat();
        for address in addresses {
            let sockets = BTreeSet::from_iter(record_of(&address).sockets);
            if !sockets.is_empty() && memo.addresses.get(&address) != Some(&sockets) {
                memo.addresses.insert(address, sockets);
                has_changed = true;
            }
        }
        if let Some(dir) = file.parent().filter(|_| has_changed) {
            let text = toml::to_string(&memo).expect("it holds only strings and a number");
            // Without the note, the next start only has to wait for the name servers.
            let _ = files::make_dir(dir, files::PRIVATE)
                .and_then(|()| files::write_private(file, text.as_bytes()));
        }
        tokio::select! {
            _ = records.changed() => {}
            Ok(()) = masters.changed() => {}
        }
    }
}

impl Record {
    fn trouble(&self) -> Option<String> {
        match (self.sockets.first(), &self.failure, self.lookup) {
            (None, Some(failure), _) => Some(format!("DNS cannot resolve its name ({failure})")),
            (None, None, Lookup::Begun(_)) => Some("DNS has not answered for its name".into()),
            (Some(last), Some(failure), _) => Some(format!(
                "DNS cannot resolve its name ({failure}), and it does not answer at {last}, where it last was"
            )),
            (_, None, _) => None,
        }
    }
}

fn record_of(address: &str) -> Record {
    RECORDS.borrow().get(address).cloned().unwrap_or_default()
}

/// Waits until no lookup is under way, it has taken `limit`, or the record is `enough`. It gives the record.
async fn await_lookup(address: &str, limit: Duration, enough: fn(&Record) -> bool) -> Record {
    if let Lookup::Begun(begun) = record_of(address).lookup {
        let is_over = |record: &Record| !matches!(record.lookup, Lookup::Begun(at) if at == begun);
        let mut records = RECORDS.subscribe();
        let done = records.wait_for(|all| all.get(address).is_none_or(|it| is_over(it) || enough(it)));
        drop(timeout_at(begun + limit, done).await);
    }
    record_of(address)
}

/// Starts a lookup, unless one is under way or has only just ended.
fn begin_lookup(address: &str) {
    let is_due = RECORDS.send_if_modified(|records| {
        let lookup = &mut records.entry(address.into()).or_default().lookup;
        let is_due = match lookup {
            Lookup::NotBegun => true,
            Lookup::Begun(_) => false,
            Lookup::Ended(at) => at.elapsed() >= FRESH,
        };
        if is_due {
            *lookup = Lookup::Begun(Instant::now());
        }
        is_due
    });
    if is_due {
        // On one of Tokio's threads it would hold up the disk's work, and the runtime's shutdown.
        let own = address.to_owned();
        let look_up = move || end_lookup(&own, own.to_socket_addrs().map(Vec::from_iter));
        if let Err(error) = std::thread::Builder::new().name("tender-lookup".into()).spawn(look_up) {
            end_lookup(address, Err(error));
        }
    }
}

fn end_lookup(address: &str, outcome: io::Result<Vec<SocketAddr>>) {
    let failure = outcome.as_ref().err().map(ToString::to_string);
    match (&failure, record_of(address).failure) {
        (Some(failure), None) => {
            info!(
                "DNS cannot resolve {address} ({failure}); its last known address is used, if there is one"
            );
        }
        (None, Some(_)) => info!("DNS resolves {address} again"),
        _ => {}
    }
    RECORDS.send_modify(|records| {
        let record = records.entry(address.into()).or_default();
        (record.failure, record.lookup) = (failure, Lookup::Ended(Instant::now()));
        if let Ok(sockets) = outcome {
            record.sockets = sockets;
        }
    });
}
