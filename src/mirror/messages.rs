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
}
