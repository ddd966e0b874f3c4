//! The one place where the errors of the modules below become Kafka's error codes.

use std::time::{Duration, Instant};

use crate::broker::{LoggerError, ReadOnly};
use crate::fetch::{FetchError, FetchSessionError};
use crate::groups::GroupError;
use crate::log::{LogError, NotLeader};
use crate::metadata::ConfigureError;
use crate::protocol::{ErrorCode, Str};
use crate::rate_limit::LogRateLimiter;
use crate::record::BatchError;
use crate::remote::RemoteReadError;
use crate::security::{Denied, SecurityError};
use crate::shares::{ShareError, ShareFetchError};
use crate::topics::{LeaderEpochError, TopicError};
use crate::transactions::TransactionError;

/// An error as a response carries it.
#[derive(Clone, Debug)]
pub struct ApiError {
    pub code: ErrorCode,
    pub message: Str,
}

impl ApiError {
    pub fn new(code: ErrorCode, message: impl ToString) -> Self {
        Self { code, message: message.to_string().into() }
    }

    pub fn invalid_request(message: impl ToString) -> Self {
        Self::new(ErrorCode::INVALID_REQUEST, message)
    }

    /// Returns the error of a request that only the leader of a replica set can serve, and that did not reach it.
    pub fn not_controller() -> Self {
        Self::new(ErrorCode::NOT_CONTROLLER, "This node is not in contact with a leader of its replica set.")
    }

    /// Returns the error of a request to change ACLs on a broker that has none.
    pub fn no_authorizer() -> Self {
        Self::new(ErrorCode::SECURITY_DISABLED, "No Authorizer is configured.")
    }
}

/// Returns the `error_code` field of a response that reports this result.
pub fn code_of<T>(result: Result<T, impl Into<ApiError>>) -> ErrorCode {
    match result {
        Ok(_) => ErrorCode::NONE,
        Err(error) => error.into().code,
    }
}

/// Returns the `error_code` and `error_message` fields of a response that reports this result.
pub fn code_and_message<T>(result: &Result<T, ApiError>) -> (ErrorCode, Option<Str>) {
    match result {
        Ok(_) => (ErrorCode::NONE, None),
        Err(error) => (error.code, Some(error.message.clone())),
    }
}

/// Logs the cause for the operator, and returns an error that shows the client no path. The cause is logged once a
/// second at most, since clients retry.
fn report_storage_error(error: &LogError) -> ApiError {
    static LIMITER: LogRateLimiter = LogRateLimiter::new(1, Duration::from_secs(1));
    if LIMITER.count_line(Instant::now()).may_log {
        tracing::error!("{error}");
    }
    ApiError::new(ErrorCode::KAFKA_STORAGE_ERROR, "The broker's disk failed the request; its log has the cause.")
}

/// Returns the error of a change that the metadata log did not commit.
fn metadata_log_error(error: &LogError) -> ApiError {
    if error.is_refusal_of_set() { ApiError::not_controller() } else { report_storage_error(error) }
}

impl From<NotLeader> for ApiError {
    fn from(error: NotLeader) -> Self {
        Self::new(ErrorCode::NOT_LEADER_OR_FOLLOWER, error)
    }
}

impl From<ReadOnly> for ApiError {
    fn from(error: ReadOnly) -> Self {
        Self::new(ErrorCode::POLICY_VIOLATION, error)
    }
}

