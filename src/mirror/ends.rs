//! Asks the source where its partitions end, and compares the copy with that.
//!
//! Fetch responses cannot tell the lag. A source that throttles the mirror leaves partitions out of them, for a minute
//! or more. No byte-rate quota applies to ListOffsets.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use regex_lite::Regex;
use tokio::time::sleep;

use super::MirrorContext;
use super::source::{BrokerAddress, SourceCluster, SourceMetadata, topic_name};
use crate::broker::{Broker, SourceEnds};
use crate::protocol::messages::list_offsets::*;
use crate::protocol::messages::metadata::MetadataResponseTopic;
use crate::protocol::{ErrorCode, Offset, TopicIdPartition, Uuid};
use crate::topics::name;

const LIST_OFFSETS_VERSIONS: RangeInclusive<i16> = 4..=7;
const LATEST_TIMESTAMP: i64 = -1;
const CONSUMER_REPLICA_ID: i32 = -1;
/// A refresh for a check waits this long for the records that are on their way.
const MAX_WAIT_FOR_RECORDS: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Lists the source's ends, publishes them for the lag, and reports each topic whose copy does not reach them.
/// `has_hidden_topics` says that the source has topics to copy which its metadata lacks.
pub(super) async fn compare_records(
    context: &MirrorContext,
    source: &mut SourceCluster,
    metadata: &SourceMetadata,
    pattern: &Regex,
    has_hidden_topics: bool,
) -> Arc<SourceEnds> {
    let broker = &*context.broker;
    // The copy grows while the source is asked. Only what it had before can show that the source has lost records.
    let earlier_local_ends: HashMap<Uuid, Vec<Offset>> =
        metadata.mirrored_topics(pattern).map(|topic| (topic.topic_id, local_ends(broker, topic.topic_id))).collect();

    let mut ends = list_ends(context, source, metadata, pattern).await;
    let has_undescribed_topics = report_unmirrored_topics(context, metadata, pattern);
    ends.lacks_topics = has_hidden_topics || has_undescribed_topics;
    let ends = Arc::new(ends);
    *broker.mirror.progress.source_ends.lock() = Some(ends.clone());

    let deadline = Instant::now() + MAX_WAIT_FOR_RECORDS;
    let mut unfinished: Vec<&MetadataResponseTopic> = metadata.mirrored_topics(pattern).collect();
    let difference_of = |topic: &MetadataResponseTopic| {
        let source_ends = ends.by_topic.get(&topic.topic_id)?;
        let earlier = earlier_local_ends.get(&topic.topic_id)?;
        find_difference(broker, topic.topic_id, source_ends, earlier)
    };
    while broker.mirror.progress.is_check_waiting() && Instant::now() < deadline {
        unfinished.retain(|topic| difference_of(topic).is_some());
        if unfinished.is_empty() {
            break;
        }
        sleep(POLL_INTERVAL).await;
    }

    for topic in unfinished {
        if let Some(difference) = difference_of(topic) {
            context.status.not_copied(format!("topic {:?} {difference}", topic_name(topic)));
        }
    }
    // A source in use has open transactions all the time, so only a check mentions them.
    if broker.mirror.progress.is_check_waiting() {
        report_open_transactions(context, metadata, pattern);
    }
    ends
}

/// Reports the topics whose copies have an open transaction. Its producer may yet commit it at the source.
fn report_open_transactions(context: &MirrorContext, metadata: &SourceMetadata, pattern: &Regex) {
    for source_topic in metadata.mirrored_topics(pattern) {
        let Ok(topic) = context.broker.topics.get_by_id(source_topic.topic_id) else { continue };
        let mut offsets = topic.partitions.iter().map(|log| log.offset_snapshot());
        if offsets.any(|offsets| offsets.last_stable_offset < offsets.high_watermark) {
            context
                .status
                .caveat(format!("topic {:?} has an open transaction, which a promotion aborts", &*topic.name));
        }
    }
}

/// Lists the source's ends again, and returns whether any lies past the `earlier` one.
pub(super) async fn has_source_grown(
    context: &MirrorContext,
    source: &mut SourceCluster,
    metadata: &SourceMetadata,
    pattern: &Regex,
    earlier: &SourceEnds,
) -> bool {
    let current = list_ends(context, source, metadata, pattern).await;
    earlier.by_topic.iter().any(|(topic_id, earlier_ends)| {
        let current_ends = current.by_topic.get(topic_id).into_iter().flatten();
        earlier_ends.iter().zip(current_ends).any(|(earlier, current)| earlier.is_some() && current > earlier)
    })
}

/// Asks each leader for the high watermarks of its partitions. A leader that fails is reported.
async fn list_ends(
    context: &MirrorContext,
    source: &mut SourceCluster,
    metadata: &SourceMetadata,
    pattern: &Regex,
) -> SourceEnds {
    let mut ends = SourceEnds::default();
    let mut ids_by_name = HashMap::new();
    for topic in metadata.mirrored_topics(pattern) {
        ends.by_topic.insert(topic.topic_id, vec![None; topic.partitions.len()]);
        ids_by_name.insert(topic_name(topic), topic.topic_id);
    }

    for (leader, topics) in partitions_by_leader(metadata, pattern) {
        let request = ListOffsetsRequest { replica_id: CONSUMER_REPLICA_ID, topics, ..Default::default() };
        let response: ListOffsetsResponse = match source.call(leader, LIST_OFFSETS_VERSIONS, &request).await {
            Ok(response) => response,
            Err(error) => {
                context.status.not_copied(error.to_string());
                continue;
            }
        };

        for topic in &response.topics {
            let Some(topic_ends) = ids_by_name.get(&*topic.name).and_then(|id| ends.by_topic.get_mut(id)) else {
                continue;
            };
            for partition in &topic.partitions {
                let is_known = partition.error_code == ErrorCode::NONE && partition.offset >= Offset(0);
                if is_known && let Some(end) = topic_ends.get_mut(partition.partition_index as usize) {
                    *end = Some(partition.offset);
                }
            }
        }
    }
    ends
}

