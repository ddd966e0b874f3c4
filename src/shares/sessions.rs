//! Share sessions: the partitions that a member fetches from, and the order of its requests.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use dashmap::DashMap;

use super::ShareError;
use crate::protocol::{Str, TopicIdPartition, owned};

/// A request with this epoch opens a session.
pub const INITIAL_EPOCH: i32 = 0;
/// A request with this epoch closes its session.
pub const FINAL_EPOCH: i32 = -1;
/// All sessions together may hold this many partitions.
const MAX_PARTITIONS: usize = 1_000_000;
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

#[derive(Default)]
pub struct ShareSessions {
    sessions: DashMap<ShareSessionKey, ShareSession>,
    /// The number of partitions in all sessions.
    partition_count: AtomicUsize,
}

impl ShareSessions {
    /// Opens a session in place of the member's previous one. The member keeps the records that it has acquired.
    pub fn open(&self, key: &ShareSessionKey, connection: u64, max_sessions: usize) -> Result<(), ShareError> {
        self.close(key);
        if self.sessions.len() >= max_sessions {
            return Err(ShareError::TooManySessions);
        }

        let session = ShareSession { next_epoch: INITIAL_EPOCH, partitions: BTreeSet::new(), connection };
        // Another request of the same member may have opened a session meanwhile.
        if let Some(replaced) = self.sessions.insert(key.clone(), session) {
            self.release_partitions(replaced);
        }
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
        if !is_guaranteed && self.partition_count.load(Ordering::Relaxed) + growth > MAX_PARTITIONS {
            return Err(ShareError::TooManySessions);
        }

        session.partitions.extend(added);
        for partition in forgotten {
            session.partitions.remove(partition);
        }
        // The wrapping difference also subtracts.
        self.partition_count.fetch_add(session.partitions.len().wrapping_sub(old_count), Ordering::Relaxed);

        // After the highest epoch comes 1, since 0 would open a new session.
        session.next_epoch = epoch.checked_add(1).unwrap_or(1);
        Ok(session.partitions.iter().copied().collect())
    }

    /// Closes the member's session, if it has one, and returns the session's partitions.
    pub(super) fn close(&self, key: &ShareSessionKey) -> Vec<TopicIdPartition> {
        match self.sessions.remove(key) {
            Some((_, session)) => self.release_partitions(session),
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
                closed.push((key, self.release_partitions(session)));
            }
        }
        closed
    }

    /// Takes the partitions of a closed session out of the total, and returns them.
    fn release_partitions(&self, session: ShareSession) -> Vec<TopicIdPartition> {
        self.partition_count.fetch_sub(session.partitions.len(), Ordering::Relaxed);
        session.partitions.into_iter().collect()
    }
}
