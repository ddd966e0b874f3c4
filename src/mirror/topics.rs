//! Brings the topics in line with the source's: which there are, their partitions, settings, epochs and starts.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use regex_lite::Regex;

use super::source::{Cluster, View, name_of};
use super::{MirrorError, Shared, settings};
use crate::broker::{Broker, MirrorState};
use crate::log::LogError;
use crate::protocol::messages::metadata::MetadataResponseTopic;
use crate::protocol::{ErrorCode, Offset, Str, TopicIdPartition, Uuid};
use crate::settings::{Edit, TopicOverrides};
use crate::topics::{Alteration, NewTopic, Topic, TopicError};

#[derive(Default)]
pub(super) struct Keeper {
    /// The copies that the source lacked at the last look. One look may be a lagging broker's.
    missing: HashSet<Uuid>,
}

impl Keeper {
    pub async fn follow(
        &mut self,
        shared: &Shared,
        cluster: &mut Cluster,
        view: &View,
        pattern: &Regex,
    ) -> Result<(), MirrorError> {
        let broker = &*shared.broker;
        self.delete_gone(shared, cluster, view, pattern).await?;
        let originals: Vec<_> = view.matching(pattern).filter(|it| !self.is_in_the_way(broker, name_of(it))).collect();
        let mut wanted = settings::of(shared, cluster, &originals).await?;
        let outcomes = broker.pools.metadata.run(|| adjust(broker, &originals, &mut wanted)).await?;
        for (original, error) in outcomes {
            let why = format!("topic {:?} cannot be as at the source: {error}", name_of(original));
            shared.report.note((original.topic_id, -1), MirrorState::Retrying(why));
        }
        Ok(broker.pools.write.run(|| follow_starts(broker)).await?)
    }

    fn is_in_the_way(&self, broker: &Broker, name: &str) -> bool {
        broker.topics.named(name).is_ok_and(|topic| self.missing.contains(&topic.id))
    }

    /// A topic that the mirror may no longer see is missing from the view too, so each is asked for by name.
    async fn delete_gone(
        &mut self,
        shared: &Shared,
        cluster: &mut Cluster,
        view: &View,
        pattern: &Regex,
    ) -> Result<(), MirrorError> {
        let (broker, ids) = (&shared.broker, HashSet::<_>::from_iter(view.topics.iter().map(|topic| topic.topic_id)));
        let mut missing = broker.topics.all();
        missing.retain(|topic| !topic.is_internal() && !ids.contains(&topic.id) && pattern.is_match(&topic.name));
        let missed_before = std::mem::replace(&mut self.missing, missing.iter().map(|topic| topic.id).collect());
        missing.retain(|topic| missed_before.contains(&topic.id));
        if missing.is_empty() {
            return Ok(());
        }
        let mut gone = Vec::new();
        for answer in cluster.metadata(Some(missing.iter().map(|topic| topic.name.clone()).collect())).await?.topics {
            let Ok(Topic { id, name, .. }) = broker.topics.named(name_of(&answer)).map(Arc::unwrap_or_clone) else {
                continue;
            };
            match answer.error_code {
                ErrorCode::NONE if answer.topic_id == id => continue,
                ErrorCode::NONE => {
                    tracing::warn!("topic {name} was deleted and made anew at the source, and so is its copy")
                }
                ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => tracing::info!("topic {name} was deleted at the source"),
                code => {
                    shared
                        .report
                        .note((id, -1), MirrorState::Retrying(format!("the source answers {code:?} for topic {name}")));
                    continue;
                }
            }
            gone.push(id);
        }
        broker.delete_topics(&gone).await.into_iter().try_for_each(|outcome| outcome.map(drop))?;
        if !gone.is_empty() {
            // If the source was wrong, the topic comes back under the same id.
            broker
                .pools
                .metadata
                .run(|| broker.log_manager.forget_old_logs(|| broker.topics.logs()))
                .await
                .map_err(LogError::Io)?;
        }
        broker.mirror.source_offsets.retain(|partition, _| broker.topics.with_id(partition.topic_id).is_ok());
        Ok(())
    }
}

type Failures<'a> = Vec<(&'a MetadataResponseTopic, TopicError)>;

/// Blocks.
fn adjust<'a>(
    broker: &Broker,
    originals: &[&'a MetadataResponseTopic],
    wanted: &mut HashMap<Str, TopicOverrides>,
) -> Result<Failures<'a>, TopicError> {
    let (topics, mut new, mut grown, mut altered) =
        (&broker.topics, (Vec::new(), Vec::new()), (Vec::new(), Vec::new()), (Vec::new(), Vec::new()));
    for &original in originals {
        let (name, partitions, overrides) =
            (name_of(original), original.partitions.len(), wanted.remove(name_of(original)));
        let Ok(topic) = topics.with_id(original.topic_id) else {
            let overrides = overrides.unwrap_or_else(settings::keeping_everything);
            new.extend([(original, (original.topic_id, NewTopic { name: name.into(), partitions, overrides }))]);
            continue;
        };
        grown.extend((partitions > topic.partitions.len()).then_some((original, (topic.id, partitions as i32))));
        if let Some(overrides) = overrides.filter(|overrides| *overrides != topic.overrides) {
            let edits = overrides.into_iter().map(|(name, value)| (name.into(), Edit::Set(value))).collect();
            altered.extend([(original, Alteration { topic: topic.name.clone(), resets_others: true, edits })]);
        }
    }
    let outcomes = topics
        .create_with_ids(new.1, false)
        .into_iter()
        .chain(topics.grow(&grown.1, false))
        .chain(topics.configure(&altered.1, false));
    let failures = [new.0, grown.0, altered.0]
        .into_iter()
        .flatten()
        .zip(outcomes)
        .filter_map(|(topic, outcome)| Some((topic, outcome.err()?)));
    let failures = failures.collect();
    let epoch = |topic: &&MetadataResponseTopic| {
        Some((topic.topic_id, topic.partitions.iter().map(|it| it.leader_epoch).max()?))
    };
    topics.raise_epochs(originals.iter().filter_map(epoch)).map(|()| failures)
}

/// Blocks.
fn follow_starts(broker: &Broker) -> Result<(), TopicError> {
    let starts: Vec<_> = broker.mirror.source_offsets.iter().map(|it| (*it.key(), it.start)).collect();
    let due = |(TopicIdPartition { topic_id: id, partition: index }, start): (_, Offset)| {
        let topic = broker.topics.with_id(id).ok()?;
        let bounds = topic.partition(index).ok()?.offset_snapshot();
        Some((topic, index, start.min(bounds.high_watermark))).filter(|(.., start)| *start > bounds.log_start_offset)
    };
    let due: Vec<_> = starts.into_iter().filter_map(due).collect();
    broker.topics.delete_records(&due)?;
    due.iter().try_for_each(|(topic, index, _)| Ok(topic.partition(*index)?.drop_deleted_records()?))
}
