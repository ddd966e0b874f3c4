//! The state of one connection that outlives a request.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::RequestMemory;
use crate::broker::ConnectionInfo;
use crate::protocol::Str;
use crate::replication::Session;
use crate::security::{QuotaCache, Realm, SaslAuthenticator};
use crate::transactions::RequestOrigin;

/// The number of the connection that was accepted last.
static NEWEST_CONNECTION: AtomicU64 = AtomicU64::new(0);

/// The client at the other end of a connection.
pub struct Peer {
    pub info: Arc<ConnectionInfo>,
    /// The listener's SASL mechanisms and users, or `None` on a listener without SASL.
    pub realm: Option<Arc<ArcSwap<Realm>>>,
    pub authenticator: Mutex<SaslAuthenticator>,
    /// Finds the quotas that apply to this client.
    pub meter: Mutex<QuotaCache>,
    /// The host at which this client is told to find the broker.
    pub broker_host: Str,
    /// The port at which this client is told to find the broker.
    pub broker_port: u16,
    /// Whether the client is sure to be able to reach `broker_host` and `broker_port`.
    pub can_reach_advertised_address: bool,
    /// This is cancelled when the connection is about to end. A request that waits is then answered at once.
    pub closing: CancellationToken,
    pub request_memory: RequestMemory,
    /// Whether the connection has ever opened a share session, which must be closed when the connection ends.
    pub has_share_sessions: AtomicBool,
    /// The session of the standby at the other end, if there is one. It ends when the `Peer` is dropped.
    pub replication_session: Mutex<Option<Box<Session>>>,
}

impl Peer {
    /// Returns the number for a connection that has just been accepted.
    pub fn next_connection_number() -> u64 {
        NEWEST_CONNECTION.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Returns the size of the largest request that the client may send before its first login. Returns `None` if the
    /// client has logged in, or need not.
    pub fn max_request_bytes_before_login(&self) -> Option<usize> {
        let realm = self.realm.as_ref()?;
        if self.authenticator.lock().has_ever_authenticated() {
            return None;
        }
        Some(realm.load().settings.max_frame_bytes)
    }

    /// Returns what the transaction coordinator needs to recognize a late request from an older connection.
    pub(in crate::api) fn request_origin(&self) -> RequestOrigin {
        RequestOrigin { connection: self.info.number, newest_connection: NEWEST_CONNECTION.load(Ordering::Relaxed) }
    }
}
