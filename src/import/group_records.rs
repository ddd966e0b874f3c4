//! Removes the records from `__consumer_offsets` that kbroker has no use for.
//!
//! The group coordinator would skip them, but it would never delete them either. They would outlive their groups, and
//! contradict the other records after an export.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use super::records::StreamsGroupMetadataKey;
use crate::protocol::messages::group_records::*;
use crate::protocol::{Message, Str};
use crate::record::{Batch, BatchBuilder, BatchError, BatchHeader, Record};

const KEPT_TYPES: [i16; 9] = [
    OffsetCommitKey::KEY,
    GroupMetadataKey::KEY,
    ConsumerGroupMetadataKey::KEY,
    ConsumerGroupMemberMetadataKey::KEY,
    ConsumerGroupTargetAssignmentMetadataKey::KEY,
    ConsumerGroupTargetAssignmentMemberKey::KEY,
    ConsumerGroupCurrentMemberAssignmentKey::KEY,
    ShareGroupMetadataKey::KEY,
    ShareGroupStatePartitionMetadataKey::KEY,
];
/// kbroker works out anew what the records of these types hold: the partitions of subscribed topics (4, 9), the members
/// of share groups (10, 12, 13, 14), and the topics that regular expressions match (16).
const DERIVED_TYPES: [i16; 7] = [4, 9, 10, 12, 13, 14, 16];
const STREAMS_GROUP_TYPES: RangeInclusive<i16> = StreamsGroupMetadataKey::KEY..=23;

#[derive(Default)]
pub(super) struct GroupRecordFilter {
    streams_groups: BTreeSet<Str>,
    /// The number of records of each unknown type.
    unknown_types: BTreeMap<i16, u64>,
}

impl GroupRecordFilter {
    /// Returns the batch without the records that are left behind, or `None` if it has no such records.
    pub fn filter(&mut self, batch: &Batch<'_>) -> Result<Option<Batch<'static>>, BatchError> {
        if batch.header.has_flag(BatchHeader::CONTROL) {
            return Ok(None);
        }

        let mut kept = BatchBuilder::with_header(batch.header);
        let mut has_removed = false;
        batch.for_each_record(|record| {
            let record_type = record.key.and_then(<[u8]>::first_chunk).copied().map_or(-1, i16::from_be_bytes);
            if KEPT_TYPES.contains(&record_type) {
                kept.copy_record(record);
            } else {
                has_removed = true;
                self.remember_removed(record_type, record);
            }
        })?;
        Ok(has_removed.then(|| kept.finish()))
    }

    fn remember_removed(&mut self, record_type: i16, record: Record<'_>) {
        if let Some(StreamsGroupMetadataKey { group_id }) = record.key.and_then(Message::from_key) {
            if record.value.is_some() {
                self.streams_groups.insert(group_id);
            } else {
                self.streams_groups.remove(&group_id);
            }
        } else if !DERIVED_TYPES.contains(&record_type) && !STREAMS_GROUP_TYPES.contains(&record_type) {
            *self.unknown_types.entry(record_type).or_default() += 1;
        }
    }

    /// Returns a line for each thing that was left behind and that somebody may miss.
    pub fn notices(&self) -> Vec<String> {
        let mut notices = Vec::new();
        for group in &self.streams_groups {
            notices.push(format!(
                "left behind: the members of the streams group {group}; its offsets are imported, and its application \
                 needs group.protocol=classic"
            ));
        }
        for (record_type, count) in &self.unknown_types {
            notices
                .push(format!("left behind: {count} records of the unknown type {record_type} in __consumer_offsets"));
        }
        notices
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Offset;

    #[test]
    fn records_of_other_types_are_removed_and_named_and_the_rest_keep_their_offsets() {
        let offset_key = OffsetCommitKey::default().to_key();
        let mut builder = BatchBuilder::new(0);
        for key in [&StreamsGroupMetadataKey { group_id: "app".into() }.to_key()[..], &[0, 99], &[0, 16], &offset_key] {
            builder.push(Some(key), Some(b"value"));
        }

        let mut filter = GroupRecordFilter::default();
        let filtered = filter.filter(&builder.finish()).unwrap().unwrap();
        let mut offsets = Vec::new();
        filtered.for_each_record(|record| offsets.push(record.offset(&filtered.header))).unwrap();
        assert_eq!(offsets, [Offset(3)]);
        assert!(filter.filter(&filtered).unwrap().is_none());

        let [streams, unknown] = &filter.notices()[..] else { panic!("{:?}", filter.notices()) };
        assert!(streams.contains("the streams group app"));
        assert!(unknown.contains("1 records of the unknown type 99"));
    }
}
