//! Fetches from one broker of the source, in a session, and acts on what it says of each partition.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::report::Place;
use super::source::Address;
use super::{Shared, batches};
use crate::broker::{MirrorState, SourceOffsets};
use crate::client::{ClientConnection, ClientError};
use crate::log::{Log, LogError, Ticket};
use crate::protocol::messages::fetch::*;
use crate::protocol::messages::list_offsets::*;
use crate::protocol::{ErrorCode, LeaderEpoch, Offset, TopicIdPartition, Uuid};
use crate::topics::Topic;

const MAX_BYTES: i32 = 8 << 20;
const MAX_PARTITION_BYTES: i32 = 2 << 20;
const MAX_WAIT_MS: i32 = 500;
/// After a failure, of a partition or of the connection.
const REST: Duration = Duration::from_millis(500);
const EARLIEST: i64 = -2;
const LATEST: i64 = -1;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Task {
    pub place: Place,
    /// The leader's.
    pub epoch: LeaderEpoch,
}

#[derive(Default)]
struct Progress {
    epoch: LeaderEpoch,
    /// The source's start, if that is past the copy's end.
    resumes_at: Option<Offset>,
    /// The offset that the session has for it.
    asked: Option<Offset>,
    is_troubled: bool,
}

pub(super) struct Fetcher {
    shared: Arc<Shared>,
    leader: Address,
    partitions: BTreeMap<Place, Progress>,
    /// Those of which the session has to be told something.
    changed: BTreeSet<Place>,
    resting: BTreeMap<Place, Instant>,
}

enum Setback {
    Connection(ClientError),
    Partition(MirrorState),
}

fn hindered(log: &Log, why: impl std::fmt::Display) -> Setback {
    Setback::Partition(MirrorState::Retrying(format!("{}: {why}", log.name())))
}

fn stopped(log: &Log, why: &str) -> Setback {
    Setback::Partition(MirrorState::Stopped(format!("{why} in {}; its copy is kept as it is", log.name())))
}

impl Fetcher {
    pub fn new(shared: Arc<Shared>, leader: Address, tasks: &[Task]) -> Self {
        let partitions = tasks
            .iter()
            .map(|it| (it.place, Progress { epoch: it.epoch, is_troubled: true, ..Progress::default() }))
            .collect();
        Self { shared, leader, partitions, changed: BTreeSet::new(), resting: BTreeMap::new() }
    }

    pub async fn run(mut self) {
        loop {
            let Err(error) = self.follow().await;
            let trouble = MirrorState::Retrying(format!("the source at {}: {error}", self.leader));
            if let Some((place, progress)) = self.partitions.iter_mut().next() {
                progress.is_troubled = true;
                self.shared.report.note(*place, trouble);
            }
            self.shared.outdated.notify_one();
            sleep(REST).await;
        }
    }

    async fn follow(&mut self) -> Result<std::convert::Infallible, ClientError> {
        let mut connection = ClientConnection::open(&self.leader.0, self.leader.1, &self.shared.route).await?;
        let (mut session_id, mut session_epoch, mut unsynced) = (0, 0, Ticket::DONE);
        loop {
            let request = self.request(session_id, session_epoch);
            if session_epoch == 0 && request.topics.is_empty() {
                sleep(REST).await;
                continue;
            }
            let response: FetchResponse = connection.call(13..=17, &request).await?;
            (session_id, session_epoch) = match (response.error_code, response.session_id) {
                (ErrorCode::NONE, id) if id != 0 => (id, session_epoch.checked_add(1).unwrap_or(1)),
                (
                    ErrorCode::NONE | ErrorCode::FETCH_SESSION_ID_NOT_FOUND | ErrorCode::INVALID_FETCH_SESSION_EPOCH,
                    _,
                ) => (0, 0),
                (code, _) => return Err(ClientError::Refused(code)),
            };
            // One response is synced while the next is on its way.
            self.shared.broker.log_manager.wait_durable(unsynced).await;
            for (topic_id, data) in response
                .responses
                .into_iter()
                .flat_map(|it| it.partitions.into_iter().map(move |data| (it.topic_id, data)))
            {
                unsynced = unsynced.max(self.take(&mut connection, topic_id, data).await?);
            }
        }
    }

