//! What the handlers of several requests share.

mod client_tracking;
mod cluster;
pub mod config_resource;
mod context;
mod error;
mod fetching;
mod group_member;
mod items;
mod leader_hint;
mod leadership;
pub mod login;
mod offset_topics;
mod peer;
mod quota;
mod replicas;
mod reply;
mod request_memory;
mod share_session;
pub mod topic_creation;
mod transactional;
mod txn_verification;

pub use cluster::{Cluster, Endpoint, NO_NODE};
pub use context::Context;
pub use error::{ApiError, code_and_message, code_of};
pub use fetching::isolation_level;
pub use group_member::member_identity;
pub use items::{apply_to_valid, dedup_by_key, duplicates};
pub use leadership::group_refusal;
pub use offset_topics::TopicErrors;
pub use peer::Peer;
pub use quota::OverQuota;
pub use reply::{AfterReply, CloseReason, HandlerOutcome, Reply};
pub use request_memory::RequestMemory;
pub use share_session::{AcknowledgedRange, AcknowledgementsByPartition, close_share_sessions, share_session_key};
pub use transactional::transactional_write_error;
pub use txn_verification::{PRODUCE_TOPIC_IDS_SINCE, TxnVerification, record_bytes};
