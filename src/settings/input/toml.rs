//! Reads a TOML file, in which both tables and dotted keys spell Kafka's dotted names.

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};
use toml_parser::parser::{Event, EventKind, RecursionGuard};
use toml_parser::{ParseError, Source};

use super::{ListEntry, RawSetting, SettingsFile};
use crate::settings::error::{SettingOrigin, SettingsError};

/// Returns whether the text is valid TOML.
pub fn is_valid(text: &str) -> bool {
    DeTable::parse(text).is_ok()
}

/// Reads a TOML file. A top-level list of tables yields list entries, and everything else is flattened to settings.
pub fn read(name: &str, text: &str) -> Result<SettingsFile, SettingsError> {
    let file = TomlFile { name, text };
    let document = DeTable::parse(text).map_err(|error| file.explain_parse_error(&error))?.into_inner();

    let mut settings = DeTable::default();
    let mut list_entries = Vec::new();
    for (key, value) in document {
        let Some(tables) = as_list_of_tables(value.get_ref()) else {
            settings.insert(key, value);
            continue;
        };
        for table in tables {
            list_entries.push(ListEntry {
                list: key.get_ref().to_string(),
                origin: file.origin(table.span().start),
                fields: file.flatten(table.get_ref())?,
            });
        }
    }
    Ok(SettingsFile { settings: file.flatten(&settings)?, list_entries })
}

/// Returns the items of an array that is not empty and holds only tables.
fn as_list_of_tables<'a, 'text>(value: &'a DeValue<'text>) -> Option<Vec<Spanned<&'a DeTable<'text>>>> {
    let items = value.as_array()?;
    if items.is_empty() {
        return None;
    }
    items.iter().map(|item| Some(Spanned::new(item.span(), item.get_ref().as_table()?))).collect()
}

struct TomlFile<'a> {
    name: &'a str,
    text: &'a str,
}

impl TomlFile<'_> {
    /// Converts a byte position in the file to a line.
    fn origin(&self, position: usize) -> SettingOrigin {
        let earlier_lines = self.text.bytes().take(position).filter(|byte| *byte == b'\n').count();
        SettingOrigin::File { name: self.name.to_owned(), line: earlier_lines + 1 }
    }

    /// Words the parser's error for a user. The message does not quote the line, which may hold a secret.
    fn explain_parse_error(&self, error: &toml::de::Error) -> SettingsError {
        const QUOTE_NAMES: &str = "a name that begins another has to be quoted, as in \"max.connections\" = 100";
        let span = error.span().unwrap_or_default();
        let problem = match find_key_conflict(self.text, &span) {
            Some(KeyConflict::Redefines) => format!("this name is given twice, or {QUOTE_NAMES}."),
            Some(KeyConflict::Extends) => format!("this name extends an earlier one; {QUOTE_NAMES}."),
            None => format!("this is not valid TOML ({}); write name = 123 or name = \"text\".", error.message()),
        };
        self.origin(span.start).error(problem)
    }

    /// Returns the values of a table and of its nested tables under dotted names, in the order of the file.
    fn flatten(&self, table: &DeTable) -> Result<Vec<RawSetting>, SettingsError> {
        let mut settings = Vec::new();
        self.flatten_into("", table, &mut settings)?;
        settings.sort_by_key(|setting| setting.span().start);
        Ok(settings.into_iter().map(Spanned::into_inner).collect())
    }

    fn flatten_into(
        &self,
        prefix: &str,
        table: &DeTable,
        settings: &mut Vec<Spanned<RawSetting>>,
    ) -> Result<(), SettingsError> {
        for (key, value) in table {
            let name = format!("{prefix}{}", key.get_ref());
            if let DeValue::Table(nested) = value.get_ref() {
                self.flatten_into(&format!("{name}."), nested, settings)?;
                continue;
            }

            let origin = self.origin(value.span().start);
            let Some(text) = value_to_text(value.get_ref()) else {
                return Err(origin.error(format!("{name} must be text, a number, true, false or a list of these.")));
            };
            settings.push(Spanned::new(value.span(), RawSetting { name, text, origin }));
        }
        Ok(())
    }
}

/// Spells a scalar or an array of scalars as `server.properties` would. Returns `None` for any other value.
fn value_to_text(value: &DeValue) -> Option<String> {
    let DeValue::Array(items) = value else {
        return scalar_to_text(value);
    };
    let items: Option<Vec<_>> = items.iter().map(|item| scalar_to_text(item.get_ref())).collect();
    Some(items?.join(","))
}

fn scalar_to_text(value: &DeValue) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Boolean(flag) => Some(flag.to_string()),
        DeValue::Float(number) => Some(number.as_str().to_owned()),
        DeValue::Integer(number) => Some(match i64::from_str_radix(number.as_str(), number.radix()) {
            Ok(decimal) => decimal.to_string(),
            // A number that is too large is passed on, so that the setting's own error names the valid range.
            Err(_) => number.to_string(),
        }),
        DeValue::Datetime(_) | DeValue::Array(_) | DeValue::Table(_) => None,
    }
}

