//! The words for each reason to wait.

use std::fmt;

use super::units::{amount, amounts, compared, counted, span};
use super::{Waiting, crowding};
use crate::{Amount, Constraint, FrameworkId, Kind, Name};

/// A reason to wait, for people. Each part is a clause without a capital or a full stop, and its wording may change.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// The one cause, which can follow "it waits because".
    pub cause: String,
    /// What would end the wait.
    pub remedy: Option<String>,
    /// The numbers that matter.
    pub figures: Option<String>,
}

pub(super) fn because(cause: impl Into<String>) -> Explanation {
    Explanation { cause: cause.into(), remedy: None, figures: None }
}

fn append(part: &mut Option<String>, clause: String) {
    *part = Some(match part.take() {
        Some(earlier) => format!("{earlier}; {clause}"),
        None => clause,
    });
}

impl Explanation {
    /// Adds a clause to the remedy.
    pub(super) fn remedy(mut self, clause: impl Into<String>) -> Self {
        append(&mut self.remedy, clause.into());
        self
    }

    /// Adds a clause to the figures.
    pub(super) fn figure(mut self, clause: impl Into<String>) -> Self {
        append(&mut self.figures, clause.into());
        self
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        for part in self.remedy.iter().chain(&self.figures) {
            write!(f, "; {part}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.explain().fmt(f)
    }
}

impl Waiting {
    /// The cause, what would change it, and the numbers. `Display` gives the three on one line.
    pub fn explain(&self) -> Explanation {
        match self {
            Self::NoAgents => because("no agent is connected").remedy("start one; see `tender agents`"),
            Self::UserNotServed(user) => because(format!("no suitable agent runs tasks for the user {user}"))
                .remedy("an agent that is not root needs --any-user"),
            Self::Constraints(constraints) => {
                let list = Vec::from_iter(constraints.iter().map(Constraint::to_string)).join(" and ");
                because(format!("no agent meets the constraint {list}"))
                    .remedy("drop the constraint, or add an agent that meets it")
            }
            Self::TooLarge { kind, needed, largest } => too_large(kind, *needed, *largest),
            Self::NoSuchCombination(shape) => because("no one agent has all that a task needs")
                .remedy("ask for less, or add an agent that has it all")
                .figure(format!("a task needs {}", amounts(shape.quantities()))),
            Self::GangTooLarge { placed, members } => because("the gang is too large for the cluster")
                .remedy("ask for fewer or smaller members, or add agents")
                .figure(format!("even when idle, the agents have room for only {placed} of the gang's {members} members")),
            Self::NoSuchTopology { topology, placed, members } => because(format!("the cluster cannot hold the gang's members {topology}"))
                .remedy("ask for fewer or smaller members, drop that rule, or add agents")
                .figure(format!("even when idle, there is room for only {placed} of its {members} members in that way")),
            Self::Draining(agent) => {
                because(format!("every agent that could hold a task is being drained, such as {agent}"))
                    .remedy("it starts when a drain is ended, or another agent joins")
            }
            Self::AgentFault { agent, why } => {
                because(format!("no agent that could hold a task can start one at present; on {agent}: {why}"))
                    .remedy("it starts when that fault is over, or another agent joins")
            }
            Self::NoContainers { agent, why } => {
                because(format!("no agent that could hold a task can run its container; on {agent}: {why}"))
                    .remedy("it starts when that is fixed and the agent is restarted, or another agent joins")
            }
            Self::AgentsTooOld { agent, needed } => because(format!(
                "it needs an agent of {}, and those that could hold it are older, such as {agent}",
                needed.releases()
            ))
            .remedy("upgrade one; an agent that is upgraded while it runs tasks counts as older until it has been idle"),
            Self::NewerAgentsBusy { agent, needed } => {
                because(format!("it needs an agent of {}, and those are busy", needed.releases()))
                    .remedy(format!("it starts when tasks end there, or when {agent}, which has room, is upgraded"))
            }
            Self::Reserved(agent) => because(format!("the room on {agent} is reserved for other pools"))
                .remedy("an operator can release it; see `tender reservations`"),
            Self::VolumeInUse(volume) => because(format!("another task is using the volume {volume}"))
                .remedy("it starts when that task ends; see `tender volume list`"),
            Self::VolumeMissing(volume) => {
                because(format!("no connected agent has the volume {volume} for its pool"))
                    .remedy("bring its agent back, or use another; see `tender volume list`")
            }

            Self::Busy { shape, standing } => crowding::busy(shape.quantities(), standing),
            Self::GangIncomplete { placed, members, standing } => {
                crowding::gang(*placed, *members, standing.as_deref())
            }
            Self::TopologyIncomplete { topology, placed, members, standing } => {
                crowding::gang(*placed, *members, Some(standing)).figure(format!("they must be {topology}"))
            }
            Self::GpuOfAnotherUser(agent) => {
                because(format!("the GPUs that have room are shared only among another user's tasks, as on {agent}"))
                    .remedy("it starts when a GPU is free, or the policy says gpu_sharing = \"all\"")
            }
            Self::Gathering { agent, held, shape, standing } => {
                crowding::gathering(agent, held, shape.quantities(), standing.as_deref())
            }
            Self::NothingToPreempt { pool, standing } => crowding::nothing_to_preempt(pool, standing),
            Self::HeldForAnother { agent, framework, held, lends_for } => {
                crowding::held_for_another(agent, framework, held, *lends_for)
            }
            Self::Preempting(tasks) => {
                because(format!("others are being preempted to make room for {}", counted(*tasks, "task")))
                    .remedy("it starts as soon as they have stopped")
            }
            Self::ForItsTurn => because("the master has yet to reach it")
                .remedy("there is room, and it is offered that in a moment"),

            Self::Declining => {
                because("it is declining the agents with room, or they hold as many of its tasks as they may")
                    .remedy("it starts when its scheduler accepts an offer, or another agent has room")
            }
            Self::BackedOff(left) => because("its scheduler let offers expire")
                .remedy("the scheduler must accept or decline each offer in time")
                .figure(format!("offers resume in {}", span(*left))),
            Self::Suppressed => {
                because("its scheduler has suppressed offers").remedy("it starts when the scheduler revives them")
            }

            Self::AtMaximum { pool, kind, held, needed, maximum } => {
                at_maximum(&format!("the pool {pool}"), kind, [*held, *needed, *maximum])
            }
            Self::AtUserMaximum { user, kind, held, needed, maximum, .. } => {
                at_maximum(&format!("the user {user}"), kind, [*held, *needed, *maximum])
            }
            Self::BeyondMaxTime { asked, most } => {
                let [asked, most] = [*asked, *most].map(humantime::format_duration);
                because(format!("its time limit is {asked}, and the max_time of its pool is {most}"))
                    .remedy("ask for less time, or use another pool")
            }
            Self::AtUserLimit { pool, kind, held, limit } => {
                let [held, limit] = compared(kind, [*held, *limit]);
                because(format!("its user is at the limit for one user in the pool {pool}"))
                    .remedy("it starts when that user's other tasks end, or the policy's limit is raised")
                    .figure(format!("the user holds {held}, and the limit is now {limit}"))
            }
            Self::PoolJobLimit(pool, limit) => {
                because(format!("the pool {pool} is at its limit of {}", counted(*limit, "running framework")))
                    .remedy("it starts when enough of them end, or the pool's max_running is raised")
            }
            Self::UserJobLimit(user, limit) => {
                because(format!("the user {user} is at their limit of {}", counted(*limit, "running framework")))
                    .remedy("it starts when enough of them end, or the user's max_running is raised")
            }
            Self::Recovering => because("a new master does not know yet what counts against its max_running")
                .remedy("that is settled when the agents have said what is running"),

            Self::After { frameworks, count } => after(frameworks, *count),
            Self::DriverLimit { pool, kind, held, limit } => {
                let place = pool.as_ref().map(|pool| format!(" in the pool {pool}")).unwrap_or_default();
                let [held, limit] = compared(kind, [*held, *limit]);
                because(format!("its driver is queued, as drivers{place} hold all that they may"))
                    .remedy("it starts when a detached job ends, or if it is run without --detach")
                    .figure(format!("drivers hold {held}, and the policy's max_drivers allows {limit}"))
            }
            Self::DriverBehind(other) => because(format!("its driver is queued behind that of {other}"))
                .remedy(format!("see `tender why {other}`")),
            Self::DriverCrashed(left) => because("its driver has crashed")
                .remedy("see `tender logs` for the cause")
                .figure(format!("it starts again in {}", span(*left))),
            Self::DriverInTheWay(agent) => {
                because(format!("a task would fit only on {agent}, where its own driver is in the way"))
                    .remedy("ask for less for either, or run it without --detach")
            }

            Self::ForWorkers => because("the cluster has yet to grow")
                .remedy("it starts when the autoscaler's workers have joined; see `tender autoscale`"),
            Self::NoWorkerFits => {
                because("no agent is connected, and the autoscaler's workers could not hold it")
                    .remedy("ask for less, or change their size or maximum; see `tender autoscale`")
            }
            Self::AtMostWorkers { workers, otherwise } => at_most_workers(*workers, otherwise),
        }
    }
}

fn after(frameworks: &[(FrameworkId, Name)], count: u64) -> Explanation {
    let mut list = Vec::from_iter(frameworks.iter().map(|(id, name)| format!("{name} ({id})"))).join(", ");
    if let more @ 1.. = count.saturating_sub(frameworks.len() as u64) {
        list += &format!(" and {more} more");
    }
    let which = if count == 1 { "that has" } else { "those have" };
    because(format!("it is to run after {list}"))
        .remedy(format!("it starts when {which} ended, and holds nothing until then"))
}

fn too_large(kind: &Kind, needed: Amount, largest: Amount) -> Explanation {
    let [needs, has] = compared(kind, [needed, largest]);
    let has = if largest == Amount::ZERO {
        "no agent has any".into()
    } else {
        format!("the largest agent has {has}")
    };
    because("no agent is large enough for a task")
        .remedy("ask for less, or add a larger agent")
        .figure(format!("a task needs {needs}, and {has}"))
}

/// `holder` is the pool or the user that has the maximum.
fn at_maximum(holder: &str, kind: &Kind, [held, needed, maximum]: [Amount; 3]) -> Explanation {
    let [needs, most] = compared(kind, [needed, maximum]);
    if needed > maximum {
        return because(format!("it needs more than the maximum of {holder}"))
            .remedy("ask for less, or have that max raised in the policy")
            .figure(format!("it needs {needs}, and the maximum is {most}"));
    }
    let cause = if held < maximum { "would pass its maximum" } else { "is at its maximum" };
    because(format!("{holder} {cause}"))
        .remedy(format!("it starts when tasks of {holder} end, or that max is raised in the policy"))
        .figure(format!("{holder} holds {} of at most {most}, and it needs {needs}", amount(kind, held)))
}

fn at_most_workers(workers: u64, otherwise: &Waiting) -> Explanation {
    let remedy = match otherwise.standing() {
        Some(_) => "it starts when tasks end, or that maximum is raised; see `tender autoscale`".into(),
        None => {
            format!("raise that maximum (see `tender autoscale`); as it is, {}", otherwise.explain().cause)
        }
    };
    let words = because(format!("the autoscaler is at its maximum of {}", counted(workers, "worker")));
    crowding::with_times(words.remedy(remedy), otherwise.standing())
}
