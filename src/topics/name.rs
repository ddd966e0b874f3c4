//! Which names a topic can have, and which names collide with each other.

use dashmap::DashMap;

use super::TopicError;
use crate::protocol::Str;

const MAX_LENGTH: usize = 249;
/// The internal topic of the group coordinator.
pub const CONSUMER_OFFSETS: &str = "__consumer_offsets";
/// The internal topic of the transaction coordinator.
pub const TRANSACTION_STATE: &str = "__transaction_state";
/// The internal topic of the share coordinator.
pub const SHARE_GROUP_STATE: &str = "__share_group_state";
const INTERNAL: [&str; 3] = [CONSUMER_OFFSETS, TRANSACTION_STATE, SHARE_GROUP_STATE];
/// The name of Kafka's own metadata log. A topic of this name could not move to Kafka.
pub const RESERVED: &str = "__cluster_metadata";

/// Returns whether the topic of this name holds a coordinator's state.
pub fn is_internal(name: &str) -> bool {
    INTERNAL.contains(&name)
}

/// Checks a name against Kafka's rules for topic names.
pub fn validate(name: &str) -> Result<(), TopicError> {
    let invalid = |reason: String| Err(TopicError::InvalidName(reason));
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);

    if name.is_empty() {
        return invalid("the empty string is not allowed".to_owned());
    }
    if name == "." || name == ".." {
        return invalid(format!("'{name}' is not allowed"));
    }
    if name.len() > MAX_LENGTH {
        return invalid(format!("the length of '{name}' is longer than the max allowed length {MAX_LENGTH}"));
    }
    if !name.bytes().all(is_legal) {
        return invalid(format!(
            "'{name}' contains one or more characters other than ASCII alphanumerics, '.', '_' and '-'"
        ));
    }
    Ok(())
}

/// Finds the existing topic with which a new name collides. Kafka treats `.` and `_` as the same character, and some
/// filesystems treat `a` and `A` as the same.
pub(super) struct CollisionIndex {
    ignore_case: bool,
    /// The name of each topic, under each of its collision keys.
    names: DashMap<String, Str>,
}

impl CollisionIndex {
    pub fn new(ignore_case: bool) -> Self {
        Self { ignore_case, names: DashMap::new() }
    }

    /// Returns an empty index with the same rules as this one.
    pub fn empty_with_same_rules(&self) -> Self {
        Self::new(self.ignore_case)
    }

    /// Returns the name's collision keys. Two names collide if they share a key.
    fn keys(&self, name: &str) -> impl Iterator<Item = String> {
        let separator_key = name.replace('.', "_");
        // No name contains a slash, so the two kinds of key never match each other.
        let case_key = self.ignore_case.then(|| format!("/{}", name.to_ascii_lowercase()));
        std::iter::once(separator_key).chain(case_key)
    }

    /// Checks that a new topic can have this name.
    pub fn check(&self, name: &str) -> Result<(), TopicError> {
        validate(name)?;
        if name == RESERVED {
            return Err(TopicError::Reserved(RESERVED));
        }
        match self.keys(name).find_map(|key| self.names.get(&key).map(|existing| existing.clone())) {
            Some(existing) if existing == name => Err(TopicError::Exists(existing)),
            Some(existing) => Err(TopicError::Collides { name: name.to_owned(), existing }),
            None => Ok(()),
        }
    }

    pub fn insert(&self, name: &Str) {
        for key in self.keys(name) {
            self.names.insert(key, name.clone());
        }
    }

    pub fn remove(&self, name: &str) {
        for key in self.keys(name) {
            self.names.remove(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_differ_in_case_collide_only_on_a_disk_that_ignores_case() {
        for ignore_case in [false, true] {
            let names = CollisionIndex::new(ignore_case);
            names.insert(&"my.Topic".into());
            assert!(matches!(names.check("my_Topic"), Err(TopicError::Collides { .. })));
            assert_eq!(names.check("my.topic").is_err(), ignore_case);
            assert!(names.check("my_topic").is_ok());

            names.remove("my.Topic");
            assert!(names.check("my.topic").is_ok());
            assert!(names.check("my_Topic").is_ok());
        }
    }
}
