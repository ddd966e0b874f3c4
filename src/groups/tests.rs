//! Tests of the groups' state machine, on a virtual clock and with a journal in memory.

mod clients;
mod simulation;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::*;
use crate::coordinator::Time;
use crate::protocol::messages::group_records::ClassicProtocol;
use crate::protocol::messages::join_group::JoinGroupResponse;
use crate::protocol::{LeaderEpoch, Offset, ProducerIdAndEpoch, Uuid};
use crate::record::{BatchHeader, TxnMarker, TxnResult};
use crate::security::Subject;
use crate::settings::{Settings, Sources};
use crate::topics::TopicRef;

const GROUP: Str = Str::from_static("g");
const DAY_MS: i64 = 86_400_000;

/// Stands in for the topics, the journal and the clock.
#[derive(Default)]
struct FakeBroker {
    topics: Vec<CatalogTopic>,
    catalog_version: u64,
    /// The last value of each key, as compaction leaves the journal. The records are in no useful order.
    records: RefCell<BTreeMap<Vec<u8>, Vec<u8>>>,
    is_disk_full: Cell<bool>,
    now_ms: i64,
}

impl Catalog for FakeBroker {
    fn version(&self) -> u64 {
        self.catalog_version
    }

    fn by_name(&self, name: &str) -> Option<CatalogTopic> {
        self.topics.iter().find(|topic| topic.name == name).cloned()
    }

    fn by_id(&self, id: Uuid) -> Option<CatalogTopic> {
        self.topics.iter().find(|topic| topic.id == id).cloned()
    }

    fn pattern(&self, text: &Str) -> Arc<TopicPattern> {
        Arc::new(TopicPattern::matched_against(text, self.topics.iter().map(|topic| topic.name.clone())))
    }

    fn may_describe(&self, _: &str, _: &Subject) -> bool {
        true
    }
}

impl Journal for FakeBroker {
    fn append(&self, _: &str, _: Option<ProducerIdAndEpoch>, records: &[KeyValue]) -> bool {
        if self.is_disk_full.get() {
            return false;
        }
        let mut stored = self.records.borrow_mut();
        for KeyValue { key, value } in records.iter().cloned() {
            if let Some(value) = value {
                stored.insert(key, value);
            } else {
                stored.remove(&key);
            }
        }
        true
    }
}

impl FakeBroker {
    fn env(&self) -> Env<'_> {
        Env {
            now: Time { wall_ms: self.now_ms, steady_ms: self.now_ms },
            catalog: self,
            journal: self,
            requester: None,
        }
    }

    /// Creates a topic, or changes the number of its partitions.
    fn set_topic(&mut self, name: &str, partition_count: i32) {
        self.catalog_version += 1;
        let new_id = Uuid::from_u128(self.catalog_version.into());
        let id = self.by_name(name).map_or(new_id, |topic| topic.id);
        self.topics.retain(|topic| topic.name != name);
        self.topics.push(CatalogTopic { id, name: name.into(), partition_count });
    }

    fn delete_topic(&mut self, name: &str) {
        self.catalog_version += 1;
        self.topics.retain(|topic| topic.name != name);
    }
}

/// The state machine and its surroundings. At first there is one topic, `t`, with four partitions.
struct GroupsFixture {
    broker: FakeBroker,
    groups: Groups,
    caps: Caps,
}

impl GroupsFixture {
    fn new(overrides: &[&str]) -> Self {
        let sources = Sources { overrides: overrides.iter().map(ToString::to_string).collect(), ..Sources::default() };
        let settings = Settings::load(&sources).unwrap().groups;
        let mut broker = FakeBroker::default();
        broker.set_topic("t", 4);
        let caps = Caps::default();
        Self { broker, groups: Groups::new(settings, SettingsByGroup::new(), &caps, 0), caps }
    }

    /// Moves the clock forward, and stops at each deadline on the way.
    fn advance_clock(&mut self, ms: i64) {
        let end_ms = self.broker.now_ms + ms;
        while let Some(deadline_ms) = self.groups.next_deadline_ms()
            && deadline_ms <= end_ms
        {
            self.broker.now_ms = self.broker.now_ms.max(deadline_ms);
            self.groups.handle_timeouts(&self.broker.env());
        }
        self.broker.now_ms = end_ms;
    }

