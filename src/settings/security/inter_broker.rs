//! The listener on which the nodes of a replica set connect to each other, and the TLS settings and the login that a
//! node uses there.

use super::jaas::JaasConfig;
use super::sasl::{JAAS_CONFIG, read_users};
use super::{ClientLogin, ClientTls, ListenerView, Mechanism, Password, SaslSettings, Secret, SecuritySettings, User};
use crate::settings::error::SettingsError;
use crate::settings::input::{self, RawSetting};
use crate::settings::layers::Layers;
use crate::settings::listeners::ListenerSettings;
use crate::settings::names;
use crate::settings::replication::is_in_replica_set;
use crate::settings::value::excerpt;

const LISTENER_NAME: &str = "inter.broker.listener.name";
const SECURITY_PROTOCOL: &str = "security.inter.broker.protocol";
const MECHANISM: &str = "sasl.mechanism.inter.broker.protocol";
pub(super) const USERNAME: &str = "replication.username";
pub(super) const PASSWORD: &str = "replication.password";
const IDENTIFICATION_ALGORITHM: &str = "ssl.endpoint.identification.algorithm";
const CALLBACK_HANDLER: &str = "sasl.client.callback.handler.class";
const STRONGEST_FIRST: [Mechanism; 3] = [Mechanism::ScramSha512, Mechanism::ScramSha256, Mechanism::Plain];

/// How a node connects to the other nodes of its replica set.
#[derive(Clone, Debug)]
pub struct InterBrokerSettings {
    /// The name of the listener, in upper case. It is one of `Settings::listeners`.
    pub listener: String,
    /// The listener's own key store and trust store, if the listener uses TLS.
    pub tls: Option<ClientTls>,
    /// The login, if the listener uses SASL.
    pub login: Option<ClientLogin>,
}

impl InterBrokerSettings {
    pub(in crate::settings) fn read(
        layers: &Layers,
        listeners: &[ListenerSettings],
        security: &SecuritySettings,
        notices: &mut Vec<String>,
    ) -> Result<Self, SettingsError> {
        let listener = &find_listener(layers, listeners)?.name;
        let view = ListenerView { layers, listener };
        let protection = &security.listeners[listener];

        let tls = protection.tls.as_ref().map(|_| ClientTls::read("", |name| view.value(name)));
        let login = protection.sasl.as_ref().map(|sasl| read_login(&view, sasl, &security.users)).transpose()?;
        let settings = Self { listener: listener.clone(), tls, login };
        settings.report_unused_settings(layers, notices);
        Ok(settings)
    }

    /// Adds a notice for each setting that is for another listener, or for a protocol that this listener does not have.
    fn report_unused_settings(&self, layers: &Layers, notices: &mut Vec<String>) {
        for setting in layers.static_settings() {
            let (protocol, has_protocol) = match setting.definition.name {
                IDENTIFICATION_ALGORITHM => ("TLS", self.tls.is_some()),
                MECHANISM | USERNAME | PASSWORD => ("SASL", self.login.is_some()),
                _ => continue,
            };
            let is_for_other_listener = names::split_listener_prefix(&setting.name)
                .is_some_and(|prefixed| !prefixed.listener.eq_ignore_ascii_case(&self.listener));

            let reason = format!("has no effect, because the nodes connect on the listener {}", self.listener);
            if is_for_other_listener {
                notices.push(setting.notice(format!("{reason}.")));
            } else if !has_protocol && setting.is_turned_on() {
                notices.push(setting.notice(format!("{reason}, which has no {protocol}.")));
            }
        }
    }
}

