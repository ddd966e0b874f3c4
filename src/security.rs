//! Who a client is, and what a request needs of it, in the terms of Kafka's ACLs.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Principal {
    Anonymous,
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Anonymous => f.write_str("User:ANONYMOUS"),
        }
    }
}

/// With Kafka's numbers.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Cluster,
    Topic,
    Group,
    TransactionalId,
}

impl Resource {
    fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Self::Cluster => &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite],
            Self::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Self::TransactionalId => &[Write, Describe],
            Self::Topic => &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs],
        }
    }
}

impl Principal {
    /// What the principal may do to a resource of this kind, one bit for each operation. With no authorizer, anything.
    pub fn authorized_operations(&self, resource: Resource) -> i32 {
        resource.operations().iter().fold(0, |bits, operation| bits | 1 << *operation as i32)
    }
}
