//! Agents' attributes, and the constraints by which a demand chooses among agents.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::codec::Versioned;
use crate::limits::{ATTRIBUTES, REPORT_BYTES};
use crate::{Invalid, Kind, Name, codec, invalid};

/// Facts about an agent that are not used up, written `rack:r1;disk:ssd`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "BTreeMap<Name, Name>")]
pub struct Attributes(BTreeMap<Name, Name>);

impl Attributes {
    /// The key and the value that mark a secondary worker.
    fn mark() -> (Name, Name) {
        let name = |text: &str| text.parse().expect("that is a name");
        (name("preemptible"), name("true"))
    }

    /// Adds the attribute that marks a secondary worker, unless that makes too many.
    #[doc(hidden)]
    pub fn mark_preemptible(&mut self) -> Result<(), Invalid> {
        *self = self.0.clone().into_iter().chain([Self::mark()]).collect::<BTreeMap<_, _>>().try_into()?;
        Ok(())
    }

    /// The value of one attribute.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(Name::as_str)
    }

    /// The value of a key for the agent with this name. That is the value of `name`, unless it has such an attribute.
    pub(crate) fn of_agent<'a>(&'a self, agent: &'a Name, key: &Name) -> Option<&'a Name> {
        self.0.get(key).or((key.as_str() == "name").then_some(agent))
    }

    /// Adds an attribute, unless it is there or would be one too many.
    #[doc(hidden)]
    pub fn set_default(&mut self, key: Name, value: Name) {
        if self.0.len() < ATTRIBUTES {
            self.0.entry(key).or_insert(value);
        }
    }

    /// Checks the size of attributes that a framework publishes as its report.
    #[doc(hidden)]
    pub fn check_report(&self) -> Result<(), Invalid> {
        if codec::encoded_len(self) > REPORT_BYTES {
            return Err(invalid!("a framework can publish at most {REPORT_BYTES} bytes"));
        }
        Ok(())
    }

    /// Every key and its value, ordered by key.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }
}

impl TryFrom<BTreeMap<Name, Name>> for Attributes {
    type Error = Invalid;

    fn try_from(map: BTreeMap<Name, Name>) -> Result<Self, Invalid> {
        if map.len() > ATTRIBUTES {
            return Err(invalid!("{} attributes are too many; the limit is {ATTRIBUTES}", map.len()));
        }
        Ok(Self(map))
    }
}

impl FromStr for Attributes {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut map = BTreeMap::new();
        for entry in text.split(';').map(str::trim).filter(|entry| !entry.is_empty()) {
            let (key, value) = entry
                .split_once(':')
                .ok_or_else(|| invalid!("the attribute {entry:?} has no value: write it as in rack:r1"))?;
            let name =
                |text: &str| text.trim().parse().map_err(|why| invalid!("in the attribute {entry:?}, {why}"));
            if map.insert(name(key)?, name(value)?).is_some() {
                return Err(invalid!("the attribute {:?} is given twice", key.trim()));
            }
        }
        map.try_into()
    }
}

impl fmt::Display for Attributes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().map(|(key, value)| format!("{key}:{value}")).collect::<Vec<_>>().join(";"))
    }
}

/// A condition on an agent's attributes.
///
/// | Text | Holds where |
/// |---|---|
/// | `rack=r1,r2` | `rack` is `r1` or `r2` |
/// | `rack!=r1,r2` | `rack` is neither, or is absent |
/// | `gpu_mem>=40GiB` | `gpu_mem` is at least that number or size. A size without a unit is in MiB |
/// | `rack` | `rack` is present |
/// | `!rack` | `rack` is absent |
///
/// The key `name` stands for the agent's name, unless the agent has such an attribute.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Versioned)]
#[original(..=Lacks)]
#[non_exhaustive]
pub enum Constraint {
    /// The attribute has one of these values.
    Is(Name, Vec<Name>),
    /// The attribute has none of these values.
    IsNot(Name, Vec<Name>),
    /// The attribute is present.
    Has(Name),
    /// The attribute is absent.
    Lacks(Name),
    /// The attribute is a number or a size, and at least this one.
    #[since(2)]
    AtLeast(Name, Name),
}

impl Constraint {
    /// Rules out the autoscaler's secondary workers, which may vanish at any time.
    pub fn not_preemptible() -> Self {
        let (key, value) = Attributes::mark();
        Self::IsNot(key, vec![value])
    }

