//! Changes the metadata of one broker as clients do, and applies the result to others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;

use crate::blocking::Blocking;
use crate::broker::{Broker, DataDir, Loggers};
use crate::disk::recorder::{History, Recorder};
use crate::log::Log;
use crate::metadata::{Acl, Edits, MetadataImage, MetadataRecord, MirrorSource, TopicValue};
use crate::protocol::{LeaderEpoch, Offset, ProducerId, Str, Uuid, new_id};
use crate::record::{BatchBuilder, BatchHeader, now_ms};
use crate::security::{AclFilter, CredentialUpdate, QuotaUpdate, SaltedPassword, USER};
use crate::settings::{DynamicScope, Edit, Settings, Sources};
use crate::topics::{NewTopic, PartitionIncrease, RecordDeletion, TopicAlteration};

const AUTHORIZER: &str = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
const CAPS: [&str; 5] =
    ["max.partitions", "max.acls", "max.scram.credentials", "max.quota.entities", "max.configured.groups"];
/// Kafka's code for "any" in an ACL filter.
const ANY: i8 = 1;

/// A broker on a disk that records its operations.
struct Node {
    broker: Broker,
    recorder: Arc<Recorder>,
    overrides: &'static [&'static str],
}

impl Node {
    fn new(overrides: &'static [&'static str]) -> Self {
        Self::open(History::default(), overrides)
    }

    fn open(history: History, overrides: &'static [&'static str]) -> Self {
        let sources =
            Sources { overrides: overrides.iter().map(|text| text.to_string()).collect(), ..Sources::default() };
        let recorder = Recorder::resume(history, None);
        let dir = DataDir::open(recorder.disk(), &recorder.root().join("data"), None).unwrap();
        let broker = Broker::open(Settings::load(&sources).unwrap().into(), Loggers::default(), dir).unwrap();
        Self { broker, recorder, overrides }
    }

    fn reopen(self) -> Self {
        self.broker.close().unwrap();
        Self::open(self.recorder.history(), self.overrides)
    }

    /// Returns the node that starts after the power was cut at `moment`. That start raises every leader epoch by one.
    fn after_power_cut(&self, moment: usize, random: &mut Rng) -> Self {
        Self::open(self.recorder.history().until(moment).cut_power(random).into(), self.overrides)
    }

    /// Returns the number of commits in the metadata log. Each is one batch.
    fn commit_count(&self) -> usize {
        let mut base_offsets = BTreeSet::new();
        let collect = |batch: &BatchHeader, _: &[u8], _: Option<&[u8]>| {
            base_offsets.insert(batch.base_offset);
            Some(())
        };
        self.broker.metadata.log().replay_keyed(collect).unwrap();
        base_offsets.len()
    }

    /// Returns all records of the metadata log.
    fn records(&self) -> Vec<MetadataRecord> {
        let mut records = Vec::new();
        let collect = |_: &_, key: &[u8], value: Option<&[u8]>| {
            records.push(MetadataRecord::decode(key, value)?);
            Some(())
        };
        self.broker.metadata.log().replay_keyed(collect).unwrap();
        records
    }

    /// Returns the image of the metadata log.
    fn image(&self) -> MetadataImage {
        image_of(self.records())
    }

    fn log(&self, topic: &str, index: usize) -> Arc<Log> {
        self.broker.topics.get_by_name(topic).unwrap().partitions[index].clone()
    }

    /// Appends one record, and waits until it is durable in the way that a producer's is.
    fn append(&self, topic: &str, index: usize) {
        let mut batch = BatchBuilder::new(now_ms());
        batch.push(Some(b"key"), Some(b"value"));
        let appended = self.log(topic, index).append(&batch.finish(), now_ms(), Blocking::Allowed).unwrap();
        block_on(self.broker.log_manager.wait_durable(appended.ticket));
    }

    fn delete_first_record(&self, topic: &str, partition: i32) {
        let topic = self.broker.topics.get_by_name(topic).unwrap();
        self.broker.topics.delete_records(&[RecordDeletion { topic, partition, before: Offset(1) }]).unwrap();
    }

    fn end_offset(&self, topic: &str, index: usize) -> Offset {
        self.log(topic, index).end_offset_and_epoch().offset
    }

    fn caps_used(&self) -> BTreeMap<&'static str, usize> {
        let caps = self.broker.log_manager.caps.all().into_iter().filter(|cap| CAPS.contains(&cap.setting));
        caps.map(|cap| (cap.setting, cap.used())).collect()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.broker.log_manager.stop();
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap().block_on(future)
}

