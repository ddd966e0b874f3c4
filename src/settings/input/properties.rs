//! Kafka's `server.properties`, by the rules of `java.util.Properties.load`.

use super::{Written, foreign};
use crate::settings::error::{Origin, SettingsError};
use crate::settings::names;

const BLANKS: [char; 3] = [' ', '\t', '\x0c'];
const SEPARATORS: [char; 2] = ['=', ':'];

/// The known settings of a file. Of several lines with one name, the last counts.
pub fn read(file: &str, text: &str, notices: &mut Vec<String>) -> Result<Vec<Written>, SettingsError> {
    let mut found: Vec<Written> = Vec::new();
    for (line, entry) in entries(text) {
        let origin = Origin::File { name: file.to_owned(), line };
        let (name, text) = split(&entry);
        let Some((name, text)) = unescape(name).zip(unescape(text)) else {
            return Err(origin.error(r"\u must be followed by a character's four hex digits; write a backslash as \\."));
        };
        if names::resolve(&name).is_some() {
            foreign::keep(Written { name, text, origin }, &mut found, notices);
        } else if is_safe_to_show(&name, &text) {
            notices.push(foreign::unknown(&origin, &name));
        } else {
            notices.push(format!(r"{origin}: this is no setting and is ignored; does the line above lack a final \?"));
        }
    }
    Ok(found)
}

/// Whether a name or a value opens as those of TOML do.
pub fn has_quotes_or_brackets(text: &str) -> bool {
    entries(text).iter().any(|(_, entry)| {
        let (name, text) = split(entry);
        [name, text].iter().any(|part| part.starts_with(['"', '\'', '[']))
    })
}

/// A line that fell off a password or a private key is read as a name too.
fn is_safe_to_show(name: &str, text: &str) -> bool {
    let is_plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-".contains(c));
    (is_plain && !text.is_empty()) || names::nearest(name).is_some()
}

/// Each entry with the number of its first line. Continued lines are joined, and escapes are still in place.
fn entries(text: &str) -> Vec<(usize, String)> {
    let text = text.replace("\r\n", "\n");
    let mut lines = (1..).zip(text.split(['\n', '\r']).map(|line| line.trim_start_matches(BLANKS)));
    let mut entries = Vec::new();
    while let Some((number, mut line)) = lines.next() {
        if line.starts_with(['#', '!']) {
            continue;
        }
        let mut entry = String::new();
        while let Some(start) = continued(line) {
            entry += start;
            line = lines.next().map_or("", |(_, next)| next);
        }
        entry += line;
        if !entry.is_empty() {
            entries.push((number, entry));
        }
    }
    entries
}

/// The line without its last backslash, if that one is not itself escaped.
fn continued(line: &str) -> Option<&str> {
    let backslashes = line.bytes().rev().take_while(|byte| *byte == b'\\').count();
    line.strip_suffix('\\').filter(|_| backslashes % 2 == 1)
}

/// The name ends at the first blank or separator that is not escaped.
fn split(entry: &str) -> (&str, &str) {
    let mut is_escaped = false;
    let end = entry.find(|c| {
        let ends = !is_escaped && (BLANKS.contains(&c) || SEPARATORS.contains(&c));
        is_escaped = !is_escaped && c == '\\';
        ends
    });
    let (name, rest) = end.and_then(|end| entry.split_at_checked(end)).unwrap_or((entry, ""));
    let rest = rest.trim_start_matches(BLANKS);
    (name, rest.strip_prefix(SEPARATORS).unwrap_or(rest).trim_start_matches(BLANKS))
}

/// Goes through UTF-16, since two `\u` escapes may be the halves of one character.
fn unescape(text: &str) -> Option<String> {
    let mut units = Vec::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let plain = match c {
            '\\' => match chars.next()? {
                'u' => {
                    let unit = (0..4).try_fold(0, |unit, _| Some(unit * 16 + chars.next()?.to_digit(16)?))?;
                    units.push(u16::try_from(unit).ok()?);
                    continue;
                }
                't' => '\t',
                'n' => '\n',
                'r' => '\r',
                'f' => '\x0c',
                other => other,
            },
            other => other,
        };
        units.extend_from_slice(plain.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::input::lines;

    fn parse(text: &str) -> (Vec<String>, Vec<String>) {
        let mut notices = Vec::new();
        (lines(read("f", text, &mut notices).unwrap()), notices)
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
        assert_eq!(split(r"a\=b\ c\\=d"), (r"a\=b\ c\\", "d"));
    }

    #[test]
    fn comments_do_not_continue_and_every_line_ending_counts_once() {
        assert_eq!(parse("# a\\\r\n ! b\\u\r\r\nlog.dir=\\\na\nnode.id=1").0, ["f:4 log.dir=a", "f:6 node.id=1"]);
    }

    #[test]
    fn a_later_duplicate_wins_even_over_a_bad_value() {
        let (found, notices) = parse("node.id=x\nnode.id=2");
        assert_eq!(found, ["f:2 node.id=2"]);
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
        let (found, notices) = parse("Listners=a\nhunter2\nMIIhunter2Qx==\npassword=\"hunter2\";");
        assert!(found.is_empty() && notices.len() == 4 && notices[0].contains("did you mean listeners?"));
        assert!(!notices.concat().contains("hunter2"), "{notices:?}");
    }
}
