//! Keeps a replica set's register and registrations in etcd, as JSON under the keys `/kbroker/<replication.name>/`.

mod error;
mod gateway;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use gateway::Gateway;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{BoxFuture, NodeRegistration, Register, RegisterStore, StoreError, StoredSet, Swap};
use crate::client::TlsClient;
use crate::security::keys::TlsError;
use crate::settings::ReplicationSettings;

/// The version rises with any change of a value that an older release could misread.
const FORMAT_VERSION: u32 = 1;
const REGISTER_KEY: &str = "register";
const NODE_KEY_PREFIX: &str = "nodes/";

/// A value as it is stored.
#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format_version: u32,
    #[serde(flatten)]
    value: T,
}

pub struct Etcd {
    gateway: Gateway,
    /// Every key of the set begins with this, which ends with a slash.
    prefix: String,
}

impl Etcd {
    /// Reads the certificates that the settings name. This does not connect yet.
    pub fn new(settings: &ReplicationSettings) -> Result<Self, TlsError> {
        Ok(Self { gateway: Gateway::new(&settings.etcd)?, prefix: format!("/kbroker/{}/", settings.name) })
    }

    pub fn tls(&self) -> Option<&TlsClient> {
        self.gateway.tls.as_ref()
    }

    fn key(&self, name: &str) -> String {
        BASE64_STANDARD.encode(format!("{}{name}", self.prefix))
    }

    fn node_key(&self, node_id: i32) -> String {
        self.key(&format!("{NODE_KEY_PREFIX}{node_id}"))
    }

    /// Returns the range of all keys of the set.
    fn all_keys(&self) -> Value {
        keys_under(&self.prefix)
    }

    /// Decodes the answer to a range request for `all_keys`.
    fn decode_set(&self, range: &Value, header: &Value) -> Result<StoredSet, StoreError> {
        let mut stored = StoredSet { store_revision: number(&header["revision"])?, ..StoredSet::default() };
        for entry in range["kvs"].as_array().into_iter().flatten() {
            let key = String::from_utf8_lossy(&bytes(&entry["key"])?).into_owned();
            let name = key.strip_prefix(&self.prefix).unwrap_or_default();
            if name == REGISTER_KEY {
                stored.register = Some(decode_value(&key, &entry["value"])?);
                stored.register_revision = number(&entry["mod_revision"])?;
            } else if name.starts_with(NODE_KEY_PREFIX) {
                stored.nodes.push(decode_value(&key, &entry["value"])?);
            }
        }
        Ok(stored)
    }
}

impl RegisterStore for Etcd {
    fn read(&self) -> BoxFuture<'_, Result<StoredSet, StoreError>> {
        Box::pin(async move {
            let answer = self.gateway.call("/v3/kv/range", &self.all_keys()).await?;
            self.decode_set(&answer, &answer["header"])
        })
    }

    fn swap<'a>(&'a self, register_revision: i64, register: &'a Register) -> BoxFuture<'a, Result<Swap, StoreError>> {
        Box::pin(async move {
            let key = self.key(REGISTER_KEY);
            let read = json!({ "request_range": self.all_keys() });
            let transaction = json!({
                "compare": [{ "key": key, "target": "MOD", "result": "EQUAL", "mod_revision": register_revision.to_string() }],
                "success": [{ "request_put": { "key": key, "value": encode_value(register) } }, read],
                "failure": [read],
            });
            let answer = self.gateway.call("/v3/kv/txn", &transaction).await?;

            let last_response = answer["responses"].as_array().and_then(|responses| responses.last());
            let stored = self.decode_set(&last_response.ok_or_else(not_etcd)?["response_range"], &answer["header"])?;
            // The gateway repeats a request at another endpoint. If the first try took effect, the second one's comparison
            // fails, so it is the value that tells. A promotion names its node, so no other node can have written an equal
            // register. Only two challenges can be equal, and it does not matter whose took effect.
            Ok(Swap { succeeded: stored.register.as_ref() == Some(register), stored })
        })
    }

    fn wait_for_change(&self, store_revision: i64) -> BoxFuture<'_, Result<(), StoreError>> {
        Box::pin(async move {
            let mut watch = self.all_keys();
            watch["start_revision"] = (store_revision + 1).to_string().into();
            self.gateway.watch(&json!({ "create_request": watch })).await
        })
    }

    fn put_node<'a>(
        &'a self,
        store_revision: i64,
        registration: &'a NodeRegistration,
    ) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(async move {
            // A comparison with a range of keys holds if it does for each key.
            let mut compare = keys_under(&format!("{}{NODE_KEY_PREFIX}", self.prefix));
            compare["target"] = "MOD".into();
            compare["result"] = "LESS".into();
            compare["mod_revision"] = (store_revision + 1).to_string().into();

            let key = self.node_key(registration.replica.node_id);
            let put = json!({ "request_put": { "key": key, "value": encode_value(registration) } });
            self.gateway.call("/v3/kv/txn", &json!({ "compare": [compare], "success": [put] })).await.map(drop)
        })
    }

    fn remove_node(&self, node_id: i32) -> BoxFuture<'_, Result<(), StoreError>> {
        Box::pin(async move {
            self.gateway.call("/v3/kv/deleterange", &json!({ "key": self.node_key(node_id) })).await.map(drop)
        })
    }
}

/// Returns the range of the keys with this prefix, which ends with a slash. The digit 0 is the character after the slash.
fn keys_under(prefix: &str) -> Value {
    let range_end = format!("{}0", prefix.trim_end_matches('/'));
    json!({ "key": BASE64_STANDARD.encode(prefix), "range_end": BASE64_STANDARD.encode(range_end) })
}

fn encode_value(value: &impl Serialize) -> String {
    BASE64_STANDARD.encode(json!(Versioned { format_version: FORMAT_VERSION, value }).to_string())
}

fn decode_value<T: DeserializeOwned>(key: &str, value: &Value) -> Result<T, StoreError> {
    let bytes = bytes(value)?;
    let unreadable = |_| StoreError(format!("etcd's key {key:?} holds a value that kbroker did not write"));
    let Versioned { format_version, value }: Versioned<Value> = serde_json::from_slice(&bytes).map_err(unreadable)?;
    if format_version > FORMAT_VERSION {
        return Err(StoreError(format!("etcd's key {key:?} was written by a newer kbroker; upgrade this node")));
    }
    serde_json::from_value(value).map_err(unreadable)
}

/// Decodes a field of bytes. The gateway leaves an empty one out.
fn bytes(field: &Value) -> Result<Vec<u8>, StoreError> {
    BASE64_STANDARD.decode(field.as_str().unwrap_or_default()).map_err(|_| not_etcd())
}

/// Decodes a 64-bit number, which the gateway sends as a string.
fn number(field: &Value) -> Result<i64, StoreError> {
    field.as_str().and_then(|text| text.parse().ok()).ok_or_else(not_etcd)
}

fn not_etcd() -> StoreError {
    StoreError("the answer from replication.etcd.endpoints is not etcd's".into())
}
