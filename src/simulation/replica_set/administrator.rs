//! The client that changes topics and ACLs, and deletes records.
//!
//! A request that got no response may still arrive after later ones. No such request can undo a confirmed change: topics
//! are deleted by id, their settings only rise, and an ACL is deleted only after its one creation was confirmed.

use super::client::Client;
use crate::protocol::messages::create_acls::*;
use crate::protocol::messages::create_partitions::*;
use crate::protocol::messages::create_topics::*;
use crate::protocol::messages::delete_acls::*;
use crate::protocol::messages::delete_records::*;
use crate::protocol::messages::delete_topics::*;
use crate::protocol::messages::incremental_alter_configs::*;
use crate::protocol::messages::metadata::*;
use crate::protocol::{ErrorCode, Offset, Str, TopicIdPartition, Uuid};
use crate::simulation::ledger::Fact;
use crate::simulation::workload::{
    CREATE_PARTITIONS_VERSION, CREATE_TOPICS_VERSION, DELETE_RECORDS_VERSION, INCREMENTAL_ALTER_CONFIGS_VERSION,
    RECREATED, RETENTION_TOPIC, TOPIC_RESOURCE, WorkloadTopic, create_topic_request, set_config_request,
};

const ACLS_VERSION: i16 = 3;
/// The first version of DeleteTopics that names topics by id.
const DELETE_TOPICS_VERSION: i16 = 6;
const METADATA_VERSION: i16 = 12;

// These are Kafka's codes for the parts of an ACL.
const ANY: i8 = 1;
const LITERAL_PATTERN: i8 = 3;
const READ_OPERATION: i8 = 3;
const ALLOW: i8 = 3;

pub async fn run(mut client: Client, trimmed: TopicIdPartition) {
    let mut created_topic = None;
    loop {
        match (client.random.u8(..10), created_topic) {
            (0 | 1, _) => delete_records(&mut client, trimmed).await,
            (2, _) => create_acl(&mut client).await,
            (3, _) => delete_acl(&mut client).await,
            (_, None) => created_topic = create_or_delete_topic(&mut client).await,
            (4, Some(id)) => add_partition(&mut client, id).await,
            (5, Some(id)) => raise_jitter(&mut client, id).await,
            (6 | 7, Some(id)) => {
                let node_id = client.guess_leader();
                client.write_new_record(node_id, TopicIdPartition::new(id, 0)).await;
            }
            (_, Some(id)) => {
                delete_topic(&mut client, id).await;
                created_topic = None;
            }
        }
        client.pause(3.0).await;
    }
}

/// Returns the id of the topic, if the leader confirms its creation.
async fn create_topic(client: &mut Client, topic: &WorkloadTopic) -> Result<Uuid, ErrorCode> {
    let mut request = create_topic_request(topic, &mut client.random);
    request.topics[0].replication_factor = super::NODE_IDS.len() as i16;
    let response: Option<CreateTopicsResponse> = client.call_leader(CREATE_TOPICS_VERSION, &request).await;
    let result = response.ok_or(ErrorCode::REQUEST_TIMED_OUT)?.topics.remove(0);
    if result.error_code != ErrorCode::NONE {
        return Err(result.error_code);
    }

    let partition_count = topic.partitions as usize;
    client.record(Fact::TopicSeen { id: result.topic_id, name: topic.name.into(), partition_count, jitter_ms: 0 });
    Ok(result.topic_id)
}

/// Returns the id of the topic, which an earlier request may have created without a response.
pub async fn create_or_find_topic(client: &mut Client, topic: &WorkloadTopic) -> Option<Uuid> {
    match create_topic(client, topic).await {
        Err(ErrorCode::TOPIC_ALREADY_EXISTS) => find_topic(client, topic.name).await,
        result => result.ok(),
    }
}

/// Creates `RECREATED` and returns its id, or deletes the topic that has its name.
async fn create_or_delete_topic(client: &mut Client) -> Option<Uuid> {
    let result = create_topic(client, &RECREATED).await;
    if result == Err(ErrorCode::TOPIC_ALREADY_EXISTS) {
        let id = find_topic(client, RECREATED.name).await?;
        delete_topic(client, id).await;
    }
    result.ok()
}

async fn find_topic(client: &mut Client, name: &str) -> Option<Uuid> {
    let topics = Some(vec![MetadataRequestTopic { name: Some(name.into()), ..Default::default() }]);
    let request = MetadataRequest { topics, allow_auto_topic_creation: false, ..Default::default() };
    let leader_id = client.environment.store.leader_id()?;
    let response: MetadataResponse = client.call(leader_id, METADATA_VERSION, &request).await?;
    let topic = response.topics.first()?;
    (topic.error_code == ErrorCode::NONE).then_some(topic.topic_id)
}

