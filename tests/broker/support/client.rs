//! Raw requests, encoded by a crate that shares no code with the broker.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use kafka_protocol::records::*;

use super::PATIENCE;

pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

/// A batch of these values, keyed by what stands before a `=`. The producer is its id and the first sequence number.
pub fn batch(values: &[&str], producer: Option<(i64, i32)>) -> Bytes {
    encode(values, producer.map_or((-1, -1, -1), |(id, sequence)| (id, 0, sequence)), false)
}

/// The producer is its id, its epoch and the first sequence number.
pub fn encode(
    values: &[&str],
    (producer_id, producer_epoch, first_sequence): (i64, i16, i32),
    transactional: bool,
) -> Bytes {
    let record = |(value, offset): (&&str, i32)| Record {
        transactional,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id,
        producer_epoch,
        timestamp_type: TimestampType::Creation,
        offset: offset.into(),
        sequence: first_sequence + offset,
        timestamp: std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64,
        key: value.split_once('=').map(|(key, _)| Bytes::copy_from_slice(key.as_bytes())),
        value: Some(Bytes::copy_from_slice(value.as_bytes())),
        headers: Default::default(),
    };
    let (records, mut bytes): (Vec<_>, _) = (values.iter().zip(0..).map(record).collect(), BytesMut::new());
    let options = RecordEncodeOptions { version: 2, compression: Compression::None };
    RecordBatchEncoder::encode(&mut bytes, &records, &options).unwrap();
    bytes.freeze()
}

/// The values in all partitions of a response.
pub fn values(response: &FetchResponse) -> Vec<String> {
    let partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
    let sets = partitions
        .flat_map(|partition| RecordBatchDecoder::decode_all(&mut partition.records.clone().unwrap()).unwrap());
    sets.flat_map(|set| set.records).map(|record| String::from_utf8(record.value.unwrap().to_vec()).unwrap()).collect()
}

pub struct Client<S = TcpStream> {
    pub stream: S,
}

impl Client {
    pub fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self { stream }
    }

    pub fn frame<R: Request>(version: i16, request: &R) -> Vec<u8> {
        let header = RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
        let mut body = Vec::new();
        header.with_client_id(Some(text("test"))).encode(&mut body, R::header_version(version)).unwrap();
        request.encode(&mut body, version).unwrap();
        [&(body.len() as u32).to_be_bytes()[..], &body].concat()
    }

    /// For v12.
    pub fn produce_request(topic: &str, partition: i32, batch: Bytes) -> ProduceRequest {
        let data = vec![PartitionProduceData::default().with_index(partition).with_records(Some(batch))];
        let topics = vec![TopicProduceData::default().with_name(text(topic)).with_partition_data(data)];
        ProduceRequest::default().with_acks(-1).with_topic_data(topics)
    }

    /// For v12, of the same offset in each partition.
    pub fn fetch_request(topic: &str, partitions: std::ops::Range<i32>, offset: i64) -> FetchRequest {
        let partition = |index| {
            FetchPartition::default().with_partition(index).with_fetch_offset(offset).with_partition_max_bytes(1 << 24)
        };
        let topic = FetchTopic::default().with_topic(text(topic)).with_partitions(partitions.map(partition).collect());
        FetchRequest::default().with_topics(vec![topic])
    }
}

impl<S: Read + Write> Client<S> {
    pub fn send<R: Request>(&mut self, version: i16, request: &R) {
        self.stream.write_all(&Client::frame(version, request)).unwrap();
    }

