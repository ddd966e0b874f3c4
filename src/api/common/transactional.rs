//! What the requests of transactional producers share.

use crate::api::{ApiError, Context};
use crate::log::Ticket;
use crate::protocol::{ErrorCode, ProducerIdAndEpoch, Str, TopicPartition};
use crate::transactions::{TransactionError, TransactionGuard};

impl Context<'_> {
    /// Has the coordinator do something with one transactional id. Its answer may leave once the ticket is complete.
    pub(in crate::api) async fn with_transaction<T>(
        &self,
        id: &Str,
        work: impl AsyncFnOnce(&mut TransactionGuard<'_>) -> Result<T, TransactionError>,
    ) -> (Ticket, Result<T, TransactionError>) {
        match self.broker.transactions().lock(id).await {
            Ok(mut held) => {
                let result = work(&mut held).await;
                (held.ticket(), result)
            }
            Err(error) => (Ticket::DONE, Err(error)),
        }
    }

    pub(in crate::api) async fn add_to_transaction(
        &self,
        id: &Str,
        producer: ProducerIdAndEpoch,
        partitions: &[TopicPartition],
    ) -> (Ticket, Result<(), TransactionError>) {
        self.with_transaction(id, async |held| {
            held.add_partitions(producer, partitions, Some(self.peer.origin())).await
        })
        .await
    }

    /// For the coordinator's own requests, whose older versions have no code for a fenced producer.
    pub(in crate::api) fn transaction_code<T>(
        &self,
        result: &Result<T, TransactionError>,
        knows_fenced_from: i16,
    ) -> ErrorCode {
        match result {
            Ok(_) => ErrorCode::NONE,
            Err(TransactionError::Fenced) if self.version() < knows_fenced_from => ErrorCode::INVALID_PRODUCER_EPOCH,
            Err(error) => ApiError::from(*error).code,
        }
    }
}

/// For writes. They never call a producer fenced, since only its coordinator can say that it cannot recover.
pub(in crate::api) fn refuse_write(error: TransactionError, knows_abortable: bool) -> ApiError {
    match error {
        TransactionError::Fenced => ApiError::new(ErrorCode::INVALID_PRODUCER_EPOCH, error),
        TransactionError::NotAdded if !knows_abortable => ApiError::new(ErrorCode::INVALID_TXN_STATE, error),
        other => other.into(),
    }
}