async fn delete_topic(client: &mut Client, topic_id: Uuid) {
    client.record(Fact::TopicDeletionRequested(topic_id));
    let request = DeleteTopicsRequest { topics: vec![DeleteTopicState { name: None, topic_id }], ..Default::default() };
    let response: Option<DeleteTopicsResponse> = client.call_leader(DELETE_TOPICS_VERSION, &request).await;
    if response.is_some_and(|response| response.responses[0].error_code == ErrorCode::NONE) {
        client.record(Fact::TopicDeleted(topic_id));
    }
}

async fn add_partition(client: &mut Client, id: Uuid) {
    let count = client.random.i32(2..5);
    let topics = vec![CreatePartitionsTopic { name: RECREATED.name.into(), count, assignments: None }];
    let request = CreatePartitionsRequest { topics, ..Default::default() };
    let response: Option<CreatePartitionsResponse> = client.call_leader(CREATE_PARTITIONS_VERSION, &request).await;
    if response.is_some_and(|response| response.results[0].error_code == ErrorCode::NONE) {
        client.record(Fact::TopicSeen {
            id,
            name: RECREATED.name.into(),
            partition_count: count as usize,
            jitter_ms: 0,
        });
    }
}

async fn raise_jitter(client: &mut Client, id: Uuid) {
    let request = set_config_request(TOPIC_RESOURCE, RECREATED.name, "segment.jitter.ms", "1");
    let response: Option<IncrementalAlterConfigsResponse> =
        client.call_leader(INCREMENTAL_ALTER_CONFIGS_VERSION, &request).await;
    if response.is_some_and(|response| response.responses[0].error_code == ErrorCode::NONE) {
        client.record(Fact::TopicSeen { id, name: RECREATED.name.into(), partition_count: 1, jitter_ms: 1 });
    }
}

/// Deletes the records up to one of the last that were acknowledged or read.
async fn delete_records(client: &mut Client, partition: TopicIdPartition) {
    let end_of_stored = |fact: &Fact| match fact {
        Fact::RecordStored { partition: other, offset, .. } if *other == partition => Some(offset.0 + 1),
        _ => None,
    };
    let Some(end) = client.environment.observations.lock().ledger.facts().rev().find_map(end_of_stored) else { return };
    let offset = Offset((end - client.random.i64(0..4)).max(0));

    client.record(Fact::RecordDeletionRequested { partition, before: offset });
    let partitions = vec![DeleteRecordsPartition { partition_index: partition.partition, offset }];
    let topics = vec![DeleteRecordsTopic { name: RETENTION_TOPIC.into(), partitions }];
    let request = DeleteRecordsRequest { topics, timeout_ms: 60_000 };
    let response: Option<DeleteRecordsResponse> = client.call_leader(DELETE_RECORDS_VERSION, &request).await;
    if response.is_some_and(|response| response.topics[0].partitions[0].error_code == ErrorCode::NONE) {
        client.record(Fact::RecordsDeleted { partition, before: offset });
    }
}

async fn create_acl(client: &mut Client) {
    let resource_name = Str::from(format!("topic-{}", client.take_numbers(1).start));
    let creation = AclCreation {
        resource_type: TOPIC_RESOURCE,
        resource_name: resource_name.clone(),
        resource_pattern_type: LITERAL_PATTERN,
        principal: "User:alice".into(),
        host: "*".into(),
        operation: READ_OPERATION,
        permission_type: ALLOW,
    };
    let request = CreateAclsRequest { creations: vec![creation] };
    let response: Option<CreateAclsResponse> = client.call_leader(ACLS_VERSION, &request).await;
    if response.is_some_and(|response| response.results[0].error_code == ErrorCode::NONE) {
        client.environment.observations.lock().acls.insert(resource_name, true);
    }
}

async fn delete_acl(client: &mut Client) {
    let resource_name = {
        let acls = &mut client.environment.observations.lock().acls;
        let Some(name) = acls.iter().find_map(|(name, exists)| exists.then(|| name.clone())) else { return };
        acls.remove(&name);
        name
    };
    let filter = DeleteAclsFilter {
        resource_type_filter: TOPIC_RESOURCE,
        resource_name_filter: Some(resource_name.clone()),
        pattern_type_filter: LITERAL_PATTERN,
        principal_filter: None,
        host_filter: None,
        operation: ANY,
        permission_type: ANY,
    };
    let request = DeleteAclsRequest { filters: vec![filter] };
    let response: Option<DeleteAclsResponse> = client.call_leader(ACLS_VERSION, &request).await;
    if response.is_some_and(|response| response.filter_results[0].error_code == ErrorCode::NONE) {
        client.environment.observations.lock().acls.insert(resource_name, false);
    }
}
