//! Share sessions: the partitions that a member takes records from, and the order of its requests.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use dashmap::DashMap;

use crate::groups::Partition;
use crate::protocol::{Str, owned};
use crate::shares::ShareError;

/// The epochs that open and that close a session.
pub const OPENING: i32 = 0;
pub const CLOSING: i32 = -1;
/// In all sessions. One that holds few may always have them.
const MAX_PARTITIONS: usize = 1_000_000;
const FEW_PARTITIONS: usize = 64;

/// A group and a member.
type Who = (Str, Str);

struct ShareSession {
    next_epoch: i32,
    partitions: BTreeSet<Partition>,
    /// The number of the one that opened it. It ends with that.
    connection: u64,
}

#[derive(Default)]
pub struct ShareSessions {
    open: DashMap<Who, ShareSession>,
    partitions: AtomicUsize,
}

impl ShareSessions {
    /// It takes the place of the member's last, whose records the member keeps.
    pub fn open(&self, who: &Who, connection: u64, max_sessions: usize) -> Result<(), ShareError> {
        self.close(who);
        if self.open.len() >= max_sessions {
            return Err(ShareError::TooManySessions);
        }
        let session = ShareSession { next_epoch: OPENING, partitions: BTreeSet::new(), connection };
        let replaced = self.open.insert((owned(&who.0), owned(&who.1)), session);
        self.partitions.fetch_sub(replaced.map_or(0, |it| it.partitions.len()), Relaxed);
        Ok(())
    }

    /// Takes the request with this epoch, and gives the session's partitions as it leaves them.
    pub fn advance(
        &self,
        who: &Who,
        epoch: i32,
        added: &[Partition],
        forgotten: &[Partition],
    ) -> Result<Vec<Partition>, ShareError> {
        let mut session = self.open.get_mut(who).ok_or(ShareError::NoSession)?;
        if epoch == CLOSING {
            return Ok(Vec::new());
        } else if epoch != session.next_epoch {
            return Err(ShareError::WrongEpoch);
        }
        let (before, new) =
            (session.partitions.len(), added.iter().filter(|it| !session.partitions.contains(it)).count());
        if new > 0 && before + new > FEW_PARTITIONS && self.partitions.load(Relaxed) + new > MAX_PARTITIONS {
            return Err(ShareError::TooManySessions);
        }
        session.partitions.extend(added);
        forgotten.iter().for_each(|partition| _ = session.partitions.remove(partition));
        self.partitions.fetch_add(session.partitions.len().wrapping_sub(before), Relaxed);
        session.next_epoch = epoch.checked_add(1).unwrap_or(1);
        Ok(session.partitions.iter().copied().collect())
    }

    /// Gives its partitions.
    pub fn close(&self, who: &Who) -> Vec<Partition> {
        self.open.remove(who).map(|(_, session)| self.count_out(session)).unwrap_or_default()
    }

    /// Closes those of a connection that has ended.
    pub fn close_all_of(&self, connection: u64) -> Vec<(Who, Vec<Partition>)> {
        let own: Vec<_> =
            self.open.iter().filter(|it| it.connection == connection).map(|it| it.key().clone()).collect();
        let closed = own.iter().filter_map(|who| self.open.remove_if(who, |_, it| it.connection == connection));
        closed.map(|(who, session)| (who, self.count_out(session))).collect()
    }

    fn count_out(&self, session: ShareSession) -> Vec<Partition> {
        self.partitions.fetch_sub(session.partitions.len(), Relaxed);
        session.partitions.into_iter().collect()
    }
}
