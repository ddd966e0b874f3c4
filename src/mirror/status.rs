//! Combines what the fetchers and the parts of a refresh report into the mirror's state and its report, and logs those
//! and the lag.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::broker::{Broker, FinishedRefresh, MirrorReport, MirrorState};
use crate::protocol::{TopicIdPartition, Uuid};

/// An error expires after this long. An error that persists is reported again within this time.
const ERROR_LIFETIME: Duration = Duration::from_secs(15);
const PROGRESS_LOG_INTERVAL: Duration = Duration::from_secs(10);
/// `warn_once` remembers this many warnings, and drops all further ones.
const MAX_WARNINGS: usize = 1000;
/// Each of a report's two lists has at most this many entries, and then says how many more there are.
const MAX_REPORT_LINES: usize = 1000;
/// A longer entry of a report is cut.
const MAX_LINE_CHARS: usize = 1000;
/// The error of a whole topic is stored under this partition index.
const WHOLE_TOPIC: i32 = -1;

struct ReportedError {
    /// The state is `Retrying` or `Stopped`, and has the reason.
    state: MirrorState,
    reported_at: Instant,
}

struct LoggedProgress {
    line: String,
    logged_at: Instant,
}

/// One list of a report, sorted and without duplicates.
#[derive(Default)]
struct ReportLines {
    lines: BTreeSet<String>,
    left_out: usize,
}

impl ReportLines {
    fn add(&mut self, line: &str) {
        if self.lines.len() < MAX_REPORT_LINES {
            self.lines.insert(line.replace(char::is_control, " ").chars().take(MAX_LINE_CHARS).collect());
        } else {
            self.left_out += 1;
        }
    }

    fn into_list(self) -> Vec<String> {
        let mut list = Vec::from_iter(self.lines);
        if self.left_out > 0 {
            list.push(format!("and {} more", self.left_out));
        }
        list
    }
}

/// What the current refresh has reported so far.
#[derive(Default)]
struct Findings {
    not_copied: ReportLines,
    caveats: ReportLines,
    source_takes_writes: bool,
}

/// Collects errors from the fetchers, and findings from the refresh task.
#[derive(Default)]
pub(super) struct StatusReporter {
    errors: Mutex<BTreeMap<TopicIdPartition, ReportedError>>,
    findings: Mutex<Findings>,
    logged_warnings: Mutex<HashSet<String>>,
    last_logged_progress: Mutex<Option<LoggedProgress>>,
}

impl StatusReporter {
    /// Reports something that is not copied yet, or has failed. This makes `kbroker mirror status` fail. It holds for
    /// the current refresh only, so each refresh reports it again for as long as it is true.
    pub fn not_copied(&self, what: String) {
        self.findings.lock().not_copied.add(&what);
    }

    /// Reports something that will not carry over, or cannot be known. `kbroker mirror status` lists it without
    /// failing, and it is logged once. Like `not_copied`, it holds for the current refresh only.
    pub fn caveat(&self, what: String) {
        self.findings.lock().caveats.add(&what);
        self.warn_once(what);
    }

    pub fn source_takes_writes(&self) {
        self.findings.lock().source_takes_writes = true;
    }

    pub fn set_partition_error(&self, partition: TopicIdPartition, state: MirrorState) {
        self.errors.lock().insert(partition, ReportedError { state, reported_at: Instant::now() });
    }

    pub fn clear_partition_error(&self, partition: TopicIdPartition) {
        self.errors.lock().remove(&partition);
    }

    /// Reports a retriable error of a whole topic. It ends with the first successful refresh that does not repeat it.
    pub fn set_topic_error(&self, topic_id: Uuid, reason: String) {
        self.set_partition_error(TopicIdPartition::new(topic_id, WHOLE_TOPIC), MirrorState::Retrying(reason));
    }

    /// Logs a warning, unless the same text was logged before.
    pub fn warn_once(&self, warning: String) {
        let mut logged = self.logged_warnings.lock();
        if logged.len() < MAX_WARNINGS && logged.insert(warning.clone()) {
            tracing::warn!("mirror: {warning}");
        }
    }