impl From<LogError> for ApiError {
    fn from(error: LogError) -> Self {
        let code = match error {
            LogError::OutOfRange { .. } => ErrorCode::OFFSET_OUT_OF_RANGE,
            LogError::OutOfSequence { .. } => ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER,
            LogError::StaleProducerEpoch { .. } => ErrorCode::INVALID_PRODUCER_EPOCH,
            LogError::OutsideTransaction(_) => ErrorCode::INVALID_TXN_STATE,
            // Every client retries after this error, and knows that the batch was not stored.
            LogError::TooManyProducers(_) => ErrorCode::NOT_ENOUGH_REPLICAS,
            LogError::NotLeader(_) => ErrorCode::NOT_LEADER_OR_FOLLOWER,
            LogError::NotEnoughReplicas { .. } => ErrorCode::NOT_ENOUGH_REPLICAS,
            LogError::Deleted => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            LogError::Remote(_) => ErrorCode::KAFKA_STORAGE_ERROR,
            LogError::Damaged { .. } | LogError::Unreadable { .. } | LogError::Io(_) | LogError::WouldBlock => {
                return report_storage_error(&error);
            }
        };
        Self::new(code, error)
    }
}

impl From<RemoteReadError> for ApiError {
    fn from(error: RemoteReadError) -> Self {
        match error {
            RemoteReadError::NotDownloaded => Self::new(ErrorCode::REQUEST_TIMED_OUT, error),
            // Every consumer retries after this error, and keeps its position.
            RemoteReadError::Download(_) => Self::new(
                ErrorCode::KAFKA_STORAGE_ERROR,
                "The records cannot be read from the object store; the broker's log has the cause.",
            ),
            RemoteReadError::Log(error) => error.into(),
        }
    }
}

impl From<&BatchError> for ApiError {
    fn from(error: &BatchError) -> Self {
        let code = match error {
            BatchError::Corrupt(_) => ErrorCode::CORRUPT_MESSAGE,
            BatchError::InvalidRecords(records) if records.iter().any(|record| record.is_invalid_timestamp) => {
                ErrorCode::INVALID_TIMESTAMP
            }
            BatchError::Invalid(_) | BatchError::InvalidRecords(_) => ErrorCode::INVALID_RECORD,
            BatchError::TooLarge { .. } | BatchError::DecompressedTooLarge { .. } => ErrorCode::MESSAGE_TOO_LARGE,
            BatchError::LargerThanSegment { .. } => ErrorCode::RECORD_LIST_TOO_LARGE,
            BatchError::WouldBlock => ErrorCode::UNKNOWN_SERVER_ERROR,
        };
        Self::new(code, error)
    }
}

impl From<TopicError> for ApiError {
    fn from(error: TopicError) -> Self {
        let code = match &error {
            TopicError::InvalidName(_) | TopicError::Collides { .. } => ErrorCode::INVALID_TOPIC_EXCEPTION,
            TopicError::Reserved(_) => ErrorCode::INVALID_REQUEST,
            TopicError::Exists(_) => ErrorCode::TOPIC_ALREADY_EXISTS,
            TopicError::Unknown => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            TopicError::UnknownId => ErrorCode::UNKNOWN_TOPIC_ID,
            TopicError::SamePartitionCount(_) | TopicError::FewerPartitions { .. } => ErrorCode::INVALID_PARTITIONS,
            TopicError::Internal(_)
            | TopicError::TooManyPartitionsInTopic
            | TopicError::TooManyPartitionsInBroker(_) => ErrorCode::POLICY_VIOLATION,
            TopicError::Setting(_) => ErrorCode::INVALID_CONFIG,
            TopicError::Storage(cause) => return metadata_log_error(cause),
        };
        Self::new(code, error)
    }
}

impl From<SecurityError> for ApiError {
    fn from(error: SecurityError) -> Self {
        let code = match &error {
            SecurityError::InvalidQuota(_) | SecurityError::InvalidAcl(_) => ErrorCode::INVALID_REQUEST,
            SecurityError::UnacceptableCredential(_) => ErrorCode::UNACCEPTABLE_CREDENTIAL,
            SecurityError::UnknownMechanism => ErrorCode::UNSUPPORTED_SASL_MECHANISM,
            SecurityError::NoCredential => ErrorCode::RESOURCE_NOT_FOUND,
            SecurityError::TooManyEntries(_) | SecurityError::TooManyFilters => ErrorCode::POLICY_VIOLATION,
            SecurityError::Storage(cause) => return metadata_log_error(cause),
        };
        Self::new(code, error)
    }
}

