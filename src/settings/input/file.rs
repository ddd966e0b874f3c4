//! Detects the encoding and the format of a settings file, and passes the text to the reader for that format.

use std::borrow::Cow;

use super::{SettingsFile, properties, toml};
use crate::settings::error::{SettingOrigin, SettingsError};

const UTF8_BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum FileFormat {
    Toml,
    Properties,
}

/// Reads a TOML or properties file. `name` helps to choose the format, and appears in messages.
pub fn read(name: &str, bytes: &[u8], notices: &mut Vec<String>) -> Result<SettingsFile, SettingsError> {
    // `decode` drops a byte-order mark, and switches to UTF-16 if the mark says so.
    let (mut text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\0') {
        let problem = "this has zero bytes, as UTF-32 or UTF-16 without a byte-order mark does";
        return Err(encoding_error(name, &text, '\0', problem));
    }

    let format = FileFormat::from_name(name).unwrap_or_else(|| FileFormat::from_content(&text));
    if is_malformed {
        let may_be_latin1 = format == FileFormat::Properties && encoding == encoding_rs::UTF_8;
        if !may_be_latin1 {
            let problem = format!("this is not valid {}", encoding.name());
            return Err(encoding_error(name, &text, char::REPLACEMENT_CHARACTER, &problem));
        }
        text = decode_latin1(bytes);
    }

    match format {
        FileFormat::Toml => toml::read(name, &text),
        FileFormat::Properties => {
            let settings = properties::read(name, &text, notices)?;
            Ok(SettingsFile { settings, list_entries: Vec::new() })
        }
    }
}

/// Returns an error that points at the first line of `text` that contains `bad_char`.
fn encoding_error(file_name: &str, text: &str, bad_char: char, problem: &str) -> SettingsError {
    let line_index = text.split('\n').position(|line| line.contains(bad_char)).unwrap_or_default();
    let origin = SettingOrigin::File { name: file_name.to_owned(), line: line_index + 1 };
    origin.error(format!("{problem}; save the file as UTF-8."))
}

/// Decodes ISO-8859-1, which is Java's encoding for properties files.
fn decode_latin1(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::mem::decode_latin1(bytes.strip_prefix(UTF8_BYTE_ORDER_MARK).unwrap_or(bytes))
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
