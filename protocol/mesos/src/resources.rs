//! Resources and attributes, as Mesos writes them.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tender_protocol::{Amount, Attributes, Kind, Ports, Resources};

use crate::values::Labels;

/// The role of a framework that names none, and of what is reserved for nobody.
pub const ANY_ROLE: &str = "*";

/// An amount of one kind of resource, with its reservation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resource {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: ValueType,
    pub scalar: Option<Scalar>,
    pub ranges: Option<Ranges>,
    /// The role that the resource is reserved for. With `reservation`, it is the older form of `reservations`.
    pub role: Option<String>,
    pub reservation: Option<Reservation>,
    #[serde(default)]
    pub reservations: Vec<Reservation>,
    pub allocation_info: Option<Allocation>,
    pub disk: Option<Disk>,
    pub revocable: Option<Value>,
    pub shared: Option<Value>,
}

/// Which field holds the value of a resource or an attribute.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ValueType {
    #[default]
    Scalar,
    Ranges,
    Set,
    Text,
}

/// A value of the type `SCALAR`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scalar {
    pub value: f64,
}

/// A value of the type `RANGES`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ranges {
    #[serde(default)]
    pub range: Vec<Range>,
}

/// A range that includes both its ends.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Range {
    pub begin: u64,
    pub end: u64,
}

/// For whom, and by whom, a resource is reserved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reservation {
    #[serde(rename = "type")]
    pub kind: Option<ReservationType>,
    pub role: Option<String>,
    pub principal: Option<String>,
    pub labels: Option<Labels>,
}

/// Whether a reservation comes from the agent's flags, or was made later.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ReservationType {
    Static,
    Dynamic,
    #[serde(other)]
    Unknown,
}

/// The role that a resource is offered to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allocation {
    pub role: Option<String>,
}

/// What makes disk a persistent volume.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Disk {
    pub persistence: Option<Persistence>,
    pub volume: Option<Volume>,
    pub source: Option<Value>,
}

/// The identity of a persistent volume.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Persistence {
    pub id: String,
    pub principal: Option<String>,
}

/// Where a volume appears in a sandbox.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Volume {
    pub container_path: String,
    pub mode: Option<String>,
}

impl Resource {
    /// Converts Tender's resources, to one for each kind and without roles.
    pub fn list(resources: &Resources) -> impl Iterator<Item = Resource> {
        resources.quantities().iter().map(|(kind, amount)| match kind {
            Kind::Ports => {
                let ranges = Some(Ranges::of(resources.ports()));
                Resource { name: kind.to_string(), kind: ValueType::Ranges, ranges, ..Resource::default() }
            }
            _ => Resource::scalar(&kind, amount),
        })
    }

    pub fn scalar(kind: &Kind, amount: Amount) -> Self {
        let scalar = Some(Scalar { value: amount.as_f64() });
        Resource { name: kind.to_string(), kind: ValueType::Scalar, scalar, ..Resource::default() }
    }

    /// Converts to Tender's resources, whatever role this is reserved for.
    pub fn amount(&self) -> Result<Resources, String> {
        let name = self.name.escape_debug();
        let kind: Kind = self.name.parse().map_err(|why| format!("{why}"))?;
        if self.revocable.is_some() || self.shared.is_some() {
            return Err(format!("{name} is revocable or shared, which Tender does not support"));
        }
        let resources = match (self.kind, &self.scalar, &self.ranges) {
            (ValueType::Ranges, None, Some(ranges)) if kind == Kind::Ports => {
                Resources::default().with_ports(ranges.ports()?)
            }
            (ValueType::Scalar, Some(scalar), None) if kind != Kind::Ports => Resources::default()
                .with(kind, scalar.value.try_into().map_err(|why| format!("{name} {why}"))?),
            _ => {
                return Err(format!(
                    "{name} has the wrong type of value: ports are RANGES, and all else is a SCALAR"
                ));
            }
        };
        if !resources.get(&Kind::Gpus).is_whole() {
            return Err("gpus must be a whole number, as in Mesos".into());
        }
        resources.check().map(|()| resources).map_err(|why| why.to_string())
    }
}

impl Ranges {
    fn of(ports: &Ports) -> Self {
        let range =
            ports.ranges().map(|ports| Range { begin: (*ports.start()).into(), end: (*ports.end()).into() });
        Ranges { range: range.collect() }
    }

    fn ports(&self) -> Result<Ports, String> {
        let ports = |range: &Range| {
            Some(range.begin.try_into().ok()?..=range.end.try_into().ok()?).filter(|ports| !ports.is_empty())
        };
        let all: Option<Ports> = self.range.iter().map(ports).collect();
        all.ok_or_else(|| "a range of ports runs backwards, or past 65535".into())
    }

    /// Parses ranges as in `[1-2,5-9]`.
    fn parse(text: &str) -> Option<Self> {
        let range = |text: &str| {
            let (begin, end) = text.split_once('-')?;
            Some(Range { begin: begin.trim().parse().ok()?, end: end.trim().parse().ok()? })
        };
        let list = text.strip_prefix('[')?.strip_suffix(']')?;
        Some(Ranges { range: list.split(',').map(range).collect::<Option<_>>()? })
    }
}

/// An attribute of an agent.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Attribute {
    name: String,
    #[serde(rename = "type")]
    kind: ValueType,
    scalar: Option<Scalar>,
    ranges: Option<Ranges>,
    text: Option<Text>,
}

/// A value of the type `TEXT`.
#[derive(Clone, Debug, PartialEq, Serialize)]
struct Text {
    value: String,
}

impl Attribute {
    /// Converts an agent's attributes. As in Mesos, the form of each value decides its type.
    pub fn list(attributes: &Attributes) -> Vec<Attribute> {
        let attribute = |(name, value): (&str, &str)| {
            let scalar =
                value.parse().ok().filter(|value: &f64| value.is_finite()).map(|value| Scalar { value });
            let ranges = Ranges::parse(value);
            let kind = match (&scalar, &ranges) {
                (Some(_), _) => ValueType::Scalar,
                (_, Some(_)) => ValueType::Ranges,
                _ => ValueType::Text,
            };
            let text = (kind == ValueType::Text).then(|| Text { value: value.into() });
            Attribute { name: name.into(), kind, scalar, ranges, text }
        };
        attributes.iter().map(attribute).collect()
    }
}

/// Resources as `/state` has them: numbers by name, and ports as text.
pub fn summary(resources: &Resources) -> Value {
    let mut summary = json!({"cpus": 0.0, "mem": 0.0, "disk": 0.0, "gpus": 0.0});
    for (kind, amount) in resources.quantities().iter().filter(|(kind, _)| *kind != Kind::Ports) {
        summary[kind.to_string()] = amount.as_f64().into();
    }
    let ranges: Vec<_> =
        resources.ports().ranges().map(|ports| format!("{}-{}", ports.start(), ports.end())).collect();
    if !ranges.is_empty() {
        summary["ports"] = format!("[{}]", ranges.join(", ")).into();
    }
    summary
}
