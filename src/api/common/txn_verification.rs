//! The part of Produce that keeps a transactional batch inside its transaction.

use super::{ApiError, Context, transactional_write_error};
use crate::log::{Log, LogError, Ticket};
use crate::protocol::messages::produce::{PartitionProduceData, ProduceRequest};
use crate::protocol::{ErrorCode, ProducerIdAndEpoch, Records, Str, TopicPartition};
use crate::record::BatchHeader;
use crate::security::{Access, Denied, Operation, Resource};
use crate::topics::Topic;
use crate::transactions::{TransactionError, TransactionGuard};

const TRANSACTION_ABORTABLE_SINCE: i16 = 11;
/// Under transaction version 2, the Produce request itself adds its partitions to the transaction.
const TRANSACTION_V2_SINCE: i16 = 12;
/// From this version on, Produce names topics by id.
pub const PRODUCE_TOPIC_IDS_SINCE: i16 = 13;

/// Keeps the request's transactional id locked until its batches are appended, so that the transaction cannot end
/// between the check of a batch and its append.
pub struct TxnVerification<'a> {
    guard: Result<TransactionGuard<'a>, TxnVerificationError>,
}

/// Why a request holds no transactional id, and so cannot append transactional batches.
enum TxnVerificationError {
    /// The request has no id that the client may use.
    NoTransactionalId,
    /// The request has transactional batches under an id that the client may not use.
    Denied(Denied),
    /// The coordinator could not lock the id, or could not add the request's partitions.
    Coordinator(TransactionError),
}

impl<'a> TxnVerification<'a> {
    /// Locks the request's transactional id, if it has one.
    pub async fn begin(cx: &Context<'a>, access: Access<'_>, request: &ProduceRequest) -> Self {
        let Some(id) = &request.transactional_id else {
            return Self { guard: Err(TxnVerificationError::NoTransactionalId) };
        };
        if let Err(denied) = access.check(Operation::Write, Resource::TransactionalId(id)) {
            if has_transactional_batch(request) {
                return Self { guard: Err(TxnVerificationError::Denied(denied)) };
            }
            return Self { guard: Err(TxnVerificationError::NoTransactionalId) };
        }

        // The future is boxed, so that it does not enlarge the future of every produce outside a transaction.
        let guard = Box::pin(lock_and_add_partitions(cx, access, id, request)).await;
        Self { guard: guard.map_err(TxnVerificationError::Coordinator) }
    }

    /// Checks that the transactional id was not denied. A denial fails the whole request.
    pub fn check_authorized(&self) -> Result<(), Denied> {
        match self.guard {
            Err(TxnVerificationError::Denied(denied)) => Err(denied),
            _ => Ok(()),
        }
    }

    pub fn holds_lock(&self) -> bool {
        self.guard.is_ok()
    }

    /// Returns the ticket of the transaction's last state change, for which the response must wait.
    pub fn ticket(&self) -> Ticket {
        self.guard.as_ref().map_or(Ticket::DONE, TransactionGuard::ticket)
    }

    /// Checks that a transactional batch may be appended to this partition, whose log is `log`.
    pub async fn verify_batch(
        &self,
        cx: &Context<'_>,
        topic: &Topic,
        partition: i32,
        log: &Log,
        batch: &BatchHeader,
    ) -> Result<(), ApiError> {
        let guard = match &self.guard {
            Ok(guard) => guard,
            Err(TxnVerificationError::Coordinator(error)) => return Err(produce_error(cx, *error)),
            Err(TxnVerificationError::NoTransactionalId | TxnVerificationError::Denied(_)) => {
                return Err(Denied::TransactionalId.into());
            }
        };

        let partition = TopicPartition::new(topic.name.clone(), partition);
        if let Err(error) = guard.verify_partition(producer_of(batch), &partition).await {
            return Err(produce_error(cx, error));
        }

        // Under transaction version 2, every transaction counts its sequences from 0. Any other start means that a
        // batch is missing.
        let is_v2 = cx.version() >= TRANSACTION_V2_SINCE;
        if is_v2 && batch.base_sequence != 0 && log.producer(batch.producer_id).is_none() {
            let error = LogError::OutOfSequence { producer: batch.producer_id, expected: 0, got: batch.base_sequence };
            return Err(error.into());
        }
        Ok(())
    }
}

/// Locks the transactional id. Under transaction version 2, this also adds each partition for which the request has a
/// transactional batch. A partition that the client cannot write to is left out, and gets its error at the append.
async fn lock_and_add_partitions<'a>(
    cx: &Context<'a>,
    access: Access<'_>,
    transactional_id: &Str,
    request: &ProduceRequest,
) -> Result<TransactionGuard<'a>, TransactionError> {
    let mut guard = cx.lock_transaction(transactional_id).await?;
    if cx.version() < TRANSACTION_V2_SINCE {
        return Ok(guard);
    }

    let mut first_producer = None;
    let mut partitions = Vec::new();
    for topic_data in &request.topic_data {
        let topic_ref = cx.topic_ref(PRODUCE_TOPIC_IDS_SINCE, &topic_data.name, topic_data.topic_id);
        let Ok(topic) = cx.broker.topics.find(&topic_ref) else { continue };
        if topic.is_internal() || !access.allows(Operation::Write, Resource::Topic(&topic.name)) {
            continue;
        }
        for data in &topic_data.partition_data {
            if topic.partition(data.index).is_ok()
                && let Some(batch) = transactional_batch(data)
            {
                first_producer.get_or_insert(producer_of(&batch));
                partitions.push(TopicPartition::new(topic.name.clone(), data.index));
            }
        }
    }

    if let Some(producer) = first_producer {
        guard.add_partitions(producer, &partitions, None).await?;
    }
    Ok(guard)
}

/// Returns the error that Produce reports for an error of the coordinator.
fn produce_error(cx: &Context<'_>, error: TransactionError) -> ApiError {
    match error {
        // Producers retry on NOT_ENOUGH_REPLICAS, and do not expect the coordinator's own codes here.
        TransactionError::Unavailable => ApiError::new(ErrorCode::NOT_ENOUGH_REPLICAS, error),
        TransactionError::Concurrent if cx.version() < TRANSACTION_V2_SINCE => {
            ApiError::new(ErrorCode::NOT_ENOUGH_REPLICAS, error)
        }
        other => transactional_write_error(cx, other, TRANSACTION_ABORTABLE_SINCE),
    }
}

/// Returns the bytes that the request has for one partition. Null records count as no bytes.
pub fn record_bytes(data: &PartitionProduceData) -> &[u8] {
    match &data.records {
        Some(Records::Bytes(bytes)) => bytes,
        _ => &[],
    }
}

fn has_transactional_batch(request: &ProduceRequest) -> bool {
    request.topic_data.iter().flat_map(|topic| &topic.partition_data).any(|data| transactional_batch(data).is_some())
}

/// Returns the header of the partition's batch, if the batch is transactional.
fn transactional_batch(data: &PartitionProduceData) -> Option<BatchHeader> {
    BatchHeader::parse(record_bytes(data)).ok().filter(|batch| batch.has_flag(BatchHeader::TRANSACTIONAL))
}

fn producer_of(batch: &BatchHeader) -> ProducerIdAndEpoch {
    ProducerIdAndEpoch { id: batch.producer_id, epoch: batch.producer_epoch }
}
