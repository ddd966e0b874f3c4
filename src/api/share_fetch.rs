//! ShareFetch: acknowledges, and then takes more. v2 adds renewing locks, and taking no more records than were asked for.
//!
//! It is answered as soon as there is a record, whatever `min_bytes` says, since waiting for more would use up its lock.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use super::common::share_session::{Acknowledgements, who};
use super::{ApiError, Context, Outcome};
use crate::groups::flatten;
use crate::log::Ticket;
use crate::protocol::messages::share_fetch::*;
use crate::protocol::{Records, TopicIdPartition};
use crate::security::{Access, Usage};
use crate::shares::{
    self, AcquireLimits, Delivery, FINAL_EPOCH, INITIAL_EPOCH, ShareError, ShareFetch, ShareSessionKey,
};

const RECORD_LIMIT: i8 = 1;

type Answers = BTreeMap<TopicIdPartition, PartitionData>;

pub(super) async fn handle(
    cx: &Context<'_>,
    access: Access<'_>,
    request: ShareFetchRequest,
) -> Outcome<ShareFetchResponse> {
    let ShareFetchRequest { share_session_epoch: epoch, max_wait_ms, max_bytes, max_records, batch_size, .. } = request;
    let appetite = AcquireLimits {
        max_records: max_records.into(),
        is_strict: request.share_acquire_mode == RECORD_LIMIT,
        batch_size: batch_size.into(),
    };
    let mut answers = Answers::new();
    let Entered { who, added, partitions } = match enter(cx, access, &request, &mut answers) {
        Ok(entered) => entered,
        Err(refusal) => {
            drop(request);
            // Its client asks again at once.
            if refusal.code == ApiError::from(ShareError::TooManySessions).code {
                cx.long_poll(max_wait_ms).await;
            }
            return ShareFetchResponse {
                error_code: refusal.code,
                error_message: Some(refusal.message),
                ..Default::default()
            }
            .into();
        }
    };
    let (broker, settings) = (cx.broker, cx.broker.live.share_settings(&who.group_id));
    let ticket = acknowledge(cx, access, &who, request, &mut answers).await;
    let (backlog, max_bytes) = (&*cx.peer.backlog, cx.fetch_limit(max_bytes));
    let mut fetch = ShareFetch {
        coordinator: broker.shares(),
        access,
        response_memory: backlog,
        member: &who,
        settings,
        limits: appetite,
        max_bytes,
        ticket,
    };
    fetch.initialize_partitions(&added).await;
    if epoch == FINAL_EPOCH {
        cx.broker.shares().close_session(&who).await;
    } else if max_records > 0 {
        let has_errors = answers.values().any(|answer| answer.error_code != Default::default());
        let waits = !has_errors && !partitions.is_empty();
        for (partition, outcome) in fetch.run(partitions, cx.long_poll(if waits { max_wait_ms } else { 0 })).await {
            deliver(answer(&mut answers, partition), outcome.map_err(ApiError::from));
        }
    }
    cx.charge(Usage::FetchedBytes, answers.values().flat_map(|it| &it.records).map(Records::len).sum());
    let mut responses: Vec<ShareFetchableTopicResponse> = Vec::new();
    for (TopicIdPartition { topic_id, .. }, data) in answers {
        match responses.last_mut().filter(|last| last.topic_id == topic_id) {
            Some(last) => last.partitions.push(data),
            None => responses.push(ShareFetchableTopicResponse { topic_id, partitions: vec![data] }),
        }
    }
    Outcome::After(
        fetch.ticket,
        ShareFetchResponse { acquisition_lock_timeout_ms: settings.lock_ms, responses, ..Default::default() },
    )
}

fn answer(answers: &mut Answers, partition: TopicIdPartition) -> &mut PartitionData {
    answers.entry(partition).or_insert_with(|| PartitionData {
        partition_index: partition.partition,
        records: Some(Records::default()),
        ..Default::default()
    })
}

