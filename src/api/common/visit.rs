//! What each request tells about its client: its names, and whether it has found the broker where that said it is.

use std::time::{Duration, Instant};

use crate::api::Context;
use crate::broker::ConnectionInfo;
use crate::protocol::Message;
use crate::protocol::messages::api_versions::ApiVersionsRequest;
use crate::protocol::messages::describe_cluster::DescribeClusterRequest;
use crate::protocol::messages::find_coordinator::FindCoordinatorRequest;
use crate::protocol::messages::init_producer_id::InitProducerIdRequest;
use crate::protocol::messages::metadata::MetadataRequest;
use crate::protocol::messages::sasl_authenticate::SaslAuthenticateRequest;
use crate::protocol::messages::sasl_handshake::SaslHandshakeRequest;
use crate::rate_limit::LogRateLimiter;

impl Context<'_> {
    pub(in crate::api) fn note_visit(&self) {
        let (clients, visitor) = (&self.broker.clients, &self.peer.info);
        visitor.requests.add(1);
        visitor.client_id.get_or_init(|| ConnectionInfo::short(&self.header.client_id));
        match self.header.api_key {
            ApiVersionsRequest::KEY | SaslHandshakeRequest::KEY | SaslAuthenticateRequest::KEY => return,
            // Clients send these to any address that they know.
            MetadataRequest::KEY | FindCoordinatorRequest::KEY | DescribeClusterRequest::KEY => {
                if !self.peer.came_as_advertised && clients.note_seeking(visitor) {
                    self.warn_of_lost_client();
                }
            }
            InitProducerIdRequest::KEY => {}
            _ => clients.note_arrival(visitor),
        }
        visitor.principal.get_or_init(|| self.principal().clone());
    }

    /// Once in ten seconds at most.
    fn warn_of_lost_client(&self) {
        static LIMITER: LogRateLimiter = LogRateLimiter::new(1, Duration::from_secs(10));
        let peer = self.peer;
        if LIMITER.count_line(Instant::now()).may_log {
            let (id, listener) = (ConnectionInfo::short(&self.header.client_id), &peer.info.listener);
            tracing::warn!(
                "client {id:?} at {} keeps asking where the broker is, is told {}:{}, and never comes back for more. \
                 If it cannot reach that address, give {listener} one that it can in advertised.listeners",
                peer.info.address.ip(),
                peer.broker_host,
                peer.broker_port,
            );
        }
    }
}
