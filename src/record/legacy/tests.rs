//! Tests of the conversion of message formats 0 and 1.

use bytes::BufMut;
use proptest::prelude::*;

use super::*;
use crate::testing::{seeded, topic_settings};

const OLD_CODECS: [Compression; 3] = [Compression::Gzip, Compression::Snappy, Compression::Lz4];
const LZ4_HEADER_CHECKSUM_POSITION: usize = 6;

#[derive(Clone, Debug, PartialEq)]
struct Message {
    offset: i64,
    timestamp: i64,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
}

/// Returns a message with a key, a tombstone and an empty one, with gaps between their offsets.
fn compacted_messages(magic: u8, first_offset: i64) -> Vec<Message> {
    let message = |delta: i64, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>| Message {
        offset: first_offset + delta,
        timestamp: if magic == 0 { NO_TIMESTAMP } else { timestamp },
        key: key.map(<[u8]>::to_vec),
        value: value.map(<[u8]>::to_vec),
    };
    vec![message(0, 50, Some(b"k"), Some(&[7; 200])), message(3, 90, Some(b"k"), None), message(4, 10, None, Some(b""))]
}

fn encode(magic: u8, attributes: u8, message: &Message) -> Vec<u8> {
    let mut body = vec![magic, attributes];
    if magic == 1 {
        body.put_i64(message.timestamp);
    }
    for field in [&message.key, &message.value] {
        body.put_i32(field.as_ref().map_or(NULL_LENGTH, |bytes| bytes.len() as i32));
        body.put_slice(field.as_deref().unwrap_or_default());
    }
    let mut crc = Crc::new();
    crc.update(&body);

    let mut bytes = Vec::new();
    bytes.put_i64(message.offset);
    bytes.put_u32(4 + body.len() as u32);
    bytes.put_u32(crc.sum());
    bytes.put_slice(&body);
    bytes
}

fn encode_all(magic: u8, messages: &[Message]) -> Vec<u8> {
    messages.iter().flat_map(|message| encode(magic, 0, message)).collect()
}

/// Returns a wrapper with the timestamp 777.
fn wrap(magic: u8, codec: Compression, flags: u8, offset: i64, message_set: Vec<u8>) -> Vec<u8> {
    let mut value = codec.compress(message_set, &topic_settings(&[])).unwrap();
    if magic == 0 && codec == Compression::Lz4 {
        value[LZ4_HEADER_CHECKSUM_POSITION] ^= 0xff;
    }
    encode(magic, codec as u8 | flags, &Message { offset, timestamp: 777, key: None, value: Some(value) })
}

fn convert(bytes: &[u8]) -> Result<Option<ConvertedBatch>, BatchError> {
    convert_legacy_messages(bytes, Offset::MAX, &topic_settings(&[]), WorkClass::Ordinary)
}

/// Returns the records as a consumer reads them from the stored batch.
fn messages_of(converted: &ConvertedBatch) -> Vec<Message> {
    let stored = converted.batch.to_vec();
    let batch = Batch::parse(&stored).unwrap();
    let mut messages = Vec::new();
    let outcome = batch.for_each_record(|record| {
        messages.push(Message {
            offset: record.offset(&batch.header).0,
            timestamp: record.timestamp(&batch.header),
            key: record.key.map(<[u8]>::to_vec),
            value: record.value.map(<[u8]>::to_vec),
        });
    });
    outcome.unwrap();
    assert_eq!(Some(batch.header.last_offset().0), messages.last().map(|last| last.offset));
    assert_eq!(Some(batch.header.max_timestamp), messages.iter().map(|message| message.timestamp).max());
    messages
}

#[test]
fn plain_messages_are_gathered_up_to_one_that_is_cut_off_or_past_the_end() {
    for magic in [0, 1] {
        let messages = compacted_messages(magic, 100);
        let bytes = encode_all(magic, &messages);
        let whole = convert(&bytes).unwrap().unwrap();
        assert_eq!(messages_of(&whole), messages);
        assert_eq!(whole.legacy_bytes, bytes.len());

        let cut_off = &bytes[..bytes.len() - 1];
        let converted = convert(cut_off).unwrap().unwrap();
        assert_eq!(messages_of(&converted), messages[..2]);
        assert!(convert(&cut_off[converted.legacy_bytes..]).unwrap().is_none());

        let converted = convert_legacy_messages(&bytes, Offset(103), &topic_settings(&[]), WorkClass::Ordinary);
        assert_eq!(messages_of(&converted.unwrap().unwrap()), messages[..1]);
    }
}

