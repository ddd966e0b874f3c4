//! The subscriptions of a consumer group or a share group, and the topics to which they resolve. Members with equal
//! subscriptions share one, so that it is stored and resolved only once.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::{Catalog, CatalogTopic, TopicPattern};
use crate::protocol::Str;
use crate::security::Subject;

/// What one member subscribes to.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Subscription {
    pub topic_names: BTreeSet<Str>,
    pub regex: Option<Str>,
    /// If this is set, the subscription covers only the topics that this client may describe. That is needed where no
    /// request has authorized the topics by name: for a pattern, and for a classic member. The subject is not stored,
    /// so after a restart it is missing until the member is heard from.
    pub subject: Option<Subject>,
}

impl Subscription {
    /// Returns the existing topics that the subscription covers. Returns `None` if its pattern has yet to be matched.
    fn resolve(&self, catalog: &dyn Catalog) -> Option<Vec<CatalogTopic>> {
        let mut names = self.topic_names.clone();
        if let Some(regex) = &self.regex {
            names.extend(catalog.pattern(regex).matching_names()?);
        }
        let mut topics: Vec<CatalogTopic> = names.iter().filter_map(|name| catalog.by_name(name)).collect();

        if let Some(subject) = &self.subject {
            topics.retain(|topic| catalog.may_describe(&topic.name, subject));
        }
        Some(topics)
    }

    fn memory_bytes(&self) -> usize {
        self.topic_names.iter().chain(&self.regex).map(|name| 2 * size_of::<CatalogTopic>() + name.len()).sum()
    }
}

/// What a group keeps for each distinct subscription.
#[derive(Default)]
struct SubscriptionEntry {
    member_count: usize,
    /// The topics to which the subscription was last resolved.
    topics: Vec<CatalogTopic>,
    /// The version of the catalog from which `topics` was taken. It is `None` until the subscription is resolved.
    catalog_version: Option<u64>,
}

/// A metadata hash, and the version of the catalog for which it holds.
#[derive(Clone, Copy)]
struct CachedMetadataHash {
    catalog_version: u64,
    hash: Option<i64>,
}

/// The distinct subscriptions of one group's members.
#[derive(Default)]
pub(super) struct GroupSubscriptions {
    entries: BTreeMap<Arc<Subscription>, SubscriptionEntry>,
    /// The patterns of the subscriptions at the last `resolve`. The group holds them so that they keep their matches.
    patterns: Vec<Arc<TopicPattern>>,
    /// This is cleared whenever an entry is added or removed.
    cached_hash: Option<CachedMetadataHash>,
}

impl GroupSubscriptions {
    /// Counts one more member with this subscription, and returns the shared copy, which the member has to keep.
    pub fn add(&mut self, subscription: &Arc<Subscription>) -> Arc<Subscription> {
        let shared = match self.entries.get_key_value(subscription) {
            Some((existing, _)) => existing.clone(),
            None => {
                self.cached_hash = None;
                subscription.clone()
            }
        };
        self.entries.entry(shared.clone()).or_default().member_count += 1;
        shared
    }

    /// Counts one member fewer with this subscription.
    pub fn remove(&mut self, subscription: &Subscription) {
        let Some(entry) = self.entries.get_mut(subscription) else {
            return;
        };
        entry.member_count -= 1;
        if entry.member_count == 0 {
            self.entries.remove(subscription);
            self.cached_hash = None;
        }
    }

    /// Returns about how much more memory the group takes if this subscription is added.
    pub fn bytes_to_add(&self, subscription: &Subscription) -> usize {
        if self.entries.contains_key(subscription) { 0 } else { subscription.memory_bytes() }
    }

    pub fn memory_bytes(&self) -> usize {
        let mut bytes = 0;
        for (subscription, entry) in &self.entries {
            // The topics of a pattern are not among the names that the subscription counts.
            let matched_count = if subscription.regex.is_some() { entry.topics.len() } else { 0 };
            bytes += subscription.memory_bytes() + matched_count * 2 * size_of::<CatalogTopic>();
        }
        bytes
    }

