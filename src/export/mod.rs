//! Turns a stopped data directory into a log directory of Apache Kafka 4.4, with a `server.properties` to start from.
//!
//! The source is only read. The result looks like a node that was formatted with all of kbroker's metadata and then
//! crashed: Kafka's own recovery builds the indexes, leader epochs and producer state from the segments.
//! Tiered segments are downloaded, and become ordinary ones.

mod bootstrap;
mod partition;
mod properties;
pub mod records;
mod segments;
mod snapshot;
mod target;
mod transactions;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use partition::{BatchMaxima, ExportedPartition};
pub use properties::ControllerAddress;
use properties::KafkaNode;
use target::TargetDir;
use transactions::StoredTransactions;

use crate::broker::DataDir;
use crate::log::{LogError, OfflineLogDir};
use crate::metadata::{MetadataImage, TopicValue};
use crate::protocol::{Offset, Uuid, new_id};
use crate::remote::{SegmentError, Store, StoreError};
use crate::replication::MembershipFile;
use crate::settings::{AlterSettingsError, Settings, TopicSettingError};

/// The format version in the first line of Kafka's offset checkpoint files.
const OFFSET_CHECKPOINT_VERSION: i32 = 0;

/// Why an export was refused or failed.
#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error("{} was not stopped cleanly; start kbroker on it, stop it with SIGTERM, and export again", .0.display())]
    Unclean(PathBuf),
    #[error("{} has no sound checkpoint; start kbroker on it, stop it with SIGTERM, and export again", .0.display())]
    NoCheckpoint(PathBuf),
    #[error("{} has only a part of its replica set's data; export the directory of the node that led last", .0.display())]
    IncompleteCopy(PathBuf),
    #[error("{} is not empty; name a new or empty directory", .0.display())]
    NotEmpty(PathBuf),
    #[error("{} is inside the data directory, which an export leaves untouched; name another", .0.display())]
    InsideDataDir(PathBuf),
    #[error("{} cannot be Kafka's log.dirs; name a directory whose path is UTF-8 and has no comma", .0.display())]
    InvalidLogDir(PathBuf),
    #[error("a listener has port {0}, so Kafka's controller needs another; name it with --controller HOST:PORT")]
    PortTaken(u16),
    #[error("{0}; `kbroker verify` lists the damage, and `kbroker verify --repair` sets it aside")]
    Source(#[from] LogError),
    #[error("{0} has records in object storage; export with the --config that has remote.storage.url")]
    NoStore(String),
    #[error("tiered records cannot be exported: {0}")]
    Tiered(#[from] SegmentError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Settings(#[from] AlterSettingsError),
    #[error(transparent)]
    TopicSettings(#[from] TopicSettingError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

struct ExportedTopic {
    id: Uuid,
    /// The topic's record in kbroker's metadata log.
    record: TopicValue,
    partitions: Vec<ExportedPartition>,
}

/// An export that has been planned and has not written anything yet.
pub struct Export<'a> {
    source: &'a DataDir,
    /// This is `None` unless some records are only in the store.
    store: Option<Store>,
    target: TargetDir,
    node: KafkaNode,
    /// The source's metadata, without the topics, which have moved to `topics`.
    image: MetadataImage,
    /// The topics, ordered by name.
    topics: Vec<ExportedTopic>,
    /// The notices that planning gave rise to.
    notices: Vec<String>,
}

/// What a finished export wrote.
pub struct ExportReport {
    pub topics: usize,
    pub partitions: usize,
    /// The path of the `server.properties` to start Kafka with.
    pub properties_path: PathBuf,
    /// Lines that tell the user what was changed or not carried over.
    pub notices: Vec<String>,
}

impl<'a> Export<'a> {
    /// Checks the source and the target, and reads the source's metadata. This blocks on the disk, and writes nothing.
    pub fn plan(
        source: &'a DataDir,
        settings: &Settings,
        target_path: &Path,
        controller: ControllerAddress,
    ) -> Result<Self, ExportError> {
        if !source.stopped_cleanly()? {
            return Err(ExportError::Unclean(source.path().into()));
        }
        let membership = MembershipFile::open(source.disk(), source.path())?;
        if membership.as_ref().is_some_and(MembershipFile::is_copy_incomplete) {
            return Err(ExportError::IncompleteCopy(source.path().into()));
        }
        let target = TargetDir::validate(source, target_path)?;
        let Some(log_dir) = OfflineLogDir::open(source.disk(), source.path())? else {
            return Err(ExportError::NoCheckpoint(source.path().into()));
        };
        let mut image = MetadataImage::read(&log_dir)?;
        // A mirror was stopped in the middle of a truncation, which only a start of the broker can finish.
        if !image.pending_truncations.is_empty() {
            return Err(ExportError::Unclean(source.path().into()));
        }

        let (dynamic_overrides, mut notices) = settings.filter_valid_dynamic(&image.broker_overrides);
        let settings_in_force = settings.with_dynamic(&dynamic_overrides)?;
        let node = KafkaNode::new(&settings_in_force, new_id(), controller, &mut notices)?;
        if let Some(membership) = &membership {
            notices.push(format!(
                "this is the copy of node {} of a replica set; it lacks what the set wrote while that node was stopped \
                 or out of sync, so it has to be the node that led last",
                membership.node_id()
            ));
        }
        let topics = take_topics(&mut image, &log_dir, &settings_in_force)?;
        let store = open_store_if_needed(settings, &topics)?;
        Ok(Self { source, store, target, node, image, topics, notices })
    }

    /// Returns the size of all the segments that are to be copied.
    pub fn total_bytes(&self) -> u64 {
        self.partitions().map(ExportedPartition::size).sum()
    }

    /// Writes the export, and calls `progress` with the size of each batch that is copied. After a success all files
    /// are durable, and after a failure they are removed. This blocks on the disk.
    pub fn run(self, mut progress: impl FnMut(u64)) -> Result<ExportReport, ExportError> {
        let mut notices = self.notices.clone();
        self.target.begin()?;
        match self.write(&mut progress, &mut notices) {
            Ok(properties_path) => {
                let partitions = self.partitions().count();
                Ok(ExportReport { topics: self.topics.len(), partitions, properties_path, notices })
            }
            Err(error) => {
                self.target.abort();
                Err(error)
            }
        }
    }

    /// Writes all files, and returns the path of the `server.properties`.
    fn write(&self, progress: &mut impl FnMut(u64), notices: &mut Vec<String>) -> Result<PathBuf, ExportError> {
        let Self { target, node, topics, .. } = self;
        let maxima_by_topic = self.copy_partitions(progress, notices)?;

        let start_offsets = self.offset_checkpoint(|partition| partition.log_start_offset);
        target.write_file("log-start-offset-checkpoint", start_offsets.as_bytes())?;
        let high_watermarks = self.offset_checkpoint(ExportedPartition::log_end_offset);
        target.write_file("replication-offset-checkpoint", high_watermarks.as_bytes())?;

        let records = bootstrap::metadata_records(node, &self.image, topics, &maxima_by_topic, notices);
        target.create_dir(snapshot::METADATA_DIR)?;
        target.write_file(&snapshot::path(), &snapshot::encode(node, &records))?;
        target.sync_dir(snapshot::METADATA_DIR)?;

        target.write_file("meta.properties", node.meta_properties(self.source.cluster_id()).as_bytes())?;
        Ok(target.commit(&node.server_properties(&target.log_dir(), topics))?)
    }

    /// Copies every partition, and returns the maxima of each topic, in the order of `self.topics`.
    fn copy_partitions(
        &self,
        progress: &mut impl FnMut(u64),
        notices: &mut Vec<String>,
    ) -> Result<Vec<BatchMaxima>, ExportError> {
        let transactions = StoredTransactions::read(&self.topics)?;
        let mut maxima_by_topic = Vec::new();
        for topic in &self.topics {
            let mut maxima = BatchMaxima::default();
            for partition in &topic.partitions {
                partition.copy(self.store.as_ref(), &self.target, &transactions, &mut maxima, progress, notices)?;
            }
            maxima_by_topic.push(maxima);
        }
        Ok(maxima_by_topic)
    }

    fn partitions(&self) -> impl Iterator<Item = &ExportedPartition> {
        self.topics.iter().flat_map(|topic| &topic.partitions)
    }

    /// Returns the text of an offset checkpoint file of Kafka: a version, a count, and a line for each partition.
    fn offset_checkpoint(&self, offset_of: fn(&ExportedPartition) -> Offset) -> String {
        let lines: Vec<String> = self
            .partitions()
            .map(|partition| format!("{} {} {}\n", partition.topic, partition.index, offset_of(partition)))
            .collect();
        format!("{OFFSET_CHECKPOINT_VERSION}\n{}\n{}", lines.len(), lines.concat())
    }
}

fn open_store_if_needed(settings: &Settings, topics: &[ExportedTopic]) -> Result<Option<Store>, ExportError> {
    let mut partitions = topics.iter().flat_map(|topic| &topic.partitions);
    let Some(tiered) = partitions.find(|partition| partition.needs_store()) else { return Ok(None) };
    let remote = settings.remote.as_ref().ok_or_else(|| ExportError::NoStore(tiered.dir_name()))?;
    Ok(Some(Store::open(remote)?))
}

/// Takes the topics out of the image, and returns the ones that are not deleted, ordered by name.
fn take_topics(
    image: &mut MetadataImage,
    log_dir: &OfflineLogDir,
    settings: &Settings,
) -> Result<Vec<ExportedTopic>, ExportError> {
    let mut topics = Vec::new();
    for (id, record) in std::mem::take(&mut image.topics) {
        if record.deleted {
            continue;
        }
        let portable = record.overrides.iter().filter(|setting| Settings::is_portable_for_topic(&setting.name));
        let overrides = portable.map(|setting| (setting.name.to_string(), setting.value.to_string())).collect();
        let topic_settings = Arc::new(settings.resolve_topic(&overrides)?);
        let partitions = (0..record.partitions)
            .map(|index| ExportedPartition::new(log_dir, image, id, &record, index, topic_settings.clone()))
            .collect();
        topics.push(ExportedTopic { id, record, partitions });
    }
    topics.sort_by(|a, b| a.record.name.cmp(&b.record.name));
    Ok(topics)
}
