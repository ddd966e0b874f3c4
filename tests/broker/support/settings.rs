//! Reading and changing settings.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};

use super::{Client, text};

/// Its type and name.
pub type Resource = (i8, &'static str);

impl Client {
    /// Without a value, the setting is deleted. Gives the error code.
    pub fn try_alter(&mut self, (kind, resource): Resource, name: &str, value: Option<&str>) -> i16 {
        let edit = AlterableConfig::default().with_name(text(name)).with_value(value.map(text));
        let resource = AlterConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(resource))
            .with_configs(vec![edit.with_config_operation(value.is_none().into())]);
        self.call(1, &IncrementalAlterConfigsRequest::default().with_resources(vec![resource])).responses[0].error_code
    }

    #[track_caller]
    pub fn set(&mut self, resource: Resource, name: &str, value: &str) {
        assert_eq!(self.try_alter(resource, name, Some(value)), 0);
    }

    #[track_caller]
    pub fn unset(&mut self, resource: Resource, name: &str) {
        assert_eq!(self.try_alter(resource, name, None), 0);
    }

    /// As `value from source`.
    pub fn setting(&mut self, (kind, resource): Resource, name: &str) -> String {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(resource))
            .with_configuration_keys(Some(vec![text(name)]));
        let response = self.call(4, &DescribeConfigsRequest::default().with_resources(vec![resource]));
        let found = &response.results[0].configs[0];
        let sources = ["", "topic", "broker", "cluster", "start", "default", "logger", "", "group"];
        format!("{} from {}", found.value.as_deref().unwrap_or("null"), sources[found.config_source as usize])
    }
}
