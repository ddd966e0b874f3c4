//! What members subscribe to, and the topics that this comes to. Members with the same subscription share one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use crate::groups::{Catalog, TopicInfo, whole_match};
use crate::protocol::Str;
use crate::security::Subject;

#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subscription {
    pub names: BTreeSet<Str>,
    pub regex: Option<Str>,
    /// Whose rights limit the topics, where no request checked them by name: for a pattern, and for a classic member.
    /// It is not stored, so after a start it is missing until the member is heard from.
    pub viewer: Option<Subject>,
}

impl Subscription {
    fn resolve(&self, catalog: &dyn Catalog) -> Vec<TopicInfo> {
        let mut topics: Vec<_> = match self.regex.as_deref().and_then(|pattern| whole_match(pattern).ok()) {
            Some(regex) => {
                let wanted = |topic: &TopicInfo| self.names.contains(&topic.name) || regex.is_match(&topic.name);
                catalog.list().into_iter().filter(wanted).collect()
            }
            None => self.names.iter().filter_map(|name| catalog.by_name(name)).collect(),
        };
        topics.retain(|topic| self.viewer.as_ref().is_none_or(|viewer| catalog.may_describe(&topic.name, viewer)));
        topics
    }

    fn bytes(&self) -> usize {
        self.names.iter().chain(&self.regex).map(|name| 2 * size_of::<TopicInfo>() + name.len()).sum()
    }
}

#[derive(Default)]
struct Interest {
    members: usize,
    /// With the version of the catalog that they are from.
    topics: Option<(u64, Vec<TopicInfo>)>,
}

#[derive(Default)]
pub struct Subscriptions {
    interests: BTreeMap<Arc<Subscription>, Interest>,
    /// The version of the catalog and the hash of all topics, unless a subscription has come or gone since.
    resolved: Option<(u64, i64)>,
}

impl Subscriptions {
    /// Gives the shared one that is equal to this.
    pub fn add(&mut self, subscription: &Arc<Subscription>) -> Arc<Subscription> {
        let shared = self.interests.get_key_value(subscription).map_or(subscription, |(shared, _)| shared).clone();
        let interest = self.interests.entry(shared.clone()).or_default();
        interest.members += 1;
        self.resolved = self.resolved.filter(|_| interest.members > 1);
        shared
    }

    pub fn remove(&mut self, subscription: &Subscription) {
        let Some(interest) = self.interests.get_mut(subscription) else { return };
        interest.members -= 1;
        if interest.members == 0 {
            self.interests.remove(subscription);
            self.resolved = None;
        }
    }

    pub fn cost_of(&self, subscription: &Subscription) -> usize {
        if self.interests.contains_key(subscription) { 0 } else { subscription.bytes() }
    }

    pub fn bytes(&self) -> usize {
        self.interests.keys().map(|subscription| subscription.bytes()).sum()
    }

    /// Brings the topics up to date, and gives a hash of their ids and sizes that is the same in every run.
    pub fn resolve(&mut self, catalog: &dyn Catalog) -> i64 {
        let version = catalog.version();
        if let Some((_, hash)) = self.resolved.filter(|(resolved, _)| *resolved == version) {
            return hash;
        }
        for (subscription, interest) in &mut self.interests {
            if interest.topics.as_ref().is_none_or(|(resolved, _)| *resolved != version) {
                interest.topics = Some((version, subscription.resolve(catalog)));
            }
        }
        let topics: BTreeSet<_> =
            self.all().flat_map(|(_, topics)| topics).map(|topic| (topic.id, topic.partitions)).collect();
        let hash = topics.iter().fold(0, |hash, (id, partitions)| {
            twox_hash::XxHash64::oneshot(hash, &[id.as_bytes(), &partitions.to_be_bytes()[..]].concat())
        });
        self.resolved.insert((version, hash as i64)).1
    }

    /// As of the last `resolve`.
    fn all(&self) -> impl Iterator<Item = (&Arc<Subscription>, &[TopicInfo])> {
        self.interests
            .iter()
            .map(|(shared, interest)| (shared, interest.topics.as_ref().map_or(&[][..], |(_, topics)| topics)))
    }

    /// The topics of each subscription, and where among them a member's is.
    pub fn for_assignor(&self) -> (Vec<&[TopicInfo]>, impl Fn(&Arc<Subscription>) -> usize + use<>) {
        let (shared, topics): (Vec<_>, Vec<_>) = self.all().unzip();
        let places: HashMap<_, _> = shared.into_iter().map(Arc::as_ptr).zip(0..).collect();
        (topics, move |subscription: &Arc<Subscription>| places[&Arc::as_ptr(subscription)])
    }

    /// The names of all subscribed topics.
    pub fn topic_names(&mut self, catalog: &dyn Catalog) -> BTreeSet<Str> {
        self.resolve(catalog);
        let names =
            self.all().flat_map(|(wanted, topics)| wanted.names.iter().chain(topics.iter().map(|topic| &topic.name)));
        names.cloned().collect()
    }
}
