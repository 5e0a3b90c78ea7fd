//! The policy file's TOML. It is also what the master stores, so a key is never removed or given another meaning.

use std::collections::BTreeMap;
use std::ops::Not;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tender_allocator::policy::{Bound, GpuSharing};
use tender_protocol::text::{HumanDuration, Text};
use tender_protocol::{Name, Resources, User, limits};
use toml::Spanned;

use super::template::{Piece, Template};
use super::values::{FairBy, Pattern, PoolKey, Size, Timeout, UpTo, UserKey, Who};

/// The name of an order or a placement, with its place in the file. Which names exist is up to the master, so an
/// unknown one is found only after parsing.
pub(super) type ModuleName = Spanned<String>;

/// How the TOML begins that was converted from another format. It is all that tells such a stored policy apart.
pub(super) const CONVERTED: &str = "# Converted from ";

/// The limit on the users in one table's `user_weights`. Every pool below gets a copy of them.
const MOST_USER_WEIGHTS: usize = 256;

/// A policy as TOML.
pub struct Document {
    /// The TOML, which is the file itself unless that had another format.
    pub text: String,
    /// The format that the file was read as.
    pub format: &'static str,
    /// What did not carry over from another format.
    pub notes: Vec<String>,
}

/// The file's top table. `docs/policy.md` describes the keys.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct PolicyFile {
    pub(super) order: Option<ModuleName>,
    pub(super) fair_by: Option<Text<FairBy>>,
    pub(super) size_based: Option<bool>,
    pub(super) placement: Option<ModuleName>,
    pub(super) gpu_sharing: Option<Text<GpuSharing>>,
    pub(super) default_pool: Option<Text<Template>>,
    pub(super) undeclared_pools: Option<bool>,
    #[serde(skip_serializing_if = "Not::not")]
    pub(super) yarn_queues: bool,
    pub(super) slot: Option<Text<Resources>>,
    pub(super) hold_after: Option<Text<Timeout>>,
    pub(super) preempt_grace: Option<Text<HumanDuration>>,
    pub(super) max_drivers: Option<Text<Bound>>,
    pub(super) half_life: Option<Text<Timeout>>,
    pub(super) pool_rules: Option<Vec<PoolRule>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) pools: BTreeMap<Text<PoolKey>, PoolTable>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) on_demand: BTreeMap<Text<Pattern>, PoolTable>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) on_demand_parents: BTreeMap<Text<Pattern>, PoolTable>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) users: BTreeMap<Text<UserKey>, UserTable>,
}

/// A table under `[pools]`, `[on_demand]` or `[on_demand_parents]`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PoolTable {
    pub(super) order: Option<ModuleName>,
    pub(super) weight: Option<UpTo<{ limits::WEIGHT }>>,
    pub(super) min: Option<Text<Size>>,
    pub(super) max: Option<Text<Size>>,
    pub(super) priority: Option<i32>,
    pub(super) max_running: Option<u64>,
    pub(super) user_limit_percent: Option<UpTo<100>>,
    pub(super) user_limit_factor: Option<UpTo<{ limits::WEIGHT }>>,
    pub(super) preempt_after: Option<Text<Timeout>>,
    pub(super) fair_preempt_after: Option<Text<Timeout>>,
    pub(super) fair_preempt_below: Option<UpTo<1>>,
    pub(super) preemptible: Option<bool>,
    pub(super) half_life: Option<Text<Timeout>>,
    pub(super) max_time: Option<Text<Timeout>>,
    pub(super) submit: Option<Vec<Text<Who>>>,
    pub(super) user_weights: Option<BTreeMap<Text<User>, UpTo<{ limits::WEIGHT }>>>,
}

/// A table under `[users]`.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct UserTable {
    pub(super) max_running: Option<u64>,
    pub(super) max: Option<Text<Size>>,
    pub(super) max_reserved: Option<Text<Bound>>,
}

