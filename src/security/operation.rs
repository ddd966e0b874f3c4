//! The operations and resources of Kafka's ACLs, with Kafka's codes.

/// A set of operations, as in the `authorized_operations` of a reply. An operation's code is the number of its bit.
pub(super) type OperationBits = i32;

pub(super) const NO_OPERATION_BITS: OperationBits = 0;
pub(super) const ALL_OPERATION_BITS: OperationBits = !0;

/// The resource name of the cluster in an ACL.
pub(super) const CLUSTER_NAME: &str = "kafka-cluster";
/// The resource type code of a topic.
pub(super) const TOPIC_TYPE: i8 = 2;

/// An operation that an ACL can allow or deny.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    ClusterAction = 9,
    DescribeConfigs = 10,
    AlterConfigs = 11,
    IdempotentWrite = 12,
}

use Operation::*;

impl Operation {
    /// Returns the set that holds only this operation.
    pub(super) const fn bit(self) -> OperationBits {
        1 << self as i32
    }

    pub(super) const fn is_in(self, operations: OperationBits) -> bool {
        operations & self.bit() != 0
    }
}

/// The object of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    Cluster,
    TransactionalId(&'a str),
}

impl<'a> Resource<'a> {
    /// Returns the resource type as an ACL has it.
    pub(super) const fn type_code(self) -> i8 {
        match self {
            Self::Topic(_) => TOPIC_TYPE,
            Self::Group(_) => 3,
            Self::Cluster => 4,
            Self::TransactionalId(_) => 5,
        }
    }

    /// Returns the resource name as an ACL has it.
    pub(super) const fn name(self) -> &'a str {
        match self {
            Self::Topic(name) | Self::Group(name) | Self::TransactionalId(name) => name,
            Self::Cluster => CLUSTER_NAME,
        }
    }

    /// Returns the operations that a reply can report for this type of resource.
    pub(super) fn supported_operations(self) -> OperationBits {
        let operations: &[Operation] = match self {
            Self::Topic(_) => &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs],
            Self::Group(_) => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Self::Cluster => &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite],
            Self::TransactionalId(_) => &[Write, Describe],
        };
        operations.iter().fold(NO_OPERATION_BITS, |bits, operation| bits | operation.bit())
    }
}

/// Returns `allowed` together with the operations that it implies. Only allowing implies anything; denying does not.
pub(super) fn with_implied_operations(allowed: OperationBits) -> OperationBits {
    let mut operations = allowed;
    if [Read, Write, Delete, Alter].iter().any(|operation| operation.is_in(allowed)) {
        operations |= Describe.bit();
    }
    if AlterConfigs.is_in(allowed) {
        operations |= DescribeConfigs.bit();
    }
    operations
}
