//! Reads records for the console. One request does a bounded amount of work, and says where the next can go on.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Write;

use serde_json::{Value, json};

use super::query::{PAGE_ROWS, malformed};
use super::routes::{Asked, Problem};
use crate::blocking::Blocking;
use crate::log::{IsolationLevel, Log, LogError, ReadLimit};
use crate::protocol::Offset;
use crate::record::{Batch, BatchHeader, Record};
use crate::security::Operation;

/// Without a partition, the first this many are read together.
const MAX_PARTITIONS: usize = 200;
const MAX_SCANNED_BYTES: usize = 16 << 20;
const READ_BYTES: usize = 60 << 10;
const MAX_HEADERS: usize = 32;
/// How much is shown of a value, of a value that is asked for by itself, and of a key or a header.
const VALUE_BYTES: usize = 4 << 10;
const WHOLE_VALUE_BYTES: usize = 1 << 20;
const KEY_BYTES: usize = 512;

struct Scan {
    /// In lower case.
    search: String,
    value_bytes: usize,
    /// Of each partition.
    rows: usize,
    bytes: usize,
    /// Whether the last rows are wanted, and not the first.
    keeps_last: bool,
}

/// It starts at `cursor`, at `offset`, at `time`, or so that it gives the newest.
pub(super) fn browse(asked: &Asked<'_>) -> Result<Value, Problem> {
    let (topic, query) = (asked.topic(Operation::Read)?, &asked.query);
    let indexes = match query.number::<i32>("partition")? {
        Some(index) => index..index.saturating_add(1),
        None => 0..topic.partitions.len().min(MAX_PARTITIONS) as i32,
    };
    let (offset, time) = (query.number("offset")?.map(Offset), query.number::<i64>("time")?);
    let (is_single, given) = (!query.text("single").is_empty(), cursor(query.text("cursor"))?);
    let (mut next, mut ends) = (BTreeMap::new(), BTreeMap::new());
    for index in indexes.clone() {
        let (log, bounds) = topic.partition(index).map(|log| (log, log.offset_snapshot()))?;
        let from = match (given.get(&index).or(offset.as_ref()), time) {
            (Some(offset), _) => *offset,
            (None, Some(time)) => log.find_by_time(time)?.map_or(bounds.high_watermark, |found| found.offset),
            (None, None) if given.is_empty() => bounds.high_watermark + -(PAGE_ROWS as i64),
            (None, None) => bounds.log_start_offset,
        };
        next.insert(index, from.clamp(bounds.log_start_offset, bounds.high_watermark.max(bounds.log_start_offset)));
        ends.insert(index, bounds.high_watermark);
    }
    let busy = indexes.clone().filter(|index| next[index] < ends[index]).count().max(1);
    let scan = Scan {
        search: query.text("search").to_lowercase(),
        value_bytes: if is_single { WHOLE_VALUE_BYTES / busy } else { VALUE_BYTES },
        rows: if is_single { 1 } else { PAGE_ROWS.div_ceil(busy) },
        bytes: MAX_SCANNED_BYTES / busy,
        keeps_last: given.is_empty() && offset.is_none() && time.is_none(),
    };
    let (mut rows, mut scanned) = (Vec::new(), 0);
    for (index, from) in &mut next {
        if scanned < 4 * MAX_SCANNED_BYTES {
            scanned += scan.run(topic.partition(*index)?, *index, from, &mut rows)?;
        }
    }
    rows.sort_by_key(|(time, _)| *time);
    Ok(json!({
        "rows": Vec::from_iter(rows.into_iter().map(|(_, row)| row)),
        "cursor": Vec::from_iter(next.iter().map(|(index, offset)| format!("{index}:{offset}"))).join(","),
        "left": indexes.clone().map(|index| (ends[&index] - next[&index]).max(0)).sum::<i64>(),
        "partitions": indexes.len(),
    }))
}

