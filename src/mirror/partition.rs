//! Acts on what a fetch response says of one partition: appends its records, truncates the copy where it diverges from
//! the source, or begins the copy afresh where it cannot be continued.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::MirrorContext;
use super::batches::{self, CopyError, FetchedRecords};
use crate::broker::{MirrorState, SourceOffsets};
use crate::client::{ClientConnection, ClientError};
use crate::log::Log;
use crate::protocol::messages::fetch::{EpochEndOffset, PartitionData};
use crate::protocol::messages::list_offsets::*;
use crate::protocol::{ErrorCode, LeaderEpoch, Offset, TopicIdPartition};
use crate::topics::{RecordDeletion, Topic, TopicError};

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
    /// The fetcher was told to stop while it waited for the source.
    Cancelled,
}

/// The local copy of one partition, while its part of a fetch response is applied.
pub(super) struct FollowerPartition<'a> {
    pub context: &'a MirrorContext,
    pub topic: &'a Topic,
    pub index: i32,
    pub log: &'a Arc<Log>,
    pub state: &'a mut PartitionFetchState,
    pub stop: &'a CancellationToken,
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
    async fn append_records(&mut self, data: PartitionData, resume_offset: Option<Offset>) -> Result<(), FetcherError> {
        let broker = &*self.context.broker;
        let source_offsets =
            SourceOffsets { log_start_offset: data.log_start_offset, high_watermark: data.high_watermark };
        broker.mirror.source_offsets.insert(TopicIdPartition::new(self.topic.id, self.index), source_offsets);

        let bytes = data.records.unwrap_or_default().into_bytes().map_err(|error| self.retriable_error(error))?;
        let SourceOffsets { log_start_offset, high_watermark, .. } = source_offsets;
        let mut fetched = FetchedRecords { bytes, resume_offset, log_start_offset, high_watermark };
        let compaction = &self.context.compaction;
        if self.local_end() <= log_start_offset {
            compaction.mark_empty(self.topic, self.log);
        }

        if !fetched.bytes.is_empty() || resume_offset.is_some() {
            let conversion = batches::convert_legacy_records(broker, self.topic, &mut fetched).await;
            conversion.map_err(|error| self.retriable_error(error))?;

            let allows_gaps = || compaction.allows_gap(self.topic, self.log);
            let append = || batches::append(broker, self.topic, self.log, &fetched, allows_gaps);
            if let Err(error) = broker.pools.write.run(append).await {
                return self.handle_copy_error(error).await;
            }
        }

        // A response that other partitions have filled has nothing for this one, so the next fetch starts there again.
        let local_end = self.local_end();
        self.state.resume_offset = resume_offset.filter(|offset| local_end < *offset);
        if local_end >= high_watermark {
            compaction.mark_caught_up(self.topic, self.log);
        }
        Ok(())
    }

    fn local_end(&self) -> Offset {
        self.log.end_offset_and_epoch().offset
    }

    async fn handle_copy_error(&self, error: CopyError) -> Result<(), FetcherError> {
        match error {
            CopyError::Overlap => Err(self.fatal_error("the source has other records than were copied")),
            CopyError::BehindLogStart(source_start) => self.start_again_at(source_start).await,
            CopyError::BehindCompaction => {
                tracing::warn!(
                    "mirror: {} fell behind for longer than its delete.retention.ms, and the source may have removed \
                     tombstones and transaction markers since; the copy is set aside and made afresh",
                    self.log.name()
                );
                self.empty_copy().await
            }
            error => Err(self.retriable_error(error)),
        }
    }

    /// Drops a copy whose records the source has all deleted, and reports the offsets up to `source_start` as missed.
    ///
    /// What the copy knows of its producers is out of date. If the log were continued, a producer's next sequence number
    /// would be refused after a takeover, and a transaction whose marker was missed would stay open.
    async fn start_again_at(&self, source_start: Offset) -> Result<(), FetcherError> {
        let broker = &*self.context.broker;
        let local_end = self.local_end();
        broker.log_manager.wait_durable(self.log.last_ticket()).await;
        // The records are deleted first, so that the truncation does not save them.
        let delete = || -> Result<(), TopicError> {
            let topic = broker.topics.get_by_id(self.topic.id)?;
            broker.topics.delete_records(&[RecordDeletion { topic, partition: self.index, before: local_end }])?;
            Ok(self.log.delete_segments_before_start()?)
        };
        broker.pools.write.run(delete).await.map_err(|error| self.retriable_error(error))?;
        self.empty_copy().await?;

        if source_start > local_end {
            broker.mirror.missed_offsets.add((source_start - local_end) as u64);
            let last_missed = source_start.previous();
            tracing::error!(
                "mirror: the source deleted offsets {local_end} to {last_missed} of {} before they were copied",
                self.log.name()
            );
        }
        Ok(())
    }

    /// Removes all records of the copy, so that the next fetch starts at the source's log start offset.
    async fn empty_copy(&self) -> Result<(), FetcherError> {
        let truncation = self.context.broker.empty_partition(self.topic, self.index);
        truncation.await.map_err(|error| self.retriable_error(error))
    }

    /// Finds out why the source refused the fetch offset. Either the end of the copy lies outside the source's offsets,
    /// or the source does not know the copy's last epoch.
    async fn handle_offset_out_of_range(&mut self, connection: &mut ClientConnection) -> Result<(), FetcherError> {
        let local_end = self.local_end();

        // A broker that an earlier release has promoted has no record of that, except for its epochs.
        let last_epoch = self.log.end_offset_and_epoch().epoch;
        if self.state.leader_epoch != LeaderEpoch::NONE && last_epoch > self.state.leader_epoch {
            return Err(self.fatal_error("the source has gone back to an earlier leader epoch"));
        }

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
        let call = self.stop.run_until_cancelled(connection.call(LIST_OFFSETS_VERSIONS, &request));
        let response: ListOffsetsResponse =
            call.await.ok_or(FetcherError::Cancelled)?.map_err(FetcherError::Connection)?;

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
        let local_end = self.local_end();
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
