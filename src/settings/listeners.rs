//! Works out which listeners to open, from `listeners`, `advertised.listeners`, `listener.security.protocol.map` and
//! `controller.listener.names`, and checks these four settings against each other.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::error::SettingsError;
use super::input::RawSetting;
use super::layers::Layers;
use super::value::split_items;

const LISTENERS: &str = "listeners";
const ADVERTISED_LISTENERS: &str = "advertised.listeners";
const DEFAULT_HOST: &str = "listener.default.host";
const DEFAULT_PORT: u16 = 9092;
const PROTOCOL_MAP: &str = "listener.security.protocol.map";
const SECURITY_PROTOCOLS: [&str; 4] = ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];

/// One entry of `listeners`, with its security protocol and its advertised address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListenerSettings {
    /// The name is in upper case.
    pub name: String,
    /// `None` means every interface. An IPv6 address is stored without brackets.
    pub host: Option<String>,
    /// Port 0 asks for any free port.
    pub port: u16,
    /// The security protocol is `PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`.
    pub protocol: &'static str,
    /// The host and the port of the listener's entry in `advertised.listeners`, if it has an entry.
    pub advertised: Option<(Option<String>, u16)>,
}

impl ListenerSettings {
    /// Parses `NAME://host:port`. The result has the protocol `PLAINTEXT` and no advertised address.
    pub fn parse(entry: &str) -> Option<Self> {
        let (name, address) = entry.split_once("://")?;
        let (host, port) = address.rsplit_once(':')?;
        let host = strip_brackets(host);
        let is_valid_host = host.chars().all(|c| c.is_ascii_alphanumeric() || "-%._:".contains(c));
        if name.is_empty() || !is_valid_host {
            return None;
        }
        Some(Self {
            name: name.to_uppercase(),
            host: if host.is_empty() { None } else { Some(host.to_owned()) },
            port: port.parse().ok()?,
            protocol: "PLAINTEXT",
            advertised: None,
        })
    }

    /// Returns the host, or `None` for a wildcard: an empty host, `0.0.0.0` or `::`.
    pub fn named_host(&self) -> Option<&str> {
        let is_wildcard_address = self.ip_address().is_some_and(|address| address.is_unspecified());
        if is_wildcard_address { None } else { self.host.as_deref() }
    }

    /// Returns whether only this machine can reach the listener.
    pub(super) fn is_loopback(&self) -> bool {
        self.host.as_deref() == Some("localhost") || self.ip_address().is_some_and(|address| address.is_loopback())
    }

    /// Returns the host if it is written as an IP address.
    fn ip_address(&self) -> Option<IpAddr> {
        self.host.as_ref()?.parse().ok()
    }

    /// Returns whether the two listeners need the same port. As in Kafka, only an IPv4 address and an IPv6 address may
    /// share a port.
    pub(super) fn collides_with(&self, other: &Self) -> bool {
        if self.port != other.port || self.port == 0 {
            return false;
        }
        if let Some(address) = self.ip_address()
            && let Some(other_address) = other.ip_address()
        {
            return address.is_ipv4() == other_address.is_ipv4();
        }
        true
    }
}

/// Removes the brackets around an IPv6 address, and returns any other host unchanged.
pub fn strip_brackets(host: &str) -> &str {
    host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host)
}