fn partitions_by_leader<'a>(
    metadata: &'a SourceMetadata,
    pattern: &'a Regex,
) -> BTreeMap<&'a BrokerAddress, Vec<ListOffsetsTopic>> {
    let mut by_leader: BTreeMap<&BrokerAddress, Vec<ListOffsetsTopic>> = BTreeMap::new();
    for topic in metadata.mirrored_topics(pattern) {
        let name = topic.name.clone().unwrap_or_default();
        for partition in &topic.partitions {
            let Some(leader) = metadata.brokers.get(&partition.leader_id) else { continue };
            let wanted = ListOffsetsPartition {
                partition_index: partition.partition_index,
                current_leader_epoch: partition.leader_epoch,
                timestamp: LATEST_TIMESTAMP,
                ..Default::default()
            };
            let topics = by_leader.entry(leader).or_default();
            match topics.last_mut() {
                Some(last) if last.name == name => last.partitions.push(wanted),
                _ => topics.push(ListOffsetsTopic { name: name.clone(), partitions: vec![wanted] }),
            }
        }
    }
    by_leader
}

/// Reports the topics that only one side has, or that the source describes with an error. Returns whether the lag of a
/// topic is unknown for one of these reasons.
fn report_unmirrored_topics(context: &MirrorContext, metadata: &SourceMetadata, pattern: &Regex) -> bool {
    let mut has_unknown_lag = false;
    let mut left_out = Vec::new();
    for topic in &metadata.topics {
        let name = topic_name(topic);
        if topic.is_internal || name::is_internal(name) {
            continue;
        }
        if !pattern.is_match(name) {
            left_out.push(name);
        } else if topic.error_code != ErrorCode::NONE {
            context.status.not_copied(format!("the source answers {:?} for topic {name:?}", topic.error_code));
            has_unknown_lag = true;
        }
    }
    if let Some(first) = left_out.iter().min() {
        let count = left_out.len();
        if metadata.mirrored_topics(pattern).next().is_some() {
            context
                .status
                .caveat(format!("mirror.topics leaves out {count} of the source's topics, such as {first:?}"));
        } else {
            context.status.not_copied(format!("mirror.topics matches none of the source's topics, such as {first:?}"));
        }
    }

    let source_ids = metadata.topic_ids();
    for topic in context.broker.topics.all() {
        if !topic.is_internal() && pattern.is_match(&topic.name) && !source_ids.contains(&topic.id) {
            context.status.not_copied(format!("topic {:?} is deleted at the source, or hidden", &*topic.name));
            has_unknown_lag = true;
        }
    }
    has_unknown_lag
}

/// Returns the high watermark of each partition of a topic's copy. A topic that has no copy has none.
fn local_ends(broker: &Broker, topic_id: Uuid) -> Vec<Offset> {
    let Ok(topic) = broker.topics.get_by_id(topic_id) else { return Vec::new() };
    topic.partitions.iter().map(|log| log.offset_snapshot().high_watermark).collect()
}

/// Returns how the copy of a topic differs from the source, as the rest of a sentence about the topic.
fn find_difference(
    broker: &Broker,
    topic_id: Uuid,
    source_ends: &[Option<Offset>],
    earlier_local_ends: &[Offset],
) -> Option<String> {
    let local_ends = local_ends(broker, topic_id);
    let partition_count = source_ends.len();
    if local_ends.len() != partition_count {
        return Some(format!("has {partition_count} partitions at the source, and {} here", local_ends.len()));
    }

    let mut missing_offsets: i64 = 0;
    let mut partitions_behind = 0;
    let mut unfetched_partition = None;
    for (index, (source_end, local_end)) in source_ends.iter().zip(local_ends).enumerate() {
        let Some(source_end) = *source_end else {
            return Some(format!("has an unknown lag, since the source does not tell where partition {index} ends"));
        };
        if earlier_local_ends.get(index).is_some_and(|earlier| *earlier > source_end) && local_end > source_end {
            return Some(format!("ends at {local_end} in partition {index} here, but at {source_end} at the source"));
        }

        // Equal ends prove nothing until a fetch has shown that the two logs have not diverged.
        let fetched = broker.mirror.source_offsets.get(&TopicIdPartition::new(topic_id, index as i32)).is_some();
        if local_end < source_end {
            missing_offsets = missing_offsets.saturating_add(source_end - local_end);
            partitions_behind += 1;
        } else if !fetched && local_end > Offset(0) {
            unfetched_partition = Some(index);
        }
    }

    if partitions_behind > 0 {
        return Some(format!(
            "is {missing_offsets} offsets behind, in {partitions_behind} of {partition_count} partitions"
        ));
    }
    unfetched_partition.map(|index| format!("has not been fetched in partition {index} since the mirror started"))
}
