//! Memory under bad traffic, one kind after the other, while a producer on another connection has to be served.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{CreateTopicsRequest, FetchRequest, TopicName};

use super::produce::Producer;
use crate::batch::Batch;
use crate::client::{self, Client, PATIENCE};
use crate::figure::Figure;
use crate::pipeline::{Conversation, Pipeline, Until};
use crate::topic::Topic;
use crate::trial::Trial;

/// Each bad request comes on this many connections at once.
const AT_ONCE: usize = 4;
const HALF_SENT: usize = 200;
const DEAF: usize = 100;
const READ_PARTITIONS: i32 = 70;

pub fn run(trial: &mut Trial) -> Result<Vec<Figure>> {
    let (topic, filled, batch) = (trial.topic(2)?, trial.topic(READ_PARTITIONS)?, Batch::plain(1, 100)?);
    Pipeline::connect([Producer::new(&filled, 0..READ_PARTITIONS, &Batch::plain(1, 60_000)?)])?
        .run(Until::Requests(1))?;
    let (producer, mut client) = (Producer::new(&topic, 0..1, &batch)?, Client::connect()?);
    let (requests, time) = (bad_requests(&topic)?, trial.time);
    let half = Producer::new(&topic, 1..2, &Batch::plain(1, 120_000)?)?.request(0)[..60_000].to_vec();
    let fetches = fetch_all(&filled)?.repeat(4);

    // A large frame comes and goes within the usual interval.
    trial.memory_sample_interval = Duration::from_millis(1);
    let (longest, _) = trial.measure(|| {
        thread::scope(|scope| {
            let abuse = scope.spawn(|| -> Result<()> {
                requests.iter().try_for_each(|request| send_at_once(request))?;
                let mut left_idle = super::crowd::connect(HALF_SENT + DEAF)?;
                let (halves, deaf) = left_idle.split_at_mut(HALF_SENT);
                halves.iter_mut().try_for_each(|client| client.send(&half))?;
                deaf.iter_mut().try_for_each(|client| client.send(&fetches))?;
                sleep(time);
                Ok(())
            });
            let mut longest = Duration::ZERO;
            for number in (0..).take_while(|_| !abuse.is_finished()) {
                let sent = Instant::now();
                client.send(producer.request(number))?;
                producer.check(number, client.receive()?)?;
                longest = longest.max(sent.elapsed());
                sleep(Duration::from_millis(10));
            }
            abuse.join().expect("the abuse does not panic").map(|()| longest)
        })
    })?;
    Ok(vec![Figure::cost("longest produce", longest.as_secs_f64() * 1e3, "ms")])
}

fn bad_requests(topic: &Topic) -> Result<Vec<Vec<u8>>> {
    let sized = |body: &[u8]| [&(body.len() as u32).to_be_bytes(), body].concat();
    let metadata =
        |count: u32, bytes| sized(&[b"\0\x03\0\x01\0\0\0\0\0\0", &count.to_be_bytes()[..], &vec![0; bytes]].concat());
    let wide = CreatableTopic::default().with_name(TopicName("too-wide".into())).with_num_partitions(2_000_000_000);
    Ok(vec![
        b"GET / HTTP/1.1\r\n\r\n".into(),
        b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03".into(),
        (-5_i32).to_be_bytes().into(),
        i32::MAX.to_be_bytes().into(),
        metadata(1, 2)[..9].into(),
        metadata(i32::MAX as u32, 0),
        metadata(1_000_000, 2_000_000),
        sized(&vec![0xff; 100 << 20]),
        Producer::new(topic, 1..2, &Batch::zstd_zeros(256 << 20)?)?.request(0).into(),
        client::encode(&CreateTopicsRequest::default().with_topics(vec![wide.with_replication_factor(1)]))?,
    ])
}

/// The broker has to answer or to close. What is too short for a request is followed by the end of its stream.
fn send_at_once(request: &[u8]) -> Result<()> {
    let send = |mut stream: TcpStream| {
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let outcome = stream.write_all(request).and_then(|()| {
            if request.len() < 14 {
                stream.shutdown(Shutdown::Write)?;
            }
            stream.read(&mut [0])
        });
        ensure!(!outcome.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock), "a bad request hangs");
        Ok(())
    };
    thread::scope(|scope| {
        let senders = [(); AT_ONCE].map(|()| scope.spawn(|| send(client::connect()?)));
        senders.into_iter().try_for_each(|sender| sender.join().expect("a sender does not panic"))
    })
}

fn fetch_all(topic: &Topic) -> Result<Vec<u8>> {
    let partition = |index| FetchPartition::default().with_partition(index).with_partition_max_bytes(1 << 20);
    let topic =
        FetchTopic::default().with_topic_id(topic.id).with_partitions((0..READ_PARTITIONS).map(partition).collect());
    client::encode(&FetchRequest::default().with_topics(vec![topic]))
}
