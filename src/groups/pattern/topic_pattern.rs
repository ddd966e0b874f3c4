//! Remembers which topic names each subscribed pattern matches. Groups only read that. The matching is done before a
//! request takes the groups' lock, and each pattern is matched against each name once, however many groups use it.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::{Mutex, RwLock};

use super::topic_names::NumberedTopicNames;
use super::{PatternError, match_for_one_turn, match_names};
use crate::blocking::PatternPools;
use crate::protocol::Str;
use crate::topics::Topics;

/// A pattern is given at most this many names for one turn.
const MAX_NAMES_PER_TURN: usize = 1024;

type PatternsByText = Mutex<HashMap<Str, Weak<TopicPattern>>>;

/// A pattern to which members subscribe.
#[derive(Default)]
pub struct TopicPattern {
    text: Str,
    validity: OnceLock<Result<(), PatternError>>,
    /// The number of the first name that the pattern has not seen. Whoever matches names holds this lock.
    next_number: tokio::sync::Mutex<u64>,
    matches: RwLock<PatternMatches>,
    registry: Weak<PatternsByText>,
}

#[derive(Default)]
struct PatternMatches {
    names: BTreeSet<Str>,
    /// The last version of the topics of which the pattern has seen all names.
    topics_version: Option<u64>,
}

impl TopicPattern {
    /// Returns the names that are known to match, some of which may be of deleted topics. Returns `None` until the
    /// pattern has seen all names once.
    pub(in crate::groups) fn matching_names(&self) -> Option<Vec<Str>> {
        let matches = self.matches.read();
        matches.topics_version?;
        Some(matches.names.iter().cloned().collect())
    }

    /// Returns whether `validate` answers without a wait.
    pub(in crate::groups) fn is_validated(&self) -> bool {
        self.validity.get().is_some()
    }

    /// Returns whether the pattern has seen all names of this version of the topics.
    pub(in crate::groups) fn is_up_to_date(&self, topics_version: u64) -> bool {
        self.matches.read().topics_version >= Some(topics_version)
    }

    /// Fails if the pattern is refused.
    pub(in crate::groups) async fn validate(&self, pools: &PatternPools) -> Result<(), PatternError> {
        if let Some(validity) = self.validity.get() {
            return validity.clone();
        }
        let validity = match_names(pools, &self.text, &[]).await.map(drop);
        self.validity.get_or_init(|| validity).clone()
    }

    /// Returns a pattern that has seen these names, for a catalog that is not a broker's.
    #[cfg(test)]
    pub(in crate::groups) fn matched_against(text: &str, names: impl Iterator<Item = Str>) -> Self {
        let regex = super::compile_full_match(text, super::PatternLimits::SMALL).unwrap();
        let pattern = Self::default();
        let names = names.filter(|name| regex.is_match(name)).collect();
        *pattern.matches.write() = PatternMatches { names, topics_version: Some(0) };
        pattern
    }
}

impl Drop for TopicPattern {
    fn drop(&mut self) {
        let Some(registry) = self.registry.upgrade() else {
            return;
        };
        let mut by_text = registry.lock();
        // A new pattern with the same text may have taken the entry already.
        if by_text.get(&self.text).is_some_and(|entry| entry.strong_count() == 0) {
            by_text.remove(&self.text);
        }
    }
}

/// The patterns that are in use. A pattern is forgotten when no group and no request holds it any more.
#[derive(Default)]
pub struct TopicPatterns {
    by_text: Arc<PatternsByText>,
    /// This is locked only on the pool for small patterns, so no worker thread waits for it.
    topic_names: Mutex<NumberedTopicNames>,
    version: AtomicU64,
}

impl TopicPatterns {
    /// Returns a number that rises after the matching names of any pattern have changed.
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    /// Returns the pattern with this text, which must not be a slice of a request.
    pub fn get_or_create(&self, text: &Str) -> Arc<TopicPattern> {
        let mut by_text = self.by_text.lock();
        if let Some(pattern) = by_text.get(text).and_then(Weak::upgrade) {
            return pattern;
        }
        let pattern = Arc::new(TopicPattern {
            text: text.clone(),
            validity: OnceLock::new(),
            next_number: tokio::sync::Mutex::default(),
            matches: RwLock::default(),
            registry: Arc::downgrade(&self.by_text),
        });
        by_text.insert(text.clone(), Arc::downgrade(&pattern));
        pattern
    }

    /// Matches the pattern against the names that it has not seen. If this is cancelled, the next call continues.
    pub async fn match_new_names(&self, pattern: &TopicPattern, topics: &Topics, pools: &PatternPools) {
        let topics_version = topics.version();
        if pattern.is_up_to_date(topics_version) {
            return;
        }
        let mut next_number = pattern.next_number.lock().await;
        if pattern.is_up_to_date(topics_version) {
            return;
        }

        pools.small.run(|| self.forget_deleted_names(pattern, topics)).await;
        let mut is_finished = false;
        while !is_finished {
            is_finished = self.match_next_names(pattern, &mut next_number, pools).await;
        }

        let previous_version = pattern.matches.write().topics_version.replace(topics_version);
        if previous_version.is_none() {
            self.version.fetch_add(1, Ordering::Release);
        }
    }

    /// Brings the numbered names up to date, and removes the pattern's matches that are not among them.
    fn forget_deleted_names(&self, pattern: &TopicPattern, topics: &Topics) {
        let mut topic_names = self.topic_names.lock();
        let topics_version = topics.version();
        if topic_names.topics_version != Some(topics_version) {
            topic_names.replace(topics_version, topics.all().iter().map(|topic| topic.name.clone()).collect());
        }
        pattern.matches.write().names.retain(|name| topic_names.contains(name));
    }

    /// Takes one turn at the names from `next_number` on. Returns whether there is nothing left to match.
    async fn match_next_names(&self, pattern: &TopicPattern, next_number: &mut u64, pools: &PatternPools) -> bool {
        let read_unseen = || {
            let topic_names = self.topic_names.lock();
            let unseen = topic_names.starting_at(*next_number).take(MAX_NAMES_PER_TURN);
            unseen.map(|(number, name)| (number, name.clone())).unzip()
        };
        let (numbers, names): (Vec<u64>, Vec<Str>) = pools.small.run(read_unseen).await;
        if names.is_empty() {
            return true;
        }
        // Only a stored pattern can be invalid here. It matches nothing.
        let Ok(results) = match_for_one_turn(pools, &pattern.text, &names).await else {
            return true;
        };

        let mut matches = pattern.matches.write();
        for ((number, name), is_match) in numbers.into_iter().zip(names).zip(results) {
            *next_number = number + 1;
            let is_new_match = is_match && matches.names.insert(name);
            if is_new_match && matches.topics_version.is_some() {
                self.version.fetch_add(1, Ordering::Release);
            }
        }
        false
    }
}
