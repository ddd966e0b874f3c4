//! Runs the backup at each interval and on request, and keeps its status.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{MissedTickBehavior, interval};

use super::claim::{Claim, check_may_write};
use super::garbage::{GarbageSchedule, RetentionClock};
use super::image::BackupImage;
use super::writer::{BackedUp, Writer};
use super::{BackupError, Catalog, RestorePoint};
use crate::log::{LogManager, NotLeader};
use crate::metadata::MetadataLog;
use crate::metrics::Counter;
use crate::protocol::Str;
use crate::rate_limit::LogRateLimiter;
use crate::record::now_ms;
use crate::remote::{Store, WriteLeases};
use crate::settings::RemoteStorageSettings;
use crate::topics::Topics;

const MAX_WAITING_REQUESTS: usize = 64;
/// The backup is late once it is older than this many intervals, plus `LATE_MARGIN`.
const LATE_INTERVALS: u32 = 3;
const LATE_MARGIN: Duration = Duration::from_secs(5);
/// A backup that keeps failing, or stays late, is logged once in this time.
const WARNING_PERIOD: Duration = Duration::from_secs(60);
const IDLE_CLAIM_CHECK_INTERVAL: Duration = Duration::from_secs(300);

/// What is backed up, and where to.
pub struct BackupSource {
    pub store: Store,
    pub leases: WriteLeases,
    pub log_manager: Arc<LogManager>,
    pub topics: Arc<Topics>,
    pub metadata: MetadataLog,
    pub cluster_id: Str,
    pub node_id: i32,
    /// The name of this machine, by which another broker on the same prefix can tell who is in its way.
    pub host: String,
    pub retention: Duration,
}

#[derive(Clone, Copy, Default)]
pub struct BackupRequest {
    /// Whether everything is uploaded again, so that the new point needs no earlier data object.
    pub is_full: bool,
    /// Whether this broker writes under the prefix even if another one has.
    pub takes_over: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BackupState {
    /// This node does not lead its replica set.
    Standby,
    ReadOnly,
    /// The first backup since the start is under way.
    Starting,
    Running,
    /// The last attempt has failed for this reason.
    Failing(String),
    /// The prefix is another broker's. The text says what to do.
    Refused(String),
}

impl BackupState {
    /// The names of the states, as the metrics and the console have them.
    pub const NAMES: [&str; 6] = ["standby", "read_only", "starting", "running", "failing", "refused"];

    pub fn name(&self) -> &'static str {
        let [standby, read_only, starting, running, failing, refused] = Self::NAMES;
        match self {
            Self::Standby => standby,
            Self::ReadOnly => read_only,
            Self::Starting => starting,
            Self::Running => running,
            Self::Failing(_) => failing,
            Self::Refused(_) => refused,
        }
    }
}

#[derive(Clone, Debug)]
pub struct BackupStatus {
    pub state: BackupState,
    /// The store has everything that was acknowledged before this time. It is not known until a backup has succeeded.
    pub backed_up_until_ms: Option<i64>,
    pub uploaded_bytes: u64,
    pub failures: u64,
}

impl BackupStatus {
    pub fn age(&self) -> Option<Duration> {
        let age_ms = now_ms().saturating_sub(self.backed_up_until_ms?);
        Some(Duration::from_millis(age_ms.max(0) as u64))
    }
}

/// What is wrong with the backup. It is shown without a login, so no message may name the store.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BackupWarning {
    #[error("no backup has completed since the start")]
    NotYet,
    #[error("the backup is {} s old", .0.as_secs())]
    Late(Duration),
    #[error("the backup is failing, and {}; the log says why", describe_age(*.0))]
    Failing(Option<Duration>),
    #[error("nothing is backed up, because the store is not known to be this broker's; the log says what to do")]
    Refused,
}

fn describe_age(age: Option<Duration>) -> String {
    match age {
        Some(age) => format!("is {} s old", age.as_secs()),
        None => "none has completed since the start".to_owned(),
    }
}

struct WaitingRequest {
    request: BackupRequest,
    result: oneshot::Sender<Result<i64, Arc<BackupError>>>,
}

/// A handle to the broker's backup.
#[derive(Clone)]
pub struct Backup(Arc<Shared>);

struct Shared {
    interval: Duration,
    progress: Mutex<Progress>,
    uploaded_bytes: Counter,
    failures: Counter,
    warning_lines: LogRateLimiter,
}

struct Progress {
    state: BackupState,
    backed_up_until_ms: Option<i64>,
    /// This is `None` until the task has been started.
    requests: Option<mpsc::Sender<WaitingRequest>>,
}

impl Backup {
    pub fn new(settings: &RemoteStorageSettings) -> Self {
        let state = if settings.is_read_only { BackupState::ReadOnly } else { BackupState::Standby };
        Self(Arc::new(Shared {
            interval: settings.backup_interval,
            progress: Mutex::new(Progress { state, backed_up_until_ms: None, requests: None }),
            uploaded_bytes: Counter::default(),
            failures: Counter::default(),
            warning_lines: LogRateLimiter::new(1, WARNING_PERIOD),
        }))
    }

