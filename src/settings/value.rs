//! The values of settings. They are parsed, validated and printed as Kafka does it, because clients see the result of
//! all three.

use std::fmt;

use regex_lite::Regex;

use super::definition::{ConfigType, Definition, Validator};

/// A parsed value. The setting's [`ConfigType`] decides the variant.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Boolean(bool),
    Integer(i64),
    Double(f64),
    Text(String),
    List(Vec<String>),
}

/// A value that its setting does not accept. The messages are worded as Kafka's are.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidValue {
    #[error("Invalid value {shown} for configuration {name}: {reason}")]
    Rejected { name: &'static str, shown: String, reason: String },
    #[error("Configuration '{0}' values must not be empty.")]
    EmptyItem(&'static str),
}

impl InvalidValue {
    fn rejected(definition: &Definition, value: &str, reason: &str) -> Self {
        Self::Rejected { name: definition.name, shown: excerpt(value), reason: reason.to_owned() }
    }
}

impl Value {
    /// Parses `text` as the setting's type, and applies the setting's validator.
    pub fn parse(definition: &Definition, text: &str) -> Result<Self, InvalidValue> {
        let value = Self::parse_type(definition.config_type, text.trim())
            .map_err(|reason| InvalidValue::rejected(definition, text, reason))?;

        if let Self::List(items) = value {
            return validate_list(definition, items).map(Self::List);
        }
        validate_scalar(definition.validator, &value)
            .map_err(|reason| InvalidValue::rejected(definition, &value.to_string(), &reason))?;
        Ok(value)
    }

    /// Returns the default that the table gives the setting, if it gives one.
    pub fn default_of(definition: &Definition) -> Option<Self> {
        Self::parse(definition, definition.default?).ok()
    }

    fn parse_type(config_type: ConfigType, text: &str) -> Result<Self, &'static str> {
        Ok(match config_type {
            ConfigType::Boolean if text.eq_ignore_ascii_case("true") => Self::Boolean(true),
            ConfigType::Boolean if text.eq_ignore_ascii_case("false") => Self::Boolean(false),
            ConfigType::Boolean => return Err("Expected value to be either true or false"),
            ConfigType::Short => Self::Integer(text.parse::<i16>().or(Err("Not a number of type SHORT"))?.into()),
            ConfigType::Int => Self::Integer(text.parse::<i32>().or(Err("Not a number of type INT"))?.into()),
            ConfigType::Long => Self::Integer(text.parse().or(Err("Not a number of type LONG"))?),
            ConfigType::Double => Self::Double(parse_java_double(text).ok_or("Not a number of type DOUBLE")?),
            ConfigType::List if text.is_empty() => Self::List(Vec::new()),
            ConfigType::List => Self::List(text.split(',').map(|item| item.trim().to_owned()).collect()),
            ConfigType::String | ConfigType::Class | ConfigType::Password => Self::Text(text.to_owned()),
        })
    }
}

/// These accessors return false, zero or nothing for a value of another type. The table fixes each setting's type, so
/// that happens only for a setting that is unset and has no default.
impl Value {
    pub fn is_true(&self) -> bool {
        *self == Self::Boolean(true)
    }

    pub fn integer(&self) -> i64 {
        if let Self::Integer(number) = self { *number } else { 0 }
    }

    /// Returns `None` for a number that does not fit `T` or is negative, which is how Kafka's settings say "no limit".
    pub fn unsigned<T: TryFrom<u64>>(&self) -> Option<T> {
        u64::try_from(self.integer()).ok()?.try_into().ok()
    }

    pub fn double(&self) -> f64 {
        if let Self::Double(number) = self { *number } else { 0.0 }
    }

    pub fn text(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    /// Returns `None` for empty text, which is what configuration templates write for "off".
    pub fn non_empty_text(&self) -> Option<String> {
        if self.text().is_empty() { None } else { Some(self.text().to_owned()) }
    }

    pub fn items(&self) -> &[String] {
        if let Self::List(items) = self { items } else { &[] }
    }

    /// Returns whether the value is a list with this item.
    pub fn has_item(&self, wanted: &str) -> bool {
        self.items().iter().any(|item| item == wanted)
    }

    /// Returns whether the value is empty text or an empty list.
    pub fn is_empty(&self) -> bool {
        self.to_string().is_empty()
    }
}

/// Empty text stands for a setting that is unset and has no default.
impl Default for Value {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boolean(flag) => flag.fmt(f),
            Self::Integer(number) => number.fmt(f),
            Self::Double(number) => format_java_double(*number).fmt(f),
            Self::Text(text) => text.fmt(f),
            Self::List(items) => items.join(",").fmt(f),
        }
    }
}

/// Parses a finite number. Java also accepts the suffix of a literal, as in `0.5d`.
fn parse_java_double(text: &str) -> Option<f64> {
    let without_suffix = text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text);
    without_suffix.parse::<f64>().ok().filter(|number| number.is_finite())
}

/// Prints a number as Java does: always with a decimal point, and with an exponent if it is very small or very large.
fn format_java_double(number: f64) -> String {
    let needs_no_exponent = number == 0.0 || (1e-3..1e7).contains(&number.abs());
    if needs_no_exponent {
        return format!("{number:?}");
    }
    let scientific = format!("{number:E}");
    if scientific.contains('.') { scientific } else { scientific.replace('E', ".0E") }
}

/// Shortens a user's input so that an error message can quote it.
pub fn excerpt(text: &str) -> String {
    const MAX_CHARS: usize = 256;
    let mut start: String = text.chars().take(MAX_CHARS).collect();
    if start.len() < text.len() {
        start.push_str("...");
    }
    start
}

