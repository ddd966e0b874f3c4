//! Describing and altering configs over the Kafka protocol.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};

use super::{Client, NONE, text};

// These are the operations of IncrementalAlterConfigs.
const SET: i8 = 0;
const DELETE: i8 = 1;

/// Something that has configs.
#[derive(Clone, Copy)]
pub struct ConfigResource {
    resource_type: i8,
    name: &'static str,
}

impl ConfigResource {
    pub const TOPIC_TYPE: i8 = 2;
    pub const BROKER_TYPE: i8 = 4;
    pub const BROKER_LOGGER_TYPE: i8 = 8;
    pub const GROUP_TYPE: i8 = 32;

    /// The defaults for all brokers of the cluster.
    pub const CLUSTER: Self = Self { resource_type: Self::BROKER_TYPE, name: "" };
    /// The broker with the default node id.
    pub const BROKER: Self = Self { resource_type: Self::BROKER_TYPE, name: "0" };
    /// The log levels of the broker with the default node id.
    pub const LOGGERS: Self = Self { resource_type: Self::BROKER_LOGGER_TYPE, name: "0" };

    pub const fn topic(name: &'static str) -> Self {
        Self { resource_type: Self::TOPIC_TYPE, name }
    }

    pub const fn broker(id: &'static str) -> Self {
        Self { resource_type: Self::BROKER_TYPE, name: id }
    }

    pub const fn group(name: &'static str) -> Self {
        Self { resource_type: Self::GROUP_TYPE, name }
    }
}

impl Client {
    /// Sets or, for a value of `None`, deletes each config in one request. Returns the error code.
    pub fn try_alter_configs(&mut self, resource: ConfigResource, changes: &[(&str, Option<&str>)]) -> i16 {
        let config = |(name, value): &(&str, Option<&str>)| {
            let operation = if value.is_some() { SET } else { DELETE };
            AlterableConfig::default()
                .with_name(text(name))
                .with_value(value.map(text))
                .with_config_operation(operation)
        };
        let resource = AlterConfigsResource::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(text(resource.name))
            .with_configs(changes.iter().map(config).collect());
        self.call(1, &IncrementalAlterConfigsRequest::default().with_resources(vec![resource])).responses[0].error_code
    }

    /// Sets one config, and fails on an error.
    #[track_caller]
    pub fn set_config(&mut self, resource: ConfigResource, name: &str, value: &str) {
        assert_eq!(self.try_alter_configs(resource, &[(name, Some(value))]), NONE);
    }

    /// Deletes one config, and fails on an error.
    #[track_caller]
    pub fn delete_config(&mut self, resource: ConfigResource, name: &str) {
        assert_eq!(self.try_alter_configs(resource, &[(name, None)]), NONE);
    }

    /// Returns a config's value and source, as in `500 from DYNAMIC_BROKER_CONFIG`.
    pub fn describe_config(&mut self, resource: ConfigResource, name: &str) -> String {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(text(resource.name))
            .with_configuration_keys(Some(vec![text(name)]));
        let response = self.call(4, &DescribeConfigsRequest::default().with_resources(vec![resource]));
        let config = &response.results[0].configs[0];
        format!("{} from {}", config.value.as_deref().unwrap_or("null"), source_name(config.config_source))
    }
}

/// Returns the name that Kafka's admin client has for a config source.
fn source_name(source: i8) -> &'static str {
    match source {
        1 => "DYNAMIC_TOPIC_CONFIG",
        2 => "DYNAMIC_BROKER_CONFIG",
        3 => "DYNAMIC_DEFAULT_BROKER_CONFIG",
        4 => "STATIC_BROKER_CONFIG",
        5 => "DEFAULT_CONFIG",
        6 => "DYNAMIC_BROKER_LOGGER_CONFIG",
        8 => "DYNAMIC_GROUP_CONFIG",
        _ => "UNKNOWN",
    }
}
