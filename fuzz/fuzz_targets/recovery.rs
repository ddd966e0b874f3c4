//! Recovery: the input damages a valid data directory. The broker may refuse to start, but it never panics, serves
//! only right records, lets a consumer reach the end, and keeps what it acknowledges afterwards.

#![no_main]

#[allow(dead_code)]
#[path = "../../tests/broker/support/client.rs"]
mod client;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Buf;
use client::{Client, batch};
use kafka_protocol::records::RecordBatchDecoder;
use kbroker::{Broker, Config};

const PATIENCE: Duration = Duration::from_secs(30);
const RECORDS: i64 = 60;
const APPENDED: &str = "appended";

type Image = BTreeMap<PathBuf, Vec<u8>>;

/// After a kill, with writes since the checkpoint, and after a clean stop.
static IMAGES: LazyLock<[Image; 2]> = LazyLock::new(|| {
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let write = |client: &mut Client, offsets: std::ops::Range<i64>| {
        let id = client.producer_id();
        for (offset, sequence) in offsets.zip(0..) {
            assert_eq!(client.produce("t", 0, batch(&[&value(offset)], Some((id, sequence)))), Ok(offset));
        }
    };
    let (broker, mut client) = start(dir.path()).unwrap();
    client.create("t", 1, &[("internal.segment.bytes", "2000"), ("index.interval.bytes", "300")]);
    write(&mut client, 0..RECORDS / 2);
    stop(broker, client);
    let (broker, mut client) = start(dir.path()).unwrap();
    write(&mut client, RECORDS / 2..RECORDS);
    let killed = image(dir.path(), Path::new(""));
    stop(broker, client);
    [killed, image(dir.path(), Path::new(""))]
});

fn value(offset: i64) -> String {
    format!("{offset:060}")
}

fn start(dir: &Path) -> Option<(Broker, Client)> {
    let config = Config::new().set("listeners", "PLAINTEXT://127.0.0.1:0").set("log.dirs", dir.display());
    let broker = Broker::start(&config).ok()?;
    let client = Client::connect(broker.address());
    Some((broker, client))
}

fn stop(broker: Broker, client: Client) {
    drop(client);
    broker.stop().unwrap();
}

fn image(root: &Path, below: &Path) -> Image {
    let paths = fs::read_dir(root.join(below)).unwrap().map(|entry| below.join(entry.unwrap().file_name()));
    let files = |path: PathBuf| match root.join(&path).is_dir() {
        true => image(root, &path),
        false => Image::from([(path.clone(), fs::read(root.join(path)).unwrap())]),
    };
    paths.flat_map(files).collect()
}

fn damage(image: &mut Image, [file, kind, high, low, argument]: [u8; 5]) {
    let Some(path) = image.keys().nth(usize::from(file) % image.len().max(1)).cloned() else { return };
    let mut bytes = image.remove(&path).unwrap();
    let at = usize::from(u16::from_be_bytes([high, low])) % (bytes.len() + 1);
    let run = at..bytes.len().min(at + usize::from(argument));
    match kind % 8 {
        0 => return,
        1 => bytes.truncate(at),
        2 => bytes[run].fill(0),
        3 => bytes[run].fill(0xff),
        4 => bytes.extend_from_within(run),
        5 => bytes.resize(bytes.len() + at, argument),
        _ => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= argument),
    }
    image.insert(path, bytes);
}

/// As a consumer does: it checks CRCs, and goes on from the end of each batch.
fn read_all(client: &mut Client) {
    let (mut offset, end) = client.bounds("t");
    while offset < end {
        let partition =
            client.call(12, &Client::fetch_request("t", 0..1, offset)).responses.remove(0).partitions.remove(0);
        assert_eq!(partition.error_code, 0, "at offset {offset}");
        let mut bytes = partition.records.unwrap();
        assert!(!bytes.is_empty(), "stuck at offset {offset} of {end}");
        while !bytes.is_empty() {
            let next = bytes.clone().get_i64() + i64::from(bytes.slice(23..).get_i32()) + 1;
            assert!(offset < next && next <= end, "a batch ends at {next}, outside {offset}..={end}");
            for record in RecordBatchDecoder::decode(&mut bytes).unwrap().records {
                let found = record.value.unwrap();
                assert!(found == APPENDED || found == value(record.offset), "{found:?} at offset {}", record.offset);
            }
            offset = next;
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choice, edits)) = input.split_first() else { return };
    let (mut image, dir) = (IMAGES[usize::from(choice & 1)].clone(), tempfile::tempdir_in("/dev/shm").unwrap());
    edits.as_chunks().0.iter().take(8).for_each(|edit| damage(&mut image, *edit));
    for (path, bytes) in image {
        let path = dir.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, bytes)).unwrap();
    }
    let Some((broker, mut client)) = start(dir.path()) else { return };
    read_all(&mut client);
    let acknowledged = client.produce("t", 0, batch(&[APPENDED], None));
    stop(broker, client);
    let (broker, mut client) = start(dir.path()).expect("what started once starts again");
    read_all(&mut client);
    if let Ok(offset) = acknowledged {
        assert_eq!(client.fetch("t", offset), [APPENDED]);
    }
    stop(broker, client);
});
