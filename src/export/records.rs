//! The records of Kafka's metadata log that an export writes, laid out as in the schemas in Kafka's jars. An import reads
//! most of them too.

use bytes::Bytes;

use crate::protocol::schema::*;

messages! {
    pub message TopicRecord [0..=0] flexible[0..] key[2] {
        name: Str [0..];
        topic_id: Uuid [0..];
    }
    pub message PartitionRecord [1..=1] flexible[0..] key[3] {
        partition_id: i32 [0..];
        topic_id: Uuid [0..];
        replicas: Vec<i32> [0..];
        isr: Vec<i32> [0..];
        removing_replicas: Vec<i32> [0..];
        adding_replicas: Vec<i32> [0..];
        leader: i32 [0..];
        leader_epoch: LeaderEpoch [0..];
        partition_epoch: i32 [0..];
        directories: Vec<Uuid> [1..];
    }
    pub message ConfigRecord [0..=0] flexible[0..] key[4] {
        resource_type: i8 [0..];
        resource_name: Str [0..];
        name: Str [0..];
        value: Str [0..];
    }
    pub message UserScramCredentialRecord [0..=0] flexible[0..] key[11] {
        name: Str [0..];
        mechanism: i8 [0..];
        salt: Bytes [0..];
        stored_key: Bytes [0..];
        server_key: Bytes [0..];
        iterations: i32 [0..];
    }
    pub message FeatureLevelRecord [0..=0] flexible[0..] key[12] {
        name: Str [0..];
        feature_level: i16 [0..];
    }
    pub message ClientQuotaRecord [0..=0] flexible[0..] key[14] {
        entity: Vec<EntityData> [0..];
        key: Str [0..];
        value: f64 [0..];
        remove: bool [0..];
    }
    pub struct EntityData {
        entity_type: Str [0..];
        entity_name: Option<Str> [0..] null[0..];
    }
    pub message ProducerIdsRecord [0..=0] flexible[0..] key[15] {
        broker_id: i32 [0..];
        broker_epoch: i64 [0..];
        next_producer_id: ProducerId [0..];
    }
    pub message AccessControlEntryRecord [0..=0] flexible[0..] key[18] {
        id: Uuid [0..];
        resource_type: i8 [0..];
        resource_name: Str [0..];
        pattern_type: i8 [0..];
        principal: Str [0..];
        host: Str [0..];
        operation: i8 [0..];
        permission_type: i8 [0..];
    }
}

// These are control records, so `key` is the control type. Kafka's schemas begin with a version field, which is left
// out here because `to_value` writes it.
messages! {
    pub message SnapshotHeaderRecord [0..=0] flexible[0..] key[3] {
        last_contained_log_timestamp: i64 [0..];
    }
    pub message SnapshotFooterRecord [0..=0] flexible[0..] key[4] {}
    pub message KRaftVersionRecord [0..=0] flexible[0..] key[5] {
        kraft_version: i16 [0..];
    }
    pub message VotersRecord [0..=0] flexible[0..] key[6] {
        voters: Vec<Voter> [0..];
    }
    pub struct Voter {
        voter_id: i32 [0..];
        voter_directory_id: Uuid [0..];
        endpoints: Vec<VoterEndpoint> [0..];
        kraft_version_feature: VersionRange [0..];
    }
    pub struct VoterEndpoint {
        name: Str [0..];
        host: Str [0..];
        /// The port is a `u16` on the wire, and this field holds the same bits.
        port: i16 [0..];
    }
    pub struct VersionRange {
        min_supported_version: i16 [0..];
        max_supported_version: i16 [0..];
    }
}
