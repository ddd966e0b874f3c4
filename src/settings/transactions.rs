//! The transaction coordinator's settings as typed fields.

use std::time::Duration;

use super::InternalTopicSettings;
use super::group_coordinator::NO_COMPRESSION;
use super::layers::Layers;
use super::replication::number_in_replica_set;

/// The settings of the transaction coordinator.
#[derive(Clone, Debug)]
pub struct TransactionSettings {
    /// The longest transaction timeout that a producer may ask for.
    pub max_timeout_ms: i32,
    /// The time between two checks for transactions that have timed out.
    pub timeout_check_interval: Duration,
    /// The time after which an unused transactional id is removed.
    pub id_expiration_ms: i64,
    /// The time between two checks for transactional ids that have expired.
    pub expiry_check_interval: Duration,
    /// The limit on the memory of the ids that have no open transaction.
    pub max_idle_bytes: usize,
    /// The limit on the memory of the open transactions.
    pub max_open_bytes: usize,
    /// The settings for creating `__transaction_state`.
    pub topic: InternalTopicSettings,
}

impl TransactionSettings {
    pub(super) fn read(layers: &Layers) -> Self {
        Self {
            max_timeout_ms: layers.number("transaction.max.timeout.ms"),
            timeout_check_interval: layers.duration("transaction.abort.timed.out.transaction.cleanup.interval.ms"),
            id_expiration_ms: layers.number("transactional.id.expiration.ms"),
            expiry_check_interval: layers.duration("transaction.remove.expired.transaction.cleanup.interval.ms"),
            max_idle_bytes: layers.number("transaction.idle.max.bytes"),
            max_open_bytes: layers.number("transaction.open.max.bytes"),
            topic: InternalTopicSettings {
                partitions: layers.number("transaction.state.log.num.partitions"),
                segment_bytes: layers.number("transaction.state.log.segment.bytes"),
                codec: NO_COMPRESSION,
                replication_factor: number_in_replica_set(layers, "transaction.state.log.replication.factor"),
                min_in_sync: number_in_replica_set(layers, "transaction.state.log.min.isr"),
            },
        }
    }
}
