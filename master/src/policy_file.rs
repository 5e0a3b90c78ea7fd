//! The policy file, described in `docs/deploying.md`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::Deserialize;
use tender_allocator::policy::{Binpack, Drf, Order, Placement, Policy};
use tender_protocol::io::files;
use tender_protocol::{Amount, Invalid, PoolPath, User, limits};

const LARGEST_FILE: u64 = 4 << 20;

#[derive(Default)]
pub(crate) struct MasterPolicy {
    pub(crate) allocation: Policy,
    pub(crate) default_pool: PoolTemplate,
}

/// The pool of a framework that names none. `${user}` in it stands for the framework's user.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct PoolTemplate(String);

const USER_VARIABLE: &str = "${user}";

impl Default for PoolTemplate {
    fn default() -> Self {
        PoolTemplate(USER_VARIABLE.into())
    }
}

impl PoolTemplate {
    pub(crate) fn for_user(&self, user: &User) -> Result<PoolPath, Invalid> {
        self.0.replace(USER_VARIABLE, user.as_str()).parse()
    }
}

impl TryFrom<String> for PoolTemplate {
    type Error = String;

    fn try_from(template: String) -> Result<Self, String> {
        let example = template.trim().replace(USER_VARIABLE, "user");
        if example.contains("${") {
            return Err(format!("the only variable is {USER_VARIABLE}"));
        }
        example.parse::<PoolPath>().map_err(|why| why.to_string())?;
        Ok(PoolTemplate(template.trim().into()))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PolicyFile {
    order: OrderName,
    placement: PlacementName,
    default_pool: PoolTemplate,
    pools: BTreeMap<PoolPath, PoolTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PoolTable {
    weight: Option<Weight>,
    order: Option<OrderName>,
}

#[derive(Deserialize)]
#[serde(try_from = "f64")]
struct Weight(Amount);

impl TryFrom<f64> for Weight {
    type Error = String;

    fn try_from(number: f64) -> Result<Self, String> {
        let weight =
            Amount::try_from(number).ok().filter(|&w| w > Amount::ZERO && w <= Amount::whole(limits::WEIGHT));
        weight.map(Weight).ok_or_else(|| format!("a weight must be from 0.001 to {}", limits::WEIGHT))
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct OrderName(Arc<dyn Order>);

impl Default for OrderName {
    fn default() -> Self {
        OrderName(Policy::default().order)
    }
}

impl TryFrom<String> for OrderName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match name.trim().to_lowercase().as_str() {
            "drf" => Ok(OrderName(Arc::new(Drf))),
            _ => Err(format!("there is no order {name:?}; choose \"drf\"")),
        }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct PlacementName(Arc<dyn Placement>);

impl Default for PlacementName {
    fn default() -> Self {
        PlacementName(Policy::default().placement)
    }
}

impl TryFrom<String> for PlacementName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match name.trim().to_lowercase().as_str() {
            "binpack" => Ok(PlacementName(Arc::new(Binpack))),
            _ => Err(format!("there is no placement {name:?}; choose \"binpack\"")),
        }
    }
}

impl MasterPolicy {
    pub(crate) fn load(path: &Path) -> Result<Self> {
        let load = || Self::parse(&files::read_text(path, LARGEST_FILE)?);
        load().with_context(|| format!("cannot use the policy file {}", path.display()))
    }

    pub(crate) fn parse(text: &str) -> Result<Self> {
        let file: PolicyFile = toml::from_str(text)?;
        let mut allocation = Policy::default();
        (allocation.order, allocation.placement) = (file.order.0, file.placement.0);
        for (path, table) in file.pools {
            let pool = allocation.pools.entry(path).or_default();
            pool.weight = table.weight.map_or(pool.weight, |weight| weight.0);
            pool.order = table.order.map(|order| order.0);
        }
        Ok(MasterPolicy { allocation, default_pool: file.default_pool })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "order = \"drf\"\ndefault_pool = \"users/${user}\"\n\n[pools.prod]\nweight = 3\n\n\
        [pools.\"prod/etl\"]\nweight = 0.5\n";

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        for text in
            [FILE.to_owned(), format!("\u{feff}{}", FILE.replace('\n', " \r\n").replace("drf", "DRF"))]
        {
            let policy = MasterPolicy::parse(&text).unwrap();
            let weights =
                policy.allocation.pools.iter().map(|(path, pool)| format!("{path}={}", pool.weight));
            assert_eq!(weights.collect::<Vec<_>>(), ["prod=3", "prod/etl=0.5"]);
            assert_eq!(policy.default_pool.for_user(&"ana".parse().unwrap()).unwrap().as_str(), "users/ana");
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (from, to, line, cause) in [
            ("weight = 3", "wieght = 3", 5, "wieght"),
            ("weight = 3", "weight = 0", 5, "from 0.001"),
            ("weight = 3", "weight = nan", 5, "from 0.001"),
            ("drf", "lottery", 1, "no order \"lottery\""),
            ("${user}", "${group}", 2, "the only variable"),
            ("prod/etl", "prod//etl", 7, "is not a pool"),
        ] {
            let message = MasterPolicy::parse(&FILE.replace(from, to)).err().unwrap().to_string();
            assert!(message.contains(&format!("line {line}")) && message.contains(cause), "{message}");
        }
    }
}
