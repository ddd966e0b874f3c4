//! Changes to what is set on a topic, a group or the broker.

use std::collections::{BTreeMap, HashSet};

use super::definition::Kind;
use super::topic::{TopicOverrides, TopicSettingError, inherited};
use super::value::excerpt;
use super::{Settings, table};

/// What a client has set on something, by name, as it was written.
pub type Overrides = BTreeMap<String, String>;

pub enum Edit {
    /// Back to the default.
    Unset,
    Set(String),
    /// Adds these comma-separated items to a list, where it lacks them.
    Append(String),
    Subtract(String),
}

impl Edit {
    /// `default_list` gives the value that the setting has when it is not set, or fails if it is no list.
    pub(super) fn apply<E>(
        &self,
        own: &mut Overrides,
        name: &str,
        default_list: impl FnOnce() -> Result<String, E>,
    ) -> Result<(), E> {
        let list = || default_list().map(|default| own.get(name).cloned().unwrap_or(default));
        let value = match self {
            Self::Unset => {
                own.remove(name);
                return Ok(());
            }
            Self::Set(value) => value.clone(),
            Self::Append(more) => {
                let (list, mut seen) = (list()?, HashSet::new());
                items(&list).chain(items(more)).filter(|item| seen.insert(*item)).collect::<Vec<_>>().join(",")
            }
            Self::Subtract(unwanted) => {
                let (list, unwanted) = (list()?, items(unwanted).collect::<HashSet<_>>());
                items(&list).filter(|item| !unwanted.contains(item)).collect::<Vec<_>>().join(",")
            }
        };
        own.insert(name.to_owned(), value);
        Ok(())
    }
}

impl Settings {
    /// Whether the outcome is valid is for `topic` to say.
    pub fn edit_topic(&self, overrides: &mut TopicOverrides, name: &str, edit: &Edit) -> Result<(), TopicSettingError> {
        edit.apply(overrides, name, || {
            let setting = table::topic_setting(name).ok_or_else(|| TopicSettingError::UnknownName(excerpt(name)))?;
            if setting.kind != Kind::List {
                return Err(TopicSettingError::NotAList(setting.name));
            }
            Ok(inherited(&self.layers, setting).unwrap_or_default().to_string())
        })
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::testing::{load, overrides};

    #[test]
    fn a_list_is_edited_from_the_value_in_force() {
        let (settings, mut own) = (load("log.cleanup.policy = 'compact'", &[]), TopicOverrides::new());
        settings.edit_topic(&mut own, "cleanup.policy", &Edit::Append("delete, compact".into())).unwrap();
        assert_eq!(own, overrides("cleanup.policy=compact,delete"));
        settings.edit_topic(&mut own, "cleanup.policy", &Edit::Subtract("compact,absent".into())).unwrap();
        assert_eq!(own, overrides("cleanup.policy=delete"));
        let refused = settings.edit_topic(&mut own, "retention.ms", &Edit::Append("1".into()));
        assert_eq!(refused, Err(TopicSettingError::NotAList("retention.ms")));
    }
}
