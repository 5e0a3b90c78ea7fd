//! Declaring the scheduler's demand for executors to the master.

use tender_sdk::{Constraint, Demand, DemandId, Error, Resources, Scheduler};

use crate::scheduler::ExecutorDemand;

/// The two demands that stand for an [`ExecutorDemand`].
pub(super) struct Demands {
    /// The resources of one executor.
    pub(super) shape: Resources,
    /// The demand for one executor on an agent whose files no executor can read.
    required: DemandId,
    /// The demand for all other executors.
    general: DemandId,
    /// The agents that the master was last told of.
    declared: ExecutorDemand,
}

impl Demands {
    pub(super) fn declare(scheduler: &Scheduler, shape: Resources) -> Result<Self, Error> {
        let nothing = || scheduler.declare(Demand::new(0, shape.clone()));
        // The master serves a framework's demands in the order in which they were declared.
        let (required, general) = (nothing()?, nothing()?);
        Ok(Demands { shape, required, general, declared: ExecutorDemand::default() })
    }

    /// Brings the master's demands up to date. Demand is a level, so this may be called as often as is convenient.
    pub(super) fn update(&mut self, scheduler: &Scheduler, wanted: ExecutorDemand) -> Result<(), Error> {
        let (general, required) = (wanted.executors as u64, u64::from(!wanted.required.is_empty()));
        if required > 0 && wanted.required != self.declared.required {
            let only_there = Constraint::Is("name".parse()?, wanted.required.clone());
            let demand = Demand::new(required, self.shape.clone()).constraint(only_there);
            scheduler.redeclare(self.required, demand)?;
            self.declared.required = wanted.required;
        }
        if general > 0 && wanted.preferred != self.declared.preferred {
            let names = wanted.preferred.iter().map(|name| name.as_str());
            let demand = names.fold(Demand::new(general, self.shape.clone()), Demand::prefer);
            scheduler.redeclare(self.general, demand)?;
            self.declared.preferred = wanted.preferred;
        }
        scheduler.want(self.required, required);
        scheduler.want(self.general, general);
        Ok(())
    }
}
