//! Reports the static settings that are set and will not take effect.
//!
//! Most of them get a notice. A setting that asks for security that kbroker lacks stops the start, because the broker
//! would be less protected than the user believes.

use super::definition::{Deployment, Status};
use super::error::SettingsError;
use super::layers::{Layers, ParsedSetting};
use super::names;
use super::security::{SecuritySettings, SecurityUsage};

/// Adds at most one notice for each static setting, or fails at the first setting that is refused.
pub fn check_unsupported_settings(
    layers: &Layers,
    security: &SecuritySettings,
    notices: &mut Vec<String>,
) -> Result<(), SettingsError> {
    for setting in layers.static_settings() {
        if let Some(reason) = check_setting(setting, security, layers.deployment())? {
            notices.push(setting.notice(reason));
        }
    }
    Ok(())
}

/// Returns why the setting will not take effect, in words that can follow its name, or `None` if no notice is needed.
fn check_setting(
    setting: &ParsedSetting,
    security: &SecuritySettings,
    deployment: Deployment,
) -> Result<Option<String>, SettingsError> {
    let definition = setting.definition;
    let listener = names::split_listener_prefix(&setting.name).map(|prefixed| prefixed.listener.to_uppercase());

    if let Some(listener) = &listener
        && !security.listeners.contains_key(listener)
    {
        return Ok(Some(format!("has no effect, because no listener {listener} is opened.")));
    }
    if definition.status == Status::Refused && setting.is_turned_on() {
        return Err(setting.error("asks for security that this version lacks; remove it to run without."));
    }

    let usage = security.usage_of(definition.name, listener.as_deref());
    if usage == SecurityUsage::Unused && definition.status == Status::Honoured {
        if !setting.is_turned_on() {
            return Ok(None);
        }
        return Ok(Some(
            "protects nothing, because no listener that it is for has that protocol; see listeners.".into(),
        ));
    }
    if usage == SecurityUsage::NotTlsOrSasl && listener.is_some() {
        return Ok(Some("is inactive: only TLS and SASL can be set for single listeners.".into()));
    }
    Ok(definition.why_ignored(deployment))
}

#[cfg(test)]
mod tests {
    use crate::settings::testing::{load, load_error};

    #[test]
    fn each_ignored_setting_gets_one_notice() {
        let settings = load("num.partitions = 2\nlog.preallocate = true", &["telemetry.max.bytes=5"]);
        let expected = [
            "f:2: log.preallocate has no effect. Segment files grow as they are written.",
            "--override: telemetry.max.bytes is inactive: this version does not have its feature.",
        ];
        assert_eq!(settings.notices(), expected);
    }

    #[test]
    fn unsupported_security_stops_the_start() {
        for name in [
            "sasl.kerberos.service.name",
            "create.topic.policy.class.name",
            "listener.name.plaintext.plain.sasl.server.callback.handler.class",
        ] {
            let expected = format!("f:1: {name} asks for security that this version lacks; remove it to run without.");
            assert_eq!(load_error(&format!("{name} = 'hunter2'")), expected);
        }
    }

    #[test]
    fn security_settings_that_no_listener_uses_get_a_notice() {
        for setting in
            ["sasl.kerberos.service.name=", "ssl.keystore.location=a", "listener.name.other.ssl.client.auth=required"]
        {
            assert_eq!(load("", &[setting]).notices().len(), 1);
        }
    }
}
