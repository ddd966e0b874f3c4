//! Starts the S3 server of the studies of object storage, and downloads from it without kbroker.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::broker::{WaitOnDrop, ensure_port_is_free, loopback_address};
use crate::client::TIMEOUT;
use crate::scratch::ScratchDir;

const BUCKET: &str = "bench";
const REGION: &str = "us-east-1";
const ACCESS_KEY_ID: &str = "benchmark";
const SECRET_ACCESS_KEY: &str = "benchmark-secret";
/// A plain download has this many requests in flight, as a restore does.
const PARALLEL_DOWNLOADS: &str = "4";
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const MISSING: &str = "cannot run minio, which the studies `backup`, `restore` and `tiered` need on the PATH; install it \
                       (conda-forge's package is minio-server), or select other workloads with --only";

/// How much of the machine the server takes from the broker.
#[derive(Clone, Copy)]
pub enum Placement {
    /// The server shares the cores and the disk.
    Shared,
    /// The server runs at idle priority and keeps its objects in memory, which stands in for a machine of its own.
    SetApart,
}

/// A MinIO with one bucket. Dropping it ends the process and removes its data.
pub struct S3Server {
    // Fields are dropped in order. Dropping `scratch` ends the process, so the wait for the child must come after it.
    scratch: ScratchDir,
    _child: WaitOnDrop,
    _data_dir: TempDir,
}

/// How much a plain download has read, and how long that took.
pub struct Download {
    pub bytes: u64,
    pub elapsed: Duration,
}

impl S3Server {
    pub fn start(placement: Placement) -> Result<Self> {
        ensure_port_is_free(address())?;
        let scratch = ScratchDir::create()?;
        let log = File::create(scratch.log_file())?;
        let (policy, data_dir) = match placement {
            Placement::Shared => ("--other", TempDir::new_in(scratch.data_dir())?),
            Placement::SetApart => ("--idle", TempDir::new_in("/dev/shm")?),
        };
        let child = Command::new("chrt")
            .args([policy, "0", "minio", "server", "--address", &address().to_string()])
            .arg(data_dir.path())
            .envs([("MINIO_ROOT_USER", ACCESS_KEY_ID), ("MINIO_ROOT_PASSWORD", SECRET_ACCESS_KEY)])
            .envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off"), ("MINIO_CALLHOME_ENABLE", "off")])
            .env("HOME", scratch.path())
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .context("cannot run chrt")?;
        fs::write(scratch.pid_file(), child.id().to_string())?;

        let server = Self { scratch, _child: WaitOnDrop(child), _data_dir: data_dir };
        server.create_bucket()?;
        Ok(server)
    }

    /// Waits until the server has created the bucket. It listens before it is ready.
    fn create_bucket(&self) -> Result<()> {
        let started = Instant::now();
        while TcpStream::connect(address()).is_err()
            || !curl().args(["-X", "PUT", &bucket_url()]).output()?.status.success()
        {
            ensure!(started.elapsed() < TIMEOUT, "MinIO did not start. {}", self.scratch.log_tail());
            sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    /// Has curl download the objects whose keys begin with `prefix`. They are written to `dir` and synced, or dropped if
    /// there is no `dir`.
    pub fn download(&self, prefix: &str, dir: Option<&Path>) -> Result<Download> {
        let mut command = curl();
        command.args(["--parallel", "--parallel-max", PARALLEL_DOWNLOADS, "--write-out", "%{size_download}\n"]);
        for (number, key) in list_keys(prefix)?.iter().enumerate() {
            let file = dir.map_or("/dev/null".into(), |dir| dir.join(number.to_string()));
            command.arg(format!("{}/{key}", bucket_url())).arg("--output").arg(file);
        }

        let started = Instant::now();
        let sizes = run(&mut command)?;
        if dir.is_some() {
            rustix::fs::sync();
        }
        let elapsed = started.elapsed();
        Ok(Download { bytes: sizes.lines().map(str::parse::<u64>).sum::<Result<_, _>>()?, elapsed })
    }
}

/// Fails if there is no MinIO, so that the user learns of that before anything is measured.
pub fn ensure_installed() -> Result<()> {
    Command::new("minio").arg("--version").output().context(MISSING)?;
    Ok(())
}

/// Returns the settings with which kbroker uses the bucket.
pub fn broker_settings() -> Vec<String> {
    vec![
        format!("remote.storage.url=s3://{BUCKET}"),
        format!("remote.storage.s3.endpoint=http://{}", address()),
        format!("remote.storage.s3.region={REGION}"),
        format!("remote.storage.s3.access.key.id={ACCESS_KEY_ID}"),
        format!("remote.storage.s3.secret.access.key={SECRET_ACCESS_KEY}"),
    ]
}

/// Returns the keys that begin with `prefix`, which must fit into one page.
fn list_keys(prefix: &str) -> Result<Vec<String>> {
    let listing = run(curl().arg(format!("{}?list-type=2&prefix={prefix}", bucket_url())))?;
    ensure!(listing.contains("<IsTruncated>false"), "there are too many objects under {prefix}");
    let keys = listing.split("<Key>").skip(1).filter_map(|rest| rest.split_once("</Key>"));
    Ok(keys.map(|(key, _)| key.to_owned()).collect())
}

fn curl() -> Command {
    let mut command = Command::new("curl");
    command.args(["--silent", "--show-error", "--no-progress-meter", "--fail", "--noproxy", "*"]);
    command.args(["--aws-sigv4", &format!("aws:amz:{REGION}:s3")]);
    command.args(["--user", &format!("{ACCESS_KEY_ID}:{SECRET_ACCESS_KEY}")]);
    command
}

fn run(curl: &mut Command) -> Result<String> {
    let output = curl.output().context("cannot run curl")?;
    ensure!(output.status.success(), "curl failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

fn bucket_url() -> String {
    format!("http://{}/{BUCKET}", address())
}

fn address() -> SocketAddr {
    loopback_address(5)
}
