//! The listeners to open, from the four settings that describe them, checked against each other.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::error::SettingsError;
use super::layers::Layers;

const LISTENERS: &str = "listeners";
const ADVERTISED: &str = "advertised.listeners";
const PROTOCOL_MAP: &str = "listener.security.protocol.map";
const PROTOCOLS: [&str; 4] = ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// In upper case.
    pub name: String,
    /// `None` is every interface. An IPv6 address has no brackets.
    pub host: Option<String>,
    /// 0 asks for any free port.
    pub port: u16,
    /// One of Kafka's four.
    pub protocol: &'static str,
    /// Host and port of its entry in `advertised.listeners`.
    pub advertised: Option<(Option<String>, u16)>,
}

impl Listener {
    pub fn parse(entry: &str) -> Option<Self> {
        let (name, address) = entry.split_once("://")?;
        let (host, port) = address.rsplit_once(':')?;
        let host = unbracketed(host);
        let is_host = host.chars().all(|c| c.is_ascii_alphanumeric() || "-%._:".contains(c));
        (is_host && !name.is_empty()).then_some(Self {
            name: name.to_uppercase(),
            host: (!host.is_empty()).then(|| host.to_owned()),
            port: port.parse().ok()?,
            protocol: PROTOCOLS[0],
            advertised: None,
        })
    }

    /// `None` for a wildcard.
    pub fn named_host(&self) -> Option<&str> {
        self.host.as_deref().filter(|_| !self.address().is_some_and(|address| address.is_unspecified()))
    }

    pub(super) fn is_loopback(&self) -> bool {
        self.host.as_deref() == Some("localhost") || self.address().is_some_and(|address| address.is_loopback())
    }

    fn address(&self) -> Option<IpAddr> {
        self.host.as_ref()?.parse().ok()
    }

    /// As in Kafka, only an IPv4 and an IPv6 address may share a port.
    pub(super) fn collides_with(&self, other: &Self) -> bool {
        let families_differ = self.address().zip(other.address()).is_some_and(|(a, b)| a.is_ipv4() != b.is_ipv4());
        self.port == other.port && self.port != 0 && !families_differ
    }
}

pub fn unbracketed(host: &str) -> &str {
    host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host)
}

pub fn read(layers: &Layers, notices: &mut Vec<String>) -> Result<Vec<Listener>, SettingsError> {
    let mut listeners = entries(layers, LISTENERS)?;
    check_ports(layers, &listeners)?;
    advertise(layers, &mut listeners)?;

    let controllers = layers.value("controller.listener.names");
    let (unopened, mut opened): (Vec<_>, Vec<_>) = listeners
        .into_iter()
        .partition(|listener| controllers.items().iter().any(|name| name.to_uppercase() == listener.name));
    for Listener { name, .. } in unopened {
        notices.push(layers.notice(LISTENERS, format!("has the controller listener {name}, which is not opened.")));
    }
    if opened.is_empty() {
        return Err(layers.error(LISTENERS, "has no listener for clients; add one such as PLAINTEXT://localhost:9092."));
    }
    assign_protocols(layers, &mut opened)?;
    Ok(opened)
}

fn entries(layers: &Layers, setting: &'static str) -> Result<Vec<Listener>, SettingsError> {
    let mut found: Vec<Listener> = Vec::new();
    for entry in layers.value(setting).items() {
        let listener = Listener::parse(entry).ok_or_else(|| {
            layers.error(
                setting,
                format!("has {entry:?}, which is not NAME://host:port as in PLAINTEXT://localhost:9092."),
            )
        })?;
        if found.iter().any(|earlier| earlier.name == listener.name) {
            return Err(
                layers.error(setting, format!("names {} twice; each listener needs its own name.", listener.name))
            );
        }
        found.push(listener);
    }
    Ok(found)
}

fn check_ports(layers: &Layers, listeners: &[Listener]) -> Result<(), SettingsError> {
    for (index, listener) in listeners.iter().enumerate() {
        if listeners.iter().take(index).any(|earlier| earlier.collides_with(listener)) {
            return Err(
                layers.error(LISTENERS, format!("has port {} twice; each listener needs its own.", listener.port))
            );
        }
    }
    Ok(())
}

