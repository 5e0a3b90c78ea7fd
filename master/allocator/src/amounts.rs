//! Arithmetic on quantities that only the allocator needs.

use tender_protocol::{Amount, Kind, Quantities, Resources};

use crate::policy::Ratio;

/// Where one framework's demand is cut off, so that that of all frameworks still adds up within 64 bits.
const MOST_DEMAND: Amount = Amount::whole(100_000_000_000);

pub(crate) fn plus(amounts: &Quantities, more: &Quantities) -> Quantities {
    let mut sum = amounts.clone();
    sum += more;
    sum
}

pub(crate) fn minus(amounts: &Quantities, less: &Quantities) -> Quantities {
    let mut rest = amounts.clone();
    rest -= less;
    rest
}

/// The smaller amount of each kind.
pub(crate) fn least(one: &Quantities, other: &Quantities) -> Quantities {
    minus(one, &minus(one, other))
}

pub(crate) fn sum<'a>(parts: impl IntoIterator<Item = &'a Quantities>) -> Quantities {
    parts.into_iter().fold(Quantities::default(), |sum, part| plus(&sum, part))
}

/// `amounts`, with each kind that has a limit cut down to it.
pub(crate) fn capped(amounts: &Quantities, limits: impl IntoIterator<Item = (Kind, Amount)>) -> Quantities {
    let mut capped = amounts.clone();
    for (kind, limit) in limits {
        capped.set(kind.clone(), capped.get(&kind).min(limit));
    }
    capped
}

/// Adds so many tasks to `sum`, or as many as keep it within [`MOST_DEMAND`].
pub(crate) fn add_tasks(sum: &mut Quantities, shape: &Quantities, tasks: u64) {
    let fitting = |(kind, each): (Kind, Amount)| (MOST_DEMAND - sum.get(&kind)).milli() / each.milli();
    let tasks = shape.iter().map(fitting).fold(tasks, u64::min);
    *sum += &shape.iter().map(|(kind, each)| (kind, Amount::from_milli(each.milli() * tasks))).collect();
}

/// Multiplies each amount by the factor for its kind.
pub(crate) fn scale(amounts: &Quantities, factor: impl Fn(&Kind) -> f64) -> Quantities {
    let scaled = |(kind, amount): (Kind, Amount)| {
        let milli = amount.milli() as f64 * factor(&kind);
        (kind, Amount::from_milli(milli.round() as u64))
    };
    amounts.iter().map(scaled).collect()
}

pub(crate) fn fraction(part: Amount, whole: Amount) -> Ratio {
    Ratio::new(part.milli().into(), whole.milli().into())
}

/// The largest fraction of `whole` that `part` is, among the kinds that `kinds` has.
pub(crate) fn largest_fraction(part: &Quantities, whole: &Quantities, kinds: &Quantities) -> Ratio {
    kinds.iter().map(|(kind, _)| fraction(part.get(&kind), whole.get(&kind))).max().unwrap_or(Ratio::ZERO)
}

/// How much of `whole` is within `part`, as the sum of its kinds' fractions in millionths.
pub(crate) fn coverage(part: &Quantities, whole: &Quantities) -> u64 {
    let covered = |(kind, amount): (Kind, Amount)| {
        (u128::from(part.get(&kind).min(amount).milli()) * 1_000_000).div_ceil(amount.milli().into()) as u64
    };
    whole.iter().map(covered).sum()
}

/// How many times `shape` fits in `available`.
pub(crate) fn times_within(shape: &Quantities, available: &Quantities) -> u64 {
    shape.iter().map(|(kind, each)| available.get(&kind).milli() / each.milli()).min().unwrap_or(0)
}

/// How many such tasks fit in `available`. One that names a port or a volume fits only once.
pub(crate) fn tasks_within(task: &Resources, available: &Resources) -> u64 {
    let most = if !available.contains(task) {
        0
    } else if names_something(task) {
        1
    } else {
        u64::MAX
    };
    times_within(task.quantities(), available.quantities()).min(available.gpus_suffice_for(task)).min(most)
}

/// Whether the resources include particular ports or volumes.
pub(crate) fn names_something(resources: &Resources) -> bool {
    resources.ports().count() > 0 || !resources.volumes().is_empty()
}

/// What is left of `resources` without these amounts, of whichever ports and GPUs.
pub(crate) fn reduced(resources: &Resources, less: &Quantities) -> Resources {
    let ports = less.get(&Kind::Ports).min(resources.get(&Kind::Ports));
    let mut left = resources.clone().without(&less.clone().into());
    left.take(&Resources::default().with(Kind::Ports, ports));
    left
}
