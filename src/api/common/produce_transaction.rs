//! The part of Produce that keeps a transactional batch inside its transaction. From v12, the request itself adds its
//! partitions to that.

use super::transactional::refuse_write;
use crate::api::{ApiError, Context};
use crate::log::{Log, LogError};
use crate::protocol::messages::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use crate::protocol::{ErrorCode, ProducerIdAndEpoch, Records, TopicPartition};
use crate::record::BatchHeader;
use crate::security::{Access, Denied, Operation, Resource};
use crate::topics::Topic;
use crate::transactions::{TransactionError, TransactionGuard};

const ADDS_FROM: i16 = 12;

/// The request's transactional id, held until its batches are appended, or why that cannot be.
pub(in crate::api) struct Gate<'a>(Result<TransactionGuard<'a>, Shut>);

enum Shut {
    /// The request has no id that it may use.
    NoId,
    /// It has transactional batches under an id that it may not use.
    Denied(Denied),
    Failed(TransactionError),
}

pub(in crate::api) fn records(data: &PartitionProduceData) -> &[u8] {
    match &data.records {
        Some(Records::Bytes(bytes)) => bytes,
        _ => &[],
    }
}

fn transactional_batch(data: &PartitionProduceData) -> Option<BatchHeader> {
    BatchHeader::parse(records(data)).ok().filter(|batch| batch.has(BatchHeader::TRANSACTIONAL))
}

fn producer_of(batch: &BatchHeader) -> ProducerIdAndEpoch {
    ProducerIdAndEpoch { id: batch.producer_id, epoch: batch.producer_epoch }
}

impl<'a> Gate<'a> {
    pub async fn open(cx: &Context<'a>, access: Access<'_>, request: &ProduceRequest) -> Self {
        let Some(id) = &request.transactional_id else { return Self(Err(Shut::NoId)) };
        if let Err(denied) = access.check(Operation::Write, Resource::TransactionalId(id)) {
            let mut batches =
                request.topic_data.iter().flat_map(|topic| &topic.partition_data).filter_map(transactional_batch);
            return Self(Err(batches.next().map_or(Shut::NoId, |_| Shut::Denied(denied))));
        }
        let hold = async {
            let mut held = cx.broker.transactions().lock(id).await?;
            let (mut producer, mut partitions) = (None, Vec::new());
            for TopicProduceData { name, topic_id, partition_data } in
                request.topic_data.iter().filter(|_| cx.version() >= ADDS_FROM)
            {
                let Ok(topic) = cx.broker.topics.find(&cx.topic_ref(13, name, *topic_id)) else { continue };
                let is_writable = !topic.is_internal() && access.allows(Operation::Write, Resource::Topic(&topic.name));
                for data in partition_data.iter().filter(|data| is_writable && topic.partition(data.index).is_ok()) {
                    if let Some(batch) = transactional_batch(data) {
                        producer.get_or_insert(producer_of(&batch));
                        partitions.push(TopicPartition::new(topic.name.clone(), data.index));
                    }
                }
            }
            if let Some(producer) = producer {
                held.add_partitions(producer, &partitions, None).await?;
            }
            Ok(held)
        };
        // Boxed, so that a produce outside any transaction does not carry its weight.
        Self(Box::pin(hold).await.map_err(Shut::Failed))
    }

    /// A denial fails the whole request.
    pub fn check(&self) -> Result<(), Denied> {
        if let Err(Shut::Denied(denied)) = self.0 { Err(denied) } else { Ok(()) }
    }

    pub fn held(&self) -> Option<&TransactionGuard<'a>> {
        self.0.as_ref().ok()
    }

    pub async fn admit(
        &self,
        cx: &Context<'_>,
        topic: &Topic,
        index: i32,
        log: &Log,
        batch: &BatchHeader,
    ) -> Result<(), ApiError> {
        let admitted = match &self.0 {
            Ok(held) => {
                held.verify_partition(producer_of(batch), &TopicPartition::new(topic.name.clone(), index)).await
            }
            Err(Shut::Failed(error)) => Err(*error),
            Err(Shut::NoId | Shut::Denied(_)) => return Err(Denied::TransactionalId.into()),
        };
        admitted.map_err(|error| match error {
            // Producers retry on this code, and do not expect the coordinator's here.
            TransactionError::Unavailable => ApiError::new(ErrorCode::NOT_ENOUGH_REPLICAS, error),
            TransactionError::Concurrent if cx.version() < ADDS_FROM => {
                ApiError::new(ErrorCode::NOT_ENOUGH_REPLICAS, error)
            }
            other => refuse_write(other, cx.version() >= 11),
        })?;
        // Every transaction of the second protocol counts from 0, so any other start means that a batch went missing.
        if cx.version() >= ADDS_FROM && batch.base_sequence != 0 && log.producer(batch.producer_id).is_none() {
            return Err(
                LogError::OutOfSequence { producer: batch.producer_id, expected: 0, got: batch.base_sequence }.into()
            );
        }
        Ok(())
    }
}
