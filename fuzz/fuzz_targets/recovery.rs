//! Fuzzes recovery, with an input that damages a valid data directory.
//!
//! The broker may refuse to start. It must never panic, must serve only correct records, must let a consumer reach the
//! end of the log, and must keep what it acknowledges afterwards.

#![no_main]

#[allow(dead_code)]
#[path = "../../tests/broker/support/client.rs"]
mod client;

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Buf;
use client::{Client, batch};
use kafka_protocol::records::RecordBatchDecoder;
use kbroker::{Broker, Config};

/// The included client waits this long for a response.
const TIMEOUT: Duration = Duration::from_secs(30);
const TOPIC: &str = "t";
const RECORDS: i64 = 60;
/// The value of the record that is produced after recovery.
const APPENDED: &str = "appended";
const MAX_EDITS: usize = 8;
const FETCH_VERSION: i16 = 12;
/// The position of the last offset delta in a batch's header.
const LAST_OFFSET_DELTA_POSITION: usize = 23;

/// The content of every file in a data directory, by relative path.
type DirImage = BTreeMap<PathBuf, Vec<u8>>;

/// The undamaged data directories that an input can start from.
struct ValidImages {
    /// This image has writes that came after the last checkpoint.
    after_kill: DirImage,
    after_clean_stop: DirImage,
}

static VALID_IMAGES: LazyLock<ValidImages> = LazyLock::new(build_valid_images);

fn build_valid_images() -> ValidImages {
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    let (broker, mut client) = start(dir.path()).unwrap();
    client.create_topic(TOPIC, 1, &[("internal.segment.bytes", "2000"), ("index.interval.bytes", "300")]);
    produce_records(&mut client, 0..RECORDS / 2);
    stop(broker, client);

    let (broker, mut client) = start(dir.path()).unwrap();
    produce_records(&mut client, RECORDS / 2..RECORDS);
    let after_kill = read_image(dir.path());
    stop(broker, client);

    ValidImages { after_kill, after_clean_stop: read_image(dir.path()) }
}

/// Produces one batch for each offset, as a new idempotent producer.
fn produce_records(client: &mut Client, offsets: Range<i64>) {
    let producer_id = client.init_producer_id();
    for (offset, sequence) in offsets.zip(0..) {
        let batch = batch(&[&value_at(offset)], Some((producer_id, sequence)));
        assert_eq!(client.produce(TOPIC, 0, batch), Ok(offset));
    }
}

fn value_at(offset: i64) -> String {
    format!("{offset:060}")
}

/// Starts a broker on the directory and connects to it. Returns `None` if the broker refuses to start.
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

fn read_image(root: &Path) -> DirImage {
    let mut image = DirImage::new();
    let mut dirs_to_read = vec![root.to_owned()];
    while let Some(dir) = dirs_to_read.pop() {
        for entry in fs::read_dir(dir).unwrap() {
            let path = entry.unwrap().path();
            if path.is_dir() {
                dirs_to_read.push(path);
            } else {
                image.insert(path.strip_prefix(root).unwrap().to_owned(), fs::read(&path).unwrap());
            }
        }
    }
    image
}

fn write_image(root: &Path, image: DirImage) {
    for (relative_path, content) in image {
        let path = root.join(relative_path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
}

/// Damages one file as five bytes of the input say. The last byte is a length, a filler or a mask, depending on
/// the kind of damage.
fn damage(image: &mut DirImage, edit: [u8; 5]) {
    let [file_number, kind, position_high, position_low, argument] = edit;
    if image.is_empty() {
        return;
    }
    let path = image.keys().nth(usize::from(file_number) % image.len()).unwrap().clone();
    let content = image.get_mut(&path).unwrap();
    let position = usize::from(u16::from_be_bytes([position_high, position_low])) % (content.len() + 1);
    let range = position..content.len().min(position + usize::from(argument));

    match kind % 8 {
        0 => {
            image.remove(&path);
        }
        1 => content.truncate(position),
        2 => content[range].fill(0),
        3 => content[range].fill(0xff),
        4 => content.extend_from_within(range),
        5 => content.resize(content.len() + position, argument),
        _ => {
            if let Some(byte) = content.get_mut(position) {
                *byte ^= argument;
            }
        }
    }
}

/// Reads the whole partition as a consumer does: it checks the CRCs, and continues from the end of each batch.
fn consume_and_verify(client: &mut Client) {
    let (mut offset, end) = client.start_and_end_offsets(TOPIC);
    while offset < end {
        let mut response = client.call(FETCH_VERSION, &Client::fetch_request(TOPIC, 0..1, offset));
        let partition = response.responses.remove(0).partitions.remove(0);
        assert_eq!(partition.error_code, 0, "at offset {offset}");
        let mut bytes = partition.records.unwrap();
        assert!(!bytes.is_empty(), "stuck at offset {offset} of {end}");

        while !bytes.is_empty() {
            let base_offset = bytes.clone().get_i64();
            let last_offset_delta = bytes.slice(LAST_OFFSET_DELTA_POSITION..).get_i32();
            let next = base_offset + i64::from(last_offset_delta) + 1;
            assert!(offset < next && next <= end, "a batch ends at {next}, outside {offset}..={end}");

            for record in RecordBatchDecoder::decode(&mut bytes).unwrap().records {
                let value = record.value.unwrap();
                assert!(value == APPENDED || value == value_at(record.offset), "{value:?} at offset {}", record.offset);
            }
            offset = next;
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((selector, edit_bytes)) = input.split_first() else { return };
    let valid_image = if selector & 1 == 0 { &VALID_IMAGES.after_kill } else { &VALID_IMAGES.after_clean_stop };
    let mut image = valid_image.clone();
    let (edits, _incomplete_edit) = edit_bytes.as_chunks();
    for edit in edits.iter().take(MAX_EDITS) {
        damage(&mut image, *edit);
    }
    let dir = tempfile::tempdir_in("/dev/shm").unwrap();
    write_image(dir.path(), image);

    let Some((broker, mut client)) = start(dir.path()) else { return };
    consume_and_verify(&mut client);
    let acknowledged = client.produce(TOPIC, 0, batch(&[APPENDED], None));
    stop(broker, client);

    let (broker, mut client) = start(dir.path()).expect("what started once starts again");
    consume_and_verify(&mut client);
    if let Ok(offset) = acknowledged {
        assert_eq!(client.fetch(TOPIC, offset), [APPENDED]);
    }
    stop(broker, client);
});