fn topic_record(id: Uuid, name: &str, partitions: i32, epoch: i32) -> MetadataRecord {
    let name = name.to_owned().into();
    let value = TopicValue { name, partitions, leader_epoch: LeaderEpoch(epoch), ..TopicValue::default() };
    MetadataRecord::Topic(id, Some(value))
}

fn image_of(records: impl IntoIterator<Item = MetadataRecord>) -> MetadataImage {
    let mut image = MetadataImage::default();
    for record in records {
        image.apply(record);
    }
    image
}

fn set(name: &'static str, value: impl ToString) -> Edits {
    Edits { resets_others: false, by_name: vec![(name.into(), Edit::Set(value.to_string()))], dry_run: false }
}

/// Makes one change of a random kind. The names come from a small set, so that they are reused.
fn change_at_random(node: &Node, random: &mut Rng) {
    let broker = &node.broker;
    let name = Str::from(format!("name-{}", random.u8(..4)));
    let removes = random.u8(..3) == 0;
    let edits = |setting, value: u32| {
        if removes { Edits { resets_others: true, by_name: Vec::new(), dry_run: false } } else { set(setting, value) }
    };

    match random.u8(..12) {
        0..5 => change_topic_at_random(node, name, random),
        5 => broker.configure(DynamicScope::Cluster, &edits("message.max.bytes", random.u32(1000..9000))).unwrap(),
        6 => {
            broker.configure_group(&name, &edits("share.record.lock.duration.ms", random.u32(20_000..40_000))).unwrap()
        }
        7 if removes => {
            let filter = AclFilter {
                resource_type: ANY,
                name: Some(name),
                pattern_type: ANY,
                principal: None,
                host: None,
                operation: ANY,
                permission: ANY,
            };
            broker.acls.as_ref().unwrap().delete(&[filter]).remove(0).unwrap();
        }
        7 => {
            let acl = Acl {
                resource_type: 2,
                name,
                pattern_type: 3,
                principal: "User:ann".into(),
                host: "*".into(),
                operation: random.i8(3..6),
                permission: 3,
            };
            broker.acls.as_ref().unwrap().create(&[acl]).remove(0).unwrap();
        }
        8 => {
            let rate = (!removes).then(|| f64::from(random.u16(1..)));
            let entity = [(USER.into(), Some(name))].into();
            let update = QuotaUpdate { entity, rates: vec![("producer_byte_rate".into(), rate)] };
            broker.quotas.alter(&[update], false).remove(0).unwrap();
        }
        9 => {
            let keeps_secret = !removes || broker.credentials.describe(&name).is_empty();
            let salt = random.u64(..).to_string().into();
            let secret = SaltedPassword { iterations: 4096, salt, salted_password: "salted".into() };
            let update = CredentialUpdate { user: name, mechanism: 1, secret: keeps_secret.then_some(secret) };
            broker.credentials.alter(&[update]).remove(0).unwrap();
        }
        10 => {
            block_on(broker.new_producer_id()).unwrap();
        }
        _ => broker.begin_epoch(LeaderEpoch(broker.topics.max_leader_epoch().0 + 1)).unwrap(),
    }
}

fn change_topic_at_random(node: &Node, name: Str, random: &mut Rng) {
    let topics = &node.broker.topics;
    let Ok(topic) = topics.get_by_name(&name) else {
        let topic = NewTopic {
            name: name.to_string(),
            partition_count: random.usize(1..4),
            replication_factor: Some(random.i16(1..4)),
            ..node.broker.default_topic(&name)
        };
        topics.create(vec![topic], false).remove(0).unwrap();
        node.append(&name, 0);
        return;
    };

    let mut results = match random.u8(..3) {
        0 => topics.delete(&[topic.id]),
        1 => {
            let new_count = topic.partitions.len() as i32 + 1;
            topics.create_partitions(&[PartitionIncrease { topic_id: topic.id, new_count }], false)
        }
        _ => {
            let setting = if random.bool() { "retention.ms" } else { "max.message.bytes" };
            let edits = set(setting, random.u32(100_000..200_000)).by_name;
            topics.configure(&[TopicAlteration { topic: name, resets_others: random.bool(), edits }], false)
        }
    };
    results.remove(0).unwrap();
}

