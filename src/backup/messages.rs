//! The requests that the `kbroker` commands send to a broker about its backup.
//!
//! They travel as those of a replica set do, and continue their API keys.

use crate::protocol::schema::*;

messages! {
    /// Asks for a backup. The response comes when the store has everything that was acknowledged before the request.
    pub message BackUpRequest [0..=0] flexible[0..] key[10007] {
        is_full: bool [0..];
        takes_over: bool [0..];
    }
    pub message BackUpResponse [0..=0] flexible[0..] key[10007] {
        error_code: ErrorCode [0..];
        error_message: Option<Str> [0..] null[0..];
        /// A restore to this time chooses a point that has all of that.
        completed_at_ms: i64 [0..] = -1;
    }

    pub message DescribeBackupRequest [0..=0] flexible[0..] key[10008] {}
    pub message DescribeBackupResponse [0..=0] flexible[0..] key[10008] {
        error_code: ErrorCode [0..];
        error_message: Option<Str> [0..] null[0..];
        /// What is wrong with the backup, if anything is.
        warning: Option<Str> [0..] null[0..];
    }
}