/// One try at finding a framework its pool.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct PoolRule {
    /// A rule has this, or else `refuse`.
    pub(super) pool: Option<Text<Template>>,
    #[serde(skip_serializing_if = "Not::not")]
    pub(super) refuse: bool,
    /// Whether the first name in `pool` is that of a declared pool at any depth.
    #[serde(skip_serializing_if = "Not::not")]
    pub(super) anywhere: bool,
    pub(super) if_declared: Option<Declared>,
    /// Whether the rule applies only if the pool can take frameworks.
    #[serde(skip_serializing_if = "Not::not")]
    pub(super) if_usable: bool,
    pub(super) who: Option<Vec<Text<Who>>>,
    /// The name that the framework must have.
    pub(super) name: Option<Text<Name>>,
}

/// What the file must declare for a rule to apply.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Declared {
    Pool,
    Parent,
}

impl PoolRule {
    pub(super) fn new(pool: Template) -> Self {
        PoolRule { pool: Some(Text(pool)), ..PoolRule::default() }
    }

    fn needs_version_2(&self) -> bool {
        self.anywhere
            || self.if_usable
            || self.name.is_some()
            || self.pool.as_ref().is_none_or(|template| template.0.has(&Piece::Name))
    }
}

impl PolicyFile {
    /// The tables for pools, of all three kinds.
    pub(super) fn tables(&self) -> impl Iterator<Item = &PoolTable> {
        self.pools.values().chain(self.on_demand.values()).chain(self.on_demand_parents.values())
    }

    /// Whether the file has a key or a value that masters of the first version cannot read. The names of modules
    /// are not looked at.
    pub(super) fn needs_version_2(&self) -> bool {
        let is_new = |table: &PoolTable| {
            table.half_life.is_some()
                || table.max_time.is_some()
                || table.user_weights.is_some()
                || table.min.as_ref().is_some_and(|min| min.0.depends_on_siblings())
        };
        self.half_life.is_some()
            || self.gpu_sharing.is_some()
            || self.yarn_queues
            || !(self.on_demand.is_empty() && self.on_demand_parents.is_empty())
            || self.pools.values().any(is_new)
            || self.users.values().any(|table| table.max.is_some())
            || self.pool_rules.iter().flatten().any(PoolRule::needs_version_2)
    }

    /// Parses a file, and checks all but the names of its modules.
    pub(super) fn parse(text: &str) -> Result<Self> {
        let file: PolicyFile = toml::from_str(text)?;
        ensure!(
            file.tables().count() <= limits::DECLARED_POOLS,
            "it has more than {} pools",
            limits::DECLARED_POOLS
        );
        ensure!(
            file.default_pool.is_none() || file.pool_rules.is_none(),
            "it has both default_pool and pool_rules; make the default the last rule"
        );
        ensure!(file.slot.as_ref().is_none_or(|slot| !slot.0.is_empty()), "the slot must hold some resource");
        ensure!(
            file.preempt_grace.as_ref().is_none_or(|Text(grace)| grace.0 <= limits::LONGEST_GRACE),
            "preempt_grace can be at most {}",
            humantime::format_duration(limits::LONGEST_GRACE)
        );
        let of_pools = file.tables().flat_map(|table| [&table.half_life, &table.max_time]);
        ensure!(
            of_pools.chain([&file.half_life]).flatten().all(|time| time.0.0 != Some(Duration::ZERO)),
            "half_life and max_time cannot be 0; to turn either off, write never"
        );
        ensure!(
            file.pool_rules.iter().flatten().all(|rule| rule.pool.is_some() != rule.refuse),
            "each of pool_rules needs either a pool or refuse = true"
        );
        ensure!(
            file.default_pool.as_ref().is_none_or(|template| !template.0.has(&Piece::Name)),
            "${{name}} can be used only in pool_rules"
        );
        ensure!(
            file.tables().flat_map(|table| &table.user_weights).all(|users| users.len() <= MOST_USER_WEIGHTS),
            "a pool has weights for more than {MOST_USER_WEIGHTS} users"
        );
        ensure!(!file.has_maximum_by_siblings(), "only min can be a weight, as in 3w, or be `of rest`");
        Ok(file)
    }

    fn has_maximum_by_siblings(&self) -> bool {
        let sizes = self.tables().map(|table| &table.max).chain(self.users.values().map(|table| &table.max));
        let bounds = self.users.values().map(|table| &table.max_reserved).chain([&self.max_drivers]);
        sizes.flatten().any(|size| size.0.depends_on_siblings())
            || bounds.flatten().any(|bound| bound.0.depends_on_siblings())
    }
}
