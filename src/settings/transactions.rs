//! The transaction coordinator's settings as typed fields.

use std::time::Duration;

use super::InternalTopicSettings;
use super::broker::number;
use super::layers::Layers;

#[derive(Clone, Debug)]
pub struct TransactionSettings {
    pub max_timeout_ms: i32,
    pub timeout_check_interval: Duration,
    pub id_expiration_ms: i64,
    pub expiry_check_interval: Duration,
    pub topic: InternalTopicSettings,
}

impl TransactionSettings {
    pub(super) fn read(layers: &Layers) -> Self {
        let interval = |name| Duration::from_millis(number(layers, name));
        Self {
            max_timeout_ms: number(layers, "transaction.max.timeout.ms"),
            timeout_check_interval: interval("transaction.abort.timed.out.transaction.cleanup.interval.ms"),
            id_expiration_ms: number(layers, "transactional.id.expiration.ms"),
            expiry_check_interval: interval("transaction.remove.expired.transaction.cleanup.interval.ms"),
            topic: InternalTopicSettings {
                partitions: number(layers, "transaction.state.log.num.partitions"),
                segment_bytes: number(layers, "transaction.state.log.segment.bytes"),
                codec: 0,
            },
        }
    }
}
