//! Turns the segments that a restore has downloaded into a data directory that a broker can start on.
//!
//! The segments are what a kill at the restore point would have left. But clients have gone on since then, so they hold
//! offsets, epochs and producer ids that the restored broker knows nothing of. Finishing a restore fences all of those.
//!
//! `restore.toml` exists from the first write to the last. It keeps brokers out, and lets the command go on after any
//! interruption: the download checks what it has, and each step of the finish can be repeated.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indicatif::HumanBytes;
use serde::{Deserialize, Serialize};

use super::data_dir::{DataDirError, RESTORE};
use super::open::OpenAs;
use super::{Broker, DataDir, Loggers, OpenError};
use crate::backup::RestorePlan;
use crate::disk::{Disk, if_found};
use crate::groups::GroupError;
use crate::log::LogError;
use crate::metadata;
use crate::protocol::LeaderEpoch;
use crate::record::now_ms;
use crate::replication::FORCED_EPOCHS;
use crate::settings::Settings;
use crate::topics::{TopicError, parse_dir_name};
use crate::transactions::TransactionError;

/// Beside the segments, a restore needs this fraction of their size for indexes, and `SPARE_BYTES` for the other files.
const INDEX_DIVISOR: u64 = 100;
const SPARE_BYTES: u64 = 8 << 20;
/// Leader epochs after a restore are at least the number of seconds since this time, which is the start of 2025.
const EPOCH_CLOCK_START_MS: i64 = 1_735_689_600_000;
/// A wrong clock cannot raise the epochs by more than this, which leaves room for the elections that follow.
const MAX_EPOCHS_FROM_CLOCK: i64 = 1 << 30;

