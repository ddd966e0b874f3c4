//! Starts the etcd in which a replica set of kbrokers holds its elections.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use crate::broker::{WaitOnDrop, controller_address, ensure_port_is_free};
use crate::process::Process;
use crate::replica_set::node_address;
use crate::scratch::ScratchDir;

const MISSING: &str = "cannot run etcd, which the studies `replicated`, `failover` and `failover-large` need on the \
                       PATH; install it (Debian's package is etcd-server), or select other workloads with --only";

/// An etcd with one member. Dropping it ends the process and removes its data.
pub struct Etcd {
    pub process: Process,
    // Fields are dropped in order. Dropping `_scratch` ends the process, so the wait for the child must come after it.
    _scratch: ScratchDir,
    _child: WaitOnDrop,
}

impl Etcd {
    /// Starts etcd, without waiting for it: a kbroker that starts does that.
    pub fn start() -> Result<Self> {
        ensure_port_is_free(client_address())?;
        ensure_port_is_free(peer_address())?;
        let client_url = client_url();
        let peer_url = format!("http://{}", peer_address());

        let scratch = ScratchDir::create()?;
        let log = File::create(scratch.log_file())?;
        let child = Command::new("etcd")
            .arg("--data-dir")
            .arg(scratch.data_dir())
            .args(["--listen-client-urls", &client_url, "--advertise-client-urls", &client_url])
            .args(["--listen-peer-urls", &peer_url, "--initial-advertise-peer-urls", &peer_url])
            .args(["--initial-cluster", &format!("default={peer_url}")])
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .context(MISSING)?;

        let process = Process { pid: child.id() };
        fs::write(scratch.pid_file(), process.pid.to_string())?;
        Ok(Self { process, _scratch: scratch, _child: WaitOnDrop(child) })
    }
}

/// Fails if there is no etcd, so that the user learns of that before anything is measured.
pub fn ensure_installed() -> Result<()> {
    Command::new("etcd").arg("--version").output().context(MISSING)?;
    Ok(())
}

/// Returns the URL at which the kbrokers reach etcd.
pub fn client_url() -> String {
    format!("http://{}", client_address())
}

/// Returns the address for clients. etcd never runs beside Kafka, so it takes the ports of Kafka's controllers.
fn client_address() -> SocketAddr {
    controller_address(node_address(0))
}

fn peer_address() -> SocketAddr {
    controller_address(node_address(1))
}
