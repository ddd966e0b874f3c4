//! A client that sends raw requests, encoded by a crate that shares no code with the broker.
//!
//! The recovery fuzzer includes this file too, so it uses nothing from the other support files but `TIMEOUT`.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::list_offsets_response::ListOffsetsPartitionResponse;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use kafka_protocol::records::*;

use super::TIMEOUT;

/// The ListOffsets timestamp that asks for the log start offset.
const EARLIEST_TIMESTAMP: i64 = -2;
/// The ListOffsets timestamp that asks for the high watermark.
const LATEST_TIMESTAMP: i64 = -1;
const ACKS_ALL: i16 = -1;

/// Converts a string to any of the protocol crate's string types.
pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

/// The fields of a batch header that describe the producer.
pub struct ProducerFields {
    pub id: i64,
    pub epoch: i16,
    pub base_sequence: i32,
    pub is_transactional: bool,
}

/// Encodes a batch outside any transaction. An idempotent `producer` is given as its id and the base sequence.
pub fn batch(values: &[&str], producer: Option<(i64, i32)>) -> Bytes {
    let fields = match producer {
        Some((id, base_sequence)) => ProducerFields { id, epoch: 0, base_sequence, is_transactional: false },
        None => ProducerFields { id: -1, epoch: -1, base_sequence: -1, is_transactional: false },
    };
    encode_batch(values, &fields)
}

/// Encodes an uncompressed batch with one record for each value. The text before a value's `=` is also its key.
pub fn encode_batch(values: &[&str], producer: &ProducerFields) -> Bytes {
    let record = |(value, offset_delta): (&&str, i32)| Record {
        transactional: producer.is_transactional,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: producer.id,
        producer_epoch: producer.epoch,
        timestamp_type: TimestampType::Creation,
        offset: offset_delta.into(),
        sequence: producer.base_sequence + offset_delta,
        timestamp: std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64,
        key: value.split_once('=').map(|(key, _)| Bytes::copy_from_slice(key.as_bytes())),
        value: Some(Bytes::copy_from_slice(value.as_bytes())),
        headers: Default::default(),
    };
    let records: Vec<_> = values.iter().zip(0..).map(record).collect();

    let options = RecordEncodeOptions { version: 2, compression: Compression::None };
    let mut bytes = BytesMut::new();
    RecordBatchEncoder::encode(&mut bytes, &records, &options).unwrap();
    bytes.freeze()
}

/// Returns the record values in all partitions of a response. Decoding checks each batch's CRC.
pub fn values(response: &FetchResponse) -> Vec<String> {
    let partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
    let batches = partitions
        .flat_map(|partition| RecordBatchDecoder::decode_all(&mut partition.records.clone().unwrap()).unwrap());
    let records = batches.flat_map(|batch| batch.records);
    records.map(|record| String::from_utf8(record.value.unwrap().to_vec()).unwrap()).collect()
}

/// Removes the first batch from `batches`, and returns the offset that follows that batch.
fn skip_batch(batches: &mut Bytes) -> i64 {
    // The leader epoch, the magic byte, the CRC and the attributes lie between the length and the last offset delta.
    const LAST_OFFSET_DELTA_POSITION: usize = 11;

    let base_offset = batches.get_i64();
    let length = batches.get_u32();
    let body = batches.split_to(length as usize);
    let last_offset_delta = body.slice(LAST_OFFSET_DELTA_POSITION..).get_i32();
    base_offset + i64::from(last_offset_delta) + 1
}

/// One connection to a broker. A `version` parameter is always the API version of the request.
pub struct Client<S = TcpStream> {
    pub stream: S,
}

