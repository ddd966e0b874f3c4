//! What a node of a replica set checks and waits for before it handles one of Kafka's requests.

use std::time::Duration;

use super::common::{CloseReason, Peer};
use super::table::{Api, ServedBy};
use crate::broker::Broker;
use crate::protocol::Message;
use crate::protocol::messages::api_versions::ApiVersionsRequest;
use crate::protocol::messages::sasl_authenticate::SaslAuthenticateRequest;
use crate::protocol::messages::sasl_handshake::SaslHandshakeRequest;
use crate::replication::Node;
use crate::security::{Access, Principal};

/// How long a request to a new node waits for the ACLs to arrive.
const MAX_ACL_WAIT: Duration = Duration::from_secs(1);

pub(super) async fn admit(
    broker: &Broker,
    node: &Node,
    peer: &Peer,
    api: &Api,
    principal: &Principal,
) -> Result<(), CloseReason> {
    // The other nodes send these too, and they need no rights.
    if matches!(api.key, ApiVersionsRequest::KEY | SaslHandshakeRequest::KEY | SaslAuthenticateRequest::KEY) {
        return Ok(());
    }
    if peer.info.is_only_for_nodes() {
        return Err(CloseReason::NotANode);
    }

    // A client gives up after a denial. One whose connection is closed asks another node.
    let access = Access::new(broker.acls.as_deref(), principal, peer.info.address.ip(), api.name);
    if access.awaits_acls() {
        Box::pin(node.view_with_leader(MAX_ACL_WAIT)).await;
        if access.awaits_acls() {
            return Err(CloseReason::AclsUnknown);
        }
    }

    if api.served_by != ServedBy::AnyNode && node.check_leader().is_err() {
        // If this node still does not lead after the wait, the request is refused or forwarded.
        let _ = Box::pin(node.check_leader_after_promotion()).await;
    }
    Ok(())
}
