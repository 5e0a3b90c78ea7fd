//! Why a framework waits.

use tender_protocol::{FrameworkId, Quantities, Resources, Time, User, Waiting};

use super::Allocator;
use crate::ledger::AgentSpec;
use crate::shapes::Need;

impl Allocator {
    /// Why the framework's first unmet demand is not being offered; nothing if it has none.
    pub fn why(&mut self, id: FrameworkId, now: Time) -> Option<Waiting> {
        let framework = self.frameworks.get(&id)?;
        let (demand, want) = framework.unmet().next()?;
        if framework.suppressed {
            return Some(Waiting::Suppressed);
        }
        if let Some(until) = framework.backed_off {
            return Some(Waiting::BackedOff(until.since(now)));
        }

        let shape = self.shapes.get(want.shape);
        // Proving a misfit takes a look at every agent, and a waiting framework asks again and again.
        let misfit = match &want.misfit {
            Some((version, misfit)) if *version == self.agents_version => misfit.clone(),
            _ => self.misfit(&shape.need, &framework.user),
        };
        let waiting = misfit.clone().unwrap_or_else(|| {
            match (self.best_agent(shape, |_, account| account.spec.serves(&framework.user)), &shape.need) {
                (Some(_), _) => Waiting::Declining,
                (None, Need::Task(resources, _)) => Waiting::Busy(resources.clone()),
                (None, Need::Anything) => Waiting::Busy(Resources::default()),
            }
        });
        self.frameworks.get_mut(&id)?.wants.get_mut(&demand)?.misfit = Some((self.agents_version, misfit));
        Some(waiting)
    }

    /// Why no agent could hold the need even if it were idle.
    fn misfit(&self, need: &Need, user: &User) -> Option<Waiting> {
        if self.index.len() == 0 {
            return Some(Waiting::NoAgents);
        }
        let (resources, constraints) = match need {
            Need::Anything => (&Resources::default(), &Vec::new()),
            Need::Task(resources, constraints) => (resources, constraints),
        };
        let connected = self.ledger.accounts().filter(|&(agent, _)| self.index.rank(agent).is_some());
        let is_admitted =
            |spec: &&AgentSpec| constraints.iter().all(|rule| rule.admits(&spec.name, &spec.attributes));
        let mut admitted = connected.map(|(_, account)| &account.spec).filter(is_admitted).peekable();
        if admitted.peek().is_none() {
            return Some(Waiting::Constraints(constraints.clone()));
        }

        let mut largest = None::<Quantities>;
        for spec in admitted.filter(|spec| spec.serves(user)) {
            if spec.total.contains(resources) {
                return None;
            }
            largest.get_or_insert_default().raise_to(spec.total.quantities());
        }
        let Some(largest) = largest else { return Some(Waiting::UserNotServed(user.clone())) };
        Some(match resources.quantities().iter().find(|(kind, needed)| *needed > largest.get(kind)) {
            Some((kind, needed)) => Waiting::TooLarge { largest: largest.get(&kind), kind, needed },
            None => Waiting::NoSuchCombination(resources.clone()),
        })
    }
}
