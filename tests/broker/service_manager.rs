//! Tests of what the program tells a service manager such as systemd.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use rustix::process::Signal;

use crate::support::*;

fn receive_text(socket: &UnixDatagram) -> String {
    let mut buffer = [0; 64];
    let length = socket.recv(&mut buffer).unwrap();
    str::from_utf8(&buffer[..length]).unwrap().to_owned()
}

#[test]
fn the_start_and_the_stop_are_announced_on_a_path_or_an_abstract_socket() {
    let dir = tempfile::tempdir().unwrap();
    let name = dir.path().join("notify").display().to_string();

    for (address, variable) in
        [(SocketAddr::from_pathname(&name), name.clone()), (SocketAddr::from_abstract_name(&name), format!("@{name}"))]
    {
        let manager = UnixDatagram::bind_addr(&address.unwrap()).unwrap();
        manager.set_read_timeout(Some(TIMEOUT)).unwrap();

        let broker = BrokerProcess::spawn(kbroker_command(dir.path(), &[]).env("NOTIFY_SOCKET", variable));
        assert_eq!(receive_text(&manager), "READY=1\n");
        assert!(broker.stop_with(Signal::TERM).success());
        assert_eq!(receive_text(&manager), "STOPPING=1\n");
    }
}
