//! Turns the log directories of a stopped one-node Apache Kafka into a data directory. This is the reverse of `export`.
//!
//! The source is only read. Kafka's batches are kbroker's too, so an import copies the segments, translates the
//! metadata, and lets ordinary recovery build the indexes, leader epochs and producer state. It fences nobody: to the
//! clients, Kafka has restarted.

mod batches;
mod cluster;
mod group_records;
mod kafka_log;
mod log_dirs;
mod log_writer;
mod metadata_log;
mod partition;
mod producers;
mod records;
mod share_state;
mod translate;

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use group_records::GroupRecordFilter;
use indicatif::HumanBytes;
use log_dirs::KafkaLogDirs;
use log_writer::LogWriter;
use partition::ImportedPartition;
use translate::Translation;

use crate::broker::{ImportTarget, ImportTargetError};
use crate::disk::Disk;
use crate::metadata::{self, MetadataRecord};
use crate::protocol::{LeaderEpoch, Offset, TopicIdPartition};
use crate::settings::Settings;

/// Beside the segments, an import needs this fraction of their size for indexes, and `SPARE_BYTES` for the other files.
const INDEX_DIVISOR: u64 = 100;
const SPARE_BYTES: u64 = 8 << 20;

/// Why an import was refused or failed.
#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("{} has no meta.properties, so it is not Kafka's; name a directory of Kafka's log.dirs", .0.display())]
    NotKafka(PathBuf),
    #[error("Kafka is running on {}; stop it, and import again", .0.display())]
    Running(PathBuf),
    #[error(
        "{} belongs to a Kafka that uses ZooKeeper; migrate it to KRaft first, or copy it with a mirror",
        .0.display()
    )]
    ZooKeeper(PathBuf),
    #[error("{} and {} belong to different Kafka nodes; name the directories of one node", .0.display(), .1.display())]
    DifferentNodes(PathBuf, PathBuf),
    #[error("none of the directories has Kafka's metadata log; add Kafka's metadata.log.dir with another --from")]
    NoMetadata,
    #[error("both {} and {} exist; Kafka would not start with both either", .0.display(), .1.display())]
    Duplicate(PathBuf, PathBuf),
    #[error(
        "{partition} has replicas on the nodes {replicas:?}, so node {node} may lack some of its records; an import \
         takes a Kafka of one node, so copy this cluster with a mirror"
    )]
    OtherReplicas { partition: String, replicas: Vec<i32>, node: i32 },
    #[error(
        "none of the directories has the partition {0}; name each of Kafka's log.dirs with --from, or if Kafka has \
         crashed, start it and stop it once"
    )]
    MissingPartition(String),
    #[error("{0} has records that are only in Kafka's tiered storage, which an import cannot read; use a mirror")]
    Tiered(String),
    #[error("{} is damaged: {problem}; if Kafka has crashed, start it and stop it once", path.display())]
    Damaged { path: PathBuf, problem: String },
    #[error(
        "{} has a metadata record that cannot be read ({record}); an import reads Kafka 3.9 to 4.4",
        path.display()
    )]
    UnknownRecord { path: PathBuf, record: String },
    #[error("Kafka's cluster id is {stored}, not {wanted}; unset CLUSTER_ID (cluster.id)")]
    OtherCluster { stored: String, wanted: String },
    #[error(
        "the data directory {} overlaps Kafka's {}, which an import leaves untouched; name another as DIR",
        .0.display(),
        .1.display()
    )]
    Overlap(PathBuf, PathBuf),
    #[error("the filesystem takes {} for another topic's directory; import to one that heeds case", .0.display())]
    NameCollision(PathBuf),
    #[error("the import needs {} in {}, which has {} free", HumanBytes(*needed), dir.display(), HumanBytes(*free))]
    NoRoom { dir: PathBuf, needed: u64, free: u64 },
    #[error(transparent)]
    Target(#[from] ImportTargetError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl ImportError {
    fn damaged(path: &Path, problem: impl Into<String>) -> Self {
        Self::Damaged { path: path.into(), problem: problem.into() }
    }
}

/// An import that has been planned and has not written anything yet.
pub struct Import {
    disk: Disk,
    settings: Arc<Settings>,
    source: KafkaLogDirs,
    target_path: PathBuf,
    partitions: Vec<ImportedPartition>,
    /// The content of the new metadata log.
    records: Vec<MetadataRecord>,
    topic_count: usize,
    /// The notices that planning gave rise to.
    notices: Vec<String>,
}

