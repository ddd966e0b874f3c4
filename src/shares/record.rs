//! A window as a record in Kafka's format. Each is a whole snapshot, so the last one for a key is all that counts.

use super::{DONE, Run, State, Window};
use crate::protocol::messages::share_records::{ShareSnapshotKey, ShareSnapshotValue, StateBatch};
use crate::protocol::{Message, Offset};
use crate::record::Entry;

const AVAILABLE: i8 = 0;
const ACKNOWLEDGED: i8 = 2;

/// A group, and a partition.
pub type Key = ShareSnapshotKey;

pub fn tombstone(key: &Key) -> Entry {
    Entry::tombstone(key)
}

impl Window {
    /// What is stored of it. A delivery counts once it has failed.
    fn batches(&self) -> Vec<StateBatch> {
        let mut batches: Vec<StateBatch> = Vec::new();
        for (span, run) in self.spans() {
            let delivery_state = if run.state == State::Done { ACKNOWLEDGED } else { AVAILABLE };
            let delivery_count = run.deliveries - i16::from(matches!(run.state, State::Held { .. }));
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

    pub fn to_record(&self, key: &Key, now_ms: i64) -> Entry {
        let value = ShareSnapshotValue {
            start_offset: self.start(),
            delivery_complete_count: i32::try_from(self.done_count()).unwrap_or(-1),
            create_timestamp: now_ms,
            write_timestamp: now_ms,
            state_batches: self.batches(),
            ..Default::default()
        };
        Entry::new(key, &value, 0)
    }

    /// `None` if it cannot be read. The inner `None` is for a tombstone.
    pub fn from_record(key: &[u8], value: Option<&[u8]>) -> Option<(Key, Option<Self>)> {
        Some((Key::from_key(key)?, ShareSnapshotValue::from_optional(value)?.map(Self::restore)))
    }

    fn restore(saved: ShareSnapshotValue) -> Self {
        let mut window = Self::at(saved.start_offset.max(Offset(0)));
        for batch in saved.state_batches {
            let (first, end) = (batch.first_offset.max(window.end), batch.last_offset + 1);
            let free =
                |lot: std::ops::Range<Offset>, deliveries| (lot.start, Run { state: State::Free, deliveries, lot });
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
