//! Decides which blocks and indexes are downloaded, and which are kept. It is given the time, and does no I/O.
//!
//! An entry is queued, then downloading, and then ready or failed. It takes its room when its download starts, so the
//! limit covers the downloads too. The queue is served in order, and its first entry waits until there is room.
//!
//! More readers than fit therefore take turns, and do not evict each other's blocks before these are read. An entry
//! stays while a request waits for it, and otherwise until it has been read to its end or `PROTECTION` has passed.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::SegmentError;
use super::format::{BLOCK_BYTES, Block, BlockEntry, SegmentIndex};
use crate::log::{ObjectId, RemoteSegment};
use crate::protocol::Offset;

/// All entries have this much room. A larger block takes all of it.
const CAPACITY_BYTES: usize = 16 << 20;
/// Blocks that no reader has asked for yet may take this much.
pub(super) const MAX_READ_AHEAD_BYTES: usize = 8 << 20;
/// Each entry takes at least this much room, which limits their number.
const MIN_ENTRY_BYTES: usize = 16 << 10;
/// The limit on all entries, including the queued and the failed ones.
const MAX_ENTRIES: usize = 4096;
const MAX_CONCURRENT_DOWNLOADS: usize = 16;

/// A block that has not been read to its end is not evicted for this long after it has arrived.
const PROTECTION: Duration = Duration::from_secs(2);
/// Readers are told of a failed download for this long, and only then is it tried again.
const RETRY_BACKOFF: Duration = Duration::from_secs(1);
/// An entry that nobody has used for this long is removed.
const MAX_IDLE: Duration = Duration::from_secs(10);

/// Something that can be downloaded.
#[derive(Clone, Copy)]
pub(super) enum Item {
    Index(RemoteSegment),
    Block(ObjectId, BlockEntry),
}

/// Blocks are ordered by their ends, so that the block of an offset can be found even if its index has been evicted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Index(ObjectId),
    Block { segment: ObjectId, next_offset: Offset },
}

impl Item {
    fn key(&self) -> Key {
        match self {
            Self::Index(segment) => Key::Index(segment.id),
            Self::Block(segment, block) => Key::Block { segment: *segment, next_offset: block.next_offset },
        }
    }

    fn segment_id(&self) -> ObjectId {
        match self {
            Self::Index(segment) => segment.id,
            Self::Block(segment, _) => *segment,
        }
    }

    /// Returns the room that the item takes.
    fn size(&self) -> usize {
        let size = match self {
            // Any two neighbouring blocks together exceed `BLOCK_BYTES`.
            Self::Index(segment) => 2 * (segment.size as usize).div_ceil(BLOCK_BYTES) * size_of::<BlockEntry>(),
            Self::Block(_, block) => block.size as usize,
        };
        size.clamp(MIN_ENTRY_BYTES, CAPACITY_BYTES)
    }
}

#[derive(Clone)]
pub(super) enum Content {
    Index(Arc<SegmentIndex>),
    Block(Arc<Block>),
}

enum State {
    Queued,
    Downloading,
    Ready { content: Content, since: Instant },
    Failed { error: Arc<SegmentError>, since: Instant },
}

struct Entry {
    item: Item,
    state: State,
    /// Becomes true when the download has ended. Each receiver is a request that waits for the entry.
    has_ended: watch::Sender<bool>,
    last_used: Instant,
    /// Whether a reader has got all that it wanted of the entry.
    is_finished: bool,
    /// Whether no reader has asked for the entry yet.
    is_read_ahead: bool,
    /// How far to read ahead when a reader finishes this block, or a block of this index.
    read_ahead_bytes: usize,
}

impl Entry {
    fn is_awaited(&self) -> bool {
        self.has_ended.receiver_count() > 0
    }

    fn takes_room(&self) -> bool {
        matches!(self.state, State::Downloading | State::Ready { .. })
    }

    fn may_be_retried(&self, now: Instant) -> bool {
        matches!(self.state, State::Failed { since, .. } if now - since >= RETRY_BACKOFF)
    }

