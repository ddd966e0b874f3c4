//! Keeps fetch sessions between requests, up to a number of sessions and an amount of memory. Each client gets a fair
//! share of both.
//!
//! A client that gets no session names all its partitions in every request, so a refusal costs it only speed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use dashmap::mapref::entry::Entry;
use parking_lot::Mutex;

use super::FetchSession;
use crate::metrics::Caps;
use crate::security::{Requester, SharedCap, Subject};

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
    _slot: SessionCharge,
}

/// What one session holds of a cap. It is charged to the client that opened the session, until it is dropped.
pub(super) struct SessionCharge {
    pub amount: usize,
    cap: Arc<Mutex<SharedCap>>,
    owner: Requester,
}

impl SessionCharge {
    /// Charges `amount` to `owner`, unless that would exceed the owner's share.
    fn try_new(cap: &Arc<Mutex<SharedCap>>, owner: &Requester, amount: usize) -> Option<Self> {
        let mut charge = Self { amount: 0, cap: cap.clone(), owner: owner.clone() };
        charge.try_resize(amount).then_some(charge)
    }

    /// Changes the charge to `amount`, unless it would grow beyond its owner's share. Returns whether it could.
    fn try_resize(&mut self, amount: usize) -> bool {
        if amount == self.amount {
            return true;
        }

        let owner = Some(&self.owner);
        let mut cap = self.cap.lock();
        if amount < self.amount {
            cap.release(owner, self.amount - amount);
        } else if cap.has_room_for(owner, amount - self.amount) {
            cap.add(owner, amount - self.amount);
        } else {
            return false;
        }
        self.amount = amount;
        true
    }
}

impl Drop for SessionCharge {
    fn drop(&mut self) {
        self.try_resize(0);
    }
}

/// The fetch sessions of all clients, by session id.
pub struct FetchSessions {
    entries: DashMap<i32, FetchSessionEntry>,
    is_enabled: bool,
    slots: Arc<Mutex<SharedCap>>,
    memory: Arc<Mutex<SharedCap>>,
}

impl FetchSessions {
    pub fn new(caps: &Caps, max_sessions: usize, max_bytes: usize) -> Self {
        let register = |setting, limit| Arc::new(Mutex::new(SharedCap::new(caps.register(setting, limit))));
        Self {
            entries: DashMap::new(),
            is_enabled: max_sessions > 0,
            slots: register("max.incremental.fetch.session.cache.slots", max_sessions),
            memory: register("max.incremental.fetch.session.cache.bytes", max_bytes),
        }
    }

    /// Returns an id for a new session, or `None` if `owner` has no room for it. The caller keeps the session until
    /// `put_back`.
    pub fn open(&self, owner: &Requester, session: &mut FetchSession, uses_topic_ids: bool) -> Option<i32> {
        if !self.is_enabled {
            return None;
        }
        let slot = self.charge_new_session(&self.slots, owner, 1)?;
        let memory = self.charge_new_session(&self.memory, owner, session.estimated_bytes)?;

        session.cached_memory = Some(memory);
        let entry = FetchSessionEntry {
            session: None,
            next_epoch: FIRST_INCREMENTAL_EPOCH,
            uses_topic_ids,
            last_used: Instant::now(),
            _slot: slot,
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

    /// Keeps a session for its next request. A session that has outgrown its owner's share of the memory is dropped
    /// instead, which its client learns from that request.
    pub fn put_back(&self, id: i32, mut session: FetchSession) {
        self.entries.remove_if_mut(&id, |_, entry| {
            let fits_in_memory =
                session.cached_memory.as_mut().is_some_and(|memory| memory.try_resize(session.estimated_bytes));
            entry.session = Some(session);
            entry.last_used = Instant::now();
            if !fits_in_memory {
                self.memory.lock().cap.count_eviction("a fetch session that has grown");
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

    /// Charges `amount` of `cap` for a new session. If there is no room, stale sessions are dropped to make some.
    fn charge_new_session(
        &self,
        cap: &Arc<Mutex<SharedCap>>,
        owner: &Requester,
        amount: usize,
    ) -> Option<SessionCharge> {
        if let Some(charge) = SessionCharge::try_new(cap, owner, amount) {
            return Some(charge);
        }

        self.drop_stale();
        let charge = SessionCharge::try_new(cap, owner, amount);
        if charge.is_none() {
            let Subject { principal, host } = &owner.subject;
            let user = principal.name();
            cap.lock()
                .cap
                .count_refusal(format_args!("a fetch session to {user:?} from {host}, which goes on without one"));
        }
        charge
    }
}
