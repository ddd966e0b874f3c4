//! A real filesystem of 64 MiB that fills up: a tmpfs in a namespace of its own, or the one at `SMALL_DISK`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use kafka_protocol::messages::OffsetCommitRequest;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::*;

const STORAGE_ERROR: i16 = 56;

struct SmallDisk {
    dir: TempDir,
    /// The mount lasts as long as this, which waits for its input to end.
    _holder: Option<Child>,
}

impl SmallDisk {
    fn new() -> Self {
        if let Some(path) = std::env::var_os("SMALL_DISK") {
            return Self { dir: TempDir::new_in(path).unwrap(), _holder: None };
        }
        let script = "mount -t tmpfs -o size=64m small /mnt && echo mounted && exec cat";
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut holder = command.spawn().unwrap();
        assert!(BufReader::new(holder.stdout.take().unwrap()).lines().next().is_some(), "cannot mount a tmpfs");
        Self { dir: TempDir::new_in(format!("/proc/{}/root/mnt", holder.id())).unwrap(), _holder: Some(holder) }
    }

    fn start(&self, mode: &str) -> Process {
        let data = format!("log.dirs={}/data", self.dir.path().display());
        let durability = format!("log.durability={mode}");
        Process::start("/".as_ref(), &[&data, &durability, "log.retention.check.interval.ms=50"])
    }

    /// As another program would, to the last block.
    fn fill(&self) -> PathBuf {
        let path = self.dir.path().join("filler");
        let mut file = fs::OpenOptions::new().create(true).append(true).open(&path).unwrap();
        for size in [1 << 16, 512] {
            while file.write_all(&vec![1; size]).is_ok() {}
        }
        path
    }
}

fn value(offset: i64) -> String {
    format!("{offset:<50000}")
}

/// Until it is refused. Gives the end offset.
fn write_until_full(client: &mut Client, topic: &str) -> i64 {
    let mut end = client.bounds(topic).1;
    until("there is room", || client.produce(topic, 0, batch(&[&value(end)], None)).ok());
    loop {
        end += 1;
        match client.produce(topic, 0, batch(&[&value(end)], None)) {
            Ok(offset) => assert_eq!(offset, end),
            Err(code) => break assert_eq!(code, STORAGE_ERROR),
        }
    }
    let (start, high_watermark) = client.bounds(topic);
    assert!(high_watermark == end && client.consume(topic) == Vec::from_iter((start..end).map(value)));
    end
}

fn commit(client: &mut Client) -> i16 {
    let partitions = vec![OffsetCommitRequestPartition::default().with_committed_offset(1)];
    let topics = vec![OffsetCommitRequestTopic::default().with_name(text("t")).with_partitions(partitions)];
    let request = OffsetCommitRequest::default().with_group_id(text("g")).with_topics(topics);
    client.call(8, &request).topics[0].partitions[0].error_code
}

#[test]
#[ignore = "needs user namespaces, or SMALL_DISK"]
fn a_full_disk_refuses_records_and_lets_everything_else_go_on() {
    for mode in ["fsync", "page-cache"] {
        let disk = SmallDisk::new();
        let mut broker = disk.start(mode);
        let mut client = broker.client();
        ["t", "u", "v"].iter().for_each(|name| client.create(name, 1, &[]));
        let end = write_until_full(&mut client, "t");
        assert!(end > 900, "only {end} batches fit");
        let filler = disk.fill();
        assert_eq!(commit(&mut client), 0);

        for signal in [Signal::KILL, Signal::TERM, Signal::KILL] {
            disk.fill();
            assert_eq!(broker.end(signal).success(), signal == Signal::TERM);
            disk.fill();
            broker = disk.start(mode);
            client = broker.client();
            assert_eq!(client.consume("t").len() as i64, end);
            assert_eq!(client.produce("t", 0, batch(&[&value(end)], None)), Err(STORAGE_ERROR));
            assert_eq!(crate::health::ask_program("PLAINTEXT", broker.addresses[0], &[]).status.code(), Some(1));
        }

        // Each way of making room works on a full disk, and writes resume after it.
        disk.fill();
        assert_eq!(client.delete_records("t", end), 0);
        write_until_full(&mut client, "u");
        disk.fill();
        client.delete("u");
        write_until_full(&mut client, "v");
        disk.fill();
        client.set((2, "v"), "retention.ms", "1");
        write_until_full(&mut client, "t");
        fs::remove_file(filler).unwrap();
        until("the other program's space is used", || client.produce("t", 0, batch(&["a"], None)).ok());
        assert!(broker.end(Signal::TERM).success());
        assert!(
            !fs::read_dir(disk.dir.path().join("data/t-0"))
                .unwrap()
                .any(|entry| { entry.unwrap().path().extension().unwrap() == "damaged" })
        );
    }
}
