//! Readers for the sources of settings. Each reader yields names with unparsed text, spelled as in `server.properties`.
//!
//! A TOML file and `--override` arguments are written for kbroker, so their readers pass every name on, and an unknown
//! name later stops the start. A properties file and the environment are written for other programs too, so their
//! readers turn an unknown name into a notice.

mod environment;
mod file;
pub mod images;
mod lenient;
mod properties;
mod text;
mod toml;

pub use environment::read as read_environment;
pub use file::read as read_file;
pub use properties::read_all as read_all_properties;
pub use text::{BAD_BYTE, name_invisible_character, read_single_value, read_text};

use super::error::{SettingOrigin, SettingsError};
use super::value::excerpt;

/// A setting as the user wrote it, before its text is parsed.
#[derive(Clone)]
pub struct RawSetting {
    pub name: String,
    pub text: String,
    pub origin: SettingOrigin,
    /// Whether a provider gave a part of the text. That part may be a secret, so no error quotes the text.
    pub is_from_provider: bool,
}

impl RawSetting {
    pub fn new(name: impl Into<String>, text: impl Into<String>, origin: SettingOrigin) -> Self {
        Self { name: name.into(), text: text.into(), origin, is_from_provider: false }
    }

    /// Returns the error for a text that is not among the `valid_values`.
    pub fn invalid_value_error(&self, valid_values: &str) -> SettingsError {
        let shown =
            if self.is_from_provider { "what its provider gives".into() } else { format!("{:?}", excerpt(&self.text)) };
        self.origin.error(format!("{} must be {valid_values}, not {shown}.", self.name))
    }
}

/// One table in a TOML list of tables, such as one user of `[[users]]`.
#[derive(Clone)]
pub struct ListEntry {
    /// The name of the list, such as `users`.
    pub list: String,
    pub origin: SettingOrigin,
    pub fields: Vec<RawSetting>,
}

/// The content of a settings file.
#[derive(Default)]
pub struct SettingsFile {
    /// The broker settings, in the order of their lines.
    pub settings: Vec<RawSetting>,
    /// The entries of the file's lists of tables. Only a TOML file has any.
    pub list_entries: Vec<ListEntry>,
}

/// Reads the `name=value` arguments of `--override`. Of several arguments with one name, the last counts.
pub fn read_overrides(arguments: &[String]) -> Result<Vec<RawSetting>, SettingsError> {
    let mut settings: Vec<RawSetting> = Vec::new();
    for argument in arguments {
        let Some((name, text)) = argument.split_once('=') else {
            // The user may have typed another separator, and the text after that separator may be a secret.
            let name = excerpt(argument.split([' ', ':']).next().unwrap_or_default());
            return Err(SettingOrigin::Override.error(format!("{name:?} has no value; write it as name=value.")));
        };
        let name = name.trim();
        settings.retain(|earlier| earlier.name != name);
        settings.push(RawSetting::new(name, text, SettingOrigin::Override));
    }
    Ok(settings)
}

/// Formats each setting as `origin name=text`, for tests to compare.
#[cfg(test)]
fn format_settings(settings: Vec<RawSetting>) -> Vec<String> {
    settings.iter().map(|setting| format!("{} {}={}", setting.origin, setting.name, setting.text)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_override_counts_and_may_hold_equals_signs() {
        let settings = read_overrides(&["a=1".into(), "a =b=c".into()]).unwrap();
        assert_eq!(format_settings(settings), ["--override a=b=c"]);
    }

    #[test]
    fn an_override_needs_a_value() {
        let error = read_overrides(&["ssl.key.password:hunter2".into()]).err().unwrap();
        assert_eq!(error.to_string(), "--override: \"ssl.key.password\" has no value; write it as name=value.");
    }
}
