//! Keeping a version's replicas from the agents that could not start one, such as those that cannot run images.
//!
//! An agent that has no replica is the first choice of a spread, so it would otherwise be tried for ever.

use std::collections::BTreeSet;

use tender_framework_base::{MAX_EXCLUDED_AGENTS, excluding};
use tender_sdk::{Constraint, Name};

/// The agents that could not start a replica of one version.
#[derive(Default)]
pub(super) struct Exclusions {
    version: u32,
    /// Every agent that has failed to start a replica.
    failed: BTreeSet<Name>,
    /// The failed agents that the demand leaves out.
    excluded: BTreeSet<Name>,
}

impl Exclusions {
    /// Excludes an agent that could not start a replica. Says whether another agent may do better, so that the failure
    /// is no crash.
    pub(super) fn excuse(&mut self, version: u32, agent: Name) -> bool {
        if version != self.version {
            *self = Exclusions { version, ..Exclusions::default() };
        }
        let is_new = self.failed.len() < MAX_EXCLUDED_AGENTS && self.failed.insert(agent.clone());
        let was_excluded = self.failed.contains(&agent) && !self.excluded.insert(agent);
        is_new || was_excluded
    }

    /// The constraint that keeps this version off the excluded agents, if there are any.
    pub(super) fn constraint(&self, version: u32) -> Option<Constraint> {
        let applies = version == self.version && !self.excluded.is_empty();
        applies.then(|| excluding(self.excluded.iter().cloned().collect()))
    }

    /// Admits the excluded agents again, because no other has capacity.
    pub(super) fn relax(&mut self) {
        self.excluded.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_to_start_is_a_crash_once_there_is_no_other_agent_to_try() {
        let mut exclusions = Exclusions::default();
        let agent = || "a".parse().unwrap();
        assert!(exclusions.excuse(1, agent()) && exclusions.excuse(1, agent()));
        assert_eq!([1, 2].map(|version| exclusions.constraint(version).is_some()), [true, false]);
        exclusions.relax();
        assert_eq!((exclusions.constraint(1), exclusions.excuse(1, agent())), (None, false));
        assert!(exclusions.constraint(1).is_some() && exclusions.excuse(2, agent()));
    }
}
