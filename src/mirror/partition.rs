//! Acts on what a fetch response says of one partition: appends its records, truncates the copy where it diverges from
//! the source, or skips the offsets that the source has deleted.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::MirrorContext;
use super::batches::{self, CopyError};
use crate::broker::{MirrorState, SourceOffsets};
use crate::client::{ClientConnection, ClientError};
use crate::log::{Log, LogError};
use crate::protocol::messages::fetch::{EpochEndOffset, PartitionData};
use crate::protocol::messages::list_offsets::*;
use crate::protocol::{ErrorCode, LeaderEpoch, Offset, TopicIdPartition};
use crate::topics::Topic;

const LIST_OFFSETS_VERSIONS: RangeInclusive<i16> = 4..=7;
const EARLIEST_TIMESTAMP: i64 = -2;
const LATEST_TIMESTAMP: i64 = -1;
const CONSUMER_REPLICA_ID: i32 = -1;

/// What a fetcher remembers of one partition between requests.
pub(super) struct PartitionFetchState {
    /// The current epoch of the partition's leader at the source.
    pub leader_epoch: LeaderEpoch,
    /// The source's log start offset, if that is past the end of the copy. The next fetch starts there.
    pub resume_offset: Option<Offset>,
    pub is_in_session: bool,
    /// Whether an error may be on record for the partition, which the next good response has to clear.
    pub may_have_error: bool,
}

impl PartitionFetchState {
    pub fn new(leader_epoch: LeaderEpoch) -> Self {
        // The partition's previous fetcher may have reported an error.
        Self { leader_epoch, resume_offset: None, is_in_session: false, may_have_error: true }
    }
}

pub(super) enum FetcherError {
    /// The connection failed, which affects all partitions of the fetcher.
    Connection(ClientError),
    /// One partition failed. The state is `Retrying` or `Stopped`, and has the reason.
    Partition(MirrorState),
}

/// The local copy of one partition, while its part of a fetch response is applied.
pub(super) struct FollowerPartition<'a> {
    pub context: &'a MirrorContext,
    pub topic: &'a Topic,
    pub index: i32,
    pub log: &'a Arc<Log>,
    pub state: &'a mut PartitionFetchState,
}

