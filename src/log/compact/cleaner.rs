//! Finds the logs that need compaction. It looks only at those that changed or whose time has come, so that quiet logs
//! cost nothing.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Interrupted, LogKind, Throttler};
use crate::blocking::Blocking;
use crate::log::state::LogState;
use crate::log::{Log, LogError, LogManager};
use crate::protocol::Offset;
use crate::settings::CleanerSettings;

/// A log whose compaction failed is left alone for this long.
const REST_MS: i64 = 5 * 60_000;

/// The logs that changed since a cleaner last looked.
#[derive(Default)]
pub struct Inbox {
    logs: Mutex<Vec<Weak<Log>>>,
    filled: Notify,
}

struct Appointment {
    log: Weak<Log>,
    at_ms: i64,
    /// A change to the log does not bring it forward.
    after_failure: bool,
}

/// Compacts the logs of one audience, one at a time. A store has at most one for each.
pub struct Cleaner {
    store: Arc<LogManager>,
    audience: LogKind,
    settings: CleanerSettings,
    pace: Throttler,
    /// By the address of the log.
    agenda: HashMap<usize, Appointment>,
}

impl LogManager {
    fn inbox(&self, audience: LogKind) -> &Inbox {
        &self.cleaner_inboxes[audience as usize]
    }

    /// Waits until a compacted log of this audience has changed.
    pub async fn compactable_change(&self, audience: LogKind) {
        let inbox = self.inbox(audience);
        while inbox.logs.lock().is_empty() {
            inbox.filled.notified().await;
        }
    }
}

impl Cleaner {
    pub fn new(store: Arc<LogManager>, audience: LogKind, settings: CleanerSettings, pace: Throttler) -> Self {
        Self { store, audience, settings, pace, agenda: HashMap::new() }
    }

    /// For the rounds to come. The rate is the `Permit`'s to change.
    pub fn configure(&mut self, settings: CleanerSettings) {
        self.settings = settings;
    }

    /// When a round is needed even if no log changes.
    pub fn next_round_ms(&self) -> Option<i64> {
        self.agenda.values().map(|appointment| appointment.at_ms).min()
    }

    /// Compacts the logs that are due. `checkpoint` is called first, if any of them needs one. Blocks.
    pub fn round(&mut self, clock: impl Fn() -> i64, checkpoint: impl FnOnce() -> io::Result<()>) {
        let mut due = Vec::new();
        for log in self.take_candidates(clock()) {
            if self.pace.settle().is_err() {
                return;
            }
            match self.prepare(&log, clock()) {
                Ok(Some(until)) => due.push((log, until)),
                Ok(None) => {}
                Err(error) => self.postpone(&log, &error, clock()),
            }
        }
        if due.iter().any(|(log, until)| log.state.lock().compaction.recovery_point < *until)
            && let Err(error) = checkpoint()
        {
            let error = error.into();
            return due.iter().for_each(|(log, _)| self.postpone(log, &error, clock()));
        }
        for (log, until) in due {
            let attempt = || match log.compact(until, &self.settings, &mut self.pace, &clock) {
                Err(Interrupted::Failed(error)) => Err(error),
                other => Ok(other),
            };
            let outcome = log.mending(Blocking::Allowed, attempt).unwrap_or_else(|error| Err(error.into()));
            match outcome.inspect(|()| self.store.stats.compactions.add(1)) {
                Ok(()) | Err(Interrupted::Overtaken) => self.book(&log, clock(), false),
                Err(Interrupted::Stopping) => return,
                Err(Interrupted::Failed(error)) => self.postpone(&log, &error, clock()),
            }
        }
    }

    fn take_candidates(&mut self, now_ms: i64) -> Vec<Arc<Log>> {
        let changed = std::mem::take(&mut *self.store.inbox(self.audience).logs.lock());
        for log in changed.iter().filter_map(Weak::upgrade) {
            if self.settings.enabled && !self.agenda.get(&address(&log)).is_some_and(|booked| booked.after_failure) {
                self.book(&log, now_ms, false);
            }
        }
        let come = self.agenda.extract_if(|_, booked| booked.at_ms <= now_ms || booked.log.strong_count() == 0);
        let logs = come.filter_map(|(_, booked)| booked.log.upgrade()).collect();
        self.agenda.shrink_to(2 * self.agenda.len());
        logs
    }

    /// Rolls the log if it needs that. Gives the offset up to which it is due, or books the next look.
    fn prepare(&mut self, log: &Arc<Log>, now_ms: i64) -> Result<Option<Offset>, LogError> {
        let look = || {
            let mut state = log.state.lock();
            state.compaction.listed = false;
            state.compaction_need(log.kind, now_ms)
        };
        let mut need = look();
        if need.roll.is_some() {
            log.roll(&log.begin_chores()?, need.roll)?;
            need = look();
        }
        if let (None, Some(at_ms)) = (need.compact, need.look_again_ms) {
            self.book(log, at_ms, false);
        }
        Ok(need.compact)
    }

    fn book(&mut self, log: &Arc<Log>, at_ms: i64, after_failure: bool) {
        self.agenda.insert(address(log), Appointment { log: Arc::downgrade(log), at_ms, after_failure });
    }

    fn postpone(&mut self, log: &Arc<Log>, error: &LogError, now_ms: i64) {
        if !matches!(error, LogError::Deleted) {
            self.store.stats.failed_compactions.add(1);
            tracing::error!(partition = log.name(), "compaction failed, and is tried again in five minutes: {error}");
            self.book(log, now_ms.saturating_add(REST_MS), true);
        }
    }
}

fn address(log: &Arc<Log>) -> usize {
    Arc::as_ptr(log).addr()
}

impl Log {
    /// Has the cleaner look at the log in its next round.
    pub(in crate::log) fn tell_cleaner(self: &Arc<Self>, state: &mut LogState) {
        if state.settings.compact && !std::mem::replace(&mut state.compaction.listed, true) {
            let inbox = self.manager.inbox(self.kind);
            inbox.logs.lock().push(Arc::downgrade(self));
            inbox.filled.notify_one();
        }
    }
}
