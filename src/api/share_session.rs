//! What ShareFetch and ShareAcknowledge have in common: whose session it is, and the acknowledgements.

use std::ops::Range;

use super::{Context, Peer, Refusal};
use crate::broker::Broker;
use crate::groups::Partition;
use crate::log::Ticket;
use crate::protocol::{Offset, Str, owned};
use crate::security::{Access, Operation, Resource};
use crate::shares::Verdict;
use crate::topics::TopicRef;

/// That of a UUID with dashes.
const MAX_MEMBER_ID_BYTES: usize = 36;
const RENEW: i8 = 4;

/// The group and the member, apart from the request's frame.
pub(super) fn who(access: Access<'_>, group: Option<&Str>, member: Option<&Str>) -> Result<(Str, Str), Refusal> {
    let group = group.ok_or_else(|| Refusal::invalid_request("Invalid group id in the request."))?;
    access.check(Operation::Read, Resource::Group(group))?;
    let member = member.filter(|id| (1..=MAX_MEMBER_ID_BYTES).contains(&id.len()));
    Ok((owned(group), owned(member.ok_or_else(|| Refusal::invalid_request("Invalid member id in the request."))?)))
}

/// From first offsets, last offsets, and one type for all or one for each.
fn verdicts<'a>(
    batches: impl Iterator<Item = (Offset, Offset, &'a [i8])>,
    may_renew: bool,
) -> Option<Vec<(Range<Offset>, Verdict)>> {
    let (mut all, mut next) = (Vec::new(), Offset(0));
    for (first, last, types) in batches {
        let is_each = types.len() as i64 - 1 == last - first;
        if first < next || first > last || !(types.len() == 1 || is_each) {
            return None;
        }
        next = first;
        for same in types.chunk_by(PartialEq::eq) {
            let verdict = match same[0] {
                0 | 1 | 3 => Verdict::Done,
                2 => Verdict::Release,
                RENEW if may_renew => Verdict::Renew,
                _ => return None,
            };
            let end = if is_each { next + same.len() as i64 } else { last + 1 };
            all.push((std::mem::replace(&mut next, end)..end, verdict));
        }
    }
    Some(all)
}

impl Context<'_> {
    pub(super) fn check_shared(&self, access: Access<'_>, (id, index): Partition) -> Result<(), Refusal> {
        Ok(access.find_topic(Operation::Read, &self.broker.topics, &TopicRef::Id(id))??.partition(index).map(drop)?)
    }

    pub(super) async fn acknowledge<'a>(
        &self,
        access: Access<'_>,
        (group, member): &(Str, Str),
        partition: Partition,
        (batches, may_renew): (impl Iterator<Item = (Offset, Offset, &'a [i8])>, bool),
    ) -> Result<Ticket, Refusal> {
        let verdicts = verdicts(batches, may_renew);
        self.check_shared(access, partition)?;
        match verdicts.ok_or_else(|| Refusal::invalid_request("The acknowledgements' offsets or types are invalid."))? {
            verdicts if verdicts.is_empty() => Ok(Ticket::DONE),
            verdicts => Ok(self.broker.acknowledge(group, member, partition, &verdicts).await?),
        }
    }

    pub(super) async fn close_session(&self, who: &(Str, Str)) {
        self.broker.release_records(&who.0, &who.1, self.broker.shares.sessions.close(who)).await;
    }
}

/// To be called when a connection has ended. Other members then get its records at once.
pub async fn end_sessions(broker: &Broker, peer: &Peer) {
    if peer.has_share_sessions.load(std::sync::atomic::Ordering::Relaxed) {
        for ((group, member), partitions) in broker.shares.sessions.close_all_of(peer.visitor.number) {
            broker.release_records(&group, &member, partitions).await;
        }
    }
}
