//! Translates Kafka's metadata into the records of kbroker's metadata log. What has no place there gets a notice.

use std::collections::HashSet;

use super::cluster::{BROKER_RESOURCE, ConfigResource, GROUP_RESOURCE, KafkaCluster, KafkaTopic, TOPIC_RESOURCE};
use super::partition::ImportedPartition;
use crate::metadata::{MetadataRecord, SettingOverride, SettingsOwner, TopicValue};
use crate::protocol::{LeaderEpoch, Offset};
use crate::settings::{DynamicOverrides, DynamicScope, Overrides, Settings};
use crate::topics::name::{SHARE_GROUP_STATE, is_internal};

pub(super) struct Translation<'a> {
    pub cluster: &'a KafkaCluster,
    /// The id of Kafka's node.
    pub node_id: i32,
    /// The settings that the broker is going to run with.
    pub settings: &'a Settings,
    pub notices: &'a mut Vec<String>,
}

impl Translation<'_> {
    pub fn metadata_records(mut self, partitions: &[ImportedPartition]) -> Vec<MetadataRecord> {
        let cluster = self.cluster;
        let mut records = vec![MetadataRecord::ProducerIdsBelow(cluster.next_producer_id)];
        self.push_broker_and_group_settings(&mut records);

        let unclean_topics: HashSet<_> = partitions
            .iter()
            .filter(|partition| cluster.has_had_broker && !partition.stopped_cleanly())
            .map(|partition| partition.id.topic_id)
            .collect();
        for (id, topic) in &cluster.topics {
            let value = self.topic_value(topic, unclean_topics.contains(id));
            records.push(MetadataRecord::Topic(*id, Some(value)));
        }
        for partition in partitions.iter().filter(|partition| partition.log_start_offset() > Offset(0)) {
            records.push(MetadataRecord::LogStart(partition.id, Some(partition.log_start_offset())));
        }

        for acl in cluster.acls.values() {
            records.push(MetadataRecord::Acl(acl.clone(), true));
        }
        for ((user, mechanism), credential) in &cluster.credentials {
            records.push(MetadataRecord::Credential(user.clone(), *mechanism, Some(credential.clone())));
        }
        for (entity, rates) in cluster.quotas.iter().filter(|(_, rates)| !rates.is_empty()) {
            records.push(MetadataRecord::Quota(entity.clone(), Some(rates.clone())));
        }

        self.add_notices_about_the_broker(partitions.len());
        records
    }

    fn topic_value(&mut self, topic: &KafkaTopic, may_have_lost_records: bool) -> TopicValue {
        // All partitions of a topic share one epoch here, and a client refuses an epoch below one that it has seen.
        // After a crash, a new epoch lets consumers notice that records which they have read are gone.
        let leader_epoch = LeaderEpoch(topic.max_leader_epoch().0.saturating_add(may_have_lost_records.into()));
        let overrides = self.topic_overrides(&topic.name).into_iter();
        TopicValue {
            name: topic.name.clone(),
            partitions: topic.partitions.len() as i32,
            leader_epoch,
            overrides: overrides
                .map(|(name, value)| SettingOverride { name: name.into(), value: value.into() })
                .collect(),
            ..Default::default()
        }
    }

    fn topic_overrides(&mut self, topic: &str) -> Overrides {
        let mut overrides = self.cluster.topic_settings(topic);
        // Kafka deletes the old records of this topic itself, and kbroker leaves that to compaction.
        if topic == SHARE_GROUP_STATE {
            overrides.remove("retention.ms");
        }
        if is_internal(topic) {
            overrides.insert("cleanup.policy".into(), "compact".into());
        }

        let settings = self.settings;
        self.keep_valid(&format!("the topic {topic}"), overrides, |overrides| {
            if overrides.keys().any(|name| Settings::is_for_tiering(name)) {
                return Err("tiered storage has to be set up anew".into());
            }
            settings.resolve_topic(overrides).map(drop).map_err(|error| error.to_string())
        })
    }

    fn push_broker_and_group_settings(&mut self, records: &mut Vec<MetadataRecord>) {
        let settings = self.settings;
        let mut dynamic = DynamicOverrides::default();
        for (ConfigResource { resource_type, name }, overrides) in &self.cluster.settings {
            match *resource_type {
                _ if overrides.is_empty() => {}
                TOPIC_RESOURCE => {}
                BROKER_RESOURCE if name.is_empty() => dynamic.cluster = overrides.clone(),
                BROKER_RESOURCE if name.parse() == Ok(self.node_id) => dynamic.broker = overrides.clone(),
                BROKER_RESOURCE => self.notices.push(format!("left behind: the settings of the former broker {name}")),
                GROUP_RESOURCE => {
                    let valid = self.keep_valid(&format!("the group {name}"), overrides.clone(), |overrides| {
                        settings.validate_group_overrides(overrides).map_err(|error| error.to_string())
                    });
                    records.push(MetadataRecord::Settings(SettingsOwner::Group(name.to_string()), valid));
                }
                _ => self.notices.push(format!("left behind: the client metrics subscription {name}")),
            }
        }

        // Kafka 4 stores this default by itself. It would win over the settings of a later replica set.
        dynamic.cluster.retain(|name, value| name != "min.insync.replicas" || value != "1");

        let (DynamicOverrides { broker, cluster }, refusals) = settings.filter_valid_dynamic(&dynamic);
        self.notices.extend(refusals.iter().map(|refusal| format!("left behind: {refusal}")));
        records.push(MetadataRecord::Settings(SettingsOwner::Broker(DynamicScope::Broker), broker));
        records.push(MetadataRecord::Settings(SettingsOwner::Broker(DynamicScope::Cluster), cluster));
    }

    /// Returns the settings of `owner` that `validate` accepts, and adds a notice for each of the others.
    fn keep_valid(
        &mut self,
        owner: &str,
        overrides: Overrides,
        validate: impl Fn(&Overrides) -> Result<(), String>,
    ) -> Overrides {
        // A value may be valid only together with another value.
        if validate(&overrides).is_ok() {
            return overrides;
        }

        let mut valid = Overrides::new();
        for (name, value) in overrides {
            valid.insert(name.clone(), value);
            if let Err(reason) = validate(&valid) {
                valid.remove(&name);
                self.notices.push(format!("left behind: {name} of {owner}: {reason}"));
            }
        }
        valid
    }

    fn add_notices_about_the_broker(&mut self, partition_count: usize) {
        let Self { cluster, node_id, settings, notices } = self;
        if !cluster.delegation_token_ids.is_empty() {
            let count = cluster.delegation_token_ids.len();
            notices.push(format!("left behind: {count} delegation tokens, whose clients need another login"));
        }
        if !cluster.acls.is_empty() && settings.authorizer.is_none() {
            notices.push("the ACLs are imported, but none is enforced until authorizer.class.name is set".into());
        }
        if settings.node_id != *node_id {
            notices
                .push(format!("Kafka was node {node_id}; set node.id={node_id}, so that clients see the same broker"));
        }
        if partition_count > settings.max_partitions {
            notices.push(format!("there are {partition_count} partitions; raise max.partitions to create any more"));
        }
    }
}
