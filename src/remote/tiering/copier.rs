//! Copies the closed segments of tiered topics to the store.
//!
//! The copier works in rounds, and each partition gets one turn in a round. A copy counts once its record is committed
//! to the metadata log, and one commit takes many copies. Garbage collection removes the objects of those that fail.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::{JoinSet, block_in_place};
use tokio::time::{sleep, timeout};

use super::upload::{PartBuffers, UploadError, upload_segment};
use crate::log::{Log, LogError, LogManager, RemoteSegment};
use crate::metrics::Counter;
use crate::rate_limit::LogRateLimiter;
use crate::record::now_ms;
use crate::remote::{PendingSegment, Store, WriteLeases};
use crate::topics::{TopicError, Topics};

/// This many partitions have their turn at once.
const CONCURRENT_TURNS: usize = 4;
/// A turn begins no further segment once it has copied this many bytes, or this many segments.
const TURN_BYTES: u64 = 64 << 20;
const TURN_SEGMENTS: usize = 64;
/// Finished copies wait this long for others to share their commit, unless there are this many or the round ends.
const COMMIT_DELAY: Duration = Duration::from_secs(1);
const COMMIT_SEGMENTS: usize = 1024;

const MIN_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// When the disk is filling, a second round follows after this long, for the segments that needed a sync first.
const SYNC_PAUSE: Duration = Duration::from_millis(200);
const LOG_PERIOD: Duration = Duration::from_secs(60);

/// What the copier has done since the start.
#[derive(Default)]
pub struct CopierStats {
    pub copied_segments: Counter,
    pub copied_bytes: Counter,
    pub failures: Counter,
}

pub struct Copier {
    store: Store,
    leases: WriteLeases,
    log_manager: Arc<LogManager>,
    topics: Arc<Topics>,
    stats: Arc<CopierStats>,
    log_limiter: LogRateLimiter,
}

/// A segment that is in the store, and not yet in the metadata log.
struct FinishedCopy {
    log: Arc<Log>,
    segment: RemoteSegment,
    _pending: PendingSegment,
}

struct Turn {
    copies: Vec<FinishedCopy>,
    error: Option<UploadError>,
}

#[derive(Default)]
struct Round {
    has_added_segments: bool,
    /// Whether the store or the metadata log has failed, so that other partitions would fare no better.
    has_failed: bool,
}

impl Copier {
    pub fn new(
        store: Store,
        leases: WriteLeases,
        log_manager: Arc<LogManager>,
        topics: Arc<Topics>,
        stats: Arc<CopierStats>,
    ) -> Arc<Self> {
        Arc::new(Self { store, leases, log_manager, topics, stats, log_limiter: LogRateLimiter::new(1, LOG_PERIOD) })
    }

    /// Looks for segments at every `interval`, and while writes approach `log.disk.max.bytes`. This belongs on the
    /// store's runtime, and never ends.
    pub async fn run(self: Arc<Self>, interval: Duration) {
        let mut pause = interval;
        loop {
            let is_disk_filling = timeout(pause, self.log_manager.wait_for_disk_measurement()).await.is_ok();
            self.copy_backlog().await;
            pause = if is_disk_filling { SYNC_PAUSE.min(interval) } else { interval };
        }
    }

    /// Runs rounds until one finds nothing to copy.
    async fn copy_backlog(self: &Arc<Self>) {
        let mut buffers = PartBuffers::new();
        let mut backoff = MIN_BACKOFF;
        loop {
            let round = self.run_round(&buffers).await;
            if round.has_failed {
                // The memory is given back for the wait.
                buffers = PartBuffers::new();
                sleep(backoff).await;
                backoff = (2 * backoff).min(MAX_BACKOFF);
            } else if round.has_added_segments {
                backoff = MIN_BACKOFF;
            } else {
                return;
            }
        }
    }

