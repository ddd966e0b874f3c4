//! Fetches some partitions from one broker of the source, in an incremental fetch session.
//!
//! A fetcher is told to stop through a token, which it heeds only while it waits for the source. What it has begun to do
//! to a copy, such as a truncation and the clean-up of offsets after it, it always finishes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::MirrorContext;
use super::partition::{FetcherError, FollowerPartition, PartitionFetchState};
use super::source::BrokerAddress;
use crate::broker::MirrorState;
use crate::client::{ClientConnection, ClientError};
use crate::log::Ticket;
use crate::protocol::messages::fetch::*;
use crate::protocol::{ErrorCode, LeaderEpoch, OffsetAndEpoch, TopicIdPartition, Uuid};

const FETCH_VERSIONS: RangeInclusive<i16> = 13..=17;
const MAX_RESPONSE_BYTES: i32 = 8 << 20;
const MAX_PARTITION_BYTES: i32 = 2 << 20;
const MAX_WAIT_MS: i32 = 500;
/// A partition or a connection that failed is tried again after this long.
const RETRY_BACKOFF: Duration = Duration::from_millis(500);
/// A fetcher pauses for at most this long when the source throttles it.
const MAX_THROTTLE: Duration = Duration::from_secs(300);

/// A partition that a fetcher is to copy.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FetchAssignment {
    pub partition: TopicIdPartition,
    /// The current epoch of the partition's leader at the source.
    pub leader_epoch: LeaderEpoch,
}

/// The session id and epoch to send with the next fetch.
#[derive(Clone, Copy, PartialEq, Eq)]
struct FetchMetadata {
    session_id: i32,
    epoch: i32,
}

impl FetchMetadata {
    /// A fetch with these values is a full one: it names all partitions, and asks for a new session.
    const INITIAL: Self = Self { session_id: 0, epoch: 0 };

    fn is_full_fetch(self) -> bool {
        self == Self::INITIAL
    }

    /// Returns the values for the fetch that follows this response.
    fn next(self, response: &FetchResponse) -> Result<Self, ClientError> {
        match response.error_code {
            // The source has made no session.
            ErrorCode::NONE if response.session_id == 0 => Ok(Self::INITIAL),
            // The epoch wraps around to 1, since 0 would ask for a new session.
            ErrorCode::NONE => {
                Ok(Self { session_id: response.session_id, epoch: self.epoch.checked_add(1).unwrap_or(1) })
            }
            ErrorCode::FETCH_SESSION_ID_NOT_FOUND | ErrorCode::INVALID_FETCH_SESSION_EPOCH => Ok(Self::INITIAL),
            code => Err(ClientError::ErrorResponse(code)),
        }
    }
}

/// Copies a fixed set of partitions over one connection.
pub(super) struct Fetcher {
    context: Arc<MirrorContext>,
    leader: BrokerAddress,
    partitions: BTreeMap<TopicIdPartition, PartitionFetchState>,
    /// The partitions that the next incremental fetch has to update in the session, or remove from it.
    changed: BTreeSet<TopicIdPartition>,
    /// The partitions that failed, each with the time at which it is fetched again.
    delayed: BTreeMap<TopicIdPartition, Instant>,
    /// This covers all that the fetcher has appended.
    last_ticket: Ticket,
    stop: CancellationToken,
}

impl Fetcher {
    pub fn new(
        context: Arc<MirrorContext>,
        leader: BrokerAddress,
        assignments: &[FetchAssignment],
        stop: CancellationToken,
    ) -> Self {
        let partitions = assignments
            .iter()
            .map(|assignment| (assignment.partition, PartitionFetchState::new(assignment.leader_epoch)))
            .collect();
        Self {
            context,
            leader,
            partitions,
            changed: BTreeSet::new(),
            delayed: BTreeMap::new(),
            last_ticket: Ticket::DONE,
            stop,
        }
    }

