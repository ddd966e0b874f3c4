//! One kbroker as the mirror of another.

use std::fs;
use std::path::Path;
use std::process::Command;

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::*;

use crate::groups::{commit, committed};
use crate::support::*;

const POLICY_VIOLATION: i16 = 44;
const SERVERS: &str = "mirror.bootstrap.servers";

/// It keeps its port through restarts, and has the topic `t`.
fn source(settings: &[(&str, &str)]) -> Embedded {
    let mut source = Embedded::start(&[("cluster.id", "source")]);
    source.set("listeners", format!("PLAINTEXT://{}", source.address()));
    source.client().create("t", 1, settings);
    source
}

fn mirror(source: &Embedded, more: &[(&str, &str)]) -> Embedded {
    Embedded::start(
        &[&[HTTP, (SERVERS, &source.address().to_string()), ("mirror.refresh.interval.ms", "20")], more].concat(),
    )
}

/// Waits until partition 0 is the same on both.
#[track_caller]
fn catch_up(source: &Embedded, mirror: &Embedded, topic: &str) {
    let state = |broker: &Embedded| (broker.client().topic(topic).topic_id, broker.client().bounds(topic));
    until("the mirror has caught up", || (state(source) == state(mirror)).then_some(()));
    assert_eq!(source.client().consume(topic), mirror.client().consume(topic));
}

fn trouble(mirror: &Embedded, state: &str) -> String {
    until(state, || Some(mirror.web().json("/api/overview")["mirror"].take()).filter(|it| it["state"] == state))["why"]
        .to_string()
}

/// Stops the mirror meanwhile.
fn while_away(mirror: &mut Embedded, work: impl FnOnce()) {
    mirror.restart(|_| work());
}

fn replace(dir: &Path, with: &Path) {
    fs::remove_dir_all(dir).unwrap();
    assert!(Command::new("cp").arg("-a").arg(with).arg(dir).status().unwrap().success());
}

#[test]
fn it_follows_records_topics_settings_starts_and_commits_through_restarts() {
    let mut source = source(&[("retention.ms", "-1")]);
    let mut mirror = mirror(&source, &[("mirror.topics", "t,u"), ("log.cleanup.policy", "compact")]);
    let mut client = source.client();
    ["u", "other"].iter().for_each(|name| client.create(name, 1, &[]));
    client.append("t", &["a", "b", "c"]);
    commit(&mut client, "g", 2);
    catch_up(&source, &mirror, "t");
    let segment = "t-0/00000000000000000000.log";
    assert_eq!(fs::read(source.path(segment)).unwrap(), fs::read(mirror.path(segment)).unwrap());

    drop(client);
    source.restart(|_| {});
    mirror.restart(|_| {});
    let mut client = source.client();
    client.append("t", &["d"]);
    client.delete_records("t", 1);
    client.set((2, "t"), "retention.bytes", "12345678");
    client.delete("u");
    let more = CreatePartitionsTopic::default().with_name(text("t")).with_count(3).with_assignments(None);
    client.call(3, &CreatePartitionsRequest::default().with_topics(vec![more]));
    catch_up(&source, &mirror, "t");
    let setting = |name| mirror.web().json(&format!("/api/settings?topic=t&search={name}"))["rows"][0]["value"].take();
    until("all is followed", || {
        let mut copy = mirror.client();
        let names = Vec::from_iter(
            copy.cluster().topics.into_iter().map(|it| (it.name.unwrap().to_string(), it.partitions.len())),
        );
        let has_topics = names == [("__consumer_offsets".into(), 1), ("t".into(), 3)];
        (has_topics && committed(&mut copy, "g") == Some(2) && setting("retention.bytes") == "12345678").then_some(())
    });
    assert_eq!((setting("cleanup.policy"), mirror.web().metric("kbroker_mirror_lag")), ("delete".into(), Some(0.0)));
}

#[test]
fn it_refuses_writes_and_says_why() {
    let source = source(&[]);
    let mirror = mirror(&source, &[]);
    source.client().append("t", &["a"]);
    catch_up(&source, &mirror, "t");
    let mut client = mirror.client();
    let produced = client.call(12, &Client::produce_request("t", 0, batch(&["x"], None)));
    let refusal = &produced.responses[0].partition_responses[0];
    assert!(
        refusal.error_code == POLICY_VIOLATION && refusal.error_message.as_ref().unwrap().contains("read-only mirror")
    );
    let more = CreatePartitionsTopic::default().with_name(text("t")).with_count(2).with_assignments(None);
    let codes = [
        client.try_create("new", 1, &[]),
        client.delete_records("t", 1),
        client.call(5, &DeleteTopicsRequest::default().with_topic_names(vec![text("t")])).responses[0].error_code,
        client.call(3, &CreatePartitionsRequest::default().with_topics(vec![more])).results[0].error_code,
        client.call(4, &InitProducerIdRequest::default().with_transactional_id(Some(text("tx")))).error_code,
    ];
    assert_eq!(codes, [POLICY_VIOLATION; 5]);
    assert_eq!(mirror.web().json("/health")["writable"], false);
}

