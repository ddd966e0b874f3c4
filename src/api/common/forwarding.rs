//! Has the leader of a replica set serve a request that a client has sent to a standby. `api::forwarded` is the other end.

use std::time::Duration;

use super::{ApiError, Context};
use crate::protocol::{Message, read_response};
use crate::replication::messages::ForwardRequest;

impl Context<'_> {
    /// Checks that this node has every change of the metadata that a client has been told of.
    pub fn check_in_sync(&self) -> Result<(), ApiError> {
        let Some(node) = &self.broker.replica else { return Ok(()) };
        if self.check_leader().is_ok() || node.view().problem.is_none() {
            return Ok(());
        }
        Err(ApiError::not_controller())
    }

    /// Returns the leader's response to `request`, which is the client's request or a part of it. The leader checks the
    /// client's rights and charges its quotas.
    ///
    /// Returns `None` if this node is the leader, or if no leader has answered. The handler then goes on, and serves or
    /// refuses the request.
    pub async fn forward<Request: Message, Response: Message>(&self, request: &Request) -> Option<Response> {
        debug_assert_eq!(Request::KEY, self.header.api_key);
        if self.check_leader().is_ok() {
            return None;
        }
        let node = self.broker.replica.as_ref()?;
        let request = ForwardRequest {
            user: self.principal.name().clone(),
            client_address: self.peer.info.address.to_string().into(),
            listener: self.peer.info.listener.clone(),
            request: self.header.encode(request).into(),
        };
        let forwarded = Box::pin(self.peer.closing.run_until_cancelled(node.forward(&request))).await??;

        let response = &forwarded.response;
        self.throttle(Duration::from_millis(response.client_throttle_ms.max(0) as u64));
        self.peer.request_memory.charge_forwarded_response(response.response.len()).await;
        let (_correlation_id, response) = read_response(response.response.clone(), self.version()).ok()?;
        Some(response)
    }
}
