//! A real S3 server, MinIO, on loopback and in a temporary directory. The library's own tests use this file too.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{ReservedPort, TIMEOUT, wait_until};

const BUCKET: &str = "bucket";
const ACCESS_KEY_ID: &str = "test-key";
const SECRET_ACCESS_KEY: &str = "test-secret";
const REGION: &str = "eu-west-1";

/// Dropping this kills the process.
pub struct S3Server {
    /// This is `None` while the server is stopped.
    child: Option<Child>,
    dir: TempDir,
    port: ReservedPort,
}

impl S3Server {
    /// Starts the `minio` on the `PATH` with one empty bucket, and waits until it serves.
    pub fn start() -> Self {
        let mut server = Self { child: None, dir: tempfile::tempdir().unwrap(), port: ReservedPort::new() };
        // MinIO takes each directory for a bucket.
        fs::create_dir_all(server.dir.path().join("data").join(BUCKET)).unwrap();
        server.restart();
        server
    }

    /// Returns the settings of a broker whose store is under this prefix of the bucket, each as `name=value`.
    pub fn settings(&self, prefix: &str) -> Vec<String> {
        vec![
            format!("remote.storage.url=s3://{BUCKET}/{prefix}"),
            format!("remote.storage.s3.endpoint=http://{}", self.port.address),
            format!("remote.storage.s3.region={REGION}"),
            format!("remote.storage.s3.access.key.id={ACCESS_KEY_ID}"),
            format!("remote.storage.s3.secret.access.key={SECRET_ACCESS_KEY}"),
        ]
    }

    /// Kills the server if it runs, and waits until it is gone.
    pub fn stop(&mut self) {
        if let Some(mut child) = self.child.take() {
            // The process may have exited already, so errors are ignored.
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// Stops the server if it runs, and starts it with the same data and address.
    pub fn restart(&mut self) {
        self.stop();
        let log_path = self.dir.path().join("log");
        let log = File::create(&log_path).unwrap();
        let spawned = self.command().stdout(log.try_clone().unwrap()).stderr(log).spawn();
        self.child = Some(spawned.expect("this test needs minio on the PATH; conda-forge has it in minio-server"));

        wait_until("the S3 server is ready", || {
            let has_exited = self.child.as_mut().unwrap().try_wait().unwrap().is_some();
            assert!(!has_exited, "minio has exited:\n{}", fs::read_to_string(&log_path).unwrap());
            self.health().is_ok_and(|answer| answer.starts_with("HTTP/1.0 200"))
        });
    }

    /// Sends a signal, and does not wait for its effect. `Signal::STOP` freezes the server.
    pub fn signal(&self, signal: Signal) {
        let child = self.child.as_ref().expect("the S3 server is stopped");
        kill_process(Pid::from_child(child), signal).unwrap();
    }

    fn health(&self) -> io::Result<String> {
        let mut stream = TcpStream::connect(self.port.address)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        write!(stream, "GET /minio/health/cluster HTTP/1.0\r\nHost: {}\r\n\r\n", self.port.address)?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer)?;
        Ok(answer)
    }

    fn command(&self) -> Command {
        let mut command = Command::new("minio");
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default()).env("HOME", self.dir.path());
        command.env("MINIO_ROOT_USER", ACCESS_KEY_ID).env("MINIO_ROOT_PASSWORD", SECRET_ACCESS_KEY);
        command.env("MINIO_SITE_REGION", REGION);
        // The server opens no second port, and connects to nothing.
        command.env("MINIO_BROWSER", "off").env("MINIO_UPDATE", "off").env("MINIO_CALLHOME_ENABLE", "off");
        // Without this, MinIO reserves memory for a production load.
        command.env("MINIO_CI_CD", "on");
        command.args(["server", "--quiet", "--address", &self.port.address.to_string()]);
        command.arg(self.dir.path().join("data"));
        command
    }
}

impl Drop for S3Server {
    fn drop(&mut self) {
        self.stop();
    }
}
