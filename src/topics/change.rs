//! Creating, growing, trimming and deleting topics. All of it blocks. The changes of one call share one sync.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{MAX_PARTITIONS_PER_TOPIC, Topic, TopicError, Topics, dirs};
use crate::log::{Log, LogError, LogKind, LogSpec};
use crate::metadata::{MetadataRecord, TopicValue};
use crate::protocol::{LeaderEpoch, Offset, Str, Uuid, new_id};
use crate::settings::{Settings, TopicOverrides};

pub struct NewTopic {
    pub name: String,
    pub partitions: usize,
    pub overrides: TopicOverrides,
}

#[derive(Default)]
pub(super) struct MutationState {
    /// In all topics.
    pub partitions: usize,
    /// Deleted topics whose directories are not yet out of the way. No topic is created while there are any.
    pub deleted: Vec<(Uuid, TopicValue)>,
}

type Outcome = Result<Arc<Topic>, TopicError>;

impl Topics {
    pub fn check_new_name(&self, name: &str) -> Result<(), TopicError> {
        self.lookalikes.check(name)
    }

    /// Gives an outcome for each topic, in order. With `dry_run` they are only what would be.
    pub fn create(&self, wanted: Vec<NewTopic>, dry_run: bool) -> Vec<Outcome> {
        self.create_with_ids(wanted.into_iter().map(|topic| (new_id(), topic)).collect(), dry_run)
    }

    /// No topic may have any of the ids.
    pub fn create_with_ids(&self, wanted: Vec<(Uuid, NewTopic)>, dry_run: bool) -> Vec<Outcome> {
        let mut books = self.changing.lock();
        let cleared = self.finish_deletions(&mut books).map_err(TopicError::from);
        let (mut total, claimed) = (books.partitions, self.lookalikes.empty());
        let mut plan = |(id, new): (Uuid, NewTopic)| {
            cleared.clone()?;
            self.check_new_name(&new.name).and_then(|()| claimed.check(&new.name))?;
            let (name, settings) = (Str::from(new.name), self.resolve(&new.overrides)?);
            let leader_epoch = LeaderEpoch(0);
            let empty = Topic { name, id, partitions: Vec::new(), overrides: new.overrides, settings, leader_epoch };
            let topic = self.with_partitions(empty, new.partitions, &mut total, dry_run)?;
            // Later topics of the same call may collide with this one.
            claimed.insert(&topic.name);
            Ok(topic)
        };
        let planned = wanted.into_iter().map(&mut plan).collect();
        let outcomes = self.carry_out(&mut books, planned, total, dry_run);
        for topic in outcomes.iter().flatten().filter(|_| !dry_run) {
            tracing::info!(partitions = topic.partitions.len(), "created topic {}", topic.name);
            Settings::topic_notices(&topic.overrides)
                .iter()
                .for_each(|notice| tracing::warn!("topic {}: {notice}", topic.name));
        }
        outcomes
    }

    pub fn check_growth(topic: &Topic, wanted: i32) -> Result<usize, TopicError> {
        let current = topic.partitions.len();
        match usize::try_from(wanted) {
            Ok(count) if count > current => Ok(count),
            Ok(count) if count == current => Err(TopicError::SameCount(current)),
            _ => Err(TopicError::FewerPartitions { name: topic.name.clone(), current, wanted }),
        }
    }

    /// Raises the partition counts of topics, each named once.
    pub fn grow(&self, wanted: &[(Uuid, i32)], dry_run: bool) -> Vec<Outcome> {
        let mut books = self.changing.lock();
        let mut total = books.partitions;
        let plan = |&(id, count): &(Uuid, i32)| {
            let topic = self.with_id(id).or(Err(TopicError::Unknown))?.unless_internal()?;
            self.with_partitions(Topic::clone(&topic), Self::check_growth(&topic, count)?, &mut total, dry_run)
        };
        let planned = wanted.iter().map(plan).collect();
        self.carry_out(&mut books, planned, total, dry_run)
    }

    fn with_partitions(
        &self,
        mut topic: Topic,
        count: usize,
        total: &mut usize,
        dry_run: bool,
    ) -> Result<Topic, TopicError> {
        let added = topic.partitions.len()..count;
        if count > MAX_PARTITIONS_PER_TOPIC {
            return Err(TopicError::TooManyInTopic);
        }
        let max_partitions = self.settings().max_partitions;
        if *total + added.len() > max_partitions {
            return Err(TopicError::TooManyInAll(max_partitions));
        }
        for index in added.clone() {
            let log = self.new_log(&topic, index, Offset(0));
            if !dry_run {
                dirs::make_way(&self.store, log.name()).map_err(LogError::Io)?;
            }
            topic.partitions.push(log);
        }
        *total += added.len();
        Ok(topic)
    }

