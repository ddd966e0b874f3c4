//! Where a setting came from, and the error that points there.

use std::fmt;

use super::Scope;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Default,
    File { name: String, line: usize },
    Variable(String),
    Override,
    Dynamic(Scope),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::File { name, line } => write!(f, "{name}:{line}"),
            Self::Variable(name) => write!(f, "${name}"),
            Self::Override => f.write_str("--override"),
            Self::Dynamic(Scope::Cluster) => f.write_str("dynamic cluster default"),
            Self::Dynamic(Scope::Broker) => f.write_str("dynamic broker setting"),
        }
    }
}

/// Why the broker cannot start with these settings, as a sentence for its user. It never holds a secret.
#[derive(Debug, thiserror::Error)]
#[error("{origin}: {problem}")]
pub struct SettingsError {
    origin: Origin,
    pub(super) problem: String,
}

impl Origin {
    pub fn error(&self, problem: impl Into<String>) -> SettingsError {
        SettingsError { origin: self.clone(), problem: problem.into() }
    }
}
