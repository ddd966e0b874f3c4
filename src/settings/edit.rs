//! Changes to what is set on a topic. Whether the outcome is valid is for `Settings::topic` to say.

use std::collections::HashSet;

use super::definition::Kind;
use super::topic::{TopicOverrides, TopicSettingError, inherited};
use super::value::excerpt;
use super::{Settings, table};

pub enum Edit {
    /// Back to the broker's default.
    Unset,
    Set(String),
    /// Adds these comma-separated items to a list, where it lacks them.
    Append(String),
    Subtract(String),
}

impl Settings {
    pub fn edit_topic(&self, overrides: &mut TopicOverrides, name: &str, edit: &Edit) -> Result<(), TopicSettingError> {
        let value = match edit {
            Edit::Unset => {
                overrides.remove(name);
                return Ok(());
            }
            Edit::Set(value) => value.clone(),
            Edit::Append(more) => {
                let (list, mut seen) = (self.topic_list(overrides, name)?, HashSet::new());
                items(&list).chain(items(more)).filter(|item| seen.insert(*item)).collect::<Vec<_>>().join(",")
            }
            Edit::Subtract(unwanted) => {
                let (list, unwanted) = (self.topic_list(overrides, name)?, items(unwanted).collect::<HashSet<_>>());
                items(&list).filter(|item| !unwanted.contains(item)).collect::<Vec<_>>().join(",")
            }
        };
        overrides.insert(name.to_owned(), value);
        Ok(())
    }

    /// The value that a list has on a topic now, be it the topic's own or the default.
    fn topic_list(&self, overrides: &TopicOverrides, name: &str) -> Result<String, TopicSettingError> {
        let setting = table::topic_setting(name).ok_or_else(|| TopicSettingError::UnknownName(excerpt(name)))?;
        if setting.kind != Kind::List {
            return Err(TopicSettingError::NotAList(setting.name));
        }
        let default = || inherited(&self.layers, setting).unwrap_or_default().items().join(",");
        Ok(overrides.get(name).cloned().unwrap_or_else(default))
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
