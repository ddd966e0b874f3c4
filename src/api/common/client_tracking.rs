//! Records what each request shows about its client: its names, and whether it can reach the advertised address.

use std::time::{Duration, Instant};

use super::Context;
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
    /// Counts the request, and records the client's id and principal if they are not known yet.
    pub fn track_client(&self) {
        let clients = &self.broker.clients;
        let info = &self.peer.info;
        info.requests.add(1);
        info.client_id.get_or_init(|| ConnectionInfo::truncate_name(&self.header.client_id));

        match self.header.api_key {
            // These requests can come before the login, when the principal is not known.
            ApiVersionsRequest::KEY | SaslHandshakeRequest::KEY | SaslAuthenticateRequest::KEY => return,
            // Clients send these requests to any address that they know, to ask where the broker is.
            MetadataRequest::KEY | FindCoordinatorRequest::KEY | DescribeClusterRequest::KEY => {
                // The clients of a standby come back to the leader instead.
                let is_expected_back = self.check_leader().is_ok();
                if is_expected_back && !self.peer.can_reach_advertised_address && clients.count_bootstrap_request(info)
                {
                    self.warn_of_unreachable_address();
                }
            }
            // This request can go to any address too, so it shows nothing about the advertised one.
            InitProducerIdRequest::KEY => {}
            // Clients send all other requests only to an advertised address.
            _ => clients.mark_past_bootstrap(info),
        }
        info.principal.get_or_init(|| self.principal.clone());
    }

    /// Warns that the client seems unable to reach the advertised address, once in ten seconds at most.
    fn warn_of_unreachable_address(&self) {
        static LIMITER: LogRateLimiter = LogRateLimiter::new(1, Duration::from_secs(10));
        if !LIMITER.count_line(Instant::now()).may_log {
            return;
        }

        let id = ConnectionInfo::truncate_name(&self.header.client_id);
        let listener = &self.peer.info.listener;
        tracing::warn!(
            "client {id:?} at {} keeps asking where the broker is, is told {}:{}, and never comes back for more. \
             If it cannot reach that address, give {listener} one that it can in advertised.listeners",
            self.peer.info.address.ip(),
            self.peer.broker_host,
            self.peer.broker_port,
        );
    }
}