    pub fn status(&self) -> BackupStatus {
        let progress = self.0.progress.lock();
        BackupStatus {
            state: progress.state.clone(),
            backed_up_until_ms: progress.backed_up_until_ms,
            uploaded_bytes: self.0.uploaded_bytes.get(),
            failures: self.0.failures.get(),
        }
    }

    pub fn warning(&self) -> Option<BackupWarning> {
        let status = self.status();
        match status.state {
            BackupState::Standby | BackupState::ReadOnly => None,
            BackupState::Starting => Some(BackupWarning::NotYet),
            BackupState::Running => status.age().filter(|age| *age > self.late_age()).map(BackupWarning::Late),
            BackupState::Failing(_) => Some(BackupWarning::Failing(status.age())),
            BackupState::Refused(_) => Some(BackupWarning::Refused),
        }
    }

    /// Returns once the store has everything that was acknowledged before the call. The result is the time of the cut.
    pub async fn back_up_now(&self, request: BackupRequest) -> Result<i64, Arc<BackupError>> {
        let (result, outcome) = oneshot::channel();
        self.enqueue(WaitingRequest { request, result })?;
        outcome.await.unwrap_or_else(|_| Err(Arc::new(NotLeader.into())))
    }

    fn enqueue(&self, waiting: WaitingRequest) -> Result<(), BackupError> {
        let progress = self.0.progress.lock();
        if progress.state == BackupState::ReadOnly {
            return Err(BackupError::ReadOnly);
        }
        match progress.requests.as_ref().ok_or(NotLeader)?.try_send(waiting) {
            Ok(()) => Ok(()),
            Err(mpsc::error::TrySendError::Full(_)) => Err(BackupError::TooManyRequests),
            Err(mpsc::error::TrySendError::Closed(_)) => Err(NotLeader.into()),
        }
    }

    /// Returns the task that backs `source` up. It never ends, and it has to run on the store's runtime.
    pub fn start(&self, source: BackupSource) -> impl Future<Output = ()> + Send + use<> {
        let (sender, requests) = mpsc::channel(MAX_WAITING_REQUESTS);
        *self.0.progress.lock() =
            Progress { state: BackupState::Starting, backed_up_until_ms: None, requests: Some(sender) };

        let backup = self.clone();
        let task = BackupTask {
            backup: backup.clone(),
            source,
            unconfirmed_claim: None,
            writer: None,
            claim_checked_at: Instant::now(),
            garbage: GarbageSchedule::default(),
            clock: None,
        };
        async move {
            tokio::join!(task.run(requests), backup.log_lateness());
        }
    }

    fn late_age(&self) -> Duration {
        self.0.interval.saturating_mul(LATE_INTERVALS).saturating_add(LATE_MARGIN)
    }

    /// Logs the age of a backup whose upload takes long. One that fails is logged with its cause.
    async fn log_lateness(&self) {
        loop {
            tokio::time::sleep(self.late_age().min(WARNING_PERIOD)).await;
            if let Some(warning @ (BackupWarning::NotYet | BackupWarning::Late(_))) = self.warning()
                && self.0.warning_lines.count_line(Instant::now()).may_log
            {
                tracing::warn!("{warning}, and an upload is still under way");
            }
        }
    }

    fn record_success(&self, store: &Store, until_ms: i64) {
        let mut progress = self.0.progress.lock();
        if progress.state != BackupState::Running {
            tracing::info!("the backup in {} is up to date", store.url());
        }
        progress.state = BackupState::Running;
        progress.backed_up_until_ms = Some(until_ms);
    }

    fn record_failure(&self, error: &BackupError) {
        self.0.failures.add(1);
        let age = self.status().age();
        let state = if error.is_refusal() { BackupState::Refused } else { BackupState::Failing };
        let state = state(error.to_string());

        let mut progress = self.0.progress.lock();
        let is_new_kind = std::mem::discriminant(&progress.state) != std::mem::discriminant(&state);
        progress.state = state;
        if matches!(error, BackupError::ClaimVanished { .. }) {
            progress.backed_up_until_ms = None;
        }
        drop(progress);

        if self.0.warning_lines.count_line(Instant::now()).may_log || is_new_kind {
            tracing::error!("the backup has failed, and {}: {error}", describe_age(age));
        }
    }
}

struct BackupTask {
    backup: Backup,
    source: BackupSource,
    /// A claim that the metadata log has, and whose put has failed. It is tried again, so that the log does not grow.
    unconfirmed_claim: Option<Claim>,
    writer: Option<Writer>,
    claim_checked_at: Instant,
    garbage: GarbageSchedule,
    /// This is started when the store first answers.
    clock: Option<RetentionClock>,
}