/// Returns the listener that the settings choose by name or by protocol, and otherwise the first one.
fn find_listener<'a>(
    layers: &Layers,
    listeners: &'a [ListenerSettings],
) -> Result<&'a ListenerSettings, SettingsError> {
    let named = |name: &str| listeners.iter().find(|listener| listener.name.eq_ignore_ascii_case(name));
    match (layers.value(LISTENER_NAME).non_empty_text(), layers.value(SECURITY_PROTOCOL).non_empty_text()) {
        (None, None) => Ok(&listeners[0]),
        (Some(name), None) => named(&name).ok_or_else(|| {
            layers.error(LISTENER_NAME, format!("names {:?}, which is not among the opened listeners.", excerpt(&name)))
        }),
        (None, Some(protocol)) => {
            let has_protocol = |listener: &&ListenerSettings| listener.protocol == protocol;
            // As in Kafka, the listener that is named after the protocol is meant, if there is one.
            let listener = named(&protocol).filter(has_protocol).or_else(|| listeners.iter().find(has_protocol));
            listener.ok_or_else(|| layers.error(SECURITY_PROTOCOL, format!("is {protocol}, which no listener has.")))
        }
        (Some(_), Some(_)) => {
            Err(layers.error(SECURITY_PROTOCOL, format!("cannot be set beside {LISTENER_NAME}; keep one of the two.")))
        }
    }
}

/// Returns the login of `replication.username`, and otherwise the one in the listener's JAAS configuration.
fn read_login(view: &ListenerView<'_>, sasl: &SaslSettings, users: &[User]) -> Result<ClientLogin, SettingsError> {
    let mechanisms = read_mechanisms(view, sasl)?;
    for &mechanism in &mechanisms {
        if let Some(handler) = view.mechanism_setting(mechanism, CALLBACK_HANDLER)
            && handler.is_turned_on()
        {
            return Err(handler.error("asks for security that this version lacks; remove it to run without."));
        }
    }

    if let Some(user) = view.layers.value(USERNAME).non_empty_text() {
        return read_named_login(view.layers, user, &mechanisms, sasl, users);
    }
    if !view.layers.value(PASSWORD).is_empty() {
        return Err(view.layers.error(PASSWORD, format!("needs {USERNAME} too.")));
    }
    read_jaas_login(view, &mechanisms).ok_or_else(|| {
        view.missing_setting_error(&format!(
            "a login with which the nodes of the replica set connect to each other. Set {USERNAME} to the name of one \
             of the [[users]], or give a username and a password in {JAAS_CONFIG}."
        ))
    })
}

/// Returns the mechanisms that the node may log in with, strongest first. There is at least one.
fn read_mechanisms(view: &ListenerView<'_>, sasl: &SaslSettings) -> Result<Vec<Mechanism>, SettingsError> {
    let is_enabled = |mechanism: &Mechanism| sasl.mechanisms.iter().any(|(enabled, _)| enabled == mechanism);
    let Some(name) = view.value(MECHANISM).non_empty_text() else {
        return Ok(STRONGEST_FIRST.into_iter().filter(is_enabled).collect());
    };
    let Some(mechanism) = Mechanism::from_setting(&name).filter(is_enabled) else {
        let listener = view.listener;
        let problem = format!("is {:?}, which the sasl.enabled.mechanisms of {listener} do not have.", excerpt(&name));
        return Err(view.error(MECHANISM, problem));
    };
    Ok(vec![mechanism])
}

fn read_named_login(
    layers: &Layers,
    user: String,
    mechanisms: &[Mechanism],
    sasl: &SaslSettings,
    users: &[User],
) -> Result<ClientLogin, SettingsError> {
    let listed_user = users.iter().find(|listed| listed.name == user);
    let jaas_user = sasl.plain_users.iter().find(|listed| listed.name == user);

    // The content of a password file is already in `replication.password`.
    let password = match (layers.value(PASSWORD).non_empty_text(), listed_user.or(jaas_user)) {
        (Some(password), _) => Secret(password),
        (None, Some(User { password: Password::Inline(password), .. })) => password.clone(),
        (None, _) => {
            let problem = format!("is {:?}, who is not in [[users]]; add the user, or set {PASSWORD}.", excerpt(&user));
            return Err(layers.error(USERNAME, problem));
        }
    };

    // A user of `sasl.jaas.config` can log in only with PLAIN.
    let needs_plain = listed_user.is_none() && jaas_user.is_some() && mechanisms.contains(&Mechanism::Plain);
    let mechanism = if needs_plain { Mechanism::Plain } else { mechanisms[0] };
    Ok(ClientLogin { mechanism, user, password })
}