/// Checks that the standby has the leader's metadata, both in its log and in force. Its producer ids may be ahead.
#[track_caller]
fn assert_same_metadata(leader: &Node, standby: &Node) {
    let stored = standby.image();
    let in_force = standby.broker.metadata_image();
    let expected = leader.image();
    for image in [stored, in_force] {
        assert_eq!(image.topics, expected.topics);
        assert_eq!(image.broker_overrides.cluster, expected.broker_overrides.cluster);
        assert_eq!(image.group_overrides, expected.group_overrides);
        assert_eq!(image.acls, expected.acls);
        assert_eq!(image.quotas, expected.quotas);
        assert_eq!(image.credentials, expected.credentials);
        assert!(image.next_producer_id >= expected.next_producer_id);
    }

    for topic in leader.broker.topics.all() {
        let copy = standby.broker.topics.get_by_name(&topic.name).unwrap();
        assert_eq!(copy.settings, topic.settings);
        for log in &copy.partitions {
            assert_eq!(log.epoch_at(Offset(i64::MAX)), topic.leader_epoch);
        }
    }
    for group_id in (0..4).map(|number| format!("name-{number}")) {
        let lock_duration = |node: &Node| node.broker.config.share_settings(&group_id).record_lock_duration_ms;
        assert_eq!(lock_duration(standby), lock_duration(leader));
    }
    assert_eq!(standby.caps_used(), leader.caps_used());
}

#[test]
fn a_standby_that_follows_has_the_leaders_metadata_whatever_its_own_limits_are() {
    const NO_ROOM: &[&str] = &[
        "max.partitions=1",
        "max.acls=0",
        "max.scram.credentials=0",
        "max.quota.entities=0",
        "max.configured.groups=0",
    ];
    for seed in 0..4 {
        let random = &mut Rng::with_seed(seed);
        let leader = Node::new(&[AUTHORIZER]);
        let mut standby = Node::new(if seed % 2 == 0 { NO_ROOM } else { &[AUTHORIZER] });

        let mut followed = 0;
        for round in 0..30 {
            for _ in 0..random.u8(1..8) {
                change_at_random(&leader, random);
            }
            let records = leader.records().split_off(followed);
            followed += records.len();

            // The second time changes nothing.
            for _ in 0..2 {
                standby.broker.follow_metadata(records.clone()).unwrap();
                assert_same_metadata(&leader, &standby);
            }
            if round % 10 == 9 {
                standby = standby.reopen();
                assert_same_metadata(&leader, &standby);
            }
        }
    }
}

#[test]
fn a_node_that_went_its_own_way_takes_the_leaders_image() {
    for seed in 0..4 {
        let random = &mut Rng::with_seed(seed);
        let leader = Node::new(&[AUTHORIZER]);
        let mut standby = Node::new(&[AUTHORIZER]);

        for round in 0..12 {
            for _ in 0..10 {
                change_at_random(&leader, random);
                change_at_random(&standby, random);
            }
            standby.broker.replace_metadata(leader.image()).unwrap();
            assert_same_metadata(&leader, &standby);

            let commits_before = standby.commit_count();
            standby.broker.replace_metadata(leader.image()).unwrap();
            assert_eq!(standby.commit_count(), commits_before);

            if round % 4 == 3 {
                standby = standby.reopen();
                assert_same_metadata(&leader, &standby);
            }
        }
    }
}

#[test]
fn each_node_keeps_its_own_settings_and_log_start_offsets() {
    let leader = Node::new(&[]);
    let standby = Node::new(&[]);
    let id = new_id();
    leader.broker.follow_metadata(vec![topic_record(id, "t", 1, 0)]).unwrap();
    leader.append("t", 0);
    leader.delete_first_record("t", 0);
    leader.broker.configure(DynamicScope::Broker, &set("log.retention.ms", 5)).unwrap();
    standby.broker.configure(DynamicScope::Broker, &set("log.retention.ms", 7)).unwrap();

    standby.broker.follow_metadata(leader.records()).unwrap();
    standby.broker.replace_metadata(leader.image()).unwrap();
    let standby = standby.reopen();
    assert_eq!(standby.broker.topics.get_by_id(id).unwrap().settings.retention_ms, Some(7));
    assert!(standby.image().log_starts.is_empty());
}

