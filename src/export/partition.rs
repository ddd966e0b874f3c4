//! Copies one partition's segments. Every batch is checked on the way, as Kafka would cut the log at an unsound one.

use std::collections::BTreeMap;
use std::io;

use super::ExportError;
use super::target::Target;
use super::transactions::Claims;
use crate::disk::File;
use crate::log::{OfflineLog, OfflineLogDir};
use crate::metadata::{MetadataImage, TopicValue};
use crate::protocol::{LeaderEpoch, Offset, ProducerId, Str, Uuid, uuid_text};
use crate::record::{Batch, BatchHeader, TxnResult, now_ms};

const WRITE_BYTES: usize = 1 << 20;
/// A client can put any id in a batch. Kafka never counts this far, and must not be made to begin near the end.
const UNREACHED_PRODUCER_ID: ProducerId = ProducerId(1 << 62);

pub(super) struct Partition {
    pub topic: Str,
    pub index: i32,
    pub start: Offset,
    pub log: OfflineLog,
    topic_id: Uuid,
}

/// The highest numbers in a topic's batches, which Kafka's have to stay above.
#[derive(Default)]
pub(super) struct Seen {
    pub leader_epoch: LeaderEpoch,
    pub coordinator_epoch: i32,
    pub producer_id: ProducerId,
}

impl Partition {
    pub fn new(stored: &OfflineLogDir, image: &MetadataImage, topic_id: Uuid, topic: &TopicValue, index: i32) -> Self {
        let log = stored.log(&format!("{}-{index}", topic.name), topic_id);
        let start = image.log_starts.get(&(topic_id, index)).copied().unwrap_or_default().max(log.base());
        Self { topic: topic.name.clone(), index, start, log, topic_id }
    }

    pub fn end(&self) -> Offset {
        self.log.end().max(self.start)
    }

    pub fn copy(
        &self,
        target: &Target,
        claims: &Claims,
        seen: &mut Seen,
        progress: &mut impl FnMut(u64),
        remarks: &mut Vec<String>,
    ) -> Result<(), ExportError> {
        let dir = format!("{}-{}", self.topic, self.index);
        target.create_dir(&dir)?;
        let identity = format!("version: 0\ntopic_id: {}", uuid_text(self.topic_id));
        target.write(&format!("{dir}/partition.metadata"), identity.as_bytes())?;

        // `open` has the transactions that Kafka will find open, each with its producer's epoch.
        let (mut segments, mut open, mut next) = (Segments::new(target, &dir), BTreeMap::new(), Offset(0));
        self.log.walk(|base, batch| {
            let header = &batch.header;
            seen.leader_epoch = seen.leader_epoch.max(header.leader_epoch);
            if header.producer_id < UNREACHED_PRODUCER_ID {
                seen.producer_id = seen.producer_id.max(header.producer_id);
            }
            if let Some(marker) = batch.marker() {
                seen.coordinator_epoch = seen.coordinator_epoch.max(marker.coordinator_epoch);
                open.remove(&marker.producer_id);
            } else if header.has(BatchHeader::TRANSACTIONAL) && !header.has(BatchHeader::CONTROL) {
                open.insert(header.producer_id, header.producer_epoch);
            }
            next = header.next_offset();
            progress(header.size.into());
            Ok::<_, ExportError>(segments.push(base, batch)?)
        })?;

        let end = self.end();
        if next < end {
            // Kafka takes a log's end from its last segment.
            segments.begin(end)?;
        }
        let markers = Vec::from_iter(open.into_iter().filter_map(|(id, epoch)| claims.missing_marker(self, id, epoch)));
        remarks.extend(markers.iter().map(|marker| {
            let how = if marker.decision == TxnResult::Abort { "aborted" } else { "committed" };
            format!("{dir}: {how} a transaction of producer {}, which had no marker", marker.producer_id)
        }));
        let endings = markers.iter().map(|marker| marker.to_batch(now_ms())).chain(claims.completions(self));
        for (at, mut batch) in (0..).zip(endings) {
            batch.header = BatchHeader { base_offset: end + at, leader_epoch: seen.leader_epoch, ..batch.header };
            segments.push(end, &batch)?;
        }
        segments.close()?;
        Ok(target.seal_dir(&dir)?)
    }
}

/// Writes the segments of one directory, one after the other.
struct Segments<'a> {
    target: &'a Target,
    dir: &'a str,
    current: Option<(Offset, File)>,
    written: u64,
    buffer: Vec<u8>,
}

impl<'a> Segments<'a> {
    fn new(target: &'a Target, dir: &'a str) -> Self {
        Self { target, dir, current: None, written: 0, buffer: Vec::new() }
    }

    fn begin(&mut self, base: Offset) -> io::Result<()> {
        if self.current.as_ref().is_none_or(|(current, _)| *current != base) {
            self.close()?;
            let stem = format!("{}/{:020}", self.dir, base.0);
            // Without this file Kafka would recover the segment twice: once for lacking it, once with the log.
            self.target.create(&format!("{stem}.index"))?;
            (self.current, self.written) = (Some((base, self.target.create(&format!("{stem}.log"))?)), 0);
        }
        Ok(())
    }

    fn push(&mut self, base: Offset, batch: &Batch<'_>) -> io::Result<()> {
        self.begin(base)?;
        self.buffer.extend_from_slice(&batch.header.to_bytes());
        self.buffer.extend_from_slice(&batch.payload);
        if self.buffer.len() >= WRITE_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.current.iter().try_for_each(|(_, file)| file.write_at([&self.buffer], self.written))?;
        self.written += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }

    fn close(&mut self) -> io::Result<()> {
        self.flush()?;
        self.current.take().map_or(Ok(()), |(_, file)| file.sync())
    }
}