/// Returns the login for the first of the mechanisms whose JAAS configuration has a `username` and a `password`.
fn read_jaas_login(view: &ListenerView<'_>, mechanisms: &[Mechanism]) -> Option<ClientLogin> {
    mechanisms.iter().find_map(|&mechanism| {
        let config = JaasConfig::parse(view.mechanism_setting(mechanism, JAAS_CONFIG)?.value.text())?;
        // One `sasl.jaas.config` may stand for all mechanisms, and then its module tells which one is meant.
        let means_plain =
            config.class_without_package() == "PlainLoginModule" && mechanisms.contains(&Mechanism::Plain);
        if means_plain && mechanism != Mechanism::Plain {
            return None;
        }
        ClientLogin::from_jaas(mechanism, &config)
    })
}

/// Returns the inter-broker listener of a replica set if that listener uses SASL and no setting gives a login for it.
pub(super) fn listener_without_login<'a>(
    layers: &Layers,
    listeners: &'a [ListenerSettings],
) -> Option<&'a ListenerSettings> {
    if !is_in_replica_set(layers) || !layers.value(USERNAME).is_empty() {
        return None;
    }
    let listener = find_listener(layers, listeners).ok()?;
    let view = ListenerView { layers, listener: &listener.name };
    let lacks_login = listener.protocol.starts_with("SASL") && read_jaas_login(&view, &STRONGEST_FIRST).is_none();
    lacks_login.then_some(listener)
}

