//! Turns a stopped data directory into a log directory of Apache Kafka 4.4, with a `server.properties` to start from.
//!
//! The source is only read. The result looks like a node that was formatted with all our metadata and then crashed:
//! Kafka's own recovery builds the indexes, leader epochs and producer state from the segments.

mod bootstrap;
mod partition;
mod properties;
mod records;
mod snapshot;
mod target;
mod transactions;

use std::io;
use std::path::{Path, PathBuf};

use partition::{Partition, Seen};
pub use properties::Endpoint;
use properties::Node;
use target::Target;
use transactions::Claims;

use crate::broker::DataDir;
use crate::log::{LogError, OfflineLogDir};
use crate::metadata::{MetadataImage, TopicValue};
use crate::protocol::{Offset, Uuid, new_id};
use crate::settings::{ChangeError, Settings};

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error("{} was not stopped cleanly; start kbroker on it, stop it with SIGTERM, and export again", .0.display())]
    Unclean(PathBuf),
    #[error("{} has no sound checkpoint; start kbroker on it, stop it with SIGTERM, and export again", .0.display())]
    NoCheckpoint(PathBuf),
    #[error("{} is not empty; name a new or empty directory", .0.display())]
    NotEmpty(PathBuf),
    #[error("{} is inside the data directory, which an export leaves untouched; name another", .0.display())]
    Inside(PathBuf),
    #[error("{} cannot be Kafka's log.dirs; name a directory whose path is UTF-8 and has no comma", .0.display())]
    Unnameable(PathBuf),
    #[error("a listener has port {0}, so Kafka's controller needs another; name it with --controller HOST:PORT")]
    PortTaken(u16),
    #[error("{0}; `kbroker verify` lists the damage, and `kbroker verify --repair` sets it aside")]
    Source(#[from] LogError),
    #[error(transparent)]
    Settings(#[from] ChangeError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

struct Topic {
    id: Uuid,
    record: TopicValue,
    partitions: Vec<Partition>,
}

pub struct Export<'a> {
    source: &'a DataDir,
    target: Target,
    node: Node,
    image: MetadataImage,
    topics: Vec<Topic>,
    remarks: Vec<String>,
}

pub struct Report {
    pub topics: usize,
    pub partitions: usize,
    /// The file to start Kafka with.
    pub properties: PathBuf,
    /// What was changed or left behind.
    pub remarks: Vec<String>,
}

impl<'a> Export<'a> {
    /// Writes nothing. Blocks.
    pub fn plan(
        source: &'a DataDir,
        settings: &Settings,
        to: &Path,
        controller: Endpoint,
    ) -> Result<Self, ExportError> {
        if !source.stopped_cleanly()? {
            return Err(ExportError::Unclean(source.path().into()));
        }
        let target = Target::check(source, to)?;
        let stored = OfflineLogDir::open(source.disk(), source.path())?;
        let stored = stored.ok_or_else(|| ExportError::NoCheckpoint(source.path().into()))?;
        let mut image = MetadataImage::read(&stored)?;
        // A mirror was taking records back, which only a start can finish.
        if !image.pending_truncations.is_empty() {
            return Err(ExportError::Unclean(source.path().into()));
        }
        let (dynamic, mut remarks) = settings.fitting(&image.dynamic);
        let node = Node::new(&settings.with(&dynamic)?, new_id(), controller, &mut remarks)?;
        let mut topics = Vec::new();
        for (id, record) in std::mem::take(&mut image.topics).into_iter().filter(|(_, topic)| !topic.deleted) {
            let partitions = (0..record.partitions).map(|index| Partition::new(&stored, &image, id, &record, index));
            topics.push(Topic { id, partitions: partitions.collect(), record });
        }
        topics.sort_by(|a, b| a.record.name.cmp(&b.record.name));
        Ok(Self { source, target, node, image, topics, remarks })
    }

    fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.topics.iter().flat_map(|topic| &topic.partitions)
    }

    /// One of Kafka's checkpoint files: a version, a count, and an offset for each partition.
    fn offsets(&self, offset: fn(&Partition) -> Offset) -> String {
        let lines = Vec::from_iter(self.partitions().map(|it| format!("{} {} {}\n", it.topic, it.index, offset(it))));
        format!("0\n{}\n{}", lines.len(), lines.concat())
    }

    /// How many there are to copy.
    pub fn bytes(&self) -> u64 {
        self.partitions().map(|partition| partition.log.size()).sum()
    }

    /// Tells `progress` of the bytes that it copies. All is durable on return, and a failure leaves nothing. Blocks.
    pub fn run(self, mut progress: impl FnMut(u64)) -> Result<Report, ExportError> {
        let mut remarks = self.remarks.clone();
        self.target.begin()?;
        let properties = self.write(&mut progress, &mut remarks).inspect_err(|_| self.target.abandon())?;
        Ok(Report { topics: self.topics.len(), partitions: self.partitions().count(), properties, remarks })
    }

    fn write(&self, progress: &mut impl FnMut(u64), remarks: &mut Vec<String>) -> Result<PathBuf, ExportError> {
        let Self { target, node, topics, .. } = self;
        let (claims, mut seen) = (Claims::read(topics)?, Vec::new());
        for topic in topics {
            let mut own = Seen::default();
            for partition in &topic.partitions {
                partition.copy(target, &claims, &mut own, progress, remarks)?;
            }
            seen.push(own);
        }
        target.write("log-start-offset-checkpoint", self.offsets(|it| it.start).as_bytes())?;
        target.write("replication-offset-checkpoint", self.offsets(Partition::end).as_bytes())?;
        let records = bootstrap::records(node, &self.image, topics, &seen, remarks);
        target.create_dir(snapshot::DIR)?;
        target.write(&snapshot::path(), &snapshot::encode(node, &records))?;
        target.seal_dir(snapshot::DIR)?;
        target.write("meta.properties", node.meta_properties(self.source.cluster_id()).as_bytes())?;
        Ok(target.finish(&node.server_properties(&target.log_dir(), topics))?)
    }
}
