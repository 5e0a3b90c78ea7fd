//! Past use: what each has held lately, as an average in which older times count for less and less.
//!
//! Under a `half_life`, a child is ranked as if it held more than it does. Siblings' averages are scaled up to add up
//! to what their parent holds, and each has its part added. So whoever alone has used the pool goes behind all others,
//! and the two effects balance where all have used the same. Each task moves its own average toward that balance,
//! so nothing overshoots.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tender_protocol::codec::Versioned;
use tender_protocol::{Amount, Kind, PoolPath, Quantities, Time, User};

use super::{Body, Label, NodeId, ROOT, Tree};
use crate::policy::Rules;

/// Past use has its whole effect only once it comes to having filled the parent for this long, so that a moment's
/// work on an idle cluster puts nobody last.
const FULL_EFFECT: Duration = Duration::from_secs(3600);
/// How often in a half-life the children are ranked again.
const STEPS_PER_HALF_LIFE: u32 = 256;
const SHORTEST_STEP: Duration = Duration::from_millis(100);
const LONGEST_STEP: Duration = Duration::from_secs(10);
/// An average is stored in these parts of a unit. Less than one of them is forgotten.
const PARTS: f64 = 1e9;
/// How many averages are kept. Beyond it, the smallest of those that hold nothing go.
const MOST_METERS: usize = 4096;

/// Whose past use an average is. Frameworks come and go, so theirs is that of their user in their pool.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Versioned)]
#[original(..=User)]
enum Consumer {
    Pool(PoolPath),
    FrameworksOf(PoolPath),
    User(PoolPath, User),
}

impl Consumer {
    /// The group among whose children the consumer is ranked.
    fn parent(&self) -> Label {
        match self {
            Consumer::Pool(pool) => pool.parent().map_or(Label::Root, Label::Pool),
            Consumer::FrameworksOf(pool) => Label::Pool(pool.clone()),
            Consumer::User(pool, _) => Label::FrameworksOf(pool.clone()),
        }
    }

    fn half_life(&self, rules: &dyn Rules) -> Option<Duration> {
        match self.parent() {
            Label::Pool(pool) | Label::FrameworksOf(pool) => rules.pool(Some(&pool)).half_life,
            _ => rules.pool(None).half_life,
        }
    }
}

/// All past use at one moment, as it is handed from one leader to the next.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PastUse {
    at: Time,
    averages: BTreeMap<Consumer, BTreeMap<Kind, u128>>,
}

impl PastUse {
    /// How many pools and users have a part in it.
    pub fn consumers(&self) -> usize {
        self.averages.len()
    }
}

type Average = BTreeMap<Kind, f64>;

struct Meter {
    half_life: Duration,
    /// The average as of `at`, and what has been held since.
    average: Average,
    held: Quantities,
    at: Time,
}

/// The part of an average that is left after this long.
fn remainder(elapsed: Duration, half_life: Duration) -> f64 {
    (-elapsed.div_duration_f64(half_life)).exp2()
}

/// The largest fraction of the cluster that an average is.
fn level(average: &Average, total: &Quantities) -> f64 {
    total.iter().filter_map(|(kind, all)| Some(average.get(&kind)? / all.as_f64())).fold(0.0, f64::max)
}

fn as_average(amounts: &Quantities) -> Average {
    amounts.iter().map(|(kind, amount)| (kind, amount.as_f64())).collect()
}

impl Meter {
    fn average_at(&self, now: Time) -> Average {
        let left = remainder(now.since(self.at), self.half_life);
        let mut average =
            Average::from_iter(self.average.iter().map(|(kind, old)| (kind.clone(), old * left)));
        for (kind, held) in self.held.iter() {
            *average.entry(kind).or_default() += held.as_f64() * (1.0 - left);
        }
        average
    }

    fn advance(&mut self, now: Time) {
        (self.average, self.at) = (self.average_at(now), now);
    }
}

/// The averages, and what they add to each consumer's holdings in the order.
#[derive(Default)]
pub(super) struct Past {
    /// Whether any group has ranked by past use under the present rules.
    pub(super) is_on: bool,
    meters: BTreeMap<Consumer, Meter>,
    /// What consumers hold whose meters have yet to hear of it.
    changed: BTreeMap<Consumer, Quantities>,
    handicaps: BTreeMap<Consumer, Quantities>,
    next_step: Time,
}

impl Tree {
    /// Whose past the node is ranked by; nobody's if its parent has no half-life.
    fn consumer(&self, id: NodeId) -> Option<Consumer> {
        let node = &self.nodes[id.0];
        self.settings(node.parent).half_life?;
        match (&node.label, &node.body) {
            (Label::Pool(pool), _) => Some(Consumer::Pool(pool.clone())),
            (Label::FrameworksOf(pool), _) => Some(Consumer::FrameworksOf(pool.clone())),
            (_, Body::Leaf(leaf)) => Some(Consumer::User(self.pool_path(id).clone(), leaf.user.clone())),
            _ => None,
        }
    }

    /// What the node is ranked as holding for its past use, beside what it does hold.
    pub(super) fn handicap(&self, id: NodeId) -> Option<&Quantities> {
        if self.past.is_on { self.past.handicaps.get(&self.consumer(id)?) } else { None }
    }

    /// Whether the node is ranked among its siblings by past use too.
    pub(crate) fn is_ranked_by_past(&self, id: NodeId) -> bool {
        self.settings(self.nodes[id.0].parent).half_life.is_some()
    }

