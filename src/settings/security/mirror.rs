//! The settings of a mirror: which source and which topics it follows, and how it connects to the source. The settings
//! for the connection are a Kafka client's, each with the prefix `mirror.`.

use std::time::Duration;

use regex_lite::Regex;

use super::jaas::JaasConfig;
use super::{ClientLogin, ClientTls, Mechanism};
use crate::settings::error::SettingsError;
use crate::settings::layers::{Layers, ParsedSetting};
use crate::settings::listeners::strip_brackets;
use crate::settings::value::excerpt;

const BOOTSTRAP_SERVERS: &str = "mirror.bootstrap.servers";
const TOPICS: &str = "mirror.topics";
const SECURITY_PROTOCOL: &str = "mirror.security.protocol";
const JAAS_CONFIG: &str = "mirror.sasl.jaas.config";

/// The settings of a broker that is a mirror.
#[derive(Clone, Debug)]
pub struct MirrorSettings {
    /// The host and the port of each bootstrap server. There is at least one.
    pub bootstrap_servers: Vec<(String, u16)>,
    /// This pattern matches the whole name of each topic to copy.
    pub topics: Regex,
    /// The time between two copies of the source's list of topics, settings and committed offsets.
    pub refresh_interval: Duration,
    pub tls: Option<ClientTls>,
    pub login: Option<ClientLogin>,
}

impl MirrorSettings {
    /// Returns `None` if `mirror.bootstrap.servers` is empty, which means that the broker is not a mirror.
    pub(in crate::settings) fn read(layers: &Layers, notices: &mut Vec<String>) -> Result<Option<Self>, SettingsError> {
        if layers.value(BOOTSTRAP_SERVERS).items().is_empty() {
            if let Some(setting) = first_set_with_prefix(layers, "mirror.") {
                notices.push(setting.notice(format!("has no effect without {BOOTSTRAP_SERVERS}.")));
            }
            return Ok(None);
        }

        // A TLS or SASL setting that the protocol does not use would leave the connection less safe than it looks.
        let protocol = layers.value(SECURITY_PROTOCOL).text().to_uppercase();
        let has_tls = protocol.ends_with("SSL");
        let has_sasl = protocol.starts_with("SASL");
        let not_used = format!("is not used by {protocol}; set {SECURITY_PROTOCOL} too.");
        if !has_tls && let Some(setting) = first_set_with_prefix(layers, "mirror.ssl.") {
            return Err(setting.error(not_used));
        }
        if !has_sasl && let Some(setting) = first_set_with_prefix(layers, "mirror.sasl.") {
            return Err(setting.error(not_used));
        }

        Ok(Some(Self {
            bootstrap_servers: read_bootstrap_servers(layers)?,
            topics: read_topic_pattern(layers)?,
            refresh_interval: layers.duration("mirror.refresh.interval.ms"),
            tls: if has_tls { Some(ClientTls::read("mirror.", |name| layers.value(name))) } else { None },
            login: if has_sasl { Some(read_login(layers)?) } else { None },
        }))
    }
}

/// Returns the first static setting whose name has this prefix and whose value is not empty.
fn first_set_with_prefix<'a>(layers: &'a Layers, prefix: &str) -> Option<&'a ParsedSetting> {
    layers.static_settings().find(|setting| setting.name.starts_with(prefix) && !setting.value.is_empty())
}

fn read_bootstrap_servers(layers: &Layers) -> Result<Vec<(String, u16)>, SettingsError> {
    let mut servers = Vec::new();
    for entry in layers.value(BOOTSTRAP_SERVERS).items() {
        let Some(server) = parse_host_and_port(entry) else {
            return Err(layers.error(BOOTSTRAP_SERVERS, format!("has {:?}, which is not host:port.", excerpt(entry))));
        };
        servers.push(server);
    }
    Ok(servers)
}

/// Parses `host:port`, and ignores a prefix such as `PLAINTEXT://`.
fn parse_host_and_port(entry: &str) -> Option<(String, u16)> {
    let address = entry.rsplit("://").next()?;
    let (host, port) = address.rsplit_once(':')?;
    if host.is_empty() {
        return None;
    }
    Some((strip_brackets(host).to_owned(), port.parse().ok()?))
}

fn read_topic_pattern(layers: &Layers) -> Result<Regex, SettingsError> {
    let mut pattern = join_alternatives(layers.value(TOPICS).text());
    if pattern.is_empty() {
        pattern = ".*".into();
    }

    let invalid = |error| layers.error(TOPICS, format!("is no regular expression: {error}."));
    // The pattern is first compiled alone, because the added parentheses would make a pattern such as `a)(b` valid.
    Regex::new(&pattern).map_err(invalid)?;
    Regex::new(&format!("^(?:{pattern})$")).map_err(invalid)
}

/// Joins comma-separated patterns into one, as MirrorMaker does. No topic has a comma or a space in its name, so a
/// comma becomes `|` and a space is dropped. A comma in a repetition such as `{1,2}` stays.
fn join_alternatives(patterns: &str) -> String {
    let mut joined = String::new();
    let mut in_braces = false;
    for c in patterns.chars() {
        if c == '{' {
            in_braces = true;
        } else if c == '}' {
            in_braces = false;
        }
        match c {
            ' ' => {}
            ',' if !in_braces => joined.push('|'),
            _ => joined.push(c),
        }
    }
    joined
}

fn read_login(layers: &Layers) -> Result<ClientLogin, SettingsError> {
    // The table has already validated the mechanism's name.
    let mechanism = Mechanism::from_setting(layers.value("mirror.sasl.mechanism").text()).unwrap_or(Mechanism::Plain);
    let config = JaasConfig::parse(layers.value(JAAS_CONFIG).text());
    config.and_then(|config| ClientLogin::from_jaas(mechanism, &config)).ok_or_else(|| {
        layers.error(JAAS_CONFIG, "must be as in: ScramLoginModule required username=\"…\" password=\"…\";")
    })
}

#[cfg(test)]
mod tests {
    use crate::settings::testing::{load, load_error};

    const SOURCE: &str = "mirror.bootstrap.servers = 'a:1, PLAINTEXT://[::1]:2'\n";

    #[test]
    fn servers_and_topics_are_read_as_people_write_them() {
        let mirror = load(SOURCE, &["mirror.topics=orders, log-[0-9]{1,2}"]).mirror.unwrap();
        assert_eq!(mirror.bootstrap_servers, [("a".into(), 1), ("::1".into(), 2)]);
        assert!(mirror.topics.is_match("orders"));
        assert!(mirror.topics.is_match("log-12"));
        assert!(!mirror.topics.is_match("orders2"));
    }

    #[test]
    fn a_takeover_needs_only_the_servers_gone() {
        let settings = load(SOURCE, &["mirror.bootstrap.servers=", "mirror.security.protocol=SASL_SSL"]);
        assert!(settings.mirror.is_none());
        assert!(settings.notices()[0].contains("has no effect without"));
    }

    #[test]
    fn mistakes_stop_the_start_and_show_no_secret() {
        for (rest, expected) in [
            ("mirror.topics = '*'", "no regular expression"),
            ("mirror.ssl.key.password = 'hunter2'", "is not used by PLAINTEXT"),
            ("mirror.security.protocol = 'SASL_SSL'\nmirror.sasl.jaas.config = 'hunter2'", "must be as in"),
            ("mirror.sasl.mechanism = 'GSSAPI'", "must be one of"),
        ] {
            let error = load_error(&format!("{SOURCE}{rest}"));
            assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
        }
    }
}
