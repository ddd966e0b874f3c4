//! The settings that were given, stacked over the table's defaults.
//!
//! A later layer wins over an earlier one, whichever synonyms the two use. Everything held here is valid.

use std::collections::BTreeMap;
use std::fmt;

use super::definition::Definition;
use super::error::{Origin, SettingsError};
use super::input::{Entry, Written};
use super::value::{Value, excerpt};
use super::{names, table};

#[derive(Clone)]
pub struct Given {
    pub setting: &'static Definition,
    pub value: Value,
    pub origin: Origin,
}

#[derive(Default)]
pub struct Layers {
    given: BTreeMap<String, Given>,
    /// Set at run time, the strongest first. Of a family of synonyms, only the first name can be.
    dynamic: Vec<Given>,
    entries: Vec<Entry>,
}

impl Layers {
    /// Puts a layer on top, with a notice for each setting that now loses to a synonym.
    pub fn push(&mut self, layer: Vec<Written>, notices: &mut Vec<String>) -> Result<(), SettingsError> {
        let mut layer = validate(layer)?;
        for family in table::SYNONYMS {
            let Some((winner, won)) = family.iter().find_map(|(name, _)| Some((*name, layer.get(*name)?))) else {
                continue;
            };
            for (name, _) in family.iter().filter(|(name, _)| *name != winner) {
                let below = self.given.remove(*name);
                if let Some(lost) = layer.get(*name).or(below.as_ref()) {
                    let (origin, there) = (&lost.origin, &won.origin);
                    notices.push(format!("{origin}: {name} has no effect, because {winner} ({there}) wins over it."));
                }
            }
        }
        self.given.append(&mut layer);
        Ok(())
    }

    pub fn set_entries(&mut self, entries: Vec<Entry>) -> Result<(), SettingsError> {
        if let Some(Entry { list, origin, .. }) =
            entries.iter().find(|entry| !matches!(&*entry.list, "topics" | "users"))
        {
            return Err(
                origin.error(format!("there is no list [[{}]]; there are [[topics]] and [[users]].", excerpt(list)))
            );
        }
        self.entries = entries;
        Ok(())
    }

    pub fn list(&self, name: &str) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.list == name)
    }

    /// What was given at the start, under these dynamic values.
    pub fn under(&self, dynamic: Vec<Given>) -> Self {
        Self { given: self.given.clone(), dynamic, entries: self.entries.clone() }
    }

    pub fn dynamic(&self, name: &str) -> impl Iterator<Item = &Given> {
        self.dynamic.iter().filter(move |given| given.setting.name == name)
    }

    pub fn strongest(&self, name: &'static str) -> Option<&Given> {
        self.dynamic(name).next().or_else(|| self.given(name))
    }

    /// At the start.
    pub fn given(&self, name: &str) -> Option<&Given> {
        self.given.get(name)
    }

    pub fn all_given(&self) -> impl Iterator<Item = (&str, &Given)> {
        self.given.iter().map(|(name, given)| (name.as_str(), given))
    }

    /// The value in force, through whichever synonym sets it, in the unit of the family's first name.
    pub fn value(&self, name: &'static str) -> Value {
        debug_assert!(table::broker_setting(name).is_some(), "{name} is not in the table");
        let family = table::family(name);
        let given = family.iter().find_map(|(name, factor)| Some((self.strongest(name)?.value.clone(), *factor)));
        let default = || {
            family.iter().find_map(|(name, factor)| Some((Value::default_of(table::broker_setting(name)?)?, *factor)))
        };
        match given.or_else(default).unwrap_or_default() {
            (Value::Integer(number), factor) => Value::Integer(number.saturating_mul(factor)),
            (value, _) => value,
        }
    }

    /// The name under which `name` or a synonym is given, and where.
    pub fn source(&self, name: &'static str) -> (&'static str, &Origin) {
        let given = table::family(name).into_iter().find_map(|(name, _)| Some((name, &self.strongest(name)?.origin)));
        given.unwrap_or((name, &Origin::Default))
    }

    /// An error at the place that sets `name`. The problem is worded to follow the name.
    pub fn error(&self, name: &'static str, problem: impl fmt::Display) -> SettingsError {
        let (name, origin) = self.source(name);
        origin.error(format!("{name} {problem}"))
    }

    /// Like `error`, for what does not stop the start.
    pub fn notice(&self, name: &'static str, remark: impl fmt::Display) -> String {
        self.error(name, remark).to_string()
    }
}

/// Values may be secrets, so only names are shown.
impl fmt::Debug for Layers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.given.keys()).finish()
    }
}

fn validate(layer: Vec<Written>) -> Result<BTreeMap<String, Given>, SettingsError> {
    let mut valid = BTreeMap::<String, Given>::new();
    for Written { name, text, origin } in layer {
        let setting = names::resolve(&name).ok_or_else(|| origin.error(names::explain_unknown(&name)))?;
        if let Some(earlier) = valid.get(&name) {
            return Err(origin.error(format!("{name} is already set at {}; keep one of the two.", earlier.origin)));
        }
        // Any text is a valid password, so this never quotes one.
        let value = Value::parse(setting, &text)
            .map_err(|_| origin.error(format!("{name} must be {}, not {:?}.", setting.expects(), excerpt(&text))))?;
        valid.insert(name, Given { setting, value, origin });
    }
    Ok(valid)
}

#[cfg(test)]
mod tests {
    use crate::settings::TopicOverrides;
    use crate::settings::testing::{error, load};

    #[test]
    fn an_override_wins_over_the_file() {
        assert_eq!(load("num.partitions = 2", &["num.partitions=3"]).num_partitions, 3);
    }

    #[test]
    fn an_override_wins_over_a_stronger_synonym_in_the_file() {
        let settings = load("log.retention.ms = 5", &["log.retention.hours=1"]);
        assert_eq!(settings.topic(&TopicOverrides::new()).unwrap().retention_ms, Some(3_600_000));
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
            assert_eq!(error(text), expected);
        }
    }
}