#[test]
fn a_cluster_default_that_this_node_cannot_use_is_stored_and_left_out() {
    let leader = Node::new(&[]);
    let standby = Node::new(&["log.cleaner.max.compaction.lag.ms=5"]);
    leader.broker.configure(DynamicScope::Cluster, &set("log.cleaner.min.compaction.lag.ms", 9)).unwrap();

    standby.broker.follow_metadata(leader.records()).unwrap();
    assert_eq!(standby.broker.config.current().topic_defaults.min_compaction_lag_ms, 0);
    assert_eq!(standby.image().broker_overrides.cluster, leader.image().broker_overrides.cluster);
}

#[test]
fn a_new_id_under_an_old_name_starts_empty() {
    let standby = Node::new(&[]);
    standby.broker.follow_metadata(vec![topic_record(new_id(), "t", 1, 0)]).unwrap();
    standby.append("t", 0);
    standby.delete_first_record("t", 0);

    let id = new_id();
    standby.broker.follow_metadata(vec![topic_record(id, "t", 1, 0)]).unwrap();
    let standby = standby.reopen();
    assert_eq!(standby.end_offset("t", 0), Offset(0));
    assert_eq!(Vec::from_iter(standby.image().topics.into_keys()), [id]);
    assert!(standby.image().log_starts.is_empty());
}

#[test]
fn a_topic_whose_deletion_the_next_leader_never_got_comes_back_empty() {
    let random = &mut Rng::with_seed(0);
    let standby = Node::new(&[]);
    let id = new_id();
    standby.broker.follow_metadata(vec![topic_record(id, "t", 1, 0)]).unwrap();

    // Nothing removes the deleted files here, so the second deletion meets those of the first.
    for _ in 0..2 {
        standby.append("t", 0);
        standby.broker.checkpoint().unwrap();
        standby.append("t", 0);
        standby.broker.follow_metadata(vec![MetadataRecord::Topic(id, None)]).unwrap();
        standby.broker.replace_metadata(image_of([topic_record(id, "t", 1, 0)])).unwrap();

        let restarted = standby.after_power_cut(standby.recorder.now(), random);
        assert_eq!(restarted.end_offset("t", 0), Offset(0));
        assert!(restarted.broker.log_manager.losses().is_empty());
    }
}

#[test]
fn a_dropped_partition_comes_back_empty_after_a_power_cut_at_any_moment() {
    let random = &mut Rng::with_seed(0);
    let standby = Node::new(&[]);
    let id = new_id();
    standby.broker.follow_metadata(vec![topic_record(id, "t", 2, 0)]).unwrap();
    standby.append("t", 1);
    standby.broker.checkpoint().unwrap();
    standby.append("t", 0);
    standby.append("t", 1);
    standby.delete_first_record("t", 1);

    let start = standby.recorder.now();
    standby.broker.replace_metadata(image_of([topic_record(id, "t", 1, 0)])).unwrap();
    standby.broker.follow_metadata(vec![topic_record(id, "t", 2, 0)]).unwrap();

    for moment in start..=standby.recorder.now() {
        let restarted = standby.after_power_cut(moment, random);
        assert!(restarted.broker.log_manager.losses().is_empty(), "at {moment}");
        restarted.broker.replace_metadata(image_of([topic_record(id, "t", 1, 1)])).unwrap();
        restarted.broker.follow_metadata(vec![topic_record(id, "t", 2, 1)]).unwrap();

        let restarted = restarted.after_power_cut(restarted.recorder.now(), random);
        assert_eq!(restarted.end_offset("t", 0), Offset(1), "at {moment}");
        assert_eq!(restarted.end_offset("t", 1), Offset(0), "at {moment}");
        assert!(restarted.image().log_starts.is_empty(), "at {moment}");
    }
}

#[test]
fn a_lower_epoch_reaches_the_log_and_the_batches_keep_theirs() {
    let standby = Node::new(&[]);
    let id = new_id();
    standby.broker.follow_metadata(vec![topic_record(id, "t", 1, 9)]).unwrap();
    standby.append("t", 0);

    standby.broker.replace_metadata(image_of([topic_record(id, "t", 1, 3)])).unwrap();
    assert_eq!(standby.log("t", 0).epoch_at(Offset(1)), LeaderEpoch(3));
    assert_eq!(standby.log("t", 0).end_offset_and_epoch().epoch, LeaderEpoch(9));

    let restarted = standby.after_power_cut(standby.recorder.now(), &mut Rng::with_seed(0));
    assert_eq!(restarted.log("t", 0).end_offset_and_epoch().epoch, LeaderEpoch(9));
}

