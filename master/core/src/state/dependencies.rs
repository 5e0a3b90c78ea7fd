//! Detached frameworks that wait for others to end.
//!
//! A driver's `after` holds only frameworks that are live. The command that ends one also settles all that wait for
//! it, so no election can fall in between.

use std::collections::{BTreeMap, VecDeque};

use tender_protocol::messages::submission::Dependency;
use tender_protocol::messages::views::Ending;
use tender_protocol::{FrameworkId, Refusal};

use super::{Change, Registry};

impl Registry {
    pub(super) fn reindex_dependents(&mut self) {
        let pairs = self.frameworks.keys().flat_map(|&id| self.awaited_by(id).map(move |other| (other, id)));
        self.dependents = pairs.collect();
    }

    /// The live frameworks that this one waits for.
    pub(crate) fn awaited_by(&self, id: FrameworkId) -> impl Iterator<Item = FrameworkId> {
        let driver = self.frameworks.get(&id).and_then(|framework| framework.driver());
        driver.into_iter().flat_map(|driver| driver.after.keys().copied())
    }

    pub(super) fn dependents_of(&self, id: FrameworkId) -> impl Iterator<Item = FrameworkId> {
        self.dependents.range((id, FrameworkId(0))..=(id, FrameworkId(u64::MAX))).map(|&(_, waiter)| waiter)
    }

    /// Takes the frameworks that have ended out of a new framework's dependencies, and gives one that has let it down.
    pub(super) fn drop_ended(
        &self,
        after: &mut BTreeMap<FrameworkId, Dependency>,
    ) -> Result<Option<FrameworkId>, Refusal> {
        let mut unmet = None;
        for (id, dependency) in std::mem::take(after) {
            match self.frameworks.get(&id).map(|framework| framework.ending) {
                Some(None) => _ = after.insert(id, dependency),
                Some(Some(ending)) if dependency.is_met_by(ending) => {}
                Some(Some(_)) => unmet = unmet.or(Some(id)),
                None if self.has_issued(id) && dependency == Dependency::AnyEnd => {}
                // The submitter has left out those whose success only the history knows of.
                None if self.has_issued(id) => unmet = unmet.or(Some(id)),
                None => _ = self.live_framework(id)?,
            }
        }
        Ok(unmet)
    }

    /// Ends a live framework, and in turn all that have waited for its success in vain.
    pub(super) fn end_framework(&mut self, id: FrameworkId, ending: Ending) -> Change {
        // A queue, since a chain of frameworks can be too long for the stack.
        let (mut ends, mut changes) = (VecDeque::from([(id, ending)]), Vec::new());
        while let Some((id, ending)) = ends.pop_front() {
            if self.live_framework(id).is_err() {
                continue;
            }
            for other in Vec::from_iter(self.awaited_by(id)) {
                self.dependents.remove(&(other, id));
            }
            self.note_end_of_run(id, ending);
            changes.push(self.retire_framework(id, ending));
            for waiter in Vec::from_iter(self.dependents_of(id)) {
                self.dependents.remove(&(id, waiter));
                match self.settle(waiter, id, ending) {
                    Ok(change) => changes.push(change),
                    Err(ending) => ends.push_back((waiter, ending)),
                }
            }
        }
        Change::Several(changes)
    }

    /// Tells a framework of the end of one that it waits for. The error is how it must end itself.
    fn settle(&mut self, waiter: FrameworkId, ended: FrameworkId, ending: Ending) -> Result<Change, Ending> {
        let version = self.version;
        let framework = self.live_framework_mut(waiter).expect("only live frameworks wait");
        let (user, before) = (framework.user.clone(), framework.submitted_bytes(version));
        let driver = framework.detached.as_mut().and_then(|detached| detached.driver.as_mut());
        let after = &mut driver.expect("only detached frameworks wait").after;
        if !after[&ended].is_met_by(ending) {
            return Err(Ending::Cancelled(ended));
        }
        after.remove(&ended);
        let change = if after.is_empty() { Change::DependenciesMet(waiter) } else { Change::Nothing };
        let now = framework.submitted_bytes(version);
        self.charge_submission(&user, before, now).expect("less is always allowed");
        Ok(change)
    }
}
