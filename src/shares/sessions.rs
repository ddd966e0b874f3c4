//! Share sessions: the partitions that a member fetches from, and the order of its requests.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use dashmap::DashMap;
use parking_lot::Mutex;

use super::ShareError;
use crate::metrics::{Cap, Caps};
use crate::protocol::{Str, TopicIdPartition, owned};
use crate::settings::ShareSettings;

/// A request with this epoch opens a session.
pub const INITIAL_EPOCH: i32 = 0;
/// A request with this epoch closes its session.
pub const FINAL_EPOCH: i32 = -1;
/// A session may always hold this many partitions, whatever the others hold.
const GUARANTEED_PARTITIONS: usize = 64;

/// A member of a share group. Each has at most one session.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ShareSessionKey {
    pub group_id: Str,
    pub member_id: Str,
}

impl ShareSessionKey {
    /// Copies both ids, so that the key does not keep a request alive.
    pub fn new(group_id: &str, member_id: &str) -> Self {
        Self { group_id: owned(group_id), member_id: owned(member_id) }
    }
}

struct ShareSession {
    next_epoch: i32,
    partitions: BTreeSet<TopicIdPartition>,
    /// The number of the connection that opened the session. The session ends with that connection.
    connection: u64,
}

/// What the sessions of one connection hold.
#[derive(Default)]
struct ConnectionUsage {
    sessions: usize,
    partitions: usize,
}

pub struct ShareSessions {
    sessions: DashMap<ShareSessionKey, ShareSession>,
    /// A connection without sessions is not in the map. Whoever holds this lock does not go on to lock `sessions`.
    by_connection: Mutex<HashMap<u64, ConnectionUsage>>,
    session_cap: Arc<Cap>,
    partition_cap: Arc<Cap>,
}

impl ShareSessions {
    pub(super) fn new(caps: &Caps, settings: &ShareSettings) -> Self {
        Self {
            sessions: DashMap::new(),
            by_connection: Mutex::default(),
            session_cap: caps.register("group.share.max.share.sessions", settings.max_sessions),
            partition_cap: caps.register("group.share.max.session.partitions", settings.max_session_partitions),
        }
    }

    /// Opens a session in place of the member's previous one. The member keeps the records that it has acquired.
    pub fn open(&self, key: &ShareSessionKey, connection: u64) -> Result<(), ShareError> {
        self.close(key);
        self.count_new_session(key, connection)?;

        let session = ShareSession { next_epoch: INITIAL_EPOCH, partitions: BTreeSet::new(), connection };
        // Another request of the same member may have opened a session meanwhile.
        if let Some(replaced) = self.sessions.insert(key.clone(), session) {
            self.release(replaced);
        }
        Ok(())
    }

    /// Takes room for a session. A consumer needs one session on its connection. The further sessions of all
    /// connections count as those of one client, so that they always leave room for first ones.
    fn count_new_session(&self, key: &ShareSessionKey, connection: u64) -> Result<(), ShareError> {
        let mut by_connection = self.by_connection.lock();
        let is_first = !by_connection.contains_key(&connection);
        let held = if is_first { 0 } else { self.session_cap.used() - by_connection.len() + 1 };
        if !self.session_cap.has_fair_room_for(1, held) {
            self.session_cap.count_refusal(format_args!("a share session to a member of group {:?}", key.group_id));
            return Err(ShareError::TooManySessions);
        }

        self.session_cap.add(1);
        by_connection.entry(connection).or_default().sessions += 1;
        Ok(())
    }

    /// Applies the request that has this epoch to its session, and returns the partitions to fetch from.
    pub fn advance(
        &self,
        key: &ShareSessionKey,
        epoch: i32,
        added: &[TopicIdPartition],
        forgotten: &[TopicIdPartition],
    ) -> Result<Vec<TopicIdPartition>, ShareError> {
        let mut session = self.sessions.get_mut(key).ok_or(ShareError::NoSession)?;
        if epoch == FINAL_EPOCH {
            return Ok(Vec::new());
        }
        if epoch != session.next_epoch {
            return Err(ShareError::WrongEpoch);
        }

        let old_count = session.partitions.len();
        let growth = added.iter().filter(|partition| !session.partitions.contains(partition)).count();
        let is_guaranteed = growth == 0 || old_count + growth <= GUARANTEED_PARTITIONS;
        if !is_guaranteed {
            self.check_room(key, session.connection, growth)?;
        }

        session.partitions.extend(added);
        for partition in forgotten {
            session.partitions.remove(partition);
        }
        self.recount_partitions(session.connection, old_count, session.partitions.len());

        // After the highest epoch comes 1, since 0 would open a new session.
        session.next_epoch = epoch.checked_add(1).unwrap_or(1);
        Ok(session.partitions.iter().copied().collect())
    }

    /// Checks that the sessions of the connection may have `growth` more partitions.
    fn check_room(&self, key: &ShareSessionKey, connection: u64, growth: usize) -> Result<(), ShareError> {
        let held = self.by_connection.lock().get(&connection).map_or(0, |usage| usage.partitions);
        // What a single request adds counts as held too, or it could take all that is free.
        if !self.partition_cap.has_fair_room_for(growth, held + growth) {
            self.partition_cap.count_refusal(format_args!("more partitions to a session of group {:?}", key.group_id));
            return Err(ShareError::TooManySessions);
        }
        Ok(())
    }

    /// Records that a session of the connection has gone from `old_count` partitions to `new_count`.
    fn recount_partitions(&self, connection: u64, old_count: usize, new_count: usize) {
        if new_count == old_count {
            return;
        }
        self.partition_cap.add(new_count);
        self.partition_cap.release(old_count);
        if let Some(usage) = self.by_connection.lock().get_mut(&connection) {
            usage.partitions = usage.partitions + new_count - old_count;
        }
    }

    /// Closes the member's session, if it has one, and returns the session's partitions.
    pub(super) fn close(&self, key: &ShareSessionKey) -> Vec<TopicIdPartition> {
        match self.sessions.remove(key) {
            Some((_, session)) => self.release(session),
            None => Vec::new(),
        }
    }

    /// Closes the sessions that this connection opened, and returns the partitions of each.
    pub(super) fn close_all_of(&self, connection: u64) -> Vec<(ShareSessionKey, Vec<TopicIdPartition>)> {
        let opened_here = self.sessions.iter().filter(|session| session.connection == connection);
        let keys: Vec<_> = opened_here.map(|session| session.key().clone()).collect();

        let mut closed = Vec::new();
        for key in keys {
            // The member may have opened a new session on another connection meanwhile.
            if let Some((key, session)) = self.sessions.remove_if(&key, |_, session| session.connection == connection) {
                closed.push((key, self.release(session)));
            }
        }
        closed
    }

    /// Takes a closed session out of the counts, and returns its partitions.
    fn release(&self, session: ShareSession) -> Vec<TopicIdPartition> {
        self.recount_partitions(session.connection, session.partitions.len(), 0);

        let mut by_connection = self.by_connection.lock();
        self.session_cap.release(1);
        if let Entry::Occupied(mut usage) = by_connection.entry(session.connection) {
            usage.get_mut().sessions -= 1;
            if usage.get().sessions == 0 {
                usage.remove();
            }
        }
        session.partitions.into_iter().collect()
    }
}
