//! Tests of building, compressing and validating batches.

use std::io::Write;

use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use proptest::prelude::*;

use super::view::Record;
use super::*;
use crate::blocking::Blocking;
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
fn validate(bytes: &[u8], settings: &[(&str, &str)], blocking: Blocking) -> Result<Batch<'static>, BatchError> {
    let rules = ValidationRules { topic: &topic_settings(settings), now_ms: NOW_MS };
    let batch = validate_batch(bytes, &rules, blocking)?.batch;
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
        let stored = validate(&sent, &[("compression.type", compression_type)], Blocking::Allowed).unwrap().to_vec();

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
        if let Ok(stored) = validate(&sent, &[], Blocking::Allowed) {
            prop_assert!(!truncates);
            prop_assert_eq!(records_of(&stored).len(), records.len());
        }
    }
}

#[test]
fn a_batch_with_large_records_leaves_the_worker_and_one_beyond_the_limit_is_refused() {
    let large = compress(builder_with_zeros(5, 1 << 20), Compression::Zstd).to_vec();
    assert_eq!(validate(&large, &[], Blocking::Forbidden).unwrap_err(), BatchError::WouldBlock);
    assert_eq!(validate(&large, &[], Blocking::Allowed).unwrap().header.record_count, 5);

    for builder in [builder_with_zeros(65, 1 << 20), builder_with_zeros(1, 65 << 20)] {
        let too_large = compress(builder, Compression::Zstd).to_vec();
        let error = validate(&too_large, &[], Blocking::Allowed).unwrap_err();
        assert_eq!(error, BatchError::DecompressedTooLarge { limit: 64 << 20 });
    }
}

#[test]
fn lz4_frames_may_have_any_block_size_and_checksums_but_no_linked_blocks() {
    let content_bytes = records_for_lz4().payload.len() as u64;
    let with_checks = FrameInfo::new().block_checksums(true).content_checksum(true).content_size(Some(content_bytes));
    for block_size in [BlockSize::Max64KB, BlockSize::Max256KB, BlockSize::Max4MB] {
        let sent = lz4_batch(with_checks.clone().block_size(block_size));
        let stored = validate(&sent, &[], Blocking::Forbidden).unwrap();
        assert_eq!(records_of(&stored).len(), 3);
    }

    let linked = lz4_batch(FrameInfo::new().block_mode(BlockMode::Linked));
    assert!(matches!(validate(&linked, &[], Blocking::Forbidden), Err(BatchError::Invalid(_))));
}

#[test]
fn a_batch_with_a_correct_header_is_stored_without_a_copy() {
    let mut builder = BatchBuilder::new(5);
    builder.push(None, Some(b"value"));
    let sent = builder.finish().to_vec();

    let rules = ValidationRules { topic: &topic_settings(&[]), now_ms: NOW_MS };
    let stored = validate_batch(&sent, &rules, Blocking::Forbidden).unwrap().batch;
    assert_eq!(stored.payload.as_ptr(), sent[HEADER_BYTES..].as_ptr());
}

#[test]
fn the_limit_on_a_records_decompressed_size_applies_only_to_compressed_batches() {
    let is_accepted = |codec, value_bytes| {
        let sent = compress(builder_with_zeros(3, value_bytes), codec).to_vec();
        validate(&sent, &[("max.decompressed.message.bytes", "1000")], Blocking::Forbidden).is_ok()
    };
    assert!(is_accepted(Compression::Gzip, 900));
    assert!(!is_accepted(Compression::Gzip, 1100));
    assert!(is_accepted(Compression::None, 1100));
}
