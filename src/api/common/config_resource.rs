//! The resources that have settings, as the requests that list, describe and alter settings name them.

use std::borrow::Cow;

use super::{ApiError, Context};
use crate::protocol::Str;
use crate::security::Resource;
use crate::settings::DynamicScope;

// These are the resource types of the protocol.
pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
pub const BROKER_LOGGER: i8 = 8;
pub const CLIENT_METRICS: i8 = 16;
pub const GROUP: i8 = 32;

/// The owner of the settings that a request describes or alters.
pub enum ConfigTarget {
    Topic(Str),
    /// This broker, or the cluster's defaults.
    Broker(DynamicScope),
    Group(Str),
    Loggers,
}

impl ConfigTarget {
    /// Parses a request's resource type and name. This does not check that a topic or a group exists.
    pub fn parse(cx: &Context<'_>, resource_type: i8, name: &Str) -> Result<Self, ApiError> {
        let node_id = cx.node_id();
        match resource_type {
            TOPIC => Ok(Self::Topic(name.clone())),
            BROKER if name.is_empty() => Ok(Self::Broker(DynamicScope::Cluster)),
            BROKER if name.parse() == Ok(node_id) => Ok(Self::Broker(DynamicScope::Broker)),
            BROKER => Err(ApiError::invalid_request(format!(
                "Unexpected broker id, expected {node_id} or empty string, but received {name:.200}"
            ))),
            BROKER_LOGGER if name.parse() == Ok(node_id) => Ok(Self::Loggers),
            BROKER_LOGGER => Err(ApiError::invalid_request(format!(
                "Unexpected broker id, expected {node_id} but received {name:.200}"
            ))),
            GROUP if name.is_empty() => Err(ApiError::invalid_request("Group name must not be empty")),
            GROUP => Ok(Self::Group(name.clone())),
            other => Err(unsupported_type(other)),
        }
    }
}

/// Returns the resource whose ACLs decide who may describe or alter these settings.
pub fn acl_resource(resource_type: i8, name: &str) -> Result<Resource<'_>, ApiError> {
    match resource_type {
        TOPIC => Ok(Resource::Topic(name)),
        GROUP => Ok(Resource::Group(name)),
        BROKER | BROKER_LOGGER | CLIENT_METRICS => Ok(Resource::Cluster),
        other => Err(unsupported_type(other)),
    }
}

fn unsupported_type(resource_type: i8) -> ApiError {
    ApiError::invalid_request(format!("Unsupported resource type: {resource_type}"))
}

/// Converts a setting's name for a response, without copying it.
pub fn setting_name(name: Cow<'static, str>) -> Str {
    match name {
        Cow::Borrowed(name) => Str::from_static(name),
        Cow::Owned(name) => name.into(),
    }
}

/// Returns whether the leader of a replica set keeps these settings for all nodes. Any other resource is one broker, or
/// is not valid, and the node that is asked answers for it.
pub fn is_kept_by_leader(resource_type: i8, name: &str) -> bool {
    matches!(resource_type, TOPIC | GROUP) || (resource_type == BROKER && name.is_empty())
}
