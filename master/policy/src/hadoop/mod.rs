//! Hadoop's and Spark's scheduler files, translated into Tender's.

mod acl;
mod allocations;
mod capacity;
mod element;
mod placement_rules;
mod properties;
mod resources;

use std::fmt::Display;

use anyhow::{Result, bail, ensure};
use tender_protocol::{Amount, Kind, Resources};

use super::Document;
use super::file::PolicyFile;
use element::Element;

pub(super) use placement_rules::path_of;
pub(super) use properties::Properties;

/// More than any person reads.
const MOST_NOTES: usize = 1000;

/// A policy as it is being translated.
#[derive(Default)]
struct Import {
    file: PolicyFile,
    /// With the line that each is about, or 0.
    notes: Vec<(u64, String)>,
}

impl Import {
    fn note(&mut self, about: &Element, what: impl Display) {
        self.notes.push((about.line, format!("line {}: {} {what}", about.line, about.name)));
    }

    fn ignore(&mut self, setting: &Element) {
        self.note(setting, "is ignored");
    }

    fn remark(&mut self, text: impl Into<String>) {
        self.notes.push((0, text.into()));
    }

    fn note_preemption_is_off(&mut self, switch: &str) {
        self.remark(format!(
            "preemption is off, as in Hadoop, unless --hadoop-site names a file that sets {switch}"
        ));
    }
}

pub(super) fn import(xml: &[u8], site: Option<Properties>, slot: Option<&Resources>) -> Result<Document> {
    let (root, mut site, mut import) = (Element::parse(xml)?, site.unwrap_or_default(), Import::default());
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
    let is_for_schedulers = |name: &str| {
        ["mapred.fairscheduler.", "yarn.scheduler.fair.", "yarn.resourcemanager.monitor."]
            .iter()
            .any(|it| name.starts_with(it))
    };
    for setting in site.rest().filter(|setting| is_for_schedulers(&setting.name)) {
        import
            .notes
            .push((u64::MAX, format!("line {} of the site file: {} is ignored", setting.line, setting.name)));
    }

    import.notes.sort_by_key(|&(line, _)| line);
    let omitted = import.notes.len().checked_sub(MOST_NOTES + 1).map(|more| format!("and {} more", more + 1));
    let printable = |(_, note): (_, String)| note.replace(char::is_control, " ");
    let notes: Vec<_> = import.notes.into_iter().take(MOST_NOTES).map(printable).chain(omitted).collect();
    let comments: String = notes.iter().map(|note| format!("# - {note}\n")).collect();
    let text = format!("# Converted from {format}.\n{comments}\n{}", toml::to_string(&import.file)?);
    Ok(Document { text, format, notes })
}
