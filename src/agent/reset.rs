//! Reading when a usage limit resets, from the prose in which the CLIs say it.

use chrono::{DateTime, Datelike, Days, FixedOffset, Month, NaiveDate, NaiveTime, TimeDelta, TimeZone, Utc};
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
/// `usage limit reached|1798189200`.
const UNIX_TIME: &str = r"\|([0-9]{10})\b";

/// How far in the past a time of day can be and still mean today.
const CLOCK_SKEW: TimeDelta = TimeDelta::minutes(10);

/// A clock time that names no zone is in that of `now`, as the CLI runs on this machine.
pub(super) fn stated<Zone: TimeZone>(message: &str, now: &DateTime<Zone>) -> Option<DateTime<Utc>> {
    let message = message.to_lowercase();
    let find = |pattern| Regex::new(pattern).ok()?.captures(&message);
    if let Some(found) = find(UNIX_TIME) {
        return DateTime::from_timestamp(found[1].parse().ok()?, 0);
    }
    if let Some(found) = find(DELAY) {
        let delay = humantime::parse_duration(&found[1].replace("and", " ").replace(',', " ")).ok()?;
        return now.to_utc().checked_add_signed(TimeDelta::from_std(delay).ok()?);
    }
    let found = find(CLOCK)?;
    if let Some(name) = found.name("zone") {
        let zone =
            chrono_tz::TZ_VARIANTS.iter().find(|zone| zone.name().eq_ignore_ascii_case(name.as_str()))?;
        on_the_clock(&found, &now.with_timezone(zone))
    } else if found.name("utc").is_some() {
        on_the_clock(
            &found,
            &now.with_timezone(&offset(found.name("offset").map_or("+0", |it| it.as_str()))?),
        )
    } else {
        on_the_clock(&found, now)
    }
}

/// From `+9` or `-3:30`.
fn offset(written: &str) -> Option<FixedOffset> {
    let (sign, time) = written.split_at(1);
    let (hours, minutes) = time.split_once(':').unwrap_or((time, "00"));
    format!("{sign}{hours:0>2}:{minutes}").parse().ok()
}

fn on_the_clock<Zone: TimeZone>(found: &Captures, now: &DateTime<Zone>) -> Option<DateTime<Utc>> {
    let number = |name| found.name(name)?.as_str().parse::<u32>().ok();
    let hour = match found.name("half").map(|half| half.as_str()) {
        Some(half) => number("hour")? % 12 + if half == "pm" { 12 } else { 0 },
        None => number("minute").and(number("hour"))?,
    };
    let time = NaiveTime::from_hms_opt(hour, number("minute").unwrap_or(0), 0)?;
    let dates = match found.name("month") {
        Some(month) => {
            let (month, day) = (month.as_str().parse::<Month>().ok()?.number_from_month(), number("day")?);
            let years = number("year").map_or([now.year(), now.year() + 1], |year| [year as i32; 2]);
            years.map(|year| NaiveDate::from_ymd_opt(year, month, day))
        }
        None => [0, 1].map(|days| now.date_naive().checked_add_days(Days::new(days))),
    };
    let in_zone =
        |date: NaiveDate| Some(now.timezone().from_local_datetime(&date.and_time(time)).latest()?.to_utc());
    let now = now.to_utc();
    let reset = dates.into_iter().flatten().filter_map(in_zone).find(|reset| *reset > now - CLOCK_SKEW)?;
    // The seconds are not stated, so a limit that holds at its reset time may last out that minute.
    [reset, reset + TimeDelta::minutes(1)].into_iter().find(|reset| *reset > now)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reset_times_are_read_in_the_zone_that_they_name_or_else_the_local_one() {
        let now = DateTime::parse_from_rfc3339("2026-12-25T08:30:20-05:00").unwrap();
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
            let reset = stated(message, &now).map(|reset| reset.format("%F %R").to_string());
            assert_eq!(reset.as_deref(), expected, "{message}");
        }
    }
}
