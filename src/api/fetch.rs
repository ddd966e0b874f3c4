//! Fetch. v7 adds sessions, v9 the leader epoch, v12 the check for lost records, and v13 names topics by id.

use std::time::Duration;

use super::{ApiError, Context};
use crate::fetch::{FetchLimits, FetchSession, Fetched, LongPoll, PartitionResult, RequestedPartition};
use crate::log::{AbortedTxn, IsolationLevel};
use crate::protocol::messages::fetch::*;
use crate::protocol::{ErrorCode, Offset, Records, Str, Uuid, owned};
use crate::security::{Access, Operation, Resource, Usage};
use crate::topics::TopicRef;

const IDS_FROM: i16 = 13;
/// Bounds the life of a connection whose client has vanished.
const MAX_WAIT_MS: i32 = 600_000;
/// The epochs of a request that names all its partitions: one that wants a session, and one that wants none.
const INITIAL_EPOCH: i32 = 0;
const SESSIONLESS: i32 = -1;

pub(super) async fn handle(cx: &Context<'_>, access: Access<'_>, request: FetchRequest) -> FetchResponse {
    if request.replica_id >= 0 || request.replica_state.replica_id >= 0 {
        return refuse_replica(access, request);
    }
    let (sessions, by_id) = (&cx.broker.fetch_sessions, cx.version() >= IDS_FROM);
    let FetchRequest { session_id, session_epoch, isolation_level, min_bytes, max_bytes, max_wait_ms, .. } = request;
    let mut session = match session_epoch {
        INITIAL_EPOCH | SESSIONLESS => {
            if session_id != 0 {
                sessions.close(session_id);
            }
            FetchSession::default()
        }
        epoch => match sessions.take(session_id, epoch, by_id) {
            Ok(session) => session,
            Err(error) => return FetchResponse { error_code: error.into(), ..Default::default() },
        },
    };
    update(cx, &mut session, request);
    let session_id = match session_epoch {
        INITIAL_EPOCH => sessions.open(&session, by_id),
        SESSIONLESS => None,
        _ => Some(session_id),
    };

    let isolation = isolation(isolation_level);
    let max_bytes = cx.fetch_limit(max_bytes);
    let limits = FetchLimits { isolation, min_bytes: (min_bytes.max(0) as usize).min(max_bytes.max(1)), max_bytes };
    let (topics, lane, backlog) = (&cx.broker.topics, &cx.broker.pools.read, &*cx.peer.backlog);
    let poll = LongPoll { topics, access, lane, backlog, limits, lasting: session_id.is_some() };
    let give_up = (max_wait_ms > 0).then(|| cx.long_poll(max_wait_ms));
    let answers = poll.run(&mut session, give_up).await;
    if let Some(id) = session_id {
        sessions.put_back(id, session);
    }
    let responses = by_topic(answers, |answer| partition_data(cx, answer, isolation));
    let records = responses.iter().flat_map(|topic| &topic.partitions).filter_map(|data| data.records.as_ref());
    cx.charge(Usage::FetchedBytes, records.map(Records::len).sum());
    FetchResponse { session_id: session_id.unwrap_or(0), responses, ..Default::default() }
}

impl Context<'_> {
    /// What a client asks for, within the broker's limit and its own quota.
    pub(super) fn fetch_limit(&self, max_bytes: i32) -> usize {
        let max_bytes = (max_bytes.max(0) as usize).min(self.broker.settings.fetch_max_bytes);
        self.limit(Usage::FetchedBytes).map_or(max_bytes, |quota| max_bytes.min(quota.burst() as usize))
    }

    /// Ends when a request has waited for records long enough.
    pub(super) async fn long_poll(&self, max_wait_ms: i32) {
        if max_wait_ms > 0 {
            self.peer.turn.release_for_long_poll();
            let time = Duration::from_millis(max_wait_ms.min(MAX_WAIT_MS) as u64);
            let _ = tokio::time::timeout(time, self.peer.closing.cancelled()).await;
        }
    }
}

pub(super) fn isolation(level: i8) -> IsolationLevel {
    if level == 1 { IsolationLevel::Committed } else { IsolationLevel::Uncommitted }
}

