//! The settings that the user has set, stacked over the defaults of the table.
//!
//! Each source (the file, the environment, `--override`) is a layer. A later layer wins over an earlier one, whichever
//! synonyms the two use. Dynamic settings win over all of these static layers. Every value held here is valid.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use regex_lite::Regex;

use super::definition::{Definition, Deployment};
use super::error::{SettingOrigin, SettingsError};
use super::input::{ListEntry, RawSetting, name_invisible_character};
use super::providers::ConfigProviders;
use super::remote::{AwsVariables, has_object_storage};
use super::replication::is_in_replica_set;
use super::table::ConfigSynonym;
use super::value::{Value, excerpt};
use super::{names, table};

/// A setting that the user has set, with a known name and a valid value.
#[derive(Clone)]
pub struct ParsedSetting {
    /// The name as it was written. Unlike the definition's name, it may start with `listener.name.<listener>.`.
    pub name: String,
    pub definition: &'static Definition,
    pub value: Value,
    pub origin: SettingOrigin,
    /// Whether a provider gave a part of the value. That part may be a secret, so no error quotes the value.
    pub is_from_provider: bool,
}

impl ParsedSetting {
    /// Returns false for an empty value and for the default, which are what configuration templates write for "off".
    pub fn is_turned_on(&self) -> bool {
        let is_default = Value::default_of(self.definition).as_ref() == Some(&self.value);
        !self.value.is_empty() && !is_default
    }

    /// Returns an error that points at this setting. `problem` is worded to follow the setting's name.
    pub fn error(&self, problem: impl fmt::Display) -> SettingsError {
        // No problem quotes the value of a sensitive setting in the first place.
        if self.is_from_provider && !self.definition.is_sensitive() {
            return self.origin.error(format!("{} {}", self.name, hide_quotations(&problem.to_string())));
        }
        self.origin.error(format!("{} {problem}", self.name))
    }

    /// Like `error`, for a problem that does not stop the start.
    pub fn notice(&self, problem: impl fmt::Display) -> String {
        self.error(problem).to_string()
    }
}

