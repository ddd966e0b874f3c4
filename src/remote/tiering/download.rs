//! Downloads the index and the blocks of a tiered segment, and checks them. Nothing here is cached.

use std::pin::pin;

use futures_util::{Stream, StreamExt, stream};

use super::SegmentError;
use super::format::{Block, BlockEntry, SegmentIndex, index_key, part_key};
use crate::log::{ObjectId, RemoteSegment};
use crate::record::Batch;
use crate::remote::Store;

/// A read of a whole segment downloads this many parts at once.
const CONCURRENT_PARTS: usize = 4;

async fn download_index(store: &Store, id: ObjectId) -> Result<SegmentIndex, SegmentError> {
    let key = index_key(id);
    let bytes = store.get(&key).await.map_err(|error| SegmentError::from_download(key, error))?;
    SegmentIndex::decode(id, &bytes)
}

/// Downloads a segment's index, and checks that it covers the offsets that the metadata log gives the segment.
pub(super) async fn download_index_of(store: &Store, segment: &RemoteSegment) -> Result<SegmentIndex, SegmentError> {
    let index = download_index(store, segment.id).await?;
    if index.offsets() != (segment.base_offset..segment.next_offset) {
        return Err(SegmentError::Damaged { key: index_key(segment.id) });
    }
    Ok(index)
}

pub(super) async fn download_block(store: &Store, id: ObjectId, entry: BlockEntry) -> Result<Block, SegmentError> {
    let key = part_key(id, entry.part);
    let bytes = store.get_range(&key, entry.byte_range()).await;
    Block::decode(id, entry, bytes.map_err(|error| SegmentError::from_download(key, error))?)
}

/// Downloads the part that has these blocks.
async fn download_part(store: &Store, id: ObjectId, entries: Vec<BlockEntry>) -> Result<Vec<Block>, SegmentError> {
    let key = part_key(id, entries[0].part);
    let bytes = store.get(&key).await.map_err(|error| SegmentError::from_download(key.clone(), error))?;

    let mut blocks = Vec::new();
    for entry in entries {
        let range = entry.byte_range();
        if range.end > bytes.len() as u64 {
            return Err(SegmentError::Damaged { key });
        }
        blocks.push(Block::decode(id, entry, bytes.slice(range.start as usize..range.end as usize))?);
    }
    Ok(blocks)
}

/// Yields the blocks of each part, in order.
fn download_parts(
    store: &Store,
    id: ObjectId,
    index: SegmentIndex,
) -> impl Stream<Item = Result<Vec<Block>, SegmentError>> {
    let parts = index.blocks.chunk_by(|left, right| left.part == right.part);
    let downloads: Vec<_> = parts.map(|entries| download_part(store, id, entries.to_vec())).collect();
    stream::iter(downloads).buffered(CONCURRENT_PARTS)
}

/// Reads all objects of a tiered segment back, and checks them. Returns the size of the segment's batches.
pub async fn verify_segment(store: &Store, id: ObjectId) -> Result<u64, SegmentError> {
    let index = download_index(store, id).await?;
    let size = index.batch_bytes().into();

    let mut parts = pin!(download_parts(store, id, index));
    while let Some(blocks) = parts.next().await {
        blocks?;
    }
    Ok(size)
}

/// Visits every batch of a tiered segment in order, until `visit` fails.
pub async fn visit_segment<E: From<SegmentError>>(
    store: &Store,
    segment: &RemoteSegment,
    mut visit: impl FnMut(&Batch<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let index = download_index_of(store, segment).await?;
    let mut parts = pin!(download_parts(store, segment.id, index));
    while let Some(blocks) = parts.next().await {
        for block in blocks? {
            for batch in block.batches() {
                visit(&block.batch(&batch))?;
            }
        }
    }
    Ok(())
}
