//! Stating the scheduler's wish for executors to the master.

use tender_sdk::{Constraint, Demand, DemandId, Error, Resources, Scheduler};

use crate::scheduler::ExecutorDemand;

pub(super) struct Demands {
    pub(super) shape: Resources,
    required: DemandId,
    general: DemandId,
    stated: ExecutorDemand,
}

impl Demands {
    pub(super) fn declare(scheduler: &Scheduler, shape: Resources) -> Result<Self, Error> {
        let nothing = || scheduler.declare(Demand::new(0, shape.clone()));
        // The master serves a framework's demands in the order in which they were declared.
        let (required, general) = (nothing()?, nothing()?);
        Ok(Demands { shape, required, general, stated: ExecutorDemand::default() })
    }

    /// Demand is a level, so this may be called as often as is convenient.
    pub(super) fn state(&mut self, scheduler: &Scheduler, wish: ExecutorDemand) -> Result<(), Error> {
        let (general, required) = (wish.executors as u64, u64::from(!wish.required.is_empty()));
        if required > 0 && wish.required != self.stated.required {
            let only_there = Constraint::Is("name".parse()?, wish.required.clone());
            scheduler
                .redeclare(self.required, Demand::new(required, self.shape.clone()).constraint(only_there))?;
            self.stated.required = wish.required;
        }
        if general > 0 && wish.preferred != self.stated.preferred {
            let names = wish.preferred.iter().map(|name| name.as_str());
            scheduler.redeclare(
                self.general,
                names.fold(Demand::new(general, self.shape.clone()), Demand::prefer),
            )?;
            self.stated.preferred = wish.preferred;
        }
        scheduler.want(self.required, required);
        scheduler.want(self.general, general);
        Ok(())
    }
}
