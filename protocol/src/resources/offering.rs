//! An agent's `--resources`: what it offers, and what it reserves for pools.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::str::FromStr;

use super::Resources;
use crate::limits::RESERVATIONS_PER_AGENT;
use crate::{Invalid, PoolPath, invalid};

/// What an agent offers. A resource with a pool in brackets is kept for that pool: `cpus(prod):4;cpus:2` is six CPUs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offering {
    /// All that the agent offers, the reserved parts included.
    pub total: Resources,
    /// The parts of the total that are kept for pools.
    pub reserved: BTreeMap<PoolPath, Resources>,
}

impl Offering {
    /// The ports of every agent that names no others.
    pub const DEFAULT_PORTS: RangeInclusive<u16> = 31000..=32000;

    /// [`Offering::DEFAULT_PORTS`], as resources.
    pub fn default_ports() -> Resources {
        Resources::default().with_ports([Self::DEFAULT_PORTS].into_iter().collect())
    }

    /// Checks the text of an offering. It gives the text back, since `disk:0` and no word of the disk parse alike but
    /// override differently.
    pub fn checked(text: &str) -> Result<String, Invalid> {
        text.parse::<Offering>().map(|_| text.into())
    }

    /// Reads an offering. The kinds that the text does not name for anybody are taken from `detected`.
    pub fn new(mut detected: Resources, text: &str) -> Result<Self, Invalid> {
        let (mut open, mut for_pools) = (String::new(), BTreeMap::<PoolPath, String>::new());
        for entry in text.split(';') {
            let bracketed =
                entry.split_once('(').and_then(|(kind, rest)| Some((kind, rest.rsplit_once(')')?)));
            match bracketed {
                None => open += &format!("{entry};"),
                Some((kind, (pool, amount))) => {
                    detected = detected.with(kind.trim().parse()?, Default::default());
                    let list = match pool.trim() {
                        "*" => &mut open,
                        pool => for_pools.entry(pool.parse()?).or_default(),
                    };
                    *list += &format!("{kind}{amount};");
                }
            }
        }
        if for_pools.len() > RESERVATIONS_PER_AGENT {
            return Err(invalid!("resources can be reserved for at most {RESERVATIONS_PER_AGENT} pools"));
        }
        let mut offering =
            Offering { total: named(detected.overridden_by(&open)?)?, reserved: BTreeMap::new() };
        for (pool, list) in for_pools {
            let resources = named(list.parse()?)?;
            offering.total += &resources;
            if !resources.is_empty() {
                offering.reserved.insert(pool, resources);
            }
        }
        if !offering.total.is_concrete() {
            return Err(invalid!("a port is given twice"));
        }
        offering.total.check_for_agent().map(|()| offering)
    }
}

/// Refuses resources whose ports are only counted.
fn named(resources: Resources) -> Result<Resources, Invalid> {
    if !resources.is_concrete() {
        return Err(invalid!("an agent must name its ports, as in ports:[31000-32000]"));
    }
    Ok(resources)
}

impl FromStr for Offering {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Offering::new(Resources::default(), text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reservations_add_to_the_total_and_end_detection() {
        let read = |text| Offering::new("cpus:64;mem:100;ports:[1-9]".parse().unwrap(), text);
        let Offering { total, reserved } =
            read("CPUs ( prod/etl ) : 4; ports(prod/etl):[80]; ports(*):[90];gpus(a):0").unwrap();
        assert_eq!(total.to_string(), "cpus:4;mem:100;ports:[80-80,90-90]");
        assert_eq!(reserved, [("prod/etl".parse().unwrap(), "cpus:4;ports:[80]".parse().unwrap())].into());
        assert_eq!(
            read("cpus:2;cpus(a):1;cpus(b):1").unwrap().total.to_string(),
            "cpus:4;mem:100;ports:[1-9]"
        );
        for bad in [
            "cpus(a):1;cpus(a):2",
            "ports(a):[1-2];ports:[2-3]",
            "ports(a):2",
            "cpus():1",
            "cpus(a:1",
            "cpus(a)",
            "gpus:1.5",
            "gpus:1025",
        ] {
            assert!(read(bad).is_err(), "{bad}");
        }
    }
}
