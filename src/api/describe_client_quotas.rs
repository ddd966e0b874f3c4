//! DescribeClientQuotas lists the quotas of the entities that match a filter.

use std::collections::BTreeMap;

use super::common::{ApiError, Context};
use crate::metadata::{QuotaEntity, QuotaRates};
use crate::protocol::messages::describe_client_quotas::*;
use crate::protocol::{ErrorCode, Str};
use crate::security::{CLIENT_ID, IP, USER};

// These are the values of `match_type`.
const MATCH_EXACT: i8 = 0;
const MATCH_DEFAULT: i8 = 1;
const MATCH_ANY: i8 = 2;

struct QuotaFilter {
    /// An entity must have each of these entity types, with a name that matches.
    components: BTreeMap<Str, NameMatch>,
    /// Whether an entity must have no other entity types.
    is_strict: bool,
}

enum NameMatch {
    Exact(Str),
    /// This matches the default of an entity type, which has no name.
    Default,
    Any,
}

pub(super) async fn handle(cx: &Context<'_>, request: DescribeClientQuotasRequest) -> DescribeClientQuotasResponse {
    let filter = match QuotaFilter::parse(&request) {
        Ok(filter) => filter,
        Err(error) => return error_response(request, error),
    };

    let describe = || {
        let found = cx.broker.quotas.find(|entity| filter.matches(entity));
        found.into_iter().map(|(entity, rates)| describe_entry(entity, rates)).collect()
    };
    let entries = cx.broker.pools.read.run(describe).await;
    DescribeClientQuotasResponse { entries: Some(entries), ..Default::default() }
}

impl QuotaFilter {
    fn parse(request: &DescribeClientQuotasRequest) -> Result<Self, ApiError> {
        let mut components = BTreeMap::new();
        for component in &request.components {
            let entity_type = &component.entity_type;
            if entity_type.is_empty() {
                return Err(ApiError::invalid_request("Invalid empty entity type."));
            }
            if components.contains_key(entity_type) {
                let message = format!("Entity type {entity_type} cannot appear more than once in the filter.");
                return Err(ApiError::invalid_request(message));
            }
            if !matches!(&**entity_type, USER | CLIENT_ID | IP) {
                let message = format!("Unsupported entity type {entity_type}");
                return Err(ApiError::new(ErrorCode::UNSUPPORTED_VERSION, message));
            }
            components.insert(entity_type.clone(), NameMatch::parse(component)?);
        }

        if components.len() > 1 && components.contains_key(&Str::from(IP)) {
            return Err(ApiError::invalid_request("A filter by IP cannot be combined with a user or a client id."));
        }
        Ok(Self { components, is_strict: request.strict })
    }

    fn matches(&self, entity: &QuotaEntity) -> bool {
        if self.is_strict && entity.len() != self.components.len() {
            return false;
        }
        self.components
            .iter()
            .all(|(entity_type, wanted)| entity.get(entity_type).is_some_and(|name| wanted.matches(name.as_ref())))
    }
}

impl NameMatch {
    fn parse(component: &ComponentData) -> Result<Self, ApiError> {
        match &component.r#match {
            Some(name) if component.match_type == MATCH_EXACT => Ok(Self::Exact(name.clone())),
            None if component.match_type == MATCH_DEFAULT => Ok(Self::Default),
            None if component.match_type == MATCH_ANY => Ok(Self::Any),
            _ => Err(ApiError::invalid_request("An exact match needs a name, and no other takes one.")),
        }
    }

    fn matches(&self, name: Option<&Str>) -> bool {
        match self {
            Self::Exact(wanted) => name == Some(wanted),
            Self::Default => name.is_none(),
            Self::Any => true,
        }
    }
}

fn describe_entry(entity: QuotaEntity, rates: QuotaRates) -> EntryData {
    EntryData {
        entity: entity.into_iter().map(|(entity_type, entity_name)| EntityData { entity_type, entity_name }).collect(),
        values: rates.into_iter().map(|(key, value)| ValueData { key, value }).collect(),
    }
}

pub(super) fn error_response(_: DescribeClientQuotasRequest, error: ApiError) -> DescribeClientQuotasResponse {
    DescribeClientQuotasResponse {
        error_code: error.code,
        error_message: Some(error.message),
        entries: None,
        ..Default::default()
    }
}
