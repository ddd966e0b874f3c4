//! Checks every generated codec against bytes written by Kafka's own Java classes (see tests/interop/codecs).

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use bytes::Bytes;
use proptest::prelude::*;

use super::messages::{CODECS, group_records::ConsumerGroupMemberMetadataValue, metadata::MetadataRequest};
use super::{Chunk, DecodeError, Frame, Message, Reader};
use crate::disk::Disk;

/// The codec of one message type, in a form that fits into one list with the others.
pub struct MessageCodec {
    name: &'static str,
    versions: RangeInclusive<i16>,
    /// Encodes the default message at a version.
    encode_default: fn(i16) -> Vec<u8>,
    /// Decodes bytes at a version and encodes the result again.
    round_trip: fn(Bytes, i16) -> Result<Vec<u8>, DecodeError>,
}

impl MessageCodec {
    pub const fn new<M: Message + Default>(name: &'static str) -> Self {
        Self {
            name,
            versions: M::VERSIONS,
            encode_default: |version| encode(&M::default(), version),
            round_trip: |bytes, version| {
                let message = M::decode(&mut Reader::new(bytes), version)?;
                Ok(encode(&message, version))
            },
        }
    }
}

/// Defines `CODECS`. The generated `messages/mod.rs` calls this with every message.
macro_rules! define_codecs {
    ($($module:ident::$name:ident,)*) => {
        pub const CODECS: &[super::vectors::MessageCodec] =
            &[$(super::vectors::MessageCodec::new::<$module::$name>(stringify!($name))),*];
    };
}
pub(super) use define_codecs;

fn encode<M: Message>(message: &M, version: i16) -> Vec<u8> {
    let mut frame = Frame::default();
    message.write(&mut frame, M::form(version));

    let mut bytes = Vec::new();
    frame.into_chunks(|chunk| match chunk {
        Chunk::Bytes(part) => bytes.extend_from_slice(&part),
        Chunk::File(_) => panic!("a decoded message holds no file"),
    });
    bytes
}

/// Reads the committed vectors, or the file that `KBROKER_VECTORS` names.
fn read_vectors() -> String {
    let path = match std::env::var_os("KBROKER_VECTORS") {
        Some(path) => PathBuf::from(path),
        None => PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/interop/codecs/vectors.txt"),
    };
    String::from_utf8(Disk::default().read(&path).unwrap()).unwrap()
}

#[test]
fn every_message_has_the_bytes_of_kafkas_classes_at_every_version() {
    let mut covered = HashSet::new();
    for line in read_vectors().lines() {
        // A line reads `<name> <version> <default|random> <hex>`. A message without fields has no hex.
        let mut words = line.split(' ');
        let name = words.next().expect(line);
        let version = words.next().expect(line).parse().unwrap();
        let kind = words.next().expect(line);
        let java_hex = words.next().unwrap_or_default();

        let codec = CODECS.iter().find(|codec| codec.name == name).expect(line);
        let encoded = if kind == "default" {
            (codec.encode_default)(version)
        } else {
            (codec.round_trip)(hex::decode(java_hex).unwrap().into(), version).expect(line)
        };
        assert_eq!(hex::encode(encoded), java_hex, "{name} v{version} {kind}");
        covered.insert((codec.name, version));
    }

    for codec in CODECS {
        for version in codec.versions.clone() {
            assert!(covered.contains(&(codec.name, version)), "no vector of {} v{version}", codec.name);
        }
    }
}

#[test]
fn a_null_struct_in_a_tagged_field_is_a_zero() {
    let member = ConsumerGroupMemberMetadataValue { classic_member_metadata: None, ..Default::default() };
    let bytes = encode(&member, 0);
    assert!(bytes.ends_with(&[1, 0, 1, 0]), "one field, with tag 0 and one byte: {bytes:?}");
    assert_eq!(Message::decode(&mut Reader::new(bytes.into()), 0), Ok(member));
}

#[test]
fn a_count_is_checked_before_anything_is_allocated() {
    let decode_error = |bytes: Vec<u8>| MetadataRequest::decode(&mut Reader::new(bytes.into()), 1).unwrap_err();

    let count_without_elements = i32::MAX.to_be_bytes().to_vec();
    assert_eq!(decode_error(count_without_elements), DecodeError::Truncated);

    let million_empty_names = [&1_000_000_i32.to_be_bytes()[..], &vec![0; 2_000_000]].concat();
    assert_eq!(decode_error(million_empty_names), DecodeError::TooManyElements);
}

proptest! {
    #![proptest_config(crate::testing::seeded(2000))]

    #[test]
    fn random_bytes_are_refused_or_decode_to_something_stable(
        codec_index: prop::sample::Index,
        version in 0..20_i16,
        // Most bytes are small, so that lengths and counts often fit the input.
        random_bytes in prop::collection::vec(prop_oneof![4 => 0..3_u8, 1 => any::<u8>()], 0..120),
    ) {
        let codec = codec_index.get(CODECS);
        let version = version.clamp(*codec.versions.start(), *codec.versions.end());
        if let Ok(bytes) = (codec.round_trip)(random_bytes.into(), version) {
            prop_assert_eq!((codec.round_trip)(bytes.clone().into(), version), Ok(bytes));
        }
    }
}