impl From<Denied> for ErrorCode {
    fn from(denied: Denied) -> Self {
        match denied {
            Denied::Topic => ErrorCode::TOPIC_AUTHORIZATION_FAILED,
            Denied::Group => ErrorCode::GROUP_AUTHORIZATION_FAILED,
            Denied::Cluster => ErrorCode::CLUSTER_AUTHORIZATION_FAILED,
            Denied::TransactionalId => ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
        }
    }
}

impl From<Denied> for ApiError {
    fn from(denied: Denied) -> Self {
        Self::new(denied.into(), denied)
    }
}

impl From<ConfigureError> for ApiError {
    fn from(error: ConfigureError) -> Self {
        let code = match &error {
            ConfigureError::Broker(_) => ErrorCode::INVALID_REQUEST,
            ConfigureError::Group(_) => ErrorCode::INVALID_CONFIG,
            ConfigureError::GroupLimit => ErrorCode::POLICY_VIOLATION,
            ConfigureError::Storage(cause) => return metadata_log_error(cause),
        };
        Self::new(code, error)
    }
}

impl From<LoggerError> for ApiError {
    fn from(error: LoggerError) -> Self {
        let code = match error {
            LoggerError::Unknown(_) | LoggerError::Level { .. } => ErrorCode::INVALID_CONFIG,
            LoggerError::RootUnset | LoggerError::Operation | LoggerError::Embedded => ErrorCode::INVALID_REQUEST,
        };
        Self::new(code, error)
    }
}

impl From<LeaderEpochError> for ApiError {
    fn from(error: LeaderEpochError) -> Self {
        let code = match error {
            LeaderEpochError::Stale { .. } => ErrorCode::FENCED_LEADER_EPOCH,
            LeaderEpochError::Ahead { .. } => ErrorCode::UNKNOWN_LEADER_EPOCH,
        };
        Self::new(code, error)
    }
}

impl From<FetchError> for ApiError {
    fn from(error: FetchError) -> Self {
        match error {
            FetchError::Denied(denied) => denied.into(),
            FetchError::Topic(error) => error.into(),
            FetchError::Epoch(error) => error.into(),
            FetchError::Log(error) => error.into(),
            FetchError::Remote(error) => error.into(),
            FetchError::OffsetNotAvailable => Self::new(ErrorCode::OFFSET_NOT_AVAILABLE, error),
        }
    }
}

impl From<ShareFetchError> for ApiError {
    fn from(error: ShareFetchError) -> Self {
        match error {
            ShareFetchError::Denied(denied) => denied.into(),
            ShareFetchError::Topic(error) => error.into(),
            ShareFetchError::Log(error) => error.into(),
            ShareFetchError::Remote(error) => error.into(),
            ShareFetchError::Share(error) => error.into(),
        }
    }
}

impl From<FetchSessionError> for ErrorCode {
    fn from(error: FetchSessionError) -> Self {
        match error {
            FetchSessionError::NotFound => ErrorCode::FETCH_SESSION_ID_NOT_FOUND,
            FetchSessionError::WrongEpoch => ErrorCode::INVALID_FETCH_SESSION_EPOCH,
            FetchSessionError::TopicIdUsageChanged => ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR,
        }
    }
}

