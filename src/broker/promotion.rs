//! Ends a broker's role as a mirror, at run time or at a start, and remembers that it has ended.
//!
//! One commit to the metadata log decides a promotion: it raises the leader epochs, and replaces the record of the source
//! with a `Promotion`. A broker that is killed before that commit is still a mirror. One that is killed after it does the
//! remaining steps at its next start, since every start does them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::block_in_place;

use super::{Broker, Coordinators};
use crate::log::LogError;
use crate::metadata::{MetadataRecord, Promotion};
use crate::protocol::LeaderEpoch;
use crate::record::now_ms;
use crate::topics::TopicError;

/// A promotion raises each leader epoch by this much. The source may have reached epochs that the mirror never saw, and
/// a client that did see them refuses a leader with a lower one.
pub const PROMOTION_EPOCHS: i32 = 1000;

/// How far `kbroker mirror promote` has come.
#[derive(Clone, PartialEq)]
enum Progress {
    NotRequested,
    Requested,
    /// Nothing has changed, and the mirror follows its source again.
    Failed(String),
    Complete,
}

/// Whether the broker is a mirror, and whether it has been one.
pub struct MirrorRole {
    /// The transaction coordinator shares this flag.
    pub(super) is_mirror: Arc<AtomicBool>,
    /// The last promotion, as the metadata log has it. It is kept until the broker follows a source again.
    pub(super) promotion: Mutex<Option<Promotion>>,
    progress: watch::Sender<Progress>,
}

impl MirrorRole {
    /// A recorded promotion outweighs the settings, which nobody has to change for `kbroker mirror promote`.
    pub(super) fn new(has_mirror_settings: bool, promotion: Option<Promotion>) -> Self {
        Self {
            is_mirror: Arc::new(AtomicBool::new(has_mirror_settings && promotion.is_none())),
            promotion: Mutex::new(promotion),
            progress: watch::Sender::new(Progress::NotRequested),
        }
    }

    pub fn last_promotion(&self) -> Option<Promotion> {
        self.promotion.lock().clone()
    }

    /// Makes a promoted broker a mirror again. This may be called only before `Broker::finish_startup`.
    pub fn become_mirror(&self) {
        self.is_mirror.store(true, Ordering::Release);
    }

    /// Asks the mirror's task to promote the broker, and waits for the outcome. Dropping the future does not stop the
    /// promotion.
    pub async fn request_promotion(&self) -> Result<(), String> {
        let mut progress = self.progress.subscribe();
        self.progress.send_modify(|progress| {
            if *progress != Progress::Complete {
                *progress = Progress::Requested;
            }
        });

        // The wait cannot fail, since `self` holds the sender.
        match progress.wait_for(|progress| *progress != Progress::Requested).await.as_deref() {
            Ok(Progress::Failed(reason)) => Err(reason.clone()),
            _ => Ok(()),
        }
    }

    pub fn is_promotion_requested(&self) -> bool {
        *self.progress.borrow() == Progress::Requested
    }

    /// Runs `work`, unless a promotion is requested before it ends. Dropping `work` at any `await` must do no harm.
    pub async fn run_until_promotion<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut progress = self.progress.subscribe();
        tokio::select! {
            biased;
            _ = progress.wait_for(|progress| *progress == Progress::Requested) => None,
            output = work => Some(output),
        }
    }
}

impl Broker {
    /// Does the part of the start that has to write, and takes over if the data is a mirror's and the settings are not.
    /// It must run before the first request that needs a coordinator. A standby has nothing to do here.
    pub async fn finish_startup(&self) -> Result<(), TopicError> {
        let Some(coordinators) = self.loaded_coordinators() else { return Ok(()) };
        let has_mirrored_data = self.mirror.source.lock().is_some();
        if has_mirrored_data {
            // A crash can have cost the mirror records that its committed offsets point past.
            self.clamp_committed_offsets(&coordinators.groups).await;
            if !self.is_mirror() {
                block_in_place(|| self.commit_promotion())?;
            }
        }

        // The open transactions that were copied from a source have no transactional id here, so this aborts them.
        if !self.is_mirror() {
            coordinators.transactions.recover().await;
        }
        coordinators.shares.reconcile(|_| true).await;
        Ok(())
    }

    /// Promotes a running mirror that has stopped copying, and answers `request_promotion`.
    pub async fn promote_as_requested(&self) {
        let outcome = match self.coordinators() {
            Ok(coordinators) => self.promote(coordinators).await,
            Err(error) => Err(LogError::from(error).into()),
        };
        let progress = match outcome {
            Ok(()) => Progress::Complete,
            Err(error) => {
                tracing::error!("the promotion has failed, and this broker is still a mirror: {error}");
                Progress::Failed(error.to_string())
            }
        };
        self.role.progress.send_replace(progress);
    }

    /// Takes the steps of a start without `mirror.bootstrap.servers`. Clients may write only after the last of them.
    async fn promote(&self, coordinators: &Coordinators) -> Result<(), TopicError> {
        // The high watermarks have to reach the last copied batches, or committed offsets would be moved back.
        for log in self.topics.logs() {
            self.log_manager.wait_durable(log.last_ticket()).await;
        }
        self.clamp_committed_offsets(&coordinators.groups).await;
        block_in_place(|| self.commit_promotion())?;

        coordinators.transactions.recover().await;
        coordinators.shares.reconcile(|_| true).await;
        // The promotion cannot be taken back, so a declaration that fails must not keep the broker read-only.
        if let Err(error) = block_in_place(|| self.topics.apply_declarations(&self.settings.declared_topics)) {
            tracing::error!("{error}");
        }

        self.role.is_mirror.store(false, Ordering::Release);
        coordinators.start_transaction_tasks(&self.supervisor);
        Ok(())
    }

    /// Raises the leader epochs and records the promotion, both or neither. This blocks on the disk.
    fn commit_promotion(&self) -> Result<(), TopicError> {
        // A mirror that has never reached its source knows no cluster id.
        let source = self.mirror.source.lock().clone().unwrap_or_default();
        let promotion = Promotion {
            source_cluster_id: source.cluster_id,
            internal_topic_id: source.internal_topic_id,
            promoted_at_ms: now_ms().max(1),
        };

        let topics = self.topics.all().into_iter();
        let new_epochs =
            topics.map(|topic| (topic.id, LeaderEpoch(topic.leader_epoch.0.saturating_add(PROMOTION_EPOCHS))));
        self.topics.raise_leader_epochs_with(new_epochs, Some(MetadataRecord::Promotion(promotion.clone())))?;

        let cluster_id = &promotion.source_cluster_id;
        tracing::warn!("taking over from the cluster {cluster_id:?}: this is no mirror any more, and takes writes");
        self.apply_promotion(promotion);
        Ok(())
    }

    /// Puts a promotion that the metadata log has stored in the place of the source.
    pub(super) fn apply_promotion(&self, promotion: Promotion) {
        *self.mirror.source.lock() = None;
        *self.role.promotion.lock() = Some(promotion);
    }
}