/// If the user has not set `listeners`, sets it to the names and ports of the advertised listeners on the default host.
pub fn derive_if_unset(layers: &mut Layers, notices: &mut Vec<String>) -> Result<(), SettingsError> {
    // Docker Compose passes an empty value for a variable that is not set.
    if layers.get(LISTENERS).is_some_and(|setting| !setting.value.is_empty()) {
        return Ok(());
    }
    let advertised = parse_listener_list(layers, ADVERTISED_LISTENERS)?;
    if advertised.is_empty() && layers.get(DEFAULT_HOST).is_none() {
        return Ok(());
    }

    let host = layers.value(DEFAULT_HOST).to_string();
    let default_entry = format!("PLAINTEXT://{host}:{DEFAULT_PORT}");
    if ListenerSettings::parse(&default_entry).is_none() {
        return Err(layers.error(DEFAULT_HOST, "must be a host name, an IP address, or empty for every interface."));
    }
    if advertised.is_empty() {
        return layers
            .push(vec![RawSetting::new(LISTENERS, default_entry, layers.origin(DEFAULT_HOST).clone())], notices);
    }

    let mut entries = Vec::new();
    for listener in advertised {
        // An advertised port 0 stands for the listener's own port, so it does not choose one.
        let port = if listener.port == 0 { DEFAULT_PORT } else { listener.port };
        entries.push(format!("{}://{host}:{port}", listener.name));
    }
    let origin = layers.origin(ADVERTISED_LISTENERS).clone();
    layers.push(vec![RawSetting::new(LISTENERS, entries.join(","), origin)], notices)
}

/// Returns the listeners to open for clients. There is at least one.
pub fn read(layers: &Layers, notices: &mut Vec<String>) -> Result<Vec<ListenerSettings>, SettingsError> {
    let mut listeners = parse_listener_list(layers, LISTENERS)?;
    check_ports(layers, &listeners)?;
    assign_advertised_addresses(layers, &mut listeners)?;

    let mut listeners = without_controller_listeners(layers, listeners, notices);
    if listeners.is_empty() {
        return Err(layers.error(LISTENERS, "has no listener for clients; add one such as PLAINTEXT://localhost:9092."));
    }
    assign_protocols(layers, &mut listeners)?;
    Ok(listeners)
}

/// Parses `listeners` or `advertised.listeners`, which have the same form.
fn parse_listener_list(layers: &Layers, setting: &'static str) -> Result<Vec<ListenerSettings>, SettingsError> {
    let mut listeners: Vec<ListenerSettings> = Vec::new();
    for entry in layers.value(setting).items() {
        let Some(listener) = ListenerSettings::parse(entry) else {
            let problem = format!("has {entry:?}, which is not NAME://host:port as in PLAINTEXT://localhost:9092.");
            return Err(layers.error(setting, problem));
        };
        if listeners.iter().any(|earlier| earlier.name == listener.name) {
            let problem = format!("names {} twice; each listener needs its own name.", listener.name);
            return Err(layers.error(setting, problem));
        }
        listeners.push(listener);
    }
    Ok(listeners)
}

fn check_ports(layers: &Layers, listeners: &[ListenerSettings]) -> Result<(), SettingsError> {
    for (index, listener) in listeners.iter().enumerate() {
        if listeners[..index].iter().any(|earlier| earlier.collides_with(listener)) {
            let problem = format!("has port {} twice; each listener needs its own.", listener.port);
            return Err(layers.error(LISTENERS, problem));
        }
    }
    Ok(())
}

fn assign_advertised_addresses(layers: &Layers, listeners: &mut [ListenerSettings]) -> Result<(), SettingsError> {
    for advertised in parse_listener_list(layers, ADVERTISED_LISTENERS)? {
        if let Some(address) = advertised.ip_address()
            && address.is_unspecified()
        {
            let problem = format!("has {address}, which no client can connect to; use a host name.");
            return Err(layers.error(ADVERTISED_LISTENERS, problem));
        }
        let Some(listener) = listeners.iter_mut().find(|listener| listener.name == advertised.name) else {
            let problem = format!("names {}, which is not in {LISTENERS}.", advertised.name);
            return Err(layers.error(ADVERTISED_LISTENERS, problem));
        };
        listener.advertised = Some((advertised.host, advertised.port));
    }
    Ok(())
}

/// Drops the listeners that are meant for a KRaft controller, with a notice for each.
fn without_controller_listeners(
    layers: &Layers,
    listeners: Vec<ListenerSettings>,
    notices: &mut Vec<String>,
) -> Vec<ListenerSettings> {
    let controller_names = layers.value("controller.listener.names");
    let mut for_clients = Vec::new();
    for listener in listeners {
        if controller_names.items().iter().any(|name| name.to_uppercase() == listener.name) {
            let problem = format!("has the controller listener {}, which is not opened.", listener.name);
            notices.push(layers.notice(LISTENERS, problem));
        } else {
            for_clients.push(listener);
        }
    }
    for_clients
}

