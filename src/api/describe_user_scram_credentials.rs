//! DescribeUserScramCredentials lists the SCRAM mechanisms of users, and nothing secret. No users means all users.

use std::collections::HashSet;

use super::common::{ApiError, Context, code_and_message, dedup_by_key, duplicates};
use crate::protocol::messages::describe_user_scram_credentials::*;
use crate::protocol::{ErrorCode, Str};

pub(super) async fn handle(
    cx: &Context<'_>,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let mut users: Vec<_> = request.users.unwrap_or_default().into_iter().map(|user| user.name).collect();
    let duplicate_users = duplicates(users.iter().cloned());
    dedup_by_key(&mut users, Str::clone);
    if users.is_empty() {
        users = cx.broker.credentials.users();
    }

    let results = users.into_iter().map(|user| {
        let found = describe_user(cx, &user, &duplicate_users);
        let (error_code, error_message) = code_and_message(&found);
        let credential_infos = found.unwrap_or_default();
        DescribeUserScramCredentialsResult { user, error_code, error_message, credential_infos }
    });
    DescribeUserScramCredentialsResponse { results: results.collect(), ..Default::default() }
}

fn describe_user(
    cx: &Context<'_>,
    user: &Str,
    duplicate_users: &HashSet<Str>,
) -> Result<Vec<CredentialInfo>, ApiError> {
    if duplicate_users.contains(user) {
        return Err(ApiError::new(ErrorCode::DUPLICATE_RESOURCE, "The user is named twice."));
    }
    let credentials = cx.broker.credentials.describe(user);
    if credentials.is_empty() {
        let message = format!("Attempt to describe a user credential that does not exist: {user}");
        return Err(ApiError::new(ErrorCode::RESOURCE_NOT_FOUND, message));
    }
    Ok(credentials.into_iter().map(|(mechanism, iterations)| CredentialInfo { mechanism, iterations }).collect())
}

pub(super) fn error_response(
    request: DescribeUserScramCredentialsRequest,
    error: ApiError,
) -> DescribeUserScramCredentialsResponse {
    let user_error = DescribeUserScramCredentialsResult {
        error_code: error.code,
        error_message: Some(error.message.clone()),
        ..Default::default()
    };
    let user_count = request.users.map_or(0, |users| users.len());
    DescribeUserScramCredentialsResponse {
        error_code: error.code,
        error_message: Some(error.message),
        results: vec![user_error; user_count],
        ..Default::default()
    }
}