    /// Notes what a framework and the groups above it hold now.
    pub(super) fn note_holdings(&mut self, framework: NodeId) {
        for id in self.path(framework).collect::<Vec<_>>() {
            if let Some(consumer) = self.consumer(id) {
                let held =
                    if id == framework { self.held_by_user_in_pool(id) } else { self.held(id).clone() };
                self.past.changed.insert(consumer, held);
            }
        }
    }

    /// Follows new rules, which may give a group a half-life, change it or take it away.
    pub(super) fn review_meters(&mut self) {
        let rules = &*self.rules;
        self.past.meters.retain(|consumer, meter| {
            consumer.half_life(rules).map(|half_life| meter.half_life = half_life).is_some()
        });
        self.past.is_on |= !self.past.meters.is_empty();
        self.past.next_step = Time(0);
        self.past.handicaps.clear();
        for framework in self.frameworks().collect::<Vec<_>>() {
            self.note_holdings(framework);
        }
    }

    /// Brings the meters up to date with the changes of this moment.
    pub(crate) fn read_meters(&mut self, now: Time) {
        for (consumer, held) in std::mem::take(&mut self.past.changed) {
            if let Some(meter) = self.past.meters.get_mut(&consumer) {
                meter.advance(now);
                meter.held = held;
            } else if let Some(half_life) = consumer.half_life(&*self.rules) {
                self.past
                    .meters
                    .insert(consumer, Meter { half_life, average: Average::new(), held, at: now });
                self.past.next_step = self.past.next_step.min(now + SHORTEST_STEP);
            }
        }
    }

    /// Ranks by the averages as they are now, if that is due, and says whether it was.
    pub(crate) fn follow_past(&mut self, now: Time) -> bool {
        self.read_meters(now);
        if self.past.meters.is_empty() || now < self.past.next_step || self.total.is_empty() {
            return false;
        }
        self.fade(now);
        let mut sums = BTreeMap::<Label, Average>::new();
        for (consumer, meter) in &self.past.meters {
            let sum = sums.entry(consumer.parent()).or_default();
            for (kind, part) in &meter.average {
                *sum.entry(kind.clone()).or_default() += part;
            }
        }
        let handicap = |(consumer, meter): (&Consumer, &Meter)| {
            let parent = consumer.parent();
            let factor = self.magnification(&parent, &sums[&parent], meter.half_life);
            // However little has been used, it decides between equals.
            let part = |(kind, units): (&Kind, &f64)| {
                (kind.clone(), Amount::from_milli((units * factor * 1e3).ceil() as u64))
            };
            (consumer.clone(), meter.average.iter().map(part).collect())
        };
        self.past.handicaps = self.past.meters.iter().map(handicap).collect();
        let shortest = self.past.meters.values().map(|meter| meter.half_life).min().unwrap_or_default();
        self.past.next_step = now + (shortest / STEPS_PER_HALF_LIFE).clamp(SHORTEST_STEP, LONGEST_STEP);
        self.touch_all();
        true
    }

    /// Advances every meter, and drops those that no longer matter.
    fn fade(&mut self, now: Time) {
        let meters = &mut self.past.meters;
        meters.retain(|_, meter| {
            meter.advance(now);
            meter.average.retain(|_, units| *units * PARTS >= 1.0);
            !(meter.average.is_empty() && meter.held.is_empty())
        });
        if let Some(excess @ 1..) = meters.len().checked_sub(MOST_METERS) {
            let idle = meters.iter().filter(|(_, meter)| meter.held.is_empty());
            let mut idle = Vec::from_iter(
                idle.map(|(consumer, meter)| (level(&meter.average, &self.total), consumer.clone())),
            );
            idle.sort_by(|one, other| one.0.total_cmp(&other.0));
            for (_, consumer) in idle.iter().take(excess) {
                meters.remove(consumer);
            }
        }
    }

    /// By how much the averages of a group's children, which add up to `sum`, are scaled up.
    fn magnification(&self, group: &Label, sum: &Average, half_life: Duration) -> f64 {
        let size = match self.groups.get(group) {
            Some(&ROOT) => 1.0,
            Some(&id) => level(&as_average(self.held(id)), &self.total),
            None => 0.0,
        };
        let most = 1.0 / (1.0 - remainder(FULL_EFFECT, half_life));
        (size / level(sum, &self.total)).min(most).max(1.0)
    }

    pub(crate) fn past_use(&self, now: Time) -> PastUse {
        let in_parts = |average: Average| {
            average.into_iter().map(|(kind, units)| (kind, (units * PARTS) as u128)).collect()
        };
        let meters = self.past.meters.iter();
        PastUse {
            at: now,
            averages: meters
                .map(|(consumer, meter)| (consumer.clone(), in_parts(meter.average_at(now))))
                .collect(),
        }
    }

    /// Takes up what an earlier leader has measured. Nothing counts as held in the time between.
    pub(crate) fn resume_past_use(&mut self, PastUse { at, averages }: &PastUse) {
        for (consumer, parts) in averages {
            if let Some(half_life) = consumer.half_life(&*self.rules) {
                let average =
                    parts.iter().map(|(kind, &parts)| (kind.clone(), parts as f64 / PARTS)).collect();
                self.past.meters.insert(
                    consumer.clone(),
                    Meter { half_life, average, held: Quantities::default(), at: *at },
                );
                self.past.is_on = true;
            }
        }
    }
}