/// What a finished import wrote.
pub struct ImportReport {
    pub cluster_id: String,
    pub topics: usize,
    pub partitions: usize,
    /// Lines that tell the user what was changed or left behind. They can contain any text that Kafka has stored.
    pub notices: Vec<String>,
}

impl Import {
    /// Checks Kafka's directories, and reads their metadata. This blocks on the disk, and writes nothing.
    pub fn plan(
        disk: Disk,
        settings: Arc<Settings>,
        source_paths: &[PathBuf],
        target_path: &Path,
    ) -> Result<Self, ImportError> {
        let mut source = KafkaLogDirs::open(&disk, source_paths, settings.topic_defaults.clone())?;
        source.check_no_overlap(target_path)?;
        if let Some(wanted) = settings.cluster_id.clone().filter(|wanted| *wanted != source.cluster_id) {
            return Err(ImportError::OtherCluster { stored: source.cluster_id, wanted });
        }

        let mut notices = Vec::new();
        let cluster = metadata_log::read(&source.take_metadata_log()?, &mut notices)?;
        let partitions = ImportedPartition::find_all(&mut source, &cluster)?;
        let translation =
            Translation { cluster: &cluster, node_id: source.node_id, settings: &settings, notices: &mut notices };
        let records = translation.metadata_records(&partitions);
        for path in source.unclaimed_dirs() {
            notices.push(format!("left behind: {}, which is no current partition", path.display()));
        }

        let topic_count = cluster.topics.len();
        let target_path = target_path.into();
        Ok(Self { disk, settings, source, target_path, partitions, records, topic_count, notices })
    }

    /// Returns the size of all the segments that are to be copied.
    pub fn total_bytes(&self) -> u64 {
        self.partitions.iter().map(ImportedPartition::size).sum()
    }

    /// Fills the data directory, and calls `progress` with the size of each batch that is read. After a success all
    /// files are durable. After a failure they are removed, or stay marked as unfinished. This blocks on the disk.
    pub fn run(self, mut progress: impl FnMut(u64)) -> Result<ImportReport, ImportError> {
        let target = ImportTarget::begin(self.disk.clone(), &self.target_path)?;
        let mut notices = self.notices.clone();
        let mut logs_with_gaps = HashSet::new();
        if let Err(error) = self.write(target.path(), &mut logs_with_gaps, &mut progress, &mut notices) {
            target.abort();
            return Err(error);
        }

        let cluster_id = self.source.cluster_id;
        target.finish(self.settings, &cluster_id, logs_with_gaps)?;
        Ok(ImportReport { cluster_id, topics: self.topic_count, partitions: self.partitions.len(), notices })
    }

    /// Writes the segments of all logs, and adds the logs whose offsets have gaps to `logs_with_gaps`.
    fn write(
        &self,
        root: &Path,
        logs_with_gaps: &mut HashSet<TopicIdPartition>,
        progress: &mut impl FnMut(u64),
        notices: &mut Vec<String>,
    ) -> Result<(), ImportError> {
        self.check_room(root)?;

        // The metadata log goes first. Its directory keeps out the releases that know nothing of imports.
        let records: Vec<_> = self.records.iter().cloned().map(MetadataRecord::into_key_value).collect();
        let mut writer = LogWriter::new(&self.disk, root.join(metadata::DIR_NAME), Offset(0))?;
        writer.append_records(&records, LeaderEpoch(0))?;
        writer.close()?;

        let mut group_filter = GroupRecordFilter::default();
        for partition in &self.partitions {
            let copied = partition.copy(root, &mut group_filter, progress, notices)?;
            if copied.has_gaps {
                logs_with_gaps.insert(partition.id);
            }
        }
        notices.extend(group_filter.notices());

        self.source.check_still_stopped()
    }

    fn check_room(&self, root: &Path) -> Result<(), ImportError> {
        let needed = self.total_bytes() + self.total_bytes() / INDEX_DIVISOR + SPARE_BYTES;
        if self.disk.has_free_space(root, needed)? {
            return Ok(());
        }
        Err(ImportError::NoRoom { dir: root.into(), needed, free: self.disk.space(root)?.free_bytes })
    }
}
