//! Checks a data directory that no broker has open, and repairs what the check finds.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::open::OpenAs;
use super::{Broker, DataDir, Loggers, OpenError};
use crate::log::{Finding, Inspection, LogError, Loss};
use crate::metadata::{self, MetadataImage};
use crate::protocol::{Offset, TopicIdPartition, Uuid};
use crate::replication::MembershipFile;
use crate::settings::Settings;
use crate::topics::parse_dir_name;

/// Plans the check of all partitions and of the metadata log.
pub fn inspect(dir: &DataDir) -> Result<Inspection, OpenError> {
    let mut names = dir.disk().list(dir.path())?;
    names.retain(|name| name == metadata::DIR_NAME || parse_dir_name(name).is_some());
    let live_logs = if dir.stopped_cleanly()? { None } else { Some(find_live_logs(dir)?) };
    Ok(Inspection::plan(dir.disk().clone(), dir.path(), names, live_logs)?)
}

/// Returns the id of each log by its name, without the logs that a start would delete or truncate.
fn find_live_logs(dir: &DataDir) -> Result<HashMap<String, TopicIdPartition>, LogError> {
    let image = MetadataImage::salvage(dir.disk(), dir.path())?;
    let mut logs = HashMap::from([(metadata::DIR_NAME.to_owned(), TopicIdPartition::new(Uuid::nil(), 0))]);
    for (topic_id, topic) in image.topics.iter().filter(|(_, topic)| !topic.deleted) {
        for index in 0..topic.partitions {
            let id = TopicIdPartition::new(*topic_id, index);
            if !image.pending_truncations.contains_key(&id) {
                logs.insert(format!("{}-{index}", topic.name), id);
            }
        }
    }
    Ok(logs)
}

impl Broker {
    /// Recovers the directory, and repairs the damage that recovery leaves. It returns the records that are lost. This
    /// blocks on the disk.
    pub fn repair(settings: Arc<Settings>, dir: DataDir, findings: &[Finding]) -> Result<Vec<Loss>, OpenError> {
        let Some(membership) = MembershipFile::open(dir.disk(), dir.path())? else {
            return Self::open(settings, Loggers::default(), dir)?.repair_and_close(findings);
        };

        // The node leaves the in-sync set for any damage that may cost records, even if the repair can restore them.
        let harmful: Vec<_> = findings.iter().filter(|finding| finding.may_cost_records()).collect();
        if !harmful.is_empty() {
            let segments = harmful.iter().filter_map(|finding| finding.segment.as_ref());
            membership.record_damage(segments.map(|(log_name, _)| log_name.as_str()))?;
        }
        Self::open_as(OpenAs::StoppedNode(Arc::new(membership)), settings, Loggers::default(), dir)?
            .repair_and_close(findings)
    }

    fn repair_and_close(&self, findings: &[Finding]) -> Result<Vec<Loss>, OpenError> {
        let result = self.repair_segments(findings);
        self.close()?;
        result?;
        Ok(self.log_manager.losses())
    }

    fn repair_segments(&self, findings: &[Finding]) -> Result<(), LogError> {
        let segments = findings.iter().filter_map(|finding| finding.segment.as_ref());
        let damaged: BTreeSet<_> = segments.map(|(log, base_offset)| (log.as_str(), *base_offset)).collect();
        for log in self.topics.logs() {
            for (_, base_offset) in damaged.range((log.name(), Offset(0))..=(log.name(), Offset::MAX)) {
                log.repair(*base_offset)?;
            }
        }
        Ok(())
    }
}
