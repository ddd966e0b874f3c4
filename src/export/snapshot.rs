//! The snapshot at offset 0, which `kafka-storage.sh format --standalone` would write. It names the one voter, and holds
//! the records that the controller writes to its log when it first leads.

use super::properties::{CONTROLLER, Node};
use super::records::*;
use crate::protocol::{LeaderEpoch, Message, Offset};
use crate::record::{BatchBuilder, BatchHeader, now_ms};

pub(super) const DIR: &str = "__cluster_metadata-0";
/// Kafka reads batches of up to 8 MiB, and a setting's value can have 32 KiB.
const RECORDS_PER_BATCH: usize = 100;
/// The one under which controllers can be added later.
const KRAFT_VERSION: i16 = 1;
const FRAME_VERSION: u8 = 1;

/// A metadata record as it is stored.
pub(super) struct Framed(Vec<u8>);

impl Framed {
    pub fn of<M: Message>(record: M) -> Self {
        let version = *M::VERSIONS.end();
        // Three varints, each below 128, take the place of the version that `to_value` begins with.
        Self([&[FRAME_VERSION, M::KEY as u8, version as u8], &record.to_value(version)[2..]].concat())
    }
}

pub(super) fn path() -> String {
    format!("{DIR}/{:020}-{:010}.checkpoint", 0, 0)
}

pub(super) fn encode(node: &Node, records: &[Framed]) -> Vec<u8> {
    let now = now_ms();
    let blank =
        BatchHeader { leader_epoch: LeaderEpoch(0), base_timestamp: now, max_timestamp: now, ..BatchHeader::EMPTY };
    let [mut opening, mut closing] =
        [(); 2].map(|()| BatchBuilder::like(BatchHeader { attributes: BatchHeader::CONTROL, ..blank }));
    push_control(&mut opening, SnapshotHeaderRecord { last_contained_log_timestamp: now });
    push_control(&mut opening, KRaftVersionRecord { kraft_version: KRAFT_VERSION });
    push_control(&mut opening, VotersRecord { voters: vec![voter(node)] });
    push_control(&mut closing, SnapshotFooterRecord {});
    let body = records.chunks(RECORDS_PER_BATCH).map(|chunk| {
        let mut builder = BatchBuilder::like(blank);
        chunk.iter().for_each(|record| builder.push(None, Some(&record.0)));
        builder
    });
    let (mut bytes, mut base_offset) = (Vec::new(), Offset(0));
    for batch in [opening].into_iter().chain(body).chain([closing]).map(BatchBuilder::finish) {
        let header = BatchHeader { base_offset, ..batch.header };
        bytes.extend_from_slice(&header.to_bytes());
        bytes.extend_from_slice(&batch.payload);
        base_offset = header.next_offset();
    }
    bytes
}

fn push_control<M: Message>(batch: &mut BatchBuilder, record: M) {
    batch.push(Some(&[0, 0, 0, M::KEY as u8]), Some(&record.to_value(0)));
}

fn voter(node: &Node) -> Voter {
    let (host, port) = (node.controller.host.as_str().into(), node.controller.port.cast_signed());
    Voter {
        voter_id: node.id,
        voter_directory_id: node.directory,
        endpoints: vec![VoterEndpoint { name: CONTROLLER.into(), host, port }],
        kraft_version_feature: VersionRange { min_supported_version: 0, max_supported_version: KRAFT_VERSION },
    }
}
