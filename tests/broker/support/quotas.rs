//! Altering client quotas.

use kafka_protocol::messages::AlterClientQuotasRequest;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};

use super::{Client, NONE, text};

impl Client {
    /// Sets a quota, and fails on an error. An `entity_name` of `None` stands for the default of the entity type.
    #[track_caller]
    pub fn set_quota(&mut self, entity_type: &str, entity_name: Option<&str>, key: &str, value: f64) {
        self.alter_quota(entity_type, entity_name, OpData::default().with_key(text(key)).with_value(value));
    }

    /// Removes a quota, and fails on an error.
    #[track_caller]
    pub fn remove_quota(&mut self, entity_type: &str, entity_name: Option<&str>, key: &str) {
        self.alter_quota(entity_type, entity_name, OpData::default().with_key(text(key)).with_remove(true));
    }

    #[track_caller]
    fn alter_quota(&mut self, entity_type: &str, entity_name: Option<&str>, operation: OpData) {
        let entity = EntityData::default().with_entity_type(text(entity_type)).with_entity_name(entity_name.map(text));
        let entry = EntryData::default().with_entity(vec![entity]).with_ops(vec![operation]);
        let response = self.call(1, &AlterClientQuotasRequest::default().with_entries(vec![entry]));
        assert_eq!(response.entries[0].error_code, NONE);
    }
}
