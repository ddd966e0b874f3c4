//! The requests that the `kbroker mirror` commands send to a mirror.
//!
//! They travel as those of a replica set do, and continue their API keys.

use crate::protocol::schema::*;

messages! {
    /// Asks the mirror to compare itself with its source. The comparison begins after the request has arrived.
    pub message CheckMirrorRequest [0..=0] flexible[0..] key[10009] {}
    pub message CheckMirrorResponse [0..=0] flexible[0..] key[10009] {
        error_code: ErrorCode [0..];
        error_message: Option<Str> [0..] null[0..];
        is_caught_up: bool [0..];
        /// What the comparison has found, as lines of text for a person.
        report: Vec<Str> [0..];
    }

    /// Asks the mirror to take over from its source. The response comes when the broker takes writes, or has refused.
    pub message PromoteMirrorRequest [0..=0] flexible[0..] key[10010] {
        /// Whether to skip the comparison with the source.
        is_forced: bool [0..];
    }
    pub message PromoteMirrorResponse [0..=0] flexible[0..] key[10010] {
        error_code: ErrorCode [0..];
        error_message: Option<Str> [0..] null[0..];
        /// Whether an earlier request or a start had promoted the broker already.
        was_promoted_before: bool [0..];
        /// The report of the comparison, also if the mirror has refused because of it.
        report: Vec<Str> [0..];
    }

    /// A promoted broker sends this to the source in its settings, to learn whether that is its successor.
    pub message DescribePromotionRequest [0..=0] flexible[0..] key[10011] {}
    pub message DescribePromotionResponse [0..=0] flexible[0..] key[10011] {
        error_code: ErrorCode [0..];
        error_message: Option<Str> [0..] null[0..];
        /// The cluster from which the broker has taken over. It is null on a mirror, and on a broker that never was one.
        source_cluster_id: Option<Str> [0..] null[0..];
        promoted_at_ms: i64 [0..];
    }
}
