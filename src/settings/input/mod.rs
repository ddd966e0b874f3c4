//! Readers for the sources of settings. Each reader yields names with unparsed text, spelled as in `server.properties`.
//!
//! A TOML file and `--override` arguments are written for kbroker, so their readers pass every name on, and an unknown
//! name later stops the start. A properties file and the environment are written for other programs too, so their
//! readers turn an unknown name into a notice.

mod environment;
mod file;
mod lenient;
mod properties;
mod toml;

pub use environment::read as read_environment;
pub use file::read as read_file;

use super::error::{SettingOrigin, SettingsError};
use super::value::excerpt;

/// A setting as the user wrote it, before its text is parsed.
#[derive(Clone)]
pub struct RawSetting {
    pub name: String,
    pub text: String,
    pub origin: SettingOrigin,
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
        settings.push(RawSetting { name: name.to_owned(), text: text.to_owned(), origin: SettingOrigin::Override });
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
