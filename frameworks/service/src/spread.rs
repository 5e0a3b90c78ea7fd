//! Spreading replicas over the values of an attribute, as far as there is capacity.
//!
//! A scheduler does not see the cluster, so it asks in turn: for a value that has no replica, for those with the fewest,
//! and at last for any agent.

use std::collections::{BTreeMap, BTreeSet};

use tender_sdk::{Attributes, Constraint, Name};

/// A demand is limited in size, so a long list of values is cut.
const LIST_BYTES: usize = 4096;

/// How many replicas each value of the attribute has, and which values have proved to be full.
#[derive(Default)]
pub(super) struct Spread {
    /// The attribute to spread over. Without one, replicas go anywhere.
    key: Option<Name>,
    replicas: BTreeMap<Name, u32>,
    /// Whether no capacity was found at the values that have no replica.
    are_unused_full: bool,
    /// The values with replicas at which no capacity was found.
    full: BTreeSet<Name>,
}

impl Spread {
    pub(super) fn new(key: Option<Name>) -> Self {
        Spread { key, ..Spread::default() }
    }

    /// An agent's value of the attribute. The key `name` stands for the agent's own name.
    pub(super) fn value_of(&self, agent_name: &str, attributes: &Attributes) -> Option<Name> {
        let key = self.key.as_ref()?.as_str();
        attributes.get(key).or((key == "name").then_some(agent_name))?.parse().ok()
    }

    /// Starts the count anew, from the value of each replica.
    pub(super) fn recount(&mut self, values: impl IntoIterator<Item = Name>) {
        self.replicas.clear();
        for value in values {
            self.add(value);
        }
    }

    pub(super) fn add(&mut self, value: Name) {
        *self.replicas.entry(value).or_default() += 1;
    }

    /// The constraints for the next replica, which are none if it may go anywhere.
    pub(super) fn constraints(&self) -> Vec<Constraint> {
        let Some(key) = self.key.clone() else { return Vec::new() };
        match self.least_used() {
            _ if !self.are_unused_full => {
                vec![Constraint::Has(key.clone()), Constraint::IsNot(key, truncated(self.replicas.keys()))]
            }
            values if values.is_empty() => Vec::new(),
            values => vec![Constraint::Is(key, values)],
        }
    }

    /// Whether an agent that meets the constraints is as good as they were meant to ask.
    pub(super) fn suits(&self, value: Option<&Name>) -> bool {
        self.are_unused_full || value.is_none_or(|value| !self.replicas.contains_key(value))
    }

    /// Settles for the next best values, because the constraints have found no capacity.
    pub(super) fn relax(&mut self) {
        if self.are_unused_full {
            self.full.extend(self.least_used());
        }
        self.are_unused_full = true;
    }

    /// Forgets which values were full, since capacity may have come free.
    pub(super) fn tighten(&mut self) {
        self.are_unused_full = false;
        self.full.clear();
    }

    /// The values with the fewest replicas, among those that are not full.
    fn least_used(&self) -> Vec<Name> {
        let open = || self.replicas.iter().filter(|(value, _)| !self.full.contains(*value));
        let fewest = open().map(|(_, replicas)| replicas).min();
        truncated(open().filter(|&(_, replicas)| Some(replicas) == fewest).map(|(value, _)| value))
    }
}

/// As many of the values as fit in a demand.
fn truncated<'a>(values: impl Iterator<Item = &'a Name>) -> Vec<Name> {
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
        let mut next = || {
            let constraints: Vec<_> = spread.constraints().iter().map(Constraint::to_string).collect();
            spread.relax();
            constraints.join(" ")
        };
        assert_eq!([next(), next(), next(), next()], ["rack rack!=a,b,c", "rack=a,c", "rack=b", ""]);
    }
}
