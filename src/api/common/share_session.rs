//! What ShareFetch and ShareAcknowledge share: the key of the share session, and the acknowledgements.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use super::{ApiError, Context, Peer};
use crate::broker::Broker;
use crate::groups::check_share_group_id;
use crate::log::Ticket;
use crate::protocol::{Offset, Str, TopicIdPartition};
use crate::security::{Access, Operation, Resource};
use crate::shares::{AcknowledgeType, Acknowledgement, ShareSessionKey};
use crate::topics::TopicRef;

/// This is the length of a UUID with dashes.
const MAX_MEMBER_ID_BYTES: usize = 36;

// These are the acknowledge types of the protocol.
const GAP: i8 = 0;
const ACCEPT: i8 = 1;
const RELEASE: i8 = 2;
const REJECT: i8 = 3;
const RENEW: i8 = 4;

/// One acknowledgement batch of either request, not yet validated.
pub struct AcknowledgedRange<'a> {
    pub first_offset: Offset,
    pub last_offset: Offset,
    /// This holds one type for all the offsets, or one for each.
    pub types: &'a [i8],
}

/// A partition that a request names twice has one entry, and so one write and one result.
pub type AcknowledgementsByPartition<'a> = BTreeMap<TopicIdPartition, Vec<AcknowledgedRange<'a>>>;

/// Checks the group and the member that a request names. The returned key does not keep the request's frame alive.
pub fn share_session_key(
    access: Access<'_>,
    group_id: Option<&Str>,
    member_id: Option<&Str>,
) -> Result<ShareSessionKey, ApiError> {
    let Some(group_id) = group_id else {
        return Err(ApiError::invalid_request("Invalid group id in the request."));
    };
    access.check(Operation::Read, Resource::Group(group_id))?;
    check_share_group_id(group_id)?;
    match member_id {
        Some(id) if (1..=MAX_MEMBER_ID_BYTES).contains(&id.len()) => Ok(ShareSessionKey::new(group_id, id)),
        _ => Err(ApiError::invalid_request("Invalid member id in the request.")),
    }
}

impl Context<'_> {
    /// Checks that the client may read the partition, that this node leads it, and that it exists.
    pub fn check_share_partition(&self, access: Access<'_>, partition: TopicIdPartition) -> Result<(), ApiError> {
        let found = access.find_topic(Operation::Read, &self.broker.topics, &TopicRef::Id(partition.topic_id))?;
        self.share_coordinator()?;
        found?.partition(partition.partition)?;
        Ok(())
    }

    /// Applies a request's acknowledgements. Returns a result for each partition, in order, which the client may be
    /// told once the ticket is complete.
    pub async fn acknowledge(
        &self,
        access: Access<'_>,
        member: &ShareSessionKey,
        acknowledgements: AcknowledgementsByPartition<'_>,
        may_renew: bool,
    ) -> (Ticket, Vec<(TopicIdPartition, Result<(), ApiError>)>) {
        let mut ticket = Ticket::DONE;
        let mut results = Vec::new();
        for (partition, ranges) in acknowledgements {
            match self.acknowledge_partition(access, member, partition, ranges, may_renew).await {
                Ok(written) => {
                    ticket = ticket.max(written);
                    results.push((partition, Ok(())));
                }
                Err(error) => results.push((partition, Err(error))),
            }
        }
        (ticket, results)
    }

    async fn acknowledge_partition(
        &self,
        access: Access<'_>,
        member: &ShareSessionKey,
        partition: TopicIdPartition,
        ranges: Vec<AcknowledgedRange<'_>>,
        may_renew: bool,
    ) -> Result<Ticket, ApiError> {
        self.check_share_partition(access, partition)?;
        let Some(acknowledgements) = parse_acknowledgements(ranges, may_renew) else {
            return Err(ApiError::invalid_request("The acknowledgements' offsets or types are invalid."));
        };
        if acknowledgements.is_empty() {
            return Ok(Ticket::DONE);
        }
        Ok(self.share_coordinator()?.acknowledge(member, partition, &acknowledgements).await?)
    }
}

/// Splits the ranges into runs of offsets that have the same type. Returns `None` if the ranges overlap or are out of
/// order, or if their types are invalid.
fn parse_acknowledgements(ranges: Vec<AcknowledgedRange<'_>>, may_renew: bool) -> Option<Vec<Acknowledgement>> {
    let mut acknowledgements = Vec::new();
    let mut previous_end = Offset(0);
    for AcknowledgedRange { first_offset, last_offset, types } in ranges {
        if first_offset < previous_end || first_offset > last_offset {
            return None;
        }
        let has_type_per_offset = types.len() as i64 - 1 == last_offset - first_offset;
        if types.len() != 1 && !has_type_per_offset {
            return None;
        }

        let mut start = first_offset;
        for run in types.chunk_by(PartialEq::eq) {
            let acknowledge_type = match run[0] {
                GAP | ACCEPT | REJECT => AcknowledgeType::Archive,
                RELEASE => AcknowledgeType::Release,
                RENEW if may_renew => AcknowledgeType::Renew,
                _ => return None,
            };
            let end = if has_type_per_offset { start + run.len() as i64 } else { last_offset + 1 };
            acknowledgements.push(Acknowledgement { offsets: start..end, acknowledge_type });
            start = end;
        }
        previous_end = start;
    }
    Some(acknowledgements)
}

/// Closes the share sessions of a connection that has ended, so that other members get their records at once.
pub async fn close_share_sessions(broker: &Broker, peer: &Peer) {
    if peer.has_share_sessions.load(Ordering::Relaxed)
        && let Some(coordinators) = broker.loaded_coordinators()
    {
        coordinators.shares.close_sessions_of_connection(peer.info.number).await;
    }
}
