//! ApiVersions lists the requests and versions that are served. v3 adds the client's software and the broker's
//! features, and v5 lets the client say which broker it expects.

use super::common::{Context, Reply};
use super::table::{APIS, Api};
use crate::broker::{ConnectionInfo, HealthError};
use crate::client::HEALTH_CHECK_SOFTWARE_NAME;
use crate::protocol::messages::api_versions::*;
use crate::protocol::messages::produce::ProduceRequest;
use crate::protocol::{ErrorCode, Message, RequestHeader, response_frame};

const CLIENT_SOFTWARE_SINCE: i16 = 3;
/// Before this version, a client cannot take a feature whose lowest level is 0.
const FEATURE_LEVEL_ZERO_SINCE: i16 = 4;

const NO_NODE_ID: i32 = -1;

/// A feature by which clients choose protocols.
pub(super) struct Feature {
    pub name: &'static str,
    /// The lowest level that is advertised as supported.
    min_level: i16,
    /// The level in force, which is also the highest that is supported.
    pub level: i16,
}

pub(super) const FEATURES: [Feature; 4] = [
    // Level 33 is the metadata version of Kafka 4.4.
    Feature { name: "metadata.version", min_level: 7, level: 33 },
    Feature { name: "group.version", min_level: 0, level: 1 },
    Feature { name: "transaction.version", min_level: 0, level: 2 },
    Feature { name: "share.version", min_level: 0, level: 1 },
];

pub(super) async fn handle(cx: &Context<'_>, request: ApiVersionsRequest) -> ApiVersionsResponse {
    let software_name = &request.client_software_name;
    let software_version = &request.client_software_version;
    let names_software = cx.version() >= CLIENT_SOFTWARE_SINCE;
    if names_software && !(is_valid_software_field(software_name) && is_valid_software_field(software_version)) {
        return failure(ErrorCode::INVALID_REQUEST);
    }
    if *software_name == HEALTH_CHECK_SOFTWARE_NAME {
        match cx.broker.check_health().await.error {
            Some(HealthError::ReplicaSet(_)) => return failure(ErrorCode::LEADER_NOT_AVAILABLE),
            Some(HealthError::SourceSilent) => return failure(ErrorCode::REQUEST_TIMED_OUT),
            Some(_) => return failure(ErrorCode::KAFKA_STORAGE_ERROR),
            None => {}
        }
    }
    if let Err(code) = check_expected_broker(cx, &request) {
        return failure(code);
    }

    if names_software {
        cx.peer
            .info
            .software
            .get_or_init(|| ConnectionInfo::truncate_name(&format!("{software_name} {software_version}")));
    }
    ApiVersionsResponse {
        api_keys: APIS.iter().map(advertised_versions).collect(),
        supported_features: supported_features(cx),
        finalized_features_epoch: 1,
        finalized_features: FEATURES.iter().map(finalized_feature).collect(),
        ..Default::default()
    }
}

/// Tells a client that is newer than the broker, in the format of v0, which versions to try again with.
pub(super) fn unsupported_version_reply(header: &RequestHeader, api: &Api) -> Reply {
    let response =
        ApiVersionsResponse { api_keys: vec![advertised_versions(api)], ..failure(ErrorCode::UNSUPPORTED_VERSION) };
    Reply::immediate(api.key, response_frame(header.correlation_id, &response, 0))
}

fn failure(error_code: ErrorCode) -> ApiVersionsResponse {
    ApiVersionsResponse { error_code, ..Default::default() }
}

/// Returns whether a software name or version is made of letters and digits, with dots and dashes between them.
fn is_valid_software_field(text: &str) -> bool {
    let is_alphanumeric = |letter: char| letter.is_ascii_alphanumeric();
    text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text.chars().all(|letter| is_alphanumeric(letter) || ".-".contains(letter))
}

/// Checks the cluster id and the node id that the client expects. A client gives both, or neither.
fn check_expected_broker(cx: &Context<'_>, request: &ApiVersionsRequest) -> Result<(), ErrorCode> {
    let has_node_id = request.node_id != NO_NODE_ID;
    if request.cluster_id.is_some() != has_node_id {
        return Err(ErrorCode::INVALID_REQUEST);
    }
    let Some(cluster_id) = &request.cluster_id else { return Ok(()) };
    if *cluster_id != cx.broker.cluster_id {
        cx.warn_of_other_cluster_id(cluster_id);
        return Err(ErrorCode::REBOOTSTRAP_REQUIRED);
    }
    if request.node_id != cx.node_id() {
        return Err(ErrorCode::REBOOTSTRAP_REQUIRED);
    }
    Ok(())
}

fn advertised_versions(api: &Api) -> ApiVersion {
    // Kafka advertises Produce v0 too, because librdkafka silently stops compressing without it.
    let min_version = if api.key == ProduceRequest::KEY { 0 } else { *api.versions.start() };
    ApiVersion { api_key: api.key, min_version, max_version: *api.versions.end() }
}

fn supported_features(cx: &Context<'_>) -> Vec<SupportedFeatureKey> {
    FEATURES
        .iter()
        .filter(|feature| feature.min_level > 0 || cx.version() >= FEATURE_LEVEL_ZERO_SINCE)
        .map(|feature| SupportedFeatureKey {
            name: feature.name.into(),
            min_version: feature.min_level,
            max_version: feature.level,
        })
        .collect()
}

fn finalized_feature(feature: &Feature) -> FinalizedFeatureKey {
    FinalizedFeatureKey {
        name: feature.name.into(),
        min_version_level: feature.level,
        max_version_level: feature.level,
    }
}
