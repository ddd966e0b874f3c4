//! How far a mirror has come: its lag, whether its source answers, and the report of its last refresh.
//!
//! The `mirror` module writes these. The health check, the metrics, the console and `kbroker mirror status` read them.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::Broker;
use crate::protocol::{Offset, TopicIdPartition, Uuid};

/// The source counts as silent once the mirror has waited this long for an answer.
const MAX_SILENCE: Duration = Duration::from_secs(5);

/// What a comparison of the mirror with its source has found. Each entry is one line for a person.
#[derive(Clone, Debug, Default)]
pub struct MirrorReport {
    /// What is not copied yet, has failed, or is hidden from the mirror's user.
    pub not_copied: Vec<String>,
    /// What will not carry over, or cannot be known. Waiting does not change these.
    pub caveats: Vec<String>,
    /// Whether the source's partitions grew during the comparison. Only a refresh for a check finds this out.
    pub source_takes_writes: bool,
}

impl MirrorReport {
    /// Returns the report of a comparison that could not be made.
    pub fn failed(reason: String) -> Self {
        Self { not_copied: vec![reason], ..Self::default() }
    }

    pub fn is_caught_up(&self) -> bool {
        self.not_copied.is_empty()
    }

    /// Returns why a promotion would lose something, as a sentence about the broker.
    pub fn reason_not_to_promote(&self) -> Option<&'static str> {
        if !self.is_caught_up() {
            return Some(
                "it has not caught up with its source. Mend what is listed, or add --force if the source is lost",
            );
        }
        if self.source_takes_writes {
            return Some("its source still takes writes, which would be lost. Stop the producers, or add --force");
        }
        None
    }
}

impl fmt::Display for MirrorReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_caught_up() {
            write!(f, "The mirror has caught up with its source.")?;
        } else {
            write!(f, "The copy is not complete:")?;
        }
        for line in &self.not_copied {
            write!(f, "\n  - {line}")?;
        }

        if self.source_takes_writes {
            write!(f, "\nThe source still takes writes. Stop its producers before you take over.")?;
        }
        if !self.caveats.is_empty() {
            write!(f, "\nThis will not carry over, or cannot be known:")?;
        }
        for line in &self.caveats {
            write!(f, "\n  - {line}")?;
        }
        Ok(())
    }
}

pub struct FinishedRefresh {
    /// Everything in the report was read from the source after this time.
    pub started_at: Instant,
    pub report: MirrorReport,
}

/// The high watermarks of the source's mirrored partitions, as ListOffsets gave them.
#[derive(Default)]
pub struct SourceEnds {
    /// The end of each partition of a topic, by partition index. It is `None` if the source did not tell it.
    pub by_topic: HashMap<Uuid, Vec<Option<Offset>>>,
    /// Whether the source has topics to copy that it did not describe, and that `by_topic` therefore lacks.
    pub lacks_topics: bool,
}

#[derive(Default)]
struct SourceContact {
    /// When the mirror sent the first of the requests that the source has not answered.
    awaited_since: Option<Instant>,
    /// Whether no broker of the source answered the last refresh.
    is_unreachable: bool,
}

impl SourceContact {
    fn is_overdue(&self) -> bool {
        self.awaited_since.is_some_and(|time| time.elapsed() > MAX_SILENCE)
    }
}

#[derive(Default)]
pub struct MirrorProgress {
    /// This is `None` until the ends are first listed, and after a refresh that could not list them.
    pub source_ends: Mutex<Option<Arc<SourceEnds>>>,
    /// Each waiting check holds a receiver.
    pub last_refresh: watch::Sender<Option<Arc<FinishedRefresh>>>,
    /// A check notifies this to have the next refresh begin at once.
    pub check_requested: Notify,
    contact: Mutex<SourceContact>,
}

impl MirrorProgress {
    pub fn is_check_waiting(&self) -> bool {
        self.last_refresh.receiver_count() > 0
    }