/// Replaces what a problem quotes from a value.
fn hide_quotations(problem: &str) -> String {
    let quotation = Regex::new(r#""(?:\\.|[^"\\])*""#).expect("the pattern is valid");
    quotation.replace_all(problem, "text from its provider").into_owned()
}

/// Everything that the user has set.
#[derive(Default)]
pub struct Layers {
    /// The settings given at the start, by name. Each name has only the value from the last layer that sets it.
    static_settings: BTreeMap<String, ParsedSetting>,
    /// The settings changed at run time: first the broker's own, then the cluster defaults. Of a group of synonyms,
    /// only the first name can be dynamic.
    dynamic_settings: Vec<ParsedSetting>,
    /// The `[[topics]]` and `[[users]]` of a TOML file, and the users of Bitnami's variables.
    list_entries: Vec<ListEntry>,
    /// These fill in what the settings of S3 leave out.
    pub aws_variables: AwsVariables,
}

impl Layers {
    /// Validates a static layer and puts it on top. Adds a notice for each setting that now loses to a synonym.
    pub fn push(&mut self, layer: Vec<RawSetting>, notices: &mut Vec<String>) -> Result<(), SettingsError> {
        for setting in &layer {
            notices.extend(invisible_character_notice(setting));
        }
        let mut layer = parse_layer(layer)?;
        for synonyms in table::SYNONYMS {
            self.remove_overridden_synonyms(synonyms, &layer, notices);
        }
        self.static_settings.append(&mut layer);
        Ok(())
    }

    /// If `new_layer` sets one of `synonyms`, removes the other synonyms from the layers below, where they could
    /// otherwise win by their name. A synonym that loses within `new_layer` stays, and also gets a notice.
    fn remove_overridden_synonyms(
        &mut self,
        synonyms: &[ConfigSynonym],
        new_layer: &BTreeMap<String, ParsedSetting>,
        notices: &mut Vec<String>,
    ) {
        let Some(winner) = synonyms.iter().find_map(|synonym| new_layer.get(synonym.name)) else {
            return;
        };
        for synonym in synonyms {
            if synonym.name == winner.name {
                continue;
            }
            let removed = self.static_settings.remove(synonym.name);
            if let Some(loser) = new_layer.get(synonym.name).or(removed.as_ref()) {
                let problem = format!("has no effect, because {} ({}) wins over it.", winner.name, winner.origin);
                notices.push(loser.notice(problem));
            }
        }
    }

    /// Stores entries of lists, with their references resolved. Fails for a list other than `[[topics]]` and
    /// `[[users]]`.
    pub fn add_list_entries(
        &mut self,
        entries: Vec<ListEntry>,
        providers: &ConfigProviders,
        notices: &mut Vec<String>,
    ) -> Result<(), SettingsError> {
        for mut entry in entries {
            if !matches!(entry.list.as_str(), "topics" | "users") {
                let list = excerpt(&entry.list);
                let problem = format!("there is no list [[{list}]]; there are [[topics]] and [[users]].");
                return Err(entry.origin.error(problem));
            }
            for field in &mut entry.fields {
                providers.resolve(field, notices)?;
                notices.extend(invisible_character_notice(field));
            }
            self.list_entries.push(entry);
        }
        Ok(())
    }

    /// Returns the entries of the TOML list `[[list]]`.
    pub fn list_entries(&self, list: &str) -> impl Iterator<Item = &ListEntry> {
        self.list_entries.iter().filter(move |entry| entry.list == list)
    }

    /// Returns a copy of the static layers with these dynamic settings on top, in place of any earlier dynamic ones.
    pub fn with_dynamic(&self, dynamic_settings: Vec<ParsedSetting>) -> Self {
        Self {
            static_settings: self.static_settings.clone(),
            dynamic_settings,
            list_entries: self.list_entries.clone(),
            aws_variables: self.aws_variables.clone(),
        }
    }

    pub fn deployment(&self) -> Deployment {
        Deployment { is_in_replica_set: is_in_replica_set(self), has_object_storage: has_object_storage(self) }
    }

    /// Returns the dynamic values of `name`: first the broker's own, then the cluster default.
    pub fn dynamic_settings(&self, name: &str) -> impl Iterator<Item = &ParsedSetting> {
        self.dynamic_settings.iter().filter(move |setting| setting.name == name)
    }

    /// Returns the setting that was given at the start under exactly this name.
    pub fn static_setting(&self, name: &str) -> Option<&ParsedSetting> {
        self.static_settings.get(name)
    }

    /// Returns all settings that were given at the start, sorted by name.
    pub fn static_settings(&self) -> impl Iterator<Item = &ParsedSetting> {
        self.static_settings.values()
    }

    /// Returns the winning setting, dynamic or static, with exactly this name.
    pub fn get(&self, name: &'static str) -> Option<&ParsedSetting> {
        self.dynamic_settings(name).next().or_else(|| self.static_setting(name))
    }

    /// Returns the winning setting among `name` and its synonyms.
    pub fn get_with_synonyms(&self, name: &'static str) -> Option<&ParsedSetting> {
        table::synonyms_of(name).iter().find_map(|synonym| self.get(synonym.name))
    }

    /// Returns the value in force, whichever synonym sets it, and otherwise the default. A time is converted to the
    /// unit of the first synonym.
    pub fn value(&self, name: &'static str) -> Value {
        debug_assert!(table::broker_setting(name).is_some(), "{name} is not in the table");
        let synonyms = table::synonyms_of(name);
        for synonym in &synonyms {
            if let Some(setting) = self.get(synonym.name) {
                return synonym.convert(setting.value.clone());
            }
        }
        for synonym in &synonyms {
            if let Some(default) = table::broker_setting(synonym.name).and_then(Value::default_of) {
                return synonym.convert(default);
            }
        }
        Value::default()
    }

    /// Returns the value that a setting of a topic or a group has when there is no override.
    pub fn inherited_value(&self, definition: &Definition) -> Option<Value> {
        let Some(broker_setting) = definition.inherits else {
            return Value::default_of(definition);
        };
        match self.value(broker_setting) {
            // A retention of -1 hours means "for ever" too, and must not become -3,600,000 ms.
            Value::Integer(ms) if definition.name == "retention.ms" => Some(Value::Integer(ms.max(-1))),
            value => Some(value),
        }
    }

    /// Returns the value in force as a `T`. A value that is negative or does not fit `T` counts as zero.
    pub fn number<T: TryFrom<u64> + Default>(&self, name: &'static str) -> T {
        self.value(name).unsigned().unwrap_or_default()
    }

    /// Like `number`, but returns `None` if the user has not set the setting.
    pub fn number_if_set<T: TryFrom<u64> + Default>(&self, name: &'static str) -> Option<T> {
        self.get_with_synonyms(name).map(|_| self.number(name))
    }

    /// Returns the value in force of a setting that is in milliseconds.
    pub fn duration(&self, name: &'static str) -> Duration {
        Duration::from_millis(self.number(name))
    }

    /// Like `duration`, but returns at least one millisecond, because a timer cannot have an interval of zero.
    pub fn nonzero_duration(&self, name: &'static str) -> Duration {
        self.duration(name).max(Duration::from_millis(1))
    }

    /// Returns where `name` or one of its synonyms is set.
    pub fn origin(&self, name: &'static str) -> &SettingOrigin {
        self.get_with_synonyms(name).map_or(&SettingOrigin::Default, |setting| &setting.origin)
    }

    /// Returns an error that points at the place that sets `name`, under the synonym used there. `problem` is worded to
    /// follow the name.
    pub fn error(&self, name: &'static str, problem: impl fmt::Display) -> SettingsError {
        match self.get_with_synonyms(name) {
            Some(setting) => setting.error(problem),
            None => SettingOrigin::Default.error(format!("{name} {problem}")),
        }
    }

    /// Like `error`, for a problem that does not stop the start.
    pub fn notice(&self, name: &'static str, problem: impl fmt::Display) -> String {
        self.error(name, problem).to_string()
    }
}

/// Values may be secrets, so only names are shown.
impl fmt::Debug for Layers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.static_settings.keys()).finish()
    }
}

