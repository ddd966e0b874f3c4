//! UpdateFeatures. Every feature stays at its level, so only an update to that level succeeds. Before v2 a success
//! is told for each feature.

use super::api_versions::FEATURES;
use super::{ApiError, Context};
use crate::protocol::ErrorCode;
use crate::protocol::messages::update_features::*;

/// Kafka's other features, which are at level 0 here.
const FEATURES_OFF: [&str; 3] = ["kraft.version", "eligible.leader.replicas.version", "streams.version"];
/// An upgrade, a safe downgrade and an unsafe one.
const UPGRADE_TYPES: std::ops::RangeInclusive<i8> = 1..=3;

pub(super) async fn handle(_: &Context<'_>, request: UpdateFeaturesRequest) -> UpdateFeaturesResponse {
    let outcome = request.feature_updates.iter().try_for_each(check);
    let (error_code, error_message) = ApiError::fields(&outcome);
    let updated = request.feature_updates.into_iter().filter(|_| outcome.is_ok());
    let results = updated.map(|update| UpdatableFeatureResult { feature: update.feature, ..Default::default() });
    UpdateFeaturesResponse { error_code, error_message, results: results.collect(), ..Default::default() }
}

fn check(update: &FeatureUpdateKey) -> Result<(), ApiError> {
    let FeatureUpdateKey { feature, max_version_level: wanted, upgrade_type, .. } = update;
    let on = FEATURES.iter().find(|(name, ..)| feature == name).map(|(.., level)| *level);
    let why = match on.or(FEATURES_OFF.contains(&&**feature).then_some(0)) {
        _ if !UPGRADE_TYPES.contains(upgrade_type) => "The upgrade type is unknown.".to_owned(),
        Some(level) if level == *wanted => return Ok(()),
        Some(level) => format!("kbroker keeps this feature at level {level}."),
        None => "There is no such feature.".to_owned(),
    };
    let message = format!("Invalid update version {wanted} for feature {feature}. {why}");
    Err(ApiError::new(ErrorCode::INVALID_UPDATE_VERSION, message))
}

pub(super) fn refuse(_: UpdateFeaturesRequest, ApiError { code, message }: ApiError) -> UpdateFeaturesResponse {
    UpdateFeaturesResponse { error_code: code, error_message: Some(message), ..Default::default() }
}