    /// Brings the topics of all subscriptions up to date, and returns the group's metadata hash. Returns `None`
    /// while a pattern has yet to be matched, because the group's topics are then not known.
    pub fn resolve(&mut self, catalog: &dyn Catalog) -> Option<i64> {
        let catalog_version = catalog.version();
        if let Some(cached) = self.cached_hash
            && cached.catalog_version == catalog_version
        {
            return cached.hash;
        }

        let regexes = self.entries.keys().filter_map(|subscription| subscription.regex.as_ref());
        self.patterns = BTreeSet::from_iter(regexes).into_iter().map(|regex| catalog.pattern(regex)).collect();

        let mut is_complete = true;
        for (subscription, entry) in &mut self.entries {
            if entry.catalog_version == Some(catalog_version) {
                continue;
            }
            if let Some(topics) = subscription.resolve(catalog) {
                entry.topics = topics;
                entry.catalog_version = Some(catalog_version);
            } else {
                is_complete = false;
            }
        }

        let hash = is_complete.then(|| self.compute_metadata_hash());
        self.cached_hash = Some(CachedMetadataHash { catalog_version, hash });
        hash
    }

    /// Returns the distinct patterns of the subscriptions.
    pub fn patterns(&mut self, catalog: &dyn Catalog) -> Vec<Arc<TopicPattern>> {
        let has_changed_entries = self.cached_hash.is_none();
        if has_changed_entries {
            self.resolve(catalog);
        }
        self.patterns.clone()
    }

    /// Hashes the ids and partition counts of all subscribed topics. The hash is stored, so it must be the same in
    /// every run.
    fn compute_metadata_hash(&self) -> i64 {
        let topics = self.entries.values().flat_map(|entry| &entry.topics);
        let distinct_topics: BTreeSet<_> = topics.map(|topic| (topic.id, topic.partition_count)).collect();

        let mut hash = 0;
        for (topic_id, partition_count) in distinct_topics {
            let bytes = [topic_id.as_bytes(), &partition_count.to_be_bytes()[..]].concat();
            hash = twox_hash::XxHash64::oneshot(hash, &bytes);
        }
        hash as i64
    }

    /// Numbers the subscriptions for an assignor. Their topics are those of the last `resolve`.
    pub fn numbered(&self) -> NumberedSubscriptions<'_> {
        NumberedSubscriptions {
            topics: self.entries.values().map(|entry| entry.topics.as_slice()).collect(),
            indexes: self.entries.keys().map(Arc::as_ptr).zip(0..).collect(),
        }
    }

    /// Returns the names of all subscribed topics. A topic that is subscribed to by name need not exist. Returns `None`
    /// while a pattern has yet to be matched.
    pub fn topic_names(&mut self, catalog: &dyn Catalog) -> Option<BTreeSet<Str>> {
        self.resolve(catalog)?;

        let mut names = BTreeSet::new();
        for (subscription, entry) in &self.entries {
            names.extend(subscription.topic_names.iter().cloned());
            names.extend(entry.topics.iter().map(|topic| topic.name.clone()));
        }
        Some(names)
    }
}

/// A group's subscriptions in the form that the assignors take.
pub(super) struct NumberedSubscriptions<'a> {
    /// The topics of each subscription.
    pub topics: Vec<&'a [CatalogTopic]>,
    /// Members hold the shared copy of their subscription, so its address identifies it without a comparison of names.
    indexes: HashMap<*const Subscription, usize>,
}

impl NumberedSubscriptions<'_> {
    /// Returns the index in `topics` of a member's subscription.
    pub fn index_of(&self, subscription: &Arc<Subscription>) -> usize {
        self.indexes[&Arc::as_ptr(subscription)]
    }
}