/// How a key conflicts with an earlier key. Kafka's names often do: `max.connections` is a setting, and so is
/// `max.connections.per.ip`, but in TOML `connections` cannot be both a value and a table.
enum KeyConflict {
    /// The whole key is already defined, as a value or as a table.
    Redefines,
    /// The first parts of a dotted key are already defined, and cannot take further keys.
    Extends,
}

/// Returns the conflict behind a parse error at `error_span`, or `None` if the error has another cause.
///
/// The toml crate's errors have no kind, so the cause is derived from the input. If the file follows TOML's grammar and
/// the error points at a well-formed key, the only fault left is a conflict with an earlier key.
fn find_key_conflict(text: &str, error_span: &Range<usize>) -> Option<KeyConflict> {
    let source = Source::new(text);
    let events = parse_events(source)?;
    let is_key_at_error = |event: &Event| {
        event.kind() == EventKind::SimpleKey && (event.span().start()..event.span().end()) == *error_span
    };
    let key_index = events.iter().position(is_key_at_error)?;

    let mut key_error: Option<ParseError> = None;
    source.get(events[key_index])?.decode_key(&mut String::new(), &mut key_error);
    if key_error.is_some() {
        return None;
    }

    let next_event = events.iter().skip(key_index + 1).find(|event| event.kind() != EventKind::Whitespace)?;
    let is_followed_by_dot = next_event.kind() == EventKind::KeySep;
    Some(if is_followed_by_dot { KeyConflict::Extends } else { KeyConflict::Redefines })
}

/// Returns the keys, values and punctuation of a file in order, or `None` if the file breaks TOML's grammar.
fn parse_events(source: Source<'_>) -> Option<Vec<Event>> {
    /// The parser recurses into arrays and inline tables, so a limit protects the stack.
    const MAX_NESTING: u32 = 80;

    let tokens = source.lex().into_vec();
    let mut events = Vec::new();
    let mut grammar_error: Option<ParseError> = None;
    toml_parser::parser::parse_document(
        &tokens,
        &mut RecursionGuard::new(&mut events, MAX_NESTING),
        &mut grammar_error,
    );
    if grammar_error.is_some() { None } else { Some(events) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::input::format_settings;

    fn read_error(text: &str) -> String {
        read("f", text).err().unwrap().to_string()
    }

    #[test]
    fn toml_flattens_to_dotted_names_and_text() {
        let text = "z.a = 1_000\r\n\"b.c\" = ['x', 2]\r\n[log]\r\nd.e = 0x10\r\nf = { g = true, h = 0.5 }\r\n";
        let expected = ["f:1 z.a=1000", "f:2 b.c=x,2", "f:4 log.d.e=16", "f:5 log.f.g=true", "f:5 log.f.h=0.5"];
        assert_eq!(format_settings(read("f", text).unwrap().settings), expected);
    }

    #[test]
    fn a_name_that_begins_another_is_explained_in_either_order() {
        for text in
            ["max.connections = 1\nmax.connections.per.ip = 2", "max.connections.per.ip = 2\nmax.connections = 1"]
        {
            let error = read_error(text);
            assert!(error.starts_with("f:2: ") && error.contains("has to be quoted"), "{error}");
        }
    }

    #[test]
    fn a_conflict_between_names_is_told_from_other_mistakes() {
        for (text, expected) in [
            ("a = 1\na = 2", "f:2: this name is given twice"),
            ("a.b = 1\n'a' = 2", "f:2: this name is given twice"),
            ("[a]\n[a]", "f:2: this name is given twice"),
            ("a = { b = 1, b = 2 }", "f:1: this name is given twice"),
            ("a = 1\na . b = 2", "f:2: this name extends an earlier one"),
            ("a = 1\n[a.b]", "f:2: this name extends an earlier one"),
            ("a = [b]", "f:1: this is not valid TOML"),
            ("$ = 1", "f:1: this is not valid TOML"),
            ("= 1", "f:1: this is not valid TOML"),
            ("a = 1\na", "f:2: this is not valid TOML"),
            (&format!("a = {}", "[".repeat(100_000)), "f:1: this is not valid TOML"),
        ] {
            let error = read_error(text);
            assert!(error.starts_with(expected), "{error}");
        }
    }

    #[test]
    fn syntax_errors_name_the_line_without_quoting_it() {
        let error = read_error("\nssl.key.password = hunter2");
        assert!(error.starts_with("f:2: this is not valid TOML") && !error.contains("hunter2"), "{error}");
    }

    #[test]
    fn nested_lists_are_refused() {
        assert_eq!(read_error("a = [[1]]"), "f:1: a must be text, a number, true, false or a list of these.");
    }
}
