//! Decides whether a promoted broker follows the source that its settings name.
//!
//! The setting may be left over from before the promotion. The source then lacks all that was written since, and
//! following it would truncate those records. So the broker follows only its successor: a broker that was its mirror and
//! was promoted after it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::MirrorError;
use super::messages::{DescribePromotionRequest, DescribePromotionResponse};
use super::source::{BrokerAddress, SourceCluster, SourceMetadata};
use crate::broker::Broker;
use crate::client::{ClientError, ConnectOptions};
use crate::metadata::Promotion;
use crate::protocol::ErrorCode;
use crate::replication::Connection;

/// The start waits no longer than this for a source that may be dead.
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);

/// Why the source is not known to be this broker's successor.
#[derive(Debug, thiserror::Error)]
enum NoSuccessor {
    #[error(transparent)]
    Unreachable(#[from] MirrorError),
    #[error("the source does not answer within {CHECK_TIMEOUT:?}")]
    Silent,
    #[error("the source has not taken over from this broker")]
    Stale,
}

/// Makes a promoted broker a mirror again if its settings name its successor, and otherwise logs why it takes writes.
/// This must run before the broker serves clients.
pub async fn follow_only_successor(broker: &Arc<Broker>, options: &ConnectOptions) {
    let Some(settings) = &broker.settings.mirror else { return };
    let Some(promotion) = broker.role.last_promotion() else { return };

    let bootstrap_servers = BrokerAddress::bootstrap_servers(settings);
    let source = SourceCluster::new(broker.clone(), bootstrap_servers, options.clone());
    let check = check_is_successor(broker, &promotion, source, options);
    match timeout(CHECK_TIMEOUT, check).await.unwrap_or(Err(NoSuccessor::Silent)) {
        Ok(()) => {
            tracing::warn!("the source has taken over from this broker, which is therefore a mirror again");
            broker.role.become_mirror();
        }
        Err(reason) => tracing::warn!(
            "this broker was promoted, so it takes writes and ignores mirror.bootstrap.servers ({reason}). Remove the \
             setting, or start on an empty data directory to copy that source"
        ),
    }
}

async fn check_is_successor(
    broker: &Broker,
    own_promotion: &Promotion,
    mut source: SourceCluster,
    options: &ConnectOptions,
) -> Result<(), NoSuccessor> {
    let metadata = source.describe().await?;
    if !has_higher_epochs(broker, &metadata) {
        return Err(NoSuccessor::Stale);
    }

    // Higher epochs alone prove nothing, since a restore or a forced election raises those of a stale source too.
    let partition = metadata.topics.iter().flat_map(|topic| &topic.partitions).next();
    let leader = partition.and_then(|partition| metadata.brokers.get(&partition.leader_id));
    let address = leader.or(metadata.brokers.values().next()).ok_or(NoSuccessor::Stale)?;
    let promotion = match describe_promotion(address, options).await {
        Ok(promotion) => promotion,
        // Apache Kafka closes the connection at a request that it does not know.
        Err(ClientError::Closed) => return Err(NoSuccessor::Stale),
        Err(error) => return Err(MirrorError::Source(address.clone(), error).into()),
    };

    let was_mirror_of_this_broker = promotion.source_cluster_id.as_ref() == Some(&broker.cluster_id);
    if was_mirror_of_this_broker && promotion.promoted_at_ms > own_promotion.promoted_at_ms {
        Ok(())
    } else {
        Err(NoSuccessor::Stale)
    }
}

/// Returns whether the source is at a higher leader epoch in every topic that both have.
fn has_higher_epochs(broker: &Broker, metadata: &SourceMetadata) -> bool {
    metadata.topics.iter().all(|source_topic| {
        let Ok(topic) = broker.topics.get_by_id(source_topic.topic_id) else { return true };
        source_topic.partitions.iter().all(|partition| partition.leader_epoch > topic.leader_epoch)
    })
}

async fn describe_promotion(
    address: &BrokerAddress,
    options: &ConnectOptions,
) -> Result<DescribePromotionResponse, ClientError> {
    let mut connection: Box<dyn Connection> = Box::new(address.connect(options).await?);
    let response: DescribePromotionResponse = connection.call(&DescribePromotionRequest {}).await?;
    match response.error_code {
        ErrorCode::NONE => Ok(response),
        code => Err(ClientError::ErrorResponse(code)),
    }
}
