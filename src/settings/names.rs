//! Finds the definition for a name that the user wrote, or the name that the user probably meant.

use super::definition::Definition;
use super::table;
use super::value::excerpt;

/// The parts of `listener.name.<listener>.<setting>`, the form that sets a setting for one listener.
pub struct ListenerPrefixed<'a> {
    pub listener: &'a str,
    pub setting: &'a str,
}

/// Splits a name that has a listener prefix, and returns `None` for any other name.
pub fn split_listener_prefix(name: &str) -> Option<ListenerPrefixed<'_>> {
    let (listener, setting) = name.strip_prefix("listener.name.")?.split_once('.')?;
    Some(ListenerPrefixed { listener, setting })
}

/// Returns the definition of a broker setting. The name may have a listener prefix.
pub fn find_definition(name: &str) -> Option<&'static Definition> {
    let Some(prefixed) = split_listener_prefix(name) else {
        return table::broker_setting(name);
    };
    if let Some(definition) = table::broker_setting(prefixed.setting) {
        return Some(definition);
    }

    // A SASL setting can also be set for one mechanism, as `listener.name.<listener>.<mechanism>.<setting>`.
    let (_mechanism, setting) = prefixed.setting.split_once('.')?;
    let is_sasl_setting = setting.starts_with("sasl.") || setting == "connections.max.reauth.ms";
    if is_sasl_setting { table::broker_setting(setting) } else { None }
}

/// Returns the message for a name that is not a broker setting.
pub fn explain_unknown(name: &str) -> String {
    let name = excerpt(name);
    if let Some(topic_setting) = table::topic_setting(&name) {
        return match topic_setting.inherits {
            Some(broker_name) => format!("{name} is a topic setting; the broker's default for it is {broker_name}."),
            None => format!("{name} can only be set on a topic."),
        };
    }
    match nearest_name(&name) {
        Some(nearest) => format!("there is no setting {name:?}; did you mean {nearest}?"),
        None => format!("there is no setting {name:?}; docs/configuration.md lists them all."),
    }
}

/// Returns the broker setting that the user probably meant, or `None` if no name is similar enough.
pub fn nearest_name(name: &str) -> Option<String> {
    const MIN_SIMILARITY: f64 = 0.5;
    /// A name that is more edits than this away from a setting is probably not a typo for that setting.
    const MAX_TYPO_EDITS: usize = 2;

    if let Some(ListenerPrefixed { listener, setting }) = split_listener_prefix(name) {
        return Some(format!("listener.name.{listener}.{}", nearest_name(setting)?));
    }
    let name = name.to_lowercase().replace(['_', '-'], ".");
    let best = most_similar_setting(&name)?;

    // A line added at the end of a TOML file lands in the last table, which puts a prefix on a correct name.
    let is_typo = strsim::damerau_levenshtein(&name, best.name) <= MAX_TYPO_EDITS;
    if !is_typo && let Some(definition) = setting_after_any_prefix(&name) {
        return Some(definition.name.to_owned());
    }
    if best.similarity >= MIN_SIMILARITY { Some(best.name.to_owned()) } else { None }
}

/// A broker setting that the user may have meant.
struct Suggestion {
    name: &'static str,
    /// The similarity runs from 0 for nothing in common to 1 for the same name.
    similarity: f64,
}

/// Compares `name` with all broker settings and topic settings. A topic setting suggests the broker setting that it
/// inherits from.
fn most_similar_setting(name: &str) -> Option<Suggestion> {
    let similarity = |definition: &Definition| strsim::normalized_damerau_levenshtein(name, definition.name);
    let from_broker_settings =
        table::broker_settings().map(|setting| Suggestion { name: setting.name, similarity: similarity(setting) });
    let from_topic_settings = table::topic_settings()
        .filter_map(|setting| Some(Suggestion { name: setting.inherits?, similarity: similarity(setting) }));
    from_broker_settings.chain(from_topic_settings).max_by(|a, b| a.similarity.total_cmp(&b.similarity))
}

/// Returns the broker setting whose name is the longest part of `name` that follows a dot.
fn setting_after_any_prefix(name: &str) -> Option<&'static Definition> {
    name.match_indices('.').find_map(|(dot, _)| table::broker_setting(name.get(dot + 1..)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listener_forms_resolve_to_the_plain_setting() {
        let resolved = |name| find_definition(name).map(|definition| definition.name);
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
            assert_eq!(nearest_name(written).as_deref(), Some(meant));
        }
        assert_eq!(nearest_name("zzz"), None);
    }

    #[test]
    fn a_topic_name_points_to_the_broker_name() {
        let expected = "retention.ms is a topic setting; the broker's default for it is log.retention.ms.";
        assert_eq!(explain_unknown("retention.ms"), expected);
    }
}