    /// Returns whether the entry may be evicted for the sake of `queued`.
    fn gives_way_to(&self, queued: &Self, now: Instant) -> bool {
        let State::Ready { since, .. } = self.state else { return false };
        let has_had_its_turn = !queued.is_read_ahead && now - since >= PROTECTION;
        !self.is_awaited() && (self.is_finished || has_had_its_turn)
    }
}

/// What the cache has of one item.
pub(super) enum Lookup {
    Ready(Content),
    Failed(Arc<SegmentError>),
    /// The item is queued or downloading.
    Requested,
    Missing,
}

#[derive(Default)]
pub(super) struct Cache {
    entries: BTreeMap<Key, Entry>,
    /// The keys of the queued entries, the oldest first.
    queue: VecDeque<Key>,
    used_bytes: usize,
    read_ahead_bytes: usize,
    running_downloads: usize,
}

impl Cache {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn has_queue(&self) -> bool {
        !self.queue.is_empty()
    }

    /// Returns the block of this segment that covers `offset`, if the cache has an entry for it.
    pub fn find_block(&self, segment: ObjectId, offset: Offset) -> Option<BlockEntry> {
        let (_, entry) = self.entries.range(Key::Block { segment, next_offset: offset + 1 }..).next()?;
        match entry.item {
            Item::Block(id, block) if id == segment && block.base_offset <= offset => Some(block),
            Item::Block(..) | Item::Index(_) => None,
        }
    }

    /// Looks an item up for a reader that needs it now.
    pub fn get(&mut self, item: &Item, now: Instant) -> Lookup {
        if let Some(entry) = self.entries.get_mut(&item.key()) {
            if entry.is_read_ahead {
                entry.is_read_ahead = false;
                self.read_ahead_bytes -= item.size();
            }
            // One look is all that a reader needs of an index.
            if let State::Ready { content: Content::Index(_), .. } = entry.state {
                entry.is_finished = true;
            }
        }
        self.peek(item, now)
    }

    /// Looks an item up for a reader that will probably need it later.
    pub fn peek(&mut self, item: &Item, now: Instant) -> Lookup {
        let Some(entry) = self.entries.get_mut(&item.key()) else { return Lookup::Missing };
        if entry.may_be_retried(now) {
            self.remove(item.key());
            return Lookup::Missing;
        }

        entry.last_used = now;
        match &entry.state {
            State::Queued | State::Downloading => Lookup::Requested,
            State::Ready { content, .. } => Lookup::Ready(content.clone()),
            State::Failed { error, .. } => Lookup::Failed(error.clone()),
        }
    }

    /// Records that a reader is done with a block. Returns how far to read ahead of that reader.
    pub fn finish(&mut self, item: &Item) -> usize {
        let Some(entry) = self.entries.get_mut(&item.key()) else { return 0 };
        entry.is_finished = true;
        entry.read_ahead_bytes
    }

    /// Queues an item unless it has an entry. The entry stays for as long as the receiver lives, which learns of the
    /// end of the download. Returns `None` if there are too many entries.
    pub fn request(&mut self, item: Item, now: Instant) -> Option<watch::Receiver<bool>> {
        if !self.entries.contains_key(&item.key()) {
            // A reader that has overtaken the read-ahead at the start of a segment keeps its distance.
            let index = self.entries.get(&Key::Index(item.segment_id()));
            let read_ahead_bytes = index.map_or(BLOCK_BYTES, |index| index.read_ahead_bytes);
            self.enqueue(item, read_ahead_bytes, now)?;
        }
        Some(self.entries.get(&item.key())?.has_ended.subscribe())
    }

