//! Finds the logs that need compaction, and compacts them.
//!
//! A cleaner examines a log only when the log has changed or when its scheduled time has come, so idle logs cost
//! nothing.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::pass::compact_log;
use super::plan::CompactionPlan;
use super::{CompactionError, Throttler};
use crate::blocking::Blocking;
use crate::log::{Log, LogError, LogKind, LogManager};
use crate::protocol::Offset;
use crate::settings::CleanerSettings;

/// A log whose compaction has failed is left alone for this long.
const FAILURE_BACKOFF_MS: i64 = 5 * 60_000;
/// A log that has to wait for the other nodes of a replica set is examined again after this time.
const REPLICA_BACKOFF_MS: i64 = 1000;

/// The logs that have changed since their cleaner's last round.
#[derive(Default)]
pub struct CleanerQueue {
    logs: Mutex<Vec<Weak<Log>>>,
    added: Notify,
}

impl CleanerQueue {
    pub fn push(&self, log: &Arc<Log>) {
        self.logs.lock().push(Arc::downgrade(log));
        self.added.notify_one();
    }

    /// Waits until the queue is not empty.
    pub async fn wait_until_any(&self) {
        while self.logs.lock().is_empty() {
            self.added.notified().await;
        }
    }

    fn take_all(&self) -> Vec<Weak<Log>> {
        std::mem::take(&mut self.logs.lock())
    }
}

/// Compacts the logs of one kind, one log at a time. A `LogManager` has at most one cleaner for each kind.
pub struct Cleaner {
    manager: Arc<LogManager>,
    kind: LogKind,
    settings: CleanerSettings,
    throttler: Throttler,
    /// When to examine each log next. The key is the log's address.
    schedule: HashMap<usize, ScheduledCheck>,
}

struct ScheduledCheck {
    log: Weak<Log>,
    at_ms: i64,
    /// Whether the log's last compaction failed. A change to the log does not bring such a check forward.
    is_backoff: bool,
}

/// A log that is to be compacted in the current round.
struct DueLog {
    log: Arc<Log>,
    end_offset: Offset,
}

impl DueLog {
    fn needs_checkpoint(&self) -> bool {
        self.log.state.lock().compaction.recovery_point < self.end_offset
    }
}

impl Cleaner {
    pub fn new(manager: Arc<LogManager>, kind: LogKind, settings: CleanerSettings, throttler: Throttler) -> Self {
        Self { manager, kind, settings, throttler, schedule: HashMap::new() }
    }

    /// Applies new settings to the following rounds. The rate is changed through the `ThrottlerHandle` instead.
    pub fn configure(&mut self, settings: CleanerSettings) {
        self.settings = settings;
    }

    /// Returns when the next round is needed even if no log changes.
    pub fn next_round_ms(&self) -> Option<i64> {
        self.schedule.values().map(|check| check.at_ms).min()
    }

    /// Compacts the logs that are due. `checkpoint` is called first if any of them is due beyond its recovery point.
    /// This blocks on the disk.
    pub fn run_round(&mut self, clock: impl Fn() -> i64, checkpoint: impl FnOnce() -> io::Result<()>) {
        let mut due_logs = Vec::new();
        for log in self.take_logs_to_examine(clock()) {
            let is_stopping = self.throttler.throttle().is_err();
            if is_stopping {
                return;
            }
            match self.examine(&log, clock()) {
                Ok(Some(end_offset)) => due_logs.push(DueLog { log, end_offset }),
                Ok(None) => {}
                Err(error) => self.back_off(&log, &error, clock()),
            }
        }

        if due_logs.iter().any(DueLog::needs_checkpoint)
            && let Err(error) = checkpoint()
        {
            let error = LogError::from(error);
            for due in &due_logs {
                self.back_off(&due.log, &error, clock());
            }
            return;
        }

        for due in due_logs {
            match self.compact(&due, &clock) {
                Ok(()) => {
                    self.manager.stats.compactions.add(1);
                    self.schedule_check(&due.log, clock());
                }
                Err(CompactionError::SegmentChanged) => self.schedule_check(&due.log, clock()),
                Err(CompactionError::Stopping) => return,
                Err(CompactionError::Failed(error)) => self.back_off(&due.log, &error, clock()),
            }
        }
    }

