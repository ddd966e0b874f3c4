//! One run of one workload: it hands out fresh topics, meters the broker, and leaves the machine quiet for the next.

use std::fs;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use crate::broker::{Broker, Mode, Product};
use crate::figure::Figure;
use crate::process::TICK;
use crate::topic::{self, Topic};
use crate::workloads::Workload;

const MEMORY_SAMPLE_INTERVAL: Duration = Duration::from_millis(100);

/// A broker is quiet once it uses at most one tick of CPU time in this long.
const QUIET_INTERVAL: Duration = Duration::from_millis(100);
const MAX_SETTLE_TIME: Duration = Duration::from_secs(20);

pub struct Trial<'a> {
    /// How long the measured load should last.
    pub time: Duration,
    /// How much the measured load may write.
    pub max_bytes: u64,
    pub memory_sample_interval: Duration,
    broker: &'a Broker,
    mode: Mode,
    topics: Vec<Topic>,
    under_load: Duration,
    peak_anonymous_bytes: u64,
}

/// What a measured load took.
pub struct Cost {
    pub elapsed: Duration,
    pub broker_cpu: Duration,
}

impl Cost {
    pub fn cpu_per_request(&self, requests: u64) -> Figure {
        Figure::cost("CPU", self.broker_cpu.as_secs_f64() * 1e6 / requests as f64, "µs/request")
    }
}

pub struct Outcome {
    pub figures: Vec<Figure>,
    pub under_load: Duration,
}

impl<'a> Trial<'a> {
    pub fn new(broker: &'a Broker, mode: Mode, time: Duration, max_bytes: u64) -> Self {
        Self {
            time,
            max_bytes,
            memory_sample_interval: MEMORY_SAMPLE_INTERVAL,
            broker,
            mode,
            topics: Vec::new(),
            under_load: Duration::ZERO,
            peak_anonymous_bytes: 0,
        }
    }

    pub fn run(self, workload: &Workload) -> Result<Outcome> {
        let (broker, mode) = (self.broker, self.mode);
        self.run_and_clean_up(workload).map_err(|error| {
            anyhow!("{} failed in {} ({mode}): {error:#}\n{}", broker.product, workload.name, broker.scratch.log_tail())
        })
    }

    fn run_and_clean_up(mut self, workload: &Workload) -> Result<Outcome> {
        let mut figures = (workload.run)(&mut self)?;
        figures.push(Figure::memory("peak anonymous memory", self.peak_anonymous_bytes));
        self.topics.drain(..).try_for_each(Topic::delete)?;
        wait_until(MAX_SETTLE_TIME, || self.topic_files_are_gone())?;
        Ok(Outcome { figures, under_load: self.under_load })
    }

    /// A new topic in this trial's durability mode, which is deleted when the trial ends.
    pub fn topic(&mut self, partitions: i32) -> Result<Topic> {
        let topic = Topic::create_in(self.broker.product, self.mode, partitions)?;
        self.topics.push(topic.clone());
        Ok(topic)
    }

    /// Puts one of Kafka's internal topics, which must exist, into this trial's durability mode.
    pub fn apply_mode(&self, internal_topic: &'static str) -> Result<()> {
        if self.broker.product == Product::Kbroker {
            return Ok(());
        }
        let messages = if self.mode == Mode::Fsync { 1 } else { i64::MAX };
        topic::configure(internal_topic, "flush.messages", messages.to_string())
    }

    /// Lets the disk and the broker finish earlier work, then runs `load` and meters the broker meanwhile.
    pub fn measure<T>(&mut self, load: impl FnOnce() -> Result<T>) -> Result<(T, Cost)> {
        settle(self.broker)?;

        let (process, interval) = (self.broker.process, self.memory_sample_interval);
        let (running, ended) = mpsc::channel::<()>();
        let sampler = thread::spawn(move || -> Result<u64> {
            let mut peak = 0;
            while ended.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                peak = process.anonymous_bytes()?.max(peak);
            }
            Ok(process.anonymous_bytes()?.max(peak))
        });

        let (cpu_before, started) = (process.cpu_time()?, Instant::now());
        let result = load()?;
        let cost = Cost { elapsed: started.elapsed(), broker_cpu: process.cpu_time()? - cpu_before };

        drop(running);
        let peak = sampler.join().expect("the sampler does not panic")?;
        self.peak_anonymous_bytes = self.peak_anonymous_bytes.max(peak);
        self.under_load += cost.elapsed;
        Ok((result, cost))
    }

    fn topic_files_are_gone(&self) -> Result<bool> {
        let mut entries = fs::read_dir(self.broker.scratch.data())?.flatten();
        Ok(!entries.any(|entry| entry.file_name().to_string_lossy().starts_with(topic::NAME_PREFIX)))
    }
}

/// Lets the disk and the broker finish earlier work.
pub fn settle(broker: &Broker) -> Result<()> {
    rustix::fs::sync();
    wait_until(MAX_SETTLE_TIME, || Ok(broker.process.cpu_time_over(QUIET_INTERVAL)? <= TICK))
}

/// Gives up with a warning, because a broker that stays busy can still be measured.
pub fn wait_until(limit: Duration, settled: impl Fn() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !settled()? {
        if started.elapsed() > limit {
            eprintln!("warning: the broker has not settled in {limit:?}; the next run may pay for that");
            break;
        }
        sleep(Duration::from_millis(10));
    }
    Ok(())
}
