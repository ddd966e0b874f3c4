//! Tests of tiered topics in a replica set.

use super::*;

/// Waits until a node serves `value` at `offset` of `t`. A standby refuses for as long as it lacks the offset.
fn expect_value(client: &mut Client, offset: i64, value: &str) {
    let request = Client::fetch_request("t", 0..1, offset);
    let record = wait_for("the node serves the offset", || records_of(&fetch_one(client, &request)).into_iter().next());
    assert_eq!(value_of(&record), value);
}

#[test]
#[ignore = "needs etcd"]
fn a_standby_serves_tiered_records_and_goes_on_copying_when_it_leads() {
    let store = tempfile::tempdir().unwrap();
    let url = format!("remote.storage.url=file://{}", store.path().display());
    let settings = [url.as_str(), "remote.log.manager.task.interval.ms=10", "log.retention.check.interval.ms=10"];
    let mut set = ReplicaSet::start(2, &settings);

    let mut client = set.leader().client();
    let configs =
        [("remote.storage.enable", "true"), ("local.retention.bytes", "1"), ("internal.segment.bytes", "120")];
    client.create_topic("t", 1, &configs);
    for value in ["a", "b", "c"] {
        client.append("t", &[value]);
    }
    wait_until_remote(&mut client, 0, 2);

    let standby = set.standby();
    wait_until("the standby has dropped its copy", || !standby.data_dir().join("t-0").join(FIRST_SEGMENT).exists());
    expect_value(&mut standby.client(), 0, "a");
    assert!(standby.http().metric("kbroker_remote_downloaded_bytes_total").unwrap() > 0.0);

    let leader_id = set.leader().id;
    set.node_mut(leader_id).terminate();
    let mut client = set.leader().client();
    for value in ["d", "e"] {
        wait_until("the new leader takes writes", || client.try_append("t", &[value]).is_ok());
    }
    wait_until_remote(&mut client, 0, 4);
    for (offset, value) in (0..).zip(["a", "b", "c", "d", "e"]) {
        expect_value(&mut client, offset, value);
    }
}

#[test]
#[ignore = "needs etcd"]
fn an_emptied_standby_and_one_that_was_away_get_only_the_local_part_and_then_lead() {
    let store = tempfile::tempdir().unwrap();
    let url = format!("remote.storage.url=file://{}", store.path().display());
    let settings = [url.as_str(), "remote.log.manager.task.interval.ms=10", "log.retention.check.interval.ms=10"];
    let mut set = ReplicaSet::start(3, &settings);

    let mut client = set.leader().client();
    let configs =
        [("remote.storage.enable", "true"), ("local.retention.bytes", "1"), ("internal.segment.bytes", "120")];
    client.create_topic("t", 1, &configs);
    client.append("t", &["a"]);

    set.node_mut(2).terminate();
    set.node_mut(3).terminate();
    set.node_mut(3).wipe();
    set.wait_for_in_sync(&[1]);
    for value in ["b", "c", "d"] {
        client.append("t", &[value]);
    }
    wait_until_remote(&mut client, 0, 3);

    for id in [2, 3] {
        set.node_mut(id).start();
    }
    set.wait_for_in_sync(&[1, 2, 3]);
    for id in [2, 3] {
        let files = files_under(&set.node(id).data_dir().join("t-0"));
        let segments: Vec<_> = files.keys().filter(|path| path.extension().is_some_and(|end| end == "log")).collect();
        assert_eq!(segments.len(), 1);
        assert!(segments[0].ends_with("00000000000000000003.log"));
    }

    // Each of the two leads in turn.
    let mut running = vec![1, 2, 3];
    for _ in 0..2 {
        let leader_id = set.leader().id;
        set.node_mut(leader_id).terminate();
        running.retain(|id| *id != leader_id);
        set.wait_for_in_sync(&running);
        let mut client = set.leader().client();
        assert_eq!(client.start_and_end_offsets("t"), (0, 4));
        for (offset, value) in (0..).zip(["a", "b", "c", "d"]) {
            expect_value(&mut client, offset, value);
        }
    }
}
