//! Hadoop's access lists. Passing that of a queue or of any queue above it is enough.

use std::collections::BTreeSet;

use anyhow::Result;
use tender_protocol::text::Text;

use super::Import;
use super::element::Element;
use crate::values::Who;

/// Who may submit to a queue.
#[derive(Clone, PartialEq)]
pub(super) struct Acl(BTreeSet<Who>);

impl Acl {
    /// The root queue's list, given its settings for submitting and for administering. With neither, it is open.
    pub(super) fn of_root(lists: &[&Element]) -> Result<Self> {
        if lists.is_empty() {
            return Ok(Acl([Who::Everyone].into()));
        }
        let mut acl = Acl(BTreeSet::new());
        for list in lists {
            acl.add(list)?;
        }
        Ok(acl)
    }

    /// The list of a queue inside this one, given its own settings.
    pub(super) fn of_child(&self, lists: &[&Element], import: &mut Import) -> Result<Self> {
        let mut acl = self.clone();
        for list in lists {
            if self.is_open() && list.text.trim() != "*" {
                import.note(list, "has no effect, as in Hadoop, since a queue above lets everyone in");
            }
            acl.add(list)?;
        }
        Ok(acl)
    }

    /// The `submit` for a pool whose parent has this list; nothing if inheriting does.
    pub(super) fn setting_below(&self, parent: Option<&Acl>) -> Option<Vec<Text<Who>>> {
        let is_inherited = parent.map_or(self.is_open(), |parent| parent == self);
        (!is_inherited).then(|| self.0.iter().cloned().map(Text).collect())
    }

    fn is_open(&self) -> bool {
        self.0.contains(&Who::Everyone)
    }

    /// Adds those whom a setting names. The first space parts users from groups, even if it is the first character.
    fn add(&mut self, list: &Element) -> Result<()> {
        let (users, groups) = list.text.split_once(' ').unwrap_or((&list.text, ""));
        for (names, mark) in [(users, ""), (groups, "@")] {
            for name in names.split(|c: char| c == ',' || c.is_whitespace()).filter(|name| !name.is_empty()) {
                let who = if name == "*" { Ok(Who::Everyone) } else { format!("{mark}{name}").parse() };
                self.0.insert(who.map_err(|why| list.error(why))?);
            }
        }
        if self.is_open() {
            self.0 = [Who::Everyone].into();
        }
        Ok(())
    }
}
