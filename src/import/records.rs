//! The records of Kafka that an import reads and an export does not write, or writes in fewer versions. They are laid
//! out as in the schemas in Kafka's jars, but without the tagged fields that an import has no use for.

use crate::protocol::messages::share_records::StateBatch;
use crate::protocol::schema::*;

/// In a `PartitionChangeRecord`, this leader means that there was no election.
pub const NO_LEADER_CHANGE: i32 = -2;

// These are records of the metadata log.
messages! {
    pub message PartitionRecord [0..=2] flexible[0..] key[3] {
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
        /// Null removes the setting.
        value: Option<Str> [0..] null[0..];
    }
    pub message PartitionChangeRecord [0..=2] flexible[0..] key[5] {
        partition_id: i32 [0..];
        topic_id: Uuid [0..];
        leader: i32 [0..] tag[1] = NO_LEADER_CHANGE;
        replicas: Option<Vec<i32>> [0..] null[0..] tag[2];
    }
    pub message RemoveTopicRecord [0..=0] flexible[0..] key[9] {
        topic_id: Uuid [0..];
    }
    pub message DelegationTokenRecord [0..=0] flexible[0..] key[10] {
        owner: Str [0..];
        requester: Str [0..];
        renewers: Vec<Str> [0..];
        issue_timestamp: i64 [0..];
        max_timestamp: i64 [0..];
        expiration_timestamp: i64 [0..];
        token_id: Str [0..];
    }
    pub message RemoveAccessControlEntryRecord [0..=0] flexible[0..] key[19] {
        id: Uuid [0..];
    }
    pub message RemoveUserScramCredentialRecord [0..=0] flexible[0..] key[22] {
        name: Str [0..];
        mechanism: i8 [0..];
    }
    pub message RemoveDelegationTokenRecord [0..=0] flexible[0..] key[26] {
        token_id: Str [0..];
    }
}

// These are records of `__share_group_state` and of `__consumer_offsets`.
messages! {
    pub message ShareUpdateKey [0..=0] key[1] {
        group_id: Str [0..];
        topic_id: Uuid [0..];
        partition: i32 [0..];
    }
    pub message ShareUpdateValue [0..=0] flexible[0..] {
        snapshot_epoch: i32 [0..];
        leader_epoch: LeaderEpoch [0..];
        start_offset: Offset [0..];
        delivery_complete_count: i32 [0..] tag[0] = -1;
        state_batches: Vec<StateBatch> [0..];
    }
    pub message StreamsGroupMetadataKey [0..=0] key[17] {
        group_id: Str [0..];
    }
}

// This is the content of a `.snapshot` file, after its version.
messages! {
    pub message ProducerSnapshot [1..=1] {
        /// The CRC-32C of the rest of the file.
        crc: u32 [1..];
        entries: Vec<ProducerEntry> [1..];
    }
    pub struct ProducerEntry {
        producer_id: ProducerId [1..];
        epoch: i16 [1..];
        last_sequence: i32 [1..];
        /// The last offset of the producer's last batch of records, or -1 if it has none under its epoch.
        last_offset: Offset [1..];
        offset_delta: i32 [1..];
        timestamp: i64 [1..];
        coordinator_epoch: i32 [1..];
        current_txn_first_offset: Offset [1..];
    }
}
