//! Checks every generated codec against bytes written by Kafka's own Java classes (see tests/interop/codecs).

use std::collections::HashSet;
use std::path::PathBuf;

use bytes::Bytes;
use proptest::prelude::*;

use super::messages::{CODECS, group_records::ConsumerGroupMemberMetadataValue, metadata::MetadataRequest};
use super::{Chunk, DecodeError, Frame, Message, Reader};
use crate::disk::Disk;

pub struct Codec {
    pub name: &'static str,
    pub versions: std::ops::RangeInclusive<i16>,
    pub default: fn(i16) -> Vec<u8>,
    pub round_trip: fn(Bytes, i16) -> Result<Vec<u8>, DecodeError>,
}

fn encode<M: Message>(message: &M, version: i16) -> Vec<u8> {
    let (mut frame, mut bytes) = (Frame::default(), Vec::new());
    message.write(&mut frame, M::form(version));
    frame.into_chunks(|chunk| match chunk {
        Chunk::Bytes(part) => bytes.extend_from_slice(&part),
        Chunk::File(_) => panic!("a decoded message holds no file"),
    });
    bytes
}

pub const fn codec<M: Message + Default>(name: &'static str) -> Codec {
    Codec {
        name,
        versions: M::VERSIONS,
        default: |version| encode(&M::default(), version),
        round_trip: |bytes, version| Ok(encode(&M::decode(&mut Reader::new(bytes), version)?, version)),
    }
}

macro_rules! listed {
    ($($module:ident::$name:ident,)*) => {
        pub const CODECS: &[super::vectors::Codec] = &[$(super::vectors::codec::<$module::$name>(stringify!($name))),*];
    };
}
pub(super) use listed;

#[test]
fn every_message_has_the_bytes_of_kafkas_classes_at_every_version() {
    let committed = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/interop/codecs/vectors.txt");
    let path = std::env::var_os("KBROKER_VECTORS").map_or(committed, PathBuf::from);
    let text = String::from_utf8(Disk::default().read(&path).unwrap()).unwrap();
    let mut seen = HashSet::new();
    for line in text.lines() {
        let words: Vec<_> = line.split(' ').collect();
        let codec = CODECS.iter().find(|codec| codec.name == words[0]).expect(line);
        let (version, java) = (words[1].parse().unwrap(), words.get(3).copied().unwrap_or_default());
        let ours = match words[2] {
            "default" => (codec.default)(version),
            _ => (codec.round_trip)(hex::decode(java).unwrap().into(), version).expect(line),
        };
        assert_eq!(hex::encode(ours), java, "{} v{version} {}", codec.name, words[2]);
        seen.insert((codec.name, version));
    }
    for codec in CODECS {
        for version in codec.versions.clone() {
            assert!(seen.contains(&(codec.name, version)), "no vector of {} v{version}", codec.name);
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
    let decode = |bytes: Vec<u8>| MetadataRequest::decode(&mut Reader::new(bytes.into()), 1).unwrap_err();
    assert_eq!(decode(i32::MAX.to_be_bytes().to_vec()), DecodeError::Truncated);
    let million_empty_names = [&1_000_000_i32.to_be_bytes()[..], &vec![0; 2_000_000]].concat();
    assert_eq!(decode(million_empty_names), DecodeError::TooManyElements);
}

proptest! {
    #![proptest_config(crate::testing::seeded(2000))]

    #[test]
    fn noise_is_refused_or_decodes_to_something_stable(
        pick: prop::sample::Index,
        version in 0..20_i16,
        noise in prop::collection::vec(prop_oneof![4 => 0..3_u8, 1 => any::<u8>()], 0..120),
    ) {
        let codec = pick.get(CODECS);
        let version = version.clamp(*codec.versions.start(), *codec.versions.end());
        if let Ok(bytes) = (codec.round_trip)(noise.into(), version) {
            prop_assert_eq!((codec.round_trip)(bytes.clone().into(), version), Ok(bytes));
        }
    }
}
