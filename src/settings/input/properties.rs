//! Reads Kafka's `server.properties`, by the rules of `java.util.Properties.load`.

use std::str::Chars;

use super::text::{BAD_BYTE, bad_byte_error};
use super::{RawSetting, lenient};
use crate::settings::error::{SettingOrigin, SettingsError};
use crate::settings::names;

const FORM_FEED: char = '\x0c';
const BLANKS: [char; 3] = [' ', '\t', FORM_FEED];
const SEPARATORS: [char; 2] = ['=', ':'];
const COMMENT_STARTS: [char; 2] = ['#', '!'];

/// One name with its value. Continued lines are joined, and escapes are still in place.
struct LogicalLine {
    /// The number of the first line in the file, counted from 1.
    number: usize,
    text: String,
    /// The number of the first of the joined lines that has a bad byte.
    line_with_bad_byte: Option<usize>,
}

/// Returns the known settings of a file. Of several lines with one name, the last counts.
pub fn read(file_name: &str, content: &str, notices: &mut Vec<String>) -> Result<Vec<RawSetting>, SettingsError> {
    let mut settings = Vec::new();
    for property in read_all(file_name, content)? {
        let RawSetting { name, text, origin, .. } = &property;
        if names::find_definition(name).is_some() {
            lenient::add_or_replace(property, &mut settings, notices);
        } else if is_name_safe_to_show(name, text) {
            notices.push(lenient::unknown_name_notice(origin, name));
        } else {
            notices.push(format!(r"{origin}: this is no setting and is ignored; does the line above lack a final \?"));
        }
    }
    Ok(settings)
}

/// Returns every name of a file with its value, in the order of the lines.
pub fn read_all(file_name: &str, content: &str) -> Result<Vec<RawSetting>, SettingsError> {
    let origin_of = |line| SettingOrigin::File { name: file_name.to_owned(), line };
    let mut properties = Vec::new();
    for line in logical_lines(content) {
        if let Some(number) = line.line_with_bad_byte {
            return Err(bad_byte_error(&origin_of(number)));
        }
        let origin = origin_of(line.number);
        let (escaped_name, escaped_text) = split_name_and_value(&line.text);
        let name = unescape(escaped_name).ok_or_else(|| bad_escape_error(&origin))?;
        let text = unescape(escaped_text).ok_or_else(|| bad_escape_error(&origin))?;
        properties.push(RawSetting::new(name, text, origin));
    }
    Ok(properties)
}

/// Reads a value as Java does after an image has pasted it into a properties file: continued lines are joined, and
/// escapes are replaced. Java would cut the value at any other line break. Here such a break stays in the value.
pub fn read_pasted_value(value: &str, origin: &SettingOrigin) -> Result<String, SettingsError> {
    let mut joined = String::new();
    for line in value.lines().map(|line| line.trim_start_matches(BLANKS)) {
        match strip_continuation(line) {
            Some(without_backslash) => joined += without_backslash,
            None => joined.extend([line, "\n"]),
        }
    }
    unescape(joined.trim_end_matches('\n')).ok_or_else(|| bad_escape_error(origin))
}

fn bad_escape_error(origin: &SettingOrigin) -> SettingsError {
    origin.error(r"\u must be followed by a character's four hex digits; write a backslash as \\.")
}

/// Returns whether some name or value starts with a quote or a bracket, which suggests that the file is TOML.
pub fn has_quotes_or_brackets(content: &str) -> bool {
    const TOML_STARTS: [char; 3] = ['"', '\'', '['];
    logical_lines(content).iter().any(|line| {
        let (name, value) = split_name_and_value(&line.text);
        name.starts_with(TOML_STARTS) || value.starts_with(TOML_STARTS)
    })
}

/// Returns whether a notice may quote an unknown name. If a password or a private key spans several lines and a
/// backslash is missing, the next line of the secret is read as a name.
fn is_name_safe_to_show(name: &str, text: &str) -> bool {
    let is_spelled_like_a_setting =
        name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-".contains(c));
    let visible_name: String = name.chars().filter(char::is_ascii_graphic).collect();
    (is_spelled_like_a_setting && !text.is_empty()) || names::nearest_name(&visible_name).is_some()
}

/// Splits a file into logical lines, and drops comments and empty lines.
fn logical_lines(content: &str) -> Vec<LogicalLine> {
    let content = content.replace("\r\n", "\n");
    let mut lines = content.split(['\n', '\r']).map(|line| line.trim_start_matches(BLANKS)).enumerate();

    let mut logical_lines = Vec::new();
    while let Some((first_index, mut line)) = lines.next() {
        if line.starts_with(COMMENT_STARTS) {
            continue;
        }
        let mut logical_line = LogicalLine { number: first_index + 1, text: String::new(), line_with_bad_byte: None };
        for number in logical_line.number.. {
            if line.contains(BAD_BYTE) {
                logical_line.line_with_bad_byte.get_or_insert(number);
            }
            let Some(without_backslash) = strip_continuation(line) else {
                break;
            };
            logical_line.text += without_backslash;
            line = lines.next().map_or("", |(_, next_line)| next_line);
        }
        logical_line.text += line;
        if !logical_line.text.is_empty() {
            logical_lines.push(logical_line);
        }
    }
    logical_lines
}

