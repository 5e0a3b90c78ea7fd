//! The registry on disk: a snapshot, and the log of the commands since.
//!
//! redb holds only integers and bytes, since its own encodings of richer types change between releases.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use redb::{Database, ReadableTable, TableDefinition};
use tender_protocol::codec;

use crate::registry::{Command, Registry};

/// Rises with any change to the stored types but a new variant of [`Command`].
const FORMAT: u64 = 1;
/// A snapshot replaces the log at every multiple of this index.
const SNAPSHOT_EVERY: u64 = 4096;

const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
/// From an index to the command with that index.
const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");
/// From an index to the registry after the command with that index. It has at most one row.
const SNAPSHOT: TableDefinition<u64, &[u8]> = TableDefinition::new("snapshot");

pub(crate) struct Store {
    database: Database,
    /// The store's own copy, so that a snapshot does not hold up the core.
    registry: Registry,
    last_index: u64,
}

impl Store {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        Self::read(path).with_context(|| format!("cannot open the store {}", path.display()))
    }

    fn read(path: &Path) -> Result<Self> {
        File::options().append(true).create(true).mode(0o600).open(path)?;
        let database = Database::builder().set_cache_size(1 << 20).create(path)?;
        let (mut registry, mut last_index) = (Registry::default(), 0);
        // Writing makes the tables of a new store. Nothing is committed: the first append does that.
        let transaction = database.begin_write()?;
        let format = transaction.open_table(META)?.get("format")?.map_or(FORMAT, |format| format.value());
        ensure!(
            format <= FORMAT,
            "it has format {format}, from a newer release; this one reads format {FORMAT}"
        );
        if let Some((index, snapshot)) = transaction.open_table(SNAPSHOT)?.last()? {
            (last_index, registry) = (index.value(), codec::decode_stored(snapshot.value())?);
        }
        for entry in transaction.open_table(LOG)?.iter()? {
            let (index, command) = entry?;
            last_index = index.value();
            let command = codec::decode_stored(command.value())
                .with_context(|| format!("command {last_index} is damaged, or from a newer release"))?;
            // A refusal was the outcome then, too.
            let _ = registry.apply(command);
        }
        transaction.abort()?;
        Ok(Store { database, registry, last_index })
    }

    pub(crate) fn registry(&self) -> &Registry {
        &self.registry
    }

    /// Makes the commands durable, all in one commit. After an error the store must not be used again.
    pub(crate) fn append(&mut self, commands: impl IntoIterator<Item = Command>) -> Result<()> {
        let transaction = self.database.begin_write()?;
        transaction.open_table(META)?.insert("format", FORMAT)?;
        let (mut log, mut snapshots) = (transaction.open_table(LOG)?, transaction.open_table(SNAPSHOT)?);
        for command in commands {
            self.last_index += 1;
            log.insert(self.last_index, codec::encode(&command).as_slice())?;
            let _ = self.registry.apply(command);
            if self.last_index.is_multiple_of(SNAPSHOT_EVERY) {
                log.retain(|_, _| false)?;
                snapshots.retain(|_, _| false)?;
                snapshots.insert(self.last_index, codec::encode(&self.registry).as_slice())?;
            }
        }
        drop((log, snapshots));
        transaction.commit().context("cannot write to the store")
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use redb::{ReadableDatabase, ReadableTableMetadata};
    use tender_protocol::messages::agent::AgentInfo;
    use tender_protocol::messages::request::{Override, Rights};
    use tender_protocol::messages::views::Ending;
    use tender_protocol::{AgentId, Digest, FrameworkId, Priority, Tenure, Term, Time, TokenId};

    use super::*;
    use crate::registry::{StoredFramework, Token};

    fn every_command() -> Vec<Command> {
        let token = |byte| Token { digest: Digest([byte; 32]), rights: Rights::Viewer, created: Time(5) };
        let info = AgentInfo {
            name: "a".parse().unwrap(),
            host: "h".parse().unwrap(),
            total: "cpus:1".parse().unwrap(),
            attributes: "r:1".parse().unwrap(),
            only_user: None,
            sandboxes: "/s".into(),
        };
        let framework = StoredFramework {
            name: "f".parse().unwrap(),
            user: "u".parse().unwrap(),
            pool: "p".parse().unwrap(),
            failover_timeout: Duration::from_secs(60),
            submitted: Time(6),
            incarnation: 1,
            ending: None,
            priority: Priority::High,
            moved_to: None,
            reprioritised: None,
        };
        vec![
            Command::Elected,
            Command::CreateToken(token(1)),
            Command::CreateToken(token(2)),
            Command::RevokeToken(TokenId(1)),
            Command::AdmitAgent { key: Digest([3; 32]), info: Box::new(info), forgetful: false },
            Command::LoseAgent(Tenure { agent: AgentId(1), epoch: 1 }),
            Command::AddFramework(framework),
            Command::SetPolicy { text: "#".into(), file: Some(Digest([4; 32])) },
            Command::Override(Override::Pool(FrameworkId(1), "q".parse().ok())),
            Command::Override(Override::Priority(FrameworkId(1), Some(Priority::Low))),
            Command::Override(Override::Order("q".parse().ok(), "fifo".parse().ok())),
            Command::EndFramework(FrameworkId(1), Ending::Killed),
        ]
    }

    #[test]
    fn the_stored_format_is_unchanged() {
        let mut registry = Registry::default();
        let mut lines = Vec::new();
        for command in every_command() {
            lines.push(hex::encode(codec::encode(&command)));
            registry.apply(command).unwrap();
        }
        lines.push(hex::encode(codec::encode(&registry)));
        assert_eq!(lines.join("\n"), include_str!("../golden/store-1.hex").trim_end());
    }

    #[test]
    fn it_opens_as_it_was_left_and_its_log_stays_short() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("store");
        let mut store = Store::open(&path).unwrap();
        store.append(every_command()).unwrap();
        store.append(vec![Command::Elected; SNAPSHOT_EVERY as usize]).unwrap();
        let before = store.registry().clone();
        drop(store);

        let store = Store::open(&path).unwrap();
        assert_eq!((store.registry(), before.term), (&before, Term(SNAPSHOT_EVERY + 1)));
        let log = store.database.begin_read().unwrap().open_table(LOG).unwrap();
        assert_eq!(log.len().unwrap(), every_command().len() as u64);
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("store");
        let database = Database::create(&path).unwrap();
        let transaction = database.begin_write().unwrap();
        transaction.open_table(META).unwrap().insert("format", FORMAT + 1).unwrap();
        transaction.commit().unwrap();
        drop(database);
        let error = Store::open(&path).err().unwrap();
        assert!(format!("{error:#}").contains("format 2, from a newer release"), "{error:#}");
    }
}