    /// Fetches until it is told to stop, and connects again whenever the connection fails. When this returns, all that
    /// was fetched is durable.
    pub async fn run(mut self) {
        while let Err(error) = self.connect_and_fetch().await {
            // The first partition carries the error of the connection, and its next response clears the error.
            if let Some((partition, state)) = self.partitions.iter_mut().next() {
                state.may_have_error = true;
                let reason = format!("the source at {}: {error}", self.leader);
                self.context.status.set_partition_error(*partition, MirrorState::Retrying(reason));
            }
            self.context.refresh_requested.notify_one();
            self.stop.run_until_cancelled(sleep(RETRY_BACKOFF)).await;
        }
        self.context.broker.log_manager.wait_durable(self.last_ticket).await;
    }

    /// Opens a connection, and fetches over it until it fails or the fetcher is told to stop.
    async fn connect_and_fetch(&mut self) -> Result<(), ClientError> {
        let connect = self.leader.connect(&self.context.connect_options);
        let Some(connected) = self.stop.run_until_cancelled(connect).await else { return Ok(()) };
        let mut connection = connected?;
        let mut session = FetchMetadata::INITIAL;
        while !self.stop.is_cancelled() {
            let request = self.build_request(session);
            if session.is_full_fetch() && request.topics.is_empty() {
                self.stop.run_until_cancelled(sleep(RETRY_BACKOFF)).await;
                continue;
            }
            let fetch = connection.call(FETCH_VERSIONS, &request);
            let Some(fetched) = self.stop.run_until_cancelled(fetch).await else { break };
            let response: FetchResponse = fetched?;
            session = session.next(&response)?;

            // The previous response is awaited only now, so that it was synced while this one was on its way.
            self.context.broker.log_manager.wait_durable(self.last_ticket).await;

            for topic in response.responses {
                for data in topic.partitions {
                    let ticket = self.process_partition(&mut connection, topic.topic_id, data).await?;
                    self.last_ticket = self.last_ticket.max(ticket);
                    if self.stop.is_cancelled() {
                        return Ok(());
                    }
                }
            }

            // A source with a quota reads no request for this long, which would look like a dead connection.
            if response.throttle_time_ms > 0 {
                let throttle = Duration::from_millis(response.throttle_time_ms as u64).min(MAX_THROTTLE);
                self.stop.run_until_cancelled(sleep(throttle)).await;
            }
        }
        Ok(())
    }

    fn build_request(&mut self, session: FetchMetadata) -> FetchRequest {
        let mut request = FetchRequest {
            max_wait_ms: MAX_WAIT_MS,
            min_bytes: 1,
            max_bytes: MAX_RESPONSE_BYTES,
            session_id: session.session_id,
            session_epoch: session.epoch,
            ..Default::default()
        };
        for partition in self.take_partitions_to_send(session) {
            self.add_to_request(&mut request, partition);
        }
        request
    }

    /// Returns the partitions that the next request deals with: all for a full fetch, and otherwise the changed ones.
    fn take_partitions_to_send(&mut self, session: FetchMetadata) -> Vec<TopicIdPartition> {
        let now = Instant::now();
        for (partition, _) in self.delayed.extract_if(.., |_, retry_at| *retry_at <= now) {
            self.changed.insert(partition);
        }
        let changed = std::mem::take(&mut self.changed);
        if !session.is_full_fetch() {
            return changed.into_iter().collect();
        }

        for state in self.partitions.values_mut() {
            state.is_in_session = false;
        }
        // The list starts at a random partition. If the source never makes a session, the same first partitions could
        // otherwise fill every response.
        let mut all: Vec<TopicIdPartition> = self.partitions.keys().copied().collect();
        let first = fastrand::usize(..all.len().max(1));
        all.rotate_left(first);
        all
    }

