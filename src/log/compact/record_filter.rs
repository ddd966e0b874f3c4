//! Decides what compaction keeps of each batch.
//!
//! A record that stays keeps its offset and its timestamp. Its batch keeps its range of offsets, its producer and its
//! compression.
//!
//! A tombstone or a transaction marker that is no longer needed is dropped in two steps, so that slow consumers still
//! see it. One pass stamps its batch with a *delete horizon*, and the first pass after that time drops it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::offset_map::OffsetMap;
use crate::log::{AbortedTxn, LogKind};
use crate::protocol::{Offset, ProducerId};
use crate::record::{
    Batch, BatchBuilder, BatchError, BatchHeader, NO_TIMESTAMP, RecordExcerpt, RecordPositions, WorkClass,
};
use crate::settings::TopicSettings;

/// A set of transactions, each known by its producer. A producer has only one transaction at any point of the log.
pub type RetainedTxns = HashSet<ProducerId>;

/// What happens to a batch.
pub enum BatchRetention {
    /// The batch stays as it is.
    Keep,
    Delete,
    /// Only the header stays.
    RetainEmpty,
    /// The records that are not dropped are written under a new header.
    Rewrite {
        header: BatchHeader,
        dropped: RecordPositions,
    },
}

/// Which of a batch's records stay, as far as its header tells.
#[derive(PartialEq, Eq)]
enum RecordSelection {
    All,
    None,
    ByKey,
}

/// A summary of the records that stay in one batch.
struct RetainedRecords {
    count: i32,
    has_tombstone: bool,
    first_timestamp: i64,
    max_timestamp: i64,
    /// The other records of the batch.
    dropped: RecordPositions,
}

/// The filter for one compaction pass. It has to see the batches in the order of their offsets.
pub struct RecordFilter {
    log_kind: LogKind,
    settings: Arc<TopicSettings>,
    now_ms: i64,
    offset_map: OffsetMap,
    /// The offset after the last segment of the pass. The batch that ends here stays even if it becomes empty.
    /// Otherwise a consumer might find no batch that takes it to the log's end.
    sources_end: Offset,
    /// The map covers the dirty records before this offset. All later records stay.
    map_end: Offset,
    /// The base offset of each producer's last batch. That batch stays even if it becomes empty, because it holds the
    /// producer's sequence number.
    last_producer_batches: HashSet<Offset>,
    /// The aborted transactions of all segments of the pass, by producer and marker offset.
    aborted_txns: BTreeMap<(ProducerId, Offset), AbortedTxn>,
    /// The transactions that are ongoing at the filter's position, and of which a batch stays. Their markers stay too.
    pub txns_with_retained_batches: RetainedTxns,
    /// The earliest delete horizon of the batches that stay.
    earliest_delete_horizon_ms: i64,
}

impl RecordFilter {
    pub fn new(
        log_kind: LogKind,
        settings: Arc<TopicSettings>,
        now_ms: i64,
        offset_map: OffsetMap,
        sources_end: Offset,
        last_producer_batches: HashSet<Offset>,
        aborted_txns: Vec<AbortedTxn>,
    ) -> Self {
        Self {
            log_kind,
            settings,
            now_ms,
            offset_map,
            sources_end,
            map_end: sources_end,
            last_producer_batches,
            aborted_txns: aborted_txns.into_iter().map(|txn| ((txn.producer_id, txn.marker_offset), txn)).collect(),
            txns_with_retained_batches: RetainedTxns::new(),
            earliest_delete_horizon_ms: i64::MAX,
        }
    }

    /// Returns the offset up to which this pass compacts the log.
    pub fn map_end(&self) -> Offset {
        self.map_end
    }

    /// Returns whether all keys have fitted into the map, so that no further pass is needed.
    pub fn has_mapped_all_keys(&self) -> bool {
        self.map_end == self.sources_end
    }

    pub fn earliest_delete_horizon_ms(&self) -> i64 {
        self.earliest_delete_horizon_ms
    }

    /// Returns the transaction that this batch aborts, if the batch is an abort marker.
    pub fn txn_aborted_by(&self, batch: &BatchHeader) -> Option<AbortedTxn> {
        self.aborted_txns.get(&(batch.producer_id, batch.base_offset)).copied()
    }