    /// Ends the refresh that began at `started_at`, and whose outcome is `refresh_state`. The mirror's state becomes the
    /// worst among that outcome and the current errors, and the report goes to the waiting checks.
    pub fn publish(&self, broker: &Broker, started_at: Instant, refresh_state: MirrorState) {
        let has_succeeded = refresh_state == MirrorState::Running;
        self.drop_outdated_errors(broker, has_succeeded.then_some(started_at));
        let report = self.take_report(broker, &refresh_state);

        let state = self.worst_state(refresh_state);
        let previous = std::mem::replace(&mut *broker.mirror.state.lock(), state.clone());
        if state != previous {
            match &state {
                MirrorState::Stopped(reason) => tracing::error!("mirror: stopped, since {reason}"),
                MirrorState::Retrying(reason) => tracing::warn!("mirror: {reason}; trying again"),
                MirrorState::Running | MirrorState::Starting => tracing::info!("mirror: following the source"),
            }
        }

        self.log_progress_if_due(broker, &report);
        broker.mirror.progress.last_refresh.send_replace(Some(Arc::new(FinishedRefresh { started_at, report })));
    }

    /// Drops the errors that have expired, those of deleted partitions, and those of whole topics that the successful
    /// refresh from `refreshed_at` has not repeated.
    fn drop_outdated_errors(&self, broker: &Broker, refreshed_at: Option<Instant>) {
        self.errors.lock().retain(|partition, error| {
            let is_outdated = if partition.partition == WHOLE_TOPIC {
                refreshed_at.is_some_and(|time| error.reported_at < time)
            } else {
                broker.topics.get_by_id(partition.topic_id).is_err()
            };
            !is_outdated && error.reported_at.elapsed() < ERROR_LIFETIME
        });
    }

    /// Builds the report from the findings and the errors, and empties the findings for the next refresh.
    fn take_report(&self, broker: &Broker, refresh_state: &MirrorState) -> MirrorReport {
        let mut findings = std::mem::take(&mut *self.findings.lock());
        let errors = self.errors.lock();
        for state in [refresh_state].into_iter().chain(errors.values().map(|error| &error.state)) {
            if let MirrorState::Retrying(reason) | MirrorState::Stopped(reason) = state {
                findings.not_copied.add(reason);
            }
        }

        // A refresh that failed has not seen everything. Whoever takes over from a dead source still needs the caveats.
        let caveats = match &*broker.mirror.progress.last_refresh.borrow() {
            Some(previous) if *refresh_state != MirrorState::Running && !previous.report.caveats.is_empty() => {
                previous.report.caveats.clone()
            }
            _ => findings.caveats.into_list(),
        };
        MirrorReport {
            not_copied: findings.not_copied.into_list(),
            caveats,
            source_takes_writes: findings.source_takes_writes,
        }
    }

    /// Returns the worst state. Among equally bad states, the first one wins.
    fn worst_state(&self, refresh_state: MirrorState) -> MirrorState {
        let errors = self.errors.lock();
        let mut worst = &refresh_state;
        for error in errors.values() {
            if severity(&error.state) > severity(worst) {
                worst = &error.state;
            }
        }
        worst.clone()
    }

    /// Logs the lag and the first thing that is not copied, if they have changed, and at most once an interval.
    fn log_progress_if_due(&self, broker: &Broker, report: &MirrorReport) {
        let mut last_logged = self.last_logged_progress.lock();
        if last_logged.as_ref().is_some_and(|last| last.logged_at.elapsed() < PROGRESS_LOG_INTERVAL) {
            return;
        }

        let lag = broker.mirror_lag().map_or("not known".to_owned(), |lag| format!("{lag} offsets"));
        let line = match report.not_copied.as_slice() {
            [] => format!("the lag is {lag}"),
            [only] => format!("the lag is {lag}, and the copy is not complete: {only}"),
            [first, ..] => {
                format!("the lag is {lag}, and the copy is not complete: {first}; `kbroker mirror status` lists more")
            }
        };
        if last_logged.as_ref().is_none_or(|last| last.line != line) {
            tracing::info!("mirror: {line}");
            *last_logged = Some(LoggedProgress { line, logged_at: Instant::now() });
        }
    }
}

fn severity(state: &MirrorState) -> u8 {
    match state {
        MirrorState::Running => 0,
        MirrorState::Starting | MirrorState::Retrying(_) => 1,
        MirrorState::Stopped(_) => 2,
    }
}
