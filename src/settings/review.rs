//! What becomes of settings that are given but not honoured: a notice, or for security a refusal to start.

use super::definition::Status;
use super::error::SettingsError;
use super::layers::{Given, Layers};
use super::names;
use super::security::SecuritySettings;
use super::value::Value;

pub fn review(layers: &Layers, security: &SecuritySettings, notices: &mut Vec<String>) -> Result<(), SettingsError> {
    for (name, given) in layers.all_given() {
        let listener = names::split_listener(name).map(|(listener, _)| listener.to_uppercase());
        let used = security.uses(given.setting.name, listener.as_deref());
        let remark = match listener {
            Some(listener) if !security.listeners.contains_key(&listener) => {
                Some(format!("has no effect, because no listener {listener} is opened."))
            }
            _ if given.setting.status == Status::Refused && asks_for_something(given) => {
                let problem = format!("{name} asks for security that this version lacks; remove it to run without.");
                return Err(given.origin.error(problem));
            }
            _ if used == Some(false) && given.setting.status == Status::Honoured => {
                asks_for_something(given).then(|| {
                    "protects nothing, because no listener that it is for has that protocol; see listeners.".into()
                })
            }
            Some(_) if used.is_none() => Some("is inactive: only TLS and SASL can be set for single listeners.".into()),
            _ => given.setting.why_idle(),
        };
        notices.extend(remark.map(|remark| format!("{}: {name} {remark}", given.origin)));
    }
    Ok(())
}

/// An empty value or the default is what templates write for "off".
fn asks_for_something(given: &Given) -> bool {
    !given.value.to_string().is_empty() && Value::default_of(given.setting).as_ref() != Some(&given.value)
}

#[cfg(test)]
mod tests {
    use crate::settings::testing::{error, load};

    #[test]
    fn each_idle_setting_gets_one_notice() {
        let settings = load("num.partitions = 2\nreplica.fetch.min.bytes = 2", &["telemetry.max.bytes=5"]);
        let expected = [
            "f:2: replica.fetch.min.bytes has no effect. One node has no replicas to copy to, wait for or elect.",
            "--override: telemetry.max.bytes is inactive: this version does not have its feature.",
        ];
        assert_eq!(settings.notices(), expected);
    }

    #[test]
    fn security_that_is_not_given_stops_the_start() {
        for name in [
            "sasl.kerberos.service.name",
            "create.topic.policy.class.name",
            "listener.name.plaintext.plain.sasl.server.callback.handler.class",
        ] {
            let expected = format!("f:1: {name} asks for security that this version lacks; remove it to run without.");
            assert_eq!(error(&format!("{name} = 'hunter2'")), expected);
        }
    }

    #[test]
    fn security_settings_that_no_listener_uses_are_noted() {
        for setting in
            ["sasl.kerberos.service.name=", "ssl.keystore.location=a", "listener.name.other.ssl.client.auth=required"]
        {
            assert_eq!(load("", &[setting]).notices().len(), 1);
        }
    }
}