/// Returns a notice if the value is not what it looks like.
fn invisible_character_notice(setting: &RawSetting) -> Option<String> {
    let character = name_invisible_character(setting.text.trim())?;
    Some(format!("{}: the value of {} has {character}.", setting.origin, setting.name.escape_debug()))
}

/// Parses the settings of one layer. Fails for an unknown name, a name that occurs twice, or an invalid value.
fn parse_layer(layer: Vec<RawSetting>) -> Result<BTreeMap<String, ParsedSetting>, SettingsError> {
    let mut parsed = BTreeMap::<String, ParsedSetting>::new();
    for setting in layer {
        let RawSetting { name, text, origin, is_from_provider } = setting.clone();
        let Some(definition) = names::find_definition(&name) else {
            let is_from_file = matches!(origin, SettingOrigin::File { .. });
            let explain = if is_from_file { names::explain_unknown_in_table } else { names::explain_unknown };
            return Err(origin.error(explain(&name)));
        };
        if let Some(earlier) = parsed.get(&name) {
            return Err(origin.error(format!("{name} is already set at {}; keep one of the two.", earlier.origin)));
        }
        // Any text is a valid password, so this error never quotes a password.
        let Ok(value) = Value::parse(definition, &text) else {
            return Err(setting.invalid_value_error(&definition.valid_values()));
        };
        parsed.insert(name.clone(), ParsedSetting { name, definition, value, origin, is_from_provider });
    }
    Ok(parsed)
}

#[cfg(test)]
mod tests {
    use crate::settings::TopicOverrides;
    use crate::settings::testing::{load, load_error};

    #[test]
    fn an_override_wins_over_the_file() {
        assert_eq!(load("num.partitions = 2", &["num.partitions=3"]).num_partitions, 3);
    }

    #[test]
    fn an_override_wins_over_a_stronger_synonym_in_the_file() {
        let settings = load("log.retention.ms = 5", &["log.retention.hours=1"]);
        assert_eq!(settings.resolve_topic(&TopicOverrides::new()).unwrap().retention_ms, Some(3_600_000));
        let notice = "f:1: log.retention.ms has no effect, because log.retention.hours (--override) wins over it.";
        assert_eq!(settings.notices(), [notice]);
    }

    #[test]
    fn within_a_layer_the_stronger_synonym_wins() {
        let settings = load("log.dir = 'a'\nlog.dirs = 'b'", &[]);
        assert_eq!(settings.data_dir.to_str(), Some("b"));
        assert_eq!(settings.notices(), ["f:1: log.dir has no effect, because log.dirs (f:2) wins over it."]);
    }

    #[test]
    fn mistakes_are_named_with_their_line() {
        for (text, expected) in [
            ("\nnum.partition = 1", "f:2: there is no setting \"num.partition\"; did you mean num.partitions?"),
            ("num.partitions = 0", "f:1: num.partitions must be a whole number from 1 to 2147483647, not \"0\"."),
            ("log.durability = 'no'", "f:1: log.durability must be one of fsync, page-cache, not \"no\"."),
            ("log.cleaner.enable = 1", "f:1: log.cleaner.enable must be true or false, not \"1\"."),
            ("'node.id' = 1\n[node]\nid = 1", "f:3: node.id is already set at f:1; keep one of the two."),
        ] {
            assert_eq!(load_error(text), expected);
        }
    }
}