impl Client {
    /// Opens a plaintext connection, on which a read fails after `TIMEOUT`.
    pub fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self { stream }
    }

    /// Encodes a request with its size and its header. The client id is `test`.
    pub fn frame<R: Request>(version: i16, request: &R) -> Vec<u8> {
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_client_id(Some(text("test")));
        let mut body = Vec::new();
        header.encode(&mut body, R::header_version(version)).unwrap();
        request.encode(&mut body, version).unwrap();
        [&(body.len() as u32).to_be_bytes()[..], &body].concat()
    }

    /// Builds a Produce request with `acks=all`, for a version up to 12.
    pub fn produce_request(topic: &str, partition: i32, batch: Bytes) -> ProduceRequest {
        let data = vec![PartitionProduceData::default().with_index(partition).with_records(Some(batch))];
        let topics = vec![TopicProduceData::default().with_name(text(topic)).with_partition_data(data)];
        ProduceRequest::default().with_acks(ACKS_ALL).with_topic_data(topics)
    }

    /// Builds a Produce request that appends one batch of `values` to partition 0.
    pub fn append_request(topic: &str, values: &[&str]) -> ProduceRequest {
        Self::produce_request(topic, 0, batch(values, None))
    }

    /// Builds a Fetch request for version 12 that reads each of the partitions from the same offset.
    pub fn fetch_request(topic: &str, partitions: Range<i32>, offset: i64) -> FetchRequest {
        let partition = |index| {
            FetchPartition::default().with_partition(index).with_fetch_offset(offset).with_partition_max_bytes(1 << 24)
        };
        let topic = FetchTopic::default().with_topic(text(topic)).with_partitions(partitions.map(partition).collect());
        FetchRequest::default().with_topics(vec![topic])
    }

    /// Builds a Fetch request that waits for a record at `offset` of partition 0, for as long as the protocol allows.
    pub fn long_poll_request(topic: &str, offset: i64) -> FetchRequest {
        Self::fetch_request(topic, 0..1, offset).with_min_bytes(1).with_max_wait_ms(i32::MAX)
    }

    /// Waits until the first byte of a response has arrived, and leaves the byte unread.
    #[track_caller]
    pub fn expect_response_started(&self) {
        assert_eq!(self.stream.peek(&mut [0]).unwrap(), 1);
    }

    /// Sends ApiVersions v0, and returns whether the broker answers instead of closing. The response stays unread.
    pub fn is_accepted(&mut self) -> bool {
        let request = Self::frame(0, &ApiVersionsRequest::default());
        if self.stream.write_all(&request).is_err() {
            return false;
        }
        self.stream.peek(&mut [0]).is_ok_and(|read| read > 0)
    }
}

impl<S: Read + Write> Client<S> {
    /// Sends a request without waiting for the response.
    pub fn send<R: Request>(&mut self, version: i16, request: &R) {
        self.stream.write_all(&Client::frame(version, request)).unwrap();
    }

    /// Reads the next frame, and returns it without its size.
    pub fn receive_frame(&mut self) -> Vec<u8> {
        let mut size = [0; 4];
        self.stream.read_exact(&mut size).unwrap();
        let mut frame = vec![0; u32::from_be_bytes(size) as usize];
        self.stream.read_exact(&mut frame).unwrap();
        frame
    }

    /// Reads and decodes the next response.
    pub fn receive<R: Decodable + HeaderVersion>(&mut self, version: i16) -> R {
        let mut frame = Bytes::from(self.receive_frame());
        ResponseHeader::decode(&mut frame, R::header_version(version)).unwrap();
        R::decode(&mut frame, version).unwrap()
    }

