//! Finds a record by its timestamp in a log that may have tiered segments. The answer is as exact as in a local log.

use std::sync::{Arc, LazyLock};

use tokio::time::{Instant, timeout_at};

use super::format::{Block, part_key};
use super::{RemoteReadError, RemoteReader, RemoteReads, SegmentError};
use crate::blocking::BlockingPool;
use crate::log::{Log, LogError, RemoteSegment, TimestampAndOffset, find_in_batch, max_timestamp_from};
use crate::memory::DecompressionMemory;
use crate::protocol::Offset;
use crate::record::{BatchError, NO_TIMESTAMP, WorkClass, run_within_budget};

/// This many blocks are searched at once in the process. Each search holds the buffers that decompress a batch.
const MAX_CONCURRENT_SEARCHES: usize = 2;

static SEARCH_POOL: LazyLock<BlockingPool> = LazyLock::new(|| BlockingPool::new(MAX_CONCURRENT_SEARCHES));

type SearchResult = Result<Option<TimestampAndOffset>, RemoteReadError>;

#[derive(Clone, Copy)]
pub enum TimeQuery {
    /// Does what `Log::search_by_time` does.
    AtOrAfter(i64),
    /// Does what `Log::search_max_timestamp` does.
    MaxTimestamp,
}

/// Searches the whole log. Fails with `NotDownloaded` if the search still waits for the store at `deadline`.
pub async fn search_log(
    reader: Option<&RemoteReader>,
    log: &Log,
    query: TimeQuery,
    memory: DecompressionMemory<'_>,
    deadline: Instant,
) -> SearchResult {
    let Some(reader) = reader else { return search_without_store(log, query, memory).await };
    let mut reads = RemoteReads::new(reader);
    loop {
        match reads.search(log, query, memory).await {
            Err(RemoteReadError::NotDownloaded) => reads.start_downloads(),
            result => return result,
        }
        timeout_at(deadline, reads.wait()).await.map_err(|_| RemoteReadError::NotDownloaded)?;
    }
}

/// Searches a log of a broker that has no store. This fails if the broker once had one, and has left records there.
pub async fn search_without_store(log: &Log, query: TimeQuery, memory: DecompressionMemory<'_>) -> SearchResult {
    let log_start_offset = log.offset_snapshot().log_start_offset;
    if let Some(segment) = log.remote_segment_at(log_start_offset)
        && log_start_offset < log.local_log_start_offset()
    {
        return Err(LogError::Remote(segment.into()).into());
    }
    match query {
        TimeQuery::AtOrAfter(timestamp) => Ok(log.search_by_time(timestamp, memory).await?),
        TimeQuery::MaxTimestamp => Ok(log.search_max_timestamp(memory).await?),
    }
}

