//! The variables that are not settings, and that the start scripts of Kafka's Docker images act on.

use std::ffi::OsString;
use std::path::Path;

use super::{RawSetting, lenient, properties, text};
use crate::settings::error::{SettingOrigin, SettingsError};

/// These are the options for the JVM, which can name a JAAS file.
pub const JVM_OPTIONS: &str = "KAFKA_OPTS";
/// Bitnami's image takes its users from this list, and their passwords from [`CLIENT_PASSWORDS`].
pub const CLIENT_USERS: &str = "KAFKA_CLIENT_USERS";
pub const CLIENT_PASSWORDS: &str = "KAFKA_CLIENT_PASSWORDS";
/// Wurstmeister's image creates the topics in this list.
pub const CREATE_TOPICS: &str = "KAFKA_CREATE_TOPICS";
pub const CREATE_TOPICS_SEPARATOR: &str = "KAFKA_CREATE_TOPICS_SEPARATOR";

/// The images of Apache and Confluent look for key stores and their passwords in this directory.
const SECRETS_DIRECTORY: &str = "/etc/kafka/secrets";
/// Each of these variables names a file in the secrets directory, and stands for the setting beside it. The setting
/// gets the path of a store, or the content of a password's file.
const SECRET_FILES: [(&str, &str); 5] = [
    ("KAFKA_SSL_KEYSTORE_FILENAME", "ssl.keystore.location"),
    ("KAFKA_SSL_KEYSTORE_CREDENTIALS", "ssl.keystore.password"),
    ("KAFKA_SSL_KEY_CREDENTIALS", "ssl.key.password"),
    ("KAFKA_SSL_TRUSTSTORE_FILENAME", "ssl.truststore.location"),
    ("KAFKA_SSL_TRUSTSTORE_CREDENTIALS", "ssl.truststore.password"),
];

/// Returns whether the variable is one of those that this file names.
pub(super) fn is_image_variable(variable: &str) -> bool {
    [JVM_OPTIONS, CLIENT_USERS, CLIENT_PASSWORDS, CREATE_TOPICS, CREATE_TOPICS_SEPARATOR].contains(&variable)
        || SECRET_FILES.iter().any(|(name, _setting)| *name == variable)
}

/// Returns a variable under its own name, or `None` if it is unset or empty.
pub fn find_variable(variables: &[(OsString, OsString)], name: &str) -> Result<Option<RawSetting>, SettingsError> {
    let Some((_, value)) = variables.iter().find(|(variable, value)| variable == name && !value.is_empty()) else {
        return Ok(None);
    };
    let origin = SettingOrigin::Variable(name.to_owned());
    let text = value.to_str().ok_or_else(|| origin.error("the value must be UTF-8 text."))?;
    Ok(Some(RawSetting::new(name, text, origin)))
}

/// Adds the settings that the `_FILENAME` and `_CREDENTIALS` variables stand for to those of the other variables.
pub(super) fn add_secret_files(
    variables: &[(OsString, OsString)],
    settings: &mut Vec<RawSetting>,
    notices: &mut Vec<String>,
) -> Result<(), SettingsError> {
    // The images let these variables replace the plain ones only if an advertised listener's name ends in SSL.
    let replaces_plain_variables =
        settings.iter().any(|setting| setting.name == "advertised.listeners" && setting.text.contains("SSL://"));

    for (variable, name) in SECRET_FILES {
        let Some(RawSetting { text: file_name, origin, .. }) = find_variable(variables, variable)? else {
            continue;
        };
        if !replaces_plain_variables && let Some(plain) = settings.iter().find(|setting| setting.name == name) {
            notices.push(format!("{origin}: this has no effect, because {} sets {name}.", plain.origin));
            continue;
        }

        let path = Path::new(SECRETS_DIRECTORY).join(file_name);
        let value = if name.ends_with(".password") {
            properties::read_pasted_value(&text::read_single_value(&path, &origin)?, &origin)?
        } else {
            path.display().to_string()
        };
        lenient::add_or_replace(RawSetting::new(name, value, origin), settings, notices);
    }
    Ok(())
}
