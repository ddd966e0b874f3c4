//! What protects each listener. A setting under `listener.name.<listener>.` wins over the one without.

mod jaas;
mod mirror;
mod sasl;
mod tls;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

pub use mirror::{ClientLogin, ClientTls, MirrorSettings};
pub use sasl::{Mechanism, Password, SaslSettings, User};
pub use tls::{ClientAuth, Material, TlsSettings};

use super::broker::number;
use super::error::SettingsError;
use super::http::{HTTP, HttpSettings};
use super::layers::{Given, Layers};
use super::listeners::Listener;
use super::names;
use super::value::Value;

/// Text that is never shown.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

#[derive(Clone, Debug, Default)]
pub struct Protection {
    pub tls: Option<TlsSettings>,
    pub sasl: Option<SaslSettings>,
}

#[derive(Clone, Debug)]
pub struct SecuritySettings {
    /// By the name of each listener that is opened.
    pub listeners: BTreeMap<String, Protection>,
    pub users: Vec<User>,
    /// For the TLS handshake and the login together.
    pub login_timeout: Duration,
    pub failure_delay: Duration,
}

impl Protection {
    pub fn authenticates(&self) -> bool {
        self.sasl.is_some() || self.tls.as_ref().is_some_and(|tls| tls.client_auth == ClientAuth::Required)
    }

    /// It has TLS and asks for a login if another listener does. A login is as with PLAIN, by any user of any of them.
    fn of_http(
        layers: &Layers,
        http: &HttpSettings,
        others: &BTreeMap<String, Self>,
        has_users: bool,
    ) -> Result<Self, SettingsError> {
        let view = View { layers, listener: HTTP };
        let has_own_key = ["ssl.keystore.location", "ssl.keystore.key"].iter().any(|name| view.own(name).is_some());
        let tls = match (http.asks_for_tls, others.values().find_map(|other| other.tls.clone())) {
            (Some(false), _) => None,
            (_, Some(tls)) if !has_own_key && view.own("ssl.client.auth").is_none() => {
                Some(TlsSettings { client_auth: ClientAuth::None, ..tls })
            }
            (None, None) if !has_own_key => None,
            _ => Some(TlsSettings::read(&view, true, &mut Vec::new())?),
        };
        let needs_login = has_users || !http.listener.is_loopback() || others.values().any(Self::authenticates);
        let plain_users =
            others.values().flat_map(|other| &other.sasl).flat_map(|sasl| sasl.plain_users.clone()).collect();
        Ok(Self {
            tls,
            sasl: needs_login.then_some(SaslSettings { mechanisms: Vec::new(), plain_users, max_frame_bytes: 0 }),
        })
    }
}

/// The settings as one listener sees them.
struct View<'a> {
    layers: &'a Layers,
    listener: &'a str,
}

impl<'a> View<'a> {
    fn own(&self, name: &str) -> Option<(&'a str, &'a Given)> {
        let is_it = |(listener, rest): (&str, &str)| {
            listener.eq_ignore_ascii_case(self.listener) && rest.eq_ignore_ascii_case(name)
        };
        self.layers.all_given().find(|(full, _)| names::split_listener(full).is_some_and(is_it))
    }

    /// With the name that it was given under.
    fn given(&self, name: &'static str) -> Option<(&'a str, &'a Given)> {
        self.own(name).or_else(|| Some((name, self.layers.given(name)?)))
    }

    fn for_mechanism(&self, mechanism: Mechanism, name: &'static str) -> Option<(&'a str, &'a Given)> {
        self.own(&format!("{mechanism}.{name}")).or_else(|| self.given(name))
    }

    fn value(&self, name: &'static str) -> Value {
        self.own(name).map_or_else(|| self.layers.value(name), |(_, given)| given.value.clone())
    }

    /// An empty value is what templates write for "off".
    fn text(&self, name: &'static str) -> Option<String> {
        Some(self.value(name).text().to_owned()).filter(|text| !text.is_empty())
    }

    fn error(&self, name: &'static str, problem: impl fmt::Display) -> SettingsError {
        match self.own(name) {
            Some((name, given)) => given.origin.error(format!("{name} {problem}")),
            None => self.layers.error(name, problem),
        }
    }

    /// For what is not set, and so has no place of its own.
    fn lacks(&self, what: &str) -> SettingsError {
        self.layers.source("listeners").1.error(format!("the listener {} needs {what}", self.listener))
    }
}

