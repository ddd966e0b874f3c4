//! What a panic does to an embedded broker. The panics are raised by the recording disk.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use super::{Broker, Config, Error};
use crate::broker::Loggers;
use crate::disk::recorder::{DiskOperation, History, Recorder};

/// A Metadata request of version 0, which creates the topic `t`.
const CREATE_TOPIC: &[u8] = b"\0\0\0\x11\0\x03\0\0\0\0\0\x01\0\0\0\0\0\x01\0\x01t";

fn start_on(recorder: &Arc<Recorder>) -> Result<Broker, Error> {
    let config = Config::new()
        .set("listeners", "PLAINTEXT://127.0.0.1:0")
        .set("log.dirs", recorder.root().display())
        .set("log.flush.offset.checkpoint.interval.ms", 1);
    Broker::start_on_disk(&config, Loggers::default(), recorder.disk())
}

/// Makes the next write of a file whose path contains `path_part` panic.
fn panic_at(recorder: &Recorder, path_part: &'static str) {
    let mut has_panicked = false;
    recorder.inject_faults(move |operation, path| {
        // Only the first write panics, so that nothing else keeps the broker from stopping cleanly.
        if !has_panicked && operation == DiskOperation::Write && path.to_string_lossy().contains(path_part) {
            has_panicked = true;
            panic!("a bug in a write");
        }
        None
    });
}

/// Starts a broker that panics when it writes a file whose path contains `path_part`, and asks it for a new topic.
fn start_and_panic_at(path_part: &'static str) -> (Broker, Arc<Recorder>, TcpStream) {
    let recorder = Recorder::resume(History::default(), None);
    let broker = start_on(&recorder).unwrap();
    panic_at(&recorder, path_part);

    let mut client = TcpStream::connect(broker.address()).unwrap();
    client.write_all(CREATE_TOPIC).unwrap();
    (broker, recorder, client)
}

#[track_caller]
fn assert_stops_uncleanly(broker: Broker, recorder: &Arc<Recorder>) {
    let error = broker.wait().unwrap_err().to_string();
    assert_eq!(error, "stopping, since the broker panicked, which is a bug; start again to recover");
    assert!(recorder.disk().exists(&recorder.root().join("running")).unwrap());

    let config = Config::new().set("listeners", "PLAINTEXT://127.0.0.1:0");
    Broker::start(&config.set("log.dirs", recorder.root().display())).unwrap().stop().unwrap();
}

#[test]
fn a_panic_in_a_request_handler_stops_that_broker_and_no_other() {
    let other = Broker::start(&Config::temporary().unwrap()).unwrap();
    let (broker, recorder, mut client) = start_and_panic_at("/metadata/");
    assert_eq!(client.read(&mut [0]).unwrap(), 0);
    assert_stops_uncleanly(broker, &recorder);
    other.stop().unwrap();
}

#[test]
fn a_panic_in_a_background_task_stops_the_broker() {
    let (broker, recorder, _client) = start_and_panic_at("/checkpoint");
    assert_stops_uncleanly(broker, &recorder);
}

#[test]
fn a_panic_during_recovery_fails_the_start_and_leaves_no_thread_behind() {
    let recorder = Recorder::resume(History::default(), None);
    panic_at(&recorder, "/checkpoint");
    assert_eq!(start_on(&recorder).unwrap_err().to_string(), "the broker panicked, which is a bug");
    // A commit thread that still ran would hold the disk, and the disk holds the recorder.
    assert_eq!(Arc::strong_count(&recorder), 1);

    start_on(&recorder).unwrap().stop().unwrap();
}
