//! One request's use of the cache. No read here waits, so a request can serve its other partitions meanwhile.
//!
//! A request works in *passes*. It tries each of its reads, and those that miss the cache fail with `NotDownloaded`.
//! It then calls `start_downloads`, and either answers with what it has, or calls `wait` and begins another pass.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::select_all;
use tokio::sync::watch;

use super::cache::{Cache, Content, Item, Lookup, MAX_READ_AHEAD_BYTES};
use super::format::{BLOCK_BYTES, Block, BlockEntry, SegmentIndex, index_key};
use super::{RemoteReadError, RemoteReader, SegmentError};
use crate::log::{Log, RemoteSegment};
use crate::protocol::Offset;

/// A request starts no download while it has this many bytes downloading or partly read. Its other partitions wait for
/// their turn, so that a consumer of many partitions does not evict its own blocks or keep other consumers out.
const MAX_BYTES_IN_USE: usize = 8 << 20;
/// A small block counts as this large, both against that limit and when reading ahead.
const MIN_COUNTED_BYTES: usize = 256 << 10;
/// A request that could not queue its download tries again after this long.
const FULL_QUEUE_PAUSE: Duration = Duration::from_millis(100);

/// The reads of tiered segments that one request makes.
pub struct RemoteReads<'a> {
    reader: &'a RemoteReader,
    pass: Pass,
    /// The downloads that the last pass needed. The cache keeps their results until the next pass has ended.
    awaited: Vec<watch::Receiver<bool>>,
}

/// What the current pass has found.
#[derive(Default)]
struct Pass {
    /// The items that are queued or downloading already.
    requested: Vec<Item>,
    /// The first of the items that nobody has asked for yet.
    missing: Vec<Item>,
    /// Whether a read has to go without its download for now.
    has_postponed_reads: bool,
    bytes_in_use: usize,
    read_aheads: Vec<ReadAhead>,
}

/// A consumer has finished a block, and will probably continue at `offset`.
struct ReadAhead {
    log: Arc<Log>,
    offset: Offset,
    bytes: usize,
}

/// Returns how much an item counts. An index stands for the block that will be wanted next.
fn counted_bytes(item: &Item) -> usize {
    let bytes = match item {
        Item::Index(segment) => BLOCK_BYTES.min(segment.size as usize),
        Item::Block(_, block) => block.batch_bytes as usize,
    };
    bytes.max(MIN_COUNTED_BYTES)
}

impl<'a> RemoteReads<'a> {
    pub fn new(reader: &'a RemoteReader) -> Self {
        Self { reader, pass: Pass::default(), awaited: Vec::new() }
    }

    pub(super) fn index(&mut self, segment: &RemoteSegment) -> Result<Arc<SegmentIndex>, RemoteReadError> {
        match self.get(Item::Index(*segment))? {
            Content::Index(index) => Ok(index),
            Content::Block(_) => unreachable!("an index was asked for"),
        }
    }

    pub(super) fn block(&mut self, segment: &RemoteSegment, entry: BlockEntry) -> Result<Arc<Block>, RemoteReadError> {
        match self.get(Item::Block(segment.id, entry))? {
            Content::Block(block) => Ok(block),
            Content::Index(_) => unreachable!("a block was asked for"),
        }
    }

    /// Returns the segment's block that covers `offset`, or its first block if the segment begins later.
    pub(super) fn block_at(&mut self, segment: &RemoteSegment, offset: Offset) -> Result<Arc<Block>, RemoteReadError> {
        let known = self.reader.cache.lock().find_block(segment.id, offset.max(segment.base_offset));
        let entry = match known {
            Some(entry) => entry,
            None => {
                let index = self.index(segment)?;
                *index.blocks_from(offset).first().ok_or_else(|| self.damaged(index_key(segment.id)))?
            }
        };
        self.block(segment, entry)
    }

    fn get(&mut self, item: Item) -> Result<Content, RemoteReadError> {
        let lookup = self.reader.cache.lock().get(&item, Instant::now());
        let pass = &mut self.pass;
        match lookup {
            Lookup::Ready(content) => return Ok(content),
            Lookup::Failed(error) => return Err(error.into()),
            Lookup::Requested => {
                pass.bytes_in_use += counted_bytes(&item);
                pass.requested.push(item);
            }
            Lookup::Missing if pass.missing.len() < MAX_BYTES_IN_USE / MIN_COUNTED_BYTES => pass.missing.push(item),
            Lookup::Missing => pass.has_postponed_reads = true,
        }
        Err(RemoteReadError::NotDownloaded)
    }

    /// Logs that an object is damaged although its checksum is right, and returns the error.
    pub(super) fn damaged(&self, key: String) -> Arc<SegmentError> {
        let error = SegmentError::Damaged { key };
        self.reader.log_failure(&error);
        error.into()
    }

    /// Records that the client will come back for more of this block.
    pub(super) fn keep_block(&mut self, segment: &RemoteSegment, block: &Block) {
        self.pass.bytes_in_use += counted_bytes(&Item::Block(segment.id, block.entry));
    }

