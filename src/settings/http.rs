//! The settings of the HTTP listener, which serves the health check, the metrics and the console.

use super::error::SettingsError;
use super::layers::Layers;
use super::listeners::ListenerSettings;
use super::value::excerpt;

/// The HTTP listener has this name among the listeners, as in `listener.name.http.ssl.keystore.location`.
pub const HTTP: &str = "HTTP";
const HTTP_LISTENER: &str = "http.listener";

/// The scheme that the user wrote in front of the address in `http.listener`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum HttpScheme {
    /// Without a scheme, the other settings decide whether the listener uses TLS.
    Unspecified,
    Http,
    Https,
}

/// The settings of a broker that has an HTTP listener.
#[derive(Clone, Debug)]
pub struct HttpSettings {
    pub listener: ListenerSettings,
    pub(super) scheme: HttpScheme,
    /// The names that a request's `Host` header may have, in lower case. An IP address is always allowed.
    pub allowed_hosts: Vec<String>,
    /// The limit on the series about topics and groups in `/metrics`.
    pub max_series: usize,
}

impl HttpSettings {
    /// Returns `None` if `http.listener` is not set.
    pub(super) fn read(layers: &Layers, kafka_listeners: &[ListenerSettings]) -> Result<Option<Self>, SettingsError> {
        let value = layers.value(HTTP_LISTENER);
        let url = value.text().trim().trim_end_matches('/').to_lowercase();
        if url.is_empty() {
            return Ok(None);
        }

        let Some((scheme, listener)) = parse_url(&url) else {
            let problem = format!("must be host:port, as in 127.0.0.1:9644, not {:?}.", excerpt(value.text()));
            return Err(layers.error(HTTP_LISTENER, problem));
        };
        if let Some(other) = kafka_listeners.iter().find(|other| other.name == HTTP || other.collides_with(&listener)) {
            let problem = format!("has the port or the name of the listener {}.", other.name);
            return Err(layers.error(HTTP_LISTENER, problem));
        }

        let hosts = allowed_hosts(layers, &listener, kafka_listeners);
        Ok(Some(Self { listener, scheme, allowed_hosts: hosts, max_series: layers.number("http.metrics.max.series") }))
    }
}

/// Parses `host:port`, with or without `http://` or `https://` in front.
fn parse_url(url: &str) -> Option<(HttpScheme, ListenerSettings)> {
    let (scheme, address) = url.split_once("://").unwrap_or(("", url));
    let scheme = match scheme {
        "" => HttpScheme::Unspecified,
        "http" => HttpScheme::Http,
        "https" => HttpScheme::Https,
        _ => return None,
    };
    let listener = ListenerSettings::parse(&format!("{HTTP}://{address}"))?;
    Some((scheme, listener))
}

/// Returns every host name that the settings give this broker, in lower case.
fn allowed_hosts(
    layers: &Layers,
    http_listener: &ListenerSettings,
    kafka_listeners: &[ListenerSettings],
) -> Vec<String> {
    let mut hosts = Vec::new();
    for listener in kafka_listeners {
        if let Some((Some(advertised_host), _port)) = &listener.advertised {
            hosts.push(advertised_host.to_lowercase());
        }
    }
    for listener in kafka_listeners.iter().chain([http_listener]) {
        if let Some(bound_host) = &listener.host {
            hosts.push(bound_host.to_lowercase());
        }
    }
    for configured_host in layers.value("http.allowed.hosts").items() {
        hosts.push(configured_host.to_lowercase());
    }
    hosts.push("localhost".into());
    hosts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::testing::{load, load_error};

    #[test]
    fn the_http_listener_is_as_well_protected_as_the_kafka_listeners() {
        let tls = "listeners = 'SSL://localhost:1'\nssl.keystore.location = 'k'";
        for (text, address, has_tls, has_login) in [
            ("", "127.0.0.1:2", false, false),
            ("", "[::1]:2", false, false),
            ("", ":2", false, true),
            ("", "example.org:2", false, true),
            ("listeners = 'SASL_PLAINTEXT://:1'", "localhost:2", false, true),
            ("[[users]]\nname = 'a'\npassword = 'b'", "localhost:2", false, true),
            ("listener.name.http.ssl.keystore.location = 'k'", "localhost:2", true, false),
            ("listeners = 'SSL://:1'\nlistener.name.ssl.ssl.keystore.location = 'k'", "localhost:2", true, false),
            (tls, "localhost:2", true, false),
            (tls, "http://localhost:2/", false, false),
        ] {
            let settings = load(text, &[&format!("http.listener={address}")]);
            let protection = &settings.security.listeners[HTTP];
            assert_eq!(protection.tls.is_some(), has_tls, "{text} {address}");
            assert_eq!(protection.sasl.is_some(), has_login, "{text} {address}");
            assert!(settings.notices().is_empty(), "{:?}", settings.notices());
        }
    }

    #[test]
    fn mistakes_stop_the_start() {
        for (address, expected) in
            [("9644", "host:port"), (":9092", "has the port"), ("https://:1", "needs ssl.keystore")]
        {
            assert!(load_error(&format!("http.listener = '{address}'")).contains(expected), "{address}");
        }
    }
}