    fn request(&mut self, session_id: i32, session_epoch: i32) -> FetchRequest {
        let now = Instant::now();
        self.changed.extend(self.resting.extract_if(.., |_, until| *until <= now).map(|(place, _)| place));
        let mut places = Vec::from_iter(std::mem::take(&mut self.changed));
        if session_epoch == 0 {
            self.partitions.values_mut().for_each(|progress| progress.asked = None);
            places = self.partitions.keys().copied().collect();
            // Without a session, the first partitions could otherwise take all the room for ever.
            let first = fastrand::usize(..places.len().max(1));
            places.rotate_left(first);
        }
        let mut request = FetchRequest {
            max_wait_ms: MAX_WAIT_MS,
            min_bytes: 1,
            max_bytes: MAX_BYTES,
            session_id,
            session_epoch,
            ..Default::default()
        };
        for place @ (topic_id, partition) in places {
            let Some(progress) = self.partitions.get_mut(&place) else { continue };
            let topic = self.shared.broker.topics.with_id(topic_id).ok().filter(|_| !self.resting.contains_key(&place));
            let Some((end, last_epoch)) =
                topic.and_then(|topic| Some(topic.partition(partition).ok()?.end_offset_and_epoch()))
            else {
                let forgotten = ForgottenTopic { topic_id, partitions: vec![partition], ..Default::default() };
                request.forgotten_topics_data.extend(progress.asked.take().map(|_| forgotten));
                continue;
            };
            let (fetch_offset, last_fetched_epoch) =
                progress.resumes_at.map_or((end, last_epoch), |start| (start, LeaderEpoch::NONE));
            progress.asked = Some(fetch_offset);
            let (current_leader_epoch, partition_max_bytes) = (progress.epoch, MAX_PARTITION_BYTES);
            let wanted = FetchPartition {
                partition,
                current_leader_epoch,
                fetch_offset,
                last_fetched_epoch,
                partition_max_bytes,
                ..Default::default()
            };
            match request.topics.last_mut().filter(|last| last.topic_id == topic_id) {
                Some(last) => last.partitions.push(wanted),
                None => request.topics.push(FetchTopic { topic_id, partitions: vec![wanted], ..Default::default() }),
            }
        }
        request
    }

    async fn take(
        &mut self,
        connection: &mut ClientConnection,
        topic_id: Uuid,
        data: PartitionData,
    ) -> Result<Ticket, ClientError> {
        let (place, shared) = ((topic_id, data.partition_index), self.shared.clone());
        let Some(progress) = self.partitions.get_mut(&place) else { return Ok(Ticket::DONE) };
        self.changed.insert(place);
        let Ok(topic) = shared.broker.topics.with_id(topic_id) else { return Ok(Ticket::DONE) };
        let Ok(log) = topic.partition(place.1) else { return Ok(Ticket::DONE) };
        match (Partition { shared: &shared, topic: &topic, index: place.1, log, progress: &mut *progress })
            .take(connection, data)
            .await
        {
            Ok(()) if std::mem::take(&mut progress.is_troubled) => shared.report.clear(place),
            Ok(()) => {}
            Err(Setback::Connection(error)) => return Err(error),
            Err(Setback::Partition(trouble)) => {
                progress.is_troubled = true;
                shared.report.note(place, trouble);
                self.resting.insert(place, Instant::now() + REST);
            }
        }
        Ok(log.last_ticket())
    }
}

struct Partition<'a> {
    shared: &'a Shared,
    topic: &'a Topic,
    index: i32,
    log: &'a Arc<Log>,
    progress: &'a mut Progress,
}

