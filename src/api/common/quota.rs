//! Charges requests to their clients' quotas. The reply says how long to wait, and the connection rests for that long.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crate::api::{ApiError, Context};
use crate::protocol::ErrorCode;
use crate::security::{Limit, Usage};

impl Context<'_> {
    pub(in crate::api) fn limit(&self, usage: Usage) -> Option<Limit> {
        let quotas = Some(&self.broker.quotas).filter(|quotas| quotas.are_set())?;
        self.peer.meter.lock().limit(quotas, self.principal().name(), &self.header.client_id, usage)
    }

    pub(in crate::api) fn charge(&self, usage: Usage, amount: usize) {
        if let Some(limit) = self.limit(usage) {
            self.throttle(limit.charge(amount as f64, Instant::now()));
        }
    }

    fn throttle(&self, wait: Duration) {
        self.throttle_ms.fetch_max(wait.as_millis() as i32, Ordering::Relaxed);
    }

    /// For a topic with this many partitions to create or delete. From version `refused_from` on, a client that is over
    /// its quota already is refused; before it, only told to wait.
    pub(in crate::api) fn mutate(&self, partitions: usize, refused_from: i16) -> Result<(), ApiError> {
        let Some(limit) = self.limit(Usage::Mutations) else { return Ok(()) };
        let (owed, is_strict) = (limit.charge(0.0, Instant::now()), self.version() >= refused_from);
        if is_strict && !owed.is_zero() {
            self.throttle(owed.max(Duration::from_millis(1)));
            return Err(ApiError::new(ErrorCode::THROTTLING_QUOTA_EXCEEDED, "The throttling quota has been exceeded."));
        }
        let wait = limit.charge(partitions as f64, Instant::now());
        self.throttle(if is_strict { Duration::ZERO } else { wait });
        Ok(())
    }

    /// Counts the time in which the handler runs, and not that in which it waits. A reply is made within that time, so
    /// it tells of the requests before it.
    pub(in crate::api) async fn timed<T>(&self, handling: impl Future<Output = T>) -> T {
        let Some(limit) = self.limit(Usage::RequestTime) else { return handling.await };
        self.throttle(limit.charge(0.0, Instant::now()));
        let mut handling = pin!(handling);
        poll_fn(|cx| {
            let (began, polled) = (Instant::now(), handling.as_mut().poll(cx));
            limit.charge(began.elapsed().as_secs_f64() * 100.0, began);
            polled
        })
        .await
    }
}
