//! Tests of building, compressing and validating batches.

use std::io::Write;

use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use proptest::prelude::*;

use super::gate::DecompressionBudget;
use super::view::Record;
use super::*;
use crate::blocking::{BlockingPool, WouldBlock};
use crate::memory::{DecompressionMemory, MemoryBudget, MemoryLimits};
use crate::testing::{seeded, topic_settings};

const NOW_MS: i64 = 1000;
/// The encoding of one header, with the name "h" and a null value.
const ONE_HEADER: &[u8] = b"\x02\x02h\x01";

#[derive(Clone, Debug, PartialEq)]
struct OwnedRecord {
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    timestamp: i64,
}

fn builder_with(records: &[OwnedRecord]) -> BatchBuilder {
    let last_offset_delta = records.len() as i32 - 1;
    let mut builder =
        BatchBuilder::with_header(BatchHeader { base_timestamp: 0, last_offset_delta, ..BatchHeader::EMPTY });
    for (index, record) in records.iter().enumerate() {
        builder.copy_record(Record {
            offset_delta: index as i32,
            timestamp_delta: record.timestamp,
            key: record.key.as_deref(),
            value: record.value.as_deref(),
            headers: ONE_HEADER,
        });
    }
    builder
}

fn builder_with_zeros(record_count: usize, value_bytes: usize) -> BatchBuilder {
    let record = OwnedRecord { key: None, value: Some(vec![0; value_bytes]), timestamp: 0 };
    builder_with(&vec![record; record_count])
}

fn compress(builder: BatchBuilder, codec: Compression) -> Batch<'static> {
    builder.compress(codec, &topic_settings(&[])).unwrap()
}

fn records_of(batch: &Batch<'_>) -> Vec<OwnedRecord> {
    let mut records = Vec::new();
    let collect = |record: Record<'_>| {
        records.push(OwnedRecord {
            key: record.key.map(<[u8]>::to_vec),
            value: record.value.map(<[u8]>::to_vec),
            timestamp: record.timestamp(&batch.header),
        });
    };
    batch.for_each_record(collect).unwrap();
    records
}

/// Validates a batch for a topic with these settings, and returns the batch that would be stored.
fn validate(bytes: &[u8], settings: &[(&str, &str)], class: WorkClass) -> Result<Batch<'static>, BatchError> {
    let rules = ValidationRules { topic: &topic_settings(settings), now_ms: NOW_MS };
    let batch = validate_batch(bytes, &rules, class)?.batch;
    Ok(Batch { header: batch.header, payload: batch.payload.into_owned().into() })
}

/// Returns three records that span several blocks of the smaller LZ4 block sizes.
fn records_for_lz4() -> Batch<'static> {
    builder_with_zeros(3, 200_000).finish()
}

fn lz4_batch(frame: FrameInfo) -> Vec<u8> {
    let mut batch = records_for_lz4();
    let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(&batch.payload).unwrap();
    batch.header.set_codec(Compression::Lz4);
    Batch::from_parts(batch.header, encoder.finish().unwrap().into()).to_vec()
}

/// Generates a key or a value: null, or one byte repeated, now and then for longer than a codec's block.
fn any_bytes() -> impl Strategy<Value = Option<Vec<u8>>> {
    let length = prop_oneof![9 => 0..200_usize, 1 => 0..90_000_usize];
    prop::option::of((any::<u8>(), length).prop_map(|(byte, length)| vec![byte; length]))
}

fn any_records() -> impl Strategy<Value = Vec<OwnedRecord>> {
    let fields = (any_bytes(), any_bytes(), 0..1_000_000_i64);
    let record = fields.prop_map(|(key, value, timestamp)| OwnedRecord { key, value, timestamp });
    prop::collection::vec(record, 1..12)
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn records_survive_every_codec_and_get_a_true_maximum_timestamp(
        records in any_records(),
        sent_codec_id in 0..5_usize,
        topic_codec_id in 0..6_usize,
    ) {
        let sent_codec = Compression::ALL[sent_codec_id];
        let compression_type = ["uncompressed", "gzip", "snappy", "lz4", "zstd", "producer"][topic_codec_id];
        let expected_codec = Compression::ALL.get(topic_codec_id).copied().unwrap_or(sent_codec);

        let sent = compress(builder_with(&records), sent_codec).to_vec();
        let stored = validate(&sent, &[("compression.type", compression_type)], WorkClass::Large).unwrap().to_vec();

        let stored = Batch::parse(&stored).unwrap();
        prop_assert_eq!(stored.header.codec(), Ok(expected_codec));
        prop_assert_eq!(Some(stored.header.max_timestamp), records.iter().map(|record| record.timestamp).max());
        prop_assert_eq!(records_of(&stored), records);
    }

    #[test]
    fn a_damaged_payload_is_refused_or_readable(
        records in any_records(),
        codec_id in 0..5_usize,
        position: prop::sample::Index,
        byte: u8,
        truncates: bool,
    ) {
        let batch = compress(builder_with(&records), Compression::ALL[codec_id]);
        let mut payload = batch.payload.to_vec();
        let position = position.index(payload.len());
        if truncates {
            payload.truncate(position);
        } else {
            payload[position] = byte;
        }

        let sent = Batch::from_parts(batch.header, payload.into()).to_vec();
        if let Ok(stored) = validate(&sent, &[], WorkClass::Large) {
            prop_assert!(!truncates);
            prop_assert_eq!(records_of(&stored).len(), records.len());
        }
    }
}

