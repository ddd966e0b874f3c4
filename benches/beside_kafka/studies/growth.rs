//! Measures what requests and restarts cost with a log of a usual size, and with ten times the segments and bytes.

use std::iter::repeat_n;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::messages::ListOffsetsRequest;

use super::session;
use crate::batch::{Batch, now_ms};
use crate::broker::{Broker, LaunchOptions, Mode, Product, Stop};
use crate::client::{self, check_code};
use crate::figure::Figure;
use crate::options::Options;
use crate::pipeline::{Pipeline, RequestSequence, Until};
use crate::report::{Column, Report, Table};
use crate::topic::Topic;
use crate::trial::Trial;
use crate::workloads::fetch;
use crate::workloads::produce::{Producer, append_batches};

const USUAL_SEGMENTS: usize = 100;
const USUAL_SESSION_PARTITIONS: i32 = 1000;
const SEGMENT_BYTES: &str = "1048576";
/// This many random requests reach nearly every segment of the larger log.
const RANDOM_REQUESTS: usize = 4096;
const SEED: u64 = 1;
const RUN_TIME: Duration = Duration::from_millis(500);

/// Runs the `growth` study.
pub fn run(product: Product, options: &Options, report: &mut Report) -> Result<()> {
    for mode in options.modes() {
        for (column, scale) in [(Column::Usual, 1), (Column::TenTimes, 10)] {
            let broker = LaunchOptions::new(product, Some(mode)).start()?;
            let add_figure = |name, figure| report.add(Table::Growth(mode), name, column, vec![figure]);
            measure_at_scale(broker, mode, scale, options.runs, add_figure)?;
        }
    }
    Ok(())
}

