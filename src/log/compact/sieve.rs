//! Says what stays of a batch. Records that stay keep their offsets and timestamps, and their batch keeps its range of
//! offsets, its producer and its codec.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::keys::KeyMap;
use crate::log::AbortedTxn;
use crate::protocol::{Offset, ProducerId};
use crate::record::{Batch, BatchBuilder, BatchError, BatchHeader, NO_TIMESTAMP, Record};
use crate::settings::TopicSettings;

/// How a batch is treated, as far as its header tells.
#[derive(PartialEq, Eq)]
enum Treatment {
    KeepWhole,
    DropWhole,
    ByKey,
}

pub(super) enum Verdict {
    Keep,
    Drop,
    /// Only the header stays.
    Empty,
    /// The records that stay go under this header.
    Rewrite(BatchHeader),
}

pub(super) struct Sieve {
    pub settings: Arc<TopicSettings>,
    pub now_ms: i64,
    pub keys: KeyMap,
    /// `keys` covers the offsets that are not yet compacted up to here. Later records all stay.
    pub end: Offset,
    /// The base offset of each producer's last batch. It stays even when empty, since it has the sequence number.
    pub producers_last: HashSet<Offset>,
    /// The batch that ends here stays too, or a consumer might find nothing that takes it to the log's end.
    pub last_batch_end: Offset,
    /// Of the whole log, by producer and marker.
    pub aborted: BTreeMap<(ProducerId, Offset), AbortedTxn>,
    /// The producers of whose current transaction a batch stays, as far as the pass has come.
    pub with_remains: HashSet<ProducerId>,
    /// How long a marker outlives its transaction, for consumers that are in the middle of that.
    pub marker_retention_ms: Option<i64>,
    /// The earliest delete horizon of the batches that stay.
    pub next_horizon_ms: i64,
}

impl Sieve {
    fn is_aborted(&self, batch: &BatchHeader) -> bool {
        let next_abort =
            || self.aborted.range((batch.producer_id, batch.base_offset)..).next().map(|(_, aborted)| aborted);
        batch.has(BatchHeader::TRANSACTIONAL)
            && next_abort()
                .is_some_and(|it| it.producer_id == batch.producer_id && it.first_offset <= batch.base_offset)
    }

    fn treatment(&self, batch: &BatchHeader) -> Treatment {
        if batch.has(BatchHeader::CONTROL) || batch.base_offset >= self.end {
            Treatment::KeepWhole
        } else if batch.count == 0 || self.is_aborted(batch) {
            Treatment::DropWhole
        } else {
            Treatment::ByKey
        }
    }

    /// Notes the keys of the records from an offset on. When they do not fit, `end` falls to the first one left out.
    pub fn learn(&mut self, batch: &Batch<'_>, from: Offset) -> Result<(), BatchError> {
        if batch.header.last_offset() < from || self.treatment(&batch.header) != Treatment::ByKey {
            return Ok(());
        }
        batch.for_each(|record| {
            let offset = record.offset(&batch.header);
            if (from..self.end).contains(&offset) && record.key.is_some_and(|key| !self.keys.note(key, offset)) {
                self.end = offset;
            }
        })
    }

    fn keeps(&self, record: &Record<'_>, batch: &BatchHeader) -> bool {
        let offset = record.offset(batch);
        let expired = record.value.is_none() && batch.delete_horizon().is_some_and(|horizon| horizon <= self.now_ms);
        let is_last = |key| self.keys.last_offset(key).is_none_or(|last| last <= offset);
        offset >= self.end || batch.has(BatchHeader::CONTROL) || (!expired && record.key.is_some_and(is_last))
    }

    /// To be given each batch in order, since a marker stays as long as anything of its transaction does.
    pub fn judge(&mut self, batch: &Batch<'_>) -> Result<Verdict, BatchError> {
        let header = &batch.header;
        if header.has(BatchHeader::CONTROL) {
            return Ok(self.judge_marker(header));
        }
        let verdict = self.judge_records(batch)?;
        if header.has(BatchHeader::TRANSACTIONAL) && !matches!(verdict, Verdict::Drop) {
            self.with_remains.insert(header.producer_id);
        }
        Ok(verdict)
    }

