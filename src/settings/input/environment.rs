//! Variables as Kafka's Docker images take them: `KAFKA_` from Apache and Confluent, `KAFKA_CFG_` from Bitnami.

use std::ffi::OsString;

use super::{Written, foreign};
use crate::settings::error::{Origin, SettingsError};
use crate::settings::names;
use crate::settings::value::Value;

const PREFIX: &str = "KAFKA_";
const BITNAMI_PREFIX: &str = "KAFKA_CFG_";

/// The known settings among the variables. Where both prefixes set one, Bitnami's counts.
pub fn read(variables: &[(OsString, OsString)], notices: &mut Vec<String>) -> Result<Vec<Written>, SettingsError> {
    let mut variables: Vec<_> = variables.iter().map(|(name, value)| (name.to_string_lossy(), value)).collect();
    variables.sort_by_cached_key(|(variable, _)| (variable.starts_with(BITNAMI_PREFIX), variable.clone()));
    let mut found = Vec::new();
    for (variable, value) in variables {
        let Some(name) = setting_name(&variable) else { continue };
        let origin = Origin::Variable(variable.escape_debug().to_string());
        let Some(setting) = names::resolve(&name) else {
            if !is_for_scripts(&name) && !is_service_link(&name, &value.to_string_lossy()) {
                notices.push(foreign::unknown(&origin, &name));
            }
            continue;
        };
        let text = value.to_str().ok_or_else(|| origin.error(format!("{name} must be UTF-8 text.")))?;
        // Compose passes an empty value for `${UNSET}`.
        if !text.is_empty() || Value::parse(setting, text).is_ok() {
            foreign::keep(Written { name, text: text.to_owned(), origin }, &mut found, notices);
        }
    }
    Ok(found)
}

fn setting_name(variable: &str) -> Option<String> {
    if matches!(variable, "CLUSTER_ID" | "KAFKA_KRAFT_CLUSTER_ID") {
        return Some("cluster.id".into());
    }
    let rest = variable.strip_prefix(BITNAMI_PREFIX).or_else(|| variable.strip_prefix(PREFIX))?;
    let name = rest.to_lowercase().replace('_', ".").replace("...", "-").replace("..", "_");
    // Bitnami has no way to write an underscore, and restores it in these two listener names.
    Some(name.replace("name.sasl.ssl.", "name.sasl_ssl.").replace("name.sasl.plaintext.", "name.sasl_plaintext."))
}

/// Meant for the JVM, Kafka's start scripts or an image's entry point.
fn is_for_scripts(name: &str) -> bool {
    const NAMES: [&str; 6] = ["version", "home", "debug", "opts", "data", "secrets"];
    const STARTS: [&str; 4] = ["jmx.", "log4j.", "tools.log4j.", "gc.log."];
    NAMES.contains(&name) || name.ends_with(".opts") || STARTS.iter().any(|start| name.starts_with(start))
}

/// Kubernetes describes each service to every pod, and services have names such as `kafka` and `kafka-ui`.
fn is_service_link(name: &str, value: &str) -> bool {
    let words: Vec<_> = name.split('.').collect();
    let is_address = ["tcp://", "udp://", "sctp://"].iter().any(|scheme| value.starts_with(scheme));
    (words.last() == Some(&"port") && is_address)
        || words.windows(2).any(|pair| match pair {
            ["service", "host" | "port"] => true,
            ["port", number] => number.parse::<u16>().is_ok(),
            _ => false,
        })
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStringExt;

    use super::*;
    use crate::settings::input::lines;

    /// From `NAME=value NAME=value`.
    fn parse(text: &str) -> (Vec<String>, Vec<String>) {
        let pairs = text.split_whitespace().filter_map(|pair| pair.split_once('='));
        let variables: Vec<_> = pairs.map(|(name, value)| (name.into(), value.into())).collect();
        let mut notices = Vec::new();
        (lines(read(&variables, &mut notices).unwrap()), notices)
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
    fn well_known_strays_are_quiet() {
        let strays = "PATH=/bin KAFKA_HEAP_OPTS=-Xmx1G KAFKA_OPTS= KAFKA_VERSION=4 KAFKA_JMX_PORT=1 KAFKA_HOME=/k \
            KAFKA_LOG4J_ROOT_LOGLEVEL=WARN KAFKA_PORT=tcp://a:1 KAFKA_UI_PORT=tcp://a:1 KAFKA_SERVICE_HOST=a \
            KAFKA_SERVICE_PORT_CLIENT=1 KAFKA_PORT_9092_TCP_ADDR=a";
        assert_eq!(parse(strays), (vec![], vec![]));
    }

    #[test]
    fn other_unknown_names_are_notices_without_their_values() {
        let (found, notices) = parse("KAFKA_NUM_PARTITION=3 KAFKA_PORT=9093 KAFKA_TOKEN=hunter2 KAFKA_=x");
        assert!(found.is_empty() && notices.len() == 4 && !notices.concat().contains("hunter2"));
        assert!(notices[1].starts_with("$KAFKA_NUM_PARTITION: ") && notices[1].contains("mean num.partitions?"));
    }

    #[test]
    fn of_both_prefixes_bitnamis_counts() {
        let (found, notices) = parse("KAFKA_CFG_NODE_ID=2 KAFKA_NODE_ID=1");
        assert_eq!(found, ["$KAFKA_CFG_NODE_ID node.id=2"]);
        assert_eq!(notices, ["$KAFKA_NODE_ID: node.id has no effect, because $KAFKA_CFG_NODE_ID sets it too."]);
    }

    #[test]
    fn an_empty_value_is_unset_unless_the_setting_takes_it() {
        assert_eq!(parse("KAFKA_NODE_ID= KAFKA_BROKER_RACK=").0, ["$KAFKA_BROKER_RACK broker.rack="]);
    }

    #[test]
    fn bytes_that_are_not_utf8_matter_only_in_a_setting() {
        let raw = |bytes: &[u8]| OsString::from_vec(bytes.into());
        let outcome = |name: &[u8]| read(&[(raw(name), raw(b"\xff"))], &mut Vec::new());
        assert!([&b"KAFKA_\xff"[..], b"KAFKA_OPTS", b"\xff"].iter().all(|name| outcome(name).unwrap().is_empty()));
        let error = outcome(b"KAFKA_LOG_DIRS").err().unwrap();
        assert_eq!(error.to_string(), "$KAFKA_LOG_DIRS: log.dirs must be UTF-8 text.");
    }
}
