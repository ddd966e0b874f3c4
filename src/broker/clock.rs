//! The time that coordinators are given, and the alarm by which they ask to be called.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::groups::Time;
use crate::record::now_ms;

pub(super) fn now() -> Time {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    Time { wall_ms: now_ms(), steady_ms: START.elapsed().as_millis() as i64 }
}

/// Holds a time by `Time::steady_ms`, or none.
pub(super) struct Alarm(watch::Sender<Option<i64>>);

impl Alarm {
    pub fn new(time_ms: Option<i64>) -> Self {
        Self(watch::Sender::new(time_ms))
    }

    pub fn set(&self, time_ms: Option<i64>) {
        self.0.send_if_modified(|set| std::mem::replace(set, time_ms) != time_ms);
    }

    /// Returns when the time that is set has come.
    pub async fn ring(&self) {
        let mut set = self.0.subscribe();
        loop {
            let left_ms = set.borrow_and_update().map(|time_ms| time_ms - now().steady_ms);
            // The sender lives as long as `self`, so `changed` cannot fail.
            match left_ms {
                Some(..=0) => return,
                Some(left_ms) => _ = tokio::time::timeout(Duration::from_millis(left_ms as u64), set.changed()).await,
                None => _ = set.changed().await,
            }
        }
    }
}
