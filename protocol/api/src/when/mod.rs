//! WHEN: a date, a time or a duration ago, as people type them.

mod syntax;
#[cfg(test)]
mod tests;

use std::time::{Duration, SystemTime};

use jiff::civil::{self, Date};
use jiff::{Span, SpanRelativeTo, Timestamp};
use tender_protocol::Time;

pub use jiff::tz::TimeZone;

/// A moment, a day or a month. It may be relative to the present, and may lack a time zone.
#[derive(Clone, Debug)]
pub struct When(Form);

#[derive(Clone, Debug)]
enum Form {
    /// This long before the present.
    Ago(Span),
    /// A whole day or month, given by its first day and its length.
    Days(Day, Span),
    /// A time of day, with the offset that was written after it.
    Moment(Day, civil::Time, Option<TimeZone>),
}

#[derive(Clone, Copy, Debug)]
enum Day {
    Today,
    Yesterday,
    On(Date),
}

/// Text that is not a [`When`] or a duration. The message names the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(String);

/// Reads a duration that is above zero. A day has 24 hours.
pub fn parse_duration(text: &str) -> Result<Duration, ParseError> {
    let fixed = syntax::span(text.trim())?.to_duration(SpanRelativeTo::days_are_24_hours());
    let fixed = fixed.map_err(|_| ParseError(format!("{text:?} has no fixed length; give it in days")))?;
    let positive = Duration::try_from(fixed).ok().filter(|duration| !duration.is_zero());
    positive.ok_or_else(|| ParseError(format!("{text:?} is not above zero")))
}

impl When {
    /// When a period begins that is since this. `zone` is for what has no offset of its own.
    pub fn start(&self, now: Time, zone: &TimeZone) -> Time {
        let now = timestamp(now);
        match &self.0 {
            Form::Ago(span) => time(now.to_zoned_datetime(zone.clone()).saturating_sub(*span).timestamp()),
            Form::Days(first, _) => at(first.date(now, zone), civil::Time::midnight(), zone),
            Form::Moment(day, clock, offset) => {
                let zone = offset.as_ref().unwrap_or(zone);
                at(day.date(now, zone), *clock, zone)
            }
        }
    }

    /// When a period ends that is until this. A day or a month is included whole.
    pub fn end(&self, now: Time, zone: &TimeZone) -> Time {
        match &self.0 {
            Form::Days(first, length) => {
                at(first.date(timestamp(now), zone).saturating_add(*length), civil::Time::midnight(), zone)
            }
            Form::Ago(_) | Form::Moment(..) => self.start(now, zone),
        }
    }
}

impl Day {
    fn date(self, now: Timestamp, zone: &TimeZone) -> Date {
        let today = zone.to_datetime(now).date();
        match self {
            Day::Today => today,
            Day::Yesterday => today.saturating_sub(Span::new().days(1)),
            Day::On(date) => date,
        }
    }
}

/// The moment at which the zone's clocks show this. The last days of 9999, which stand for "never", saturate.
fn at(date: Date, clock: civil::Time, zone: &TimeZone) -> Time {
    time(zone.to_timestamp(date.to_datetime(clock)).unwrap_or(Timestamp::MAX))
}

fn timestamp(time: Time) -> Timestamp {
    Timestamp::try_from(SystemTime::from(time)).unwrap_or(Timestamp::MAX)
}

/// A timestamp as a [`Time`], which begins with 1970.
fn time(timestamp: Timestamp) -> Time {
    Time(u64::try_from(timestamp.as_microsecond()).unwrap_or(0))
}
