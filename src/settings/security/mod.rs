//! The TLS and SASL settings of each listener, the users, and the settings with which the broker connects to others.

mod client;
mod image_logins;
mod inter_broker;
mod jaas;
mod mirror;
mod principal_mapping;
mod sasl;
mod tls;
mod view;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

pub use client::{ClientLogin, ClientTls};
pub(super) use image_logins::add_image_logins;
pub use inter_broker::InterBrokerSettings;
pub(super) use inter_broker::add_inter_broker_password;
pub use mirror::MirrorSettings;
pub use sasl::{Mechanism, Password, SaslSettings, User};
pub use tls::{ClientAuth, KeyMaterial, TlsSettings};
use view::ListenerView;

use super::error::SettingsError;
use super::http::{HTTP, HttpScheme, HttpSettings};
use super::layers::Layers;
use super::listeners::ListenerSettings;

/// Text that `Debug` does not show.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

/// The security settings of one listener. A `PLAINTEXT` listener has neither TLS nor SASL.
#[derive(Clone, Debug, Default)]
pub struct ListenerSecuritySettings {
    pub tls: Option<TlsSettings>,
    pub sasl: Option<SaslSettings>,
}

/// The security settings of all listeners.
#[derive(Clone, Debug)]
pub struct SecuritySettings {
    /// The settings of each listener that is opened, including the HTTP listener, by the listener's name.
    pub listeners: BTreeMap<String, ListenerSecuritySettings>,
    /// The users of `[[users]]`.
    pub users: Vec<User>,
    /// The time that a new connection has for the TLS handshake and the login together.
    pub login_timeout: Duration,
    /// The delay before a failed login is answered.
    pub failed_authentication_delay: Duration,
}

/// Whether the listeners have the protocol that a setting configures.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SecurityUsage {
    /// The setting configures TLS or SASL, and a listener uses that protocol.
    Used,
    /// The setting configures TLS or SASL, and no listener uses that protocol.
    Unused,
    NotTlsOrSasl,
}

impl ListenerSecuritySettings {
    /// Returns whether every client has to prove its identity, with a login or with a certificate.
    pub fn authenticates(&self) -> bool {
        self.sasl.is_some() || self.tls.as_ref().is_some_and(|tls| tls.client_auth == ClientAuth::Required)
    }

    fn for_kafka_listener(
        layers: &Layers,
        listener: &ListenerSettings,
        notices: &mut Vec<String>,
    ) -> Result<Self, SettingsError> {
        let view = ListenerView { layers, listener: &listener.name };
        let has_tls = listener.protocol.ends_with("SSL");
        let has_sasl = listener.protocol.starts_with("SASL");

        let mut protection = Self::default();
        if has_tls {
            let client_auth =
                if has_sasl { ClientAuth::read_for_sasl_listener(&view, notices) } else { ClientAuth::read(&view) };
            protection.tls = Some(TlsSettings::read(&view, client_auth, notices)?);
        }
        if has_sasl {
            protection.sasl = Some(SaslSettings::read(&view)?);
        }
        Ok(protection)
    }

    /// Protects the HTTP listener as well as the Kafka listeners are protected.
    fn for_http_listener(
        layers: &Layers,
        http: &HttpSettings,
        kafka_listeners: &BTreeMap<String, Self>,
        users: &[User],
    ) -> Result<Self, SettingsError> {
        let tls = read_http_tls(layers, http.scheme, kafka_listeners)?;

        let needs_login =
            !users.is_empty() || !http.listener.is_loopback() || kafka_listeners.values().any(Self::authenticates);
        if !needs_login {
            return Ok(Self { tls, sasl: None });
        }

        // An HTTP login works like PLAIN and accepts the users of every listener. It has no SASL exchange, so it needs
        // no mechanisms and no frames.
        let mut plain_users = Vec::new();
        for listener in kafka_listeners.values() {
            if let Some(sasl) = &listener.sasl {
                plain_users.extend_from_slice(&sasl.plain_users);
            }
        }
        Ok(Self { tls, sasl: Some(SaslSettings { mechanisms: Vec::new(), plain_users, max_frame_bytes: 0 }) })
    }
}

/// Returns the TLS settings of the HTTP listener. Unless its scheme decides, the listener uses TLS if it has a key of
/// its own or if a Kafka listener uses TLS.
fn read_http_tls(
    layers: &Layers,
    scheme: HttpScheme,
    kafka_listeners: &BTreeMap<String, ListenerSecuritySettings>,
) -> Result<Option<TlsSettings>, SettingsError> {
    if scheme == HttpScheme::Http {
        return Ok(None);
    }

    let view = ListenerView { layers, listener: HTTP };
    let has_own_key = view.overrides("ssl.keystore.location") || view.overrides("ssl.keystore.key");
    let kafka_tls = kafka_listeners.values().find_map(|listener| listener.tls.as_ref());
    if scheme == HttpScheme::Unspecified && !has_own_key && kafka_tls.is_none() {
        return Ok(None);
    }

    // Without TLS settings of its own, the listener shares the key of a Kafka listener, and asks for no certificate.
    let has_own_settings = has_own_key || view.overrides("ssl.client.auth");
    if !has_own_settings && let Some(kafka_tls) = kafka_tls {
        return Ok(Some(TlsSettings { client_auth: ClientAuth::None, ..kafka_tls.clone() }));
    }

    // As on a SASL listener, clients log in, so only the listener's own `ssl.client.auth` counts.
    let mut discarded_notices = Vec::new();
    let client_auth = ClientAuth::read_for_sasl_listener(&view, &mut discarded_notices);
    Ok(Some(TlsSettings::read(&view, client_auth, &mut discarded_notices)?))
}

