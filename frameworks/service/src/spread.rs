//! Spreading copies over the values of an attribute, as far as there is room.
//!
//! A scheduler does not see the cluster, so it asks in turn: for a value that has no copy, for those with the fewest,
//! and at last for any agent.

use std::collections::{BTreeMap, BTreeSet};

use tender_sdk::{Attributes, Constraint, Name};

/// A demand is limited in size, so a long list of values is cut.
const LIST_BYTES: usize = 4096;

pub(super) struct Spread {
    key: Option<Name>,
    copies: BTreeMap<Name, u32>,
    are_unused_full: bool,
    full: BTreeSet<Name>,
}

impl Spread {
    pub(super) fn new(key: Option<Name>) -> Self {
        Spread { key, copies: BTreeMap::new(), are_unused_full: false, full: BTreeSet::new() }
    }

    pub(super) fn value_of(&self, agent_name: &str, attributes: &Attributes) -> Option<Name> {
        let key = self.key.as_ref()?.as_str();
        attributes.get(key).or((key == "name").then_some(agent_name))?.parse().ok()
    }

    pub(super) fn recount(&mut self, values: impl IntoIterator<Item = Name>) {
        self.copies.clear();
        values.into_iter().for_each(|value| self.add(value));
    }

    pub(super) fn add(&mut self, value: Name) {
        *self.copies.entry(value).or_default() += 1;
    }

    /// Where the next copy is to go; nothing if anywhere.
    pub(super) fn constraints(&self) -> Vec<Constraint> {
        let Some(key) = self.key.clone() else { return Vec::new() };
        match self.least_used() {
            _ if !self.are_unused_full => {
                vec![Constraint::Has(key.clone()), Constraint::IsNot(key, cut(self.copies.keys()))]
            }
            values if values.is_empty() => Vec::new(),
            values => vec![Constraint::Is(key, values)],
        }
    }

    /// Whether an agent that meets the constraints is as good as they were meant to ask.
    pub(super) fn suits(&self, value: Option<&Name>) -> bool {
        self.are_unused_full || value.is_none_or(|value| !self.copies.contains_key(value))
    }

    /// The constraints have found no room.
    pub(super) fn relax(&mut self) {
        if std::mem::replace(&mut self.are_unused_full, true) {
            self.full.extend(self.least_used());
        }
    }

    /// Room may have come free since.
    pub(super) fn tighten(&mut self) {
        (self.are_unused_full, self.full) = Default::default();
    }

    fn least_used(&self) -> Vec<Name> {
        let open = || self.copies.iter().filter(|(value, _)| !self.full.contains(*value));
        let fewest = open().map(|(_, copies)| copies).min();
        cut(open().filter(|&(_, copies)| Some(copies) == fewest).map(|(value, _)| value))
    }
}

fn cut<'a>(values: impl Iterator<Item = &'a Name>) -> Vec<Name> {
    let mut bytes = 0;
    let fits = |value: &&Name| {
        bytes += value.as_str().len() + 1;
        bytes <= LIST_BYTES
    };
    values.take_while(fits).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_asks_for_unused_values_then_for_the_least_used_then_for_any() {
        let mut spread = Spread::new("rack".parse().ok());
        spread.recount(["a", "b", "b", "c"].map(|value| value.parse().unwrap()));
        let mut ask = || {
            let constraints: Vec<_> = spread.constraints().iter().map(Constraint::to_string).collect();
            spread.relax();
            constraints.join(" ")
        };
        assert_eq!([ask(), ask(), ask(), ask()], ["rack rack!=a,b,c", "rack=a,c", "rack=b", ""]);
    }
}