    /// Sends a request and returns its response.
    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.send(version, request);
        self.receive(version)
    }

    /// Waits for the broker to close the connection, and fails if the broker sends anything first.
    #[track_caller]
    pub fn expect_closed(&mut self) {
        match self.stream.read(&mut [0]) {
            Ok(read) => assert_eq!(read, 0, "the broker answered"),
            Err(error) => assert_eq!(error.kind(), ErrorKind::ConnectionReset),
        }
    }

    /// Sends CreateTopics, and returns the error code.
    pub fn try_create_topic(&mut self, name: &str, partitions: i32, configs: &[(&str, &str)]) -> i16 {
        let config = |(name, value): &(&str, &str)| {
            CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
        };
        let topic = CreatableTopic::default()
            .with_name(text(name))
            .with_num_partitions(partitions)
            .with_replication_factor(1)
            .with_configs(configs.iter().map(config).collect());
        self.call(7, &CreateTopicsRequest::default().with_topics(vec![topic])).topics[0].error_code
    }

    /// Creates a topic, and fails on an error.
    #[track_caller]
    pub fn create_topic(&mut self, name: &str, partitions: i32, configs: &[(&str, &str)]) {
        assert_eq!(self.try_create_topic(name, partitions, configs), 0);
    }

    /// Sends CreatePartitions to grow a topic to `count` partitions, and returns the error code.
    pub fn try_create_partitions(&mut self, name: &str, count: i32) -> i16 {
        let topic = CreatePartitionsTopic::default().with_name(text(name)).with_count(count).with_assignments(None);
        self.call(3, &CreatePartitionsRequest::default().with_topics(vec![topic])).results[0].error_code
    }

    /// Sends DeleteTopics, and returns the error code.
    pub fn try_delete_topic(&mut self, name: &str) -> i16 {
        self.call(5, &DeleteTopicsRequest::default().with_topic_names(vec![text(name)])).responses[0].error_code
    }

    /// Deletes a topic, and fails on an error.
    #[track_caller]
    pub fn delete_topic(&mut self, name: &str) {
        assert_eq!(self.try_delete_topic(name), 0);
    }

    /// Returns the metadata of the cluster and all its topics.
    pub fn metadata(&mut self) -> MetadataResponse {
        self.call(12, &MetadataRequest::default().with_topics(None))
    }

    /// Returns the metadata of one topic, without creating the topic if it is missing.
    pub fn topic_metadata(&mut self, name: &str) -> MetadataResponseTopic {
        let topics = vec![MetadataRequestTopic::default().with_name(Some(text(name)))];
        let request = MetadataRequest::default().with_topics(Some(topics)).with_allow_auto_topic_creation(false);
        self.call(12, &request).topics.remove(0)
    }

    /// Returns a new id for an idempotent producer.
    pub fn init_producer_id(&mut self) -> i64 {
        self.call(4, &InitProducerIdRequest::default().with_transactional_id(None)).producer_id.0
    }

    /// Reads a Produce response for one partition, and returns the base offset or the error code.
    pub fn receive_produce(&mut self) -> Result<i64, i16> {
        let response: ProduceResponse = self.receive(12);
        let partition = &response.responses[0].partition_responses[0];
        if partition.error_code == 0 { Ok(partition.base_offset) } else { Err(partition.error_code) }
    }

    /// Produces an encoded batch, and returns the base offset or the error code.
    pub fn produce(&mut self, topic: &str, partition: i32, batch: Bytes) -> Result<i64, i16> {
        self.send(12, &Client::produce_request(topic, partition, batch));
        self.receive_produce()
    }

    /// Produces one batch of `values`, and returns the base offset or the error code.
    pub fn try_append_to(&mut self, topic: &str, partition: i32, values: &[&str]) -> Result<i64, i16> {
        self.produce(topic, partition, batch(values, None))
    }

    /// Produces one batch of `values` to partition 0, and returns the base offset or the error code.
    pub fn try_append(&mut self, topic: &str, values: &[&str]) -> Result<i64, i16> {
        self.try_append_to(topic, 0, values)
    }

    /// Produces one batch of `values` to partition 0, and returns the base offset. Fails on an error.
    #[track_caller]
    pub fn append(&mut self, topic: &str, values: &[&str]) -> i64 {
        self.try_append(topic, values).unwrap()
    }

    /// Returns the values that a single fetch from `offset` of partition 0 yields.
    pub fn fetch(&mut self, topic: &str, offset: i64) -> Vec<String> {
        values(&self.call(12, &Client::fetch_request(topic, 0..1, offset)))
    }

    /// Returns all values of partition 0. Like a consumer, it checks CRCs and continues after each fetch's last batch.
    pub fn consume(&mut self, topic: &str) -> Vec<String> {
        let (mut offset, high_watermark) = self.start_and_end_offsets(topic);
        let mut consumed = Vec::new();
        while offset < high_watermark {
            let response = self.call(12, &Client::fetch_request(topic, 0..1, offset));
            let partition = &response.responses[0].partitions[0];
            assert_eq!(partition.error_code, 0);

            let mut batches = partition.records.clone().unwrap();
            assert!(!batches.is_empty(), "stuck at offset {offset}");
            while !batches.is_empty() {
                offset = skip_batch(&mut batches);
            }
            consumed.extend(values(&response));
        }
        consumed
    }

    /// Deletes the records of partition 0 before an offset, and returns the error code.
    pub fn delete_records(&mut self, topic: &str, before_offset: i64) -> i16 {
        let partitions = vec![DeleteRecordsPartition::default().with_offset(before_offset)];
        let topics = vec![DeleteRecordsTopic::default().with_name(text(topic)).with_partitions(partitions)];
        self.call(2, &DeleteRecordsRequest::default().with_topics(topics)).topics[0].partitions[0].error_code
    }

    /// Returns the ListOffsets answer for `timestamp` in partition 0.
    pub fn list_offset(&mut self, topic: &str, timestamp: i64) -> ListOffsetsPartitionResponse {
        let partitions = vec![ListOffsetsPartition::default().with_timestamp(timestamp)];
        let topics = vec![ListOffsetsTopic::default().with_name(text(topic)).with_partitions(partitions)];
        self.call(7, &ListOffsetsRequest::default().with_topics(topics)).topics.remove(0).partitions.remove(0)
    }

    /// Returns the high watermark of partition 0.
    pub fn high_watermark(&mut self, topic: &str) -> i64 {
        self.list_offset(topic, LATEST_TIMESTAMP).offset
    }

    /// Returns the log start offset and the high watermark of partition 0.
    pub fn start_and_end_offsets(&mut self, topic: &str) -> (i64, i64) {
        let log_start_offset = self.list_offset(topic, EARLIEST_TIMESTAMP).offset;
        (log_start_offset, self.high_watermark(topic))
    }
}