impl RemoteReads<'_> {
    /// Searches the whole log, without waiting for the store.
    pub async fn search(&mut self, log: &Log, query: TimeQuery, memory: DecompressionMemory<'_>) -> SearchResult {
        loop {
            let local_start = log.local_log_start_offset();
            let found = match query {
                TimeQuery::AtOrAfter(timestamp) => self.find_first(log, timestamp, local_start, memory).await?,
                TimeQuery::MaxTimestamp => self.find_latest(log, local_start, memory).await?,
            };
            // A segment that has left the disk during the search may have been missed in both parts.
            let may_have_missed_segment = log.local_log_start_offset() != local_start
                && found.is_none_or(|found| found.offset >= local_start || matches!(query, TimeQuery::MaxTimestamp));
            if !may_have_missed_segment {
                return Ok(found);
            }
        }
    }

    async fn find_first(
        &mut self,
        log: &Log,
        timestamp: i64,
        local_start: Offset,
        memory: DecompressionMemory<'_>,
    ) -> SearchResult {
        let mut offset = log.offset_snapshot().log_start_offset;
        while offset < local_start
            && let Some(segment) = log.remote_segment_reaching_time(timestamp, offset)
            && segment.base_offset < local_start
        {
            if let Some(found) = self.search_segment(&segment, timestamp, offset, memory).await? {
                return Ok(Some(found));
            }
            offset = segment.next_offset;
        }
        Ok(log.search_by_time(timestamp, memory).await?)
    }

    /// Returns the segment's first record from `min_offset` on whose timestamp is at least `timestamp`.
    async fn search_segment(
        &mut self,
        segment: &RemoteSegment,
        timestamp: i64,
        min_offset: Offset,
        memory: DecompressionMemory<'_>,
    ) -> SearchResult {
        let index = self.index(segment)?;
        for entry in index.blocks_from(min_offset) {
            if entry.max_timestamp < timestamp {
                continue;
            }
            let block = self.block(segment, *entry)?;
            let search = |class| search_block(&block, timestamp, min_offset, class);
            let found = run_within_budget(&SEARCH_POOL, memory, search).await;
            if let Some(found) = found.map_err(|_| self.undecodable(segment, &block))? {
                self.finish_block(segment, &block);
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    async fn find_latest(&mut self, log: &Log, local_start: Offset, memory: DecompressionMemory<'_>) -> SearchResult {
        let remote_max = self.max_remote_timestamp(log, local_start, memory).await?;
        let local = log.search_max_timestamp(memory).await?;
        if remote_max < 0 || local.is_some_and(|local| local.timestamp > remote_max) {
            return Ok(local);
        }
        self.find_first(log, remote_max, local_start, memory).await
    }

    /// Returns the largest timestamp of the records that are not deleted, in the segments that begin before
    /// `local_start`. Only the block at the log start offset can have deleted records, and has to be looked into.
    async fn max_remote_timestamp(
        &mut self,
        log: &Log,
        local_start: Offset,
        memory: DecompressionMemory<'_>,
    ) -> Result<i64, RemoteReadError> {
        let log_start = log.offset_snapshot().log_start_offset;
        let mut segments = log.remote_segments();
        segments
            .retain(|segment| log_start < local_start.min(segment.next_offset) && segment.base_offset < local_start);
        let Some((first, later_segments)) = segments.split_first() else { return Ok(NO_TIMESTAMP) };

        let index = self.index(first)?;
        let later_blocks = index.blocks_from(log_start).iter().skip(1);
        let later_timestamps = later_blocks
            .map(|block| block.max_timestamp)
            .chain(later_segments.iter().map(|segment| segment.max_timestamp));
        let later_max = later_timestamps.max().unwrap_or(NO_TIMESTAMP);

        let block = self.block_at(first, log_start)?;
        let scan = |class| max_timestamp_in_block(&block, log_start, class);
        let first_max = run_within_budget(&SEARCH_POOL, memory, scan).await;
        Ok(later_max.max(first_max.map_err(|_| self.undecodable(first, &block))?))
    }

    /// Returns the error for a block whose checksum is right, and whose records cannot be decoded.
    fn undecodable(&self, segment: &RemoteSegment, block: &Block) -> Arc<SegmentError> {
        self.damaged(part_key(segment.id, block.entry.part))
    }
}

fn search_block(
    block: &Block,
    timestamp: i64,
    min_offset: Offset,
    class: WorkClass,
) -> Result<Option<TimestampAndOffset>, BatchError> {
    for batch in block.batches() {
        let may_hold_record = batch.header.max_timestamp >= timestamp && batch.header.last_offset() >= min_offset;
        if may_hold_record && let Some(found) = find_in_batch(&block.batch(&batch), timestamp, min_offset, class)? {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

/// Returns the largest timestamp of the block's records from `min_offset` on.
fn max_timestamp_in_block(block: &Block, min_offset: Offset, class: WorkClass) -> Result<i64, BatchError> {
    let mut max_timestamp = NO_TIMESTAMP;
    for batch in block.batches() {
        if batch.header.record_count == 0 || batch.header.last_offset() < min_offset {
            continue;
        }
        let is_partly_deleted = batch.header.base_offset < min_offset;
        let timestamp = if is_partly_deleted {
            max_timestamp_from(&block.batch(&batch), min_offset, class)?
        } else {
            batch.header.max_timestamp
        };
        max_timestamp = max_timestamp.max(timestamp);
    }
    Ok(max_timestamp)
}
