//! UpdateFeatures changes nothing. Every feature stays at its level, so only an update to that level succeeds. Before
//! v2, a successful response has a result for each feature.

use std::ops::RangeInclusive;

use super::api_versions::FEATURES;
use super::common::{ApiError, Context};
use crate::protocol::ErrorCode;
use crate::protocol::messages::update_features::*;

/// These are Kafka's other features, which are at level 0 here.
const DISABLED_FEATURES: [&str; 3] = ["kraft.version", "eligible.leader.replicas.version", "streams.version"];
/// The types are an upgrade, a safe downgrade and an unsafe downgrade.
const UPGRADE_TYPES: RangeInclusive<i8> = 1..=3;

pub(super) async fn handle(_: &Context<'_>, request: UpdateFeaturesRequest) -> UpdateFeaturesResponse {
    for update in &request.feature_updates {
        if let Err(error) = check_update(update) {
            return error_response(request, error);
        }
    }

    let updates = request.feature_updates.into_iter();
    let results = updates.map(|update| UpdatableFeatureResult { feature: update.feature, ..Default::default() });
    UpdateFeaturesResponse { error_message: None, results: results.collect(), ..Default::default() }
}

fn check_update(update: &FeatureUpdateKey) -> Result<(), ApiError> {
    let feature = &update.feature;
    let requested_level = update.max_version_level;
    let invalid = |reason: &str| {
        let message = format!("Invalid update version {requested_level} for feature {feature}. {reason}");
        ApiError::new(ErrorCode::INVALID_UPDATE_VERSION, message)
    };

    if !UPGRADE_TYPES.contains(&update.upgrade_type) {
        return Err(invalid("The upgrade type is unknown."));
    }
    let Some(level) = current_level(feature) else {
        return Err(invalid("There is no such feature."));
    };
    if requested_level != level {
        return Err(invalid(&format!("kbroker keeps this feature at level {level}.")));
    }
    Ok(())
}

/// Returns the level of a feature, or `None` if Kafka has no such feature.
fn current_level(name: &str) -> Option<i16> {
    if DISABLED_FEATURES.contains(&name) {
        return Some(0);
    }
    FEATURES.iter().find(|feature| feature.name == name).map(|feature| feature.level)
}

pub(super) fn error_response(_: UpdateFeaturesRequest, error: ApiError) -> UpdateFeaturesResponse {
    UpdateFeaturesResponse { error_code: error.code, error_message: Some(error.message), ..Default::default() }
}
