//! Values: parsed from text, checked and printed the way Kafka does it, since clients see all three.

use std::fmt;

use super::definition::{Check, Definition, Kind};

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Boolean(bool),
    Integer(i64),
    Double(f64),
    Text(String),
    List(Vec<String>),
}

/// A value that its setting does not take, in Kafka's words.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidValue {
    #[error("Invalid value {shown} for configuration {name}: {reason}")]
    Rejected { name: &'static str, shown: String, reason: String },
    #[error("Configuration '{0}' values must not be empty.")]
    EmptyItem(&'static str),
}

impl Value {
    pub fn parse(setting: &Definition, text: &str) -> Result<Self, InvalidValue> {
        let value = Self::of_kind(setting.kind, text.trim()).map_err(|reason| rejected(setting, text, reason))?;
        match value {
            Self::List(items) => check_list(setting, items).map(Self::List),
            _ => match objection(setting.check, &value) {
                Some(reason) => Err(rejected(setting, &value.to_string(), &reason)),
                None => Ok(value),
            },
        }
    }

    pub fn default_of(setting: &Definition) -> Option<Self> {
        Self::parse(setting, setting.default?).ok()
    }

    fn of_kind(kind: Kind, text: &str) -> Result<Self, &'static str> {
        Ok(match kind {
            Kind::Boolean if text.eq_ignore_ascii_case("true") => Self::Boolean(true),
            Kind::Boolean if text.eq_ignore_ascii_case("false") => Self::Boolean(false),
            Kind::Boolean => return Err("Expected value to be either true or false"),
            Kind::Short => Self::Integer(text.parse::<i16>().or(Err("Not a number of type SHORT"))?.into()),
            Kind::Int => Self::Integer(text.parse::<i32>().or(Err("Not a number of type INT"))?.into()),
            Kind::Long => Self::Integer(text.parse().or(Err("Not a number of type LONG"))?),
            Kind::Double => {
                // Java takes the suffix of a literal, as in `0.5d`.
                let number = text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text).parse::<f64>();
                Self::Double(number.ok().filter(|number| number.is_finite()).ok_or("Not a number of type DOUBLE")?)
            }
            Kind::List if text.is_empty() => Self::List(Vec::new()),
            Kind::List => Self::List(text.split(',').map(|item| item.trim().to_owned()).collect()),
            Kind::String | Kind::Class | Kind::Password => Self::Text(text.to_owned()),
        })
    }

    // The table fixes each setting's type, so the fallbacks of these readers only serve settings that are unset.

    pub fn is_true(&self) -> bool {
        *self == Self::Boolean(true)
    }

    pub fn integer(&self) -> i64 {
        if let Self::Integer(number) = self { *number } else { 0 }
    }

    /// `None` if negative, which is how Kafka's settings say "no limit".
    pub fn unsigned<T: TryFrom<u64>>(&self) -> Option<T> {
        u64::try_from(self.integer()).ok()?.try_into().ok()
    }

    pub fn double(&self) -> f64 {
        if let Self::Double(number) = self { *number } else { 0.0 }
    }

    pub fn text(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    pub fn items(&self) -> &[String] {
        if let Self::List(items) = self { items } else { &[] }
    }
}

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
            Self::Text(text) => text.fmt(f),
            Self::List(items) => items.join(",").fmt(f),
            // Java always prints a decimal point, and an exponent outside this range.
            Self::Double(number) if *number == 0.0 || (1e-3..1e7).contains(&number.abs()) => write!(f, "{number:?}"),
            Self::Double(number) => match format!("{number:E}") {
                text if text.contains('.') => text.fmt(f),
                text => text.replace('E', ".0E").fmt(f),
            },
        }
    }
}

/// The start of some input, short enough to quote in an error.
pub fn excerpt(text: &str) -> String {
    const MAX_CHARS: usize = 256;
    let mut start: String = text.chars().take(MAX_CHARS).collect();
    if start.len() < text.len() {
        start.push_str("...");
    }
    start
}

