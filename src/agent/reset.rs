//! Reading when a usage limit resets, from the prose in which the CLIs say it.

use chrono::Month;
use jiff::civil::{Date, Time};
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp, ZonedDateTime};
use regex::{Captures, Regex};

/// `again at 9:00 AM`, `again at Dec 28th, 2026 4:00 AM`, `resets Oct 9 at 10am (UTC)`.
const CLOCK: &str = concat!(
    r"(?:again at|resets?(?: at| on)?) ",
    r"(?:(?<month>[a-z]{3})[a-z]* (?<day>[0-9]{1,2})[a-z]*,? (?:(?<year>[0-9]{4}),? )?(?:at )?)?",
    r"(?<hour>[0-9]{1,2})(?::(?<minute>[0-9]{2}))?\s?(?<half>[ap]m)?",
    r"(?:\s*\((?<zone>[a-z_]+/[^()\s]+)\)|\s*\(?\b(?<utc>utc|gmt)(?<offset>[+-][0-9]{1,2}(?::[0-9]{2})?)?)?",
);
/// `again in 2 days 3 hours`, `reset after 2h3m4s`.
const DELAY: &str = r"(?:again in|resets? (?:in|after)) ((?:[0-9]+ ?[dhms][a-z]*(?:,| |and)*)+)";
/// `on 2027-02-01 at 00:00 UTC`, `2027-02-01T00:00:00Z`.
const UTC_DATE: &str = r"([0-9]{4}-[0-9]{2}-[0-9]{2})(?:t| at | )([0-9]{2}:[0-9]{2})[0-9:.]* ?(?:utc|z)\b";
/// `usage limit reached|1798189200`.
const UNIX_TIME: &str = r"\|([0-9]{10})\b";

/// How far in the past a time of day can be and still mean today.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(10);

/// The reset time that the message states. A clock time with no zone is in that of `now`, because the CLI runs on the
/// same machine.
pub(super) fn stated(message: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let message = message.to_lowercase();
    let find = |pattern| Regex::new(pattern).ok()?.captures(&message);
    if let Some(found) = find(UNIX_TIME) {
        return Timestamp::from_second(found[1].parse().ok()?).ok();
    }
    if let Some(found) = find(UTC_DATE) {
        return format!("{}T{}:00Z", &found[1], &found[2]).parse().ok();
    }
    if let Some(found) = find(DELAY) {
        let delay = humantime::parse_duration(&found[1].replace("and", " ").replace(',', " ")).ok()?;
        return now.timestamp().checked_add(delay).ok();
    }
    let found = find(CLOCK)?;
    let zone = match (found.name("zone"), found.name("offset")) {
        (Some(name), _) => TimeZone::get(name.as_str()).ok()?,
        (None, Some(written)) => offset(written.as_str())?.to_time_zone(),
        (None, None) if found.name("utc").is_some() => TimeZone::UTC,
        (None, None) => now.time_zone().clone(),
    };
    on_the_clock(&found, &now.with_time_zone(zone))
}

/// Reads an offset from UTC, such as `+9` or `-3:30`.
fn offset(written: &str) -> Option<Offset> {
    let (hours, minutes) = written[1..].split_once(':').unwrap_or((&written[1..], "0"));
    let seconds = hours.parse::<i32>().ok()? * 3600 + minutes.parse::<i32>().ok()? * 60;
    Offset::from_seconds(if written.starts_with('-') { -seconds } else { seconds }).ok()
}

fn on_the_clock(found: &Captures, now: &ZonedDateTime) -> Option<Timestamp> {
    let number = |name| found.name(name)?.as_str().parse::<i8>().ok();
    let hour = match found.name("half").map(|half| half.as_str()) {
        Some(half) => number("hour")? % 12 + if half == "pm" { 12 } else { 0 },
        None => number("minute").and(number("hour"))?,
    };
    let time = Time::new(hour, number("minute").unwrap_or(0), 0, 0).ok()?;
    let dates = match found.name("month") {
        Some(month) => {
            let (month, day) = (month.as_str().parse::<Month>().ok()?.number_from_month(), number("day")?);
            let year = found.name("year").and_then(|year| year.as_str().parse().ok());
            let years = year.map_or([now.year(), now.year() + 1], |year| [year; 2]);
            years.map(|year| Date::new(year, month as i8, day))
        }
        None => [Ok(now.date()), now.date().tomorrow()],
    };
    let in_zone = |date: Date| now.time_zone().to_ambiguous_timestamp(date.to_datetime(time)).later().ok();
    let now = now.timestamp();
    let reset = dates.into_iter().flatten().filter_map(in_zone).find(|reset| *reset > now - CLOCK_SKEW)?;
    // The seconds are not stated, so a limit that still holds at its reset time may last to the end of that minute.
    let minute_later = reset.checked_add(SignedDuration::from_mins(1)).ok()?;
    [reset, minute_later].into_iter().find(|reset| *reset > now)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reset_times_are_read_in_the_zone_that_they_name_or_else_the_local_one() {
        let now = "2026-12-25T08:30:20[-05:00]".parse().unwrap();
        for (message, expected) in [
            ("or try again at 9:00 AM.", Some("2026-12-25 14:00")),
            ("Try again at 12:15 AM.", Some("2026-12-26 05:15")),
            ("try again at 12:15\u{202f}PM", Some("2026-12-25 17:15")),
            ("try again at 8:30 AM.", Some("2026-12-25 13:31")),
            ("try again at 8:25 AM.", None),
            ("try again at Dec 28th, 2026 4:00 AM.", Some("2026-12-28 09:00")),
            ("try again at Dec 1st, 2026 4:00 AM.", None),
            ("resets Jan 2 at 10am (America/New_York)", Some("2027-01-02 15:00")),
            ("resets 3pm (UTC)", Some("2026-12-25 15:00")),
            ("will reset at 7pm (Asia/Tokyo).", Some("2026-12-26 10:00")),
            ("resets 7pm (UTC+5:30)", Some("2026-12-25 13:31")),
            ("resets 7pm (UTC-3:30)", Some("2026-12-25 22:30")),
            ("try again at 16:00 GMT", Some("2026-12-25 16:00")),
            ("resets 7pm (Mars/Olympus)", None),
            ("resets at 17:45", Some("2026-12-25 22:45")),
            ("try again in 1 day, 2 hours and 5 minutes.", Some("2026-12-26 15:35")),
            ("will reset after 2h3m4s.", Some("2026-12-25 15:33")),
            ("usage limit reached|1798189200", Some("2026-12-25 09:00")),
            ("try again in 99999999999 days", None),
            ("try again at 99:99", None),
            ("try again later", None),
        ] {
            let reset = stated(message, &now).map(|reset| reset.strftime("%F %R").to_string());
            assert_eq!(reset.as_deref(), expected, "{message}");
        }
    }
}
