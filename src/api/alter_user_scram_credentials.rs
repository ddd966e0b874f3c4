//! AlterUserScramCredentials sets and deletes SCRAM credentials. As with Kafka, a request changes one credential of
//! each user, and the broker need not have a SASL listener.

use super::common::{ApiError, Context, apply_to_valid, code_and_message, dedup_by_key, duplicates};
use crate::protocol::messages::alter_user_scram_credentials::*;
use crate::protocol::{ErrorCode, Str};
use crate::security::{CredentialUpdate, SaltedPassword};

pub(super) async fn handle(
    cx: &Context<'_>,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let mut updates = credential_updates(request);
    let duplicate_users = duplicates(updates.iter().map(|update| update.user.clone()));
    dedup_by_key(&mut updates, |update| update.user.clone());
    let users: Vec<_> = updates.iter().map(|update| update.user.clone()).collect();

    let check = |update: CredentialUpdate| {
        if duplicate_users.contains(&update.user) {
            let message = "A user credential cannot be altered twice in the same request";
            return Err(ApiError::new(ErrorCode::DUPLICATE_RESOURCE, message));
        }
        Ok(update)
    };
    let checked = updates.into_iter().map(check).collect();
    let alter = async |updates: Vec<_>| cx.broker.pools.metadata.run(|| cx.broker.credentials.alter(&updates)).await;
    let results = apply_to_valid(checked, alter).await;

    let results = users.into_iter().zip(results).map(|(user, result)| user_result(user, &result)).collect();
    AlterUserScramCredentialsResponse { results, ..Default::default() }
}

/// Returns the request's deletions, followed by its upsertions.
fn credential_updates(request: AlterUserScramCredentialsRequest) -> Vec<CredentialUpdate> {
    let mut updates = Vec::new();
    for ScramCredentialDeletion { name, mechanism } in request.deletions {
        updates.push(CredentialUpdate { user: name, mechanism, secret: None });
    }
    for ScramCredentialUpsertion { name, mechanism, iterations, salt, salted_password } in request.upsertions {
        let password = SaltedPassword { iterations, salt, salted_password };
        updates.push(CredentialUpdate { user: name, mechanism, secret: Some(password) });
    }
    updates
}

fn user_result(user: Str, result: &Result<(), ApiError>) -> AlterUserScramCredentialsResult {
    let (error_code, error_message) = code_and_message(result);
    AlterUserScramCredentialsResult { user, error_code, error_message }
}

pub(super) fn error_response(
    request: AlterUserScramCredentialsRequest,
    error: ApiError,
) -> AlterUserScramCredentialsResponse {
    let mut users: Vec<_> = request.deletions.into_iter().map(|deletion| deletion.name).collect();
    users.extend(request.upsertions.into_iter().map(|upsertion| upsertion.name));
    dedup_by_key(&mut users, Str::clone);

    let failure = Err(error);
    let results = users.into_iter().map(|user| user_result(user, &failure)).collect();
    AlterUserScramCredentialsResponse { results, ..Default::default() }
}
