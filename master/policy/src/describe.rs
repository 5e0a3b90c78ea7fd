//! A policy in words: what `tender policy check` prints.

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use tender_allocator::policy::{Bound, Measure, Rules};
use tender_protocol::text::Text;
use tender_protocol::{Amount, PoolPath, User};

use super::Policy;
use super::file::{Declared, PoolRule, PoolTable};
use super::settings::Role;
use super::values::{FairBy, PoolKey, Who};

impl Policy {
    /// Warnings of settings that are allowed, but are unlikely to do what was meant.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings: Vec<_> = self.misspelled_resources().collect();
        for pool in self.declared.iter() {
            let settings = self.pool(Some(pool));
            if let Some((min, max)) = settings.min.zip(settings.max)
                && exceeds(&min, &max)
            {
                warnings.push(format!(
                    "the maximum of {pool}, {max}, is below its minimum, {min}; the maximum wins"
                ));
            }
            let order = self.order_name(pool.parent().as_ref());
            let has_priority =
                self.table(PoolKey::of(pool.clone())).is_some_and(|table| table.priority.is_some());
            if has_priority && ["drf", "fair", "capacity", "fifo"].contains(&order) {
                warnings.push(format!("the priority of {pool} has no effect under the order {order}"));
            }
            if order == "fifo" && ![Amount::ZERO, Amount::whole(1)].contains(&settings.weight) {
                warnings.push(format!("the weight of {pool} has no effect under the order {order}"));
            }
        }
        warnings
    }

    /// Warnings of custom resources whose names look like standard ones.
    fn misspelled_resources(&self) -> impl Iterator<Item = String> {
        let sizes = self.file.tables().flat_map(|table| [&table.min, &table.max]);
        let sizes = sizes.chain(self.file.users.values().map(|table| &table.max)).flatten();
        let slot = self.slot();
        let mut kinds: BTreeSet<_> =
            sizes.flat_map(|size| size.0.resolve(&slot).kinds().collect::<Vec<_>>()).collect();
        if let Measure::One(kind) = self.fair_by() {
            kinds.insert(kind);
        }
        kinds.into_iter().filter_map(|kind| {
            Some(format!("{kind} is a custom resource; the standard one is {}", kind.likely_meant()?))
        })
    }

    /// The settings that are in force for a pool.
    fn describe_pool(&self, pool: &PoolPath) -> String {
        let settings = self.pool(Some(pool));
        let mut facts = Facts::default();
        let after = |timeout: Option<_>| timeout.map(humantime::format_duration);
        facts.add("order", Some(self.order_name(Some(pool))));
        facts.add("weight", Some(settings.weight));
        facts.add("min", settings.min);
        facts.add("max", settings.max);
        facts.add("priority", Some(settings.priority).filter(|&priority| priority != 0));
        facts.add("max_running", settings.max_running);
        facts.add("user_limit_percent", settings.user_limit.map(|limit| limit.percent));
        facts.add("user_limit_factor", settings.user_limit.and_then(|limit| limit.factor));
        facts
            .add("user_weights", weights(settings.user_weights.iter().map(|(user, weight)| (user, *weight))));
        facts.add("preempt_after", after(settings.preempt_after));
        facts.add("fair_preempt_after", after(settings.fair_preempt_after));
        facts.add("fair_preempt_below", settings.fair_preempt_after.map(|_| settings.fair_preempt_below));
        facts.add("preemptible", Some(false).filter(|_| !settings.preemptible));
        facts.add("half_life", after(settings.half_life));
        facts.add("max_time", after(settings.max_time));
        facts.add("submit", self.inherited(pool, Role::Leaf, |table| table.submit.as_deref()).map(list));
        facts.0.join(", ")
    }
}

/// The settings that a table of defaults states.
fn describe_defaults(table: &PoolTable) -> String {
    fn text<T>(value: &Option<Text<T>>) -> Option<&T> {
        value.as_ref().map(|value| &value.0)
    }
    let mut facts = Facts::default();
    facts.add("order", table.order.as_ref().map(|name| name.get_ref()));
    facts.add("weight", table.weight.map(|weight| weight.0));
    facts.add("min", text(&table.min));
    facts.add("max", text(&table.max));
    facts.add("priority", table.priority);
    facts.add("max_running", table.max_running);
    facts.add("user_limit_percent", table.user_limit_percent.map(|percent| percent.0));
    facts.add("user_limit_factor", table.user_limit_factor.map(|factor| factor.0));
    facts.add(
        "user_weights",
        weights(table.user_weights.iter().flatten().map(|(user, weight)| (&user.0, weight.0))),
    );
    facts.add("preempt_after", text(&table.preempt_after));
    facts.add("fair_preempt_after", text(&table.fair_preempt_after));
    facts.add("fair_preempt_below", table.fair_preempt_below.map(|below| below.0));
    facts.add("preemptible", table.preemptible);
    facts.add("half_life", text(&table.half_life));
    facts.add("max_time", text(&table.max_time));
    facts.add("submit", table.submit.as_deref().map(list));
    facts.0.join(", ")
}

/// The settings on one line of the description, each as its key and value.
#[derive(Default)]
struct Facts(Vec<String>);

