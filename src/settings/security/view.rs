//! Looks settings up for one listener, for which `listener.name.<listener>.<setting>` wins over `<setting>`.

use std::fmt;

use super::Mechanism;
use crate::settings::error::SettingsError;
use crate::settings::layers::{Layers, ParsedSetting};
use crate::settings::names;
use crate::settings::value::Value;

/// The settings as one listener sees them.
pub(super) struct ListenerView<'a> {
    pub layers: &'a Layers,
    /// The name of the listener.
    pub listener: &'a str,
}

impl<'a> ListenerView<'a> {
    /// Returns the setting `listener.name.<listener>.<name>`, whichever case it is written in.
    pub fn listener_override(&self, name: &str) -> Option<&'a ParsedSetting> {
        self.layers.static_settings().find(|setting| {
            names::split_listener_prefix(&setting.name).is_some_and(|prefixed| {
                prefixed.listener.eq_ignore_ascii_case(self.listener) && prefixed.setting.eq_ignore_ascii_case(name)
            })
        })
    }

    /// Returns whether `name` is set for this listener in particular.
    pub fn overrides(&self, name: &str) -> bool {
        self.listener_override(name).is_some()
    }

    /// Returns the most specific form in which a SASL setting is set: for this mechanism on this listener, for this
    /// listener, or for all listeners.
    pub fn mechanism_setting(&self, mechanism: Mechanism, name: &str) -> Option<&'a ParsedSetting> {
        self.listener_override(&format!("{mechanism}.{name}"))
            .or_else(|| self.listener_override(name))
            .or_else(|| self.layers.static_setting(name))
    }

    /// Returns the value in force for this listener.
    pub fn value(&self, name: &'static str) -> Value {
        match self.listener_override(name) {
            Some(setting) => setting.value.clone(),
            None => self.layers.value(name),
        }
    }

    /// Returns an error that points at the place that sets `name` for this listener. `problem` is worded to follow the
    /// name.
    pub fn error(&self, name: &'static str, problem: impl fmt::Display) -> SettingsError {
        match self.listener_override(name) {
            Some(setting) => setting.error(problem),
            None => self.layers.error(name, problem),
        }
    }

    /// Returns the error for a required setting that is not set. Such a setting has no place of its own, so the error
    /// points at `listeners`.
    pub fn missing_setting_error(&self, needed: &str) -> SettingsError {
        self.layers.origin("listeners").error(format!("the listener {} needs {needed}", self.listener))
    }
}
