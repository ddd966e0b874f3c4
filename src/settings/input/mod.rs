//! The places that settings are written in. Each yields names with text, spelled as in `server.properties`.
//!
//! TOML and overrides are written for kbroker, so every name is passed on and an unknown one stops the start.
//! Properties files and the environment are written for other programs too, so their unknown names become notices.

mod environment;
mod file;
mod foreign;
mod properties;
mod toml;

pub use environment::read as environment;
pub use file::read as file;

use super::error::{Origin, SettingsError};
use super::value::excerpt;

/// A setting as its user wrote it.
#[derive(Clone)]
pub struct Written {
    pub name: String,
    pub text: String,
    pub origin: Origin,
}

/// One table of a TOML list such as `[[users]]`.
#[derive(Clone)]
pub struct Entry {
    pub list: String,
    pub origin: Origin,
    pub fields: Vec<Written>,
}

/// Of several overrides of one name, the last counts.
pub fn overrides(arguments: &[String]) -> Result<Vec<Written>, SettingsError> {
    let mut found: Vec<Written> = Vec::new();
    for argument in arguments {
        let Some((name, text)) = argument.split_once('=') else {
            // Whatever follows a mistaken separator may be a secret.
            let name = excerpt(argument.split([' ', ':']).next().unwrap_or_default());
            return Err(Origin::Override.error(format!("{name:?} has no value; write it as name=value.")));
        };
        let name = name.trim();
        found.retain(|earlier| earlier.name != name);
        found.push(Written { name: name.to_owned(), text: text.to_owned(), origin: Origin::Override });
    }
    Ok(found)
}

#[cfg(test)]
fn lines(found: Vec<Written>) -> Vec<String> {
    found.iter().map(|it| format!("{} {}={}", it.origin, it.name, it.text)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_override_counts_and_may_hold_equals_signs() {
        assert_eq!(lines(overrides(&["a=1".into(), "a =b=c".into()]).unwrap()), ["--override a=b=c"]);
    }

    #[test]
    fn an_override_needs_a_value() {
        let error = overrides(&["ssl.key.password:hunter2".into()]).err().unwrap();
        assert_eq!(error.to_string(), "--override: \"ssl.key.password\" has no value; write it as name=value.");
    }
}