impl BackupTask {
    async fn run(mut self, mut requests: mpsc::Receiver<WaitingRequest>) {
        let mut ticks = interval(self.backup.0.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            // One backup serves all requests that are waiting when it begins.
            let mut waiting = Vec::new();
            tokio::select! {
                _ = ticks.tick() => {}
                _ = requests.recv_many(&mut waiting, MAX_WAITING_REQUESTS) => {}
            }

            let mut result = self.back_up(&waiting).await;
            if let Err(error @ BackupError::ClaimVanished { .. }) = &result {
                self.on_failure(error);
                result = self.back_up(&waiting).await;
            }
            let result = result.map_err(Arc::new);
            match &result {
                Ok(until_ms) => self.backup.record_success(&self.source.store, *until_ms),
                Err(error) => self.on_failure(error),
            }
            for waiting in waiting {
                // The send fails only if the client has gone.
                let _ = waiting.result.send(result.clone());
            }
        }
    }

    async fn back_up(&mut self, waiting: &[WaitingRequest]) -> Result<i64, BackupError> {
        let takes_over = waiting.iter().any(|waiting| waiting.request.takes_over);
        let writer = match self.writer.take().filter(|_| !takes_over) {
            Some(writer) => writer,
            None => self.open_writer(takes_over).await?,
        };
        let writer = self.writer.insert(writer);
        if waiting.iter().any(|waiting| waiting.request.is_full) {
            writer.forget_uploads();
        }

        // An upload holds up compaction. If the store hangs, one attempt follows the other without a pause, so a new one
        // begins only once the store answers.
        if matches!(self.backup.status().state, BackupState::Failing(_)) {
            writer.claim.check_is_newest(&self.source.store).await?;
        }

        let BackedUp { until_ms, new_point } = writer.back_up(&self.source, &self.backup.0.uploaded_bytes).await?;
        if let Some(point) = new_point {
            self.garbage.add_point(point, self.source.retention);
        }

        // An idle broker rarely asks whether the prefix is still its own. But somebody who waits, or who was told of a
        // failure, needs to know that now.
        let is_idle = new_point.is_none() && waiting.is_empty() && self.backup.status().state == BackupState::Running;
        if !is_idle || self.claim_checked_at.elapsed() >= IDLE_CLAIM_CHECK_INTERVAL {
            writer.claim.check_is_newest(&self.source.store).await?;
            self.claim_checked_at = Instant::now();
        }
        if let Some(clock) = &self.clock {
            self.garbage.run_if_due(&self.source, writer.claim, clock);
        }
        Ok(until_ms)
    }

    fn on_failure(&mut self, error: &BackupError) {
        if error.is_refusal() || matches!(error, BackupError::ClaimVanished { .. }) {
            self.unconfirmed_claim = None;
            self.close_writer();
        }
        self.backup.record_failure(error);
    }

    fn close_writer(&mut self) {
        self.source.leases.revoke();
        self.writer = None;
        self.garbage = GarbageSchedule::default();
    }

    /// Claims the prefix, and takes up the newest restore point.
    async fn open_writer(&mut self, takes_over: bool) -> Result<Writer, BackupError> {
        self.close_writer();
        let store = &self.source.store;
        let claims = Claim::list(store).await?;
        let catalog = Catalog::list_newest(store).await?;

        let newest_point = catalog.find(None);
        if takes_over {
            self.unconfirmed_claim = None;
        } else {
            check_may_write(&self.source, &claims, newest_point).await?;
        }

        let image = if takes_over { BackupImage::default() } else { self.load_own_image(&claims, catalog).await? };

        let claim = match self.unconfirmed_claim {
            Some(claim) => claim,
            None => *self.unconfirmed_claim.insert(Claim::begin(&self.source, &claims, takes_over)?),
        };
        claim.put(&self.source).await?;
        self.unconfirmed_claim = None;
        if self.clock.is_none() {
            self.clock = Some(RetentionClock::start(newest_point));
        }
        Ok(Writer::new(&self.source, claim, image))
    }

    /// Returns what the store is known to have of this broker's logs. What another broker has written may have the same
    /// offsets and epochs, and other records.
    async fn load_own_image(&self, claims: &[Claim], newest: Catalog) -> Result<BackupImage, BackupError> {
        let store = &self.source.store;
        let Some(record) = self.source.metadata.backup_writer() else { return Ok(BackupImage::default()) };

        let is_own = |point: &RestorePoint| {
            claims.iter().any(|claim| claim.writer == point.writer && claim.lineage == record.lineage)
        };
        if let Some(point) = newest.find(None).filter(is_own) {
            return load_image_if_intact(store, &newest, Some(point)).await;
        }

        // A later point than the restored one may need an object whose damage was the reason to choose the earlier one.
        let Some(restored_key) = &record.restored_point else { return Ok(BackupImage::default()) };
        let catalog = Catalog::list(store).await?;
        load_image_if_intact(store, &catalog, catalog.find_by_key(restored_key)).await
    }
}

/// Returns what the backup holds at `point`, or nothing if that point cannot be restored.
async fn load_image_if_intact(
    store: &Store,
    catalog: &Catalog,
    point: Option<RestorePoint>,
) -> Result<BackupImage, BackupError> {
    let Some(point) = point else { return Ok(BackupImage::default()) };
    match catalog.load_image(store, point).await {
        Err(error) if error.is_fault_of_object() => {
            tracing::error!("everything is uploaded again, since {error} in {}", store.url());
            Ok(BackupImage::default())
        }
        result => result,
    }
}
