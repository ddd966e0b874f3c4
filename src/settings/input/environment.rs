//! Reads settings from environment variables, spelled as Kafka's Docker images spell them: with the prefix `KAFKA_` in
//! the images of Apache and Confluent, and with `KAFKA_CFG_` in Bitnami's.

use std::ffi::OsString;

use super::{RawSetting, images, lenient, properties};
use crate::settings::error::{SettingOrigin, SettingsError};
use crate::settings::names;
use crate::settings::value::Value;

const PREFIX: &str = "KAFKA_";
const BITNAMI_PREFIX: &str = "KAFKA_CFG_";

/// Returns the known settings among the variables. If both prefixes set one setting, Bitnami's prefix wins.
pub fn read(variables: &[(OsString, OsString)], notices: &mut Vec<String>) -> Result<Vec<RawSetting>, SettingsError> {
    // A later variable replaces an earlier one, so Bitnami's variables are sorted last.
    let mut sorted: Vec<_> = variables.iter().map(|(variable, value)| (variable.to_string_lossy(), value)).collect();
    sorted.retain(|(variable, _)| !images::is_image_variable(variable));
    sorted.sort_by_cached_key(|(variable, _)| (variable.starts_with(BITNAMI_PREFIX), variable.clone()));

    let mut settings = Vec::new();
    for (variable, value) in sorted {
        let Some(name) = setting_name(&variable) else {
            continue;
        };
        let origin = SettingOrigin::Variable(variable.escape_debug().to_string());
        let Some(definition) = names::find_definition(&name) else {
            let is_for_another_program =
                is_for_jvm_or_scripts(&name) || is_kubernetes_service_link(&name, &value.to_string_lossy());
            if !is_for_another_program {
                notices.push(lenient::unknown_name_notice(&origin, &name));
            }
            continue;
        };
        let Some(text) = value.to_str() else {
            return Err(origin.error(format!("{name} must be UTF-8 text.")));
        };
        let text = properties::read_pasted_value(text, &origin)?;

        // Docker Compose passes an empty value for `${UNSET}`.
        let counts_as_unset = text.is_empty() && Value::parse(definition, &text).is_err();
        if !counts_as_unset {
            lenient::add_or_replace(RawSetting::new(name, text, origin), &mut settings, notices);
        }
    }

    images::add_secret_files(variables, &mut settings, notices)?;
    Ok(settings)
}

/// Converts a variable's name to a setting's name. Returns `None` for a variable that is not meant for Kafka.
fn setting_name(variable: &str) -> Option<String> {
    if matches!(variable, "CLUSTER_ID" | "KAFKA_KRAFT_CLUSTER_ID") {
        return Some("cluster.id".into());
    }
    let unprefixed = variable.strip_prefix(BITNAMI_PREFIX).or_else(|| variable.strip_prefix(PREFIX))?;

    // One underscore stands for a dot, two stand for an underscore, and three stand for a dash.
    let name = unprefixed.to_lowercase().replace('_', ".").replace("...", "-").replace("..", "_");
    // Bitnami's image has no way to write an underscore, and restores the underscore in these two listener names.
    Some(name.replace("name.sasl.ssl.", "name.sasl_ssl.").replace("name.sasl.plaintext.", "name.sasl_plaintext."))
}

