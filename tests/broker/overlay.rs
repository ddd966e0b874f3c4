//! Tests on a real overlayfs, which holds the data of a container that has no volume.
//!
//! Each test mounts the overlay in a mount namespace of its own.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::fs::{Advice, fadvise};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::*;

struct Overlay {
    layers: TempDir,
    /// The process that keeps the overlay mounted. It exits when its standard input is closed.
    mount_holder: Child,
}

impl Overlay {
    /// Mounts an overlay, after `fill_lower_layer` has put there what a container's image would have.
    fn mount(fill_lower_layer: impl FnOnce(&Path)) -> Self {
        // The usual temporary directory may be a tmpfs, whose pages cannot be evicted.
        let layers = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        for name in ["lower", "upper", "work"] {
            fs::create_dir(layers.path().join(name)).unwrap();
        }
        fill_lower_layer(&layers.path().join("lower"));

        let options = "lowerdir=lower,upperdir=upper,workdir=work,userxattr";
        let script = format!("mount -t overlay -o {options} overlay /mnt && echo mounted && exec cat");
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", &script]).current_dir(layers.path());
        let mut mount_holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let first_line = BufReader::new(mount_holder.stdout.take().unwrap()).lines().next();
        assert!(first_line.is_some(), "cannot mount an overlay");
        Self { layers, mount_holder }
    }

    fn data_dir(&self) -> PathBuf {
        format!("/proc/{}/root/mnt/data", self.mount_holder.id()).into()
    }

    fn start_broker(&self) -> BrokerProcess {
        BrokerProcess::start("/".as_ref(), &[&format!("log.dirs={}", self.data_dir().display())])
    }
}

impl Drop for Overlay {
    fn drop(&mut self) {
        // Waiting closes the standard input.
        let _ = self.mount_holder.wait();
    }
}

/// Leaves a data directory in `dir` whose topics `t` and `u` have one record each.
fn write_two_topics(dir: &Path) {
    let broker = BrokerProcess::start(dir, &[]);
    let mut client = broker.client();
    for topic in ["t", "u"] {
        client.create_topic(topic, 1, &[]);
        client.append(topic, &["precious"]);
    }
    assert!(broker.stop_with(Signal::TERM).success());
}

#[test]
#[ignore = "needs user namespaces"]
fn a_batch_that_rots_after_it_has_left_the_page_cache_is_not_served() {
    let overlay = Overlay::mount(|_| {});
    let broker = overlay.start_broker();
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    let sent = ["first", "second", "third"].map(|name| format!("{name}{}", "x".repeat(100_000)));
    for value in &sent {
        client.append("t", &[value]);
    }
    assert!(client.consume("t") == sent);

    let path = overlay.layers.path().join("upper/data/t-0").join(FIRST_SEGMENT);
    let position = find_text(&fs::read(&path).unwrap(), "second").unwrap();
    let segment = File::options().write(true).open(path).unwrap();
    segment.write_all_at(b"rotten", position as u64).unwrap();
    segment.sync_all().unwrap();
    fadvise(&segment, 0, None, Advice::DontNeed).unwrap();

    assert!(client.consume("t") == [&*sent[0], &*sent[2]]);
}

#[test]
#[ignore = "needs user namespaces"]
fn a_topic_of_a_lower_layer_is_deleted_and_its_name_is_free_again() {
    let overlay = Overlay::mount(write_two_topics);
    let broker = overlay.start_broker();
    let mut client = broker.client();
    client.delete_topic("t");
    assert!(!overlay.data_dir().join("t-0").exists());
    client.create_topic("t", 1, &[]);
    assert_eq!(client.append("t", &["new"]), 0);

    broker.kill();
    let broker = overlay.start_broker();
    assert_eq!(broker.client().consume("t"), ["new"]);
    assert_eq!(broker.client().consume("u"), ["precious"]);
}

#[test]
#[ignore = "needs user namespaces"]
fn a_directory_of_a_lower_layer_that_belongs_to_no_topic_is_moved_aside_whole() {
    let overlay = Overlay::mount(|lower| {
        fs::create_dir_all(lower.join("data/t-0/inner")).unwrap();
        fs::write(lower.join("data/t-0/inner/file"), "precious").unwrap();
    });
    let broker = overlay.start_broker();
    let mut client = broker.client();
    client.create_topic("t", 1, &[]);
    assert_eq!(client.append("t", &["new"]), 0);

    let moved_to = fs::read_dir(overlay.data_dir().join("unclaimed")).unwrap().next().unwrap().unwrap().path();
    assert_eq!(fs::read_to_string(moved_to.join("t-0/inner/file")).unwrap(), "precious");
    assert!(!overlay.data_dir().join("t-0/inner").exists());
}