    fn judge_marker(&mut self, header: &BatchHeader) -> Verdict {
        if self.with_remains.remove(&header.producer_id) || header.next_offset() >= self.end.min(self.last_batch_end) {
            return Verdict::Keep;
        }
        let (horizon, verdict) = match (header.delete_horizon(), self.marker_retention_ms) {
            (Some(horizon), _) if horizon > self.now_ms => (horizon, Verdict::Keep),
            (None, Some(retention_ms)) => {
                let (attributes, horizon) =
                    (header.attributes | BatchHeader::DELETE_HORIZON, self.now_ms.saturating_add(retention_ms));
                (horizon, Verdict::Rewrite(BatchHeader { attributes, base_timestamp: horizon, ..*header }))
            }
            _ => return Verdict::Drop,
        };
        self.next_horizon_ms = self.next_horizon_ms.min(horizon);
        verdict
    }

    fn judge_records(&mut self, batch: &Batch<'_>) -> Result<Verdict, BatchError> {
        let header = &batch.header;
        let (mut count, mut tombstones, mut first_timestamp, mut max_timestamp) = (0, false, None, NO_TIMESTAMP);
        match self.treatment(header) {
            Treatment::KeepWhole => return Ok(Verdict::Keep),
            Treatment::DropWhole => {}
            Treatment::ByKey => batch.for_each(|record| {
                if self.keeps(&record, header) {
                    count += 1;
                    tombstones |= record.value.is_none();
                    first_timestamp.get_or_insert(record.timestamp(header));
                    max_timestamp = max_timestamp.max(record.timestamp(header));
                }
            })?,
        }
        let Some(first_timestamp) = first_timestamp else {
            let stays =
                self.producers_last.contains(&header.base_offset) || header.next_offset() == self.last_batch_end;
            return Ok(match stays {
                true if header.count == 0 => Verdict::Keep,
                true => Verdict::Empty,
                false => Verdict::Drop,
            });
        };
        // The horizon holds for the whole batch, and a tombstone past `end` has not yet removed what came before it.
        let new_horizon = self.now_ms.saturating_add(self.settings.delete_retention_ms);
        let horizon = header
            .delete_horizon()
            .or((header.next_offset() <= self.end).then_some(new_horizon))
            .filter(|_| tombstones);
        self.next_horizon_ms = self.next_horizon_ms.min(horizon.unwrap_or(i64::MAX));
        if count == header.count && horizon == header.delete_horizon() {
            return Ok(Verdict::Keep);
        }
        let flag = if horizon.is_some() { BatchHeader::DELETE_HORIZON } else { 0 };
        Ok(Verdict::Rewrite(BatchHeader {
            attributes: header.attributes & !BatchHeader::DELETE_HORIZON | flag,
            base_timestamp: horizon.unwrap_or(first_timestamp),
            max_timestamp,
            ..*header
        }))
    }

    /// What stays of the batch.
    pub fn sift<'a>(&mut self, batch: Batch<'a>) -> Result<Option<Batch<'a>>, BatchError> {
        let old = batch.header;
        Ok(match self.judge(&batch)? {
            Verdict::Keep => Some(batch),
            Verdict::Drop => None,
            Verdict::Empty => {
                let attributes = old.attributes & !BatchHeader::DELETE_HORIZON;
                Some(BatchBuilder::like(BatchHeader { attributes, base_timestamp: NO_TIMESTAMP, ..old }).finish())
            }
            Verdict::Rewrite(new) => {
                let mut builder = BatchBuilder::like(new);
                batch.for_each(|record| {
                    if self.keeps(&record, &old) {
                        let timestamp_delta = record.timestamp(&old).wrapping_sub(new.base_timestamp);
                        builder.copy(Record { timestamp_delta, ..record });
                    }
                })?;
                Some(builder.compress(old.codec()?, &self.settings)?)
            }
        })
    }
}
