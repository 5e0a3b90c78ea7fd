//! Where a framework stands among the others, while it waits for tasks to end.

use std::time::Duration;

use crate::codec::Versioned;
use crate::{FrameworkId, Name, PoolPath, Quantities, User};

/// What a framework and its pool hold, beside their fair shares.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[non_exhaustive]
pub struct Standing {
    /// The framework's pool.
    pub pool: PoolPath,
    /// What the pool holds.
    pub pool_held: Quantities,
    /// The pool's fair share.
    pub pool_share: Quantities,
    /// What the framework holds.
    pub held: Quantities,
    /// The framework's part of the pool's share.
    pub share: Quantities,
    /// Who else is in its way.
    #[since(2, optional)]
    pub contention: Contention,
    /// The longest that it will wait, if the tasks in its way have time limits and nobody can take the room first.
    #[since(2, optional)]
    pub starts_in: Option<Duration>,
    /// How long it is until its pool may preempt, if that is starved and has a timeout.
    #[since(2, optional)]
    pub preempts_in: Option<Duration>,
    /// Another framework that has some of what it lacks.
    #[since(2, optional)]
    pub occupant: Option<Name>,
}

/// Who is in the way of a framework that waits for tasks to end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Versioned)]
#[original(..=Behind)]
#[non_exhaustive]
pub enum Contention {
    /// It is not known, as of an open framework, or from a master of release 0.1.0.
    #[default]
    Unknown,
    /// Only its own tasks, or its driver, have what it needs.
    OwnTasks,
    /// It would fit in what has been offered to this other framework, which has yet to answer.
    Offered(Name),
    /// Other frameworks' tasks have what it needs, and nobody who wants that is ahead of it.
    Next,
    /// This framework wants the same, and goes first.
    Behind {
        /// The framework that is ahead.
        framework: FrameworkId,
        /// That framework's name.
        name: Name,
        /// That framework's user.
        user: User,
        /// The lowest pool that both are in, whose order decides; with none, the root's does.
        within: Option<PoolPath>,
        /// What puts that framework ahead.
        why: Precedence,
    },
}

/// What puts one framework ahead of another.
#[derive(Clone, Debug, PartialEq, Eq, Versioned)]
#[original(..=Tie)]
#[non_exhaustive]
pub enum Precedence {
    /// It is in this pool, which is below its minimum, or further below.
    Minimum(PoolPath),
    /// The other is in this pool, which has no weight.
    NoWeight(PoolPath),
    /// It ranks first whatever it holds: by `priority`, by `fifo`, or by some other rule of the order of this name.
    Order(String),
    /// It holds less for its weight.
    Share,
    /// It holds no less, but has used less lately.
    PastUse,
    /// It holds as much, and has waited longer.
    Tie,
}

impl Standing {
    #[doc(hidden)]
    pub fn new(pool: PoolPath, of_pool: (Quantities, Quantities), own: (Quantities, Quantities)) -> Self {
        let (contention, starts_in, preempts_in, occupant) = Default::default();
        Standing {
            pool,
            pool_held: of_pool.0,
            pool_share: of_pool.1,
            held: own.0,
            share: own.1,
            contention,
            starts_in,
            preempts_in,
            occupant,
        }
    }
}