/// Returns whether the variable is meant for the JVM, Kafka's start scripts or an image's entry point.
fn is_for_jvm_or_scripts(name: &str) -> bool {
    const NAMES: [&str; 5] = ["version", "home", "debug", "data", "secrets"];
    const PREFIXES: [&str; 4] = ["jmx.", "log4j.", "tools.log4j.", "gc.log."];
    NAMES.contains(&name) || name.ends_with(".opts") || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// Returns whether Kubernetes added the variable. Kubernetes describes each service to every pod in variables named
/// after the service, and services have names such as `kafka` and `kafka-ui`.
fn is_kubernetes_service_link(name: &str, value: &str) -> bool {
    let words: Vec<_> = name.split('.').collect();

    // This form is as in `KAFKA_PORT=tcp://10.0.0.1:9092`.
    let value_is_url = ["tcp://", "udp://", "sctp://"].iter().any(|scheme| value.starts_with(scheme));
    if words.last() == Some(&"port") && value_is_url {
        return true;
    }

    // These forms are as in `KAFKA_SERVICE_HOST` and `KAFKA_PORT_9092_TCP_ADDR`.
    words.windows(2).any(|pair| match pair {
        ["service", "host" | "port"] => true,
        ["port", number] => number.parse::<u16>().is_ok(),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStringExt;

    use super::*;
    use crate::settings::input::format_settings;

    /// Reads `NAME=value NAME=value`, and returns the formatted settings and the notices.
    fn parse(text: &str) -> (Vec<String>, Vec<String>) {
        let pairs = text.split_whitespace().filter_map(|pair| pair.split_once('='));
        let variables: Vec<_> = pairs.map(|(name, value)| (name.into(), value.into())).collect();
        let mut notices = Vec::new();
        let settings = read(&variables, &mut notices).unwrap();
        (format_settings(settings), notices)
    }

    #[test]
    fn names_are_spelled_as_in_the_images() {
        for (variable, name) in [
            ("KAFKA_LOG_RETENTION_HOURS", "log.retention.hours"),
            ("KAFKA_CFG_NODE_ID", "node.id"),
            ("KAFKA_A__B___C_D", "a_b-c.d"),
            ("KAFKA_CFG_LISTENER_NAME_SASL_SSL_SSL_CLIENT_AUTH", "listener.name.sasl_ssl.ssl.client.auth"),
            ("CLUSTER_ID", "cluster.id"),
            ("KAFKA_CLUSTER_ID", "cluster.id"),
            ("KAFKA_KRAFT_CLUSTER_ID", "cluster.id"),
        ] {
            assert_eq!(setting_name(variable).as_deref(), Some(name));
        }
    }

    #[test]
    fn variables_for_other_programs_get_no_notice() {
        let variables = "PATH=/bin KAFKA_HEAP_OPTS=-Xmx1G KAFKA_OPTS= KAFKA_VERSION=4 KAFKA_JMX_PORT=1 KAFKA_HOME=/k \
            KAFKA_LOG4J_ROOT_LOGLEVEL=WARN KAFKA_PORT=tcp://a:1 KAFKA_UI_PORT=tcp://a:1 KAFKA_SERVICE_HOST=a \
            KAFKA_SERVICE_PORT_CLIENT=1 KAFKA_PORT_9092_TCP_ADDR=a";
        assert_eq!(parse(variables), (vec![], vec![]));
    }

    #[test]
    fn other_unknown_names_are_notices_without_their_values() {
        let (settings, notices) = parse("KAFKA_NUM_PARTITION=3 KAFKA_PORT=9093 KAFKA_TOKEN=hunter2 KAFKA_=x");
        assert!(settings.is_empty());
        assert_eq!(notices.len(), 4);
        assert!(!notices.concat().contains("hunter2"));
        assert!(notices[1].starts_with("$KAFKA_NUM_PARTITION: ") && notices[1].contains("mean num.partitions?"));
    }

    #[test]
    fn bitnamis_prefix_wins_if_both_are_set() {
        let (settings, notices) = parse("KAFKA_CFG_NODE_ID=2 KAFKA_NODE_ID=1");
        assert_eq!(settings, ["$KAFKA_CFG_NODE_ID node.id=2"]);
        assert_eq!(notices, ["$KAFKA_NODE_ID: node.id has no effect, because $KAFKA_CFG_NODE_ID sets it too."]);
    }

    #[test]
    fn an_empty_value_is_unset_unless_the_setting_takes_it() {
        let (settings, _) = parse("KAFKA_NODE_ID= KAFKA_BROKER_RACK=");
        assert_eq!(settings, ["$KAFKA_BROKER_RACK broker.rack="]);
    }

    #[test]
    fn a_value_is_read_as_if_pasted_into_a_properties_file() {
        for (value, expected) in [
            ("a required \\\n  b=\"c\" \\\r\n  d=e;\n", "a required b=\"c\" d=e;"),
            (r"RULE:^CN=(\\w+)/$1/", r"RULE:^CN=(\w+)/$1/"),
            (r"caf\u00e9\n\:", "café\n:"),
            ("-----BEGIN\nabc\n-----END\n", "-----BEGIN\nabc\n-----END"),
        ] {
            let settings = read(&[("KAFKA_SSL_KEYSTORE_KEY".into(), value.into())], &mut Vec::new()).unwrap();
            assert_eq!(settings[0].text, expected);
        }
    }

    #[test]
    fn a_file_name_is_in_the_secrets_directory_and_wins_when_it_does_in_the_images() {
        let both = "KAFKA_SSL_KEYSTORE_FILENAME=a.p12 KAFKA_SSL_KEYSTORE_LOCATION=/b.p12";
        let (settings, notices) = parse(both);
        assert_eq!(settings, ["$KAFKA_SSL_KEYSTORE_LOCATION ssl.keystore.location=/b.p12"]);
        assert_eq!(notices.len(), 1);

        let (settings, _) = parse(&format!("{both} KAFKA_ADVERTISED_LISTENERS=SASL_SSL://a:1"));
        assert_eq!(settings[1..], ["$KAFKA_SSL_KEYSTORE_FILENAME ssl.keystore.location=/etc/kafka/secrets/a.p12"]);
    }

    #[test]
    fn bytes_that_are_not_utf8_matter_only_in_a_setting() {
        let raw = |bytes: &[u8]| OsString::from_vec(bytes.into());
        let read_with_invalid_value = |name: &[u8]| read(&[(raw(name), raw(b"\xff"))], &mut Vec::new());
        for name in [&b"KAFKA_\xff"[..], b"KAFKA_OPTS", b"\xff"] {
            assert!(read_with_invalid_value(name).unwrap().is_empty());
        }
        let error = read_with_invalid_value(b"KAFKA_LOG_DIRS").err().unwrap();
        assert_eq!(error.to_string(), "$KAFKA_LOG_DIRS: log.dirs must be UTF-8 text.");
    }
}
