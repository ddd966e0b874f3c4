//! What a fetch asks of a node of a replica set. Standbys serve consumers too, as followers do in Kafka (KIP-392).

use super::{FetchError, Fetched};
use crate::log::{Log, LogError, NotLeader};
use crate::protocol::Offset;
use crate::record::now_ms;
use crate::topics::Topic;

/// What a node is to a consumer that it serves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FetchRole {
    Leader,
    Standby,
}

/// The replica set, as it concerns one fetch.
pub trait FetchReplicas: Sync {
    /// Returns this node's role, if the node may serve the fetch now.
    fn role(&self) -> Result<FetchRole, NotLeader>;

    /// Returns the standby that is nearer to the consumer than the leader is, if there is one.
    fn nearer_standby(&self, topic: &Topic, partition: i32) -> Option<i32>;
}

/// Returns whether the leader may send a consumer of this offset to a standby. A standby sends the consumer back if it lacks
/// the offset, and each node has its own times for enforcing retention, so the leader serves expired records itself.
pub(super) fn standbys_have(log: &Log, offset: Offset) -> bool {
    let offsets = log.offset_snapshot();
    let is_in_range = (offsets.log_start_offset..=offsets.high_watermark).contains(&offset);
    is_in_range && !log.is_past_retention(offset, now_ms())
}

/// Replaces the results that would make a consumer change its position. A standby may lag behind the leader or be ahead
/// of it in deleting records, so only the leader may give those.
pub(super) fn keep_consumer_position(result: Result<Fetched, FetchError>) -> Result<Fetched, FetchError> {
    match result {
        Err(FetchError::Log(LogError::OutOfRange { offset, start, .. })) if offset < start => Err(NotLeader.into()),
        Err(FetchError::Log(LogError::OutOfRange { .. })) | Ok(Fetched::Diverged { .. }) => {
            Err(FetchError::OffsetNotAvailable)
        }
        result => result,
    }
}
