//! A member of a share group, in raw requests.

use kafka_protocol::messages::share_fetch_request::{AcknowledgementBatch, FetchPartition, FetchTopic};
use kafka_protocol::messages::{ShareFetchRequest, ShareFetchResponse, ShareGroupHeartbeatRequest};

use super::{Client, NONE, text};

/// The group that every `ShareConsumer` joins.
pub const SHARE_GROUP: &str = "workers";

// These are the acknowledge types.
pub const ACCEPT: i8 = 1;
pub const RELEASE: i8 = 2;

/// A record that a share fetch acquired.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Delivery {
    pub offset: i64,
    /// How often the record has been delivered, counting this time.
    pub count: i16,
}

/// A member of `SHARE_GROUP` that reads partition 0 of the topic `t`.
pub struct ShareConsumer {
    pub client: Client,
    /// The next ShareFetch request, which has the session's next epoch.
    pub request: ShareFetchRequest,
}

impl ShareConsumer {
    /// Joins the group. The share session opens with the first fetch.
    pub fn join(mut client: Client, member_id: &str) -> Self {
        let heartbeat = ShareGroupHeartbeatRequest::default()
            .with_group_id(text(SHARE_GROUP))
            .with_member_id(text(member_id))
            .with_subscribed_topic_names(Some(vec![text("t")]));
        assert_eq!(client.call(1, &heartbeat).error_code, NONE);

        let topic = FetchTopic::default()
            .with_topic_id(client.topic_metadata("t").topic_id)
            .with_partitions(vec![FetchPartition::default()]);
        let request = ShareFetchRequest::default()
            .with_group_id(Some(text(SHARE_GROUP)))
            .with_member_id(Some(text(member_id)))
            .with_batch_size(100)
            .with_topics(vec![topic]);
        Self { client, request }
    }

    /// Sends a ShareFetch without waiting for the response. An acknowledgement is an offset and an acknowledge type.
    pub fn send_fetch(&mut self, acknowledgements: &[(i64, i8)], max_records: i32, max_wait_ms: i32) {
        let batch = |&(offset, acknowledge_type): &(i64, i8)| {
            AcknowledgementBatch::default()
                .with_first_offset(offset)
                .with_last_offset(offset)
                .with_acknowledge_types(vec![acknowledge_type])
        };
        self.request.topics[0].partitions[0].acknowledgement_batches = acknowledgements.iter().map(batch).collect();
        self.request.max_records = max_records;
        self.request.max_wait_ms = max_wait_ms;
        self.client.send(1, &self.request);
        self.request.share_session_epoch += 1;
    }

    /// Sends a ShareFetch that waits up to ten minutes for a record.
    pub fn send_long_poll(&mut self) {
        self.send_fetch(&[], 100, 600_000);
    }

    /// Reads a ShareFetch response, which must have no error, and returns the acquired records.
    pub fn receive_deliveries(&mut self) -> Vec<Delivery> {
        let response: ShareFetchResponse = self.client.receive(1);
        assert_eq!(response.error_code, NONE, "{response:?}");

        let mut deliveries = Vec::new();
        for partition in response.responses.iter().flat_map(|topic| &topic.partitions) {
            assert_eq!(partition.error_code, NONE, "{response:?}");
            assert_eq!(partition.acknowledge_error_code, NONE, "{response:?}");
            for acquired in &partition.acquired_records {
                let offsets = acquired.first_offset..=acquired.last_offset;
                deliveries.extend(offsets.map(|offset| Delivery { offset, count: acquired.delivery_count }));
            }
        }
        deliveries
    }

    /// Acquires up to 100 records that are available now.
    pub fn acquire(&mut self) -> Vec<Delivery> {
        self.send_fetch(&[], 100, 0);
        self.receive_deliveries()
    }

    /// Acquires up to 100 records that are available now, and returns only their offsets.
    pub fn acquire_offsets(&mut self) -> Vec<i64> {
        self.acquire().iter().map(|delivery| delivery.offset).collect()
    }

    /// Acknowledges records without acquiring any.
    pub fn acknowledge(&mut self, acknowledgements: &[(i64, i8)]) {
        self.send_fetch(acknowledgements, 0, 0);
        self.receive_deliveries();
    }
}
