//! The SASL settings of a listener, and the users that `[[users]]` and `sasl.jaas.config` define.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::jaas::JaasConfig;
use super::{ListenerView, Secret};
use crate::settings::error::SettingsError;
use crate::settings::input::ListEntry;
use crate::settings::layers::Layers;
use crate::settings::value::excerpt;

pub(super) const USERS_LIST: &str = "users";
pub(super) const MAX_REAUTH_MS: &str = "connections.max.reauth.ms";
pub(super) const ENABLED_MECHANISMS: &str = "sasl.enabled.mechanisms";
pub(super) const JAAS_CONFIG: &str = "sasl.jaas.config";

/// A SASL mechanism. The SCRAM mechanisms have the numbers that Kafka's protocol gives them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    ScramSha256 = 1,
    ScramSha512 = 2,
}

impl Mechanism {
    pub const ALL: [Self; 3] = [Self::Plain, Self::ScramSha256, Self::ScramSha512];

    /// Returns the name that SaslHandshake and the settings use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
        }
    }

    /// Parses a mechanism's name as a setting may spell it, in upper or lower case.
    pub(super) fn from_setting(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|mechanism| mechanism.name().eq_ignore_ascii_case(name))
    }
}

impl fmt::Display for Mechanism {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Where a user's password is.
#[derive(Clone, Debug)]
pub enum Password {
    /// The password is written in the settings.
    Inline(Secret),
    /// The password is the content of this file.
    File(PathBuf),
}

/// A user that the settings define.
#[derive(Clone, Debug)]
pub struct User {
    pub name: String,
    pub password: Password,
}

/// The SASL settings of one listener.
#[derive(Clone, Debug)]
pub struct SaslSettings {
    /// The enabled mechanisms, each with the time after which a connection has to re-authenticate, if it has to.
    pub mechanisms: Vec<(Mechanism, Option<Duration>)>,
    /// The users of `sasl.jaas.config`, who can log in only with PLAIN.
    pub plain_users: Vec<User>,
    /// The limit on the size of a request from a client that has not logged in.
    pub max_frame_bytes: usize,
}

impl SaslSettings {
    pub(super) fn read(view: &ListenerView<'_>) -> Result<Self, SettingsError> {
        let mut mechanisms = Vec::new();
        let mut plain_users = Vec::new();
        for name in view.value(ENABLED_MECHANISMS).items() {
            let Some(mechanism) = Mechanism::from_setting(name) else {
                let problem =
                    format!("has {:?}, and kbroker has PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512.", excerpt(name));
                return Err(view.error(ENABLED_MECHANISMS, problem));
            };
            mechanisms.push((mechanism, read_session_lifetime(view, mechanism)));

            // The JAAS configuration of every mechanism is validated, although only PLAIN takes users from there.
            let jaas_users = read_jaas_users(view, mechanism)?;
            if mechanism == Mechanism::Plain {
                plain_users.extend(jaas_users);
            }
        }
        if mechanisms.is_empty() {
            return Err(view.error(ENABLED_MECHANISMS, "is empty, so nobody could log in."));
        }

        let max_frame_bytes = view.value("sasl.server.max.receive.size").unsigned().unwrap_or_default();
        Ok(Self { mechanisms, plain_users, max_frame_bytes })
    }
}

/// Returns the time after which a connection has to re-authenticate, or `None` if it never has to.
fn read_session_lifetime(view: &ListenerView<'_>, mechanism: Mechanism) -> Option<Duration> {
    let lifetime_ms = view.mechanism_setting(mechanism, MAX_REAUTH_MS)?.value.unsigned()?;
    if lifetime_ms > 0 { Some(Duration::from_millis(lifetime_ms)) } else { None }
}

/// Returns the users that the mechanism's `sasl.jaas.config` defines, each in an option `user_<name>="<password>"`.
fn read_jaas_users(view: &ListenerView<'_>, mechanism: Mechanism) -> Result<Vec<User>, SettingsError> {
    let Some(setting) = view.mechanism_setting(mechanism, JAAS_CONFIG) else {
        return Ok(Vec::new());
    };
    if setting.value.is_empty() {
        return Ok(Vec::new());
    }
    let Some(config) = JaasConfig::parse(setting.value.text()) else {
        return Err(setting.error("is not of the form: module required user_alice=\"password\" ... ;"));
    };

    let mut users = Vec::new();
    for option in &config.options {
        if let Some(name) = option.name.strip_prefix("user_") {
            users.push(User { name: name.into(), password: Password::Inline(Secret(option.value.clone())) });
        }
    }

    match config.class_without_package() {
        "PlainLoginModule" => Ok(users),
        "ScramLoginModule" if users.is_empty() => Ok(users),
        "ScramLoginModule" => {
            Err(setting.error("names users, which SCRAM does not take from there; list them in [[users]]."))
        }
        _ => Err(setting.error("names a login module other than PlainLoginModule and ScramLoginModule.")),
    }
}

/// Reads and validates all entries of `[[users]]`.
pub(super) fn read_users(layers: &Layers) -> Result<Vec<User>, SettingsError> {
    let mut users = Vec::new();
    for entry in layers.list_entries(USERS_LIST) {
        let user = read_user(entry, &users)?;
        users.push(user);
    }
    Ok(users)
}

fn read_user(entry: &ListEntry, earlier_users: &[User]) -> Result<User, SettingsError> {
    let mut name = String::new();
    let mut passwords = Vec::new();
    for field in &entry.fields {
        // `password.file` and `password-file` are accepted too.
        match field.name.replace(['.', '-'], "_").as_str() {
            "name" => name.clone_from(&field.text),
            "password" => passwords.push(Password::Inline(Secret(field.text.clone()))),
            "password_file" => passwords.push(Password::File(field.text.clone().into())),
            _ => {
                let advice = "it takes name, and password or password_file. Other settings go above [[users]].";
                return Err(field.origin.error(format!("a user has no {:?}; {advice}", excerpt(&field.name))));
            }
        }
    }

    if name.is_empty() {
        return Err(entry.origin.error("a user needs a name."));
    }
    if earlier_users.iter().any(|user| user.name == name) {
        return Err(entry.origin.error(format!("the user {name:?} is there twice.")));
    }
    if let Some(Password::Inline(Secret(password))) = passwords.last()
        && password.is_empty()
    {
        return Err(entry.origin.error("a user's password is empty."));
    }
    let [password] = passwords.as_slice() else {
        return Err(entry.origin.error("a user needs a password or a password_file, and not both."));
    };
    Ok(User { name, password: password.clone() })
}
