//! The listener for health, metrics and the console.

use super::broker::number;
use super::error::SettingsError;
use super::layers::Layers;
use super::listeners::Listener;
use super::value::excerpt;

/// Its name among the listeners, as in `listener.name.http.ssl.keystore.location`.
pub const HTTP: &str = "HTTP";
pub(super) const SETTING: &str = "http.listener";

#[derive(Clone, Debug)]
pub struct HttpSettings {
    pub listener: Listener,
    /// If the address has a scheme, whether that is `https`.
    pub(super) asks_for_tls: Option<bool>,
    /// The names by which it may be asked for, in lower case. An IP address always passes.
    pub hosts: Vec<String>,
    pub max_series: usize,
}

impl HttpSettings {
    pub(super) fn read(layers: &Layers, others: &[Listener]) -> Result<Option<Self>, SettingsError> {
        let value = layers.value(SETTING);
        let written = value.text().trim().trim_end_matches('/').to_lowercase();
        if written.is_empty() {
            return Ok(None);
        }
        let (scheme, address) = written.split_once("://").unwrap_or(("", &written));
        let listener =
            Listener::parse(&format!("{HTTP}://{address}")).filter(|_| matches!(scheme, "" | "http" | "https"));
        let malformed = format!("must be host:port, as in 127.0.0.1:9644, not {:?}.", excerpt(value.text()));
        let listener = listener.ok_or_else(|| layers.error(SETTING, malformed))?;
        if let Some(other) = others.iter().find(|other| other.name == HTTP || other.collides_with(&listener)) {
            return Err(layers.error(SETTING, format!("has the port or the name of the listener {}.", other.name)));
        }
        let advertised = others.iter().filter_map(|other| other.advertised.as_ref()?.0.clone());
        let bound = others.iter().chain([&listener]).filter_map(|it| it.host.clone());
        let given = layers.value("http.allowed.hosts").items().to_vec();
        Ok(Some(Self {
            hosts: advertised
                .chain(bound)
                .chain(given)
                .chain(["localhost".into()])
                .map(|it| it.to_lowercase())
                .collect(),
            asks_for_tls: (!scheme.is_empty()).then_some(scheme == "https"),
            max_series: number(layers, "http.metrics.max.series"),
            listener,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::testing::{error, load};

    #[test]
    fn it_is_as_well_protected_as_the_listeners() {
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
            assert_eq!((protection.tls.is_some(), protection.sasl.is_some()), (has_tls, has_login), "{text} {address}");
            assert!(settings.notices().is_empty(), "{:?}", settings.notices());
        }
    }

    #[test]
    fn mistakes_stop_the_start() {
        for (address, expected) in
            [("9644", "host:port"), (":9092", "has the port"), ("https://:1", "needs ssl.keystore")]
        {
            assert!(error(&format!("http.listener = '{address}'")).contains(expected), "{address}");
        }
    }
}
