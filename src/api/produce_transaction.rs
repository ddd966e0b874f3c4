//! The part of Produce that keeps a transactional batch inside its transaction. From v12, the request itself adds its
//! partitions to that.

use super::transactional::refuse_write;
use super::{Context, Refusal};
use crate::broker::Held;
use crate::log::{Log, LogError};
use crate::protocol::messages::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use crate::protocol::{ErrorCode, Records};
use crate::record::Header;
use crate::topics::Topic;
use crate::transactions::{Producer, TransactionError};

const ADDS_FROM: i16 = 12;

/// The request's transactional id, held until its batches are appended, or why that cannot be.
pub(super) struct Gate<'a>(Result<Held<'a>, Option<TransactionError>>);

pub(super) fn records(data: &PartitionProduceData) -> &[u8] {
    match &data.records {
        Some(Records::Bytes(bytes)) => bytes,
        _ => &[],
    }
}

fn producer_of(batch: &Header) -> Producer {
    Producer { id: batch.producer_id, epoch: batch.producer_epoch }
}

impl<'a> Gate<'a> {
    pub async fn open(cx: &Context<'a>, request: &ProduceRequest) -> Self {
        let Some(id) = &request.transactional_id else { return Self(Err(None)) };
        let hold = async {
            let mut held = cx.broker.hold_transaction(id).await?;
            let (mut producer, mut partitions) = (None, Vec::new());
            for TopicProduceData { name, topic_id, partition_data } in
                request.topic_data.iter().filter(|_| cx.version() >= ADDS_FROM)
            {
                let Ok(topic) = cx.broker.topics.find(&cx.topic_ref(13, name, *topic_id)) else { continue };
                for data in
                    partition_data.iter().filter(|data| topic.partition(data.index).is_ok() && !topic.is_internal())
                {
                    if let Some(batch) =
                        Header::parse(records(data)).ok().filter(|batch| batch.has(Header::TRANSACTIONAL))
                    {
                        producer.get_or_insert(producer_of(&batch));
                        partitions.push((topic.name.clone(), data.index));
                    }
                }
            }
            if let Some(producer) = producer {
                held.add(producer, &partitions, None).await?;
            }
            Ok(held)
        };
        // Boxed, so that a produce outside any transaction does not carry its weight.
        Self(Box::pin(hold).await.map_err(Some))
    }

    pub fn held(&self) -> Option<&Held<'a>> {
        self.0.as_ref().ok()
    }

    pub async fn admit(
        &self,
        cx: &Context<'_>,
        topic: &Topic,
        index: i32,
        log: &Log,
        batch: &Header,
    ) -> Result<(), Refusal> {
        let admitted = match &self.0 {
            Ok(held) => held.admit(producer_of(batch), &topic.name, index).await,
            Err(Some(error)) => Err(*error),
            Err(None) => {
                return Err(Refusal::new(
                    ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
                    "the request has no transactional id",
                ));
            }
        };
        admitted.map_err(|error| match error {
            // Producers retry on this code, and do not expect the coordinator's here.
            TransactionError::Unavailable => Refusal::new(ErrorCode::NOT_ENOUGH_REPLICAS, error),
            TransactionError::Concurrent if cx.version() < ADDS_FROM => {
                Refusal::new(ErrorCode::NOT_ENOUGH_REPLICAS, error)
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
