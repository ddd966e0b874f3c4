//! Reads records for the console. One request does a bounded amount of work, and returns a cursor from which the next
//! request continues. While a request waits for the object store, it leaves the server's pool to other requests.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::query::{QueryParams, ROWS_PER_PAGE, not_a_number};
use super::request::{HttpError, RequestContext};
use crate::blocking::Blocking;
use crate::log::{IsolationLevel, Log, LogError, LogOffsetSnapshot, ReadLimit};
use crate::memory::DecompressionMemory;
use crate::protocol::Offset;
use crate::record::{Batch, BatchError, BatchHeader, Record, RecordExcerpt, WorkClass};
use crate::remote::{RemoteReadError, RemoteReads, TimeQuery, search_log};
use crate::security::Operation;

/// A request that names no partition reads the first partitions of the topic, up to this many.
const MAX_PARTITIONS: usize = 200;
/// The partitions that have unread records share this budget equally.
const SCAN_BUDGET_BYTES: usize = 16 << 20;
/// A partition reads at least one batch, and so can exceed its share of the budget. Once a request has scanned this
/// much, it leaves the remaining partitions to the next request.
const MAX_SCANNED_BYTES: usize = 4 * SCAN_BUDGET_BYTES;
const READ_LIMIT: ReadLimit =
    ReadLimit { isolation: IsolationLevel::Uncommitted, max_bytes: 60 << 10, at_least_one: true };
/// A request waits for the object store for this long in all.
const MAX_REMOTE_WAIT: Duration = Duration::from_secs(20);

const MAX_SHOWN_HEADERS: usize = 32;
/// This much of a value is shown in a list of records.
const LISTED_VALUE_BYTES: usize = 4 << 10;
/// This much of a value is shown if the record is requested by itself.
const SINGLE_VALUE_BYTES: usize = 1 << 20;
/// This much of a header's name and of its value is shown, and at least this much of a key.
const KEY_BYTES: usize = 512;
/// A key may take the limit for the value divided by this, if that is more than `KEY_BYTES`.
const VALUE_TO_KEY_RATIO: usize = 8;

/// The parameters that say where to start reading. Without any, a request gets the newest records.
struct StartParams {
    /// The next offset of each partition, as the previous response gave it.
    cursor: BTreeMap<i32, Offset>,
    offset: Option<Offset>,
    timestamp: Option<i64>,
}

impl StartParams {
    fn parse(query: &QueryParams) -> Result<Self, HttpError> {
        let offset = query.number("offset")?.map(Offset);
        let timestamp = query.number("time")?;
        let cursor = parse_cursor(query.text("cursor")).ok_or_else(|| not_a_number("cursor"))?;
        Ok(Self { cursor, offset, timestamp })
    }

    fn wants_newest(&self) -> bool {
        self.cursor.is_empty() && self.offset.is_none() && self.timestamp.is_none()
    }

    /// Returns the offset at which a partition starts, which may lie outside its log.
    async fn start_offset(
        &self,
        context: &RequestContext<'_>,
        partition: i32,
        log: &Log,
        offsets: &LogOffsetSnapshot,
        deadline: Instant,
    ) -> Result<Offset, RemoteReadError> {
        if let Some(offset) = self.cursor.get(&partition) {
            return Ok(*offset);
        }
        if let Some(offset) = self.offset {
            return Ok(offset);
        }
        if let Some(timestamp) = self.timestamp {
            let memory = DecompressionMemory { budget: &context.broker.clients.memory, may_wait: false };
            let query = TimeQuery::AtOrAfter(timestamp);
            let found = search_log(context.broker.remote_reader(), log, query, memory, deadline).await?;
            return Ok(found.map_or(offsets.high_watermark, |found| found.offset));
        }
        if self.wants_newest() {
            return Ok(offsets.high_watermark + -(ROWS_PER_PAGE as i64));
        }
        // The cursor lacks the partition, so the partition was added after the previous request.
        Ok(offsets.log_start_offset)
    }
}