    /// The attribute that the constraint looks at.
    pub fn key(&self) -> &Name {
        let (Self::Is(key, _)
        | Self::IsNot(key, _)
        | Self::Has(key)
        | Self::Lacks(key)
        | Self::AtLeast(key, _)) = self;
        key
    }

    /// Whether the agent with this name and these attributes meets the condition.
    pub fn admits(&self, agent: &Name, attributes: &Attributes) -> bool {
        let value = |key| attributes.of_agent(agent, key);
        let size = |text: &Name| Kind::Mem.parse_amount(text.as_str()).ok();
        match self {
            Self::Is(key, values) => value(key).is_some_and(|value| values.contains(value)),
            Self::IsNot(key, values) => value(key).is_none_or(|value| !values.contains(value)),
            Self::Has(key) => value(key).is_some(),
            Self::Lacks(key) => value(key).is_none(),
            Self::AtLeast(key, least) => {
                value(key).and_then(size).zip(size(least)).is_some_and(|(own, least)| own >= least)
            }
        }
    }

    fn values(&self) -> &[Name] {
        match self {
            Self::Is(_, values) | Self::IsNot(_, values) => values,
            Self::AtLeast(_, least) => std::slice::from_ref(least),
            Self::Has(_) | Self::Lacks(_) => &[],
        }
    }
}

impl FromStr for Constraint {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let malformed = || {
            invalid!(
                "{text:?} is not a constraint: write rack=r1,r2 or rack!=r1 or rack or !rack or gpu_mem>=40GiB"
            )
        };
        let name = |part: &str| part.trim().parse::<Name>().map_err(|_| malformed());
        // Taken for keys, `rack:r1` and `gpu_mem>40GiB` would wait for ever.
        let key =
            |part: &str| if part.contains([':', '!', '<', '>']) { Err(malformed()) } else { name(part) };
        let Some((left, right)) = text.split_once('=') else {
            return match text.trim().strip_prefix('!') {
                Some(rest) => key(rest).map(Self::Lacks),
                None => key(text).map(Self::Has),
            };
        };
        if let Some(rest) = left.strip_suffix('>') {
            Kind::Mem.parse_amount(right).map_err(|_| malformed())?;
            return Ok(Self::AtLeast(key(rest)?, name(right)?));
        }
        let values = right.trim_start_matches('=').split(',').map(name).collect::<Result<_, _>>()?;
        Ok(match left.strip_suffix('!') {
            Some(rest) => Self::IsNot(key(rest)?, values),
            None => Self::Is(key(left)?, values),
        })
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values = self.values().iter().map(Name::as_str).collect::<Vec<_>>().join(",");
        match self {
            Self::Is(key, _) => write!(f, "{key}={values}"),
            Self::IsNot(key, _) => write!(f, "{key}!={values}"),
            Self::Has(key) => write!(f, "{key}"),
            Self::Lacks(key) => write!(f, "!{key}"),
            Self::AtLeast(key, _) => write!(f, "{key}>={values}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constraints_select_agents() {
        let attributes: Attributes = " rack : r1 ; disk:ssd;ram:80GiB".parse().unwrap();
        let agent = "a1".parse().unwrap();
        let admits = |text: &str| text.parse::<Constraint>().unwrap().admits(&agent, &attributes);
        for met in [
            "rack=r1",
            "rack == r2, r1",
            "rack!=r2",
            "zone!=z",
            "disk",
            "!zone",
            "name=a1",
            "ram>=80GiB",
            "ram >= 80 GB",
        ] {
            assert!(admits(met), "{met}");
        }
        for unmet in [
            "rack=r2",
            "rack!=r2,r1",
            "zone=z",
            "zone",
            "!disk",
            "name!=a1",
            "ram>=81921",
            "rack>=1",
            "zone>=0",
        ] {
            assert!(!admits(unmet), "{unmet}");
        }
    }

    #[test]
    fn slips_are_refused() {
        for bad in ["", "rack:r1", "rack=", "=r1", "!rack=r1", "ram>=much", "ram>1", "ram<=1"] {
            assert!(bad.parse::<Constraint>().is_err(), "{bad:?}");
        }
        for bad in ["rack", "rack:", "rack:a;rack:b"] {
            assert!(bad.parse::<Attributes>().unwrap_err().to_string().contains("rack"), "{bad:?}");
        }
    }
}
