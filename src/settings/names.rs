//! From a written name to its line in the table, or to the name that was probably meant.

use super::definition::Definition;
use super::table;
use super::value::excerpt;

/// Splits `listener.name.<listener>.<rest>`, the form that sets something for one listener.
pub fn split_listener(name: &str) -> Option<(&str, &str)> {
    name.strip_prefix("listener.name.")?.split_once('.')
}

pub fn resolve(name: &str) -> Option<&'static Definition> {
    let Some((_, rest)) = split_listener(name) else { return table::broker_setting(name) };
    table::broker_setting(rest).or_else(|| {
        let (_mechanism, rest) = rest.split_once('.')?;
        table::broker_setting(rest).filter(|_| rest.starts_with("sasl.") || rest == "connections.max.reauth.ms")
    })
}

/// What to tell someone who wrote a name that `resolve` does not know.
pub fn explain_unknown(name: &str) -> String {
    let name = excerpt(name);
    match table::topic_setting(&name).map(|setting| setting.inherits) {
        Some(Some(parent)) => format!("{name} is a topic setting; the broker's default for it is {parent}."),
        Some(None) => format!("{name} can only be set on a topic."),
        None => match nearest(&name) {
            Some(nearest) => format!("there is no setting {name:?}; did you mean {nearest}?"),
            None => format!("there is no setting {name:?}; docs/configuration.md lists them all."),
        },
    }
}

pub fn nearest(name: &str) -> Option<String> {
    const MIN_SIMILARITY: f64 = 0.5;
    if let Some((listener, rest)) = split_listener(name) {
        return Some(format!("listener.name.{listener}.{}", nearest(rest)?));
    }
    let name = name.to_lowercase().replace(['_', '-'], ".");
    // A line added at the end of a TOML file lands in the last table, which puts a prefix on a right name.
    let unprefixed = name.match_indices('.').find_map(|(dot, _)| table::broker_setting(name.get(dot + 1..)?));
    let own_names = table::broker_settings().map(|setting| (setting.name, setting.name));
    let topic_names = table::topic_settings().filter_map(|setting| Some((setting.name, setting.inherits?)));
    let (similarity, closest) = own_names
        .chain(topic_names)
        .map(|(spelling, meant)| (strsim::normalized_damerau_levenshtein(&name, spelling), meant))
        .max_by(|a, b| a.0.total_cmp(&b.0))?;
    match unprefixed {
        Some(setting) if strsim::damerau_levenshtein(&name, closest) > 2 => Some(setting.name.to_owned()),
        _ => (similarity >= MIN_SIMILARITY).then(|| closest.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listener_forms_resolve_to_the_plain_setting() {
        let resolved = |name| resolve(name).map(|setting| setting.name);
        assert_eq!(resolved("listener.name.inside.max.connections"), Some("max.connections"));
        assert_eq!(resolved("listener.name.inside.scram-sha-256.sasl.jaas.config"), Some("sasl.jaas.config"));
        assert_eq!(resolved("listener.name.inside.plain.num.partitions"), None);
    }

    #[test]
    fn the_nearest_name_is_found() {
        for (written, meant) in [
            ("log.retention.hour", "log.retention.hours"),
            ("NUM_PARTITIONS", "num.partitions"),
            ("advertized.listeners", "advertised.listeners"),
            ("retension.bytes", "log.retention.bytes"),
            ("log.retention.node.id", "node.id"),
            ("listener.name.a.max.conections", "listener.name.a.max.connections"),
        ] {
            assert_eq!(nearest(written).as_deref(), Some(meant));
        }
        assert_eq!(nearest("zzz"), None);
    }

    #[test]
    fn a_topic_name_points_to_the_broker_name() {
        let expected = "retention.ms is a topic setting; the broker's default for it is log.retention.ms.";
        assert_eq!(explain_unknown("retention.ms"), expected);
    }
}
