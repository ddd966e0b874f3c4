//! The record batches that the workloads send. Their values come from a fixed seed, so both brokers get the same.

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

/// A broker may rewrite a batch's base offset and leader epoch, which come before this byte, and nothing after.
const MAGIC_POSITION: usize = 16;
/// The checksum covers all that follows it.
const CRC: Range<usize> = 17..21;
/// The first timestamp, then the highest.
const TIMESTAMPS: Range<usize> = 27..43;

#[derive(Clone)]
pub struct Batch {
    pub bytes: Bytes,
    records: usize,
}

impl Batch {
    /// Uncompressed records without keys.
    pub fn plain(records: usize, value_bytes: usize) -> Result<Self> {
        let mut rng = Rng::with_seed(SEED);
        Self::encode(repeat_with(|| (None, text(value_bytes, &mut rng))).take(records), Compression::None)
    }

    /// Uncompressed records with these keys, all of one value.
    pub fn keyed(keys: impl Iterator<Item = u32>, value_bytes: usize) -> Result<Self> {
        let value = text(value_bytes, &mut Rng::with_seed(SEED));
        Self::encode(keys.map(|key| (Some(key.to_string()), value.clone())), Compression::None)
    }

    /// JSON events of about 100 bytes.
    pub fn json(records: usize, compression: Compression) -> Result<Self> {
        let mut rng = Rng::with_seed(SEED);
        Self::encode((0..records).map(|sequence| (None, json_event(sequence, &mut rng))), compression)
    }

    /// One record of zeros, compressed with zstd.
    pub fn zstd_zeros(value_bytes: usize) -> Result<Self> {
        Self::encode(std::iter::once((None, "\0".repeat(value_bytes))), Compression::Zstd)
    }

    /// The same records at another time, for far less than encoding them again.
    pub fn stamped(&self, timestamp_ms: i64) -> Self {
        let mut bytes = self.bytes.to_vec();
        bytes[TIMESTAMPS].copy_from_slice([timestamp_ms.to_be_bytes(); 2].as_flattened());
        let crc = crc32c::crc32c(&bytes[CRC.end..]);
        bytes[CRC].copy_from_slice(&crc.to_be_bytes());
        Self { bytes: bytes.into(), records: self.records }
    }

    /// The offset that follows `copies` of this batch at the start of a partition.
    pub fn offset_after(&self, copies: usize) -> i64 {
        (copies * self.records) as i64
    }

    /// Checks that `fetched` holds copies of this batch from `offset` on, and returns how many are whole.
    ///
    /// Every copy's offset is checked but only the last one's content, to keep the load cheap.
    pub fn count_copies(&self, fetched: &[u8], offset: i64) -> Result<usize> {
        let mut copies = fetched.chunks_exact(self.bytes.len());
        for (index, copy) in copies.clone().enumerate() {
            let expected = offset + self.offset_after(index);
            ensure!(copy.starts_with(&expected.to_be_bytes()), "a fetch lacks the batch at offset {expected}");
        }
        let count = copies.len();
        let last = copies.next_back().with_context(|| format!("a fetch at offset {offset} holds no whole batch"))?;
        ensure!(last[MAGIC_POSITION..] == self.bytes[MAGIC_POSITION..], "a fetched batch is not what was produced");
        Ok(count)
    }

    fn encode(entries: impl Iterator<Item = (Option<String>, String)>, compression: Compression) -> Result<Self> {
        let now_ms = now_ms()?;
        let records: Vec<_> =
            (0..).zip(entries).map(|(index, (key, value))| record(index, now_ms, key, value)).collect();
        let mut bytes = BytesMut::new();
        let options = RecordEncodeOptions { version: 2, compression };
        let compressor = (compression != Compression::None).then_some(compress);
        RecordBatchEncoder::encode_with_custom_compression(&mut bytes, &records, &options, compressor)?;
        Ok(Self { bytes: bytes.freeze(), records: records.len() })
    }
}

pub fn now_ms() -> Result<i64> {
    Ok(UNIX_EPOCH.elapsed()?.as_millis().try_into()?)
}

fn text(bytes: usize, rng: &mut Rng) -> String {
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

/// LZ4 is framed as the Java producer does: independent blocks of 64 KiB, without checksums of the content.
fn compress(records: &mut BytesMut, output: &mut BytesMut, compression: Compression) -> Result<()> {
    if compression == Compression::Zstd {
        return Ok(zstd::stream::copy_encode(&records[..], output.writer(), 3)?);
    }
    let mut encoder = FrameEncoder::with_frame_info(FrameInfo::new().block_size(BlockSize::Max64KB), output.writer());
    encoder.write_all(records)?;
    encoder.finish()?;
    Ok(())
}
