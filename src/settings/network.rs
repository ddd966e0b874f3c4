//! The limits on connections and requests, as typed fields.

use std::time::Duration;

use super::error::SettingsError;
use super::layers::Layers;
use super::listeners::strip_brackets;
use super::value::split_items;

const PER_IP_OVERRIDES: &str = "max.connections.per.ip.overrides";

/// The settings that apply to the sockets of all listeners.
#[derive(Clone, Debug)]
pub struct NetworkSettings {
    pub max_request_bytes: usize,
    /// The memory for all requests in flight, or `usize::MAX` for no limit. It may be less than `max_request_bytes`.
    pub queued_request_bytes: usize,
    pub max_connections: usize,
    /// The limit on new connections per second, if there is one.
    pub max_connection_rate: Option<f64>,
    pub max_connections_per_ip: usize,
    /// Pairs of an address or host name and the limit that replaces `max_connections_per_ip` for that host.
    pub per_ip_overrides: Vec<(String, usize)>,
    /// `None` means that idle connections stay open.
    pub idle_timeout: Option<Duration>,
    /// A connection that makes no progress for this long is closed, if others wait for its memory.
    pub stall_timeout: Duration,
    /// The number of connections that may wait to be accepted.
    pub backlog: i32,
    /// `None` leaves the size to the kernel.
    pub send_buffer_bytes: Option<usize>,
    /// `None` leaves the size to the kernel.
    pub receive_buffer_bytes: Option<usize>,
}

impl NetworkSettings {
    pub(super) fn read(layers: &Layers) -> Result<Self, SettingsError> {
        let max_connections_per_ip = layers.number("max.connections.per.ip");
        let per_ip_overrides = read_per_ip_overrides(layers)?;
        if max_connections_per_ip == 0 && per_ip_overrides.is_empty() {
            let problem = "is 0, which lets nobody in unless max.connections.per.ip.overrides names them.";
            return Err(layers.error("max.connections.per.ip", problem));
        }

        // The largest value, which is the default, means that the rate has no limit.
        let connection_rate: i32 = layers.number("max.connection.creation.rate");
        let max_connection_rate = if connection_rate < i32::MAX { Some(f64::from(connection_rate)) } else { None };

        let bytes_if_positive = |name| layers.value(name).unsigned().filter(|bytes| *bytes > 0);
        Ok(Self {
            max_request_bytes: layers.number("socket.request.max.bytes"),
            queued_request_bytes: bytes_if_positive("queued.max.request.bytes").unwrap_or(usize::MAX),
            max_connections: layers.number("max.connections"),
            max_connection_rate,
            max_connections_per_ip,
            per_ip_overrides,
            idle_timeout: layers.value("connections.max.idle.ms").unsigned().map(Duration::from_millis),
            stall_timeout: layers.duration("connections.max.stall.ms"),
            backlog: layers.number("socket.listen.backlog.size"),
            send_buffer_bytes: bytes_if_positive("socket.send.buffer.bytes"),
            receive_buffer_bytes: bytes_if_positive("socket.receive.buffer.bytes"),
        })
    }
}

fn read_per_ip_overrides(layers: &Layers) -> Result<Vec<(String, usize)>, SettingsError> {
    let mut overrides = Vec::new();
    for entry in split_items(layers.value(PER_IP_OVERRIDES).text(), ',') {
        let Some(host_and_count) = parse_host_and_count(entry) else {
            return Err(layers.error(PER_IP_OVERRIDES, format!("has {entry:?}, which is not host:count.")));
        };
        overrides.push(host_and_count);
    }
    Ok(overrides)
}

fn parse_host_and_count(entry: &str) -> Option<(String, usize)> {
    let (host, count) = entry.rsplit_once(':')?;
    if host.is_empty() {
        return None;
    }
    let count = count.trim().parse().ok()?;
    Some((strip_brackets(host.trim()).to_owned(), count))
}

#[cfg(test)]
mod tests {
    use crate::settings::testing::{load, load_error};

    #[test]
    fn negative_limits_are_no_limits() {
        let network = load("queued.max.request.bytes = -1\nconnections.max.idle.ms = -1", &[]).network;
        assert_eq!(network.queued_request_bytes, usize::MAX);
        assert_eq!(network.idle_timeout, None);
    }

    #[test]
    fn limits_per_address_are_parsed() {
        let network = load("", &["max.connections.per.ip.overrides=a:1, [::1]:2"]).network;
        assert_eq!(network.per_ip_overrides, [("a".into(), 1), ("::1".into(), 2)]);
        assert!(load_error("max.connections.per.ip.overrides = 'a'").contains("not host:count"));
        assert!(load_error("max.connections.per.ip = 0").contains("lets nobody in"));
    }
}
