//! The policy in force, and operators' changes to it.

use std::time::Duration;

use tender_allocator::FrameworkSpec;
use tender_policy::Policy;
use tender_protocol::messages::request::Override;
use tender_protocol::messages::views::PolicyView;
use tender_protocol::{FrameworkId, PoolPath, Refusal, Time};
use tracing::{error, info, warn};

use super::Core;
use crate::state::{Command, StoredFramework};

/// Agents come in bursts, and each changes whether the minimums fit.
const WARNING_DELAY: Duration = Duration::from_secs(1);
const MOST_WARNINGS: usize = 100;

/// What is wrong with the policy.
#[derive(Default)]
pub(super) struct Complaints {
    pub(super) file_error: Option<String>,
    logged: Vec<String>,
    pub(super) due: Option<Time>,
}

impl StoredFramework {
    pub(super) fn spec(&self) -> FrameworkSpec {
        FrameworkSpec {
            name: self.name.clone(),
            user: self.user.clone(),
            pool: self.moved_to.as_ref().unwrap_or(&self.pool).clone(),
            priority: self.reprioritised.unwrap_or(self.priority),
        }
    }
}

impl Core {
    pub(super) fn check_policy(&self, text: String) -> Result<Command, Refusal> {
        match Policy::parse(&text, self.policy.modules()) {
            Ok(_) => Ok(Command::SetPolicy(text)),
            Err(why) => Err(Refusal::Invalid(format!("cannot use the policy: {why:#}"))),
        }
    }

    pub(super) fn policy_stored(&mut self) {
        match Policy::parse(&self.registry.policy, self.policy.modules()) {
            Ok(policy) => {
                info!("a new policy is in force");
                self.policy = policy;
                self.enforce_policy();
            }
            Err(why) => error!("this master cannot use the stored policy: {why:#}"),
        }
    }

    pub(super) fn enforce_policy(&mut self) {
        self.policy.set_overrides(&self.registry.orders);
        self.allocator.set_policy(self.policy.for_allocator());
        self.drivers.review_queue_soon();
        self.review_warnings_soon();
    }

    /// Gives the change in the form in which it is stored.
    pub(super) fn check_override(&mut self, change: Override) -> Result<Override, Refusal> {
        match &change {
            Override::Pool(id, pool) => {
                pool.iter().try_for_each(|pool| self.policy.check_exists(pool))?;
                let pool = pool.as_ref().or(self.registry.frameworks.get(id).map(|stored| &stored.pool));
                pool.cloned().map(|pool| self.check_move(*id, &pool)).transpose()?;
            }
            Override::Order(Some(pool), Some(_)) if !self.allocator.has_pool(pool) => {
                return Err(Refusal::NotFound(format!("there is no pool {pool}; see `tender pools`")));
            }
            Override::Order(pool, Some(name)) => {
                let (name, _) = self.policy.modules().find_order(name.as_str()).map_err(Refusal::Invalid)?;
                return Ok(Override::Order(pool.clone(), Some(name.parse()?)));
            }
            Override::Priority(..) | Override::Order(_, None) => {}
        }
        Ok(change)
    }

    pub(super) fn check_move(&mut self, id: FrameworkId, to: &PoolPath) -> Result<(), Refusal> {
        let obstacle = self.allocator.obstacle_to_move(id, to);
        obstacle.map_or(Ok(()), |obstacle| Err(Refusal::Invalid(format!("cannot move {id}: {obstacle}"))))
    }

    pub(super) fn framework_changed(&mut self, id: FrameworkId) {
        let spec = self.registry.frameworks[&id].spec();
        info!(
            "framework {} ({id}) is now in the pool {}, with priority {}",
            spec.name, spec.pool, spec.priority
        );
        self.allocator.update_framework(id, spec);
        self.refile_driver(id);
    }

    pub(super) fn policy_view(&mut self) -> PolicyView {
        PolicyView {
            text: self.registry.policy.clone(),
            order: self.policy.order_name(None).into(),
            orders: self.registry.orders.clone().into_iter().collect(),
            warnings: self.policy_warnings(),
            file_error: self.complaints.file_error.clone(),
        }
    }

    pub fn policy_warnings(&mut self) -> Vec<String> {
        self.allocator.warnings().into_iter().chain(self.policy.warnings()).take(MOST_WARNINGS).collect()
    }

    pub(super) fn review_warnings_soon(&mut self) {
        self.complaints.due.get_or_insert(self.now + WARNING_DELAY);
    }

    pub(super) fn log_new_warnings(&mut self) {
        if self.complaints.due.take_if(|due| *due <= self.now).is_some() {
            let warnings = self.policy_warnings();
            warnings.iter().filter(|it| !self.complaints.logged.contains(it)).for_each(|it| warn!("{it}"));
            self.complaints.logged = warnings;
        }
    }
}
