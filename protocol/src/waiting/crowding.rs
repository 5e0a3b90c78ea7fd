//! The words for a wait that tasks or other frameworks cause: who is in the way, who goes first, and until when.

use std::time::Duration;

use super::units::{amounts, flag_value, span};
use super::words::{Explanation, because};
use super::{Contention, Precedence, Standing};
use crate::{Amount, FrameworkId, Name, PoolPath, Quantities};

/// `shape` is empty for an open framework.
pub(super) fn busy(shape: &Quantities, standing: &Standing) -> Explanation {
    let mut words = contended(standing);
    if !shape.is_empty() {
        words = words.figure(format!("a task needs {}", amounts(shape)));
    }
    with_times(with_share(words, standing, shape), Some(standing))
}

pub(super) fn gang(placed: u64, members: u64, standing: Option<&Standing>) -> Explanation {
    let words = match standing {
        Some(standing) if standing.contention == Contention::OwnTasks => {
            because("the gang does not fit beside its own tasks or driver")
                .remedy("it starts when enough of its tasks end, or with fewer members or more agents")
        }
        Some(standing) if !matches!(standing.contention, Contention::Next | Contention::Unknown) => {
            contended(standing)
        }
        _ => because("there is no room yet for the whole gang")
            .remedy(format!("it starts when enough tasks end{}", such_as(standing))),
    };
    with_times(words.figure(format!("there is room for {placed} of its {members} members")), standing)
}

pub(super) fn gathering(
    agent: &Name,
    held: &Quantities,
    shape: &Quantities,
    standing: Option<&Standing>,
) -> Explanation {
    let words = match standing {
        Some(standing) if standing.contention == Contention::OwnTasks => contended(standing),
        _ => because("no agent has enough free for a task yet")
            .remedy(format!("room is held for it on {agent} as tasks end{}", such_as(standing))),
    };
    with_times(
        words.figure(format!("it has {} so far, and needs {}", amounts(held), amounts(shape))),
        standing,
    )
}

pub(super) fn nothing_to_preempt(pool: &PoolPath, standing: &Standing) -> Explanation {
    let mut words = because(format!("no task may be preempted for the pool {pool}")).remedy(format!(
        "it must wait for tasks to end{}: they are protected, or their pools are at their minimums or would end up \
         behind this one, or they were launched while it waited and are spared for some minutes",
        such_as(Some(standing))
    ));
    if matches!(standing.contention, Contention::Behind { .. }) {
        words = words.remedy(format!("then {}", contended(standing).cause));
    }
    let (held, share) = (amounts(&standing.pool_held), amounts(&standing.pool_share));
    let figure = format!("the pool {} holds {held}, and its fair share is {share}", standing.pool);
    with_times(words.figure(figure), Some(standing))
}

pub(super) fn held_for_another(
    agent: &Name,
    holder: &Name,
    held: &Quantities,
    lends_for: Option<Duration>,
) -> Explanation {
    let remedy = match lends_for.and_then(flag_value) {
        Some(limit) => format!("with --max-time {limit} or less it would run there now"),
        None => format!("it starts when {holder} has started, and there is room again"),
    };
    because(format!("the room on {agent} is held for {holder}, which is ahead of it"))
        .remedy(remedy)
        .figure(format!("the hold has gathered {} so far", amounts(held)))
}

/// Adds when the framework starts, and when its pool may preempt, where those are known.
pub(super) fn with_times(mut words: Explanation, standing: Option<&Standing>) -> Explanation {
    if let Some(wait) = standing.and_then(|standing| standing.starts_in) {
        words = words.figure(format!("it is expected to start in at most {}", span(wait)));
    }
    if let Some(wait) = standing.and_then(|standing| standing.preempts_in) {
        words = words.figure(format!("its pool may preempt in {}", span(wait)));
    }
    words
}

/// The cause and the remedy, by who is in the way.
fn contended(standing: &Standing) -> Explanation {
    match &standing.contention {
        Contention::Unknown => because("the room that it needs is in use")
            .remedy(format!("it can start only as tasks end{}", such_as(Some(standing)))),
        Contention::OwnTasks => because("its own tasks fill the agents that suit it")
            .remedy("more start as those end, or as agents are added"),
        Contention::Offered(other) => because(format!("the free room is on offer to {other}"))
            .remedy("that ends when its scheduler answers, or the offer expires"),
        Contention::Next => because("running tasks have the room that it needs").remedy(format!(
            "it is next in line, and starts when enough of them end{}",
            such_as(Some(standing))
        )),
        Contention::Behind { framework, name, user, within, why } => {
            let (reason, remedy) = precedence(why, *framework);
            let place = within.as_ref().map(|pool| format!(" in the pool {pool}")).unwrap_or_default();
            because(format!("{name} ({framework}, of the user {user}) is ahead of it{place}, {reason}"))
                .remedy(remedy)
        }
    }
}

/// What puts another framework ahead, and what would end that.
fn precedence(why: &Precedence, other: FrameworkId) -> (String, String) {
    match why {
        Precedence::Minimum(pool) => (
            format!("as the pool {pool} is below its minimum"),
            "it can start as tasks end, once that minimum is met".into(),
        ),
        Precedence::NoWeight(pool) => (
            format!("as the pool {pool} has no weight"),
            "it gets only what nobody else wants, unless the policy gives that pool a weight".into(),
        ),
        Precedence::Order(order) => {
            let alternative = match order.as_str() {
                "fifo" | "priority" => "with a higher priority",
                _ => "if the policy sets another order",
            };
            (
                format!("by {order} order"),
                format!("it can start once {other} has all that it asks for, or {alternative}"),
            )
        }
        Precedence::Share => (
            format!("as {other} has less of its share"),
            "it can start as tasks end, once the shares are even; a higher weight would give it more".into(),
        ),
        Precedence::PastUse => (
            "by past use".into(),
            format!(
                "it can start as tasks end, once {other} has caught up; past use fades by the policy's half_life"
            ),
        ),
        Precedence::Tie => {
            (format!("as {other} has waited longer"), format!("it can start as tasks end, after {other}"))
        }
    }
}

fn such_as(standing: Option<&Standing>) -> String {
    let occupant = standing.and_then(|standing| standing.occupant.as_ref());
    occupant.map(|name| format!(", such as those of {name}")).unwrap_or_default()
}

/// Adds the fair share of the resources in `shape`, unless shares have no part in the wait.
fn with_share(words: Explanation, standing: &Standing, shape: &Quantities) -> Explanation {
    let of_shape = |all: &Quantities| {
        amounts(&all.iter().filter(|(kind, _)| shape.is_empty() || shape.get(kind) > Amount::ZERO).collect())
    };
    let (held, share) = (of_shape(&standing.held), of_shape(&standing.share));
    match &standing.contention {
        Contention::OwnTasks => words.figure(format!("it holds {held}")),
        Contention::Offered(_) | Contention::Behind { why: Precedence::Order(_), .. } => words,
        _ => {
            let words = words.figure(format!("it holds {held}, and its fair share is {share}"));
            let (pool_held, pool_share) = (of_shape(&standing.pool_held), of_shape(&standing.pool_share));
            if (&pool_held, &pool_share) == (&held, &share) {
                return words;
            }
            words
                .figure(format!("its pool {} holds {pool_held}, with a share of {pool_share}", standing.pool))
        }
    }
}
