//! The coordinator on a virtual clock, with a journal in memory.

mod clients;
mod simulation;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use super::*;
use crate::coordinator::Time;
use crate::protocol::messages::group_records::ClassicProtocol;
use crate::protocol::{LeaderEpoch, Offset, ProducerIdAndEpoch, Uuid};
use crate::record::BatchHeader;
use crate::security::Subject;
use crate::settings::{Settings, Sources};
use crate::topics::TopicRef;

const GROUP: Str = Str::from_static("g");
const DAY_MS: i64 = 86_400_000;

#[derive(Default)]
struct Outside {
    topics: Vec<TopicInfo>,
    version: u64,
    /// As compaction leaves it, in no useful order.
    records: RefCell<BTreeMap<Vec<u8>, Vec<u8>>>,
    disk_full: Cell<bool>,
    now_ms: i64,
}

impl Catalog for Outside {
    fn version(&self) -> u64 {
        self.version
    }

    fn by_name(&self, name: &str) -> Option<TopicInfo> {
        self.topics.iter().find(|topic| topic.name == name).cloned()
    }

    fn by_id(&self, id: Uuid) -> Option<TopicInfo> {
        self.topics.iter().find(|topic| topic.id == id).cloned()
    }

    fn list(&self) -> Vec<TopicInfo> {
        self.topics.clone()
    }

    fn may_describe(&self, _: &str, _: &Subject) -> bool {
        true
    }
}

impl Journal for Outside {
    fn append(&self, _: &str, _: Option<ProducerIdAndEpoch>, entries: &[KeyValue]) -> bool {
        let mut records = self.records.borrow_mut();
        for KeyValue { key, value } in entries.iter().filter(|_| !self.disk_full.get()).cloned() {
            match value {
                Some(value) => records.insert(key, value),
                None => records.remove(&key),
            };
        }
        !self.disk_full.get()
    }
}

impl Outside {
    fn env(&self) -> Env<'_> {
        Env { now: Time { wall_ms: self.now_ms, steady_ms: self.now_ms }, catalog: self, journal: self }
    }
}

struct World {
    outside: Outside,
    groups: Groups,
}

impl World {
    fn new(overrides: &[&str]) -> Self {
        let sources = Sources { overrides: overrides.iter().map(ToString::to_string).collect(), ..Sources::default() };
        let mut world = Self {
            outside: Outside::default(),
            groups: Groups::new(Settings::load(&sources).unwrap().groups, Default::default(), 0),
        };
        world.set_topic("t", 4);
        world
    }

    /// No partitions deletes the topic.
    fn set_topic(&mut self, name: &str, partitions: i32) {
        let outside = &mut self.outside;
        outside.version += 1;
        let id = outside.by_name(name).map_or(Uuid::from_u128(outside.version.into()), |topic| topic.id);
        outside.topics.retain(|topic| topic.name != name);
        outside.topics.extend((partitions > 0).then(|| TopicInfo { id, name: name.into(), partitions }));
    }

    fn pass(&mut self, ms: i64) {
        let end_ms = self.outside.now_ms + ms;
        while let Some(deadline_ms) = self.groups.next_deadline_ms().filter(|deadline| *deadline <= end_ms) {
            self.outside.now_ms = self.outside.now_ms.max(deadline_ms);
            self.groups.on_time(&self.outside.env());
        }
        self.outside.now_ms = end_ms;
    }

    fn restart(&mut self) {
        let mut loader = Loader::default();
        self.outside
            .records
            .borrow()
            .iter()
            .for_each(|(key, value)| loader.replay(0, &BatchHeader::EMPTY, key, Some(value)).unwrap());
        self.groups = loader.finish(
            &self.outside.env(),
            self.groups.settings.clone(),
            self.groups.own_settings.clone(),
            self.groups.random.u64(..),
        );
    }

