//! The place where a setting was set, and the error that points at that place.

use std::fmt;

use super::DynamicScope;

/// The place where a setting got its value. Messages start with it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SettingOrigin {
    /// The setting is not set, and has its default.
    Default,
    /// The setting is in the settings file. Lines are counted from 1.
    File { name: String, line: usize },
    /// The setting comes from the environment variable with this name.
    Variable(String),
    /// The setting comes from `--override`.
    Override,
    /// A client changed the setting while the broker ran.
    Dynamic(DynamicScope),
}

impl SettingOrigin {
    /// Returns the line of a file that holds the byte at `position` of the file's text.
    pub(super) fn at_position(file_name: &str, text: &str, position: usize) -> Self {
        let earlier_lines = text.bytes().take(position).filter(|byte| *byte == b'\n').count();
        Self::File { name: file_name.to_owned(), line: earlier_lines + 1 }
    }

    /// Returns an error that points at this place.
    pub fn error(&self, problem: impl Into<String>) -> SettingsError {
        SettingsError { origin: self.clone(), problem: problem.into() }
    }
}

impl fmt::Display for SettingOrigin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::File { name, line } => write!(f, "{name}:{line}"),
            Self::Variable(name) => write!(f, "${name}"),
            Self::Override => f.write_str("--override"),
            Self::Dynamic(DynamicScope::Cluster) => f.write_str("dynamic cluster default"),
            Self::Dynamic(DynamicScope::Broker) => f.write_str("dynamic broker setting"),
        }
    }
}

/// Why the broker cannot start with these settings, as a sentence for the user. The message never contains a secret.
#[derive(Debug, thiserror::Error)]
#[error("{origin}: {problem}")]
pub struct SettingsError {
    pub(super) origin: SettingOrigin,
    pub(super) problem: String,
}