    /// Replaces the groups with those that the journal yields.
    fn restart(&mut self) {
        let mut loader = GroupLoader::default();
        for (key, value) in self.broker.records.borrow().iter() {
            loader.replay(0, &BatchHeader::EMPTY, key, Some(value)).unwrap();
        }
        self.groups = loader.finish(
            &self.broker.env(),
            self.groups.default_settings.clone(),
            self.groups.settings_by_group.clone(),
            &self.caps,
            self.groups.random.u64(..),
        );
    }

    fn join_group(
        &mut self,
        group_id: &str,
        request: JoinGroup,
    ) -> Result<PendingResponse<JoinGroupResponse>, GroupError> {
        self.groups.join_group(&self.broker.env(), &group_id.into(), request)
    }

    /// Commits an offset for the first partition of `t`, from outside the group.
    fn commit(&mut self, offset: i64) -> Result<(), GroupError> {
        let commit = PartitionCommit {
            topic: TopicRef::Name("t".into()),
            partition: 0,
            offset: Offset(offset),
            leader_epoch: LeaderEpoch::NONE,
            metadata: "".into(),
        };
        let request = CommitRequest {
            identity: MemberIdentity { generation: -1, ..MemberIdentity::default() },
            commits: vec![commit],
            ..Default::default()
        };
        self.groups.commit_offsets(&self.broker.env(), &GROUP, &request).remove(0)
    }

    /// Returns the committed offset of the first partition of `t`.
    fn committed(&self) -> Option<i64> {
        self.groups.committed_offset(&GROUP, "t", 0).map(|committed| committed.offset.0)
    }

    /// Returns the use of `max.groups` and of `max.groups.bytes`.
    fn usage(&self) -> Vec<usize> {
        self.caps.all().iter().map(|cap| cap.used()).collect()
    }

    fn expire_offsets_after(&mut self, ms: i64) {
        self.advance_clock(ms);
        self.groups.expire_offsets(&self.broker.env());
    }
}

/// Returns a JoinGroup request from a new member that is not a consumer.
fn join_request() -> JoinGroup {
    JoinGroup {
        session_timeout_ms: 10_000,
        rebalance_timeout_ms: 5000,
        protocol_type: "connect".into(),
        protocols: vec![ClassicProtocol { name: "p".into(), ..Default::default() }],
        ..JoinGroup::default()
    }
}

#[test]
fn each_new_member_delays_the_first_rebalance_up_to_the_rebalance_timeout() {
    let mut fixture = GroupsFixture::new(&["group.initial.rebalance.delay.ms=3000"]);
    let mut first_response = fixture.join_group(&GROUP, join_request()).unwrap();
    for _ in 0..2 {
        fixture.advance_clock(2400);
        let _waiting = fixture.join_group(&GROUP, join_request()).unwrap();
        assert!(first_response.try_recv().is_err());
    }

    fixture.advance_clock(200);
    assert_eq!(first_response.try_recv().unwrap().unwrap().members.len(), 3);
}

#[test]
fn a_commit_that_cannot_be_written_is_refused_and_not_seen() {
    let mut fixture = GroupsFixture::new(&[]);
    fixture.commit(1).unwrap();

    fixture.broker.is_disk_full.set(true);
    assert_eq!(fixture.commit(2), Err(GroupError::Unavailable));
    assert_eq!(fixture.committed(), Some(1));
}

#[test]
fn offsets_expire_a_week_after_the_group_emptied_and_the_group_goes_with_them() {
    let mut fixture = GroupsFixture::new(&["group.max.session.timeout.ms=2000000000"]);
    fixture.commit(1).unwrap();
    let request =
        JoinGroup { session_timeout_ms: 10 * DAY_MS as i32, rebalance_timeout_ms: i32::MAX, ..join_request() };
    fixture.join_group(&GROUP, request).unwrap();

    // The member's session lasts for 10 days, so the offset expires after 17.
    fixture.expire_offsets_after(9 * DAY_MS);
    assert_eq!(fixture.committed(), Some(1));
    fixture.expire_offsets_after(8 * DAY_MS - 1);
    assert_eq!(fixture.committed(), Some(1));

    fixture.restart();
    fixture.expire_offsets_after(0);
    assert_eq!(fixture.committed(), Some(1));

    fixture.expire_offsets_after(1);
    assert_eq!(fixture.committed(), None);
    assert!(fixture.groups.list().next().is_none());
    assert!(fixture.broker.records.borrow().is_empty());
}

