//! The text form of a pool's minimum or maximum, and the amounts that it stands for.

use std::fmt;
use std::str::FromStr;

use tender_protocol::{Amount, Kind, Quantities};

const OF_CLUSTER: &str = " of cluster";
const ALL: Amount = Amount::whole(100);

/// A pool's minimum or maximum, written `cpus:40;mem:1TiB`, `40%` or `cpus:50%;gpus:0`.
///
/// Percentages are of the pool's parent, unless the text ends in `of cluster`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bound {
    /// With no kind, a part is for every resource.
    parts: Vec<(Option<Kind>, Part)>,
    of_cluster: bool,
}

/// The bound on one resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Part {
    Absolute(Amount),
    Percent(Amount),
}

impl Bound {
    /// The amount of each resource that the bound names.
    pub fn resolve(&self, parent: &Quantities, cluster: &Quantities) -> Vec<(Kind, Amount)> {
        let base = if self.of_cluster { cluster } else { parent };
        let amount = |kind: Kind, part: Part| match part {
            Part::Absolute(amount) => (kind, amount),
            Part::Percent(percent) => {
                let milli = u128::from(base.get(&kind).milli()) * u128::from(percent.milli());
                (kind, Amount::from_milli((milli / u128::from(ALL.milli())) as u64))
            }
        };
        match self.parts.as_slice() {
            [(None, part)] => cluster.iter().map(|(kind, _)| amount(kind, *part)).collect(),
            parts => parts.iter().filter_map(|(kind, part)| Some(amount(kind.clone()?, *part))).collect(),
        }
    }

    /// The resources that the bound names.
    pub fn kinds(&self) -> impl Iterator<Item = Kind> {
        self.parts.iter().filter_map(|(kind, _)| kind.clone())
    }

    /// The amounts that are not percentages.
    pub fn absolute(&self) -> impl Iterator<Item = (Kind, Amount)> {
        self.parts.iter().filter_map(|(kind, part)| match part {
            Part::Absolute(amount) => Some((kind.clone()?, *amount)),
            Part::Percent(_) => None,
        })
    }

    /// The percentage, if it is just one for all resources.
    pub fn percent(&self) -> Option<Amount> {
        if let [(None, Part::Percent(percent))] = self.parts[..] { Some(percent) } else { None }
    }

    pub(crate) fn depends_on_parent(&self) -> bool {
        !self.of_cluster && self.parts.iter().any(|(_, part)| matches!(part, Part::Percent(_)))
    }
}

impl FromIterator<(Kind, Amount)> for Bound {
    fn from_iter<I: IntoIterator<Item = (Kind, Amount)>>(amounts: I) -> Self {
        let parts = amounts.into_iter().map(|(kind, amount)| (Some(kind), Part::Absolute(amount)));
        Bound { parts: parts.collect(), of_cluster: false }
    }
}

fn percent(text: &str) -> Result<Part, String> {
    let percent = text.parse().ok().filter(|&percent| percent <= ALL);
    percent.map(Part::Percent).ok_or_else(|| format!("{}% is not a percentage from 0 to 100", text.trim()))
}

fn part(entry: &str) -> Result<(Option<Kind>, Part), String> {
    let Some((name, value)) = entry.split_once(':') else {
        let advice =
            || format!("{entry:?} is neither resources, as in cpus:4;mem:8GiB, nor a percentage, as in 40%");
        return Ok((None, percent(entry.strip_suffix('%').ok_or_else(advice)?)?));
    };
    let kind = name.trim().parse::<Kind>().map_err(|why| why.to_string())?;
    let part = match value.strip_suffix('%') {
        _ if value.contains(':') => return Err(format!("in {entry:?}, put ; between resources")),
        Some(number) => percent(number)?,
        None => Part::Absolute(kind.parse_amount(value).map_err(|why| why.to_string())?),
    };
    Ok((Some(kind), part))
}

impl FromStr for Bound {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let list = text.strip_suffix(OF_CLUSTER).unwrap_or(text);
        let mut parts: Vec<(Option<Kind>, Part)> = Vec::new();
        for entry in list.split(';').map(str::trim).filter(|entry| !entry.is_empty()) {
            let (kind, part) = part(entry)?;
            if parts.iter().any(|(other, _)| *other == kind || other.is_none() || kind.is_none()) {
                return Err(format!("{text:?} gives a resource twice"));
            }
            if parts.len() == tender_protocol::limits::CUSTOM_RESOURCES {
                return Err(format!("there can be at most {} resources", parts.len()));
            }
            parts.push((kind, part));
        }
        if parts.is_empty() {
            return Err("it is empty; give resources, as in cpus:4, or a percentage".into());
        }
        parts.sort_by(|(one, _), (other, _)| one.cmp(other));
        Ok(Bound { parts, of_cluster: list != text })
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entry = |(kind, part): &(Option<Kind>, Part)| {
            let name = kind.as_ref().map(|kind| format!("{kind}:")).unwrap_or_default();
            match part {
                Part::Absolute(amount) => format!("{name}{amount}"),
                Part::Percent(percent) => format!("{name}{percent}%"),
            }
        };
        let entries: Vec<_> = self.parts.iter().map(entry).collect();
        write!(f, "{}{}", entries.join(";"), if self.of_cluster { OF_CLUSTER } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use tender_protocol::Resources;

    use super::*;

    #[test]
    fn percentages_are_of_the_parent_or_the_cluster() {
        let [parent, cluster] =
            ["cpus:10;mem:100", "cpus:40;mem:400"].map(|text| text.parse::<Resources>().unwrap());
        for (text, expected) in [
            (" 12.5 % ", "cpus:1.25;mem:12.5"),
            ("50% of cluster", "cpus:20;mem:200"),
            ("CPUS: 50%; mem:1GiB; gpus:0;", "cpus:5;mem:1024;gpus:0"),
        ] {
            let bound: Bound = text.parse().unwrap();
            let amounts = bound.resolve(parent.quantities(), cluster.quantities());
            let amounts: Vec<_> = amounts.iter().map(|(kind, amount)| format!("{kind}:{amount}")).collect();
            assert_eq!((amounts.join(";").as_str(), bound.to_string().parse()), (expected, Ok(bound)));
        }
        for bad in ["", "40", "101%", "-1%", "cpus:1;cpus:2", "40%;cpus:1", "cpus:1,mem:2", "cpus:many"] {
            assert!(bad.parse::<Bound>().is_err(), "{bad}");
        }
    }
}
