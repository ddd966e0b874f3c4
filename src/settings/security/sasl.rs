//! A listener's SASL mechanisms, and the users that the settings name.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::{Secret, View, jaas};
use crate::settings::error::SettingsError;
use crate::settings::layers::Layers;
use crate::settings::value::excerpt;

pub(super) const USERS: &str = "users";
pub(super) const REAUTH: &str = "connections.max.reauth.ms";
const MECHANISMS: &str = "sasl.enabled.mechanisms";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    /// With Kafka's numbers.
    ScramSha256 = 1,
    ScramSha512 = 2,
}

impl Mechanism {
    pub const ALL: [Self; 3] = [Self::Plain, Self::ScramSha256, Self::ScramSha512];

    pub fn name(self) -> &'static str {
        ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"][self as usize]
    }
}

impl fmt::Display for Mechanism {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Debug)]
pub enum Password {
    Given(Secret),
    File(PathBuf),
}

#[derive(Clone, Debug)]
pub struct User {
    pub name: String,
    pub password: Password,
}

#[derive(Clone, Debug)]
pub struct SaslSettings {
    /// Each with the time after which a connection has to log in again.
    pub mechanisms: Vec<(Mechanism, Option<Duration>)>,
    /// Those of `sasl.jaas.config`, who have PLAIN only.
    pub plain_users: Vec<User>,
    pub max_frame_bytes: usize,
}

impl SaslSettings {
    pub(super) fn read(view: &View<'_>) -> Result<Self, SettingsError> {
        let (mut mechanisms, mut plain_users) = (Vec::new(), Vec::new());
        for name in view.value(MECHANISMS).items() {
            let Some(mechanism) = Mechanism::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(name)) else {
                let problem = format!("has {}, and kbroker has PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512.", excerpt(name));
                return Err(view.error(MECHANISMS, problem));
            };
            let lifetime_ms = view.for_mechanism(mechanism, REAUTH).and_then(|(_, given)| given.value.unsigned());
            mechanisms.push((mechanism, lifetime_ms.filter(|ms| *ms > 0).map(Duration::from_millis)));
            plain_users.extend(jaas_users(view, mechanism)?.into_iter().filter(|_| mechanism == Mechanism::Plain));
        }
        if mechanisms.is_empty() {
            return Err(view.error(MECHANISMS, "is empty, so nobody could log in."));
        }
        let max_frame_bytes = view.value("sasl.server.max.receive.size").unsigned().unwrap_or_default();
        Ok(Self { mechanisms, plain_users, max_frame_bytes })
    }
}

fn jaas_users(view: &View<'_>, mechanism: Mechanism) -> Result<Vec<User>, SettingsError> {
    let given = view.for_mechanism(mechanism, "sasl.jaas.config").filter(|(_, given)| !given.value.text().is_empty());
    let Some((name, given)) = given else { return Ok(Vec::new()) };
    let error = |problem| given.origin.error(format!("{name} {problem}"));
    let login = jaas::parse(given.value.text())
        .ok_or_else(|| error("is not of the form: module required user_alice=\"password\" ... ;"))?;
    let user = |(name, password): (String, String)| {
        Some(User { name: name.strip_prefix("user_")?.into(), password: Password::Given(Secret(password)) })
    };
    let users: Vec<_> = login.options.into_iter().filter_map(user).collect();
    match login.module.rsplit('.').next() {
        Some("PlainLoginModule") => Ok(users),
        Some("ScramLoginModule") if users.is_empty() => Ok(users),
        Some("ScramLoginModule") => {
            Err(error("names users, which SCRAM does not take from there; list them in [[users]]."))
        }
        _ => Err(error("names a login module other than PlainLoginModule and ScramLoginModule.")),
    }
}

pub(super) fn users(layers: &Layers) -> Result<Vec<User>, SettingsError> {
    let mut users = Vec::<User>::new();
    for entry in layers.list(USERS) {
        let (mut name, mut passwords) = (String::new(), Vec::new());
        for field in &entry.fields {
            match &*field.name.replace(['.', '-'], "_") {
                "name" => name.clone_from(&field.text),
                "password" => passwords.push(Password::Given(Secret(field.text.clone()))),
                "password_file" => passwords.push(Password::File(field.text.clone().into())),
                _ => {
                    let problem = "it takes name, and password or password_file. Other settings go above [[users]].";
                    return Err(field.origin.error(format!("a user has no {:?}; {problem}", excerpt(&field.name))));
                }
            }
        }
        let problem = match passwords.pop() {
            _ if name.is_empty() => "a user needs a name.".into(),
            _ if users.iter().any(|user| user.name == name) => format!("the user {name:?} is there twice."),
            Some(Password::Given(Secret(password))) if password.is_empty() => "a user's password is empty.".into(),
            Some(password) if passwords.is_empty() => {
                users.push(User { name, password });
                continue;
            }
            _ => "a user needs a password or a password_file, and not both.".into(),
        };
        return Err(entry.origin.error(problem));
    }
    Ok(users)
}