/// Takes all the figures of one column, with a log and a fetch session of `scale` times the usual size.
fn measure_at_scale(
    broker: Broker,
    mode: Mode,
    scale: usize,
    runs: u32,
    mut add_figure: impl FnMut(&'static str, Figure),
) -> Result<()> {
    let mut log = FilledLog::create(broker, mode, USUAL_SEGMENTS * scale)?;
    add_figure("restart", Figure::millis("after a kill, all just written", log.restart(Stop::Kill)?));

    let fetches = log.random_fetches()?;
    let lookups = log.random_time_lookups()?;
    for _ in 0..runs {
        add_figure("fetch at a random offset", log.measure(&fetches)?.cpu_per_request);
        add_figure("time lookup", log.measure(&lookups)?.cpu_per_request);
        add_figure("append", log.measure_appends()?);
    }

    for _ in 0..runs {
        add_figure("restart", Figure::millis("after a clean stop", log.restart(Stop::Clean)?));
        log.append_segment()?;
        add_figure("restart", Figure::millis("after a kill, 1 MiB just written", log.restart(Stop::Kill)?));
    }

    let session_partitions = USUAL_SESSION_PARTITIONS * scale as i32;
    add_figure("incremental fetch", session::measure(&log.broker, session_partitions)?);
    Ok(())
}

/// A broker with one partition of many segments.
///
/// The partition starts with `initial_batches` copies of `batch`, whose timestamps lie a millisecond apart.
struct FilledLog {
    broker: Broker,
    mode: Mode,
    topic: Topic,
    batch: Batch,
    batches_per_segment: usize,
    initial_batches: usize,
    first_timestamp: i64,
    end_offset: i64,
}

/// The result of sending requests for [`RUN_TIME`].
struct Measurement {
    cpu_per_request: Figure,
    answered_requests: usize,
}

impl FilledLog {
    fn create(broker: Broker, mode: Mode, segments: usize) -> Result<Self> {
        let topic = Topic::create(1, &[("segment.bytes", SEGMENT_BYTES)])?;
        let batch = Batch::bulk()?;
        let batches_per_segment = SEGMENT_BYTES.parse::<usize>()? / batch.bytes.len();
        let initial_batches = segments * batches_per_segment;

        let now_ms = now_ms()?;
        let first_timestamp = now_ms - initial_batches as i64;
        let batches = (first_timestamp..now_ms).map(|timestamp| Ok(batch.with_timestamp(timestamp)));
        let end_offset = append_batches(&topic, 0, batches)?;
        Ok(Self { broker, mode, topic, batch, batches_per_segment, initial_batches, first_timestamp, end_offset })
    }

    /// Appends as many batches as fill one segment.
    fn append_segment(&mut self) -> Result<()> {
        let batches = repeat_n(self.batch.clone(), self.batches_per_segment).map(Ok);
        self.end_offset = append_batches(&self.topic, self.end_offset, batches)?;
        Ok(())
    }

    /// Restarts the broker, verifies the end offset, and returns the time that the start took.
    fn restart(&mut self, stop: Stop) -> Result<Duration> {
        let start_time = self.broker.restart(stop)?;
        self.topic.verify_end_offsets([self.end_offset])?;
        Ok(start_time)
    }

    /// Appends single records, and returns the broker's CPU time for each.
    fn measure_appends(&mut self) -> Result<Figure> {
        let batch = Batch::small()?;
        let producer = Producer::new(&self.topic, 0..1, &batch)?.starting_at(self.end_offset);
        let measurement = self.measure(producer)?;
        self.end_offset += batch.offset_after(measurement.answered_requests);
        Ok(measurement.cpu_per_request)
    }

    /// Returns fetches that each read one batch.
    fn random_fetches(&self) -> Result<RandomRequests> {
        self.random_requests(|offset, timestamp| {
            let expected = self.batch.with_timestamp(timestamp);
            let frame = fetch::request_with_limit(&self.topic, 0, offset, expected.bytes.len())?;
            let check_reply = move |reply| {
                expected.count_copies(&fetch::decode_records(reply)?, offset)?;
                Ok(())
            };
            Ok(CheckedRequest { frame, check_reply: Box::new(check_reply) })
        })
    }

    /// Returns ListOffsets requests that each look up the timestamp of one batch.
    fn random_time_lookups(&self) -> Result<RandomRequests> {
        self.random_requests(|offset, timestamp| {
            let frame = client::encode(&self.topic.list_offsets_request(0..1, timestamp))?;
            let check_reply = move |reply| check_time_lookup(reply, timestamp, offset);
            Ok(CheckedRequest { frame, check_reply: Box::new(check_reply) })
        })
    }

    /// Picks random initial batches, and has `build` make a request from each batch's offset and timestamp.
    fn random_requests(&self, build: impl Fn(i64, i64) -> Result<CheckedRequest>) -> Result<RandomRequests> {
        let mut rng = Rng::with_seed(SEED);
        let mut requests = Vec::new();
        for _ in 0..RANDOM_REQUESTS {
            let index = rng.usize(..self.initial_batches);
            let offset = self.batch.offset_after(index);
            let timestamp = self.first_timestamp + index as i64;
            requests.push(build(offset, timestamp)?);
        }
        Ok(RandomRequests { requests })
    }

    /// Sends the requests on one connection for [`RUN_TIME`].
    fn measure(&self, requests: impl RequestSequence) -> Result<Measurement> {
        let mut pipeline = Pipeline::connect([Ok(requests)])?;
        let mut trial = Trial::new(&self.broker, self.mode, RUN_TIME, u64::MAX);
        let (totals, cost) = trial.measure(|| pipeline.run(Until::time(RUN_TIME)))?;
        Ok(Measurement {
            cpu_per_request: cost.cpu_per_request(totals.requests),
            answered_requests: totals.requests as usize,
        })
    }
}

/// Fails unless the ListOffsets reply found `timestamp` at the `expected` offset.
fn check_time_lookup(reply: Bytes, timestamp: i64, expected: i64) -> Result<()> {
    let reply = client::decode::<ListOffsetsRequest>(reply)?;
    let mut answers = reply.topics.into_iter().flat_map(|topic| topic.partitions);
    let answer = answers.next().context("ListOffsets answered for no partition")?;
    check_code(answer.error_code)?;
    ensure!(answer.offset == expected, "time {timestamp} was found at offset {}, not {expected}", answer.offset);
    Ok(())
}

/// An encoded request, and the check of its reply.
struct CheckedRequest {
    frame: Vec<u8>,
    check_reply: Box<dyn Fn(Bytes) -> Result<()>>,
}

/// Requests for random places in the log, which are sent in order and start over after the last.
struct RandomRequests {
    requests: Vec<CheckedRequest>,
}

impl RandomRequests {
    fn get(&self, number: usize) -> &CheckedRequest {
        &self.requests[number % self.requests.len()]
    }
}

impl RequestSequence for &RandomRequests {
    fn request(&self, number: usize) -> &[u8] {
        &self.get(number).frame
    }

    fn check(&self, number: usize, reply: Bytes) -> Result<u64> {
        (self.get(number).check_reply)(reply)?;
        Ok(0)
    }
}
