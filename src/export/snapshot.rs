//! Encodes the metadata snapshot at offset 0, as `kafka-storage.sh format --standalone` would write it. The snapshot
//! names the only voter, and holds the records that the controller writes to its log when it first becomes the leader.

use super::properties::{CONTROLLER_LISTENER, KafkaNode};
use super::records::*;
use crate::protocol::{LeaderEpoch, Message, Offset};
use crate::record::{BatchBuilder, BatchHeader, now_ms};

/// The directory of Kafka's metadata log.
pub(super) const METADATA_DIR: &str = "__cluster_metadata-0";
/// Kafka reads batches of up to 8 MiB, and a setting's value can have 32 KiB.
const RECORDS_PER_BATCH: usize = 100;
/// This `kraft.version` allows controllers to be added later.
const KRAFT_VERSION: i16 = 1;
const FRAME_VERSION: u8 = 1;
/// The size of the version with which `Message::to_value` begins.
const VERSION_PREFIX_BYTES: usize = 2;

/// A metadata record as Kafka stores it: the frame version, the record's type and version, and then its fields.
pub(super) struct FramedRecord(Vec<u8>);

impl FramedRecord {
    pub fn new<M: Message>(record: M) -> Self {
        let version = *M::VERSIONS.end();
        // The frame consists of three varints. Each is below 128, and so takes one byte.
        let frame = [FRAME_VERSION, M::KEY as u8, version as u8];
        let value = record.to_value(version);
        Self([&frame, &value[VERSION_PREFIX_BYTES..]].concat())
    }

    fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// Returns the snapshot's path within the log directory.
pub(super) fn path() -> String {
    let end_offset = 0;
    let epoch = 0;
    format!("{METADATA_DIR}/{end_offset:020}-{epoch:010}.checkpoint")
}

/// Returns the snapshot's content: a control batch with the header, the records, and a control batch with the footer.
pub(super) fn encode(node: &KafkaNode, records: &[FramedRecord]) -> Vec<u8> {
    let now = now_ms();
    let data_header =
        BatchHeader { leader_epoch: LeaderEpoch(0), base_timestamp: now, max_timestamp: now, ..BatchHeader::EMPTY };
    let control_header = BatchHeader { attributes: BatchHeader::CONTROL, ..data_header };

    let mut opening = BatchBuilder::with_header(control_header);
    push_control_record(&mut opening, SnapshotHeaderRecord { last_contained_log_timestamp: now });
    push_control_record(&mut opening, KRaftVersionRecord { kraft_version: KRAFT_VERSION });
    push_control_record(&mut opening, VotersRecord { voters: vec![voter(node)] });
    let mut batches = vec![opening];

    for chunk in records.chunks(RECORDS_PER_BATCH) {
        let mut batch = BatchBuilder::with_header(data_header);
        for record in chunk {
            batch.push(None, Some(record.as_bytes()));
        }
        batches.push(batch);
    }

    let mut closing = BatchBuilder::with_header(control_header);
    push_control_record(&mut closing, SnapshotFooterRecord {});
    batches.push(closing);

    concat_batches(batches)
}

/// Gives the batches consecutive offsets from 0, and returns their bytes.
fn concat_batches(batches: Vec<BatchBuilder>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut base_offset = Offset(0);
    for builder in batches {
        let batch = builder.finish();
        let header = BatchHeader { base_offset, ..batch.header };
        bytes.extend_from_slice(&header.to_bytes());
        bytes.extend_from_slice(&batch.payload);
        base_offset = header.next_offset();
    }
    bytes
}

fn push_control_record<M: Message>(batch: &mut BatchBuilder, record: M) {
    // The key is version 0 and the control type, each as a big-endian `i16`.
    let key = [0, 0, 0, M::KEY as u8];
    batch.push(Some(&key), Some(&record.to_value(0)));
}

fn voter(node: &KafkaNode) -> Voter {
    let endpoint = VoterEndpoint {
        name: CONTROLLER_LISTENER.into(),
        host: node.controller.host.as_str().into(),
        port: node.controller.port.cast_signed(),
    };
    Voter {
        voter_id: node.id,
        voter_directory_id: node.directory_id,
        endpoints: vec![endpoint],
        kraft_version_feature: VersionRange { min_supported_version: 0, max_supported_version: KRAFT_VERSION },
    }
}