impl SecuritySettings {
    pub(super) fn read(
        layers: &Layers,
        kafka_listeners: &[ListenerSettings],
        http: Option<&HttpSettings>,
        notices: &mut Vec<String>,
    ) -> Result<Self, SettingsError> {
        let mut listeners = BTreeMap::new();
        for listener in kafka_listeners {
            listeners.insert(
                listener.name.clone(),
                ListenerSecuritySettings::for_kafka_listener(layers, listener, notices)?,
            );
        }
        let users = sasl::read_users(layers)?;
        if let Some(http) = http {
            let protection = ListenerSecuritySettings::for_http_listener(layers, http, &listeners, &users)?;
            listeners.insert(HTTP.into(), protection);
        }

        let some_listener_needs_login = listeners.values().any(|listener| listener.sasl.is_some());
        if !some_listener_needs_login && let Some(first_user) = layers.list_entries(sasl::USERS_LIST).next() {
            let problem = "[[users]] protects nothing until a listener asks for a login; \
                           use SASL_SSL or SASL_PLAINTEXT in listeners.";
            return Err(first_user.origin.error(problem));
        }

        Ok(Self {
            listeners,
            users,
            login_timeout: layers.duration("socket.connection.setup.timeout.ms"),
            failed_authentication_delay: layers.duration("connection.failed.authentication.delay.ms"),
        })
    }

    /// Returns whether the protocol that `setting` configures is used by `only_listener`, or with `None` by any
    /// listener.
    pub(super) fn usage_of(&self, setting: &str, only_listener: Option<&str>) -> SecurityUsage {
        let mut listeners = self.listeners.iter().filter(|(name, _)| only_listener.is_none_or(|only| only == *name));
        let is_used = if setting.starts_with("ssl.") {
            listeners.any(|(_, protection)| protection.tls.is_some())
        } else if setting.starts_with("sasl.") || setting == sasl::MAX_REAUTH_MS {
            // The login of the HTTP listener does not depend on the SASL settings.
            listeners.any(|(name, protection)| protection.sasl.is_some() && name != HTTP)
        } else {
            return SecurityUsage::NotTlsOrSasl;
        };
        if is_used { SecurityUsage::Used } else { SecurityUsage::Unused }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::testing::{load, load_error};

    #[test]
    fn a_listeners_own_setting_wins() {
        let text = "listeners = 'SSL://:1,SASL_SSL://:2'\nssl.keystore.location = 'all'\nssl.truststore.location = 'ca'
                    ssl.client.auth = 'required'\nlistener.name.sasl_ssl.ssl.keystore.location = 'own'";
        let settings = load(text, &[]);
        let tls = |name: &str| settings.security.listeners[name].tls.clone().unwrap();
        let file = |path: &str| vec![KeyMaterial::File { setting: "ssl.keystore.location", path: path.into() }];
        assert_eq!(tls("SSL").key_store, file("all"));
        assert_eq!(tls("SSL").client_auth, ClientAuth::Required);
        assert_eq!(tls("SASL_SSL").key_store, file("own"));
        assert_eq!(tls("SASL_SSL").client_auth, ClientAuth::None);
        assert!(settings.notices()[0].contains("does not bind the SASL listener SASL_SSL"));
    }

    #[test]
    fn what_cannot_be_honoured_stops_the_start_and_shows_no_secret() {
        let tls = "listeners = 'SSL://:1'\nssl.keystore.location = 'k'\n";
        let sasl = "listeners = 'SASL_PLAINTEXT://:1'\n";
        let user = format!("{sasl}[[users]]\nname = 'a'\n");
        for (text, expected) in [
            ("listeners = 'SSL://:1'".into(), "needs ssl.keystore.location"),
            (format!("{tls}ssl.client.auth = 'required'"), "needs ssl.truststore.location"),
            (format!("{tls}ssl.enabled.protocols = 'TLSv1.1'"), "neither TLSv1.2 nor TLSv1.3"),
            (format!("{tls}ssl.principal.mapping.rules = 'RULE:(/x/'"), "is no regular expression"),
            (format!("{sasl}sasl.enabled.mechanisms = 'PLAIN,GSSAPI'"), "has \"GSSAPI\""),
            (format!("{sasl}sasl.jaas.config = 'a.LdapModule required x=\"hunter2\";'"), "PlainLoginModule"),
            (format!("{sasl}sasl.jaas.config = 'PlainLoginModule required user_a=\"hunter2;'"), "is not of the form"),
            (user.clone(), "f:2: a user needs a password or a password_file"),
            (format!("{user}pasword = 'hunter2'"), "f:4: a user has no \"pasword\""),
            (format!("{user}password = 'hunter2'\n[[users]]\nname = 'a'\npassword = 'b'"), "user \"a\" is there twice"),
            ("[[users]]\nname = 'a'\npassword = 'hunter2'".into(), "protects nothing"),
            ("[[user]]\nname = 'a'".into(), "there is no list [[user]]"),
        ] {
            let error = load_error(&text);
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn secrets_are_not_printed() {
        let text = "listeners = 'SASL_SSL://:1'\nssl.keystore.key = 'hunter2'\nssl.keystore.certificate.chain = 'c'
                    sasl.jaas.config = 'PlainLoginModule required user_a=hunter2;'
                    [[users]]\nname = 'b'\npassword = 'hunter2'";
        let settings = load(text, &[]);
        let shown = format!("{settings:?}{}", settings.to_toml());
        assert!(shown.contains("# [[users]] \"b\"") && !shown.contains("hunter2"), "{shown}");
    }
}
