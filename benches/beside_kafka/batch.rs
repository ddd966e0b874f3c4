//! Builds the record batches that the workloads send.
//!
//! The values come from a fixed seed, so both brokers get the same records.

use std::io::Write;
use std::iter::repeat_with;
use std::ops::Range;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, ensure};
use bytes::{BufMut, Bytes, BytesMut};
use fastrand::Rng;
use kafka_protocol::records::{
    Compression, NO_PARTITION_LEADER_EPOCH, NO_PRODUCER_EPOCH, NO_PRODUCER_ID, NO_SEQUENCE, Record, RecordBatchEncoder,
    RecordEncodeOptions, TimestampType,
};
use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};

const SEED: u64 = 1;
const ZSTD_LEVEL: i32 = 3;

/// A broker may rewrite a batch's base offset and leader epoch, which come before this byte, and nothing after.
const MAGIC_POSITION: usize = 16;
/// The position of a batch's checksum, which covers all the bytes that follow it.
const CRC: Range<usize> = 17..21;
const BASE_TIMESTAMP: Range<usize> = 27..35;
const MAX_TIMESTAMP: Range<usize> = 35..43;

/// An encoded record batch. A clone shares the bytes.
#[derive(Clone)]
pub struct Batch {
    pub bytes: Bytes,
    record_count: usize,
}

impl Batch {
    /// Returns the batch of the `small` workload: one record of 100 bytes.
    pub fn small() -> Result<Self> {
        Self::plain(1, 100)
    }

    /// Returns the batch of the `bulk` workload: 150 records of 100 bytes.
    pub fn bulk() -> Result<Self> {
        Self::plain(150, 100)
    }

    /// Returns a batch of uncompressed records without keys.
    pub fn plain(record_count: usize, value_bytes: usize) -> Result<Self> {
        let mut rng = Rng::with_seed(SEED);
        let entries = (0..record_count).map(|_| (None, random_text(value_bytes, &mut rng)));
        Self::encode(entries, Compression::None)
    }

    /// Returns a batch of uncompressed records that have the given keys and all the same value.
    pub fn keyed(keys: impl Iterator<Item = u32>, value_bytes: usize) -> Result<Self> {
        let value = random_text(value_bytes, &mut Rng::with_seed(SEED));
        let entries = keys.map(|key| (Some(key.to_string()), value.clone()));
        Self::encode(entries, Compression::None)
    }

    /// Returns a batch of JSON events of about 100 bytes each.
    pub fn json(record_count: usize, compression: Compression) -> Result<Self> {
        let mut rng = Rng::with_seed(SEED);
        let entries = (0..record_count).map(|sequence| (None, json_event(sequence, &mut rng)));
        Self::encode(entries, compression)
    }

    /// Returns a batch with one record of zeros, compressed with zstd.
    pub fn zstd_zeros(value_bytes: usize) -> Result<Self> {
        let zeros = "\0".repeat(value_bytes);
        Self::encode(std::iter::once((None, zeros)), Compression::Zstd)
    }

    /// Returns the same records with another timestamp. Patching the header costs far less than encoding them again.
    pub fn with_timestamp(&self, timestamp_ms: i64) -> Self {
        let mut bytes = self.bytes.to_vec();
        bytes[BASE_TIMESTAMP].copy_from_slice(&timestamp_ms.to_be_bytes());
        bytes[MAX_TIMESTAMP].copy_from_slice(&timestamp_ms.to_be_bytes());
        let crc = crc32c::crc32c(&bytes[CRC.end..]);
        bytes[CRC].copy_from_slice(&crc.to_be_bytes());
        Self { bytes: bytes.into(), record_count: self.record_count }
    }

    /// Returns the end offset of a partition that holds `copies` of this batch and nothing else.
    pub fn offset_after(&self, copies: usize) -> i64 {
        (copies * self.record_count) as i64
    }

    /// Checks that `fetched` holds copies of this batch from `offset` on, and returns how many are whole.
    ///
    /// Every copy's offset is checked but only the last copy's content, to keep the load cheap.
    pub fn count_copies(&self, fetched: &[u8], offset: i64) -> Result<usize> {
        let mut copies = fetched.chunks_exact(self.bytes.len());
        let count = copies.len();
        for (index, copy) in copies.clone().enumerate() {
            let expected = offset + self.offset_after(index);
            ensure!(copy.starts_with(&expected.to_be_bytes()), "a fetch lacks the batch at offset {expected}");
        }

        let last = copies.next_back().with_context(|| format!("a fetch at offset {offset} holds no whole batch"))?;
        ensure!(last[MAGIC_POSITION..] == self.bytes[MAGIC_POSITION..], "a fetched batch is not what was produced");
        Ok(count)
    }

    /// Encodes one record for each pair of a key and a value.
    fn encode(entries: impl Iterator<Item = (Option<String>, String)>, compression: Compression) -> Result<Self> {
        let now_ms = now_ms()?;
        let records: Vec<_> =
            (0..).zip(entries).map(|(index, (key, value))| record(index, now_ms, key, value)).collect();

        let mut bytes = BytesMut::new();
        let options = RecordEncodeOptions { version: 2, compression };
        let compressor = if compression == Compression::None { None } else { Some(compress) };
        RecordBatchEncoder::encode_with_custom_compression(&mut bytes, &records, &options, compressor)?;
        Ok(Self { bytes: bytes.freeze(), record_count: records.len() })
    }
}

/// Returns the milliseconds since the Unix epoch.
pub fn now_ms() -> Result<i64> {
    Ok(UNIX_EPOCH.elapsed()?.as_millis().try_into()?)
}

fn random_text(bytes: usize, rng: &mut Rng) -> String {
    repeat_with(|| rng.alphanumeric()).take(bytes).collect()
}

fn record(index: i32, timestamp: i64, key: Option<String>, value: String) -> Record {
    Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: NO_PARTITION_LEADER_EPOCH,
        producer_id: NO_PRODUCER_ID,
        producer_epoch: NO_PRODUCER_EPOCH,
        timestamp_type: TimestampType::Creation,
        offset: index.into(),
        // The encoder keeps records in one batch only while their sequences rise with their offsets.
        sequence: NO_SEQUENCE + index,
        timestamp,
        key: key.map(Into::into),
        value: Some(value.into()),
        headers: Default::default(),
    }
}

fn json_event(sequence: usize, rng: &mut Rng) -> String {
    const ACTIONS: [&str; 4] = ["play", "pause", "skip", "like"];
    const COUNTRIES: [&str; 6] = ["BR", "DE", "IN", "JP", "NG", "US"];
    format!(
        r#"{{"sequence":{sequence},"user":"user-{}","action":"{}","song":{},"position_ms":{},"country":"{}"}}"#,
        rng.u32(..100_000),
        ACTIONS[rng.usize(..ACTIONS.len())],
        rng.u32(..10_000),
        rng.u32(..300_000),
        COUNTRIES[rng.usize(..COUNTRIES.len())],
    )
}

/// Compresses with zstd or LZ4.
///
/// LZ4 is framed as the Java producer frames it: in independent blocks of 64 KiB, without checksums of the content.
fn compress(records: &mut BytesMut, output: &mut BytesMut, compression: Compression) -> Result<()> {
    if compression == Compression::Zstd {
        return Ok(zstd::stream::copy_encode(&records[..], output.writer(), ZSTD_LEVEL)?);
    }
    let mut encoder = FrameEncoder::with_frame_info(FrameInfo::new().block_size(BlockSize::Max64KB), output.writer());
    encoder.write_all(records)?;
    encoder.finish()?;
    Ok(())
}
