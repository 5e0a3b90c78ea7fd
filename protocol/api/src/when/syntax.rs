//! Telling which form of WHEN a text has. jiff reads each part.

use std::str::FromStr;

use jiff::Span;
use jiff::civil::{self, Date};
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;

use super::{Day, Form, ParseError, When};

const DATE_SEPARATORS: [char; 3] = ['-', '/', '.'];
const CLOCK_FORMATS: [&str; 5] = ["%H:%M", "%H:%M:%S", "%H:%M:%S%.f", "%I:%M %p", "%I %p"];
const EXAMPLES: &str = "2027-01-05, \"2027-01-05 14:30\", 14:30, yesterday or 7d";

impl FromStr for When {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        form(text.trim()).map(When)
    }
}

fn form(typed: &str) -> Result<Form, ParseError> {
    let text = typed.to_lowercase();
    if text == "now" {
        return Ok(Form::Ago(Span::new()));
    }
    for (word, day) in [("today", Day::Today), ("yesterday", Day::Yesterday)] {
        if let Some(rest) = text.strip_prefix(word) {
            return on_day(day, rest);
        }
    }
    let is_of_date = |c: char| c.is_ascii_digit() || DATE_SEPARATORS.contains(&c);
    let (head, rest) = text.split_at(text.find(|c| !is_of_date(c)).unwrap_or(text.len()));
    match Vec::from_iter(head.split(DATE_SEPARATORS))[..] {
        [year, month, day] if year.len() == 4 => on_day(Day::On(date(head, [year, month, day])?), rest),
        [year, month] if year.len() == 4 && rest.is_empty() => {
            Ok(Form::Days(Day::On(date(head, [year, month, "1"])?), Span::new().months(1)))
        }
        [first, _, _] if !first.is_empty() => Err(ambiguous_date(head)),
        [first, _] if !first.is_empty() && rest.is_empty() => Err(ambiguous_date(head)),
        [_] if rest.contains(':') || matches!(rest.trim(), "am" | "pm") => moment(Day::Today, &text),
        _ => Ok(Form::Ago(span(typed)?.abs())),
    }
}

fn ambiguous_date(text: &str) -> ParseError {
    ParseError(format!(
        "{text:?} is ambiguous, as either the day or the month may come first; write the year first, as in 2027-01-05"
    ))
}

fn date(text: &str, parts: [&str; 3]) -> Result<Date, ParseError> {
    let date = Date::strptime("%Y-%m-%d", parts.join("-"));
    date.map_err(|_| ParseError(format!("{text:?} is not in the calendar; the order is year, month, day")))
}

/// A whole day, or the time in it that `rest` gives.
fn on_day(day: Day, rest: &str) -> Result<Form, ParseError> {
    if rest.is_empty() {
        Ok(Form::Days(day, Span::new().days(1)))
    } else {
        moment(day, rest.strip_prefix('t').unwrap_or(rest).trim())
    }
}

/// Reads a time of day, which may end with an offset.
fn moment(day: Day, text: &str) -> Result<Form, ParseError> {
    let refusal = || {
        // A query string turns the plus of an offset into a space.
        let has_lost_plus =
            text.split(' ').skip(1).any(|word| word.starts_with(|c: char| c.is_ascii_digit()));
        let advice = if has_lost_plus { "; in a URL, write + as %2B" } else { "" };
        ParseError(format!("{text:?} is not a time of day, such as 14:30, 14:30:15 or 14:30+02:00{advice}"))
    };
    let (clock, offset) = text.split_at(text.find(['+', '-', 'z', 'u']).unwrap_or(text.len()));
    let clock = CLOCK_FORMATS.iter().find_map(|format| civil::Time::strptime(format, clock.trim()).ok());
    let zone = match offset {
        "" => None,
        "z" | "utc" => Some(TimeZone::UTC),
        // jiff would also take `utc+2`, and as POSIX does, for two hours behind UTC.
        _ if !offset.starts_with(['+', '-']) => return Err(refusal()),
        _ => Some(DateTimeParser::new().parse_time_zone(offset).map_err(|_| refusal())?),
    };
    Ok(Form::Moment(day, clock.ok_or_else(refusal)?, zone))
}

/// Reads a duration. One that ends with `ago` is negative.
pub(super) fn span(typed: &str) -> Result<Span, ParseError> {
    let unit = typed.trim_start_matches(|c: char| c.is_ascii_digit());
    let number = &typed[..typed.len() - unit.len()];
    let why = match (typed.to_lowercase().parse(), unit.trim()) {
        (_, "") if !number.is_empty() => format!("has no unit; write {number}d, {number}h or {number}m"),
        // Other flags take a capital M for months.
        (_, "M" | "M ago") if !number.is_empty() => {
            format!("is ambiguous; write {number}mo for months, or {number}min for minutes")
        }
        (Ok(_), _) if typed.starts_with('+') => "is in the future; a duration counts back from now".into(),
        (Ok(span), _) => return Ok(span),
        (Err(_), _) if !number.is_empty() => {
            format!("is not a date or a duration in whole units; write one such as {EXAMPLES}")
        }
        (Err(_), _) => format!("is not a date, a time or a duration; write one such as {EXAMPLES}"),
    };
    Err(ParseError(format!("{typed:?} {why}")))
}