/// Uses the request up, so that its frame is free during the wait.
fn update(cx: &Context<'_>, session: &mut FetchSession, request: FetchRequest) {
    for topic in &request.topics {
        let named = cx.topic_ref(IDS_FROM, &owned(&topic.topic), topic.topic_id);
        for partition in &topic.partitions {
            let wanted = RequestedPartition {
                offset: partition.fetch_offset,
                max_bytes: partition.partition_max_bytes.max(0) as usize,
                current_leader_epoch: partition.current_leader_epoch,
                last_fetched_epoch: partition.last_fetched_epoch,
            };
            session.want(&named, partition.partition, wanted);
        }
    }
    for topic in &request.forgotten_topics_data {
        let named = cx.topic_ref(IDS_FROM, &topic.topic, topic.topic_id);
        topic.partitions.iter().for_each(|partition| session.forget(&named, *partition));
    }
}

/// Keeps the order, so a topic can appear more than once.
fn by_topic(
    answers: Vec<PartitionResult>,
    shape: impl Fn(PartitionResult) -> PartitionData,
) -> Vec<FetchableTopicResponse> {
    let mut topics: Vec<FetchableTopicResponse> = Vec::new();
    for answer in answers {
        let (topic, topic_id) = match &answer.topic {
            TopicRef::Name(name) => (name.clone(), Uuid::nil()),
            TopicRef::Id(id) => (Str::new(), *id),
        };
        match topics.last_mut().filter(|last| last.topic == topic && last.topic_id == topic_id) {
            Some(last) => last.partitions.push(shape(answer)),
            None => topics.push(FetchableTopicResponse { topic, topic_id, partitions: vec![shape(answer)] }),
        }
    }
    topics
}

fn partition_data(cx: &Context<'_>, answer: PartitionResult, isolation: IsolationLevel) -> PartitionData {
    let (bounds, records, aborted, diverging_epoch) = match answer.result.map_err(|error| ApiError::from(error).code) {
        Ok(Fetched::Records(found)) => (found.bounds, found.records, found.aborted, EpochEndOffset::default()),
        Ok(Fetched::Diverged { bounds, epoch, end }) => {
            (bounds, Records::default(), Vec::new(), EpochEndOffset { epoch: epoch.0, end_offset: end })
        }
        // Older clients do not know the code, and retry on this one.
        Err(ErrorCode::KAFKA_STORAGE_ERROR) if cx.version() < 6 => {
            return failed(answer.partition, ErrorCode::NOT_LEADER_OR_FOLLOWER);
        }
        Err(code) => return failed(answer.partition, code),
    };
    let listed = |AbortedTxn { producer_id, first_offset, .. }| AbortedTransaction { producer_id, first_offset };
    PartitionData {
        partition_index: answer.partition,
        high_watermark: bounds.high_watermark,
        last_stable_offset: bounds.last_stable_offset,
        log_start_offset: bounds.log_start_offset,
        diverging_epoch,
        aborted_transactions: (isolation == IsolationLevel::Committed)
            .then(|| aborted.into_iter().map(listed).collect()),
        records: Some(records),
        ..Default::default()
    }
}

/// Records are empty and never null, on which some clients fail.
fn failed(partition_index: i32, error_code: ErrorCode) -> PartitionData {
    let records = Some(Records::default());
    PartitionData { partition_index, error_code, high_watermark: Offset::NONE, records, ..Default::default() }
}

/// No partition has a follower.
fn refuse_replica(access: Access<'_>, request: FetchRequest) -> FetchResponse {
    let code = match access.check(Operation::ClusterAction, Resource::Cluster) {
        Ok(()) => ErrorCode::NOT_LEADER_OR_FOLLOWER,
        Err(_) => ErrorCode::TOPIC_AUTHORIZATION_FAILED,
    };
    let refuse = |FetchTopic { topic, topic_id, partitions }| {
        let partitions = partitions.iter().map(|asked| failed(asked.partition, code));
        FetchableTopicResponse { topic, topic_id, partitions: partitions.collect() }
    };
    FetchResponse { responses: request.topics.into_iter().map(refuse).collect(), ..Default::default() }
}
