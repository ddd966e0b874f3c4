//! Takes users from where Kafka's Docker images have them: a JAAS file that `KAFKA_OPTS` names, and Bitnami's
//! `KAFKA_CLIENT_USERS`. The users become ordinary `sasl.jaas.config` settings and `[[users]]` entries, and
//! the login that a JAAS file has for other brokers becomes `replication.username` and `replication.password`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use super::inter_broker::{PASSWORD, USERNAME, listener_without_login};
use super::jaas::{JaasFile, JaasSection, format_plain_login_module};
use super::sasl::{ENABLED_MECHANISMS, JAAS_CONFIG, USERS_LIST};
use super::{ListenerView, Mechanism};
use crate::settings::error::{SettingOrigin, SettingsError};
use crate::settings::input::images::{CLIENT_PASSWORDS, CLIENT_USERS, JVM_OPTIONS, find_variable};
use crate::settings::input::{self, BAD_BYTE, ListEntry, RawSetting};
use crate::settings::layers::Layers;
use crate::settings::listeners;
use crate::settings::providers::{ConfigProviders, has_bare_placeholder};
use crate::settings::value::excerpt;

/// This system property of the JVM names the JAAS file.
const JAAS_FILE_PROPERTY: &str = "java.security.auth.login.config";
/// This section of a JAAS file is for every listener that has no section of its own.
const SERVER_SECTION: &str = "KafkaServer";

/// The `-Dname=value` options of the JVM, by name.
type SystemProperties = BTreeMap<String, String>;

/// Adds the users that the variables define to the layers, which must hold all static settings.
pub fn add_image_logins(
    layers: &mut Layers,
    variables: &[(OsString, OsString)],
    providers: &ConfigProviders,
    notices: &mut Vec<String>,
) -> Result<(), SettingsError> {
    // The notices about listeners are collected when the typed settings are read.
    let listeners = listeners::read(layers, &mut Vec::new())?;
    let listener_without_login = listener_without_login(layers, &listeners).map(|listener| listener.name.clone());
    let sasl_listeners: Vec<_> =
        listeners.into_iter().filter(|listener| listener.protocol.starts_with("SASL")).map(|it| it.name).collect();

    let properties = read_system_properties(variables);
    if properties.contains_key(JAAS_FILE_PROPERTY) {
        let settings = read_jaas_file(
            layers,
            &sasl_listeners,
            listener_without_login.as_deref(),
            &properties,
            providers,
            notices,
        )?;
        layers.push(settings, notices)?;
    }

    let names = find_variable(variables, CLIENT_USERS)?;
    let passwords = find_variable(variables, CLIENT_PASSWORDS)?;
    let Some(origin) = names.as_ref().or(passwords.as_ref()).map(|variable| variable.origin.clone()) else {
        return Ok(());
    };
    if sasl_listeners.is_empty() {
        notices.push(format!("{origin}: the users protect nothing, because no listener uses SASL; see listeners."));
        return Ok(());
    }
    let users = read_client_users(split_list(names), split_list(passwords), &origin)?;
    layers.add_list_entries(users, providers, notices)
}

/// Splits a list of Bitnami's image, in which commas, semicolons and blanks all separate the items.
fn split_list(variable: Option<RawSetting>) -> Vec<String> {
    let text = variable.map(|variable| variable.text).unwrap_or_default();
    text.replace([',', ';'], " ").split_ascii_whitespace().map(str::to_owned).collect()
}

fn read_client_users(
    names: Vec<String>,
    passwords: Vec<String>,
    origin: &SettingOrigin,
) -> Result<Vec<ListEntry>, SettingsError> {
    if names.len() != passwords.len() {
        return Err(origin.error(format!(
            "{CLIENT_USERS} has {} and {CLIENT_PASSWORDS} has {} entries; give one password for each user, with no \
             comma, semicolon or blank in it.",
            names.len(),
            passwords.len()
        )));
    }

    let mut users = Vec::new();
    for (name, password) in names.into_iter().zip(passwords) {
        let name = RawSetting::new("name", name, origin.clone());
        let password = RawSetting::new("password", password, SettingOrigin::Variable(CLIENT_PASSWORDS.into()));
        users.push(ListEntry { list: USERS_LIST.into(), origin: origin.clone(), fields: vec![name, password] });
    }
    Ok(users)
}

fn read_system_properties(variables: &[(OsString, OsString)]) -> SystemProperties {
    const QUOTES: [char; 2] = ['"', '\''];

    let mut properties = SystemProperties::new();
    let Some((_, options)) = variables.iter().find(|(variable, _)| variable == JVM_OPTIONS) else {
        return properties;
    };
    for option in options.to_string_lossy().split_whitespace() {
        let definition = option.trim_start_matches(QUOTES).strip_prefix("-D");
        if let Some((name, value)) = definition.and_then(|definition| definition.split_once('=')) {
            properties.insert(name.to_owned(), value.trim_matches(QUOTES).to_owned());
        }
    }
    properties
}

