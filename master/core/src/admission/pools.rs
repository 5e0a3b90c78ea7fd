//! Where a framework may go: the pool that it joins, and operators' changes to pools and to the policy.

use tender_policy::{Applicant, Claims, Policy};
use tender_protocol::messages::request::{Override, Rights};
use tender_protocol::messages::scheduler::FrameworkInfo;
use tender_protocol::{FrameworkId, PoolPath, Refusal, limits};

use super::rights::acting_user;
use crate::cluster::{SessionId, View};
use crate::state::{Command, Registry, StoredFramework};

/// The framework as it would be stored, if the policy allows it.
pub(crate) fn new_framework(
    view: &mut View<'_>,
    session: SessionId,
    info: FrameworkInfo,
) -> Result<StoredFramework, Refusal> {
    let rights = view.sessions.rights(session)?;
    let user = acting_user(rights, info.user.as_ref(), &info.login)?;
    let applicant = Applicant {
        user: &user,
        groups: if let Rights::User { groups, .. } = rights { groups } else { &[] },
        is_operator: *rights == Rights::Operator,
        requested: info.pool.as_ref(),
        labels: &info.labels,
    };
    let service = view.registry.service_named(&user, &info.name).filter(|_| info.is_service);
    let replaced = service.map(|id| &view.registry.frameworks[&id].pool);
    let pool = view
        .policy
        .pool_for_framework(&info.name, &applicant, || Claims { replaced, ..claims(view.registry) })?;
    let framework = StoredFramework {
        name: info.name,
        pool,
        user,
        failover_timeout: info.failover_timeout.min(limits::LONGEST_WAIT),
        submitted: view.now,
        agent_wait: info.agent_wait.min(limits::LONGEST_WAIT),
        incarnation: 1,
        key: info.key,
        away_since: None,
        checkpoint: None,
        ending: None,
        priority: info.priority,
        moved_to: None,
        reprioritised: None,
        is_service: info.is_service,
        alias: None,
        detached: None,
        kept_files: Default::default(),
        losses_reflected: 0,
        is_recorded: false,
        ended: None,
        schedule: None,
    };
    match view.registry.service_replaced_by(&framework) {
        Some(id) if view.registry.frameworks[&id].pool == framework.pool => {}
        Some(id) => check_move(view, id, &framework.pool)?,
        None => view.frameworks.check_room_for(&framework.user)?,
    }
    Ok(framework)
}

/// The reservations, volumes and users by which the policy tells what a pool's name means.
pub(super) fn claims(registry: &Registry) -> Claims<'_> {
    let users = registry.tokens.values().filter_map(|token| match &token.rights {
        Rights::User { name, groups } => Some((name, groups.as_slice())),
        _ => None,
    });
    Claims { reserved: registry.reserved_pools().collect(), users: users.collect(), replaced: None }
}

/// The command that stores a policy, if this master can use it.
pub(crate) fn check_policy(view: &View<'_>, text: String) -> Result<Command, Refusal> {
    match Policy::parse(&text, view.policy.modules()) {
        Ok(policy) if policy.version() > view.registry.version() => Err(Refusal::Invalid(format!(
            "the policy has keys that need {} on every master; upgrade the masters first",
            policy.version().releases()
        ))),
        Ok(_) => Ok(Command::SetPolicy(text)),
        Err(why) => Err(Refusal::Invalid(format!("cannot use the policy: {why:#}"))),
    }
}

/// Checks an operator's override, and gives it in the form in which it is stored.
pub(crate) fn check_override(view: &mut View<'_>, change: Override) -> Result<Override, Refusal> {
    match &change {
        Override::Pool(id, Some(pool)) => {
            view.policy.check_exists(pool)?;
            check_move(view, *id, pool)?;
        }
        Override::Pool(id, None) => {
            if let Some(stored) = view.registry.frameworks.get(id) {
                check_move(view, *id, &stored.pool)?;
            }
        }
        Override::Order(Some(pool), Some(_)) if !view.allocator.has_pool(pool) => {
            return Err(Refusal::NotFound(format!("there is no pool {pool}; see `tender pools`")));
        }
        Override::Order(pool, Some(name)) => {
            let (name, _) = view.policy.modules().find_order(name.as_str()).map_err(Refusal::Invalid)?;
            return Ok(Override::Order(pool.clone(), Some(name.parse()?)));
        }
        Override::Priority(..) | Override::Order(_, None) => {}
    }
    Ok(change)
}

fn check_move(view: &mut View<'_>, id: FrameworkId, to: &PoolPath) -> Result<(), Refusal> {
    let obstacle = view.allocator.obstacle_to_move(id, to);
    obstacle.map_or(Ok(()), |obstacle| Err(Refusal::Invalid(format!("cannot move {id}: {obstacle}"))))
}
