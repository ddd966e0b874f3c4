//! The operations of IncrementalAlterConfigs on the settings of a topic, a group or the broker.

use std::collections::{BTreeMap, HashSet};

use super::definition::ConfigType;
use super::topic::{TopicOverrides, TopicSettingError};
use super::value::{excerpt, split_items};
use super::{Settings, table};

/// The settings that clients have set on a topic, a group or the broker: the unparsed text for each name.
pub type Overrides = BTreeMap<String, String>;

/// A change to one setting.
#[derive(Clone)]
pub enum Edit {
    /// Removes the override, so that the default applies again.
    Unset,
    /// Replaces the value.
    Set(String),
    /// Adds these comma-separated items to a list, except for items that the list already has.
    Append(String),
    /// Removes these comma-separated items from a list.
    Subtract(String),
}

impl Edit {
    /// Applies the edit to the setting `name` in `overrides`, without validating the new value.
    ///
    /// Only `Append` and `Subtract` call `default_list`. It returns the value that the setting has without an override,
    /// and fails if the setting is not a list.
    pub(super) fn apply<E>(
        &self,
        overrides: &mut Overrides,
        name: &str,
        default_list: impl FnOnce() -> Result<String, E>,
    ) -> Result<(), E> {
        let new_value = match self {
            Self::Unset => {
                overrides.remove(name);
                return Ok(());
            }
            Self::Set(value) => value.clone(),
            Self::Append(items) => {
                let default = default_list()?;
                append_items(overrides.get(name).unwrap_or(&default), items)
            }
            Self::Subtract(items) => {
                let default = default_list()?;
                subtract_items(overrides.get(name).unwrap_or(&default), items)
            }
        };
        overrides.insert(name.to_owned(), new_value);
        Ok(())
    }
}

fn append_items(list: &str, added: &str) -> String {
    let mut seen = HashSet::new();
    let mut items = Vec::new();
    for item in split_items(list, ',').chain(split_items(added, ',')) {
        if seen.insert(item) {
            items.push(item);
        }
    }
    items.join(",")
}

fn subtract_items(list: &str, removed: &str) -> String {
    let removed: HashSet<_> = split_items(removed, ',').collect();
    let items: Vec<_> = split_items(list, ',').filter(|item| !removed.contains(item)).collect();
    items.join(",")
}

impl Settings {
    /// Applies one edit to a topic's overrides. The caller validates the result with [`Settings::topic`].
    pub fn edit_topic(&self, overrides: &mut TopicOverrides, name: &str, edit: &Edit) -> Result<(), TopicSettingError> {
        edit.apply(overrides, name, || {
            let definition = table::topic_setting(name).ok_or_else(|| TopicSettingError::UnknownName(excerpt(name)))?;
            if definition.config_type != ConfigType::List {
                return Err(TopicSettingError::NotAList(definition.name));
            }
            Ok(self.layers.inherited_value(definition).unwrap_or_default().to_string())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::testing::{load, overrides};

    #[test]
    fn a_list_is_edited_from_the_value_in_force() {
        let settings = load("log.cleanup.policy = 'compact'", &[]);
        let mut edited = TopicOverrides::new();

        settings.edit_topic(&mut edited, "cleanup.policy", &Edit::Append("delete, compact".into())).unwrap();
        assert_eq!(edited, overrides("cleanup.policy=compact,delete"));
        settings.edit_topic(&mut edited, "cleanup.policy", &Edit::Subtract("compact,absent".into())).unwrap();
        assert_eq!(edited, overrides("cleanup.policy=delete"));
        let refused = settings.edit_topic(&mut edited, "retention.ms", &Edit::Append("1".into()));
        assert_eq!(refused, Err(TopicSettingError::NotAList("retention.ms")));
    }
}
