//! Who changed what: a line of JSON for each request that could change the cluster, or hands out its key.

mod actions;

use std::fs::File;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Map, Value};
use tender_protocol::io::{Clock, blocking, lock};
use tender_protocol::messages::request::Answer;
use tender_protocol::{Digest, Refusal, Time};
use tracing::{error, info};

use crate::json::timestamp;
use crate::registry::Registry;

pub(crate) use actions::Action;

const FORMAT: u32 = 1;
/// Any token can be refused, and must not be able to fill the disk that way.
const REFUSALS_PER_MINUTE: u32 = 60;

pub(crate) struct AuditLog {
    path: PathBuf,
    refusals: Mutex<Refusals>,
}

/// The default is a master itself.
#[derive(Default, Serialize)]
pub(crate) struct Actor {
    token: Option<String>,
    kind: Option<&'static str>,
    user: Option<String>,
    /// The other end of the QUIC connection.
    from: Option<SocketAddr>,
    /// Whom that says it speaks for. A master does so for its HTTP clients.
    http_client: Option<SocketAddr>,
}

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
    refusals_left_out: Option<u64>,
}

#[derive(Default)]
struct Refusals {
    since: Time,
    written: u32,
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

impl Refusals {
    /// If the entry is to be written, how many have been left out since the last.
    fn admit(&mut self, is_refusal: bool, now: Time) -> Option<u64> {
        if now.since(self.since) >= Duration::from_secs(60) {
            (self.since, self.written) = (now, 0);
        }
        if is_refusal && self.written == REFUSALS_PER_MINUTE {
            self.left_out += 1;
            return None;
        }
        self.written += u32::from(is_refusal);
        Some(std::mem::take(&mut self.left_out))
    }
}

impl AuditLog {
    pub(crate) fn new(path: PathBuf) -> Self {
        AuditLog { path, refusals: Mutex::default() }
    }

    /// A failure to write is logged, and stops nothing: the change has been made.
    pub(crate) async fn record(&self, by: Actor, action: Action, answer: &Answer) {
        let (now, refusal) = (Clock::start().now(), answer.as_ref().err());
        let outcome = match refusal {
            None => "done",
            Some(Refusal::Unavailable(_)) => "unknown",
            Some(_) => "refused",
        };
        let Some(left_out) = lock(&self.refusals).admit(outcome == "refused", now) else { return };
        let Action { name, details } = action.with_result(answer);
        let (error, refusals_left_out) =
            (refusal.map(ToString::to_string), Some(left_out).filter(|&it| it > 0));
        let entry = Entry {
            format: FORMAT,
            time: timestamp(now),
            action: name,
            details,
            outcome,
            error,
            by,
            refusals_left_out,
        };
        let (line, path) = (serde_json::to_string(&entry).expect("its keys are strings"), self.path.clone());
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
    fn a_flood_of_refusals_is_counted_and_keeps_no_change_out() {
        let (mut refusals, later) = (Refusals::default(), Time(0) + Duration::from_secs(60));
        assert_eq!((0..100).filter_map(|_| refusals.admit(true, Time(0))).count(), 60);
        assert_eq!(
            [(false, Time(0)), (true, Time(0)), (true, later)].map(|(it, at)| refusals.admit(it, at)),
            [Some(40), None, Some(1)]
        );
    }
}
