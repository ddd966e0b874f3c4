//! DescribeClientQuotas. An entity matches if it has each part of the filter; a strict filter allows it no others.

use std::collections::BTreeMap;

use super::{ApiError, Context};
use crate::metadata::{Entity, Rates};
use crate::protocol::messages::describe_client_quotas::*;
use crate::protocol::{ErrorCode, Str};
use crate::security::{CLIENT_ID, IP, USER};

const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;

/// For each kind, the name that it must have, or `None` for any.
type Filter = BTreeMap<Str, Option<Option<Str>>>;

pub(super) async fn handle(cx: &Context<'_>, mut request: DescribeClientQuotasRequest) -> DescribeClientQuotasResponse {
    let filter = match filter(std::mem::take(&mut request.components)) {
        Ok(filter) => filter,
        Err(refusal) => return refuse(request, refusal),
    };
    let matches = |entity: &Entity| {
        let has = |(kind, wanted): (&Str, &Option<Option<Str>>)| {
            entity.get(kind).is_some_and(|name| wanted.as_ref().is_none_or(|wanted| wanted == name))
        };
        filter.iter().all(has) && (!request.strict || entity.len() == filter.len())
    };
    let entry = |(entity, rates): (Entity, Rates)| EntryData {
        entity: entity.into_iter().map(|(entity_type, entity_name)| EntityData { entity_type, entity_name }).collect(),
        values: rates.into_iter().map(|(key, value)| ValueData { key, value }).collect(),
    };
    let entries = cx.broker.pools.read.run(|| cx.broker.quotas.find(matches).into_iter().map(entry).collect()).await;
    DescribeClientQuotasResponse { entries: Some(entries), ..Default::default() }
}

fn filter(components: Vec<ComponentData>) -> Result<Filter, ApiError> {
    let mut filter = Filter::new();
    for ComponentData { entity_type: kind, match_type, r#match: name } in components {
        let wanted = match (&*kind, match_type, name) {
            ("", ..) => Err(ApiError::invalid_request("Invalid empty entity type.")),
            _ if filter.contains_key(&kind) => Err(ApiError::invalid_request(format!(
                "Entity type {kind} cannot appear more than once in the filter."
            ))),
            (USER | CLIENT_ID | IP, EXACT, Some(name)) => Ok(Some(Some(name))),
            (USER | CLIENT_ID | IP, DEFAULT, None) => Ok(Some(None)),
            (USER | CLIENT_ID | IP, ANY, None) => Ok(None),
            (USER | CLIENT_ID | IP, ..) => {
                Err(ApiError::invalid_request("An exact match needs a name, and no other takes one."))
            }
            _ => Err(ApiError::new(ErrorCode::UNSUPPORTED_VERSION, format!("Unsupported entity type {kind}"))),
        }?;
        filter.insert(kind, wanted);
    }
    if filter.len() > 1 && filter.contains_key(&Str::from(IP)) {
        return Err(ApiError::invalid_request("A filter by IP cannot be combined with a user or a client id."));
    }
    Ok(filter)
}

pub(super) fn refuse(
    _: DescribeClientQuotasRequest,
    ApiError { code, message }: ApiError,
) -> DescribeClientQuotasResponse {
    DescribeClientQuotasResponse { error_code: code, error_message: Some(message), entries: None, ..Default::default() }
}