    /// Lets the block give way to others. Returns how far to read ahead of a consumer that has finished it.
    pub(super) fn finish_block(&mut self, segment: &RemoteSegment, block: &Block) -> usize {
        self.reader.cache.lock().finish(&Item::Block(segment.id, block.entry))
    }

    /// Finishes a block that a consumer has read to its end, and has the following blocks downloaded.
    pub(super) fn finish_block_and_read_ahead(&mut self, log: &Arc<Log>, segment: &RemoteSegment, block: &Block) {
        let bytes = self.finish_block(segment, block);
        if self.pass.read_aheads.len() < MAX_READ_AHEAD_BYTES / MIN_COUNTED_BYTES {
            self.pass.read_aheads.push(ReadAhead { log: log.clone(), offset: block.entry.next_offset, bytes });
        }
    }

    /// Records that the pass has stopped before its last partition. It then does not know which blocks its client
    /// has in use, so it starts one download at most, and none while it knows of such a block.
    pub fn stop_pass_early(&mut self) {
        let max_downloads = if self.pass.bytes_in_use == 0 { 1 } else { 0 };
        if !self.pass.missing.is_empty() {
            self.pass.missing.truncate(max_downloads);
            self.pass.has_postponed_reads = true;
        }
    }

    /// Ends the pass, and starts the downloads that its reads have missed, as far as the request's limit allows.
    pub fn start_downloads(&mut self) {
        let mut pass = std::mem::take(&mut self.pass);
        let now = Instant::now();
        for item in pass.missing {
            if pass.bytes_in_use >= MAX_BYTES_IN_USE {
                pass.has_postponed_reads = true;
                break;
            }
            pass.bytes_in_use += counted_bytes(&item);
            pass.requested.push(item);
        }

        let mut cache = self.reader.cache.lock();
        self.awaited = pass.requested.into_iter().filter_map(|item| cache.request(item, now)).collect();
        drop(cache);

        // Reading ahead would keep the turn with the partitions that have just had it.
        if !pass.has_postponed_reads {
            for read_ahead in pass.read_aheads {
                read_ahead.start(self.reader, now);
            }
        }
        self.reader.notify_if_queued();
    }

    /// Waits until another pass may get further than the last one.
    pub async fn wait(&mut self) {
        if self.awaited.is_empty() {
            return tokio::time::sleep(FULL_QUEUE_PAUSE).await;
        }
        let ends = self.awaited.iter_mut().map(|has_ended| Box::pin(wait_for_end(has_ended)));
        let ends: Vec<_> = ends.collect();
        select_all(ends).await;
    }
}

async fn wait_for_end(has_ended: &mut watch::Receiver<bool>) {
    // An error means that the entry is gone, which ends the wait too.
    let _ = has_ended.wait_for(|has_ended| *has_ended).await;
}

impl Drop for RemoteReads<'_> {
    fn drop(&mut self) {
        // The entries that the request has finished or waited for can now give way to queued ones.
        self.awaited.clear();
        self.reader.notify_if_queued();
    }
}

impl ReadAhead {
    /// Queues the blocks that follow, across the ends of segments. The distance doubles with each block that the
    /// consumer goes on to finish, so little is wasted on a consumer that stops.
    fn start(mut self, reader: &RemoteReader, now: Instant) {
        let next_bytes = (2 * self.bytes).min(MAX_READ_AHEAD_BYTES);
        while self.bytes > 0
            && self.offset < self.log.local_log_start_offset()
            && let Some(segment) = self.log.remote_segment_at(self.offset)
        {
            self.queue_segment(&mut reader.cache.lock(), segment, next_bytes, now);
            self.offset = segment.next_offset;
        }
    }

    /// Queues the blocks of one segment, or its index if that is still missing, and takes their size from `bytes`.
    fn queue_segment(&mut self, cache: &mut Cache, segment: RemoteSegment, next_bytes: usize, now: Instant) {
        let index_item = Item::Index(segment);
        let index = match cache.peek(&index_item, now) {
            Lookup::Ready(Content::Index(index)) => index,
            lookup => {
                if let Lookup::Missing = lookup {
                    cache.read_ahead(index_item, next_bytes, now);
                }
                self.bytes = self.bytes.saturating_sub(MIN_COUNTED_BYTES.max(segment.size as usize));
                return;
            }
        };
        // Readers that find their blocks never ask for the index, which would so keep counting as read ahead.
        cache.get(&index_item, now);

        for block in index.blocks_from(self.offset) {
            let item = Item::Block(segment.id, *block);
            let is_refused =
                matches!(cache.peek(&item, now), Lookup::Missing) && !cache.read_ahead(item, next_bytes, now);
            self.bytes = if is_refused { 0 } else { self.bytes.saturating_sub(counted_bytes(&item)) };
            if self.bytes == 0 {
                return;
            }
        }
    }
}
