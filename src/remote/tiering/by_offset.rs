//! Reads tiered segments by offset: whole batches from one block.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::format::{BatchInBlock, Block};
use super::{RemoteReadError, RemoteReads};
use crate::log::{IsolationLevel, Log, LogReadInfo, ReadLimit, RemoteSegment, batch_has_record_from};
use crate::protocol::{Offset, Records};
use crate::record::WorkClass;

/// What a fetch finds in a tiered segment.
pub enum RemoteFetch {
    Records(LogReadInfo),
    /// There is no record before this offset, so the fetch has to read from there.
    ContinueAt(Offset),
}

/// The batches of a block that a read returns.
struct BatchSelection {
    bytes: Range<usize>,
    next_offset: Offset,
}

impl RemoteReads<'_> {
    /// Does what `Log::read` does, for an offset at which that has failed with `LogError::Remote`.
    pub fn read(
        &mut self,
        log: &Arc<Log>,
        segment: &RemoteSegment,
        offset: Offset,
        limit: ReadLimit,
    ) -> Result<RemoteFetch, RemoteReadError> {
        let block = self.block_at(segment, offset)?;
        // Some clients never get past a response whose batches have no record for them.
        let Some(first) = block.batches().find(|batch| has_record_from(&block, batch, offset)) else {
            self.finish_block(segment, &block);
            return Ok(RemoteFetch::ContinueAt(block.entry.next_offset));
        };

        let offsets = offset.max(first.header.base_offset)..Offset::MAX;
        Ok(RemoteFetch::Records(self.read_block(log, segment, &block, offsets, limit)))
    }

    /// Does what `Log::read_batches` does, for offsets at which that has failed with `LogError::Remote`.
    pub fn read_batches(
        &mut self,
        log: &Arc<Log>,
        segment: &RemoteSegment,
        offsets: Range<Offset>,
        limit: ReadLimit,
    ) -> Result<LogReadInfo, RemoteReadError> {
        let block = self.block_at(segment, offsets.start)?;
        let mut read = self.read_block(log, segment, &block, offsets.clone(), limit);

        let headers = block.batches().map(|batch| batch.header);
        let headers = headers.skip_while(|header| header.last_offset() < offsets.start);
        read.batches = headers.take_while(|header| header.base_offset < read.next_offset).collect();
        Ok(read)
    }

    /// Returns the batches from `offset` to the end of its block, and the offset at which the next block begins. This
    /// is for a reader that may well stop there, so nothing is kept or read ahead for it.
    pub fn read_rest_of_block(
        &mut self,
        segment: &RemoteSegment,
        offset: Offset,
    ) -> Result<(Bytes, Offset), RemoteReadError> {
        let block = self.block_at(segment, offset)?;
        self.finish_block(segment, &block);

        let end = block.entry.batch_bytes as usize;
        let first = block.batches().find(|batch| batch.header.last_offset() >= offset);
        let start = first.map_or(end, |batch| batch.bytes.start);
        Ok((block.bytes_for_response(start..end), block.entry.next_offset))
    }

    fn read_block(
        &mut self,
        log: &Arc<Log>,
        segment: &RemoteSegment,
        block: &Block,
        offsets: Range<Offset>,
        limit: ReadLimit,
    ) -> LogReadInfo {
        let mut read = log.empty_read(offsets.start, limit.isolation);
        let end_offset = offsets.end.min(read.offset_snapshot.end(limit.isolation));
        let selection = select_batches(block, offsets.start..end_offset, limit);

        if selection.next_offset >= block.entry.next_offset {
            self.finish_block_and_read_ahead(log, segment, block);
        } else {
            self.keep_block(segment, block);
        }

        if limit.isolation == IsolationLevel::Committed && !selection.bytes.is_empty() {
            read.aborted_txns = block.aborted_txns(offsets.start..selection.next_offset);
        }
        read.records = Records::Bytes(block.bytes_for_response(selection.bytes));
        read.next_offset = selection.next_offset;
        read.has_more = selection.next_offset < end_offset;
        read
    }
}

fn has_record_from(block: &Block, batch: &BatchInBlock, offset: Offset) -> bool {
    if batch.header.record_count == 0 || batch.header.last_offset() < offset {
        return false;
    }
    // A batch that is too large for a worker, or that cannot be decoded, is left for the client to judge.
    batch_has_record_from(&block.batch(batch), offset, WorkClass::Inline).unwrap_or(true)
}

/// Selects the batches that have some of these offsets, as far as they fit into the limit.
fn select_batches(block: &Block, offsets: Range<Offset>, limit: ReadLimit) -> BatchSelection {
    let mut selection = BatchSelection { bytes: 0..0, next_offset: block.entry.next_offset };
    for batch in block.batches().skip_while(|batch| batch.header.last_offset() < offsets.start) {
        let is_first = selection.bytes.is_empty();
        let start = if is_first { batch.bytes.start } else { selection.bytes.start };
        let fits = batch.bytes.end - start <= limit.max_bytes || (is_first && limit.at_least_one);
        if !fits || batch.header.base_offset >= offsets.end {
            selection.next_offset = batch.header.base_offset;
            break;
        }
        selection.bytes = start..batch.bytes.end;
    }
    selection
}
