//! Reads times as people type them, and prints them in UTC.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat, TimeZone};

const DATE_AND_TIME_FORMATS: [&str; 4] =
    ["%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M"];

const SECOND_MS: i64 = 1000;
const MINUTE_MS: i64 = 60 * SECOND_MS;
const HOUR_MS: i64 = 60 * MINUTE_MS;
const DAY_MS: i64 = 24 * HOUR_MS;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum TimeError {
    #[error(
        "{0:?} is not a time; write it as 2026-12-31T09:30:00Z, as \"2026-12-31 09:30\" in local time, or as \"30m ago\""
    )]
    Malformed(String),
    #[error(
        "{0:?} occurs twice or not at all in local time, since the clocks were changed; add its offset, as in \
         2026-10-25T02:30:00+02:00"
    )]
    Ambiguous(String),
}

/// Returns the milliseconds since 1970 that `text` stands for. A time without an offset is taken to be in `local_zone`.
pub(super) fn parse_time(text: &str, now_ms: i64, local_zone: &impl TimeZone) -> Result<i64, TimeError> {
    let text = text.trim();
    let malformed = || TimeError::Malformed(text.to_owned());
    if let Some(duration) = text.strip_suffix("ago") {
        let duration_ms = parse_duration_ms(duration.trim_end()).ok_or_else(malformed)?;
        return Ok(now_ms.saturating_sub(duration_ms));
    }
    if let Ok(time) = DateTime::parse_from_rfc3339(text) {
        return Ok(time.timestamp_millis());
    }

    let local_time = parse_local_time(text).ok_or_else(malformed)?;
    match local_zone.from_local_datetime(&local_time).single() {
        Some(time) => Ok(time.timestamp_millis()),
        None => Err(TimeError::Ambiguous(text.to_owned())),
    }
}

/// Parses a date with or without a time of day. A date alone means its midnight.
fn parse_local_time(text: &str) -> Option<NaiveDateTime> {
    if let Ok(date) = NaiveDate::parse_from_str(text, "%Y-%m-%d") {
        return Some(date.and_time(NaiveTime::MIN));
    }
    DATE_AND_TIME_FORMATS.iter().find_map(|format| NaiveDateTime::parse_from_str(text, format).ok())
}

/// Parses a whole number and a unit, such as `30m` or `2 hours`.
fn parse_duration_ms(text: &str) -> Option<i64> {
    let (number, unit) = text.split_at(text.find(|character: char| !character.is_ascii_digit())?);
    let unit_ms = match unit.trim_start() {
        "s" | "sec" | "second" | "seconds" => SECOND_MS,
        "m" | "min" | "minute" | "minutes" => MINUTE_MS,
        "h" | "hour" | "hours" => HOUR_MS,
        "d" | "day" | "days" => DAY_MS,
        _ => return None,
    };
    number.parse::<i64>().ok()?.checked_mul(unit_ms)
}

/// Returns a time in UTC, with its milliseconds, so that `parse_time` gives exactly that time back.
pub(super) fn format_time(time_ms: i64) -> String {
    match DateTime::from_timestamp_millis(time_ms) {
        Some(time) => time.to_rfc3339_opts(SecondsFormat::Millis, true),
        None => format!("{time_ms} ms after 1970"),
    }
}

#[cfg(test)]
mod tests {
    use chrono::FixedOffset;

    use super::*;

    /// This is 2026-12-31T10:00:00Z.
    const NOW_MS: i64 = 1_798_711_200_000;

    fn parse(text: &str) -> Result<String, TimeError> {
        let one_hour_east = FixedOffset::east_opt(3600).unwrap();
        parse_time(text, NOW_MS, &one_hour_east).map(format_time)
    }

    #[test]
    fn times_are_read_as_people_type_them() {
        for (text, expected) in [
            ("2026-12-31T09:30:00.123Z", "2026-12-31T09:30:00.123Z"),
            ("2026-12-31 09:30:00-05:00", "2026-12-31T14:30:00.000Z"),
            ("2026-12-31 09:30", "2026-12-31T08:30:00.000Z"),
            ("2026-12-31T09:30:15", "2026-12-31T08:30:15.000Z"),
            ("2026-12-31", "2026-12-30T23:00:00.000Z"),
            ("30m ago", "2026-12-31T09:30:00.000Z"),
            (" 2 days ago", "2026-12-29T10:00:00.000Z"),
        ] {
            assert_eq!(parse(text).as_deref(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", "ago", "30 ago", "-5m ago", "1.5h ago", "99999999999999999d ago", "30m", "2026-13-01", "09:30"]
        {
            assert_eq!(parse(text), Err(TimeError::Malformed(text.to_owned())));
        }
    }
}
