//! Tests of topics whose older records are only in the object store, which is a directory here.

mod commands;
mod consuming;
mod copying;
mod failures;
mod lookups;
mod replica_set;

use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;

use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest};
use kafka_protocol::records::{Record, RecordBatchDecoder};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::*;

const EARLIEST_LOCAL_TIMESTAMP: i64 = -4;
/// Two batches do not fit into a segment of this size.
const ONE_BATCH_SEGMENTS: usize = 120;

/// A broker with a store of its own, which moves each closed segment there at once.
struct TieredBroker {
    /// This is `None` while the broker is stopped.
    process: Option<BrokerProcess>,
    dir: TempDir,
    /// Settings that replace the usual ones.
    overrides: &'static [&'static str],
}

impl TieredBroker {
    fn start() -> Self {
        Self::start_with(&[])
    }

    fn start_with(overrides: &'static [&'static str]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        std::fs::create_dir(dir.path().join("store")).unwrap();
        let mut broker = Self { process: None, dir, overrides };
        broker.start_again();
        broker
    }

    /// Returns a command that runs `kbroker` with the broker's settings.
    fn command(&self) -> Command {
        let url = format!("remote.storage.url=file://{}", self.dir.path().join("store").display());
        let mut overrides = vec![
            url.as_str(),
            "remote.log.manager.task.interval.ms=10",
            "log.retention.check.interval.ms=10",
            // A fetch must not come back empty only because the machine is busy.
            "remote.fetch.max.wait.ms=20000",
            "http.listener=127.0.0.1:0",
        ];
        let name_of = |setting: &str| setting.split('=').next().unwrap().to_owned();
        overrides.retain(|usual| !self.overrides.iter().any(|setting| name_of(setting) == name_of(usual)));
        overrides.extend(self.overrides);
        kbroker_command(self.dir.path(), &overrides)
    }

    fn start_again(&mut self) {
        self.process = Some(BrokerProcess::spawn(&mut self.command()));
    }

    fn stop(&mut self) {
        assert!(self.process.take().unwrap().stop_with(Signal::TERM).success());
    }

    fn process(&self) -> &BrokerProcess {
        self.process.as_ref().unwrap()
    }

    fn client(&self) -> Client {
        self.process().client()
    }

    fn http(&self) -> HttpClient {
        let (_, rest_of_log) = self.process().start_log.split_once("the console is at http://").unwrap();
        HttpClient::new(rest_of_log.split('/').next().unwrap().parse().unwrap())
    }

    /// Creates the tiered topic `t`, and returns a client.
    fn create_topic(&self, partitions: i32, segment_bytes: usize) -> Client {
        let segment_bytes = segment_bytes.to_string();
        let configs = [
            ("remote.storage.enable", "true"),
            ("retention.ms", "-1"),
            ("local.retention.bytes", "1"),
            ("internal.segment.bytes", segment_bytes.as_str()),
        ];
        let mut client = self.client();
        client.create_topic("t", partitions, &configs);
        client
    }

    /// Starts a broker whose topic `t` has a segment for each of the values. Only the last is on the disk.
    fn with_values(values: &[&str]) -> (Self, Client) {
        let broker = Self::start();
        let mut client = broker.create_topic(1, ONE_BATCH_SEGMENTS);
        for value in values {
            client.append("t", &[value]);
        }
        wait_until_remote(&mut client, 0, values.len() as i64 - 1);
        (broker, client)
    }

    /// Returns the path of the only tiered object that has this text.
    fn object_with(&self, text: &str) -> PathBuf {
        let mut objects = files_under(&self.dir.path().join("store/segments"));
        objects.retain(|_, content| contains_text(content, text));
        assert_eq!(objects.len(), 1);
        objects.pop_first().unwrap().0
    }

    /// Returns the key by which messages name an object.
    fn key_of(&self, object: &std::path::Path) -> String {
        object.strip_prefix(self.dir.path().join("store")).unwrap().display().to_string()
    }
}

/// Waits until the records of a partition of `t` before `offset` have left the disk.
fn wait_until_remote(client: &mut Client, partition: i32, offset: i64) {
    let partition =
        ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(EARLIEST_LOCAL_TIMESTAMP);
    let topic = ListOffsetsTopic::default().with_name(text("t")).with_partitions(vec![partition]);
    let request = ListOffsetsRequest::default().with_topics(vec![topic]);
    wait_until("the records have left the disk", || client.call(8, &request).topics[0].partitions[0].offset >= offset);
}

/// Returns the answer about the first partition of a fetch.
fn fetch_one(client: &mut Client, request: &FetchRequest) -> PartitionData {
    client.call(12, request).responses.remove(0).partitions.remove(0)
}

fn records_of(data: &PartitionData) -> Vec<Record> {
    let batches = RecordBatchDecoder::decode_all(&mut data.records.clone().unwrap()).unwrap();
    batches.into_iter().flat_map(|batch| batch.records).collect()
}

fn value_of(record: &Record) -> String {
    String::from_utf8(record.value.clone().unwrap().to_vec()).unwrap()
}

/// Returns a value of `size` bytes that tells its offset.
fn padded_value(offset: i64, size: usize) -> String {
    let digits = offset.to_string();
    "0".repeat(size - digits.len()) + &digits
}

/// Appends one batch for each of these offsets, whose record is the offset's `padded_value`.
fn append_padded(client: &mut Client, partition: i32, offsets: Range<i64>, size: usize) {
    for offset in offsets {
        assert_eq!(client.try_append_to("t", partition, &[&padded_value(offset, size)]), Ok(offset));
    }
}
