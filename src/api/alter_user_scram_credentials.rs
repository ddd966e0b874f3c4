//! AlterUserScramCredentials. As with Kafka, a request changes one credential of each user, and needs no SASL listener.

use super::{ApiError, Context, dedup_by, on_accepted, repeated};
use crate::protocol::ErrorCode;
use crate::protocol::messages::alter_user_scram_credentials::*;
use crate::security::{CredentialUpdate, SaltedPassword};

pub(super) async fn handle(
    cx: &Context<'_>,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let deletion =
        |ScramCredentialDeletion { name, mechanism }| CredentialUpdate { user: name, mechanism, secret: None };
    let upsertion = |ScramCredentialUpsertion { name, mechanism, iterations, salt, salted_password }| {
        CredentialUpdate { user: name, mechanism, secret: Some(SaltedPassword { iterations, salt, salted_password }) }
    };
    let mut updates: Vec<_> =
        request.deletions.into_iter().map(deletion).chain(request.upsertions.into_iter().map(upsertion)).collect();
    let twice = repeated(updates.iter().map(|update| update.user.clone()));
    dedup_by(&mut updates, |update| update.user.clone());
    let users: Vec<_> = updates.iter().map(|update| update.user.clone()).collect();
    let checked = updates.into_iter().map(|update| match twice.contains(&update.user) {
        true => Err(ApiError::new(
            ErrorCode::DUPLICATE_RESOURCE,
            "A user credential cannot be altered twice in the same request",
        )),
        false => Ok(update),
    });
    let alter = async |updates: Vec<_>| cx.broker.pools.metadata.run(|| cx.broker.credentials.alter(&updates)).await;
    let outcomes = on_accepted(checked.collect(), alter).await;
    let result = |(user, outcome)| {
        let (error_code, error_message) = ApiError::fields(&outcome);
        AlterUserScramCredentialsResult { user, error_code, error_message }
    };
    let results = users.into_iter().zip(outcomes).map(result).collect();
    AlterUserScramCredentialsResponse { results, ..Default::default() }
}

pub(super) fn refuse(
    request: AlterUserScramCredentialsRequest,
    ApiError { code, message }: ApiError,
) -> AlterUserScramCredentialsResponse {
    let mut users: Vec<_> = request
        .deletions
        .into_iter()
        .map(|it| it.name)
        .chain(request.upsertions.into_iter().map(|it| it.name))
        .collect();
    dedup_by(&mut users, Clone::clone);
    let result =
        |user| AlterUserScramCredentialsResult { user, error_code: code, error_message: Some(message.clone()) };
    AlterUserScramCredentialsResponse { results: users.into_iter().map(result).collect(), ..Default::default() }
}
