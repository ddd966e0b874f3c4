//! Decides whether this broker may write under the prefix, and notices when another one does.
//!
//! Every writer puts a *claim*, with a higher number than all before it. The writers of one data directory, or of one
//! replica set, share a *lineage*. The metadata log has the lineage and the number of the last claim that was begun, so a
//! claim of another lineage, or with a higher number, is somebody else's.
//!
//! This needs no conditional write, which some stores ignore. And it only keeps brokers from confusing each other's
//! backups: each writer has keys of its own, so none could overwrite another's objects.

use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use super::keys::WRITERS_DIR;
use super::{BackupError, BackupSource, RestorePoint};
use crate::log::WriterId;
use crate::metadata::BackupWriter;
use crate::protocol::{Uuid, new_id};
use crate::remote::Store;

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Claim {
    pub writer: WriterId,
    pub lineage: Uuid,
}

/// The content of a claim, as JSON.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct ClaimDetails {
    format_version: u32,
    cluster_id: String,
    node_id: i32,
    host: String,
    /// The time of the claim, as RFC 3339 has it.
    since: String,
}

impl Claim {
    pub fn key(&self) -> String {
        format!("{WRITERS_DIR}/{}-{}", self.writer, self.lineage.simple())
    }

    fn from_key(key: &str) -> Option<Self> {
        let (writer, lineage) = key.strip_prefix(WRITERS_DIR)?.strip_prefix('/')?.rsplit_once('-')?;
        Some(Self { writer: WriterId::parse(writer)?, lineage: lineage.parse().ok()? })
    }

    /// Returns the claims in the store, the newest last.
    pub async fn list(store: &Store) -> Result<Vec<Self>, BackupError> {
        Self::list_after(store, None).await
    }

    async fn list_after(store: &Store, after: Option<&str>) -> Result<Vec<Self>, BackupError> {
        let objects = store.list(WRITERS_DIR, after, None).await?;
        Ok(objects.iter().filter_map(|object| Self::from_key(&object.key)).collect())
    }

    /// Chooses the next claim of this broker, and commits it to the metadata log. `claims` are those in the store.
    pub fn begin(source: &BackupSource, claims: &[Self], takes_over: bool) -> Result<Self, BackupError> {
        let record = source.metadata.backup_writer();
        let last_own_number = record.as_ref().map_or(0, |record| record.number);
        let last_stored_number = claims.last().map_or(0, |claim| claim.writer.number);
        let number = last_own_number.max(last_stored_number).saturating_add(1);

        // The other broker may run on a copy of this data directory, so a takeover leaves their common lineage.
        let record = record.filter(|_| !takes_over);
        let record = record.unwrap_or_else(|| BackupWriter { lineage: new_id(), ..BackupWriter::default() });
        let claim = Self { writer: WriterId { number, id: fastrand::u32(..) }, lineage: record.lineage };
        block_in_place(|| source.metadata.set_backup_writer(BackupWriter { number, ..record }))?;
        Ok(claim)
    }

    /// Puts the claim into the store, and checks that no other broker has done the same meanwhile.
    pub async fn put(&self, source: &BackupSource) -> Result<(), BackupError> {
        let details = ClaimDetails {
            format_version: FORMAT_VERSION,
            cluster_id: source.cluster_id.to_string(),
            node_id: source.node_id,
            host: source.host.clone(),
            since: chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true),
        };
        let json = serde_json::to_vec(&details).map_err(std::io::Error::other)?;
        source.store.put(&self.key(), json.into()).await?;
        self.check_is_newest(&source.store).await
    }

    /// Checks that the claim is still there, and that no other has the same number or a higher one.
    pub async fn check_is_newest(&self, store: &Store) -> Result<(), BackupError> {
        let previous_number = WriterId { number: self.writer.number.saturating_sub(1), id: u32::MAX };
        let claims = Self::list_after(store, Some(&format!("{WRITERS_DIR}/{previous_number}"))).await?;

        if let Some(other) = claims.iter().rfind(|other| *other != self && other.writer.number >= self.writer.number) {
            return Err(BackupError::OtherWriter { url: store.url().into(), writer: other.describe(store).await? });
        }
        if !claims.contains(self) {
            return Err(BackupError::ClaimVanished { url: store.url().into() });
        }
        Ok(())
    }

    /// Says for a person who has made the claim. Fails if that was a release with a newer format.
    async fn describe(&self, store: &Store) -> Result<String, BackupError> {
        let key = self.key();
        let Ok(details) = serde_json::from_slice::<ClaimDetails>(&store.get(&key).await?) else {
            return Ok(format!("the writer of {key}"));
        };
        if details.format_version > FORMAT_VERSION {
            return Err(BackupError::NewerFormat { key });
        }
        let ClaimDetails { cluster_id, node_id, host, since, .. } = details;
        let description = format!("node {node_id} of cluster {cluster_id} on {host}, since {since}");
        Ok(description.escape_debug().to_string())
    }
}

/// Checks that this broker may go on from the store's claims and its newest restore point.
pub async fn check_may_write(
    source: &BackupSource,
    claims: &[Claim],
    newest_point: Option<RestorePoint>,
) -> Result<(), BackupError> {
    let store = &source.store;
    let record = source.metadata.backup_writer();
    let writer = match (claims.last(), newest_point) {
        (Some(claim), _) => claim.describe(store).await?,
        (None, Some(point)) => format!("the writer of {}", point.key()),
        // The segments that are tiered from now on would end up apart from the earlier ones.
        (None, None) if source.log_manager.remote_segment_count() > 0 => {
            return Err(BackupError::TieredSegmentsElsewhere { url: store.url().into() });
        }
        (None, None) => return Ok(()),
    };
    let Some(record) = record else { return Err(BackupError::PrefixInUse { url: store.url().into(), writer }) };

    let has_newest_claim = match claims {
        [.., rival, newest] if rival.writer.number == newest.writer.number => false,
        [.., newest] => newest.lineage == record.lineage && newest.writer.number <= record.number,
        [] => false,
    };
    // A restored directory succeeds the broker that it was restored from, unless that one has shown that it still runs.
    let succeeds_newest_point = newest_point.is_some_and(|point| record.newest_at_restore == Some(point.key().into()));
    if has_newest_claim || succeeds_newest_point {
        return Ok(());
    }
    Err(BackupError::OtherWriter { url: store.url().into(), writer })
}

/// Checks that a new data directory would not take the place of a backup that somebody should restore.
pub async fn check_prefix_is_unused(store: &Store) -> Result<(), BackupError> {
    match Claim::list(store).await?.last() {
        Some(claim) => Err(BackupError::PrefixInUse { url: store.url().into(), writer: claim.describe(store).await? }),
        None => Ok(()),
    }
}