    pub fn receive<R: Decodable + HeaderVersion>(&mut self, version: i16) -> R {
        let mut size = [0; 4];
        self.stream.read_exact(&mut size).unwrap();
        let mut frame = vec![0; u32::from_be_bytes(size) as usize];
        self.stream.read_exact(&mut frame).unwrap();
        let mut frame = Bytes::from(frame);
        ResponseHeader::decode(&mut frame, R::header_version(version)).unwrap();
        R::decode(&mut frame, version).unwrap()
    }

    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.send(version, request);
        self.receive(version)
    }

    /// Waits for the broker to close the connection, and fails if it says anything first.
    #[track_caller]
    pub fn expect_closed(&mut self) {
        match self.stream.read(&mut [0]) {
            Ok(read) => assert_eq!(read, 0, "the broker answered"),
            Err(error) => assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset),
        }
    }

    /// Gives the error code.
    pub fn try_create(&mut self, name: &str, partitions: i32, settings: &[(&str, &str)]) -> i16 {
        let setting = |(name, value): &(&str, &str)| {
            CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
        };
        let topic =
            CreatableTopic::default().with_name(text(name)).with_num_partitions(partitions).with_replication_factor(1);
        let topics = vec![topic.with_configs(settings.iter().map(setting).collect())];
        self.call(7, &CreateTopicsRequest::default().with_topics(topics)).topics[0].error_code
    }

    #[track_caller]
    pub fn create(&mut self, name: &str, partitions: i32, settings: &[(&str, &str)]) {
        assert_eq!(self.try_create(name, partitions, settings), 0);
    }

    #[track_caller]
    pub fn delete(&mut self, name: &str) {
        assert_eq!(
            self.call(5, &DeleteTopicsRequest::default().with_topic_names(vec![text(name)])).responses[0].error_code,
            0
        );
    }

    pub fn cluster(&mut self) -> MetadataResponse {
        self.call(12, &MetadataRequest::default().with_topics(None))
    }

    pub fn topic(&mut self, name: &str) -> MetadataResponseTopic {
        let topics = Some(vec![MetadataRequestTopic::default().with_name(Some(text(name)))]);
        self.call(12, &MetadataRequest::default().with_topics(topics).with_allow_auto_topic_creation(false))
            .topics
            .remove(0)
    }

    pub fn producer_id(&mut self) -> i64 {
        self.call(4, &InitProducerIdRequest::default().with_transactional_id(None)).producer_id.0
    }

    /// The base offset, or the error code.
    pub fn produced(&mut self) -> Result<i64, i16> {
        let response: ProduceResponse = self.receive(12);
        let partition = &response.responses[0].partition_responses[0];
        if partition.error_code == 0 { Ok(partition.base_offset) } else { Err(partition.error_code) }
    }

    pub fn produce(&mut self, topic: &str, partition: i32, batch: Bytes) -> Result<i64, i16> {
        self.send(12, &Client::produce_request(topic, partition, batch));
        self.produced()
    }

    #[track_caller]
    pub fn append(&mut self, topic: &str, values: &[&str]) -> i64 {
        self.produce(topic, 0, batch(values, None)).unwrap()
    }

    pub fn fetch(&mut self, topic: &str, offset: i64) -> Vec<String> {
        values(&self.call(12, &Client::fetch_request(topic, 0..1, offset)))
    }

    /// All of partition 0, as a consumer reads it. The batches' CRCs are checked.
    pub fn consume(&mut self, topic: &str) -> Vec<String> {
        let ((mut offset, end), mut all) = (self.bounds(topic), Vec::new());
        while offset < end {
            let response = self.call(12, &Client::fetch_request(topic, 0..1, offset));
            let partition = &response.responses[0].partitions[0];
            assert_eq!(partition.error_code, 0);
            let mut rest = partition.records.clone().unwrap();
            assert!(!rest.is_empty(), "stuck at offset {offset}");
            while !rest.is_empty() {
                let (base, length) = (rest.get_i64(), rest.get_u32());
                offset = base + i64::from(rest.split_to(length as usize).slice(11..).get_i32()) + 1;
            }
            all.extend(values(&response));
        }
        all
    }

    /// Of partition 0. Gives the error code.
    pub fn delete_records(&mut self, topic: &str, before: i64) -> i16 {
        let partitions = vec![DeleteRecordsPartition::default().with_offset(before)];
        let topics = vec![DeleteRecordsTopic::default().with_name(text(topic)).with_partitions(partitions)];
        self.call(2, &DeleteRecordsRequest::default().with_topics(topics)).topics[0].partitions[0].error_code
    }

    /// The first offset and the high watermark of partition 0.
    pub fn bounds(&mut self, topic: &str) -> (i64, i64) {
        [-2, -1]
            .map(|time| {
                let partitions = vec![ListOffsetsPartition::default().with_timestamp(time)];
                let topics = vec![ListOffsetsTopic::default().with_name(text(topic)).with_partitions(partitions)];
                self.call(7, &ListOffsetsRequest::default().with_topics(topics)).topics[0].partitions[0].offset
            })
            .into()
    }
}