fn cursor(text: &str) -> Result<BTreeMap<i32, Offset>, Problem> {
    let parse =
        |part: &str| part.split_once(':').and_then(|(index, at)| Some((index.parse().ok()?, Offset(at.parse().ok()?))));
    text.split_terminator(',').map(parse).collect::<Option<_>>().ok_or_else(|| malformed("cursor"))
}

impl Scan {
    /// Adds rows, each with a time that keeps a partition's in their order, and moves `next` past what it has seen.
    /// Gives how many bytes that was.
    fn run(&self, log: &Log, index: i32, next: &mut Offset, all: &mut Vec<(i64, Value)>) -> Result<usize, LogError> {
        let (mut rows, mut scanned, mut latest) = (VecDeque::new(), 0, i64::MIN);
        let is_full = |rows: &VecDeque<_>| rows.len() >= self.rows && !self.keeps_last;
        let (limit, end) = (
            ReadLimit { isolation: IsolationLevel::Uncommitted, max_bytes: READ_BYTES, at_least_one: true },
            log.offset_snapshot().high_watermark,
        );
        while *next < end && scanned < self.bytes && !is_full(&rows) {
            let bytes = match log.read(*next, limit, Blocking::Allowed) {
                Err(LogError::OutOfRange { .. }) => break,
                found => found?.records.into_bytes()?,
            };
            let before = *next;
            for batch in Batch::each(&bytes) {
                let header = batch.header;
                // What cannot be read is passed over.
                let _ = batch.for_each(|record| {
                    scanned += record.value.map_or(0, <[u8]>::len) + record.key.map_or(0, <[u8]>::len);
                    if record.offset(&header) >= *next
                        && !is_full(&rows)
                        && !header.has(BatchHeader::CONTROL)
                        && self.finds(&record)
                    {
                        (*next, latest) = (record.offset(&header) + 1, latest.max(record.timestamp(&header)));
                        rows.push_back((latest, self.show(index, &header, &record)));
                        rows.drain(..rows.len().saturating_sub(self.rows));
                    }
                });
                if is_full(&rows) {
                    break;
                }
                *next = header.next_offset().max(*next);
            }
            scanned += bytes.len();
            if *next == before {
                break;
            }
        }
        all.extend(rows);
        Ok(scanned)
    }

    fn finds(&self, record: &Record<'_>) -> bool {
        let has_it = |bytes| String::from_utf8_lossy(bytes).to_lowercase().contains(&self.search);
        let headers = record.each_header().flat_map(|(name, value)| [Some(name), value]);
        self.search.is_empty() || [record.key, record.value].into_iter().chain(headers).flatten().any(has_it)
    }

    fn show(&self, partition: i32, batch: &BatchHeader, record: &Record<'_>) -> Value {
        let header = |(name, value)| json!([content(Some(name), KEY_BYTES), content(value, KEY_BYTES)]);
        json!({
            "partition": partition,
            "offset": record.offset(batch).0,
            "time": record.timestamp(batch),
            "key": content(record.key, KEY_BYTES.max(self.value_bytes / 8)),
            "value": content(record.value, self.value_bytes),
            "headers": Vec::from_iter(record.each_header().take(MAX_HEADERS).map(header)),
            "headerCount": record.each_header().count(),
            "isTransactional": batch.has(BatchHeader::TRANSACTIONAL),
        })
    }
}

/// As text if it is that, and otherwise in hex.
fn content(bytes: Option<&[u8]>, limit: usize) -> Value {
    let Some(bytes) = bytes else { return Value::Null };
    let is_readable = |text: &&str| !text.contains(|c: char| c.is_control() && !"\t\r\n".contains(c));
    let (size, is_cut) = (bytes.len(), bytes.len() > limit);
    match str::from_utf8(bytes).ok().filter(is_readable) {
        Some(text) => json!({ "text": text[..text.floor_char_boundary(limit)], "size": size, "isCut": is_cut }),
        None => {
            let mut hex = String::new();
            bytes.iter().take(limit).for_each(|byte| _ = write!(hex, "{byte:02x}"));
            json!({ "hex": hex, "size": size, "isCut": is_cut })
        }
    }
}
