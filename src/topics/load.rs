//! Builds the registry at start: from the metadata, and with every log recovered.

use std::sync::Arc;

use super::change::MutationState;
use super::name::CollisionIndex;
use super::{Topic, TopicError, Topics, dirs};
use crate::log::{Checkpoint, Log, LogError, LogManager};
use crate::metadata::{MetadataImage, MetadataLog, MetadataRecord};
use crate::protocol::LeaderEpoch;
use crate::settings::Settings;

impl Topics {
    pub fn new(
        store: Arc<LogManager>,
        metadata: MetadataLog,
        settings: Arc<Settings>,
        disk_ignores_case: bool,
    ) -> Self {
        Self {
            store,
            metadata,
            settings: settings.into(),
            by_name: Default::default(),
            by_id: Default::default(),
            lookalikes: CollisionIndex::new(disk_ignores_case),
            changes: 0.into(),
            changing: MutationState::default().into(),
        }
    }

    /// After an unclean stop, a log may have lost records that a consumer saw, so every leader epoch rises.
    pub fn load(&self, image: MetadataImage, checkpoint: &Checkpoint, unclean: bool) -> Result<(), TopicError> {
        let mut books = self.changing.lock();
        let (deleted, mut live): (Vec<_>, Vec<_>) = image.topics.into_iter().partition(|(_, topic)| topic.deleted);
        books.deleted = deleted;
        // The record that ended a deletion may be among the lost, and then the directories are a later topic's.
        for (_, topic) in &mut books.deleted {
            if image.damaged || live.iter().any(|(_, other)| other.name == topic.name) {
                topic.partitions = 0;
            }
        }
        self.finish_deletions(&mut books)?;
        if unclean {
            live.iter_mut().for_each(|(_, topic)| topic.leader_epoch = LeaderEpoch(topic.leader_epoch.0 + 1));
            self.metadata
                .commit_from_reserve(live.iter().map(|(id, topic)| MetadataRecord::Topic(*id, Some(topic.clone()))))?;
        }
        let (mut logs, mut cut) = (Vec::new(), Vec::new());
        for (id, record) in live {
            let overrides =
                record.overrides.iter().map(|item| (item.name.to_string(), item.value.to_string())).collect();
            let (name, settings, leader_epoch) = (record.name, self.resolve(&overrides)?, record.leader_epoch);
            let mut topic = Topic { name, id, partitions: Vec::new(), overrides, settings, leader_epoch };
            let start = |index| image.log_starts.get(&(id, index)).copied().unwrap_or_default();
            topic.partitions =
                (0..record.partitions).map(|index| self.new_log(&topic, index as usize, start(index))).collect();
            for (index, log) in (0..).zip(topic.partitions.iter().cloned()) {
                match image.pending_truncations.get(&(id, index)) {
                    Some(end) => cut.push((log, *end)),
                    None => logs.push(log),
                }
            }
            self.publish(topic);
        }
        books.partitions = logs.len() + cut.len();
        Log::recover_all(&logs, checkpoint)?;
        cut.iter().try_for_each(|(log, end)| log.recover_until(*end))?;
        self.finish_cuts(image.pending_truncations.into_keys().collect())?;

        for name in self.store.disk().list(self.store.root()).map_err(LogError::Io)? {
            let unclaimed = |(topic, index)| !self.named(topic).is_ok_and(|topic| topic.partition(index).is_ok());
            if dirs::parse(&name).is_some_and(unclaimed) {
                tracing::warn!("{:?} belongs to no topic, and is left as it is", self.store.root().join(name));
            }
        }
        Ok(())
    }
}