    pub(super) fn new_log(&self, topic: &Topic, index: usize, deleted_before: Offset) -> Arc<Log> {
        let (name, settings) = (dirs::partition_dir(&topic.name, index), topic.settings.clone());
        let (topic_id, leader_epoch) = (topic.id, topic.leader_epoch);
        let audience = if topic.is_internal() { LogKind::Internal } else { LogKind::User };
        Log::new(
            &self.store,
            LogSpec { name, topic_id, index: index as i32, kind: audience, settings, leader_epoch, deleted_before },
        )
    }

    pub(super) fn carry_out(
        &self,
        books: &mut MutationState,
        planned: Vec<Result<Topic, TopicError>>,
        total: usize,
        dry_run: bool,
    ) -> Vec<Outcome> {
        if dry_run {
            return planned.into_iter().map(|topic| topic.map(Arc::new)).collect();
        }
        let changes = planned.iter().flatten().map(|topic| MetadataRecord::Topic(topic.id, Some(topic.to_record())));
        let committed = self.metadata.commit(changes).map_err(TopicError::from);
        if committed.is_ok() {
            books.partitions = total;
        }
        planned
            .into_iter()
            .map(|topic| topic.and_then(|topic| committed.clone().map(|()| self.publish(topic))))
            .collect()
    }

    /// Deletes topics, each named once. Their files are moved away, to be removed by `purge`.
    pub fn delete(&self, ids: &[Uuid]) -> Vec<Outcome> {
        let mut books = self.changing.lock();
        let found: Vec<_> = ids.iter().map(|id| self.with_id(*id)?.unless_internal()).collect();
        let records = found.iter().flatten().map(|topic| (topic.id, TopicValue { deleted: true, ..topic.to_record() }));
        let records: Vec<_> = records.collect();
        if let Err(error) = self
            .metadata
            .commit_from_reserve(records.iter().map(|(id, record)| MetadataRecord::Topic(*id, Some(record.clone()))))
        {
            let error = TopicError::from(error);
            return found.into_iter().map(|topic| topic.and(Err(error.clone()))).collect();
        }
        let mut trimmed = Vec::new();
        for topic in found.iter().flatten() {
            self.lookalikes.remove(&topic.name);
            self.by_name.remove(&topic.name);
            self.by_id.remove(&topic.id);
            self.changes.fetch_add(1, Ordering::Release);
            books.partitions -= topic.partitions.len();
            for (index, log) in (0..).zip(&topic.partitions) {
                log.close_for_deletion();
                trimmed.extend(
                    (log.deleted_before() > Offset(0)).then_some(MetadataRecord::LogStart(topic.id, index, None)),
                );
            }
            tracing::info!("deleted topic {}", topic.name);
        }
        books.deleted.extend(records);
        if let Err(error) = self.metadata.commit_from_reserve(trimmed).and_then(|()| self.finish_deletions(&mut books))
        {
            tracing::error!("a deleted topic's files stay for now: {error}");
        }
        found
    }

    pub(super) fn finish_deletions(&self, books: &mut MutationState) -> Result<(), LogError> {
        if !books.deleted.is_empty() {
            dirs::discard(&self.store, &books.deleted)?;
            self.metadata.commit_from_reserve(books.deleted.iter().map(|(id, _)| MetadataRecord::Topic(*id, None)))?;
            books.deleted.clear();
        }
        Ok(())
    }

    /// Removes the files of deleted topics.
    pub fn purge(&self) -> std::io::Result<()> {
        dirs::purge(&self.store)
    }

    /// Deletes each partition's records before an offset, which is at most its high watermark.
    pub fn delete_records(&self, wanted: &[(Arc<Topic>, i32, Offset)]) -> Result<(), TopicError> {
        let _books = self.changing.lock();
        let mut moves = std::collections::BTreeMap::new();
        for (topic, index, offset) in wanted {
            let log = topic.partition(*index)?;
            if *offset > log.deleted_before() && self.with_id(topic.id).is_ok() {
                let (_, furthest) = moves.entry((topic.id, *index)).or_insert((log, *offset));
                *furthest = (*offset).max(*furthest);
            }
        }
        self.metadata.commit_from_reserve(
            moves.iter().map(|(&(id, index), (_, offset))| MetadataRecord::LogStart(id, index, Some(*offset))),
        )?;
        moves.into_values().for_each(|(log, offset)| log.delete_before(offset));
        Ok(())
    }
}
