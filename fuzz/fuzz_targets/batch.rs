//! Fuzzes the validation of batches.
//!
//! Random bytes would rarely get past the CRC, into the decompressors, and through them to the records. The input's
//! first byte therefore says how much of a valid batch the harness builds around the other bytes. Its bits 0 to 2 pick
//! the codec, bits 3 to 5 the mode, and bits 6 and 7 the number of records that the header declares.

#![no_main]

use std::ops::Range;
use std::sync::LazyLock;

use kbroker::unstable::BatchChecker;

// The positions of the fields in a batch's header.
const LENGTH: Range<usize> = 8..12;
const MAGIC: usize = 16;
const CRC: Range<usize> = 17..21;
const ATTRIBUTES: Range<usize> = 21..23;
const LAST_OFFSET_DELTA: Range<usize> = 23..27;
/// The producer's id and epoch, and the base sequence.
const PRODUCER_FIELDS: Range<usize> = 43..57;
const RECORD_COUNT: Range<usize> = 57..61;
const HEADER_BYTES: usize = 61;

const CODECS: u8 = 5;
const NO_COMPRESSION: u8 = 0;

static CHECKER: LazyLock<BatchChecker> = LazyLock::new(|| BatchChecker::new().unwrap());

/// Joins a header and a payload, and sets the length and the CRC to match.
fn build_batch(header: &[u8], payload: &[u8]) -> Vec<u8> {
    let mut batch = [header, payload].concat();
    let length = (batch.len() - LENGTH.end) as u32;
    batch[LENGTH].copy_from_slice(&length.to_be_bytes());
    let crc = crc32c::crc32c(&batch[CRC.end..]);
    batch[CRC].copy_from_slice(&crc.to_be_bytes());
    batch
}

/// Returns a header that is valid except for its length and its CRC.
fn build_header(codec: u8, record_count: i32) -> [u8; HEADER_BYTES] {
    let mut header = [0; HEADER_BYTES];
    header[MAGIC] = 2;
    header[ATTRIBUTES].copy_from_slice(&i16::from(codec).to_be_bytes());
    header[LAST_OFFSET_DELTA].copy_from_slice(&(record_count - 1).to_be_bytes());
    // A batch without a producer has -1 in all of these fields.
    header[PRODUCER_FIELDS].fill(0xff);
    header[RECORD_COUNT].copy_from_slice(&record_count.to_be_bytes());
    header
}

/// Validates a payload under a valid header, and returns whether it is accepted.
fn check_payload(codec: u8, record_count: i32, payload: &[u8]) -> bool {
    let batch = build_batch(&build_header(codec, record_count), payload);
    let Ok(accepted_records) = CHECKER.check(&batch) else { return false };
    assert_eq!(accepted_records, record_count);
    true
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&selector, rest)) = input.split_first() else { return };
    let codec = (selector & 0b111) % CODECS;
    let mode = (selector >> 3) & 0b111;
    let record_count = 1 + i32::from(selector >> 6);

    match mode {
        // The input is a whole batch. Any result will do, as long as nothing panics.
        0 => {
            let _ = CHECKER.check(rest);
        }
        // The input is a whole batch, whose length and CRC are corrected.
        1 => {
            let Some((header, payload)) = rest.split_at_checked(HEADER_BYTES) else { return };
            let _ = CHECKER.check(&build_batch(header, payload));
        }
        // The input is the compressed payload.
        2 | 3 => {
            check_payload(codec, record_count, rest);
        }
        // The input is the records. Compressing them must not change whether they are accepted.
        4 | 5 => {
            let compressed = CHECKER.compress(codec, rest);
            let accepted_compressed = check_payload(codec, record_count, &compressed);
            let accepted_uncompressed = check_payload(NO_COMPRESSION, record_count, rest);
            assert_eq!(accepted_compressed, accepted_uncompressed);
        }
        // The input is a position, a mask and the records. The mask damages one byte of the compressed records.
        _ => {
            let Some((&[position, mask], records)) = rest.split_first_chunk() else { return };
            let mut payload = CHECKER.compress(codec, records);
            if !payload.is_empty() {
                let position = usize::from(position) % payload.len();
                payload[position] ^= mask;
            }
            check_payload(codec, record_count, &payload);
        }
    }
});
