//! Which names a topic can have, and which cannot stand side by side.

use dashmap::DashMap;

use super::TopicError;
use crate::protocol::Str;

const MAX_LENGTH: usize = 249;
pub const CONSUMER_OFFSETS: &str = "__consumer_offsets";
pub const TRANSACTION_STATE: &str = "__transaction_state";
pub const SHARE_GROUP_STATE: &str = "__share_group_state";
const INTERNAL: [&str; 3] = [CONSUMER_OFFSETS, TRANSACTION_STATE, SHARE_GROUP_STATE];
/// Kafka's own metadata log. A topic of this name could not move to Kafka.
pub const RESERVED: &str = "__cluster_metadata";

pub fn is_internal(name: &str) -> bool {
    INTERNAL.contains(&name)
}

pub fn validate(name: &str) -> Result<(), TopicError> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    Err(TopicError::InvalidName(match name {
        "" => "the empty string is not allowed".to_owned(),
        "." | ".." => format!("'{name}' is not allowed"),
        _ if name.len() > MAX_LENGTH => {
            format!("the length of '{name}' is longer than the max allowed length {MAX_LENGTH}")
        }
        _ if !name.bytes().all(legal) => {
            format!("'{name}' contains one or more characters other than ASCII alphanumerics, '.', '_' and '-'")
        }
        _ => return Ok(()),
    }))
}

/// Kafka takes `.` and `_` for the same, and some disks take `a` and `A` for the same.
pub(super) struct CollisionIndex {
    ignore_case: bool,
    taken: DashMap<String, Str>,
}

impl CollisionIndex {
    pub fn new(ignore_case: bool) -> Self {
        Self { ignore_case, taken: DashMap::new() }
    }

    /// Another set, under the same rules.
    pub fn empty(&self) -> Self {
        Self::new(self.ignore_case)
    }

    /// The slash, which no name has, keeps the two kinds of likeness apart.
    fn keys(&self, name: &str) -> impl Iterator<Item = String> {
        [name.replace('.', "_")].into_iter().chain(self.ignore_case.then(|| format!("/{}", name.to_ascii_lowercase())))
    }

    /// Whether a new topic can have this name.
    pub fn check(&self, name: &str) -> Result<(), TopicError> {
        validate(name)?;
        if name == RESERVED {
            return Err(TopicError::Reserved(RESERVED));
        }
        match self.keys(name).find_map(|key| self.taken.get(&key).map(|existing| existing.clone())) {
            Some(existing) if existing == name => Err(TopicError::Exists(existing)),
            Some(existing) => Err(TopicError::Collides { name: name.to_owned(), existing }),
            None => Ok(()),
        }
    }

    pub fn insert(&self, name: &Str) {
        self.keys(name).for_each(|key| drop(self.taken.insert(key, name.clone())));
    }

    pub fn remove(&self, name: &str) {
        self.keys(name).for_each(|key| drop(self.taken.remove(&key)));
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
            assert!(names.check("my.topic").is_ok() && names.check("my_Topic").is_ok());
        }
    }
}
