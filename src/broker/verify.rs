//! Checks a data directory that no broker has open, and repairs what the check finds.

use std::collections::BTreeSet;

use super::{Broker, DataDir, OpenError};
use crate::log::{Finding, Inspection, LogError, Loss};
use crate::metadata;
use crate::protocol::Offset;
use crate::topics::parse_dir_name;

/// Plans the check of all partitions and of the metadata log.
pub fn inspect(dir: &DataDir) -> Result<Inspection, OpenError> {
    let mut names = dir.disk().list(dir.path())?;
    names.retain(|name| name == metadata::DIR_NAME || parse_dir_name(name).is_some());
    Ok(Inspection::plan(dir.disk().clone(), dir.path(), names, dir.stopped_cleanly()?)?)
}

impl Broker {
    /// Repairs the damage that recovery has not, and closes the broker. It returns the records that are lost. This
    /// blocks on the disk.
    pub fn repair(&self, findings: &[Finding]) -> Result<Vec<Loss>, OpenError> {
        let result = self.repair_segments(findings);
        self.close()?;
        result?;
        Ok(self.log_manager.losses())
    }

    fn repair_segments(&self, findings: &[Finding]) -> Result<(), LogError> {
        let damaged: BTreeSet<_> = findings.iter().map(|finding| (finding.log.as_str(), finding.base_offset)).collect();
        for log in self.topics.logs() {
            for (_, base_offset) in damaged.range((log.name(), Offset(0))..=(log.name(), Offset::MAX)) {
                log.repair(*base_offset)?;
            }
        }
        Ok(())
    }
}