#[test]
fn the_offsets_inside_a_wrapper_are_absolute_in_format_0_and_relative_in_format_1() {
    for codec in OLD_CODECS {
        for (magic, first_stored_offset) in [(0, 100), (1, 0), (1, 2)] {
            let message_set = encode_all(magic, &compacted_messages(magic, first_stored_offset));
            let converted = convert(&wrap(magic, codec, 0, 104, message_set)).unwrap().unwrap();
            assert_eq!(messages_of(&converted), compacted_messages(magic, 100));
            assert_eq!(converted.batch.header.codec(), Ok(codec));
        }
    }
}

#[test]
fn the_wrappers_that_kafka_python_writes_are_read() {
    let lz4_in_format_0 = "00000000000000080000004f729b9b470003ffffffff0000004104224d1860401a3200000012000100910700\
        000011165764b10f0081016b0000000276300d00300000081d0040615054270d009000016b00000002763100000000";
    let snappy_in_format_1 = "00000000000000080000006296dae5e401020000000000000000ffffffff0000004c82534e415050590000\
        00000100000001000000384a00001901141934ae7dfe010d103003e8000000016b0000000276300d14011c1019d80c010701090101\
        3003e9000000016b000000027631";
    for (wrapper, timestamps) in [(lz4_in_format_0, [NO_TIMESTAMP; 2]), (snappy_in_format_1, [1000, 1001])] {
        let converted = convert(&hex::decode(wrapper).unwrap()).unwrap().unwrap();
        let expected = [0, 1].map(|index| Message {
            offset: 7 + index as i64,
            timestamp: timestamps[index],
            key: Some("k".into()),
            value: Some(format!("v{index}").into()),
        });
        assert_eq!(messages_of(&converted), expected);
    }
}

#[test]
fn a_log_append_time_is_kept_and_counts_for_all_messages_of_a_wrapper() {
    let messages = compacted_messages(1, 0);
    let wrapper = wrap(1, Compression::Gzip, LOG_APPEND_TIME, 4, encode_all(1, &messages));
    let converted = convert(&wrapper).unwrap().unwrap();
    assert!(converted.batch.header.has_flag(BatchHeader::LOG_APPEND_TIME));
    assert!(messages_of(&converted).iter().all(|message| message.timestamp == 777));

    let plain: Vec<u8> = messages.iter().flat_map(|message| encode(1, LOG_APPEND_TIME, message)).collect();
    let converted = convert(&plain).unwrap().unwrap();
    assert!(converted.batch.header.has_flag(BatchHeader::LOG_APPEND_TIME));
    assert_eq!(messages_of(&converted), messages[..1]);
}

#[test]
fn damaged_and_malformed_messages_are_refused() {
    let mut messages = compacted_messages(1, 0);
    let mut damaged = encode_all(1, &messages);
    damaged[100] ^= 1;
    assert_eq!(convert(&damaged).unwrap_err(), WRONG_CRC);
    assert_eq!(convert(&wrap(1, Compression::Gzip, 0, 4, damaged)).unwrap_err(), WRONG_CRC);

    let wrapper = wrap(1, Compression::Gzip, 0, 4, encode_all(1, &messages));
    assert!(convert(&wrap(1, Compression::Gzip, 0, 4, wrapper)).is_err());
    assert!(convert(&wrap(1, Compression::Gzip, 0, 4, Vec::new())).is_err());
    assert_eq!(convert(&wrap(1, Compression::Gzip, 0, 3, encode_all(1, &messages))).unwrap_err(), WRONG_OFFSETS);
    messages.swap(0, 1);
    assert_eq!(convert(&wrap(1, Compression::Gzip, 0, 4, encode_all(1, &messages))).unwrap_err(), WRONG_OFFSETS);
}

#[test]
fn a_wrapper_that_inflates_much_needs_the_class_of_large_work() {
    let message = Message { offset: 0, timestamp: 0, key: None, value: Some(vec![0; 20 << 20]) };
    let wrapper = wrap(1, Compression::Lz4, 0, 0, encode(1, 0, &message));
    assert_eq!(convert(&wrapper).unwrap_err(), BatchError::WouldBlock);

    let converted = convert_legacy_messages(&wrapper, Offset::MAX, &topic_settings(&[]), WorkClass::Large);
    assert!(messages_of(&converted.unwrap().unwrap()) == [message]);
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_changed_byte_inside_a_wrapper_gives_an_error_or_a_readable_batch(position: usize, byte: u8) {
        let mut message_set = encode_all(1, &compacted_messages(1, 0));
        let position = position % message_set.len();
        message_set[position] = byte;
        if let Ok(Some(converted)) = convert(&wrap(1, Compression::Snappy, 0, 104, message_set)) {
            prop_assert_eq!(messages_of(&converted).len(), 3);
        }
    }
}
