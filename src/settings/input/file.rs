//! From a file's name and bytes to its format and its text.

use std::borrow::Cow;

use super::{Entry, Written, properties, toml};
use crate::settings::error::{Origin, SettingsError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    Toml,
    Properties,
}

pub fn read(name: &str, bytes: &[u8], notices: &mut Vec<String>) -> Result<(Vec<Written>, Vec<Entry>), SettingsError> {
    // A byte-order mark is dropped, and may turn this into UTF-16.
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let refuse = |culprit: char, problem: &str| {
        let line = text.split('\n').position(|line| line.contains(culprit)).unwrap_or_default() + 1;
        Err(Origin::File { name: name.to_owned(), line }.error(format!("{problem}; save the file as UTF-8.")))
    };
    if text.contains('\0') {
        return refuse('\0', "this has zero bytes, as UTF-32 or UTF-16 without a byte-order mark does");
    }
    match Format::by_name(name).unwrap_or_else(|| Format::by_content(&text)) {
        Format::Properties if is_malformed && encoding == encoding_rs::UTF_8 => {
            Ok((properties::read(name, &latin1(bytes), notices)?, Vec::new()))
        }
        _ if is_malformed => refuse(char::REPLACEMENT_CHARACTER, &format!("this is not valid {}", encoding.name())),
        Format::Properties => Ok((properties::read(name, &text, notices)?, Vec::new())),
        Format::Toml => toml::read(name, &text),
    }
}

/// Java's encoding for properties files.
fn latin1(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::mem::decode_latin1(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))
}

impl Format {
    /// Looks past later extensions, as in `server.properties.txt`.
    fn by_name(path: &str) -> Option<Self> {
        let (_, extensions) = path.rsplit('/').next()?.split_once('.')?;
        extensions.to_ascii_lowercase().rsplit('.').find_map(|extension| match extension {
            "toml" => Some(Self::Toml),
            "properties" => Some(Self::Properties),
            _ => None,
        })
    }

    /// Almost any text is a valid properties file, so TOML with a mistake has to be told by its looks.
    fn by_content(text: &str) -> Self {
        if toml::is_valid(text) || properties::has_quotes_or_brackets(text) { Self::Toml } else { Self::Properties }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::input::lines;

    fn outcome(name: &str, bytes: &[u8]) -> String {
        read(name, bytes, &mut Vec::new()).map_or_else(|error| error.to_string(), |found| lines(found.0).join("\n"))
    }

    fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(order).collect()
    }

    #[test]
    fn the_name_gives_the_format() {
        assert_eq!(Format::by_name("a.properties/B.TOML"), Some(Format::Toml));
        assert_eq!(Format::by_name("server.properties.txt"), Some(Format::Properties));
        assert_eq!(Format::by_name("a.toml/toml"), None);
    }

    #[test]
    fn otherwise_the_content_does() {
        for text in ["", "a = 1_000 # b", "a = \"b", "[a]\nb = c", "a = [b]", "'a' = b"] {
            assert_eq!(Format::by_content(text), Format::Toml, "{text}");
        }
        for text in ["a=b", "a: 1", "! a\nb=1", "a=1\na=2", "a=b \\\n  c=\"d\";"] {
            assert_eq!(Format::by_content(text), Format::Properties, "{text}");
        }
    }

    #[test]
    fn both_formats_are_read_in_every_encoding_with_a_mark() {
        for text in ["\u{feff}log.dir = 'é'\r\n", "\u{feff}log.dir=é\r\n"] {
            for bytes in [text.into(), utf16(text, u16::to_le_bytes), utf16(text, u16::to_be_bytes)] {
                assert_eq!(outcome("f", &bytes), "f:1 log.dir=é");
            }
        }
    }

    #[test]
    fn only_properties_may_be_latin1() {
        assert_eq!(outcome("f", b"log.dir=\xe9"), "f:1 log.dir=é");
        assert_eq!(outcome("f", b"\nlog.dir='\xe9'"), "f:2: this is not valid UTF-8; save the file as UTF-8.");
    }

    #[test]
    fn utf16_without_a_mark_or_cut_short_is_named() {
        assert!(outcome("f", &utf16("log.dir=a", u16::to_le_bytes)).contains("UTF-16 without a byte-order mark"));
        assert!(outcome("f.properties", b"\xff\xfea\0b").contains("not valid UTF-16LE"));
    }

    proptest::proptest! {
        #[test]
        fn no_content_panics(text in r#"[a-c=: \\u0-9#!"\[\r\né]{0,40}"#, bytes: Vec<u8>) {
            outcome("f.properties", text.as_bytes());
            outcome("f", &bytes);
        }
    }
}