    /// Queues an item that has no entry, if there is room for reading ahead, and returns whether there was. A reader
    /// that finishes the item will read `next_read_ahead_bytes` ahead.
    pub fn read_ahead(&mut self, item: Item, next_read_ahead_bytes: usize, now: Instant) -> bool {
        if self.read_ahead_bytes + item.size() > MAX_READ_AHEAD_BYTES {
            return false;
        }
        let Some(entry) = self.enqueue(item, next_read_ahead_bytes, now) else { return false };
        entry.is_read_ahead = true;
        self.read_ahead_bytes += item.size();
        true
    }

    fn enqueue(&mut self, item: Item, read_ahead_bytes: usize, now: Instant) -> Option<&mut Entry> {
        if self.entries.len() >= MAX_ENTRIES {
            return None;
        }
        self.queue.push_back(item.key());
        Some(self.entries.entry(item.key()).or_insert(Entry {
            item,
            state: State::Queued,
            has_ended: watch::Sender::new(false),
            last_used: now,
            is_finished: false,
            is_read_ahead: false,
            read_ahead_bytes,
        }))
    }

    /// Returns the next item to download, if its turn has come and room can be made for it.
    pub fn begin_download(&mut self, now: Instant) -> Option<Item> {
        while self.running_downloads < MAX_CONCURRENT_DOWNLOADS {
            let key = *self.queue.front()?;
            let has_room = self.make_room(key, now);
            let entry = self.entries.get_mut(&key)?;
            if has_room {
                entry.state = State::Downloading;
                self.used_bytes += entry.item.size();
                self.running_downloads += 1;
                self.queue.pop_front();
                return Some(entry.item);
            }
            if !entry.is_read_ahead {
                return None;
            }
            // Reading ahead must not hold up the readers behind it.
            self.queue.pop_front();
            self.remove(key);
        }
        None
    }

    /// Evicts entries until the queued entry fits, and returns whether it does. Finished entries go first.
    fn make_room(&mut self, key: Key, now: Instant) -> bool {
        loop {
            let queued = &self.entries[&key];
            if self.used_bytes + queued.item.size() <= CAPACITY_BYTES {
                return true;
            }
            let evictable = self.entries.values().filter(|entry| entry.gives_way_to(queued, now));
            let Some(evicted) = evictable.min_by_key(|entry| (!entry.is_finished, entry.last_used)) else {
                return false;
            };
            self.remove(evicted.item.key());
        }
    }

    /// Records the outcome of a download, and wakes the requests that wait for it.
    pub fn end_download(&mut self, item: &Item, outcome: Result<Content, SegmentError>, now: Instant) {
        self.running_downloads -= 1;
        let Some(entry) = self.entries.get_mut(&item.key()) else { return };
        entry.state = match outcome {
            Ok(content) => State::Ready { content, since: now },
            Err(error) => {
                self.used_bytes -= item.size();
                State::Failed { error: error.into(), since: now }
            }
        };
        entry.last_used = now;
        entry.has_ended.send_replace(true);
    }

    /// Removes the entries that are of no more use, so that a broker that nobody reads from holds nothing.
    pub fn remove_idle(&mut self, now: Instant) {
        let is_idle = |entry: &&Entry| {
            let is_in_use = entry.is_awaited() || matches!(entry.state, State::Downloading);
            entry.may_be_retried(now) || (!is_in_use && now - entry.last_used >= MAX_IDLE)
        };
        let idle: Vec<Key> = self.entries.values().filter(is_idle).map(|entry| entry.item.key()).collect();
        for key in idle {
            self.remove(key);
        }
        self.queue.retain(|key| self.entries.contains_key(key));
    }