#[test]
fn a_takeover_aborts_what_is_open_raises_epochs_and_keeps_producer_ids_apart() {
    let source = source(&[]);
    let (mut mirror, mut client) = (mirror(&source, &[]), source.client());
    client.append("t", &["plain"]);
    Transactional::init(&mut client, true, 600_000).write(&mut client, 0, "open").unwrap();
    // No record is at this offset yet.
    commit(&mut client, "g", 50);
    catch_up(&source, &mirror, "t");
    until("the commit is copied", || (committed(&mut mirror.client(), "g") == Some(2)).then_some(()));
    mirror.restart(|_| {});
    assert_eq!(mirror.client().bounds("t"), (0, 2));

    mirror.set(SERVERS, "");
    mirror.restart(|_| {});
    let mut copy = mirror.client();
    assert_eq!(copy.append("t", &["new"]), 3);
    assert_eq!(read_committed(&mut copy, 0), ["plain", "new"]);
    assert!(
        copy.topic("t").partitions[0].leader_epoch >= 1000 && copy.producer_id() > client.producer_id() + (1 << 30)
    );
}

#[test]
fn gaps_of_compaction_and_records_deleted_before_they_were_copied_are_passed_over() {
    let source = source(&[
        ("cleanup.policy", "compact,delete"),
        ("internal.segment.bytes", "200"),
        ("min.cleanable.dirty.ratio", "0"),
    ]);
    let mut client = source.client();
    client.set((4, ""), "log.cleaner.backoff.ms", "10");
    (0..20)
        .for_each(|number| _ = client.append("t", &[&format!("{}={number}", if number == 0 { "first" } else { "k" })]));
    until("the source is compacted", || (client.consume("t").len() <= 4).then_some(()));
    let mut mirror = mirror(&source, &[]);
    until("all is copied", || (mirror.client().bounds("t") == (0, 20)).then_some(()));
    let values = mirror.client().consume("t");
    assert!(values.len() <= 4 && values[0] == "first=0" && values.last().unwrap() == "k=19", "{values:?}");

    while_away(&mut mirror, || {
        client.append("t", &["a=lost", "b=lost"]);
        client.append("t", &["c=hidden", "d=kept"]);
        client.delete_records("t", 23);
    });
    catch_up(&source, &mirror, "t");
    assert_eq!(mirror.web().metric("kbroker_mirror_missed_offsets_total"), Some(2.0));
}

#[test]
fn what_the_source_takes_back_is_set_aside() {
    let (mut source, backup) = (source(&[]), tempfile::tempdir().unwrap());
    let mut mirror = mirror(&source, &[]);
    source.client().append("t", &["a"]);
    source.restart(|dir| replace(backup.path(), dir));
    for is_rewritten in [false, true] {
        (0..2).for_each(|_| _ = source.client().append("t", &["taken back"]));
        catch_up(&source, &mirror, "t");
        let end = mirror.client().bounds("t").1;
        commit(&mut mirror.client(), "local", end);
        while_away(&mut mirror, || {
            source.restart(|dir| {
                replace(dir, backup.path());
                // After a power cut the epoch rises, which is all that tells the new records from the old.
                is_rewritten.then(|| fs::write(dir.join("running"), "").unwrap());
            });
            (0..3).filter(|_| is_rewritten).for_each(|_| _ = source.client().append("t", &["other"]));
        });
        catch_up(&source, &mirror, "t");
        until("the commit is pulled back", || (committed(&mut mirror.client(), "local") == Some(1)).then_some(()));
    }
    mirror.restart(|_| {});
    catch_up(&source, &mirror, "t");
    let aside = fs::read_dir(mirror.path("t-0"))
        .unwrap()
        .map(|it| it.unwrap().path())
        .filter(|it| it.extension().unwrap() == "damaged");
    assert_eq!(
        aside.filter(|path| String::from_utf8_lossy(&fs::read(path).unwrap()).contains("taken back")).count(),
        2
    );
}

#[test]
fn a_topic_that_is_made_anew_is_copied_anew() {
    let source = source(&[]);
    let (mirror, mut client) = (mirror(&source, &[]), source.client());
    client.append("t", &["old", "old"]);
    catch_up(&source, &mirror, "t");
    client.delete("t");
    client.create("t", 1, &[]);
    client.append("t", &["new"]);
    catch_up(&source, &mirror, "t");
}

#[test]
fn a_source_that_comes_back_empty_or_as_another_never_wipes_the_copy() {
    let (mut source, backup, empty) = (source(&[]), tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let mirror = mirror(&source, &[]);
    source.client().append("t", &["a"]);
    catch_up(&source, &mirror, "t");
    source.restart(|dir| replace(backup.path(), dir));
    for (cluster, why) in [("source", "without any of the copied topics"), ("other", "is the cluster")] {
        source.set("cluster.id", cluster);
        source.restart(|dir| replace(dir, empty.path()));
        source.client().create("t", 1, &[]);
        until(why, || trouble(&mirror, "stopped").contains(why).then_some(()));
        assert_eq!((mirror.web().get("/health").0, mirror.client().consume("t")), (503, vec!["a".into()]));
    }
    source.set("cluster.id", "source");
    source.restart(|dir| replace(dir, backup.path()));
    source.client().append("t", &["b"]);
    catch_up(&source, &mirror, "t");
}

#[test]
fn a_directory_with_topics_of_its_own_does_not_become_a_mirror() {
    let (source, mut own) = (source(&[]), Embedded::start(&[HTTP]));
    own.client().create("t", 1, &[]);
    own.client().append("t", &["mine"]);
    own.set(SERVERS, source.address());
    own.restart(|_| {});
    assert!(trouble(&own, "stopped").contains("which is not the source's") && own.client().consume("t") == ["mine"]);
}
