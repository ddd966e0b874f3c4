//! Finds out the format of a settings file, and passes the text to the reader for that format.

use super::text::decode;
use super::{SettingsFile, properties, toml};
use crate::settings::error::SettingsError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum FileFormat {
    Toml,
    Properties,
}

/// Reads a TOML or properties file. `name` helps to choose the format, and appears in messages.
pub fn read(name: &str, bytes: &[u8], notices: &mut Vec<String>) -> Result<SettingsFile, SettingsError> {
    let text = decode(name, bytes)?;
    match FileFormat::from_name(name).unwrap_or_else(|| FileFormat::from_content(&text)) {
        FileFormat::Toml => toml::read(name, &text),
        FileFormat::Properties => {
            let settings = properties::read(name, &text, notices)?;
            Ok(SettingsFile { settings, list_entries: Vec::new() })
        }
    }
}

impl FileFormat {
    /// Uses the last extension that names a format, so that `server.properties.txt` is a properties file.
    fn from_name(path: &str) -> Option<Self> {
        let file_name = path.rsplit('/').next()?;
        let (_stem, extensions) = file_name.split_once('.')?;
        extensions.to_ascii_lowercase().rsplit('.').find_map(|extension| match extension {
            "toml" => Some(Self::Toml),
            "properties" => Some(Self::Properties),
            _ => None,
        })
    }

    /// Guesses the format. Almost any text is a valid properties file, so a TOML file with a mistake has to be
    /// recognized by its quotes and brackets.
    fn from_content(text: &str) -> Self {
        if toml::is_valid(text) || properties::has_quotes_or_brackets(text) { Self::Toml } else { Self::Properties }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::input::format_settings;

    /// Returns the formatted settings of a file, or the error message.
    fn outcome(name: &str, bytes: &[u8]) -> String {
        match read(name, bytes, &mut Vec::new()) {
            Ok(file) => format_settings(file.settings).join("\n"),
            Err(error) => error.to_string(),
        }
    }

    fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(to_bytes).collect()
    }

    #[test]
    fn the_name_gives_the_format() {
        assert_eq!(FileFormat::from_name("a.properties/B.TOML"), Some(FileFormat::Toml));
        assert_eq!(FileFormat::from_name("server.properties.txt"), Some(FileFormat::Properties));
        assert_eq!(FileFormat::from_name("a.toml/toml"), None);
    }

    #[test]
    fn the_content_gives_the_format_if_the_name_does_not() {
        for text in ["", "a = 1_000 # b", "a = \"b", "[a]\nb = c", "a = [b]", "'a' = b"] {
            assert_eq!(FileFormat::from_content(text), FileFormat::Toml, "{text}");
        }
        for text in ["a=b", "a: 1", "! a\nb=1", "a=1\na=2", "a=b \\\n  c=\"d\";"] {
            assert_eq!(FileFormat::from_content(text), FileFormat::Properties, "{text}");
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
    fn a_bad_byte_in_a_comment_changes_nothing() {
        for text in ["log.dir=é", "log.dir = 'é'"] {
            assert_eq!(outcome("f", &[b"# caf\xe9\n", text.as_bytes()].concat()), "f:2 log.dir=é");
        }
    }

    #[test]
    fn a_bad_byte_in_a_name_or_a_value_is_named_with_its_line_and_the_cure() {
        for bytes in [&b"\nlog.dir=\xe9"[..], b"\rlog.d\xe9r=a", b"log.dir=a\\\n #\xe9", b"# \xe9\nlog.dir='\xe9'"] {
            let error = outcome("f", bytes);
            assert!(error.starts_with("f:2: this line has a byte that is not UTF-8; save the file as"), "{error}");
            assert!(error.contains(r"\u00e9"), "{error}");
        }
    }

    #[test]
    fn utf16_without_a_mark_or_cut_short_is_named() {
        assert!(outcome("f", &utf16("log.dir=a", u16::to_le_bytes)).contains("UTF-16 without a byte-order mark"));
        assert!(outcome("f.properties", b"\xff\xfea\0b").contains("save the file as UTF-8"));
    }

    proptest::proptest! {
        #[test]
        fn no_content_panics(text in r#"[a-c=: \\u0-9#!"\[\r\né]{0,40}"#, bytes: Vec<u8>) {
            outcome("f.properties", text.as_bytes());
            outcome("f", &bytes);
        }
    }
}
