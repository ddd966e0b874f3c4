//! Tests of the quotas and credentials that administrators store.

use std::ops::Range;

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::*;

use crate::support::*;

fn set_quota_op() -> OpData {
    OpData::default().with_key(text("request_percentage")).with_value(12.5)
}

fn remove_quota_op() -> OpData {
    set_quota_op().with_remove(true)
}

/// Applies `operation` to each user in one request, and returns the error codes. The users are named by numbers.
fn alter_quotas(client: &mut Client, users: Range<u32>, operation: OpData) -> Vec<i16> {
    let entry = |user: u32| {
        let entity =
            EntityData::default().with_entity_type(text("user")).with_entity_name(Some(text(&user.to_string())));
        EntryData::default().with_entity(vec![entity]).with_ops(vec![operation.clone()])
    };
    let response = client.call(1, &AlterClientQuotasRequest::default().with_entries(users.map(entry).collect()));
    response.entries.iter().map(|entry| entry.error_code).collect()
}

#[test]
fn quotas_and_credentials_survive_a_restart() {
    let mut broker = EmbeddedBroker::start(&[]);
    let mut client = broker.client();
    assert_eq!(alter_quotas(&mut client, 0..2, set_quota_op()), [NONE; 2]);
    assert_eq!(alter_quotas(&mut client, 0..1, remove_quota_op()), [NONE]);
    let credential =
        ScramCredentialUpsertion::default().with_name(text("u")).with_mechanism(SCRAM_SHA_512).with_iterations(5000);
    client.call(0, &AlterUserScramCredentialsRequest::default().with_upsertions(vec![credential]));

    broker.restart();
    let mut client = broker.client();
    let quotas = client.call(1, &DescribeClientQuotasRequest::default()).entries.unwrap();
    assert_eq!(quotas.len(), 1);
    assert_eq!(quotas[0].entity[0].entity_name.as_deref(), Some("1"));
    assert_eq!(quotas[0].values[0].value, 12.5);

    let users = client.call(0, &DescribeUserScramCredentialsRequest::default()).results;
    assert_eq!(&*users[0].user, "u");
    assert_eq!(users[0].credential_infos[0].iterations, 5000);
}

#[test]
fn past_the_limit_only_new_quotas_are_refused() {
    let broker = EmbeddedBroker::start(&[]);
    let mut client = broker.client();
    assert_eq!(alter_quotas(&mut client, 0..20_000, set_quota_op()), [NONE; 20_000]);
    assert_eq!(alter_quotas(&mut client, 19_999..20_001, set_quota_op()), [NONE, POLICY_VIOLATION]);
}
