//! Who changed what: a line of JSON for each request that could change the cluster, or hands out its key.

mod actions;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Map, Value};
use tender_core::state::Registry;
use tender_protocol::messages::request::{Answer, Rights};
use tender_protocol::{Digest, Refusal, Time};
use tender_sys::{Clock, blocking, lock};
use tracing::{error, info};

pub(crate) use actions::Action;

const FORMAT: u32 = 1;
/// The rate limit for each token but an operator's, so that no user can fill the disk.
const ENTRIES_PER_MINUTE: u32 = 600;

/// The file `audit.log` in the data directory.
pub(crate) struct AuditLog {
    path: PathBuf,
    budget: Mutex<Budget>,
}

/// Who made a request. The default is a master itself.
#[derive(Default, Serialize)]
pub(crate) struct Actor {
    token: Option<String>,
    kind: Option<&'static str>,
    user: Option<String>,
    /// The other end of the QUIC connection.
    from: Option<SocketAddr>,
    /// The HTTP client for which the peer says that it speaks, as a master's gateway does.
    http_client: Option<SocketAddr>,
}

/// One line of the log.
#[derive(Serialize)]
struct Entry {
    format: u32,
    time: String,
    action: &'static str,
    #[serde(flatten)]
    details: Map<String, Value>,
    outcome: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    by: Actor,
    #[serde(skip_serializing_if = "Option::is_none")]
    entries_left_out: Option<u64>,
}

/// How many entries each token has caused in the present minute.
#[derive(Default)]
struct Budget {
    since: Time,
    written: BTreeMap<String, u32>,
    left_out: u64,
}

impl Actor {
    pub(crate) fn new(
        registry: &Registry,
        token: &Digest,
        from: SocketAddr,
        http_client: Option<SocketAddr>,
    ) -> Self {
        let (id, rights) = registry.token_with(token).unzip();
        Actor {
            token: id.map(|id| id.to_string()),
            kind: rights.map(|rights| rights.kind()),
            user: rights.and_then(|rights| rights.user()).map(ToString::to_string),
            from: Some(from),
            http_client,
        }
    }
}

impl Budget {
    /// Counts an entry. If it is to be written, gives how many have been left out since the last.
    fn admit(&mut self, by: &Actor, now: Time) -> Option<u64> {
        if now.since(self.since) >= Duration::from_secs(60) {
            self.since = now;
            self.written.clear();
        }
        if let Some(token) = by.token.clone().filter(|_| by.kind != Some(Rights::Operator.kind())) {
            let written = self.written.entry(token).or_default();
            if *written == ENTRIES_PER_MINUTE {
                self.left_out += 1;
                return None;
            }
            *written += 1;
        }
        Some(std::mem::take(&mut self.left_out))
    }
}

impl AuditLog {
    pub(crate) fn new(path: PathBuf) -> Self {
        AuditLog { path, budget: Mutex::default() }
    }

    /// Appends an entry. A failure to write is logged, and stops nothing: the change has been made.
    pub(crate) async fn record(&self, by: Actor, action: Action, answer: &Answer) {
        let now = Clock::start().now();
        let refusal = answer.as_ref().err();
        let outcome = match refusal {
            None => "done",
            Some(Refusal::Unavailable(_)) => "unknown",
            Some(_) => "refused",
        };
        let Some(left_out) = lock(&self.budget).admit(&by, now) else { return };
        let Action { name, details } = action.with_result(answer);
        let entry = Entry {
            format: FORMAT,
            time: humantime::format_rfc3339_millis(now.into()).to_string(),
            action: name,
            details,
            outcome,
            error: refusal.map(ToString::to_string),
            by,
            entries_left_out: (left_out > 0).then_some(left_out),
        };
        let line = serde_json::to_string(&entry).expect("its keys are strings");
        let path = self.path.clone();
        info!("audit: {line}");
        // It is opened anew each time, so that it can be rotated by renaming.
        let append = move || -> io::Result<()> {
            let mut file = File::options().append(true).create(true).mode(0o600).open(path)?;
            file.write_all((line + "\n").as_bytes())?;
            file.sync_data()
        };
        if let Err(cause) = blocking(append).await {
            error!("cannot write to {}: {cause}", self.path.display());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_tokens_flood_is_counted_and_keeps_no_other_out() {
        let actor =
            |token: &str, kind| Actor { token: Some(token.into()), kind: Some(kind), ..Actor::default() };
        let (mut budget, later) = (Budget::default(), Time(0) + Duration::from_secs(60));
        let mut flood = |by: Actor| (0..1000).filter_map(|_| budget.admit(&by, Time(0))).count();
        assert_eq!([actor("tk-1", "operator"), actor("tk-2", "user")].map(&mut flood), [1000, 600]);
        let entries = [("tk-3", Time(0)), ("tk-2", Time(0)), ("tk-2", later)];
        assert_eq!(
            entries.map(|(token, at)| budget.admit(&actor(token, "user"), at)),
            [Some(400), None, Some(1)]
        );
    }
}
