//! Committing and fetching the offset of a group that reads one partition.

use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetFetchRequest};

use super::{Client, NONE, text};

impl Client {
    /// Commits an offset for partition 0 of the topic `t`, without being a member of the group. Fails on an error.
    #[track_caller]
    pub fn commit_offset(&mut self, group: &str, offset: i64) {
        let partitions = vec![OffsetCommitRequestPartition::default().with_committed_offset(offset)];
        let topics = vec![OffsetCommitRequestTopic::default().with_name(text("t")).with_partitions(partitions)];
        let response = self.call(8, &OffsetCommitRequest::default().with_group_id(text(group)).with_topics(topics));
        assert_eq!(response.topics[0].partitions[0].error_code, NONE);
    }

    /// Returns the group's committed offset in the first partition that has one, or `None` if there is no commit.
    pub fn committed_offset(&mut self, group: &str) -> Option<i64> {
        let response = self.call(7, &OffsetFetchRequest::default().with_group_id(text(group)).with_topics(None));
        response.topics.first().map(|topic| topic.partitions[0].committed_offset)
    }
}