    /// Adds the partition to the request, or removes it from the session if it cannot be fetched now.
    fn add_to_request(&mut self, request: &mut FetchRequest, partition: TopicIdPartition) {
        let topic_id = partition.topic_id;
        let position = self.fetch_position(partition);
        let Some(state) = self.partitions.get_mut(&partition) else { return };

        let Some(OffsetAndEpoch { offset: fetch_offset, epoch: last_fetched_epoch }) = position else {
            if state.is_in_session {
                state.is_in_session = false;
                let forgotten =
                    ForgottenTopic { topic_id, partitions: vec![partition.partition], ..Default::default() };
                request.forgotten_topics_data.push(forgotten);
            }
            return;
        };

        state.is_in_session = true;
        let fetch_partition = FetchPartition {
            partition: partition.partition,
            current_leader_epoch: state.leader_epoch,
            fetch_offset,
            last_fetched_epoch,
            partition_max_bytes: MAX_PARTITION_BYTES,
            ..Default::default()
        };
        match request.topics.last_mut() {
            Some(last) if last.topic_id == topic_id => last.partitions.push(fetch_partition),
            _ => request.topics.push(FetchTopic { topic_id, partitions: vec![fetch_partition], ..Default::default() }),
        }
    }

    /// Returns the offset to fetch from and the epoch of the record before it. Returns `None` if the partition is
    /// delayed or has no log here.
    fn fetch_position(&self, partition: TopicIdPartition) -> Option<OffsetAndEpoch> {
        if self.delayed.contains_key(&partition) {
            return None;
        }
        let topic = self.context.broker.topics.get_by_id(partition.topic_id).ok()?;
        let log = topic.partition(partition.partition).ok()?;
        match self.partitions.get(&partition)?.resume_offset {
            Some(offset) => Some(OffsetAndEpoch { offset, epoch: LeaderEpoch::NONE }),
            None => Some(log.end_offset_and_epoch()),
        }
    }

    /// Applies one partition of a response, and returns the ticket of the partition's last write. A failure of the
    /// partition alone is reported and delays the partition; only a failure of the connection is returned.
    async fn process_partition(
        &mut self,
        connection: &mut ClientConnection,
        topic_id: Uuid,
        data: PartitionData,
    ) -> Result<Ticket, ClientError> {
        let context = &*self.context;
        let partition = TopicIdPartition::new(topic_id, data.partition_index);
        let Some(state) = self.partitions.get_mut(&partition) else { return Ok(Ticket::DONE) };
        self.changed.insert(partition);
        let Ok(topic) = context.broker.topics.get_by_id(topic_id) else { return Ok(Ticket::DONE) };
        let Ok(log) = topic.partition(partition.partition) else { return Ok(Ticket::DONE) };

        let mut follower =
            FollowerPartition { context, topic: &topic, index: partition.partition, log, state, stop: &self.stop };
        match follower.process_partition_data(connection, data).await {
            Ok(()) => {
                if state.may_have_error {
                    state.may_have_error = false;
                    context.status.clear_partition_error(partition);
                }
            }
            Err(FetcherError::Cancelled) => {}
            Err(FetcherError::Connection(error)) => return Err(error),
            Err(FetcherError::Partition(error)) => {
                state.may_have_error = true;
                context.status.set_partition_error(partition, error);
                self.delayed.insert(partition, Instant::now() + RETRY_BACKOFF);
            }
        }
        Ok(log.last_ticket())
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpStream};
    use tokio::sync::oneshot;
    use tokio::time::timeout;

    use super::*;
    use crate::blocking::Blocking;
    use crate::broker::{Broker, DataDir, Loggers};
    use crate::client::ConnectOptions;
    use crate::disk::recorder::{History, Recorder};
    use crate::protocol::messages::api_versions::{ApiVersion, ApiVersionsResponse};
    use crate::protocol::{Message, Offset, response_frame};
    use crate::record::{BatchBuilder, now_ms};
    use crate::settings::{Settings, Sources};
    use crate::topics::NewTopic;

    const TIMEOUT: Duration = Duration::from_secs(30);

