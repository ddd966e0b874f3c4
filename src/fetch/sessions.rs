//! Keeps fetch sessions between requests, within a number of slots and a budget of memory.
//!
//! A client that gets no session names all its partitions each time, so a refusal costs it only speed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use dashmap::DashMap;
use dashmap::mapref::entry::Entry;

use super::FetchSession;

const MAX_BYTES: usize = 48 << 20;
/// A session that has not been used for this long may be dropped.
const STALE_AFTER: Duration = Duration::from_secs(120);

#[derive(Debug, thiserror::Error)]
pub enum SessionError {
    #[error("there is no such fetch session")]
    NotFound,
    #[error("the fetch session is at another epoch")]
    WrongEpoch,
    #[error("the fetch session names its topics in another way")]
    WrongNaming,
}

struct Kept {
    /// `None` while a request has it.
    session: Option<FetchSession>,
    next_epoch: i32,
    by_id: bool,
    last_used: Instant,
    charge: Charge,
}

struct Charge {
    bytes: usize,
    total: Arc<AtomicUsize>,
}

impl Charge {
    /// Whether the budget has room for that.
    fn set(&mut self, bytes: usize) -> bool {
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes));
        change == 0 || self.total.fetch_add(change, Ordering::Relaxed).wrapping_add(change) <= MAX_BYTES
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

pub struct FetchSessions {
    slots: usize,
    kept: DashMap<i32, Kept>,
    bytes: Arc<AtomicUsize>,
}

impl FetchSessions {
    pub fn new(slots: usize) -> Self {
        Self { slots, kept: DashMap::new(), bytes: Arc::default() }
    }

    /// Gives an id to a new session, if there is room. The caller has the session until `put_back`.
    pub fn open(&self, session: &FetchSession, by_id: bool) -> Option<i32> {
        let mut charge = Charge { bytes: 0, total: self.bytes.clone() };
        if !charge.set(session.bytes) || self.kept.len() >= self.slots {
            self.drop_stale();
            if self.bytes.load(Ordering::Relaxed) > MAX_BYTES || self.kept.len() >= self.slots {
                return None;
            }
        }
        loop {
            if let Entry::Vacant(free) = self.kept.entry(fastrand::i32(1..)) {
                return Some(
                    *free.insert(Kept { session: None, next_epoch: 1, by_id, last_used: Instant::now(), charge }).key(),
                );
            }
        }
    }

    /// Hands out a session for the request with this epoch.
    pub fn take(&self, id: i32, epoch: i32, by_id: bool) -> Result<FetchSession, SessionError> {
        let mut kept = self.kept.get_mut(&id).ok_or(SessionError::NotFound)?;
        if epoch != kept.next_epoch {
            return Err(SessionError::WrongEpoch);
        }
        if by_id != kept.by_id {
            return Err(SessionError::WrongNaming);
        }
        let session = kept.session.take().ok_or(SessionError::WrongEpoch)?;
        (kept.next_epoch, kept.last_used) = (epoch.checked_add(1).unwrap_or(1), Instant::now());
        Ok(session)
    }

    /// A session that has outgrown the budget is dropped, which its client learns from its next request.
    pub fn put_back(&self, id: i32, session: FetchSession) {
        self.kept.remove_if_mut(&id, |_, kept| {
            let fits = kept.charge.set(session.bytes);
            (kept.session, kept.last_used) = (Some(session), Instant::now());
            !fits
        });
    }

    pub fn close(&self, id: i32) {
        self.kept.remove(&id);
    }

    pub fn drop_stale(&self) {
        self.kept.retain(|_, kept| kept.last_used.elapsed() < STALE_AFTER);
    }
}
