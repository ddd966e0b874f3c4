//! DescribeUserScramCredentials. No users means all. Nothing secret is told.

use super::{ApiError, Context, dedup_by, repeated};
use crate::protocol::messages::describe_user_scram_credentials::*;
use crate::protocol::{ErrorCode, Str};

pub(super) async fn handle(
    cx: &Context<'_>,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let mut users: Vec<_> = request.users.into_iter().flatten().map(|user| user.name).collect();
    let twice = repeated(users.iter().cloned());
    dedup_by(&mut users, Clone::clone);
    if users.is_empty() {
        users = cx.broker.credentials.users();
    }
    let result = |user: Str| {
        let found = match cx.broker.credentials.describe(&user) {
            _ if twice.contains(&user) => Err(ApiError::new(ErrorCode::DUPLICATE_RESOURCE, "The user is named twice.")),
            none if none.is_empty() => Err(ApiError::new(
                ErrorCode::RESOURCE_NOT_FOUND,
                format!("Attempt to describe a user credential that does not exist: {user}"),
            )),
            found => Ok(found),
        };
        let (error_code, error_message) = ApiError::fields(&found);
        let infos = found.into_iter().flatten().map(|(mechanism, iterations)| CredentialInfo { mechanism, iterations });
        DescribeUserScramCredentialsResult { user, error_code, error_message, credential_infos: infos.collect() }
    };
    DescribeUserScramCredentialsResponse { results: users.into_iter().map(result).collect(), ..Default::default() }
}

pub(super) fn refuse(
    request: DescribeUserScramCredentialsRequest,
    ApiError { code, message }: ApiError,
) -> DescribeUserScramCredentialsResponse {
    let result = DescribeUserScramCredentialsResult {
        error_code: code,
        error_message: Some(message.clone()),
        ..Default::default()
    };
    let results = vec![result; request.users.map_or(0, |users| users.len())];
    DescribeUserScramCredentialsResponse {
        error_code: code,
        error_message: Some(message),
        results,
        ..Default::default()
    }
}