/// Returns a `sasl.jaas.config` for each listener that gets users from the JAAS file, and the login that the file has
/// for `listener_without_login`.
fn read_jaas_file(
    layers: &Layers,
    sasl_listeners: &[String],
    listener_without_login: Option<&str>,
    properties: &SystemProperties,
    providers: &ConfigProviders,
    notices: &mut Vec<String>,
) -> Result<Vec<RawSetting>, SettingsError> {
    let origin = SettingOrigin::Variable(JVM_OPTIONS.into());
    let listeners: Vec<_> =
        sasl_listeners.iter().filter(|listener| takes_jaas_file(&ListenerView { layers, listener })).collect();
    if listeners.is_empty() && listener_without_login.is_none() {
        let reason = format!("no SASL listener accepts PLAIN and lacks a {JAAS_CONFIG}");
        notices.push(format!("{origin}: the JAAS file is not read, because {reason}."));
        return Ok(Vec::new());
    }

    // Java also takes a second equals sign before the path, and a `file:` URL.
    let path = properties[JAAS_FILE_PROPERTY].trim_start_matches('=');
    let path = path.strip_prefix("file:").unwrap_or(path);
    let file = JaasFile::parse(path, &input::read_text(Path::new(path), &origin)?)?;

    let mut settings = Vec::new();
    for listener in listeners {
        let listener = listener.to_lowercase();
        let Some(section) = find_section(&file, &listener) else {
            notices.push(format!("{origin}: {path} has no section {SERVER_SECTION} for the listener {listener}."));
            continue;
        };
        let mut options = read_user_options(section, notices)?;
        for option in &mut options {
            expand_system_properties(option, properties)?;
            providers.resolve(option, notices)?;
        }
        let name = format!("listener.name.{listener}.plain.{JAAS_CONFIG}");
        settings.push(RawSetting::new(name, format_plain_login_module(&options), section.origin.clone()));
    }

    if let Some(section) = listener_without_login.and_then(|listener| find_section(&file, listener)) {
        for mut setting in read_login(section) {
            expand_system_properties(&mut setting, properties)?;
            providers.resolve(&mut setting, notices)?;
            settings.push(setting);
        }
    }
    Ok(settings)
}

/// Returns the listener's own section, and otherwise the section for all listeners.
fn find_section<'a>(file: &'a JaasFile, listener: &str) -> Option<&'a JaasSection> {
    file.section(&format!("{}.{SERVER_SECTION}", listener.to_lowercase())).or(file.section(SERVER_SECTION))
}

/// Returns the `username` and the `password` of the first module that has both, as the settings of a replica set.
fn read_login(section: &JaasSection) -> Vec<RawSetting> {
    for module in &section.modules {
        if let Some(username) = module.option("username")
            && let Some(password) = module.option("password")
        {
            let setting = |name, text| RawSetting::new(name, text, section.origin.clone());
            return vec![setting(USERNAME, username), setting(PASSWORD, password)];
        }
    }
    Vec::new()
}

/// Returns whether the listener's PLAIN users come from the JAAS file. As in Kafka, a setting wins over the file.
fn takes_jaas_file(view: &ListenerView<'_>) -> bool {
    let mechanisms = view.value(ENABLED_MECHANISMS);
    let accepts_plain = mechanisms.items().iter().any(|name| Mechanism::from_setting(name) == Some(Mechanism::Plain));
    let setting = view.mechanism_setting(Mechanism::Plain, JAAS_CONFIG);
    accepts_plain && setting.is_none_or(|setting| setting.value.is_empty())
}

/// Returns the `user_<name>` options of the section's PLAIN modules. If two modules have one user, the first wins.
fn read_user_options(section: &JaasSection, notices: &mut Vec<String>) -> Result<Vec<RawSetting>, SettingsError> {
    let origin = &section.origin;
    let mut options = BTreeMap::new();
    for module in section.modules.iter().rev() {
        let mut users = module.options.iter().filter(|option| option.name.starts_with("user_"));
        match module.class_without_package() {
            "PlainLoginModule" => options.extend(users.map(|option| (&option.name, &option.value))),
            "ScramLoginModule" if users.next().is_none() => {}
            "ScramLoginModule" => {
                let advice = "as in Kafka; list them in [[users]]";
                notices.push(format!("{origin}: SCRAM takes no users from a JAAS file, {advice}."));
            }
            other => {
                let problem = "and kbroker has only PlainLoginModule and ScramLoginModule; remove it to run without";
                return Err(origin.error(format!("this section names {:?}, {problem}.", excerpt(other))));
            }
        }
    }

    if options.iter().any(|(name, value)| name.contains(BAD_BYTE) || value.contains(BAD_BYTE)) {
        return Err(origin.error("a user in this section has a byte that is not UTF-8; save the file as UTF-8."));
    }
    Ok(options.into_iter().map(|(name, value)| RawSetting::new(name, value, origin.clone())).collect())
}

/// Replaces each `${name}` with the JVM's system property, as Java does in a JAAS file.
fn expand_system_properties(option: &mut RawSetting, properties: &SystemProperties) -> Result<(), SettingsError> {
    for (name, value) in properties {
        option.text = option.text.replace(&format!("${{{name}}}"), value);
    }
    if has_bare_placeholder(&option.text) {
        let name = option.name.escape_debug();
        let problem =
            format!("{name} has a ${{…}} that no -D in {JVM_OPTIONS} defines; ${{env:NAME}} reads a variable.");
        return Err(option.origin.error(problem));
    }
    Ok(())
}