/// If `replication.username` names a user who has a `password_file`, sets `replication.password` to the file's content.
pub fn add_inter_broker_password(layers: &mut Layers, notices: &mut Vec<String>) -> Result<(), SettingsError> {
    if !is_in_replica_set(layers) || !layers.value(PASSWORD).is_empty() {
        return Ok(());
    }
    let name = layers.value(USERNAME);
    let user = read_users(layers)?.into_iter().find(|user| user.name == name.text());
    let Some(User { password: Password::File(path), .. }) = user else {
        return Ok(());
    };

    let origin = layers.origin(USERNAME).clone();
    let password = input::read_single_value(&path, &origin)?;
    // The value of a setting loses such blanks, so the other nodes would refuse the login.
    if password.is_empty() || password.trim() != password {
        let problem = format!("needs a password in {} that is not empty and has no blanks around it.", path.display());
        return Err(layers.error(USERNAME, problem));
    }
    layers.push(vec![RawSetting::new(PASSWORD, password, origin)], notices)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::settings::testing::{REPLICA_SET, load, load_error};
    use crate::settings::{KeyMaterial, Settings, Sources};

    const SASL: &str = "listeners = 'SASL_PLAINTEXT://:1'\n";
    const USER: &str = "[[users]]\nname = 'a'\npassword = 'hunter2'";

    fn inter_broker(text: &str, overrides: &[&str]) -> InterBrokerSettings {
        load(&format!("{REPLICA_SET}{text}"), overrides).replication.unwrap().inter_broker
    }

    fn login_text(settings: InterBrokerSettings) -> String {
        let login = settings.login.unwrap();
        format!("{} {} {}", login.mechanism, login.user, login.password.0)
    }

    #[test]
    fn the_listener_is_chosen_by_name_or_by_protocol_and_brings_its_own_stores() {
        let text = "listeners = 'PLAINTEXT://:1,SSL://:2'\nssl.keystore.location = 'all'
                    listener.name.ssl.ssl.keystore.location = 'own'";
        assert_eq!(inter_broker(text, &[]).listener, "PLAINTEXT");
        assert!(inter_broker(text, &["security.inter.broker.protocol=SSL"]).tls.unwrap().verify_hostname);

        let given = ["inter.broker.listener.name=ssl", "ssl.endpoint.identification.algorithm="];
        let tls = inter_broker(text, &given).tls.unwrap();
        assert_eq!(tls.key_store, [KeyMaterial::File { setting: "ssl.keystore.location", path: "own".into() }]);
        assert!(!tls.verify_hostname);
    }

    #[test]
    fn the_login_comes_from_a_named_user_or_from_jaas() {
        let plain_module = "sasl.jaas.config=PlainLoginModule required username=j password=p user_j=p;";
        let scram_module = "listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config=\
                            ScramLoginModule required username=s password=q;";
        for (given, expected) in [
            (&["replication.username=a"][..], "SCRAM-SHA-512 a hunter2"),
            (&["replication.username=a", "sasl.mechanism.inter.broker.protocol=plain"], "PLAIN a hunter2"),
            (&["replication.username=b", "replication.password=c"], "SCRAM-SHA-512 b c"),
            (&["replication.username=j", plain_module], "PLAIN j p"),
            (&[plain_module], "PLAIN j p"),
            (&[plain_module, scram_module], "SCRAM-SHA-256 s q"),
            (&[plain_module, scram_module, "sasl.mechanism.inter.broker.protocol=PLAIN"], "PLAIN j p"),
        ] {
            assert_eq!(login_text(inter_broker(&format!("{SASL}{USER}"), given)), expected);
        }
    }

    #[test]
    fn a_named_users_password_may_be_in_a_file() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        writeln!(file, "hunter2").unwrap();
        let text = format!("{SASL}[[users]]\nname = 'a'\npassword_file = '{}'", file.path().display());
        assert_eq!(login_text(inter_broker(&text, &["replication.username=a"])), "SCRAM-SHA-512 a hunter2");
    }

    #[test]
    fn the_login_may_be_in_a_jaas_file() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        writeln!(file, "KafkaServer {{ PlainLoginModule required username=j password=p user_j=p; }};").unwrap();
        let option = format!("-Djava.security.auth.login.config={}", file.path().display());
        let sources = Sources {
            file: Some(("f".into(), format!("{REPLICA_SET}{SASL}").into())),
            environment: vec![("KAFKA_OPTS".into(), option.into())],
            overrides: Vec::new(),
        };
        assert_eq!(login_text(Settings::load(&sources).unwrap().replication.unwrap().inter_broker), "PLAIN j p");
    }

    #[test]
    fn mistakes_stop_the_start_and_show_no_secret() {
        for (lines, expected) in [
            ("", "needs a login with which the nodes"),
            ("replication.username = 'b'", "who is not in [[users]]"),
            ("replication.password = 'hunter2'", "needs replication.username"),
            ("sasl.mechanism.inter.broker.protocol = 'GSSAPI'", "which the sasl.enabled.mechanisms of"),
            ("sasl.client.callback.handler.class = 'a.B'", "asks for security that this version lacks"),
            ("inter.broker.listener.name = 'B'", "is not among the opened listeners"),
            ("security.inter.broker.protocol = 'SSL'", "which no listener has"),
            ("security.inter.broker.protocol = 'SSL'\ninter.broker.listener.name = 'B'", "keep one of the two"),
        ] {
            let error = load_error(&format!("{REPLICA_SET}{SASL}{lines}\n{USER}"));
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn a_login_that_the_listener_does_not_ask_for_gets_a_notice() {
        let settings = load(REPLICA_SET, &["replication.username=a"]);
        let expected = "--override: replication.username has no effect, because the nodes connect on the listener \
                        PLAINTEXT, which has no SASL.";
        assert_eq!(settings.notices(), [expected]);
    }
}