fn assign_protocols(layers: &Layers, listeners: &mut [ListenerSettings]) -> Result<(), SettingsError> {
    let protocols = read_protocol_map(layers)?;
    for listener in listeners {
        let name = &listener.name;
        let Some(protocol) = protocols.get(name) else {
            // The error points at a setting that the user wrote. If `listeners` is the default, the map is at fault.
            let at_fault = if layers.static_setting(LISTENERS).is_some() { LISTENERS } else { PROTOCOL_MAP };
            let problem = format!("the listener {name} has no protocol; add {name}:PLAINTEXT to {PROTOCOL_MAP}.");
            return Err(layers.origin(at_fault).error(problem));
        };
        listener.protocol = protocol;
    }
    Ok(())
}

/// Returns the security protocol for each listener name, with the names in upper case.
fn read_protocol_map(layers: &Layers) -> Result<BTreeMap<String, &'static str>, SettingsError> {
    let mut protocols = BTreeMap::new();
    for entry in split_items(layers.value(PROTOCOL_MAP).text(), ',') {
        let (name, protocol) = entry.rsplit_once(':').unwrap_or_default();
        let known_protocol = SECURITY_PROTOCOLS.into_iter().find(|known| known.eq_ignore_ascii_case(protocol.trim()));
        let Some(protocol) = known_protocol else {
            let choices = SECURITY_PROTOCOLS.join(", ");
            let problem = format!("has {entry:?}, which is not NAME:PROTOCOL with one of {choices}.");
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
    use crate::settings::testing::{load, load_error};

    const MAP: &str = "listener.security.protocol.map = ['A:PLAINTEXT', 'b:plaintext', 'UNUSED:SSL']";

    #[test]
    fn each_listener_gets_its_own_advertised_entry() {
        let text = format!("listeners = 'a://:1, B://[::1]:2'\nadvertised.listeners = 'A://kafka:3'\n{MAP}");
        let protocol = "PLAINTEXT";
        let a = ListenerSettings {
            name: "A".into(),
            host: None,
            port: 1,
            protocol,
            advertised: Some((Some("kafka".into()), 3)),
        };
        let b = ListenerSettings { name: "B".into(), host: Some("::1".into()), port: 2, protocol, advertised: None };
        assert_eq!(load(&text, &[]).listeners, [a, b]);
    }

    #[test]
    fn without_listeners_the_advertised_names_and_ports_are_opened_on_loopback() {
        let settings = load(MAP, &["advertised.listeners=A://kafka:1,B://[2001:db8::1]:2"]);
        let opened: Vec<_> =
            settings.listeners.iter().map(|it| (it.name.as_str(), it.host.as_deref(), it.port)).collect();
        assert_eq!(opened, [("A", Some("localhost"), 1), ("B", Some("localhost"), 2)]);
    }

    #[test]
    fn a_port_is_shared_only_if_it_is_zero_or_the_families_differ() {
        load(MAP, &["listeners=A://:0,B://:0"]);
        load(MAP, &["listeners=A://127.0.0.1:1,B://[::1]:1"]);
        assert!(load_error(&format!("listeners = 'A://x:1,B://y:1'\n{MAP}")).contains("has port 1 twice"));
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
            ("advertised.listeners = 'B://a:1'\nlisteners = 'PLAINTEXT://:1'", "names B, which is not in listeners"),
            ("advertised.listeners = 'OTHER://a:1'", "add OTHER:PLAINTEXT to"),
            ("advertised.listeners = 'PLAINTEXT://a:1,SSL://b:1'", "has port 1 twice"),
            ("listener.default.host = 'a,b'", "must be a host name"),
            ("advertised.listeners = 'PLAINTEXT://0.0.0.0:1'", "no client can connect to"),
        ] {
            let error = load_error(text);
            assert!(error.starts_with("f:1: ") && error.contains(expected), "{error}");
        }
    }
}