fn named(request: &ShareFetchRequest) -> impl Iterator<Item = (TopicIdPartition, &[AcknowledgementBatch])> {
    request.topics.iter().flat_map(|topic| {
        topic
            .partitions
            .iter()
            .map(|it| (TopicIdPartition::new(topic.topic_id, it.partition_index), &it.acknowledgement_batches[..]))
    })
}

struct Entered {
    who: ShareSessionKey,
    /// The partitions that the request names.
    added: Vec<TopicIdPartition>,
    /// All those of the session.
    partitions: Vec<TopicIdPartition>,
}

/// Partitions that cannot be read do not enter the session, and are answered.
fn enter(
    cx: &Context<'_>,
    access: Access<'_>,
    request: &ShareFetchRequest,
    answers: &mut Answers,
) -> Result<Entered, ApiError> {
    let (who, epoch) =
        (who(access, request.group_id.as_ref(), request.member_id.as_ref())?, request.share_session_epoch);
    if request.is_renew_ack
        && [request.max_bytes, request.min_bytes, request.max_records, request.max_wait_ms] != [0; 4]
    {
        return Err(ApiError::invalid_request("A request that renews locks must not ask for records."));
    }
    let sessions = &cx.broker.shares().sessions;
    if epoch == INITIAL_EPOCH {
        if named(request).any(|(_, batches)| !batches.is_empty()) {
            return Err(ApiError::invalid_request("The request that opens a share session cannot acknowledge."));
        }
        cx.peer.has_share_sessions.store(true, Ordering::Relaxed);
        sessions.open(&who, cx.peer.info.number, cx.broker.settings.groups.share.max_sessions)?;
    }
    let mut added = Vec::new();
    for (partition, _) in named(request).filter(|_| epoch != FINAL_EPOCH) {
        match cx.check_shared(access, partition) {
            Ok(()) => added.push(partition),
            Err(refusal) => deliver(answer(answers, partition), Err(refusal)),
        }
    }
    let forgotten =
        Vec::from_iter(request.forgotten_topics_data.iter().flat_map(|it| flatten(it.topic_id, &it.partitions)));
    let partitions = sessions.advance(&who, epoch, &added, &forgotten)?;
    added.iter().filter(|_| epoch == INITIAL_EPOCH).for_each(|partition| _ = answer(answers, *partition));
    Ok(Entered { who, added, partitions })
}

/// Uses the request up, so that its frame is free during the wait.
async fn acknowledge(
    cx: &Context<'_>,
    access: Access<'_>,
    who: &ShareSessionKey,
    request: ShareFetchRequest,
    answers: &mut Answers,
) -> Ticket {
    let mut all = Acknowledgements::new();
    for (partition, batches) in named(&request).filter(|(_, batches)| !batches.is_empty()) {
        let batches = batches.iter().map(|it| (it.first_offset, it.last_offset, &it.acknowledge_types[..]));
        all.entry(partition).or_default().extend(batches);
    }
    let (ticket, outcomes) = cx.acknowledge(access, who, all, request.is_renew_ack).await;
    for (partition, outcome) in outcomes {
        let data = answer(answers, partition);
        (data.acknowledge_error_code, data.acknowledge_error_message) = ApiError::fields(&outcome);
    }
    ticket
}

fn deliver(data: &mut PartitionData, outcome: Result<Delivery, ApiError>) {
    (data.error_code, data.error_message) = ApiError::fields(&outcome);
    if let Ok(Delivery { records, acquired: grants }) = outcome {
        let acquired = |shares::AcquiredRecords { offsets, delivery_count: deliveries }| AcquiredRecords {
            first_offset: offsets.start,
            last_offset: offsets.end + -1,
            delivery_count: deliveries,
        };
        (data.records, data.acquired_records) = (Some(records), grants.into_iter().map(acquired).collect());
    }
}