/// Splits text at each `separator`, trims the items and leaves out the empty ones.
pub fn split_items(text: &str, separator: char) -> impl Iterator<Item = &str> {
    text.split(separator).map(str::trim).filter(|item| !item.is_empty())
}

/// Validates a value that is not a list. The error is the reason, worded as Kafka words it.
fn validate_scalar(validator: Validator, value: &Value) -> Result<(), String> {
    match validator {
        Validator::Range { min, .. } if value.integer() < min => Err(format!("Value must be at least {min}")),
        Validator::Range { max, .. } if value.integer() > max => Err(format!("Value must be no more than {max}")),
        Validator::Fraction { .. } if value.double() < 0.0 => Err("Value must be at least 0".into()),
        Validator::Fraction { max } if value.double() > max => Err(format!("Value must be no more than {max}")),
        Validator::GzipLevel if !matches!(value.integer(), -1 | 1..=9) => {
            Err("Value must be between 1 and 9 or equal to -1".into())
        }
        Validator::OffsetReset if !is_offset_reset_strategy(value.text()) => {
            Err("Value must be earliest, latest or by_duration:PnDTnHnMn.nS".into())
        }
        Validator::OneOf(choices) if !choices.contains(&value.text()) => Err(must_be_one_of(choices)),
        Validator::AnyCaseOf(choices) if !choices.iter().any(|choice| choice.eq_ignore_ascii_case(value.text())) => {
            Err(must_be_one_of(choices))
        }
        _ => Ok(()),
    }
}

fn must_be_one_of(choices: &[&str]) -> String {
    format!("String must be one of: {}", choices.join(", "))
}

fn is_offset_reset_strategy(text: &str) -> bool {
    matches!(text, "earliest" | "latest") || parse_by_duration_ms(text).is_some()
}

/// Parses the strategy `by_duration:PnDTnHnMn.nS`, whose duration is in the form of ISO 8601, into milliseconds.
pub(super) fn parse_by_duration_ms(strategy: &str) -> Option<i64> {
    /// The groups of this pattern are the days, the hours, the minutes and the seconds.
    const DURATION: &str = r"(?i)^P(?:([0-9]+)D)?(?:T(?:([0-9]+)H)?(?:([0-9]+)M)?(?:([0-9]+(?:[.,][0-9]*)?)S)?)?$";
    const MS_PER_UNIT: [f64; 4] = [86_400_000.0, 3_600_000.0, 60_000.0, 1000.0];

    let duration = strategy.strip_prefix("by_duration:")?;
    // Every unit is optional in the pattern, but some unit has to follow the P and the T.
    if duration.ends_with(['P', 'p', 'T', 't']) {
        return None;
    }
    let captures = Regex::new(DURATION).ok()?.captures(duration)?;

    let mut total_ms = 0.0;
    for (group, unit_ms) in captures.iter().skip(1).zip(MS_PER_UNIT) {
        if let Some(digits) = group
            && let Ok(count) = digits.as_str().replace(',', ".").parse::<f64>()
        {
            total_ms += count * unit_ms;
        }
    }
    Some(total_ms as i64)
}

/// Validates each item and drops duplicates. A list of throttled replicas is kept as it was written.
fn validate_list(definition: &Definition, items: Vec<String>) -> Result<Vec<String>, InvalidValue> {
    if let Validator::ThrottledReplicas = definition.validator {
        validate_throttled_replicas(definition, &items)?;
        return Ok(items);
    }

    let mut distinct = Vec::new();
    for item in items {
        if item.is_empty() {
            return Err(InvalidValue::EmptyItem(definition.name));
        }
        if let Validator::OneOf(choices) = definition.validator
            && !choices.contains(&item.as_str())
        {
            return Err(InvalidValue::rejected(definition, &item, &must_be_one_of(choices)));
        }
        if !distinct.contains(&item) {
            distinct.push(item);
        }
    }
    Ok(distinct)
}

fn validate_throttled_replicas(definition: &Definition, items: &[String]) -> Result<(), InvalidValue> {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_replica =
        |item: &str| item.split_once(':').is_some_and(|(partition, broker)| is_number(partition) && is_number(broker));
    if items == ["*"] || items.iter().all(|item| item.is_empty() || is_replica(item)) {
        return Ok(());
    }

    let reason = format!(
        "{} must be the literal '*' or a list of replicas in the following format: \
         [partitionId]:[brokerId],[partitionId]:[brokerId],...",
        definition.name
    );
    Err(InvalidValue::rejected(definition, &format!("[{}]", items.join(", ")), &reason))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::table::topic_setting;

    #[test]
    fn values_are_printed_as_kafka_describes_them() {
        for (name, text, printed) in [
            ("cleanup.policy", "", ""),
            ("cleanup.policy", "delete,delete", "delete"),
            ("cleanup.policy", " compact , delete ", "compact,delete"),
            ("compression.type", " gzip ", "gzip"),
            ("min.cleanable.dirty.ratio", "1", "1.0"),
            ("min.cleanable.dirty.ratio", "0.0001", "1.0E-4"),
            ("min.cleanable.dirty.ratio", ".5d", "0.5"),
            ("preallocate", "TRUE", "true"),
            ("retention.ms", " +5 ", "5"),
            ("leader.replication.throttled.replicas", "0:1, ,0:1", "0:1,,0:1"),
        ] {
            assert_eq!(Value::parse(topic_setting(name).unwrap(), text).unwrap().to_string(), printed);
        }
    }

    #[test]
    fn a_ratio_of_nan_is_refused() {
        assert!(Value::parse(topic_setting("min.cleanable.dirty.ratio").unwrap(), "NaN").is_err());
    }
}
