//! A window as a record in Kafka's format. Each is a whole snapshot, so the last one for a key is all that counts.

use super::{DONE, InFlightBatch, InFlightRecords, RecordState};
use crate::protocol::messages::share_records::{ShareSnapshotKey, ShareSnapshotValue, StateBatch};
use crate::protocol::{Message, Offset};
use crate::record::KeyValue;

const AVAILABLE: i8 = 0;
const ACKNOWLEDGED: i8 = 2;

/// A group, and a partition.
pub type SharePartitionKey = ShareSnapshotKey;

pub fn tombstone(key: &SharePartitionKey) -> KeyValue {
    KeyValue::tombstone(key)
}

impl InFlightRecords {
    /// What is stored of it. A delivery counts once it has failed.
    fn batches(&self) -> Vec<StateBatch> {
        let mut batches: Vec<StateBatch> = Vec::new();
        for (span, run) in self.spans() {
            let delivery_state = if run.state == RecordState::Archived { ACKNOWLEDGED } else { AVAILABLE };
            let delivery_count = run.deliveries - i16::from(matches!(run.state, RecordState::Acquired { .. }));
            let (first_offset, last_offset) = (span.start, span.end + -1);
            match batches
                .last_mut()
                .filter(|last| (last.delivery_state, last.delivery_count) == (delivery_state, delivery_count))
            {
                Some(last) => last.last_offset = last_offset,
                None => batches.push(StateBatch { first_offset, last_offset, delivery_state, delivery_count }),
            }
        }
        batches.retain(|batch| (batch.delivery_state, batch.delivery_count) != (AVAILABLE, 0));
        batches
    }

    pub fn is_stored_as(&self, other: &Self) -> bool {
        self.start() == other.start() && self.batches() == other.batches()
    }

    pub fn to_record(&self, key: &SharePartitionKey, now_ms: i64) -> KeyValue {
        let value = ShareSnapshotValue {
            start_offset: self.start(),
            delivery_complete_count: i32::try_from(self.done_count()).unwrap_or(-1),
            create_timestamp: now_ms,
            write_timestamp: now_ms,
            state_batches: self.batches(),
            ..Default::default()
        };
        KeyValue::new(key, &value, 0)
    }

    /// `None` if it cannot be read. The inner `None` is for a tombstone.
    pub fn from_record(key: &[u8], value: Option<&[u8]>) -> Option<(SharePartitionKey, Option<Self>)> {
        Some((SharePartitionKey::from_key(key)?, ShareSnapshotValue::from_optional(value)?.map(Self::restore)))
    }

    fn restore(saved: ShareSnapshotValue) -> Self {
        let mut window = Self::at(saved.start_offset.max(Offset(0)));
        for batch in saved.state_batches {
            let (first, end) = (batch.first_offset.max(window.end), batch.last_offset + 1);
            let free = |lot: std::ops::Range<Offset>, deliveries| {
                (lot.start, InFlightBatch { state: RecordState::Available, deliveries, lot })
            };
            if first < end {
                window.runs.extend((window.end < first).then(|| free(window.end..first, 0)));
                window.runs.extend([if batch.delivery_state == AVAILABLE {
                    free(first..end, batch.delivery_count)
                } else {
                    (first, DONE)
                }]);
                window.end = end;
            }
        }
        window.tidy();
        window
    }
}