#[test]
fn a_batch_is_validated_in_the_cheapest_class_that_it_fits() {
    let classes = [WorkClass::Inline, WorkClass::Ordinary, WorkClass::Large];
    for (record_count, cheapest) in [(1, 0), (5, 1), (17, 2)] {
        let sent = compress(builder_with_zeros(record_count, 1 << 20), Compression::Zstd).to_vec();
        for class in &classes[..cheapest] {
            assert_eq!(validate(&sent, &[], *class).unwrap_err(), BatchError::WouldBlock);
        }
        assert_eq!(validate(&sent, &[], classes[cheapest]).unwrap().header.record_count, record_count as i32);
    }
}

/// Does what `run_within_budget` does, with a memory budget that nothing else uses.
async fn run_ordinary_then_large<T, E: WouldBlock>(
    pool: &BlockingPool,
    work: impl FnMut(WorkClass) -> Result<T, E>,
) -> Result<T, E> {
    let budget = MemoryBudget::new(MemoryLimits { queued_request_bytes: 0, max_request_bytes: 0, max_open_files: 0 });
    run_within_budget(pool, DecompressionMemory { budget: &budget, may_wait: true }, work).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_large_batch_leaves_the_pool_to_ordinary_batches() {
    let pool = BlockingPool::new(1);
    let large = compress(builder_with_zeros(17, 1 << 20), Compression::Zstd).to_vec();
    let ordinary = compress(builder_with_zeros(5, 1 << 20), Compression::Zstd).to_vec();
    let runtime = tokio::runtime::Handle::current();

    // The ordinary batch is validated in the middle of the large one's turn, while the lock is held.
    let work = |class| {
        let mut budget = DecompressionBudget::for_stored_batch(class);
        budget.add_output(17 << 20)?;
        runtime.block_on(run_ordinary_then_large(&pool, |class| validate(&ordinary, &[], class)))
    };
    assert_eq!(run_ordinary_then_large(&pool, work).await.unwrap().header.record_count, 5);
    assert!(run_ordinary_then_large(&pool, |class| validate(&large, &[], class)).await.is_ok());
}

#[test]
fn a_zstd_window_may_be_large_as_long_as_little_of_it_is_filled() {
    let with_large_window = |value_bytes| {
        let mut batch = builder_with_zeros(1, value_bytes).finish();
        let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
        encoder.window_log(27).unwrap();
        encoder.write_all(&batch.payload).unwrap();
        batch.header.set_codec(Compression::Zstd);
        Batch::from_parts(batch.header, encoder.finish().unwrap().into()).to_vec()
    };
    assert!(validate(&with_large_window(1000), &[], WorkClass::Inline).is_ok());

    let sent = with_large_window(66 << 20);
    assert_eq!(validate(&sent, &[], WorkClass::Large).unwrap_err(), ExceededLimit::Window(65 << 20).into());
    assert!(validate(&sent, &[("max.message.bytes", "9000000")], WorkClass::Large).is_ok());
}

#[test]
fn a_large_record_is_checked_as_a_small_one_is() {
    let plain = builder_with_zeros(1, 3 << 20).finish();
    let length = plain.payload.len();
    // These bytes hold the lengths and the deltas before the value, and the header after it.
    for position in (0..12).chain(length - ONE_HEADER.len()..length) {
        for mask in [0x01, 0x02, 0x80] {
            let mut records = plain.payload.to_vec();
            records[position] ^= mask;
            let is_accepted = |codec: Compression| {
                let mut header = plain.header;
                header.set_codec(codec);
                let payload = codec.compress(records.clone(), &topic_settings(&[])).unwrap();
                let sent = Batch::from_parts(header, payload.into()).to_vec();
                validate(&sent, &[("max.message.bytes", "4000000")], WorkClass::Large).is_ok()
            };
            assert_eq!(is_accepted(Compression::Snappy), is_accepted(Compression::None), "{position} {mask}");
        }
    }
}

#[test]
fn long_keys_are_compared_whole_however_their_records_are_read() {
    let comparable_key = |last_byte, codec| {
        let key = [vec![0; 3 << 20], vec![last_byte]].concat();
        let batch = compress(builder_with(&[OwnedRecord { key: Some(key), value: None, timestamp: 0 }]), codec);
        let mut records = batch.records(WorkClass::Large).unwrap();
        records.next_record().unwrap().unwrap().comparable_key().unwrap().into_owned()
    };
    assert!(comparable_key(1, Compression::Snappy) == comparable_key(1, Compression::None));
    assert!(comparable_key(1, Compression::Snappy) != comparable_key(2, Compression::Snappy));
}

#[test]
fn large_records_survive_the_removal_of_others_under_every_codec() {
    let record = |byte, timestamp| OwnedRecord { key: Some(vec![byte]), value: Some(vec![byte; 3 << 20]), timestamp };
    let records = [record(1, 500), record(2, 7), record(3, 100_000)];
    let mut dropped = RecordPositions::default();
    dropped.insert(1);

    for codec in Compression::ALL {
        let batch = compress(builder_with(&records), codec);
        let header = BatchHeader { base_timestamp: 500, ..batch.header };
        let settings = topic_settings(&[("compression.zstd.level", "12")]);
        let rewritten = batch.without_records(&dropped, header, &settings).unwrap();
        assert!(records_of(&rewritten) == [records[0].clone(), records[2].clone()], "{codec:?}");
    }
}

#[test]
fn a_zstd_batch_that_needs_a_long_window_can_lose_records() {
    let settings = topic_settings(&[("compression.zstd.level", "1")]);
    let mut value = vec![0; 5 << 20];
    fastrand::Rng::with_seed(1).fill(&mut value);
    let records = vec![OwnedRecord { key: None, value: Some(value), timestamp: 0 }; 9];
    let Batch { mut header, payload } = compress(builder_with(&records), Compression::None);
    let mut compressor = super::compress::Compressor::with_zstd_window(23, &settings).unwrap();
    compressor.write(&payload).unwrap();
    header.set_codec(Compression::Zstd);
    let batch = Batch::from_parts(header, compressor.finish().unwrap().into());

    let mut dropped = RecordPositions::default();
    dropped.insert(0);
    let rewritten = batch.without_records(&dropped, batch.header, &settings).unwrap();
    assert!(rewritten.payload.len() < 6 << 20);
    assert!(records_of(&rewritten) == records[1..]);
}

#[test]
fn lz4_frames_may_have_any_block_size_and_checksums_but_no_linked_blocks() {
    let content_bytes = records_for_lz4().payload.len() as u64;
    let with_checks = FrameInfo::new().block_checksums(true).content_checksum(true).content_size(Some(content_bytes));
    for block_size in [BlockSize::Max64KB, BlockSize::Max256KB, BlockSize::Max4MB] {
        let sent = lz4_batch(with_checks.clone().block_size(block_size));
        let stored = validate(&sent, &[], WorkClass::Inline).unwrap();
        assert_eq!(records_of(&stored).len(), 3);
    }

    let linked = lz4_batch(FrameInfo::new().block_mode(BlockMode::Linked));
    assert!(matches!(validate(&linked, &[], WorkClass::Inline), Err(BatchError::Invalid(_))));
}

#[test]
fn a_batch_with_a_correct_header_is_stored_without_a_copy() {
    let mut builder = BatchBuilder::new(5);
    builder.push(None, Some(b"value"));
    let sent = builder.finish().to_vec();

    let rules = ValidationRules { topic: &topic_settings(&[]), now_ms: NOW_MS };
    let stored = validate_batch(&sent, &rules, WorkClass::Inline).unwrap().batch;
    assert_eq!(stored.payload.as_ptr(), sent[HEADER_BYTES..].as_ptr());
}

#[test]
fn the_limit_on_a_records_decompressed_size_applies_only_to_compressed_batches() {
    let is_accepted = |codec, value_bytes| {
        let sent = compress(builder_with_zeros(3, value_bytes), codec).to_vec();
        validate(&sent, &[("max.decompressed.message.bytes", "1000")], WorkClass::Inline).is_ok()
    };
    assert!(is_accepted(Compression::Gzip, 900));
    assert!(!is_accepted(Compression::Gzip, 1100));
    assert!(is_accepted(Compression::None, 1100));
}