    /// Returns the logs that have changed or whose time has come, and takes them off the schedule.
    fn take_logs_to_examine(&mut self, now_ms: i64) -> Vec<Arc<Log>> {
        let changed_logs = self.manager.cleaner_queue(self.kind).take_all();
        for log in changed_logs.iter().filter_map(Weak::upgrade) {
            let is_backing_off = self.schedule.get(&address_of(&log)).is_some_and(|check| check.is_backoff);
            if self.settings.enabled && !is_backing_off {
                self.schedule_check(&log, now_ms);
            }
        }

        let due_or_dropped =
            self.schedule.extract_if(|_, check| check.at_ms <= now_ms || check.log.strong_count() == 0);
        let logs = due_or_dropped.filter_map(|(_, check)| check.log.upgrade()).collect();
        self.schedule.shrink_to(2 * self.schedule.len());
        logs
    }

    /// Rolls the log if compaction needs that. Returns the offset up to which the log is due, or else schedules the
    /// log's next check.
    fn examine(&mut self, log: &Arc<Log>, now_ms: i64) -> Result<Option<Offset>, LogError> {
        let mut plan = dequeue_and_plan(log, now_ms);
        if let Some(active) = plan.roll_segment {
            log.roll(&log.lock_files()?, Some(active))?;
            plan = dequeue_and_plan(log, now_ms);
        }
        if plan.compact_until.is_none()
            && let Some(at_ms) = plan.next_check_ms
        {
            self.schedule_check(log, at_ms);
        }
        Ok(plan.compact_until)
    }

    /// Compacts one log. If that meets a damaged segment, repairs the segment and starts again.
    fn compact(&mut self, due: &DueLog, clock: impl Fn() -> i64) -> Result<(), CompactionError> {
        due.log.with_repair(Blocking::Allowed, || {
            // `with_repair` has to see the log's own errors. It passes the other outcomes through as its value.
            match compact_log(&due.log, due.end_offset, &self.settings, &mut self.throttler, &clock) {
                Err(CompactionError::Failed(error)) => Err(error),
                outcome => Ok(outcome),
            }
        })?
    }

    fn schedule_check(&mut self, log: &Arc<Log>, at_ms: i64) {
        self.schedule.insert(address_of(log), ScheduledCheck { log: Arc::downgrade(log), at_ms, is_backoff: false });
    }

    /// Reports a failed compaction, and schedules the next attempt.
    fn back_off(&mut self, log: &Arc<Log>, error: &LogError, now_ms: i64) {
        if matches!(error, LogError::Deleted) {
            return;
        }
        self.manager.stats.failed_compactions.add(1);
        tracing::error!(partition = log.name(), "compaction failed, and is tried again in five minutes: {error}");
        let at_ms = now_ms.saturating_add(FAILURE_BACKOFF_MS);
        self.schedule.insert(address_of(log), ScheduledCheck { log: Arc::downgrade(log), at_ms, is_backoff: true });
    }
}

/// Plans the log's compaction. Any change to the log after this puts it into the queue again.
fn dequeue_and_plan(log: &Log, now_ms: i64) -> CompactionPlan {
    let mut state = log.state.lock();
    state.compaction.is_queued = false;
    let plan = CompactionPlan::new(&state, log.kind, now_ms);
    let is_held = state.compaction.holds > 0;
    drop(state);

    if plan.compact_until.is_some_and(|end_offset| is_held || !log.may_compact_until(end_offset)) {
        return CompactionPlan {
            next_check_ms: Some(now_ms.saturating_add(REPLICA_BACKOFF_MS)),
            ..CompactionPlan::default()
        };
    }
    plan
}

fn address_of(log: &Arc<Log>) -> usize {
    Arc::as_ptr(log).addr()
}
