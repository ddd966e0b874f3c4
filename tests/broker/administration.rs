//! What administrators store, and the versions that Kafka 4.0 dropped.

use std::io::{Read, Write};
use std::net::TcpStream;

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::*;

use crate::groups::committed;
use crate::support::*;

fn set_quotas(client: &mut Client, users: std::ops::Range<u32>, remove: bool) -> Vec<i16> {
    let entry = |user: u32| {
        let entity =
            EntityData::default().with_entity_type(text("user")).with_entity_name(Some(text(&user.to_string())));
        let op = OpData::default().with_key(text("request_percentage")).with_value(12.5).with_remove(remove);
        EntryData::default().with_entity(vec![entity]).with_ops(vec![op])
    };
    let response = client.call(1, &AlterClientQuotasRequest::default().with_entries(users.map(entry).collect()));
    response.entries.iter().map(|entry| entry.error_code).collect()
}

#[test]
fn quotas_and_credentials_survive_a_restart() {
    let mut broker = Embedded::start(&[]);
    let mut client = broker.client();
    assert_eq!([set_quotas(&mut client, 0..2, false), set_quotas(&mut client, 0..1, true)].concat(), [0; 3]);
    let credential = ScramCredentialUpsertion::default().with_name(text("u")).with_mechanism(2).with_iterations(5000);
    client.call(0, &AlterUserScramCredentialsRequest::default().with_upsertions(vec![credential]));
    broker.restart(|_| {});
    let mut client = broker.client();
    let quotas = client.call(1, &DescribeClientQuotasRequest::default()).entries.unwrap();
    let found: Vec<_> = quotas.iter().map(|it| (it.entity[0].entity_name.as_deref(), it.values[0].value)).collect();
    assert_eq!(found, [(Some("1"), 12.5)]);
    let users = client.call(0, &DescribeUserScramCredentialsRequest::default()).results;
    assert_eq!((&*users[0].user, users[0].credential_infos[0].iterations), ("u", 5000));
}

#[test]
fn past_the_limit_only_new_quotas_are_refused() {
    const POLICY_VIOLATION: i16 = 44;
    let broker = Embedded::start(&[]);
    let mut client = broker.client();
    assert_eq!(set_quotas(&mut client, 0..20_000, false), [0; 20_000]);
    assert_eq!(set_quotas(&mut client, 19_999..20_001, false), [0, POLICY_VIOLATION]);
}

/// No client library at hand writes these versions any more, so the bodies are given in hex.
fn call(broker: &Embedded, key: u16, version: u16, body: &str) -> String {
    let request = hex::decode(format!("{key:04x}{version:04x}00000001ffff{}", body.replace(' ', ""))).unwrap();
    let (mut socket, mut size) = (TcpStream::connect(broker.address()).unwrap(), [0; 4]);
    socket.write_all(&[&(request.len() as u32).to_be_bytes(), &request[..]].concat()).unwrap();
    socket.read_exact(&mut size).unwrap();
    let mut response = vec![0; u32::from_be_bytes(size) as usize];
    socket.read_exact(&mut response).unwrap();
    hex::encode(&response[4..])
}

#[test]
fn the_dropped_versions_work() {
    let broker = Embedded::start(&[]);
    let expect = |key, version, body: String, answer: String| {
        assert_eq!(call(&broker, key, version, &body), answer.replace(' ', ""), "key {key}, v{version}");
    };
    // A list of the one topic "t", the same with a list of partition 0, and the group "g".
    let (topic, partition, group) = ("00000001 000174", "00000001 000174 00000001 00000000", "000167");
    expect(19, 0, format!("{topic} 00000001 0001 00000000 00000000 00001000"), format!("{topic} 0000"));
    broker.client().append("t", &["a", "b"]);
    expect(
        2,
        0,
        format!("ffffffff {partition} {:016x} 00000001", -1_i64),
        format!("{partition} 0000 00000001 {:016x}", 2),
    );
    expect(8, 0, format!("{group} {partition} {:016x} 0000", 1), format!("{partition} 0000"));
    assert_eq!(committed(&mut broker.client(), "g"), Some(1));
    expect(
        8,
        1,
        format!("{group} ffffffff 0000 {partition} {:016x} {:016x} 0000", 2, -1_i64),
        format!("{partition} 0000"),
    );
    expect(9, 0, format!("{group} {partition}"), format!("{partition} {:016x} 0000 0000", 2));
    let (name, value) = (format!("000a {}", hex::encode("segment.ms")), format!("0009 {}", hex::encode("604800000")));
    let is_default = format!("00000001 {name} {value} 00 01 00");
    expect(
        32,
        0,
        format!("00000001 02 000174 00000001 {name}"),
        format!("00000000 00000001 0000 ffff 02 000174 {is_default}"),
    );
    expect(20, 0, format!("{topic} 00001000"), format!("{topic} 0000"));
}