/// Parses a cursor, which has the form `partition:offset,partition:offset`.
fn parse_cursor(text: &str) -> Option<BTreeMap<i32, Offset>> {
    let mut cursor = BTreeMap::new();
    for entry in text.split_terminator(',') {
        let (partition, offset) = entry.split_once(':')?;
        cursor.insert(partition.parse().ok()?, Offset(offset.parse().ok()?));
    }
    Some(cursor)
}

fn format_cursor(scans: &[PartitionScan<'_>]) -> String {
    let entries: Vec<String> = scans.iter().map(|scan| format!("{}:{}", scan.partition, scan.next_offset)).collect();
    entries.join(",")
}

/// What a request looks for, and its limits for each partition.
struct ScanOptions {
    /// The text to search for, in lower case. An empty text matches every record.
    search: String,
    max_value_bytes: usize,
    max_rows: usize,
    max_scanned_bytes: usize,
    /// Whether the last `max_rows` matches are wanted, rather than the first.
    keeps_last_rows: bool,
}

impl ScanOptions {
    fn new(query: &QueryParams, start: &StartParams, scans: &[PartitionScan<'_>]) -> Self {
        let active_partitions = scans.iter().filter(|scan| scan.unread_offsets() > 0).count().max(1);
        let is_single = !query.text("single").is_empty();
        Self {
            search: query.text("search").to_lowercase(),
            max_value_bytes: if is_single { SINGLE_VALUE_BYTES / active_partitions } else { LISTED_VALUE_BYTES },
            max_rows: if is_single { 1 } else { ROWS_PER_PAGE.div_ceil(active_partitions) },
            max_scanned_bytes: SCAN_BUDGET_BYTES / active_partitions,
            keeps_last_rows: start.wants_newest(),
        }
    }

    /// Returns whether the search text occurs in the record's key, value or headers.
    fn matches(&self, record: &Record<'_>) -> bool {
        if self.search.is_empty() {
            return true;
        }
        let contains_search = |bytes: &[u8]| String::from_utf8_lossy(bytes).to_lowercase().contains(&self.search);
        record.key.is_some_and(contains_search)
            || record.value.is_some_and(contains_search)
            || record.iter_headers().any(|(name, value)| contains_search(name) || value.is_some_and(contains_search))
    }
}

struct RecordRow {
    /// The highest timestamp among the partition's rows up to this one. Sorting by it merges the partitions by time,
    /// and keeps the rows of each partition in offset order.
    sort_timestamp: i64,
    json: Value,
}

/// The progress of one request in one partition.
struct PartitionScan<'a> {
    partition: i32,
    log: &'a Log,
    /// The first offset that has not been scanned.
    next_offset: Offset,
    /// The high watermark when the request began.
    end_offset: Offset,
    rows: VecDeque<RecordRow>,
    /// This counts both the stored batches and the decompressed records.
    scanned_bytes: usize,
}

/// Serves `/api/records`.
pub(super) async fn browse(context: &RequestContext<'_>) -> Result<String, HttpError> {
    let topic = context.requested_topic(Operation::Read)?;
    let partitions = match context.query.number::<i32>("partition")? {
        Some(partition) => partition..partition.saturating_add(1),
        None => 0..topic.partitions.len().min(MAX_PARTITIONS) as i32,
    };
    let start = StartParams::parse(&context.query)?;

    let deadline = Instant::now() + MAX_REMOTE_WAIT;
    let mut scans = Vec::new();
    for partition in partitions {
        let log = topic.partition(partition)?;
        let offsets = log.offset_snapshot();
        let start_offset = start.start_offset(context, partition, log, &offsets, deadline).await?;
        scans.push(PartitionScan::new(partition, log, &offsets, start_offset));
    }
    let options = ScanOptions::new(&context.query, &start, &scans);

    let pool = &context.server.pool;
    let mut remote_reads = context.broker.remote_reader().map(RemoteReads::new);
    loop {
        let result = pool.run(|| run_scans(&mut scans, &options, &mut remote_reads)).await;
        let (Err(RemoteReadError::NotDownloaded), Some(reads)) = (&result, &mut remote_reads) else {
            result?;
            break;
        };

        reads.start_downloads();
        if timeout_at(deadline, reads.wait()).await.is_err() {
            // The cursor lets the next request continue, if this one has got anywhere.
            if scans.iter().all(|scan| scan.scanned_bytes == 0) {
                return Err(RemoteReadError::NotDownloaded.into());
            }
            break;
        }
    }
    Ok(pool.run(|| page_to_json(&mut scans).to_string()).await)
}

/// Continues each scan as far as it can go now. Fails with `NotDownloaded` if any of them has more to do.
fn run_scans(
    scans: &mut [PartitionScan<'_>],
    options: &ScanOptions,
    remote_reads: &mut Option<RemoteReads<'_>>,
) -> Result<(), RemoteReadError> {
    let mut result = Ok(());
    let mut scanned_bytes: usize = scans.iter().map(|scan| scan.scanned_bytes).sum();
    for scan in scans {
        if scanned_bytes >= MAX_SCANNED_BYTES {
            return Ok(());
        }
        scanned_bytes -= scan.scanned_bytes;
        match scan.run(options, remote_reads) {
            Err(RemoteReadError::NotDownloaded) => result = Err(RemoteReadError::NotDownloaded),
            other => other?,
        }
        scanned_bytes += scan.scanned_bytes;
    }
    result
}

fn page_to_json(scans: &mut [PartitionScan<'_>]) -> Value {
    let mut rows: Vec<RecordRow> = scans.iter_mut().flat_map(|scan| scan.rows.drain(..)).collect();
    rows.sort_by_key(|row| row.sort_timestamp);
    json!({
        "rows": rows.into_iter().map(|row| row.json).collect::<Vec<Value>>(),
        "cursor": format_cursor(scans),
        "left": scans.iter().map(PartitionScan::unread_offsets).sum::<i64>(),
        "partitions": scans.len(),
    })
}

impl<'a> PartitionScan<'a> {
    fn new(partition: i32, log: &'a Log, offsets: &LogOffsetSnapshot, start_offset: Offset) -> Self {
        let next_offset = start_offset.min(offsets.high_watermark).max(offsets.log_start_offset);
        let end_offset = offsets.high_watermark;
        Self { partition, log, next_offset, end_offset, rows: VecDeque::new(), scanned_bytes: 0 }
    }

    fn unread_offsets(&self) -> i64 {
        (self.end_offset - self.next_offset).max(0)
    }

    fn has_enough_rows(&self, options: &ScanOptions) -> bool {
        !options.keeps_last_rows && self.rows.len() >= options.max_rows
    }

    /// Collects rows until the scan reaches the high watermark or a limit.
    fn run(
        &mut self,
        options: &ScanOptions,
        remote_reads: &mut Option<RemoteReads<'_>>,
    ) -> Result<(), RemoteReadError> {
        let high_watermark = self.log.offset_snapshot().high_watermark;
        while self.next_offset < high_watermark
            && self.scanned_bytes < options.max_scanned_bytes
            && !self.has_enough_rows(options)
        {
            let read_from = self.next_offset;
            match (self.log.read(read_from, READ_LIMIT, Blocking::Allowed), &mut *remote_reads) {
                (Ok(read), _) => self.scan_batches(&read.records.into_bytes().map_err(LogError::Io)?, options),
                (Err(LogError::Remote(segment)), Some(reads)) => {
                    let (bytes, end_of_block) = reads.read_rest_of_block(&segment, read_from)?;
                    self.scan_batches(&bytes, options);
                    if !self.has_enough_rows(options) {
                        self.next_offset = end_of_block;
                    }
                }
                // The records were deleted after the request began.
                (Err(LogError::OutOfRange { .. }), _) => break,
                (Err(error), _) => return Err(error.into()),
            }

            let has_advanced = self.next_offset != read_from;
            if !has_advanced {
                break;
            }
        }
        Ok(())
    }

    fn scan_batches(&mut self, bytes: &[u8], options: &ScanOptions) {
        self.scanned_bytes += bytes.len();
        for batch in Batch::parse_all(bytes) {
            // Records that cannot be decoded are skipped.
            let _ = self.scan_batch(&batch, options);
            // The next request continues after the last row, which may be in the middle of this batch.
            if self.has_enough_rows(options) {
                return;
            }
            self.next_offset = self.next_offset.max(batch.header.next_offset());
        }
    }

    fn scan_batch(&mut self, batch: &Batch<'_>, options: &ScanOptions) -> Result<(), BatchError> {
        let mut records = batch.records(WorkClass::Large)?;
        while !self.has_enough_rows(options)
            && let Some(record) = records.next_record()?
        {
            self.scan_record(&batch.header, &record, options);
        }
        Ok(())
    }

    /// Adds a row for the record if the record is wanted.
    fn scan_record(&mut self, batch: &BatchHeader, record: &RecordExcerpt<'_>, options: &ScanOptions) {
        self.scanned_bytes += record.size();

        let offset = record.head.offset(batch);
        let is_candidate = offset >= self.next_offset && !batch.has_flag(BatchHeader::CONTROL);
        if !is_candidate || !options.matches(&record.head) {
            return;
        }

        let previous_timestamp = self.rows.back().map_or(i64::MIN, |row| row.sort_timestamp);
        self.rows.push_back(RecordRow {
            sort_timestamp: previous_timestamp.max(record.head.timestamp(batch)),
            json: record_to_json(self.partition, batch, record, options.max_value_bytes),
        });
        if self.rows.len() > options.max_rows {
            self.rows.pop_front();
        }
        self.next_offset = offset + 1;
    }
}

fn record_to_json(partition: i32, batch: &BatchHeader, excerpt: &RecordExcerpt<'_>, max_value_bytes: usize) -> Value {
    let record = &excerpt.head;
    let header_part_to_json = |bytes: Option<&[u8]>| content_to_json(bytes, bytes.map_or(0, <[u8]>::len), KEY_BYTES);
    let max_key_bytes = KEY_BYTES.max(max_value_bytes / VALUE_TO_KEY_RATIO);
    let headers: Vec<Value> = record
        .iter_headers()
        .take(MAX_SHOWN_HEADERS)
        .map(|(name, value)| json!([header_part_to_json(Some(name)), header_part_to_json(value)]))
        .collect();
    json!({
        "partition": partition,
        "offset": record.offset(batch).0,
        "time": record.timestamp(batch),
        "key": content_to_json(record.key, excerpt.key_bytes(), max_key_bytes),
        "value": content_to_json(record.value, excerpt.value_bytes(), max_value_bytes),
        "headers": headers,
        "headerCount": record.header_count(),
        "isTransactional": batch.has_flag(BatchHeader::TRANSACTIONAL),
    })
}

/// Returns the first `max_bytes` of a key, a value or a part of a header, as text if all of it is printable and
/// otherwise in hex. `bytes` may be only the start of its `size` bytes.
fn content_to_json(bytes: Option<&[u8]>, size: usize, max_bytes: usize) -> Value {
    let Some(bytes) = bytes else { return Value::Null };
    let is_cut = size > max_bytes;
    let text = match str::from_utf8(bytes) {
        // The start of a large record's field may end inside a character.
        Err(error) if bytes.len() < size && error.error_len().is_none() => {
            str::from_utf8(&bytes[..error.valid_up_to()])
        }
        text => text,
    };
    match text {
        Ok(text) if is_printable(text) => {
            json!({ "text": text[..text.floor_char_boundary(max_bytes)], "size": size, "isCut": is_cut })
        }
        _ => json!({ "hex": hex::encode(&bytes[..bytes.len().min(max_bytes)]), "size": size, "isCut": is_cut }),
    }
}

fn is_printable(text: &str) -> bool {
    text.chars().all(|c| !c.is_control() || matches!(c, '\t' | '\r' | '\n'))
}