    async fn answer(stream: &mut TcpStream, correlation_id: i32, version: i16, response: &impl Message) {
        let mut request = vec![0; stream.read_u32().await.unwrap() as usize];
        stream.read_exact(&mut request).await.unwrap();
        let frame = response_frame(correlation_id, response, version).into_bytes_without_size();
        stream.write_u32(frame.len() as u32).await.unwrap();
        stream.write_all(&frame).await.unwrap();
    }

    /// Answers the first fetch with an error for partition 0, and with a divergence at offset 1 for partition 1.
    async fn answer_with_divergence(listener: &TcpListener, topic_id: Uuid) -> TcpStream {
        let (mut stream, _) = listener.accept().await.unwrap();
        let fetch = ApiVersion { api_key: FetchRequest::KEY, min_version: 13, max_version: 13 };
        answer(&mut stream, 1, 3, &ApiVersionsResponse { api_keys: vec![fetch], ..Default::default() }).await;

        let refused = PartitionData { error_code: ErrorCode::NOT_LEADER_OR_FOLLOWER, ..Default::default() };
        let diverging_epoch = EpochEndOffset { epoch: 0, end_offset: Offset(1) };
        let diverged = PartitionData { partition_index: 1, diverging_epoch, ..Default::default() };
        let topic = FetchableTopicResponse { topic_id, partitions: vec![refused, diverged], ..Default::default() };
        answer(&mut stream, 2, 13, &FetchResponse { responses: vec![topic], ..Default::default() }).await;
        stream
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_fetcher_that_is_told_to_stop_finishes_the_truncation_that_it_has_begun() {
        let recorder = Recorder::resume(History::default(), None);
        let dir = DataDir::open(recorder.disk(), &recorder.root().join("data"), None).unwrap();
        let settings = Settings::load(&Sources::default()).unwrap();
        let broker = Arc::new(Broker::open(settings.into(), Loggers::default(), dir).unwrap());
        let new_topic = NewTopic { partition_count: 2, ..broker.default_topic("t") };
        let topic = broker.topics.create(vec![new_topic], false).remove(0).unwrap();
        for _ in 0..2 {
            let mut batch = BatchBuilder::new(now_ms());
            batch.push(None, Some(b"value"));
            let appended = topic.partitions[1].append(&batch.finish(), now_ms(), Blocking::Allowed).unwrap();
            broker.log_manager.wait_durable(appended.ticket).await;
        }

        // The truncation has to wait for the metadata pool, which stays taken until `release` is dropped.
        let (release, released) = std::sync::mpsc::channel::<()>();
        let (report_taken, taken) = oneshot::channel();
        let holder = broker.clone();
        let hold = move || {
            report_taken.send(()).unwrap();
            released.recv().unwrap_err();
        };
        tokio::spawn(async move { holder.pools.metadata.run(hold).await });
        taken.await.unwrap();

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let leader = BrokerAddress { host: "127.0.0.1".into(), port: listener.local_addr().unwrap().port() };
        let options = ConnectOptions { software_name: "test", tls: None, login: None, request_timeout: TIMEOUT };
        let context = Arc::new(MirrorContext {
            broker: broker.clone(),
            connect_options: options,
            compaction: Default::default(),
            status: Default::default(),
            refresh_requested: Default::default(),
        });
        let assignments = [0, 1].map(|index| FetchAssignment {
            partition: TopicIdPartition::new(topic.id, index),
            leader_epoch: topic.leader_epoch,
        });
        let stop = CancellationToken::new();
        let fetcher = Fetcher::new(context.clone(), leader, &assignments, stop.clone());

        // Both run in one task. So when the error of partition 0 is noticed here, the fetcher waits in partition 1.
        let stop_in_truncation = async {
            let _stream = answer_with_divergence(&listener, topic.id).await;
            context.refresh_requested.notified().await;
            stop.cancel();
            tokio::task::yield_now().await;
            drop(release);
        };
        timeout(TIMEOUT, async { tokio::join!(fetcher.run(), stop_in_truncation) }).await.unwrap();

        let log = broker.topics.log(assignments[1].partition).unwrap();
        assert_eq!(log.end_offset_and_epoch().offset, Offset(1));
    }
}
