//! What ShareFetch and ShareAcknowledge have in common: whose session it is, and the acknowledgements.

use std::collections::BTreeMap;

use crate::api::{ApiError, Context, Peer};
use crate::broker::Broker;
use crate::groups::check_share_id;
use crate::log::Ticket;
use crate::protocol::{Offset, Str, TopicIdPartition};
use crate::security::{Access, Operation, Resource};
use crate::shares::{AcknowledgeType, Acknowledgement, ShareSessionKey};
use crate::topics::TopicRef;

/// That of a UUID with dashes.
const MAX_MEMBER_ID_BYTES: usize = 36;
const RENEW: i8 = 4;

/// The first offset, the last, and one type for all or one for each.
type Batch<'a> = (Offset, Offset, &'a [i8]);
/// A partition that a request names twice has one entry, and so one write and one outcome.
pub(in crate::api) type Acknowledgements<'a> = BTreeMap<TopicIdPartition, Vec<Batch<'a>>>;

/// The group and the member, apart from the request's frame.
pub(in crate::api) fn who(
    access: Access<'_>,
    group: Option<&Str>,
    member: Option<&Str>,
) -> Result<ShareSessionKey, ApiError> {
    let group = group.ok_or_else(|| ApiError::invalid_request("Invalid group id in the request."))?;
    access.check(Operation::Read, Resource::Group(group))?;
    check_share_id(group)?;
    let member = member.filter(|id| (1..=MAX_MEMBER_ID_BYTES).contains(&id.len()));
    Ok(ShareSessionKey::new(
        group,
        member.ok_or_else(|| ApiError::invalid_request("Invalid member id in the request."))?,
    ))
}

fn verdicts(batches: Vec<Batch<'_>>, may_renew: bool) -> Option<Vec<Acknowledgement>> {
    let (mut all, mut next) = (Vec::new(), Offset(0));
    for (first, last, types) in batches {
        let is_each = types.len() as i64 - 1 == last - first;
        if first < next || first > last || !(types.len() == 1 || is_each) {
            return None;
        }
        next = first;
        for same in types.chunk_by(PartialEq::eq) {
            let verdict = match same[0] {
                0 | 1 | 3 => AcknowledgeType::Archive,
                2 => AcknowledgeType::Release,
                RENEW if may_renew => AcknowledgeType::Renew,
                _ => return None,
            };
            let end = if is_each { next + same.len() as i64 } else { last + 1 };
            all.push(Acknowledgement { offsets: std::mem::replace(&mut next, end)..end, acknowledge_type: verdict });
        }
    }
    Some(all)
}

impl Context<'_> {
    pub(in crate::api) fn check_shared(
        &self,
        access: Access<'_>,
        TopicIdPartition { topic_id: id, partition: index }: TopicIdPartition,
    ) -> Result<(), ApiError> {
        Ok(access.find_topic(Operation::Read, &self.broker.topics, &TopicRef::Id(id))??.partition(index).map(drop)?)
    }

    /// The outcomes are in order, and may be told once the ticket is complete.
    pub(in crate::api) async fn acknowledge(
        &self,
        access: Access<'_>,
        member: &ShareSessionKey,
        all: Acknowledgements<'_>,
        may_renew: bool,
    ) -> (Ticket, Vec<(TopicIdPartition, Result<(), ApiError>)>) {
        let (mut ticket, mut outcomes) = (Ticket::DONE, Vec::new());
        for (partition, batches) in all {
            let outcome = async {
                self.check_shared(access, partition)?;
                let verdicts = verdicts(batches, may_renew)
                    .ok_or_else(|| ApiError::invalid_request("The acknowledgements' offsets or types are invalid."))?;
                if !verdicts.is_empty() {
                    ticket = ticket.max(self.broker.shares().acknowledge(member, partition, &verdicts).await?);
                }
                Ok(())
            };
            outcomes.push((partition, outcome.await));
        }
        (ticket, outcomes)
    }
}

/// To be called when a connection has ended. Other members then get its records at once.
pub async fn end_sessions(broker: &Broker, peer: &Peer) {
    if peer.has_share_sessions.load(std::sync::atomic::Ordering::Relaxed) {
        broker.shares().close_sessions_of_connection(peer.info.number).await;
    }
}