    pub fn record_request(&self) {
        self.contact.lock().awaited_since.get_or_insert_with(Instant::now);
    }

    pub fn record_answer(&self) {
        *self.contact.lock() = SourceContact::default();
    }

    /// Records that one broker of the source has failed. Others may work, so a quick failure is no silence.
    pub fn record_failed_request(&self) {
        let mut contact = self.contact.lock();
        if !contact.is_overdue() {
            contact.awaited_since = None;
        }
    }

    /// Records that every broker of the source has failed.
    pub fn record_unreachable(&self) {
        self.contact.lock().is_unreachable = true;
    }

    pub fn is_source_silent(&self) -> bool {
        let contact = self.contact.lock();
        contact.is_unreachable || contact.is_overdue()
    }

    /// Returns the report of the last refresh, unless the source has fallen silent during the current one.
    pub fn report(&self) -> MirrorReport {
        let last_refresh = self.last_refresh.borrow().clone();
        match last_refresh {
            _ if self.contact.lock().is_overdue() => MirrorReport::failed("the source does not answer".into()),
            Some(refresh) => refresh.report.clone(),
            None => MirrorReport::failed("the mirror has not been compared with its source yet".into()),
        }
    }

    /// Returns what `report` does, with the caveats that were last known even if the source no longer answers.
    pub fn report_with_last_caveats(&self) -> MirrorReport {
        let last_refresh = self.last_refresh.borrow().clone();
        let caveats = last_refresh.map(|refresh| refresh.report.caveats.clone()).unwrap_or_default();
        MirrorReport { caveats, ..self.report() }
    }

    fn current_ends(&self) -> Option<Arc<SourceEnds>> {
        if self.is_source_silent() { None } else { self.source_ends.lock().clone() }
    }
}

impl Broker {
    /// Returns how many offsets the source is ahead in all topics, or `None` if that is not known of every partition.
    pub fn mirror_lag(&self) -> Option<i64> {
        let ends = self.mirror.progress.current_ends().filter(|ends| !ends.lacks_topics)?;
        let mut lag: i64 = 0;
        for (topic_id, partition_ends) in &ends.by_topic {
            lag = lag.saturating_add(self.lag_behind(*topic_id, partition_ends)?);
        }
        Some(lag)
    }

    /// Returns how many offsets the source is ahead in one topic, or `None` if that is not known.
    pub fn mirror_topic_lag(&self, topic_id: Uuid) -> Option<i64> {
        let ends = self.mirror.progress.current_ends()?;
        self.lag_behind(topic_id, ends.by_topic.get(&topic_id)?)
    }

    /// Sums the lag of a topic's partitions. What the source is known to have deleted does not count.
    fn lag_behind(&self, topic_id: Uuid, partition_ends: &[Option<Offset>]) -> Option<i64> {
        let topic = self.topics.get_by_id(topic_id).ok()?;
        let mut lag: i64 = 0;
        for (index, listed_end) in (0..).zip(partition_ends) {
            let partition = TopicIdPartition::new(topic_id, index);
            let fetched = self.mirror.source_offsets.get(&partition).map(|offsets| *offsets).unwrap_or_default();
            // A fetch response can be newer than the listed end.
            let source_end = (*listed_end)?.max(fetched.high_watermark);
            let local_end = topic.partition(index).ok()?.offset_snapshot().high_watermark;
            let next_to_copy = local_end.max(fetched.log_start_offset);
            lag = lag.saturating_add((source_end - next_to_copy).max(0));
        }
        Some(lag)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mirror_that_has_caught_up_is_not_promoted_while_its_source_takes_writes() {
        let mut report = MirrorReport::default();
        assert_eq!(report.reason_not_to_promote(), None);

        report.source_takes_writes = true;
        assert!(report.is_caught_up());
        assert!(report.reason_not_to_promote().unwrap().contains("still takes writes"));
    }
}
