//! What an operation and a restart cost with a log of a usual size, and with ten times the segments and bytes.

use std::iter::{repeat_n, repeat_with};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::messages::ListOffsetsRequest;

use super::session;
use crate::batch::{Batch, now_ms};
use crate::broker::{Broker, Launch, Mode, Product, Stop};
use crate::client::{self, check_code};
use crate::figure::Figure;
use crate::options::Options;
use crate::pipeline::{Conversation, Pipeline, Until};
use crate::report::{Column, Report, Table};
use crate::topic::Topic;
use crate::trial::Trial;
use crate::workloads::fetch;
use crate::workloads::produce::{Producer, fill};

const USUAL_SEGMENTS: usize = 100;
const USUAL_SUBSCRIBED: i32 = 1000;
const SEGMENT_BYTES: &str = "1048576";
/// Enough to reach nearly every segment of the larger log.
const PROBES: usize = 4096;
const RUN_TIME: Duration = Duration::from_millis(500);

pub fn run(product: Product, options: &Options, report: &mut Report) -> Result<()> {
    for mode in options.modes() {
        for (column, scale) in [(Column::Usual, 1), (Column::TenTimes, 10)] {
            let mut add = |name, figure| report.add(Table::Growth(mode), name, column, vec![figure]);
            let broker = Launch::new(product, Some(mode)).start()?;
            let mut log = Log::fill(broker, mode, USUAL_SEGMENTS * scale)?;
            add("restart", Figure::millis("after a kill, all just written", log.restart(Stop::Kill)?));
            let (fetches, lookups) = (log.fetches()?, log.lookups()?);
            for _ in 0..options.runs {
                add("fetch at a random offset", log.cpu_per_request(&fetches)?.0);
                add("time lookup", log.cpu_per_request(&lookups)?.0);
                add("append", log.append()?);
            }
            for _ in 0..options.runs {
                add("restart", Figure::millis("after a clean stop", log.restart(Stop::Clean)?));
                log.add_segment()?;
                add("restart", Figure::millis("after a kill, 1 MiB just written", log.restart(Stop::Kill)?));
            }
            add("incremental fetch", session::measure(&log.broker, USUAL_SUBSCRIBED * scale as i32)?);
        }
    }
    Ok(())
}

/// One partition, which opens with `stamped` batches that lie a millisecond apart.
struct Log {
    broker: Broker,
    mode: Mode,
    topic: Topic,
    batch: Batch,
    batches_per_segment: usize,
    stamped: usize,
    first_ms: i64,
    end_offset: i64,
}

impl Log {
    fn fill(broker: Broker, mode: Mode, segments: usize) -> Result<Self> {
        let (topic, batch) = (Topic::create(1, &[("segment.bytes", SEGMENT_BYTES)])?, Batch::plain(150, 100)?);
        let batches_per_segment = SEGMENT_BYTES.parse::<usize>()? / batch.bytes.len();
        let stamped = segments * batches_per_segment;
        let now_ms = now_ms()?;
        let first_ms = now_ms - stamped as i64;
        let end_offset = fill(&topic, 0, (first_ms..now_ms).map(|time| Ok(batch.stamped(time))))?;
        Ok(Self { broker, mode, topic, batch, batches_per_segment, stamped, first_ms, end_offset })
    }

    fn add_segment(&mut self) -> Result<()> {
        let batches = repeat_n(self.batch.clone(), self.batches_per_segment).map(Ok);
        self.end_offset = fill(&self.topic, self.end_offset, batches)?;
        Ok(())
    }

    fn restart(&mut self, stop: Stop) -> Result<Duration> {
        let time = self.broker.restart(stop)?;
        self.topic.verify_end_offsets([self.end_offset])?;
        Ok(time)
    }

    fn append(&mut self) -> Result<Figure> {
        let record = Batch::plain(1, 100)?;
        let (figure, appended) =
            self.cpu_per_request(Producer::new(&self.topic, 0..1, &record)?.starting_at(self.end_offset))?;
        self.end_offset += record.offset_after(appended);
        Ok(figure)
    }

    fn fetches(&self) -> Result<Probes> {
        self.probes(|offset, time| {
            let batch = self.batch.stamped(time);
            let frame = fetch::request_of(batch.bytes.len(), &self.topic, 0, offset)?;
            Ok((frame, Box::new(move |reply| batch.count_copies(&fetch::records(reply)?, offset).map(drop))))
        })
    }

    fn lookups(&self) -> Result<Probes> {
        self.probes(|offset, time| {
            let check = move |reply| {
                let mut answers =
                    client::decode::<ListOffsetsRequest>(reply)?.topics.into_iter().flat_map(|it| it.partitions);
                let answer = answers.next().context("ListOffsets answered for no partition")?;
                check_code(answer.error_code)?;
                ensure!(answer.offset == offset, "time {time} was found at offset {}, not {offset}", answer.offset);
                Ok(())
            };
            Ok((client::encode(&self.topic.offsets_request(0..1, time))?, Box::new(check)))
        })
    }

    /// Gives `probe` the offset and the time of random batches.
    fn probes(&self, probe: impl Fn(i64, i64) -> Result<Probe>) -> Result<Probes> {
        let mut rng = Rng::with_seed(1);
        let batches = repeat_with(|| rng.usize(..self.stamped)).take(PROBES);
        batches
            .map(|index| probe(self.batch.offset_after(index), self.first_ms + index as i64))
            .collect::<Result<_>>()
            .map(Probes)
    }

    /// Also returns how many requests were answered.
    fn cpu_per_request(&self, conversation: impl Conversation) -> Result<(Figure, usize)> {
        let mut pipeline = Pipeline::connect([Ok(conversation)])?;
        let mut trial = Trial::new(&self.broker, self.mode, RUN_TIME, u64::MAX);
        let until = Until::Spent { time: trial.time, bytes: trial.max_bytes };
        let (totals, cost) = trial.measure(|| pipeline.run(until))?;
        Ok((cost.cpu_per_request(totals.requests), totals.requests as usize))
    }
}

/// A request's frame, and the check of its reply.
type Probe = (Vec<u8>, Box<dyn Fn(Bytes) -> Result<()>>);

struct Probes(Vec<Probe>);

impl Conversation for &Probes {
    fn request(&self, number: usize) -> &[u8] {
        &self.0[number % self.0.len()].0
    }

    fn check(&self, number: usize, reply: Bytes) -> Result<u64> {
        self.0[number % self.0.len()].1(reply).map(|()| 0)
    }
}
