//! The forms of WHEN, and its refusals.

use super::*;

fn utc(text: &str) -> Time {
    time(format!("{text}Z").parse().unwrap())
}

/// Half past midnight on 11 January in Berlin, where it is an hour later than in UTC.
fn now() -> Time {
    utc("2027-01-10T23:30")
}

fn berlin() -> TimeZone {
    TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap()
}

fn when(text: &str) -> When {
    text.parse().unwrap_or_else(|error| panic!("{text}: {error}"))
}

#[test]
fn each_form_starts_where_its_writer_means() {
    for (text, expected) in [
        ("2027-01-05", "2027-01-04T23:00"),
        (" 2027/1/5 ", "2027-01-04T23:00"),
        ("2026-07", "2026-06-30T22:00"),
        ("2027-01-05 14:30", "2027-01-05T13:30"),
        ("2027/01/05 2:30 PM", "2027-01-05T13:30"),
        ("2027-01-05T14:30:15", "2027-01-05T13:30:15"),
        ("2027-01-05T14:30:15.25Z", "2027-01-05T14:30:15.25"),
        ("2027-01-05t14:30:00-05:00", "2027-01-05T19:30"),
        ("2027-01-05 14:30 +0200", "2027-01-05T12:30"),
        ("2027-01-05 14:30 UTC", "2027-01-05T14:30"),
        ("0:15", "2027-01-10T23:15"),
        ("14:30:15", "2027-01-11T13:30:15"),
        ("9am", "2027-01-11T08:00"),
        ("Today", "2027-01-10T23:00"),
        ("YESTERDAY", "2027-01-09T23:00"),
        ("yesterday 14:30", "2027-01-10T13:30"),
        ("Now", "2027-01-10T23:30"),
        ("7d", "2027-01-03T23:30"),
        ("7 Days", "2027-01-03T23:30"),
        ("-1w", "2027-01-03T23:30"),
        ("2h ago", "2027-01-10T21:30"),
        ("1H30M", "2027-01-10T22:00"),
        ("1.5 hours", "2027-01-10T22:00"),
        ("1 month ago", "2026-12-10T23:30"),
    ] {
        assert_eq!(when(text).start(now(), &berlin()), utc(expected), "{text}");
    }
    assert_eq!(when("today").start(now(), &TimeZone::UTC), utc("2027-01-10T00:00"));
}

#[test]
fn an_end_includes_the_whole_of_a_day_or_a_month() {
    for (text, expected) in [
        ("2027-01-05", "2027-01-05T23:00"),
        ("yesterday", "2027-01-10T23:00"),
        ("2026-12", "2026-12-31T23:00"),
        // The clocks go forward on this day.
        ("2027-03-28", "2027-03-28T22:00"),
        ("2027-01-05 00:00", "2027-01-04T23:00"),
        ("1d", "2027-01-09T23:30"),
    ] {
        assert_eq!(when(text).end(now(), &berlin()), utc(expected), "{text}");
    }
}

#[test]
fn times_beyond_the_range_saturate() {
    assert_eq!(["1969-07-20", "19000y"].map(|text| when(text).start(now(), &berlin())), [Time(0); 2]);
    assert!(when("9999-12-31").end(now(), &berlin()) > utc("9999-01-01T00:00"));
    assert!(when("today").end(Time(u64::MAX), &berlin()) > utc("9999-01-01T00:00"));
}

#[test]
fn a_refusal_names_the_cause() {
    for (text, cause) in [
        ("01/05/2027", "the day or the month may come first"),
        ("5.1.27 14:30", "the day or the month may come first"),
        ("01/05", "the day or the month may come first"),
        ("2027-02-30", "not in the calendar"),
        ("2027-25-01", "year, month, day"),
        ("25:00:00", "not a time of day"),
        ("14:30 utc+2", "not a time of day"),
        ("2027-01-05T14:30:00 02:00", "%2B"),
        ("7", "no unit"),
        ("1M", "1mo for months"),
        ("+2h", "in the future"),
        ("1.5d", "whole units"),
        ("99999999999999999999d", "not a date"),
        ("todayé", "not a time of day"),
        ("soon", "such as 2027-01-05"),
        ("", "such as 2027-01-05"),
    ] {
        let error = text.parse::<When>().unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn a_duration_is_fixed_and_above_zero() {
    assert_eq!(parse_duration("1 Week"), Ok(Duration::from_secs(7 * 86_400)));
    for (text, cause) in [("0s", "above zero"), ("1h ago", "above zero"), ("1mo", "no fixed length")] {
        assert!(parse_duration(text).unwrap_err().to_string().contains(cause), "{text}");
    }
}
