//! Keeps fetch sessions between requests, up to a number of sessions and an amount of memory.
//!
//! A client that gets no session names all its partitions in every request, so a refusal costs it only speed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use dashmap::mapref::entry::Entry;

use super::FetchSession;
use crate::metrics::{Cap, Caps};

/// A session that has not been used for this long may be dropped.
const STALE_AFTER: Duration = Duration::from_secs(120);
/// The epoch of the first request after the one that opened the session. Epochs also wrap around to this one.
const FIRST_INCREMENTAL_EPOCH: i32 = 1;

/// Why a request cannot use the fetch session that it names.
#[derive(Debug, thiserror::Error)]
pub enum FetchSessionError {
    #[error("there is no such fetch session")]
    NotFound,
    #[error("the fetch session is at another epoch")]
    WrongEpoch,
    #[error("the fetch session names its topics in another way")]
    TopicIdUsageChanged,
}

struct FetchSessionEntry {
    /// The session is `None` while a request has it.
    session: Option<FetchSession>,
    next_epoch: i32,
    /// Whether the session's requests name topics by id, rather than by name.
    uses_topic_ids: bool,
    last_used: Instant,
    _slot: SessionSlot,
}

/// Counts one session against `max.incremental.fetch.session.cache.slots` until it is dropped.
struct SessionSlot(Arc<Cap>);

impl SessionSlot {
    fn take(cap: &Arc<Cap>) -> Self {
        cap.add(1);
        Self(cap.clone())
    }
}

impl Drop for SessionSlot {
    fn drop(&mut self) {
        self.0.release(1);
    }
}

/// One session's part of the memory that all sessions take. Dropping it takes that part out of the total.
pub(super) struct SessionMemory {
    pub bytes: usize,
    cap: Arc<Cap>,
}

impl SessionMemory {
    /// Changes this session's part to `bytes`, and returns whether that fits. An unchanged size always fits.
    fn resize(&mut self, bytes: usize) -> bool {
        if bytes == self.bytes {
            return true;
        }
        self.cap.add(bytes);
        self.cap.release(self.bytes);
        self.bytes = bytes;
        self.cap.has_room_for(0)
    }
}

impl Drop for SessionMemory {
    fn drop(&mut self) {
        self.resize(0);
    }
}

/// The fetch sessions of all clients, by session id.
pub struct FetchSessions {
    entries: DashMap<i32, FetchSessionEntry>,
    slot_cap: Arc<Cap>,
    memory_cap: Arc<Cap>,
}

impl FetchSessions {
    pub fn new(caps: &Caps, max_sessions: usize, max_bytes: usize) -> Self {
        Self {
            entries: DashMap::new(),
            slot_cap: caps.register("max.incremental.fetch.session.cache.slots", max_sessions),
            memory_cap: caps.register("max.incremental.fetch.session.cache.bytes", max_bytes),
        }
    }

    /// Returns an id for a new session, or `None` if there is no room. The caller keeps the session until `put_back`.
    pub fn open(&self, session: &mut FetchSession, uses_topic_ids: bool) -> Option<i32> {
        let are_sessions_off = self.slot_cap.limit() == 0;
        if are_sessions_off {
            return None;
        }
        if self.cap_without_room(session).is_some() {
            self.drop_stale();
        }
        if let Some(cap) = self.cap_without_room(session) {
            cap.count_refusal("a fetch session to a consumer, which goes on without one");
            return None;
        }

        let mut memory = SessionMemory { bytes: 0, cap: self.memory_cap.clone() };
        memory.resize(session.estimated_bytes);
        session.cached_memory = Some(memory);
        let entry = FetchSessionEntry {
            session: None,
            next_epoch: FIRST_INCREMENTAL_EPOCH,
            uses_topic_ids,
            last_used: Instant::now(),
            _slot: SessionSlot::take(&self.slot_cap),
        };
        loop {
            let id = fastrand::i32(1..);
            if let Entry::Vacant(vacant) = self.entries.entry(id) {
                vacant.insert(entry);
                return Some(id);
            }
        }
    }

    /// Hands a session to the request with this epoch. The caller keeps the session until `put_back`.
    pub fn take(&self, id: i32, epoch: i32, uses_topic_ids: bool) -> Result<FetchSession, FetchSessionError> {
        let mut entry = self.entries.get_mut(&id).ok_or(FetchSessionError::NotFound)?;
        if epoch != entry.next_epoch {
            return Err(FetchSessionError::WrongEpoch);
        }
        if uses_topic_ids != entry.uses_topic_ids {
            return Err(FetchSessionError::TopicIdUsageChanged);
        }

        let session = entry.session.take().ok_or(FetchSessionError::WrongEpoch)?;
        entry.next_epoch = epoch.checked_add(1).unwrap_or(FIRST_INCREMENTAL_EPOCH);
        entry.last_used = Instant::now();
        Ok(session)
    }

    /// Keeps a session for its next request. A session that no longer fits in memory is dropped instead, which its
    /// client learns from that request.
    pub fn put_back(&self, id: i32, mut session: FetchSession) {
        self.entries.remove_if_mut(&id, |_, entry| {
            let fits_in_memory =
                session.cached_memory.as_mut().is_some_and(|memory| memory.resize(session.estimated_bytes));
            entry.session = Some(session);
            entry.last_used = Instant::now();
            if !fits_in_memory {
                self.memory_cap.count_eviction("a fetch session that has grown");
            }
            !fits_in_memory
        });
    }

    /// Drops the session with this id, if there is one.
    pub fn close(&self, id: i32) {
        self.entries.remove(&id);
    }

    /// Drops the sessions that have not been used for `STALE_AFTER`.
    pub fn drop_stale(&self) {
        self.entries.retain(|_, entry| entry.last_used.elapsed() < STALE_AFTER);
    }

    /// Returns the cap that keeps a new session out, if there is one.
    fn cap_without_room(&self, session: &FetchSession) -> Option<&Cap> {
        let bytes = session.estimated_bytes;
        if !self.slot_cap.has_room_for(1) {
            Some(&self.slot_cap)
        } else if !self.memory_cap.has_fair_room_for(bytes, bytes) {
            Some(&self.memory_cap)
        } else {
            None
        }
    }
}