    fn remove(&mut self, key: Key) {
        let Some(entry) = self.entries.remove(&key) else { return };
        if entry.takes_room() {
            self.used_bytes -= entry.item.size();
        }
        if entry.is_read_ahead {
            self.read_ahead_bytes -= entry.item.size();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::WriterId;

    const ID: ObjectId = ObjectId { writer: WriterId { number: 1, id: 2 }, sequence: 3, index: 4 };
    /// This many blocks fill the cache.
    const FULL: i64 = (CAPACITY_BYTES / BLOCK_BYTES) as i64;

    /// Returns the block of the full size that holds only the offset `number`.
    fn block(number: i64) -> Item {
        let entry = BlockEntry {
            base_offset: Offset(number),
            next_offset: Offset(number + 1),
            max_timestamp: 0,
            part: 0,
            position: 0,
            batch_bytes: 0,
            size: BLOCK_BYTES as u32,
            crc: 0,
        };
        Item::Block(ID, entry)
    }

    /// Completes every download that may start, and returns the numbers of their blocks.
    fn download_all(cache: &mut Cache, now: Instant) -> Vec<i64> {
        let mut numbers = Vec::new();
        while let Some(item @ Item::Block(_, entry)) = cache.begin_download(now) {
            let empty = Block::decode(ID, BlockEntry { size: 0, ..entry }, bytes::Bytes::new()).unwrap();
            cache.end_download(&item, Ok(Content::Block(empty.into())), now);
            numbers.push(entry.base_offset.0);
        }
        numbers
    }

    #[test]
    fn more_readers_than_fit_take_turns_and_each_block_is_downloaded_once() {
        let mut cache = Cache::default();
        let now = Instant::now();
        for number in (0..100).chain(0..100) {
            cache.request(block(number), now);
        }
        assert_eq!(download_all(&mut cache, now), Vec::from_iter(0..FULL));

        for number in 0..100 - FULL {
            assert!(matches!(cache.get(&block(number), now), Lookup::Ready(_)));
            cache.finish(&block(number));
            assert_eq!(download_all(&mut cache, now), [number + FULL]);
        }
    }

    #[test]
    fn an_unread_block_gives_way_after_a_while_unless_a_request_waits_for_it() {
        let mut cache = Cache::default();
        let now = Instant::now();
        let _waiting = cache.request(block(0), now);
        for number in 1..2 * FULL {
            cache.request(block(number), now);
        }
        download_all(&mut cache, now);

        assert_eq!(download_all(&mut cache, now + PROTECTION), Vec::from_iter(FULL..2 * FULL - 1));
        assert!(cache.find_block(ID, Offset(0)).is_some());
        assert!(cache.find_block(ID, Offset(1)).is_none());
    }

    #[test]
    fn reading_ahead_is_limited_and_evicts_nothing_unread() {
        let mut cache = Cache::default();
        let now = Instant::now();
        for number in 0..FULL {
            cache.request(block(number), now);
        }
        download_all(&mut cache, now);

        let queued = (FULL..100).filter(|number| cache.read_ahead(block(*number), BLOCK_BYTES, now)).count();
        assert_eq!(queued * BLOCK_BYTES, MAX_READ_AHEAD_BYTES);
        cache.request(block(200), now);
        assert_eq!(download_all(&mut cache, now + PROTECTION), [200]);
    }

    #[test]
    fn a_failure_is_reported_until_the_backoff_has_passed() {
        let mut cache = Cache::default();
        let now = Instant::now();
        let has_ended = cache.request(block(0), now).unwrap();
        let item = cache.begin_download(now).unwrap();
        cache.end_download(&item, Err(SegmentError::Missing { key: "key".into() }), now);

        assert!(*has_ended.borrow());
        assert!(matches!(cache.get(&item, now), Lookup::Failed(_)));
        assert!(matches!(cache.get(&item, now + RETRY_BACKOFF), Lookup::Missing));
        assert_eq!(cache.used_bytes, 0);
    }

    #[test]
    fn an_idle_cache_holds_nothing() {
        let mut cache = Cache::default();
        let now = Instant::now();
        cache.read_ahead(block(100), BLOCK_BYTES, now);
        for number in 0..2 * FULL {
            cache.request(block(number), now);
        }
        download_all(&mut cache, now);

        cache.remove_idle(now + MAX_IDLE);
        assert!(cache.is_empty() && !cache.has_queue());
        assert_eq!((cache.used_bytes, cache.read_ahead_bytes), (0, 0));
    }
}
