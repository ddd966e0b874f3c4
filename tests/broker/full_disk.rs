//! A test on a real filesystem of 64 MiB that fills up.
//!
//! The filesystem is the one that the variable `SMALL_DISK` names, or else a tmpfs in a mount namespace of its own.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::*;

struct SmallDisk {
    dir: TempDir,
    /// The process that keeps the tmpfs mounted. It exits when its standard input is closed.
    _mount_holder: Option<Child>,
}

impl SmallDisk {
    fn new() -> Self {
        if let Some(path) = std::env::var_os("SMALL_DISK") {
            return Self { dir: TempDir::new_in(path).unwrap(), _mount_holder: None };
        }

        let script = "mount -t tmpfs -o size=64m small /mnt && echo mounted && exec cat";
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut holder = command.spawn().unwrap();
        let first_line = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        assert!(first_line.is_some(), "cannot mount a tmpfs");

        let dir = TempDir::new_in(format!("/proc/{}/root/mnt", holder.id())).unwrap();
        Self { dir, _mount_holder: Some(holder) }
    }

    fn start_broker(&self, durability: &str) -> BrokerProcess {
        let log_dirs = format!("log.dirs={}/data", self.dir.path().display());
        let durability = format!("log.durability={durability}");
        BrokerProcess::start("/".as_ref(), &[&log_dirs, &durability, "log.retention.check.interval.ms=50"])
    }

    fn filler_path(&self) -> PathBuf {
        self.dir.path().join("filler")
    }

    /// Uses up every free block, as another program might.
    fn fill(&self) {
        let mut file = fs::OpenOptions::new().create(true).append(true).open(self.filler_path()).unwrap();
        for write_size in [1 << 16, 512] {
            while file.write_all(&vec![1; write_size]).is_ok() {}
        }
    }
}

/// Returns the value that belongs at `offset`, which is the offset padded to 50,000 bytes.
fn value_at(offset: i64) -> String {
    format!("{offset:<50000}")
}

/// Waits for room, produces until the disk is full, and checks that the log has just the acknowledged records.
/// Returns the log end offset.
fn produce_until_full(client: &mut Client, topic: &str) -> i64 {
    let mut end_offset = client.high_watermark(topic);
    wait_until("there is room", || client.try_append(topic, &[&value_at(end_offset)]).is_ok());
    end_offset += 1;

    let error_code = loop {
        match client.try_append(topic, &[&value_at(end_offset)]) {
            Ok(offset) => assert_eq!(offset, end_offset),
            Err(code) => break code,
        }
        end_offset += 1;
    };
    assert_eq!(error_code, KAFKA_STORAGE_ERROR);

    let (log_start_offset, high_watermark) = client.start_and_end_offsets(topic);
    assert_eq!(high_watermark, end_offset);
    let expected: Vec<_> = (log_start_offset..end_offset).map(value_at).collect();
    assert!(client.consume(topic) == expected);
    end_offset
}

#[test]
#[ignore = "needs user namespaces, or SMALL_DISK"]
fn a_full_disk_refuses_records_and_lets_everything_else_go_on() {
    for durability in ["fsync", "page-cache"] {
        let disk = SmallDisk::new();
        let mut broker = disk.start_broker(durability);
        let mut client = broker.client();
        for topic in ["t", "u", "v"] {
            client.create_topic(topic, 1, &[]);
        }
        let end_offset = produce_until_full(&mut client, "t");
        assert!(end_offset > 900, "only {end_offset} batches fit");

        // Offsets can still be committed.
        disk.fill();
        client.commit_offset("g", 1);

        // The broker stops, recovers and serves reads on a full disk.
        for signal in [Signal::KILL, Signal::TERM, Signal::KILL] {
            disk.fill();
            assert_eq!(broker.stop_with(signal).success(), signal == Signal::TERM);
            disk.fill();
            broker = disk.start_broker(durability);
            client = broker.client();
            assert_eq!(client.consume("t").len() as i64, end_offset);
            assert_eq!(client.try_append("t", &[&value_at(end_offset)]), Err(KAFKA_STORAGE_ERROR));
            assert_eq!(run_health_command("PLAINTEXT", broker.addresses[0], &[]).status.code(), Some(1));
        }

        // Each way of making room works on a full disk, and writes resume after it.
        disk.fill();
        assert_eq!(client.delete_records("t", end_offset), NONE);
        produce_until_full(&mut client, "u");

        disk.fill();
        client.delete_topic("u");
        produce_until_full(&mut client, "v");

        disk.fill();
        client.set_config(ConfigResource::topic("v"), "retention.ms", "1");
        produce_until_full(&mut client, "t");

        fs::remove_file(disk.filler_path()).unwrap();
        wait_until("the other program's space is used", || client.try_append("t", &["a"]).is_ok());

        // No failed write has left anything to quarantine.
        assert!(broker.stop_with(Signal::TERM).success());
        for entry in fs::read_dir(disk.dir.path().join("data/t-0")).unwrap() {
            assert_ne!(entry.unwrap().path().extension().unwrap(), "damaged");
        }
    }
}

#[test]
#[cfg(feature = "object-storage")]
#[ignore = "needs user namespaces, or SMALL_DISK"]
fn tiering_makes_room_on_a_full_disk_and_loses_no_record() {
    let disk = SmallDisk::new();
    let store = tempfile::tempdir().unwrap();
    let log_dirs = format!("log.dirs={}/data", disk.dir.path().display());
    let url = format!("remote.storage.url=file://{}", store.path().display());
    let settings = [&log_dirs, &url, "log.retention.check.interval.ms=50", "remote.log.manager.task.interval.ms=50"];
    let broker = BrokerProcess::start("/".as_ref(), &settings);
    let mut client = broker.client();
    client.create_topic("t", 1, &[("segment.bytes", "4000000"), ("local.retention.bytes", "1")]);
    let end_offset = produce_until_full(&mut client, "t");

    disk.fill();
    client.set_config(ConfigResource::topic("t"), "remote.storage.enable", "true");
    wait_until("there is room", || client.try_append("t", &[&value_at(end_offset)]).is_ok());
    wait_until("the closed segments have left the disk", || {
        let files = fs::read_dir(disk.dir.path().join("data/t-0")).unwrap();
        files.flatten().filter(|file| file.path().extension().is_some_and(|extension| extension == "log")).count() == 1
    });
    assert_eq!(client.start_and_end_offsets("t"), (0, end_offset + 1));

    // Remote records are deleted on a full disk too: on request, by retention, and with their topic.
    disk.fill();
    assert_eq!(client.delete_records("t", 100), NONE);
    assert_eq!(client.start_and_end_offsets("t").0, 100);
    disk.fill();
    client.set_config(ConfigResource::topic("t"), "retention.bytes", "10000000");
    wait_until("retention has run", || client.start_and_end_offsets("t").0 > end_offset - 300);
    disk.fill();
    client.delete_topic("t");
}
