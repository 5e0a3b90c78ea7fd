//! The policy file's TOML. It is also what the master stores, so a key is never removed or given another meaning.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tender_allocator::policy::{Bound, GpuSharing};
use tender_protocol::text::{HumanDuration, Text};
use tender_protocol::{Resources, limits};
use toml::Spanned;

use super::entry::Template;
use super::values::{FairBy, PoolKey, Size, Timeout, UpTo, UserKey, Who};

/// The name of an order or a placement, with its place in the file. Which names exist is up to the master, so an
/// unknown one is found only after parsing.
pub(super) type ModuleName = Spanned<String>;

/// How the TOML begins that was converted from another format. It is all that tells such a stored policy apart.
pub(super) const CONVERTED: &str = "# Converted from ";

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
    pub(super) slot: Option<Text<Resources>>,
    pub(super) hold_after: Option<Text<Timeout>>,
    pub(super) preempt_grace: Option<Text<HumanDuration>>,
    pub(super) max_drivers: Option<Text<Bound>>,
    pub(super) half_life: Option<Text<Timeout>>,
    pub(super) pool_rules: Option<Vec<PoolRule>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) pools: BTreeMap<Text<PoolKey>, PoolTable>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) users: BTreeMap<Text<UserKey>, UserTable>,
}

/// A table under `[pools]`.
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
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PoolRule {
    pub(super) pool: Text<Template>,
    pub(super) if_declared: Option<Declared>,
    pub(super) who: Option<Vec<Text<Who>>>,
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
        PoolRule { pool: Text(pool), if_declared: None, who: None }
    }
}

impl PolicyFile {
    /// Parses a file, and checks all but the names of its modules.
    pub(super) fn parse(text: &str) -> Result<Self> {
        let file: PolicyFile = toml::from_str(text)?;
        ensure!(
            file.pools.len() <= limits::DECLARED_POOLS,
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
        let of_pools = file.pools.values().flat_map(|table| [&table.half_life, &table.max_time]);
        ensure!(
            of_pools.chain([&file.half_life]).flatten().all(|time| time.0.0 != Some(Duration::ZERO)),
            "half_life and max_time cannot be 0; for none, write never"
        );
        Ok(file)
    }
}