impl SecuritySettings {
    pub(super) fn read(
        layers: &Layers,
        opened: &[Listener],
        http: Option<&HttpSettings>,
        notices: &mut Vec<String>,
    ) -> Result<Self, SettingsError> {
        let mut listeners = BTreeMap::new();
        for Listener { name, protocol, .. } in opened {
            let (view, has_sasl) = (View { layers, listener: name }, protocol.starts_with("SASL"));
            let tls = protocol.ends_with("SSL").then(|| TlsSettings::read(&view, has_sasl, notices)).transpose()?;
            let sasl = has_sasl.then(|| SaslSettings::read(&view)).transpose()?;
            listeners.insert(name.clone(), Protection { tls, sasl });
        }
        let users = sasl::users(layers)?;
        if let Some(http) = http {
            listeners.insert(HTTP.into(), Protection::of_http(layers, http, &listeners, !users.is_empty())?);
        }
        if let Some(entry) = layers.list(sasl::USERS).next().filter(|_| listeners.values().all(|it| it.sasl.is_none()))
        {
            let problem = "[[users]] protects nothing until a listener asks for a login; \
                           use SASL_SSL or SASL_PLAINTEXT in listeners.";
            return Err(entry.origin.error(problem));
        }
        let milliseconds = |name| Duration::from_millis(number(layers, name));
        Ok(Self {
            listeners,
            users,
            login_timeout: milliseconds("socket.connection.setup.timeout.ms"),
            failure_delay: milliseconds("connection.failed.authentication.delay.ms"),
        })
    }

    /// Whether the setting is about TLS or SASL, and if so whether this listener, or any, uses it.
    pub(super) fn uses(&self, setting: &str, listener: Option<&str>) -> Option<bool> {
        let mut listeners = self.listeners.iter().filter(|(name, _)| listener.is_none_or(|only| only == *name));
        match setting {
            _ if setting.starts_with("ssl.") => Some(listeners.any(|(_, it)| it.tls.is_some())),
            _ if setting.starts_with("sasl.") || setting == sasl::REAUTH => {
                Some(listeners.any(|(name, it)| it.sasl.is_some() && name != HTTP))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::testing::{error, load};

    #[test]
    fn a_listeners_own_setting_wins() {
        let text = "listeners = 'SSL://:1,SASL_SSL://:2'\nssl.keystore.location = 'all'\nssl.truststore.location = 'ca'
                    ssl.client.auth = 'required'\nlistener.name.sasl_ssl.ssl.keystore.location = 'own'";
        let settings = load(text, &[]);
        let tls = |name: &str| settings.security.listeners[name].tls.clone().unwrap();
        let file = |path: &str| vec![Material::File { setting: "ssl.keystore.location", path: path.into() }];
        assert_eq!((tls("SSL").identity, tls("SSL").client_auth), (file("all"), ClientAuth::Required));
        assert_eq!((tls("SASL_SSL").identity, tls("SASL_SSL").client_auth), (file("own"), ClientAuth::None));
        assert!(settings.notices()[0].contains("does not bind the SASL listener SASL_SSL"));
    }

    #[test]
    fn what_cannot_be_honoured_stops_the_start_and_shows_no_secret() {
        let (tls, sasl) =
            ("listeners = 'SSL://:1'\nssl.keystore.location = 'k'\n", "listeners = 'SASL_PLAINTEXT://:1'\n");
        let user = format!("{sasl}[[users]]\nname = 'a'\n");
        for (text, expected) in [
            ("listeners = 'SSL://:1'".into(), "needs ssl.keystore.location"),
            (format!("{tls}ssl.client.auth = 'required'"), "needs ssl.truststore.location"),
            (format!("{tls}ssl.enabled.protocols = 'TLSv1.1'"), "neither TLSv1.2 nor TLSv1.3"),
            (format!("{tls}ssl.principal.mapping.rules = 'RULE:(/x/'"), "is no regular expression"),
            (format!("{sasl}sasl.enabled.mechanisms = 'PLAIN,GSSAPI'"), "has GSSAPI"),
            (format!("{sasl}sasl.jaas.config = 'a.LdapModule required x=\"hunter2\";'"), "PlainLoginModule"),
            (format!("{sasl}sasl.jaas.config = 'PlainLoginModule required user_a=\"hunter2;'"), "is not of the form"),
            (user.clone(), "f:2: a user needs a password or a password_file"),
            (format!("{user}pasword = 'hunter2'"), "f:4: a user has no \"pasword\""),
            (format!("{user}password = 'hunter2'\n[[users]]\nname = 'a'\npassword = 'b'"), "user \"a\" is there twice"),
            ("[[users]]\nname = 'a'\npassword = 'hunter2'".into(), "protects nothing"),
            ("[[user]]\nname = 'a'".into(), "there is no list [[user]]"),
        ] {
            let error = error(&text);
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn secrets_are_not_printed() {
        let text = "listeners = 'SASL_SSL://:1'\nssl.keystore.key = 'hunter2'\nssl.keystore.certificate.chain = 'c'
                    sasl.jaas.config = 'PlainLoginModule required user_a=hunter2;'
                    [[users]]\nname = 'b'\npassword = 'hunter2'";
        let settings = load(text, &[]);
        let shown = format!("{settings:?}{}", settings.effective());
        assert!(shown.contains("# [[users]] \"b\"") && !shown.contains("hunter2"), "{shown}");
    }
}