fn advertise(layers: &Layers, listeners: &mut [Listener]) -> Result<(), SettingsError> {
    for entry in entries(layers, ADVERTISED)? {
        if let Some(address) = entry.address().filter(IpAddr::is_unspecified) {
            return Err(
                layers.error(ADVERTISED, format!("has {address}, which no client can connect to; use a host name."))
            );
        }
        let Some(listener) = listeners.iter_mut().find(|listener| listener.name == entry.name) else {
            return Err(layers.error(ADVERTISED, format!("names {}, which is not in {LISTENERS}.", entry.name)));
        };
        listener.advertised = Some((entry.host, entry.port));
    }
    Ok(())
}

fn assign_protocols(layers: &Layers, opened: &mut [Listener]) -> Result<(), SettingsError> {
    let protocols = protocol_map(layers)?;
    let culprit = if layers.given(LISTENERS).is_some() { LISTENERS } else { PROTOCOL_MAP };
    for Listener { name, protocol, .. } in opened {
        let problem = format!("the listener {name} has no protocol; add {name}:PLAINTEXT to {PROTOCOL_MAP}.");
        *protocol = protocols.get(name).ok_or_else(|| layers.source(culprit).1.error(problem))?;
    }
    Ok(())
}

fn protocol_map(layers: &Layers) -> Result<BTreeMap<String, &'static str>, SettingsError> {
    let mut protocols = BTreeMap::new();
    for entry in layers.value(PROTOCOL_MAP).text().split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
        let (name, protocol) = entry.rsplit_once(':').unwrap_or_default();
        let Some(protocol) = PROTOCOLS.into_iter().find(|known| known.eq_ignore_ascii_case(protocol.trim())) else {
            let problem = format!("has {entry:?}, which is not NAME:PROTOCOL with one of {}.", PROTOCOLS.join(", "));
            return Err(layers.error(PROTOCOL_MAP, problem));
        };
        if protocols.insert(name.trim().to_uppercase(), protocol).is_some() {
            return Err(layers.error(PROTOCOL_MAP, format!("names {name} twice; keep one of the two.")));
        }
    }
    Ok(protocols)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::testing::{error, load};

    const MAP: &str = "listener.security.protocol.map = ['A:PLAINTEXT', 'b:plaintext', 'UNUSED:SSL']";

    #[test]
    fn each_listener_gets_its_own_advertised_entry() {
        let text = format!("listeners = 'a://:1, B://[::1]:2'\nadvertised.listeners = 'A://kafka:3'\n{MAP}");
        let protocol = "PLAINTEXT";
        let a =
            Listener { name: "A".into(), host: None, port: 1, protocol, advertised: Some((Some("kafka".into()), 3)) };
        let b = Listener { name: "B".into(), host: Some("::1".into()), port: 2, protocol, advertised: None };
        assert_eq!(load(&text, &[]).listeners, [a, b]);
    }

    #[test]
    fn a_port_is_shared_only_if_it_is_zero_or_the_families_differ() {
        load(MAP, &["listeners=A://:0,B://:0"]);
        load(MAP, &["listeners=A://127.0.0.1:1,B://[::1]:1"]);
        assert!(error(&format!("listeners = 'A://x:1,B://y:1'\n{MAP}")).contains("has port 1 twice"));
    }

    #[test]
    fn a_controller_listener_is_not_opened() {
        let settings = load("listeners = 'PLAINTEXT://:1,CONTROLLER://:2'", &["controller.listener.names=controller"]);
        assert_eq!(settings.listeners.len(), 1);
        assert_eq!(settings.notices(), ["f:1: listeners has the controller listener CONTROLLER, which is not opened."]);
    }

    #[test]
    fn contradictions_stop_the_start() {
        for (text, expected) in [
            ("listeners = 'localhost:9092'", "is not NAME://host:port"),
            ("listeners = 'PLAINTEXT://:65536'", "is not NAME://host:port"),
            ("listeners = []", "no listener for clients"),
            ("listeners = 'PLAINTEXT://:1,plaintext://:2'", "names PLAINTEXT twice"),
            ("listeners = 'INSIDE://:1'", "add INSIDE:PLAINTEXT to"),
            ("listener.security.protocol.map = 'PLAINTEXT:TLS'", "is not NAME:PROTOCOL"),
            ("listener.security.protocol.map = 'PLAINTEXT:SSL,PLAINTEXT:PLAINTEXT'", "names PLAINTEXT twice"),
            ("advertised.listeners = 'OTHER://a:1'", "names OTHER, which is not in listeners"),
            ("advertised.listeners = 'PLAINTEXT://0.0.0.0:1'", "no client can connect to"),
        ] {
            let error = error(text);
            assert!(error.starts_with("f:1: ") && error.contains(expected), "{error}");
        }
    }
}
