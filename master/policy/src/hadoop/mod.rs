//! Hadoop's and Spark's scheduler files, translated into Tender's TOML, which is all that the master stores.
//!
//! `allocations` reads the fair schedulers' files, and `capacity` the Capacity Scheduler's. What does not carry
//! over becomes a note.

mod acl;
mod allocations;
mod capacity;
mod element;
mod placement_rules;
mod resources;

use std::fmt::Display;

use anyhow::{Result, bail, ensure};
use tender_protocol::text::Text;
use tender_protocol::{Amount, Kind, PoolPath, Resources};

use crate::file::{CONVERTED, Document, ModuleName, PolicyFile, PoolTable};
use crate::values::{PoolKey, UserKey};
use element::Element;

pub(super) use element::Properties;

/// The limit on a document's notes, which is more than any person reads.
const MOST_NOTES: usize = 1000;

/// A policy as it is being translated.
#[derive(Default)]
struct Import {
    file: PolicyFile,
    /// What did not carry over, each with the line that it is about, or 0.
    notes: Vec<(u64, String)>,
}

/// The name of an order, for a file that has no text yet.
fn module_name(name: &str) -> Option<ModuleName> {
    Some(ModuleName::new(0..0, name.into()))
}

impl Import {
    /// The table for a pool, or for the defaults below one. It is added if there is none.
    fn pool(&mut self, key: PoolKey) -> &mut PoolTable {
        self.file.pools.entry(Text(key)).or_default()
    }

    /// Sets the defaults for the pools below `parent`, unless the table is empty.
    fn set_defaults(&mut self, parent: Option<PoolPath>, defaults: PoolTable) {
        if defaults != PoolTable::default() {
            *self.pool(PoolKey::below(parent)) = defaults;
        }
    }

    /// Limits how many frameworks a user may run, to the count in `limit`.
    fn limit_user(&mut self, user: UserKey, limit: &Element) -> Result<()> {
        self.file.users.entry(Text(user)).or_default().max_running = Some(limit.count()?.into());
        Ok(())
    }

    fn note(&mut self, about: &Element, what: impl Display) {
        self.notes.push((about.line, format!("line {}: {} {what}", about.line, about.name)));
    }

    fn ignore(&mut self, setting: &Element) {
        self.note(setting, "is ignored");
    }

    /// Adds a note that is about no line.
    fn remark(&mut self, text: impl Into<String>) {
        self.notes.push((0, text.into()));
    }

    fn note_preemption_is_off(&mut self, switch: &str) {
        self.remark(format!(
            "preemption is off, as in Hadoop, unless --hadoop-site names a file that sets {switch}"
        ));
    }
}

/// Translates a scheduler's file, whose format is told by its elements.
pub(super) fn import(xml: &[u8], site: Option<Properties>, slot: Option<&Resources>) -> Result<Document> {
    let root = Element::parse(xml)?;
    let mut site = site.unwrap_or_default();
    let mut import = Import::default();
    let slot = slot.cloned().unwrap_or_else(|| Resources::default().with(Kind::Cpus, Amount::whole(1)));
    ensure!(!slot.is_empty(), "the slot must hold some resource");
    let format = match root.name.as_str() {
        "allocations" => allocations::import(&root, &mut site, slot.quantities(), &mut import)?,
        "configuration" => capacity::import(Properties::of(root)?, &mut site, &mut import)?,
        other => bail!(
            "line {}: the root element is <{other}>, and not <allocations> or <configuration>",
            root.line
        ),
    };
    let prefixes = ["mapred.fairscheduler.", "yarn.scheduler.fair.", "yarn.resourcemanager.monitor."];
    for Element { name, line, .. } in site.rest() {
        if prefixes.iter().any(|prefix| name.starts_with(prefix)) {
            import.notes.push((u64::MAX, format!("line {line} of the site file: {name} is ignored")));
        }
    }

    import.notes.sort_by_key(|&(line, _)| line);
    let omitted = import.notes.len().checked_sub(MOST_NOTES + 1).map(|more| format!("and {} more", more + 1));
    let printable = |(_, note): (_, String)| note.replace(char::is_control, " ");
    let notes: Vec<_> = import.notes.into_iter().take(MOST_NOTES).map(printable).chain(omitted).collect();
    let comments: String = notes.iter().map(|note| format!("# - {note}\n")).collect();
    let text = format!("{CONVERTED}{format}.\n{comments}\n{}", toml::to_string(&import.file)?);
    Ok(Document { text, format, notes })
}