impl From<GroupError> for ApiError {
    fn from(error: GroupError) -> Self {
        let code = match error {
            GroupError::InvalidGroupId => ErrorCode::INVALID_GROUP_ID,
            GroupError::NotCoordinator => ErrorCode::NOT_COORDINATOR,
            GroupError::NotFound(..) => ErrorCode::GROUP_ID_NOT_FOUND,
            GroupError::InvalidRequest(..) => ErrorCode::INVALID_REQUEST,
            GroupError::UnknownMember => ErrorCode::UNKNOWN_MEMBER_ID,
            GroupError::MemberIdRequired(..) => ErrorCode::MEMBER_ID_REQUIRED,
            GroupError::IllegalGeneration => ErrorCode::ILLEGAL_GENERATION,
            GroupError::RebalanceInProgress => ErrorCode::REBALANCE_IN_PROGRESS,
            GroupError::InconsistentProtocol => ErrorCode::INCONSISTENT_GROUP_PROTOCOL,
            GroupError::InvalidSessionTimeout => ErrorCode::INVALID_SESSION_TIMEOUT,
            GroupError::MaxSizeReached(..) => ErrorCode::GROUP_MAX_SIZE_REACHED,
            GroupError::FencedInstance => ErrorCode::FENCED_INSTANCE_ID,
            GroupError::UnreleasedInstance => ErrorCode::UNRELEASED_INSTANCE_ID,
            GroupError::FencedEpoch => ErrorCode::FENCED_MEMBER_EPOCH,
            GroupError::StaleEpoch => ErrorCode::STALE_MEMBER_EPOCH,
            GroupError::UnsupportedAssignor(..) => ErrorCode::UNSUPPORTED_ASSIGNOR,
            GroupError::InvalidRegex(..) => ErrorCode::INVALID_REGULAR_EXPRESSION,
            GroupError::PatternsBusy => ErrorCode::COORDINATOR_LOAD_IN_PROGRESS,
            GroupError::Unsupported(..) => ErrorCode::UNSUPPORTED_VERSION,
            GroupError::NotEmpty => ErrorCode::NON_EMPTY_GROUP,
            GroupError::SubscribedToTopic => ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC,
            GroupError::UnknownPartition => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            GroupError::UnknownTopicId => ErrorCode::UNKNOWN_TOPIC_ID,
            GroupError::MetadataTooLarge => ErrorCode::OFFSET_METADATA_TOO_LARGE,
            GroupError::CapacityExceeded(_) => ErrorCode::POLICY_VIOLATION,
            GroupError::Unavailable => ErrorCode::COORDINATOR_NOT_AVAILABLE,
        };
        Self::new(code, error)
    }
}

impl From<ShareError> for ApiError {
    fn from(error: ShareError) -> Self {
        let code = match error {
            ShareError::InvalidRequest(_) => ErrorCode::INVALID_REQUEST,
            ShareError::NotHeld | ShareError::NoRenewal => ErrorCode::INVALID_RECORD_STATE,
            ShareError::NotAssigned => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            ShareError::NoSession => ErrorCode::SHARE_SESSION_NOT_FOUND,
            ShareError::WrongEpoch => ErrorCode::INVALID_SHARE_SESSION_EPOCH,
            ShareError::TooManySessions => ErrorCode::SHARE_SESSION_LIMIT_REACHED,
            ShareError::Full => ErrorCode::POLICY_VIOLATION,
            ShareError::Unavailable => ErrorCode::COORDINATOR_NOT_AVAILABLE,
        };
        Self::new(code, error)
    }
}

impl From<TransactionError> for ApiError {
    fn from(error: TransactionError) -> Self {
        let code = match error {
            TransactionError::EmptyId => ErrorCode::INVALID_REQUEST,
            TransactionError::InvalidTimeout => ErrorCode::INVALID_TRANSACTION_TIMEOUT,
            TransactionError::WrongProducer => ErrorCode::INVALID_PRODUCER_ID_MAPPING,
            TransactionError::Fenced => ErrorCode::PRODUCER_FENCED,
            TransactionError::InvalidState => ErrorCode::INVALID_TXN_STATE,
            TransactionError::NotAdded => ErrorCode::TRANSACTION_ABORTABLE,
            TransactionError::Concurrent => ErrorCode::CONCURRENT_TRANSACTIONS,
            TransactionError::Full | TransactionError::ReadOnly => ErrorCode::POLICY_VIOLATION,
            TransactionError::NotCoordinator => ErrorCode::NOT_COORDINATOR,
            TransactionError::Unavailable => ErrorCode::COORDINATOR_NOT_AVAILABLE,
        };
        Self::new(code, error)
    }
}
