//! ApiVersions. v3 adds the client's software and the features; v5 lets the client say which broker it expects.

use super::table::{APIS, Api};
use super::{Context, Reply};
use crate::broker::ConnectionInfo;
use crate::client::HEALTH_CHECK;
use crate::protocol::messages::api_versions::*;
use crate::protocol::messages::produce::ProduceRequest;
use crate::protocol::{ErrorCode, Message, RequestHeader, response_frame};

/// The features by which clients choose protocols: the name, the lowest level, and the level in force.
/// Level 33 of the metadata is Kafka 4.4's.
pub(super) const FEATURES: [(&str, i16, i16); 4] =
    [("metadata.version", 7, 33), ("group.version", 0, 1), ("transaction.version", 0, 2), ("share.version", 0, 1)];

pub(super) async fn handle(cx: &Context<'_>, request: ApiVersionsRequest) -> ApiVersionsResponse {
    let software = [&request.client_software_name, &request.client_software_version];
    let error_code = match (&request.cluster_id, request.node_id) {
        _ if cx.version() >= 3 && !software.iter().all(|word| is_software_word(word)) => ErrorCode::INVALID_REQUEST,
        _ if request.client_software_name == HEALTH_CHECK && cx.broker.check_health().await.is_err() => {
            ErrorCode::KAFKA_STORAGE_ERROR
        }
        (None, -1) => ErrorCode::NONE,
        (None, _) | (_, -1) => ErrorCode::INVALID_REQUEST,
        (Some(cluster), node) if *cluster == cx.broker.cluster_id && node == cx.node_id() => ErrorCode::NONE,
        _ => ErrorCode::REBOOTSTRAP_REQUIRED,
    };
    if error_code != ErrorCode::NONE {
        return ApiVersionsResponse { error_code, ..Default::default() };
    }
    if cx.version() >= 3 {
        cx.peer.info.software.get_or_init(|| ConnectionInfo::short(&format!("{} {}", software[0], software[1])));
    }
    // Before v4, a client cannot take a feature whose lowest level is 0.
    let supported = FEATURES.iter().filter(|(_, min, _)| *min > 0 || cx.version() >= 4);
    let supported = supported.map(|&(name, min_version, max_version)| SupportedFeatureKey {
        name: name.into(),
        min_version,
        max_version,
    });
    let finalized = FEATURES.map(|(name, _, level)| FinalizedFeatureKey {
        name: name.into(),
        min_version_level: level,
        max_version_level: level,
    });
    ApiVersionsResponse {
        api_keys: APIS.iter().map(advertised).collect(),
        supported_features: supported.collect(),
        finalized_features_epoch: 1,
        finalized_features: finalized.into(),
        ..Default::default()
    }
}

/// A client that is newer than the broker is told, in the format of v0, which versions to try again with.
pub(super) fn renegotiate(header: &RequestHeader, api: &Api) -> Option<Reply> {
    (api.key == ApiVersionsRequest::KEY).then(|| {
        let (error_code, api_keys) = (ErrorCode::UNSUPPORTED_VERSION, vec![advertised(api)]);
        let response = ApiVersionsResponse { error_code, api_keys, ..Default::default() };
        Reply::at_once(api.key, response_frame(header.correlation_id, &response, 0))
    })
}

fn advertised(api: &Api) -> ApiVersion {
    // As Kafka does: librdkafka silently stops compressing unless it sees Produce v0.
    let min_version = if api.key == ProduceRequest::KEY { 0 } else { *api.versions.start() };
    ApiVersion { api_key: api.key, min_version, max_version: *api.versions.end() }
}

fn is_software_word(word: &str) -> bool {
    let alphanumeric = |letter: char| letter.is_ascii_alphanumeric();
    word.starts_with(alphanumeric)
        && word.ends_with(alphanumeric)
        && word.chars().all(|letter| alphanumeric(letter) || ".-".contains(letter))
}