#[test]
fn a_bad_topic_is_refused_before_anything_changes() {
    let standby = Node::new(&[]);
    let id = new_id();
    standby.broker.follow_metadata(vec![topic_record(id, "t", 1, 0)]).unwrap();

    for (name, partitions, expected) in
        [("../t", 1, "name is invalid"), ("u", -1, "at most"), ("u", i32::MAX, "at most")]
    {
        let records = vec![MetadataRecord::Topic(id, None), topic_record(new_id(), name, partitions, 0)];
        let error = standby.broker.follow_metadata(records).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert_eq!(Vec::from_iter(standby.image().topics.into_keys()), [id]);
    }
}

#[test]
fn a_new_epoch_of_many_topics_takes_one_commit() {
    let leader = Node::new(&["max.partitions=10000"]);
    let standby = Node::new(&[]);
    let records = (0..10_000).map(|number| topic_record(new_id(), &format!("t{number}"), 1, 1));
    leader.broker.follow_metadata(records.collect()).unwrap();
    standby.broker.replace_metadata(leader.image()).unwrap();

    leader.broker.begin_epoch(LeaderEpoch(2)).unwrap();
    assert_eq!(leader.broker.topics.max_leader_epoch(), LeaderEpoch(2));
    let commits_before = standby.commit_count();
    standby.broker.replace_metadata(leader.image()).unwrap();
    assert_eq!(standby.commit_count(), commits_before + 1);
    assert_same_metadata(&leader, &standby);
}

#[test]
fn producer_ids_begin_at_the_epoch_and_are_never_lowered() {
    let node = Node::new(&[]);
    node.broker.follow_metadata(vec![topic_record(new_id(), "t", 1, 0)]).unwrap();
    assert_eq!(block_on(node.broker.new_producer_id()).unwrap(), ProducerId(0));

    let commits_before = node.commit_count();
    node.broker.begin_epoch(LeaderEpoch(5)).unwrap();
    assert_eq!(node.commit_count(), commits_before + 2);
    node.broker.follow_metadata(vec![MetadataRecord::ProducerIdsBelow(ProducerId(7))]).unwrap();
    node.broker.replace_metadata(MetadataImage::default()).unwrap();

    let node = node.reopen();
    assert_eq!(block_on(node.broker.new_producer_id()).unwrap(), ProducerId(5 << 32));
}

/// Returns a node whose data was copied from a source, and whose settings name none. Its start will promote it.
fn former_mirror() -> Node {
    let node = Node::new(&[]);
    node.broker.follow_metadata(vec![topic_record(new_id(), "t", 1, 0)]).unwrap();
    node.broker.store_source(MirrorSource { cluster_id: "source".into(), ..Default::default() }).unwrap();
    node.reopen()
}

fn finish_startup(node: &Node) {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_time().build().unwrap();
    runtime.block_on(node.broker.finish_startup()).unwrap();
}

#[test]
fn a_standby_gets_the_leaders_promotion() {
    let leader = former_mirror();
    finish_startup(&leader);
    let promotion = leader.broker.role.last_promotion();
    assert_eq!(promotion.as_ref().unwrap().source_cluster_id, "source");

    let follower = Node::new(&[]);
    follower.broker.follow_metadata(leader.records()).unwrap();
    let newcomer = Node::new(&[]);
    newcomer.broker.replace_metadata(leader.image()).unwrap();
    for standby in [follower, newcomer] {
        assert_eq!(standby.broker.role.last_promotion(), promotion);
        assert_eq!(standby.reopen().broker.role.last_promotion(), promotion);
    }
}

#[test]
fn a_promotion_is_whole_or_absent_after_a_power_cut_at_any_moment() {
    let node = former_mirror();
    let first_moment = node.recorder.now();
    finish_startup(&node);

    let mut random = Rng::with_seed(1);
    let mut outcomes = BTreeSet::new();
    for moment in first_moment..=node.recorder.now() {
        let survivor = node.after_power_cut(moment, &mut random);
        let is_promoted = survivor.broker.role.last_promotion().is_some();
        assert_eq!(survivor.broker.topics.max_leader_epoch() >= LeaderEpoch(1000), is_promoted);
        assert_eq!(survivor.broker.mirror.source.lock().is_none(), is_promoted);
        outcomes.insert(is_promoted);
    }
    assert_eq!(outcomes.len(), 2);
}