impl Facts {
    fn add(&mut self, key: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.0.push(format!("{key} {value}"));
        }
    }
}

fn list(who: &[Text<Who>]) -> String {
    let names: Vec<_> = who.iter().map(|who| who.0.to_string()).collect();
    if names.is_empty() { "nobody".into() } else { names.join(" ") }
}

/// Users' weights, as in `ana:2 bo:0.5`, if there are any.
fn weights<'a>(users: impl Iterator<Item = (&'a User, Amount)>) -> Option<String> {
    let entries: Vec<_> = users.map(|(user, weight)| format!("{user}:{weight}")).collect();
    (!entries.is_empty()).then(|| entries.join(" "))
}

/// Whether the minimum is above the maximum, whatever the size of the cluster.
fn exceeds(min: &Bound, max: &Bound) -> bool {
    min.percent().zip(max.percent()).is_some_and(|(min, max)| min > max)
        || max.absolute().any(|(kind, max)| min.absolute().any(|min| min.0 == kind && min.1 > max))
}

impl Display for PoolRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pool {
            Some(pool) => write!(f, "{}{}", pool.0, if self.anywhere { " at any depth" } else { "" })?,
            None => f.write_str("no pool")?,
        }
        if let Some(who) = &self.who {
            write!(f, " for {}", list(who))?;
        }
        if let Some(name) = &self.name {
            write!(f, " for the name {}", name.0)?;
        }
        let declared = self.if_declared.map(|declared| match declared {
            Declared::Pool => "it is declared",
            Declared::Parent => "its parent is declared",
        });
        let conditions: Vec<_> =
            declared.into_iter().chain(self.if_usable.then_some("it is usable")).collect();
        if conditions.is_empty() { Ok(()) } else { write!(f, " if {}", conditions.join(" and ")) }
    }
}

impl Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut facts = Facts::default();
        facts.add("order", Some(self.order_name(None)));
        facts.add("fair_by", Some(FairBy(self.fair_by())));
        facts.add("size_based", self.file.size_based);
        facts.add("half_life", self.file.half_life.as_ref().map(|time| &time.0));
        facts.add("placement", Some(self.placement().0));
        facts.add("gpu_sharing", self.file.gpu_sharing.as_ref().map(|sharing| &sharing.0));
        facts.add("max_drivers", self.file.max_drivers.as_ref().map(|bound| &bound.0));

        let pools = self.declared.iter().map(|pool| (PoolKey::of(pool.clone()), self.describe_pool(pool)));
        let defaults = self.file.pools.iter().filter(|(key, _)| key.0.is_default);
        let tree = pools.chain(defaults.map(|(key, table)| (key.0.clone(), describe_defaults(table))));
        let mut tree: Vec<_> = tree.map(|(key, facts)| (key.to_string(), facts)).collect();
        let made = [
            (&self.file.on_demand, "made on demand"),
            (&self.file.on_demand_parents, "made on demand as a parent"),
        ];
        for (tables, what) in made {
            tree.extend(tables.iter().map(|(pattern, table)| {
                (
                    pattern.0.to_string(),
                    format!("{what}: {}", describe_defaults(table)).trim_end_matches([':', ' ']).into(),
                )
            }));
        }
        // Each pool's children follow it, and its defaults come last.
        tree.sort_by_cached_key(|(path, _)| {
            path.split('/').map(|name| (name == "*", name.to_owned())).collect::<Vec<_>>()
        });
        for (path, _) in &mut tree {
            path.insert_str(0, &"  ".repeat(path.split('/').count()));
        }
        tree.insert(0, ("/".into(), facts.0.join(", ")));
        let width = tree.iter().map(|(path, _)| path.chars().count()).max().unwrap_or(0);
        for (path, facts) in &tree {
            writeln!(f, "{}", format!("{path:width$}  {facts}").trim_end())?;
        }

        let rules: Vec<_> = self.pool_rules().iter().map(PoolRule::to_string).collect();
        let rules = if rules.is_empty() { "no pool".into() } else { rules.join(", else ") };
        let others = match self.file.undeclared_pools {
            Some(false) if self.file.on_demand.is_empty() => "refused",
            Some(false) => "refused, except as shown above",
            _ => "made on demand",
        };
        writeln!(f, "\nA framework goes to {rules}. Undeclared pools are {others}.")?;
        if self.file.yarn_queues {
            writeln!(
                f,
                "As in YARN, asking for the pool default is the same as naming no pool, and only leaf pools take frameworks."
            )?;
        }
        if self.has_own_pools {
            writeln!(
                f,
                "A pool that a user names is created inside that user's own pool, unless an operator has declared it or reserved resources for it."
            )?;
        }
        for (user, table) in &self.file.users {
            let mut facts = Facts::default();
            facts.add("max_running", table.max_running);
            facts.add("max", table.max.as_ref().map(|size| &size.0));
            facts.add("max_reserved", table.max_reserved.as_ref().map(|bound| &bound.0));
            if !facts.0.is_empty() {
                writeln!(f, "User {}: {}", user.0, facts.0.join(", "))?;
            }
        }
        Ok(())
    }
}
