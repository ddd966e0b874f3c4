//! Tests of reads while tiered objects are missing, damaged, or do not arrive.

use std::fs;

use kafka_protocol::messages::FetchResponse;

use super::*;

#[test]
fn a_missing_or_damaged_object_is_named_and_fails_reads_until_it_is_back() {
    let (broker, mut client) = TieredBroker::with_values(&["first", "second", "third", "fourth", "local"]);
    let cases = [
        (broker.object_with("first"), "missing"),
        (broker.object_with("second"), "damaged"),
        (broker.object_with("third").with_file_name("index"), "missing"),
        (broker.object_with("fourth").with_file_name("index"), "damaged"),
    ];

    // The cases go backwards, so that reading ahead has not downloaded the next one already.
    for (offset, (object, fault)) in cases.iter().enumerate().rev() {
        let content = fs::read(object).unwrap();
        if *fault == "missing" {
            fs::remove_file(object).unwrap();
        } else {
            let mut damaged = content.clone();
            damaged[content.len() - 3] ^= 1;
            fs::write(object, damaged).unwrap();
        }

        let request = Client::fetch_request("t", 0..1, offset as i64);
        assert_eq!(fetch_one(&mut client, &request).error_code, KAFKA_STORAGE_ERROR);
        broker.process().read_log_until(&format!("{} is {fault}", broker.key_of(object)));
        assert_eq!(client.fetch("t", 4), ["local"]);

        fs::write(object, content).unwrap();
        wait_until("the fetch succeeds", || !records_of(&fetch_one(&mut client, &request)).is_empty());
    }
    assert_eq!(client.consume("t"), ["first", "second", "third", "fourth", "local"]);
}

#[test]
fn a_missing_object_fails_searches_by_time_and_the_console() {
    let (broker, mut client) = TieredBroker::with_values(&["first", "second", "local"]);
    fs::remove_file(broker.object_with("first")).unwrap();

    assert_eq!(client.list_offset("t", 0).error_code, KAFKA_STORAGE_ERROR);
    assert_eq!(broker.http().request("/api/records?topic=t&offset=0").status, 503);
}

#[test]
fn producers_and_consumers_of_local_records_go_on_while_a_download_hangs() {
    let (broker, mut client) = TieredBroker::with_values(&["first", "second", "local"]);
    client.create_topic("tail", 1, &[]);
    // Opening a named pipe hangs until somebody writes to it.
    let object = broker.object_with("first");
    fs::remove_file(&object).unwrap();
    assert!(Command::new("mkfifo").arg(&object).status().unwrap().success());

    let mut waiting: Vec<_> = (0..40).map(|_| broker.client()).collect();
    for consumer in &mut waiting {
        consumer.send(12, &Client::long_poll_request("t", 0));
    }

    // This consumer asks for the hanging partition too, and for that one first.
    let mut consumer = broker.client();
    for offset in 0..20 {
        let mut request = Client::long_poll_request("t", 0);
        request.topics.extend(Client::long_poll_request("tail", offset).topics);
        consumer.send(12, &request);
        client.append("tail", &["new"]);

        let response: FetchResponse = consumer.receive(12);
        assert_eq!(values(&response), ["new"]);
        assert_eq!(response.responses[0].partitions[0].error_code, NONE);
    }
    assert_eq!(client.fetch("t", 1), ["second"]);
    assert_eq!(broker.http().request("/api/records?topic=tail").status, 200);

    waiting[0].stream.set_nonblocking(true).unwrap();
    assert!(waiting[0].stream.peek(&mut [0]).is_err(), "the download did not hang");
}
