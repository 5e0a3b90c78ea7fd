//! Resources as people write them.

use std::fmt;
use std::str::FromStr;

use bytesize::ByteSize;

use super::quantities::STANDARD;
use super::{Amount, Kind, Ports, Quantities, Resources};
use crate::{Invalid, invalid};

impl Kind {
    /// The standard resource that a custom one is probably a slip for.
    #[doc(hidden)]
    pub fn likely_meant(&self) -> Option<Kind> {
        match self.name().to_ascii_lowercase().as_str() {
            "cpu" | "vcores" => Some(Kind::Cpus),
            "memory" => Some(Kind::Mem),
            "gpu" => Some(Kind::Gpus),
            "port" => Some(Kind::Ports),
            _ => None,
        }
    }

    /// The name under which the kind is written.
    pub fn name(&self) -> &str {
        match self {
            Kind::Cpus => "cpus",
            Kind::Mem => "mem",
            Kind::Disk => "disk",
            Kind::Gpus => "gpus",
            Kind::Ports => "ports",
            Kind::Custom(name) => name.as_str(),
        }
    }

    /// Reads an amount of this kind. Memory and disk may have a unit, as in `8GiB`.
    pub fn parse_amount(&self, text: &str) -> Result<Amount, Invalid> {
        let text = text.trim();
        let amount = if matches!(self, Kind::Mem | Kind::Disk) && text.parse::<f64>().is_err() {
            let size = text.parse::<ByteSize>().map_err(|_| invalid!("must be a size, such as 512 or 8GiB"));
            size.and_then(|size| Amount::try_from(size.as_mib()))
        } else {
            text.parse().and_then(|amount: Amount| {
                // A task whose part of a GPU was rounded away would run without one.
                let is_rounded_away =
                    amount.milli() == 0 && text.parse::<f64>().is_ok_and(|units| units > 0.0);
                if *self == Kind::Gpus && is_rounded_away {
                    Err(invalid!("must be 0, or at least 0.001"))
                } else {
                    Ok(amount)
                }
            })
        };
        amount.map_err(|why| invalid!("{self} {why}, not {text:?}"))
    }
}

impl FromStr for Kind {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if let Some(standard) = STANDARD.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(text)) {
            return Ok(standard);
        }
        if text.is_empty() || !text.chars().all(|c| c.is_alphanumeric() || "._-/".contains(c)) {
            return Err(invalid!("{text:?} is not a resource's name: use letters, digits and . _ - /"));
        }
        text.parse().map(Kind::Custom)
    }
}

impl Resources {
    /// Reads `text` as changes to these resources: a kind that it names is replaced, the others stay.
    pub fn overridden_by(mut self, text: &str) -> Result<Self, Invalid> {
        let mut seen = Vec::new();
        for entry in text.split(';').map(str::trim).filter(|entry| !entry.is_empty()) {
            let (name, value) = entry
                .split_once(':')
                .ok_or_else(|| invalid!("{entry:?} is not a resource: write it as in cpus:4;mem:8GiB"))?;
            let kind: Kind = name.trim().parse()?;
            if seen.contains(&kind) {
                return Err(invalid!("{kind} is given twice"));
            }
            if value.contains(':') {
                return Err(invalid!("in {entry:?}, put ; between resources, as in cpus:4;mem:8GiB"));
            }
            seen.push(kind.clone());
            self = if kind == Kind::Ports && value.trim().parse::<f64>().is_err() {
                self.with_ports(value.parse()?)
            } else {
                let amount = kind.parse_amount(value)?;
                self.with(kind, amount)
            };
            self.check()?;
        }
        Ok(self)
    }
}

impl FromStr for Resources {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Resources::default().overridden_by(text)
    }
}

impl FromStr for Ports {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some(first.trim().parse().ok()?..=last.trim().parse().ok()?).filter(|range| !range.is_empty())
        };
        let list = text.trim().strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        list.and_then(|list| list.split(',').filter(|part| !part.trim().is_empty()).map(range).collect())
            .ok_or_else(|| {
                invalid!("ports must be rising ranges up to 65535, such as [31000-32000], not {text:?}")
            })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranges: Vec<_> =
            self.ranges().map(|range| format!("{}-{}", range.start(), range.end())).collect();
        write!(f, "[{}]", ranges.join(","))
    }
}

fn write_list(f: &mut fmt::Formatter<'_>, quantities: &Quantities, ports: Option<&Ports>) -> fmt::Result {
    let entry = |(kind, amount)| match (kind, ports) {
        (Kind::Ports, Some(ports)) => format!("ports:{ports}"),
        (kind, _) => format!("{kind}:{amount}"),
    };
    f.write_str(&quantities.iter().map(entry).collect::<Vec<_>>().join(";"))
}

impl fmt::Display for Quantities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_list(f, self, None)
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_list(f, &self.quantities, self.is_concrete().then_some(self.ports()))?;
        if !self.volumes().is_empty() {
            let volumes: Vec<_> = self.volumes().iter().map(ToString::to_string).collect();
            let separator = if self.quantities.is_empty() { "" } else { ";" };
            write!(f, "{separator}volumes:{{{}}}", volumes.join(","))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Quantities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{self}>")
    }
}

impl fmt::Debug for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{self}")?;
        self.gpus().try_for_each(|(number, amount)| write!(f, ", {amount} of GPU {number}"))?;
        f.write_str(">")
    }
}