impl Partition<'_> {
    async fn take(&mut self, connection: &mut ClientConnection, data: PartitionData) -> Result<(), Setback> {
        let (broker, log, resumes_at) = (&*self.shared.broker, self.log, self.progress.resumes_at.take());
        match data.error_code {
            ErrorCode::NONE => {}
            ErrorCode::OFFSET_OUT_OF_RANGE => return self.find_footing(connection).await,
            code => {
                self.shared.outdated.notify_one();
                return Err(hindered(log, format!("the source answers {code:?}")));
            }
        }
        if let EpochEndOffset { epoch, end_offset } = data.diverging_epoch
            && end_offset >= Offset(0)
        {
            return self
                .cut_back(log.end_of_epoch(LeaderEpoch(epoch)).map_or(end_offset, |(_, own)| own.min(end_offset)))
                .await;
        }
        let original = SourceOffsets { start: data.log_start_offset, end: data.high_watermark };
        broker.mirror.source_offsets.insert(TopicIdPartition::new(self.topic.id, self.index), original);
        let records = data.records.unwrap_or_default();
        if records.is_empty() && resumes_at.is_none() {
            return Ok(());
        }
        let copy = || {
            batches::append(
                broker,
                self.topic,
                log,
                &records.into_bytes().map_err(LogError::Io)?,
                resumes_at,
                original.end,
            )
        };
        broker.pools.write.run(copy).await.map_err(|error| match error {
            batches::CopyError::Overlap => stopped(log, "the source has other records than were copied"),
            other => hindered(log, other),
        })
    }

    /// The copy's end is not among the source's offsets, or its epoch is not among the source's.
    async fn find_footing(&mut self, connection: &mut ClientConnection) -> Result<(), Setback> {
        let ((own_end, _), start) = (self.log.end_offset_and_epoch(), self.source_offset(connection, EARLIEST).await?);
        if own_end < start {
            self.progress.resumes_at = Some(start);
            return Ok(());
        }
        match self.source_offset(connection, LATEST).await? {
            end if end < own_end => self.cut_back(end).await,
            _ => Err(stopped(self.log, "the source has gone back to an earlier leader epoch")),
        }
    }

    async fn source_offset(&self, connection: &mut ClientConnection, timestamp: i64) -> Result<Offset, Setback> {
        let wanted = ListOffsetsPartition {
            partition_index: self.index,
            current_leader_epoch: self.progress.epoch,
            timestamp,
            ..Default::default()
        };
        let topics = vec![ListOffsetsTopic { name: self.topic.name.clone(), partitions: vec![wanted] }];
        let request = ListOffsetsRequest { replica_id: -1, topics, ..Default::default() };
        let response: ListOffsetsResponse = connection.call(4..=7, &request).await.map_err(Setback::Connection)?;
        match response.topics.iter().flat_map(|topic| &topic.partitions).next() {
            Some(found) if found.error_code == ErrorCode::NONE && found.offset >= Offset(0) => Ok(found.offset),
            other => Err(hindered(
                self.log,
                format!("the source answers {:?}", other.map(|it| it.error_code).unwrap_or_default()),
            )),
        }
    }

    async fn cut_back(&self, end: Offset) -> Result<(), Setback> {
        let (broker, (own_end, _)) = (&self.shared.broker, self.log.end_offset_and_epoch());
        if end <= self.log.offset_snapshot().log_start_offset || end >= own_end {
            return Err(stopped(self.log, "the source has lost all the records that were copied"));
        }
        let name = self.log.name();
        tracing::warn!(
            "mirror: the source has truncated {name}, so offsets {end} to {} of the copy are set aside",
            own_end + -1
        );
        broker.truncate_to(self.topic, self.index, end).await.map_err(|error| hindered(self.log, error))?;
        broker.mirror.cut.add((own_end - end) as u64);
        Ok(())
    }
}
