//! Serves the requests with which `kbroker backup now` and `kbroker health` ask a broker about its backup.

use super::common::Context;
use super::private_requests::{Refusal, authorize};
use crate::backup::messages::*;
use crate::backup::{Backup, BackupError, BackupRequest};
use crate::protocol::ErrorCode;
use crate::record::now_ms;
use crate::security::Operation;

fn authorized_backup<'a>(cx: &'a Context<'_>, operation: Operation) -> Result<&'a Backup, Refusal> {
    authorize(cx, operation)?;
    match &cx.broker.remote {
        Some(remote) => Ok(&remote.backup),
        None => Err(Refusal { code: ErrorCode::INVALID_REQUEST, message: "it has no remote.storage.url".into() }),
    }
}

pub(super) async fn back_up(cx: &Context<'_>, request: BackUpRequest) -> Result<BackUpResponse, Refusal> {
    let backup = authorized_backup(cx, Operation::Alter)?;
    let request = BackupRequest { is_full: request.is_full, takes_over: request.takes_over };

    match cx.peer.closing.run_until_cancelled(backup.back_up_now(request)).await {
        // The restore point is dated a little after its cut, so the time of the cut would choose the point before it.
        Some(Ok(_)) => Ok(BackUpResponse { completed_at_ms: now_ms(), ..Default::default() }),
        Some(Err(error)) => Err(Refusal { code: error_code(&error), message: error.to_string().into() }),
        None => Err(Refusal { code: ErrorCode::REQUEST_TIMED_OUT, message: "it is closing the connection".into() }),
    }
}

fn error_code(error: &BackupError) -> ErrorCode {
    match error {
        BackupError::NotLeader(_) => ErrorCode::NOT_LEADER_OR_FOLLOWER,
        BackupError::ReadOnly => ErrorCode::INVALID_REQUEST,
        _ => ErrorCode::KAFKA_STORAGE_ERROR,
    }
}

pub(super) async fn describe_backup(
    cx: &Context<'_>,
    _: DescribeBackupRequest,
) -> Result<DescribeBackupResponse, Refusal> {
    let warning = authorized_backup(cx, Operation::Describe)?.warning();
    Ok(DescribeBackupResponse { warning: warning.map(|warning| warning.to_string().into()), ..Default::default() })
}
