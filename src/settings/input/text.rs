//! Turns the files that settings come from into text, and finds the characters that a user cannot see in it.

use std::path::Path;

use crate::disk::Disk;
use crate::settings::error::{SettingOrigin, SettingsError};

/// Decoding puts this character in place of each bad byte. Only a reader knows whether that place is in a comment.
pub const BAD_BYTE: char = char::REPLACEMENT_CHARACTER;

/// Decodes UTF-8, or the encoding that a byte-order mark names.
pub fn decode(file_name: &str, bytes: &[u8]) -> Result<String, SettingsError> {
    let (text, _encoding, _has_bad_bytes) = encoding_rs::UTF_8.decode(bytes);
    if let Some(position) = text.find('\0') {
        let problem =
            "this has zero bytes, as UTF-32 or UTF-16 without a byte-order mark does; save the file as UTF-8.";
        return Err(SettingOrigin::at_position(file_name, &text, position).error(problem));
    }
    Ok(text.into_owned())
}

/// Reads a file that is named at `origin`.
pub fn read_text(path: &Path, origin: &SettingOrigin) -> Result<String, SettingsError> {
    let bytes = Disk::default().read(path).map_err(|error| origin.error(error.to_string()))?;
    decode(&path.display().to_string(), &bytes)
}

/// Reads a file that holds one value, such as a password. The line break at its end is not part of the value.
pub fn read_single_value(path: &Path, origin: &SettingOrigin) -> Result<String, SettingsError> {
    let text = read_text(path, origin)?;
    if text.contains(BAD_BYTE) {
        return Err(origin.error(format!("{} has a byte that is not UTF-8; save it as UTF-8.", path.display())));
    }
    Ok(text.trim_end_matches(['\r', '\n']).to_owned())
}

/// Returns the error for a bad byte in a name or a value of a properties file or a TOML file.
pub fn bad_byte_error(origin: &SettingOrigin) -> SettingsError {
    origin.error(
        "this line has a byte that is not UTF-8; save the file as UTF-8, or write the character as an escape, such as \
         \\u00e9 for é.",
    )
}

/// Returns words that name the first character of `text` that looks like a plain space or like nothing. Such characters
/// come with text that is copied from a web page or a document.
pub fn name_invisible_character(text: &str) -> Option<String> {
    text.chars().find_map(|c| {
        let kind = match c {
            ' ' | '\t' | '\r' | '\n' => return None,
            '\u{a0}' | '\u{202f}' => "a no-break space",
            '\u{ad}' => "a soft hyphen",
            '\u{feff}' => "a byte-order mark",
            '\u{200b}'..='\u{200d}' | '\u{2060}'..='\u{2064}' => "a zero-width character",
            '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => "a mark of text direction",
            _ if c.is_control() => "a control character",
            _ if c.is_whitespace() => "a special space",
            _ => return None,
        };
        Some(format!("the invisible character U+{:04X} ({kind})", u32::from(c)))
    })
}