#[test]
fn a_topic_that_was_created_again_during_a_crash_has_no_offsets() {
    let mut fixture = GroupsFixture::new(&[]);
    fixture.commit(1).unwrap();

    fixture.broker.delete_topic("t");
    fixture.broker.set_topic("t", 1);
    fixture.restart();
    assert_eq!(fixture.committed(), None);
    assert!(fixture.broker.records.borrow().is_empty());
}

#[test]
fn past_the_memory_limit_nothing_is_added_and_what_is_there_still_works() {
    let mut fixture = GroupsFixture::new(&[]);
    fixture.commit(1).unwrap();
    let metadata = Bytes::from(vec![0; fixture.groups.default_settings.max_bytes / 4 - 10_000]);
    let large_request = JoinGroup { protocols: vec![ClassicProtocol { name: "p".into(), metadata }], ..join_request() };

    for group_id in ["a", "b", "c", "d"] {
        assert_eq!(fixture.join_group(group_id, large_request.clone()).err(), None);
    }
    assert_eq!(fixture.join_group("e", large_request).err(), Some(GroupError::CapacityExceeded("max.groups.bytes")));
    assert_eq!(fixture.commit(2), Ok(()));
}

#[test]
fn the_count_of_memory_and_the_index_of_topics_follow_each_change() {
    let mut fixture = GroupsFixture::new(&[]);
    fixture.commit(1).unwrap();
    let with_one_offset = fixture.usage();
    fixture.commit(2).unwrap();
    assert_eq!(fixture.usage(), with_one_offset);
    fixture.restart();
    assert_eq!(fixture.usage(), with_one_offset);

    fixture.broker.set_topic("u", 1);
    let commit = PartitionCommit {
        topic: TopicRef::Name("u".into()),
        partition: 0,
        offset: Offset(1),
        leader_epoch: LeaderEpoch::NONE,
        metadata: "pending".into(),
    };
    let marker =
        TxnMarker { producer_id: ProducerId(1), producer_epoch: 0, result: TxnResult::Abort, coordinator_epoch: 0 };
    let request = CommitRequest {
        identity: MemberIdentity { generation: -1, ..MemberIdentity::default() },
        producer: Some(ProducerIdAndEpoch { id: marker.producer_id, epoch: marker.producer_epoch }),
        commits: vec![commit],
        ..CommitRequest::default()
    };
    assert_eq!(fixture.groups.commit_offsets(&fixture.broker.env(), &GROUP, &request), [Ok(())]);
    assert_eq!(fixture.groups.groups_by_topic.topics().len(), 2);
    assert!(fixture.usage() > with_one_offset);
    fixture.groups.apply_txn_marker(marker, |_| true);
    assert_eq!(fixture.usage(), with_one_offset);

    fixture.join_group(&GROUP, join_request()).unwrap();
    assert!(fixture.usage() > with_one_offset);
    fixture.advance_clock(60_000);
    assert_eq!(fixture.usage(), with_one_offset);

    fixture.groups.delete_group(&fixture.broker.env(), &GROUP).unwrap();
    assert_eq!(fixture.usage(), [0, 0]);
    assert_eq!(fixture.groups.groups_by_topic.topics(), []);
}

#[test]
fn offsets_that_a_full_disk_kept_go_with_the_next_deleted_topic() {
    let mut fixture = GroupsFixture::new(&[]);
    fixture.commit(1).unwrap();

    fixture.broker.delete_topic("t");
    fixture.broker.is_disk_full.set(true);
    fixture.groups.remove_deleted_topics(&fixture.broker.env(), vec![TopicRef::Name("t".into())]);
    assert_eq!(fixture.committed(), Some(1));

    fixture.broker.is_disk_full.set(false);
    fixture.groups.remove_deleted_topics(&fixture.broker.env(), vec![TopicRef::Name("other".into())]);
    assert_eq!(fixture.committed(), None);
    assert_eq!(fixture.groups.groups_by_topic.topics(), []);
}