#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error(transparent)]
    Dir(#[from] DataDirError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Topics(#[from] TopicError),
    #[error("the open transactions cannot be aborted: {0}")]
    Transactions(#[from] TransactionError),
    #[error("the members of the groups cannot be removed: {0}")]
    Groups(#[from] GroupError),
    #[error("{} is damaged; empty its directory, and restore again", .0.display())]
    DamagedState(PathBuf),
    #[error("the restore needs {} more in {}, which has {} free", HumanBytes(*needed), dir.display(), HumanBytes(*free))]
    NoRoom { dir: PathBuf, needed: u64, free: u64 },
}

/// The contents of `restore.toml`.
#[derive(Clone, Serialize, Deserialize)]
pub struct RestoreState {
    pub url: String,
    /// The key of the restore point.
    pub point: String,
    /// The `--at` as it was typed. A time such as `30m ago` would mean another point at the next run.
    pub at: Option<String>,
    pub phase: RestorePhase,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RestorePhase {
    Download,
    /// The segments are complete, and may have been appended to since, so the download must not touch them again.
    Finish,
}

/// What a finished restore has in its directory.
pub struct RestoreReport {
    pub topics: usize,
    pub partitions: usize,
    pub has_tiered_segments: bool,
    pub is_mirror: bool,
    /// The logs with records that were already damaged when they were uploaded.
    pub damaged_logs: Vec<String>,
}

/// A directory that is locked for a restore.
pub struct RestoreTarget {
    dir: DataDir,
    /// This is `None` until a restore has begun.
    state: Option<RestoreState>,
}

impl RestoreTarget {
    /// Locks a directory that is missing, is empty, or has an unfinished restore. This blocks on the disk.
    pub fn open(disk: Disk, path: &Path) -> Result<Self, RestoreError> {
        let dir = DataDir::open_for_restore(disk, path)?;
        let state_path = dir.path().join(RESTORE);
        let state = match if_found(dir.disk().read(&state_path))? {
            Some(bytes) => Some(toml::from_slice(&bytes).map_err(|_| RestoreError::DamagedState(state_path))?),
            None => None,
        };
        Ok(Self { dir, state })
    }

    pub fn disk(&self) -> &Disk {
        self.dir.disk()
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    /// Returns how far the restore has come, or `None` if none has begun.
    pub fn state(&self) -> Option<&RestoreState> {
        self.state.as_ref()
    }

    /// Checks that the filesystem has room for the part of the plan that is not there yet. This blocks on the disk.
    pub fn check_room(&self, plan: &RestorePlan) -> Result<(), RestoreError> {
        let total_bytes = plan.total_bytes() + plan.total_bytes() / INDEX_DIVISOR + SPARE_BYTES;
        let needed = total_bytes.saturating_sub(self.downloaded_bytes()?);
        if self.disk().has_free_space(self.path(), needed)? {
            return Ok(());
        }
        Err(RestoreError::NoRoom { dir: self.path().into(), needed, free: self.disk().space(self.path())?.free_bytes })
    }

    fn downloaded_bytes(&self) -> io::Result<u64> {
        let mut bytes = 0;
        for name in self.disk().list(self.path())? {
            if name == metadata::DIR_NAME || parse_dir_name(&name).is_some() {
                bytes += self.disk().usage(&self.path().join(name))?;
            }
        }
        Ok(bytes)
    }

    /// Stores the state durably, and gives the directory the backup's cluster id. This blocks on the disk.
    pub fn set_state(&mut self, state: RestoreState, plan: &RestorePlan) -> io::Result<()> {
        let text = toml::to_string(&state).map_err(io::Error::other)?;
        self.disk().replace(&self.path().join(RESTORE), text.as_bytes())?;
        self.state = Some(state);
        self.dir.write_restored_meta(&plan.cluster_id)
    }

    /// Recovers the downloaded logs, fences the clients from after `point_ms`, and leaves a cleanly stopped data
    /// directory. This blocks on the disk, and must not be called from a runtime.
    pub fn finish(
        self,
        settings: Arc<Settings>,
        plan: &RestorePlan,
        point_ms: i64,
    ) -> Result<RestoreReport, RestoreError> {
        // The coordinators block in place, which a runtime without worker threads does not allow.
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_time().build()?;
        let role = OpenAs::Restored { logs_with_gaps: plan.logs_with_gaps().into_iter().collect() };
        let broker = Broker::open_as(role, settings, Loggers::default(), self.dir)?;

        let disk = broker.dir.disk();
        let outcome = runtime.block_on(async {
            tokio::select! {
                outcome = broker.finish_restore(plan, point_ms) => outcome,
                // No ticket completes after a failed sync. Closing the broker reports the cause.
                () = disk.wait_for_failure() => Ok(()),
            }
        });
        broker.close()?;
        outcome?;
        let report = broker.restore_report()?;

        disk.remove_file(&broker.dir.path().join(RESTORE))?;
        disk.sync_dir(broker.dir.path())?;
        Ok(report)
    }
}

impl Broker {
    async fn finish_restore(&self, plan: &RestorePlan, point_ms: i64) -> Result<(), RestoreError> {
        // A mirror's offsets and epochs are its source's, so one more marker would keep it from following again. It has
        // no producers of its own, and a takeover fences those of the source.
        if !self.has_mirrored_data() {
            self.fence_old_clients(point_ms).await?;
        }

        Ok(self.metadata.set_backup_writer(plan.successor())?)
    }

    fn has_mirrored_data(&self) -> bool {
        self.mirror.source.lock().is_some()
    }

    async fn fence_old_clients(&self, point_ms: i64) -> Result<(), RestoreError> {
        // The epochs go first. The markers then belong to the new epoch, so a consumer that has read past the restore point
        // is told to go back to exactly that point.
        self.begin_epoch(epoch_after_restore(self.topics.max_leader_epoch(), point_ms, now_ms()))?;

        let coordinators = self.coordinators().map_err(LogError::from)?;
        coordinators.transactions.recover_and_remove_all_ids().await?;
        let reason = "the data was restored from a backup";
        Ok(coordinators.groups.with_groups_durably(|groups, env| groups.remove_all_members(env, reason)).await?)
    }

    fn restore_report(&self) -> io::Result<RestoreReport> {
        // Recovery leaves a file for each loss, so a restore that was resumed finds the loss too.
        let mut damaged_logs = Vec::new();
        for log in self.topics.logs() {
            if log.remember_losses()? {
                damaged_logs.push(log.name().to_owned());
            }
        }

        let mut topics = self.topics.all();
        topics.retain(|topic| !topic.is_internal());
        let logs = || topics.iter().flat_map(|topic| &topic.partitions);
        Ok(RestoreReport {
            damaged_logs,
            topics: topics.len(),
            partitions: logs().count(),
            has_tiered_segments: logs().any(|log| log.remote_size() > 0),
            is_mirror: self.has_mirrored_data(),
        })
    }
}

/// Returns a leader epoch that no client can have seen, although nothing tells which epochs came after the restore point.
///
/// The lost broker has gone on from `highest`, by one for each crash or failover, and by `FORCED_EPOCHS` for a forced
/// election. An earlier restore has gone on from an earlier reading of the clock, and such events are rarer than seconds.
fn epoch_after_restore(highest: LeaderEpoch, point_ms: i64, now_ms: i64) -> LeaderEpoch {
    let seconds_since = |start_ms: i64| (now_ms.saturating_sub(start_ms) / 1000).clamp(0, MAX_EPOCHS_FROM_CLOCK) as i32;
    let past_lost_broker = highest.0.saturating_add(FORCED_EPOCHS).saturating_add(seconds_since(point_ms));
    LeaderEpoch(past_lost_broker.max(seconds_since(EPOCH_CLOCK_START_MS)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const POINT_MS: i64 = EPOCH_CLOCK_START_MS + 5_000_000_000;

    #[test]
    fn a_later_restore_of_the_same_point_gets_a_higher_epoch() {
        for highest in [LeaderEpoch(3), LeaderEpoch(5_000_000)] {
            let first = epoch_after_restore(highest, POINT_MS, POINT_MS + 10_000);
            let second = epoch_after_restore(highest, POINT_MS, POINT_MS + 70_000);
            assert!(first.0 >= highest.0 + FORCED_EPOCHS);
            assert_eq!(second.0 - first.0, 60);
        }
    }

    #[test]
    fn a_wrong_clock_neither_lowers_the_epoch_nor_uses_all_epochs_up() {
        assert_eq!(epoch_after_restore(LeaderEpoch(3), POINT_MS, 0), LeaderEpoch(1003));
        assert!(epoch_after_restore(LeaderEpoch(3), POINT_MS, i64::MAX).0 < i32::MAX / 4 * 3);
    }
}
