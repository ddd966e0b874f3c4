//! Finds the definition for a name that the user wrote, or the name that the user probably meant.

use super::definition::{Definition, Status};
use super::input::name_invisible_character;
use super::table;
use super::value::excerpt;

// The user chooses the name of a provider, so these two definitions have no line in the table.
static PROVIDER_CLASS: Definition = Status::Honoured.class("config.providers.<name>.class");
static PROVIDER_PARAMETER: Definition = Status::Honoured.string("config.providers.<name>.param.<parameter>");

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
    if let Some(provider_setting) = name.strip_prefix("config.providers.") {
        return find_provider_definition(provider_setting);
    }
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

/// Returns the definition for what follows `config.providers.` in a name.
fn find_provider_definition(provider_setting: &str) -> Option<&'static Definition> {
    match provider_setting.split_once('.')? {
        (_provider, "class") => Some(&PROVIDER_CLASS),
        (_provider, option) if option.starts_with("param.") => Some(&PROVIDER_PARAMETER),
        _ => None,
    }
}

/// Like [`explain_unknown`], for a name that may be from a TOML file. A line added at the end of such a file lands in
/// the last table, which puts a prefix on a correct name.
pub fn explain_unknown_in_table(name: &str) -> String {
    let is_table = |prefix: &str| table::broker_settings().any(|setting| setting.name.starts_with(prefix));
    let after_table = name.match_indices('.').find_map(|(dot, _)| {
        let (prefix, rest) = name.split_at(dot + 1);
        table::broker_setting(rest).filter(|_| is_table(prefix))
    });
    match after_table {
        Some(meant) if nearest_name(name).is_none() => {
            format!("there is no setting {:?}; did you mean {}, outside the table?", excerpt(name), meant.name)
        }
        _ => explain_unknown(name),
    }
}

/// Returns the message for a name that is not a broker setting.
pub fn explain_unknown(name: &str) -> String {
    let name = excerpt(name);
    if let Some(character) = name_invisible_character(&name) {
        return format!("there is no setting {name:?}; the name has {character}.");
    }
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

/// Returns the broker setting that the user probably meant, or `None` if the name is not a slip for any. A topic
/// setting suggests the broker setting that it inherits from.
///
/// Sharing some words with a setting is not enough, because the settings of clients and other products do that too.
pub fn nearest_name(name: &str) -> Option<String> {
    if let Some(ListenerPrefixed { listener, setting }) = split_listener_prefix(name) {
        let nearest = nearest_name(setting).or_else(|| {
            let (mechanism, sasl_setting) = setting.split_once('.')?;
            let nearest = nearest_name(sasl_setting).filter(|nearest| nearest.starts_with("sasl."))?;
            Some(format!("{mechanism}.{nearest}"))
        })?;
        return Some(format!("listener.name.{listener}.{nearest}"));
    }

    let name = excerpt(name).to_lowercase().replace(['_', '-'], ".");
    let broker_names = table::broker_settings().map(|setting| (setting.name, setting.name));
    let topic_names = table::topic_settings().filter_map(|setting| Some((setting.name, setting.inherits?)));
    let (_slips, nearest) = broker_names
        .chain(topic_names)
        .filter_map(|(candidate, suggestion)| Some((count_slips(&name, candidate)?, suggestion)))
        .min_by_key(|(slips, _)| *slips)?;
    Some(nearest.to_owned())
}

/// Returns how many slips turn the name `meant` into `written`, or `None` if slips do not explain the difference.
fn count_slips(written: &str, meant: &str) -> Option<usize> {
    /// People leave out these ends of a name.
    const OMITTED_SUFFIXES: [&str; 4] = [".enable", ".ms", ".bytes", ".name"];

    if let Some(typos) = count_typos(written, meant) {
        return Some(typos);
    }
    let has_misplaced_dots = written.replace('.', "") == meant.replace('.', "");
    let has_swapped_words = sorted_words(written) == sorted_words(meant);
    let lacks_prefix = meant.strip_prefix("log.") == Some(written);
    let lacks_suffix = meant.strip_prefix(written).is_some_and(|suffix| OMITTED_SUFFIXES.contains(&suffix));
    if has_misplaced_dots || has_swapped_words || lacks_prefix || lacks_suffix { Some(1) } else { None }
}

/// Compares two names word by word, and returns the number of wrong letters. Returns `None` if a word differs by so
/// much that it is another word, as `min` does from `max`, and `ip` from `id`.
fn count_typos(written: &str, meant: &str) -> Option<usize> {
    if written.split('.').count() != meant.split('.').count() {
        return None;
    }
    let mut typos = 0;
    for (written_word, meant_word) in written.split('.').zip(meant.split('.')) {
        let max_typos = match meant_word.len() {
            0..=2 => 0,
            3..=6 => 1,
            _ => 2,
        };
        let word_typos = strsim::damerau_levenshtein(written_word, meant_word);
        if word_typos > max_typos {
            return None;
        }
        typos += word_typos;
    }
    Some(typos)
}

fn sorted_words(name: &str) -> Vec<&str> {
    let mut words: Vec<_> = name.split('.').collect();
    words.sort_unstable();
    words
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
            ("retention.hours", "log.retention.hours"),
            ("auto.create.topics", "auto.create.topics.enable"),
            ("auto.create.topic.enabled", "auto.create.topics.enable"),
            ("log.bytes.retention", "log.retention.bytes"),
            ("ssl.key.store.location", "ssl.keystore.location"),
            ("listener.name.a.plain.sasl.jas.config", "listener.name.a.plain.sasl.jaas.config"),
            ("listener.name.a.max.conections", "listener.name.a.max.connections"),
        ] {
            assert_eq!(nearest_name(written).as_deref(), Some(meant));
        }
        assert_eq!(nearest_name("zzz"), None);
    }

    #[test]
    fn the_names_of_clients_and_other_products_get_no_hint() {
        let names = "bootstrap.servers bootstrap.server brokers topic topics group.id client.id client.rack acks \
            security.protocol sasl.mechanism sasl.username sasl.password max.request.size fetch.min.bytes \
            session.timeout.ms heartbeat.interval.ms auto.offset.reset max.poll.interval.ms ssl.ca.location broker.ip \
            consumer.request.timeout.ms producer.compression.type rest.listeners inter.broker.user \
            inter.broker.password controller.user certificate.password enable.kraft confluent.support.metrics.enable";
        for name in names.split_whitespace() {
            assert_eq!(nearest_name(name), None, "{name}");
        }
    }

    #[test]
    fn a_name_that_a_toml_table_has_prefixed_is_recognized() {
        assert!(
            explain_unknown_in_table("log.retention.node.id").ends_with("did you mean node.id, outside the table?")
        );
        assert!(!explain_unknown_in_table("rest.listeners").contains("did you mean"));
    }

    #[test]
    fn an_invisible_character_in_a_name_is_named() {
        assert!(explain_unknown("node.id\u{200b}").contains("the invisible character U+200B"));
    }

    #[test]
    fn a_topic_name_points_to_the_broker_name() {
        let expected = "retention.ms is a topic setting; the broker's default for it is log.retention.ms.";
        assert_eq!(explain_unknown("retention.ms"), expected);
    }
}
