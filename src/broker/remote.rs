//! The broker's object storage: its backup, and its tiered segments.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::Broker;
use crate::backup::{Backup, BackupRequest, BackupSource, BackupState};
use crate::remote::{Copier, CopierStats, RemoteReader, Store, WriteLeases};
use crate::replication::machine_name;

/// A stop waits this long for the last backup, and less if the backups before it have failed.
const LAST_BACKUP_TIMEOUT: Duration = Duration::from_secs(30);
const LAST_BACKUP_TIMEOUT_AFTER_FAILURE: Duration = Duration::from_secs(5);

/// What a broker has only if `remote.storage.url` is set.
pub struct RemoteStorage {
    pub store: Store,
    pub backup: Backup,
    pub copier_stats: Arc<CopierStats>,
    reader: Arc<RemoteReader>,
    leases: WriteLeases,
}

impl Broker {
    /// Gives a broker that has just been opened the store of its `remote.storage.url`.
    pub fn attach_store(&mut self, store: Store) {
        let Some(settings) = &self.settings.remote else { return };
        self.remote = Some(RemoteStorage {
            backup: Backup::new(settings),
            copier_stats: Arc::default(),
            reader: RemoteReader::new(store.clone(), self.config.clone()),
            leases: WriteLeases::default(),
            store,
        });
    }

    /// Returns the reader of tiered segments, if the broker has a store.
    pub fn remote_reader(&self) -> Option<&RemoteReader> {
        self.remote.as_ref().map(|remote| &*remote.reader)
    }

    /// Starts the task that downloads tiered segments. Every node runs it, since standbys serve consumers too.
    pub fn start_remote_reader(&self) {
        let Some(remote) = &self.remote else { return };
        let _runtime = remote.store.runtime().enter();
        self.supervisor.spawn(remote.reader.clone().run());
    }

    /// Starts the tasks that write to the store. Only a single node or the leader of a replica set runs them.
    pub fn start_remote_tasks(&self) {
        let (Some(remote), Some(settings)) = (&self.remote, &self.settings.remote) else { return };
        if settings.is_read_only {
            tracing::warn!("remote.storage.read.only is set, so nothing is backed up or tiered");
            return;
        }

        let _runtime = remote.store.runtime().enter();
        self.supervisor.spawn(remote.backup.start(BackupSource {
            store: remote.store.clone(),
            leases: remote.leases.clone(),
            log_manager: self.log_manager.clone(),
            topics: self.topics.clone(),
            metadata: self.metadata.clone(),
            cluster_id: self.cluster_id.clone(),
            node_id: self.settings.node_id,
            host: machine_name(),
            retention: settings.backup_retention,
        }));

        let copier = Copier::new(
            remote.store.clone(),
            remote.leases.clone(),
            self.log_manager.clone(),
            self.topics.clone(),
            remote.copier_stats.clone(),
        );
        self.supervisor.spawn(copier.run(settings.task_interval));
    }

    /// Uploads what has been written since the last backup, if this broker makes backups. A failure is only logged.
    pub async fn back_up_before_stop(&self) {
        let Some(remote) = &self.remote else { return };
        let max_wait = match remote.backup.status().state {
            BackupState::Standby | BackupState::ReadOnly => return,
            BackupState::Starting | BackupState::Running => LAST_BACKUP_TIMEOUT,
            BackupState::Failing(_) | BackupState::Refused(_) => LAST_BACKUP_TIMEOUT_AFTER_FAILURE,
        };
        match timeout(max_wait, remote.backup.back_up_now(BackupRequest::default())).await {
            Ok(Ok(_)) => {}
            Ok(Err(error)) => tracing::error!("stopping with writes that are not in the backup: {error}"),
            Err(_) => tracing::error!("stopping with writes that are not in the backup, after {max_wait:?} of waiting"),
        }
    }
}
