//! Why the coordinator refuses a request.

use crate::protocol::Str;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GroupError {
    #[error("The group id is invalid.")]
    InvalidGroupId,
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
    Rebalancing,
    #[error("The member's protocols do not fit those of the group.")]
    InconsistentProtocol,
    #[error("The session timeout is outside group.min.session.timeout.ms and group.max.session.timeout.ms.")]
    InvalidSessionTimeout,
    #[error("The group has reached its maximum size of {0} members.")]
    MaxSize(usize),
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
    InvalidRegex(String),
    #[error("{0}")]
    Unsupported(&'static str),
    #[error("The group is not empty.")]
    NotEmpty,
    #[error("The group is subscribed to the topic.")]
    Subscribed,
    #[error("The topic or partition does not exist.")]
    UnknownPartition,
    #[error("The topic id does not exist.")]
    UnknownTopicId,
    #[error("The offset's metadata is longer than offset.metadata.max.bytes.")]
    MetadataTooLarge,
    #[error("The broker has as many groups, members and offsets as it can keep. Delete groups that are not needed.")]
    Full,
    #[error("The group's state cannot be written at the moment.")]
    Unavailable,
}