    async fn run_round(self: &Arc<Self>, buffers: &PartBuffers) -> Round {
        let now_ms = now_ms();
        let mut waiting_logs = self.topics.logs();
        waiting_logs.retain(|log| log.next_segment_to_copy(None, now_ms).is_some());
        // A failure ends the round, and the same partitions must not go without their turn each time.
        fastrand::shuffle(&mut waiting_logs);

        let mut round = Round::default();
        let mut turns = JoinSet::new();
        let mut copies = Vec::new();
        let mut last_commit = Instant::now();
        loop {
            while !round.has_failed
                && turns.len() < CONCURRENT_TURNS
                && let Some(log) = waiting_logs.pop()
            {
                turns.spawn(self.clone().take_turn(log, buffers.clone()));
            }

            match timeout(COMMIT_DELAY, turns.join_next()).await {
                Ok(Some(ended)) => {
                    let turn = ended.expect("a copy panicked");
                    copies.extend(turn.copies);
                    round.has_failed |= matches!(turn.error, Some(UploadError::Store(_)));
                }
                Ok(None) => break,
                Err(_elapsed) => {}
            }
            if copies.len() >= COMMIT_SEGMENTS || last_commit.elapsed() >= COMMIT_DELAY {
                self.commit(std::mem::take(&mut copies), &mut round);
                last_commit = Instant::now();
            }
        }
        self.commit(copies, &mut round);
        round
    }

    /// Uploads consecutive segments of one partition.
    async fn take_turn(self: Arc<Self>, log: Arc<Log>, buffers: PartBuffers) -> Turn {
        let mut copies: Vec<FinishedCopy> = Vec::new();
        let mut copied_bytes = 0;
        while copied_bytes < TURN_BYTES && copies.len() < TURN_SEGMENTS {
            let copied_end = copies.last().map(|copy| copy.segment.next_offset);
            let Some(next) = log.next_segment_to_copy(copied_end, now_ms()) else { break };
            let Some(pending) = self.leases.begin_segment() else { break };

            let index = match upload_segment(&self.store, &buffers, &log, next.offsets.clone(), pending.id()).await {
                Ok(index) => index,
                Err(error) => {
                    self.report_failed_upload(&log, &error);
                    return Turn { copies, error: Some(error) };
                }
            };
            let segment = next.into_remote_segment(pending.id(), index.batch_bytes(), index.max_timestamp(), now_ms());
            copied_bytes += u64::from(segment.size);
            copies.push(FinishedCopy { log: log.clone(), segment, _pending: pending });
        }
        Turn { copies, error: None }
    }

    fn commit(&self, copies: Vec<FinishedCopy>, round: &mut Round) {
        if copies.is_empty() {
            return;
        }
        let segments: Vec<_> = copies.iter().map(|copy| (copy.log.clone(), copy.segment)).collect();
        match block_in_place(|| self.topics.add_remote_segments(&segments)) {
            Ok(added) => {
                round.has_added_segments |= !added.is_empty();
                self.stats.copied_segments.add(added.len() as u64);
                self.stats.copied_bytes.add(added.iter().map(|segment| u64::from(segment.size)).sum());
            }
            Err(error) => {
                round.has_failed = true;
                self.report_failed_commit(&error);
            }
        }
    }

    fn report_failed_upload(&self, log: &Log, error: &UploadError) {
        // The records were deleted during the copy, or the node no longer leads.
        if let UploadError::Log(LogError::OutOfRange { .. } | LogError::Deleted | LogError::NotLeader(_)) = error {
            return;
        }
        if self.count_failure() {
            tracing::error!(partition = log.name(), "a segment stays on the disk until it can be copied: {error}");
        }
    }

    fn report_failed_commit(&self, error: &TopicError) {
        if self.count_failure() {
            tracing::error!("copied segments could not be recorded, and will be copied again: {error}");
        }
    }

    /// Counts a failure, and returns whether it may be logged.
    fn count_failure(&self) -> bool {
        self.stats.failures.add(1);
        self.log_limiter.count_line(Instant::now()).may_log
    }
}
