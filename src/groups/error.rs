//! The reasons for which the group coordinator refuses a request.

use super::PatternError;
use crate::protocol::Str;

/// Why a request was refused. The API layer maps each variant to one of Kafka's error codes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GroupError {
    #[error("The group id is invalid.")]
    InvalidGroupId,
    #[error("This is not the correct coordinator.")]
    NotCoordinator,
    /// The group does not exist, or is not of the kind that the request is for.
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    InvalidRequest(&'static str),
    #[error("The group does not know this member.")]
    UnknownMember,
    #[error("The member has to join again with the id that it was given.")]
    MemberIdRequired(Str),
    #[error("The generation is not the group's current one.")]
    IllegalGeneration,
    #[error("The group is rebalancing, so the member has to join again.")]
    RebalanceInProgress,
    #[error("The member's protocols do not fit those of the group.")]
    InconsistentProtocol,
    #[error("The session timeout is outside group.min.session.timeout.ms and group.max.session.timeout.ms.")]
    InvalidSessionTimeout,
    #[error("The group has reached its maximum size of {0} members.")]
    MaxSizeReached(usize),
    #[error("Another member has taken over this instance id.")]
    FencedInstance,
    #[error("The instance id is still in use by another member of the group.")]
    UnreleasedInstance,
    #[error("The member's epoch is not its current one. It must give up its partitions and join again.")]
    FencedEpoch,
    #[error("The member's epoch is stale.")]
    StaleEpoch,
    #[error("ServerAssignor {0} is not supported. Supported assignors: {1}.")]
    UnsupportedAssignor(Str, String),
    #[error("SubscribedTopicRegex is not a valid regular expression: {0}")]
    InvalidRegex(#[from] PatternError),
    #[error("The broker is busy with other regular expressions, so try again.")]
    PatternsBusy,
    /// The protocol is disabled, or the request's version is too old for the member.
    #[error("{0}")]
    Unsupported(&'static str),
    #[error("The group is not empty.")]
    NotEmpty,
    #[error("The group is subscribed to the topic.")]
    SubscribedToTopic,
    #[error("The topic or partition does not exist.")]
    UnknownPartition,
    #[error("The topic id does not exist.")]
    UnknownTopicId,
    #[error("The offset's metadata is longer than offset.metadata.max.bytes.")]
    MetadataTooLarge,
    /// The text names the limit.
    #[error("The request would take the client past the limit on {0}. Delete groups or offsets that are not needed.")]
    CapacityExceeded(&'static str),
    #[error("The group's state cannot be written at the moment.")]
    Unavailable,
}

impl GroupError {
    pub(super) fn group_not_found(group_id: &str) -> Self {
        Self::NotFound(format!("Group {group_id} not found."))
    }

    /// Returns the error for a request that needs a group of another kind. `wanted_kind` is a word such as `classic`.
    pub(super) fn wrong_group_kind(group_id: &str, wanted_kind: &str) -> Self {
        Self::NotFound(format!("Group {group_id} is not a {wanted_kind} group."))
    }

    pub(super) fn share_group_has_no_offsets(group_id: &str) -> Self {
        Self::NotFound(format!("Group {group_id} is a share group, which commits no offsets."))
    }
}

/// Fails with `InvalidRequest` and this message if `is_invalid` holds.
pub(super) fn reject_if(is_invalid: bool, message: &'static str) -> Result<(), GroupError> {
    if is_invalid { Err(GroupError::InvalidRequest(message)) } else { Ok(()) }
}