impl FollowerPartition<'_> {
    pub async fn process_partition_data(
        &mut self,
        connection: &mut ClientConnection,
        data: PartitionData,
    ) -> Result<(), FetcherError> {
        let resume_offset = self.state.resume_offset.take();
        match data.error_code {
            ErrorCode::NONE => {}
            ErrorCode::OFFSET_OUT_OF_RANGE => return self.handle_offset_out_of_range(connection).await,
            code => {
                self.context.refresh_requested.notify_one();
                return Err(self.retriable_error(format!("the source answers {code:?}")));
            }
        }

        let has_diverged = data.diverging_epoch.end_offset >= Offset(0);
        if has_diverged {
            return self.truncate_to(self.divergence_offset(&data.diverging_epoch)).await;
        }
        self.append_records(data, resume_offset).await
    }

    /// Returns the offset up to which the copy and the source agree: the lower of their two ends of the epoch.
    fn divergence_offset(&self, source: &EpochEndOffset) -> Offset {
        match self.log.end_of_epoch(LeaderEpoch(source.epoch)) {
            Some(local_end) => local_end.offset.min(source.end_offset),
            None => source.end_offset,
        }
    }

    /// Remembers the source's offsets, and appends the fetched records.
    async fn append_records(&self, data: PartitionData, resume_offset: Option<Offset>) -> Result<(), FetcherError> {
        let broker = &*self.context.broker;
        let source_offsets =
            SourceOffsets { log_start_offset: data.log_start_offset, high_watermark: data.high_watermark };
        broker.mirror.source_offsets.insert(TopicIdPartition::new(self.topic.id, self.index), source_offsets);

        let records = data.records.unwrap_or_default();
        if records.is_empty() && resume_offset.is_none() {
            return Ok(());
        }

        let append = || {
            let bytes = records.into_bytes().map_err(LogError::Io)?;
            batches::append(broker, self.topic, self.log, &bytes, resume_offset, source_offsets.high_watermark)
        };
        match broker.pools.write.run(append).await {
            Ok(()) => Ok(()),
            Err(CopyError::Overlap) => Err(self.fatal_error("the source has other records than were copied")),
            Err(error) => Err(self.retriable_error(error)),
        }
    }

    /// Finds out why the source refused the fetch offset. Either the end of the copy lies outside the source's offsets,
    /// or the source does not know the copy's last epoch.
    async fn handle_offset_out_of_range(&mut self, connection: &mut ClientConnection) -> Result<(), FetcherError> {
        let local_end = self.log.end_offset_and_epoch().offset;

        let source_start = self.list_source_offset(connection, EARLIEST_TIMESTAMP).await?;
        if local_end < source_start {
            self.state.resume_offset = Some(source_start);
            return Ok(());
        }

        let source_end = self.list_source_offset(connection, LATEST_TIMESTAMP).await?;
        if source_end < local_end {
            return self.truncate_to(source_end).await;
        }
        Err(self.fatal_error("the source has gone back to an earlier leader epoch"))
    }

    async fn list_source_offset(
        &self,
        connection: &mut ClientConnection,
        timestamp: i64,
    ) -> Result<Offset, FetcherError> {
        let partition = ListOffsetsPartition {
            partition_index: self.index,
            current_leader_epoch: self.state.leader_epoch,
            timestamp,
            ..Default::default()
        };
        let topics = vec![ListOffsetsTopic { name: self.topic.name.clone(), partitions: vec![partition] }];
        let request = ListOffsetsRequest { replica_id: CONSUMER_REPLICA_ID, topics, ..Default::default() };
        let response: ListOffsetsResponse =
            connection.call(LIST_OFFSETS_VERSIONS, &request).await.map_err(FetcherError::Connection)?;

        let result = response.topics.iter().flat_map(|topic| &topic.partitions).next();
        if let Some(result) = result
            && result.error_code == ErrorCode::NONE
            && result.offset >= Offset(0)
        {
            return Ok(result.offset);
        }
        let code = result.map(|result| result.error_code).unwrap_or_default();
        Err(self.retriable_error(format!("the source answers {code:?}")))
    }

    /// Quarantines the copy's records from `new_end` on. A truncation that would remove all records, or none, stops
    /// the partition instead.
    async fn truncate_to(&self, new_end: Offset) -> Result<(), FetcherError> {
        let broker = &self.context.broker;
        let local_end = self.log.end_offset_and_epoch().offset;
        let removes_all = new_end <= self.log.offset_snapshot().log_start_offset;
        let removes_none = new_end >= local_end;
        if removes_all {
            return Err(self.fatal_error("the source has lost all the records that were copied"));
        }
        if removes_none {
            return Err(self.fatal_error("the source reports a divergence, but not before the end of the copy"));
        }

        let name = self.log.name();
        let last_offset = local_end.previous();
        tracing::warn!(
            "mirror: the source has truncated {name}, so offsets {new_end} to {last_offset} of the copy are set aside"
        );
        broker.truncate_to(self.topic, self.index, new_end).await.map_err(|error| self.retriable_error(error))?;
        broker.mirror.truncated_offsets.add((local_end - new_end) as u64);
        Ok(())
    }

    /// Returns the error for a cause that may pass by itself.
    fn retriable_error(&self, reason: impl Display) -> FetcherError {
        FetcherError::Partition(MirrorState::Retrying(format!("{}: {reason}", self.log.name())))
    }

    /// Returns the error for a source that could be followed only at the cost of copied records.
    fn fatal_error(&self, reason: &str) -> FetcherError {
        let message = format!("{reason} in {}; its copy is kept as it is", self.log.name());
        FetcherError::Partition(MirrorState::Stopped(message))
    }
}
