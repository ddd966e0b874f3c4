//! The batch validator. The first byte picks a codec and how much the harness puts right, so that inputs get past the
//! CRC, into the decompressors, and through them to the records.

#![no_main]

use std::sync::LazyLock;

use kbroker::unstable::BatchChecker;

const HEADER_BYTES: usize = 61;
static CHECKER: LazyLock<BatchChecker> = LazyLock::new(|| BatchChecker::new().unwrap());

fn sealed(header: &[u8], payload: &[u8]) -> Vec<u8> {
    let mut batch = [header, payload].concat();
    let length = batch.len() as u32 - 12;
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    let crc = crc32c::crc32c(&batch[21..]);
    batch[17..21].copy_from_slice(&crc.to_be_bytes());
    batch
}

fn header(codec: u8, count: u8) -> [u8; HEADER_BYTES] {
    let mut header = [0; HEADER_BYTES];
    (header[16], header[22], header[26], header[60]) = (2, codec, count - 1, count);
    header[43..57].fill(0xff);
    header
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, rest)) = input.split_first() else { return };
    let (codec, count) = ((choice & 7) % 5, 1 + (choice >> 6));
    let check = |codec, payload: &[u8]| CHECKER.check(&sealed(&header(codec, count), payload)).ok();
    match (choice >> 3) & 7 {
        0 => drop(CHECKER.check(rest)),
        1 => drop(rest.split_at_checked(HEADER_BYTES).map(|(header, payload)| CHECKER.check(&sealed(header, payload)))),
        2 | 3 => assert!(check(codec, rest).is_none_or(|counted| counted == i32::from(count))),
        // Compression changes no verdict.
        4 | 5 => assert_eq!(check(codec, &CHECKER.compress(codec, rest)), check(0, rest)),
        _ => {
            let Some((&[position, mask], records)) = rest.split_first_chunk() else { return };
            let mut payload = CHECKER.compress(codec, records);
            let position = usize::from(position) % payload.len().max(1);
            payload.iter_mut().skip(position).take(1).for_each(|byte| *byte ^= mask);
            assert!(check(codec, &payload).is_none_or(|counted| counted == i32::from(count)));
        }
    }
});
