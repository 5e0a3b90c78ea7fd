//! Amounts and lengths of time, as people read them.

use std::time::Duration;

use crate::{Amount, Kind, Quantities};

pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A number to one decimal place, without a trailing zero.
fn rounded(number: f64) -> f64 {
    (number * 10.0).round() / 10.0
}

fn size(mib: Amount) -> String {
    match mib.as_f64() {
        mib @ ..1024.0 => format!("{} MiB", rounded(mib)),
        mib @ ..1_048_576.0 => format!("{} GiB", rounded(mib / 1024.0)),
        mib => format!("{} TiB", rounded(mib / 1_048_576.0)),
    }
}

/// Such as "4 CPUs" or "8 GiB of memory".
pub(super) fn amount(kind: &Kind, amount: Amount) -> String {
    let plural = if amount == Amount::whole(1) { "" } else { "s" };
    match kind {
        Kind::Cpus => format!("{amount} CPU{plural}"),
        Kind::Gpus => format!("{amount} GPU{plural}"),
        Kind::Ports => format!("{amount} port{plural}"),
        Kind::Mem => format!("{} of memory", size(amount)),
        Kind::Disk => format!("{} of disk", size(amount)),
        Kind::Custom(name) => format!("{amount} {name}"),
    }
}

/// Two amounts that are compared. Sizes that would round to the same are given in full.
pub(super) fn compared(kind: &Kind, amounts: [Amount; 2]) -> [String; 2] {
    let words = amounts.map(|each| amount(kind, each));
    if words[0] != words[1] || amounts[0] == amounts[1] {
        return words;
    }
    let noun = if *kind == Kind::Disk { "disk" } else { "memory" };
    amounts.map(|mib| format!("{mib} MiB of {noun}"))
}

/// Such as "4 CPUs and 8 GiB", or "nothing".
pub(super) fn amounts(all: &Quantities) -> String {
    let each =
        all.iter().map(|(kind, each)| if kind == Kind::Mem { size(each) } else { amount(&kind, each) });
    match Vec::from_iter(each).as_slice() {
        [] => "nothing".into(),
        [only] => only.clone(),
        [rest @ .., last] => format!("{} and {last}", rest.join(", ")),
    }
}

/// A length of time, rounded up so that "at most" stays true.
pub(super) fn span(length: Duration) -> String {
    let seconds = length.as_secs().saturating_add(u64::from(length.subsec_nanos() > 0)).max(1);
    let (minutes, hours) = (seconds.div_ceil(60), seconds.div_ceil(3600));
    match seconds {
        ..120 => format!("{seconds} s"),
        _ if minutes < 120 => format!("{minutes} min"),
        _ if hours < 48 => format!("{} h {} min", minutes / 60, minutes % 60).replace(" 0 min", ""),
        _ => format!("{} days", hours.div_ceil(24)),
    }
}

/// A length of time as a flag takes it, rounded down so that it stays within a limit. Nothing if it is under a second.
pub(super) fn flag_value(length: Duration) -> Option<String> {
    match length.as_secs() {
        0 => None,
        seconds @ ..120 => Some(format!("{seconds}s")),
        seconds @ ..36_000 => Some(format!("{}m", seconds / 60)),
        seconds => Some(format!("{}h", seconds / 3600)),
    }
}
