//! Measures the broker's memory under one kind of bad traffic after the other, and how long a well-behaved producer on
//! another connection has to wait meanwhile.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::ops::Range;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::{CreateTopicsRequest, TopicName};

use super::produce::Producer;
use super::{crowd, fetch};
use crate::batch::Batch;
use crate::client::{self, Client, TIMEOUT};
use crate::figure::Figure;
use crate::pipeline::{Pipeline, RequestSequence, Until};
use crate::topic::Topic;
use crate::trial::Trial;

/// Each bad request comes on this many connections at once.
const CONNECTIONS_PER_BAD_REQUEST: usize = 4;

/// This many connections send the first half of a Produce request and then stall.
const STALLED_PRODUCERS: usize = 200;
const HALF_REQUEST_BYTES: usize = 60_000;

/// This many connections send fetches and never read the replies.
const STALLED_CONSUMERS: usize = 100;
const FETCHES_PER_CONSUMER: usize = 4;
/// Each fetch finds one record in each of this many partitions, which makes a reply of about 4 MB.
const FETCHED_PARTITIONS: i32 = 70;
const FETCHED_RECORD_BYTES: usize = 60_000;

/// The well-behaved producer and the bad requests each have a partition of the same topic.
const GOOD_PARTITION: Range<i32> = 0..1;
const BAD_PARTITION: Range<i32> = 1..2;
const PRODUCE_INTERVAL: Duration = Duration::from_millis(10);

/// The header of a Metadata request of version 1, with correlation id 0 and an empty client id.
const METADATA_HEADER: &[u8] = b"\0\x03\0\x01\0\0\0\0\0\0";
/// The size of the shortest possible request, which is a length and a header.
const MIN_REQUEST_BYTES: usize = client::LENGTH_BYTES + METADATA_HEADER.len();

/// Runs the `abuse` workload.
pub fn run(trial: &mut Trial) -> Result<Vec<Figure>> {
    let topic = trial.create_topic(2)?;
    let fetched_topic = trial.create_topic(FETCHED_PARTITIONS)?;
    let filler = Producer::new(&fetched_topic, 0..FETCHED_PARTITIONS, &Batch::plain(1, FETCHED_RECORD_BYTES)?);
    Pipeline::connect([filler])?.run(Until::Requests(1))?;

    let producer = Producer::new(&topic, GOOD_PARTITION, &Batch::small()?)?;
    let mut client = Client::connect()?;
    let traffic = BadTraffic::encode(&topic, &fetched_topic)?;
    let stall_time = trial.duration;

    // A large frame would come and go between two samples at the usual interval.
    trial.memory_sample_interval = Duration::from_millis(1);
    let (longest_produce, _) = trial.measure(|| {
        thread::scope(|scope| {
            let sender = scope.spawn(|| traffic.send(stall_time));
            let longest_produce = time_produces_until(&producer, &mut client, || sender.is_finished())?;
            sender.join().expect("the abuse does not panic")?;
            Ok(longest_produce)
        })
    })?;
    Ok(vec![Figure::millis("longest produce", longest_produce)])
}

/// Produces one record after the other until `is_done`, and returns the longest time that one took.
fn time_produces_until(producer: &Producer, client: &mut Client, is_done: impl Fn() -> bool) -> Result<Duration> {
    let mut longest = Duration::ZERO;
    let mut number = 0;
    while !is_done() {
        let sent_at = Instant::now();
        producer.append(client, number)?;
        longest = longest.max(sent_at.elapsed());
        number += 1;
        sleep(PRODUCE_INTERVAL);
    }
    Ok(longest)
}

/// All the bad traffic, encoded before the measurement.
struct BadTraffic {
    bad_requests: Vec<Vec<u8>>,
    /// What each stalled producer sends.
    half_produce: Vec<u8>,
    /// What each stalled consumer sends.
    fetches: Vec<u8>,
}

impl BadTraffic {
    fn encode(topic: &Topic, fetched_topic: &Topic) -> Result<Self> {
        let bad_requests = bad_requests(topic)?;

        let producer = Producer::new(topic, BAD_PARTITION, &Batch::plain(1, 2 * HALF_REQUEST_BYTES)?)?;
        let half_produce = producer.request(0)[..HALF_REQUEST_BYTES].to_vec();

        let fetch = client::encode(&fetch::immediate_request(fetched_topic, 0..FETCHED_PARTITIONS, 0))?;
        Ok(Self { bad_requests, half_produce, fetches: fetch.repeat(FETCHES_PER_CONSUMER) })
    }

