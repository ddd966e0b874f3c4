//! What the requests of transactional producers share.

use super::{ApiError, Context};
use crate::log::Ticket;
use crate::protocol::{ErrorCode, ProducerIdAndEpoch, Str, TopicPartition};
use crate::transactions::{TransactionError, TransactionGuard};

impl<'a> Context<'a> {
    pub async fn lock_transaction(&self, transactional_id: &Str) -> Result<TransactionGuard<'a>, TransactionError> {
        self.transaction_coordinator()?.lock(transactional_id).await
    }

    /// Runs `work` while the transactional id is locked. The client may be told the result once the ticket is complete.
    pub async fn with_transaction<T>(
        &self,
        transactional_id: &Str,
        work: impl AsyncFnOnce(&mut TransactionGuard<'_>) -> Result<T, TransactionError>,
    ) -> (Ticket, Result<T, TransactionError>) {
        let mut guard = match self.lock_transaction(transactional_id).await {
            Ok(guard) => guard,
            Err(error) => return (Ticket::DONE, Err(error)),
        };
        let result = work(&mut guard).await;
        (guard.ticket(), result)
    }

    /// Adds partitions to the producer's transaction. The client may be told the result once the ticket is complete.
    pub async fn add_to_transaction(
        &self,
        transactional_id: &Str,
        producer: ProducerIdAndEpoch,
        partitions: &[TopicPartition],
    ) -> (Ticket, Result<(), TransactionError>) {
        self.with_transaction(transactional_id, async |guard| {
            guard.add_partitions(producer, partitions, Some(self.peer.request_origin())).await
        })
        .await
    }

    /// Returns the error code for a request to the transaction coordinator. Versions before `producer_fenced_since` do
    /// not know PRODUCER_FENCED.
    pub fn transaction_error_code<T>(
        &self,
        result: &Result<T, TransactionError>,
        producer_fenced_since: i16,
    ) -> ErrorCode {
        match result {
            Ok(_) => ErrorCode::NONE,
            Err(TransactionError::Fenced) if self.version() < producer_fenced_since => {
                ErrorCode::INVALID_PRODUCER_EPOCH
            }
            Err(error) => ApiError::from(*error).code,
        }
    }
}

/// Returns the error for a write of records or offsets within a transaction. Versions before `abortable_since` do not
/// know TRANSACTION_ABORTABLE.
///
/// A write never reports PRODUCER_FENCED, since only the coordinator can say that a producer cannot recover.
pub fn transactional_write_error(cx: &Context<'_>, error: TransactionError, abortable_since: i16) -> ApiError {
    match error {
        TransactionError::Fenced => ApiError::new(ErrorCode::INVALID_PRODUCER_EPOCH, error),
        TransactionError::NotAdded if cx.version() < abortable_since => {
            ApiError::new(ErrorCode::INVALID_TXN_STATE, error)
        }
        other => other.into(),
    }
}
