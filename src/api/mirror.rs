//! Serves the requests of the `kbroker mirror` commands.

use super::common::Context;
use super::private_requests::{Refusal, authorize};
use crate::broker::MirrorReport;
use crate::mirror;
use crate::mirror::messages::*;
use crate::protocol::{ErrorCode, Str};
use crate::security::Operation;

pub(super) async fn check_mirror(cx: &Context<'_>, _: CheckMirrorRequest) -> Result<CheckMirrorResponse, Refusal> {
    authorize(cx, Operation::Describe)?;
    if !cx.broker.is_mirror() {
        return Err(Refusal { code: ErrorCode::INVALID_REQUEST, message: "it is not a mirror".into() });
    }

    let Some(report) = cx.peer.closing.run_until_cancelled(mirror::check(cx.broker)).await else {
        return Err(Refusal { code: ErrorCode::REQUEST_TIMED_OUT, message: "it is closing the connection".into() });
    };
    Ok(CheckMirrorResponse { is_caught_up: report.is_caught_up(), report: report_lines(&report), ..Default::default() })
}

fn report_lines(report: &MirrorReport) -> Vec<Str> {
    report.to_string().lines().map(|line| line.to_owned().into()).collect()
}