    fn commit(&mut self, offset: i64) -> Result<(), GroupError> {
        let (topic, offset) = (TopicRef::Name("t".into()), Offset(offset));
        let commits =
            vec![Commit { topic, partition: 0, offset, leader_epoch: LeaderEpoch::NONE, metadata: "".into() }];
        let request = CommitRequest {
            who: MemberIdentity { generation: -1, ..MemberIdentity::default() },
            commits,
            ..Default::default()
        };
        self.groups.commit(&self.outside.env(), &GROUP, &request).remove(0)
    }

    fn committed(&self) -> Option<i64> {
        self.groups.committed(&GROUP, "t", 0).map(|committed| committed.offset.0)
    }

    fn expire_after(&mut self, ms: i64) -> Option<i64> {
        self.pass(ms);
        self.groups.expire_offsets(&self.outside.env());
        self.committed()
    }
}

fn plain_join() -> JoinGroup {
    let protocols = vec![ClassicProtocol { name: "p".into(), ..Default::default() }];
    JoinGroup {
        session_timeout_ms: 10_000,
        rebalance_timeout_ms: 5000,
        protocol_type: "connect".into(),
        protocols,
        ..JoinGroup::default()
    }
}

#[test]
fn each_newcomer_puts_off_the_first_rebalance_up_to_the_rebalance_timeout() {
    let mut world = World::new(&["group.initial.rebalance.delay.ms=3000"]);
    let mut first = world.groups.join(&world.outside.env(), &GROUP, plain_join()).unwrap();
    for _ in 0..2 {
        world.pass(2400);
        let _waiting = world.groups.join(&world.outside.env(), &GROUP, plain_join()).unwrap();
        assert!(first.try_recv().is_err());
    }
    world.pass(200);
    assert_eq!(first.try_recv().unwrap().unwrap().members.len(), 3);
}

#[test]
fn a_commit_that_cannot_be_written_is_refused_and_not_seen() {
    let mut world = World::new(&[]);
    world.commit(1).unwrap();
    world.outside.disk_full.set(true);
    assert_eq!((world.commit(2), world.committed()), (Err(GroupError::Unavailable), Some(1)));
}

#[test]
fn offsets_expire_a_week_after_the_group_emptied_and_the_group_goes_with_them() {
    let mut world = World::new(&["group.max.session.timeout.ms=2000000000"]);
    world.commit(1).unwrap();
    let join = JoinGroup { session_timeout_ms: 10 * DAY_MS as i32, rebalance_timeout_ms: i32::MAX, ..plain_join() };
    world.groups.join(&world.outside.env(), &GROUP, join).unwrap();
    assert_eq!([9 * DAY_MS, 8 * DAY_MS - 1].map(|ms| world.expire_after(ms)), [Some(1); 2]);
    world.restart();
    assert_eq!([0, 1].map(|ms| world.expire_after(ms)), [Some(1), None]);
    assert!(world.groups.list().next().is_none() && world.outside.records.borrow().is_empty());
}

#[test]
fn a_topic_that_was_created_again_during_a_crash_has_no_offsets() {
    let mut world = World::new(&[]);
    world.commit(1).unwrap();
    world.set_topic("t", 0);
    world.set_topic("t", 1);
    world.restart();
    assert!(world.committed().is_none() && world.outside.records.borrow().is_empty());
}

#[test]
fn past_the_memory_limit_nothing_is_added_and_what_is_there_still_works() {
    let mut world = World::new(&[]);
    world.commit(1).unwrap();
    let metadata = bytes::Bytes::from(vec![0; MAX_BYTES / 4 - 10_000]);
    let mut join = |group: &str, metadata: &bytes::Bytes| {
        let protocols = vec![ClassicProtocol { name: "p".into(), metadata: metadata.clone() }];
        world.groups.join(&world.outside.env(), &group.into(), JoinGroup { protocols, ..plain_join() }).err()
    };
    assert_eq!(
        ["a", "b", "c", "d", "e"].map(|group| join(group, &metadata)),
        [None, None, None, None, Some(GroupError::Full)]
    );
    assert_eq!(world.commit(2), Ok(()));
}