    /// Puts the keys of the batch's records from `first_dirty_offset` on into the map. If a key does not fit, the pass
    /// ends before that record.
    pub fn map_keys(&mut self, batch: &Batch<'_>, first_dirty_offset: Offset) -> Result<(), BatchError> {
        let header = &batch.header;
        if header.last_offset() < first_dirty_offset || self.select_records(header) != RecordSelection::ByKey {
            return Ok(());
        }
        let mut records = batch.records(WorkClass::Large)?;
        while let Some(record) = records.next_record()? {
            let offset = record.head.offset(header);
            if !(first_dirty_offset..self.map_end).contains(&offset) {
                continue;
            }
            let Some(key) = record.comparable_key() else { continue };
            let has_fitted = self.offset_map.put(&key, offset);
            if !has_fitted {
                self.map_end = offset;
            }
        }
        Ok(())
    }

    /// Returns what stays of the next batch.
    pub fn filter<'a>(&mut self, batch: Batch<'a>) -> Result<Option<Batch<'a>>, BatchError> {
        match self.check_batch(&batch)? {
            BatchRetention::Keep => Ok(Some(batch)),
            BatchRetention::Delete => Ok(None),
            BatchRetention::RetainEmpty => {
                let header = without_delete_horizon(&batch.header, NO_TIMESTAMP);
                Ok(Some(BatchBuilder::with_header(header).finish()))
            }
            BatchRetention::Rewrite { header, dropped } => {
                batch.without_records(&dropped, header, &self.settings).map(Some)
            }
        }
    }

    /// Decides what happens to the next batch.
    pub fn check_batch(&mut self, batch: &Batch<'_>) -> Result<BatchRetention, BatchError> {
        let header = &batch.header;
        if header.has_flag(BatchHeader::CONTROL) {
            return Ok(self.check_marker(header));
        }
        let retention = self.check_data_batch(batch)?;
        if header.has_flag(BatchHeader::TRANSACTIONAL) && !matches!(retention, BatchRetention::Delete) {
            self.txns_with_retained_batches.insert(header.producer_id);
        }
        Ok(retention)
    }

    fn check_marker(&mut self, header: &BatchHeader) -> BatchRetention {
        let txn_has_retained_batches = self.txns_with_retained_batches.remove(&header.producer_id);
        if txn_has_retained_batches || header.next_offset() >= self.map_end {
            return BatchRetention::Keep;
        }

        match header.delete_horizon() {
            Some(horizon_ms) if horizon_ms <= self.now_ms => BatchRetention::Delete,
            Some(horizon_ms) => {
                self.track_delete_horizon(horizon_ms);
                BatchRetention::Keep
            }
            // The horizon is for consumers that are in the middle of the transaction. An internal log has none.
            None if self.log_kind == LogKind::Internal => BatchRetention::Delete,
            None => {
                let horizon_ms = self.new_delete_horizon_ms();
                self.track_delete_horizon(horizon_ms);
                BatchRetention::Rewrite {
                    header: with_delete_horizon(header, horizon_ms),
                    dropped: RecordPositions::default(),
                }
            }
        }
    }

    fn check_data_batch(&mut self, batch: &Batch<'_>) -> Result<BatchRetention, BatchError> {
        let header = &batch.header;
        let retained = match self.select_records(header) {
            RecordSelection::All => return Ok(BatchRetention::Keep),
            RecordSelection::None => None,
            RecordSelection::ByKey => self.summarize_retained_records(batch)?,
        };
        let Some(retained) = retained else { return Ok(self.check_emptied_batch(header)) };

        let horizon_ms = if retained.has_tombstone { self.delete_horizon_for_tombstones(header) } else { None };
        if let Some(horizon_ms) = horizon_ms {
            self.track_delete_horizon(horizon_ms);
        }
        if retained.count == header.record_count && horizon_ms == header.delete_horizon() {
            return Ok(BatchRetention::Keep);
        }

        let new_header = match horizon_ms {
            Some(horizon_ms) => with_delete_horizon(header, horizon_ms),
            None => without_delete_horizon(header, retained.first_timestamp),
        };
        let header = BatchHeader { max_timestamp: retained.max_timestamp, ..new_header };
        Ok(BatchRetention::Rewrite { header, dropped: retained.dropped })
    }

    /// Decides about a batch of which no record stays.
    fn check_emptied_batch(&self, header: &BatchHeader) -> BatchRetention {
        let is_last_of_producer = self.last_producer_batches.contains(&header.base_offset);
        let is_last_of_pass = header.next_offset() == self.sources_end;
        if !is_last_of_producer && !is_last_of_pass {
            BatchRetention::Delete
        } else if header.record_count == 0 {
            BatchRetention::Keep
        } else {
            BatchRetention::RetainEmpty
        }
    }

    /// Returns the delete horizon for a batch in which a tombstone stays.
    fn delete_horizon_for_tombstones(&self, header: &BatchHeader) -> Option<i64> {
        if let Some(horizon_ms) = header.delete_horizon() {
            return Some(horizon_ms);
        }
        // A horizon applies to the whole batch, and a tombstone past the map's end has not removed its key's records
        // yet.
        let is_fully_mapped = header.next_offset() <= self.map_end;
        is_fully_mapped.then(|| self.new_delete_horizon_ms())
    }

    fn new_delete_horizon_ms(&self) -> i64 {
        self.now_ms.saturating_add(self.settings.delete_retention_ms)
    }

    fn track_delete_horizon(&mut self, horizon_ms: i64) {
        self.earliest_delete_horizon_ms = self.earliest_delete_horizon_ms.min(horizon_ms);
    }

    fn select_records(&self, header: &BatchHeader) -> RecordSelection {
        if header.has_flag(BatchHeader::CONTROL) || header.base_offset >= self.map_end {
            RecordSelection::All
        } else if header.record_count == 0 || self.is_aborted(header) {
            RecordSelection::None
        } else {
            RecordSelection::ByKey
        }
    }

    /// Returns whether the batch belongs to an aborted transaction. Only the producer's next abort can cover it.
    fn is_aborted(&self, header: &BatchHeader) -> bool {
        if !header.has_flag(BatchHeader::TRANSACTIONAL) {
            return false;
        }
        let Some((_, next_abort)) = self.aborted_txns.range((header.producer_id, header.base_offset)..).next() else {
            return false;
        };
        next_abort.producer_id == header.producer_id && next_abort.first_offset <= header.base_offset
    }

    fn should_retain_record(&self, record: &RecordExcerpt<'_>, header: &BatchHeader) -> bool {
        let offset = record.head.offset(header);
        if offset >= self.map_end {
            return true;
        }
        let is_tombstone = record.head.value.is_none();
        if is_tombstone && header.delete_horizon().is_some_and(|horizon_ms| horizon_ms <= self.now_ms) {
            return false;
        }
        let Some(key) = record.comparable_key() else { return false };
        self.offset_map.get(&key).is_none_or(|last_offset| last_offset <= offset)
    }

    /// Returns a summary of the records that stay, or `None` if none does.
    fn summarize_retained_records(&self, batch: &Batch<'_>) -> Result<Option<RetainedRecords>, BatchError> {
        let mut retained = RetainedRecords {
            count: 0,
            has_tombstone: false,
            first_timestamp: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
            dropped: RecordPositions::default(),
        };
        let mut records = batch.records(WorkClass::Large)?;
        for position in 0.. {
            let Some(record) = records.next_record()? else { break };
            if !self.should_retain_record(&record, &batch.header) {
                retained.dropped.insert(position);
                continue;
            }

            let timestamp = record.head.timestamp(&batch.header);
            if retained.count == 0 {
                retained.first_timestamp = timestamp;
            }
            retained.count += 1;
            retained.max_timestamp = retained.max_timestamp.max(timestamp);
            if record.head.value.is_none() {
                retained.has_tombstone = true;
            }
        }
        Ok((retained.count > 0).then_some(retained))
    }
}

/// Returns the header with a delete horizon, which Kafka's format stores in place of the base timestamp.
fn with_delete_horizon(header: &BatchHeader, horizon_ms: i64) -> BatchHeader {
    BatchHeader { attributes: header.attributes | BatchHeader::DELETE_HORIZON, base_timestamp: horizon_ms, ..*header }
}

fn without_delete_horizon(header: &BatchHeader, base_timestamp: i64) -> BatchHeader {
    BatchHeader { attributes: header.attributes & !BatchHeader::DELETE_HORIZON, base_timestamp, ..*header }
}
