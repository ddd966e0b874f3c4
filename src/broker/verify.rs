//! Checking a data directory that no broker has open, and mending what that finds.

use std::collections::BTreeSet;

use super::{Broker, DataDir, OpenError};
use crate::log::{Finding, Inspection, Loss};
use crate::metadata;
use crate::protocol::Offset;
use crate::topics::parse_dir_name;

pub fn inspect(dir: &DataDir) -> Result<Inspection, OpenError> {
    let mut names = dir.disk().list(dir.path())?;
    names.retain(|name| name == metadata::DIR_NAME || parse_dir_name(name).is_some());
    Ok(Inspection::plan(dir.disk().clone(), dir.path(), names, dir.stopped_cleanly()?)?)
}

impl Broker {
    /// Mends what the start has not, and closes. Gives the records that are gone. Blocks.
    pub fn repair(&self, findings: &[Finding]) -> Result<Vec<Loss>, OpenError> {
        let segments: BTreeSet<_> = findings.iter().map(|finding| (finding.log.as_str(), finding.segment)).collect();
        let repaired = self.topics.logs().iter().try_for_each(|log| {
            let mut own = segments.range((log.name(), Offset(0))..=(log.name(), Offset(i64::MAX)));
            own.try_for_each(|(_, base)| log.repair(*base))
        });
        self.close()?;
        Ok(repaired.map(|()| self.log_manager.losses())?)
    }
}