/// Returns a continued line without its final backslash, or `None` if the line is not continued. A backslash that is
/// itself escaped does not continue the line.
fn strip_continuation(line: &str) -> Option<&str> {
    let final_backslashes = line.bytes().rev().take_while(|byte| *byte == b'\\').count();
    if final_backslashes % 2 == 1 { line.strip_suffix('\\') } else { None }
}

/// Splits a logical line into the name and the value. Blanks and at most one separator stand between the two.
fn split_name_and_value(line: &str) -> (&str, &str) {
    let (name, rest) = line.split_at(name_length(line));
    let rest = rest.trim_start_matches(BLANKS);
    let value = rest.strip_prefix(SEPARATORS).unwrap_or(rest).trim_start_matches(BLANKS);
    (name, value)
}

/// Returns the length of the name in bytes. The name ends at the first blank or separator that is not escaped.
fn name_length(line: &str) -> usize {
    let mut is_escaped = false;
    for (position, c) in line.char_indices() {
        if is_escaped {
            is_escaped = false;
        } else if c == '\\' {
            is_escaped = true;
        } else if BLANKS.contains(&c) || SEPARATORS.contains(&c) {
            return position;
        }
    }
    line.len()
}

/// Replaces Java's escapes, and returns `None` if one is malformed.
///
/// The result is built as UTF-16, because two `\u` escapes may be the two halves of one character.
fn unescape(text: &str) -> Option<String> {
    let mut code_units = Vec::new();
    let mut chars = text.chars();
    while let Some(mut c) = chars.next() {
        if c == '\\' {
            c = match chars.next()? {
                'u' => {
                    code_units.push(read_code_unit(&mut chars)?);
                    continue;
                }
                't' => '\t',
                'n' => '\n',
                'r' => '\r',
                'f' => FORM_FEED,
                other => other,
            };
        }
        code_units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&code_units).ok()
}

/// Reads the four hex digits that follow `\u`.
fn read_code_unit(chars: &mut Chars<'_>) -> Option<u16> {
    let digits: String = chars.take(4).collect();
    let mut bytes = [0; 2];
    hex::decode_to_slice(digits, &mut bytes).ok()?;
    Some(u16::from_be_bytes(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::input::format_settings;

    /// Returns the formatted settings of a file and the notices.
    fn parse(text: &str) -> (Vec<String>, Vec<String>) {
        let mut notices = Vec::new();
        let settings = read("f", text, &mut notices).unwrap();
        (format_settings(settings), notices)
    }

    #[test]
    fn values_are_those_that_java_reads() {
        for (text, value) in [
            ("log.dir=a", "a"),
            (" \tlog.dir : a b ", "a b "),
            ("log.dir\x0ca", "a"),
            ("log.dir = = a:b", "= a:b"),
            ("log.dir", ""),
            (r"log\.d\u0069r=\ a\tb\n\:\\\q", " a\tb\n:\\q"),
            (r"log.dir=\u00E9\ud83d\ude00", "é😀"),
            ("log.\\\n  dir=a,\\\r\n\t#b,\\\r c", "a,#b,c"),
            ("log.dir=a\\\\\n", "a\\"),
            ("log.dir=a\\\n\n", "a"),
            ("log.dir=a\\", "a"),
        ] {
            assert_eq!(parse(text), (vec![format!("f:1 log.dir={value}")], vec![]), "{text:?}");
        }
    }

    #[test]
    fn an_escaped_separator_is_part_of_the_name() {
        assert_eq!(split_name_and_value(r"a\=b\ c\\=d"), (r"a\=b\ c\\", "d"));
    }

    #[test]
    fn comments_do_not_continue_and_every_line_ending_counts_once() {
        let (settings, _) = parse("# a\\\r\n ! b\\u\r\r\nlog.dir=\\\na\nnode.id=1");
        assert_eq!(settings, ["f:4 log.dir=a", "f:6 node.id=1"]);
    }

    #[test]
    fn a_later_duplicate_wins_even_over_a_bad_value() {
        let (settings, notices) = parse("node.id=x\nnode.id=2");
        assert_eq!(settings, ["f:2 node.id=2"]);
        assert_eq!(notices, ["f:1: node.id has no effect, because f:2 sets it too."]);
    }

    #[test]
    fn a_bad_escape_names_the_line_without_quoting_it() {
        for value in [r"C:\users", r"\u12", r"\u+123", r"\ud83d"] {
            let error = read("f", &format!("\nlog.dir={value}"), &mut Vec::new()).err().unwrap().to_string();
            assert!(error.starts_with(r"f:2: \u must be") && !error.contains(value), "{error}");
        }
    }

    #[test]
    fn unknown_lines_are_notices_that_show_no_secret() {
        let (settings, notices) = parse("Listners=a\nhunter2\nMIIhunter2Qx==\npassword=\"hunter2\";");
        assert!(settings.is_empty());
        assert_eq!(notices.len(), 4);
        assert!(notices[0].contains("did you mean listeners?"));
        assert!(!notices.concat().contains("hunter2"), "{notices:?}");
    }
}
