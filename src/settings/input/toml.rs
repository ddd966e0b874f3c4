//! Reads a TOML file, in which both tables and dotted keys spell Kafka's dotted names.

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};
use toml_parser::lexer::TokenKind;
use toml_parser::parser::{Event, EventKind, RecursionGuard};
use toml_parser::{ParseError, Source};

use super::text::{BAD_BYTE, bad_byte_error, name_invisible_character};
use super::{ListEntry, RawSetting, SettingsFile};
use crate::settings::definition::{ConfigType, Definition};
use crate::settings::error::{SettingOrigin, SettingsError};
use crate::settings::{names, table};

/// Gives the text that separates the items in the value of a name, or `None` if that value is not a list.
type SeparatorLookup = fn(&str) -> Option<&'static str>;

/// Returns whether the text is valid TOML.
pub fn is_valid(text: &str) -> bool {
    DeTable::parse(text).is_ok()
}

/// Reads a TOML file. A top-level list of tables yields list entries, and everything else is flattened to settings.
pub fn read(name: &str, text: &str) -> Result<SettingsFile, SettingsError> {
    let file = TomlFile { name, text };
    file.check_for_bad_bytes()?;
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
                fields: file.flatten(table.get_ref(), separator_of_field)?,
            });
        }
    }
    Ok(SettingsFile { settings: file.flatten(&settings, separator_of_setting)?, list_entries })
}

/// Returns the separator of a broker setting. An unknown name passes for a list, so that its error is about the name.
fn separator_of_setting(name: &str) -> Option<&'static str> {
    names::find_definition(name).map_or(Some(","), separator_of)
}

/// Returns the separator of a field of `[[topics]]` or `[[users]]`, among which only a topic's settings can be lists.
fn separator_of_field(name: &str) -> Option<&'static str> {
    table::topic_setting(name.strip_prefix("config.")?).map_or(Some(","), separator_of)
}

fn separator_of(definition: &Definition) -> Option<&'static str> {
    // These settings have the type of a string, and hold several items all the same.
    match definition.name {
        "super.users" => Some(";"),
        "listener.security.protocol.map"
        | "max.connections.per.ip.overrides"
        | "mirror.topics"
        | "config.providers.<name>.param.<parameter>"
        | "ssl.principal.mapping.rules" => Some(","),
        _ if definition.config_type == ConfigType::List => Some(","),
        _ => None,
    }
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
        SettingOrigin::at_position(self.name, self.text, position)
    }

    /// Fails if there is a bad byte outside the comments.
    fn check_for_bad_bytes(&self) -> Result<(), SettingsError> {
        for token in Source::new(self.text).lex().filter(|token| token.kind() != TokenKind::Comment) {
            let start = token.span().start();
            if let Some(offset) = self.text[start..token.span().end()].find(BAD_BYTE) {
                return Err(bad_byte_error(&self.origin(start + offset)));
            }
        }
        Ok(())
    }

    /// Names a character that the user cannot see and that TOML forbids, on the line that holds `position`.
    fn name_forbidden_character(&self, position: usize) -> Option<String> {
        let line_start = self.text.get(..position)?.rfind('\n').map_or(0, |line_break| line_break + 1);
        let line = self.text[line_start..].lines().next()?;
        if line.contains('\r') {
            return Some("a carriage return (U+000D) without a line feed".into());
        }

        // Strings and comments may hold any character but a control character.
        let mut forbidden: String = line.chars().filter(char::is_ascii_control).collect();
        let line_range = line_start..line_start + line.len();
        for token in Source::new(self.text).lex().filter(|token| token.kind() == TokenKind::Atom) {
            if line_range.contains(&token.span().start()) {
                forbidden += &self.text[token.span().start()..token.span().end()];
            }
        }
        name_invisible_character(&forbidden)
    }

    /// Words the parser's error for a user. The message does not quote the line, which may hold a secret.
    fn explain_parse_error(&self, error: &toml::de::Error) -> SettingsError {
        const QUOTE_NAMES: &str = "a name that begins another has to be quoted, as in \"max.connections\" = 100";
        let span = error.span().unwrap_or_default();
        if let Some(character) = self.name_forbidden_character(span.start) {
            return self
                .origin(span.start)
                .error(format!("this line has {character}; type the line again without it."));
        }
        let problem = match find_key_conflict(self.text, &span) {
            Some(KeyConflict::Redefines) => format!("this name is given twice, or {QUOTE_NAMES}."),
            Some(KeyConflict::Extends) => format!("this name extends an earlier one; {QUOTE_NAMES}."),
            None => format!("this is not valid TOML ({}); write name = 123 or name = \"text\".", error.message()),
        };
        self.origin(span.start).error(problem)
    }

    /// Returns the values of a table and of its nested tables under dotted names, in the order of the file.
    fn flatten(&self, table: &DeTable, separator_of: SeparatorLookup) -> Result<Vec<RawSetting>, SettingsError> {
        let mut settings = Vec::new();
        self.flatten_into("", table, separator_of, &mut settings)?;
        settings.sort_by_key(|setting| setting.span().start);
        Ok(settings.into_iter().map(Spanned::into_inner).collect())
    }

    fn flatten_into(
        &self,
        prefix: &str,
        table: &DeTable,
        separator_of: SeparatorLookup,
        settings: &mut Vec<Spanned<RawSetting>>,
    ) -> Result<(), SettingsError> {
        for (key, value) in table {
            let name = format!("{prefix}{}", key.get_ref());
            if let DeValue::Table(nested) = value.get_ref() {
                self.flatten_into(&format!("{name}."), nested, separator_of, settings)?;
                continue;
            }

            let origin = self.origin(value.span().start);
            let Some(items) = value_to_items(value.get_ref()) else {
                return Err(origin.error(format!("{name} must be text, a number, true, false or a list of these.")));
            };
            let text = match separator_of(&name) {
                Some(separator) => items.join(separator),
                None if items.len() <= 1 => items.concat(),
                None => return Err(origin.error(format!("{name} takes one value, not a list."))),
            };
            settings.push(Spanned::new(value.span(), RawSetting::new(name, text, origin)));
        }
        Ok(())
    }
}

