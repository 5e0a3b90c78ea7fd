//! Keeping a version's copies from the agents that could not start one, such as those that cannot run images.
//!
//! An agent that has no copy is the first choice of a spread, so it would otherwise be tried for ever.

use std::collections::BTreeSet;

use tender_sdk::{Constraint, Name};

/// If a copy can be started on none of so many agents, the fault is its own.
const MOST_EXCUSED: usize = 16;

#[derive(Default)]
pub(super) struct ExcludedAgents {
    version: u32,
    /// All that have been unable.
    tried: BTreeSet<Name>,
    /// Those of them that are left out of the demand.
    avoided: BTreeSet<Name>,
}

impl ExcludedAgents {
    /// A copy could not be started there. Says whether another agent may do better, so that it is no crash.
    pub(super) fn excuse(&mut self, version: u32, agent: Name) -> bool {
        if version != self.version {
            *self = ExcludedAgents { version, ..ExcludedAgents::default() };
        }
        let is_new = self.tried.len() < MOST_EXCUSED && self.tried.insert(agent.clone());
        let was_avoided = self.tried.contains(&agent) && !self.avoided.insert(agent);
        is_new || was_avoided
    }

    pub(super) fn constraint(&self, version: u32) -> Option<Constraint> {
        let key = "name".parse().expect("that is a name");
        (version == self.version && !self.avoided.is_empty())
            .then(|| Constraint::IsNot(key, self.avoided.iter().cloned().collect()))
    }

    /// No other agent has room.
    pub(super) fn relax(&mut self) {
        self.avoided.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_to_start_is_a_crash_once_there_is_no_other_agent_to_try() {
        let (mut shunned, agent) = (ExcludedAgents::default(), || "a".parse().unwrap());
        assert!(shunned.excuse(1, agent()) && shunned.excuse(1, agent()));
        assert_eq!([1, 2].map(|version| shunned.constraint(version).is_some()), [true, false]);
        shunned.relax();
        assert_eq!((shunned.constraint(1), shunned.excuse(1, agent())), (None, false));
        assert!(shunned.constraint(1).is_some() && shunned.excuse(2, agent()));
    }
}