    /// Sends the bad requests, and then keeps the stalled connections open for `stall_time`.
    fn send(&self, stall_time: Duration) -> Result<()> {
        for request in &self.bad_requests {
            send_on_several_connections(request)?;
        }

        let mut stalled = crowd::connect(STALLED_PRODUCERS + STALLED_CONSUMERS)?;
        let (producers, consumers) = stalled.split_at_mut(STALLED_PRODUCERS);
        for producer in producers {
            producer.send(&self.half_produce)?;
        }
        for consumer in consumers {
            consumer.send(&self.fetches)?;
        }
        sleep(stall_time);
        Ok(())
    }
}

fn bad_requests(topic: &Topic) -> Result<Vec<Vec<u8>>> {
    let http_request = b"GET / HTTP/1.1\r\n\r\n".to_vec();
    let tls_hello = b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03".to_vec();
    let negative_length = (-5_i32).to_be_bytes().to_vec();
    let oversized_length = i32::MAX.to_be_bytes().to_vec();
    let cut_inside_header = metadata_request(1, 1)[..9].to_vec();
    let count_larger_than_frame = metadata_request(i32::MAX as u32, 0);
    let million_empty_names = metadata_request(1_000_000, 1_000_000);
    let noise_of_100_mib = with_length(&vec![0xff; 100 << 20]);
    let zeros_of_256_mib = Producer::new(topic, BAD_PARTITION, &Batch::zstd_zeros(256 << 20)?)?.request(0).to_vec();

    let huge_topic = CreatableTopic::default()
        .with_name(TopicName("too-wide".into()))
        .with_num_partitions(2_000_000_000)
        .with_replication_factor(1);
    let create_huge_topic = client::encode(&CreateTopicsRequest::default().with_topics(vec![huge_topic]))?;

    Ok(vec![
        http_request,
        tls_hello,
        negative_length,
        oversized_length,
        cut_inside_header,
        count_larger_than_frame,
        million_empty_names,
        noise_of_100_mib,
        zeros_of_256_mib,
        create_huge_topic,
    ])
}

/// Encodes a Metadata request that claims to name `claimed_topics` topics, and holds `empty_names` empty names.
fn metadata_request(claimed_topics: u32, empty_names: usize) -> Vec<u8> {
    // An empty name is a 16-bit length of zero.
    let names = vec![0; empty_names * size_of::<i16>()];
    with_length(&[METADATA_HEADER, &claimed_topics.to_be_bytes(), &names].concat())
}

fn with_length(body: &[u8]) -> Vec<u8> {
    let length = body.len() as u32;
    [&length.to_be_bytes(), body].concat()
}

fn send_on_several_connections(request: &[u8]) -> Result<()> {
    thread::scope(|scope| {
        let mut senders = Vec::new();
        for _ in 0..CONNECTIONS_PER_BAD_REQUEST {
            senders.push(scope.spawn(|| send_bad_request(request)));
        }
        for sender in senders {
            sender.join().expect("a sender does not panic")?;
        }
        Ok(())
    })
}

/// Sends a bad request on a new connection. Fails unless the broker either answers or closes the connection.
fn send_bad_request(request: &[u8]) -> Result<()> {
    let mut stream = client::connect()?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.set_write_timeout(Some(TIMEOUT))?;

    let outcome = write_and_await_reaction(&mut stream, request);
    let timed_out = outcome.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
    ensure!(!timed_out, "a bad request hangs");
    Ok(())
}

/// Writes the request, and waits for the first byte of a reply or for the end of the stream.
fn write_and_await_reaction(stream: &mut TcpStream, request: &[u8]) -> io::Result<usize> {
    stream.write_all(request)?;
    // A broker may rightly wait for the rest of what is too short for a request, so the stream ends after it.
    if request.len() < MIN_REQUEST_BYTES {
        stream.shutdown(Shutdown::Write)?;
    }
    stream.read(&mut [0])
}