/// Spells a scalar, or each scalar of an array, as `server.properties` would. Returns `None` for any other value.
fn value_to_items(value: &DeValue) -> Option<Vec<String>> {
    let DeValue::Array(items) = value else {
        return Some(vec![scalar_to_text(value)?]);
    };
    items.iter().map(|item| scalar_to_text(item.get_ref())).collect()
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
    fn an_array_is_joined_with_the_separator_of_its_setting() {
        let text = "super.users = ['User:CN=a,O=b', 'User:c']\nmirror.topics = ['a', 'b']\nlisteners = ['a', 'b']";
        let expected = ["f:1 super.users=User:CN=a,O=b;User:c", "f:2 mirror.topics=a,b", "f:3 listeners=a,b"];
        assert_eq!(format_settings(read("f", text).unwrap().settings), expected);
    }

    #[test]
    fn several_values_are_refused_where_one_is_taken() {
        for (before, name) in [
            ("", "broker.rack"),
            ("", "listener.name.a.ssl.key.password"),
            ("[[users]]", "password"),
            ("[[topics]]", "name"),
            ("[[topics]]", "config.compression.type"),
        ] {
            let error = read_error(&format!("{before}\n{name} = ['a', 'b']"));
            assert_eq!(error, format!("f:2: {name} takes one value, not a list."));
        }
    }

    #[test]
    fn an_invisible_character_is_named() {
        for (line, expected) in [
            ("a\u{a0}= 1", "U+00A0 (a no-break space)"),
            ("a = 1\u{200b}", "U+200B"),
            ("a = 'b'\u{2003}", "U+2003"),
            ("\u{feff}\u{feff}a = 1", "U+FEFF"),
            ("\u{feff}a = 1", "U+FEFF"),
            ("a = '\x1b'", "U+001B"),
            ("a = 1\rb = 2", "U+000D"),
            ("a = b # \u{a0}", "not valid TOML"),
        ] {
            let error = read_error(&format!("z = 1\r\n{line}\r\n"));
            assert!(error.starts_with("f:2: ") && error.contains(expected), "{error}");
        }
    }

    #[test]
    fn nested_lists_are_refused() {
        assert_eq!(read_error("a = [[1]]"), "f:1: a must be text, a number, true, false or a list of these.");
    }
}
