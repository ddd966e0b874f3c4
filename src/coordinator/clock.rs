//! The time that coordinators are given, and the alarm that wakes a coordinator at its next deadline.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::timeout;

use crate::record::now_ms;

/// One moment, as read from two clocks.
#[derive(Clone, Copy, Debug)]
pub struct Time {
    /// The wall clock, which is used for what is stored.
    pub wall_ms: i64,
    /// A clock that never jumps, which is used for timeouts. Its readings mean nothing after a restart.
    pub steady_ms: i64,
}

impl Time {
    pub fn now() -> Self {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        Self { wall_ms: now_ms(), steady_ms: START.elapsed().as_millis() as i64 }
    }
}

/// Holds at most one deadline, in the unit of `Time::steady_ms`, and lets a task wait for it while others move it.
pub struct Alarm {
    deadline_ms: watch::Sender<Option<i64>>,
}

impl Alarm {
    pub fn new(deadline_ms: Option<i64>) -> Self {
        Self { deadline_ms: watch::Sender::new(deadline_ms) }
    }

    /// Replaces the deadline. The waiting task is woken only if the deadline has changed.
    pub fn set(&self, deadline_ms: Option<i64>) {
        self.deadline_ms.send_if_modified(|current| {
            let has_changed = *current != deadline_ms;
            *current = deadline_ms;
            has_changed
        });
    }

    /// Returns when the deadline has come.
    pub async fn wait(&self) {
        let mut deadline = self.deadline_ms.subscribe();
        // The sender lives as long as `self`, so `changed` cannot fail.
        loop {
            let Some(deadline_ms) = *deadline.borrow_and_update() else {
                let _ = deadline.changed().await;
                continue;
            };
            let left_ms = deadline_ms - Time::now().steady_ms;
            if left_ms <= 0 {
                return;
            }
            let _ = timeout(Duration::from_millis(left_ms as u64), deadline.changed()).await;
        }
    }
}
