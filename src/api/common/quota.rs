//! Charges requests to their clients' quotas. The response tells a client that is over a quota how long to wait, and
//! the connection handles no request for that long.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::{ApiError, Context};
use crate::protocol::ErrorCode;
use crate::security::{QuotaLimit, QuotaType};

/// The quota of request time is set in percent of one thread.
const PERCENT: f64 = 100.0;

/// What happens to a client that creates or deletes partitions while it is over its quota already.
#[derive(Clone, Copy)]
pub enum OverQuota {
    /// The change is made, and the client is told to wait.
    Throttle,
    /// From this version of the request on, the change is rejected. Older versions are only told to wait.
    RejectSince(i16),
}

impl Context<'_> {
    /// Returns the client's quota for this kind of usage, if it has one.
    pub fn quota(&self, usage: QuotaType) -> Option<QuotaLimit> {
        let quotas = &self.broker.quotas;
        if !quotas.may_have_quotas() {
            return None;
        }
        self.peer.meter.lock().limit(quotas, self.principal.name(), &self.header.client_id, usage)
    }

    /// Charges `amount` to the client's quota, and throttles the client if that takes it over the quota.
    pub fn charge(&self, usage: QuotaType, amount: usize) {
        if let Some(quota) = self.quota(usage) {
            self.throttle(quota.charge(amount as f64, Instant::now()));
        }
    }

    /// Charges the creation or deletion of this many partitions to the client's controller mutation quota.
    pub fn charge_mutations(&self, partitions: usize, over_quota: OverQuota) -> Result<(), ApiError> {
        let Some(quota) = self.quota(QuotaType::ControllerMutations) else { return Ok(()) };
        let is_strict = matches!(over_quota, OverQuota::RejectSince(version) if self.version() >= version);

        let wait_before = wait_owed(&quota);
        if is_strict && !wait_before.is_zero() {
            self.throttle(wait_before.max(Duration::from_millis(1)));
            return Err(ApiError::new(ErrorCode::THROTTLING_QUOTA_EXCEEDED, "The throttling quota has been exceeded."));
        }

        let wait_after = quota.charge(partitions as f64, Instant::now());
        if !is_strict {
            self.throttle(wait_after);
        }
        Ok(())
    }

    /// Runs a handler, and charges the time in which it runs, but not the time in which it waits. The response is
    /// encoded within that time, so its throttle time covers only the requests before this one.
    pub async fn charge_request_time<T>(&self, mut handler: Pin<&mut impl Future<Output = T>>) -> T {
        let Some(quota) = self.quota(QuotaType::RequestTime) else { return handler.await };
        self.throttle(wait_owed(&quota));

        poll_fn(|task| {
            let began = Instant::now();
            let polled = handler.as_mut().poll(task);
            quota.charge(began.elapsed().as_secs_f64() * PERCENT, began);
            polled
        })
        .await
    }

    /// Makes the client wait for at least this long after the request.
    pub(super) fn throttle(&self, wait: Duration) {
        self.throttle_ms.fetch_max(wait.as_millis() as i32, Ordering::Relaxed);
    }
}

/// Returns how long the client must wait for what it has used so far.
fn wait_owed(quota: &QuotaLimit) -> Duration {
    quota.charge(0.0, Instant::now())
}
