//! The state that results from Kafka's metadata records.

use std::collections::{BTreeMap, BTreeSet};

use super::metadata_log::FramedRecord;
use super::records::*;
use crate::export::records::{
    AccessControlEntryRecord, ClientQuotaRecord, ProducerIdsRecord, TopicRecord, UserScramCredentialRecord,
};
use crate::metadata::{Acl, Credential, QuotaEntity, QuotaRates};
use crate::protocol::{LeaderEpoch, Message, ProducerId, Str, Uuid};
use crate::settings::Overrides;
use crate::topics::name;

// These are Kafka's numbers for the kinds of resource that have settings.
pub(super) const TOPIC_RESOURCE: i8 = 2;
pub(super) const BROKER_RESOURCE: i8 = 4;
pub(super) const GROUP_RESOURCE: i8 = 32;

const REGISTER_BROKER: i16 = 0;
/// The records of these types mean nothing to a single node. They fence, change or unregister brokers (1, 7, 8, 17),
/// set feature levels (12), do nothing (20), track a migration from ZooKeeper (21), register or unregister controllers
/// (27, 29), and clear eligible leaders (28).
const IGNORED_RECORD_TYPES: [i16; 10] = [1, 7, 8, 12, 17, 20, 21, 27, 28, 29];

pub(super) struct KafkaPartition {
    pub replicas: Vec<i32>,
    leader_epoch: LeaderEpoch,
}

pub(super) struct KafkaTopic {
    pub name: Str,
    pub partitions: BTreeMap<i32, KafkaPartition>,
}

impl KafkaTopic {
    pub fn max_leader_epoch(&self) -> LeaderEpoch {
        self.partitions.values().map(|partition| partition.leader_epoch).fold(LeaderEpoch(0), LeaderEpoch::max)
    }
}

/// Something that has settings, such as a topic.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ConfigResource {
    pub resource_type: i8,
    pub name: Str,
}

#[derive(Default)]
pub(super) struct KafkaCluster {
    pub topics: BTreeMap<Uuid, KafkaTopic>,
    pub settings: BTreeMap<ConfigResource, Overrides>,
    /// The ACLs by their ids.
    pub acls: BTreeMap<Uuid, Acl>,
    pub quotas: BTreeMap<QuotaEntity, QuotaRates>,
    /// The SCRAM credentials, by user and mechanism.
    pub credentials: BTreeMap<(Str, i8), Credential>,
    pub delegation_token_ids: BTreeSet<Str>,
    pub next_producer_id: ProducerId,
    /// Whether a broker has ever run. None has in a directory that an export has just written.
    pub has_had_broker: bool,
}

impl KafkaCluster {
    /// Returns `None` if the record is unknown or malformed, or names a topic that does not exist.
    pub fn apply(&mut self, record: &FramedRecord) -> Option<()> {
        match record.record_type {
            TopicRecord::KEY => {
                let TopicRecord { name, topic_id } = record.decode()?;
                self.topics.insert(topic_id, KafkaTopic { name, partitions: BTreeMap::new() });
            }
            RemoveTopicRecord::KEY => {
                let RemoveTopicRecord { topic_id } = record.decode()?;
                let name = self.topics.remove(&topic_id)?.name;
                self.settings.remove(&ConfigResource { resource_type: TOPIC_RESOURCE, name });
            }
            PartitionRecord::KEY => {
                let PartitionRecord { topic_id, partition_id, replicas, leader_epoch, .. } = record.decode()?;
                let partition = KafkaPartition { replicas, leader_epoch };
                self.topics.get_mut(&topic_id)?.partitions.insert(partition_id, partition);
            }
            PartitionChangeRecord::KEY => self.change_partition(record.decode()?)?,
            ConfigRecord::KEY => self.change_setting(record.decode()?),
            ClientQuotaRecord::KEY => self.change_quota(record.decode()?),
            AccessControlEntryRecord::KEY => self.add_acl(record.decode()?),
            RemoveAccessControlEntryRecord::KEY => {
                self.acls.remove(&record.decode::<RemoveAccessControlEntryRecord>()?.id);
            }
            UserScramCredentialRecord::KEY => self.add_credential(record.decode()?),
            RemoveUserScramCredentialRecord::KEY => {
                let RemoveUserScramCredentialRecord { name, mechanism } = record.decode()?;
                self.credentials.remove(&(name, mechanism));
            }
            DelegationTokenRecord::KEY => {
                self.delegation_token_ids.insert(record.decode::<DelegationTokenRecord>()?.token_id);
            }
            RemoveDelegationTokenRecord::KEY => {
                self.delegation_token_ids.remove(&record.decode::<RemoveDelegationTokenRecord>()?.token_id);
            }
            ProducerIdsRecord::KEY => self.next_producer_id = record.decode::<ProducerIdsRecord>()?.next_producer_id,
            REGISTER_BROKER => self.has_had_broker = true,
            other if IGNORED_RECORD_TYPES.contains(&other) => {}
            _ => return None,
        }
        Some(())
    }

    fn change_partition(&mut self, change: PartitionChangeRecord) -> Option<()> {
        let partition = self.topics.get_mut(&change.topic_id)?.partitions.get_mut(&change.partition_id)?;
        if let Some(replicas) = change.replicas {
            partition.replicas = replicas;
        }
        if change.leader != NO_LEADER_CHANGE {
            partition.leader_epoch = LeaderEpoch(partition.leader_epoch.0.checked_add(1)?);
        }
        Some(())
    }

    fn change_setting(&mut self, record: ConfigRecord) {
        let resource = ConfigResource { resource_type: record.resource_type, name: record.resource_name };
        let overrides = self.settings.entry(resource).or_default();
        match record.value {
            Some(value) => overrides.insert(record.name.to_string(), value.to_string()),
            None => overrides.remove(&*record.name),
        };
    }

    fn change_quota(&mut self, record: ClientQuotaRecord) {
        let entity = record.entity.into_iter().map(|part| (part.entity_type, part.entity_name)).collect();
        let rates = self.quotas.entry(entity).or_default();
        if record.remove {
            rates.remove(&record.key);
        } else {
            rates.insert(record.key, record.value);
        }
    }

    fn add_acl(&mut self, record: AccessControlEntryRecord) {
        let acl = Acl {
            resource_type: record.resource_type,
            name: record.resource_name,
            pattern_type: record.pattern_type,
            principal: record.principal,
            host: record.host,
            operation: record.operation,
            permission: record.permission_type,
        };
        self.acls.insert(record.id, acl);
    }

    fn add_credential(&mut self, record: UserScramCredentialRecord) {
        let UserScramCredentialRecord { name, mechanism, salt, stored_key, server_key, iterations } = record;
        self.credentials.insert((name, mechanism), Credential { iterations, salt, stored_key, server_key });
    }

    /// Checks what the names of directories are made from. The error says what is wrong.
    pub fn check(&self) -> Result<(), String> {
        for topic in self.topics.values() {
            let count = topic.partitions.len() as i32;
            let has_all_partitions = count > 0 && topic.partitions.keys().copied().eq(0..count);
            if name::validate(&topic.name).is_err() || !has_all_partitions {
                return Err(format!("the topic {:?} has an invalid name, or lacks partitions", &*topic.name));
            }
        }
        Ok(())
    }

    /// Returns the settings that are set on the topic of this name.
    pub fn topic_settings(&self, name: &str) -> Overrides {
        let resource = ConfigResource { resource_type: TOPIC_RESOURCE, name: name.into() };
        self.settings.get(&resource).cloned().unwrap_or_default()
    }
}
