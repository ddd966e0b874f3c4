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
    let report = compare_with_source(cx, mirror::check(cx.broker)).await?;
    Ok(CheckMirrorResponse { is_caught_up: report.is_caught_up(), report: report_lines(&report), ..Default::default() })
}

pub(super) async fn promote_mirror(
    cx: &Context<'_>,
    request: PromoteMirrorRequest,
) -> Result<PromoteMirrorResponse, Refusal> {
    authorize(cx, Operation::Alter)?;
    if !cx.broker.is_mirror() && cx.broker.role.last_promotion().is_some() {
        return Ok(PromoteMirrorResponse { was_promoted_before: true, ..Default::default() });
    }

    let mut response = PromoteMirrorResponse::default();
    if request.is_forced {
        require_mirror(cx)?;
        response.report = report_lines(&cx.broker.mirror.progress.report_with_last_caveats());
    } else {
        let report = compare_with_source(cx, mirror::check_before_promotion(cx.broker)).await?;
        response.report = report_lines(&report);
        if let Some(reason) = report.reason_not_to_promote() {
            response.error_code = ErrorCode::POLICY_VIOLATION;
            response.error_message = Some(reason.into());
            return Ok(response);
        }
    }

    let outcome = cx.broker.role.request_promotion().await;
    outcome.map_err(|reason| Refusal { code: ErrorCode::KAFKA_STORAGE_ERROR, message: reason.into() })?;
    Ok(response)
}

/// This needs no right, so that a mirror's user can ask. Any client that has logged in may see a cluster id.
pub(super) async fn describe_promotion(
    cx: &Context<'_>,
    _: DescribePromotionRequest,
) -> Result<DescribePromotionResponse, Refusal> {
    let mut response = DescribePromotionResponse::default();
    if let Some(promotion) = cx.broker.role.last_promotion()
        && !cx.broker.is_mirror()
    {
        response.source_cluster_id = Some(promotion.source_cluster_id);
        response.promoted_at_ms = promotion.promoted_at_ms;
    }
    Ok(response)
}

fn require_mirror(cx: &Context<'_>) -> Result<(), Refusal> {
    if cx.broker.is_mirror() {
        return Ok(());
    }
    Err(Refusal { code: ErrorCode::INVALID_REQUEST, message: "it is not a mirror".into() })
}

async fn compare_with_source(
    cx: &Context<'_>,
    check: impl Future<Output = MirrorReport>,
) -> Result<MirrorReport, Refusal> {
    require_mirror(cx)?;
    let report = cx.peer.closing.run_until_cancelled(check).await;
    report.ok_or(Refusal { code: ErrorCode::REQUEST_TIMED_OUT, message: "it is closing the connection".into() })
}

fn report_lines(report: &MirrorReport) -> Vec<Str> {
    report.to_string().lines().map(|line| line.to_owned().into()).collect()
}
