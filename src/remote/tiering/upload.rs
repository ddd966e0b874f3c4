//! Uploads some of a log's offsets as one tiered segment.

use std::ops::Range;
use std::sync::Arc;

use bytes::{BufMut, BytesMut};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::{JoinSet, block_in_place};

use super::format::{BLOCK_BYTES, BlockEntry, SegmentIndex, index_key, part_key};
use crate::blocking::Blocking;
use crate::log::{AbortedTxn, IsolationLevel, Log, LogError, LogReadInfo, NotLeader, ObjectId, ReadLimit};
use crate::protocol::{Offset, Records};
use crate::record::NO_TIMESTAMP;
use crate::remote::{MAX_OBJECT_BYTES, Store, StoreError};

/// This many parts are being filled or uploaded at once, by all uploads together.
const PART_BUFFERS: usize = 2;
/// A read for `read_committed` also finds the aborted transactions.
const BLOCK_LIMIT: ReadLimit =
    ReadLimit { isolation: IsolationLevel::Committed, max_bytes: BLOCK_BYTES, at_least_one: true };

#[derive(Debug, thiserror::Error)]
pub(super) enum UploadError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// The memory for parts. It is allocated when it is first needed, and reused until this is dropped.
#[derive(Clone)]
pub(super) struct PartBuffers {
    permits: Arc<Semaphore>,
    spare: Arc<Mutex<Vec<BytesMut>>>,
}

struct PartBuffer {
    bytes: BytesMut,
    _permit: OwnedSemaphorePermit,
}

impl PartBuffers {
    pub fn new() -> Self {
        Self { permits: Arc::new(Semaphore::new(PART_BUFFERS)), spare: Arc::default() }
    }

    async fn take(&self) -> PartBuffer {
        let permit = self.permits.clone().acquire_owned().await.expect("the semaphore is never closed");
        let bytes = self.spare.lock().pop().unwrap_or_else(|| BytesMut::with_capacity(MAX_OBJECT_BYTES));
        PartBuffer { bytes, _permit: permit }
    }

    /// Uploads a part, and keeps its memory for the next one unless a large batch has made it grow.
    async fn upload(self, store: Store, key: String, buffer: PartBuffer) -> Result<(), StoreError> {
        let PartBuffer { bytes, _permit } = buffer;
        let content = bytes.freeze();
        store.put(&key, content.clone()).await?;

        if let Ok(mut bytes) = content.try_into_mut()
            && bytes.capacity() <= MAX_OBJECT_BYTES
        {
            bytes.clear();
            self.spare.lock().push(bytes);
        }
        Ok(())
    }
}

/// Uploads the batches that have some of these offsets, and then their index, which it returns. The offsets must be
/// below the last stable offset.
pub(super) async fn upload_segment(
    store: &Store,
    buffers: &PartBuffers,
    log: &Log,
    offsets: Range<Offset>,
    id: ObjectId,
) -> Result<SegmentIndex, UploadError> {
    let mut index = SegmentIndex { blocks: Vec::new() };
    let mut uploads = JoinSet::new();
    let mut part = 0;
    let mut buffer = buffers.take().await;
    let mut offset = offsets.start;

    while offset < offsets.end {
        let block = block_in_place(|| read_block(log, offset..offsets.end))?;
        let size = block.records.len() + block.aborted_txns.len() * AbortedTxn::BYTES;
        if !buffer.bytes.is_empty() && buffer.bytes.len() + size > MAX_OBJECT_BYTES {
            uploads.spawn(buffers.clone().upload(store.clone(), part_key(id, part), buffer));
            part += 1;
            buffer = buffers.take().await;
            while let Some(ended) = uploads.try_join_next() {
                ended.expect("an upload panicked")?;
            }
        }

        let entry = block_in_place(|| append_block(&mut buffer.bytes, part, offset, &block))?;
        offset = entry.next_offset;
        index.blocks.push(entry);
    }

    uploads.spawn(buffers.clone().upload(store.clone(), part_key(id, part), buffer));
    while let Some(ended) = uploads.join_next().await {
        ended.expect("an upload panicked")?;
    }
    store.put(&index_key(id), index.encode()).await?;
    Ok(index)
}

/// Reads the batches of the block that begins at these offsets. The read checks them, and repairs any damage.
fn read_block(log: &Log, offsets: Range<Offset>) -> Result<LogReadInfo, LogError> {
    let mut read = log.read_batches(offsets.clone(), BLOCK_LIMIT, Blocking::Allowed)?;
    // Only a leader that has stepped down can have lost offsets that were stable.
    if read.offset_snapshot.last_stable_offset < offsets.end {
        return Err(NotLeader.into());
    }
    // Compaction may have left no batch among the last offsets.
    read.next_offset = if read.records.is_empty() { offsets.end } else { read.next_offset.min(offsets.end) };
    Ok(read)
}

/// Appends a block to a part, and returns its entry for the index. This blocks on the disk.
fn append_block(
    buffer: &mut BytesMut,
    part: u32,
    base_offset: Offset,
    block: &LogReadInfo,
) -> Result<BlockEntry, LogError> {
    let position = buffer.len();
    match &block.records {
        Records::Bytes(bytes) => buffer.put_slice(bytes),
        Records::File(range) => {
            buffer.resize(position + range.len(), 0);
            range.peek(&mut buffer[position..])?;
        }
    }
    for txn in &block.aborted_txns {
        buffer.put_slice(&txn.to_bytes());
    }

    let batches_with_records = block.batches.iter().filter(|batch| batch.record_count > 0);
    Ok(BlockEntry {
        base_offset,
        next_offset: block.next_offset,
        max_timestamp: batches_with_records.map(|batch| batch.max_timestamp).max().unwrap_or(NO_TIMESTAMP),
        part,
        position: position as u32,
        batch_bytes: block.records.len() as u32,
        size: (buffer.len() - position) as u32,
        crc: crc32c::crc32c(&buffer[position..]),
    })
}
