//! When a timetable's runs are due.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::{TimeZone, TimeZoneDatabase};
use tender_protocol::messages::schedules::Timetable;
use tender_protocol::{Refusal, Time, limits};

/// A timetable that has been read.
pub(crate) struct Calendar {
    cron: Cron,
    zone: TimeZone,
}

impl Calendar {
    pub(crate) fn of(Timetable { cron, zone, .. }: &Timetable) -> Result<Self, Refusal> {
        if cron.len().max(zone.len()) > limits::CRON_BYTES {
            let most = limits::CRON_BYTES;
            return Err(Refusal::Invalid(format!("a schedule or its time zone is longer than {most} bytes")));
        }
        let unknown = || {
            Refusal::Invalid(format!("there is no time zone {zone:?}; write it as in Europe/Berlin or UTC"))
        };
        let found = TimeZoneDatabase::bundled().get(zone.trim()).ok().filter(|zone| !zone.is_unknown());
        let parse = |rule| {
            let parser = CronParser::builder().seconds(Seconds::Optional).year(Year::Disallowed);
            parser.sloppy_ranges(true).fixed_time_rule(rule).build().parse(cron).map_err(|why| {
                Refusal::Invalid(format!(
                    "cannot read the schedule {cron:?}: {why}; give minute, hour, day, month and weekday, as in \"30 2 * * *\""
                ))
            })
        };
        // What is due in every hour keeps its pace when the clocks change. Anything else goes by the clock on the
        // wall, and so is due once for a time that comes twice, and at the end of the gap for one that is left out.
        let steady = parse(FixedTimeRule::SingleValue)?;
        let is_hourly = (0..24).all(|hour| steady.pattern.hour_match(hour).unwrap_or(false));
        let cron = if is_hourly { steady } else { parse(FixedTimeRule::All)? };
        Ok(Calendar { cron, zone: found.ok_or_else(unknown)? })
    }

    /// Refuses a timetable that cannot be read, or has no run after `now`.
    pub(crate) fn check(timetable: &Timetable, now: Time) -> Result<(), Refusal> {
        let never = || Refusal::Invalid(format!("the schedule {:?} never fires", timetable.cron));
        Self::of(timetable)?.next_after(now).map(drop).ok_or_else(never)
    }

    /// When the first run after this time is due.
    pub(crate) fn next_after(&self, time: Time) -> Option<Time> {
        let seconds = i64::try_from(time.since(Time(0)).as_secs()).ok()?;
        let start = Timestamp::from_second(seconds).ok()?.to_zoned_datetime(self.zone.clone());
        let next = self.cron.find_next_occurrence(&start, false).ok()?;
        next.timestamp().as_microsecond().try_into().ok().map(Time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The next runs in Berlin after a time, in UTC and without the year.
    fn runs(cron: &str, after: &str, count: usize) -> Vec<String> {
        let calendar = Calendar::of(&Timetable::new(cron).zone("europe/berlin")).unwrap();
        let start = Time(after.parse::<Timestamp>().unwrap().as_microsecond() as u64);
        // A run is stored a moment after it is due, and the next is counted from then.
        let times = std::iter::successors(Some(start), |time| calendar.next_after(Time(time.0 + 300)));
        let text = |time: Time| {
            Timestamp::from_microsecond(time.0 as i64).unwrap().strftime("%m-%d %H:%M").to_string()
        };
        times.skip(1).take(count).map(text).collect()
    }

    #[test]
    fn a_time_that_summer_time_leaves_out_is_made_up() {
        for cron in ["30 2 * * *", "0 30 2 * * *", "30 2-2 * * 0-6"] {
            assert_eq!(runs(cron, "2027-03-27T00:00Z", 3), ["03-27 01:30", "03-28 01:00", "03-29 00:30"]);
        }
        assert_eq!(runs("30 2,14 * * *", "2027-03-28T00:00Z", 2), ["03-28 01:00", "03-28 12:30"]);
    }

    #[test]
    fn a_time_that_comes_twice_has_one_run() {
        assert_eq!(runs("30 2 * * *", "2027-10-30T12:00Z", 2), ["10-31 00:30", "11-01 01:30"]);
        assert_eq!(
            runs("*/30 2 * * *", "2027-10-30T12:00Z", 3),
            ["10-31 00:00", "10-31 00:30", "11-01 01:00"]
        );
        // A new leader may begin to count within the second pass.
        assert_eq!(runs("30 2 * * *", "2027-10-31T01:10Z", 1), ["11-01 01:30"]);
    }

    #[test]
    fn an_hourly_run_keeps_its_pace() {
        assert_eq!(runs("@hourly", "2027-03-27T23:30Z", 3), ["03-28 00:00", "03-28 01:00", "03-28 02:00"]);
        assert_eq!(runs("0 * * * *", "2027-10-30T23:30Z", 3), ["10-31 00:00", "10-31 01:00", "10-31 02:00"]);
    }

    #[test]
    fn weekdays_are_numbered_as_in_crontab() {
        for sunday in ["0 12 * * 0", "0 12 * * 7", " 0  12 * *\tsun "] {
            assert_eq!(runs(sunday, "2027-01-01T00:00Z", 1), ["01-03 11:00"]);
        }
    }

    #[test]
    fn a_timetable_that_is_wrong_or_never_due_is_refused() {
        let refusal = |cron: &str, zone: &str| {
            Calendar::check(&Timetable::new(cron).zone(zone), Time(1 << 50)).unwrap_err().to_string()
        };
        assert!(refusal("0 0 30 2 *", "UTC").contains("never fires"));
        for zone in ["Mars/Olympus", "../etc/passwd", "Etc/Unknown", ""] {
            assert!(refusal("* * * * *", zone).contains("no time zone"));
        }
        for cron in ["", "nightly", "* * * *", "61 * * * *", "*/0 * * * *", "* * * * * * 2030", "é * * * *"]
        {
            assert!(refusal(cron, "UTC").contains("cannot read"), "{cron}");
        }
    }
}
