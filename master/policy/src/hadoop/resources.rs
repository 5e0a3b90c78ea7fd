//! YARN's ways to write resources.

use anyhow::Result;
use tender_protocol::text::Text;
use tender_protocol::{Amount, Kind};

use super::element::Element;
use crate::values::Size;

const SPELLINGS: &str = "write it as in `10000 mb, 4 vcores`, `memory-mb=4096, vcores=2` or `50%`";

/// A list of amounts or percentages, as in `10000 mb, 4 vcores`.
pub(super) struct Parts(Vec<Part>);

/// An amount or a percentage. With no kind, it is for every resource.
struct Part {
    kind: Option<Kind>,
    amount: Amount,
    is_percent: bool,
}

impl Parts {
    pub(super) fn parse(element: &Element) -> Result<Self> {
        let text = element.lowercase();
        let list = text.trim_start_matches('[').trim_end_matches(']');
        // In the older spelling the comma is optional.
        let list = if list.contains('=') {
            list.into()
        } else {
            ["mb", "vcores", "cpu", "memory"]
                .iter()
                .fold(list.to_owned(), |list, unit| list.replace(unit, &format!("{unit},")))
        };
        let entries = list.split(',').map(str::trim).filter(|entry| !entry.is_empty());
        let parts: Option<Vec<_>> = entries.map(part).collect();
        let unreadable = || element.error(format!("cannot read {:?}; {SPELLINGS}", element.text.trim()));
        parts.filter(|parts| !parts.is_empty()).map(Parts).ok_or_else(unreadable)
    }

    /// Drops the amounts of this kind that `is_dropped`, and says whether there were any.
    pub(super) fn drop_if(&mut self, kind: &Kind, is_dropped: impl Fn(Amount) -> bool) -> bool {
        self.0.extract_if(.., |part| part.kind.as_ref() == Some(kind) && is_dropped(part.amount)).count() > 0
    }

    pub(super) fn has(&self, kind: &Kind) -> bool {
        self.0.iter().any(|part| part.kind.as_ref() == Some(kind) && part.amount > Amount::ZERO)
    }

    /// The list as a minimum, in which an amount of 0 says nothing.
    pub(super) fn into_minimum(mut self, element: &Element) -> Result<Option<Text<Size>>> {
        self.0.retain(|part| part.amount > Amount::ZERO);
        self.into_maximum(element)
    }

    /// The list as a maximum. Percentages are of the cluster.
    pub(super) fn into_maximum(self, element: &Element) -> Result<Option<Text<Size>>> {
        let entry = |Part { kind, amount, is_percent }: &Part| {
            let name = kind.as_ref().map(|kind| format!("{kind}:")).unwrap_or_default();
            format!("{name}{amount}{}", if *is_percent { "%" } else { "" })
        };
        let entries: Vec<_> = self.0.iter().map(entry).collect();
        let base = if self.0.iter().any(|part| part.is_percent) { " of cluster" } else { "" };
        let size = (!entries.is_empty()).then(|| format!("{}{base}", entries.join(";")).parse().map(Text));
        size.transpose().map_err(|why| element.error(why))
    }
}

fn part(entry: &str) -> Option<Part> {
    let (name, value) = entry.split_once('=').unwrap_or_else(|| {
        let (value, name) = entry.split_at(entry.find(char::is_alphabetic).unwrap_or(entry.len()));
        (name, value)
    });
    let kind = match name.trim() {
        "" => None,
        "mb" | "memory" | "memory-mb" => Some(Kind::Mem),
        "vcores" | "cpu" => Some(Kind::Cpus),
        "yarn.io/gpu" => Some(Kind::Gpus),
        _ if !entry.contains('=') => return None,
        custom => Some(custom.rsplit('/').next()?.parse().ok()?),
    };
    match value.trim().strip_suffix('%') {
        Some(percent) => Some(Part { kind, amount: percent.parse().ok()?, is_percent: true }),
        None => {
            // Hadoop cuts decimals off.
            let amount = Amount::whole(kind.as_ref()?.parse_amount(value).ok()?.milli() / 1000);
            Some(Part { kind, amount, is_percent: false })
        }
    }
}