fn rejected(setting: &Definition, shown: &str, reason: &str) -> InvalidValue {
    InvalidValue::Rejected { name: setting.name, shown: excerpt(shown), reason: reason.to_owned() }
}

fn objection(check: Check, value: &Value) -> Option<String> {
    match check {
        Check::Range(min, _) if value.integer() < min => Some(format!("Value must be at least {min}")),
        Check::Range(_, max) if value.integer() > max => Some(format!("Value must be no more than {max}")),
        Check::Fraction(_) if value.double() < 0.0 => Some("Value must be at least 0".into()),
        Check::Fraction(max) if value.double() > max => Some(format!("Value must be no more than {max}")),
        Check::GzipLevel if !matches!(value.integer(), -1 | 1..=9) => {
            Some("Value must be between 1 and 9 or equal to -1".into())
        }
        Check::OffsetReset if !is_offset_reset(value.text()) => {
            Some("Value must be earliest, latest or by_duration:PnDTnHnMn.nS".into())
        }
        Check::OneOf(choices) if !choices.contains(&value.text()) => Some(not_among(choices)),
        Check::AnyCaseOf(choices) if !choices.iter().any(|choice| choice.eq_ignore_ascii_case(value.text())) => {
            Some(not_among(choices))
        }
        _ => None,
    }
}

fn is_offset_reset(text: &str) -> bool {
    matches!(text, "earliest" | "latest") || text.strip_prefix("by_duration:").and_then(duration_ms).is_some()
}

/// From ISO 8601's `PnDTnHnMn.nS`.
pub(super) fn duration_ms(text: &str) -> Option<i64> {
    const FORM: &str = r"(?i)^P(?:([0-9]+)D)?(?:T(?:([0-9]+)H)?(?:([0-9]+)M)?(?:([0-9]+(?:[.,][0-9]*)?)S)?)?$";
    // Every part is optional, but some part has to follow the P and the T.
    let parts = regex_lite::Regex::new(FORM).ok()?.captures(text).filter(|_| !text.ends_with(['P', 'p', 'T', 't']))?;
    let number = |part: regex_lite::Match<'_>| part.as_str().replace(',', ".").parse::<f64>().ok();
    let in_ms =
        parts.iter().skip(1).zip([86_400e3, 3600e3, 60e3, 1e3]).filter_map(|(part, ms)| Some(number(part?)? * ms));
    Some(in_ms.sum::<f64>() as i64)
}

fn not_among(choices: &[&str]) -> String {
    format!("String must be one of: {}", choices.join(", "))
}

fn check_list(setting: &Definition, items: Vec<String>) -> Result<Vec<String>, InvalidValue> {
    if let Check::Replicas = setting.check {
        return check_replicas(setting, items);
    }
    let mut distinct = Vec::new();
    for item in items {
        match setting.check {
            _ if item.is_empty() => return Err(InvalidValue::EmptyItem(setting.name)),
            Check::OneOf(choices) if !choices.contains(&item.as_str()) => {
                return Err(rejected(setting, &item, &not_among(choices)));
            }
            _ if distinct.contains(&item) => {}
            _ => distinct.push(item),
        }
    }
    Ok(distinct)
}

fn check_replicas(setting: &Definition, items: Vec<String>) -> Result<Vec<String>, InvalidValue> {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_pair = |item: &str| item.split_once(':').is_some_and(|(left, right)| is_number(left) && is_number(right));
    if items == ["*"] || items.iter().all(|item| item.is_empty() || is_pair(item)) {
        return Ok(items);
    }
    let reason = format!(
        "{} must be the literal '*' or a list of replicas in the following format: \
         [partitionId]:[brokerId],[partitionId]:[brokerId],...",
        setting.name
    );
    Err(rejected(setting, &format!("[{}]", items.join(", ")), &reason))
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
    fn a_ratio_that_compares_with_nothing_is_refused() {
        assert!(Value::parse(topic_setting("min.cleanable.dirty.ratio").unwrap(), "NaN").is_err());
    }
}
