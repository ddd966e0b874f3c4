use std::io::Write;

use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use proptest::prelude::*;

use super::view::Record;
use super::*;
use crate::blocking::Blocking;
use crate::testing::{seeded, topic_settings};

type Owned = (Option<Vec<u8>>, Option<Vec<u8>>, i64);

fn builder(records: &[Owned]) -> BatchBuilder {
    let mut builder = BatchBuilder::like(BatchHeader {
        base_timestamp: 0,
        last_offset_delta: records.len() as i32 - 1,
        ..BatchHeader::EMPTY
    });
    for (index, (key, value, timestamp_delta)) in records.iter().enumerate() {
        let (key, value, timestamp_delta) = (key.as_deref(), value.as_deref(), *timestamp_delta);
        builder.copy(Record { offset_delta: index as i32, timestamp_delta, key, value, headers: b"\x02\x02h\x01" });
    }
    builder
}

fn contents(batch: &Batch<'_>) -> Vec<Owned> {
    let mut found = Vec::new();
    let own = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
    batch.for_each(|record| found.push((own(record.key), own(record.value), record.timestamp(&batch.header)))).unwrap();
    found
}

fn admitted(bytes: &[u8], settings: &[(&str, &str)], on: Blocking) -> Result<Batch<'static>, BatchError> {
    let batch = validate_batch(bytes, &ValidationRules { topic: &topic_settings(settings), now_ms: 1000 }, on)?.batch;
    Ok(Batch { header: batch.header, payload: batch.payload.into_owned().into() })
}

fn zeros(records: usize, size: usize) -> BatchBuilder {
    builder(&vec![(None, Some(vec![0; size]), 0); records])
}

fn lz4_framed(frame: FrameInfo) -> Vec<u8> {
    let mut batch = zeros(3, 200_000).finish();
    let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(&batch.payload).unwrap();
    batch.header.set_codec(Compression::Lz4);
    Batch::sealed(batch.header, encoder.finish().unwrap().into()).to_vec()
}

fn records() -> impl Strategy<Value = Vec<Owned>> {
    let bytes = || prop::option::of((any::<u8>(), prop_oneof![9 => 0..200_usize, 1 => 0..90_000_usize]));
    let fill = |bytes: Option<(u8, usize)>| bytes.map(|(byte, size)| vec![byte; size]);
    prop::collection::vec((bytes().prop_map(fill), bytes().prop_map(fill), 0..1_000_000_i64), 1..12)
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn records_survive_every_codec_and_get_a_true_maximum_timestamp(records in records(), from in 0..5_usize, to in 0..6_usize) {
        let sent = builder(&records).compress(Compression::ALL[from], &topic_settings(&[])).unwrap().to_vec();
        let target = ["uncompressed", "gzip", "snappy", "lz4", "zstd", "producer"][to];
        let stored = admitted(&sent, &[("compression.type", target)], Blocking::Allowed).unwrap().to_vec();
        let stored = Batch::parse(&stored).unwrap();
        prop_assert_eq!(stored.header.codec(), Ok(*Compression::ALL.get(to).unwrap_or(&Compression::ALL[from])));
        prop_assert_eq!(Some(stored.header.max_timestamp), records.iter().map(|record| record.2).max());
        prop_assert_eq!(contents(&stored), records);
    }

    #[test]
    fn a_mangled_payload_is_refused_or_readable(
        records in records(), codec in 0..5_usize, at: prop::sample::Index, byte: u8, cut: bool,
    ) {
        let batch = builder(&records).compress(Compression::ALL[codec], &topic_settings(&[])).unwrap();
        let (mut payload, at) = (batch.payload.to_vec(), at.index(batch.payload.len()));
        if cut { payload.truncate(at) } else { payload[at] = byte }
        if let Ok(stored) = admitted(&Batch::sealed(batch.header, payload.into()).to_vec(), &[], Blocking::Allowed) {
            prop_assert!(!cut);
            prop_assert_eq!(contents(&stored).len(), records.len());
        }
    }
}

#[test]
fn a_batch_that_inflates_far_leaves_the_worker_and_one_that_inflates_too_far_is_refused() {
    let compressed =
        |builder: BatchBuilder| builder.compress(Compression::Zstd, &topic_settings(&[])).unwrap().to_vec();
    let large = compressed(zeros(5, 1 << 20));
    assert_eq!(admitted(&large, &[], Blocking::Forbidden).unwrap_err(), BatchError::WouldBlock);
    assert_eq!(admitted(&large, &[], Blocking::Allowed).unwrap().header.count, 5);
    for bomb in [zeros(65, 1 << 20), zeros(1, 65 << 20)] {
        assert_eq!(
            admitted(&compressed(bomb), &[], Blocking::Allowed).unwrap_err(),
            BatchError::InflatesTooFar { limit: 64 << 20 }
        );
    }
}

#[test]
fn lz4_frames_may_have_any_block_size_and_checksums_but_no_linked_blocks() {
    let size = zeros(3, 200_000).finish().payload.len() as u64;
    let checked = FrameInfo::new().block_checksums(true).content_checksum(true).content_size(Some(size));
    for block_size in [BlockSize::Max64KB, BlockSize::Max256KB, BlockSize::Max4MB] {
        let batch = admitted(&lz4_framed(checked.clone().block_size(block_size)), &[], Blocking::Forbidden).unwrap();
        assert_eq!(contents(&batch).len(), 3);
    }
    let linked = lz4_framed(FrameInfo::new().block_mode(BlockMode::Linked));
    assert!(matches!(admitted(&linked, &[], Blocking::Forbidden), Err(BatchError::Invalid(_))));
}

#[test]
fn a_true_batch_is_stored_without_a_copy() {
    let mut builder = BatchBuilder::new(5);
    builder.push(None, Some(b"value"));
    let sent = builder.finish().to_vec();
    let batch =
        validate_batch(&sent, &ValidationRules { topic: &topic_settings(&[]), now_ms: 1000 }, Blocking::Forbidden)
            .unwrap()
            .batch;
    assert_eq!(batch.payload.as_ptr(), sent[HEADER_BYTES..].as_ptr());
}

#[test]
fn the_limit_on_a_records_inflated_size_binds_only_compressed_batches() {
    let verdicts =
        [(Compression::Gzip, 900), (Compression::Gzip, 1100), (Compression::None, 1100)].map(|(codec, size)| {
            let sent = zeros(3, size).compress(codec, &topic_settings(&[])).unwrap().to_vec();
            admitted(&sent, &[("max.decompressed.message.bytes", "1000")], Blocking::Forbidden).is_ok()
        });
    assert_eq!(verdicts, [true, false, true]);
}
